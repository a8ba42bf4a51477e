//! `/api/waits`: listing, forecasting and moving open waits.

use std::time::Duration;

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use fermata_core::json::{self, Value, json};
use fermata_core::{Fields, Json, Run, RunId, Task, Timer, WaitKind};
use fermata_engine::{BulkChange, ChangedWaits, Engine, WaitChange, WaitFilter, WaitQuery};
use fermata_time::{DAY, Moment, Zone};

use crate::Caller;
use crate::body::Body;
use crate::error::{ApiError, Result};
use crate::request::{Path, Query, task_id};
use crate::wire::{empty_reply, json_reply};

const MOST_RESULTS: i64 = 1_000;
const MOST_BUCKETS: usize = 10_000;
const DEFAULT_FORECAST: Duration = DAY.saturating_mul(30);

const FILTER_FIELDS: [&str; 6] = ["from", "to", "workflow", "workflowId", "correlationId", "kind"];

/// What moments in a request are read against.
struct Here {
    zone: Zone,
    now: Moment,
}

pub(super) async fn list(Caller(engine): Caller, query: Query) -> Result {
    let here = Here::of(&engine).await?;
    let (filter, after, size) = query.read(|query| {
        let after = query.text("after").and_then(|text| {
            Timer::from_cursor(&text).or_else(|| {
                query.refuse("after", "send the `next` of the page before");
                None
            })
        });
        Some((here.filter(query), after, query.whole("size", 1..=MOST_RESULTS).unwrap_or(100)))
    })?;
    let page = engine.waits(filter, after, size as usize).await?;
    let results: Value =
        page.results.iter().filter_map(|it| Some(describe(&it.run, it.run.task(it.seq)?))).collect();
    let next = page.next.map(Timer::to_cursor);
    Ok(json_reply(&json!({ "results": results, "next": next })))
}

pub(super) async fn forecast(Caller(engine): Caller, query: Query) -> Result {
    let here = Here::of(&engine).await?;
    let (wait_query, bucket) = query.read(|query| {
        Some((here.filter(query.fill("from", here.now.epoch_ms())), query.duration("bucket").unwrap_or(DAY)))
    })?;
    let filter = &wait_query.filter;
    let end = filter.to.unwrap_or(filter.from + DEFAULT_FORECAST);
    let starts = std::iter::successors(Some(filter.from), |start| Some(*start + bucket))
        .take_while(|start| *start < end);
    let spans: Vec<_> = starts.take(MOST_BUCKETS + 1).map(|start| start..end.min(start + bucket)).collect();
    if spans.len() > MOST_BUCKETS {
        return Err(ApiError::invalid(
            "bucket",
            format!("it gives over {MOST_BUCKETS} buckets; choose a longer one"),
        ));
    }
    let counts = engine.count_waits(wait_query, spans.clone()).await?;
    let buckets = spans
        .iter()
        .zip(&counts)
        .map(|(span, count)| json!({ "from": span.start, "to": span.end, "count": count }));
    Ok(json_reply(&json!({ "total": counts.iter().sum::<u64>(), "buckets": buckets.collect::<Value>() })))
}

pub(super) async fn reschedule(Caller(engine): Caller, Path(id): Path<String>, body: Body) -> Result {
    const KEYS: [&str; 4] = ["until", "duration", "timeZone", "businessCalendar"];
    let request = body.read(|fields| {
        KEYS.iter().for_each(|key| _ = fields.text(key));
        fields.refuse_others("field", &KEYS);
        Some(Json::unlimited(fields.map))
    })?;
    let id = task_id(&id)?;
    engine.move_wait(id, request).await?;
    let (run, task) = engine.task(id).await?;
    Ok(json_reply(&describe(&run, &task)))
}

pub(super) async fn shift(Caller(engine): Caller, query: Query, body: Body) -> Result {
    let here = Here::of(&engine).await?;
    // Ignoring either a filter or a dry run would move waits that were not meant.
    let is_dry_by_query = query.read(|query| {
        if query.get("dryRun").is_some_and(|value| json::is_blank(value)) {
            query.refuse("dryRun", "it has no value; send `dryRun=true`");
        }
        Some(query.flag("dryRun"))
    })?;
    let mut request = body.value()?;
    let is_filter = |name: &str| FILTER_FIELDS.iter().any(|key| key.eq_ignore_ascii_case(name));
    if let Some((name, _)) = request
        .as_object()
        .into_iter()
        .flatten()
        .find(|(name, value)| is_filter(name) && json::is_blank(value))
    {
        return Err(ApiError::invalid(
            name,
            "it is blank; give a value, or leave it out to take in every wait",
        ));
    }
    let (mut wait_query, shift, shown, is_dry_run) = Fields::read(&mut request, |fields| {
        let (filter, is_dry_run) = (here.filter(fields), fields.flag("dryRun") || is_dry_by_query);
        let (shift, shown) = (read_shift(fields, &here), fields.count("shown").map(|it| it as usize));
        fields.refuse_others("field", &[&FILTER_FIELDS[..], &["by", "until", "shown", "dryRun"]].concat());
        Some((filter, shift?, shown, is_dry_run))
    })?;
    // Only a wait that has a moment is shifted.
    let span = wait_query.filter.from..*wait_query.filter.to.get_or_insert(Moment::MAX);
    let shifted = match is_dry_run {
        true => ChangedWaits {
            matched: engine.count_waits(wait_query, vec![span]).await?[0],
            ..ChangedWaits::default()
        },
        false => engine.change_waits(engine.choose_waits(wait_query).await?, shift, shown).await?,
    };
    Ok(build_shift_response(&shifted, is_dry_run))
}

