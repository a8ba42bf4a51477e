//! The engine loads runs, lets the core decide, commits, and only then answers or acts.
//!
//! Every change goes through one thread, the writer. Reads go straight to the store.

mod actions;
mod brokers;
mod caches;
mod calendars;
mod catalog;
mod clock;
mod clock_monitor;
mod collections;
mod command;
mod documents;
mod error;
mod events;
mod found;
mod health;
mod keys;
mod links;
mod mark;
mod metadata;
mod migration;
mod queues;
mod reads;
mod retention;
mod runs;
mod schedules;
mod search;
pub mod simulation;
mod stepper;
mod stored;
mod tags;
mod trial;
mod verify;
mod waits;
mod writer;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use fermata_core::json::Value;
use fermata_core::{Run, Secrets};
use fermata_store::{Clock, Reader, Store};
use tokio::sync::{Semaphore, watch};

pub use self::actions::{AddressRule, Allowed, serve_jq};
pub use self::brokers::{Brokers, Nats};
use self::caches::Caches;
pub use self::clock_monitor::MonotonicClock;
use self::clock_monitor::{ClockMonitor, read_boot_clock};
pub use self::collections::Collection;
pub use self::command::{Call, Goal, Until};
use self::command::{Command, Reply, Saved, Source};
pub use self::error::{EngineError, Result};
pub use self::events::{EventFailure, EventFailureCounts, EventFailurePage};
pub use self::found::Found;
pub use self::health::SetAside;
pub use self::keys::{BadToken, KEY_DELAY, Key, Keyring, Role};
pub use self::metadata::{Definitions, check_workflow};
pub use self::migration::open_and_migrate;
pub use self::queues::Poll;
pub use self::reads::Extent;
pub use self::runs::{Applied, Stop};
pub use self::search::Page;
pub use self::stepper::{Stepper, Turned};
pub use self::tags::{TagChange, Tagged};
pub use self::trial::Mocks;
pub use self::verify::{Verified, verify};
pub use self::waits::{BulkChange, ChangedWaits, ChosenWait, Interruption, WaitChange, WaitPage, WaitQuery};
pub use fermata_store::{Usage, WaitCount, WaitFilter};

/// Requests that may be waiting for the writer. Beyond that, answers would come too late to be of use.
const MOST_QUEUED: usize = 16_384;

/// Each read takes a thread and a connection.
const MOST_READS: usize = 8;

/// Each takes a core.
const MOST_SIMULATIONS: usize = 2;

/// At shutdown, how often the scripts and calls in flight are counted.
const SHUTDOWN_POLL_INTERVAL: Duration = Duration::from_millis(20);

/// A handle on a running engine, cheap to clone.
#[derive(Clone)]
pub struct Engine {
    shared: Arc<Shared>,
    call: Option<Call>,
    key: Option<Arc<Key>>,
}

pub struct Options {
    pub addresses: AddressRule,
    /// Maximum number of sockets that HTTP tasks have open.
    pub max_sockets: usize,
    pub secrets: Secrets,
    pub brokers: Brokers,
    /// What comes before the token of a resume link.
    pub link_base: String,
    pub host: Host,
}

/// What the engine needs of the program around it.
#[derive(Clone)]
pub struct Host {
    /// A program and its argument, which runs [`serve_jq`].
    pub jq_command: (PathBuf, &'static str),
    /// A whole run as clients see it, which is how a failure workflow gets the run that failed.
    pub describe: fn(&Run) -> Value,
}

struct Shared {
    store: Arc<dyn Store>,
    caches: Arc<Caches>,
    clock: Arc<ClockMonitor>,
    commands: writer::Commands,
    /// Absent if it is stepped, and then reads are made on the spot.
    reads: Option<Arc<Semaphore>>,
    simulations: Arc<Semaphore>,
    scans: Semaphore,
    /// Each search holds a clone while it is under way.
    searches: Arc<()>,
    /// Each script or call holds a clone while it is in flight.
    actions: Arc<()>,
    keys: keys::KeyCache,
    vitals: Arc<health::Vitals>,
    /// Its sender is dropped when the writer ends.
    writer_is_alive: watch::Receiver<()>,
}

impl Engine {
    /// Starts the writer, which begins with whatever fell due while nothing ran.
    pub async fn start(store: Arc<dyn Store>, options: Options) -> Result<Self> {
        let jq_command = options.host.jq_command.clone();
        let mut caches = Caches::new(options.secrets, options.link_base, options.host);
        // The other sockets are for the connections that stay open between calls.
        caches.max_calls = (options.max_sockets / 2).clamp(1, actions::MAX_CALLS);
        let max_pooled_sockets = options.max_sockets.saturating_sub(caches.max_calls);
        let (engine, writer, alive) =
            Self::assemble(store, caches, Some(Semaphore::new(MOST_READS).into()), read_boot_clock)?;
        options.brokers.block_overdue_timers(&engine).await?;
        let commands = engine.shared.commands.clone();
        let in_flight = Arc::downgrade(&engine.shared.actions);
        let runner = actions::Runner::new(
            options.addresses,
            jq_command,
            options.brokers.clone(),
            commands,
            max_pooled_sockets,
            in_flight,
        );
        let write = move || {
            writer.run(&runner);
            drop(alive);
        };
        std::thread::Builder::new().name("writer".to_owned()).spawn(write).map_err(EngineError::internal)?;
        engine.ensure_signing_key().await?;
        engine.keyring().await?;
        options.brokers.start_consuming(&engine);
        tokio::spawn(engine.clone().delete_expired_events_periodically());
        Ok(engine)
    }

