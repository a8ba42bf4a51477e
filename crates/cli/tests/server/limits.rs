//! Each limit at its value and past it, and what is greedy, with a cap on the server's memory and on time.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::time::Duration;

use crate::harness::*;
use crate::http_task::Remote;
use crate::steps::*;

/// Of the server's own processor time, in a debug build.
const MOST_TIME: Duration = Duration::from_secs(150);

/// Runs a test, and checks that the server kept within the caps and still serves others.
pub fn capped(most_mib: u64, test: impl FnOnce(&Server)) {
    let server = Server::on_virtual_clock();
    test(&server);
    assert_eq!(server.try_out(json!([noop("other")]), json!({}))["status"], "COMPLETED");
    let status = std::fs::read_to_string(format!("/proc/{}/status", server.pid())).unwrap();
    let peak_kib: u64 = status
        .lines()
        .find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB")?.parse().ok())
        .unwrap();
    // Its user and system times, in hundredths of a second.
    let stat = std::fs::read_to_string(format!("/proc/{}/stat", server.pid())).unwrap();
    let ticks: u64 = stat.split(' ').skip(13).take(2).map(|ticks| ticks.parse::<u64>().unwrap()).sum();
    let (peak_mib, time) = (peak_kib >> 10, Duration::from_millis(ticks * 10));
    assert!(peak_mib <= most_mib && time <= MOST_TIME, "it took {peak_mib} MiB and {time:?}");
}

fn ending(server: &Api, id: &str) -> Value {
    eventually(|| {
        Some(server.get(&format!("/workflow/{id}?includeTasks=false")).ok())
            .filter(|run| run["status"] != "RUNNING")
    })
}

#[test]
fn sub_workflows_go_64_deep_and_no_further() {
    capped(150, |server| {
        let deeper =
            json!({ "true": [sub_workflow("below", "flow", json!({ "left": "${less.output.result}" }))] });
        let less = step(
            "INLINE",
            "less",
            json!({ "evaluatorType": "graaljs", "expression": "$.left - 1", "left": "${workflow.input.left}" }),
        );
        let script = json!({ "evaluatorType": "javascript", "expression": "$.value >= 0" });
        server.save(json!([less, with(switch("${less.output.result}", deeper), script)])).ok();
        let [at, past] = [64, 65]
            .map(|left| ending(server, &server.post("/workflow/flow", json!({ "left": left })).text()));
        assert_eq!([&at["status"], &past["status"]], ["COMPLETED", "FAILED"]);
        mentions(
            &server.search("/workflow/search", &[("freeText", "64 levels")]).ok()["results"][0]["reasonForIncompletion"],
            &["nested deeper"],
        );
    });
}

#[test]
fn a_run_keeps_100000_tasks_and_an_endless_loop_ends_there_while_others_go_on() {
    capped(400, |server| {
        let body = |count: usize| (0..count).map(|n| noop(&format!("t{n}"))).collect::<Value>();
        // With the loop's own task, 369 passes of 271 are exactly the limit.
        let at = server.start(json!([repeat(369, body(271))]));
        let endless = server.start(json!([do_while("true", json!({}), body(271))]));
        assert_eq!(server.try_out(json!([noop("meanwhile")]), json!({}))["status"], "COMPLETED");
        assert_eq!(ending(server, &at)["status"], "COMPLETED");
        mentions(&ending(server, &endless)["reasonForIncompletion"], &["limit of 100000 tasks"]);
        server
            .post(&format!("/workflow/{endless}/retry"), json!({}))
            .refused(409, &["limit of 100000 tasks"]);
    });
}

#[test]
fn greedy_scripts_harm_only_their_own_runs() {
    capped(400, |server| {
        let jq = |program: &str| step("JSON_JQ_TRANSFORM", "x", json!({ "queryExpression": program }));
        let within = [
            inline("x", "new Uint8Array(48 << 20).fill(1).length"),
            inline("x", "let t = Date.now(); while (Date.now() - t < 3000);"),
        ];
        let greedy = [
            (inline("x", "while (true);"), "4 seconds"),
            (inline("x", "/(a+)+$/.test('a'.repeat(60) + '!')"), "4 seconds"),
            (inline("x", "new Uint8Array(65 << 20).length"), "64 MiB"),
            (inline("x", "let all = []; while (true) all.push('x'.repeat(1e6) + all.length);"), "64 MiB"),
            (inline("x", "(function f() { return f() + 1; })()"), "stack"),
            (jq("last(repeat(1))"), "4 seconds"),
            (jq("[repeat(\"x\" * 100000)] | length"), "64 MiB"),
        ];
        let tasks: Vec<_> = within.iter().chain(greedy.iter().map(|(task, _)| task)).collect();
        let runs: Vec<_> = std::thread::scope(|scope| {
            let running: Vec<_> = tasks
                .iter()
                .map(|task| scope.spawn(move || server.ended(&server.start(json!([task])))))
                .collect();
            assert_eq!(server.ended(&server.start(json!([inline("meanwhile", "1")])))["status"], "COMPLETED");
            running.into_iter().map(|run| run.join().unwrap()).collect()
        });
        assert!(runs[..2].iter().all(|run| run["status"] == "COMPLETED"));
        runs[2..]
            .iter()
            .zip(&greedy)
            .for_each(|(run, (_, words))| mentions(&run["reasonForIncompletion"], &[words]));
    });
}

