//! Conductor's token flow.

use axum::Extension;
use axum::http::StatusCode;
use fermata_core::json::json;

use crate::body::Body;
use crate::error::{ApiError, Result};
use crate::wire::json_reply;
use crate::{Caller, SignIn};

pub(super) async fn token(Extension(sign_in): Extension<SignIn>, body: Body) -> Result {
    let [name, secret] =
        body.read(|fields| Some(["keyId", "keySecret"].map(|key| fields.text(key).unwrap_or_default())))?;
    Ok(json_reply(&json!({ "token": sign_in.token(Some(&name), &secret).await?.ok_or_else(no_keys)? })))
}

pub(super) async fn user(Caller(engine): Caller) -> Result {
    let key = engine.key().ok_or_else(no_keys)?;
    Ok(json_reply(
        &json!({ "id": key.name, "name": key.name, "roles": [{ "name": key.role.name().to_uppercase() }] }),
    ))
}

/// From exactly this status, SDKs learn that they need no token.
fn no_keys() -> ApiError {
    ApiError::new(StatusCode::NOT_FOUND, "This server has no API keys, so it needs no token")
}
