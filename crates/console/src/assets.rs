//! The files that pages load, which are part of the binary.

use std::sync::LazyLock;

use axum::extract::Path;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};

const ASSETS: [(&str, &str, &str); 6] = [
    ("base.css", "text/css", include_str!("../assets/base.css")),
    ("pages.css", "text/css", include_str!("../assets/pages.css")),
    ("drawings.css", "text/css", include_str!("../assets/drawings.css")),
    ("console.js", "text/javascript", include_str!("../assets/console.js")),
    ("editor.js", "text/javascript", include_str!("../assets/editor.js")),
    ("icon.svg", "image/svg+xml", include_str!("../assets/icon.svg")),
];

/// It changes whenever any of them does, so browsers can keep them for good.
pub fn url(name: &str) -> String {
    static EDITION: LazyLock<blake3::Hash> =
        LazyLock::new(|| blake3::hash(ASSETS.map(|(.., body)| body).concat().as_bytes()));
    format!("/assets/{name}?{}", &EDITION.to_hex()[..12])
}

pub async fn serve(Path(name): Path<String>) -> Response {
    let Some((_, media_type, body)) = ASSETS.into_iter().find(|(known, ..)| *known == name) else {
        return StatusCode::NOT_FOUND.into_response();
    };
    let caching = (header::CACHE_CONTROL, "public, max-age=31536000, immutable");
    ([(header::CONTENT_TYPE, media_type), caching], body).into_response()
}
