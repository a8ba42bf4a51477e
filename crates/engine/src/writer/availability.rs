//! Detects the periods in which this node could not answer, and shares them through the store.
//!
//! While the writer runs it checks in several times a second, so a longer gap between check-ins is an outage. Commits
//! also save a checkpoint, so the gap between that and the next start-up is one too. An idle server writes nothing.

use std::sync::Arc;
use std::time::Duration;

use fermata_core::{OutageKind, Outages, Queue};
use fermata_store::Mark;
use fermata_time::Moment;
use serde::{Deserialize, Serialize};

use super::batch::Batch;
use crate::clock_monitor::{ClockMonitor, MIN_STEP};
use crate::mark::MarkOf;
use crate::{Poll, Result};

/// A longer gap between check-ins is a stall.
const MIN_STALL: Duration = Duration::from_secs(1);

/// A longer gap between check-ins is downtime.
const MAX_STALL: Duration = Duration::from_mins(1);

/// Maximum age of the checkpoint, while there are commits.
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(1);

const MAX_CHECKPOINT_POLLS: usize = 256;

/// What a node needs to know, after a restart, about the last moment at which the store was served.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Checkpoint {
    time: Moment,
    /// The latest poll of each queue that has a domain, since `taskToDomain` routes by those.
    polls: Vec<(String, Moment)>,
}

impl Checkpoint {
    pub fn to_mark(&self) -> Mark {
        Mark { name: name_checkpoint(), value: serde_json::json!(self).to_string(), expires: None }
    }
}

pub(super) struct Availability {
    clock: Arc<ClockMonitor>,
    is_clock_virtual: bool,
    outages: Arc<Outages>,
    /// The time of the last check-in. `None` until a transaction has read the checkpoint.
    checked_in_at: Option<Moment>,
    /// When this node last saved the checkpoint.
    saved_at: Option<Moment>,
    /// Whether the current transaction saves it.
    is_saving: bool,
    has_unsaved_outages: bool,
    /// Whether another node may have saved outages since this one read them.
    is_stale: bool,
    /// Whether to save even if nothing else is written: a new domain has been polled, or the clock has gone back.
    must_save: bool,
    /// Whether the clock has gone back, and the state that depends on it is not yet repaired.
    is_clock_behind: bool,
}

impl Availability {
    pub fn new(clock: Arc<ClockMonitor>, is_clock_virtual: bool) -> Self {
        Self {
            clock,
            is_clock_virtual,
            outages: Arc::default(),
            checked_in_at: None,
            saved_at: None,
            is_saving: false,
            has_unsaved_outages: false,
            is_stale: true,
            must_save: false,
            is_clock_behind: false,
        }
    }

    /// Gives `batch` the time that the engine uses, and the outages up to that time.
    pub fn begin(&mut self, batch: &mut Batch<'_>) -> Result<()> {
        batch.set_time(self.clock.observe(batch.now));
        batch.commit.keeps_expired = !self.clock.is_steady();
        self.is_saving = false;
        if self.is_stale {
            let mut stored: Outages = parse_or_default(batch.peek_at_mark(&name_outages())?);
            stored.truncate(batch.now);
            Arc::make_mut(&mut self.outages).merge(&stored);
            self.is_stale = false;
        }
        match self.checked_in_at {
            None => self.restore_checkpoint(batch)?,
            Some(_) => self.detect_gap(batch.now),
        }
        batch.outages = Arc::clone(&self.outages);
        Ok(())
    }

    fn restore_checkpoint(&mut self, batch: &mut Batch<'_>) -> Result<()> {
        if let Some(text) = batch.peek_at_mark(&name_checkpoint())? {
            let Checkpoint { time, polls } = parse_or_default(Some(text));
            // The migration leaves a checkpoint with no time.
            if time > Moment::EPOCH {
                self.clock.set_reference(time);
            }
            self.record(OutageKind::Downtime, time, batch.now);
            let mut known_polls = batch.caches.polls.lock();
            for (queue, at) in polls {
                known_polls.get_or_insert(Queue(queue), || Poll { worker_id: None, at });
            }
        }
        self.checked_in_at = Some(batch.now);
        Ok(())
    }

