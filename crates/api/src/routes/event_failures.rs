//! `/api/events/failures`: the conditions, actions and messages that had no effect.

use fermata_core::RunId;
use fermata_core::json::{Value, json};
use fermata_engine::{EngineError, EventFailure};
use fermata_time::excerpt;

use crate::Caller;
use crate::error::Result;
use crate::request::{Path, Query};
use crate::wire::{empty_reply, json_reply};

pub(super) async fn list_failures(Caller(engine): Caller, query: Query) -> Result {
    let (handler, after, page_size) = query.read(|query| {
        let page_size = query.whole("size", 1..=1000).unwrap_or(100);
        Some((query.name("handler"), query.whole("after", 0..=i64::MAX), page_size))
    })?;
    let page = engine.list_event_failures(handler, after, page_size as usize).await?;
    let results: Value = page.results.iter().map(describe_failure).collect();
    Ok(json_reply(&json!({ "results": results, "next": page.next.map(|key| key.to_string()) })))
}

pub(super) async fn get_failure(Caller(engine): Caller, Path(id): Path<String>) -> Result {
    let (failure, payload) = engine.get_event_failure(parse_failure_id(&id)?).await?;
    let mut reply = describe_failure(&failure);
    reply["payload"] = payload;
    Ok(json_reply(&reply))
}

pub(super) async fn retry_failure(Caller(engine): Caller, Path(id): Path<String>) -> Result {
    let failure = engine.retry_event_failure(parse_failure_id(&id)?).await?;
    Ok(json_reply(
        &json!({ "resolved": failure.is_none(), "failure": failure.as_ref().map(describe_failure) }),
    ))
}

pub(super) async fn discard_failure(Caller(engine): Caller, Path(id): Path<String>) -> Result {
    engine.discard_event_failure(parse_failure_id(&id)?).await?;
    Ok(empty_reply())
}

fn parse_failure_id(text: &str) -> Result<RunId> {
    Ok(RunId::parse(text).ok_or_else(|| EngineError::no_such_event_failure(excerpt(text)))?)
}

fn describe_failure(EventFailure { id, first_failed_at, failure }: &EventFailure) -> Value {
    let next_attempt_at = failure.next_attempt_at();
    json!({
        "id": id,
        "status": if next_attempt_at.is_some() { "RETRYING" } else { "FAILED" },
        "handler": failure.handler,
        "event": failure.event_name,
        "eventKey": failure.event_key,
        "eventId": failure.event_id,
        "action": failure.action,
        "actionIndex": failure.action_index,
        "workflowId": failure.receiver(),
        "cause": failure.cause,
        "attempts": failure.attempt_count,
        "firstFailedAt": first_failed_at,
        "lastFailedAt": failure.last_failed_at,
        "nextAttemptAt": next_attempt_at,
    })
}
