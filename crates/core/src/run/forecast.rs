//! Counts of open waits by when they wake, kept as they come and go, so that a chart need not read them.

use std::collections::BTreeMap;

use fermata_time::Moment;

use super::WaitKind;

/// By how much each count changes: for each workflow, by slot and kind.
#[derive(Debug, Clone, Default)]
pub struct Forecast(BTreeMap<String, BTreeMap<(i64, WaitKind), i64>>);

impl Forecast {
    /// The length of a slot. Every zone's days and hours begin where a slot does.
    pub const SLOT_MS: i64 = 300_000;
    /// The slot that counts every wait a second time, whatever its moment.
    pub const TOTAL: i64 = i64::MIN;

    /// The slot that a moment is in, named by its start.
    pub fn slot_of(moment: Moment) -> i64 {
        moment.epoch_ms() - moment.epoch_ms().rem_euclid(Self::SLOT_MS)
    }

    /// Each slot, workflow and kind whose count changes, always in the same order.
    pub fn changes(&self) -> impl Iterator<Item = (i64, &str, WaitKind, i64)> {
        let all =
            self.0.iter().flat_map(|(workflow, counts)| counts.iter().map(move |it| (workflow.as_str(), it)));
        all.filter(|(_, (_, by))| **by != 0)
            .map(|(workflow, (&(slot, kind), &by))| (slot, workflow, kind, by))
    }

    pub fn count(&mut self, workflow: &str, (at, kind): (Moment, WaitKind), by: i64) {
        self.add(Self::slot_of(at), workflow, kind, by);
        self.add(Self::TOTAL, workflow, kind, by);
    }

    pub(super) fn absorb(&mut self, other: &Self) {
        other.changes().for_each(|(slot, workflow, kind, by)| self.add(slot, workflow, kind, by));
    }

    fn add(&mut self, slot: i64, workflow: &str, kind: WaitKind, by: i64) {
        let counts = match self.0.get_mut(workflow) {
            Some(counts) => counts,
            None => self.0.entry(workflow.to_owned()).or_default(),
        };
        *counts.entry((slot, kind)).or_default() += by;
    }
}
