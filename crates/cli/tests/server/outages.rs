//! What the server's own downtime must not cause: timeouts of workers, and deadlines that overtake earlier work.

use crate::harness::*;
use crate::steps::*;

const HOUR_MS: i64 = 3_600_000;

/// Kills a server on a virtual clock, and starts it again `downtime_ms` later.
pub fn restart_after(server: &mut Server, downtime_ms: i64) {
    server.kill();
    server.store.execute(&format!("UPDATE state SET virtual_now = virtual_now + {downtime_ms}"));
    server.start_again();
    server.settle();
}

fn build_sub_workflow(tasks: Value) -> Value {
    let parameters = json!({ "name": "child", "workflowDefinition": { "name": "child", "tasks": tasks } });
    with(step("SUB_WORKFLOW", "child", json!({})), json!({ "subWorkflowParam": parameters }))
}

fn with_run_timeout(tasks: Value, seconds: u32) -> Value {
    json!({ "tasks": tasks, "timeoutSeconds": seconds, "timeoutPolicy": "TIME_OUT_WF" })
}

fn list_statuses(server: &Api, ids: &[String]) -> Vec<Value> {
    ids.iter().map(|id| server.run(id)["status"].clone()).collect()
}

#[test]
fn every_timeout_of_a_worker_stands_still_during_downtime() {
    let mut server = Server::on_virtual_clock();
    let limit = |task, field: &str| json!([ruled(task, json!({ field: 10, "retryCount": 0 }))]);
    let definitions = [
        limit(worker("work"), "timeoutSeconds"),
        limit(worker("work"), "responseTimeoutSeconds"),
        limit(worker("work"), "totalTimeoutSeconds"),
        limit(build_sub_workflow(json!([worker("work")])), "timeoutSeconds"),
        with_run_timeout(json!([worker("work")]), 10),
        limit(worker("unpolled"), "pollTimeoutSeconds"),
    ];
    let start_all = |server: &Api| definitions.clone().map(|definition| server.start(definition));
    let answered = start_all(&server);
    let mut tasks = server.poll_many("work", 5);
    let silent = start_all(&server);
    assert_eq!(server.poll_many("work", 5).len(), 5);
    for _ in 0..2 {
        server.advance("4s");
        restart_after(&mut server, HOUR_MS);
    }
    server.advance("1999ms");
    tasks.extend(server.poll("unpolled"));
    tasks.iter().for_each(|task| _ = server.report(task, "COMPLETED", json!({})).ok());
    assert_eq!(list_statuses(&server, &answered), ["COMPLETED"; 6]);
    assert_eq!(list_statuses(&server, &silent), ["RUNNING"; 6]);
    server.advance("1ms");
    assert_eq!(list_statuses(&server, &silent), ["TIMED_OUT"; 6]);
}

#[test]
fn a_timeout_that_cuts_a_wait_short_counts_downtime() {
    let mut server = Server::on_virtual_clock();
    let ids = [
        with_run_timeout(json!([wait("w", "10d")]), 86_400),
        with_run_timeout(json!([wait("first", "1h"), inline("script", "1"), wait("w", "10d")]), 86_400),
        with_run_timeout(json!([build_sub_workflow(json!([wait("w", "10d")]))]), 86_400),
        json!([ruled(wait_for_signal("w"), json!({ "timeoutSeconds": 86_400, "retryCount": 0 }))]),
    ]
    .map(|definition| server.start(definition));
    restart_after(&mut server, 5 * DAY_MS);
    assert_eq!(list_statuses(&server, &ids), ["TIMED_OUT"; 4]);
}

#[test]
fn an_overdue_timeout_fires_after_the_work_that_was_due_before_it() {
    let mut server = Server::on_virtual_clock();
    let wait_for_event = step("WAIT", "w", json!({ "duration": "1h", "forEvent": { "name": "never" } }));
    let mut ids = Vec::new();
    for tasks in
        [json!([wait("w", "1h")]), json!([wait("w", "1h"), inline("script", "1")]), json!([wait_for_event])]
    {
        let child = build_sub_workflow(tasks.clone());
        let definitions = [
            with_run_timeout(tasks, 86_400),
            with_run_timeout(json!([child]), 86_400),
            json!([ruled(child, json!({ "timeoutSeconds": 86_400, "retryCount": 0 }))]),
        ];
        ids.extend(definitions.map(|definition| server.start(definition)));
    }
    restart_after(&mut server, 5 * DAY_MS);
    assert_eq!(list_statuses(&server, &ids), ["COMPLETED"; 9]);
}

#[test]
fn an_overdue_wait_gets_the_event_of_a_producer_that_was_due_before_it() {
    let mut server = Server::on_virtual_clock();
    let publish =
        |key| with(step("EVENT", "publish", json!({ "key": key })), json!({ "sink": "conductor:done" }));
    let producers = [
        ("direct", json!([wait("w", "1h"), publish("direct")])),
        ("script", json!([wait("w", "2h"), inline("first", "1"), inline("second", "2"), publish("script")])),
        (
            "child",
            json!([build_sub_workflow(json!([wait("w", "3h"), inline("script", "1")])), publish("child")]),
        ),
        ("late", json!([wait("w", "2d"), publish("late")])),
    ];
    let consumers = producers.map(|(key, producer)| {
        server.start(producer);
        let event = json!({ "name": "conductor:flow:done", "key": key });
        server.start(json!([step("WAIT", "w", json!({ "duration": "1d", "forEvent": event }))]))
    });
    let cancel_on = json!({ "name": "conductor:flow:done", "key": "script" });
    let canceled = server.start(json!({ "tasks": [wait("w", "20h")], "cancelOn": cancel_on }));
    restart_after(&mut server, 5 * DAY_MS);
    let ended_by = consumers.map(|id| server.run(&id).task("w")["wait"]["endedBy"].clone());
    assert_eq!(ended_by, ["event", "event", "event", "timer"]);
    assert_eq!(server.run(&canceled)["status"], "TERMINATED");
}

#[test]
fn a_domain_that_had_a_worker_before_downtime_still_gets_its_tasks() {
    let mut server = Server::on_virtual_clock();
    server.save(json!([wait("w", "1h"), worker("work")])).ok();
    let request = json!({ "name": "flow", "taskToDomain": { "work": "primary,fallback" } });
    let start = |server: &Api| server.post("/workflow", request.clone()).text();
    let during_downtime = start(&server);
    server.get("/tasks/poll/batch/work?domain=primary&timeout=0").ok();
    restart_after(&mut server, 2 * HOUR_MS);
    assert_eq!(server.run(&during_downtime).task("work")["domain"], "primary");
    let after_worker_left = start(&server);
    server.advance("1h");
    assert_eq!(server.run(&after_worker_left).task("work")["domain"], "fallback");
}
