//! Handlers' conditions and actions that fail: their retries, and the failures that are kept.

use crate::awaiting::wait_for;
use crate::harness::*;
use crate::steps::*;

fn build_action(kind: &str, details: Value) -> Value {
    json!({ "action": kind, kind: details })
}

fn build_start(workflow: &str) -> Value {
    build_action("start_workflow", json!({ "name": workflow }))
}

fn build_handler(name: &str, actions: Value) -> Value {
    json!({ "name": name, "event": "e", "active": true, "actions": actions })
}

fn publish_payload(server: &Api, payload: Value) {
    server.post("/events", json!({ "name": "e", "payload": payload })).ok();
}

fn list_failures(server: &Api) -> Value {
    server.get("/events/failures").ok()["results"].clone()
}

fn retry_failure(server: &Api, failure: &Value) -> Reply {
    server.post(&format!("/events/failures/{}/retry", text(&failure["id"])), json!({}))
}

fn count_runs(server: &Api, workflow: &str) -> Value {
    let query = format!("workflowType = '{workflow}'");
    server.search("/workflow/search", &[("query", &query)]).ok()["totalHits"].clone()
}

#[test]
fn a_failed_start_is_retried_through_a_crash_and_no_action_acts_twice() {
    let mut server = Server::on_virtual_clock();
    server.save_as("early", json!([noop("n")]));
    server.post("/event", build_handler("h", json!([build_start("late"), build_start("early")]))).ok();
    let event = json!({ "name": "e", "key": 7, "id": "e1" });
    server.post("/events", event.clone()).ok();
    assert_eq!(count_runs(&server, "early"), 1);
    server.advance("3s");
    let failure = &list_failures(&server)[0];
    let expected = json!({
        "status": "RETRYING", "handler": "h", "event": "e", "eventKey": "7", "eventId": "e1",
        "action": "start_workflow", "actionIndex": 0, "attempts": 3,
    });
    assert_eq!(&with(failure.clone(), expected), failure);
    assert_eq!(failure["nextAttemptAt"], failure["firstFailedAt"].as_i64().unwrap() + 7000);
    mentions(&failure["cause"], &["late"]);

    server.crash_and_restart();
    server.save_as("late", json!([noop("n")]));
    server.post("/events", event).ok();
    server.advance("1h");
    assert_eq!([count_runs(&server, "early"), count_runs(&server, "late")], [1, 1]);
    assert_eq!(list_failures(&server), json!([]));
}

#[test]
fn an_exhausted_failure_outlives_retention_and_is_retried_or_discarded_by_hand() {
    let server = Server::with(&["--virtual-clock", START, "--retain", "1h"]);
    for name in ["a", "b"] {
        server.post("/event", build_handler(name, json!([build_start("late")]))).ok();
    }
    publish_payload(&server, json!({ "n": 1 }));
    server.advance("90d");
    let failures = list_failures(&server);
    assert_eq!(each(&failures, "status"), json!(["FAILED", "FAILED"]));
    assert_eq!(each(&failures, "attempts"), json!([11, 11]));
    let metrics = server.get("/../metrics").text();
    mentions(&metrics.into(), &["fermata_event_failures{status=\"FAILED\"} 2"]);

    let first_page = server.get("/events/failures?size=1").ok();
    let last_page = server.get(&format!("/events/failures?size=1&after={}", text(&first_page["next"]))).ok();
    assert_eq!(last_page, json!({ "results": [failures[1]], "next": null }));
    assert_eq!(server.get("/events/failures?handler=b").ok(), last_page);
    let path = format!("/events/failures/{}", text(&failures[1]["id"]));
    assert_eq!(server.get(&path).ok()["payload"], json!({ "n": 1 }));

    assert_eq!(retry_failure(&server, &failures[0]).ok()["failure"]["attempts"], 12);
    server.save_as("late", json!([noop("n")]));
    assert_eq!(retry_failure(&server, &failures[0]).ok(), json!({ "resolved": true, "failure": null }));
    retry_failure(&server, &failures[0]).refused(404, &["No such event failure"]);
    server.delete(&path).ok();
    server.delete(&path).refused(404, &["No such event failure"]);
    assert_eq!((count_runs(&server, "late"), list_failures(&server)), (json!(1), json!([])));

    let run_id = server.start(json!([wait_for_signal("w")]));
    server.delete(&format!("/events/failures/{run_id}")).refused(404, &["No such event failure"]);
}

