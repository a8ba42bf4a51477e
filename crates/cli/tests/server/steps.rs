//! Tasks of definitions, briefly.

use crate::harness::*;

pub fn step(task_type: &str, reference: &str, inputs: Value) -> Value {
    json!({ "name": reference, "taskReferenceName": reference, "type": task_type, "inputParameters": inputs })
}

pub fn wait(reference: &str, duration: &str) -> Value {
    step("WAIT", reference, json!({ "duration": duration }))
}

pub fn wait_until(reference: &str, until: &str) -> Value {
    step("WAIT", reference, json!({ "until": until }))
}

pub fn wait_for_signal(reference: &str) -> Value {
    step("WAIT", reference, json!({}))
}

pub fn noop(reference: &str) -> Value {
    step("NOOP", reference, json!({}))
}

pub fn worker(reference: &str) -> Value {
    step("SIMPLE", reference, json!({}))
}

pub fn inline(reference: &str, script: &str) -> Value {
    step("INLINE", reference, json!({ "evaluatorType": "graaljs", "expression": script }))
}

/// `task`, with a task definition of its own.
pub fn ruled(task: Value, task_def: Value) -> Value {
    with(task, json!({ "taskDefinition": task_def }))
}

pub fn optional(task: Value) -> Value {
    with(task, json!({ "optional": true }))
}

pub fn fork(branches: Value) -> Value {
    with(step("FORK_JOIN", "fork", json!({})), json!({ "forkTasks": branches }))
}

pub fn join(references: &[&str]) -> Value {
    with(step("JOIN", "join", json!({})), json!({ "joinOn": references }))
}

pub fn do_while(condition: &str, inputs: Value, body: Value) -> Value {
    with(step("DO_WHILE", "loop", inputs), json!({ "loopCondition": condition, "loopOver": body }))
}

pub fn repeat(times: u32, body: Value) -> Value {
    do_while(&format!("$.loop['iteration'] < {times}"), json!({}), body)
}

pub fn switch(value: &str, cases: Value) -> Value {
    let choice = json!({ "evaluatorType": "value-param", "expression": "value", "decisionCases": cases });
    with(step("SWITCH", "switch", json!({ "value": value })), choice)
}

pub fn sub_workflow(reference: &str, name: &str, inputs: Value) -> Value {
    with(step("SUB_WORKFLOW", reference, inputs), json!({ "subWorkflowParam": { "name": name } }))
}

/// A worker's task that is not retried.
pub fn once(reference: &str) -> Value {
    with(worker(reference), json!({ "retryCount": 0 }))
}
