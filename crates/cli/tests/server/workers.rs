//! SIMPLE tasks: polls, results, retries and every timeout.

use std::collections::HashSet;

use crate::harness::*;
use crate::scenarios::start_many;
use crate::steps::*;

fn seconds_of(run: &Run, field: &str) -> Vec<i64> {
    run.tasks().iter().map(|task| (task[field].as_i64().unwrap() - START_MS) / 1000).collect()
}

#[test]
fn a_polled_task_has_what_workers_need() {
    let server = Server::on_virtual_clock();
    server
        .post(
            "/metadata/taskdefs",
            json!([{ "name": "mail", "inputTemplate": { "from": "us", "to": "nobody" } }]),
        )
        .ok();
    let task = with(
        step("SIMPLE", "send", json!({ "to": "${workflow.input.missing}", "id": "${CPEWF_TASK_ID}" })),
        json!({ "name": "mail" }),
    );
    server.save(json!([task])).ok();
    let id = server.post("/workflow/flow?correlationId=c1&priority=7", json!({})).text();
    server.advance("2s");
    let task = server.get("/tasks/poll/mail?workerId=w1").ok();
    let expected = json!({
        "taskType": "mail", "referenceTaskName": "send", "workflowInstanceId": id, "status": "IN_PROGRESS", "workerId": "w1",
        "pollCount": 1, "queueWaitTime": 2000, "responseTimeoutSeconds": 3600, "correlationId": "c1", "workflowPriority": 7,
        "inputData": { "to": "nobody", "id": task["taskId"], "from": "us" }, "endTime": 0,
    });
    assert_eq!(with(task.clone(), expected), task);
    assert_eq!(server.get(&format!("/tasks/{}", task["taskId"].as_str().unwrap())).ok(), task);

    let none = server.get("/tasks/poll/mail");
    assert_eq!((none.status, none.headers.get("content-type")), (204, None));
    assert_eq!(
        server.report(&task, "COMPLETED", json!({ "outputData": { "sent": true } })).ok(),
        task["taskId"]
    );
    assert_eq!(server.run(&id)["output"], json!({ "sent": true }));
}

#[test]
fn a_held_poll_gets_a_task_as_it_appears() {
    let server = Server::on_virtual_clock();
    server.start(json!([wait("w", "1d"), worker("a")]));
    std::thread::scope(|scope| {
        let held = scope.spawn(|| server.get("/tasks/poll/batch/a?timeout=5000&count=5").ok());
        assert_eq!(server.get("/tasks/poll/batch/a?timeout=100").ok(), json!([]));
        server.advance("1d");
        assert_eq!(held.join().unwrap().as_array().unwrap().len(), 1);
    });
}

#[test]
fn each_task_goes_to_one_of_many_workers() {
    let server = Server::on_virtual_clock();
    server.save(json!([worker("a")])).ok();
    start_many(&server, 400, &json!({}));
    let taken: Vec<Value> = std::thread::scope(|scope| {
        let work = || {
            std::iter::repeat_with(|| server.poll_many("a", 7))
                .take_while(|tasks| !tasks.is_empty())
                .flatten()
                .collect::<Vec<_>>()
        };
        [(); 8].map(|()| scope.spawn(work)).into_iter().flat_map(|worker| worker.join().unwrap()).collect()
    });
    assert_eq!(
        (taken.len(), taken.iter().map(|task| &task["taskId"]).collect::<HashSet<_>>().len()),
        (400, 400)
    );
}

#[test]
fn queues_go_by_domain_then_priority_then_age() {
    let server = Server::on_virtual_clock();
    server.save(json!([worker("a")])).ok();
    let start = |more| server.post("/workflow", with(json!({ "name": "flow" }), more)).ok();
    let [old, urgent, new, elsewhere] =
        [json!({}), json!({ "priority": 9 }), json!({}), json!({ "taskToDomain": { "*": "eu" } })].map(start);
    let order: Vec<_> =
        server.poll_many("a", 9).iter().map(|task| task["workflowInstanceId"].clone()).collect();
    assert_eq!(order, [urgent, old, new]);
    assert_eq!(server.get("/tasks/poll/a?domain=eu").ok()["workflowInstanceId"], elsewhere);
}

