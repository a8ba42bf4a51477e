//! The real engine with no thread of its own: nothing happens but when its owner takes a turn.

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use fermata_core::{Assignment, Claim, Lane, Outcome, Run, Script, Secrets};
use fermata_store::Store;
use fermata_time::Moment;
use tokio::runtime::{Builder, Runtime};

use crate::actions::Scripts;
use crate::caches::Caches;
use crate::command::Command;
use crate::writer::Writer;
use crate::{Engine, EngineError, Host, MonotonicClock, Result};

pub struct Stepper {
    engine: Engine,
    writer: Writer,
    scripts: Scripts,
    /// It is driven only for jq's sake, so no timeout of real time decides anything else.
    runtime: Runtime,
}

/// What a turn has committed.
#[derive(Default)]
pub struct Turned {
    /// As far as each was loaded.
    pub runs: Vec<Box<Run>>,
    /// The scripts and calls that are now to be done, each until [`Stepper::finish`].
    pub actions: Vec<(Lane, Assignment)>,
}

impl Stepper {
    pub fn new(store: Arc<dyn Store>, host: Host, secrets: Secrets) -> Result<Self> {
        Self::with_monotonic_clock(store, host, secrets, crate::read_boot_clock)
    }

    /// Steps of the store's real clock are detected against `monotonic_clock`.
    pub fn with_monotonic_clock(
        store: Arc<dyn Store>,
        host: Host,
        secrets: Secrets,
        monotonic_clock: MonotonicClock,
    ) -> Result<Self> {
        let runtime = Builder::new_current_thread().enable_all().build().map_err(EngineError::internal)?;
        let caches = Caches::new(secrets, "https://fermata.invalid/resume/".to_owned(), host.clone());
        let (engine, writer, _) = Engine::assemble(store, caches, None, monotonic_clock)?;
        Ok(Self { engine, writer, scripts: Scripts::new(host.jq_command), runtime })
    }

    /// Its calls get somewhere only through [`Self::poll`] and [`Self::turn`].
    pub fn engine(&self) -> Engine {
        self.engine.clone()
    }

    pub fn poll<F: Future + ?Sized>(&self, call: Pin<&mut F>) -> Poll<F::Output> {
        let _entered = self.runtime.enter();
        call.poll(&mut Context::from_waker(Waker::noop()))
    }

    /// Takes turns until a call that sets off no script or call has its answer.
    pub fn complete<T>(&mut self, call: impl Future<Output = T>) -> T {
        let mut call = pin!(call);
        loop {
            match self.poll(call.as_mut()) {
                Poll::Ready(answer) => return answer,
                Poll::Pending => _ = self.turn(None),
            }
        }
    }

    /// One transaction, if anything has arrived or is due. A virtual clock goes to `new_time` first.
    pub fn turn(&mut self, new_time: Option<Moment>) -> Turned {
        self.writer.turn_now(new_time)
    }

    /// Treats the time since the last turn as time in which the server could answer. Otherwise it is an outage.
    pub fn assume_available(&mut self) {
        self.writer.assume_available();
    }

    /// Reads the clock as an idle server does several times a second, and so detects a step or an outage.
    pub fn check_in(&mut self) {
        self.writer.check_in();
    }

    /// Whether a turn would find nothing to do.
    pub fn is_idle(&mut self) -> bool {
        self.writer.is_idle()
    }

    /// Whether a transaction has ever been given up for that reason.
    pub fn has_panicked(&self) -> bool {
        self.engine.shared.vitals.panics.get() > 0
    }

    pub fn earliest_deadline(&self) -> Option<Moment> {
        self.writer.earliest_deadline().filter(|at| *at < Moment::MAX)
    }

    pub fn evaluate(&self, script: &Script, now: Moment) -> Outcome {
        Outcome::Script(self.scripts.evaluate_here(script, now, &self.runtime))
    }

    pub fn finish(&self, lane: Lane, claim: Claim, outcome: Option<Outcome>) {
        _ = self.engine.shared.commands.send(Command::Finished(lane, claim, outcome));
    }
}