#[test]
fn a_workflow_that_starts_itself_and_a_loop_with_no_end_leave_room_for_others_and_can_be_stopped() {
    capped(200, |server| {
        let again =
            |reference| step("START_WORKFLOW", reference, json!({ "startWorkflow": { "name": "flow" } }));
        server.save(json!([again("one"), again("two")])).ok();
        let spinning =
            server.start(json!([do_while("true", json!({ "keepLastN": 1 }), json!([noop("spin")]))]));
        server.post("/workflow/flow", json!({})).ok();
        eventually(|| {
            (server.get("/workflow/search?size=0").ok()["totalHits"].as_u64()? > 5_000).then_some(())
        });
        let other = server.start(json!([wait_for_signal("w"), worker("x")]));
        server.signal(&other, json!({})).ok();
        server.work("x", "COMPLETED", json!({}));
        assert_eq!(server.run(&other)["status"], "COMPLETED");
        server.delete(&format!("/workflow/{spinning}")).ok();
        server.delete("/metadata/workflow/flow/1").ok();
        eventually(|| {
            (server.search("/workflow/search", &[("query", "status = RUNNING")]).ok()["totalHits"] == 0)
                .then_some(())
        });
    });
}

#[test]
fn slow_clients_are_shed_to_make_room() {
    let mut command = Command::new("prlimit");
    command.args(["--nofile=128", env!("CARGO_BIN_EXE_fermata")]);
    let server = Server::on(Store::new(), command, &[]);
    let beginnings = [
        "",
        "GET /api/version HTTP/1.1\r\nHo",
        "POST /api/workflow HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99\r\n\r\n{",
    ];
    let dawdle = |beginning: &str| {
        let mut connection = TcpStream::connect(server.url().trim_start_matches("http://")).unwrap();
        connection.write_all(beginning.as_bytes()).unwrap();
        connection
    };
    let mut slow: Vec<_> = beginnings.into_iter().cycle().take(300).map(dawdle).collect();
    assert_eq!(server.try_out(json!([inline("x", "1")]), json!({}))["status"], "COMPLETED");
    assert!(
        slow[..3].iter_mut().all(|connection| !matches!(connection.read(&mut [0]), Ok(1))),
        "the oldest are closed"
    );
}

#[test]
fn large_bodies_that_never_end_take_a_bounded_share_of_memory() {
    capped(450, |server| {
        let head =
            format!("POST /api/workflow HTTP/1.1\r\nHost: localhost\r\nContent-Length: {}\r\n\r\n", 10 << 20);
        let stall = |_| {
            let mut connection = TcpStream::connect(server.url().trim_start_matches("http://")).unwrap();
            _ = connection
                .write_all(head.as_bytes())
                .and_then(|()| connection.write_all(&vec![b' '; 9 << 20]));
            connection
        };
        let (mut stalled, mut reply) = ((0..80).map(stall).collect::<Vec<_>>(), [0; 12]);
        stalled[79].read_exact(&mut reply).unwrap();
        assert_eq!(&reply, b"HTTP/1.1 429");
        server.get("/version").ok();
    });
}

#[test]
fn a_task_with_no_limit_reaches_workers_whose_polls_overlap_once_the_limited_one_before_it_has_gone() {
    let server = Server::with(&[]);
    let limited = json!([ruled(worker("a"), json!({ "concurrentExecLimit": 1 }))]);
    let [_, held_back] = [(); 2].map(|()| server.start(limited.clone()));
    server.poll("a").unwrap();
    std::thread::scope(|scope| {
        let patient = scope.spawn(|| server.get("/tasks/poll/batch/a?timeout=5000&workerid=patient").ok());
        eventually(|| {
            (server.get("/tasks/queue/polldata?taskType=a").ok()[0]["workerId"] == "patient").then_some(())
        });
        server.delete(&format!("/workflow/{held_back}")).ok();
        let free = server.start(json!([worker("a")]));
        server.poll("a");
        assert_eq!(each(&patient.join().unwrap(), "workflowInstanceId"), json!([free]));
    });
}

