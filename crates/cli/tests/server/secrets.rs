//! Secrets reach workers, calls and scripts, and nothing else.

use crate::harness::*;
use crate::http_task::Remote;
use crate::steps::*;

const KEY: &str = "s3cr3t&value";

fn server() -> Server {
    let mut command = fermata();
    command.envs([
        ("FERMATA_SECRET_API_KEY", KEY),
        ("FERMATA_SECRET_DB", r#"{"port": 5432}"#),
        ("FERMATA_SECRET_LONGER", "s3cr3t&value-and-more"),
        ("FERMATA_SECRET_SHORT", "k3y5x"),
        ("FERMATA_SECRET_PIN", "48213"),
        ("FERMATA_SECRET_QUOTED", "sk_live_abc-\"d/e\\f"),
        ("OTHER", "visible"),
    ]);
    Server::on(Store::new(), command, &["--virtual-clock", START])
}

#[test]
fn a_worker_gets_secrets_only_where_the_author_wrote_them() {
    let server = server();
    let inputs = json!({
        "a/b": [{ "both": "${workflow.input.text} ${workflow.secrets.API_KEY}:${workflow.secrets.api-key}" }],
        "port": "${workflow.secrets.DB.port}", "text": "${workflow.input.text}", "chosen": "${workflow.secrets.${workflow.input.name}}",
    });
    let trap = "${workflow.secrets.API_KEY}";
    let id = server.start_with(
        json!([ruled(step("SIMPLE", "a", inputs), json!({ "retryDelaySeconds": 0 }))]),
        json!({ "text": trap, "name": "API_KEY" }),
    );
    let filled = json!({ "a/b": [{ "both": format!("{trap} {KEY}:{KEY}") }], "port": 5432, "text": trap, "chosen": null });
    for status in ["FAILED", "COMPLETED"] {
        assert_eq!(server.work("a", status, json!({}))["inputData"], filled);
    }
    assert_eq!(server.run(&id).task("a")["inputData"]["port"], "${workflow.secrets.DB.port}");
}

#[test]
fn a_call_or_a_script_uses_a_secret_and_cannot_bring_it_into_the_store() {
    let (server, remote) = (server(), Remote::start());
    let call = remote.get(
        "/status/500?key=${workflow.secrets.API_KEY}",
        json!({ "headers": { "Authorization": "Bearer ${workflow.secrets.API_KEY}" } }),
    );
    let script = inline("i", "['${workflow.secrets.API_KEY}'.length, ${workflow.secrets.API_KEY}]");
    let run = server.ended(&server.start(json!([script, call])));
    let request = &remote.requests()[0];
    assert_eq!(
        [&request["uri"], &request["headers"]["authorization"]],
        ["/status/500?key=s3cr3t%26value", &format!("Bearer {KEY}")]
    );
    assert_eq!(run.task("i")["outputData"], json!({ "result": [KEY.len(), "***"] }));
    assert!(!run.0.to_string().contains("s3cr3t"));
}

#[test]
fn a_secret_that_is_missing_or_would_be_stored_fails_the_task() {
    let server = server();
    for (task_type, name, cause) in [
        ("SIMPLE", "OTHER", "FERMATA_SECRET_OTHER"),
        ("SET_VARIABLE", "API_KEY", "would have to store a secret"),
    ] {
        let run = server.try_out(
            json!([step(task_type, "a", json!({ "key": format!("${{workflow.secrets.{name}}}") }))]),
            json!({}),
        );
        mentions(&run["reasonForIncompletion"], &[cause]);
    }
}

#[test]
fn a_secret_that_begins_with_another_is_hidden_whole() {
    let server = server();
    let id =
        server.start(json!([inline("s", "['${workflow.secrets.API_KEY}', '${workflow.secrets.LONGER}']")]));
    assert_eq!(server.ended(&id)["output"]["result"], json!(["***", "***"]));
}

#[test]
fn a_secret_is_escaped_for_its_position_and_redacted_in_every_spelling() {
    let (server, remote) = (server(), Remote::start());
    let body = r#"{"key": "${workflow.secrets.QUOTED}", "pin": ${workflow.secrets.PIN}}"#;
    let call = remote.get(
        "/${workflow.secrets.QUOTED}/${workflow.secrets.SHORT}",
        json!({ "method": "POST", "body": body }),
    );
    let inputs = json!({ "pin": "${workflow.secrets.PIN}", "key": "${workflow.secrets.QUOTED}" });
    let script = |reference, source: &str| {
        optional(step("INLINE", reference, with(inputs.clone(), json!({ "expression": source }))))
    };
    let query = json!({ "queryExpression": ".key | fromjson" });
    let run = server.ended(&server.start(json!([
        call,
        script("echo", "[Number($.pin), JSON.stringify($.key), encodeURIComponent($.key), 48214]"),
        script("parse", "JSON.parse($.key)"),
        script("cut", "throw 'x'.repeat(490) + $.key"),
        optional(step("JSON_JQ_TRANSFORM", "jq", with(inputs.clone(), query))),
    ])));
    let request = &remote.requests()[0];
    assert_eq!(request["uri"], "/sk_live_abc-%22d%2Fe%5Cf/k3y5x");
    assert_eq!(request["body"], r#"{"key": "sk_live_abc-\"d/e\\f", "pin": 48213}"#);
    let echo = &run.task("h")["outputData"]["response"]["body"];
    assert_eq!([&echo["uri"], &echo["body"]], ["/***/***", r#"{"key": "***", "pin": ***}"#]);
    assert_eq!(run.task("echo")["outputData"]["result"], json!(["***", "\"***\"", "***", 48214]));
    assert!(!run.0.to_string().contains("sk_l"), "{}", run.0);
}

#[test]
fn a_secret_is_redacted_from_what_a_worker_reports() {
    let server = server();
    let id = server.start(json!([with(
        once("a"),
        json!({ "inputParameters": { "key": "${workflow.secrets.API_KEY}" } })
    )]));
    let task = server.poll("a").unwrap();
    let log_path = format!("/tasks/{}/log", text(&task["taskId"]));
    Reply::to(server.request("POST", &log_path).body(format!("using {KEY}"))).ok();
    let result = json!({
        "outputData": { "sent": KEY }, "reasonForIncompletion": format!("401 for {KEY}"), "logs": [{ "log": "?k=s3cr3t%26value" }],
    });
    server.report(&task, "FAILED", result).ok();
    let run = server.run(&id);
    assert_eq!(
        [&run.task("a")["outputData"]["sent"], &run.task("a")["reasonForIncompletion"]],
        ["***", "401 for ***"]
    );
    assert_eq!(each(&server.get(&log_path).ok(), "log"), json!(["using ***", "?k=***"]));
}

#[test]
fn a_body_with_a_secret_does_not_follow_a_redirect_to_another_origin() {
    let (server, remote, other) = (server(), Remote::start(), Remote::start());
    let send = |method: &str, status: u16, target: &Remote, body: Value| {
        let headers = json!({ "X-Reply-Location": format!("{}/moved", target.url), "User-Agent": "${workflow.secrets.API_KEY}" });
        let task = remote
            .get(&format!("/status/{status}"), json!({ "method": method, "headers": headers, "body": body }));
        server.ended(&server.start(json!([task])))
    };
    let secret_body = json!({ "key": "${workflow.secrets.API_KEY}" });
    for (method, status) in [("POST", 307), ("POST", 308), ("PUT", 301), ("PUT", 302)] {
        let run = send(method, status, &other, secret_body.clone());
        mentions(&run["reasonForIncompletion"], &["secret", &other.url]);
    }
    assert!(other.requests().is_empty());
    for run in [
        send("POST", 307, &remote, secret_body.clone()),
        send("POST", 303, &other, secret_body),
        send("POST", 307, &other, json!("public")),
    ] {
        assert_eq!(run["status"], "COMPLETED");
    }
    assert!(!json!(other.requests()).to_string().contains("s3cr3t"));
}

/// A definition whose only task needs a secret, with `prefix` in place of `${`.
fn build_child(prefix: &str) -> Value {
    let script = format!("'{prefix}workflow.secrets.API_KEY}}'.length");
    json!({ "name": "child", "tasks": [inline("use", &script)] })
}

fn embed_child(definition: Value) -> Value {
    with(
        step("SUB_WORKFLOW", "sub", json!({})),
        json!({ "subWorkflowParam": { "name": "child", "workflowDefinition": definition } }),
    )
}

fn start_child(definition: Value) -> Value {
    step("START_WORKFLOW", "start", json!({ "startWorkflow": { "workflowDef": definition } }))
}

fn fork_tasks(tasks: Value) -> Value {
    let names = json!({ "dynamicForkTasksParam": "tasks", "dynamicForkTasksInputParamName": "inputs" });
    json!([
        with(step("FORK_JOIN_DYNAMIC", "fork", json!({ "tasks": tasks, "inputs": {} })), names),
        join(&[])
    ])
}

/// Starts a run, and returns the id of its innermost descendant.
fn start_family(server: &Server, definition: Value, input: Value) -> String {
    let mut id = server.start_with(definition, input);
    server.settle();
    loop {
        let run = server.run(&id);
        let outputs =
            run.tasks().iter().flat_map(|task| [&task["subWorkflowId"], &task["outputData"]["workflowId"]]);
        match outputs.filter_map(Value::as_str).next() {
            Some(child) => id = child.to_owned(),
            None => return id,
        }
    }
}

#[test]
fn a_definition_from_data_gets_no_secrets() {
    let (mut server, child, from_input) = (server(), build_child("${"), json!("${workflow.input.it}"));
    let nested = json!({ "name": "middle", "tasks": [embed_child(child.clone())] });
    let partly_data = json!({ "name": "child", "tasks": [inline("use", "${workflow.input.it}")] });
    let ids = [
        (json!([embed_child(from_input.clone())]), child.clone()),
        (json!([start_child(from_input.clone())]), child.clone()),
        (
            json!([step("START_WORKFLOW", "start", json!({ "startWorkflow": from_input }))]),
            json!({ "workflowDef": child }),
        ),
        (fork_tasks(from_input.clone()), json!([embed_child(child.clone())])),
        (json!([embed_child(from_input)]), nested),
        (json!([start_child(partly_data)]), json!("'${workflow.secrets.API_KEY}'.length")),
    ]
    .map(|(definition, value)| start_family(&server, definition, json!({ "it": value })));
    server.crash_and_restart();
    for id in ids {
        for operation in ["retry", "restart", "rerun"] {
            mentions(
                &server.run(&id)["reasonForIncompletion"],
                &["workflow.secrets.API_KEY", "came from data"],
            );
            assert!(server.post(&format!("/workflow/{id}/{operation}"), json!({})).status < 300);
            server.settle();
        }
        assert_eq!(server.run(&id)["status"], "FAILED");
    }
}

#[test]
fn a_definition_that_its_author_wrote_keeps_its_secrets() {
    let server = server();
    server.save(build_child("${")).ok();
    let by_name = json!({ "name": "middle", "tasks": [sub_workflow("sub", "child", json!({}))] });
    for definition in [
        json!([embed_child(build_child("${"))]),
        json!([start_child(build_child("$${"))]),
        fork_tasks(json!([embed_child(build_child("$${"))])),
        json!([embed_child(json!("${workflow.input.it}"))]),
    ] {
        let id = start_family(&server, definition, json!({ "it": by_name }));
        assert_eq!(server.run(&id)["output"]["result"], KEY.len());
    }
}

#[test]
fn a_handler_takes_its_definition_from_its_author_and_never_from_the_event() {
    let server = server();
    let mut child = build_child("${");
    child["description"] = json!("${it}");
    let action = json!({ "action": "start_workflow", "start_workflow": { "workflowDef": child } });
    server.post("/event", json!({ "name": "h", "event": "e", "active": true, "actions": [action] })).ok();
    server.post("/events", json!({ "name": "e", "payload": { "it": "from the event" } })).ok();
    server.settle();
    let run = server.run(text(&server.get("/workflow/search").ok()["results"][0]["workflowId"]));
    assert_eq!(run["workflowDefinition"]["description"], "${it}");
    assert_eq!(run["output"]["result"], KEY.len());
}
