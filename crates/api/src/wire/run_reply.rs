//! Replies that hold a run's tasks. A small one is built in memory, and a large one is streamed.

use axum::body::Body;
use axum::http::header;
use axum::response::IntoResponse;
use fermata_core::json::serialize_within;
use fermata_core::{Run, RunId, TaskReader};
use fermata_engine::{Engine, EngineError, Extent};
use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt};
use serde::Serialize;

use super::{RunView, to_json_text};
use crate::error::{ApiError, Result};

/// A longer reply is streamed even if its run is small, since outputs of loops and joins repeat those of other tasks.
const MAX_BUFFERED_BYTES: usize = 16 << 20;

/// JSON text in chunks.
pub(crate) type Chunks = BoxStream<'static, fermata_engine::Result<Vec<u8>>>;

/// A JSON body that is made from one run.
pub(crate) trait RunReply: Send + 'static {
    fn build_body<'a>(&'a self, tasks: TaskReader<'a>) -> impl Serialize;
}

/// Conductor's Workflow, with its tasks.
pub(crate) struct WholeRun;

impl RunReply for WholeRun {
    fn build_body<'a>(&'a self, tasks: TaskReader<'a>) -> impl Serialize {
        RunView::with_tasks(tasks)
    }
}

enum Rendered {
    Buffered(Vec<u8>),
    Streamed(Chunks),
}

/// Replies about the run `id`.
pub(crate) async fn reply_about_run(engine: &Engine, id: RunId, reply: impl RunReply) -> Result {
    reply_with_run(engine, engine.run(id, Extent::WholeIfSmall).await?, reply).await
}

/// Replies about `run` if it is whole, and otherwise about the run as the store has it now.
pub(crate) async fn reply_with_run(engine: &Engine, run: Run, reply: impl RunReply) -> Result {
    Ok(match render_run(engine, run, reply).await? {
        Rendered::Buffered(bytes) => to_json_response(bytes.into()),
        Rendered::Streamed(chunks) => stream_chunks(chunks),
    })
}

/// The run `id` as Conductor's Workflow, for a reply that holds many.
pub(crate) async fn read_run_chunks(engine: &Engine, id: RunId, with_tasks: bool) -> Result<Chunks> {
    let run = engine.run(id, if with_tasks { Extent::WholeIfSmall } else { Extent::Outline }).await?;
    if !with_tasks {
        return Ok(to_chunks(to_json_text(&RunView::of(&run))));
    }
    Ok(match render_run(engine, run, WholeRun).await? {
        Rendered::Buffered(bytes) => to_chunks(bytes),
        Rendered::Streamed(chunks) => chunks,
    })
}

pub(crate) fn to_chunks(text: impl Into<Vec<u8>>) -> Chunks {
    stream::iter([Ok(text.into())]).boxed()
}

/// `prefix`, then `items` with commas between them, then `suffix`.
pub(crate) fn join_chunks(
    prefix: &str,
    items: impl Stream<Item = Chunks> + Send + 'static,
    suffix: Chunks,
) -> Chunks {
    let items =
        items.enumerate().flat_map(|(index, item)| to_chunks(if index > 0 { "," } else { "" }).chain(item));
    to_chunks(prefix).chain(items).chain(suffix).boxed()
}

/// An error among `chunks` aborts the connection, so that a client cannot take a part of the reply for all of it.
pub(crate) fn stream_chunks(chunks: Chunks) -> axum::response::Response {
    let log_error = |chunk: &fermata_engine::Result<_>| {
        _ = chunk.as_ref().inspect_err(|error| tracing::warn!(%error, "a streamed run was aborted"))
    };
    to_json_response(Body::from_stream(chunks.inspect(log_error)))
}

async fn render_run(engine: &Engine, run: Run, reply: impl RunReply) -> Result<Rendered> {
    if run.is_whole()
        && let Some(bytes) = serialize_within(&reply.build_body(run.as_reader()), MAX_BUFFERED_BYTES)
            .map_err(to_internal_error)?
    {
        return Ok(Rendered::Buffered(bytes));
    }
    let id = run.id;
    drop(run);
    let chunks =
        engine.stream_run(id, move |tasks, output| serde_json::to_writer(output, &reply.build_body(tasks)));
    let mut chunks = chunks.await.fuse().boxed();
    // An error before the first chunk can still be the reply's status.
    let first_chunk = chunks.next().await.transpose()?.unwrap_or_default();
    Ok(Rendered::Streamed(to_chunks(first_chunk).chain(chunks).boxed()))
}

fn to_json_response(body: Body) -> axum::response::Response {
    ([(header::CONTENT_TYPE, "application/json")], body).into_response()
}

fn to_internal_error(error: serde_json::Error) -> ApiError {
    EngineError::Internal(error.to_string()).into()
}
