//! Makes the request of an HTTP task, judging the address of every hop.

use std::error::Error;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fermata_core::json::TooLarge;
use fermata_core::{HttpReply, HttpRequest, limits};
use fermata_time::excerpt;
use lru::LruCache;
use parking_lot::Mutex;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use reqwest::header::{self, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Client, Method, Response, StatusCode, redirect};
use url::{Host, Origin, Url};

use super::AddressRule;
use super::reply_budget::{ReplyBudget, Reservation};
use super::send_gate::{SendGate, SendPermit};
use super::socket_budget::{POOL_IDLE_TIMEOUT, SocketBudget};
use super::timeout::run_with_timeout;

const MOST_REDIRECTS: usize = 10;
const MOST_CLIENTS: NonZeroUsize = NonZeroUsize::new(32).unwrap();

/// `ENFILE` and `EMFILE`, which have these numbers on Linux, macOS and the BSDs.
const OUT_OF_FILES: [i32; 2] = [23, 24];
const OUT_OF_FILES_BACKOFF: Duration = Duration::from_millis(100);

const READ_TIMED_OUT: &str = "the reply timed out; raise `readTimeOut` if it needs longer";

/// While a reply is not read, its sender's retransmissions back off. So it may take as long to resume as it was
/// paused, up to this maximum of Linux's retransmission timeout.
const MAX_TCP_BACKOFF: Duration = Duration::from_secs(120);

/// All that follows a redirect to another origin: any other header may be a credential.
const SHARED_HEADERS: [&str; 4] = ["accept", "content-type", "idempotency-key", "user-agent"];

pub(super) struct Caller {
    rule: Arc<AddressRule>,
    clients: Mutex<LruCache<Flavour, Client>>,
    /// A client has a pool for each origin, and there is a client for each connect timeout.
    sockets: SocketBudget<(Origin, Duration)>,
    replies: ReplyBudget,
    send_gate: SendGate,
}

/// What can only be set for a whole client.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Flavour {
    connect_timeout: Duration,
    is_own_port: bool,
    is_secure: bool,
    is_pooled: bool,
}

impl Caller {
    pub fn new(rule: AddressRule, max_pooled_sockets: usize) -> Self {
        Self {
            rule: rule.into(),
            clients: LruCache::new(MOST_CLIENTS).into(),
            sockets: SocketBudget::new(max_pooled_sockets),
            replies: ReplyBudget::new(),
            send_gate: SendGate::default(),
        }
    }

    /// A large reply leaves its memory in `reservation`, which the caller holds until the reply is committed.
    pub async fn call(
        &self,
        request: HttpRequest,
        workflow: &str,
        reservation: &mut Reservation,
    ) -> Result<HttpReply, String> {
        let HttpRequest {
            method,
            uri,
            headers,
            mut body,
            connect_timeout,
            read_timeout,
            has_secret_body,
            secret_headers,
        } = request;
        // The core redacts and truncates errors. An excerpt could cut a secret, which would then not match.
        let mut url =
            Url::parse(&uri).map_err(|error| format!("the `uri` is not a URL ({error}): `{uri}`"))?;
        let mut method: Method =
            method.parse().map_err(|_| format!("`{}` is not an HTTP method", excerpt(&method)))?;
        let mut headers = header_map(headers)?;
        let mut send_permit = self.send_gate.acquire(workflow.to_owned()).await;
        for _ in 0..=MOST_REDIRECTS {
            let pooled_socket = self.sockets.try_acquire((url.origin(), connect_timeout));
            let client = self.client_for(&url, connect_timeout, pooled_socket.is_some()).await?;
            let response = loop {
                let mut request = client.request(method.clone(), url.clone()).headers(headers.clone());
                if let Some(body) = &body {
                    request = request.body(body.clone());
                }
                let sending = run_with_timeout(read_timeout, request.send());
                match send_permit.wait_for_response(sending).await.ok_or(READ_TIMED_OUT)? {
                    // Nothing has been sent, so the call can wait for a file descriptor.
                    Err(error) if is_out_of_files(&error) => tokio::time::sleep(OUT_OF_FILES_BACKOFF).await,
                    result => break result.map_err(explain)?,
                }
            };
            let Some(next) = redirection(&response) else {
                return self.read_reply(response, read_timeout, send_permit, reservation).await;
            };
            let status = response.status();
            let becomes_get = match status {
                StatusCode::MOVED_PERMANENTLY if method == Method::POST => {
                    return Err(format!(
                        "{status}: following it would turn the POST into a GET; change the `uri` to {next}"
                    ));
                }
                StatusCode::FOUND => method == Method::POST,
                StatusCode::SEE_OTHER => method != Method::HEAD,
                _ => false,
            };
            if becomes_get {
                (method, body) = (Method::GET, None);
            }
            if next.origin() != url.origin() {
                if has_secret_body && body.is_some() {
                    return Err(format!(
                        "{status}: the body has a secret, which is not forwarded to another origin; \
                         if that one is trusted, change the `uri` to {next}"
                    ));
                }
                let is_shared = |name: &str| {
                    SHARED_HEADERS.contains(&name) && !secret_headers.iter().any(|it| it == name)
                };
                let shared = headers.iter().filter(|(name, _)| is_shared(name.as_str()));
                headers = shared.map(|(name, value)| (name.clone(), value.clone())).collect();
            }
            url = next;
        }
        Err(format!("it was redirected more than {MOST_REDIRECTS} times"))
    }

