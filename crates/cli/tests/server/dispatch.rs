//! Who gets a task, and when: domains, and limits on concurrency and rate.

use crate::harness::*;
use crate::http_task::Remote;
use crate::steps::*;

#[test]
fn a_task_goes_to_the_first_domain_that_has_been_polled_lately() {
    let server = Server::on_virtual_clock();
    server.save(json!([worker("a")])).ok();
    let domain = || {
        let id = server
            .post(
                "/workflow",
                json!({ "name": "flow", "taskToDomain": { "a": "eu, us, NO_DOMAIN", "*": "never" } }),
            )
            .text();
        server.run(&id).task("a")["domain"].clone()
    };
    assert_eq!(domain(), Value::Null);
    server.get("/tasks/poll/batch/a?domain=us&timeout=0&workerid=w9").ok();
    assert_eq!(domain(), "us");
    server.advance("11s");
    assert_eq!(domain(), Value::Null);

    assert_eq!(server.get("/tasks/queue/all").ok(), json!({ "a": 2, "us:a": 1 }));
    assert_eq!(server.get("/tasks/queue/sizes?taskType=a&taskType=b").ok(), json!({ "a": 2, "b": 0 }));
    assert_eq!(server.get("/tasks/queue/size?taskType=a&domain=us").ok(), 1);
    assert_eq!(
        server.get("/tasks/queue/polldata?taskType=a").ok(),
        json!([{ "queueName": "a", "domain": "us", "workerId": "w9", "lastPollTime": START_MS }])
    );
}

#[test]
fn a_concurrency_limit_lets_a_task_go_as_soon_as_there_is_room() {
    let mut server = Server::on_virtual_clock();
    server.put("/metadata/taskdefs", json!({ "name": "a", "concurrentExecLimit": 2 })).ok();
    let ids = [(); 4].map(|()| server.start(json!([worker("a")])));
    let first = server.poll_many("a", 9);
    server.crash_and_restart();
    assert_eq!((each(&json!(first), "workflowInstanceId"), server.poll("a")), (json!(ids[..2]), None));
    std::thread::scope(|scope| {
        let held = scope.spawn(|| server.get("/tasks/poll/batch/a?timeout=5000&count=9").ok());
        server.report(&first[0], "COMPLETED", json!({})).ok();
        assert_eq!(each(&held.join().unwrap(), "workflowInstanceId"), json!([ids[2]]));
    });
    server.delete(&format!("/workflow/{}", ids[1])).ok();
    assert_eq!(server.poll_many("a", 9).len(), 1);
}

#[test]
fn a_rate_limit_is_a_sliding_window() {
    let server = Server::on_virtual_clock();
    server
        .put(
            "/metadata/taskdefs",
            json!({ "name": "a", "rateLimitPerFrequency": 3, "rateLimitFrequencyInSeconds": 60 }),
        )
        .ok();
    (0..9).for_each(|_| _ = server.start(json!([worker("a")])));
    let taken_after = |by, count| {
        server.advance(by);
        server.poll_many("a", count).len()
    };
    assert_eq!(
        [
            taken_after("0s", 2),
            taken_after("30s", 9),
            taken_after("29s", 9),
            taken_after("1s", 9),
            taken_after("30s", 9)
        ],
        [2, 1, 0, 2, 1]
    );
}

#[test]
fn limited_http_tasks_wait_their_turn_through_a_restart_and_hold_up_no_others() {
    let (mut server, remote) = (Server::on_virtual_clock(), Remote::start());
    let limited = ruled(
        remote.get("/echo", json!({})),
        json!({ "rateLimitPerFrequency": 2, "rateLimitFrequencyInSeconds": 10 }),
    );
    let ids = [(); 5].map(|()| server.start(json!([limited])));
    server.ended(&server.start(json!([with(remote.get("/echo", json!({})), json!({ "name": "free" }))])));
    server.advance("0s");
    server.crash_and_restart();
    server.advance("1m");
    assert_eq!(
        ids.map(|id| server.run(&id)["endTime"].as_i64().unwrap() - START_MS),
        [0, 0, 10_000, 10_000, 20_000]
    );
}

#[test]
fn runs_past_the_limit_for_their_key_go_on_in_order_or_are_refused() {
    let mut server = Server::on_virtual_clock();
    let limited = |policy| json!({ "tasks": [wait("w", "1h")], "rateLimitConfig": { "rateLimitKey": "${workflow.input.customer}", "concurrentExecLimit": 1, "policy": policy } });
    server.save(limited("QUEUE")).ok();
    let ids = ["a", "a", "b", "a"]
        .map(|customer| server.post("/workflow/flow", json!({ "customer": customer })).text());
    assert_eq!(server.run(&ids[1]).story(), "RUNNING: w SCHEDULED");
    server.crash_and_restart();
    server.advance("1d");
    assert_eq!(
        ids.map(|id| (server.run(&id)["endTime"].as_i64().unwrap() - START_MS) / 3_600_000),
        [1, 2, 1, 3]
    );

    server.save(limited("REJECT")).ok();
    server.post("/workflow/flow", json!({})).ok();
    server.post("/workflow/flow", json!({})).refused(409, &["rateLimitConfig"]);
}

#[test]
fn a_head_request_takes_no_task() {
    let server = Server::on_virtual_clock();
    let id = server.start(json!([worker("job")]));
    let status = |path: &str| server.request("HEAD", path).send().unwrap().status().as_u16();
    assert_eq!([status("/tasks/poll/job"), status(&format!("/workflow/{id}"))], [405, 200]);
    assert!(server.poll("job").is_some());
}
