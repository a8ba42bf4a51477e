//! Errors in Conductor's shape.

use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use fermata_core::json::{Value, json};
use fermata_core::{Error, Violation};
use fermata_engine::{BadToken, EngineError};

use crate::wire::json_reply;

pub type Result<T = Response> = std::result::Result<T, ApiError>;

#[derive(Debug)]
pub struct ApiError {
    pub status: StatusCode,
    pub message: String,
    violations: Vec<Violation>,
    /// It tells an SDK to get a new token.
    bad_token: Option<BadToken>,
    /// If trying again can help at all.
    pub(crate) retry_after_s: u64,
}

impl ApiError {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, message: message.into(), violations: Vec::new(), bad_token: None, retry_after_s: 1 }
    }

    pub(crate) fn unauthorized(fault: BadToken, message: &str) -> Self {
        Self { bad_token: Some(fault), ..Self::new(StatusCode::UNAUTHORIZED, message) }
    }

    pub fn invalid(field: &str, message: impl Into<String>) -> Self {
        Error::invalid(field, message).into()
    }
}

impl From<Error> for ApiError {
    fn from(error: Error) -> Self {
        let message = error.to_string();
        match error {
            // SDKs show only the message, so it repeats the list.
            Error::Invalid(violations) => Self {
                violations,
                ..Self::new(StatusCode::BAD_REQUEST, format!("Validation failed: {message}"))
            },
            Error::TooLarge(_) => Self::new(StatusCode::PAYLOAD_TOO_LARGE, message),
            Error::NotFound(_) | Error::Below(_) => Self::new(StatusCode::NOT_FOUND, message),
            Error::Conflict(_) => Self::new(StatusCode::CONFLICT, message),
            Error::Unreadable(_) => Self::new(StatusCode::INTERNAL_SERVER_ERROR, message),
        }
    }
}

impl From<EngineError> for ApiError {
    fn from(error: EngineError) -> Self {
        let status = match error {
            EngineError::Core(error) => return error.into(),
            EngineError::KeyReused => StatusCode::UNPROCESSABLE_ENTITY,
            EngineError::Forbidden(_) => StatusCode::FORBIDDEN,
            EngineError::Busy | EngineError::GateLocked(_) => StatusCode::TOO_MANY_REQUESTS,
            EngineError::Store(_) | EngineError::Stopping => StatusCode::SERVICE_UNAVAILABLE,
            EngineError::Internal(_) => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self::new(status, error.to_string())
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let Self { status, message, violations, bad_token, retry_after_s } = self;
        if status == StatusCode::INTERNAL_SERVER_ERROR {
            tracing::error!(message);
        }
        let retryable = matches!(status, StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE);
        let mut body = json!({ "status": status.as_u16(), "message": message, "instance": "fermata", "retryable": retryable });
        if !violations.is_empty() {
            body["validationErrors"] = violations.into_iter().map(validation_error).collect();
        }
        if let Some(fault) = bad_token {
            body["error"] = if fault == BadToken::Expired { "EXPIRED_TOKEN" } else { "INVALID_TOKEN" }.into();
        }
        let mut response = (status, json_reply(&body)).into_response();
        if bad_token.is_some() {
            response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        if retryable {
            response.headers_mut().insert(header::RETRY_AFTER, retry_after_s.into());
        }
        response
    }
}

fn validation_error(violation: Violation) -> Value {
    let mut error = json!({ "path": violation.location.to_string(), "message": violation.message });
    if let Some(value) = violation.value {
        error["invalidValue"] = value.into();
    }
    error
}
