//! Faults that users of other engines have reported. Each test stands for a kind of fault.

use std::time::Duration;

use crate::harness::*;
use crate::steps::*;

/// Starts many runs of the saved `flow`, from several connections at once.
pub fn start_many(api: &Api, count: usize, input: &Value) -> Vec<String> {
    const THREADS: usize = 20;
    std::thread::scope(|scope| {
        let start = || {
            (0..count / THREADS).map(|_| api.post("/workflow/flow", input.clone()).text()).collect::<Vec<_>>()
        };
        [(); THREADS]
            .map(|()| scope.spawn(start))
            .into_iter()
            .flat_map(|thread| thread.join().unwrap())
            .collect()
    })
}

fn save_wait_from_input(server: &Server) {
    server.save(json!([wait("w", "${workflow.input.d}")])).ok();
}

#[test]
fn lost_wake_up() {
    let server = Server::on_virtual_clock();
    save_wait_from_input(&server);
    let groups = [29, 31, 70]
        .map(|seconds| (seconds, start_many(&server, 100, &json!({ "d": format!("{seconds}s") }))));
    server.advance("2m");
    for (seconds, ids) in groups {
        ids.iter().for_each(|id| assert_eq!(server.run(id)["endTime"], START_MS + seconds * 1000));
    }
}

#[test]
fn late_behind_a_crowd() {
    let server = Server::on_virtual_clock();
    save_wait_from_input(&server);
    start_many(&server, 5000, &json!({ "d": "1w" }));
    let id = server.start(json!([wait("w", "2s")]));
    server.advance("1h");
    assert_eq!(server.run(&id)["endTime"], START_MS + 2000);
}

#[test]
fn duplicate_tasks() {
    let server = Server::on_virtual_clock();
    let id = server.start(json!([repeat(150, json!([wait("a", "1s")]))]));
    server.advance("1h");
    let passes: Vec<_> = (1..=150).map(|pass| format!("a__{pass} COMPLETED")).collect();
    let run = server.run(&id);
    assert_eq!(run.story(), format!("COMPLETED: loop COMPLETED, {}", passes.join(", ")));
    assert_eq!(run["endTime"], START_MS + 150_000);
}

#[test]
fn addressing_in_a_loop() {
    let server = Server::on_virtual_clock();
    let id = server.start(json!([repeat(7, json!([wait_for_signal("a")]))]));
    for (n, route) in (1..).zip([
        "a/COMPLETED",
        "a/COMPLETED/sync",
        "a__3/COMPLETED",
        "COMPLETED/signal",
        "COMPLETED/signal/sync",
    ]) {
        server.post(&format!("/tasks/{id}/{route}"), json!({ "n": n })).ok();
    }
    server.update(&id, "a__5", "COMPLETED", json!({})).refused(404, &["a__5"]);
    server.report(server.run(&id).task("a__6"), "COMPLETED", json!({ "outputData": { "n": 6 } })).ok();
    let state = json!({ "taskReferenceName": "a", "taskResult": { "status": "COMPLETED", "outputData": { "n": 7 } } });
    server.post(&format!("/workflow/{id}/state"), state).ok();
    let run = server.run(&id);
    (1..=7).for_each(|pass| {
        assert_eq!(run.task("loop")["outputData"][pass.to_string()], json!({ "a": { "n": pass } }))
    });
}

#[test]
fn early_signal_dropped() {
    let mut server = Server::on_virtual_clock();
    let id = server.start(json!([wait_for_signal("paid"), wait_for_signal("packed")]));
    server.update(&id, "packed", "COMPLETED", json!({})).refused(404, &["packed"]);
    server.crash_and_restart();
    server.update(&id, "paid", "COMPLETED", json!({})).ok();
    assert_eq!(server.run(&id).story(), "WAITING: paid COMPLETED, packed IN_PROGRESS");
}

#[test]
fn timeout_ignored() {
    let server = Server::on_virtual_clock();
    let tasks = json!([wait_for_signal("a"), noop("x")]);
    let of_run = server.start(json!({ "tasks": tasks, "timeoutSeconds": 4, "timeoutPolicy": "TIME_OUT_WF" }));
    let alerting = server.start(json!({ "tasks": tasks, "timeoutSeconds": 4 }));
    let of_task = server
        .start(json!([optional(ruled(wait_for_signal("a"), json!({ "timeoutSeconds": 4 }))), noop("x")]));
    server.advance("1h");
    for (id, story) in [(of_run, "TIMED_OUT: a CANCELED"), (of_task, "TIMED_OUT: a TIMED_OUT")] {
        let run = server.run(&id);
        assert_eq!((run.story().as_str(), &run["endTime"]), (story, &json!(START_MS + 4000)));
        mentions(&run["reasonForIncompletion"], &["timed out after 4 seconds"]);
    }
    assert_eq!(server.run(&alerting).story(), "WAITING: a IN_PROGRESS");
}

