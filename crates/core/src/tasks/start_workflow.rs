//! START_WORKFLOW: starts an independent run, and completes with its id.

use super::TaskType;
use crate::decide::{Halt, Turn};
use crate::definition::Draft;
use crate::json::{self, Value};
use crate::{Json, Message, Purpose, Seq};

#[derive(Debug)]
struct StartWorkflow;

task_type!("START_WORKFLOW", Call, compile);

fn compile(_: &mut Draft<'_, '_>) -> Box<dyn TaskType> {
    Box::new(StartWorkflow)
}

impl TaskType for StartWorkflow {
    fn begin(&self, turn: &mut Turn<'_>, seq: Seq) -> Result<(), Halt> {
        let request = json::given(turn.task(seq).input.object(), "startWorkflow").and_then(Value::as_object);
        let request = request.ok_or_else(|| {
            Halt::failed("The input `startWorkflow` must be an object with the workflow's `name`")
        })?;
        turn.send(Message::Start(Json::unlimited(request), Purpose::StartWorkflow(seq)));
        Ok(())
    }
}
