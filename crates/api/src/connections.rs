//! Accepts connections, and sheds those that only take up room.
//!
//! A connection is **slack** whenever we are waiting for its client: to send a request, or to take a reply.

use std::collections::HashMap;
use std::convert::Infallible;
use std::net::IpAddr;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use futures_util::FutureExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, watch};
use tokio::task::{AbortHandle, Id, JoinSet};
use tokio::time::Instant;
use tokio_util::io::{InspectReader, InspectWriter};
use tower_service::Service;

use crate::ApiError;

const LONGEST_SLACK: Duration = Duration::from_secs(75);
/// Moving this much begins the count again. A trickle does not.
const PROGRESS_BYTES: usize = 256 << 10;
const SWEEP_EVERY: Duration = Duration::from_secs(5);
/// A request's line and headers.
const MOST_HEAD_BYTES: usize = 128 << 10;

/// When connections run out, those that have been idle this long are closed first. A newer one may be about to send
/// its request.
const MIN_IDLE_TO_CLOSE: Duration = Duration::from_millis(100);

/// These are answered even when no other request can be.
const PROBE_PATHS: [&str; 3] = ["/health", "/ready", "/api/health"];

/// Limits concurrent requests to fewer than the connections, so that there is always an idle connection to close.
struct RequestLimiter {
    permits: Semaphore,
    /// With fewer permits left than this, long polls do not wait.
    congestion_threshold: usize,
}

/// In the extensions of a request that should not hold its connection for longer than it must.
#[derive(Clone)]
pub(crate) struct Congested;

/// The other end of a request's connection.
#[derive(Clone)]
pub(crate) struct Peer {
    pub address: IpAddr,
    slack_since: Arc<Mutex<Option<Instant>>>,
}

impl Peer {
    pub fn set_slack(&self, is_slack: bool) {
        *self.slack_since.lock() = is_slack.then(Instant::now);
    }
}

/// Serves until `shutdown` has come and the requests under way are answered.
pub(crate) async fn serve(
    listener: TcpListener,
    router: Router,
    most: usize,
    shutdown: impl Future<Output = ()>,
) {
    let (mut tasks, mut open) = (JoinSet::new(), HashMap::<Id, (Peer, AbortHandle)>::new());
    let (closing, mut shutdown, mut sweeps) =
        (watch::Sender::new(()), std::pin::pin!(shutdown), tokio::time::interval(SWEEP_EVERY));
    let limiter = Arc::new(RequestLimiter {
        permits: Semaphore::new(most - most.div_ceil(32)),
        congestion_threshold: most.div_ceil(16),
    });
    loop {
        tokio::select! {
            biased;
            () = &mut shutdown => break,
            Some(ended) = tasks.join_next_with_id() => drop(open.remove(&ended.map_or_else(|error| error.id(), |(id, ())| id))),
            _ = sweeps.tick() => {
                shed(&mut open, usize::MAX, LONGEST_SLACK);
            }
            accepted = listener.accept() => {
                if open.len() >= most || accepted.is_err() {
                    if shed(&mut open, most.div_ceil(8), MIN_IDLE_TO_CLOSE) == 0 {
                        tokio::time::sleep(MIN_IDLE_TO_CLOSE).await;
                        shed(&mut open, most.div_ceil(8), Duration::ZERO);
                    }
                    tokio::time::sleep(Duration::from_millis(5)).await;
                }
                if let Some((stream, address)) = accepted.ok().filter(|_| open.len() < most) {
                    let peer = Peer { address: address.ip().to_canonical(), slack_since: Arc::new(Some(Instant::now()).into()) };
                    let task = tasks.spawn(converse(stream, peer.clone(), router.clone(), Arc::clone(&limiter), closing.subscribe()));
                    open.insert(task.id(), (peer, task));
                }
            }
        }
    }
    drop((listener, closing));
    while tasks.join_next().await.is_some() {}
}

/// Closes up to `most` of the connections that have been slack the longest, and for at least so long. Returns
/// how many it closed.
fn shed(open: &mut HashMap<Id, (Peer, AbortHandle)>, most: usize, at_least: Duration) -> usize {
    let mut slack: Vec<_> =
        open.iter().filter_map(|(id, (peer, _))| Some(((*peer.slack_since.lock())?, *id))).collect();
    slack.retain(|(since, _)| since.elapsed() >= at_least);
    slack.sort_unstable_by_key(|(since, _)| *since);
    slack.iter().take(most).filter_map(|(_, id)| open.remove(id)).for_each(|(_, task)| task.abort());
    slack.len().min(most)
}

async fn converse(
    stream: TcpStream,
    peer: Peer,
    router: Router,
    limiter: Arc<RequestLimiter>,
    mut closing: watch::Receiver<()>,
) {
    _ = stream.set_nodelay(true);
    let progress = |peer: Peer| {
        let mut moved = 0;
        move |bytes: &[u8]| {
            moved += bytes.len();
            if moved >= PROGRESS_BYTES {
                moved = 0;
                peer.slack_since.lock().iter_mut().for_each(|since| *since = Instant::now());
            }
        }
    };
    let stream =
        InspectReader::new(InspectWriter::new(stream, progress(peer.clone())), progress(peer.clone()));
    let answer = hyper::service::service_fn(move |request| {
        answer(request, peer.clone(), router.clone(), Arc::clone(&limiter))
    });
    let connection =
        http1::Builder::new().max_buf_size(MOST_HEAD_BYTES).serve_connection(TokioIo::new(stream), answer);
    let mut connection = std::pin::pin!(connection);
    tokio::select! {
        biased;
        _ = &mut connection => return,
        _ = closing.changed() => connection.as_mut().graceful_shutdown(),
    }
    _ = connection.await;
}

async fn answer(
    mut request: hyper::Request<Incoming>,
    peer: Peer,
    mut router: Router,
    limiter: Arc<RequestLimiter>,
) -> Result<Response, Infallible> {
    let permit = limiter.permits.try_acquire();
    if permit.is_err() && !PROBE_PATHS.contains(&request.uri().path()) {
        let message = "The server has reached its limit on concurrent requests; retry, or raise its limit on open files";
        let mut response = ApiError::new(StatusCode::SERVICE_UNAVAILABLE, message).into_response();
        response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
        return Ok(response);
    }
    if limiter.permits.available_permits() < limiter.congestion_threshold {
        request.extensions_mut().insert(Congested);
    }
    peer.set_slack(false);
    request.extensions_mut().insert(peer.clone());
    let answered = AssertUnwindSafe(router.call(request)).catch_unwind().await;
    peer.set_slack(true);
    let message = "The request hit a fault in Fermata; the server's log has more";
    answered.unwrap_or_else(|_| Ok(ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, message).into_response()))
}
