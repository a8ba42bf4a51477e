//! WAIT and ADJUST_DATE: moments, zones, the WAITING state, credits and reports.

use crate::harness::*;
use crate::steps::*;

fn time_cases(group: &str) -> Vec<Value> {
    let all: Value = serde_json::from_str(include_str!("../../../time/tests/time.json")).unwrap();
    all[group].as_array().unwrap().clone()
}

fn start_in(server: &Api, zone: &Value, tasks: Value, input: Value) -> Reply {
    server.post("/workflow", json!({ "workflowDef": workflow(tasks), "timeZone": zone, "input": input }))
}

/// Runs one step with `inputs` typed, then with each as an expression. Gives its task, or nothing if both refuse.
fn typed_and_resolved(server: &Api, task_type: &str, zone: &Value, inputs: &Value) -> Option<Value> {
    let keys = inputs.as_object().unwrap().keys();
    let expressions = keys.map(|key| (key.clone(), json!(format!("${{workflow.input.{key}}}")))).collect();
    let resolved = start_in(server, zone, json!([step(task_type, "it", expressions)]), inputs.clone());
    let typed = start_in(server, zone, json!([step(task_type, "it", inputs.clone())]), json!({}));
    if typed.status == 400 {
        if resolved.status != 400 {
            assert_eq!(
                server.run(&resolved.text()).story(),
                "FAILED: it FAILED_WITH_TERMINAL_ERROR",
                "{inputs}"
            );
        }
        return None;
    }
    let [typed, resolved] = [typed, resolved].map(|reply| server.run(&reply.text()).task("it").clone());
    assert_eq!(
        (&typed["wait"], &typed["outputData"]),
        (&resolved["wait"], &resolved["outputData"]),
        "{inputs}"
    );
    Some(typed)
}

#[test]
fn every_known_duration_moment_and_date_holds_whether_typed_or_resolved() {
    let server = Server::on_virtual_clock();
    let wake_at = |task: Value| task["wait"]["wakeAt"].as_i64().unwrap();
    for case in time_cases("durations") {
        let task = typed_and_resolved(&server, "WAIT", &Value::Null, &json!({ "duration": case["text"] }));
        assert_eq!(task.map(|task| wake_at(task) - START_MS), case["ms"].as_i64(), "{case}");
    }
    for case in time_cases("until") {
        let inputs = json!({ "until": case["text"], "timeZone": case["timeZone"] });
        let task = typed_and_resolved(&server, "WAIT", &case["runZone"], &inputs);
        let moment = task.map(|task| fermata_time::Moment::from_epoch_ms(wake_at(task)).to_string());
        assert_eq!(moment.as_deref(), case["wakeAt"].as_str(), "{case}");
    }
    for case in time_cases("adjustDate") {
        let task = typed_and_resolved(&server, "ADJUST_DATE", &case["runZone"], &case["input"]);
        assert_eq!(task.unwrap_or_default()["outputData"]["date"], case["date"], "{case}");
    }
}

#[test]
fn today_is_the_day_in_the_runs_zone_on_which_it_was_queued() {
    let definition = json!({
        "tasks": [wait("w", "40d")],
        "outputParameters": { "today": "${system_today}", "queued": "${trigger_createdAt}" },
    });
    for case in time_cases("today") {
        let queued = case["queuedAt"].as_str().unwrap();
        let server = Server::with(&["--virtual-clock", queued]);
        let id = start_in(&server, &case["runZone"], definition.clone(), json!({})).text();
        server.advance("40d");
        let run = server.run(&id);
        assert_eq!(run["output"], json!({ "today": case["today"], "queued": queued.replace('Z', ".000Z") }));
        assert_eq!(run["today"], case["today"]);
    }
}

#[test]
fn a_wait_ends_at_its_moment_and_not_a_millisecond_before() {
    let mut server = Server::on_virtual_clock();
    let id = server.start(json!([wait("w", "30 days"), noop("x")]));
    let wake_at = START_MS + 30 * DAY_MS;
    server.advance("29d 23h 59m 59s 999ms");
    server.crash_and_restart();
    server.put(&format!("/workflow/decide/{id}"), json!({})).ok();
    let run = server.run(&id);
    assert_eq!(run.story(), "WAITING: w IN_PROGRESS");
    assert_eq!((&run["status"], &run["wakeAt"]), (&json!("RUNNING"), &json!(wake_at)));
    assert_eq!(run.task("w")["callbackAfterSeconds"], 30 * 86_400);

    server.advance("1 week");
    let run = server.run(&id);
    assert_eq!(run.story(), "COMPLETED: w COMPLETED, x COMPLETED");
    assert_eq!(run.task("w")["wait"], json!({ "wakeAt": wake_at, "endedBy": "timer" }));
    assert_eq!(
        (&run["endTime"], &run["wakeAt"], &run.task("w")["outputData"]),
        (&json!(wake_at), &Value::Null, &json!({}))
    );
}

