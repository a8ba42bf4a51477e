//! Work that is done outside the run: by a worker, or by the engine as a script or a call.

use std::sync::Arc;
use std::time::Duration;

use fermata_time::Zone;

use fermata_time::Moment;

use super::{Context, Halt, Turn};
use crate::Json;
use crate::json::Value;
use crate::run::Phase;
use crate::{
    Error, HttpReply, HttpRequest, Lane, Origin, Plan, Run, Seq, Task, TaskId, TaskStatus, Unreadable,
};

/// One handing-out of a task. What comes back under an older claim is ignored.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Claim {
    pub task: TaskId,
    number: u32,
    /// A hand-out whose commit failed can have the same `number` as a later one.
    claimed_at: Moment,
}

/// A task that has been handed out.
#[derive(Debug)]
pub struct Assignment {
    pub claim: Claim,
    pub plan: Arc<Plan>,
    pub origin: Origin,
    pub task: Task,
    /// What the engine is to do, unless the task is a worker's.
    pub action: Option<Action>,
}

#[derive(Debug)]
pub enum Action {
    Script(Script),
    Call(HttpRequest),
    Publish(Publication),
}

/// A message for a broker.
#[derive(Debug)]
pub struct Publication {
    /// The broker's scheme, a colon, and a subject.
    pub sink: String,
    /// Whether the sink has an expression, so that each run may have another subject.
    pub is_sink_dynamic: bool,
    /// The same on every attempt, so that the broker can drop repeats.
    pub id: String,
    pub key: Option<String>,
    pub payload: Json,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Language {
    /// Its result is the value of its last statement.
    JavaScript,
    /// Its result is the list of all its outputs.
    Jq,
}

#[derive(Debug)]
pub struct Script {
    pub language: Language,
    pub source: String,
    /// The JSON text of `$`, or of jq's input.
    pub argument: String,
    /// The run's zone, which decides what an abbreviation in a timestamp means.
    pub zone: Zone,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum ScriptError {
    #[error("{0}")]
    Threw(String),
    #[error("{0}")]
    OutOfTime(String),
}

#[derive(Debug, Clone)]
pub enum Outcome {
    Script(Result<Value, ScriptError>),
    Call(Result<HttpReply, String>),
    /// The error is a refusal. A broker that is out of reach gives `Ok(false)`.
    Published(Result<bool, String>),
}

impl Run {
    /// Hands out a task, if it is still in a queue.
    pub fn hand_out(
        &mut self,
        seq: Seq,
        worker_id: Option<&str>,
        context: &mut Context<'_>,
    ) -> Result<Option<Assignment>, Unreadable> {
        self.load_tasks(seq..=seq, context.archive)?;
        let Some(Phase::Queued(lane, _)) = self.task(seq).map(|task| task.phase) else { return Ok(None) };
        self.turn(context, |turn| {
            if lane == Lane::Admissions {
                return turn.admit().map(|()| None);
            }
            let assignment = turn.attempt(seq, |node, turn| {
                turn.set_phase(seq, TaskStatus::InProgress, Phase::Claimed(lane));
                turn.edit(seq, |task| {
                    task.claims = Some(task.claims.unwrap_or(0) + 1);
                    task.poll_count += u32::from(lane != Lane::Scripts);
                    (task.callback_after_s, task.reason, task.worker_id) =
                        (None, None, worker_id.map(str::to_owned));
                });
                let rebase = |data| turn.workspace.signer.rebase_links(data, &turn.run.origin.link_bases);
                let (input, stored) = (rebase(turn.input_with_secrets(seq)?), turn.task(seq));
                let task = Task { input, output: rebase(stored.output.clone()), ..stored.clone() };
                let claim = Claim {
                    task: turn.run.task_id(seq),
                    number: task.claims.unwrap_or(0),
                    claimed_at: turn.now,
                };
                let (plan, origin) = (Arc::clone(&turn.run.plan), turn.run.origin.clone());
                let mut action = node.kind.action(turn, &task)?;
                if let Some(Action::Script(script)) = &mut action {
                    script.zone = origin.zone();
                }
                Ok(Assignment { claim, plan, origin, action, task })
            })?;
            turn.advance().map(|()| assignment)
        })
    }
}

impl Turn<'_> {
    /// A rerun can leave more than one task held back, and the run's own permit would keep the others out.
    fn admit(&mut self) -> Result<(), Unreadable> {
        self.run.record.admission.iter_mut().for_each(|admission| admission.is_granted = true);
        for seq in self.load_open()? {
            if let Task { phase: Phase::Queued(Lane::Admissions, _), start_delay_s, .. } = *self.task(seq) {
                let delay = Duration::from_secs(start_delay_s.unwrap_or(0));
                self.attempt(seq, |node, turn| turn.begin_after(node, seq, delay))?;
            }
        }
        self.advance()
    }

    pub(super) fn on_outcome(&mut self, claim: Claim, mut outcome: Outcome) -> Result<(), Error> {
        self.lane_of(claim)?;
        let seq = claim.task.seq;
        self.redact_outcome(seq, &mut outcome);
        self.attempt(seq, |node, turn| match outcome {
            Outcome::Script(result) => node.kind.on_script(turn, seq, result),
            Outcome::Call(result) => node.kind.on_reply(turn, seq, result),
            Outcome::Published(result) => node.kind.on_published(turn, seq, result.map_err(Halt::failed)?),
        })?;
        Ok(())
    }

    pub(super) fn renew(&mut self, claim: Claim) -> Result<(), Error> {
        let lane = self.lane_of(claim)?;
        self.set_phase(claim.task.seq, TaskStatus::InProgress, Phase::Claimed(lane));
        Ok(())
    }

    pub(super) fn release(&mut self, claim: Claim) -> Result<(), Error> {
        let lane = self.lane_of(claim)?;
        if self.task(claim.task.seq).updated_at != claim.claimed_at {
            return Ok(());
        }
        self.edit(claim.task.seq, |task| {
            task.worker_id = None;
            task.started_at = task.started_at.filter(|_| task.poll_count > 1);
        });
        self.enqueue(claim.task.seq, lane);
        Ok(())
    }

    /// Refuses a claim that no longer stands.
    fn lane_of(&mut self, claim: Claim) -> Result<Lane, Error> {
        self.run.check_task_id(claim.task)?;
        let seq = claim.task.seq;
        self.run.load_tasks(seq..=seq, self.archive)?;
        match self.run.task(seq).filter(|task| task.claims == Some(claim.number)).map(|task| task.phase) {
            Some(Phase::Claimed(lane)) => Ok(lane),
            _ => Err(Error::Conflict(format!("Task {} has moved on since it was handed out", claim.task))),
        }
    }
}
