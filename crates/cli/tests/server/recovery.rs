//! Damaged runs, commits that keep failing, lost commits, and what is left of removed runs.

use std::sync::Arc;

use crate::care::{metric, verify};
use crate::commands::{folder_of, succeeds};
use crate::harness::*;
use crate::http_task::Remote;
use crate::steps::*;

fn get_key(id: &str) -> i64 {
    fermata_core::RunId::parse(id).unwrap().key
}

fn damage_run(server: &Server, id: &str) {
    server.store.execute(&format!("UPDATE runs SET head = substr(head, 1, 40) WHERE key = {}", get_key(id)));
}

#[test]
fn removing_a_damaged_run_frees_all_that_it_held_and_tells_its_family() {
    let server = Server::on_virtual_clock();
    server.save_as("leaf", json!([wait("w", "9d")]));
    let branches = json!([
        [wait("due", "1m")],
        [wait("later", "9d")],
        [worker("work")],
        [step("WAIT", "event", json!({ "forEvent": { "name": "e" } }))],
        [sub_workflow("below", "leaf", json!({}))]
    ]);
    let limit = json!({ "rateLimitKey": "k", "concurrentExecLimit": 1 });
    server.save_as("limited", json!({ "rateLimitConfig": limit, "tasks": [fork(branches), join(&["due"])] }));
    for is_by_key in [false, true] {
        let parent =
            server.start(json!([sub_workflow("below", "limited", json!({ "large": "x".repeat(5000) }))]));
        server.settle();
        let damaged = server.child(&parent, "below");
        let child = server.child(&damaged, "below");
        let queued = server.post("/workflow/limited", json!({})).text();
        let key = get_key(&damaged).to_string();
        server.delete(&format!("/set-aside/{key}")).refused(404, &["No damaged run"]);
        damage_run(&server, &damaged);
        server.advance("90s");
        assert_eq!(server.run(&queued).tasks().len(), 1);
        if is_by_key {
            let output =
                fermata().env("FERMATA_URL", server.url()).args(["run", "remove", &key]).output().unwrap();
            assert!(output.status.success(), "{output:?}");
        } else {
            server.delete(&format!("/workflow/{damaged}/remove")).ok();
        }
        server.settle();
        assert_eq!(server.get(&format!("/workflow/{damaged}")).status, 404);
        assert_eq!([&parent, &child].map(|id| server.run(id)["status"].clone()), ["TERMINATED"; 2]);
        assert_eq!((server.run(&queued).tasks().len(), server.get("/set-aside").ok()), (7, json!([])));
        assert_eq!(server.store.count(&format!("parts WHERE run = {key}")), 0);
        assert_eq!(verify(&server.store.location), [""; 0]);
        server.delete(&format!("/workflow/{queued}/terminate-remove")).ok();
    }
}

