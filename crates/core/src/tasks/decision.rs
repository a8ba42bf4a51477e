//! DECISION: the older form of SWITCH.

use super::TaskType;
use super::switch::{Case, Form, Switch};
use crate::definition::Draft;

task_type!("DECISION", Control, compile);

fn compile(draft: &mut Draft<'_, '_>) -> Box<dyn TaskType> {
    let case = match draft.fields.text("caseExpression") {
        Some(script) => Case::script(draft, "caseExpression", script),
        None => Case::Input(draft.required_text("caseValueParam")),
    };
    Switch::compile(draft, Form::Decision, case)
}
