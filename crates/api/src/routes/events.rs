//! Publishing events, and `/api/event`: their handlers.

use fermata_core::json::json;
use fermata_core::{Event, Fields, Position, Stamp, Topic};
use fermata_engine::Collection;
use futures_util::TryStreamExt;

use crate::Caller;
use crate::body::Body;
use crate::error::Result;
use crate::request::{Path, Query};
use crate::wire::{empty_reply, json_reply, random_id, stream_json_array};

pub(super) async fn publish(Caller(engine): Caller, body: Body) -> Result {
    let mut event = Event::from_value(body.value()?)?;
    let id = event.id.get_or_insert_with(random_id).clone();
    Ok(json_reply(&json!({ "id": id, "woke": engine.publish(event).await? })))
}

pub(super) async fn list(Caller(engine): Caller, query: Query) -> Result {
    let (topic, after, size) = query.read(|query| {
        // It has more digits than a JavaScript number keeps, so it is text.
        let after = query.text("after").map_or(Ok(-1), |text| text.parse::<i64>());
        let after = after.inspect_err(|_| query.refuse("after", "send the `position` of an event")).ok();
        let (key, size) = (query.name("key"), query.whole("size", 1..=1000).unwrap_or(100));
        Some((Topic::new(&query.require("name", Fields::name)?, key.as_deref()), after?, size))
    })?;
    let events = engine.events(topic, Position(after.saturating_add(1)), size as usize).await?;
    let describe = |(Stamp { topic, position }, payload)| json!({ "name": topic.name(), "key": topic.key(), "time": position.moment(), "position": position.0.to_string(), "payload": payload });
    Ok(json_reply(&events.into_iter().map(describe).collect::<Vec<_>>()))
}

/// The body is the payload, and names its event in the key `event`.
pub(super) async fn publish_flat(Caller(engine): Caller, body: Body) -> Result {
    let payload = body.value()?;
    engine
        .publish(Event::from_value(
            json!({ "name": payload["event"], "id": random_id(), "payload": payload }),
        )?)
        .await?;
    Ok(empty_reply())
}

pub(super) async fn create_handlers(Caller(engine): Caller, body: Body) -> Result {
    engine.save_handlers(body.list()?, false).await?;
    Ok(empty_reply())
}

pub(super) async fn replace_handler(Caller(engine): Caller, body: Body) -> Result {
    engine.save_handlers(body.list()?, true).await?;
    Ok(empty_reply())
}

pub(super) async fn handlers(Caller(engine): Caller) -> Result {
    stream_json_array(engine.stream_document_texts(Collection::Handlers)).await
}

pub(super) async fn handlers_of(Caller(engine): Caller, Path(event): Path<String>, query: Query) -> Result {
    let is_active_only = query.read(|query| Some(query.fill("activeOnly", true).flag("activeOnly")))?;
    let handlers = engine.stream_documents(Collection::Handlers, 0).try_filter(move |handler| {
        std::future::ready(handler["event"] == event && (handler["active"] == true || !is_active_only))
    });
    stream_json_array(handlers.map_ok(|handler| handler.to_string())).await
}

pub(super) async fn handler(Caller(engine): Caller, Path(name): Path<String>) -> Result {
    Ok(json_reply(&engine.handler(name).await?))
}

pub(super) async fn delete_handler(Caller(engine): Caller, Path(name): Path<String>) -> Result {
    engine.delete_handler(name).await?;
    Ok(empty_reply())
}