    /// `timeout` applies to each read, and not to the waits for memory between them.
    async fn read_reply(
        &self,
        mut response: Response,
        timeout: Duration,
        mut send_permit: SendPermit,
        reservation: &mut Reservation,
    ) -> Result<HttpReply, String> {
        let too_large = |limit: TooLarge| format!("the reply {limit}");
        let declared_length = response.content_length().map(|length| length.try_into().unwrap_or(usize::MAX));
        let (mut body, mut paused) = (Vec::new(), Duration::ZERO);
        while let Some(chunk) = run_with_timeout(timeout + paused, response.chunk())
            .await
            .ok_or(READ_TIMED_OUT)?
            .map_err(explain)?
        {
            let length = declared_length.unwrap_or(body.len() + chunk.len());
            if length > limits::PAYLOAD_BYTES {
                return Err(too_large(TooLarge::Bytes));
            } else if length > reservation.capacity() {
                let paused_at = Instant::now();
                let reserving = self.replies.reserve_download(reservation, length, declared_length.is_some());
                send_permit.wait_for_memory(reserving).await;
                paused = (paused + paused_at.elapsed()).min(MAX_TCP_BACKOFF);
                body.reserve_exact(reservation.capacity() - body.len());
            }
            body.extend_from_slice(&chunk);
        }
        send_permit.widen_window();
        drop(send_permit);
        body.shrink_to_fit();
        self.replies.reserve_commit(reservation, body.len()).await;
        let status = response.status();
        let headers = response
            .headers()
            .iter()
            .map(|(name, value)| (title_case(name), String::from_utf8_lossy(value.as_bytes()).into()));
        let parse =
            || HttpReply::new(status.as_u16(), status.canonical_reason().unwrap_or_default(), headers, &body);
        if reservation.is_empty() { parse() } else { tokio::task::block_in_place(parse) }.map_err(too_large)
    }

