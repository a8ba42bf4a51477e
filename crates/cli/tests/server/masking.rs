//! `maskedFields`.

use crate::dynamic::spread;
use crate::harness::*;
use crate::operations::rerun_from;
use crate::steps::*;

const SSN: &str = "078-05-1120";

fn start_masked(server: &Api, definition: Value) -> String {
    let definition = with(workflow(definition), json!({ "maskedFields": ["ssn"] }));
    server.start_with(definition, json!({ "ssn": SSN, "people": [{ "name": "Ada", "ssn": SSN }] }))
}

fn get_page(server: &Api, path: &str) -> String {
    let client = reqwest::blocking::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    client.get(format!("{}{path}", server.url())).send().unwrap().error_for_status().unwrap().text().unwrap()
}

#[test]
fn a_masked_field_is_hidden_from_every_reader_and_given_to_workers_and_scripts() {
    let server = Server::on_virtual_clock();
    server.save_as("child", json!([step("SET_VARIABLE", "keep", json!({ "ssn": "${workflow.input.ssn}" }))]));
    let ssn = json!({ "ssn": "${workflow.input.ssn}" });
    let large = with(ssn.clone(), json!({ "padding": "x".repeat(20_000) }));
    let tasks = json!([
        repeat(1, json!([step("SIMPLE", "check", large)])),
        step(
            "INLINE",
            "script",
            with(ssn.clone(), json!({ "evaluatorType": "graaljs", "expression": "$.ssn.length" }))
        ),
        step("SET_VARIABLE", "set", ssn.clone()),
        spread(json!({ "forkTaskType": "NOOP", "forkTaskInputs": "${workflow.input.people}" })),
        join(&[]),
        sub_workflow("sub", "child", ssn.clone()),
        step("WAIT", "w", ssn.clone()),
    ]);
    let id = start_masked(&server, json!({ "tasks": tasks, "outputParameters": ssn }));
    let assigned = server.work("check", "COMPLETED", json!({ "deep": [{ "ssn": SSN }] }));
    assert_eq!(assigned["inputData"]["ssn"], SSN);
    let synchronous = server.post(&format!("/tasks/{id}/COMPLETED/signal/sync"), json!({ "ssn": SSN })).ok();
    let run = server.ended(&id);
    assert_eq!(run["input"], json!({ "ssn": "***", "people": [{ "name": "Ada", "ssn": "***" }] }));
    assert_eq!(run.task("script")["outputData"]["result"], SSN.len());

    let mut replies = vec![synchronous, server.post("/workflow/bulk/search", json!([id])).ok()];
    let task_paths = run.tasks().iter().map(|task| format!("/tasks/{}", text(&task["taskId"])));
    let run_paths = ["", "/tasks", "/timeline", "/status?includeOutput=true&includeVariables=true"]
        .map(|rest| format!("/workflow/{id}{rest}"));
    let other_paths = ["/workflow/search", "/workflow/search-v2", "/tasks/search", "/tasks/search-v2"];
    let child_path = format!("/workflow/{}", server.child(&id, "sub"));
    let paths = task_paths.chain(run_paths).chain(other_paths.map(String::from)).chain([child_path]);
    replies.extend(paths.map(|path| server.get(&path).ok()));
    replies.extend(
        [format!("/runs/{id}"), format!("/runs/{id}/steps/1")].map(|path| json!(get_page(&server, &path))),
    );
    for reply in replies {
        assert!(!reply.to_string().contains(SSN), "{reply}");
    }
    for path in ["/workflow/search", "/tasks/search"] {
        let count_hits = |text| server.search(path, &[("freeText", text)]).ok()["totalHits"].as_u64();
        assert!(count_hits(SSN) == Some(0) && count_hits("Ada") > Some(0));
    }
}

#[test]
fn masking_follows_data_to_a_failure_workflow_and_from_a_sub_workflow() {
    let server = Server::on_virtual_clock();
    server.save_as("cleanup", json!([step("SIMPLE", "undo", json!({ "all": "${workflow.input}" }))]));
    start_masked(&server, json!({ "tasks": [once("a")], "failureWorkflow": "cleanup" }));
    server.work("a", "FAILED", json!({}));
    let undo = server.poll("undo").unwrap();
    assert_eq!(undo["inputData"]["all"]["failedWorkflow"]["input"]["ssn"], SSN);
    assert!(!server.run(text(&undo["workflowInstanceId"])).to_string().contains(SSN));

    server.save_as("child", json!({ "tasks": [once("b")], "maskedFields": ["ssn"] }));
    let parent = server.start(json!([sub_workflow("sub", "child", json!({}))]));
    server.work("b", "COMPLETED", json!({ "ssn": SSN }));
    assert_eq!(server.run(&parent)["output"]["ssn"], "***");
}

#[test]
fn a_placeholder_that_is_sent_back_does_not_overwrite_the_real_value() {
    let server = Server::on_virtual_clock();
    let inputs = json!({ "ssn": "${workflow.input.ssn}", "people": "${workflow.input.people}" });
    let all = json!({ "form": "${form.output}", "first": "${first.input}", "workflow": "${workflow}" });
    let id = start_masked(
        &server,
        json!([
            step("SET_VARIABLE", "first", inputs),
            step("HUMAN", "form", json!({})),
            step("SIMPLE", "last", all)
        ]),
    );
    server.delete(&format!("/workflow/{id}")).ok();
    let run = server.run(&id);
    let read_back = json!({ "taskInput": run.task("first")["inputData"], "workflowInput": run["input"] });
    rerun_from(&server, &id, run.task("first"), read_back);
    server.post(&format!("/workflow/{id}/variables"), server.run(&id)["variables"].clone()).ok();
    server.update(&id, "form", "IN_PROGRESS", json!({ "ssn": SSN })).ok();
    server.update(&id, "form", "COMPLETED", server.run(&id).task("form")["outputData"].clone()).ok();
    let given = server.poll("last").unwrap()["inputData"].clone();
    assert!(given["form"]["ssn"] == SSN && !given.to_string().contains("***"), "{given}");
}
