//! Retry, restart, rerun, skip, remove, bulk operations, idempotent starts and test runs.

use crate::harness::*;
use crate::steps::*;
use crate::sub_workflows::three_deep;

#[track_caller]
pub fn operate(server: &Api, id: &str, operation: &str) {
    let reply = server.post(&format!("/workflow/{id}/{operation}"), json!({}));
    assert_eq!(reply.status, 204, "{}", reply.body);
}

pub fn rerun_from(server: &Api, id: &str, task: &Value, more: Value) {
    assert_eq!(
        server
            .post(&format!("/workflow/{id}/rerun"), with(json!({ "reRunFromTaskId": task["taskId"] }), more))
            .ok(),
        id
    );
}

#[test]
fn a_retry_tries_again_what_did_not_succeed_and_keeps_recorded_moments() {
    let server = Server::on_virtual_clock();
    let body = json!([fork(json!([[once("a")], [wait("w", "1d")], [noop("done")]])), join(&["a", "w"])]);
    let id = server.start(json!([repeat(1, body), noop("x")]));
    server.post(&format!("/workflow/{id}/retry"), json!({})).refused(409, &["RUNNING"]);
    server.work("a", "FAILED", json!({}));
    server.advance("1h");
    operate(&server, &id, "retry");
    let run = server.run(&id);
    assert_eq!(
        run.story(),
        "RUNNING: loop IN_PROGRESS, fork__1 COMPLETED, a__1 FAILED, w__1 CANCELED, done__1 COMPLETED, join__1 IN_PROGRESS, a__1 SCHEDULED, w__1 IN_PROGRESS"
    );
    assert_eq!(
        [&run["wakeAt"], &run["lastRetriedTime"], &run["endTime"]],
        [START_MS + DAY_MS, START_MS + 3_600_000, 0]
    );
    server.work("a", "COMPLETED", json!({}));
    server.advance("1d");
    assert_eq!(server.run(&id).task("x")["endTime"], START_MS + DAY_MS);
    server.post(&format!("/workflow/{id}/retry"), json!({})).refused(409, &["no retryable tasks"]);
}

#[test]
fn a_retry_starts_a_new_child_or_resumes_the_one_that_failed() {
    let server = Server::on_virtual_clock();
    three_deep(&server, json!([once("a")]));
    for (operation, attempts) in
        [("retry", "down FAILED, down COMPLETED"), ("retry?resumeSubworkflowTasks=true", "down COMPLETED")]
    {
        let top = server.post("/workflow/top", json!({})).text();
        server.work("a", "FAILED", json!({}));
        operate(&server, &top, operation);
        assert_eq!(server.run(&top)["status"], "RUNNING");
        server.work("a", "COMPLETED", json!({}));
        assert_eq!(server.run(&top).story(), format!("COMPLETED: {attempts}, t COMPLETED"));
    }
}

#[test]
fn a_restart_begins_anew_with_new_moments_ids_and_variables() {
    let server = Server::on_virtual_clock();
    let tasks = json!([
        step("SET_VARIABLE", "s", json!({ "was": "${workflow.variables.v}", "v": 2 })),
        wait("w", "1d")
    ]);
    server.save(json!({ "tasks": tasks, "variables": { "v": 1 } })).ok();
    let id = server.post("/workflow/flow", json!({})).text();
    server.post(&format!("/workflow/{id}/restart"), json!({})).refused(409, &["RUNNING"]);
    server.advance("2d");
    let old = server.run(&id);
    server.save(json!({ "version": 2, "restartable": false, "tasks": [noop("x")] })).ok();
    operate(&server, &id, "restart");
    server.report(old.task("w"), "FAILED", json!({})).ok();
    let run = server.run(&id);
    assert_eq!(
        (run.story().as_str(), &run["variables"]),
        ("WAITING: s COMPLETED, w IN_PROGRESS", &json!({ "v": 2, "was": 1 }))
    );
    assert_eq!(
        [&run["wakeAt"], &run["today"], &run.task("w")["seq"]],
        [&json!(START_MS + 3 * DAY_MS), &json!("2027-01-06"), &json!(2)]
    );

    server.advance("1d");
    operate(&server, &id, "restart?useLatestDefinitions=true");
    assert_eq!(server.run(&id).story(), "COMPLETED: x COMPLETED");
    server.post(&format!("/workflow/{id}/restart"), json!({})).refused(404, &["non-restartable"]);
    assert_eq!(server.search("/tasks/search", &[]).ok()["totalHits"], 1);
}

