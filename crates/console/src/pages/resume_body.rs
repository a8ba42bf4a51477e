//! Parses what is posted to a resume link: a form, a multipart form or JSON, laid over the link's query.

use std::convert::Infallible;

use axum::http::{HeaderMap, header};
use fermata_api::{ApiError, Body, Result};
use fermata_core::Json;
use fermata_core::json::{Map, Value, json};
use fermata_time::excerpt;
use percent_encoding::percent_decode;

/// Returns the wait's output. A field of `body` replaces the parameter of `query` that has its name.
pub async fn parse_output(query: &str, headers: &HeaderMap, body: Body) -> Result<Json> {
    let content_type = headers.get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok());
    let content_type = content_type.unwrap_or_default();
    let media_type = content_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase();
    let bytes = body.bytes().trim_ascii();
    // `curl -d` labels JSON as a form.
    let is_json = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes).starts_with(b"{");
    let body_fields = match &*media_type {
        _ if bytes.is_empty() => Map::new(),
        "multipart/form-data" => parse_multipart(content_type, body.bytes()).await?,
        "application/x-www-form-urlencoded" if !is_json => parse_form("body", bytes)?,
        _ => body.payload()?.object().clone(),
    };
    let mut fields = parse_form("query", query.as_bytes())?;
    fields.extend(body_fields);
    Json::new(&fields).map_err(|limit| ApiError::invalid("body", format!("it {limit}")))
}

/// `source` names the part of the request in an error.
fn parse_form(source: &str, encoded: &[u8]) -> Result<Map> {
    // The parser would replace the bad bytes, and the link would be spent on a corrupt value.
    if percent_decode(encoded).decode_utf8().is_err() {
        return Err(ApiError::invalid(source, "it is not UTF-8 text; encode the form as UTF-8"));
    }
    let mut fields = Map::new();
    for (name, value) in form_urlencoded::parse(encoded).into_owned() {
        insert_field(&mut fields, name, value);
    }
    Ok(fields)
}

async fn parse_multipart(content_type: &str, bytes: &[u8]) -> Result<Map> {
    let to_api_error = |error: multra::Error| {
        ApiError::invalid("body", format!("it is not valid multipart/form-data: {error}"))
    };
    let boundary = multra::parse_boundary(content_type).map_err(to_api_error)?;
    let chunks = futures_util::stream::iter([Ok::<_, Infallible>(bytes.to_vec())]);
    let mut multipart = multra::Multipart::new(chunks, boundary).map_err(to_api_error)?;
    let mut fields = Map::new();
    while let Some(part) = multipart.next_field().await.map_err(to_api_error)? {
        let name =
            part.name().ok_or_else(|| ApiError::invalid("body", "a multipart field has no name"))?.to_owned();
        let value = part.strict_text().await.map_err(|error| {
            ApiError::invalid(
                "body",
                format!("the field `{}` cannot be read as text: {error}", excerpt(&name)),
            )
        })?;
        insert_field(&mut fields, name, value);
    }
    Ok(fields)
}

/// A field that is repeated, as checkboxes are, becomes a list.
fn insert_field(fields: &mut Map, name: String, value: String) {
    match fields.entry(name).or_insert(Value::Null) {
        Value::Array(values) => values.push(value.into()),
        first @ Value::Null => *first = value.into(),
        first => *first = json!([first, value]),
    }
}