#[test]
fn update_v2_hands_over_the_next_task() {
    let server = Server::on_virtual_clock();
    let id = server.start(json!([repeat(2, json!([worker("a")]))]));
    let finish = |task: &Value| {
        server.post("/tasks/update-v2", task_result(task, "COMPLETED", json!({ "workerId": "w2" })))
    };
    let next = finish(&server.poll("a").unwrap()).ok();
    assert_eq!((&next["referenceTaskName"], &next["workerId"]), (&json!("a__2"), &json!("w2")));
    assert_eq!(finish(&next).status, 204);
    assert_eq!(server.run(&id)["status"], "COMPLETED");
}

#[test]
fn a_task_is_kept_from_workers_while_it_is_delayed_or_given_back() {
    let server = Server::on_virtual_clock();
    let id = server.start(json!([with(worker("a"), json!({ "startDelay": 10 }))]));
    let poll_after = |by| {
        server.advance(by);
        server.poll("a")
    };
    assert_eq!(poll_after("9999ms"), None);
    let task = poll_after("1ms").unwrap();
    server
        .report(&task, "IN_PROGRESS", json!({ "callbackAfterSeconds": 60, "outputData": { "step": 1 } }))
        .ok();
    assert_eq!(server.run(&id).story(), "RUNNING: a SCHEDULED");
    assert_eq!(poll_after("59s"), None);
    let again = poll_after("1s").unwrap();
    assert_eq!(
        [&again["taskId"], &again["pollCount"], &again["outputData"]],
        [&task["taskId"], &json!(2), &json!({ "step": 1 })]
    );
}

#[test]
fn retries_back_off_as_the_task_definition_says() {
    let server = Server::on_virtual_clock();
    let delays = |rules| {
        let id = server.start(json!([ruled(
            worker("a"),
            with(json!({ "retryCount": 4, "retryDelaySeconds": 10 }), rules)
        )]));
        for _ in 0..5 {
            server.work("a", "FAILED", json!({}));
            server.advance("1h");
        }
        let run = server.run(&id);
        assert_eq!((&run["status"], &run["failedReferenceTaskNames"]), (&json!("FAILED"), &json!(["a"])));
        assert_eq!(run.tasks()[1]["retriedTaskId"], run.tasks()[0]["taskId"]);
        run.tasks().iter().map(|task| task["startDelayInSeconds"].as_i64().unwrap()).collect::<Vec<_>>()
    };
    assert_eq!(delays(json!({})), [0, 10, 10, 10, 10]);
    assert_eq!(
        delays(json!({ "retryLogic": "LINEAR_BACKOFF", "backoffScaleFactor": 2 })),
        [0, 20, 40, 60, 80]
    );
    assert_eq!(
        delays(json!({ "retryLogic": "EXPONENTIAL_BACKOFF", "maxRetryDelaySeconds": 50 })),
        [0, 10, 20, 40, 50]
    );
    let jittered = delays(json!({ "backoffJitterMs": 900_000 }));
    assert!(
        jittered[1..].iter().all(|delay| (10..=910).contains(delay)) && jittered[1..] != [10; 4],
        "{jittered:?}"
    );
}

#[test]
fn how_a_task_ends_decides_how_its_run_does() {
    let server = Server::on_virtual_clock();
    let story = |task, status| {
        let id = server.start(json!([with(worker("a"), task), noop("x")]));
        server
            .report(&server.poll("a").unwrap(), status, json!({ "reasonForIncompletion": "r".repeat(600) }))
            .ok();
        let run = server.run(&id);
        assert_eq!(run.tasks()[0]["reasonForIncompletion"], "r".repeat(500));
        run.story()
    };
    assert_eq!(story(json!({}), "FAILED"), "RUNNING: a FAILED, a SCHEDULED");
    assert_eq!(story(json!({ "retryCount": 0 }), "FAILED"), "FAILED: a FAILED");
    assert_eq!(story(json!({}), "FAILED_WITH_TERMINAL_ERROR"), "FAILED: a FAILED_WITH_TERMINAL_ERROR");
    assert_eq!(story(json!({}), "CANCELED"), "TERMINATED: a CANCELED");
    assert_eq!(
        story(json!({ "retryCount": 0, "optional": true }), "FAILED"),
        "COMPLETED: a COMPLETED_WITH_ERRORS, x COMPLETED"
    );
    assert_eq!(
        story(json!({ "retryCount": 0, "permissive": true }), "FAILED"),
        "FAILED: a FAILED, x COMPLETED"
    );
}

