//! Finding runs, tasks and the firings of schedules.

use std::collections::{HashMap, HashSet};
use std::future::ready;

use axum::http::StatusCode;
use axum::response::Response;
use fermata_core::json::json;
use fermata_core::search::{self, Subject};
use fermata_core::{Fields, RunId, RunStatus};
use fermata_engine::{Engine, EngineError, Extent, Found, Page};
use futures_util::{StreamExt, TryStreamExt, stream};

use crate::Caller;
use crate::body::Body;
use crate::error::{ApiError, Result};
use crate::request::{Path, Query};
use crate::wire::{
    Chunks, RunView, TaskView, join_chunks, json_reply, read_run_chunks, stream_chunks,
    stream_search_results, summary, to_chunks, to_json_text,
};

const MOST_RESULTS: i64 = 5_000;
const MOST_SKIPPED: i64 = 1_000_000;

/// The routes that list runs have no paging, so past this they refuse rather than leave some out.
const MOST_LISTED: usize = 50_000;

/// What is searched, and what is shown of each result.
#[derive(Debug, Clone, Copy)]
pub(super) enum Search {
    Summaries(Subject),
    Runs,
    Tasks,
    SummariesOfRunsByTask,
    RunsByTask,
}

impl Search {
    pub async fn answer(self, Caller(engine): Caller, query: Query) -> Result {
        let (start, size, is_top_level_only, includes_payloads, [text, free_text, sort]) =
            query.read(|query| {
                let (start, size) = (
                    query.whole("start", 0..=MOST_SKIPPED).unwrap_or(0),
                    query.whole("size", 0..=MOST_RESULTS).unwrap_or(100),
                );
                Some((
                    start as usize,
                    size as usize,
                    query.flag("topLevelOnly"),
                    query.fill("includePayloads", true).flag("includePayloads"),
                    ["query", "freeText", "sort"].map(|key| query.text(key).unwrap_or_default()),
                ))
            })?;
        let subject = match self {
            Self::Summaries(subject) => subject,
            Self::Runs => Subject::Runs,
            Self::Tasks | Self::SummariesOfRunsByTask | Self::RunsByTask => Subject::Tasks,
        };
        let mut query = search::Query::parse(subject, &text, &free_text, &sort)?;
        if is_top_level_only && subject == Subject::Runs {
            query = query.with("parentWorkflowId", [""]);
        }
        let includes_payloads = includes_payloads || !matches!(self, Self::Summaries(Subject::Runs));
        let extent = if includes_payloads { Extent::Outline } else { Extent::Status };
        let (mut total, mut results) = engine.stream_search(query, start, size, extent).await?;
        if matches!(self, Self::SummariesOfRunsByTask | Self::RunsByTask) {
            // As in Conductor, the page is one of tasks, and those of one run then count once.
            let ids: Vec<_> = results.map_ok(|found| found.run.id.to_string()).try_collect().await?;
            let (task_count, run_count) = (ids.len() as u64, ids.iter().collect::<HashSet<_>>().len() as u64);
            let query = search::Query::all(Subject::Runs).with("workflowId", ids);
            results = engine.stream_search(query, 0, size, Extent::Outline).await?.1;
            total -= task_count - run_count;
        }
        let results =
            results.try_filter_map(move |found| ready(Ok(self.format_result(&found, includes_payloads))));
        stream_search_results(total, results).await
    }

    /// Returns the JSON text of one result.
    fn format_result(self, found: &Found, includes_payloads: bool) -> Option<String> {
        Some(match self {
            Self::Summaries(subject) => summary(subject, found.item(), includes_payloads).to_string(),
            Self::SummariesOfRunsByTask => summary(Subject::Runs, found.item(), true).to_string(),
            Self::Runs | Self::RunsByTask => to_json_text(&RunView::of(&found.run)),
            Self::Tasks => to_json_text(&TaskView::of(&found.run, found.item().task?)),
        })
    }
}

