//! HTTP tasks and jq programs under pressure: shutdown, memory, open files, and processes that are stopped or replaced.

use std::io::Write;
use std::net::TcpStream;
use std::process::Command;

use crate::harness::*;
use crate::http_task::Remote;
use crate::limits::capped;
use crate::steps::*;

fn build_jq_task(query: &str) -> Value {
    step("JSON_JQ_TRANSFORM", "jq", json!({ "queryExpression": query }))
}

#[test]
fn large_replies_queue_for_memory() {
    capped(450, |server| {
        let remote = Remote::start();
        let start_runs = |run_count: usize, path: &str| -> Vec<_> {
            server.save(json!([wait("w", "1h"), remote.get(path, json!({ "readTimeOut": 60_000 }))])).ok();
            (0..run_count).map(|_| server.post("/workflow/flow", json!({})).text()).collect()
        };
        // An oversized reply fails only near its end. So these hold 640 MiB unless they queue, and none is stored.
        let (oversized, large) = (start_runs(64, "/stream/11000000"), start_runs(6, "/stream/3000000"));
        server.advance("1h");
        oversized.iter().for_each(|id| mentions(&server.ended(id)["reasonForIncompletion"], &["10 MiB"]));
        for id in large {
            assert_eq!(text(&server.ended(&id)["output"]["response"]["body"]).len(), 3_000_000);
        }
    });
}

#[test]
fn a_stopped_jq_process_fails_its_task() {
    let server = Server::with(&[]);
    assert_eq!(server.ended(&server.start(json!([build_jq_task("1")])))["status"], "COMPLETED");
    let threads = std::fs::read_dir(format!("/proc/{}/task", server.pid())).unwrap();
    let children: String = threads
        .filter_map(|thread| std::fs::read_to_string(thread.ok()?.path().join("children")).ok())
        .collect();
    send_signal(children.trim().parse().unwrap(), "STOP");
    let id = server.set_going(build_jq_task("2"));
    mentions(&server.ended(&id)["reasonForIncompletion"], &["jq process did not respond", "wall time"]);
    assert_eq!(server.ended(&server.start(json!([build_jq_task("3")])))["output"]["result"], 3);
}

#[test]
fn jq_works_after_the_binary_is_replaced() {
    let directory = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let binary = directory.path().join("fermata");
    std::fs::hard_link(env!("CARGO_BIN_EXE_fermata"), &binary).unwrap();
    let server = Server::on(Store::new(), Command::new(&binary), &[]);
    std::fs::remove_file(&binary).unwrap();
    std::fs::write(&binary, "another version").unwrap();
    assert_eq!(server.ended(&server.start(json!([build_jq_task("1 + 1")])))["output"]["result"], 2);
}

#[test]
fn a_graceful_stop_lets_a_call_outlast_its_lease_and_finish() {
    let (mut server, remote) = (Server::with(&[]), Remote::start());
    let id = server.set_going(remote.get("/delay/6000", json!({ "method": "POST", "readTimeOut": 600_000 })));
    eventually(|| remote.requests().pop());
    assert!(server.terminate().success());
    server.start_again();
    assert_eq!(server.run(&id).story(), "COMPLETED: first COMPLETED, h COMPLETED");
    assert_eq!(remote.requests().len(), 1);
}

#[test]
fn a_call_that_outlasts_the_shutdown_timeout_is_repeated_after_the_restart() {
    let (mut server, remote) =
        (Server::with(&["--virtual-clock", START, "--shutdown-timeout", "1s"]), Remote::start());
    let id = server.set_going(remote.get("/slow", json!({ "readTimeOut": 600_000 })));
    eventually(|| remote.requests().pop());
    assert!(server.terminate().success());
    server.start_again();
    server.advance("5s");
    assert_eq!(remote.list_keys(), [text(&server.run(&id).task("h")["taskId"]); 2]);
}

#[test]
fn calls_queue_and_probes_answer_when_open_files_are_scarce() {
    let mut command = Command::new("prlimit");
    command.args(["--nofile=256", env!("CARGO_BIN_EXE_fermata")]);
    let (server, remote) = (Server::on(Store::new(), command, &[]), Remote::start());
    let call = json!({ "uri": format!("{}/delay/200", remote.url), "method": "GET", "readTimeOut": 60_000 });
    let branches = json!({ "forkTaskType": "HTTP", "forkTaskInputs": vec![call; 260] });
    server.save(json!([step("FORK_JOIN_DYNAMIC", "fork", branches), join(&[])])).ok();
    let begin_long_poll = |_| {
        let mut connection = TcpStream::connect(server.url().trim_start_matches("http://")).unwrap();
        let request = "GET /api/tasks/poll/batch/none?timeout=5000 HTTP/1.1\r\nHost: localhost\r\n\r\n";
        connection.write_all(request.as_bytes()).unwrap();
        connection
    };
    let _polls: Vec<_> = (0..200).map(begin_long_poll).collect();
    // A probe opens a new connection. The harness's idle one may be closed at any moment to make room.
    let client =
        reqwest::blocking::Client::builder().no_proxy().tls_certs_only([]).timeout(None).build().unwrap();
    let probe = Reply::to(client.get(format!("{}/health", server.url())));
    assert_eq!(probe.ok(), json!({ "healthy": true }));
    let started = eventually(|| {
        Reply::try_from(server.request("POST", "/workflow/flow").body("{}"))
            .ok()
            .filter(|reply| reply.status == 200)
    });
    assert_eq!(server.ended(&started.text())["status"], "COMPLETED");
    assert_eq!(remote.requests().len(), 260);
}
