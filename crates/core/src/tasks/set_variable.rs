//! SET_VARIABLE: each key of the input replaces that variable of the run.

use super::TaskType;
use crate::decide::{Halt, Turn};
use crate::definition::Draft;
use crate::limits::VARIABLES_BYTES;
use crate::run::Payload;
use crate::{Json, Seq};

#[derive(Debug)]
struct SetVariable;

task_type!("SET_VARIABLE", Instant, compile);

fn compile(_: &mut Draft<'_, '_>) -> Box<dyn TaskType> {
    Box::new(SetVariable)
}

impl TaskType for SetVariable {
    fn begin(&self, turn: &mut Turn<'_>, seq: Seq) -> Result<(), Halt> {
        let variables = turn.run.load_payload(Payload::Variables, turn.archive)?;
        let merged = merge_variables(&variables, &turn.task(seq).input).map_err(Halt::terminal)?;
        turn.run.set_payload(Payload::Variables, merged);
        turn.complete(seq);
        Ok(())
    }
}

pub(crate) fn merge_variables(variables: &Json, change: &Json) -> Result<Json, String> {
    variables.overlay(change).ok().filter(|merged| merged.size() <= VARIABLES_BYTES).ok_or_else(|| {
        let limit = VARIABLES_BYTES >> 10;
        format!("The run's variables would be larger than the limit of {limit} KiB; keep large data in a task's output")
    })
}
