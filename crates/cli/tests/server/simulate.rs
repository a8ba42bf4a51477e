//! `fermata simulate`.

use crate::commands::{fails, folder_of, succeeds};
use crate::harness::*;
use crate::steps::*;

/// Gives the exit code, stdout and stderr.
fn simulate(definition: Value, flags: &[&str]) -> (i32, String, String) {
    let (folder, _) = folder_of(&[("flow.json", &workflow(definition).to_string())]);
    let output = fermata()
        .current_dir(&folder)
        .args(["simulate", "flow.json", "--start", START])
        .args(flags)
        .output()
        .unwrap();
    assert_eq!(folder.path().read_dir().unwrap().count(), 1, "it wrote a file");
    (
        output.status.code().unwrap(),
        String::from_utf8(output.stdout).unwrap(),
        String::from_utf8(output.stderr).unwrap(),
    )
}

fn run_of(definition: Value, flags: &[&str]) -> Run {
    let (_, run, said) = simulate(definition, &[flags, &["--json"]].concat());
    Run(serde_json::from_str(&run).expect(&said))
}

#[test]
fn the_timeline_tells_the_story_in_local_time() {
    let (file, mock) = ("examples/quote-follow-up.json", r#"quote={"status": "pending"}"#);
    insta::assert_snapshot!(succeeds(&[
        "simulate",
        file,
        "--start",
        "2027-03-27 16:30",
        "--time-zone",
        "Europe/Madrid",
        "--mock",
        mock
    ]));
}

#[test]
fn it_gives_the_run_that_a_server_would() {
    let tasks = json!([
        wait("pause", "30d"),
        step("JSON_JQ_TRANSFORM", "jq", json!({ "queryExpression": ".n + 1", "n": 1 })),
        inline("today", "new Date().toISOString().slice(0, 10)"),
    ]);
    let server = Server::on_virtual_clock();
    let id = server.start(tasks.clone());
    server.advance("30d");
    let (real, simulated) = (server.run(&id), run_of(tasks, &[]));
    for field in ["outputData", "status", "endTime", "wait"] {
        assert_eq!(each(&simulated["tasks"], field), each(&real["tasks"], field));
    }
    assert_eq!(
        (&simulated["output"], &simulated["credits"]),
        (&json!({ "result": "2027-02-03" }), &json!(3))
    );
}

#[test]
fn http_is_mocked_and_needs_no_secret() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let uri = format!("http://{}/?key=${{workflow.secrets.KEY}}", listener.local_addr().unwrap());
    let call =
        ruled(step("HTTP", "call", json!({ "uri": uri, "method": "GET" })), json!({ "retryCount": 1 }));
    let mocks = [
        "--mock",
        r#"call={"response": {"statusCode": 503}}"#,
        "--mock",
        r#"call={"response": {"body": 7}}"#,
    ];
    let run = run_of(json!([call.clone()]), &mocks);
    assert_eq!(run.story(), "COMPLETED: call FAILED, call COMPLETED");
    assert_eq!(
        (&run["output"], &run["endTime"]),
        (&json!({ "response": { "body": 7 } }), &json!(START_MS + 60_000))
    );
    assert_eq!(run_of(json!([call]), &[]).task("call")["outputData"], json!({}));
    listener.set_nonblocking(true).unwrap();
    assert!(listener.accept().is_err());
}

#[test]
fn signals_and_events_reach_sub_workflows_and_names_may_have_colons() {
    let for_event =
        step("WAIT", "paid", json!({ "forEvent": { "name": "nats:paid", "key": "ada@example.com" } }));
    let child = json!({ "name": "child", "tasks": [wait_for_signal("go"), for_event] });
    let (_folder, path) = folder_of(&[("child.json", &child.to_string())]);
    let flags =
        ["--with", &path, "--signal", "go@1d", "--event", r#"nats:paid:ada@example.com@2d={"to": "a@1h=b"}"#];
    let parent = json!([sub_workflow("below", "child", json!({}))]);
    let run = run_of(parent.clone(), &flags);
    assert_eq!((&run["output"]["to"], &run["endTime"]), (&json!("a@1h=b"), &json!(START_MS + 2 * DAY_MS)));
    assert!(simulate(parent.clone(), &flags).1.contains("    go "));
    mentions(&simulate(parent, &[]).2.into(), &["--with"]);
}

#[test]
fn a_run_that_cannot_end_says_why() {
    let (code, told, _) =
        simulate(json!([wait("first", "1d"), wait_for_signal("go")]), &["--signal", "go@1h"]);
    assert_eq!(code, 1);
    mentions(&told.into(), &["after 1d", "It would wait for ever: `go` waits for a signal"]);
    let daily = json!([do_while("true", json!({ "keepLastN": 1 }), json!([wait("day", "1d")]))]);
    mentions(&simulate(daily, &["--horizon", "9d"]).1.into(), &["day__1 ", "day__10", "horizon of 9d"]);
    let instant = json!([do_while("true", json!({}), json!([noop("spin")]))]);
    mentions(&simulate(instant, &["--max-steps", "200"]).1.into(), &["more steps", "horizon of 201 steps"]);
}

#[test]
fn limits_on_workers_hold_on_the_virtual_clock() {
    let limited =
        ruled(worker("mail"), json!({ "rateLimitPerFrequency": 1, "rateLimitFrequencyInSeconds": 3600 }));
    assert_eq!(run_of(json!([repeat(3, json!([limited]))]), &[])["endTime"], START_MS + 7_200_000);
}

#[test]
fn a_flag_that_would_do_nothing_is_refused() {
    let refusal = |flags: &[&str]| fails(&[&["simulate", "examples/quote-follow-up.json"], flags].concat());
    mentions(&refusal(&["--mock", "fetch_quote={}"]), &["did you mean `quote`"]);
    mentions(&refusal(&["--mock", "until_follow_up={}"]), &["WAIT", "signal"]);
    mentions(&refusal(&["--mock", "quote={a}"]), &["not valid JSON"]);
    mentions(&refusal(&["--signal", "qoute@1d"]), &["did you mean `quote`"]);
    mentions(&refusal(&["--signal", "quote@1 month"]), &["1 month"]);
    mentions(&refusal(&["--input", "[1]"]), &["give an object"]);
}