#[test]
fn nothing_moves_a_recorded_moment() {
    let server = Server::on_virtual_clock();
    let until = step("WAIT", "w", json!({ "until": "${workflow.variables.day}" }));
    let retried = ruled(until, json!({ "retryCount": 1, "retryDelaySeconds": 60 }));
    server.save(json!({ "variables": { "day": "2027-01-10" }, "tasks": [retried] })).ok();
    let id = server.post("/workflow/flow", json!({})).text();

    server.advance("1d");
    server.post(&format!("/workflow/{id}/variables"), json!({ "day": "2027-01-06" })).ok();
    server.put("/settings", json!({ "timeZone": "Asia/Tokyo", "limits": { "maxUntilAhead": "1s" } })).ok();
    server.save(json!([wait("w", "1s")])).ok();
    server.update(&id, "w", "IN_PROGRESS", json!({ "note": 1 })).ok();
    server.update(&id, "w", "FAILED", json!({})).ok();
    server.advance("30d");

    let run = server.run(&id);
    assert_eq!(run.story(), "COMPLETED: w FAILED, w COMPLETED");
    assert_eq!(run["endTime"], START_MS + 6 * DAY_MS - 9 * 3_600_000);
    assert_eq!(run["credits"], 1);
}

#[test]
fn blanks_count_as_absent_but_an_expression_must_give_something() {
    let server = Server::on_virtual_clock();
    let try_wait = |inputs, input| server.try_out(json!([step("WAIT", "w", inputs)]), input);
    let either = json!({ "duration": "${workflow.input.d}", "wait_until": "${workflow.input.u}" });

    assert_eq!(try_wait(json!({ "duration": " ", "until": null }), json!({})).task("w")["wait"], json!({}));
    assert_eq!(try_wait(json!({ "Duration": "1s" }), json!({}))["wakeAt"], START_MS + 1000);
    assert_eq!(try_wait(either.clone(), json!({ "u": "2027-01-04 10:00" }))["wakeAt"], START_MS + 3_600_000);
    let neither = try_wait(either.clone(), json!({ "d": "" }));
    mentions(&neither.task("w")["reasonForIncompletion"], &["${workflow.input.d}", "${workflow.input.u}"]);
    let both = try_wait(either, json!({ "d": "1s", "u": "2030-01-01" }));
    let message = "Both 'duration' and 'until' specified. Please provide only one input";
    assert_eq!(both.task("w")["reasonForIncompletion"], message);
    server
        .save(json!([step("WAIT", "w", json!({ "duration": "1s", "until": "2030-01-01" }))]))
        .refused(400, &[message]);

    let adjust = step("ADJUST_DATE", "a", json!({ "date": "2027-01-01", "days": "${workflow.input.n}" }));
    mentions(&server.try_out(json!([adjust]), json!({}))["reasonForIncompletion"], &["${workflow.input.n}"]);
}

#[test]
fn a_run_is_waiting_only_when_nothing_else_is_open() {
    let server = Server::on_virtual_clock();
    let branches = json!([
        [repeat(2, json!([wait("a", "2d")]))],
        [wait("b", "1d")],
        [step("HUMAN", "c", json!({}))],
        [worker("d")]
    ]);
    let id = server.start(json!([fork(branches), join(&["loop", "b", "c", "d"])]));
    let status = || server.get(&format!("/workflow/{id}/status")).ok();
    assert_eq!(
        status(),
        json!({ "workflowId": id, "status": "RUNNING", "state": "RUNNING", "wakeAt": START_MS + DAY_MS })
    );
    server.work("d", "COMPLETED", json!({}));
    server.advance("1d");
    assert_eq!((&status()["state"], &status()["wakeAt"]), (&json!("WAITING"), &json!(START_MS + 2 * DAY_MS)));
    server.put(&format!("/workflow/{id}/pause"), json!({})).ok();
    assert_eq!(status()["state"], "PAUSED");
}

