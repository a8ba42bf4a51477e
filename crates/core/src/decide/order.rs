//! A handler's order to complete or fail a task.

use fermata_time::excerpt;

use super::{Target, Turn, Update};
use crate::{EndedBy, Error, Seq};

impl Turn<'_> {
    /// Returns the task if it was an open wait. An order for a task that is not open is refused, so that its sender
    /// retries it, unless the task already has the requested status.
    pub(super) fn finish_by_order(&mut self, target: &Target, update: Update) -> Result<Option<Seq>, Error> {
        match self.find_open(target) {
            Ok(Some(seq)) => {
                self.update_task(seq, update, EndedBy::Event);
                return Ok(self.task(seq).wait.map(|_| seq));
            }
            Ok(None) | Err(Error::NotFound(_)) => {}
            Err(error) => return Err(error),
        }
        let (run_id, run_status) = (self.run.id, self.run.status().name());
        let name = match target {
            Target::Reference(reference) => format!("`{}`", excerpt(reference)),
            Target::Task(seq) => self.run.task_id(*seq).to_string(),
            Target::Signal { .. } => "to signal".to_owned(),
        };
        let state = match self.find_final_attempt(target)?.and_then(|seq| self.run.task(seq)) {
            None => "is not open",
            // The order came too late: the run has gone on without its output.
            Some(task) if task.wait.is_some_and(|wait| wait.ended_by == Some(EndedBy::Timer)) => {
                "has already been ended by its timer"
            }
            Some(task) if task.status == update.status => return Ok(None),
            Some(task) => &format!("is already {}", task.status.name()),
        };
        Err(Error::Conflict(format!("Task {name} of the {run_status} workflow {run_id} {state}")))
    }

    /// The ended task that `target` names, unless a later pass of a loop can still open one with that reference.
    fn find_final_attempt(&mut self, target: &Target) -> Result<Option<Seq>, Error> {
        let reference = match target {
            Target::Task(seq) => return Ok(Some(*seq)),
            Target::Signal { .. } => return Ok(None),
            Target::Reference(reference) => reference,
        };
        let Some((node, passes)) = self.run.find_with_passes(reference, self.archive)? else {
            return Ok(None);
        };
        let seq = self.run.slot(node).seq;
        let is_looping = self.plan.loops_around(node).any(|outer| self.run.slot(outer).is_open());
        let can_open_again = is_looping && passes.is_empty();
        Ok((seq > 0 && !can_open_again && self.load(seq)?.passes.ends_with(&passes)).then_some(seq))
    }
}
