//! JSON_JQ_TRANSFORM and LAMBDA.

use crate::harness::*;
use crate::steps::*;

fn jq(server: &Api, program: &str, input: Value) -> Value {
    let task =
        step("JSON_JQ_TRANSFORM", "jq", json!({ "queryExpression": program, "data": "${workflow.input}" }));
    server.ended(&server.start_with(json!([task]), input))["output"].clone()
}

#[test]
fn jq_gives_its_first_output_and_all_of_them() {
    let server = Server::on_virtual_clock();
    let orders = json!({ "orders": [{ "id": "a", "total": 2.5 }, { "id": "b", "total": 10 }] });
    assert_eq!(
        jq(&server, ".data.orders[].id", orders.clone()),
        json!({ "result": "a", "resultList": ["a", "b"] })
    );
    assert_eq!(
        jq(&server, "{sum: (.data.orders | map(.total) | add), tag: \"n\\(1 + 1)\"}", orders)["result"],
        json!({ "sum": 12.5, "tag": "n2" })
    );
    assert_eq!(jq(&server, "empty", json!({})), json!({ "result": null, "resultList": [] }));
}

#[test]
fn users_text_stays_text_in_jq() {
    let text = "\"), env, (\" \\(halt) # 😀\n";
    let program =
        "[${workflow.input.t}, \"${workflow.input.t}\", \"\\(${workflow.input.t})\"] # ${workflow.input.t}";
    assert_eq!(
        jq(&Server::on_virtual_clock(), program, json!({ "t": text }))["result"],
        json!([text, text, text])
    );
}

#[test]
fn jq_that_is_wrong_nosy_or_endless_fails_its_own_task() {
    let server = Server::on_virtual_clock();
    for (program, cause) in [
        (".data |", "not well formed"),
        ("1 + \"a\"", "cannot calculate"),
        ("env", "not defined: filter `env`"),
        ("$ENV", "not defined"),
        ("halt", "not defined"),
        ("[repeat(\"x\" * 100000)]", "64 MiB"),
        ("def f: 1 + f; f", "stack"),
        ("last(repeat(1))", "4 seconds"),
    ] {
        mentions(&jq(&server, program, json!({}))["error"], &[cause]);
    }
    assert_eq!(jq(&server, "6 * 7", json!({}))["result"], 42);
}

#[test]
fn a_lambda_is_a_function_body_with_javas_habits() {
    let server = Server::on_virtual_clock();
    let lambda = |body| {
        server.try_out(
            json!([step("LAMBDA", "l", json!({ "list": [4, 5], "scriptExpression": body }))]),
            json!({}),
        )
    };
    assert_eq!(
        lambda("return {first: $.list.get(0), count: $.list.size()} // done")["output"],
        json!({ "result": { "first": 4, "count": 2 } })
    );
    assert_eq!(lambda("return $.no.such").story(), "FAILED: l FAILED");
}

#[test]
fn java_s_length_is_understood_in_code_and_left_alone_in_text() {
    let server = Server::on_virtual_clock();
    let id = server.start(json!([inline("s", "'a.length()' + [1, 2].length()")]));
    assert_eq!(server.ended(&id)["output"]["result"], "a.length()2");
}

#[cfg(unix)]
#[test]
fn jq_outlasts_the_signals_that_stop_a_server() {
    use std::io::{BufRead, BufReader, Write};
    use std::process::Stdio;

    let mut child = fermata().arg("jq-process").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut answers = BufReader::new(child.stdout.take().unwrap()).lines();
    for signal in ["INT", "TERM", "0"] {
        writeln!(child.stdin.as_ref().unwrap(), "\". + 1\"\n1").unwrap();
        assert_eq!(answers.next().unwrap().unwrap(), "[2]");
        send_signal(child.id(), signal);
    }
    assert!(child.wait().unwrap().success());
}
