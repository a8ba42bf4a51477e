//! Whether runs can affect each other, which decides the order of work after an outage.

use fermata_time::Moment;

use super::{Lane, Payload, Phase, Run, Task};
use crate::{Position, Seq};

impl Run {
    /// Whether its steps can send a message or publish an event.
    pub fn can_affect_other_runs(&self) -> bool {
        self.plan.is_errand || self.origin.parent.is_some() || self.plan.sends_messages
    }

    /// Whether an event or a sub-workflow can change what its timers lead to.
    pub fn can_be_affected_by_other_runs(&self) -> bool {
        self.plan.may_listen || self.plan.sends_messages
    }

    /// For the system run of an event, when that event was published.
    pub fn get_event_time(&self) -> Option<Moment> {
        let input = self.loaded(Payload::Input).filter(|_| self.plan.is_errand)?;
        Some(Position(input.value()["position"].as_i64()?).moment())
    }

    /// The open tasks whose waits were due before `moment`.
    pub fn list_waits_due_before(&self, moment: Moment) -> Vec<Seq> {
        self.open()
            .filter(|(_, slot)| slot.wake_at.is_some_and(|at| at < moment))
            .map(|(_, slot)| slot.seq)
            .collect()
    }

    /// Whether the engine has steps, scripts or messages left for it, or a call that no rate limit holds back.
    pub fn has_engine_work(&self) -> bool {
        let is_calling = |task: &Task| match task.phase {
            Phase::Queued(Lane::Calls, _) => self.gate_before(task.seq).is_none(),
            phase => phase == Phase::Claimed(Lane::Calls),
        };
        !self.is_settled() || self.tasks().any(is_calling)
    }
}
