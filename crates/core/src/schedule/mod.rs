//! Schedules: cron expressions that start runs. Each firing is an errand, parked on an ordinary timer.

mod history;
mod revision;

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use fermata_time::{Cron, Moment, Zone};

pub use self::history::{FiringAction, FiringDecision, ScheduleHistory, SkipReason};
pub use self::revision::ScheduleDocument;
use crate::json::{Value, json};
use crate::{Error, Fields, Json, Launch, Plan, RunId, Start, tasks};

const MOST_CRONS: usize = 100;

#[derive(Debug, Clone)]
pub struct Schedule {
    pub name: String,
    pub is_paused: bool,
    /// Whether firings that were missed are made up for.
    pub catches_up: bool,
    pub from: Option<Moment>,
    until: Option<Moment>,
    created_at: Moment,
    crons: Vec<Timing>,
    request: Value,
}

#[derive(Debug, Clone)]
struct Timing {
    text: String,
    cron: Cron,
    /// UTC if absent, though the run then gets the workspace's.
    zone: Option<Zone>,
}

/// One moment of a schedule.
pub struct Firing<'a> {
    schedule: &'a Schedule,
    timing: &'a Timing,
    pub at: Moment,
}

impl Schedule {
    /// Checks and tidies a WorkflowSchedule.
    pub fn read(value: &mut Value) -> Result<Self, Error> {
        Fields::read(value, |fields| {
            let (location, violations) = (fields.location.join("cronSchedules"), fields.violations);
            let several = fields
                .fill("cronSchedules", json!([]))
                .list("cronSchedules")
                .into_iter()
                .flatten()
                .enumerate();
            let several = several
                .take(MOST_CRONS + 1)
                .map(|(index, it)| read_timing(&mut Fields::of(it, location.join(index), violations)?));
            let mut crons: Vec<_> = several.collect();
            if crons.len() > MOST_CRONS {
                fields.refuse(
                    "cronSchedules",
                    format!("a schedule may have {MOST_CRONS} expressions; split it"),
                );
            }
            if crons.is_empty() {
                crons.push(read_timing(fields));
            }
            let mut moment =
                |key| fields.whole(key, 0..=i64::MAX).filter(|ms| *ms > 0).map(Moment::from_epoch_ms);
            let (from, until) = (moment("scheduleStartTime"), moment("scheduleEndTime"));
            let [is_paused, catches_up] =
                ["paused", "runCatchupScheduleInstances"].map(|key| fields.fill(key, false).flag(key));
            let request = fields.require("startWorkflowRequest", |fields, key| {
                let mut request = fields.nested(key)?;
                if Launch::read(&mut request).definition.is_none() {
                    request.require("name", Fields::name);
                }
                Some(request.map.clone().into())
            });
            let created_at = fields.get("createTime").and_then(|time| time.as_i64()).unwrap_or_default();
            let name = fields.require("name", Fields::name)?;
            Some(Self {
                name,
                is_paused,
                catches_up,
                from,
                until,
                created_at: Moment::from_epoch_ms(created_at),
                crons: crons.into_iter().collect::<Option<_>>()?,
                request: request?,
            })
        })
    }

    /// The first firing after `after`, within the schedule's bounds.
    pub fn next_after(&self, after: Moment) -> Option<Firing<'_>> {
        let after = self.from.map_or(after, |from| after.max(from.saturating_sub(Duration::from_millis(1))));
        let of = |timing| Some(Firing { schedule: self, timing, at: Timing::next_after(timing, after)? });
        self.crons
            .iter()
            .filter_map(of)
            .min_by_key(|firing| firing.at)
            .filter(|firing| self.until.is_none_or(|until| firing.at <= until))
    }

    /// The firing for which a system run was armed at `at`, unless the schedule's bounds now exclude it.
    pub fn find_firing(&self, at: Moment) -> Option<Firing<'_>> {
        // A new rule for its zone may have moved the moment since then, so that no expression has it.
        let matches =
            |timing: &&Timing| timing.next_after(at.saturating_sub(Duration::from_millis(1))) == Some(at);
        let timing = self.crons.iter().find(matches).or(self.crons.first())?;
        let bounds = self.from.unwrap_or(Moment::MIN)..=self.until.unwrap_or(Moment::MAX);
        bounds.contains(&at).then_some(Firing { schedule: self, timing, at })
    }
}

