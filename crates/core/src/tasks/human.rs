//! HUMAN: waits to be updated by its id or its reference. Signals pass it by, and synchronous calls hold on.

use super::{TaskType, wait};
use crate::Seq;
use crate::decide::{Halt, Turn};
use crate::definition::Draft;

#[derive(Debug)]
struct Human;

task_type!("HUMAN", Waiting, compile);

fn compile(_: &mut Draft<'_, '_>) -> Box<dyn TaskType> {
    Box::new(Human)
}

impl TaskType for Human {
    fn begin(&self, turn: &mut Turn<'_>, seq: Seq) -> Result<(), Halt> {
        wait::park_until_updated(turn, seq)
    }
}