    /// An address in the URL is judged here. A name is judged by the client's resolver, as it connects.
    async fn client_for(
        &self,
        url: &Url,
        connect_timeout: Duration,
        is_pooled: bool,
    ) -> Result<Client, String> {
        let is_own_port = url.port_or_known_default() == Some(self.rule.own_listener.port());
        match (url.scheme(), url.host()) {
            ("http" | "https", Some(Host::Domain(_))) => {}
            ("http" | "https", Some(Host::Ipv4(ip))) => {
                self.rule.judge(&ip.to_string(), ip.into(), is_own_port)?
            }
            ("http" | "https", Some(Host::Ipv6(ip))) => {
                self.rule.judge(&ip.to_string(), ip.into(), is_own_port)?
            }
            (scheme, _) => {
                return Err(format!(
                    "the URL must start with http:// or https://, not `{}:`",
                    excerpt(scheme)
                ));
            }
        }
        let flavour = Flavour { connect_timeout, is_own_port, is_secure: url.scheme() == "https", is_pooled };
        if let Some(client) = self.clients.lock().get(&flavour) {
            return Ok(client.clone());
        }
        let builder = Client::builder()
            .user_agent(concat!("fermata/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(connect_timeout)
            .pool_idle_timeout(POOL_IDLE_TIMEOUT)
            .pool_max_idle_per_host(if is_pooled { usize::MAX } else { 0 })
            .redirect(redirect::Policy::none())
            // A proxy would resolve names itself, past the rule.
            .no_proxy()
            .dns_resolver(JudgingResolver { rule: Arc::clone(&self.rule), is_own_port });
        // Reading the machine's certificates takes a while, and plain HTTP must work without any.
        let builder = if flavour.is_secure { builder } else { builder.tls_certs_only([]) };
        let client = tokio::task::block_in_place(|| builder.build()).map_err(explain)?;
        self.clients.lock().put(flavour, client.clone());
        Ok(client)
    }
}

struct JudgingResolver {
    rule: Arc<AddressRule>,
    is_own_port: bool,
}

impl Resolve for JudgingResolver {
    fn resolve(&self, name: Name) -> Resolving {
        let (rule, is_own_port) = (Arc::clone(&self.rule), self.is_own_port);
        Box::pin(async move {
            let addresses: Vec<_> = tokio::net::lookup_host((name.as_str(), 0)).await?.collect();
            addresses.iter().try_for_each(|address| rule.judge(name.as_str(), address.ip(), is_own_port))?;
            Ok(Box::new(addresses.into_iter()) as Addrs)
        })
    }
}

fn header_map(headers: Vec<(String, String)>) -> Result<HeaderMap, String> {
    let mut map = HeaderMap::new();
    for (name, value) in headers {
        let refusal = || {
            format!(
                "the header `{}` has a character that HTTP does not allow, such as a line break",
                excerpt(&name)
            )
        };
        let (parsed, value) =
            HeaderName::try_from(&name).ok().zip(HeaderValue::try_from(value).ok()).ok_or_else(refusal)?;
        // The body's length is ours to state: another would let its bytes be read as a second request.
        if parsed != header::CONTENT_LENGTH && parsed != header::TRANSFER_ENCODING {
            map.try_append(parsed, value).map_err(|_| "there are too many headers")?;
        }
    }
    Ok(map)
}

fn redirection(response: &Response) -> Option<Url> {
    let location = response.headers().get(header::LOCATION)?.to_str().ok()?;
    response.url().join(location).ok().filter(|_| matches!(response.status().as_u16(), 301..=303 | 307 | 308))
}

/// Names arrive in lower case, but definitions address them as servers usually write them: `Content-Type`.
fn title_case(name: &HeaderName) -> String {
    let previous = std::iter::once('-').chain(name.as_str().chars());
    name.as_str()
        .chars()
        .zip(previous)
        .map(|(c, previous)| if previous == '-' { c.to_ascii_uppercase() } else { c })
        .collect()
}

/// The innermost cause is the telling one. The URL is left out, since it may hold a credential.
fn explain(error: reqwest::Error) -> String {
    if error.is_timeout() && error.is_connect() {
        return "connecting timed out; raise `connectionTimeOut` if it needs longer".to_owned();
    }
    find_root_cause(&error.without_url()).to_string()
}

fn find_root_cause<'a>(error: &'a (dyn Error + 'static)) -> &'a (dyn Error + 'static) {
    error.source().map_or(error, find_root_cause)
}

fn is_out_of_files(error: &reqwest::Error) -> bool {
    let code = find_root_cause(error).downcast_ref().and_then(std::io::Error::raw_os_error);
    cfg!(unix) && error.is_connect() && code.is_some_and(|code| OUT_OF_FILES.contains(&code))
}