impl Timing {
    fn next_after(&self, after: Moment) -> Option<Moment> {
        self.cron.next_after(after, &self.zone.clone().unwrap_or_default())
    }
}

fn read_timing(fields: &mut Fields<'_>) -> Option<Timing> {
    let (zone, text) = (fields.zone("zoneId"), fields.require("cronExpression", Fields::text)?);
    let cron = Cron::parse(&text)
        .inspect_err(|refusal| fields.refuse("cronExpression", refusal.to_string()))
        .ok()?;
    Some(Timing { text, cron, zone })
}

impl Firing<'_> {
    /// The errand that waits for this moment. It lapses if the schedule is no longer of this `generation` by then.
    pub fn errand(&self, generation: &str) -> (Arc<Plan>, Start) {
        static PLAN: LazyLock<Arc<Plan>> = LazyLock::new(|| Plan::for_errand(tasks::FIRE_SCHEDULE));
        let input = Json::unlimited(
            &json!({ "schedule": self.schedule.name, "generation": generation, "at": self.at }),
        );
        (Arc::clone(&PLAN), Start { input, ..Start::default() })
    }

    pub fn launch(&self, execution: RunId, now: Moment) -> Result<Launch, Error> {
        let mut launch = Launch::from_value(self.schedule.request.clone())?;
        let stamps = json!({
            "_startedByScheduler": self.schedule.name, "_scheduledTime": self.at, "_executedTime": now,
            "_executionId": execution, "_schedulerCron": self.timing.text,
        });
        let input = launch.start.input.overlay(&Json::unlimited(&stamps));
        launch.start.input = input.map_err(|limit| Error::invalid("input", format!("it {limit}")))?;
        launch.start.zone = launch.start.zone.or(self.timing.zone.clone());
        Ok(launch)
    }

    /// What is kept of the firing, as the output of its errand.
    pub fn record(&self, execution: RunId, now: Moment, started: Result<RunId, String>) -> Json {
        Json::unlimited(&self.build_record(execution, now, started))
    }

    /// What is kept of a skipped firing, and of the later ones up to `skipped_until`. Its `state` is `FAILED`, because
    /// Conductor's SDKs reject any state but their three.
    pub fn record_skip(
        &self,
        execution: RunId,
        now: Moment,
        reason: SkipReason,
        skipped_until: Moment,
    ) -> Json {
        let cause = match reason {
            SkipReason::Downtime => "the server was down, and `runCatchupScheduleInstances` is false",
            SkipReason::Paused => "the schedule was paused before this overdue firing was reached",
        };
        let has_later = self.schedule.next_after(self.at).is_some_and(|next| next.at <= skipped_until);
        let extent = if has_later {
            format!(", with every later firing up to {skipped_until}")
        } else {
            String::new()
        };
        let mut record = self.build_record(execution, now, Err(format!("SKIPPED{extent}: {cause}")));
        record["skipped"] = json!(true);
        if has_later {
            record["skippedUntil"] = json!(skipped_until);
        }
        Json::unlimited(&record)
    }

    fn build_record(&self, execution: RunId, now: Moment, started: Result<RunId, String>) -> Value {
        let request = &self.schedule.request;
        let mut record = json!({
            "executionId": execution, "scheduleName": self.schedule.name, "scheduledTime": self.at, "executionTime": now,
            "workflowName": request.get("name").unwrap_or(&request["workflowDef"]["name"]), "startWorkflowRequest": request,
            "zoneId": self.timing.zone.as_ref().map_or("UTC", Zone::name),
        });
        match started {
            Ok(run) => (record["state"], record["workflowId"]) = (json!("EXECUTED"), json!(run)),
            Err(reason) => (record["state"], record["reason"]) = (json!("FAILED"), json!(reason)),
        }
        record
    }
}
