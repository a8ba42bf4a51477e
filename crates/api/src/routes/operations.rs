//! What operators do to runs, one at a time or in bulk.

use axum::response::Response;
use fermata_core::json::{Value, json};
use fermata_core::{Error, Input, Rerun, TaskId};
use fermata_engine::{Engine, EngineError};
use futures_util::StreamExt;

use crate::Caller;
use crate::body::Body;
use crate::error::{ApiError, Result};
use crate::request::{Path, Query, run_id};
use crate::wire::{bulk_reply, empty_reply, no_content, read_run_chunks, stream_bulk_results, text_reply};

/// Enough of a bulk request's runs at a time for them to share commits.
const AT_ONCE: usize = 64;

#[derive(Debug, Clone, Copy)]
pub(super) enum Operation {
    Pause,
    Resume,
    Decide,
    Terminate,
    Retry,
    Restart,
    Remove,
    TerminateAndRemove,
    ResetCallbacks,
}

/// Every operation's parameters. Each reads its own.
struct Options {
    reason: Option<String>,
    starts_failure_workflow: bool,
    resumes_sub_workflows: bool,
    uses_latest_definitions: bool,
    archives: bool,
}

impl Options {
    fn read(query: Query) -> Result<Self> {
        query.read(|query| {
            Some(Self {
                reason: query.text("reason"),
                starts_failure_workflow: query.flag("triggerFailureWorkflow"),
                resumes_sub_workflows: query.flag("resumeSubworkflowTasks"),
                uses_latest_definitions: query.flag("useLatestDefinitions"),
                archives: query.fill("archiveWorkflow", true).flag("archiveWorkflow"),
            })
        })
    }
}

impl Operation {
    pub async fn on_one(self, Caller(engine): Caller, Path(id): Path<String>, query: Query) -> Result {
        self.perform(&engine, &id, &Options::read(query)?).await?;
        Ok(if matches!(self, Self::Retry | Self::Restart | Self::ResetCallbacks) {
            no_content()
        } else {
            empty_reply()
        })
    }

    pub async fn on_many(self, Caller(engine): Caller, query: Query, body: Body) -> Result {
        let (engine, options) = (&engine, &Options::read(query)?);
        Ok(for_each(body.names()?, |id| async move {
            self.perform(engine, &id, options).await.map(|()| json!(id))
        })
        .await)
    }

    async fn perform(self, engine: &Engine, id: &str, options: &Options) -> Result<()> {
        let id = run_id(id)?;
        let terminate = Input::Terminate {
            reason: options.reason.clone(),
            starts_failure_workflow: options.starts_failure_workflow,
        };
        let input = match self {
            Self::Pause => Input::Pause,
            Self::Resume => Input::Resume,
            Self::Decide => Input::Decide,
            Self::ResetCallbacks => Input::ResetCallbacks,
            Self::Terminate => terminate,
            Self::Retry => return Ok(engine.retry(id, options.resumes_sub_workflows).await?),
            Self::Restart => return Ok(engine.restart(id, options.uses_latest_definitions).await?),
            Self::Remove => Input::Remove { must_have_ended: options.archives },
            Self::TerminateAndRemove => {
                match engine.apply(id, terminate).await {
                    // A run that has completed cannot be terminated, and need not be.
                    Ok(_) | Err(EngineError::Core(Error::Conflict(_) | Error::Unreadable(_))) => {}
                    Err(error) => return Err(error.into()),
                }
                Input::Remove { must_have_ended: false }
            }
        };
        let is_removal = matches!(input, Input::Remove { .. });
        match engine.apply(id, input).await {
            Err(EngineError::Core(Error::Unreadable(_))) if is_removal => {
                Ok(engine.remove_damaged_run(id).await?)
            }
            result => Ok(result.map(drop)?),
        }
    }
}

/// Does something for each name, and answers with what came of each.
pub(super) async fn for_each<F: Future<Output = Result<Value>>>(
    names: Vec<String>,
    act: impl Fn(String) -> F,
) -> Response {
    let outcomes = futures_util::stream::iter(names).map(|name| {
        let acting = act(name.clone());
        async { acting.await.map_err(|error| (name, error.message)) }
    });
    bulk_reply(outcomes.buffered(AT_ONCE).collect().await)
}

/// Streams the runs, and then the errors of those that could not be read.
pub(super) async fn show_many(Caller(engine): Caller, query: Query, body: Body) -> Result {
    let with_tasks = query.read(|query| Some(query.fill("includeTasks", true).flag("includeTasks")))?;
    // One at a time, since a large run holds its read open until it has been sent.
    let reads = futures_util::stream::iter(body.names()?).then(move |id| {
        let engine = engine.clone();
        async move {
            let chunks = async { read_run_chunks(&engine, run_id(&id)?, with_tasks).await }.await;
            chunks.map_err(|error| (id, error.message))
        }
    });
    Ok(stream_bulk_results(reads))
}

pub(super) async fn rerun(Caller(engine): Caller, Path(id): Path<String>, body: Body) -> Result {
    let (from, rerun) = body.read(|fields| {
        let mut payload = |key| Some(fields.payload(key)).filter(|payload| !payload.is_empty());
        let (task_input, input) = (payload("taskInput"), payload("workflowInput"));
        Some((
            fields.text("reRunFromTaskId"),
            Rerun { from: None, task_input, input, correlation_id: fields.name("correlationId") },
        ))
    })?;
    let from = from.map(|id| {
        TaskId::parse(&id)
            .ok_or_else(|| ApiError::invalid("reRunFromTaskId", "the workflow has no such task"))
    });
    engine.rerun(run_id(&id)?, from.transpose()?, rerun).await?;
    Ok(text_reply(id))
}

pub(super) async fn skip(
    Caller(engine): Caller,
    Path((id, reference)): Path<(String, String)>,
    body: Body,
) -> Result {
    let [input, output] =
        body.read(|fields| Some(["taskInput", "taskOutput"].map(|key| fields.payload(key))))?;
    engine.apply(run_id(&id)?, Input::Skip { reference, input, output }).await?;
    Ok(empty_reply())
}
