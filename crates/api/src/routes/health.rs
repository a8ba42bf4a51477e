//! What a load balancer, Prometheus or an operator asks about the server itself.

use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use fermata_core::json::{Value, json};

use crate::Caller;
use crate::error::{ApiError, Result};
use crate::wire::json_reply;

pub(super) async fn health() -> Response {
    json_reply(&json!({ "healthy": true }))
}

/// Anyone may ask, so the store's own words are kept back.
pub(super) async fn readiness(Caller(engine): Caller) -> Result {
    let unready =
        |_| ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "The server is stopping, or cannot use its store");
    engine.check_readiness().await.map(|()| json_reply(&json!({ "ready": true }))).map_err(unready)
}

pub(super) async fn metrics(Caller(engine): Caller) -> Result {
    let media_type = [(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")];
    Ok((media_type, engine.metrics().await?).into_response())
}

pub(super) async fn set_aside(Caller(engine): Caller) -> Result {
    Ok(json_reply(
        &engine
            .set_aside()
            .await?
            .iter()
            .map(|it| json!({ "key": it.key, "cause": it.cause }))
            .collect::<Value>(),
    ))
}

pub(super) async fn remove_set_aside(
    Caller(engine): Caller,
    crate::request::Path(key): crate::request::Path<String>,
) -> Result {
    let invalid_key = |_| ApiError::invalid("key", "it must be a number, as `GET /api/set-aside` gives it");
    engine.remove_damaged_run_by_key(key.parse().map_err(invalid_key)?).await?;
    Ok(crate::wire::empty_reply())
}
