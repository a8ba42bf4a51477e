//! Bad requests get a refusal that names the field and the cause, and change nothing.

use crate::harness::*;
use crate::limits::capped;
use crate::steps::*;

#[test]
fn a_refused_request_writes_nothing() {
    let server = Server::on_virtual_clock();
    server.save(json!([wait_for_signal("w")])).ok();
    let [id, other] = [(); 2].map(|()| server.post("/workflow/flow", json!({})).text());
    let task = server.run(&id).task("w")["taskId"].as_str().unwrap().to_owned();
    let unknown = "3f1c2a9e-7b4d-8c6a-9d2e-5a8b7c6d4e3f";
    let commits = server.store.commit_counter();
    let before = commits();

    let result = |run: &str, status: &str| {
        json!({ "workflowInstanceId": run, "taskId": task, "status": status }).to_string()
    };
    let cases: [(&str, String, &str, u16, &[&str]); 20] = [
        (
            "POST",
            "/workflow".into(),
            r#"{"name": "flow",}"#,
            400,
            &["body", "not valid JSON", "line 1 column 17"],
        ),
        ("POST", "/workflow".into(), "[]", 400, &["expected an object", "a list"]),
        ("POST", "/workflow".into(), "{}", 400, &["name"]),
        ("POST", "/workflow".into(), r#"{"name": "flow", "input": null}"#, 400, &["input", "null"]),
        (
            "POST",
            "/workflow".into(),
            r#"{"name": "flow", "priority": 100}"#,
            400,
            &["priority", "0 to 99", "100"],
        ),
        (
            "POST",
            "/workflow".into(),
            r#"{"name": "flow", "timeZone": "Madrid"}"#,
            400,
            &["timeZone", "Madrid"],
        ),
        ("POST", "/workflow".into(), r#"{"workflowDef": {"name": "a"}}"#, 400, &["workflowDef.tasks"]),
        ("POST", "/workflow/flow?version=new".into(), "{}", 400, &["version", "new"]),
        ("POST", "/workflow/flow".into(), "7", 400, &["body", "expected an object"]),
        (
            "POST",
            "/workflow/execute/flow/1?returnStrategy=FAST".into(),
            "{}",
            400,
            &["returnStrategy", "FAST"],
        ),
        ("POST", "/workflow/fl%00ow".into(), "{}", 404, &["No such workflow defined"]),
        ("GET", "/workflow/nothing".into(), "", 404, &["No such workflow found by id: nothing"]),
        ("GET", format!("/tasks/{id}"), "", 404, &["Task not found"]),
        ("GET", "/tasks/poll/batch/a?timeout=5001".into(), "", 400, &["timeout", "5000"]),
        ("POST", format!("/tasks/{unknown}/COMPLETED/signal"), "{}", 404, &["No such workflow found by id"]),
        ("POST", format!("/tasks/{id}/DONE/signal"), "{}", 400, &["status", "DONE", "COMPLETED"]),
        ("POST", "/tasks".into(), &result(&other, "COMPLETED"), 404, &["does not belong"]),
        ("POST", "/tasks".into(), &result(&id, ""), 400, &["`status` is required"]),
        ("POST", "/token".into(), "{}", 404, &["no API keys"]),
        ("PATCH", "/settings".into(), "{}", 405, &["PATCH"]),
    ];
    for (method, path, body, status, words) in cases {
        Reply::to(server.request(method, &path).body(body.to_owned())).refused(status, words);
    }
    assert_eq!(commits(), before);
}

#[test]
fn an_id_from_another_store_finds_nothing() {
    let [here, there] = [(); 2].map(|()| Server::on_virtual_clock());
    let [_, foreign] = [&here, &there].map(|server| server.start(json!([wait_for_signal("w")])));
    here.get(&format!("/workflow/{foreign}")).refused(404, &[&foreign]);
    here.signal(&foreign, json!({})).refused(404, &[&foreign]);
}

#[test]
fn bodies_are_taken_up_to_the_limits_and_refused_past_them() {
    capped(250, |server| {
        server.save(json!([noop("x")])).ok();
        let start =
            |body: reqwest::blocking::Body| Reply::to(server.request("POST", "/workflow/flow").body(body));
        let of_size = |bytes: usize| format!(r#"{{"a":"{}"}}"#, "x".repeat(bytes - 8));
        let of_depth = |depth: usize| format!("{}1{}", r#"{"a":"#.repeat(depth), "}".repeat(depth));
        start(of_size(10 << 20).into()).ok();
        start(of_size((10 << 20) + 1).into()).refused(413, &["body", "10 MiB"]);
        start(reqwest::blocking::Body::new(std::io::Cursor::new(of_size(11 << 20))))
            .refused(413, &["10 MiB"]);
        assert_eq!(server.run(&start(of_depth(128).into()).text())["input"].to_string(), of_depth(128));
        start(of_depth(129).into()).refused(400, &["128 levels"]);
    });
}

#[test]
fn data_that_grows_past_a_limit_fails_one_task() {
    capped(150, |server| {
        let input = json!({ "mib": "x".repeat(1 << 20) });
        for (task, limit) in [
            (step("NOOP", "x", json!({ "copies": vec!["${workflow.input.mib}"; 1000] })), "10 MiB"),
            (step("SET_VARIABLE", "x", json!({ "v": "${workflow.input.mib}" })), "256 KiB"),
            (
                repeat(500, json!([step("SET_VARIABLE", "x", json!({ "v": ["${workflow.variables.v}"] }))])),
                "128 levels",
            ),
        ] {
            mentions(
                &server.ended(&server.start_with(json!([task]), input.clone()))["reasonForIncompletion"],
                &[limit],
            );
        }
    });
}

#[test]
fn definitions_are_taken_up_to_the_limits_and_refused_past_them() {
    capped(150, |server| {
        let of_length = |count: usize| (0..count).map(|n| noop(&format!("t{n}"))).collect::<Value>();
        let of_depth = |depth: usize| {
            let wrap = |inner, n| {
                json!([with(
                    switch("a", json!({ "a": inner })),
                    json!({ "taskReferenceName": format!("s{n}") })
                )])
            };
            (1..depth).fold(json!([noop("x")]), wrap)
        };
        server.save(of_length(5000)).ok();
        server.save(of_length(5001)).refused(400, &["5000 tasks"]);
        assert_eq!(server.try_out(of_depth(32), json!({}))["status"], "COMPLETED");
        server.save(of_depth(33)).refused(400, &["32 levels"]);
    });
}

#[test]
fn a_web_page_cannot_drive_the_server() {
    let server = Server::on_virtual_clock();
    let with_header = |name, value: &str| Reply::to(server.request("GET", "/settings").header(name, value));
    with_header("Host", "rebound.example:8080").refused(403, &["Host", "rebound.example"]);
    with_header("Host", "localhost.example").refused(403, &["Host"]);
    with_header("Origin", "https://site.example").refused(403, &["Origin", "site.example"]);
    with_header("Origin", "http://127.0.0.1:1").refused(403, &["Origin"]);
    with_header("Origin", "null").refused(403, &["Origin"]);
    with_header("Sec-Fetch-Site", "cross-site").refused(403, &["another site"]);
    with_header("Origin", &server.url()).ok();
    with_header("Host", "localhost:9000").ok();
    with_header("Host", "[::1]:8080").ok();
}
