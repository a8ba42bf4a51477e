//! Reads the path and the query of a request as Conductor's clients send them.

use axum::extract::{FromRequestParts, Request, State};
use axum::http::HeaderMap;
use axum::http::request::Parts;
use axum::middleware::Next;
use fermata_core::json::{Map, Value};
use fermata_core::{Fields, RunId, TaskId};
use fermata_engine::EngineError;
use fermata_time::excerpt;
use serde::de::DeserializeOwned;

use crate::error::{ApiError, Result};

pub struct Path<T>(pub T);

impl<T: DeserializeOwned + Send, S: Send + Sync> FromRequestParts<S> for Path<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self> {
        let path = axum::extract::Path::from_request_parts(parts, state).await;
        path.map(|path| Self(path.0)).map_err(|rejection| ApiError::invalid("path", rejection.body_text()))
    }
}

pub fn run_id(text: &str) -> Result<RunId> {
    Ok(RunId::parse(text).ok_or_else(|| EngineError::no_such_run(excerpt(text)))?)
}

pub fn task_id(text: &str) -> Result<TaskId> {
    Ok(TaskId::parse(text).ok_or_else(|| EngineError::no_such_task(excerpt(text)))?)
}

/// The query, read like any other document. A repeated parameter becomes a list with commas.
pub(crate) struct Query(pub Map);

impl<S: Send + Sync> FromRequestParts<S> for Query {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        let mut map = Map::new();
        let pairs = form_urlencoded::parse(parts.uri.query().unwrap_or_default().as_bytes());
        let is_strict = parts.extensions.get::<StrictQuery>().is_some();
        // Python's SDK writes `None` for what it has not set.
        for (name, value) in pairs.filter(|(_, value)| is_strict || (!value.is_empty() && value != "None")) {
            match map.get_mut(&*name) {
                Some(Value::String(earlier)) => earlier.extend([",", &value]),
                _ => _ = map.insert(name.into_owned(), value.into()),
            }
        }
        Ok(Self(map))
    }
}

/// Marks a request to one of Fermata's own routes, whose parameters are read exactly as they were sent.
#[derive(Clone)]
struct StrictQuery;

/// Middleware that rejects a query parameter that is repeated, or is not in the `&`-separated `known_names`.
pub(crate) async fn check_query_parameters(
    State(known_names): State<&'static str>,
    mut request: Request,
    next: Next,
) -> Result {
    let mut seen_names = Vec::new();
    for (name, _) in form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes()) {
        let known_name =
            known_names.split('&').find(|known| !known.is_empty() && known.eq_ignore_ascii_case(&name));
        let cause = match known_name {
            Some(known_name) if seen_names.contains(&known_name) => {
                "the parameter is repeated; send it once".to_owned()
            }
            Some(known_name) => {
                seen_names.push(known_name);
                continue;
            }
            None if known_names.is_empty() => "there is no such parameter; this route takes none".to_owned(),
            None => format!("there is no such parameter; use {}", known_names.replace('&', ", ")),
        };
        return Err(ApiError::invalid(&name, cause));
    }
    request.extensions_mut().insert(StrictQuery);
    Ok(next.run(request).await)
}

impl Query {
    /// Adds a parameter of the path, to be read in the same way.
    pub fn with(mut self, name: &str, value: String) -> Self {
        self.0.insert(name.to_owned(), if value == "None" { Value::Null } else { value.into() });
        self
    }

    /// Adds headers, to be read as the parameters that they stand for.
    pub fn with_headers(self, headers: &HeaderMap, names: &[(&str, &str)]) -> Self {
        let given = names.iter().filter_map(|(header, name)| Some((name, headers.get(*header)?)));
        given.fold(self, |query, (name, value)| {
            query.with(name, String::from_utf8_lossy(value.as_bytes()).into_owned())
        })
    }

    pub fn read<T>(self, read: impl FnOnce(&mut Fields<'_>) -> Option<T>) -> Result<T> {
        Ok(Fields::read(&mut self.0.into(), read)?)
    }
}

/// The values of a parameter that may be repeated, or have commas.
pub(crate) fn listed(query: &mut Fields<'_>, key: &str) -> Vec<String> {
    query.text(key).iter().flat_map(|all| all.split(',')).map(|one| one.trim().to_owned()).collect()
}
