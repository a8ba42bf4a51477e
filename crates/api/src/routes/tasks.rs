//! `/api/tasks`: polling for tasks, updating them, and signals.

use std::time::Duration;

use axum::Extension;
use axum::response::Response;
use fermata_core::json::{Value, json};
use fermata_core::{Assignment, Fields, Input, Queue, RunId, Target, TaskId, TaskStatus, Update};
use fermata_engine::{Applied, Engine, EngineError, Extent, Role, Until};

use crate::Caller;
use crate::body::{Body, Repeatable};
use crate::connections::Congested;
use crate::error::Result;
use crate::request::{Path, Query, run_id, task_id};
use crate::wire::{
    Synchronous, TaskView, WholeRun, empty_reply, json_reply, no_content, read_status, read_update,
    reply_with_run, text_reply,
};

const DEFAULT_POLL_MS: i64 = 100;
const LONGEST_POLL_MS: i64 = 5000;

pub(super) async fn poll_batch(
    Caller(engine): Caller,
    Path(task_type): Path<String>,
    congested: Option<Extension<Congested>>,
    query: Query,
) -> Result {
    let tasks = take(&engine, &task_type, query, true, congested.is_none()).await?;
    Ok(json_reply(&tasks.iter().map(TaskView::assigned).collect::<Vec<_>>()))
}

pub(super) async fn poll(
    Caller(engine): Caller,
    Path(task_type): Path<String>,
    congested: Option<Extension<Congested>>,
    query: Query,
) -> Result {
    Ok(task_or_no_content(&take(&engine, &task_type, query, false, congested.is_none()).await?))
}

async fn take(
    engine: &Engine,
    task_type: &str,
    query: Query,
    is_batch: bool,
    may_wait: bool,
) -> Result<Vec<Assignment>> {
    let (domain, worker_id, count, ms) = query.with("taskType", task_type.to_owned()).read(|query| {
        query.name("taskType");
        let ms = query.whole("timeout", 0..=LONGEST_POLL_MS).unwrap_or(DEFAULT_POLL_MS);
        Some((
            query.name("domain"),
            query.name("workerid"),
            query.count("count").filter(|_| is_batch).unwrap_or(1),
            ms,
        ))
    })?;
    let queue = Queue::for_workers(task_type, domain.as_deref());
    let timeout = if may_wait { Duration::from_millis(ms as u64) } else { Duration::ZERO };
    Ok(engine.poll(queue, count as usize, worker_id, timeout).await?)
}

fn task_or_no_content(tasks: &[Assignment]) -> Response {
    tasks.first().map_or_else(no_content, |task| json_reply(&TaskView::assigned(task)))
}

pub(super) async fn update(Repeatable(engine, body): Repeatable) -> Result {
    Ok(text_reply(report_result(&engine, body).await?.0))
}

pub(super) async fn update_and_poll(Repeatable(engine, body): Repeatable) -> Result {
    let (_, applied, worker_id) = report_result(&engine, body).await?;
    // The update is committed, so a poll that fails must not make the worker send it again.
    let next = match applied.queue_left {
        Some(queue) => engine.poll(queue, 1, worker_id, Duration::ZERO).await.unwrap_or_default(),
        None => Vec::new(),
    };
    Ok(task_or_no_content(&next))
}

async fn report_result(engine: &Engine, body: Body) -> Result<(TaskId, Applied, Option<String>)> {
    let (run, task, extends_lease, update) = body.read(|fields| {
        let [run, task] = ["workflowInstanceId", "taskId"].map(|key| fields.require(key, Fields::text));
        let (extends_lease, update) = (fields.flag("extendLease"), read_update(fields));
        Some((run?, task?, extends_lease, update?))
    })?;
    let update = Update { is_limited: has_worker_key(engine), ..update };
    let (task, worker_id) = (task_of(run_id(&run)?, &task)?, update.worker_id.clone());
    if extends_lease {
        authorize_task_access(engine, task).await?;
    }
    let input =
        if extends_lease { Input::Heartbeat(task.seq) } else { updating(Target::Task(task.seq), update) };
    Ok((task, engine.apply(task.run, input.if_task(task)).await?, worker_id))
}

fn has_worker_key(engine: &Engine) -> bool {
    engine.key().is_some_and(|key| key.role == Role::Worker)
}

/// Restricts a worker's key to workers' tasks. A result is checked in its transaction instead, which saves this read.
async fn authorize_task_access(engine: &Engine, task: TaskId) -> Result<()> {
    if has_worker_key(engine) {
        engine.run(task.run, Extent::Tasks(task.seq, task.seq)).await?.require_worker_task(task.seq)?;
    }
    Ok(())
}

type ByReference = Path<(String, String, String)>;

pub(super) async fn update_by_reference(
    Path((id, reference, status)): ByReference,
    query: Query,
    Repeatable(engine, body): Repeatable,
) -> Result {
    let (input, ()) = addressed(Target::Reference(reference), query.with("status", status), body, |_| ())?;
    Ok(engine.apply(run_id(&id)?, input).await?.task.map_or_else(empty_reply, text_reply))
}

