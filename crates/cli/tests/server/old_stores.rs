//! What released versions stored still opens. The files in `stores/` were made by those versions, and are never changed.

use std::path::Path;

use crate::care::verify;
use crate::commands::{folder_of, succeeds};
use crate::harness::*;
use crate::steps::*;

/// Parks a run in each kind of wait, with its name as its correlation id.
pub fn park_all(server: &Api) {
    server
        .put("/calendars/office", json!({ "timeZone": "Europe/Madrid", "hours": { "tue": "09:00-17:00" } }))
        .ok();
    server.save_as("child", json!([wait("w", "2d")]));
    let for_event = json!({ "name": "paid", "key": "${workflow.input.key}" });
    let branches = step(
        "FORK_JOIN_DYNAMIC",
        "fork",
        json!({ "tasks": [wait("a", "1d"), wait("b", "3d")], "inputs": {} }),
    );
    let flows = [
        ("duration", json!([wait("w", "30d")])),
        ("until", json!([wait_until("w", "2027-03-28 02:30 Europe/Madrid")])),
        ("calendar", json!([step("WAIT", "w", json!({ "duration": "9h", "businessCalendar": "office" }))])),
        ("moved", json!([wait("w", "1d")])),
        ("signal", json!([wait_for_signal("w")])),
        ("yield", json!([step("YIELD", "w", json!({}))])),
        ("human", json!([step("HUMAN", "w", json!({}))])),
        (
            "link",
            json!([step("SET_VARIABLE", "keep", json!({ "link": "${resumeUrl.w}" })), wait_for_signal("w")]),
        ),
        ("event", json!([step("WAIT", "w", json!({ "forEvent": for_event }))])),
        (
            "early event",
            json!([wait("first", "1d"), step("WAIT", "w", json!({ "forEvent": { "name": "early" } }))]),
        ),
        ("cancelled", json!({ "cancelOn": for_event, "tasks": [wait_for_signal("w")] })),
        ("paused", json!([wait("w", "1d"), noop("after")])),
        ("loop", json!([repeat(40, json!([wait("w", "1m")]))])),
        (
            "fork",
            json!([
                with(
                    branches,
                    json!({ "dynamicForkTasksParam": "tasks", "dynamicForkTasksInputParamName": "inputs" })
                ),
                join(&[])
            ]),
        ),
        ("parent", json!([sub_workflow("below", "child", json!({}))])),
        (
            "retry",
            json!([ruled(worker("flaky"), json!({ "retryDelaySeconds": 86_400, "concurrentExecLimit": 1 }))]),
        ),
        ("queued", json!([worker("ready")])),
    ];
    for (name, flow) in flows {
        let input =
            json!({ "key": 7, "large": if name == "duration" { "é".repeat(1000) } else { String::new() } });
        server.post("/workflow", json!({ "workflowDef": workflow(flow), "correlationId": name, "idempotencyKey": name, "input": input })).ok();
    }
    server.post("/scheduler/schedules", json!({ "name": "s", "cronExpression": "0 0 9 1 2 *", "startWorkflowRequest": { "name": "child" } })).ok();
    server.post("/events", json!({ "name": "early", "payload": { "n": 1 } })).ok();
    server
        .put(
            &format!("/waits/{}", text(&run(server, "moved").task("w")["taskId"])),
            json!({ "duration": "5d" }),
        )
        .ok();
    server.put(&format!("/workflow/{}/pause", text(&run(server, "paused")["workflowId"])), json!({})).ok();
    server.report(&server.poll("flaky").unwrap(), "FAILED", json!({ "logs": [{ "log": "kept" }] })).ok();
    server.advance("30m");
}

fn run(server: &Api, name: &str) -> Run {
    let found = server
        .search("/workflow/search", &[("query", &format!("workflowType = flow AND correlationId = {name}"))])
        .ok();
    server.run(text(&found["results"][0]["workflowId"]))
}

pub fn finish_all(server: &Api) {
    let id = |name| text(&run(server, name)["workflowId"]).to_owned();
    ["signal", "yield", "human"]
        .into_iter()
        .for_each(|name| _ = server.update(&id(name), "w", "COMPLETED", json!({})).ok());
    let link = run(server, "link")["variables"]["link"].clone();
    server.post(&format!("/../resume/{}", text(&link).rsplit('/').next().unwrap()), json!({})).ok();
    assert_eq!(server.post("/events", json!({ "name": "paid", "key": 7 })).ok()["woke"], 1);
    server.put(&format!("/workflow/{}/resume", id("paused")), json!({})).ok();
    server.work("ready", "COMPLETED", json!({}));
    server.advance("90d");
    server.work("flaky", "COMPLETED", json!({}));

    let count = |condition| {
        let query = format!("workflowType IN (flow, child) AND {condition}");
        server.search("/workflow/search", &[("query", &query)]).ok()["totalHits"].clone()
    };
    assert_eq!(
        ["status = COMPLETED", "status != COMPLETED", "correlationId = cancelled AND status = TERMINATED"]
            .map(count),
        [18, 1, 1]
    );
    let hours = |name| (run(server, name)["endTime"].as_i64().unwrap() - START_MS) as f64 / 3_600_000.0;
    assert_eq!(
        ["duration", "until", "calendar", "moved", "early event", "fork", "parent"].map(hours),
        [720.0, 1984.5, 192.0, 120.0, 24.0, 72.0, 48.0]
    );
    assert_eq!(
        (run(server, "loop").tasks().len(), &run(server, "duration")["input"]["large"]),
        (41, &json!("é".repeat(1000)))
    );
    assert_eq!(
        server.get(&format!("/tasks/{}/log", text(&run(server, "retry").tasks()[0]["taskId"]))).ok()[0]["log"],
        "kept"
    );
    server
        .post("/workflow", json!({ "workflowDef": workflow(json!([noop("n")])), "idempotencyKey": "loop" }))
        .refused(409, &["idempotency key"]);
}

#[test]
fn every_stored_format_opens_and_its_runs_finish() {
    let here = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/server");
    let (server, (_folder, scratch)) = (Server::on_virtual_clock(), folder_of(&[]));
    park_all(&server);
    let of_today = format!("{scratch}/today.db");
    succeeds(&["store", "backup", &of_today, "--store", &server.store.location]);
    for (index, file) in [here.join("stores/format-3.db"), of_today.into()].iter().enumerate() {
        let (copy, store) = (format!("{scratch}/{index}.db"), Store::new());
        std::fs::copy(file, &copy).unwrap();
        succeeds(&["store", "copy", "--from", &copy, "--to", &store.location]);
        assert_eq!(verify(&store.location), [""; 0]);
        finish_all(&Server::on(store, fermata(), &["--virtual-clock", START]));
    }
}
