//! Checks that every acknowledged input has an effect or a recorded failure, exactly once: the events that handlers
//! act on, the moments of schedules, and the tasks handed to workers. Also checks what retention and timeouts may do.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use fermata_core::json::Value;
use fermata_core::{Run, Task, TaskStatus};
use fermata_time::Moment;

use crate::definitions::{COMPLETING_HANDLER, LATE_WORKFLOW, SCHEDULES, STARTING_HANDLER};

#[derive(Default)]
pub struct Ledger {
    /// For each event that handlers get, how often it was stored, and the run that its payload names.
    events: BTreeMap<u64, (usize, Value)>,
    /// For each event, the number of runs that its handler has started.
    handler_run_counts: BTreeMap<u64, usize>,
    /// The runs in which the task that a handler completes has been completed.
    completed_targets: BTreeSet<String>,
    /// Each handler and event that has had a recorded failure.
    failures: BTreeSet<(String, String)>,
    /// For each schedule and moment, the number of runs that it has started.
    firing_run_counts: BTreeMap<(String, Moment), usize>,
    skipped_firings: BTreeSet<(String, Moment)>,
    pub catches_up: bool,
    /// The workers' tasks that a worker has received, or whose reply a crash may have lost.
    pub received_tasks: BTreeSet<String>,
    /// The runs that an operator has asked to remove.
    pub removal_requests: BTreeSet<String>,
    /// Retention may remove the runs that ended before this.
    pub retention_limit: Moment,
    pub outages: Vec<Range<Moment>>,
    /// The latest time at which a node came back from an outage, a crash or a clock step.
    pub last_recovery: Moment,
    pub has_clock_stepped: bool,
}

impl Ledger {
    pub fn record_event(&mut self, token: u64, payload: &Value) {
        let (store_count, target) = self.events.entry(token).or_default();
        *store_count += 1;
        *target = payload["run"].clone();
    }

    /// Checks one committed change of a run. Returns what it shows to have been covered.
    pub fn check_change(&mut self, before: Option<&Run>, run: &Run, now: Moment) -> Option<&'static str> {
        if run
            .tasks()
            .any(|task| task.status == TaskStatus::Completed && task.node(&run.plan).reference == "t1")
        {
            self.completed_targets.insert(run.id.to_string());
        }
        for task in run.tasks().filter(|task| task.status == TaskStatus::TimedOut) {
            let previous = before.and_then(|before| before.task(task.seq));
            previous.inspect(|previous| self.check_response_timeout(run, previous, now));
        }
        if let Some(failure) = run.failure() {
            self.failures.extend(failure.handler.clone().zip(failure.event_id.clone()));
            return Some("handler failure");
        }
        let (input, record) = (run.input().value(), run.output().value());
        if record["skipped"] == true && before.is_none_or(|before| before.output().is_empty()) {
            let firing = read_firing(&record["scheduleName"], &record["scheduledTime"])?;
            assert!(
                !self.catches_up && firing.1 <= self.last_recovery,
                "{firing:?} was skipped with the server up"
            );
            self.skipped_firings.insert(firing);
            return Some("skipped firing");
        }
        if before.is_some() {
            return None;
        }
        if let Some(firing) = read_firing(&input["_startedByScheduler"], &input["_scheduledTime"]) {
            assert!(firing.1 <= now, "{firing:?} fired early, at {now}");
            *self.firing_run_counts.entry(firing).or_default() += 1;
            return Some("firing");
        }
        let token = input["handled"].as_u64().filter(|_| run.plan.name == LATE_WORKFLOW)?;
        *self.handler_run_counts.entry(token).or_default() += 1;
        Some("handler start")
    }

    fn check_response_timeout(&self, run: &Run, previous: &Task, now: Moment) {
        let timeout_seconds =
            previous.node(&run.plan).source.value()["taskDefinition"]["responseTimeoutSeconds"].as_u64();
        if let Some(seconds) =
            timeout_seconds.filter(|_| is_with_worker(run, previous) && !self.has_clock_stepped)
        {
            let measure_overlap =
                |outage: &Range<Moment>| outage.end.since(outage.start.max(previous.updated_at));
            let available =
                now.since(previous.updated_at) - self.outages.iter().map(measure_overlap).sum::<Duration>();
            assert!(
                available >= Duration::from_secs(seconds),
                "an outage timed out {}",
                run.id.task(previous.seq)
            );
        }
    }

    pub fn check_removal(&self, run: &Run) {
        assert!(
            self.removal_requests.contains(&run.id.to_string())
                || run.ended_at().is_some_and(|ended_at| ended_at < self.retention_limit),
            "{} was removed before its retention had passed",
            run.id
        );
    }

    /// To be called when no node has anything left to do.
    pub fn check_hand_outs<'a>(&self, open_tasks: impl Iterator<Item = (&'a Run, &'a Task)>) {
        for (run, task) in open_tasks.filter(|(run, task)| is_with_worker(run, task)) {
            let id = run.id.task(task.seq).to_string();
            assert!(self.received_tasks.contains(&id), "{id} is with no worker");
        }
    }

    /// To be called at the end, when every schedule has ended.
    pub fn check_effects<'a>(&self, runs: impl Iterator<Item = &'a Run> + Clone) {
        for (token, (store_count, target)) in &self.events {
            let failures = runs.clone().filter_map(Run::failure).filter(|failure| {
                failure.handler.as_deref() == Some(STARTING_HANDLER)
                    && failure.event_id == Some(token.to_string())
            });
            let run_count = self.handler_run_counts.get(token).unwrap_or(&0);
            assert_eq!(
                run_count + failures.count(),
                *store_count,
                "the runs and failures of the event {token}"
            );
            assert!(
                target.as_str().is_some_and(|run| self.completed_targets.contains(run))
                    || self.failures.contains(&(COMPLETING_HANDLER.to_owned(), token.to_string())),
                "the event {token} completed no task, and left no failure"
            );
        }
        for schedule in &SCHEDULES {
            for firing in schedule.list_moments().map(|moment| (schedule.name.to_owned(), moment)) {
                let run_count = self.firing_run_counts.get(&firing).copied().unwrap_or(0);
                let is_skipped = run_count == 0 && self.skipped_firings.contains(&firing);
                assert!(run_count == 1 || is_skipped, "{firing:?} started {run_count} runs");
            }
        }
    }
}

pub fn is_with_worker(run: &Run, task: &Task) -> bool {
    task.status == TaskStatus::InProgress && task.node(&run.plan).declared_type == "SIMPLE"
}

fn read_firing(name: &Value, time: &Value) -> Option<(String, Moment)> {
    Some((name.as_str()?.to_owned(), Moment::from_epoch_ms(time.as_i64()?)))
}
