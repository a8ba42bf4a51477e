//! Updates from outside: a worker's result, an update by reference, a signal, new variables.

use std::time::Duration;

use fermata_time::excerpt;
use minicbor::{Decode, Encode};

use super::Turn;
use crate::run::{Payload, Phase, Stand};
use crate::tasks::{self, Nature};
use crate::{EndedBy, Error, Json, Lane, LogLine, Run, Seq, TaskStatus, limits};

/// Which task an update is for.
#[derive(Debug, Clone, Encode, Decode)]
pub enum Target {
    #[n(0)]
    Task(#[n(0)] Seq),
    /// The open task with this reference, with or without its loop's suffix.
    #[n(1)]
    Reference(#[n(0)] String),
    /// The first open WAIT or YIELD. A run that has ended ignores the signal if it is `lenient`.
    #[n(2)]
    Signal {
        #[n(0)]
        lenient: bool,
    },
}

#[derive(Debug, Clone, Default)]
pub struct Update {
    pub status: TaskStatus,
    /// Replaces the output of a task named by its id, and is merged into that of any other target.
    pub output: Json,
    pub reason: Option<String>,
    pub worker_id: Option<String>,
    /// How long a task that a worker gives back is kept from workers.
    pub callback_after: Duration,
    pub log: Vec<String>,
    /// Whether its sender may only do workers' tasks, and so not stand in for a person.
    pub is_limited: bool,
}

#[derive(Debug, Clone, Default)]
pub struct Mock {
    pub update: Update,
    /// How long the task is to seem to have waited for a worker, and then to have taken.
    pub queued_for: Duration,
    pub ran_for: Duration,
}

impl Run {
    /// Rejects a loaded task that no worker can poll, since a worker's key may not act on it.
    pub fn require_worker_task(&self, seq: Seq) -> Result<(), Error> {
        let Some(task) = self.task(seq) else { return Ok(()) };
        let node = task.node(&self.plan);
        let cause = if node.nature != Nature::Worker {
            format!("has the type {}", node.declared_type)
        } else if matches!(task.phase, Phase::Queued(Lane::Admissions, _)) {
            "is held back by `rateLimitConfig`".to_owned()
        } else {
            return Ok(());
        };
        Err(Error::Conflict(format!(
            "Task {} {cause}, so no worker can poll it and a worker's key cannot update it; use an operator's",
            self.task_id(seq)
        )))
    }
}

impl Turn<'_> {
    pub(super) fn update(
        &mut self,
        variables: &Json,
        task: Option<(Target, Update)>,
    ) -> Result<Option<Seq>, Error> {
        // Everything that can be refused comes before the first change.
        let variables = if variables.is_empty() { None } else { Some(self.merged_variables(variables)?) };
        let mut subject = None;
        if let Some((target, mut update)) = task {
            subject = self.find(&target)?;
            if let Some(seq) =
                subject.filter(|seq| self.run.task(*seq).is_some_and(|task| !task.status.is_terminal()))
            {
                if update.is_limited {
                    self.run.require_worker_task(seq)?;
                }
                if !matches!(target, Target::Task(_)) {
                    let merged = self.task(seq).output.overlay(&update.output);
                    update.output =
                        merged.map_err(|limit| Error::TooLarge(format!("The merged output {limit}")))?;
                }
                self.update_task(seq, update, EndedBy::Signal);
            }
        }
        if let Some(variables) = variables {
            self.run.set_payload(Payload::Variables, variables);
            self.touch();
        }
        Ok(subject)
    }

    pub(super) fn heartbeat(&mut self, seq: Seq) -> Result<Option<Seq>, Error> {
        self.find(&Target::Task(seq))?;
        if self.run.task(seq).is_some_and(|task| !task.status.is_terminal()) {
            let now = self.now;
            self.edit(seq, |task| task.updated_at = now);
        }
        Ok(Some(seq))
    }

    pub(super) fn on_log(&mut self, seq: Seq, text: &str) -> Result<(), Error> {
        self.find(&Target::Task(seq))?;
        match self.run.task(seq).map(|task| task.log_lines) {
            Some(Some(limits::LOG_LINES)) => {
                Err(Error::TooLarge(format!("A task's log may have {} lines", limits::LOG_LINES)))
            }
            Some(_) => {
                let redacted = self.build_redactor(seq).map(|redactor| redactor.redact_text(text));
                self.log(seq, redacted.as_deref().unwrap_or(text));
                Ok(())
            }
            None => Err(Error::NotFound(format!("Task not found for taskId: {}", self.run.task_id(seq)))),
        }
    }

    fn log(&mut self, seq: Seq, text: &str) {
        let count = self.task(seq).log_lines.unwrap_or(0) + 1;
        if count <= limits::LOG_LINES {
            self.edit(seq, |task| task.log_lines = Some(count));
            self.run.write_log(
                seq,
                count,
                &LogLine { at: self.now, text: text.chars().take(limits::LOG_LINE_CHARS).collect() },
            );
        }
    }

    /// Backdating the task lets its timeouts come first, if they would have.
    pub(super) fn mock(&mut self, seq: Seq, Mock { update, queued_for, ran_for }: Mock) -> Result<(), Error> {
        let started_at = self.now.saturating_sub(ran_for);
        let scheduled_at = started_at.saturating_sub(queued_for);
        let phases = [
            (queued_for, Phase::Queued(Lane::Workers, self.now.saturating_sub(queued_for)), None),
            (ran_for, Phase::Claimed(Lane::Workers), Some(started_at)),
        ];
        for (length, phase, started_at) in phases {
            if !length.is_zero() && self.find_open(&Target::Task(seq))?.is_some() {
                self.edit(seq, |task| {
                    (task.phase, task.scheduled_at, task.started_at) = (phase, scheduled_at, started_at);
                    task.updated_at = started_at.unwrap_or(scheduled_at);
                });
                self.meet_deadline(seq)?;
            }
        }
        if self.find_open(&Target::Task(seq))?.is_some() {
            self.update_task(seq, update, EndedBy::Signal);
        }
        Ok(())
    }

    pub(super) fn find_open(&mut self, target: &Target) -> Result<Option<Seq>, Error> {
        Ok(self
            .find(target)?
            .filter(|seq| self.run.task(*seq).is_some_and(|task| !task.status.is_terminal())))
    }

    pub(super) fn require_open_task(&mut self, seq: Seq) -> Result<(), Error> {
        if self.find_open(&Target::Task(seq))?.is_some() {
            return Ok(());
        }
        let status = self.run.task(seq).map_or("gone", |task| task.status.name());
        Err(Error::Conflict(format!("That task is {status} by now, so nothing was changed")))
    }

    fn merged_variables(&mut self, change: &Json) -> Result<Json, Error> {
        self.require_open("set the variables of")?;
        let variables = self.run.load_payload(Payload::Variables, self.archive)?;
        tasks::merge_variables(&variables, change).map_err(Error::TooLarge)
    }

    /// Loads the target, unless it is a task that the run no longer keeps.
    fn find(&mut self, target: &Target) -> Result<Option<Seq>, Error> {
        let id = self.run.id;
        let seq = match target {
            Target::Task(seq) if *seq <= self.run.record.last_seq => *seq,
            Target::Task(seq) => {
                return Err(Error::NotFound(format!(
                    "Task not found for taskId: {}",
                    self.run.task_id(*seq)
                )));
            }
            Target::Reference(reference) => self.find_by_reference(reference)?.ok_or_else(|| {
                Error::NotFound(format!(
                    "Found no running task {} of workflow {id} to update",
                    excerpt(reference)
                ))
            })?,
            Target::Signal { lenient: true } if self.run.status().is_terminal() => return Ok(None),
            Target::Signal { .. } => {
                let first = |stand| {
                    let stretches = self.run.record.slots.stretches();
                    stretches.filter(|(_, slot)| slot.stand.contains(stand)).map(|(_, slot)| slot.seq).min()
                };
                match (first(Stand::TAKES_SIGNAL), first(Stand::TAKES_SIGNAL_BELOW)) {
                    (Some(seq), _) => seq,
                    (None, below) => {
                        let child =
                            below.map(|seq| self.load(seq)).transpose()?.and_then(|task| task.child_id());
                        return Err(child.map_or_else(
                            || Error::NotFound(format!("Found no blocked task in workflow {id} to signal")),
                            Error::Below,
                        ));
                    }
                }
            }
        };
        self.run.load_tasks(seq..=seq, self.archive)?;
        Ok(Some(seq))
    }

    fn find_by_reference(&mut self, reference: &str) -> Result<Option<Seq>, Error> {
        let Some((node, passes)) = self.run.find_with_passes(reference, self.archive)? else {
            return Ok(None);
        };
        let slot = self.run.slot(node);
        Ok((slot.is_open() && self.load(slot.seq)?.passes.ends_with(&passes)).then_some(slot.seq))
    }

    pub fn update_task(&mut self, seq: Seq, mut update: Update, by: EndedBy) {
        self.redact_update(seq, &mut update);
        update.log.iter().for_each(|line| self.log(seq, line));
        let now = self.now;
        self.edit(seq, |task| {
            (task.output, task.updated_at, task.reason) = (update.output, now, None);
            task.worker_id = update.worker_id.or(task.worker_id.take());
        });
        match (update.status, self.node_of(seq).nature) {
            (status, _) if status.is_terminal() => {
                self.end_wait(seq, by);
                self.finish(seq, status, update.reason.as_deref());
            }
            // A run that is held back at a limit keeps its place, and only that.
            _ if matches!(self.task(seq).phase, Phase::Queued(Lane::Admissions, _)) => {}
            (_, Nature::Worker) if update.callback_after.is_zero() => self.enqueue(seq, Lane::Workers),
            (_, Nature::Worker) => self.delay(seq, update.callback_after),
            // Only the output is saved: a wait keeps its moment.
            _ => {}
        }
    }
}