#[test]
fn queued_runs_that_end_at_once_let_the_next_ones_in() {
    let server = Server::on_virtual_clock();
    let limit = json!({ "rateLimitKey": "${workflow.input.customer}", "concurrentExecLimit": 1 });
    let tasks = json!([switch("${workflow.input.first}", json!({ "true": [wait("w", "1h")] }))]);
    server.save(json!({ "rateLimitConfig": limit, "tasks": tasks })).ok();
    let start = |n| server.post("/workflow/flow", json!({ "customer": n / 4, "first": n % 4 == 0 })).text();
    // More customers than one transaction looks for after a restart.
    let ids: Vec<_> = (0..4 * 70).map(start).collect();
    let mut server = server;
    server.crash_and_restart();
    server.advance("1h");
    ids.iter().for_each(|id| assert_eq!(server.ended(id)["status"], "COMPLETED"));
}

#[test]
fn runs_are_let_in_as_they_were_started_and_long_keys_stay_apart() {
    let server = Server::on_virtual_clock();
    let limit = json!({ "rateLimitKey": "${workflow.input.key}", "concurrentExecLimit": 1 });
    server.save(json!({ "rateLimitConfig": limit, "tasks": [wait_for_signal("w")] })).ok();
    let start = |(end, priority)| {
        let input = json!({ "key": format!("{}{end}", "x".repeat(600)) });
        server.post("/workflow", json!({ "name": "flow", "priority": priority, "input": input })).text()
    };
    let [first, rest @ ..] = [("a", 0), ("a", 0), ("a", 90), ("b", 0)].map(start);
    server.signal(&first, json!({}));
    server.advance("1s");
    assert_eq!(
        rest.map(|id| server.run(&id).task("w")["status"].clone()),
        ["IN_PROGRESS", "SCHEDULED", "IN_PROGRESS"]
    );
}

#[test]
fn loads_at_several_limits_finish_together_in_one_gibibyte_beside_a_quiet_run() {
    let mut command = Command::new("prlimit");
    command.args(["--data=1073741824", env!("CARGO_BIN_EXE_fermata")]);
    let (server, remote) = (Server::on(Store::new(), command, &["--virtual-clock", START]), Remote::start());
    let branches = json!({ "forkTaskType": "NOOP", "forkTaskInputs": vec![json!({}); 2_000] });
    let loads = [
        (
            20,
            json!([inline(
                "x",
                "let a = new Uint8Array(60 << 20).fill(1); for (let i = 0; i < 1e6; i++); a.length"
            )]),
            "COMPLETED",
        ),
        (
            2,
            json!([inline("x", "let all = []; while (true) all.push('x'.repeat(1e6) + all.length);")]),
            "FAILED",
        ),
        (24, json!([remote.get("/stream/11000000", json!({ "readTimeOut": 60_000 }))]), "FAILED"),
        (4, json!([remote.get("/stream/3000000", json!({ "readTimeOut": 60_000 }))]), "COMPLETED"),
        (1, json!([step("FORK_JOIN_DYNAMIC", "fork", branches), join(&[])]), "COMPLETED"),
    ];
    let mut expected = Vec::new();
    for (run_count, mut tasks, status) in loads {
        tasks.as_array_mut().unwrap().insert(0, wait("w", "1h"));
        server.save(tasks).ok();
        expected.extend((0..run_count).map(|_| (server.post("/workflow/flow", json!({})).text(), status)));
    }
    let quiet = server.start(json!([wait("w", "1h")]));
    let api = &server.api;
    std::thread::scope(|scope| {
        scope.spawn(|| api.request("POST", "/clock/advance").body(r#"{"by": "1h"}"#).send());
        assert_eq!(ending(api, &quiet)["status"], "COMPLETED");
        let open_count =
            api.search("/workflow/search", &[("query", "status = RUNNING")]).ok()["totalHits"].as_u64();
        assert!(open_count > Some(0), "the quiet run waited for all the others");
        expected.iter().for_each(|(id, status)| assert_eq!(ending(api, id)["status"], *status));
    });
}
