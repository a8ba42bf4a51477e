//! Runs that are large in one way or another.

use std::net::SocketAddr;

use serde_json::{Value, json};

/// A workflow's tasks, and its input.
pub type Shape = (Value, Value);

pub fn payload(kilobytes: usize) -> Shape {
    let rows = vec![json!({ "id": 1_234_567, "text": "x".repeat(76) }); kilobytes * 10];
    (json!([work(0, json!({ "rows": "${workflow.input.rows}" }))]), json!({ "rows": rows }))
}

pub fn steps_in_a_row(count: usize) -> Shape {
    ((0..count).map(|number| work(number, json!({}))).collect(), json!({}))
}

pub fn fork_of_steps(count: usize) -> Shape {
    fork("SIMPLE", vec![json!({ "a": 1 }); count])
}

pub fn fork_of_calls(count: usize, service: SocketAddr) -> Shape {
    fork("HTTP", vec![json!({ "uri": format!("http://{service}/"), "method": "GET" }); count])
}

/// Each ends at another moment, days from now.
pub fn fork_of_waits(count: usize) -> Shape {
    fork("WAIT", (0..count).map(|number| json!({ "duration": format!("1d {number}s") })).collect())
}

pub fn loop_of_waits(passes: usize) -> Shape {
    repeat(passes, &[task("wait", "WAIT", json!({ "duration": "1ms" }))])
}

/// Each pass publishes an event with a new key, and then waits for it.
pub fn loop_of_events(passes: usize) -> Shape {
    let key = "${loop.output.iteration}";
    let publish = with(task("publish", "EVENT", json!({ "key": key })), json!({ "sink": "conductor:tick" }));
    let wait = task("wait", "WAIT", json!({ "forEvent": { "name": "conductor:wide:tick", "key": key } }));
    repeat(passes, &[publish, wait])
}

pub fn loop_of_scripts(passes: usize) -> Shape {
    let script = json!({ "evaluatorType": "graaljs", "expression": "[1, 2].map(x => x * $.by)", "by": 3 });
    repeat(passes, &[task("script", "INLINE", script)])
}

pub fn loop_over_numbers(count: usize) -> Shape {
    for_each((0..count).collect(), task("note", "SET_VARIABLE", json!({ "last": "${loop.output.loopItem}" })))
}

pub fn loop_over_records(count: usize) -> Shape {
    let record = |number| json!({ "id": number, "mail": format!("customer{number}@example.com") });
    let inputs = json!({ "to": "${loop.output.loopItem.mail}", "text": "${workflow.input.text}" });
    for_each((0..count).map(record).collect(), work(0, inputs))
}

pub fn sub_workflows(depth: usize) -> Shape {
    let tasks = (0..depth).fold(json!([work(0, json!({}))]), |tasks, level| {
        let child = json!({ "name": format!("level{level}"), "tasks": tasks });
        let param = json!({ "name": child["name"], "workflowDefinition": child });
        json!([with(task("sub", "SUB_WORKFLOW", json!({})), json!({ "subWorkflowParam": param }))])
    });
    (tasks, json!({}))
}

fn fork(kind: &str, all: Vec<Value>) -> Shape {
    let inputs =
        json!({ "forkTaskName": "work", "forkTaskType": kind, "forkTaskInputs": "${workflow.input.all}" });
    (
        json!([task("fork", "FORK_JOIN_DYNAMIC", inputs), task("join", "JOIN", json!({}))]),
        json!({ "all": all }),
    )
}

fn repeat(passes: usize, body: &[Value]) -> Shape {
    let more = json!({ "loopCondition": format!("$.loop.iteration < {passes}"), "loopOver": body });
    (json!([with(task("loop", "DO_WHILE", json!({})), more)]), json!({}))
}

fn for_each(all: Value, body: Value) -> Shape {
    let more = json!({ "items": "${workflow.input.all}", "loopOver": [body] });
    (json!([with(task("loop", "DO_WHILE", json!({})), more)]), json!({ "text": "Hello", "all": all }))
}

fn work(number: usize, inputs: Value) -> Value {
    task(&format!("work{number}"), "SIMPLE", inputs)
}

fn task(reference: &str, kind: &str, inputs: Value) -> Value {
    json!({ "name": "work", "taskReferenceName": reference, "type": kind, "inputParameters": inputs })
}

fn with(mut task: Value, more: Value) -> Value {
    more.as_object().into_iter().flatten().for_each(|(key, value)| task[key] = value.clone());
    task
}