#[test]
fn a_start_that_a_rate_limit_rejects_is_retried() {
    let server = Server::on_virtual_clock();
    let limit = json!({ "rateLimitKey": "k", "concurrentExecLimit": 1, "policy": "REJECT" });
    server.save_as("limited", json!({ "tasks": [wait("w", "10s")], "rateLimitConfig": limit }));
    server.post("/event", build_handler("h", json!([build_start("limited")]))).ok();
    (0..2).for_each(|_| publish_payload(&server, json!({})));
    mentions(&list_failures(&server)[0]["cause"], &["rateLimitConfig"]);
    server.advance("1m");
    assert_eq!((count_runs(&server, "limited"), list_failures(&server)), (json!(2), json!([])));
}

#[test]
fn an_order_for_a_task_is_retried_until_it_opens_and_fails_if_it_came_too_late() {
    let server = Server::on_virtual_clock();
    let action = build_action("complete_task", json!({ "workflowId": "${run}", "taskRefName": "${task}" }));
    server.post("/event", build_handler("h", json!([action]))).ok();
    let id = server.start(json!([repeat(2, json!([wait("pause", "5s"), wait_for_signal("paid")]))]));
    for _pass in 1..=2 {
        publish_payload(&server, json!({ "run": id, "task": "paid" }));
        mentions(&list_failures(&server)[0]["cause"], &["`paid`", "is not open"]);
        server.advance("7s");
    }
    assert_eq!(server.run(&id)["status"], "COMPLETED");
    publish_payload(&server, json!({ "run": id, "task": "paid" }));
    assert_eq!(list_failures(&server), json!([]));
    publish_payload(&server, json!({ "run": id, "task": "pause" }));
    mentions(&list_failures(&server)[0]["cause"], &["`pause`", "its timer"]);
}

#[test]
fn every_action_that_has_no_effect_is_listed_with_its_cause() {
    let server = Server::on_virtual_clock();
    server.save_as("saved", json!([noop("n")]));
    let [ended, removed] = [(); 2].map(|()| server.start(json!([noop("n")])));
    server.delete(&format!("/workflow/{removed}/remove")).ok();
    let cases = [
        ("start_workflow", json!({ "name": "saved", "priority": "${text}" }), "priority"),
        ("start_workflow", json!({ "name": "saved", "input": "${text}" }), "`input` must be an object"),
        ("start_workflow", json!({ "name": "saved", "idempotencyKey": "a-${no}" }), "resolved to nothing"),
        (
            "start_workflow",
            json!({ "name": "saved", "input": { "a": vec!["${large}"; 200] } }),
            "larger than",
        ),
        ("complete_task", json!({ "taskId": "${no}" }), "`taskId` is `${no}`"),
        ("complete_task", json!({ "workflowId": ended }), "no `taskRefName`"),
        ("fail_task", json!({ "workflowId": ended, "taskRefName": "n" }), "already COMPLETED"),
        ("terminate_workflow", json!({ "workflowId": "${text}" }), "No such workflow"),
        ("terminate_workflow", json!({ "workflowId": removed }), "No such workflow"),
        ("update_workflow_variables", json!({ "workflowId": ended, "variables": { "a": 1 } }), "COMPLETED"),
    ];
    let mut actions: Vec<_> =
        cases.iter().map(|(kind, details, _)| build_action(kind, details.clone())).collect();
    actions.push(build_action("terminate_workflow", json!({ "workflowId": ended })));
    server.post("/event", build_handler("h", actions.into())).ok();
    publish_payload(&server, json!({ "text": "4111-1111", "large": "x".repeat(60_000) }));
    let failures = list_failures(&server);
    assert_eq!(each(&failures, "actionIndex"), (0..cases.len()).collect::<Value>());
    for (index, (kind, _, cause)) in cases.iter().enumerate() {
        assert_eq!(failures[index]["action"], *kind);
        mentions(&failures[index]["cause"], &[cause]);
    }
    eventually(|| server.log().into_iter().find(|line| line.contains("update_workflow_variables")));
    assert!(!server.log().concat().contains("4111-1111"));
}

#[test]
fn a_condition_that_throws_is_kept_without_logging_the_payload_and_an_edit_cures_it() {
    let server = Server::on_virtual_clock();
    server.save_as("saved", json!([noop("n")]));
    let handler = build_handler("careless", json!([build_start("saved"), build_start("misspelt")]));
    server.post("/event", with(handler.clone(), json!({ "condition": "JSON.parse($.card)" }))).ok();
    publish_payload(&server, json!({ "card": "x4111" }));
    server.advance("1h");
    let failure = &list_failures(&server)[0];
    assert_eq!([&failure["action"], &failure["status"]], ["condition", "FAILED"]);
    let line = eventually(|| server.log().into_iter().find(|line| line.contains("no automatic retry")));
    mentions(&line.into(), &["careless", text(&failure["id"])]);
    assert!(!server.log().concat().contains("x4111"));

    server.put("/event", with(handler, json!({ "condition": "$.card.length > 0" }))).ok();
    assert_eq!(retry_failure(&server, failure).ok()["resolved"], true);
    assert_eq!(
        (count_runs(&server, "saved"), each(&list_failures(&server), "actionIndex")),
        (json!(1), json!([1]))
    );
    server.save_as("corrected", json!([noop("n")]));
    server
        .put("/event", build_handler("careless", json!([build_start("saved"), build_start("corrected")])))
        .ok();
    server.advance("1s");
    assert_eq!([count_runs(&server, "saved"), count_runs(&server, "corrected")], [1, 1]);
}

