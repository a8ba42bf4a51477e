//! YIELD: ends a synchronous call as soon as it is reached, and waits for a signal.

use super::{TaskType, wait};
use crate::decide::{Halt, Turn};
use crate::definition::Draft;
use crate::{Seq, Task};

#[derive(Debug)]
struct Yield;

task_type!("YIELD", Waiting, compile);

fn compile(_: &mut Draft<'_, '_>) -> Box<dyn TaskType> {
    Box::new(Yield)
}

impl TaskType for Yield {
    fn takes_signals(&self) -> bool {
        true
    }

    fn blocks(&self, _: &Task) -> bool {
        true
    }

    fn begin(&self, turn: &mut Turn<'_>, seq: Seq) -> Result<(), Halt> {
        wait::park_until_updated(turn, seq)
    }
}
