//! `fermata check`, `fermata when`, and `serve --load`.

use tempfile::TempDir;

use crate::harness::*;

#[track_caller]
pub fn succeeds(arguments: &[&str]) -> String {
    let output = fermata().args(arguments).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Gives what the command said on stderr.
#[track_caller]
pub fn fails(arguments: &[&str]) -> Value {
    let output = fermata().args(arguments).output().unwrap();
    assert!(matches!(output.status.code(), Some(1 | 2)), "{output:?}");
    String::from_utf8(output.stderr).unwrap().into()
}

#[test]
fn when_shows_the_moment_that_a_text_means() {
    let when = |text, more: &[&str]| {
        succeeds(&[&["when", text, "--now", START, "--time-zone", "Europe/Madrid"], more].concat())
    };
    insta::assert_snapshot!(when("1.5 days", &[]), @"Tuesday, 2027-01-05T22:00:00+01:00 in Europe/Madrid (in 1d 12h)");
    insta::assert_snapshot!(when("2027-01-04", &[]), @"Monday, 2027-01-04T00:00:00+01:00 in Europe/Madrid (10h ago, so the wait ends at once)");
    assert_eq!(when("2027-01-05 10:00", &["--json"]), format!("{{\"wakeAt\":{}}}\n", START_MS + DAY_MS));
    mentions(&fails(&["when", "-5s"]), &["Not valid duration: -5s", "negative"]);
    mentions(&fails(&["when", "03/04/2027"]), &["Provided: 03/04/2027", "day-first"]);
}

#[test]
fn check_points_at_line_and_column() {
    assert_eq!(succeeds(&["check", "examples"]), "ok: 8 workflows and 1 calendar\n");

    let folder = TempDir::new().unwrap();
    let path = folder.path().to_str().unwrap();
    let faulty = "\u{feff}[{\"name\": \"é\", \"tasks\": [\r\n\t{\"name\": \"w\", \"type\": \"WAIT\",\r\n\t \"inputParameters\": {\"duration\": \"\\u001b[2J 40d\"}}]}]";
    std::fs::write(folder.path().join("a.json"), faulty).unwrap();
    std::fs::write(folder.path().join("b.JSON"), "{\n  \"name\": \"b\",\n}").unwrap();
    insta::assert_snapshot!(fails(&["check", path]).as_str().unwrap().replace(path, "folder"));

    let output = fermata().args(["check", "--json", path]).output().unwrap();
    let fault = &serde_json::from_slice::<Value>(&output.stdout).unwrap()["faults"][2];
    assert_eq!(
        [&fault["line"], &fault["column"], &fault["path"]],
        [&json!(3), &json!(35), &json!("[0].tasks[0].inputParameters.duration")]
    );
    mentions(
        &fails(&["serve", "--listen", "127.0.0.1:0", "--store", &Store::new().location, "--load", path]),
        &["a.json:3:35", "saved nothing"],
    );
    mentions(
        &fails(&["check", "examples/approval.json", "--limits", r#"{"maxDuration": "1d"}"#]),
        &["approval.json:9:40", "maxDuration"],
    );
}

#[test]
fn load_takes_task_definitions_too_and_every_flag_has_a_variable() {
    let folder = TempDir::new().unwrap();
    std::fs::write(folder.path().join("tasks.json"), r#"[{"name": "mail", "retryCount": 9}]"#).unwrap();
    let mut command = fermata();
    command.env("FERMATA_LOAD", folder.path()).env("FERMATA_TIME_ZONE", "Asia/Tokyo");
    let server = Server::on(Store::new(), command, &[]);
    assert_eq!(server.get("/metadata/taskdefs/mail").ok()["retryCount"], 9);
    assert_eq!(server.get("/settings").ok()["timeZone"], "Asia/Tokyo");
    let help = succeeds(&["serve", "--help"]);
    assert_eq!(help.matches("[env: FERMATA_").count(), help.matches("\n      --").count());
}

#[test]
fn check_warns_of_a_type_that_conductor_would_run_itself() {
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("chat.json");
    std::fs::write(
        &file,
        workflow(json!([crate::steps::step("LLM_CHAT_COMPLETE", "chat", json!({}))])).to_string(),
    )
    .unwrap();
    let output = fermata().arg("check").arg(file).output().unwrap();
    assert!(output.status.success());
    mentions(
        &String::from_utf8(output.stderr).unwrap().into(),
        &["warning", "waits for a worker that polls for the type LLM_CHAT_COMPLETE"],
    );
}

/// A folder with these files in it.
pub fn folder_of(files: &[(&str, &str)]) -> (TempDir, String) {
    let folder = TempDir::new().unwrap();
    files.iter().for_each(|(name, text)| std::fs::write(folder.path().join(name), text).unwrap());
    let path = folder.path().to_str().unwrap().to_owned();
    (folder, path)
}

#[test]
fn check_warns_of_what_is_probably_not_meant_and_points_into_yaml() {
    let yaml = "\u{feff}name: slips
timeoutSeconds: 60
tasks:
  - {name: a, taskReferenceName: a, type: wait, inputParameters: {durtion: 2d, note: '${b.output.x}'}}
  - name: b
    taskReferenceName: b
    type: WAIT
    duration: 1d
    inputParameters:
      until: 2027-12-25 09:00 CEST
  - name: loop
    taskReferenceName: loop
    type: DO_WHILE
    loopCondition: 'false'
    inputParameters: {fine: '${d.output}'}
    loopOver:
      - {name: c, taskReferenceName: c, inputParameters: {fine: '${d.output}', slip: '${dd.output}'}}
      - {name: d, taskReferenceName: d}
";
    let (_folder, path) = folder_of(&[("slips.YML", &yaml.replace('\n', "\r\n"))]);
    let output = fermata().args(["check", &path]).output().unwrap();
    assert!(output.status.success());
    insta::assert_snapshot!(String::from_utf8(output.stderr).unwrap().replace(&path, "folder"));

    let (_folder, path) = folder_of(&[
        ("tab.yaml", "name: a\ntasks:\n\t- b"),
        ("twice.yaml", "name: a\nname: b"),
        ("void.yaml", ""),
    ]);
    mentions(
        &fails(&["check", &path]),
        &["tab.yaml:3:", "twice.yaml:2:1", "void.yaml:1:1: error: there is no definition"],
    );
}

#[test]
fn every_command_has_an_example_and_completions() {
    let mut paths = vec![Vec::new()];
    while let Some(path) = paths.pop() {
        let help =
            succeeds(&[&path.iter().map(String::as_str).collect::<Vec<_>>()[..], &["--help"]].concat());
        assert!(
            help.contains(&format!("fermata {}", path.join(" "))) && help.contains("Example"),
            "{path:?}"
        );
        let listed = help
            .lines()
            .skip_while(|line| *line != "Commands:")
            .skip(1)
            .map_while(|line| line.split_whitespace().next());
        paths.extend(
            listed.filter(|name| *name != "help").map(|name| [&path[..], &[name.to_owned()]].concat()),
        );
    }
    assert!(succeeds(&["completions", "zsh"]).contains("forecast"));
    let schema: Value = serde_json::from_str(&succeeds(&["schema", "workflow"])).unwrap();
    let mut listed: Vec<_> = schema["$defs"]["task"]["properties"]["type"]["anyOf"][0]["enum"]
        .as_array()
        .unwrap()
        .iter()
        .map(text)
        .collect();
    listed.sort();
    assert_eq!(listed, fermata_core::task_types().collect::<Vec<_>>());
}

#[test]
fn two_files_that_would_be_saved_under_one_name_are_refused() {
    let napping = |duration| workflow(json!([crate::steps::wait("w", duration)])).to_string();
    let limited = r#"{"name": "flow", "concurrentExecLimit": 1}"#;
    let (folder, path) = folder_of(&[
        ("a.json", &napping("1h")),
        ("same.json", &napping("1h")),
        ("task.json", limited),
        ("none.json", "[]"),
    ]);
    succeeds(&["check", &path]);
    std::fs::write(folder.path().join("b.json"), napping("2h")).unwrap();
    mentions(&fails(&["check", &path]), &["b.json", "a.json defines this too"]);
}
