//! What a join waits for, and when it goes on without a task.

use crate::dynamic::spread;
use crate::harness::*;
use crate::steps::*;

pub fn rename(task: Value, reference: &str) -> Value {
    with(task, json!({ "taskReferenceName": reference }))
}

fn exclusive_join(references: &[&str]) -> Value {
    with(step("EXCLUSIVE_JOIN", "join", json!({})), json!({ "joinOn": references }))
}

#[test]
fn a_join_waits_for_the_tasks_inside_a_container_that_it_names() {
    let server = Server::on_virtual_clock();
    let case = || json!({ "x": [wait("w", "30m"), wait("v", "30m")] });
    let decision = with(
        step("DECISION", "named", json!({ "value": "x" })),
        json!({ "caseValueParam": "value", "decisionCases": case() }),
    );
    let dynamic = spread(json!({ "forkTaskType": "WAIT", "forkTaskInputs": [{ "duration": "1h" }] }));
    for branch in [
        json!([rename(switch("x", case()), "named")]),
        json!([decision]),
        json!([rename(switch("y", json!({ "y": [switch("x", case())] })), "named")]),
        json!([rename(switch("y", json!({ "y": [repeat(2, json!([wait("w", "30m")]))] })), "named")]),
        json!([rename(fork(json!([case()["x"]])), "named"), rename(join(&[]), "inner")]),
        json!([rename(dynamic, "named"), rename(join(&[]), "inner")]),
    ] {
        let id = server.start(json!([fork(json!([branch])), join(&["named"]), noop("after")]));
        server.advance("59m");
        assert_eq!(server.run(&id).task("join")["status"], "IN_PROGRESS", "{branch}");
        server.advance("1m");
        assert_eq!(server.run(&id)["status"], "COMPLETED", "{branch}");
    }
}

#[test]
fn a_join_goes_on_without_a_task_once_nothing_can_lead_to_it() {
    let server = Server::on_virtual_clock();
    let choose = |case| switch(case, json!({ "x": [noop("a")], "y": [noop("b")] }));
    let branches = json!([[wait_for_signal("gate"), choose("y")], [wait("side", "1d")]]);
    let id = server.start(json!([fork(branches), join(&["a", "misspelt", "join", "after"]), noop("after")]));
    assert_eq!(server.run(&id).task("join")["status"], "IN_PROGRESS");
    server.update(&id, "gate", "COMPLETED", json!({})).text();
    assert_eq!(server.run(&id).task("after")["status"], "COMPLETED");

    let body = json!([fork(json!([[choose("${loop.output.item}")]])), join(&["a"])]);
    let run = server.try_out(json!([do_while("true", json!({ "items": ["x", "y"] }), body)]), json!({}));
    assert_eq!(run["status"], "COMPLETED");

    let id = server.start(json!([wait_for_signal("gate"), fork(json!([[choose("x")]])), join(&["a"])]));
    server.put(&format!("/workflow/{id}/skiptask/switch"), json!({})).ok();
    server.signal(&id, json!({})).ok();
    assert_eq!(server.run(&id)["status"], "COMPLETED");
}

#[test]
fn an_exclusive_join_with_no_task_to_take_completes_with_no_output() {
    let server = Server::on_virtual_clock();
    let choice = switch("y", json!({ "x": [noop("a")], "y": [noop("b")] }));
    let run = server.try_out(json!([choice, exclusive_join(&["a"])]), json!({}));
    assert_eq!((&run["status"], &run.task("join")["outputData"]), (&json!("COMPLETED"), &json!({})));

    let branches = json!([[wait("w", "1h"), inline("a", "7")], [exclusive_join(&["a"])]]);
    let id = server.start(json!([fork(branches), rename(join(&["join"]), "outer")]));
    server.advance("1h");
    assert_eq!(server.ended(&id).task("join")["outputData"], json!({ "result": 7 }));
}

#[test]
fn joins_that_wait_for_each_other_do_not_block_the_run() {
    let server = Server::on_virtual_clock();
    let branches =
        json!([[rename(join(&["b"]), "left"), noop("a")], [rename(join(&["a"]), "right"), noop("b")]]);
    let run = server.try_out(json!([fork(branches), join(&["a", "b"])]), json!({}));
    assert_eq!(run["status"], "COMPLETED");
}

#[test]
fn a_join_waits_for_a_dynamic_branch_that_it_names() {
    let server = Server::on_virtual_clock();
    let dynamic = rename(spread(json!({ "forkTaskName": "w", "forkTaskInputs": [1] })), "dynamic");
    let branch = json!([wait("delay", "1m"), dynamic, rename(join(&[]), "inner")]);
    let id = server.start(json!([fork(json!([branch])), join(&["_w_0"])]));
    server.advance("1m");
    server.work("w", "COMPLETED", json!({ "n": 1 }));
    assert_eq!(server.run(&id).task("join")["outputData"], json!({ "_w_0": { "n": 1 } }));
}

#[test]
fn saving_warns_of_a_join_that_may_not_wait_and_of_an_endless_loop() {
    let list_warnings = |tasks: Value| {
        let directory = tempfile::tempdir().unwrap();
        let file = directory.path().join("flow.json");
        std::fs::write(&file, workflow(tasks).to_string()).unwrap();
        let output = fermata().arg("check").arg(file).output().unwrap();
        json!(String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
    };
    let branches = || fork(json!([[switch("x", json!({ "x": [noop("a")] }))]]));
    let endless = |inputs| json!([do_while("true", inputs, json!([wait("w", "1h")]))]);
    for (tasks, expected) in [
        (json!([branches(), join(&[])]), "waits for no branch"),
        (json!([branches(), join(&["a"])]), "name `switch`"),
        (json!([branches(), join(&["b"])]), "`b` is not the reference of any task"),
        (json!([branches(), join(&["later"]), noop("later")]), "cannot end before the join"),
        (endless(json!({})), "set `keepLastN`"),
    ] {
        mentions(&list_warnings(tasks), &[expected]);
    }
    for tasks in [json!([branches(), join(&["switch"])]), endless(json!({ "keepLastN": 3 }))] {
        assert!(!text(&list_warnings(tasks)).contains("warning"));
    }
}
