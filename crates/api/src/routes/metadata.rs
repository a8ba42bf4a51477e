//! `/api/metadata`: workflow and task definitions.

use std::collections::BTreeMap;

use fermata_core::Json;
use fermata_core::json::{self, Value};
use fermata_engine::Collection;
use futures_util::TryStreamExt;

use crate::Caller;
use crate::body::Body;
use crate::error::Result;
use crate::request::{Path, Query};
use crate::wire::{bulk_reply, empty_reply, json_reply, stream_json_array};

pub(super) async fn create_workflow(Caller(engine): Caller, query: Query, body: Body) -> Result {
    let overwrite = query.read(|query| Some(query.flag("overwrite")))?;
    engine.save_workflow(body.value()?, overwrite).await?;
    Ok(empty_reply())
}

pub(super) async fn put_workflows(Caller(engine): Caller, body: Body) -> Result {
    let names = engine.save_workflows(body.list()?).await?;
    Ok(bulk_reply(names.into_iter().map(Ok).collect()))
}

pub(super) async fn workflow(Caller(engine): Caller, Path(name): Path<String>, query: Query) -> Result {
    let version = query.read(|query| Some(query.count("version")))?;
    Ok(json_reply(&engine.workflow(name, version).await?))
}

pub(super) async fn workflows(Caller(engine): Caller) -> Result {
    stream_json_array(engine.stream_document_texts(Collection::Workflows)).await
}

pub(super) async fn delete_workflow(
    Caller(engine): Caller,
    Path((name, version)): Path<(String, u32)>,
) -> Result {
    engine.delete_workflow(name, version).await?;
    Ok(empty_reply())
}

/// PUT creates too, which the JavaScript SDK's workers rely on.
pub(super) async fn put_task_defs(Caller(engine): Caller, body: Body) -> Result {
    engine.save_task_defs(body.list()?).await?;
    Ok(empty_reply())
}

pub(super) async fn task_def(Caller(engine): Caller, Path(name): Path<String>) -> Result {
    Ok(json_reply(&engine.task_def(name).await?))
}

pub(super) async fn task_defs(Caller(engine): Caller) -> Result {
    stream_json_array(engine.stream_document_texts(Collection::TaskDefs)).await
}

pub(super) async fn delete_task_def(Caller(engine): Caller, Path(name): Path<String>) -> Result {
    engine.delete_task_def(name).await?;
    Ok(empty_reply())
}

pub(super) async fn validate_workflow(Caller(engine): Caller, body: Body) -> Result {
    engine.validate_workflow(body.value()?).await?;
    Ok(empty_reply())
}

pub(super) async fn latest_workflows(Caller(engine): Caller) -> Result {
    stream_json_array(engine.stream_document_texts(Collection::LatestWorkflows)).await
}

pub(super) async fn names(Caller(engine): Caller) -> Result {
    let workflows = engine.stream_documents(Collection::LatestWorkflows, 0);
    stream_json_array(workflows.map_ok(|workflow| workflow["name"].to_string())).await
}

pub(super) async fn versions(Caller(engine): Caller, Path(name): Path<String>) -> Result {
    let workflows = engine.stream_documents(Collection::WorkflowVersions(name), 0);
    stream_json_array(workflows.map_ok(|workflow| summarize_version(&workflow).to_string())).await
}

pub(super) async fn names_and_versions(Caller(engine): Caller) -> Result {
    let mut workflows = engine.stream_documents(Collection::Workflows, 0);
    let mut versions_by_name = BTreeMap::<String, Vec<Json>>::new();
    while let Some(workflow) = workflows.try_next().await? {
        let versions = versions_by_name.entry(json::to_text(&workflow["name"]).into_owned()).or_default();
        versions.push(Json::unlimited(&summarize_version(&workflow)));
    }
    Ok(json_reply(&versions_by_name))
}

fn summarize_version(workflow: &Value) -> Value {
    ["name", "version", "createTime", "updateTime"]
        .into_iter()
        .map(|key| (key, workflow[key].clone()))
        .collect()
}
