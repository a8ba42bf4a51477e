//! What saving runs leads to.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Keep, OpenWait, Part, PartId, Permit, QueueEntry, Timer, Watcher};
use crate::search::{Cohort, Relisting};
use crate::{Plan, PlanHash, RunKey};

/// What must be committed, all or nothing. Removals come before additions.
#[derive(Debug, Clone, Default)]
pub struct Changes {
    pub heads_removed: Vec<RunKey>,
    pub new_heads: Vec<(RunKey, Vec<u8>)>,
    pub changed_heads: Vec<(RunKey, Vec<u8>)>,
    pub parts_removed: Vec<(RunKey, PartId)>,
    pub parts_written: Vec<Part>,
    pub timers_removed: Vec<Timer>,
    pub timers_added: Vec<Timer>,
    /// Timers too, and removed as those are.
    pub waits_added: Vec<OpenWait>,
    pub forecast: super::Forecast,
    pub watchers_removed: Vec<Watcher>,
    pub watchers_added: Vec<Watcher>,
    pub keeps_removed: Vec<Keep>,
    pub keeps_added: Vec<Keep>,
    pub dequeued: Vec<QueueEntry>,
    pub enqueued: Vec<QueueEntry>,
    pub permits_removed: Vec<Permit>,
    pub permits_added: Vec<Permit>,
    /// No place is in it twice.
    pub relisted: Vec<Relisting>,
    /// By how much each grows. One that only shrinks has no description.
    pub cohorts: BTreeMap<i64, Cohort>,
    /// The change in the number of stored runs of each plan. A snapshot is stored for as long as that is above zero.
    pub plan_counts: BTreeMap<PlanHash, i64>,
    /// The plans whose counts may rise.
    pub counted_plans: BTreeMap<PlanHash, Arc<Plan>>,
}

impl Changes {
    /// Counts a run that was stored with the plan `old`, and is now stored with the plan `new`.
    pub fn recount_plan(&mut self, old: Option<PlanHash>, new: Option<&Arc<Plan>>) {
        if old != new.map(|plan| plan.hash) {
            old.inspect(|hash| *self.plan_counts.entry(*hash).or_default() -= 1);
            if let Some(plan) = new {
                *self.plan_counts.entry(plan.hash).or_default() += 1;
                self.counted_plans.entry(plan.hash).or_insert_with(|| Arc::clone(plan));
            }
        }
    }

    /// Takes over what dropping tasks and writing log lines can lead to.
    pub(super) fn absorb(&mut self, other: Self) {
        self.parts_written.extend(other.parts_written);
        self.timers_removed.extend(other.timers_removed);
        self.forecast.absorb(&other.forecast);
        self.dequeued.extend(other.dequeued);
        self.watchers_removed.extend(other.watchers_removed);
        self.permits_removed.extend(other.permits_removed);
        self.relisted.extend(other.relisted);
        other
            .cohorts
            .into_iter()
            .for_each(|(id, cohort)| self.cohorts.entry(id).or_default().size += cohort.size);
    }
}