#[test]
fn a_poll_timeout_runs_from_the_end_of_any_delay() {
    let server = Server::on_virtual_clock();
    let rules = json!({ "pollTimeoutSeconds": 10, "timeoutPolicy": "RETRY", "retryCount": 1, "retryDelaySeconds": 5 });
    let id = server.start(json!([ruled(worker("a"), rules)]));
    server.advance("1h");
    let run = server.run(&id);
    assert_eq!(
        (run.story().as_str(), seconds_of(&run, "endTime")),
        ("TIMED_OUT: a TIMED_OUT, a TIMED_OUT", vec![10, 25])
    );
    mentions(&run["reasonForIncompletion"], &["Task poll timed out after 10 seconds"]);
    assert_eq!(server.poll("a"), None);
}

#[test]
fn heartbeats_put_off_the_response_timeout_but_not_the_attempts_own() {
    let server = Server::on_virtual_clock();
    let rules = json!({ "responseTimeoutSeconds": 10, "timeoutSeconds": 30, "retryDelaySeconds": 0 });
    let id = server.start(json!([ruled(worker("a"), rules)]));
    let beat = |times| {
        let task = server.poll("a").unwrap();
        for _ in 0..times {
            server.advance("8s");
            server
                .report(&task, "IN_PROGRESS", json!({ "extendLease": true, "outputData": { "ignored": 1 } }))
                .ok();
        }
        server.advance("10s");
    };
    beat(1);
    beat(3);
    let run = server.run(&id);
    assert_eq!(
        (run.story().as_str(), seconds_of(&run, "endTime")),
        ("TIMED_OUT: a TIMED_OUT, a TIMED_OUT", vec![18, 48])
    );
    mentions(&run.tasks()[0]["reasonForIncompletion"], &["responseTimeout: 10 exceeded"]);
    mentions(&run["reasonForIncompletion"], &["Task timed out after 30 seconds", "TIME_OUT_WF"]);
    assert_eq!(run["output"], json!({}));
}

#[test]
fn a_total_timeout_spans_attempts_and_an_alert_changes_nothing() {
    let server = Server::on_virtual_clock();
    let total = server
        .start(json!([ruled(worker("a"), json!({ "totalTimeoutSeconds": 100, "timeoutPolicy": "RETRY" }))]));
    let alert = server.start(json!([ruled(
        worker("b"),
        json!({ "pollTimeoutSeconds": 1, "timeoutPolicy": "ALERT_ONLY" })
    )]));
    server.work("a", "FAILED", json!({}));
    server.advance("1h");
    let run = server.run(&total);
    assert_eq!(
        (run.story().as_str(), seconds_of(&run, "endTime")),
        ("TIMED_OUT: a FAILED, a TIMED_OUT", vec![0, 100])
    );
    assert_eq!(server.run(&alert).story(), "RUNNING: b SCHEDULED");
}

#[test]
fn an_unknown_type_is_a_workers_task() {
    let server = Server::on_virtual_clock();
    let id = server.start(json!([step("SEND_FAX", "a", json!({}))]));
    mentions(&server.run(&id).task("a")["reasonForIncompletion"], &["waits for a worker", "SEND_FAX"]);
    server.work("SEND_FAX", "FAILED", json!({}));
    assert_eq!(server.run(&id).story(), "FAILED: a FAILED");
}

#[test]
fn a_tasks_log_keeps_lines_from_results_and_from_either_sdk() {
    let server = Server::on_virtual_clock();
    server.start(json!([worker("a")]));
    let task = server.poll("a").unwrap();
    let path = format!("/tasks/{}/log", text(&task["taskId"]));
    assert_eq!(server.get(&path).ok(), json!([]));
    server.report(&task, "COMPLETED", json!({ "logs": [{ "log": "with the result" }] })).ok();
    for line in ["bare \"line\"", "\"quoted line\""] {
        Reply::to(server.request("POST", &path).body(line)).ok();
    }
    assert_eq!(
        each(&server.get(&path).ok(), "log"),
        json!(["with the result", "bare \"line\"", "quoted line"])
    );
}
