//! The writer: the one thread that changes the store.
//!
//! Whatever has arrived shares a transaction with whatever has fallen due, and so one sync. Nothing lingers:
//! a lone request commits at once. Between transactions it sleeps until the earliest timer, which is all that
//! it remembers of parked runs.

mod availability;
mod batch;
mod bisection;
mod catch_up;
mod clock_repair;
mod commit;
mod dispatch;
mod failures;
mod filing;
mod firing;
mod gates;
mod hearing;
mod holds;
mod inbox;
mod intake;
mod launch;
mod lines;
mod marks;
mod post;
mod purge;
mod virtual_clock;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant, SystemTime};

use fermata_core::{ACTIVE_DOMAIN_WINDOW, Input, Queue, RunKey, Unreadable};
use fermata_store::{Clock, Hint, Wants};
use fermata_time::Moment;

use self::availability::Availability;
pub(crate) use self::availability::Checkpoint;
use self::batch::{BROKEN_RUN_DELAY, Batch};
use self::bisection::Bisection;
use self::catch_up::CatchUp;
use self::clock_repair::ClockRepair;
use self::commit::Committed;
use self::dispatch::Dispatch;
use self::filing::Filing;
use self::holds::{Caller, Holds};
use self::inbox::MOST_REQUESTS;
pub(crate) use self::inbox::{Commands, Inbox};
use self::virtual_clock::VirtualClock;
use crate::actions::Runner;
use crate::caches::Caches;
use crate::clock_monitor::ClockMonitor;
use crate::command::{Change, Command, Editor};
use crate::health::Vitals;
use crate::mark::MarkOf;
use crate::{EngineError, Poll, Result, Shared, Turned};

/// In one transaction.
const MOST_TIMERS: usize = 512;

/// A timer may go before the requests that came up to this long before its moment, and no earlier ones.
const MOST_OVERTAKING: Duration = Duration::from_millis(100);

/// The wall clock can step, and a machine can be suspended, so it is read again at least this often.
const LONGEST_SLEEP: Duration = Duration::from_millis(250);

/// How long work that nobody is waiting for leaves a failing store alone.
const REST_AFTER_FAILURE: Duration = Duration::from_millis(250);

/// How long to leave due work alone when all of it turned out to be in another node's hands.
const REST_AFTER_CONTENTION: Duration = Duration::from_millis(2);

/// Every so many pulses, queues and held runs are looked at in case a hint about them was lost.
const PULSES_PER_CHECK: u64 = 4;

/// How long scripts and calls get to finish at shutdown. What is cut short is done again after the restart.
pub(crate) const GRACE: Duration = Duration::from_secs(3);

pub(crate) struct Writer {
    store: Box<dyn fermata_store::Writer>,
    caches: Arc<Caches>,
    inbox: Inbox,
    dispatch: Dispatch,
    holds: Holds,
    filing: Filing,
    bisection: Bisection,
    virtual_clock: Option<VirtualClock>,
    earliest_timer: Option<Moment>,
    clock: Arc<ClockMonitor>,
    availability: Availability,
    /// Whether timers that fell due during an outage are being fired.
    is_catching_up: bool,
    clock_repair: Option<ClockRepair>,
    /// For the next transaction. The engine's own changes have no caller.
    changes: Vec<(Change, Option<Caller>)>,
    /// Held runs that another node may have changed.
    suspects: Vec<RunKey>,
    pulses: u64,
    vitals: Arc<Vitals>,
    resting_until: Option<Instant>,
    stop_by: Option<Instant>,
}

impl Writer {
    pub fn new(shared: &Shared, inbox: Inbox) -> Result<Self> {
        Ok(Self {
            store: shared.store.writer()?,
            caches: Arc::clone(&shared.caches),
            inbox,
            dispatch: Dispatch::new(),
            holds: Holds::default(),
            bisection: Bisection::default(),
            filing: Filing::new(Arc::downgrade(&shared.searches)),
            virtual_clock: (shared.store.clock() != Clock::Real).then(VirtualClock::default),
            // The first transaction finds out.
            earliest_timer: Some(Moment::MIN),
            clock: Arc::clone(&shared.clock),
            availability: Availability::new(Arc::clone(&shared.clock), shared.store.clock() != Clock::Real),
            // The first transaction finds out.
            is_catching_up: true,
            clock_repair: None,
            changes: Vec::new(),
            suspects: Vec::new(),
            pulses: 0,
            vitals: Arc::clone(&shared.vitals),
            resting_until: None,
            stop_by: None,
        })
    }

