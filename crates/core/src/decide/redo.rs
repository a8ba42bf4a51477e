//! Setting a run going again: retry, restart and rerun.
//!
//! These lean on one rule of the flow: it never enters a node that already has a task in the current pass.

use super::Turn;
use super::rewind::Dependents;
use crate::limits::RUN_TASKS;
use crate::run::{Lives, Payload, Phase, Record, Todo, owner};
use crate::{Error, Json, Message, RunStatus, Seq, Task, TaskId, TaskStatus, Unreadable};

#[derive(Debug, Clone, Default)]
pub struct Rerun {
    /// Without one, the run starts over.
    pub from: Option<Seq>,
    pub task_input: Option<Json>,
    pub input: Option<Json>,
    pub correlation_id: Option<String>,
}

impl Turn<'_> {
    pub(super) fn retry_run(&mut self) -> Result<(), Error> {
        self.require_ended("retry")?;
        if let Some(reference) = self.terminating_task()? {
            return Err(Error::Conflict(format!(
                "There are no retryable tasks found in workflow {}: its own task `{reference}` ended it. Use rerun or restart.",
                self.run.id
            )));
        }
        self.require_unused_seq("retry")?;
        let unsuccessful = self.unsuccessful()?;
        let attempt_count = unsuccessful.iter().filter(|seq| !self.node_of(**seq).kind.holds()).count();
        if self.run.record.tasks_kept as usize + attempt_count.max(1) > RUN_TASKS as usize {
            return Err(Error::Conflict(format!(
                "Cannot retry workflow {}: it has reached the limit of {RUN_TASKS} tasks. Set `keepLastN` on its \
                 loop, and restart it with `useLatestDefinitions`.",
                self.run.id
            )));
        }
        if unsuccessful.is_empty() && self.run.status() != RunStatus::TimedOut {
            return Err(Error::Conflict(format!(
                "There are no retryable tasks found in workflow {}. Use restart to run it again.",
                self.run.id
            )));
        }
        self.reopen();
        Ok(self.retry_unsuccessful()?)
    }

    /// Forgets all that the run has done, ready for it to begin again, on the same plan or another.
    fn clear(&mut self) -> Result<(), Unreadable> {
        self.drop_tasks_after(0)?;
        self.reopen();
        let (life, old) = (self.next_life(), std::mem::take(&mut self.run.record));
        self.run.record = Record {
            last_seq: old.last_seq,
            credits: old.credits,
            filed_timer: old.filed_timer,
            filed_listing: old.filed_listing,
            filed_permit: old.filed_permit,
            outbox: old.outbox,
            retried_at: old.retried_at,
            hearing: old.hearing,
            history: old.history,
            lives: Some(Lives { latest: life, of_run: life, ..Lives::default() }.into()),
            restarted_after: Some(old.last_seq),
            resumed_at: Some(self.now),
            ..Record::default()
        };
        Ok(())
    }

    pub(super) fn clear_for_restart(&mut self) -> Result<(), Error> {
        self.require_ended("restart")?;
        self.require_unused_seq("restart")?;
        if self.run.status() == RunStatus::Completed && !self.plan.is_restartable {
            return Err(Error::NotFound(format!("Workflow: {} is non-restartable", self.run.id)));
        }
        self.clear()?;
        self.run.origin.created_at = self.now;
        self.run.record.retried_at = None;
        Ok(())
    }

    pub(super) fn rerun(&mut self, rerun: Rerun) -> Result<(), Error> {
        self.require_ended("rerun")?;
        self.require_unused_seq("rerun")?;
        self.run.load_all_headers(self.archive)?;
        if let Some(seq) = rerun.from.filter(|seq| self.run.task(*seq).is_none()) {
            return Err(Error::invalid(
                "reRunFromTaskId",
                format!("the workflow has no task {}", self.run.task_id(seq)),
            ));
        }
        let has_new_input = rerun.input.is_some();
        if let Some(input) = rerun.input {
            let input = self
                .plan
                .input_template
                .overlay(&input)
                .map_err(|limit| Error::TooLarge(format!("workflowInput: it {limit}")))?;
            self.run.set_payload(Payload::Input, input);
        }
        self.run.origin.correlation_id = rerun.correlation_id.or(self.run.origin.correlation_id.take());
        let Some(seq) = rerun.from else {
            self.clear()?;
            return self.begin_run();
        };
        if has_new_input {
            self.resolve_cancel_on()?;
        }
        let task = self.load(seq)?;
        // It is older than the steps that led to it, so the run never stood at it.
        if task.status == TaskStatus::Skipped
            && (task.phase == Phase::SkippedAhead || task.ended_after.is_some())
        {
            return Err(Error::Conflict(
                "That task was skipped; rerun from one that is listed before it".to_owned(),
            ));
        }
        let (id, has_no_input) = (task.node, task.input.is_empty());
        let dependents = Dependents::find(self.plan, self.task(seq));
        if let Some(reference) = self.find_independent_terminate(&dependents)? {
            return Err(Error::Conflict(format!(
                "Cannot rerun from that task: `{reference}`, in another branch, ended the workflow and would end it \
                 again. Rerun from a task that leads to `{reference}`."
            )));
        }
        let makes_links = owner(id) == id && !self.plan.node(id).links_to.is_empty();
        let needs_input = has_no_input || makes_links;
        self.reopen();
        let life = self.renew_links(&dependents, rerun.task_input.is_some());
        self.edit(seq, |task| {
            let old = std::mem::take(task);
            *task = Task {
                seq,
                node: old.node,
                passes: old.passes,
                input: old.input,
                retry: old.retry,
                own_node: old.own_node,
                blanks: old.blanks,
                filed: old.filed,
                claims: old.claims,
                log_lines: old.log_lines,
                rerun_in: Some(life),
                ..Task::default()
            };
        });
        self.rewind(&dependents)?;
        self.charge(&self.node_of(seq));
        self.attempt(seq, |node, turn| {
            if needs_input || rerun.task_input.is_some() {
                let prepared = turn.prepare_input(id, node, seq, rerun.task_input)?;
                turn.edit(seq, |task| (task.input, task.blanks) = prepared);
            }
            let now = turn.now;
            turn.edit(seq, |task| {
                task.scheduled_at = now;
                task.retry.iter_mut().for_each(|retry| retry.first_scheduled_at = now);
            });
            turn.begin_after(node, seq, std::time::Duration::ZERO)
        })?;
        Ok(())
    }

    /// The sub-workflow of a task that has ended is running again. Returns false, and changes nothing, if a TERMINATE
    /// task that does not depend on it has ended the run.
    pub(super) fn reopen_above(&mut self, seq: Seq) -> Result<bool, Unreadable> {
        let (had_gone_on, had_ended) = (self.task(seq).status.is_success(), self.run.status().is_terminal());
        let dependents = had_gone_on.then(|| Dependents::find(self.plan, self.task(seq)));
        let terminate = match &dependents {
            Some(dependents) => self.find_independent_terminate(dependents)?,
            None => self.terminating_task()?,
        };
        if terminate.is_some() {
            return Ok(false);
        }
        self.rest(seq);
        self.edit(seq, |task| task.reason = None);
        self.run.record.agenda.retain(|todo| *todo != Todo::Conclude(seq));
        if had_ended {
            self.reopen();
        }
        if let Some(dependents) = dependents {
            self.run.load_all_headers(self.archive)?;
            self.renew_links(&dependents, true);
            self.rewind(&dependents)?;
        } else {
            self.run.record.lives.get_or_insert_default().latest += 1;
            if had_ended { self.retry_unsuccessful()? } else { self.find_permitted_failure()? }
        }
        Ok(true)
    }

    fn require_unused_seq(&self, verb: &str) -> Result<(), Error> {
        if self.run.record.last_seq < TaskId::MAX_SEQ {
            return Ok(());
        }
        Err(Error::Conflict(format!(
            "Cannot {verb} workflow {}: it has used all of its {} task ids. Start a new workflow.",
            self.run.id,
            TaskId::MAX_SEQ
        )))
    }

    fn require_ended(&self, verb: &str) -> Result<(), Error> {
        match self.run.status() {
            status if status.is_terminal() => Ok(()),
            status => Err(Error::Conflict(format!(
                "Cannot {verb} a {} workflow. It has to end first.",
                status.name()
            ))),
        }
    }

    fn reopen(&mut self) {
        let record = &mut self.run.record;
        (record.status, record.reason) = (RunStatus::Running, None);
        // It gave up its place when it ended.
        record.admission.iter_mut().for_each(|admission| admission.is_granted = false);
        (record.retried_at, record.resumed_at) = (Some(self.now), Some(self.now));
        record.failures.iter_mut().for_each(Vec::clear);
        self.run.set_payload(Payload::Output, Json::default());
        self.touch();
        if self.run.origin.parent.is_some() {
            self.send(Message::Report { is_reopened: true });
        }
    }

    /// The reference of the TERMINATE task that ended the run. Nothing follows one, so the run cannot go on from there.
    fn terminating_task(&mut self) -> Result<Option<String>, Unreadable> {
        Ok(self.find_terminate_task()?.map(|seq| self.node_of(seq).reference.clone()))
    }

    /// That reference, unless going back to the origin of `dependents` undoes the task.
    fn find_independent_terminate(&mut self, dependents: &Dependents) -> Result<Option<String>, Unreadable> {
        let kept = self.find_terminate_task()?.filter(|seq| !dependents.is_repeated(self.task(*seq)));
        Ok(kept.map(|seq| self.node_of(seq).reference.clone()))
    }

    fn find_terminate_task(&mut self) -> Result<Option<Seq>, Unreadable> {
        let ended = if self.run.status().is_terminal() { self.current()? } else { Vec::new() };
        Ok(ended.into_iter().find(|seq| {
            self.node_of(*seq).declared_type == "TERMINATE" && self.task(*seq).status == TaskStatus::Completed
        }))
    }

    /// The latest tasks that belong to their loops' current passes, in order.
    pub(super) fn current(&mut self) -> Result<Vec<Seq>, Unreadable> {
        let mut current = Vec::new();
        for (node, slot) in self.run.record.slots.iter().collect::<Vec<_>>() {
            current.extend(self.is_current(node)?.then_some(slot.seq));
        }
        current.sort_unstable();
        self.run.load_each_header(current.clone(), self.archive).map(|()| current)
    }

    fn unsuccessful(&mut self) -> Result<Vec<Seq>, Unreadable> {
        let mut current = self.current()?;
        current.retain(|seq| self.task(*seq).status.is_terminal() && !self.task(*seq).status.is_success());
        Ok(current)
    }

    pub(super) fn retry_unsuccessful(&mut self) -> Result<(), Unreadable> {
        let unsuccessful = self.unsuccessful()?;
        self.run
            .record
            .agenda
            .retain(|todo| !matches!(todo, Todo::Conclude(seq) if unsuccessful.binary_search(seq).is_ok()));
        for seq in unsuccessful {
            if self.task(seq).ended_after.is_some() && self.task(seq).started_at.is_some() {
                self.hold_again(seq)?;
            } else if !self.run.status().is_terminal() {
                self.retry(seq, true)?;
            }
        }
        self.find_permitted_failure()
    }

    /// One that is not being tried again, as in an earlier pass of a loop, must still fail the run.
    fn find_permitted_failure(&mut self) -> Result<(), Unreadable> {
        if self.run.record.permitted_failure.is_some() && self.forgotten_failure()?.is_none() {
            self.run.load_all_headers(self.archive)?;
            self.note_first_failure();
        }
        Ok(())
    }

    pub(super) fn note_first_failure(&mut self) {
        let first = self.run.tasks().find(|task| self.was_permitted_to_fail(task)).map(|task| task.seq);
        self.run.record.permitted_failure =
            first.map(|seq| (seq, self.failure_reason(seq, RunStatus::Failed)));
    }

    /// The task for which the run must fail, if `keepLastN` has dropped it.
    pub(super) fn forgotten_failure(&mut self) -> Result<Option<Seq>, Unreadable> {
        let Some((seq, _)) = self.run.record.permitted_failure else { return Ok(None) };
        self.run.load_headers(seq..=seq, self.archive)?;
        Ok(self.run.task(seq).is_none().then_some(seq))
    }

    /// Drops a task of an old pass. If it failed, no retry can make up for that any more.
    pub fn forget(&mut self, seq: Seq) -> Result<(), Unreadable> {
        // The earliest is the one that the fewest reruns undo.
        if self.was_permitted_to_fail(self.task(seq))
            && self.forgotten_failure()?.is_none_or(|other| seq < other)
        {
            self.run.record.permitted_failure = Some((seq, self.failure_reason(seq, RunStatus::Failed)));
            self.run.record.forgotten_node = Some(owner(self.task(seq).node));
        }
        self.run.drop_task(seq);
        Ok(())
    }

    fn was_permitted_to_fail(&self, task: &Task) -> bool {
        let has_failed = task.status.is_terminal() && !task.status.is_success() && !task.is_retried;
        has_failed
            && task.node(self.plan).permissive
            && !self.run.record.agenda.contains(&Todo::Conclude(task.seq))
    }

    /// A loop or a join reopens in place.
    pub(super) fn hold_again(&mut self, seq: Seq) -> Result<(), Unreadable> {
        self.load(seq)?;
        self.edit(seq, |task| {
            (task.ended_after, task.joined, task.count, task.reason) = (None, None, None, None);
            if task.looping.is_none() {
                task.output = Json::default();
            }
        });
        self.rest(seq);
        Ok(())
    }

    pub(super) fn drop_tasks_after(&mut self, last_kept: Seq) -> Result<(), Unreadable> {
        self.drop_tasks(|task| task.seq > last_kept)
    }

    pub(super) fn drop_tasks(&mut self, is_dropped: impl Fn(&Task) -> bool) -> Result<(), Unreadable> {
        self.run.load_all_headers(self.archive)?;
        for seq in self.run.tasks().filter(|task| is_dropped(task)).map(|task| task.seq).collect::<Vec<_>>() {
            self.abandon_child(seq, "its task was dropped");
            self.run.drop_task(seq);
        }
        Ok(())
    }
}
