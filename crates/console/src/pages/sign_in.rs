//! Signing in with a key's secret, and out again.

use axum::Extension;
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Redirect, Response};
use cookie::{Cookie, CookieBuilder, SameSite};
use fermata_api::{ApiError, SESSION_COOKIE, SignIn, TOKEN_LIFE};
use fermata_core::json::json;
use maud::html;

use crate::page::{Page, accepts, url};
use crate::parts::hidden;
use crate::{frame, reply};

/// What a browser gets when it may not have a page.
pub fn refuse(refusal: ApiError, parts: &Parts) -> Response {
    let here = parts.uri.path_and_query().map_or("/", |here| here.as_str());
    if refusal.status != StatusCode::UNAUTHORIZED {
        render_error(refusal.status, &refusal.message, &parts.headers)
    } else if accepts(&parts.headers, "application/json") {
        let message = "You are signed out. Sign in in another tab, then reload this one.";
        render_error(refusal.status, message, &parts.headers)
    } else {
        Redirect::to(&url("/sign-in", &[("next", if parts.method == "GET" { here } else { "" })]))
            .into_response()
    }
}

/// Renders `message` as JSON for the console's script, and otherwise as a page.
fn render_error(status: StatusCode, message: &str, headers: &HeaderMap) -> Response {
    if accepts(headers, "application/json") {
        return (status, json!({ "refused": message }).to_string()).into_response();
    }
    reply::document(status, frame::alone("That did not work", "", html! { p { (message) "." } }))
}

pub async fn ask(page: Page) -> Response {
    form(&page, None)
}

pub async fn sign_in(Extension(sign_in): Extension<SignIn>, page: Page) -> Response {
    // Anything else could lead to another site.
    let is_own = |path: &&str| {
        path.starts_with('/')
            && !path[1..].starts_with(['/', '\\'])
            && path.chars().all(|c| c.is_ascii_graphic())
    };
    let next = Redirect::to(Some(page.get("next")).filter(is_own).unwrap_or("/"));
    match sign_in.token(None, page.get("secret")).await {
        Ok(token) => {
            let is_secure = page
                .headers
                .get(header::ORIGIN)
                .is_some_and(|origin| origin.as_bytes().starts_with(b"https:"));
            let life = TOKEN_LIFE.try_into().unwrap_or_default();
            (
                [(
                    header::SET_COOKIE,
                    session(token.unwrap_or_default()).secure(is_secure).max_age(life).to_string(),
                )],
                next,
            )
                .into_response()
        }
        Err(refusal) => form(&page, Some(refusal)),
    }
}

pub async fn sign_out(page: Page) -> Response {
    // The cookie is kept on failure, so that the user sees that the session is still open and can try again.
    if let Err(error) = page.engine.revoke_token(&page.cookie(SESSION_COOKIE).unwrap_or_default()).await {
        let error = ApiError::from(error);
        let message = format!("You are still signed in: {}", error.message);
        return render_error(error.status, &message, &page.headers);
    }
    (
        [(header::SET_COOKIE, session(String::new()).removal().to_string())],
        reply::onward(&page, "/sign-in", false),
    )
        .into_response()
}

fn session(token: String) -> CookieBuilder<'static> {
    Cookie::build((SESSION_COOKIE, token)).path("/").http_only(true).same_site(SameSite::Lax)
}

fn form(page: &Page, refusal: Option<ApiError>) -> Response {
    let form = html! {
        form method="post" action="/sign-in" {
            (hidden("next", page.get("next")))
            label { "The secret of your API key" input type="password" name="secret" autocomplete="current-password" required autofocus; }
            @if let Some(refusal) = &refusal { p.notice.bad role="alert" { (crate::timeline::words(&refusal.message)) } }
            div.actions { button.primary { "Sign in" } }
        }
    };
    reply::document(refusal.map_or(StatusCode::OK, |it| it.status), frame::alone("Sign in", "", form))
}
