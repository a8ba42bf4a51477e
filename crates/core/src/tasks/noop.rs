//! NOOP: completes at once.

use super::TaskType;
use crate::Seq;
use crate::decide::{Halt, Turn};
use crate::definition::Draft;

#[derive(Debug)]
struct Noop;

task_type!("NOOP", Control, compile);

fn compile(_: &mut Draft<'_, '_>) -> Box<dyn TaskType> {
    Box::new(Noop)
}

impl TaskType for Noop {
    fn begin(&self, turn: &mut Turn<'_>, seq: Seq) -> Result<(), Halt> {
        turn.complete(seq);
        Ok(())
    }
}
