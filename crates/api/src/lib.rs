//! Conductor's REST API, and Fermata's own routes beside it.

mod access;
mod body;
mod connections;
mod error;
mod guard;
mod openapi;
mod origin;
mod redaction;
mod request;
mod routes;
mod wire;

use std::sync::Arc;

use axum::Router;
use axum::middleware::from_fn_with_state;
use fermata_core::Run;
use fermata_core::json::{Value, json};
use fermata_engine::Engine;
use tokio::net::TcpListener;

pub use self::access::{Access, Audience, Endpoint};
pub use self::body::Body;
pub use self::error::{ApiError, Result};
pub use self::guard::{Caller, SESSION_COOKIE, SignIn, TOKEN_LIFE, cookie};
pub use self::request::{Path, run_id, task_id};
pub use self::routes::endpoints;
pub use self::wire::json_reply;

/// What comes between the server's address and the token of a resume link.
pub const LINK_PATH: &str = "/resume/";

/// A whole run, as `GET /api/workflow/{id}` shows it.
pub fn describe(run: &Run) -> Value {
    json!(wire::RunView::with_tasks(run.as_reader()))
}

/// How the server can be reached.
pub struct Exposure {
    /// Whether it listens on more than loopback.
    pub is_on_network: bool,
    /// With no keys, this name may call links alone.
    pub public_host: Option<String>,
    pub most_connections: usize,
}

/// Serves until `shutdown` has come and the requests under way are answered.
pub async fn serve(
    listener: TcpListener,
    engine: Engine,
    endpoints: Vec<Endpoint>,
    exposure: Exposure,
    shutdown: impl Future<Output = ()>,
) {
    let (most_connections, guard) =
        (exposure.most_connections, Arc::new(guard::Guard::new(engine.clone(), exposure)));
    let router = endpoints.into_iter().fold(
        Router::new(),
        |router, Endpoint { path, access, audience, handler, .. }| {
            router.route(
                &path,
                handler.route_layer(from_fn_with_state(
                    (Arc::clone(&guard), access, audience),
                    guard::stand_before,
                )),
            )
        },
    );
    connections::serve(listener, routes::or_refusal(router).with_state(engine), most_connections, shutdown)
        .await;
}