pub(super) async fn running(Caller(engine): Caller, Path(name): Path<String>, query: Query) -> Result {
    let (version, [from, to]) = query.read(|query| {
        Some((
            query.count("version").unwrap_or(1),
            ["startTime", "endTime"].map(|key| query.whole(key, 0..=i64::MAX)),
        ))
    })?;
    let period = from
        .zip(to)
        .map(|(from, to)| format!("startTime >= {from} AND startTime <= {to}"))
        .unwrap_or_default();
    let query = search::Query::parse(Subject::Runs, &period, "", "")?
        .with("workflowType", [name])
        .with("version", [i64::from(version)]);
    let runs = all(&engine, open_only(query), Extent::Status).await?;
    Ok(json_reply(&runs.results.iter().map(|found| found.run.id).collect::<Vec<_>>()))
}

pub(super) async fn correlated(
    Caller(engine): Caller,
    Path((name, id)): Path<(String, String)>,
    query: Query,
) -> Result {
    let mut lists = find_correlated(&engine, vec![name], vec![id], query).await?;
    Ok(stream_chunks(lists.pop().map_or_else(|| to_chunks("[]"), |(_, runs)| runs)))
}

pub(super) async fn correlated_many(
    Caller(engine): Caller,
    Path(name): Path<String>,
    query: Query,
    body: Body,
) -> Result {
    Ok(stream_lists(find_correlated(&engine, vec![name], body.names()?, query).await?))
}

pub(super) async fn correlated_batch(Caller(engine): Caller, query: Query, body: Body) -> Result {
    let [names, ids] =
        body.read(|fields| Some(["workflowNames", "correlationIds"].map(|key| Fields::texts(fields, key))))?;
    Ok(stream_lists(find_correlated(&engine, names, ids, query).await?))
}

/// For each of `ids`, the JSON list of the runs that have that correlation id. A run is read only as it is sent.
async fn find_correlated(
    engine: &Engine,
    names: Vec<String>,
    mut ids: Vec<String>,
    query: Query,
) -> Result<Vec<(String, Chunks)>> {
    let [with_closed, with_tasks] =
        query.read(|query| Some(["includeClosed", "includeTasks"].map(|key| query.flag(key))))?;
    let mut seen_ids = HashSet::new();
    ids.retain(|id| seen_ids.insert(id.clone()));
    let given_ids = ids.iter().filter(|id| !id.is_empty()).cloned();
    let mut query = search::Query::all(Subject::Runs).with("correlationId", given_ids);
    if !names.is_empty() {
        query = query.with("workflowType", names);
    }
    let mut runs_by_id = HashMap::<String, Vec<RunId>>::new();
    for found in
        all(engine, if with_closed { query } else { open_only(query) }, Extent::Status).await?.results
    {
        runs_by_id
            .entry(found.run.origin.correlation_id.clone().unwrap_or_default())
            .or_default()
            .push(found.run.id);
    }
    let build_list = |id: String| {
        let (engine, run_ids) = (engine.clone(), runs_by_id.remove(&id).unwrap_or_default());
        let runs = stream::iter(run_ids).filter_map(move |run_id| {
            let engine = engine.clone();
            async move {
                match read_run_chunks(&engine, run_id, with_tasks).await {
                    // It has been removed since the search.
                    Err(error) if error.status == StatusCode::NOT_FOUND => None,
                    Err(error) => Some(stream::iter([Err(EngineError::Internal(error.message))]).boxed()),
                    Ok(run) => Some(run),
                }
            }
        });
        (id, join_chunks("[", runs, to_chunks("]")))
    };
    Ok(ids.into_iter().map(build_list).collect())
}

/// A JSON object of these lists.
fn stream_lists(lists: Vec<(String, Chunks)>) -> Response {
    let to_member = |(id, runs): (String, Chunks)| to_chunks(format!("{}:", json!(id))).chain(runs).boxed();
    stream_chunks(join_chunks("{", stream::iter(lists).map(to_member), to_chunks("}")))
}

fn open_only(query: search::Query) -> search::Query {
    query.with("status", [RunStatus::Running, RunStatus::Paused].map(RunStatus::name))
}

async fn all(engine: &Engine, query: search::Query, extent: Extent) -> Result<Page> {
    let total = engine.search(query.clone(), 0, 0, extent).await?.total;
    if total > MOST_LISTED as u64 {
        return Err(ApiError::invalid(
            "query",
            format!(
                "{total} runs match, and this route lists {MOST_LISTED}; page through /api/workflow/search"
            ),
        ));
    }
    Ok(engine.search(query, 0, usize::MAX, extent).await?)
}
