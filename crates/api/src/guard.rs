//! Stands before every route: finds out who is calling, and whether they may.

use std::net::{IpAddr, Ipv6Addr};
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use axum::extract::{FromRequestParts, Request, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use cookie::Cookie;
use fermata_engine::{BadToken, Engine, Key, Keyring, Role};
use fermata_time::Moment;
use lru::LruCache;
use parking_lot::Mutex;

use crate::connections::Peer;
use crate::redaction::redact_links;
use crate::{Access, ApiError, Audience, Exposure, Result, origin};

pub const SESSION_COOKIE: &str = "fermata-session";
pub const TOKEN_LIFE: Duration = Duration::from_secs(12 * 3600);
const MOST_FAILURES: u32 = 10;
const FAILURE_WINDOW: Duration = Duration::from_secs(60);
const MOST_ADDRESSES: NonZeroUsize = NonZeroUsize::new(65_536).unwrap();

pub(crate) struct Guard {
    engine: Engine,
    exposure: Exposure,
    attempts: Mutex<LruCache<IpAddr, Attempts>>,
}

/// What one address has tried.
struct Attempts {
    since: Instant,
    failures: u32,
}

/// The engine, acting for whoever made the request.
pub struct Caller(pub Engine);

/// Trades a key's secret for a token.
#[derive(Clone)]
pub struct SignIn(Arc<Guard>, IpAddr);

impl Guard {
    pub fn new(engine: Engine, exposure: Exposure) -> Self {
        let mut attempts = LruCache::unbounded();
        attempts.resize(MOST_ADDRESSES);
        Self { engine, exposure, attempts: attempts.into() }
    }

    /// A server that others can reach needs keys even if its store has been opened.
    fn needs_keys(&self, keyring: &Keyring) -> bool {
        self.exposure.is_on_network || keyring.requires_key()
    }

    async fn admit(
        &self,
        parts: &Parts,
        address: IpAddr,
        access: Access,
        audience: Audience,
    ) -> Result<Option<Arc<Key>>> {
        // Some of Conductor's GET routes hand out tasks or start runs, and a HEAD would drop the answer.
        let is_harmless = matches!(access, Access::Anyone | Access::AnyKey | Access::Read);
        if parts.method == Method::HEAD && matches!(audience, Audience::Programs) && !is_harmless {
            return Err(ApiError::new(StatusCode::METHOD_NOT_ALLOWED, "This route changes things; use GET"));
        }
        let is_probe =
            access == Access::Anyone && parts.method == Method::GET && matches!(audience, Audience::Programs);
        let keyring = if is_probe { self.engine.last_keyring() } else { self.engine.keyring().await? };
        let needs_keys = self.needs_keys(&keyring);
        origin::check(parts, audience, needs_keys, self.exposure.public_host.as_deref())
            .map_err(|cause| ApiError::new(StatusCode::FORBIDDEN, cause))?;
        if !needs_keys && access != Access::Anyone && !keyring.is_opened_explicitly() {
            origin::reject_proxied(parts, self.exposure.public_host.is_some())
                .map_err(|cause| ApiError::new(StatusCode::FORBIDDEN, cause))?;
        }
        if !needs_keys || access == Access::Anyone {
            return Ok(None);
        }
        let session = matches!(audience, Audience::Browsers(_))
            .then(|| cookie(&parts.headers, SESSION_COOKIE))
            .flatten();
        let key = match session
            .as_deref()
            .or_else(|| credential(&parts.headers).filter(|_| matches!(audience, Audience::Programs)))
        {
            None if keyring.is_empty() => {
                return Err(ApiError::unauthorized(
                    BadToken::Invalid,
                    "This server needs an API key, and its last one was revoked; run `fermata keys create`, \
                     or on loopback `fermata keys open`",
                ));
            }
            None => {
                return Err(ApiError::unauthorized(
                    BadToken::Invalid,
                    "This server needs an API key; send `Authorization: Bearer <secret>`",
                ));
            }
            Some(token) if token.contains('.') => {
                keyring.by_token(token, SystemTime::now().into()).map_err(|fault| {
                    ApiError::unauthorized(
                        fault,
                        "The token has expired, its session has ended, or its key has been revoked; get another from /api/token",
                    )
                })?
            }
            Some(secret) => self.try_secret(&keyring, address, None, secret)?,
        };
        if !access.roles().contains(&key.role) {
            let roles: Vec<_> = access.roles().iter().map(|role| role.name()).collect();
            let message = format!(
                "The key `{}` has the role {}, and this takes {}",
                key.name,
                key.role.name(),
                roles.join(" or ")
            );
            return Err(ApiError::new(StatusCode::FORBIDDEN, message));
        }
        Ok(Some(key))
    }

    /// A valid secret is accepted whatever else its address has sent, since many clients can share an address.
    /// Its 256 random bits are what defeat guessing. The limit tells a broken client to back off, and bounds the log.
    fn try_secret(
        &self,
        keyring: &Keyring,
        address: IpAddr,
        name: Option<&str>,
        secret: &str,
    ) -> Result<Arc<Key>> {
        let key = keyring.by_secret(secret.trim()).filter(|key| name.is_none_or(|name| name == key.name));
        if let Some(key) = key {
            return Ok(key);
        }
        let mut all = self.attempts.lock();
        let attempts =
            all.get_or_insert_mut(network_of(address), || Attempts { since: Instant::now(), failures: 0 });
        if attempts.since.elapsed() >= FAILURE_WINDOW {
            *attempts = Attempts { since: Instant::now(), failures: 0 };
        }
        if attempts.failures >= MOST_FAILURES {
            let message = "That is not a key of this server, and too many wrong keys have come from this address; \
                           use a valid key, or try again in a minute";
            let mut error = ApiError::new(StatusCode::TOO_MANY_REQUESTS, message);
            error.retry_after_s = FAILURE_WINDOW.saturating_sub(attempts.since.elapsed()).as_secs() + 1;
            return Err(error);
        }
        attempts.failures += 1;
        tracing::warn!(%address, "a wrong key was tried");
        Err(ApiError::unauthorized(
            BadToken::Invalid,
            "That is not a key of this server; `fermata keys create` makes one",
        ))
    }
}

pub(crate) async fn stand_before(
    State((guard, access, audience)): State<(Arc<Guard>, Access, Audience)>,
    request: Request,
    next: Next,
) -> Response {
    let (mut parts, body) = request.into_parts();
    let address = parts.extensions.get::<Peer>().expect("every request comes over a connection").address;
    let key = match (guard.admit(&parts, address, access, audience).await, audience) {
        (Ok(key), _) => key,
        (Err(refusal), Audience::Browsers(refuse)) => return refuse(refusal, &parts),
        (Err(refusal), _) => return refusal.into_response(),
    };
    let is_page = matches!(audience, Audience::Browsers(_)) && parts.method == Method::GET;
    let logged = (matches!(access, Access::Operate | Access::Admin) && !is_page)
        .then(|| (parts.method.clone(), parts.uri.path().to_owned()));
    if access == Access::Anyone {
        parts.extensions.insert(SignIn(guard, address));
    }
    key.clone().map(|key| parts.extensions.insert(key));
    let response = next.run(Request::from_parts(parts, body)).await;
    let Some(key) = key else { return response };
    if let Some((method, path)) = logged {
        tracing::info!(by = key.name, %address, %method, path, status = response.status().as_u16(), "a change was asked for");
    }
    if key.role == Role::Reader { redact_links(response).await } else { response }
}

/// Conductor's SDKs send their token bare, in a header of their own.
fn credential(headers: &HeaderMap) -> Option<&str> {
    let value = headers.get("x-authorization").or(headers.get(header::AUTHORIZATION))?.to_str().ok()?;
    value.rsplit(' ').next()
}

pub fn cookie(headers: &HeaderMap, name: &str) -> Option<String> {
    let lines = headers.get_all(header::COOKIE).iter().filter_map(|line| line.to_str().ok());
    let mut cookies = lines.flat_map(Cookie::split_parse_encoded).flatten();
    cookies.find(|cookie| cookie.name() == name).map(|cookie| cookie.value().to_owned())
}

/// One machine can have all the addresses of a /64.
fn network_of(address: IpAddr) -> IpAddr {
    if let IpAddr::V6(address) = address {
        Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into()
    } else {
        address
    }
}

impl SignIn {
    /// Nothing if the server needs no keys.
    pub async fn token(&self, name: Option<&str>, secret: &str) -> Result<Option<String>> {
        let (Self(guard, address), keyring) = (self, self.0.engine.keyring().await?);
        if !guard.needs_keys(&keyring) {
            return Ok(None);
        }
        guard.try_secret(&keyring, *address, name, secret)?;
        Ok(Some(keyring.token(secret.trim(), Moment::from(SystemTime::now()) + TOKEN_LIFE)))
    }
}

impl FromRequestParts<Engine> for Caller {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, engine: &Engine) -> Result<Self> {
        Ok(Self::of(&parts.extensions, engine))
    }
}

impl Caller {
    pub fn of(extensions: &axum::http::Extensions, engine: &Engine) -> Self {
        Self(engine.clone().for_key(extensions.get().cloned()))
    }
}
