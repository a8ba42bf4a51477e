//! `/api/scheduler`.

use fermata_core::json::{Value, json};
use fermata_core::{Schedule, ScheduleDocument};

use super::operations::for_each;
use crate::Caller;
use crate::body::Body;
use crate::error::Result;
use crate::request::{Path, Query};
use crate::wire::{empty_reply, json_reply};

const MOST_FORESEEN: u32 = 5;

pub(super) async fn save(Caller(engine): Caller, body: Body) -> Result {
    Ok(json_reply(&engine.save_schedule(body.value()?).await?))
}

pub(super) async fn show(Caller(engine): Caller, Path(name): Path<String>) -> Result {
    Ok(json_reply(&engine.schedule(name).await?))
}

pub(super) async fn delete(Caller(engine): Caller, Path(name): Path<String>) -> Result {
    engine.delete_schedule(name).await?;
    Ok(empty_reply())
}

pub(super) async fn pause(
    is_paused: bool,
    Caller(engine): Caller,
    Path(name): Path<String>,
    query: Query,
) -> Result {
    engine
        .pause_schedule(
            name,
            is_paused,
            query.read(|query| Some(query.text("reason").filter(|_| is_paused)))?,
        )
        .await?;
    Ok(empty_reply())
}

pub(super) async fn pause_many(is_paused: bool, Caller(engine): Caller, body: Body) -> Result {
    let engine = &engine;
    Ok(for_each(body.names()?, |name| async move {
        Ok(engine.pause_schedule(name.clone(), is_paused, None).await.map(|()| json!(name))?)
    })
    .await)
}

pub(super) async fn pause_all(is_paused: bool, Caller(engine): Caller) -> Result {
    engine.pause_all_schedules(is_paused).await?;
    done().await
}

/// This also answers `requeue`: a schedule is committed with its next firing, so none ever needs putting back.
pub(super) async fn done() -> Result {
    Ok(json_reply(&json!({ "status": "done" })))
}

pub(super) async fn foresee(Caller(engine): Caller, query: Query) -> Result {
    let (limit, mut trial) = query.read(|query| {
        Some((query.count("limit").unwrap_or(MOST_FORESEEN), Value::from(query.map.clone())))
    })?;
    (trial["name"], trial["startWorkflowRequest"]) = (json!("trial"), json!({ "name": "trial" }));
    let (workspace_zone, now) = engine.zone_and_time().await?;
    Schedule::read(&mut trial)?;
    let mut document = ScheduleDocument(trial);
    document.resolve_zones(None, &workspace_zone);
    let schedule = Schedule::read(&mut document.0)?;
    let moments = std::iter::successors(Some(now), |after| Some(schedule.next_after(*after)?.at));
    Ok(json_reply(&moments.skip(1).take(limit.min(MOST_FORESEEN) as usize).collect::<Vec<_>>()))
}
