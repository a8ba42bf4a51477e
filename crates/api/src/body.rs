//! Takes the body of a request, within limits, and reads it as Conductor's clients send it.

use std::time::Duration;

use axum::body::{Bytes, HttpBody};
use axum::extract::{FromRequest, Request};
use axum::http::{StatusCode, header};
use fermata_core::json::{self, Map, TooLarge, Value};
use fermata_core::limits::PAYLOAD_BYTES;
use fermata_core::{Fields, Json, Launch};
use fermata_engine::{Call, Engine};
use http_body_util::BodyExt;
use tokio::sync::Semaphore;

use crate::Caller;
use crate::connections::Peer;
use crate::error::{ApiError, Result};
use crate::request::Query;

/// How long the rest of a refused body is read, since a client that is cut off never sees why.
const LINGER: Duration = Duration::from_secs(1);

/// A body up to this size is always taken, and is the most that needs no key.
const OPEN_BYTES: usize = 256 << 10;

/// The bytes that all larger bodies may have between them while they arrive.
static LARGE_BODIES: Semaphore = Semaphore::const_new(256 << 20);

/// The body, whatever its content type says.
pub struct Body(Bytes);

impl<S: Send + Sync> FromRequest<S> for Body {
    type Rejection = ApiError;

    async fn from_request(request: Request, _: &S) -> Result<Self> {
        let is_asking_first = request.headers().contains_key(header::EXPECT);
        let peer = request.extensions().get::<Peer>().cloned();
        // Those who have shown no key get less of the server's memory.
        let is_open_to_all = request.extensions().get::<crate::SignIn>().is_some();
        let mut body = request.into_body();
        let is_refused_unseen = is_asking_first && body.size_hint().lower() > PAYLOAD_BYTES as u64;
        peer.iter().for_each(|peer| peer.set_slack(true));
        let collected = collect(&mut body, is_open_to_all).await;
        peer.iter().for_each(|peer| peer.set_slack(false));
        if collected.is_err() && !is_refused_unseen {
            tokio::spawn(tokio::time::timeout(LINGER, async move {
                while let Some(Ok(_)) = body.frame().await {}
            }));
        }
        collected.map(Self)
    }
}

async fn collect(body: &mut axum::body::Body, is_open_to_all: bool) -> Result<Bytes> {
    let too_large = |size: u64| match size as usize {
        size if size > PAYLOAD_BYTES => Err(format!("The request body {}", TooLarge::Bytes)),
        size if size > OPEN_BYTES && is_open_to_all => {
            Err(format!("The request body is larger than the limit of {} KiB", OPEN_BYTES >> 10))
        }
        _ => Ok(()),
    };
    let (mut chunks, mut size, mut rooms) = (Vec::new(), 0, Vec::new());
    loop {
        too_large(size + body.size_hint().lower())
            .map_err(|message| ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, message))?;
        let Some(frame) = body.frame().await else { break };
        let frame =
            frame.map_err(|error| ApiError::invalid("body", format!("it could not be read: {error}")))?;
        let chunk = frame.into_data().unwrap_or_default();
        size += chunk.len() as u64;
        if size > OPEN_BYTES as u64 {
            let busy = |_| {
                ApiError::new(
                    StatusCode::TOO_MANY_REQUESTS,
                    "Too many large requests are on their way in; try again in a moment",
                )
            };
            rooms.push(LARGE_BODIES.try_acquire_many(chunk.len() as u32).map_err(busy)?);
        }
        chunks.push(chunk);
    }
    Ok(if chunks.len() == 1 { chunks.remove(0) } else { chunks.concat().into() })
}

/// A body, and an engine that honours the request's `Idempotency-Key`.
pub(crate) struct Repeatable(pub Engine, pub Body);

impl FromRequest<Engine> for Repeatable {
    type Rejection = ApiError;

    async fn from_request(request: Request, engine: &Engine) -> Result<Self> {
        let key = request.headers().get("idempotency-key").filter(|key| !key.is_empty());
        let keyed = key.map(|key| (key.clone(), request.method().clone(), request.uri().clone()));
        let Caller(caller) = Caller::of(request.extensions(), engine);
        let body = Body::from_request(request, engine).await?;
        let call = keyed.map(|(key, method, uri)| {
            let identity = [
                method.as_str().as_bytes(),
                uri.path().as_bytes(),
                key.as_bytes(),
                caller.key().map_or(&[], |key| key.name.as_bytes()),
            ];
            Call::new(&identity, &[uri.query().unwrap_or_default().as_bytes(), &body.0])
        });
        Ok(Self(caller.for_call(call), body))
    }
}

impl Body {
    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    /// For a file of which only the ASCII matters.
    pub fn lossy_text(self) -> String {
        String::from_utf8_lossy(&self.0).into_owned()
    }

    pub fn text(self) -> Result<String> {
        String::from_utf8(self.0.into())
            .map_err(|error| ApiError::invalid("body", format!("it is not UTF-8 text: {error}")))
    }

    /// No body at all counts as `{}`.
    pub fn value(self) -> Result<Value> {
        if self.0.trim_ascii().is_empty() {
            return Ok(Map::new().into());
        }
        json::parse(&self.0)
            .map_err(|error| ApiError::invalid("body", format!("it is not valid JSON: {error}")))
    }

    /// A list, or one entry by itself.
    pub fn list(self) -> Result<Vec<Value>> {
        Ok(match self.value()? {
            Value::Array(entries) => entries,
            entry => vec![entry],
        })
    }

    /// An object that is the user's own, such as an input or an output.
    pub fn payload(self) -> Result<Json> {
        Query(Map::from_iter([("body".to_owned(), self.value()?)]))
            .read(|fields| Some(fields.payload("body")))
    }

    /// A StartWorkflowRequest, and whatever `read_more` finds beside it.
    pub fn launch<T>(self, read_more: impl FnOnce(&mut Fields<'_>) -> T) -> Result<(Launch, T)> {
        let mut value = self.value()?;
        if value.get("input") == Some(&Value::Null) {
            return Err(ApiError::invalid("input", "it cannot be null; send `{}`, or leave it out"));
        }
        Ok(Fields::read(&mut value, |fields| Some((Launch::read(fields), read_more(fields))))?)
    }

    /// From 1 to 1,000 ids or names.
    pub fn names(self) -> Result<Vec<String>> {
        match self.value()? {
            Value::Array(names) if (1..=1000).contains(&names.len()) => {
                Ok(names.iter().map(|name| json::to_text(name).into_owned()).collect())
            }
            _ => Err(ApiError::invalid("body", "send a list with from 1 to 1000 entries")),
        }
    }

    pub fn read<T>(self, read: impl FnOnce(&mut Fields<'_>) -> Option<T>) -> Result<T> {
        Ok(Fields::read(&mut self.value()?, read)?)
    }
}
