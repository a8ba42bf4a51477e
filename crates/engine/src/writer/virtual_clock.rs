//! Moves a virtual clock from one deadline to the next, so that each is met at its own moment.

use std::collections::VecDeque;

use fermata_core::Error;
use fermata_time::Moment;

use crate::command::Reply;
use crate::{EngineError, Goal};

pub(super) struct VirtualClock {
    /// As of the last commit.
    now: Moment,
    goals: VecDeque<(Goal, Reply<Moment>)>,
}

impl Default for VirtualClock {
    fn default() -> Self {
        Self { now: Moment::MIN, goals: VecDeque::new() }
    }
}

impl VirtualClock {
    pub fn now(&self) -> Moment {
        self.now
    }

    pub fn set(&mut self, now: Moment) {
        self.now = now;
    }

    pub fn is_moving(&self) -> bool {
        !self.goals.is_empty()
    }

    pub fn add_goal(&mut self, goal: Goal, reply: Reply<Moment>) {
        self.goals.push_back((goal, reply));
    }

    /// Where to move next. Asked only when all that is due now has been done.
    pub fn step(&mut self, earliest_timer: Option<Moment>) -> Option<Moment> {
        loop {
            let (goal, reply) = self.goals.pop_front()?;
            let target = match goal {
                Goal::By(duration) => self.now + duration,
                Goal::To(target) => target,
            };
            if target > self.now {
                self.goals.push_front((Goal::To(target), reply));
                return Some(target.min(earliest_timer.unwrap_or(target)));
            }
            let backwards = || {
                Error::invalid(
                    "to",
                    format!("{target} is past; the clock shows {} and only moves forward", self.now),
                )
            };
            _ = reply.send(if target == self.now { Ok(target) } else { Err(backwards().into()) });
        }
    }

    pub fn give_up(&mut self, error: &EngineError) {
        self.goals.drain(..).for_each(|(_, reply)| _ = reply.send(Err(error.clone())));
    }
}
