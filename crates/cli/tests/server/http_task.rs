//! HTTP tasks, against a real server on loopback.

use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::response::{IntoResponse, Redirect};

use crate::harness::*;
use crate::steps::*;

/// Echoes each request. `/status/N` and `/redirect?URL` do as they say, and `/slow` never answers the first time.
/// `/delay/MS` answers late, and `/stream/BYTES` sends a body with no `Content-Length`.
/// A request's `X-Reply-Location` and `X-Reply-Retry-After` headers become those headers of the reply.
pub struct Remote {
    pub url: String,
    requests: Arc<Mutex<Vec<Value>>>,
    _runtime: tokio::runtime::Runtime,
}

impl Remote {
    pub fn start() -> Self {
        let requests = Arc::new(Mutex::new(Vec::new()));
        let seen = Arc::clone(&requests);
        let answer = async move |method: Method, uri: Uri, headers: HeaderMap, body: String| {
            let reply_headers: HeaderMap = headers
                .iter()
                .filter_map(|(name, value)| {
                    Some((name.as_str().strip_prefix("x-reply-")?.parse().ok()?, value.clone()))
                })
                .collect();
            let headers: Value =
                headers.iter().map(|(name, value)| (name.as_str(), value.to_str().unwrap())).collect();
            let request = json!({ "method": method.as_str(), "uri": uri.to_string(), "headers": headers, "body": body });
            seen.lock().unwrap().push(request.clone());
            let is_first = seen.lock().unwrap().len() == 1;
            match uri.path() {
                "/slow" if is_first => std::future::pending().await,
                "/redirect" => Redirect::to(uri.query().unwrap()).into_response(),
                "/huge" => "x".repeat(11 << 20).into_response(),
                path if let Some(ms) = path.strip_prefix("/delay/") => {
                    tokio::time::sleep(Duration::from_millis(ms.parse().unwrap())).await;
                    StatusCode::OK.into_response()
                }
                path if let Some(length) = path.strip_prefix("/stream/") => {
                    static FILLER: LazyLock<String> = LazyLock::new(|| "x".repeat(11 << 20));
                    let body = Body::from(&FILLER[..length.parse().unwrap()]);
                    Body::from_stream(body.into_data_stream()).into_response()
                }
                path => {
                    let status =
                        path.strip_prefix("/status/").map_or(StatusCode::OK, |code| code.parse().unwrap());
                    (status, reply_headers, [("x-request-id", "r1")], request.to_string()).into_response()
                }
            }
        };
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        runtime.spawn(axum::serve(listener, Router::new().fallback(answer)).into_future());
        Self { url, requests, _runtime: runtime }
    }

    pub fn get(&self, path: &str, more: Value) -> Value {
        get(&format!("{}{path}", self.url), more)
    }

    /// The `Idempotency-Key` of each request.
    pub fn list_keys(&self) -> Vec<String> {
        self.requests()
            .iter()
            .map(|request| text(&request["headers"]["idempotency-key"]).to_owned())
            .collect()
    }

    pub fn requests(&self) -> Vec<Value> {
        self.requests.lock().unwrap().clone()
    }
}

fn get(uri: &str, more: Value) -> Value {
    step("HTTP", "h", json!({ "http_request": with(json!({ "uri": uri, "method": "get" }), more) }))
}

fn call(server: &Api, task: Value) -> Value {
    server.ended(&server.start_with(json!([task]), json!({ "q": "a&b=c d" }))).task("h").clone()
}

