//! A set of time intervals.

use std::ops::Range;
use std::time::Duration;

use fermata_time::Moment;
use rangemap::RangeSet;
use serde::{Deserialize, Serialize};

/// Half-open intervals. Those that overlap or touch are merged.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Vec<(Moment, Moment)>", into = "Vec<(Moment, Moment)>")]
pub(crate) struct Intervals(RangeSet<Moment>);

impl Intervals {
    pub fn insert(&mut self, interval: Range<Moment>) {
        if !interval.is_empty() {
            self.0.insert(interval);
        }
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = Range<Moment>> {
        self.0.iter().cloned()
    }

    /// The interval that contains `moment`.
    pub fn find(&self, moment: Moment) -> Option<Range<Moment>> {
        self.0.get(&moment).cloned()
    }

    /// How much of `span` the intervals cover.
    pub fn measure_overlap(&self, span: Range<Moment>) -> Duration {
        self.iter().map(|interval| interval.end.min(span.end).since(interval.start.max(span.start))).sum()
    }

    /// Removes everything from `moment` on.
    pub fn truncate(&mut self, moment: Moment) {
        if moment < Moment::MAX {
            self.0.remove(moment..Moment::MAX);
        }
    }

    /// Removes the shortest intervals until at most `max_count` remain.
    pub fn drop_shortest(&mut self, max_count: usize) {
        while self.0.len() > max_count
            && let Some(shortest) = self.iter().min_by_key(|interval| interval.end.since(interval.start))
        {
            self.0.remove(shortest);
        }
    }

    /// Fills the gaps between the earliest intervals until at most `max_count` remain.
    pub fn merge_earliest(&mut self, max_count: usize) {
        let last_merged = self.iter().nth(self.0.len().saturating_sub(max_count));
        if let Some((first, last)) = self.0.first().cloned().zip(last_merged) {
            self.insert(first.start..last.end);
        }
    }
}

impl From<Vec<(Moment, Moment)>> for Intervals {
    fn from(bounds: Vec<(Moment, Moment)>) -> Self {
        Self(bounds.into_iter().filter(|(start, end)| start < end).map(|(start, end)| start..end).collect())
    }
}

impl From<Intervals> for Vec<(Moment, Moment)> {
    fn from(intervals: Intervals) -> Self {
        intervals.iter().map(|interval| (interval.start, interval.end)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_intervals(bounds: &[(i64, i64)]) -> Intervals {
        let moment = Moment::from_epoch_ms;
        Vec::from_iter(bounds.iter().map(|&(start, end)| (moment(start), moment(end)))).into()
    }

    #[test]
    fn overlap_counts_only_the_covered_part_of_the_span() {
        let span = Moment::from_epoch_ms(5)..Moment::from_epoch_ms(24);
        assert_eq!(build_intervals(&[(0, 10), (20, 30), (40, 50)]).measure_overlap(span).as_millis(), 9);
    }

    #[test]
    fn each_bound_on_the_count_keeps_its_own_intervals() {
        let mut intervals = build_intervals(&[(0, 10), (20, 21), (30, 35), (40, 50)]);
        intervals.drop_shortest(3);
        assert_eq!(intervals, build_intervals(&[(0, 10), (30, 35), (40, 50)]));
        intervals.merge_earliest(2);
        assert_eq!(intervals, build_intervals(&[(0, 35), (40, 50)]));
        intervals.truncate(Moment::from_epoch_ms(45));
        assert_eq!(intervals, build_intervals(&[(0, 35), (40, 45)]));
    }
}
