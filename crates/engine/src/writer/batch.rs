//! One transaction, and the runs and marks that it holds.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use fermata_core::{
    Context, Error, Input, Outages, Plan, PlanHash, Queue, Run, RunId, RunKey, Seq, Start, Timer, Unreadable,
};
use fermata_store::{Commit, Heads, Wants, Writer};
use fermata_time::Moment;

use super::marks::Marks;
use crate::caches::Caches;
use crate::catalog::Catalog;
use crate::command::{Change, Editor};
use crate::stored::Stored;
use crate::{EngineError, Result};

/// Past this many bytes of runs, a transaction takes no more timers, messages or tasks to hand out.
pub(super) const MOST_BYTES: usize = 32 << 20;

/// The timers of a run that cannot move are put off, so that they block no others.
pub(super) const BROKEN_RUN_DELAY: Duration = Duration::from_secs(60);

/// For the runs that other runs start.
const KEYS_AT_A_TIME: usize = 16;

/// A run that is damaged, or whose step panicked, is broken: nothing that the batch did to it is kept.
pub(super) type Held = std::result::Result<Box<Run>, Unreadable>;

/// The outer error ends the whole transaction; the inner one concerns one input.
pub(super) type Outcome<T> = Result<Result<T>>;

/// What a change has led to.
#[derive(Debug, Clone, Copy)]
pub(super) struct Done {
    pub run: RunId,
    /// The task that it was about.
    pub task: Option<Seq>,
    /// Whether it had been made before, so that nothing was done now.
    pub is_repeat: bool,
}

pub(super) struct Batch<'a> {
    pub store: &'a mut dyn Writer,
    pub caches: &'a Caches,
    pub catalog: Arc<Catalog>,
    pub now: Moment,
    pub outages: Arc<Outages>,
    /// After an outage, how far overdue timers have been fired. A wait with a later deadline still takes events.
    pub catch_up_time: Option<Moment>,
    pub runs: BTreeMap<RunKey, Held>,
    /// For each run, those that its messages have gone to.
    pub stirred: HashMap<RunKey, Vec<RunKey>>,
    /// How many permits of each gate are taken, counting this transaction's.
    pub permits: HashMap<String, u64>,
    /// Each gate at which a run or its task has taken a permit.
    pub passed: Vec<(String, RunKey)>,
    pub marks: Marks,
    /// Once it has been read.
    pub listener_start: Option<Moment>,
    new_keys: std::vec::IntoIter<RunKey>,
    pub due: Vec<Timer>,
    /// The runs whose timers and queue entries are left for a later transaction.
    deferred: HashSet<RunKey>,
    pub rejected: Option<Arc<super::bisection::RejectedRuns>>,
    pub new_plans: BTreeMap<PlanHash, Arc<Plan>>,
    pub commit: Commit,
    bytes: usize,
}

impl<'a> Batch<'a> {
    pub fn begin(store: &'a mut dyn Writer, caches: &'a Caches, wants: &Wants) -> Result<Self> {
        let opened = store.begin(wants)?;
        if opened.is_reconnected {
            caches.plans.lock().clear();
        }
        let now = opened.state.now;
        let mut batch = Self {
            catalog: caches.catalog(store.reader(), opened.state.catalog_revision)?,
            store,
            caches,
            now,
            outages: Arc::default(),
            catch_up_time: None,
            runs: BTreeMap::new(),
            stirred: HashMap::new(),
            permits: HashMap::new(),
            passed: Vec::new(),
            marks: Marks::holding(&wants.marks),
            listener_start: None,
            new_keys: opened.new_keys.into_iter(),
            due: opened.due,
            deferred: HashSet::new(),
            rejected: None,
            new_plans: BTreeMap::new(),
            commit: Commit { now, ..Commit::default() },
            bytes: 0,
        };
        batch.hold(opened.heads).map(|()| batch)
    }

    /// Replaces the time that the store has given, before anything is decided.
    pub fn set_time(&mut self, now: Moment) {
        self.now = now;
        self.commit.now = now;
        self.due.retain(|timer| timer.at <= now);
    }

    pub fn runs(&self) -> impl Iterator<Item = &Run> {
        self.runs.values().flatten().map(Box::as_ref)
    }

    pub fn run(&self, key: RunKey) -> Option<&Run> {
        self.runs.get(&key)?.as_deref().ok()
    }