pub(super) async fn list_shifts(Caller(engine): Caller) -> Result {
    let to_json = |entry: &BulkChange| {
        json!({
            "shiftId": entry.id, "action": entry.describe_action(), "matched": entry.wait_count,
            "startTime": entry.started_at, "startedBy": entry.started_by,
        })
    };
    Ok(json_reply(&engine.list_bulk_changes().await?.iter().map(to_json).collect::<Value>()))
}

pub(super) async fn resume_shift(Caller(engine): Caller, Path(id): Path<String>) -> Result {
    Ok(build_shift_response(&engine.resume_bulk_change(id).await?, false))
}

pub(super) async fn discard_shift(Caller(engine): Caller, Path(id): Path<String>) -> Result {
    engine.discard_bulk_change(id).await?;
    Ok(empty_reply())
}

/// An interrupted shift gets 424, since clients retry a 503 by themselves and a repeat would move waits twice.
fn build_shift_response(outcome: &ChangedWaits, is_dry_run: bool) -> Response {
    let mut body = json!({
        "matched": outcome.matched, "moved": outcome.changed, "refused": outcome.refused,
        "firstRefusal": outcome.first_refusal, "dryRun": is_dry_run,
    });
    let Some(interruption) = &outcome.interruption else { return json_reply(&body) };
    let status = StatusCode::FAILED_DEPENDENCY;
    body["status"] = status.as_u16().into();
    body["message"] = outcome.describe_interruption().into();
    body["retryable"] = false.into();
    body["shiftId"] = interruption.id.as_str().into();
    body["remaining"] = interruption.remaining.into();
    (status, json_reply(&body)).into_response()
}

fn read_shift(fields: &mut Fields<'_>, here: &Here) -> Option<WaitChange> {
    let shift = match (fields.text("by"), here.moment(fields, "until")) {
        (Some(by), None) => WaitChange::by(&by).map_err(|refusal| refusal.to_string()),
        (None, Some(until)) => Ok(WaitChange::To(until)),
        _ => Err("give either `by`, such as `2h` or `-1d`, or `until`".to_owned()),
    };
    shift.inspect_err(|cause| fields.refuse("by", cause)).ok()
}

fn describe(run: &Run, task: &Task) -> Value {
    json!({
        "workflowId": run.id, "workflowType": run.plan.name, "taskId": run.task_id(task.seq),
        "referenceTaskName": task.reference(&run.plan), "kind": task.wait_kind(&run.plan),
        "wakeAt": task.wait.and_then(|wait| wait.wake_at),
    })
}

impl Here {
    async fn of(engine: &Engine) -> Result<Self> {
        let (zone, now) = engine.zone_and_time().await?;
        Ok(Self { zone, now })
    }

    fn filter(&self, fields: &mut Fields<'_>) -> WaitQuery {
        let (from, to) = (self.moment(fields, "from").unwrap_or(Moment::MIN), self.moment(fields, "to"));
        if to.is_some_and(|to| to < from) {
            fields.refuse("to", format!("it is before `from`, which is {from}"));
        }
        let filter = WaitFilter {
            from,
            to,
            workflow: fields.name("workflow"),
            kind: fields.choice("kind", &WaitKind::ALL.map(|kind| (kind.name(), kind))),
        };
        // A blank id is mostly a variable that was not set, and must not select the waits of every run.
        let [run_id, correlation_id] = ["workflowId", "correlationId"].map(|key| {
            if fields.get(key).is_some_and(|value| json::is_blank(value)) {
                fields.refuse(key, "it is blank; give a value, or leave it out");
            }
            fields.name(key)
        });
        let run_id = run_id.and_then(|text| {
            RunId::parse(&text).or_else(|| {
                fields
                    .refuse("workflowId", "it is not the id of a run; use `workflow` for a workflow's name");
                None
            })
        });
        WaitQuery { filter, run_id, correlation_id }
    }

    fn moment(&self, fields: &mut Fields<'_>, key: &str) -> Option<Moment> {
        super::workspace::read_moment(fields, key, &self.zone, self.now)
    }
}
