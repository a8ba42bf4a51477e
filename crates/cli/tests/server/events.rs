//! Events and their handlers.

use crate::harness::*;
use crate::steps::*;

fn handle(server: &Api, event: &str, kind: &str, details: Value, more: Value) {
    let handler = json!({ "name": format!("{kind} on {event}"), "event": event, "active": true, "actions": [{ "action": kind, kind: details }] });
    server.post("/event", json!([with(handler, more)])).ok();
}

fn publish(server: &Api, name: &str, payload: Value) -> Value {
    server.post("/events", json!({ "name": name, "payload": payload })).ok()["woke"].clone()
}

#[test]
fn an_event_ends_a_wait_or_a_human_task_once() {
    let server = Server::on_virtual_clock();
    let details =
        json!({ "workflowId": "${run}", "taskRefName": "${step}", "output": { "amount": "${amount}" } });
    handle(&server, "paid", "complete_task", details, json!({ "condition": "$.amount > 0" }));
    let id = server.start(json!([
        repeat(2, json!([wait("w", "1d")])),
        step("HUMAN", "h", json!({})),
        inline("i", "1")
    ]));
    let paid = |amount, step| json!({ "run": id, "step": step, "amount": amount });
    assert_eq!(publish(&server, "paid", paid(0, "w")), 0);
    for woke in [1, 0] {
        assert_eq!(
            server.post("/events", json!({ "name": "paid", "id": "e1", "payload": paid(5, "w") })).ok(),
            json!({ "id": "e1", "woke": woke })
        );
    }
    let run = server.run(&id);
    assert_eq!(
        (run.story().as_str(), &run.task("w__1")["wait"]["endedBy"]),
        ("WAITING: loop IN_PROGRESS, w__1 COMPLETED, w__2 IN_PROGRESS", &json!("event"))
    );
    let output = json!({
        "amount": 5, "workflowId": id, "taskId": null, "taskRefName": "w", "reasonForIncompletion": null,
        "conductor.event.messageId": "e1", "conductor.event.name": "paid",
    });
    assert_eq!(run.task("w__1")["outputData"], output);
    assert_eq!(
        [
            publish(&server, "paid", paid(1, "h")),
            publish(&server, "paid", paid(1, "w")),
            publish(&server, "paid", paid(1, "h"))
        ],
        [0, 1, 1]
    );
    assert_eq!(server.run(&id)["status"], "COMPLETED");
}

#[test]
fn an_event_can_fail_a_task_set_variables_and_terminate() {
    let server = Server::on_virtual_clock();
    handle(
        &server,
        "fail",
        "fail_task",
        json!({ "taskId": "${task}", "reasonForIncompletion": "${why}" }),
        json!({}),
    );
    handle(
        &server,
        "note",
        "update_workflow_variables",
        json!({ "workflowId": "${run}", "variables": { "notes": ["${note}"] }, "appendArray": true }),
        json!({}),
    );
    handle(
        &server,
        "stop",
        "terminate_workflow",
        json!({ "workflowId": "${run}", "terminationReason": "stopped" }),
        json!({}),
    );
    let id = server.start(json!([optional(wait_for_signal("a")), wait_for_signal("b")]));
    publish(&server, "fail", json!({ "task": server.run(&id).task("a")["taskId"], "why": "declined" }));
    for note in ["one", "two"] {
        server.post("/event/handleIncomingEvent", json!({ "event": "note", "run": id, "note": note })).ok();
    }
    publish(&server, "stop", json!({ "run": id }));
    let run = server.run(&id);
    assert_eq!(
        (run.story().as_str(), &run["variables"]),
        ("TERMINATED: a COMPLETED_WITH_ERRORS, b CANCELED", &json!({ "notes": ["one", "two"] }))
    );
    assert_eq!(
        [&run.task("a")["reasonForIncompletion"], &run["reasonForIncompletion"]],
        ["declined", "stopped"]
    );
}

