//! A definition as its author would write it.

use std::sync::LazyLock;

use super::{Library, Plan, TaskDefs};
use crate::json::{Value, json};

/// What saving makes of the least definition, which is to say each default.
static DEFAULTS: LazyLock<Value> = LazyLock::new(|| {
    let least =
        json!({ "name": "-", "tasks": [{ "name": "-", "taskReferenceName": "-", "taskDefinition": {} }] });
    let plan = Plan::compile(least, Library { task_defs: &TaskDefs::new(), highest_version: None }, None);
    plan.expect("the least definition compiles").definition.value().clone()
});

/// Leaves out what saving fills in again.
pub fn lean(mut definition: Value) -> Value {
    (definition["createTime"], definition["updateTime"]) = (json!(0), json!(0));
    lean_tasks(&mut definition["tasks"]);
    without_defaults(&mut definition, &DEFAULTS);
    definition
}

fn lean_tasks(tasks: &mut Value) {
    for task in tasks.as_array_mut().into_iter().flatten() {
        // The branches of a fork are a list of lists.
        lean_tasks(task);
        for (key, value) in task.as_object_mut().into_iter().flatten() {
            match key.as_str() {
                "defaultCase" | "loopOver" | "forkTasks" => lean_tasks(value),
                "decisionCases" => {
                    value.as_object_mut().into_iter().flatten().for_each(|(_, tasks)| lean_tasks(tasks))
                }
                "taskDefinition" => without_defaults(value, &DEFAULTS["tasks"][0]["taskDefinition"]),
                _ => {}
            }
        }
        without_defaults(task, &DEFAULTS["tasks"][0]);
    }
}

fn without_defaults(object: &mut Value, defaults: &Value) {
    let is_telling = |key: &str| {
        ["name", "version", "tasks", "taskReferenceName", "type", "taskDefinition"].contains(&key)
    };
    object
        .as_object_mut()
        .into_iter()
        .for_each(|fields| fields.retain(|key, value| is_telling(key) || *value != defaults[key]));
}
