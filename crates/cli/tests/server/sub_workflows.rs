//! Runs that start runs: SUB_WORKFLOW, START_WORKFLOW and failure workflows.

use crate::harness::*;
use crate::steps::*;

/// `top` calls `middle`, which calls `bottom` with these tasks.
pub fn three_deep(server: &Api, bottom: Value) {
    server.save_as("bottom", bottom);
    server.save_as("middle", json!([sub_workflow("down", "bottom", json!({})), inline("m", "1")]));
    server.save_as("top", json!([sub_workflow("down", "middle", json!({})), inline("t", "2")]));
}

#[test]
fn a_child_gets_its_input_and_its_inheritance_and_gives_back_its_output() {
    let mut server = Server::on_virtual_clock();
    let output = json!({ "got": "${workflow.input}", "today": "${system_today}", "parent": "${workflow.parentWorkflowId}", "c": "${workflow.correlationId}" });
    server.save_as("child", json!({ "tasks": [wait_until("w", "2027-01-10")], "outputParameters": output }));
    server.save(json!([wait("first", "2d"), sub_workflow("sub", "child", json!({}))])).ok();
    let id = server.post("/workflow/flow?correlationId=c1&timeZone=Asia/Tokyo", json!({})).text();
    // Too late for a parent that has started.
    server.save_as("child", json!({ "version": 2, "tasks": [noop("x")] }));
    server.advance("3d");
    server.crash_and_restart();
    let run = server.run(&id);
    assert_eq!(
        (&run["state"], &run["wakeAt"]),
        (&json!("WAITING"), &json!(START_MS + 6 * DAY_MS - 18 * 3_600_000))
    );
    assert_eq!(run.task("sub")["inputData"]["subWorkflowVersion"], 1);

    server.advance("1w");
    let expected = json!({ "got": {}, "today": "2027-01-04", "parent": id, "c": "c1", "subWorkflowId": server.child(&id, "sub") });
    assert_eq!(server.run(&id)["output"], expected);
}

#[test]
fn signals_and_synchronous_calls_reach_two_levels_down() {
    let server = Server::on_virtual_clock();
    three_deep(
        &server,
        json!([step("YIELD", "y", json!({})), step("WAIT", "w", json!({ "duration": "1d", "yield": true }))]),
    );
    let stop = server.post("/workflow/execute/top/1?returnStrategy=BLOCKING_WORKFLOW", json!({})).ok();
    let top = text(&stop["targetWorkflowId"]);
    let bottom = server.child(&server.child(top, "down"), "down");
    assert_eq!((&stop["workflowId"], &stop["signalTimeout"]), (&json!(bottom), &json!(false)));

    let stop = server
        .post(&format!("/tasks/{top}/COMPLETED/signal/sync?returnStrategy=BLOCKING_TASK"), json!({}))
        .ok();
    assert_eq!(
        [&stop["referenceTaskName"], &stop["workflowId"], &stop["targetWorkflowId"]],
        ["w", &bottom, top]
    );
    server.signal(top, json!({})).ok();
    assert_eq!(server.run(top).story(), "COMPLETED: down COMPLETED, t COMPLETED");
}

#[test]
fn execute_can_wait_for_a_task_of_a_sub_workflow() {
    let server = Server::on_virtual_clock();
    three_deep(&server, json!([inline("deep", "1"), worker("a")]));
    let stop = server
        .post("/workflow/execute/top/1?waitUntilTaskRef=deep&returnStrategy=BLOCKING_TASK", json!({}))
        .ok();
    assert_eq!((&stop["referenceTaskName"], &stop["signalTimeout"]), (&json!("deep"), &json!(false)));
    assert_eq!(server.run(text(&stop["targetWorkflowId"]))["state"], "RUNNING");
}

#[test]
fn endings_travel_up_and_down() {
    let server = Server::on_virtual_clock();
    three_deep(&server, json!([once("a")]));
    let start = || {
        let top = server.post("/workflow/top", json!({})).text();
        (server.child(&server.child(&top, "down"), "down"), top)
    };
    let (bottom, top) = start();
    server.delete(&format!("/workflow/{top}?reason=enough")).ok();
    mentions(
        &server.run(&bottom)["reasonForIncompletion"],
        &["Parent workflow has been terminated with reason", "enough"],
    );

    let (bottom, top) = start();
    server.delete(&format!("/workflow/{bottom}")).ok();
    assert_eq!(server.run(&top).story(), "TERMINATED: down CANCELED");

    let (_, top) = start();
    server.work("a", "FAILED", json!({}));
    mentions(&server.run(&top)["reasonForIncompletion"], &["Sub workflow middle.1/", "failure reason"]);
}

