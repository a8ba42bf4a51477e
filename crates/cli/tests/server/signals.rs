//! Signals, updates by reference, and calls that hold on for an answer.

use crate::harness::*;
use crate::steps::*;

fn execute(server: &Api, query: &str, tasks: Value) -> Value {
    server.save(tasks).ok();
    server.post(&format!("/workflow/execute/flow/0?{query}"), json!({ "input": { "n": 1 } })).ok()
}

#[test]
fn a_signal_ends_the_first_wait_timed_or_not_and_merges_its_output() {
    let server = Server::on_virtual_clock();
    let branches =
        json!([[step("HUMAN", "h", json!({}))], [wait("a", "1d")], [step("YIELD", "y", json!({}))]]);
    let id = server.start(json!([fork(branches), join(&[])]));
    server.post(&format!("/tasks/{id}/IN_PROGRESS/signal"), json!({ "first": 1, "both": 1 })).ok();
    assert_eq!(server.signal(&id, json!({ "both": 2 })).ok(), "");
    server.signal(&id, json!({})).ok();
    server.signal(&id, json!({})).refused(404, &["Found no blocked task"]);
    server.advance("2d");

    let run = server.run(&id);
    assert_eq!(
        run.story(),
        "WAITING: fork COMPLETED, h IN_PROGRESS, a COMPLETED, y COMPLETED, join COMPLETED"
    );
    assert_eq!(run.task("a")["outputData"], json!({ "first": 1, "both": 2 }));
    assert_eq!(run.task("a")["wait"], json!({ "wakeAt": START_MS + DAY_MS, "endedBy": "signal" }));
}

#[test]
fn a_late_update_changes_nothing() {
    let server = Server::on_virtual_clock();
    let id = server.start(json!([wait("w", "1s")]));
    server.advance("1h");
    let ended = server.run(&id);
    server.signal(&id, json!({ "late": true })).ok();
    server.report(ended.task("w"), "FAILED", json!({})).ok();
    server
        .post(&format!("/tasks/{id}/COMPLETED/signal/sync"), json!({}))
        .refused(404, &["Found no blocked task"]);
    server.update(&id, "w", "COMPLETED", json!({})).refused(404, &["Found no running task w"]);
    server.post(&format!("/workflow/{id}/variables"), json!({ "v": 1 })).refused(409, &["COMPLETED"]);
    assert_eq!(server.run(&id), ended);
}

#[test]
fn of_many_racing_updates_one_wins() {
    let server = Server::on_virtual_clock();
    let id = &server.start(json!([wait_for_signal("w"), step("HUMAN", "h", json!({}))]));
    let api = &server.api;
    let statuses = std::thread::scope(|scope| {
        let racers: Vec<_> =
            (0..16).map(|n| scope.spawn(move || api.signal(id, json!({ "n": n })).status)).collect();
        racers.into_iter().map(|racer| racer.join().unwrap()).collect::<Vec<_>>()
    });
    assert_eq!(statuses.iter().filter(|status| **status == 404).count(), 15);
    assert_eq!(
        json!(statuses.iter().position(|status| *status == 200)),
        server.run(id).task("w")["outputData"]["n"]
    );
}

#[test]
fn a_synchronous_call_describes_the_next_stop() {
    let server = Server::on_virtual_clock();
    let tasks = json!([
        step("YIELD", "first", json!({ "given": "${workflow.input.n}" })),
        inline("i", "2"),
        wait_for_signal("second")
    ]);
    let reply = execute(
        &server,
        "returnStrategy=BLOCKING_TASK_INPUT&requestId=r1&waitUntilTaskRef=None&consistency=SYNCHRONOUS",
        tasks,
    );
    let id = reply["targetWorkflowId"].as_str().unwrap();
    let expected = json!({
        "responseType": "BLOCKING_TASK_INPUT", "requestId": "r1", "targetWorkflowStatus": "RUNNING", "workflowId": id,
        "referenceTaskName": "first", "taskType": "YIELD", "status": "IN_PROGRESS", "input": { "given": 1 },
    });
    assert_eq!(with(reply.clone(), expected), reply);

    let signal = |strategy, output| {
        server.post(&format!("/tasks/{id}/COMPLETED/signal/sync?returnStrategy={strategy}"), output).ok()
    };
    let reply = signal("BLOCKING_WORKFLOW", json!({}));
    assert_eq!(Run(reply).story(), "WAITING: first COMPLETED, i COMPLETED, second IN_PROGRESS");
    // With nothing blocking there is no task to describe.
    let reply = signal("BLOCKING_TASK", json!({ "done": true }));
    assert_eq!(
        (&reply["responseType"], &reply["output"]),
        (&json!("TARGET_WORKFLOW"), &json!({ "done": true }))
    );
}

