//! Starting and stopping the server, and what it refuses to start on.

use fermata_testbed::Scratch;

use crate::commands::fails;
use crate::harness::*;
use crate::steps::*;

pub fn refusal_to_serve(store: &Store, flags: &[&str]) -> Value {
    fails(&[&["serve", "--listen", "127.0.0.1:0", "--store", &store.location], flags].concat())
}

#[test]
fn sigterm_answers_those_who_are_holding_on_and_exits() {
    let mut server = Server::on_virtual_clock();
    server.save(json!([wait("w", "1d")])).ok();
    let api = server.api.clone();
    let reply = std::thread::scope(|scope| {
        let held = scope.spawn(|| api.post("/workflow/execute/flow/1?waitForSeconds=1000", json!({})).ok());
        eventually(|| (api.get("/usage").ok()["totalCredits"] == 1).then_some(()));
        assert!(server.terminate().success());
        held.join().unwrap()
    });
    assert_eq!(reply["signalTimeout"], true);
    server.start_again();
    server.advance("1d");
    assert_eq!(server.run(reply["workflowId"].as_str().unwrap())["status"], "COMPLETED");
}

#[test]
fn a_store_keeps_to_its_kind_of_clock() {
    for (made_with, opened_with) in
        [(&["--virtual-clock", START][..], &[][..]), (&[], &["--virtual-clock", START])]
    {
        let mut server = Server::with(made_with);
        server.kill();
        mentions(&refusal_to_serve(&server.store, opened_with), &["clock", "another store"]);
    }
}

#[test]
fn a_file_has_one_server_whatever_path_leads_to_it() {
    let server = Server::on(Store::at(Scratch::file()), fermata(), &[]);
    let link = format!("{}.link", server.store.location);
    std::os::unix::fs::symlink(&server.store.location, &link).unwrap();
    mentions(&refusal_to_serve(&server.store, &[]), &["another Fermata is serving it"]);
    mentions(
        &fails(&["serve", "--listen", "127.0.0.1:0", "--store", &link]),
        &["another Fermata is serving it"],
    );
    assert_eq!(server.get("/health").ok(), json!({ "healthy": true }));
}

#[test]
fn a_file_that_is_newer_or_not_ours_is_refused_untouched() {
    let mut server = Server::on(Store::at(Scratch::file()), fermata(), &[]);
    server.terminate();
    server.store.execute("PRAGMA user_version = 999");
    let (foreign, text) = (Store::at(Scratch::file()), Store::at(Scratch::file()));
    foreign.execute("CREATE TABLE recipes (name TEXT)");
    std::fs::write(&text.location, "These are notes, not a database. ".repeat(9)).unwrap();
    for (store, cause) in
        [(&server.store, "upgrade Fermata"), (&foreign, "another program's"), (&text, "not a database")]
    {
        let before = std::fs::read(&store.location).unwrap();
        mentions(&refusal_to_serve(store, &[]), &[cause]);
        assert_eq!(std::fs::read(&store.location).unwrap(), before);
    }
}