#[test]
fn timeout_taken_for_success() {
    let server = Server::on_virtual_clock();
    let task = ruled(
        wait_for_signal("a"),
        json!({ "timeoutSeconds": 4, "timeoutPolicy": "RETRY", "retryCount": 0 }),
    );
    let ids = [task.clone(), optional(task)].map(|task| server.start(json!([task, noop("x")])));
    server.advance("4s");
    assert_eq!(
        ids.map(|id| server.run(&id).story()),
        ["TIMED_OUT: a TIMED_OUT", "COMPLETED: a COMPLETED_WITH_ERRORS, x COMPLETED"]
    );
}

#[test]
fn response_timeout_hits_a_wait() {
    let server = Server::on_virtual_clock();
    server
        .post(
            "/metadata/taskdefs",
            json!([{ "name": "a", "responseTimeoutSeconds": 2, "pollTimeoutSeconds": 2 }]),
        )
        .ok();
    for task_type in ["WAIT", "HUMAN", "YIELD"] {
        let id = server.start(json!([step(task_type, "a", json!({}))]));
        server.advance("8s");
        server.update(&id, "a", "COMPLETED", json!({})).ok();
        assert_eq!(server.run(&id).story(), "COMPLETED: a COMPLETED");
    }
}

#[test]
fn misleading_refusal() {
    let server = Server::on_virtual_clock();
    assert_eq!(server.try_out(json!([wait("w", "PT3S")]), json!({}))["wakeAt"], START_MS + 3000);
    server
        .save(json!([wait("w", "30m 2h")]))
        .refused(400, &["Not valid duration: 30m 2h", "hours must come before minutes"]);
    server
        .save(json!([wait("w", "soon")]))
        .refused(400, &["Not valid duration: soon", "a number and a unit"]);
}

#[test]
fn idle_cost() {
    let mut server = Server::with(&[]);
    save_wait_from_input(&server);
    start_many(&server, 2000, &json!({ "d": "1w" }));
    // That leaves no listing to be filed.
    assert_eq!(server.search("/workflow/search", &[]).ok()["totalHits"], 2000);
    // And this no log to be cut short, which SQLite would count as a change.
    server.terminate();
    server.start_again();
    server.search("/workflow/search", &[]).ok();
    let commits = server.store.commit_counter();
    let before = commits();
    // Several times the longest that the writer sleeps, with a worker polling all the while.
    assert_eq!(server.get("/tasks/poll/batch/nothing?timeout=1200").ok(), json!([]));
    assert_eq!(commits(), before);
    server.start(json!([noop("x")]));
    assert_ne!(commits(), before);
}

#[test]
fn call_options_ignored() {
    let server = Server::on_virtual_clock();
    let execute = |seconds: u32, yields: bool| {
        let definition = workflow(json!([step("WAIT", "w", json!({ "duration": "3s", "yield": yields }))]));
        let reply = server
            .post(
                &format!("/workflow/execute/flow/1?waitForSeconds={seconds}"),
                json!({ "workflowDef": definition }),
            )
            .ok();
        (reply["status"].clone(), reply["signalTimeout"].clone())
    };
    assert_eq!(execute(1, false), (json!("RUNNING"), json!(true)));
    assert_eq!(execute(100, true), (json!("RUNNING"), json!(false)));
    std::thread::scope(|scope| {
        let held = scope.spawn(|| execute(100, false));
        eventually(|| (server.get("/usage").ok()["totalCredits"] == 3).then_some(()));
        server.advance("3s");
        assert_eq!(held.join().unwrap(), (json!("COMPLETED"), json!(false)));
    });
}

#[test]
fn zone_shifts_a_duration() {
    for zone in ["Asia/Tokyo", "America/Sao_Paulo", "JST-9"] {
        let mut command = fermata();
        command.env("TZ", zone);
        let server = Server::on(Store::new(), command, &["--virtual-clock", START]);
        let run =
            server.try_out(json!([inline("hour", "new Date().getHours()"), wait("w", "90s")]), json!({}));
        assert_eq!(
            (&run["wakeAt"], &run.task("hour")["outputData"]),
            (&json!(START_MS + 90_000), &json!({ "result": 9 }))
        );
    }
}

