//! Runs that are too large to load at once, and values that are too large to build.

use crate::dynamic::spread;
use crate::harness::*;
use crate::operations::{operate, rerun_from};
use crate::steps::*;

/// Together they are over the payload limit.
const PAGE_COUNT: usize = 11;

fn build_page(index: usize) -> Value {
    json!({ "index": index, "text": "x".repeat(1 << 20), "ssn": "secret" })
}

fn fetch_loop() -> Value {
    do_while("true", json!({ "items": vec![0; PAGE_COUNT] }), json!([once("fetch")]))
}

fn complete_pages(server: &Api) {
    (0..PAGE_COUNT).for_each(|index| _ = server.work("fetch", "COMPLETED", build_page(index)));
}

#[test]
fn a_large_run_is_read_whole_and_can_fail_be_retried_rerun_and_removed() {
    let server = Server::on_virtual_clock();
    server.save_as(
        "cleanup",
        json!([step("SIMPLE", "undo", json!({ "run": "${workflow.input.failedWorkflow}" }))]),
    );
    let last = step("SIMPLE", "last", json!({ "index": "${loop.output.9.fetch.index}" }));
    let tasks = json!([fetch_loop(), with(last, json!({ "retryCount": 0 }))]);
    server.save(json!({ "tasks": tasks, "failureWorkflow": "cleanup", "maskedFields": ["ssn"] })).ok();
    let id = server.post("/workflow/flow?correlationId=c", json!({})).text();
    complete_pages(&server);
    assert_eq!(server.work("last", "FAILED", json!({}))["inputData"], json!({ "index": 8 }));
    let failed = &server.poll("undo").unwrap()["inputData"]["run"];
    assert_eq!([&failed["workflowId"], &failed["tasks"]], [&json!(id), &json!([])]);

    let run = server.run(&id);
    for index in 0..PAGE_COUNT {
        let (pass, expected) = (index + 1, with(build_page(index), json!({ "ssn": "***" })));
        assert!(run.task(&format!("fetch__{pass}"))["outputData"] == expected);
        assert!(run.task("loop")["outputData"][pass.to_string()]["fetch"] == expected);
    }
    assert!(server.post("/workflow/bulk/search", json!([id])).ok()["bulkSuccessfulResults"][0] == *run);
    assert!(server.get("/workflow/flow/correlated/c?includeClosed=true&includeTasks=true").ok()[0] == *run);
    assert!(
        server.get(&format!("/workflow/{id}/tasks?start=11&count=1")).ok()["results"][0] == run.tasks()[11]
    );
    let loop_task = server.get(&format!("/tasks/{}", text(&run.task("loop")["taskId"]))).ok();
    mentions(&loop_task["outputData"]["truncated"], &["10 MiB"]);
    let query = format!("workflowId = '{id}'");
    let found = server.search("/tasks/search", &[("query", &query), ("freeText", r#"{"index":10,"#)]).ok();
    assert_eq!(each(&found["results"], "taskId"), json!([run.task("fetch__11")["taskId"]]));
    assert_eq!(crate::care::verify(&server.store.location), [""; 0]);

    operate(&server, &id, "retry");
    server.work("last", "COMPLETED", json!({}));
    rerun_from(&server, &id, run.task("fetch__10"), json!({}));
    ["fetch", "fetch", "last"].iter().for_each(|task| _ = server.work(task, "COMPLETED", json!({})));
    assert!(server.run(&id).task("fetch__9") == run.task("fetch__9"));
    server.delete(&format!("/workflow/{id}/remove")).ok();
    assert_eq!(server.store.count(&format!("parts WHERE id > 0 AND length(body) > {}", 4 << 10)), 0);
}

#[test]
fn a_derived_value_over_the_limit_fails_what_reads_it() {
    let server = Server::on_virtual_clock();
    let read =
        |reference, expression: &str| optional(step("NOOP", reference, json!({ "value": expression })));
    let exclusive = with(step("EXCLUSIVE_JOIN", "exclusive", json!({})), json!({ "joinOn": ["join"] }));
    let dynamic = spread(json!({ "forkTaskName": "fetch", "forkTaskInputs": vec![0; PAGE_COUNT] }));
    let id = server.start(json!({
        "tasks": [
            do_while("$.loop.iteration < 1", json!({}), json!([dynamic, join(&[])])),
            read("output", "${loop.output}"),
            read("task", "${join}"),
            read("pass", "${loop.output.1}"),
            optional(exclusive),
            read("branch", "${join.output._fetch_10__1.index}"),
        ],
        "outputParameters": { "all": "${join.output}" },
    }));
    complete_pages(&server);
    let get_status = || server.get(&format!("/workflow/{id}?includeTasks=false")).ok();
    let run = eventually(|| Some(get_status()).filter(|run| run["status"] != "RUNNING"));
    mentions(&run["reasonForIncompletion"], &["The run's output", "10 MiB"]);
    let tasks = server.get(&format!("/workflow/{id}/tasks?start={}", PAGE_COUNT + 3)).ok()["results"].clone();
    tasks.as_array().unwrap()[..4]
        .iter()
        .for_each(|task| mentions(&task["reasonForIncompletion"], &["10 MiB"]));
    assert_eq!(tasks[4]["inputData"], json!({ "value": 10 }));
}
