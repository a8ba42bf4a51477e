//! What every page knows: what was asked, what time it is, and how its viewer wants things shown.

use std::sync::Arc;

use axum::RequestPartsExt;
use axum::extract::{FromRequest, RawPathParams, Request};
use axum::http::{HeaderMap, StatusCode, header};
use fermata_api::{ApiError, Body, Caller, Result, SESSION_COOKIE, cookie};
use fermata_core::json::{Map, Value};
use fermata_core::{Fields, Format, Json, Source};
use fermata_engine::Engine;
use fermata_time::{Moment, Place, Zone};

#[derive(Clone)]
pub struct Page {
    pub engine: Engine,
    pub now: Moment,
    /// The one that times are shown and read in.
    pub zone: Zone,
    pub workspace_zone: Zone,
    pub path: String,
    pub headers: Arc<HeaderMap>,
    /// From the path, the query and the form, in that order.
    parameters: Arc<Vec<(String, String)>>,
    query: String,
}

impl FromRequest<Engine> for Page {
    type Rejection = ApiError;

    async fn from_request(request: Request, engine: &Engine) -> Result<Self> {
        let (mut parts, body) = request.into_parts();
        let of_path = parts
            .extract::<RawPathParams>()
            .await
            .map_err(|cause| ApiError::invalid("path", cause.body_text()))?;
        let (path, query) = (parts.uri.path().to_owned(), parts.uri.query().unwrap_or_default().to_owned());
        let (headers, Caller(engine), is_post) =
            (Arc::new(parts.headers.clone()), Caller::of(&parts.extensions, engine), parts.method == "POST");
        let form = Body::from_request(Request::from_parts(parts, body), &engine).await?;
        let given = [query.as_bytes(), form.bytes()]
            .into_iter()
            .flat_map(|it| form_urlencoded::parse(it).into_owned());
        let parameters =
            of_path.iter().map(|(name, value)| (name.to_owned(), value.to_owned())).chain(given).collect();
        let (workspace_zone, now) = engine.zone_and_time().await?;
        let zone = cookie(&headers, "fermata-zone")
            .and_then(|name| Zone::parse(&name).ok())
            .unwrap_or(workspace_zone.clone());
        let page = Self {
            engine,
            now,
            zone,
            workspace_zone,
            path,
            headers,
            parameters: Arc::new(parameters),
            query,
        };
        if is_post
            && page.proof().is_some_and(|proof| blake3::Hash::from_hex(page.get("proof")).ok() != Some(proof))
        {
            return Err(ApiError::new(
                StatusCode::FORBIDDEN,
                "That form is not from this session; reload its page, and try again",
            ));
        }
        Ok(page)
    }
}

pub fn accepts(headers: &HeaderMap, media_type: &str) -> bool {
    headers
        .get(header::ACCEPT)
        .and_then(|value| value.to_str().ok())
        .is_some_and(|it| it.contains(media_type))
}

/// A path with a query, from which empty values are left out.
pub fn url(path: &str, query: &[(&str, &str)]) -> String {
    let given = query.iter().filter(|(_, value)| !value.is_empty());
    let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(given).finish();
    if query.is_empty() { path.to_owned() } else { format!("{path}?{query}") }
}

/// What is typed into a text area is JSON if it begins as that does, and otherwise YAML.
pub fn source(text: &str) -> Source {
    Source::new(text, if text.trim_start().starts_with(['{', '[']) { Format::Json } else { Format::Yaml })
}

impl Page {
    /// Empty if it is absent.
    pub fn get(&self, name: &str) -> &str {
        self.all(name).next().unwrap_or_default()
    }

    pub fn given(&self, name: &str) -> Option<String> {
        Some(self.get(name)).filter(|value| !value.trim().is_empty()).map(str::to_owned)
    }

    pub fn all(&self, name: &str) -> impl Iterator<Item = &str> {
        self.parameters.iter().filter(move |(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    /// Reads the parameters as the API reads a document.
    pub fn read<T>(&self, read: impl FnOnce(&mut Fields<'_>) -> Option<T>) -> Result<T> {
        let fields: Map =
            self.parameters.iter().rev().map(|(name, value)| (name.clone(), value.as_str().into())).collect();
        Ok(Fields::read(&mut fields.into(), read)?)
    }

    /// A text area's JSON or YAML. Nothing at all is `{}`.
    pub fn document(&self, name: &str) -> Result<Value> {
        let Some(text) = self.given(name) else { return Ok(Map::new().into()) };
        let refuse = |fault: Box<fermata_core::Remark>| {
            format!("{} (line {}, column {})", fault.message, fault.line, fault.column)
        };
        source(&text).parse().map_err(|fault| ApiError::invalid(name, refuse(fault)))
    }

    pub fn payload(&self, name: &str) -> Result<Json> {
        let mut document = Map::from_iter([(name.to_owned(), self.document(name)?)]).into();
        Ok(Fields::read(&mut document, |fields| Some(fields.payload(name)))?)
    }

    pub fn moment(&self, name: &str) -> Result<Option<Moment>> {
        let read = |text: String| fermata_time::parse_when(&text, Place::new(&self.zone, self.now));
        self.given(name).map(read).transpose().map_err(|refusal| ApiError::invalid(name, refusal.to_string()))
    }

    /// This page's address, with some parameters changed. Any change but of its place starts a list over.
    pub fn with(&self, changes: &[(&str, &str)]) -> String {
        let old: Vec<_> = form_urlencoded::parse(self.query.as_bytes()).collect();
        let is_kept = |name: &str| {
            !["after", "start"].contains(&name) && changes.iter().all(|(changed, _)| *changed != name)
        };
        let kept = old.iter().map(|(name, value)| (&**name, &**value)).filter(|(name, _)| is_kept(name));
        url(&self.path, &kept.chain(changes.iter().copied()).collect::<Vec<_>>())
    }

    /// What a form must carry once there are keys. Another site can make a browser send its cookie, but cannot read it.
    pub fn proof(&self) -> Option<blake3::Hash> {
        let session = self.engine.key().and(self.cookie(SESSION_COOKIE))?;
        Some(blake3::derive_key("Fermata forms", session.as_bytes()).into())
    }

    pub fn cookie(&self, name: &str) -> Option<String> {
        cookie(&self.headers, name)
    }

    pub fn accepts(&self, media_type: &str) -> bool {
        accepts(&self.headers, media_type)
    }
}