#[test]
fn a_task_that_times_out_ends_its_child_and_its_retry_starts_another() {
    let server = Server::on_virtual_clock();
    server.save_as("child", json!([wait_for_signal("w")]));
    let id = server.start(json!([ruled(
        sub_workflow("sub", "child", json!({})),
        json!({ "timeoutSeconds": 10, "timeoutPolicy": "RETRY", "retryDelaySeconds": 0 })
    )]));
    let first = server.child(&id, "sub");
    server.advance("10s");
    assert_eq!(
        [first, server.child(&id, "sub")].map(|child| server.run(&child)["state"].clone()),
        ["TERMINATED", "WAITING"]
    );
}

#[test]
fn a_child_may_be_embedded_or_named_by_an_expression_and_must_exist() {
    let server = Server::on_virtual_clock();
    let call = |parameters| {
        with(step("SUB_WORKFLOW", "sub", json!({ "n": 5 })), json!({ "subWorkflowParam": parameters }))
    };
    let echo =
        json!({ "name": "echo", "tasks": [noop("x")], "outputParameters": { "input": "${workflow.input}" } });
    let marked = json!({ "n": 5, "_systemMetadata": { "dynamic": true } });
    for definition in [echo.clone(), json!("${workflow.input.definition}")] {
        let run = server.try_out(
            json!([call(json!({ "name": "echo", "workflowDefinition": definition }))]),
            json!({ "definition": echo }),
        );
        assert_eq!(run["output"]["input"], marked);
    }
    let run = server
        .try_out(json!([call(json!({ "name": "${workflow.input.name}" }))]), json!({ "name": "absent" }));
    mentions(&run["reasonForIncompletion"], &["No such workflow defined. name=absent"]);
    server.save(json!([sub_workflow("sub", "absent", json!({}))])).ok();
    server.post("/workflow/flow", json!({})).refused(400, &["No such workflow defined. name=absent"]);
}

#[test]
fn a_workflow_that_calls_itself_stops_at_the_limit() {
    let server = Server::on_virtual_clock();
    server.save(json!([sub_workflow("again", "flow", json!({}))])).ok();
    assert_eq!(server.ended(&server.post("/workflow/flow", json!({})).text())["status"], "FAILED");
    let deepest = server
        .search("/tasks/search", &[("query", "reasonForIncompletion = 'Workflows are nested deeper*64*'")])
        .ok();
    assert_eq!([&deepest["totalHits"], &server.search("/workflow/search", &[]).ok()["totalHits"]], [1, 65]);
}

#[test]
fn start_workflow_starts_an_independent_run() {
    let server = Server::on_virtual_clock();
    server.save_as("other", json!([wait_for_signal("w")]));
    let starting = |request| json!([step("START_WORKFLOW", "s", json!({ "startWorkflow": request }))]);
    let id = server.post("/workflow", json!({ "correlationId": "c1", "workflowDef": workflow(starting(json!({ "name": "other", "input": { "n": 1 } }))) })).text();
    let other = server.run(text(&server.run(&id)["output"]["workflowId"]));
    assert_eq!(
        [&other["state"], &other["correlationId"], &other["input"], &other["parentWorkflowId"]],
        [&json!("WAITING"), &json!("c1"), &json!({ "n": 1 }), &Value::Null]
    );
    assert_eq!(server.try_out(starting(json!({ "name": "absent" })), json!({})).story(), "FAILED: s FAILED");
}

#[test]
fn a_failure_workflow_gets_the_run_that_failed() {
    let server = Server::on_virtual_clock();
    server.save_as("clean_up", json!([noop("x")]));
    let start = || {
        server.start_with(
            json!({ "tasks": [once("a")], "failureWorkflow": "${workflow.input.then}" }),
            json!({ "then": "clean_up" }),
        )
    };
    let follower = |id: &str| server.run(id)["output"]["conductor.failure_workflow"].clone();
    let id = start();
    let task = server.work("a", "FAILED", json!({}));
    let input = &server.run(text(&follower(&id)))["input"];
    assert_eq!(
        [&input["then"], &input["workflowId"], &input["failureStatus"], &input["failureTaskId"]],
        ["clean_up", &id, "FAILED", text(&task["taskId"])]
    );
    assert_eq!(input["failedWorkflow"]["tasks"][0]["status"], "FAILED");

    for triggers in [false, true] {
        let id = start();
        server.delete(&format!("/workflow/{id}?triggerFailureWorkflow={triggers}")).ok();
        assert_eq!(follower(&id).is_string(), triggers);
    }
}