    pub fn run(mut self, runner: &Runner) {
        loop {
            let commands = self.inbox.take_some(self.time_to_sleep());
            self.check_in();
            commands.into_iter().for_each(|command| self.accept(command));

            let is_quiet = self.changes.is_empty() && self.dispatch.is_quiet() && !self.is_timer_due();
            let earliest = self.earliest_deadline();
            let new_time =
                self.virtual_clock.as_mut().filter(|_| is_quiet).and_then(|clock| clock.step(earliest));
            if !self.changes.is_empty()
                || (self.time_to_rest().is_zero() && (new_time.is_some() || self.has_work()))
            {
                self.transact(new_time)
                    .actions
                    .into_iter()
                    .for_each(|(lane, assignment)| runner.begin(lane, assignment));
            }
            if self.filing.is_due(self.is_timer_due()) {
                self.filing.file_some(&mut *self.store, &self.caches);
            }
            self.dispatch.lines.expire_polls();
            self.holds.sweep();
            self.caches.recent.lock().sweep();
            let is_done = |stop_by| {
                Instant::now() >= stop_by || (self.changes.is_empty() && !self.dispatch.is_acting())
            };
            if self.stop_by.is_some_and(is_done) {
                return;
            }
        }
    }

    /// A turn that neither sleeps nor rests, for whoever drives the writer by hand.
    pub fn turn_now(&mut self, new_time: Option<Moment>) -> Turned {
        let turned =
            if self.is_idle() && new_time.is_none() { Turned::default() } else { self.transact(new_time) };
        while self.filing.is_awaited() {
            self.filing.file_some(&mut *self.store, &self.caches);
        }
        self.dispatch.lines.expire_polls();
        turned
    }

    pub fn check_in(&mut self) {
        if !self.vitals.is_failing.load(Ordering::Relaxed) {
            self.availability.check_in(self.store.clock_reading().into());
        }
    }

    pub fn assume_available(&mut self) {
        self.availability.assume_available(self.store.clock_reading().into());
    }

    pub fn is_idle(&mut self) -> bool {
        while let Some(command) = self.inbox.take_one() {
            self.accept(command);
        }
        self.changes.is_empty() && !self.has_work() && !self.filing.is_awaited()
    }

    fn time_to_sleep(&self) -> Duration {
        let can_move_clock =
            self.virtual_clock.as_ref().is_some_and(VirtualClock::is_moving) && self.dispatch.is_quiet();
        let until_work =
            match (self.has_work() || can_move_clock, self.earliest_deadline(), &self.virtual_clock) {
                _ if !self.changes.is_empty() || self.filing.is_due(self.is_timer_due()) => {
                    return Duration::ZERO;
                }
                (true, ..) => Duration::ZERO,
                (false, Some(earliest), None) => self.time_until(earliest),
                (false, ..) => LONGEST_SLEEP,
            };
        until_work.max(self.time_to_rest()).min(self.dispatch.lines.time_to_expiry()).min(LONGEST_SLEEP)
    }

    pub fn earliest_deadline(&self) -> Option<Moment> {
        let timer = self.earliest_timer.filter(|at| !self.caches.broker_sync.blocks_timer(*at));
        timer.into_iter().chain(self.dispatch.earliest_opening()).min()
    }

    fn time_until(&self, moment: Moment) -> Duration {
        SystemTime::from(moment).duration_since(self.read_clock()).unwrap_or_default()
    }

    fn read_clock(&self) -> SystemTime {
        self.clock.adjust(self.store.clock_reading())
    }

    fn note_poll(&mut self, queue: Queue, worker_id: Option<String>) {
        let at = self.virtual_clock.as_ref().map_or_else(|| self.read_clock().into(), VirtualClock::now);
        let has_domain = queue.has_domain();
        let previous = self.caches.polls.lock().put(queue, Poll { worker_id, at });
        if has_domain && previous.is_none_or(|poll| at.since(poll.at) > ACTIVE_DOMAIN_WINDOW) {
            self.availability.report_new_domain();
        }
    }

    fn time_to_rest(&self) -> Duration {
        self.resting_until.map_or(Duration::ZERO, |until| until.saturating_duration_since(Instant::now()))
    }

    fn has_work(&self) -> bool {
        self.is_timer_due()
            || self.dispatch.has_work()
            || !self.suspects.is_empty()
            || self.availability.needs_commit()
            || self.availability.is_clock_behind()
    }

    fn is_timer_due(&self) -> bool {
        self.earliest_deadline().is_some_and(|earliest| match &self.virtual_clock {
            Some(clock) => earliest <= clock.now(),
            None => self.time_until(earliest).is_zero(),
        })
    }

