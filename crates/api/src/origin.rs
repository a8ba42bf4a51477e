//! Keeps other sites' pages from driving the server through a visitor's browser.

use std::net::IpAddr;

use axum::http::request::Parts;
use axum::http::uri::Authority;
use axum::http::{Method, Version, header};
use fermata_time::excerpt;

use crate::Audience;

const PROXY_HEADERS: [&str; 6] =
    ["forwarded", "x-forwarded-for", "x-forwarded-host", "x-forwarded-proto", "x-real-ip", "via"];

pub(crate) fn check(
    parts: &Parts,
    audience: Audience,
    needs_keys: bool,
    public_host: Option<&str>,
) -> Result<(), String> {
    let text = |name: &str| parts.headers.get(name).map(|value| String::from_utf8_lossy(value.as_bytes()));
    let host = text(header::HOST.as_str()).unwrap_or_default();
    let is_public = |host: &str| public_host.is_some_and(|name| is_named(host, name));
    match audience {
        Audience::LinkHolders if needs_keys || is_loopback(&host) || is_public(&host) => return Ok(()),
        // A browser sends no such header of its own accord.
        Audience::Programs if needs_keys => return Ok(()),
        // A page can make its own name resolve to this machine, but the name stays in `Host`.
        _ if !needs_keys && !is_loopback(&host) => {
            return Err(format!(
                "Host: `{}` is not this server; call it as localhost or 127.0.0.1",
                excerpt(&host)
            ));
        }
        Audience::Browsers(_) if parts.method == Method::GET => return Ok(()),
        _ => {}
    }
    // An image or a link sends no `Origin`, and a poll is a GET that takes a task.
    let site = text("sec-fetch-site");
    if site.as_ref().is_some_and(|site| site != "same-origin" && site != "none") {
        return Err(
            "Sec-Fetch-Site: the request comes from another site, which may not call this server".to_owned()
        );
    }
    // A proxy may have changed `Host`, so the browser's own word comes first.
    let is_own =
        |origin: &str| origin.split_once("://").is_some_and(|(_, origin)| origin.eq_ignore_ascii_case(&host));
    match text(header::ORIGIN.as_str()).filter(|origin| !(is_own(origin) || (needs_keys && site.is_some()))) {
        Some(origin) => {
            Err(format!("Origin: `{}` is not this server, and other sites may not call it", excerpt(&origin)))
        }
        None => Ok(()),
    }
}

/// Rejects a request that came through a proxy, which can rewrite `Host` and so expose a server that has no keys.
///
/// Unless it is configured to, nginx adds no header, but its older versions speak HTTP/1.0 to their upstream.
pub(crate) fn reject_proxied(parts: &Parts, has_public_url: bool) -> Result<(), String> {
    let is_http_1_0 = has_public_url && parts.version == Version::HTTP_10;
    let header = PROXY_HEADERS.into_iter().find(|name| parts.headers.contains_key(*name));
    match header.or(is_http_1_0.then_some("HTTP/1.0")) {
        Some(evidence) => Err(format!(
            "{evidence}: the request comes through a proxy, and this server has no API keys; make one with \
             `fermata keys create`, or let everyone in with `fermata keys open`"
        )),
        None => Ok(()),
    }
}

fn is_named(host: &str, name: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| authority.host().eq_ignore_ascii_case(name))
}

/// The port is not compared, since a tunnel or a container may have changed it.
fn is_loopback(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost")
            || name.parse::<IpAddr>().is_ok_and(|ip| ip.to_canonical().is_loopback())
    })
}