#[test]
fn a_rerun_drops_what_came_after_its_task_and_goes_on_from_there() {
    let server = Server::on_virtual_clock();
    let body = json!([
        fork(json!([[worker("a"), noop("after_a")], [noop("b"), noop("after_b")]])),
        join(&["after_a", "after_b"])
    ]);
    let id = server.start(json!([repeat(3, body), noop("x")]));
    (0..3).for_each(|_| _ = server.work("a", "COMPLETED", json!({})));
    let first = server.run(&id);
    rerun_from(
        &server,
        &id,
        first.task("a__2"),
        json!({ "taskInput": { "again": true }, "correlationId": "c2" }),
    );
    let task = server.work("a", "COMPLETED", json!({}));
    assert_eq!(
        [&task["taskId"], &task["inputData"], &task["correlationId"]],
        [&first.task("a__2")["taskId"], &json!({ "again": true }), &json!("c2")]
    );
    server.work("a", "COMPLETED", json!({}));
    let second = server.run(&id);
    assert_eq!(second.story(), first.story());
    assert_ne!(second.task("x")["taskId"], first.task("x")["taskId"]);

    server
        .post(&format!("/workflow/{id}/rerun"), json!({ "reRunFromTaskId": first.task("x")["taskId"] }))
        .refused(400, &["reRunFromTaskId"]);
    server.post(&format!("/workflow/{id}/rerun"), json!({ "workflowInput": { "n": 2 } })).ok();
    assert_eq!((server.run(&id).tasks().len(), &server.run(&id)["input"]), (6, &json!({ "n": 2 })));
}

#[test]
fn a_rerun_inside_a_sub_workflow_reopens_those_above_it() {
    let server = Server::on_virtual_clock();
    three_deep(&server, json!([worker("a")]));
    let top = server.post("/workflow/top", json!({})).text();
    let task = server.work("a", "COMPLETED", json!({}));
    rerun_from(&server, &top, &task, json!({}));
    assert_eq!(server.run(&top).story(), "RUNNING: down IN_PROGRESS");
    server.work("a", "COMPLETED", json!({}));
    assert_eq!(server.run(&top).story(), "COMPLETED: down COMPLETED, t COMPLETED");
}

#[test]
fn a_rerun_of_a_run_that_was_held_back_waits_its_turn() {
    let server = Server::on_virtual_clock();
    let limit = json!({ "rateLimitKey": "all", "concurrentExecLimit": 1 });
    server.save(json!({ "tasks": [wait("a", "1h"), wait("b", "1h")], "rateLimitConfig": limit })).ok();
    let [_, ids @ ..] = [(); 3].map(|()| server.post("/workflow/flow", json!({})).text());
    for id in &ids {
        server.put(&format!("/workflow/{id}/skiptask/b"), json!({})).text();
        server.delete(&format!("/workflow/{id}")).text();
        rerun_from(&server, id, server.run(id).task("a"), json!({}));
        assert_eq!(server.run(id).task("a")["status"], "SCHEDULED");
    }
    server.advance("1d");
    assert_eq!(ids.map(|id| server.run(&id)["status"].clone()), ["COMPLETED"; 2]);
}

#[test]
fn a_skipped_task_is_stepped_over() {
    let server = Server::on_virtual_clock();
    let id = server.start(json!([
        wait_for_signal("w"),
        worker("a"),
        step("NOOP", "x", json!({ "from": "${a.output.n}" }))
    ]));
    let skip = |reference: &str| {
        server.put(&format!("/workflow/{id}/skiptask/{reference}"), json!({ "taskOutput": { "n": 1 } }))
    };
    skip("w").refused(409, &["already been scheduled"]);
    skip("nothing").refused(404, &["nothing"]);
    skip("a").ok();
    server.signal(&id, json!({})).ok();
    let run = server.run(&id);
    assert_eq!(
        (run.story().as_str(), &run.task("x")["inputData"]),
        ("COMPLETED: w COMPLETED, a SKIPPED, x COMPLETED", &json!({ "from": 1 }))
    );
}

#[test]
fn a_removed_run_leaves_nothing_behind() {
    let server = Server::on_virtual_clock();
    let limited = ruled(worker("a"), json!({ "concurrentExecLimit": 5 }));
    let id = server.start_with(
        json!([
            repeat(30, json!([noop("x")])),
            fork(json!([[limited], [worker("b")], [wait("w", "1d")]])),
            join(&[])
        ]),
        json!({ "big": "x".repeat(9000) }),
    );
    server.report(&server.poll("a").unwrap(), "IN_PROGRESS", json!({ "logs": [{ "log": "line" }] })).ok();
    server.poll("a").unwrap();
    server.delete(&format!("/workflow/{id}/remove")).refused(400, &["terminate it first"]);
    server.delete(&format!("/workflow/{id}/remove?archiveWorkflow=false")).ok();
    server.get(&format!("/workflow/{id}")).refused(404, &[&id]);
    assert_eq!(server.search("/tasks/search", &[]).ok()["totalHits"], 0);
    let tables = ["runs", "parts", "timers", "queues", "permits", "listings", "cohorts"];
    assert_eq!(tables.map(|table| server.store.count(table)), [0; 7]);
}

