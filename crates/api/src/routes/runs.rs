//! `/api/workflow`: starting and reading runs.

use axum::http::HeaderMap;
use fermata_core::{Beat, Fields, Input, Launch, Seq, Target, Task, TaskReader};
use fermata_engine::{Extent, Until};
use serde::Serialize;

use crate::Caller;
use crate::body::{Body, Repeatable};
use crate::error::Result;
use crate::request::{Path, Query, listed, run_id};
use crate::wire::{
    RunReply, RunStatusView, RunView, SearchResult, Synchronous, TaskList, WholeRun, json_reply, read_mocks,
    read_update, reply_about_run, reply_with_run, text_reply,
};

const IDEMPOTENCY_HEADERS: [(&str, &str); 2] =
    [("x-idempotency-key", "idempotencyKey"), ("x-on-conflict", "idempotencyStrategy")];

pub(super) async fn start(Repeatable(engine, body): Repeatable) -> Result {
    Ok(text_reply(engine.start_run(body.launch(|_| ())?.0).await?))
}

pub(super) async fn start_by_name(
    Path(name): Path<String>,
    query: Query,
    headers: HeaderMap,
    Repeatable(engine, body): Repeatable,
) -> Result {
    let mut launch =
        query.with_headers(&headers, &IDEMPOTENCY_HEADERS).read(|query| Some(Launch::read(query)))?;
    (launch.name, launch.start.input) = (Some(name), body.payload()?);
    Ok(text_reply(engine.start_run(launch).await?))
}

pub(super) async fn execute(
    Path((name, version)): Path<(String, String)>,
    query: Query,
    Repeatable(engine, body): Repeatable,
) -> Result {
    let (call, version) = query
        .with("version", version)
        .read(|query| Some((Synchronous::in_seconds(query), query.count("version"))))?;
    let mut launch = Launch {
        name: Some(name),
        version: version.filter(|version| *version > 0),
        ..body.launch(|_| ())?.0
    };
    if launch.definition.is_some() {
        launch.start.mark_as_dynamic()?;
    }
    call.reply(&engine, engine.start_and_hold(launch, call.until()).await?).await
}

pub(super) async fn execute_for_output(
    Path(name): Path<String>,
    query: Query,
    headers: HeaderMap,
    Repeatable(engine, body): Repeatable,
) -> Result {
    let options = ["requestId", "waitUntilTaskRef", "waitForSeconds"].map(|name| (name, name));
    let query = query.with_headers(&headers, &options).with_headers(&headers, &IDEMPOTENCY_HEADERS);
    let (call, mut launch) =
        query.read(|query| Some((Synchronous::in_seconds(query), Launch::read(query))))?;
    (launch.name, launch.start.input) = (Some(name), body.payload()?);
    Ok(json_reply(engine.start_and_hold(launch, call.until()).await?.run.output()))
}

pub(super) async fn test(Caller(engine): Caller, body: Body) -> Result {
    let (launch, mocks) = body.launch(read_mocks)?;
    Ok(json_reply(&RunView::with_tasks(engine.try_out(launch, mocks).await?.as_reader())))
}

pub(super) async fn tasks(Caller(engine): Caller, Path(id): Path<String>, query: Query) -> Result {
    let (start, count, statuses) = query.read(|query| {
        Some((query.count("start").unwrap_or(0), query.count("count").unwrap_or(15), listed(query, "status")))
    })?;
    let page = TaskPage { start: start as usize, count: count as usize, statuses };
    reply_about_run(&engine, run_id(&id)?, page).await
}

/// Some of a run's tasks with one of `statuses`, or with any status if that is empty.
struct TaskPage {
    start: usize,
    count: usize,
    statuses: Vec<String>,
}

impl RunReply for TaskPage {
    fn build_body<'a>(&'a self, reader: TaskReader<'a>) -> impl Serialize {
        let has_status = |task: &&Task| {
            self.statuses.is_empty()
                || self.statuses.iter().any(|it| it.eq_ignore_ascii_case(task.status.name()))
        };
        let list_matching = || reader.run.tasks().filter(has_status);
        let headers = list_matching().skip(self.start).take(self.count).collect();
        SearchResult { total_hits: list_matching().count() as u64, results: TaskList { reader, headers } }
    }
}

pub(super) async fn steps(Caller(engine): Caller, Path(id): Path<String>, query: Query) -> Result {
    let (after, count) = query
        .read(|query| Some((query.count("after").unwrap_or(0), query.count("count").unwrap_or(Seq::MAX))))?;
    let seqs = after.saturating_add(1)..=after.saturating_add(count);
    let run = engine.run(run_id(&id)?, Extent::Tasks(*seqs.start(), *seqs.end())).await?;
    Ok(json_reply(
        &run.tasks()
            .filter(|task| seqs.contains(&task.seq))
            .map(|task| Beat::of(&run, task))
            .collect::<Vec<_>>(),
    ))
}

pub(super) async fn show(Caller(engine): Caller, Path(id): Path<String>, query: Query) -> Result {
    let with_tasks = query.read(|query| Some(query.fill("includeTasks", true).flag("includeTasks")))?;
    if with_tasks {
        return reply_about_run(&engine, run_id(&id)?, WholeRun).await;
    }
    Ok(json_reply(&RunView::of(&engine.run(run_id(&id)?, Extent::Outline).await?)))
}

pub(super) async fn status(Caller(engine): Caller, Path(id): Path<String>, query: Query) -> Result {
    let [output, variables] =
        query.read(|query| Some(["includeOutput", "includeVariables"].map(|key| query.flag(key))))?;
    let run =
        engine.run(run_id(&id)?, if output || variables { Extent::Outline } else { Extent::Status }).await?;
    Ok(json_reply(&RunStatusView::of(&run, output, variables)))
}

pub(super) async fn set_variables(Path(id): Path<String>, Repeatable(engine, body): Repeatable) -> Result {
    let input = Input::Update { variables: body.payload()?, task: None };
    let run = engine.apply_and_hold(run_id(&id)?, input, Until::Settled).await?.run;
    reply_with_run(&engine, run, WholeRun).await
}

pub(super) async fn update_state(
    Path(id): Path<String>,
    query: Query,
    Repeatable(engine, body): Repeatable,
) -> Result {
    let call = query.read(|query| Some(Synchronous::in_seconds(query)))?;
    let input = body.read(|fields| {
        let variables = fields.payload("variables");
        if fields.get("taskResult").is_none() && fields.text("taskReferenceName").is_none() {
            return Some(Input::Update { variables, task: None });
        }
        let target = fields.require("taskReferenceName", Fields::text).map(Target::Reference);
        let update = fields.require("taskResult", |fields, key| read_update(&mut fields.nested(key)?));
        Some(Input::Update { variables, task: Some((target?, update?)) })
    })?;
    call.reply(&engine, engine.apply_and_hold(run_id(&id)?, input, call.until()).await?).await
}
