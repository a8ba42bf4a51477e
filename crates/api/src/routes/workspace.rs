//! Fermata's own routes for the workspace as a whole: settings, global variables, usage and the clock.

use axum::response::Response;
use fermata_core::Fields;
use fermata_core::json::{Value, json};
use fermata_engine::{Collection, Engine, Goal};
use fermata_time::{Date, Moment, Place, Zone, parse_duration, parse_until};

use crate::Caller;
use crate::body::Body;
use crate::error::Result;
use crate::request::{Path, Query};
use crate::wire::{empty_reply, json_reply, stream_json_array, text_reply};

pub(super) async fn settings(Caller(engine): Caller) -> Result {
    Ok(json_reply(&engine.settings().await?.to_json()))
}

pub(super) async fn change_settings(Caller(engine): Caller, body: Body) -> Result {
    engine.change_settings(body.value()?).await?;
    settings(Caller(engine)).await
}

pub(super) async fn variables(Caller(engine): Caller) -> Result {
    stream_json_array(engine.stream_document_texts(Collection::Variables)).await
}

pub(super) async fn variable(Caller(engine): Caller, Path(name): Path<String>) -> Result {
    Ok(text_reply(engine.variable(name).await?))
}

pub(super) async fn set_variable(Caller(engine): Caller, Path(name): Path<String>, body: Body) -> Result {
    engine.set_variable(name, body.text()?).await?;
    Ok(empty_reply())
}

pub(super) async fn delete_variable(Caller(engine): Caller, Path(name): Path<String>) -> Result {
    engine.delete_variable(name).await?;
    Ok(empty_reply())
}

pub(super) async fn usage(Caller(engine): Caller, query: Query) -> Result {
    let (zone, now) = engine.zone_and_time().await?;
    let [from, to] = query.read(|query| {
        Some(["from", "to"].map(|key| read_moment(query, key, &zone, now).map(|at| zone.date_at(at))))
    })?;
    let usage = engine.usage(from.unwrap_or(Date::ZERO)..=to.unwrap_or(Date::MAX)).await?;
    let results = usage.iter().map(
        |row| json!({ "day": row.day.to_string(), "workflowType": row.workflow, "credits": row.credits }),
    );
    let total: u64 = usage.iter().map(|row| row.credits).sum();
    Ok(json_reply(&json!({ "totalCredits": total, "results": results.collect::<Value>() })))
}

pub(super) async fn clock(Caller(engine): Caller) -> Result {
    Ok(clock_reply(&engine, engine.now().await?))
}

pub(super) async fn advance_clock(Caller(engine): Caller, body: Body) -> Result {
    let (zone, now) = engine.zone_and_time().await?;
    let goal = body.read(|fields| {
        let texts = (fields.text("by"), fields.text("to"));
        fields.refuse_others("field", &["by", "to"]);
        match texts {
            (Some(by), None) => parse_duration(&by)
                .inspect_err(|refusal| fields.refuse("by", refusal.to_string()))
                .ok()
                .map(Goal::By),
            (None, Some(_)) => read_moment(fields, "to", &zone, now).map(Goal::To),
            _ => {
                fields.refuse(
                    "by",
                    r#"give either `by`, such as "2 days", or `to`, such as "2027-01-04T09:00:00Z""#,
                );
                None
            }
        }
    })?;
    Ok(clock_reply(&engine, engine.advance_clock(goal).await?))
}

fn clock_reply(engine: &Engine, now: Moment) -> Response {
    json_reply(&json!({ "now": now, "virtual": engine.is_clock_virtual() }))
}

/// Epoch milliseconds, as the API writes moments, or any form that a wait's `until` takes.
pub(super) fn read_moment(fields: &mut Fields<'_>, key: &str, zone: &Zone, now: Moment) -> Option<Moment> {
    let text = fields.text(key)?;
    // A short number is more likely a year or a date.
    let as_number = text.parse().ok().filter(|ms| *ms == 0 || text.len() > 11).map(Moment::from_epoch_ms);
    let moment = parse_until(&text, Place::new(zone, now))
        .map(|until| until.moment)
        .or_else(|refusal| as_number.ok_or(refusal));
    moment.inspect_err(|refusal| fields.refuse(key, refusal.to_string())).ok()
}
