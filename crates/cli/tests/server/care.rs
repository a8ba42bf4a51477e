//! Looking after a server: metrics, readiness, logs, backups, verifying, retention, and runs that are set aside.

use crate::commands::{fails, folder_of, succeeds};
use fermata_testbed::Scratch;

use crate::harness::*;
use crate::steps::*;

pub fn metric(server: &Api, name: &str) -> f64 {
    let all = server.get("/../metrics").text();
    all.lines()
        .find_map(|line| line.strip_prefix(&format!("fermata_{name} "))?.parse().ok())
        .unwrap_or_else(|| panic!("no {name} in {all}"))
}

/// The faults that `store verify` finds.
pub fn verify(location: &str) -> Vec<String> {
    let output = fermata().args(["store", "verify", "--json", "--store", location]).output().unwrap();
    let found: Value = serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
    let faults: Vec<_> =
        found["faults"].as_array().unwrap().iter().map(|fault| text(fault).to_owned()).collect();
    assert_eq!(output.status.success(), faults.is_empty());
    faults
}

#[test]
fn metrics_count_waits_queues_and_wakes() {
    let server = Server::on_virtual_clock();
    let quoted = with(worker("w"), json!({ "name": "say \"hi\" \\" }));
    for task in [wait("w", "1d"), wait("w", "2d"), wait_for_signal("w"), quoted] {
        server.start(json!([task]));
    }
    server.advance("1d");
    let names = [
        r#"waits{kind="timer"}"#,
        r#"waits{kind="human"}"#,
        r#"runs{state="WAITING"}"#,
        r#"queue_depth{task_type="say \"hi\" \\",domain=""}"#,
        "wake_lateness_seconds_count",
        "overdue_timers",
    ];
    assert_eq!(names.map(|name| metric(&server, name)), [1.0, 0.0, 2.0, 1.0, 1.0, 0.0]);
    assert!(metric(&server, "commit_seconds_count") >= 5.0);
    assert_eq!(server.get("/../ready").ok(), json!({ "ready": true }));
}

#[test]
fn the_log_is_json_on_request_and_quotes_no_payload() {
    let server = Server::with(&["--log-format", "json"]);
    server
        .save(json!({ "cancelOn": { "name": "e", "key": "${workflow.input.key}" }, "tasks": [noop("n")] }))
        .ok();
    let action =
        json!({ "action": "start_workflow", "start_workflow": { "name": "flow", "version": "${private}" } });
    server.post("/event", json!({ "name": "h", "event": "e", "active": true, "actions": [action] })).ok();
    server.post("/events", json!({ "name": "e", "payload": { "private": "4111-1111" } })).ok();
    let line = eventually(|| server.log().into_iter().find(|line| line.contains("an action failed")));
    assert!(!line.contains("4111"), "{line}");
    let line: Value = serde_json::from_str(&line).unwrap();
    assert_eq!([&line["level"], &line["event"], &line["handler"]], ["WARN", "e", "h"]);
}

#[test]
fn a_backup_taken_under_load_is_whole_and_is_restored() {
    let server = Server::on_virtual_clock();
    let parked = server.start(json!([wait("w", "1d"), noop("after")]));
    let (_folder, path) = folder_of(&[]);
    let backup = format!("{path}/backup.db");
    let back_up = ["store", "backup", &backup, "--store", &server.store.location];
    std::thread::scope(|scope| {
        let backing_up = scope.spawn(|| (succeeds(&back_up), verify(&server.store.location)));
        while !backing_up.is_finished() {
            server.start(json!([fork(json!([[wait("w", "2d")], [worker("x")]])), join(&[])]));
        }
        assert_eq!(backing_up.join().unwrap().1, [""; 0]);
    });
    mentions(&fails(&back_up), &["exists"]);
    assert_eq!(std::fs::read_dir(&path).unwrap().count(), 1);
    assert_eq!(verify(&backup), [""; 0]);

    let store = Store::new();
    succeeds(&["store", "copy", "--from", &backup, "--to", &store.location]);
    let restored = Server::on(store, fermata(), &["--virtual-clock", START]);
    restored.advance("1d");
    assert_eq!(restored.run(&parked).story(), "COMPLETED: w COMPLETED, after COMPLETED");
}

#[test]
fn verify_finds_each_kind_of_damage() {
    for (damage, words) in [
        ("DELETE FROM timers", "lacks some"),
        ("UPDATE queues SET priority = 9", "lacks some"),
        ("DELETE FROM runs", "does not call for"),
        ("DELETE FROM parts", "inputs or outputs is missing"),
        ("UPDATE forecast SET size = 5", "off by 4"),
        ("UPDATE snapshots SET body = replace(body, '1d', '2d')", "snapshot of its definition is damaged"),
    ] {
        let server = Server::on_virtual_clock();
        server.start_with(
            json!([fork(json!([[wait("w", "1d")], [worker("x")]])), join(&[])]),
            json!({ "large": "x".repeat(2000) }),
        );
        server.store.execute(damage);
        mentions(&verify(&server.store.location).concat().into(), &[words]);
    }
}