#[test]
fn execute_holds_through_workers_and_humans_until_the_named_task_has_ended() {
    let server = Server::on_virtual_clock();
    let tasks = json!([worker("a"), step("HUMAN", "h", json!({})), worker("b")]);
    std::thread::scope(|scope| {
        let held = scope.spawn(|| execute(&server, "waitUntilTaskRef=nothing,h&waitForSeconds=100", tasks));
        let task = eventually(|| server.poll("a"));
        server.report(&task, "COMPLETED", json!({})).ok();
        server.update(task["workflowInstanceId"].as_str().unwrap(), "h", "COMPLETED", json!({})).ok();
        let reply = Run(held.join().unwrap());
        assert_eq!(
            (reply.story().as_str(), &reply["signalTimeout"]),
            ("RUNNING: a COMPLETED, h COMPLETED, b SCHEDULED", &json!(false))
        );
    });
}

#[test]
fn a_synchronous_signal_that_runs_out_of_time_is_no_error() {
    let server = Server::on_virtual_clock();
    let id = server.start(json!([wait_for_signal("w"), worker("a")]));
    let reply =
        Run(server.post(&format!("/tasks/{id}/COMPLETED/signal/sync?timeoutMillis=20"), json!({})).ok());
    assert_eq!(
        (reply.story().as_str(), &reply["signalTimeout"]),
        ("RUNNING: w COMPLETED, a SCHEDULED", &json!(true))
    );
}

#[test]
fn a_state_update_sets_variables_and_ends_a_task_both_or_neither() {
    let server = Server::on_virtual_clock();
    let id = server.start(json!([
        wait_for_signal("w"),
        switch("${workflow.variables.case}", json!({ "b": [noop("b")] }))
    ]));
    let state = |reference| json!({ "taskReferenceName": reference, "taskResult": { "status": "COMPLETED" }, "variables": { "case": "b" } });
    server.post(&format!("/workflow/{id}/state"), state("other")).refused(404, &["other"]);
    assert_eq!(server.run(&id)["variables"], json!({}));
    let reply = Run(server.post(&format!("/workflow/{id}/state"), state("w")).ok());
    assert_eq!(reply.story(), "COMPLETED: w COMPLETED, switch COMPLETED, b COMPLETED");
}

#[test]
fn a_pause_lets_timers_fire_but_holds_back_successors_and_timeouts() {
    let server = Server::on_virtual_clock();
    let slow = ruled(
        worker("slow"),
        json!({ "pollTimeoutSeconds": 7200, "timeoutPolicy": "RETRY", "retryCount": 0 }),
    );
    let tasks = json!([
        fork(json!([[wait("w", "1h"), noop("x")], [optional(slow)]])),
        join(&["x"]),
        wait_for_signal("end")
    ]);
    let id =
        server.start(json!({ "tasks": tasks, "timeoutSeconds": 86_400, "timeoutPolicy": "TIME_OUT_WF" }));
    let steer = |verb| server.put(&format!("/workflow/{id}/{verb}"), json!({}));
    steer("resume").refused(409, &["RUNNING"]);
    steer("pause").ok();
    steer("pause").ok();
    server.advance("2d");
    assert_eq!(
        server.run(&id).story(),
        "PAUSED: fork COMPLETED, w COMPLETED, slow SCHEDULED, join IN_PROGRESS"
    );

    steer("resume").ok();
    server.advance("1w");
    let run = server.run(&id);
    let story = "TIMED_OUT: fork COMPLETED, w COMPLETED, slow COMPLETED_WITH_ERRORS, join COMPLETED, x COMPLETED, end CANCELED";
    assert_eq!((run.story().as_str(), &run["endTime"]), (story, &json!(START_MS + 3 * DAY_MS)));
    steer("pause").refused(409, &["TIMED_OUT"]);
}

#[test]
fn any_run_but_a_completed_one_can_be_terminated() {
    let server = Server::on_virtual_clock();
    let (completed, failed) =
        (server.start(json!([noop("x")])), server.start(json!([inline("i", "throw 1")])));
    server
        .delete(&format!("/workflow/{completed}"))
        .refused(409, &["Cannot terminate a COMPLETED workflow."]);
    for reason in ["first", "second"] {
        server.delete(&format!("/workflow/{failed}?reason={reason}&triggerFailureWorkflow=False")).ok();
    }
    let run = server.run(&failed);
    assert_eq!((&run["status"], &run["reasonForIncompletion"]), (&json!("TERMINATED"), &json!("first")));
}

#[test]
fn of_the_people_who_submit_one_form_only_the_first_is_told_that_it_counted() {
    let server = Server::on_virtual_clock();
    let id = server.start(json!([step("HUMAN", "h", json!({})), wait_for_signal("w")]));
    let form = &format!("/human/tasks/{}/update", text(&server.run(&id).task("h")["taskId"]));
    server.post(form, json!({ "by": "nobody yet" })).ok();
    assert_eq!(server.run(&id).story(), "WAITING: h IN_PROGRESS");
    let api = &server.api;
    let replies = std::thread::scope(|scope| {
        let submit =
            |by| scope.spawn(move || api.post(&format!("{form}?complete=true"), json!({ "by": by })));
        [0, 1].map(submit).map(|person| person.join().unwrap())
    });
    let winner = server.run(&id).task("h")["outputData"]["by"].clone();
    for (by, reply) in replies.into_iter().enumerate() {
        _ = if winner == by { reply.ok() } else { reply.refused(409, &["COMPLETED by now"]) };
    }
}
