//! Whether a definition that a run starts was written by its author, or came from data.
//!
//! A definition can send any secret anywhere, so only one that an admin wrote may use secrets. The test compares the
//! definition with the author's text, rather than tracking the paths that data can take. A new path is then untrusted
//! by default.

use crate::expression::unescape_literal;
use crate::json::Value;
use crate::run::owner;
use crate::{Purpose, Run};

impl Run {
    /// Whether the author of this run's definition wrote all of `definition` in the task that `purpose` names.
    pub(crate) fn is_authored(&self, definition: &Value, purpose: &Purpose) -> bool {
        let (Purpose::SubWorkflow(seq) | Purpose::StartWorkflow(seq)) = purpose else {
            // A handler's `workflowDef` is copied from the handler without being resolved against the event.
            return matches!(purpose, Purpose::Handler(_));
        };
        let Some(task) = self.task(*seq).filter(|_| !self.origin.is_definition_from_data) else {
            return false;
        };
        // The node of a dynamic fork's branch is data. The fork's own node is the author's.
        let node = self.plan.node(owner(task.node));
        let source = node.source.value();
        definition.is_object() && source["subWorkflowParam"]["workflowDefinition"] == *definition
            || contains_literal(&source["inputParameters"], definition)
            || contains_literal(node.task_def.input_template.value(), definition)
    }
}

/// Whether some part of `template` has no expression and resolves to `value`.
fn contains_literal(template: &Value, value: &Value) -> bool {
    is_literal_of(template, value)
        || match template {
            Value::Array(items) => items.iter().any(|item| contains_literal(item, value)),
            Value::Object(map) => map.values().any(|item| contains_literal(item, value)),
            _ => false,
        }
}

fn is_literal_of(template: &Value, value: &Value) -> bool {
    match (template, value) {
        (Value::String(written), Value::String(text)) => unescape_literal(written).as_ref() == Some(text),
        (Value::Array(written), Value::Array(items)) => {
            written.len() == items.len()
                && written.iter().zip(items).all(|(left, right)| is_literal_of(left, right))
        }
        (Value::Object(written), Value::Object(map)) => {
            written.len() == map.len()
                && written
                    .iter()
                    .all(|(key, left)| map.get(key).is_some_and(|right| is_literal_of(left, right)))
        }
        _ => template == value,
    }
}