#[test]
fn an_event_task_reaches_a_handler_that_starts_a_workflow() {
    let server = Server::on_virtual_clock();
    server.save_as("ship", json!([noop("x")]));
    let start =
        json!({ "name": "ship", "correlationId": "${workflowInstanceId}", "input": { "id": "${order.id}" } });
    let action = json!({ "action": "start_workflow", "start_workflow": start, "expandInlineJSON": true });
    handle(&server, "conductor:flow:paid", "start_workflow", json!({}), json!({ "actions": [action] }));
    let emit = |sink| with(step("EVENT", "e", json!({ "order": "{\"id\": 7}" })), json!({ "sink": sink }));
    let run = server.try_out(json!([emit("conductor:${workflow.input.what}")]), json!({ "what": "paid" }));
    assert_eq!(run["output"]["event_produced"], "conductor:flow:paid");

    let started = &server
        .get(&format!("/workflow/ship/correlated/{}?includeClosed=true", text(&run["workflowId"])))
        .ok()[0];
    assert_eq!([&started["input"]["id"], &started["event"]], [&json!(7), &json!("conductor:flow:paid")]);
    assert_eq!(server.search("/workflow/search", &[]).ok()["totalHits"], 2);
    mentions(
        &server.try_out(json!([emit("sqs:orders")]), json!({}))["reasonForIncompletion"],
        &["no broker", "sqs:orders"],
    );
}

#[test]
fn handlers_are_kept_checked_and_off_until_active() {
    let server = Server::on_virtual_clock();
    let id = server.start(json!([wait_for_signal("w")]));
    let handler = json!({ "name": "h", "event": "a:b", "actions": [{ "action": "complete_task", "complete_task": { "workflowId": id, "taskRefName": "w" } }] });
    server.put("/event", handler.clone()).refused(404, &["h"]);
    server.post("/event", handler.clone()).ok();
    server.post("/event", handler.clone()).refused(409, &["already exists"]);
    server
        .post("/event", json!({ "name": "x", "condition": "(", "actions": [{ "action": "explode" }] }))
        .refused(400, &["event", "condition", "explode"]);
    assert_eq!((publish(&server, "a:b", json!({})), server.get("/event/a%3Ab").ok()), (json!(0), json!([])));
    assert_eq!(each(&server.get("/event/a:b?activeOnly=false").ok(), "name"), json!(["h"]));

    server.put("/event", with(handler, json!({ "active": true }))).ok();
    assert_eq!(publish(&server, "a:b", json!("any text")), 1);
    server.delete("/event/h").ok();
    server.get("/event/handler/h").refused(404, &["h"]);
    server.post("/events", json!({})).refused(400, &["`name` is required"]);
}

#[test]
fn a_condition_can_be_a_key_of_the_payload() {
    let server = Server::on_virtual_clock();
    server.save(json!([noop("n")])).ok();
    let start = json!({ "action": "start_workflow", "start_workflow": { "name": "flow" } });
    let condition = json!({ "evaluatorType": "value-param", "condition": "ok", "actions": [start] });
    server.post("/event", with(json!({ "name": "h", "event": "e", "active": true }), condition)).ok();
    for payload in [json!({ "ok": true }), json!({ "ok": false }), json!({})] {
        server.post("/events", json!({ "name": "e", "payload": payload })).ok();
    }
    assert_eq!(server.search("/workflow/search", &[]).ok()["totalHits"], 1);
    assert_eq!(server.get("/events/failures").ok()["results"], json!([]));
}

#[test]
fn a_condition_that_throws_is_logged_and_stops_no_other_handler() {
    let server = Server::on_virtual_clock();
    server.save(json!([noop("n")])).ok();
    for (name, condition) in [("careless", "$.order.total > 0"), ("careful", "true")] {
        let more = json!({ "name": name, "condition": condition });
        handle(&server, "e", "start_workflow", json!({ "name": "flow" }), more);
    }
    publish(&server, "e", json!({}));
    assert_eq!(server.search("/workflow/search", &[]).ok()["totalHits"], 1);
    let line = eventually(|| server.log().into_iter().find(|line| line.contains("an action failed")));
    mentions(&line.into(), &["careless", "condition"]);
}

#[test]
fn a_handler_that_is_changed_hears_only_its_new_event() {
    let server = Server::on_virtual_clock();
    server.save(json!([noop("n")])).ok();
    let started_by = |event| {
        publish(&server, event, json!({}));
        server.search("/workflow/search", &[]).ok()["totalHits"].clone()
    };
    handle(&server, "old", "start_workflow", json!({ "name": "flow" }), json!({ "name": "h" }));
    assert_eq!(started_by("old"), 1);
    let handler = server.get("/event/handler/h").ok();
    server.put("/event", with(handler.clone(), json!({ "event": "new" }))).ok();
    assert_eq!(["old", "new"].map(started_by), [1, 2]);
    server.delete("/event/h").ok();
    assert_eq!(started_by("new"), 2);
    server.post("/event", json!([handler, handler])).refused(400, &["`h`", "twice"]);
}
