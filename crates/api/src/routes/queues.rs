//! `/api/tasks/queue`: how many tasks are ready, and who has been polling.

use fermata_core::json::{Map, Value, json};
use fermata_core::{Fields, Queue};
use fermata_engine::Engine;

use crate::Caller;
use crate::error::Result;
use crate::request::{Path, Query, listed};
use crate::wire::{json_reply, text_reply};

/// `<type>`, or `<domain>:<type>`.
fn name(queue: &Queue) -> String {
    let (task_type, domain) = queue.type_and_domain().unwrap_or_default();
    domain.map_or_else(|| task_type.to_owned(), |domain| format!("{domain}:{task_type}"))
}

async fn by_name(engine: &Engine, queues: Vec<Queue>, show: fn(u64) -> Value) -> Result {
    Ok(json_reply(
        &engine
            .queue_sizes(queues)
            .await?
            .iter()
            .map(|(queue, size)| (name(queue), show(*size)))
            .collect::<Map>(),
    ))
}

async fn size_of(engine: &Engine, task_type: &str, domain: Option<&str>) -> Result<u64> {
    Ok(engine
        .queue_sizes(vec![Queue::for_workers(task_type, domain)])
        .await?
        .iter()
        .map(|(_, size)| size)
        .sum())
}

pub(super) async fn sizes(Caller(engine): Caller, query: Query) -> Result {
    let types = query.read(|query| Some(listed(query, "taskType")))?;
    by_name(&engine, types.iter().map(|task_type| Queue::for_workers(task_type, None)).collect(), Value::from)
        .await
}

pub(super) async fn size(Caller(engine): Caller, query: Query) -> Result {
    let (domain, task_type) =
        query.read(|query| Some((query.name("domain"), query.require("taskType", Fields::name)?)))?;
    Ok(json_reply(&size_of(&engine, &task_type, domain.as_deref()).await?))
}

pub(super) async fn all(Caller(engine): Caller) -> Result {
    by_name(&engine, Vec::new(), Value::from).await
}

pub(super) async fn all_verbose(Caller(engine): Caller) -> Result {
    by_name(&engine, Vec::new(), |size| json!({ "a": { "size": size } })).await
}

/// A task is committed with its place in the queue, so none ever needs putting back. This tells how many are there.
pub(super) async fn requeue(Caller(engine): Caller, Path(task_type): Path<String>) -> Result {
    Ok(text_reply(size_of(&engine, &task_type, None).await?))
}

pub(super) async fn polls(Caller(engine): Caller, query: Query) -> Result {
    let wanted = query.read(|query| Some(query.text("taskType")))?;
    let show = |(queue, poll): &(Queue, fermata_engine::Poll)| {
        let (task_type, domain) = queue
            .type_and_domain()
            .filter(|(task_type, _)| wanted.as_deref().is_none_or(|it| it == *task_type))?;
        let fields = [
            ("queueName", json!(task_type)),
            ("domain", json!(domain)),
            ("workerId", json!(poll.worker_id)),
            ("lastPollTime", json!(poll.at)),
        ];
        Some(fields.into_iter().filter(|(_, value)| !value.is_null()).collect::<Value>())
    };
    Ok(json_reply(&engine.polls().iter().filter_map(show).collect::<Value>()))
}
