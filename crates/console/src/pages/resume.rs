//! Resume links. Mail scanners open links, so only a POST acts, and opening one gives a page with a button.

use axum::extract::{RawQuery, State};
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use fermata_api::{ApiError, Body, Path, Result, json_reply};
use fermata_core::json::json;
use fermata_engine::Engine;
use maud::{Html, html};

use super::resume_body::parse_output;
use crate::page::accepts;
use crate::parts::hidden;
use crate::{frame, reply};

/// The link's query becomes the form's fields, so that one mail can offer several answers.
pub async fn confirm(
    State(engine): State<Engine>,
    Path(token): Path<String>,
    RawQuery(query): RawQuery,
) -> Response {
    if let Err(error) = engine.open_link(token).await {
        return refusal(error.into());
    }
    let fields = form_urlencoded::parse(query.as_deref().unwrap_or_default().as_bytes());
    let form = html! {
        form method="post" {
            @for (name, value) in fields { p.answer { span.hint { (name) } strong { (value) } (hidden(&name, &value)) } }
            p { "Nothing is recorded until you confirm, and the link works once." }
            div.actions { button.primary { "Confirm" } }
        }
    };
    page(StatusCode::OK, "Please confirm", form)
}

pub async fn answer(
    State(engine): State<Engine>,
    Path(token): Path<String>,
    RawQuery(query): RawQuery,
    headers: HeaderMap,
    body: Body,
) -> Response {
    let answered: Result<()> = async {
        let link = engine.open_link(token).await?;
        let output = parse_output(&query.unwrap_or_default(), &headers, body).await?;
        Ok(engine.answer_link(link, output).await?)
    }
    .await;
    match (answered, accepts(&headers, "text/html")) {
        (Ok(()), true) => page(StatusCode::OK, "Thank you", html! { p { "Your answer has been recorded." } }),
        (Ok(()), false) => json_reply(&json!({ "recorded": true })),
        (Err(error), true) => refusal(error),
        (Err(error), false) => error.into_response(),
    }
}

fn refusal(error: ApiError) -> Response {
    page(error.status, "Nothing was recorded", html! { p { (error.message) "." } })
}

/// A public host may reach only the paths of links, so the assets come from among those. The address is a credential.
fn page(status: StatusCode, title: &str, content: Html) -> Response {
    let mut response = reply::document(status, frame::alone(title, ".", content));
    response.headers_mut().insert(header::REFERRER_POLICY, HeaderValue::from_static("no-referrer"));
    response
}
