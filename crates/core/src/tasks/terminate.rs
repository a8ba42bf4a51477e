//! TERMINATE: ends the run, from any branch.

use super::TaskType;
use crate::decide::{Halt, Turn};
use crate::definition::Draft;
use crate::json::{self, Map, Value};
use crate::{Json, RunStatus, Seq};

#[derive(Debug)]
struct Terminate(RunStatus);

task_type!("TERMINATE", Control, compile);

fn compile(draft: &mut Draft<'_, '_>) -> Box<dyn TaskType> {
    let written = json::given(&draft.inputs, "terminationStatus").map(json::to_text).unwrap_or_default();
    let statuses = [RunStatus::Completed, RunStatus::Failed, RunStatus::Terminated];
    let status = statuses.into_iter().find(|status| status.name().eq_ignore_ascii_case(written.trim()));
    if status.is_none() {
        draft.refuse_input(
            "terminationStatus",
            "terminationStatus must be typed as COMPLETED, FAILED or TERMINATED",
        );
    }
    if draft.optional {
        draft.fields.refuse("optional", "A TERMINATE task cannot be optional");
    }
    Box::new(Terminate(status.unwrap_or(RunStatus::Failed)))
}

impl TaskType for Terminate {
    fn begin(&self, turn: &mut Turn<'_>, seq: Seq) -> Result<(), Halt> {
        let input = turn.task(seq).input.object();
        let output = match json::given(input, "workflowOutput") {
            None => Json::default(),
            Some(Value::Object(output)) => Json::new(output)?,
            Some(other) => Json::new(&Map::from_iter([("output".to_owned(), other.clone())]))?,
        };
        let reason = json::given(input, "terminationReason").map_or_else(
            || format!("Workflow is {} by TERMINATE task: {}", self.0.name(), turn.run.task_id(seq)),
            |reason| json::to_text(reason).into_owned(),
        );
        turn.set_output(seq, output.clone());
        turn.complete(seq);
        Ok(turn.end(self.0, Some(reason), Some(output))?)
    }

    /// Even if an operator sets the other branches going again, this one ends here.
    fn go_on(&self, _: &mut Turn<'_>, _: Seq) {}
}
