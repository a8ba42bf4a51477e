//! The periods in which the server could not answer requests.
//!
//! Timeouts exclude them, so that a worker is not blamed for the server's downtime.

use std::ops::Range;
use std::time::Duration;

use fermata_time::Moment;
use serde::{Deserialize, Serialize};

use crate::intervals::Intervals;

/// Maximum number of outages of each kind that are remembered. The shortest are forgotten first.
const MAX_OUTAGES: usize = 128;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OutageKind {
    /// The server was running, but did not commit for a short time.
    Stall,
    /// The server was stopped, suspended or without its store. Schedules skip their firings in it.
    Downtime,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outages {
    /// Outages of both kinds.
    all: Intervals,
    downtime: Intervals,
}

impl Outages {
    pub fn record(&mut self, kind: OutageKind, period: Range<Moment>) {
        if kind == OutageKind::Downtime {
            self.downtime.insert(period.clone());
            self.downtime.drop_shortest(MAX_OUTAGES);
        }
        self.all.insert(period);
        self.all.drop_shortest(MAX_OUTAGES);
    }

    pub fn merge(&mut self, other: &Self) {
        other.all.iter().for_each(|period| self.record(OutageKind::Stall, period));
        other.downtime.iter().for_each(|period| self.record(OutageKind::Downtime, period));
    }

    /// Forgets everything from `now` on, which a clock that was ahead has recorded.
    pub fn truncate(&mut self, now: Moment) {
        self.all.truncate(now);
        self.downtime.truncate(now);
    }

    /// The outage of either kind that contains `moment`.
    pub fn find(&self, moment: Moment) -> Option<Range<Moment>> {
        self.all.find(moment)
    }

    pub(crate) fn find_downtime(&self, moment: Moment) -> Option<Range<Moment>> {
        self.downtime.find(moment)
    }

    /// When `timeout` expires, if it runs from `start` and stands still during the outages before `now`.
    pub(crate) fn compute_expiry(&self, start: Moment, timeout: Duration, now: Moment) -> Moment {
        start + timeout + self.all.measure_overlap(start..now)
    }
}
