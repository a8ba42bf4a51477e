//! Turns what a page or an action gives into a response.

use axum::http::{HeaderName, StatusCode, header};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::{MethodRouter, get, post};
use cookie::{Cookie, SameSite};
use fermata_api::{ApiError, Result};
use fermata_core::json::json;
use fermata_engine::Engine;
use maud::{Html, html};

use crate::frame;
use crate::page::Page;

/// Nothing is loaded from elsewhere, nothing inline runs or styles, and no other site may frame a page.
const HEADERS: [(HeaderName, &str); 4] = [
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
         form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    (header::CACHE_CONTROL, "no-store"),
    (header::REFERRER_POLICY, "same-origin"),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
];
/// Carries what an action has to say to the page after it. A query could be made up by anyone.
pub const NEWS: &str = "fermata-news";

/// A method, and what answers it.
type Route = (&'static str, MethodRouter<Engine>);

pub struct View {
    pub title: String,
    pub content: Html,
}

/// An action has been carried out.
pub struct Done {
    news: String,
    to: String,
    /// Whether a dialog only closes, and leaves its viewer on the page behind it.
    stays: bool,
}

pub trait Handler<T>: Fn(Page) -> Self::Reply + Copy + Send + Sync + 'static {
    type Reply: Future<Output = Result<T>> + Send;
}

impl<T, R: Future<Output = Result<T>> + Send, F: Fn(Page) -> R + Copy + Send + Sync + 'static> Handler<T>
    for F
{
    type Reply = R;
}

impl View {
    pub fn new(title: impl Into<String>, content: Html) -> Result<Self> {
        Ok(Self { title: title.into(), content })
    }
}

impl Done {
    pub fn go(to: impl Into<String>, news: impl Into<String>) -> Result<Self> {
        Ok(Self { news: news.into(), to: to.into(), stays: false })
    }

    /// Without the script, it goes to `or_to`.
    pub fn stay(or_to: impl Into<String>, news: impl Into<String>) -> Result<Self> {
        Self::go(or_to, news).map(|done| Self { stays: true, ..done })
    }
}

pub fn show(handler: impl Handler<View>) -> Route {
    let route = get(async move |page: Page| {
        let shown = handler(page.clone()).await;
        let response = shown.map_or_else(
            |error| refusal(&page, &error),
            |view| document(StatusCode::OK, frame::around(&page, view)),
        );
        let read = page
            .cookie(NEWS)
            .map(|_| [(header::SET_COOKIE, Cookie::build((NEWS, "")).path("/").removal().to_string())]);
        (read, response)
    });
    ("GET", route)
}

/// The script asks for JSON, so that it can show a refusal inside the form that caused it.
pub fn act(handler: impl Handler<Done>) -> Route {
    let route =
        post(async move |page: Page| match (handler(page.clone()).await, page.accepts("application/json")) {
            (Ok(Done { news, to, stays }), _) => {
                let news: String = news.chars().take(300).collect();
                let news =
                    Cookie::build((NEWS, news)).path("/").http_only(true).same_site(SameSite::Strict).build();
                ([(header::SET_COOKIE, news.encoded().to_string())], onward(&page, &to, stays))
                    .into_response()
            }
            (Err(error), true) => (HEADERS, json!({ "refused": error.message }).to_string()).into_response(),
            (Err(error), false) => refusal(&page, &error),
        });
    ("POST", route)
}

pub fn onward(page: &Page, to: &str, stays: bool) -> Response {
    match page.accepts("application/json") {
        true => json!({ "to": (!stays).then_some(to) }).to_string().into_response(),
        false => Redirect::to(to).into_response(),
    }
}

/// A piece of a page, for a form that changes nothing.
pub fn fragment(handler: impl Handler<Html>) -> Route {
    let route = post(async move |page: Page| {
        let content = handler(page)
            .await
            .unwrap_or_else(|error| html! { p.notice.bad role="alert" { (error.message) } });
        document(StatusCode::OK, content)
    });
    ("POST", route)
}

pub fn document(status: StatusCode, markup: Html) -> Response {
    (status, HEADERS, axum::response::Html(markup.into_string())).into_response()
}

fn refusal(page: &Page, error: &ApiError) -> Response {
    let title = if error.status == StatusCode::NOT_FOUND { "Not found" } else { "That did not work" };
    let content = html! { section.panel { h1 { (title) } p.notice.bad role="alert" { (error.message) } p { a href="/" { "See what is waiting" } } } };
    document(error.status, frame::around(page, View { title: title.to_owned(), content }))
}
