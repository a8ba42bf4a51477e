//! Fires the timers that fell due during an outage in causal order.
//!
//! With the server up, what a timer sets off is finished before a later timer is due: a child completes before its
//! parent's timeout, and a producer's event arrives before its consumer's deadline. After an outage both timers are due
//! at once. So a timer that another run can affect waits for the engine's own work that earlier timers set off.
//!
//! The state is a mark that every transaction holds while the catch-up lasts, so the order holds across nodes.

use std::collections::BTreeMap;
use std::time::Duration;

use fermata_core::{Input, RunKey, Timer};
use fermata_time::Moment;
use serde::{Deserialize, Serialize};

use super::availability::parse_or_default;
use super::batch::Batch;
use crate::Result;
use crate::mark::MarkOf;

/// How long one run's work can block later timers, since a host may hang and a loop may not end.
const MAX_BLOCKING_PER_RUN: Duration = Duration::from_secs(10);

/// How long after an outage any work can block later timers.
const MAX_BLOCKING: Duration = Duration::from_mins(1);

const MAX_PENDING_RUNS: usize = 512;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct CatchUp {
    /// The due time of the last timer that it fired.
    horizon: Moment,
    pending: BTreeMap<RunKey, PendingWork>,
}

/// Unfinished work of a run that can affect other runs.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct PendingWork {
    /// The due time of the timer that set it off.
    caused_at: Moment,
    expires_at: Moment,
}

/// Fires the due timers of `batch`, and delivers messages. `holds_mark` says whether the transaction began with the mark
/// of the catch-up. Returns whether the next one must.
pub(super) fn fire_timers(batch: &mut Batch<'_>, holds_mark: bool) -> Result<bool> {
    let outage_index = batch.due.iter().position(|timer| batch.outages.find(timer.at).is_some());
    if holds_mark {
        let mut catch_up = CatchUp::resume(batch)?;
        catch_up.fire_timers(batch)?;
        return Ok(catch_up.save(batch)? || outage_index.is_some());
    }
    // Timers that fell due during an outage wait for a transaction that has the mark.
    batch.due.truncate(outage_index.unwrap_or(usize::MAX));
    batch.fire_timers()?;
    batch.deliver_messages()?;
    Ok(outage_index.is_some())
}

impl CatchUp {
    pub fn name_mark() -> String {
        MarkOf::CatchUp.named("")
    }

    /// Reads the state, whose mark `batch` must hold, and continues the pending work. That cannot wait for its own
    /// timers, which are behind the blocked ones.
    fn resume(batch: &mut Batch<'_>) -> Result<Self> {
        let mut catch_up: Self = parse_or_default(batch.mark(&Self::name_mark())?.flatten());
        // An expiry that is too far ahead is from before the clock went back.
        let expiries = batch.now + Duration::from_millis(1)..=batch.now + MAX_BLOCKING_PER_RUN;
        catch_up.pending.retain(|_, work| expiries.contains(&work.expires_at));
        let locked_elsewhere = batch.try_hold(catch_up.pending.keys().copied().collect())?;
        catch_up.pending.retain(|key, _| batch.run(*key).is_some() || locked_elsewhere.contains(key));
        for key in catch_up.pending.keys() {
            batch.tell(*key, Input::Decide)?;
        }
        Ok(catch_up)
    }

    /// Fires the due timers of `batch` up to the first that has to wait, and leaves only those in `batch.due`.
    fn fire_timers(&mut self, batch: &mut Batch<'_>) -> Result<()> {
        let mut has_new_work = true;
        let mut fired_count = 0;
        while let Some(&timer) = batch.due.get(fired_count) {
            if has_new_work && timer.at != self.horizon {
                self.deliver_messages(batch)?;
                has_new_work = false;
            }
            if (fired_count > 0 && batch.is_full()) || self.blocks(batch, timer) {
                break;
            }
            batch.tell(timer.run, Input::Timer(timer.seq))?;
            self.horizon = timer.at;
            fired_count += 1;
            if let Some(outage) = batch.outages.find(timer.at)
                && has_blocking_work(batch, timer.run)
            {
                let expires_at = (batch.now + MAX_BLOCKING_PER_RUN).min(outage.end + MAX_BLOCKING);
                self.pending.entry(timer.run).or_insert(PendingWork { caused_at: timer.at, expires_at });
                has_new_work = true;
            }
        }
        batch.due.truncate(fired_count);
        self.deliver_messages(batch)
    }

    fn blocks(&self, batch: &Batch<'_>, timer: Timer) -> bool {
        let can_be_affected = || {
            batch.catalog.workspace.handlers.events().next().is_some()
                || batch.run(timer.run).is_some_and(|run| run.can_be_affected_by_other_runs())
        };
        let is_earlier = |work: &PendingWork| work.caused_at < timer.at && batch.now < work.expires_at;
        (self.pending.len() >= MAX_PENDING_RUNS || can_be_affected()) && self.pending.values().any(is_earlier)
    }

    /// Delivers messages, and moves the pending work from the runs that have finished it to the runs that they reached.
    fn deliver_messages(&mut self, batch: &mut Batch<'_>) -> Result<()> {
        let is_in_outage = batch.outages.find(self.horizon).is_some() && !self.pending.is_empty();
        batch.catch_up_time = is_in_outage.then_some(self.horizon);
        batch.deliver_messages()?;
        let mut unvisited: Vec<_> = self.pending.iter().map(|(key, work)| (*key, *work)).collect();
        while let Some((sender, work)) = unvisited.pop() {
            for &receiver in batch.stirred.get(&sender).into_iter().flatten() {
                if self.pending.insert(receiver, work).is_none() {
                    unvisited.push((receiver, work));
                }
            }
        }
        // A child has a higher key than its parent, so one pass reaches every level.
        for run in batch.runs() {
            if let Some(&work) = run.origin.parent.and_then(|parent| self.pending.get(&parent.run.key)) {
                self.pending.entry(run.id.key).or_insert(work);
            }
        }
        self.pending.retain(|key, _| batch.run(*key).is_none() || has_blocking_work(batch, *key));
        Ok(())
    }

    /// Adds the state to `batch`, if it has changed. Returns whether work is still pending.
    fn save(mut self, batch: &mut Batch<'_>) -> Result<bool> {
        let is_pending = !self.pending.is_empty();
        if !is_pending {
            self = Self::default();
        }
        let text = serde_json::json!(self).to_string();
        if batch.mark(&Self::name_mark())?.flatten().map_or(is_pending, |stored| stored != text) {
            batch.set_mark(Self::name_mark(), text, None);
        }
        Ok(is_pending)
    }
}

/// Whether the engine has work left for a run, and that work can affect other runs.
fn has_blocking_work(batch: &Batch<'_>, key: RunKey) -> bool {
    batch.run(key).is_some_and(|run| run.can_affect_other_runs() && run.has_engine_work())
}