pub(super) async fn update_by_reference_and_show(
    Path((id, reference, status)): ByReference,
    query: Query,
    Repeatable(engine, body): Repeatable,
) -> Result {
    let (input, ()) = addressed(Target::Reference(reference), query.with("status", status), body, |_| ())?;
    let run = engine.apply_and_hold(run_id(&id)?, input, Until::Settled).await?.run;
    reply_with_run(&engine, run, WholeRun).await
}

pub(super) async fn signal(
    Path((id, status)): Path<(String, String)>,
    query: Query,
    Repeatable(engine, body): Repeatable,
) -> Result {
    let (input, ()) =
        addressed(Target::Signal { lenient: true }, query.with("status", status), body, |_| ())?;
    engine.apply(run_id(&id)?, input).await?;
    Ok(empty_reply())
}

pub(super) async fn signal_and_hold(
    Path((id, status)): Path<(String, String)>,
    query: Query,
    Repeatable(engine, body): Repeatable,
) -> Result {
    let target = Target::Signal { lenient: false };
    let (input, call) = addressed(target, query.with("status", status), body, Synchronous::in_milliseconds)?;
    call.reply(&engine, engine.apply_and_hold(run_id(&id)?, input, call.until()).await?).await
}

/// An update whose status is in the path and whose body is the output, and whatever else the query holds.
fn addressed<T>(
    target: Target,
    query: Query,
    body: Body,
    read_more: fn(&mut Fields<'_>) -> T,
) -> Result<(Input, T)> {
    let (more, worker_id, status) =
        query.read(|query| Some((read_more(query), query.name("workerid"), read_status(query)?)))?;
    Ok((updating(target, Update { status, worker_id, output: body.payload()?, ..Update::default() }), more))
}

fn updating(target: Target, update: Update) -> Input {
    Input::for_task(target, update)
}

pub(super) async fn show(Caller(engine): Caller, Path(id): Path<String>) -> Result {
    let (run, task) = engine.task(task_id(&id)?).await?;
    Ok(json_reply(&TaskView::of(&run, &task)))
}

pub(super) async fn report(Caller(engine): Caller, Path(id): Path<String>) -> Result {
    let (run, task) = engine.task(task_id(&id)?).await?;
    let none = || {
        EngineError::not_found(format!("Task {id} has no report: it is not a wait, or it sets `skipReport`"))
    };
    Ok(json_reply(&json!({ "entries": fermata_core::report(&run, &task).ok_or_else(none)? })))
}

pub(super) async fn add_log(Path(id): Path<String>, Repeatable(engine, body): Repeatable) -> Result {
    let (id, text) = (task_id(&id)?, body.text()?);
    authorize_task_access(&engine, id).await?;
    // The JavaScript SDK sends the line as a JSON string, and Python's sends it bare.
    engine.apply(id.run, Input::Log(id.seq, serde_json::from_str(&text).unwrap_or(text)).if_task(id)).await?;
    Ok(empty_reply())
}

pub(super) async fn log(Caller(engine): Caller, Path(id): Path<String>) -> Result {
    let lines = engine.task_log(task_id(&id)?).await?.into_iter();
    Ok(json_reply(
        &lines
            .map(|line| json!({ "log": line.text, "taskId": id, "createdTime": line.at }))
            .collect::<Value>(),
    ))
}

pub(super) async fn update_by_id(
    Path((run, id, status)): ByReference,
    query: Query,
    Repeatable(engine, body): Repeatable,
) -> Result {
    let task = task_of(run_id(&run)?, &id)?;
    let (input, ()) = addressed(Target::Task(task.seq), query.with("status", status), body, |_| ())?;
    engine.apply(task.run, input.if_task(task)).await?;
    Ok(empty_reply())
}

pub(super) async fn fill_form(
    Path(id): Path<String>,
    query: Query,
    Repeatable(engine, body): Repeatable,
) -> Result {
    let (task, status) = (task_id(&id)?, query.read(|query| Some(form_status(query)))?);
    let update = Update { status, output: body.payload()?, ..Update::default() };
    engine
        .apply(task.run, updating(Target::Task(task.seq), update).while_open(task.seq).if_task(task))
        .await?;
    Ok(empty_reply())
}

pub(super) async fn fill_form_by_reference(query: Query, Repeatable(engine, body): Repeatable) -> Result {
    let (status, pass, run, reference) = query.read(|query| {
        let [run, reference] = ["workflowId", "taskRefName"].map(|key| query.require(key, Fields::text));
        Some((form_status(query), query.count("iteration").filter(|pass| *pass > 0), run?, reference?))
    })?;
    let target =
        Target::Reference(pass.map_or_else(|| reference.clone(), |pass| format!("{reference}__{pass}")));
    engine
        .apply(
            run_id(&run)?,
            updating(target, Update { status, output: body.payload()?, ..Update::default() }),
        )
        .await?;
    Ok(empty_reply())
}

fn form_status(query: &mut Fields<'_>) -> TaskStatus {
    if query.flag("complete") { TaskStatus::Completed } else { TaskStatus::InProgress }
}

fn task_of(run: RunId, id: &str) -> Result<TaskId> {
    let elsewhere = || EngineError::not_found(format!("Task {id} does not belong to workflow {run}")).into();
    Some(task_id(id)?).filter(|task| task.run == run).ok_or_else(elsewhere)
}
