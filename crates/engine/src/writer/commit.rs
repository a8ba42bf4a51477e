//! Saves the runs of a transaction, and tells the writer what has come of it.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::panic::{AssertUnwindSafe, catch_unwind};

use fermata_core::{Queue, Run, RunId, RunKey, Timer};
use fermata_store::{Left, Usage};
use fermata_time::Moment;

use super::batch::{BROKEN_RUN_DELAY, Batch, Held};
use crate::Result;
use crate::mark::MarkOf;

/// A caller waits for no more of the runs that its input has stirred.
const MOST_STIRRED: usize = 16;

pub(super) struct Committed {
    pub now: Moment,
    pub runs: BTreeMap<RunKey, Held>,
    stirred: HashMap<RunKey, Vec<RunKey>>,
    /// The queues that gained entries, and the gates that gained room.
    pub grown: Vec<Queue>,
    pub freed: BTreeSet<String>,
    pub earliest_timer: Option<Moment>,
    pub backlog: usize,
    pub has_changed_runs: bool,
    /// The moments of the timers that it took.
    pub fired: Vec<Moment>,
}

impl Batch<'_> {
    pub fn commit(mut self) -> Result<Committed> {
        // Whoever published an event may be on another node than the one that finishes its errand.
        let outlasts_batch = |errand: &&Run| errand.woke() > 0 && !(errand.is_new() && errand.is_settled());
        for (errand, woke) in
            self.runs().filter(outlasts_batch).map(|it| (it.id, it.woke())).collect::<Vec<_>>()
        {
            self.set_mark(MarkOf::Woke.named(errand), woke.to_string(), Some(self.now + fermata_time::DAY));
        }
        if self.runs().any(Run::has_begun_listening) {
            self.note_listener_start();
        }
        let broken =
            self.runs.iter().filter_map(|(key, held)| Some((*key, held.as_ref().err()?.to_string())));
        for (key, cause) in broken.collect::<Vec<_>>() {
            self.set_mark(MarkOf::SetAside.named(key), cause, Some(self.now + BROKEN_RUN_DELAY * 2));
        }
        let mut credits = BTreeMap::<&str, u64>::new();
        for run in self.runs.values_mut().flatten() {
            // Half of its changes may be among the others' by now, so the transaction is given up, and the next goes without it.
            let Ok(charged) = catch_unwind(AssertUnwindSafe(|| run.save(&mut self.commit.runs))) else {
                self.caches.unsavable.lock().insert(run.id.key);
                return Err(fermata_store::StoreError(
                    "another run hit a fault in Fermata; nothing was changed".to_owned(),
                )
                .into());
            };
            if charged > 0 {
                *credits.entry(&run.plan.name).or_default() += charged;
            }
        }
        let day = self.catalog.workspace.settings.zone.date_at(self.now);
        self.commit.usage = credits
            .into_iter()
            .map(|(name, credits)| Usage { day, workflow: name.to_owned(), credits })
            .collect();
        self.commit.marks = self.marks.written.into_values().collect();
        let of_broken_runs =
            self.due.iter().filter(|timer| self.runs.get(&timer.run).is_some_and(Held::is_err));
        self.commit
            .runs
            .timers_added
            .extend(of_broken_runs.map(|timer| Timer { at: self.now + BROKEN_RUN_DELAY, ..*timer }));
        let fired = self.due.iter().map(|timer| timer.at).collect();
        self.commit.runs.timers_removed.extend(self.due);
        self.commit.runs.timers_removed.sort_unstable();
        self.commit.runs.timers_removed.dedup();

        let Left { earliest_timer, backlog } = self.store.commit(&self.commit)?;
        self.caches.broker_sync.observe_commit(&self.commit);
        self.new_plans.into_iter().for_each(|(hash, plan)| _ = self.caches.plans.lock().put(hash, plan));
        let changes = self.commit.runs;
        let has_changed_runs = !(changes.changed_heads.is_empty()
            && changes.timers_removed.is_empty()
            && changes.dequeued.is_empty());
        let mut grown: Vec<_> = changes.enqueued.into_iter().map(|entry| entry.queue).collect();
        grown.dedup();
        // What ended as soon as it had passed was counted at the gate, but never got to be stored.
        let stored: BTreeSet<_> =
            changes.permits_added.into_iter().map(|permit| (permit.gate, permit.run)).collect();
        let fleeting =
            self.passed.into_iter().filter(|passed| !stored.contains(passed)).map(|(gate, _)| gate);
        let freed = changes.permits_removed.into_iter().map(|permit| permit.gate).chain(fleeting).collect();
        Ok(Committed {
            now: self.now,
            runs: self.runs,
            stirred: self.stirred,
            grown,
            freed,
            earliest_timer,
            backlog,
            has_changed_runs,
            fired,
        })
    }
}

impl Committed {
    /// The runs that one run's messages have reached, directly or not, and that have yet to settle.
    pub fn stirred_by(&self, first: RunKey) -> Vec<RunId> {
        let (mut seen, mut next, mut unsettled) = (BTreeSet::new(), vec![first], Vec::new());
        while let Some(key) = next.pop().filter(|_| unsettled.len() < MOST_STIRRED) {
            for &other in self
                .stirred
                .get(&key)
                .into_iter()
                .flatten()
                .filter(|other| **other != first && seen.insert(**other))
            {
                unsettled.extend(
                    self.runs
                        .get(&other)
                        .into_iter()
                        .flatten()
                        .filter(|run| !run.is_settled())
                        .map(|run| run.id),
                );
                next.push(other);
            }
        }
        unsettled.truncate(MOST_STIRRED);
        unsettled
    }
}
