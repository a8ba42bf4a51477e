//! `fermata store copy`.

use std::sync::Arc;

use fermata_testbed::Scratch;

use super::new_database;
use crate::commands::{fails, succeeds};
use crate::harness::*;
use crate::steps::*;

fn copy<'a>(from: &'a Store, to: &'a Store) -> [&'a str; 6] {
    ["store", "copy", "--from", &from.location, "--to", &to.location]
}

#[test]
fn an_installation_moves_to_postgres_and_back_with_its_runs() {
    let (_database, shared) = new_database();
    let [first, last] = [(); 2].map(|()| Store::at(Scratch::file()));
    let serve = |store: &Arc<Store>| Server::on(Arc::clone(store), fermata(), &["--virtual-clock", START]);
    let mut server = serve(&first);
    server.put("/settings", json!({ "timeZone": "Asia/Tokyo" })).ok();
    server.save(json!([wait("w", "2d"), wait_for_signal("s"), worker("work")])).ok();
    let start = |api: &Api| api.post("/workflow/flow", json!({ "big": "x".repeat(50_000) })).text();
    let mut ids = vec![start(&server), server.start(json!([worker("work")]))];
    server.advance("1d");

    for (from, to) in [(&first, &shared), (&shared, &last)] {
        let everything = |api: &Api| {
            let workspace =
                ["/settings", "/usage", "/clock", "/metadata/workflow"].map(|path| api.get(path).ok());
            (workspace, ids.iter().map(|id| api.run(id)).collect::<Vec<_>>())
        };
        let before = everything(&server);
        let await_listeners = |count: &str| {
            let sql = "SELECT count(*) FROM pg_stat_activity WHERE application_name LIKE '%listener%'";
            eventually(|| (from.database.is_none() || from.execute(sql) == count).then_some(()))
        };
        await_listeners("1");
        mentions(&fails(&copy(from, to)), &["is serving it"]);
        server.terminate();
        await_listeners("0");
        assert!(succeeds(&copy(from, to)).contains(&format!("Copied {} runs", ids.len())));
        mentions(&fails(&copy(from, to)), &["has been moved"]);
        mentions(&fails(&copy(to, from)), &["already holds"]);
        server = serve(to);
        assert_eq!(everything(&server), before);
        ids.push(start(&server));
    }
    server.advance("2d");
    ids.iter().for_each(|id| _ = server.signal(id, json!({})));
    server.poll_many("work", 9).iter().for_each(|task| _ = server.report(task, "COMPLETED", json!({})).ok());
    ids.iter().for_each(|id| assert_eq!(server.run(id)["status"], "COMPLETED"));
}

#[test]
fn a_store_that_is_not_there_is_not_made_up() {
    let (_database, shared) = new_database();
    let file = Store::at(Scratch::file());
    mentions(&fails(&copy(&file, &shared)), &["there is no store there"]);
    mentions(&fails(&copy(&shared, &file)), &["there is no store there"]);
    assert!(!std::fs::exists(&file.location).unwrap());
    assert_eq!(shared.execute("SELECT count(*) FROM pg_stat_user_tables"), "0");
}
