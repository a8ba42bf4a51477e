//! A server that is slow for a while must not take its own delay for somebody else's fault.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::thread::Scope;
use std::time::Duration;

use crate::harness::*;
use crate::steps::*;

/// Longer than a script may run, and than the timeouts here.
const STALL: Duration = Duration::from_secs(8);

/// Keeps the server from writing, as a slow disk would. Returns once that has begun.
fn stall<'scope>(scope: &'scope Scope<'scope, '_>, store: &'scope Store) {
    if store.database.is_some() {
        scope.spawn(|| store.execute(&format!("LOCK runs; SELECT pg_sleep({})", STALL.as_secs())));
        let locks = "SELECT count(*) FROM pg_locks WHERE relation = 'runs'::regclass AND mode = 'AccessExclusiveLock'";
        return eventually(|| (store.execute(locks) == "1").then_some(()));
    }
    let connection = rusqlite::Connection::open(&store.location).unwrap();
    connection.execute_batch("BEGIN IMMEDIATE").unwrap();
    scope.spawn(move || {
        std::thread::sleep(STALL);
        drop(connection);
    });
}

#[test]
fn results_that_came_in_time_go_before_the_timeouts_that_passed_while_they_waited() {
    let server = Server::with(&[]);
    let task = ruled(worker("work"), json!({ "responseTimeoutSeconds": 7, "retryCount": 0 }));
    let ids: Vec<_> = (0..40).map(|_| server.start(json!([task]))).collect();
    let (api, tasks) = (&server.api, server.poll_many("work", ids.len()));
    std::thread::scope(|scope| {
        stall(scope, &server.store);
        tasks.iter().for_each(|task| _ = scope.spawn(move || api.report(task, "COMPLETED", json!({})).ok()));
    });
    assert_eq!(Vec::from_iter(ids.iter().map(|id| server.run(id)["status"].clone())), ["COMPLETED"; 40]);
}

#[test]
fn a_script_is_not_charged_for_the_time_in_which_it_could_not_run() {
    let server = Server::on_virtual_clock();
    let counting = [
        inline("x", "let t = Date.now(); while (Date.now() - t < 3000); for (let i = 0; i < 1e5; i++);"),
        step("JSON_JQ_TRANSFORM", "x", json!({ "queryExpression": "reduce range(2e5) as $i (0; . + 1)" })),
    ];
    let ids = counting.map(|task| server.set_going(task));
    let children = || {
        let threads = std::fs::read_dir(format!("/proc/{}/task", server.pid())).unwrap();
        threads
            .flat_map(|thread| std::fs::read_to_string(thread.unwrap().path().join("children")))
            .collect::<String>()
    };
    let jq = eventually(|| children().trim().parse().ok());
    [server.pid(), jq].into_iter().for_each(|pid| send_signal(pid, "STOP"));
    std::thread::sleep(STALL);
    [server.pid(), jq].into_iter().for_each(|pid| send_signal(pid, "CONT"));
    assert_eq!(ids.map(|id| server.ended(&id)["status"].clone()), ["COMPLETED"; 2]);
}

#[test]
fn a_reply_that_came_while_the_server_was_paused_is_in_time() {
    let (server, service) = (Server::on_virtual_clock(), TcpListener::bind("127.0.0.1:0").unwrap());
    let request = json!({ "uri": format!("http://{}/", service.local_addr().unwrap()), "method": "GET" });
    let id = server.start(json!([step("HTTP", "h", json!({ "http_request": request }))]));
    let mut call = service.accept().unwrap().0;
    assert!(BufReader::new(&call).lines().any(|line| line.unwrap().is_empty()));
    server.send_signal("STOP");
    call.write_all(b"HTTP/1.1 204 No Content\r\n\r\n").unwrap();
    std::thread::sleep(STALL);
    server.send_signal("CONT");
    assert_eq!(server.ended(&id).story(), "COMPLETED: h COMPLETED");
}

#[test]
fn a_stall_is_not_held_against_workers_and_skips_no_firing() {
    let server = Server::with(&[]);
    server.save(json!([noop("x")])).ok();
    let schedule =
        json!({ "name": "s", "cronExpression": "* * * * * *", "startWorkflowRequest": { "name": "flow" } });
    server.post("/scheduler/schedules", schedule).ok();
    let ids = [("claimed", "timeoutSeconds"), ("queued", "pollTimeoutSeconds")].map(|(name, field)| {
        server.start(json!([ruled(worker(name), json!({ field: 7, "retryCount": 0 }))]))
    });
    let claimed = server.poll("claimed").unwrap();
    std::thread::scope(|scope| stall(scope, &server.store));
    let firings = eventually(|| {
        let page = server.search("/scheduler/search/executions", &[("sort", "scheduledTime:ASC")]).ok();
        page["results"].as_array().filter(|firings| firings.len() > STALL.as_secs() as usize).cloned()
    });
    server.report(&claimed, "COMPLETED", json!({})).ok();
    server.work("queued", "COMPLETED", json!({}));
    assert_eq!(ids.map(|id| server.run(&id)["status"].clone()), ["COMPLETED"; 2]);
    for (index, firing) in firings.iter().enumerate() {
        let expected_ms = firings[0]["scheduledTime"].as_i64().unwrap() + 1000 * index as i64;
        assert_eq!((&firing["state"], &firing["scheduledTime"]), (&json!("EXECUTED"), &json!(expected_ms)));
    }
}