#[test]
fn a_run_whose_commits_keep_failing_is_set_aside_and_the_others_go_on() {
    let server = Server::on_virtual_clock();
    let ids: Vec<_> = (0..12).map(|_| server.start(json!([wait("w", "1s")]))).collect();
    let (key, is_postgres) = (get_key(&ids[7]), server.store.database.is_some());
    server.store.execute(&if is_postgres {
        format!("ALTER TABLE runs ADD CONSTRAINT reject CHECK (key <> {key}) NOT VALID")
    } else {
        format!("CREATE TRIGGER reject BEFORE UPDATE ON runs WHEN new.key = {key} BEGIN SELECT raise(ABORT, 'reject'); END")
    });
    eventually(|| (server.post("/clock/advance", json!({ "by": "1s" })).status == 200).then_some(()));
    let set_aside = server.get("/set-aside").ok();
    assert_eq!(each(&set_aside, "key"), json!([key]));
    mentions(&set_aside[0]["cause"], &["reject"]);
    assert_eq!(metric(&server, r#"runs{state="COMPLETED"}"#), 11.0);

    server.store.execute(if is_postgres {
        "ALTER TABLE runs DROP CONSTRAINT reject"
    } else {
        "DROP TRIGGER reject"
    });
    server.advance("3m");
    assert_eq!(
        (&server.run(&ids[7])["status"], verify(&server.store.location).len()),
        (&json!("COMPLETED"), 0)
    );
}

#[test]
fn after_a_restore_no_id_of_a_lost_task_is_used_again() {
    let (mut server, remote, (_directory, path)) =
        (Server::on_virtual_clock(), Remote::start(), folder_of(&[]));
    let (backup, location) = (format!("{path}/backup.db"), server.store.location.clone());
    let id = server.start(json!([worker("first"), remote.get("/", json!({})), worker("second")]));
    let first = server.poll("first").unwrap();
    succeeds(&["store", "backup", &backup, "--store", &location]);
    let reach_second = |server: &Api| {
        server.report(&first, "COMPLETED", json!({})).ok();
        eventually(|| server.poll("second"))
    };
    let lost = reach_second(&server);
    server.kill();
    succeeds(&["store", "restore", &backup, "--store", &location]);
    server.start_again();
    let second = reach_second(&server);

    let before = server.run(&id);
    server.report(&lost, "FAILED", json!({})).refused(404, &[text(&lost["taskId"])]);
    assert_eq!(server.get(&format!("/tasks/{}", text(&lost["taskId"]))).status, 404);
    assert_eq!(server.run(&id), before);
    let keys: Vec<_> =
        remote.requests().iter().map(|request| request["headers"]["idempotency-key"].clone()).collect();
    assert!(keys.len() == 2 && keys[0] != keys[1], "{keys:?}");
    server.crash_and_restart();
    assert_eq!(server.run(&id).task("second")["taskId"], second["taskId"]);
    server.report(&second, "COMPLETED", json!({})).ok();
    assert_eq!(server.run(&id)["status"], "COMPLETED");
}

#[test]
fn removed_runs_leave_neither_their_definitions_nor_their_data() {
    let server = Server::on_virtual_clock();
    let other_node = server
        .store
        .database
        .as_ref()
        .map(|_| Server::on(Arc::clone(&server.store), fermata(), &["--virtual-clock", START]));
    let definition = json!({ "description": "PRIVATE-DEFINITION", "tasks": [wait("w", "1d")] });
    let start = |index: usize| {
        let filler: String = (0..index * 40).map(|_| fastrand::alphanumeric()).collect();
        server.start_with(definition.clone(), json!({ "card": "PRIVATE-INPUT", "filler": filler }))
    };
    let remove = |id: &String| {
        _ = other_node.as_ref().unwrap_or(&server).delete(&format!("/workflow/{id}/terminate-remove")).ok()
    };
    let ids: Vec<_> = (0..60).inspect(|_| _ = server.start(json!([noop("kept")]))).map(start).collect();
    ids[1..].iter().for_each(remove);
    assert_eq!(server.store.count("snapshots"), 2);
    remove(&ids[0]);
    assert_eq!(server.store.count("snapshots"), 1);

    // The node still has the plan in its cache.
    let id = start(0);
    assert_eq!(verify(&server.store.location), [""; 0]);
    remove(&id);
    if server.store.database.is_none() {
        let log = format!("{}-wal", server.store.location);
        eventually(|| (std::fs::metadata(&log).unwrap().len() == 0).then_some(()));
        assert!(!std::fs::read(&server.store.location).unwrap().windows(7).any(|bytes| bytes == b"PRIVATE"));
    }
}

mod postgres {
    use std::io::{Read, Write};
    use std::net::{Shutdown, TcpListener, TcpStream};
    use std::time::Duration;

    use fermata_testbed::{Postgres, Scratch};

    use super::*;

    /// Forwards about 300 KB a second in each direction, and returns its port.
    fn start_slow_proxy(database_port: u16) -> u16 {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let forward = |mut from: TcpStream, mut to: TcpStream| {
            let mut buffer = [0; 8192];
            while let Ok(length @ 1..) = from.read(&mut buffer)
                && to.write_all(&buffer[..length]).is_ok()
            {
                std::thread::sleep(Duration::from_micros(length as u64 * 10 / 3));
            }
            _ = to.shutdown(Shutdown::Both);
        };
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let Ok(database) = TcpStream::connect(("127.0.0.1", database_port)) else { return };
                for (from, to) in [(&client, &database), (&database, &client)] {
                    let (from, to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
                    std::thread::spawn(move || forward(from, to));
                }
            }
        });
        port
    }

    #[test]
    fn a_large_task_is_written_and_read_over_a_slow_link() {
        let database = Postgres::start().unwrap();
        let url =
            database.url().replace(&database.port.to_string(), &start_slow_proxy(database.port).to_string());
        let server = Server::on(Store::at(Scratch::schema_in(&url)), fermata(), &["--virtual-clock", START]);
        let large: String = (0..1_400_000).map(|_| fastrand::alphanumeric()).collect();
        server.start(json!([
            worker("first"),
            wait("w", "1s"),
            step("SIMPLE", "second", json!({ "x": "${first.output.x}" }))
        ]));
        server.work("first", "COMPLETED", json!({ "x": large }));
        server.advance("1s");
        assert!(server.poll("second").unwrap()["inputData"]["x"] == large);
        assert_eq!(metric(&server, "failed_commits_total"), 0.0);
    }
}
