//! What the engine does itself, away from the writer: scripts, HTTP calls and messages for brokers.
//!
//! Each is taken from a queue under a lease, as a worker would take it, so a crash only delays it.

mod address;
mod http;
mod jq;
mod reply_budget;
mod script;
mod send_gate;
mod socket_budget;
mod timeout;

use std::path::PathBuf;
use std::sync::{Arc, Weak};

use fermata_core::Script;
use fermata_core::json::Value;
use fermata_core::{Action, Assignment, Claim, Error, Input, LEASE, Lane, Language, Outcome, ScriptError};
use fermata_time::Moment;
use tokio::runtime::{Handle, Runtime};
use tokio::sync::Semaphore;
use tokio::task::{JoinError, spawn_blocking};

pub use self::address::{AddressRule, Allowed};
use self::http::Caller;
pub use self::jq::serve as serve_jq;
use self::reply_budget::Reservation;
pub(crate) use self::reply_budget::UNRESERVED_BYTES;
pub(crate) use self::script::check_syntax;
use crate::command::{Change, Command, Hold};
use crate::writer::Commands;
use crate::{Brokers, EngineError, Until};

/// Maximum number of concurrent calls, if the limit on open files allows as many. The rest wait in the store.
pub(crate) const MAX_CALLS: usize = 512;

/// Maximum number of JavaScript interpreters that have their full memory at once.
const MAX_LARGE_SCRIPTS: usize = 4;

/// Runs scripts in either language.
pub(crate) struct Scripts {
    jq: jq::Pool,
    large_script_permits: Semaphore,
}

impl Scripts {
    pub fn new(jq_command: (PathBuf, &'static str)) -> Self {
        Self { jq: jq::Pool::new(jq_command), large_script_permits: Semaphore::new(MAX_LARGE_SCRIPTS) }
    }

    async fn evaluate(&self, script: Script, now: Moment) -> Result<Value, ScriptError> {
        if script.language == Language::Jq {
            return self.jq.evaluate(&script).await;
        }
        let to_error = |error: JoinError| ScriptError::Threw(error.to_string());
        let first_attempt = spawn_blocking(move || (script::evaluate_in_small_memory(&script, now), script));
        let (result, script) = first_attempt.await.map_err(to_error)?;
        if let Some(result) = result {
            return result;
        }
        let _permit = self.large_script_permits.acquire().await;
        spawn_blocking(move || script::evaluate(&script, now)).await.map_err(to_error)?
    }

    pub fn evaluate_here(
        &self,
        script: &Script,
        now: Moment,
        runtime: &Runtime,
    ) -> Result<Value, ScriptError> {
        match script.language {
            Language::Jq => runtime.block_on(self.jq.evaluate(script)),
            Language::JavaScript => script::evaluate(script, now),
        }
    }
}

#[derive(Clone)]
pub(crate) struct Runner {
    runtime: Handle,
    caller: Arc<Caller>,
    scripts: Arc<Scripts>,
    brokers: Brokers,
    commands: Commands,
    /// Each script or call holds a strong reference while it is in flight.
    in_flight: Weak<()>,
}

impl Runner {
    pub fn new(
        addresses: AddressRule,
        jq_command: (PathBuf, &'static str),
        brokers: Brokers,
        commands: Commands,
        max_pooled_sockets: usize,
        in_flight: Weak<()>,
    ) -> Self {
        Self {
            in_flight,
            runtime: Handle::current(),
            caller: Caller::new(addresses, max_pooled_sockets).into(),
            scripts: Scripts::new(jq_command).into(),
            brokers,
            commands,
        }
    }

    /// Sets an assignment going. It counts against its lane until it has finished.
    pub fn begin(&self, lane: Lane, assignment: Assignment) {
        let (claim, now, runner) = (assignment.claim, assignment.task.updated_at, self.clone());
        let plan = assignment.plan;
        let action = assignment.action.expect("the engine's own queues hold only actions");
        let work = async move {
            let mut reservation = Reservation::default();
            let outcome = match action {
                Action::Script(script) => Outcome::Script(runner.scripts.evaluate(script, now).await),
                Action::Publish(message) => Outcome::Published(runner.brokers.publish(message).await),
                Action::Call(request) => {
                    Outcome::Call(runner.caller.call(request, &plan.name, &mut reservation).await)
                }
            };
            (outcome, reservation)
        };
        self.runtime.spawn(self.clone().attend(lane, claim, work));
    }

    /// Keeps the lease while `work` goes on, and reports its outcome.
    async fn attend(self, lane: Lane, claim: Claim, work: impl Future<Output = (Outcome, Reservation)>) {
        let _in_flight = self.in_flight.upgrade();
        let mut work = std::pin::pin!(work);
        let finished = tokio::select! {
            finished = &mut work => Some(finished),
            // A script cannot be cancelled, and keeps its place until it ends.
            () = self.renew_until_lost(claim) => if lane == Lane::Scripts { Some(work.await) } else { None },
        };
        let (outcome, reservation) = finished.unzip();
        _ = self.commands.send(Command::Finished(lane, claim, outcome));
        if reservation.as_ref().is_some_and(|reservation| !reservation.is_empty()) {
            // The writer takes commands in order, so this is answered once it has committed and dropped the reply.
            _ = self.apply_input(claim, Input::Decide).await;
        }
    }

    async fn apply_input(&self, claim: Claim, input: Input) -> Result<(), EngineError> {
        let (change, hold) =
            (Change::Apply(claim.task.run, input), Hold { until: Until::Committed, wants_run: false });
        let answer = self.commands.request(|reply| Command::Change(change, hold, reply));
        answer.await.map_err(|_| EngineError::Stopping)?.map(drop)
    }

    async fn renew_until_lost(&self, claim: Claim) {
        loop {
            tokio::time::sleep(LEASE / 3).await;
            let renewed = self.apply_input(claim, Input::Renew(claim)).await;
            if let Err(EngineError::Core(Error::Conflict(_) | Error::NotFound(_))) = renewed {
                return;
            }
        }
    }
}
