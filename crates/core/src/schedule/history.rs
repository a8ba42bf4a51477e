//! Decides whether a due moment of a schedule starts a run.
//!
//! | The moment | Decision |
//! |---|---|
//! | Has fired before | `Ignore` |
//! | Is reached after the schedule was paused | `Skip`, with all other overdue moments |
//! | Fell in downtime, and the schedule does not catch up | `Skip` |
//! | Any other, however late | `Start` |

use std::time::Duration;

use fermata_time::Moment;
use serde::{Deserialize, Serialize};

use super::Schedule;
use crate::Outages;
use crate::intervals::Intervals;

const MILLISECOND: Duration = Duration::from_millis(1);

/// A moment this close to the end of downtime still fires, so that a quick restart skips nothing.
const DOWNTIME_TOLERANCE: Duration = Duration::from_secs(1);

/// Maximum number of records for consecutive skipped moments. The last record covers the rest of the downtime.
const MAX_SKIP_RECORDS: u32 = 100;

const MAX_FIRED_INTERVALS: usize = 16;

/// What the schedules with one name have done.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct ScheduleHistory {
    /// The intervals in which every moment has fired. A single latest moment would stop the schedule for as long as a
    /// wrong clock had been ahead.
    fired: Intervals,
    consecutive_skip_count: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FiringAction {
    Start,
    /// No run starts, and the moment is recorded as skipped.
    Skip(SkipReason),
    /// No run starts, and nothing is recorded.
    Ignore,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SkipReason {
    Downtime,
    Paused,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct FiringDecision {
    pub action: FiringAction,
    /// The action also applies to the schedule's later moments up to this one.
    pub applies_until: Moment,
}

impl ScheduleHistory {
    /// The history of a schedule that has fired every moment up to `last_fired`.
    pub fn from_last_fired(last_fired: Moment) -> Self {
        Self { fired: vec![(Moment::MIN, last_fired + MILLISECOND)].into(), consecutive_skip_count: 0 }
    }

    /// Decides the moment `at` of `schedule`, and adds the decision to the history.
    pub fn decide(
        &mut self,
        schedule: &Schedule,
        at: Moment,
        now: Moment,
        outages: &Outages,
    ) -> FiringDecision {
        let decision = |action, end: Moment| FiringDecision { action, applies_until: end.max(at) };
        if let Some(fired) = self.fired.find(at) {
            return decision(FiringAction::Ignore, fired.end.saturating_sub(MILLISECOND));
        }
        if schedule.is_paused {
            return decision(FiringAction::Skip(SkipReason::Paused), now);
        }
        let skipped_until =
            outages.find_downtime(at).map(|downtime| downtime.end.saturating_sub(DOWNTIME_TOLERANCE));
        match skipped_until.filter(|until| at <= *until) {
            // Only a clock that was far behind arms a schedule for moments before it existed.
            Some(until) if schedule.from.is_none() && at < schedule.created_at => {
                decision(FiringAction::Ignore, until.min(schedule.created_at))
            }
            Some(until) if !schedule.catches_up => {
                self.consecutive_skip_count = (self.consecutive_skip_count + 1) % MAX_SKIP_RECORDS;
                let is_last_record = self.consecutive_skip_count == 0;
                decision(FiringAction::Skip(SkipReason::Downtime), if is_last_record { until } else { at })
            }
            _ => {
                self.record_start(schedule, at);
                decision(FiringAction::Start, at)
            }
        }
    }

    fn record_start(&mut self, schedule: &Schedule, at: Moment) {
        let precedes =
            |end: Moment| schedule.next_after(end.saturating_sub(MILLISECOND)).is_some_and(|it| it.at == at);
        let previous_end = self.fired.iter().map(|fired| fired.end).rfind(|end| *end <= at);
        self.fired.insert(previous_end.filter(|end| precedes(*end)).unwrap_or(at)..at + MILLISECOND);
        self.fired.merge_earliest(MAX_FIRED_INTERVALS);
        self.consecutive_skip_count = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::OutageKind;
    use crate::json::json;

    fn to_hour(hour: u64) -> Moment {
        Moment::EPOCH + Duration::from_hours(hour)
    }

    /// Decides each of `hours` of an hourly schedule, after an outage from 1:30 to 500:30.
    fn decide_hours(catches_up: bool, kind: OutageKind, hours: &[u64]) -> Vec<FiringDecision> {
        let mut document = json!({
            "name": "s", "cronExpression": "0 0 * * * *", "runCatchupScheduleInstances": catches_up,
            "startWorkflowRequest": { "name": "w" },
        });
        let schedule = Schedule::read(&mut document).unwrap();
        let half_hour = Duration::from_mins(30);
        let mut outages = Outages::default();
        outages.record(kind, to_hour(1) + half_hour..to_hour(500) + half_hour);
        let mut history = ScheduleHistory::default();
        hours.iter().map(|hour| history.decide(&schedule, to_hour(*hour), to_hour(501), &outages)).collect()
    }

    fn list_actions(decisions: Vec<FiringDecision>) -> Vec<FiringAction> {
        decisions.into_iter().map(|decision| decision.action).collect()
    }

    #[test]
    fn only_downtime_skips_a_moment_and_only_without_catch_up() {
        let (start, skip) = (FiringAction::Start, FiringAction::Skip(SkipReason::Downtime));
        let hours = [1, 2, 501];
        assert_eq!(list_actions(decide_hours(false, OutageKind::Downtime, &hours)), [start, skip, start]);
        assert_eq!(list_actions(decide_hours(true, OutageKind::Downtime, &hours)), [start; 3]);
        assert_eq!(list_actions(decide_hours(false, OutageKind::Stall, &hours)), [start; 3]);
    }

    #[test]
    fn the_hundredth_record_covers_the_rest_of_the_downtime() {
        let decisions = decide_hours(false, OutageKind::Downtime, &Vec::from_iter(2..=101));
        assert_eq!(decisions[98].applies_until, to_hour(100));
        assert_eq!(decisions[99].applies_until, to_hour(500) + Duration::from_secs(30 * 60 - 1));
    }

    #[test]
    fn a_moment_fires_once_and_one_that_a_wrong_clock_passed_over_still_fires() {
        let decisions = decide_hours(true, OutageKind::Stall, &[1, 2, 3, 900, 2, 4, 900]);
        assert_eq!(decisions[4], FiringDecision { action: FiringAction::Ignore, applies_until: to_hour(3) });
        assert_eq!(list_actions(decisions)[5..], [FiringAction::Start, FiringAction::Ignore]);
    }
}
