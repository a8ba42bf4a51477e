//! SUB_WORKFLOW: starts a child run, and ends as that does. `decide::family` hears from the child.

use super::TaskType;
use crate::decide::{Halt, Turn};
use crate::definition::Draft;
use crate::expression::{Template, has_expression};
use crate::json::{Value, json};
use crate::{Json, Message, Purpose, Seq};

/// Each field of `subWorkflowParam`, its key in the task's input, and its key in a start request.
const KEYS: [(&str, &str, &str); 7] = [
    ("name", "subWorkflowName", "name"),
    ("version", "subWorkflowVersion", "version"),
    ("taskToDomain", "subWorkflowTaskToDomain", "taskToDomain"),
    ("workflowDefinition", "subWorkflowDefinition", "workflowDef"),
    ("priority", "priority", "priority"),
    ("idempotencyKey", "idempotencyKey", "idempotencyKey"),
    ("idempotencyStrategy", "idempotencyStrategy", "idempotencyStrategy"),
];

#[derive(Debug)]
struct SubWorkflow {
    parameters: Template,
    /// Its expressions are the child's own, so it is kept out of the template.
    embedded: Option<Value>,
}

task_type!("SUB_WORKFLOW", Call, compile);

fn compile(draft: &mut Draft<'_, '_>) -> Box<dyn TaskType> {
    let (highest_version, mut parameters, mut embedded) = (draft.library().highest_version, json!({}), None);
    if let Some(mut fields) = draft.fields.nested("subWorkflowParam") {
        let (name, is_embedded) = (fields.text("name"), fields.get("workflowDefinition").is_some());
        match (&name, highest_version) {
            _ if is_embedded => {}
            (None, _) => fields.refuse("name", "SubWorkflowParams name cannot be null or empty"),
            (Some(name), Some(highest_version))
                if fields.get("version").is_none() && !has_expression(name) =>
            {
                match highest_version(name) {
                    Some(version) => _ = fields.fill("version", version),
                    None => fields.refuse(
                        "name",
                        format!("No such workflow defined. name={name}; save it before starting its parent"),
                    ),
                }
            }
            _ => {}
        }
        KEYS.iter()
            .for_each(|(field, key, _)| parameters[key] = fields.get(field).cloned().unwrap_or_default());
        embedded = parameters["subWorkflowDefinition"]
            .is_object()
            .then(|| parameters["subWorkflowDefinition"].take());
    } else {
        draft.require("subWorkflowParam");
    }
    Box::new(SubWorkflow { parameters: draft.template(parameters), embedded })
}

impl TaskType for SubWorkflow {
    fn prepare(&self, turn: &mut Turn<'_>, seq: Seq, input: Json) -> Result<Json, Halt> {
        let mut wrapper = turn.resolve(&self.parameters, seq)?.0.value().clone();
        wrapper["workflowInput"] = input.value().clone();
        if let Some(embedded) = &self.embedded {
            wrapper["subWorkflowDefinition"] = embedded.clone();
        }
        Ok(Json::unlimited(&wrapper))
    }

    fn begin(&self, turn: &mut Turn<'_>, seq: Seq) -> Result<(), Halt> {
        let wrapper = turn.task(seq).input.value();
        let mut request = json!({ "input": wrapper["workflowInput"], "priority": turn.run.origin.priority });
        KEYS.iter()
            .filter(|(_, key, _)| !wrapper[key].is_null())
            .for_each(|(_, key, field)| request[field] = wrapper[key].clone());
        if crate::json::to_whole(&request["version"]) == Some(0) {
            request["version"] = Value::Null;
        }
        turn.send(Message::Start(Json::unlimited(&request), Purpose::SubWorkflow(seq)));
        Ok(())
    }
}