    /// Skips the runs that `bisection` has deferred, and treats those that it has quarantined as broken.
    pub fn exclude_runs(&mut self, bisection: &super::bisection::Bisection) {
        self.deferred = bisection.list_deferred();
        self.due.retain(|timer| !self.deferred.contains(&timer.run));
        bisection.rejected.lock().retain(|_, (_, until)| self.now < *until);
        self.rejected = Some(Arc::clone(&bisection.rejected));
        self.break_rejected_runs();
    }

    fn break_rejected_runs(&mut self) {
        let Some(rejected) = &self.rejected else { return };
        for (key, (cause, _)) in &*rejected.lock() {
            self.runs.entry(*key).and_modify(|held| *held = Err(Unreadable(cause.clone())));
        }
    }

    pub fn holds_deferred_run(&self) -> bool {
        self.deferred.iter().any(|key| self.runs.contains_key(key))
    }

    /// The stored runs that this transaction may have changed.
    pub fn list_taken_runs(&self) -> Vec<RunKey> {
        self.runs()
            .filter(|run| !run.is_new())
            .map(|run| run.id.key)
            .filter(|key| !self.deferred.contains(key))
            .collect()
    }

    pub fn is_full(&self) -> bool {
        self.bytes > MOST_BYTES
    }

    pub fn change(&mut self, change: Change) -> Outcome<Done> {
        let is_held = || EngineError::internal("a mark that the transaction began with is not held");
        match change {
            Change::Start(source, start) => self.launch(source, *start)?.ok_or_else(is_held),
            Change::Publish(event) => self.publish(event)?.ok_or_else(is_held),
            Change::Consume(batch) => self.consume_messages(&batch),
            Change::DeleteExpiredEvents => Ok(Ok(self.delete_expired_events())),
            Change::Apply(id, input) => self.apply(id, input),
            Change::Purge(id) => self.purge(id),
            Change::Once(call, change) => self.change_once(&call, *change),
            Change::AtGate(_, change) => self.change(*change),
        }
    }

    pub fn apply(&mut self, id: RunId, input: Input) -> Outcome<Done> {
        let is_own_work = matches!(
            input.bare(),
            Input::Outcome(..) | Input::Renew(_) | Input::Decide | Input::Expire(_) | Input::Failure(_)
        );
        let is_meant = |run: &Run| run.id == id && (run.is_visible() || is_own_work);
        if !self.runs.get(&id.key).is_some_and(|held| held.as_deref().ok().is_none_or(is_meant)) {
            return Ok(Err(EngineError::no_such_run(id)));
        }
        if let Input::Restart(Some(plan)) = input.bare() {
            self.keep_plan(plan);
        }
        let task = self.with_run(id.key, |run, context| run.apply(input, context))?;
        self.schedule_key_expiry(id)?;
        Ok(task.map(|task| Done { run: id, task, is_repeat: false }))
    }

    pub fn edit(&mut self, editor: Editor) -> Result<()> {
        let edits = editor(self.store.reader(), self.now)?;
        self.commit.documents = edits.documents;
        self.marks.written.extend(self.catalog.mark_for(&self.commit).map(|mark| (mark.name.clone(), mark)));
        edits.errands.into_iter().try_for_each(|(plan, start)| self.start(plan, start)?.map(drop))
    }

    pub fn fire_timers(&mut self) -> Result<()> {
        for index in 0..self.due.len() {
            if index > 0 && self.is_full() {
                self.due.truncate(index);
                break;
            }
            let Timer { run, seq, .. } = self.due[index];
            _ = self.with_run(run, |run, context| run.apply(Input::Timer(seq), context))?;
        }
        Ok(())
    }

    /// The first tasks in the store's part of a queue, and whether there may be more.
    pub fn claim(&mut self, queue: &Queue, most: usize) -> Result<(Vec<(RunKey, Seq)>, bool)> {
        let claimed = self.store.claim(queue, most)?;
        self.hold(claimed.heads)?;
        let mut tasks = Vec::new();
        let has_deferred = claimed.entries.iter().any(|entry| self.deferred.contains(&entry.run));
        for entry in claimed.entries {
            if self.deferred.contains(&entry.run) {
                continue;
            }
            if self.is_full() && !tasks.is_empty() {
                return Ok((tasks, true));
            }
            let (key, seq) = (entry.run, entry.seq);
            match self.with_run(key, |run, context| Ok(run.is_filed_in_queue(seq, context.archive)?))? {
                Ok(true) => tasks.push((key, seq)),
                // An entry that nothing will ever take would block the queue.
                Ok(false) => self.commit.runs.dequeued.push(entry),
                Err(_) => {
                    self.commit.runs.timers_added.push(Timer {
                        at: self.now + BROKEN_RUN_DELAY,
                        run: key,
                        seq,
                    });
                    self.commit.runs.dequeued.push(entry);
                }
            }
        }
        Ok((tasks, claimed.has_more || has_deferred))
    }

