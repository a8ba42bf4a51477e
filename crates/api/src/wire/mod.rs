//! Conductor's models. They are built here, at the edge, and are never the stored form.

mod list;
mod run;
mod run_reply;
mod stop;
mod summary;
mod task;
mod update;

use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use fermata_core::json::{Map, json};
use serde::Serialize;

pub(crate) use self::list::{stream_bulk_results, stream_json_array, stream_search_results};
pub(crate) use self::run::{RunStatusView, RunView};
pub(crate) use self::run_reply::{
    Chunks, RunReply, WholeRun, join_chunks, read_run_chunks, reply_about_run, reply_with_run, stream_chunks,
    to_chunks,
};
pub(crate) use self::stop::Synchronous;
pub(crate) use self::summary::summary;
pub(crate) use self::task::{TaskList, TaskView};
pub(crate) use self::update::{read_mocks, read_status, read_update};

const BULK_MESSAGE: &str = "Bulk Request has been processed.";

pub(crate) fn to_json_text(model: &impl Serialize) -> String {
    serde_json::to_string(model).expect("wire models serialize")
}

pub fn json_reply(model: &impl Serialize) -> Response {
    let mut body = Vec::with_capacity(4096);
    serde_json::to_writer(&mut body, model).expect("wire models serialize");
    ([(header::CONTENT_TYPE, HeaderValue::from_static("application/json"))], body).into_response()
}

/// The bare value, as `text/plain`. The JavaScript SDK would try to parse it if it were labelled JSON.
pub(crate) fn text_reply(value: impl ToString) -> Response {
    value.to_string().into_response()
}

/// 200 with no body and no content type.
pub(crate) fn empty_reply() -> Response {
    ().into_response()
}

/// 204 must have no content type, or the JavaScript SDK takes the empty body for a task.
pub(crate) fn no_content() -> Response {
    StatusCode::NO_CONTENT.into_response()
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct SearchResult<T> {
    pub total_hits: u64,
    pub results: T,
}

/// What came of each of several things: a result, or its name and why it failed.
pub(crate) fn bulk_reply(outcomes: Vec<Result<impl Serialize, (String, String)>>) -> Response {
    let failures: Map = outcomes
        .iter()
        .filter_map(|it| it.as_ref().err())
        .map(|(name, cause)| (name.clone(), json!(cause)))
        .collect();
    let successes: Vec<_> = outcomes.iter().flatten().collect();
    json_reply(
        &json!({ "bulkSuccessfulResults": successes, "bulkErrorResults": failures, "message": BULK_MESSAGE }),
    )
}

pub(crate) fn random_id() -> String {
    uuid::Builder::from_random_bytes(fastrand::u128(..).to_le_bytes()).into_uuid().to_string()
}