    fn assemble(
        store: Arc<dyn Store>,
        caches: Caches,
        reads: Option<Arc<Semaphore>>,
        monotonic_clock: MonotonicClock,
    ) -> Result<(Self, writer::Writer, watch::Sender<()>)> {
        let ((commands, inbox), (alive, writer_is_alive)) = (writer::Inbox::new(), watch::channel(()));
        let (caches, simulations) = (caches.into(), Semaphore::new(MOST_SIMULATIONS).into());
        let (keys, vitals, searches) = Default::default();
        let shared = Shared {
            clock: ClockMonitor::new((store.clock() == Clock::Real).then_some(monotonic_clock)).into(),
            scans: Semaphore::new(MOST_READS / 4),
            searches,
            actions: Arc::default(),
            keys,
            vitals,
            store,
            caches,
            commands,
            reads,
            simulations,
            writer_is_alive,
        };
        let (writer, hints) = (writer::Writer::new(&shared, inbox)?, shared.commands.clone());
        shared.store.listen(Box::new(move |hint| hints.send(Command::Hint(hint))))?;
        Ok((Self { shared: shared.into(), call: None, key: None }, writer, alive))
    }

    /// A handle whose start or update acts once, however often `call` is made.
    pub fn for_call(self, call: Option<Call>) -> Self {
        Self { call, ..self }
    }

    /// A handle that acts in this key's name, and within its role where that depends on more than the route.
    pub fn for_key(self, key: Option<Arc<Key>>) -> Self {
        Self { key, ..self }
    }

    pub fn key(&self) -> Option<&Key> {
        self.key.as_deref()
    }

    /// Answers every long poll and synchronous call, now and from now on, and begins no more scripts or calls.
    pub fn drain(&self) {
        self.shared.vitals.is_draining.store(true, Ordering::Relaxed);
        _ = self.shared.commands.send(Command::Drain);
    }

    /// Lets scripts and calls finish until `deadline`, and closes the writer. One that is cut short is repeated after
    /// the restart.
    pub async fn stop(&self, deadline: Instant) {
        self.drain();
        // The writer takes commands in order, so once it has answered this one it begins no more scripts or calls.
        _ = tokio::time::timeout(Duration::from_secs(1), self.ask(Command::FileBacklog)).await;
        // The writer itself waits for the last `GRACE` of the time.
        while Arc::strong_count(&self.shared.actions) > 1 && Instant::now() + writer::GRACE < deadline {
            tokio::time::sleep(SHUTDOWN_POLL_INTERVAL).await;
        }
        _ = self.shared.commands.send(Command::Stop);
        // A writer that is waiting for a locked store has nothing in hand that was acknowledged.
        _ = tokio::time::timeout(writer::GRACE + Duration::from_secs(1), self.stopped()).await;
    }

    /// Returns once the writer has ended, whether it was asked to or not.
    pub async fn stopped(&self) {
        _ = self.shared.writer_is_alive.clone().changed().await;
    }

    async fn ask<T>(&self, command: impl FnOnce(Reply<T>) -> Command) -> Result<T> {
        if self.shared.commands.requests_waiting() >= MOST_QUEUED {
            return Err(EngineError::Busy);
        }
        let reply =
            self.shared.caches.broker_sync.complete_with_refresh(self.shared.commands.request(command));
        reply.await.map_err(|_| EngineError::Stopping)?
    }

    async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&mut dyn Reader, &Caches) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let Some(reads) = &self.shared.reads else {
            return read(&mut *self.shared.store.reader()?, &self.shared.caches);
        };
        let permit = Arc::clone(reads).acquire_owned().await.map_err(EngineError::internal)?;
        let shared = Arc::clone(&self.shared);
        let read = move || {
            let _permit = permit;
            read(&mut *shared.store.reader()?, &shared.caches)
        };
        tokio::task::spawn_blocking(read).await.map_err(EngineError::internal)?
    }
}
