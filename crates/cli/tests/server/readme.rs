//! The README's commands, as they are written. Only the port differs, and the binary is the one already built.

use std::process::Command;

use crate::harness::{Server, Store, fermata, project};

const CARGO_RUN: &str = "cargo run --release -- ";

#[test]
fn the_readmes_commands_print_what_it_says() {
    let readme = std::fs::read_to_string(project().join("README.md")).unwrap();
    let blocks: Vec<_> =
        readme.split("```sh\n").skip(1).filter_map(|rest| rest.split("```").next()).collect();
    let [serve, park_and_wake, simulate, "cargo xtask test\n"] = blocks[..] else {
        panic!("the README has commands that this test does not run: {blocks:?}")
    };
    let flags: Vec<_> = serve.strip_prefix(CARGO_RUN).unwrap().split_whitespace().skip(1).collect();
    let mut in_project = fermata();
    in_project.current_dir(project());
    let server = Server::on(Store::new(), in_project, &flags);
    let shell = |script: &str| {
        let script = script.replace("http://127.0.0.1:8080", &server.url()).replace(CARGO_RUN, r#""$0" "#);
        let mut bash = Command::new("bash");
        let output = bash
            .current_dir(project())
            .args(["-ec", &script, env!("CARGO_BIN_EXE_fermata")])
            .output()
            .unwrap();
        assert!(output.status.success(), "{script} gave {output:?}");
        String::from_utf8(output.stdout).unwrap()
    };

    // On a busy machine, a reader would ask again too.
    let ask = park_and_wake.lines().last().unwrap();
    let printed = shell(&format!(
        "{park_and_wake}for _ in {{1..600}}; do ({ask}\n) | grep COMPLETED && break; sleep 0.1; done"
    ));
    let comments = park_and_wake.lines().filter_map(|line| line.split_once("# \"")).map(|(_, it)| it);
    let promised: Vec<_> = comments.flat_map(|it| it.trim_end_matches('…').split(",\"")).collect();
    assert_eq!(promised.iter().map(|it| printed.contains(it)).collect::<Vec<_>>(), [true; 4], "{printed}");
    assert!(shell(simulate).contains("COMPLETED"));
}