    fn accept(&mut self, command: Command) {
        match command {
            Command::Change(change, hold, reply) => self.changes.push((change, Some(Caller { hold, reply }))),
            Command::Poll(queue, poller) => {
                self.note_poll(queue.clone(), poller.worker_id.clone());
                self.dispatch.add_poll(queue, poller);
            }
            Command::Edit(editor, reply) => _ = reply.send(self.edit(editor)),
            Command::Advance(goal, reply) => {
                self.virtual_clock.get_or_insert_default().add_goal(goal, reply);
                // Another node may have moved the clock, or set an earlier timer.
                self.earliest_timer = Some(Moment::MIN);
            }
            Command::FileBacklog(reply) => self.filing.add_search(reply),
            Command::Hint(hint) => self.heed(hint),
            Command::Finished(lane, claim, outcome) => {
                self.dispatch.finished(lane, claim);
                let input = outcome.map(|outcome| Input::Outcome(claim, outcome));
                self.changes.extend(input.map(|input| (Change::Apply(claim.task.run, input), None)));
            }
            Command::Drain => {
                self.dispatch.drain();
                self.holds.drain();
                self.virtual_clock.iter_mut().for_each(|clock| clock.give_up(&EngineError::Stopping));
            }
            Command::Stop => self.stop_by = Some(Instant::now() + GRACE),
        }
    }

    fn heed(&mut self, hint: Hint) {
        match hint {
            Hint::Changed(runs) => {
                self.suspects.extend(runs.into_iter().filter(|run| self.holds.is_held(*run)))
            }
            Hint::Grown(queues) => queues.iter().for_each(|queue| self.dispatch.look_again(queue)),
            Hint::Freed(gates) => self.dispatch.open_gates(&gates.into_iter().collect()),
            Hint::Polled(polls) => {
                polls.into_iter().for_each(|(queue, worker_id)| self.note_poll(queue, worker_id))
            }
            Hint::Missed => self.dispatch.look_everywhere(),
            Hint::Pulse { earliest_timer } => {
                self.earliest_timer = self.earliest_timer.into_iter().chain(earliest_timer).min();
                self.pulses += 1;
                if self.pulses.is_multiple_of(PULSES_PER_CHECK) {
                    self.dispatch.look_around();
                    self.availability.invalidate_outages();
                    self.suspects.extend(self.holds.sample(MOST_REQUESTS));
                }
            }
        }
    }

    /// Documents change in a transaction of their own, so that every run in a batch sees the same ones.
    fn edit(&mut self, editor: Editor) -> Result<()> {
        let committed = survive(&self.vitals, || {
            let mut batch =
                Batch::begin(&mut *self.store, &self.caches, &Wants { catalog: true, ..Wants::default() })?;
            self.availability.begin(&mut batch)?;
            batch.edit(editor)?;
            self.availability.save(&mut batch, true)?;
            batch.commit()
        });
        match &committed {
            Ok(committed) => self.learn(committed),
            Err(_) => self.store.rollback(),
        }
        committed.map(drop)
    }

    /// Begins the repair after the clock has gone back. Later transactions examine the timers.
    fn rearm_schedules(&mut self) {
        if self.edit(Box::new(crate::schedules::rearm_schedules)).is_ok() {
            self.dispatch.look_everywhere();
            self.clock_repair = Some(ClockRepair::begin_timers(self.read_clock().into()));
        }
    }

