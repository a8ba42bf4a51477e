//! JSON lists that are sent while they are read, so that memory does not grow with their length.

use std::future::ready;

use axum::body::{Body, Bytes};
use axum::http::{HeaderValue, header};
use axum::response::{IntoResponse, Response};
use fermata_core::json::Value;
use fermata_engine::EngineError;
use futures_util::{Stream, StreamExt, stream};

use super::{BULK_MESSAGE, Chunks, join_chunks, stream_chunks};
use crate::error::Result;

/// Maximum number of elements that are joined into one chunk of the body.
const ELEMENTS_PER_CHUNK: usize = 64;

/// Streams `elements`, each of which is JSON text, as an array.
pub(crate) async fn stream_json_array(
    elements: impl Stream<Item = std::result::Result<String, EngineError>> + Send + 'static,
) -> Result {
    stream_json_elements("[".to_owned(), elements, "]").await
}

/// Streams Conductor's SearchResult.
pub(crate) async fn stream_search_results(
    total: u64,
    results: impl Stream<Item = std::result::Result<String, EngineError>> + Send + 'static,
) -> Result {
    stream_json_elements(format!(r#"{{"totalHits":{total},"results":["#), results, "]}").await
}

/// Streams Conductor's BulkResponse. Each outcome is JSON text, or an id and its error message.
pub(crate) fn stream_bulk_results(
    outcomes: impl Stream<Item = std::result::Result<Chunks, (String, String)>> + Send + 'static,
) -> Response {
    let (error_sender, errors) = std::sync::mpsc::channel();
    let successes =
        outcomes.filter_map(move |outcome| ready(outcome.map_err(|error| error_sender.send(error)).ok()));
    let suffix = stream::once(async move {
        let errors: Value = errors.try_iter().collect();
        Ok(format!(r#"],"bulkErrorResults":{errors},"message":"{BULK_MESSAGE}"}}"#).into_bytes())
    });
    stream_chunks(join_chunks(r#"{"bulkSuccessfulResults":["#, successes, suffix.boxed()))
}

/// Streams `prefix`, then `elements` with commas between them, then `suffix`.
///
/// An error before the first element becomes the response's status. A later one aborts the connection, so that a
/// client cannot take a partial list for a whole one.
async fn stream_json_elements(
    prefix: String,
    elements: impl Stream<Item = std::result::Result<String, EngineError>> + Send + 'static,
    suffix: &'static str,
) -> Result {
    let mut elements = Box::pin(elements.fuse());
    let first_chunk = prefix + &elements.next().await.transpose()?.unwrap_or_default();
    let later_chunks = elements.ready_chunks(ELEMENTS_PER_CHUNK).map(|batch| {
        let chunk = batch.into_iter().try_fold(String::new(), |chunk, element| Ok(chunk + "," + &element?));
        chunk.inspect_err(|error: &EngineError| tracing::error!(%error, "a streamed response was aborted"))
    });
    let chunks = stream::iter([Ok(first_chunk)])
        .chain(later_chunks)
        .chain(stream::iter([Ok(suffix.to_owned())]))
        .map(|chunk| chunk.map(Bytes::from));
    let content_type = [(header::CONTENT_TYPE, HeaderValue::from_static("application/json"))];
    Ok((content_type, Body::from_stream(chunks)).into_response())
}