#[test]
fn timestamp_hangs_the_run() {
    let server = Server::on_virtual_clock();
    let id = server.start(json!([
        wait_until("a", "2027-06-10T09:00:00.250+09:00"),
        wait_until("b", "${a.output.missing}")
    ]));
    let reached = server.post("/clock/advance", json!({ "to": "2027-06-10T00:00:00.250Z" })).ok();
    let run = server.run(&id);
    assert_eq!(run.story(), "FAILED: a COMPLETED, b FAILED_WITH_TERMINAL_ERROR");
    assert_eq!(run.task("a")["endTime"], reached["now"]);
    mentions(&run["reasonForIncompletion"], &["${a.output.missing}"]);
}

#[test]
fn cancel_acts_as_resume() {
    let server = Server::on_virtual_clock();
    let id = server.start(json!([wait("w", "6s"), noop("x")]));
    server.advance("1s");
    server.delete(&format!("/workflow/{id}?reason=no+longer+needed")).ok();
    server.advance("1h");
    let run = server.run(&id);
    assert_eq!(
        (run.story().as_str(), &run["reasonForIncompletion"]),
        ("TERMINATED: w CANCELED", &json!("no longer needed"))
    );
}

#[test]
fn impossible_date_hangs() {
    let reply = Server::on_virtual_clock().save(json!([wait_until("w", "2027-02-29")]));
    reply.refused(400, &["Invalid/Unsupported Wait Until format. Provided: 2027-02-29", "no such day"]);
}

#[test]
fn burst_starves_the_api() {
    const RUNS: usize = 50_000;
    let server = Server::on_virtual_clock();
    server.save(json!([wait("w", "1d"), step("SET_VARIABLE", "x", json!({}))])).ok();
    let ids = start_many(&server, RUNS, &json!({}));
    let other = server.start(with(workflow(json!([wait_for_signal("w")])), json!({ "name": "other" })));
    let woken = || server.get("/usage?from=2027-01-05").ok()["totalCredits"].as_u64().unwrap() as usize;
    std::thread::scope(|scope| {
        scope.spawn(|| server.advance("1d"));
        eventually(|| (woken() > 0).then_some(()));
        server.signal(&other, json!({})).ok();
        assert!(woken() < RUNS, "the signal had to wait for the whole burst");
    });
    // Each wake charges one credit, for the step after it.
    assert_eq!(woken(), RUNS);
    ids.iter()
        .step_by(499)
        .for_each(|id| assert_eq!(server.run(id).story(), "COMPLETED: w COMPLETED, x COMPLETED"));
}

#[test]
fn overflow() {
    let server = Server::on_virtual_clock();
    let ids = [26, 30, 24_856].map(|days| (days, server.start(json!([wait("w", &format!("{days}d"))]))));
    server.advance("36500d");
    ids.iter().for_each(|(days, id)| assert_eq!(server.run(id)["endTime"], START_MS + days * DAY_MS));
    server.save(json!([wait("w", "99999999999999999999d")])).refused(400, &["over the limit"]);
}

#[test]
fn clock_change() {
    let server = Server::with(&["--virtual-clock", START, "--time-zone", "Europe/Madrid"]);
    let id = server
        .start(json!([wait_until("spring", "2027-03-28 02:30"), wait_until("autumn", "2027-10-31 02:30")]));
    server.advance("52w");
    let ends: Vec<_> = server.run(&id).tasks().iter().map(|task| task["endTime"].as_u64().unwrap()).collect();
    let ends =
        ends.into_iter().map(|ms| (fermata_time::Moment::EPOCH + Duration::from_millis(ms)).to_string());
    assert_eq!(ends.collect::<Vec<_>>(), ["2027-03-28T01:30:00.000Z", "2027-10-31T00:30:00.000Z"]);
}

#[test]
fn last_wait_of_a_branch_skipped() {
    let server = Server::on_virtual_clock();
    let id = server.start(json!([
        fork(json!([[wait_for_signal("a")], [wait_for_signal("b")]])),
        join(&["a", "b"]),
        noop("x")
    ]));
    server.update(&id, "b", "COMPLETED", json!({})).ok();
    assert_eq!(
        server.run(&id).story(),
        "WAITING: fork COMPLETED, a IN_PROGRESS, b COMPLETED, join IN_PROGRESS"
    );
    server.update(&id, "a", "COMPLETED", json!({})).ok();
    assert_eq!(
        server.run(&id).story(),
        "COMPLETED: fork COMPLETED, a COMPLETED, b COMPLETED, join COMPLETED, x COMPLETED"
    );
}