    fn transact(&mut self, new_time: Option<Moment>) -> Turned {
        if self.availability.is_clock_behind() && self.clock_repair.is_none() {
            self.rearm_schedules();
        }
        let (changes, callers): (Vec<_>, Vec<_>) = std::mem::take(&mut self.changes).into_iter().unzip();
        let due_timers = if new_time.is_some() || self.is_timer_due() { MOST_TIMERS } else { 0 };
        let mut wants = Wants {
            runs: std::mem::take(&mut self.suspects),
            due_timers,
            clock: new_time,
            ..Wants::default()
        };
        for change in &changes {
            launch::note_wants(change, &mut wants);
        }
        wants.runs.extend(self.dispatch.undelivered().iter().map(|claim| claim.task.run.key));
        wants.marks.extend(self.is_catching_up.then(CatchUp::name_mark));
        let began = Instant::now();
        let (mut taken_runs, mut has_skipped, mut now) = (Vec::new(), false, Moment::MIN);
        let transaction = || {
            let mut batch = Batch::begin(&mut *self.store, &self.caches, &wants)?;
            self.availability.begin(&mut batch)?;
            batch.exclude_runs(&self.bisection);
            (taken_runs, now) = (batch.list_taken_runs(), batch.now);
            if self.vitals.is_failing.load(Ordering::Relaxed) {
                batch.set_mark(MarkOf::Probe.named(""), batch.now.to_string(), None);
            }
            batch.commit.may_put_off_listings = self.filing.may_put_off();
            if self.virtual_clock.is_none() {
                // A result that came in time must not find that its task has timed out.
                let latest = batch.now.saturating_sub(self.inbox.lag().saturating_sub(MOST_OVERTAKING));
                batch
                    .due
                    .retain(|timer| timer.at <= latest && !self.caches.broker_sync.blocks_timer(timer.at));
            }
            for claim in self.dispatch.undelivered() {
                _ = batch.apply(claim.task.run, Input::Release(*claim))?;
            }
            let results =
                changes.into_iter().map(|change| batch.change(change)).collect::<Result<Vec<_>>>()?;
            self.dispatch.renew_due_leases(&mut batch)?;
            let is_catching_up = catch_up::fire_timers(&mut batch, self.is_catching_up)?;
            let repair = self.clock_repair.map(|repair| repair.advance(&mut batch)).transpose()?;
            self.dispatch.hand_out(&mut batch)?;
            let verdicts = self.holds.judge(&mut batch, &callers, results)?;
            let is_writing = new_time.is_some() || !batch.runs.is_empty();
            self.availability.save(&mut batch, is_writing)?;
            (taken_runs, has_skipped) = (batch.list_taken_runs(), batch.holds_deferred_run());
            Ok((batch.commit()?, verdicts, is_catching_up, repair))
        };
        match survive(&self.vitals, transaction) {
            Ok((committed, verdicts, is_catching_up, repair)) => {
                self.is_catching_up = is_catching_up;
                self.clock_repair = repair.flatten();
                if let Some(None) = repair {
                    self.availability.confirm_repair();
                }
                self.time(began, &committed);
                self.bisection.record_success(&taken_runs, has_skipped);
                let was_idle = callers.is_empty() && !committed.has_changed_runs;
                self.learn(&committed);
                let actions = self.dispatch.deliver(&committed);
                self.holds.answer(&committed, &wants.runs, callers, verdicts);
                self.resting_until =
                    (was_idle && self.has_work()).then(|| Instant::now() + REST_AFTER_CONTENTION);
                Turned { runs: committed.runs.into_values().flatten().collect(), actions }
            }
            Err(error) => {
                let has_requests = callers.iter().any(Option::is_some);
                if let Some(key) =
                    self.bisection.record_failure(&taken_runs, has_requests, &error.to_string())
                {
                    tracing::error!(key, %error, "quarantined a run whose changes cannot be committed");
                    let cause = format!("its changes cannot be committed: {error}");
                    self.bisection.rejected.lock().insert(key, (cause, now + BROKEN_RUN_DELAY));
                }
                self.fail(callers, &error);
                Turned::default()
            }
        }
    }

    fn time(&self, began: Instant, committed: &Committed) {
        self.vitals.commit_time.observe(began.elapsed().as_secs_f64());
        let now = if self.virtual_clock.is_some() { committed.now.into() } else { self.read_clock() };
        for at in &committed.fired {
            self.vitals.lateness.observe(now.duration_since((*at).into()).unwrap_or_default().as_secs_f64());
        }
    }

    fn learn(&mut self, committed: &Committed) {
        self.earliest_timer = committed.earliest_timer;
        self.availability.confirm_commit(committed.now);
        self.filing.note(committed.backlog);
        self.virtual_clock.iter_mut().for_each(|clock| clock.set(committed.now));
        if self.vitals.is_failing.swap(false, Ordering::Relaxed) {
            tracing::info!("the store works again");
        }
    }

    fn fail(&mut self, callers: Vec<Option<Caller>>, error: &EngineError) {
        self.store.rollback();
        self.resting_until = Some(Instant::now() + REST_AFTER_FAILURE);
        self.vitals.failed_commits.inc();
        if !self.vitals.is_failing.swap(true, Ordering::Relaxed) {
            tracing::error!(%error, "cannot commit");
        }
        // The commit may have gone through all the same.
        self.earliest_timer = Some(Moment::MIN);
        self.dispatch.fail(error);
        self.virtual_clock.iter_mut().for_each(|clock| clock.give_up(error));
        callers.into_iter().flatten().for_each(|caller| _ = caller.reply.send(Err(error.clone())));
    }
}

/// A panic fails its transaction, and not the server.
fn survive<T>(vitals: &Vitals, transaction: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(transaction)).unwrap_or_else(|_| {
        vitals.panics.inc();
        Err(EngineError::internal(Unreadable::after_panic()))
    })
}