#[test]
fn the_request_is_sent_as_written_and_the_reply_is_the_output() {
    let (server, remote) = (Server::on_virtual_clock(), Remote::start());
    let more = json!({ "method": "POST", "headers": { "X-Number": 5, "X-None": null }, "body": { "q": "${workflow.input.q}" } });
    let task = call(&server, remote.get("/echo?q=${workflow.input.q}", more));
    let (response, request) = (&task["outputData"]["response"], &remote.requests()[0]);
    assert_eq!(
        [&response["statusCode"], &response["headers"]["X-Request-Id"], &response["body"]],
        [&json!(200), &json!(["r1"]), request]
    );
    assert_eq!([&request["uri"], &request["body"]], ["/echo?q=a%26b%3Dc%20d", r#"{"q":"a&b=c d"}"#]);
    let headers = ["x-number", "x-none", "content-type", "idempotency-key"]
        .map(|name| request["headers"][name].clone());
    assert_eq!(headers, [json!("5"), Value::Null, json!("application/json"), task["taskId"].clone()]);

    let form = json!({ "method": "POST", "contentType": "application/x-www-form-urlencoded", "body": { "q": "${workflow.input.q}" } });
    assert_eq!(
        call(&server, remote.get("/echo", form))["outputData"]["response"]["body"]["body"],
        "q=a%26b%3Dc+d"
    );
}

#[test]
fn a_bad_status_fails_the_task_but_keeps_the_response() {
    let (server, remote) = (Server::on_virtual_clock(), Remote::start());
    let task = call(&server, remote.get("/status/404", json!({})));
    assert_eq!(
        (&task["status"], &task["outputData"]["response"]["statusCode"]),
        (&json!("FAILED"), &json!(404))
    );
    mentions(&task["reasonForIncompletion"], &["Failed to invoke HTTP task due to: 404 Not Found"]);
    assert_eq!(
        call(&server, remote.get("/status/404", json!({ "acceptedStatusCodes": ["2xx", 404] })))["status"],
        "COMPLETED"
    );

    let id = server.start(json!([ruled(remote.get("/status/503", json!({})), json!({ "retryCount": 2 }))]));
    server.advance("1h");
    let run = server.run(&id);
    assert_eq!(
        (run.story().as_str(), &run["endTime"]),
        ("FAILED: h FAILED, h FAILED, h FAILED", &json!(START_MS + 120_000))
    );
}

#[test]
fn what_cannot_be_sent_or_read_fails_with_its_cause() {
    let (server, remote) = (Server::on_virtual_clock(), Remote::start());
    for (task, cause) in [
        (remote.get("/huge", json!({})), "10 MiB"),
        (remote.get("/echo", json!({ "headers": { "X-A": "1\r\nX-B: 2" } })), "line break"),
        (remote.get("/echo", json!({ "method": null })), "no `method`"),
        (get("ftp://localhost/file", json!({})), "http://"),
    ] {
        mentions(&call(&server, task)["reasonForIncompletion"], &[cause]);
    }
    assert_eq!(remote.requests().len(), 1);
    let silent = Remote::start();
    let slow = silent.get("/slow", json!({ "readTimeOut": 50 }));
    mentions(&call(&server, slow)["reasonForIncompletion"], &["readTimeOut"]);
}

#[test]
fn the_servers_own_address_is_refused_by_number_by_name_and_after_a_redirect() {
    let (server, remote) = (Server::on_virtual_clock(), Remote::start());
    let own = format!("{}/health", server.url());
    for uri in [own.clone(), own.replace("127.0.0.1", "localhost"), format!("{}/redirect?{own}", remote.url)]
    {
        mentions(
            &call(&server, get(&uri, json!({})))["reasonForIncompletion"],
            &["this server's own address", "--http-allow"],
        );
    }
    let allowing = Server::with(&["--http-allow", "127.0.0.0/8"]);
    let task = call(&allowing, get(&format!("{}/health", allowing.url()), json!({})));
    assert_eq!(task["outputData"]["response"]["body"], json!({ "healthy": true }));
}

#[test]
fn credentials_do_not_follow_a_redirect_to_another_origin() {
    let (server, remote, other) = (Server::on_virtual_clock(), Remote::start(), Remote::start());
    let key_after = |target: &Remote| {
        let task = call(
            &server,
            remote.get(&format!("/redirect?{}/echo", target.url), json!({ "headers": { "X-Api-Key": "k" } })),
        );
        assert_eq!(task["status"], "COMPLETED");
        task["outputData"]["response"]["body"]["headers"]["x-api-key"].clone()
    };
    assert_eq!([key_after(&remote), key_after(&other)], [json!("k"), Value::Null]);
}

#[test]
fn a_call_cut_short_by_a_crash_is_repeated_with_the_same_key() {
    let (mut server, remote) = (Server::on_virtual_clock(), Remote::start());
    let id = server.start(json!([remote.get("/slow", json!({ "readTimeOut": 600_000 }))]));
    eventually(|| remote.requests().pop());
    server.crash_and_restart();
    server.advance("5s");
    let run = server.run(&id);
    assert_eq!(run.story(), "COMPLETED: h COMPLETED");
    assert_eq!(remote.list_keys(), [text(&run.task("h")["taskId"]); 2]);
}

#[test]
fn a_call_that_outlasts_its_lease_is_made_once() {
    let (server, remote) = (Server::with(&[]), Remote::start());
    let task = call(&server, remote.get("/slow", json!({ "readTimeOut": 5000 })));
    assert_eq!((&task["status"], remote.requests().len()), (&json!("FAILED"), 1));
}

#[test]
fn async_complete_leaves_the_task_open_after_the_call() {
    let (server, remote) = (Server::on_virtual_clock(), Remote::start());
    let id = server.start(json!([with(
        ruled(remote.get("/echo", json!({})), json!({})),
        json!({ "asyncComplete": true })
    )]));
    server.advance("1w");
    assert_eq!(server.run(&id).story(), "RUNNING: h IN_PROGRESS");
    server.update(&id, "h", "COMPLETED", json!({ "later": 1 })).ok();
    let output = &server.run(&id)["output"];
    assert_eq!([&output["later"], &output["response"]["statusCode"]], [1, 200]);
}

#[test]
fn http_poll_is_parked_between_polls_until_its_condition_holds() {
    let (mut server, remote) = (Server::on_virtual_clock(), Remote::start());
    let poll = |settings| with(remote.get("/job", settings), json!({ "type": "HTTP_POLL" }));
    let third = "$.output.response.body.headers['idempotency-key'].endsWith('-3') && $.h.input.http_request.method === 'get'";
    let id = server.start(json!([poll(json!({ "terminationCondition": third, "pollingInterval": "100", "pollingStrategy": "LINEAR_BACKOFF" }))]));
    server.advance("150s");
    server.crash_and_restart();
    server.advance("1h");
    let run = server.run(&id);
    assert_eq!(
        (run.story().as_str(), &run["endTime"], remote.requests().len()),
        ("COMPLETED: h COMPLETED", &json!(START_MS + 300_000), 3)
    );

    let ids =
        [json!({ "terminationCondition": "-1" }), json!({ "terminationCondition": "0", "maxPollCount": 2 })]
            .map(|it| server.start(json!([poll(it)])));
    server.advance("1h");
    mentions(&server.run(&ids[0])["reasonForIncompletion"], &["gave -1"]);
    mentions(&server.run(&ids[1])["reasonForIncompletion"], &["not met in 2 polls"]);
}

#[test]
fn values_are_escaped_in_every_form_of_request() {
    let (server, remote) = (Server::on_virtual_clock(), Remote::start());
    let request = json!({
        "uri": format!("{}/users/${{workflow.input.id}}/profile", remote.url), "method": "POST", "terminationCondition": "true",
        "contentType": "application/x-www-form-urlencoded", "body": "user=${workflow.input.user}",
    });
    let branches = json!({ "forkTaskType": "HTTP", "forkTaskInputs": [request] });
    let definition = json!([
        step("HTTP", "nested", json!({ "http_request": request })),
        step("HTTP", "flat", request.clone()),
        step("HTTP_POLL", "poll", json!({ "http_request": request })),
        ruled(step("HTTP", "template", json!({})), json!({ "inputTemplate": { "http_request": request } })),
        step("FORK_JOIN_DYNAMIC", "fork", branches),
        join(&[]),
    ]);
    let id = server.start_with(definition, json!({ "id": "../admin/keys?all=1#", "user": "ada+r&d" }));
    assert_eq!(server.ended(&id)["status"], "COMPLETED");
    let requests = json!(remote.requests());
    assert_eq!(each(&requests, "uri"), json!(vec!["/users/..%2Fadmin%2Fkeys%3Fall%3D1%23/profile"; 5]));
    assert_eq!(each(&requests, "body"), json!(vec!["user=ada%2Br%26d"; 5]));
}

#[test]
fn a_missing_or_unsafe_value_in_the_uri_fails_the_task_before_any_call() {
    let (server, remote) = (Server::on_virtual_clock(), Remote::start());
    for (task, expression) in [
        (remote.get("/${workflow.env.PREFIX}/x", json!({})), "${workflow.env.PREFIX}"),
        (get("${workflow.input.url}", json!({})), "${workflow.input.url}"),
        (remote.get("/files/${workflow.input.path}", json!({})), "${workflow.input.path}"),
    ] {
        let run = server.ended(&server.start_with(json!([task]), json!({ "path": "%2e%2e/admin" })));
        assert_eq!(run.story(), "FAILED: h FAILED");
        mentions(&run["reasonForIncompletion"], &[expression]);
    }
    assert!(remote.requests().is_empty());
}

#[test]
fn a_post_fails_on_301_and_follows_302_and_303() {
    let (server, remote) = (Server::on_virtual_clock(), Remote::start());
    let post = |status: u16| {
        let request =
            json!({ "method": "POST", "body": "order", "headers": { "X-Reply-Location": "/moved" } });
        call(&server, remote.get(&format!("/status/{status}"), request))
    };
    mentions(&post(301)["reasonForIncompletion"], &["301", &format!("{}/moved", remote.url)]);
    assert_eq!(remote.requests().len(), 1);
    for (status, method) in [(302, "GET"), (303, "GET"), (307, "POST"), (308, "POST")] {
        assert_eq!(post(status)["outputData"]["response"]["body"]["method"], method);
    }
}

#[test]
fn all_attempts_of_a_step_share_a_key_and_wait_the_default_delay() {
    let (server, remote) = (Server::on_virtual_clock(), Remote::start());
    let task = optional(with(remote.get("/status/503", json!({})), json!({ "retryCount": 2 })));
    let id = server.start(json!([repeat(2, json!([task]))]));
    server.advance("1h");
    let run = server.run(&id);
    assert_eq!(run["endTime"], START_MS + 4 * 60_000);
    let [first_pass, second_pass] = [1, 4].map(|index| text(&run.tasks()[index]["taskId"]));
    assert_eq!(remote.list_keys(), [[first_pass; 3], [second_pass; 3]].concat());

    server.post(&format!("/workflow/{id}/rerun"), json!({ "reRunFromTaskId": second_pass })).ok();
    server.advance("1h");
    assert_eq!(remote.list_keys()[6..], vec![format!("{second_pass}-rerun-1"); 3]);
}

#[test]
fn a_retried_poll_repeats_only_the_key_of_a_failed_call() {
    let server = Server::on_virtual_clock();
    for (path, expected) in [("/status/503", ["-1", "-1"]), ("/status/200", ["-1", "-2"])] {
        let remote = Remote::start();
        let task = remote.get(path, json!({ "terminationCondition": "-1" }));
        let id = server.start(json!([with(task, json!({ "type": "HTTP_POLL", "retryCount": 1 }))]));
        server.advance("1h");
        let first_id = text(&server.run(&id).tasks()[0]["taskId"]).to_owned();
        assert_eq!(remote.list_keys(), expected.map(|suffix| format!("{first_id}{suffix}")));
    }
}

#[test]
fn retry_after_extends_the_retry_delay_up_to_a_cap() {
    let (server, remote) = (Server::on_virtual_clock(), Remote::start());
    let cases = [
        ("600", 0, 600),
        ("Mon, 04 Jan 2027 09:20:00 GMT", 0, 1200),
        ("5", 0, 60),
        ("soon", 0, 60),
        ("99999999999999999999999", 0, 86_400),
        ("600", 90, 90),
    ];
    let ids = cases.map(|(header, max_delay_s, _)| {
        let task = remote.get("/status/429", json!({ "headers": { "X-Reply-Retry-After": header } }));
        server.start(json!([ruled(task, json!({ "retryCount": 1, "maxRetryDelaySeconds": max_delay_s }))]))
    });
    server.advance("2d");
    for (id, (header, _, expected_s)) in ids.iter().zip(cases) {
        assert_eq!(server.run(id)["endTime"], START_MS + expected_s * 1000, "{header}");
    }
}