    /// Lets the core act on a run that this transaction holds.
    pub fn with_run<T>(
        &mut self,
        key: RunKey,
        act: impl FnOnce(&mut Run, &mut Context<'_>) -> std::result::Result<T, Error>,
    ) -> Outcome<T> {
        let Some(held) = self.runs.get_mut(&key) else { return Ok(Err(EngineError::no_such_run(key))) };
        let result = match held {
            Ok(run) => {
                let weight = run.weight();
                let result =
                    decide(self.store, self.caches, &self.catalog, &self.outages, self.now, |context| {
                        act(run, context)
                    })?;
                self.bytes += run.weight() - weight;
                if let Err(Error::Unreadable(cause)) = &result {
                    tracing::error!(run = %run.id, %cause, "a run cannot move");
                    *held = Err(cause.clone());
                }
                result
            }
            Err(cause) => Err(cause.clone().into()),
        };
        Ok(result.map_err(EngineError::from))
    }

    pub fn start(&mut self, plan: Arc<Plan>, mut start: Start) -> Outcome<RunId> {
        self.record_earlier_events(&plan, &mut start.origin)?;
        if self.new_keys.len() == 0 {
            self.new_keys = self.store.new_keys(KEYS_AT_A_TIME.max(self.runs.len()))?.into_iter();
        }
        let key = self.new_keys.next().ok_or_else(|| EngineError::internal("the store gave no keys"))?;
        let id = RunId::new(key, fastrand::u64(..));
        self.keep_plan(&plan);
        let started = decide(self.store, self.caches, &self.catalog, &self.outages, self.now, |context| {
            Run::start(id, plan, start, context)
        })?;
        Ok(started.map_err(EngineError::from).map(|run| {
            self.bytes += run.weight();
            self.runs.insert(key, Ok(run.into()));
            id
        }))
    }

    /// Holds those of the runs that it can without waiting, and gives those that another transaction holds.
    pub fn try_hold(&mut self, mut runs: Vec<RunKey>) -> Result<Vec<RunKey>> {
        runs.retain(|key| !self.runs.contains_key(key));
        let (heads, busy) = if runs.is_empty() { Default::default() } else { self.store.try_hold(&runs)? };
        self.hold(heads).map(|()| busy)
    }

    pub fn pop_message(&mut self, sender: RunKey) {
        self.runs.get_mut(&sender).into_iter().flatten().for_each(|run| run.pop_message());
    }

    pub fn hold(&mut self, heads: Heads) -> Result<()> {
        for (key, head) in heads {
            if !self.runs.contains_key(&key) {
                let held =
                    Stored::lend(self.store.reader(), |stored| self.caches.decode(key, &head, stored))?;
                self.runs.insert(
                    key,
                    held.map(|mut run| {
                        run.set_epoch(self.store.epoch());
                        Box::new(run)
                    })
                    .inspect_err(|cause| tracing::error!(key, %cause, "a run cannot be read")),
                );
            }
        }
        self.break_rejected_runs();
        Ok(())
    }

    fn keep_plan(&mut self, plan: &Arc<Plan>) {
        if self.caches.plans.lock().get(&plan.hash).is_none() {
            self.new_plans.insert(plan.hash, Arc::clone(plan));
        }
    }
}

/// Runs the core. A panic there is that one run's fault, and must not take the batch with it.
fn decide<T>(
    store: &mut dyn Writer,
    caches: &Caches,
    catalog: &Catalog,
    outages: &Outages,
    now: Moment,
    act: impl FnOnce(&mut Context<'_>) -> std::result::Result<T, Error>,
) -> Result<std::result::Result<T, Error>> {
    let last_poll = &|queue: &Queue| caches.polls.lock().peek(queue).map(|poll| poll.at);

    Ok(Stored::lend(store.reader(), |archive| {
        archive.recent = Some(&caches.recent);
        let mut context = Context { now, workspace: &catalog.workspace, archive, outages, last_poll };
        catch_unwind(AssertUnwindSafe(|| act(&mut context)))
            .unwrap_or_else(|_| Err(Unreadable::after_panic().into()))
    })?)
}