    fn detect_gap(&mut self, now: Moment) {
        let Some(previous) = self.checked_in_at.filter(|_| !self.is_clock_virtual) else { return };
        match now.since(previous) {
            gap if gap > MAX_STALL => self.record(OutageKind::Downtime, previous, now),
            gap if gap > MIN_STALL || now < previous => self.record(OutageKind::Stall, previous, now),
            _ => {}
        }
    }

    fn record(&mut self, kind: OutageKind, start: Moment, now: Moment) {
        if start < now {
            Arc::make_mut(&mut self.outages).record(kind, start..now);
            self.has_unsaved_outages = true;
        } else if start.since(now) > MIN_STEP {
            tracing::warn!("the clock has gone back from {start} to {now}");
            Arc::make_mut(&mut self.outages).truncate(now);
            self.checked_in_at = Some(now);
            self.has_unsaved_outages = true;
            self.is_clock_behind = true;
        }
    }

    /// Reports that the writer is between transactions and the store is working. `reading` is of the store's clock.
    pub fn check_in(&mut self, reading: Moment) {
        if self.checked_in_at.is_some() && !self.is_clock_virtual {
            let now = self.clock.observe(reading);
            self.detect_gap(now);
            self.checked_in_at = Some(now);
        }
    }

    /// Like [`Self::check_in`], but treats the time since the last check-in as available.
    pub fn assume_available(&mut self, reading: Moment) {
        if self.checked_in_at.is_some() {
            self.checked_in_at = Some(self.clock.observe(reading));
        }
    }

    /// Adds the outages and the checkpoint to `batch`, if they are out of date.
    pub fn save(&mut self, batch: &mut Batch<'_>, is_writing: bool) -> Result<()> {
        let interval = if self.is_clock_virtual { Duration::from_millis(1) } else { CHECKPOINT_INTERVAL };
        let is_old = self.saved_at.is_none_or(|at| !(at..at + interval).contains(&batch.now));
        let is_due = self.must_save || (is_writing && (is_old || self.has_unsaved_outages));
        // A checkpoint that is ahead of the clock makes a restart repeat the repair.
        if !is_due || self.is_clock_behind {
            return Ok(());
        }
        if self.has_unsaved_outages {
            let Some(stored) = batch.mark(&name_outages())? else { return Ok(()) };
            let mut outages: Outages = parse_or_default(stored);
            outages.merge(&self.outages);
            outages.truncate(batch.now);
            batch.set_mark(name_outages(), serde_json::json!(outages).to_string(), None);
        }
        let checkpoint = Checkpoint { time: batch.now, polls: list_domain_polls(batch) };
        let Mark { name, value, expires } = checkpoint.to_mark();
        batch.set_mark(name, value, expires);
        self.is_saving = true;
        Ok(())
    }

    /// Reports a successful commit at `now`.
    pub fn confirm_commit(&mut self, now: Moment) {
        self.checked_in_at = Some(now);
        if self.is_saving {
            self.saved_at = Some(now);
            self.has_unsaved_outages = false;
            self.must_save = false;
        }
    }

    pub fn invalidate_outages(&mut self) {
        self.is_stale = true;
    }

    pub fn report_new_domain(&mut self) {
        self.must_save = true;
    }

    /// Whether a transaction is needed for [`Self::save`] alone.
    pub fn needs_commit(&self) -> bool {
        self.must_save
    }

    pub fn is_clock_behind(&self) -> bool {
        self.is_clock_behind
    }

    pub fn confirm_repair(&mut self) {
        self.is_clock_behind = false;
        self.must_save = true;
    }
}

/// Most recent first. The scan is bounded, since there may be a queue for each customer.
fn list_domain_polls(batch: &Batch<'_>) -> Vec<(String, Moment)> {
    let polls = batch.caches.polls.lock();
    let recent = polls.iter().take(16 * MAX_CHECKPOINT_POLLS);
    let with_domain = recent.filter(|(queue, _)| queue.has_domain());
    with_domain.map(|(queue, poll)| (queue.0.clone(), poll.at)).take(MAX_CHECKPOINT_POLLS).collect()
}

fn name_checkpoint() -> String {
    MarkOf::Checkpoint.named("")
}

fn name_outages() -> String {
    MarkOf::Outages.named("")
}

pub(super) fn parse_or_default<T: Default + serde::de::DeserializeOwned>(text: Option<String>) -> T {
    text.and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default()
}