#[test]
fn credits_are_charged_once_for_each_action_and_summed_by_day() {
    let mut server = Server::on_virtual_clock();
    let flaky = ruled(worker("work"), json!({ "retryDelaySeconds": 0 }));
    let id = server.start(json!([noop("n"), flaky, repeat(2, json!([wait("w", "1d")])), inline("i", "1")]));
    server.work("work", "FAILED", json!({}));
    server.work("work", "COMPLETED", json!({}));
    server.crash_and_restart();
    server.advance("1w");
    assert_eq!(server.run(&id)["credits"], 4);

    let row = |day, credits| json!({ "day": day, "workflowType": "flow", "credits": credits });
    let rows = [row("2027-01-04", 2), row("2027-01-05", 1), row("2027-01-06", 1)];
    assert_eq!(server.get("/usage").ok(), json!({ "totalCredits": 4, "results": rows }));
    assert_eq!(
        server.get(&format!("/usage?from=2027-01-05&to={}", START_MS + DAY_MS)).ok()["results"],
        json!([rows[1]])
    );
    server.get("/usage?from=yesterday").refused(400, &["from", "yesterday"]);
}

#[test]
fn reports_tell_a_waits_story() {
    let server = Server::on_virtual_clock();
    let start = |inputs| server.start_with(json!([step("WAIT", "w", inputs)]), json!({ "bad": "soon" }));
    let ids = [
        start(json!({ "duration": "90 min", "reportLogLevel": "debug" })),
        start(json!({ "until": "2026-12-25 09:00 CEST", "reportLogLevel": "DEBUG" })),
        start(json!({ "until": "2026-12-25", "reportLogLevel": "warning" })),
        start(json!({ "duration": "${workflow.input.bad}" })),
        start(json!({})),
        start(json!({ "duration": "1w" })),
    ];
    server.advance("2h");
    server.signal(&ids[4], json!({})).ok();
    server.delete(&format!("/workflow/{}", ids[5])).ok();

    let report = |id: &str| {
        server.get(&format!("/tasks/{}/report", server.run(id).task("w")["taskId"].as_str().unwrap()))
    };
    let line = |entry: &Value| {
        let seconds = (entry["time"].as_i64().unwrap() - START_MS) / 1000;
        format!("{seconds} {} {} {}\n", entry["level"], entry["code"], entry["message"]).replace('"', "")
    };
    let stories =
        ids.map(|id| report(&id).ok()["entries"].as_array().unwrap().iter().map(line).collect::<String>());
    insta::assert_snapshot!(stories.join("\n"));
    report(&start(json!({ "duration": "1s", "skipReport": true }))).refused(404, &["skipReport"]);
}

#[test]
fn the_examples_do_what_they_say() {
    let server =
        Server::with(&["--virtual-clock", START, "--load", "examples", "--time-zone", "Europe/Madrid"]);
    let start = |name: &str, input| server.post(&format!("/workflow/{name}"), input).text();
    let short = start("short_wait", json!({ "name": "Ada" }));
    let dated = start("wait_until", json!({ "date": "2027-01-05 10:00" }));
    let [approved, ignored] = [(); 2].map(|()| start("approval", json!({})));
    let quote = start("quote_follow_up", json!({ "quoteId": "Q-1" }));
    server.signal(&approved, json!({ "approved": true })).ok();
    server.advance("3 days");
    let fetch = server.work("fetch_quote", "COMPLETED", json!({ "status": "pending" }));
    let create = server.work("create_task", "COMPLETED", json!({ "title": "Call the customer" }));

    assert_eq!(fetch["scheduledTime"], START_MS + 2 * DAY_MS - 10 * 3_600_000);
    assert_eq!(create["inputData"], json!({ "title": "Call the customer", "quote_id": "Q-1" }));
    assert_eq!(
        [short, dated, approved, ignored, quote].map(|id| server.run(&id)["output"].clone()),
        [
            json!({ "greeting": "Hello, Ada" }),
            json!({ "wokeAt": START_MS + DAY_MS }),
            json!({ "approved": true, "expired": false }),
            json!({ "approved": false, "expired": true }),
            json!({ "quoteStatus": "pending", "task": "Call the customer" }),
        ]
    );
}
