//! How a run stands, and when a call that is holding on to it may answer.

use super::{Archive, Flags, Run, RunStatus, Stand, Standing, Task, TaskStatus};
use crate::{RunId, Unreadable};

/// What a search for a blocking task comes to next.
pub enum Blocker<'a> {
    Task(&'a Task),
    /// It may be in this sub-workflow.
    Below(RunId),
}

impl Run {
    pub(crate) fn standing(&self) -> Standing {
        let has_steps_to_take = self.status() == RunStatus::Running && !self.record.agenda.is_empty();
        let mut standing = Standing::default();
        standing.stand.set(Stand::BUSY, has_steps_to_take || self.status() == RunStatus::Paused);
        standing.stand.set(Stand::UNSETTLED, has_steps_to_take);
        for (_, slot) in self.record.slots.stretches() {
            standing.stand |= slot.stand;
            standing.wake_at = standing.wake_at.into_iter().chain(slot.wake_at).min();
        }
        standing
    }

    /// Whether the instant tasks, the scripts and the messages that were set off have all been done.
    pub fn is_settled(&self) -> bool {
        self.record.outbox.is_empty() && !self.standing().stand.contains(Stand::UNSETTLED)
    }

    /// Whether the run has ended, or it or a sub-workflow is at a task that ends a synchronous call.
    pub fn is_blocked(&self) -> bool {
        self.status().is_terminal() || self.standing().stand.contains(Stand::BLOCKS)
    }

    /// Whether a synchronous call should return: the run is blocked, or has finished a task with one of these references.
    pub fn has_stopped(
        &mut self,
        references: &[String],
        archive: &mut dyn Archive,
    ) -> Result<bool, Unreadable> {
        Ok((self.is_blocked() && self.is_settled()) || self.has_reached(references, archive)?)
    }

    pub(crate) fn has_reached(
        &mut self,
        references: &[String],
        archive: &mut dyn Archive,
    ) -> Result<bool, Unreadable> {
        if self.record.flags.contains(Flags::REACHED_BELOW)
            && self.origin.awaited.as_deref() == Some(references)
        {
            return Ok(true);
        }
        for reference in references {
            let Some((node, passes)) = self.find_with_passes(reference, archive)? else { continue };
            let seq = self.slot(node).seq;
            if seq > 0 {
                let latest = self.load_task(seq, archive)?;
                let has_ended_once = latest.status.is_terminal() || latest.retry.is_some();
                let first = vec![1; latest.passes.len()];
                if (&latest.passes, has_ended_once)
                    >= (if passes.is_empty() { &first } else { &passes }, true)
                {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    /// In a whole run, what may end a synchronous call, in order.
    pub fn blockers<'a>(&'a self, references: &'a [String]) -> impl Iterator<Item = Blocker<'a>> {
        self.tasks().filter_map(|task| {
            let (node, stand) = (task.node(&self.plan), Stand::of(task, task.node(&self.plan)));
            let is_named = |name: &String| *name == node.reference || *name == task.reference(&self.plan);
            match task.child {
                _ if task.status.is_terminal() => {
                    references.iter().any(is_named).then_some(Blocker::Task(task))
                }
                Some(child) => child
                    .standing
                    .stand
                    .intersects(Stand::BLOCKS | Stand::REACHED)
                    .then_some(Blocker::Below(child.id)),
                None => stand.contains(Stand::BLOCKS).then_some(Blocker::Task(task)),
            }
        })
    }

    /// The latest sub-workflow, in a whole run, that ended without success.
    pub fn failed_child(&self) -> Option<RunId> {
        let has_failed = |task: &&Task| {
            matches!(task.status, TaskStatus::Failed | TaskStatus::TimedOut) && !task.is_retried
        };
        self.tasks().rev().find(has_failed)?.child_id()
    }
}
