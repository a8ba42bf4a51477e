//! `POST /workflow/test` touches nothing real.

use crate::awaiting::{publish, wait_for};
use crate::harness::*;
use crate::steps::*;

#[test]
fn a_test_run_writes_nothing_and_takes_no_key_permit_or_event() {
    let server = Server::on_virtual_clock();
    server.save_as("other", json!([worker("elsewhere")]));
    let tasks = json!([
        step(
            "START_WORKFLOW",
            "start",
            json!({ "startWorkflow": { "name": "other", "idempotencyKey": "k" } })
        ),
        worker("charge"),
        inline("double", "21 * 2"),
        wait_for("paid", json!({ "name": "paid", "lookBack": "1d" })),
    ]);
    let limit = json!({ "rateLimitKey": "all", "concurrentExecLimit": 1, "policy": "REJECT" });
    server.save(json!({ "tasks": tasks, "rateLimitConfig": limit })).ok();
    publish(&server, "paid", "a", json!({}));
    server.settle();
    let request = json!({ "name": "flow", "idempotencyKey": "k", "idempotencyStrategy": "RETURN_EXISTING" });
    let test = || {
        let mocks = json!({ "taskRefToMockOutput": { "charge": [{}] } });
        Run(server.post("/workflow/test", with(request.clone(), mocks)).ok())
    };
    let count_rows =
        || ["runs", "marks", "permits", "timers", "usage"].map(|table| server.store.count(table));
    let row_counts = count_rows();

    let tested = test();
    let story = "WAITING: start COMPLETED, charge COMPLETED, double COMPLETED, paid IN_PROGRESS";
    assert_eq!(
        (tested.story().as_str(), &tested.task("double")["outputData"]["result"]),
        (story, &json!(42))
    );
    assert_eq!(count_rows(), row_counts);
    assert_eq!(server.get(&format!("/workflow/{}", text(&tested["workflowId"]))).status, 404);

    let id = server.post("/workflow", request.clone()).text();
    assert_eq!(server.poll("charge").unwrap()["workflowInstanceId"], id);
    assert_eq!(server.poll_many("elsewhere", 2).len(), 1);
    assert_eq!(test().story(), story);
}

#[test]
fn a_test_run_gets_no_real_secret_and_makes_no_call() {
    let mut command = fermata();
    command.env("FERMATA_SECRET_TOKEN", "real-token-value");
    let server = Server::on(Store::new(), command, &[]);
    let request = json!({ "uri": format!("{}/health", server.url()), "method": "GET" });
    let tasks = json!([
        inline("read", "'${workflow.secrets.token}'.startsWith('real-token')"),
        step("HTTP_POLL", "poll", json!({ "http_request": request, "terminationCondition": "true" })),
    ]);
    let run = Run(server.post("/workflow/test", json!({ "workflowDef": workflow(tasks) })).ok());
    assert_eq!(run.task("read")["outputData"], json!({ "result": false }));
    assert_eq!((&run["status"], &run.task("poll")["outputData"]), (&json!("RUNNING"), &json!({})));
}
