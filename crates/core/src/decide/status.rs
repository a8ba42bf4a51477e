//! Changes of a run's own status: pausing, resuming and ending.

use std::collections::BTreeSet;

use super::Turn;
use crate::expression::Unresolved;
use crate::json::json;
use crate::run::{Payload, Phase};
use crate::{Error, Json, RunStatus, Seq, TaskStatus, Unreadable};
use crate::{Message, Purpose, Task};

impl Turn<'_> {
    pub(super) fn pause(&mut self) -> Result<(), Error> {
        self.require_open("pause")?;
        self.run.record.status = RunStatus::Paused;
        self.touch();
        Ok(())
    }

    pub(super) fn resume(&mut self) -> Result<(), Error> {
        if self.run.status() != RunStatus::Paused {
            let status = self.run.status().name();
            return Err(Error::Conflict(format!(
                "Cannot resume a {status} workflow. Only a PAUSED one can be resumed."
            )));
        }
        self.run.record.status = RunStatus::Running;
        self.run.record.resumed_at = Some(self.now);
        self.touch();
        // Saving files their timeouts again, which did not apply during the pause.
        for seq in self.load_open()? {
            self.edit(seq, |_| {});
        }
        Ok(())
    }

    pub(super) fn terminate(
        &mut self,
        reason: Option<String>,
        starts_failure_workflow: bool,
    ) -> Result<(), Error> {
        match self.run.status() {
            RunStatus::Terminated => {}
            RunStatus::Failed | RunStatus::TimedOut => {
                self.run.record.status = RunStatus::Terminated;
                self.run.record.reason = reason;
                self.touch();
            }
            RunStatus::Completed => self.require_open("terminate")?,
            _ if starts_failure_workflow => self.end(RunStatus::Terminated, reason, None)?,
            _ => self.close(RunStatus::Terminated, reason, None)?,
        }
        Ok(())
    }

    pub(super) fn require_open(&self, verb: &str) -> Result<(), Error> {
        match self.run.status() {
            status if status.is_terminal() => {
                Err(Error::Conflict(format!("Cannot {verb} a {} workflow.", status.name())))
            }
            _ => Ok(()),
        }
    }

    /// Ends the run, and unless it completed starts its failure workflow.
    pub fn end(
        &mut self,
        status: RunStatus,
        reason: Option<String>,
        output: Option<Json>,
    ) -> Result<(), Unreadable> {
        self.close(status, reason, output)?;
        if self.plan.is_errand && self.run.output().is_empty() {
            return self.mark_removed();
        }
        let Some(template) =
            self.plan.failure_workflow.as_ref().filter(|_| self.run.status() != RunStatus::Completed)
        else {
            return Ok(());
        };
        let mut request = match self.resolve(template, 0) {
            Ok((request, _)) => request.value().clone(),
            Err(Unresolved::Unreadable(unreadable)) => return Err(unreadable),
            Err(Unresolved::TooLarge(_) | Unresolved::Rejected(_)) => json!({}),
        };
        request["input"] = self.run.load_payload(Payload::Input, self.archive)?.value().clone();
        let (run, input) = (&*self.run, &mut request["input"]);
        (input["workflowId"], input["reason"], input["failureStatus"]) =
            (json!(run.id), json!(run.reason()), json!(run.status()));
        let has_failed = |task: &&Task| {
            !task.is_retried && (task.status.is_failure() || task.status == TaskStatus::TimedOut)
        };
        if let Some(task) = run.tasks().rev().find(has_failed) {
            input["failureTaskId"] = json!(run.task_id(task.seq));
        }
        self.send(Message::Start(Json::unlimited(&request), Purpose::Failure));
        Ok(())
    }

    /// The run's output is `output`, or else what the definition makes of the run.
    fn close(
        &mut self,
        status: RunStatus,
        reason: Option<String>,
        output: Option<Json>,
    ) -> Result<(), Unreadable> {
        self.touch();
        for seq in self.load_open()? {
            self.abandon_child(seq, reason.as_deref().unwrap_or("none given"));
            self.set_phase(seq, TaskStatus::Canceled, Phase::Resting);
        }
        if self.run.record.failures.is_some() {
            self.run.load_all_headers(self.archive)?;
            let failed = self.run.tasks().filter(|task| task.status.is_failure());
            let named = failed
                .map(|task| (task.reference(self.plan).into_owned(), task.node(self.plan).name.clone()));
            self.run.record.failures = Some(named.collect::<BTreeSet<_>>().into_iter().collect());
        }
        (self.run.record.status, self.run.record.reason) = (status, reason);
        match output.map_or_else(|| self.compute_output(), Ok) {
            Ok(output) => self.run.set_payload(Payload::Output, output),
            Err(Unresolved::Unreadable(unreadable)) => return Err(unreadable),
            Err(Unresolved::TooLarge(limit)) if status == RunStatus::Completed => {
                self.run.record.status = RunStatus::Failed;
                self.run.record.reason = Some(format!("The run's output {limit}"));
            }
            // The first cause of a failure is the one worth keeping.
            Err(Unresolved::TooLarge(_) | Unresolved::Rejected(_)) => {}
        }
        Ok(())
    }

    fn compute_output(&mut self) -> Result<Json, Unresolved> {
        if let Some(template) = &self.plan.output {
            return self.resolve(template, 0).map(|(output, _)| output);
        }
        let last = self.run.record.slots.iter().map(|(_, slot)| slot.seq).max().unwrap_or(0);
        self.run.load_tasks(last..=last, self.archive)?;
        if self.run.task(last).is_none() {
            return Ok(Json::default());
        }
        self.run.load_output(last, self.archive)
    }

    pub(super) fn load_open(&mut self) -> Result<Vec<Seq>, Unreadable> {
        self.run.load_open_tasks(self.archive)?;
        Ok(self.run.open().map(|(_, slot)| slot.seq).collect())
    }
}