#[test]
fn a_bulk_operation_says_what_came_of_each_run() {
    let server = Server::on_virtual_clock();
    let (open, done) = (
        server.start(json!([with(worker("a"), json!({ "startDelay": 999 }))])),
        server.start(json!([noop("x")])),
    );
    operate(&server, &open, "resetcallbacks");
    assert!(server.poll("a").is_some());
    let reply = server.put("/workflow/bulk/pause", json!([open, done, "nothing"])).ok();
    assert_eq!(reply["bulkSuccessfulResults"], json!([open]));
    mentions(&reply["bulkErrorResults"][&done], &["COMPLETED"]);
    mentions(&reply["bulkErrorResults"]["nothing"], &["No such workflow"]);
    assert_eq!(
        each(
            &server.post("/workflow/bulk/search", json!([open, done])).ok()["bulkSuccessfulResults"],
            "status"
        ),
        json!(["PAUSED", "COMPLETED"])
    );
    Reply::to(
        server.request("DELETE", "/workflow/bulk/terminate-remove").body(json!([open, done]).to_string()),
    )
    .ok();
    assert_eq!(server.store.count("runs"), 0);
    server.post("/workflow/bulk/retry", json!([])).refused(400, &["1 to 1000"]);
}

#[test]
fn an_idempotency_key_is_scoped_to_its_workflow() {
    let mut server = Server::on_virtual_clock();
    ["flow", "other"].into_iter().for_each(|name| server.save_as(name, json!([wait_for_signal("w")])));
    let start = |api: &Api, name, strategy| {
        api.post("/workflow", json!({ "name": name, "idempotencyKey": "k", "idempotencyStrategy": strategy }))
    };
    let first = start(&server, "flow", "FAIL").text();
    server.crash_and_restart();
    assert_ne!(start(&server, "other", "FAIL").text(), first);
    start(&server, "flow", "FAIL_ON_RUNNING").refused(409, &[&first]);
    let by_header = server
        .request("POST", "/workflow/flow")
        .header("X-Idempotency-key", "k")
        .header("X-on-conflict", "RETURN_EXISTING");
    assert_eq!(Reply::to(by_header).text(), first);
    let held = server
        .post(
            "/workflow/execute/flow/1",
            json!({ "idempotencyKey": "k", "idempotencyStrategy": "RETURN_EXISTING" }),
        )
        .ok();
    assert_eq!(held["workflowId"], first);
    server.signal(&first, json!({})).ok();
    start(&server, "flow", "FAIL").refused(409, &["COMPLETED"]);
    assert_ne!(start(&server, "flow", "FAIL_ON_RUNNING").text(), first);
}

#[test]
fn a_test_run_uses_mocks_and_reaches_nothing_outside() {
    let (server, remote) = (Server::on_virtual_clock(), crate::http_task::Remote::start());
    server.save_as("child", json!([worker("inner")]));
    let slow = ruled(worker("a"), json!({ "responseTimeoutSeconds": 5 }));
    let tasks = json!([
        slow,
        remote.get("/echo", json!({})),
        wait("w", "1d"),
        sub_workflow("sub", "child", json!({})),
        worker("unmocked")
    ]);
    let run = Run(server.post("/workflow/test", json!({
        "workflowDef": workflow(tasks),
        "taskRefToMockOutput": { "a": [{ "status": "FAILED" }, { "executionTime": 6000 }, { "output": { "n": 1 } }], "h": [{}], "w": [{}] },
        "subWorkflowTestRequest": { "sub": { "taskRefToMockOutput": { "inner": [{ "output": { "deep": true } }] } } },
    })).ok());
    assert_eq!(
        run.story(),
        "RUNNING: a FAILED, a TIMED_OUT, a COMPLETED, h COMPLETED, w COMPLETED, sub COMPLETED, unmocked SCHEDULED"
    );
    assert_eq!(
        (&run.task("sub")["outputData"]["deep"], server.poll("unmocked"), remote.requests().len()),
        (&json!(true), None, 0)
    );
}

#[test]
fn a_run_that_its_own_task_terminated_is_not_retried_into_a_dead_end() {
    let server = Server::on_virtual_clock();
    let stop = step("TERMINATE", "stop", json!({ "terminationStatus": "FAILED" }));
    let id =
        server.start(json!([fork(json!([[wait("w", "1d")], [stop, noop("never")]])), join(&["w", "never"])]));
    server.post(&format!("/workflow/{id}/retry"), json!({})).refused(409, &["`stop` ended it"]);
}