#[test]
fn a_start_action_takes_every_field_of_a_start_request() {
    let server = Server::on_virtual_clock();
    let definition =
        json!({ "name": "inline", "tasks": [noop("n")], "outputParameters": { "n": "${workflow.input.n}" } });
    let request = json!({
        "workflowDef": definition, "input": { "n": "${n}" }, "idempotencyKey": "order-${n}", "correlationId": "c",
        "idempotencyStrategy": "RETURN_EXISTING", "timeZone": "${zone}", "priority": 7, "createdBy": "shop",
    });
    server.post("/event", build_handler("h", json!([build_action("start_workflow", request)]))).ok();
    (0..2).for_each(|_| publish_payload(&server, json!({ "n": 5, "zone": "Asia/Tokyo" })));
    assert_eq!((count_runs(&server, "inline"), list_failures(&server)), (json!(1), json!([])));
    let run = &server.get("/workflow/inline/correlated/c?includeClosed=true").ok()[0];
    let expected =
        json!({ "timeZone": "Asia/Tokyo", "priority": 7, "createdBy": "shop", "output": { "n": 5 } });
    assert_eq!(&with(run.clone(), expected), run);

    let invalid = build_action("start_workflow", json!({ "name": "flow", "timeZone": "Mars/Base" }));
    server.post("/event", build_handler("invalid", json!([invalid]))).refused(400, &["timeZone"]);
}

#[test]
fn the_command_line_lists_retries_and_discards_failures() {
    let server = Server::on_virtual_clock();
    server.post("/event", build_handler("h", json!([build_start("late"), build_start("never")]))).ok();
    publish_payload(&server, json!({}));
    let ids = each(&list_failures(&server), "id");
    let run_command = |arguments: &[&str]| {
        let output = fermata().arg("event").args(arguments).args(["--url", &server.url()]).output().unwrap();
        (output.status.success(), json!(String::from_utf8([output.stdout, output.stderr].concat()).unwrap()))
    };
    mentions(&run_command(&["failures", "--handler", "h"]).1, &[text(&ids[0]), "RETRYING", "never"]);
    server.save_as("late", json!([noop("n")]));
    assert!(run_command(&["retry", text(&ids[0])]).0);
    assert!(!run_command(&["retry", text(&ids[1])]).0);
    assert!(run_command(&["discard", text(&ids[1])]).0);
    mentions(&run_command(&["failures"]).1, &["There are no"]);
}

#[test]
fn woke_counts_every_wait_when_the_payloads_fill_several_transactions() {
    let server = Server::on_virtual_clock();
    server.save(json!([wait_for("w", json!({ "name": "e" }))])).ok();
    (0..40).for_each(|_| _ = server.post("/workflow/flow", json!({})).text());
    let event = json!({ "name": "e", "payload": { "text": "x".repeat(1 << 20) } });
    assert_eq!(server.post("/events", event).ok()["woke"], 40);
}

#[test]
fn a_result_for_a_damaged_parent_is_retried_until_the_parent_is_repaired() {
    let server = Server::on_virtual_clock();
    server.save_as("child", json!([wait("w", "1m")]));
    let parent = server.start(json!([sub_workflow("below", "child", json!({}))]));
    let is_parent = "key = (SELECT min(key) FROM runs)";
    server.store.execute(&format!(
        "CREATE TABLE intact AS SELECT head FROM runs WHERE {is_parent}; UPDATE runs SET head = substr(head, 1, 9) WHERE {is_parent}"
    ));
    server.advance("2m");
    let failure = &list_failures(&server)[0];
    assert_eq!([&failure["action"], &failure["workflowId"]], ["report_to_parent", &parent]);
    server.store.execute(&format!("UPDATE runs SET head = (SELECT head FROM intact) WHERE {is_parent}"));
    server.advance("2m");
    assert_eq!((&server.run(&parent)["status"], list_failures(&server)), (&json!("COMPLETED"), json!([])));
}
