//! The errand of one firing of a schedule: waits for its moment, then has the engine fire it.

use fermata_time::Moment;

use super::TaskType;
use crate::decide::{Halt, Turn};
use crate::definition::Draft;
use crate::run::{Payload, Phase};
use crate::{Message, Seq, TaskStatus};

#[derive(Debug)]
struct FireSchedule;

task_type!(super::FIRE_SCHEDULE, Instant, compile);

fn compile(_: &mut Draft<'_, '_>) -> Box<dyn TaskType> {
    Box::new(FireSchedule)
}

impl TaskType for FireSchedule {
    fn begin(&self, turn: &mut Turn<'_>, seq: Seq) -> Result<(), Halt> {
        let input = turn.run.load_payload(Payload::Input, turn.archive)?;
        let at = Moment::from_epoch_ms(input.value()["at"].as_i64().unwrap_or_default());
        let [schedule, generation] =
            ["schedule", "generation"].map(|key| input.value()[key].as_str().unwrap_or_default().to_owned());
        if at > turn.now {
            turn.set_phase(seq, TaskStatus::Scheduled, Phase::Delayed(at));
        } else {
            turn.send(Message::Fire { schedule, generation, at });
        }
        Ok(())
    }
}