#[test]
fn a_damaged_run_is_set_aside_blocks_no_other_and_goes_on_once_it_is_mended() {
    let server = Server::on_virtual_clock();
    let both = |duration| json!([fork(json!([[wait("w", duration)], [worker("x")]])), join(&["w", "x"])]);
    let [damaged, sound] = ["1s", "2s"].map(|duration| server.start(both(duration)));
    server.store.execute("CREATE TABLE spare AS SELECT * FROM runs");
    server
        .store
        .execute("UPDATE runs SET head = substr(head, 1, 90) WHERE key = (SELECT min(key) FROM runs)");
    let [task] = &server.poll_many("x", 2)[..] else { panic!("only the sound run has a task to give") };
    server.report(task, "COMPLETED", json!({})).ok();
    server.advance("5s");
    assert_eq!(server.run(&sound)["endTime"], START_MS + 2000);
    server.get(&format!("/workflow/{damaged}")).refused(500, &[&damaged, "damaged"]);
    mentions(&server.get("/set-aside").ok()[0]["cause"], &["checksum"]);
    mentions(&server.get("/../").ok(), &["1 run cannot move"]);
    assert_eq!(metric(&server, "runs_set_aside"), 1.0);

    server.store.execute("UPDATE runs SET head = (SELECT head FROM spare WHERE spare.key = runs.key) WHERE key = (SELECT min(key) FROM runs)");
    server.advance("3m");
    server.work("x", "COMPLETED", json!({}));
    assert_eq!(
        (&server.run(&damaged)["status"], server.get("/set-aside").ok()),
        (&json!("COMPLETED"), json!([]))
    );
    assert_eq!(verify(&server.store.location), [""; 0]);
}

#[test]
fn retention_removes_what_ended_long_enough_ago_and_gives_the_space_back() {
    let mut server = Server::with(&["--virtual-clock", START, "--retain", "7d"]);
    server.save(json!([noop("n")])).ok();
    let parent = server.start(json!([sub_workflow("below", "flow", json!({})), wait("w", "30d")]));
    let child = server.child(&parent, "below");
    let start = |key: usize| json!({ "name": "flow", "idempotencyKey": key, "input": { "large": "x".repeat(50_000) } });
    let old: Vec<_> = (0..300).map(|key| server.post("/workflow", start(key)).text()).collect();
    server.post("/scheduler/schedules", json!({ "name": "s", "cronExpression": "0 0 10 4 1 *", "startWorkflowRequest": { "name": "flow" } })).ok();
    server.advance("2d");
    let recent = server.post("/workflow/flow", json!({})).text();
    server.advance("6d");
    let total = |path: &str| server.get(path).ok()["totalHits"].clone();
    eventually(|| {
        (total("/workflow/search") == 3 && total("/scheduler/search/executions") == 0).then_some(())
    });
    assert_eq!(
        [&old[0], &recent, &parent, &child].map(|id| server.get(&format!("/workflow/{id}")).status),
        [404, 200, 200, 200]
    );
    assert_eq!(server.store.count("parts"), 0);
    server.post("/workflow", start(0)).refused(409, &[&old[0], "has been removed"]);
    assert_eq!(verify(&server.store.location), [""; 0]);
    server.advance("30d");
    eventually(|| (total("/workflow/search") == 0).then_some(()));
    server.advance("1s");
    assert_ne!(server.post("/workflow", with(start(0), json!({ "input": {} }))).text(), old[0]);
    // Each mark that is written deletes two that have expired.
    let again = json!({ "name": "flow", "idempotencyKey": 0, "idempotencyStrategy": "FAIL_ON_RUNNING" });
    (0..150).for_each(|_| _ = server.post("/workflow", again.clone()).text());
    assert!(server.store.count("marks") < 100);
    server.terminate();
    if server.store.database.is_none() {
        assert!(std::fs::metadata(&server.store.location).unwrap().len() < 1 << 20, "the file held 15 MB");
        assert!(!std::fs::exists(format!("{}-wal", server.store.location)).unwrap());
    }
}

#[test]
fn the_search_index_is_rebuilt_if_a_row_of_the_backlog_is_damaged() {
    let mut server = Server::on(Store::at(Scratch::file()), fermata(), &["--virtual-clock", START]);
    let id = server.start(json!([wait("w", "1d")]));
    server.kill();
    server.store.execute("DELETE FROM listings; INSERT INTO backlog VALUES (0, 2, x'00')");
    mentions(&verify(&server.store.location).concat().into(), &["key 1", "lacks some"]);
    server.start_again();
    assert_eq!(server.search("/workflow/search", &[]).ok()["results"][0]["workflowId"], id);
    assert_eq!((server.store.count("backlog"), verify(&server.store.location).len()), (0, 0));
    server.advance("1d");
    assert_eq!(server.search("/workflow/search", &[]).ok()["results"][0]["workflowId"], id);
}
