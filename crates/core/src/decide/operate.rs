//! Skipping a task, calling tasks back, and removing a run.

use fermata_time::{Moment, excerpt};

use super::Turn;
use crate::run::{Flags, Phase};
use crate::tasks::Nature;
use crate::{Error, Json, RunStatus, Task, TaskStatus, Unreadable};

impl Turn<'_> {
    pub(super) fn skip(&mut self, reference: &str, input: Json, output: Json) -> Result<(), Error> {
        let refuse = |cause: &str| Error::Conflict(format!("Cannot skip {}: {cause}", excerpt(reference)));
        let node = self
            .plan
            .find(reference)
            .ok_or_else(|| Error::NotFound(format!("The workflow has no task {}", excerpt(reference))))?;
        let outer = self.plan.node(node).enclosing_loop;
        if self.run.status() != RunStatus::Running {
            return Err(refuse(&format!("the workflow is {}, not RUNNING", self.run.status().name())));
        } else if let Some(outer) = outer.map(|outer| self.run.slot(outer))
            && !(outer.is_open() && self.load(outer.seq)?.phase == Phase::Resting)
        {
            return Err(refuse("it is in a loop that is not running a pass"));
        } else if self.is_current(node)? {
            return Err(refuse("it has already been scheduled"));
        }
        let task = Task { node, passes: self.passes_in(outer)?, input, output, ..Task::default() };
        let seq = self.add(task);
        self.set_phase(seq, TaskStatus::Skipped, Phase::SkippedAhead);
        Ok(())
    }

    pub(super) fn remove(&mut self, must_have_ended: bool) -> Result<(), Error> {
        if !self.run.status().is_terminal() {
            if must_have_ended {
                let status = self.run.status().name();
                return Err(Error::invalid(
                    "archiveWorkflow",
                    format!("the workflow is {status}; terminate it first, or pass false"),
                ));
            }
            self.terminate(Some("The workflow was removed".to_owned()), false)?;
        }
        Ok(self.mark_removed()?)
    }

    /// The run may have been retried since it was found to be old.
    pub(super) fn expire(&mut self, before: Moment) -> Result<(), Error> {
        match self.run.ended_at() {
            Some(ended_at) if ended_at < before => Ok(self.mark_removed()?),
            _ => Err(Error::Conflict("The run is not past its retention".to_owned())),
        }
    }

    pub(super) fn mark_removed(&mut self) -> Result<(), Unreadable> {
        self.drop_tasks_after(0)?;
        self.run.drop_heard(self.archive)?;
        self.run.record.flags.insert(Flags::REMOVED);
        self.touch();
        Ok(())
    }

    pub(super) fn reset_callbacks(&mut self) -> Result<(), Error> {
        self.require_open("reset the callbacks of")?;
        for seq in self.load_open()? {
            if matches!(self.task(seq).phase, Phase::Delayed(_)) && self.node_of(seq).nature == Nature::Worker
            {
                self.edit(seq, |task| task.callback_after_s = None);
                self.begin_now(seq)?;
            }
        }
        Ok(())
    }
}
