//! Tracks the component of a URI that is being written, and decides what a value may contribute to it.
//!
//! The delimiters are those of the WHATWG URL standard, which the HTTP client applies: `\` separates segments as `/`
//! does, `%2e` is a dot, and tabs and line breaks are removed.

use percent_encoding::percent_decode_str;

use super::syntax::Escape;

/// Why a value cannot be written. It completes a sentence that names the expression.
pub(super) type Rejection = &'static str;

const DOT_SEGMENT: Rejection = "would put a `.` or `..` segment in the path";
const EMPTY_SEGMENT: Rejection = "would leave a segment of the path empty";
const TRUNCATION: Rejection = "would turn the text after it into a query or a fragment";
const HOST_CHANGE: Rejection = "is not a valid part of the host or port at that position";
const SCHEME: Rejection = "is not a scheme such as `https`";

/// What the template has after a value.
#[derive(Clone, Copy)]
pub(super) struct Lookahead<'a> {
    /// The next literal text, which other expressions may precede. Empty if there is none.
    pub literal: &'a str,
    /// Whether the value ends the template.
    pub is_last: bool,
    /// Whether the literal text has an `@` before the next `/`, `?` or `#`.
    pub is_userinfo: bool,
}

/// The position within the `name=value` pairs of a query or a form.
#[derive(Clone, Copy, Default)]
pub(super) struct QueryCursor {
    is_in_value: bool,
}

impl QueryCursor {
    pub fn read_literal(&mut self, text: &str) {
        if let Some(index) = text.rfind(['=', '&', '?']) {
            // A `?` inside a value, as in `next=/a?`, does not begin another pair.
            let pair = text[..=index].rsplit_once('&').map(|(_, pair)| pair);
            self.is_in_value = pair.map_or(self.is_in_value || text.contains('='), |pair| pair.contains('='));
        }
    }

    /// Whether the next expression is one name or one value. Otherwise it supplies whole pairs.
    pub fn is_single_component(self, lookahead: Lookahead<'_>) -> bool {
        self.is_in_value || lookahead.literal.split('&').next().is_some_and(|name| name.contains('='))
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Component {
    #[default]
    Scheme,
    Authority,
    Path,
    Query,
}

#[derive(Default)]
pub(super) struct UriCursor {
    component: Component,
    /// The scheme, the host with its port, or the path segment, as far as it has been written.
    partial: String,
    /// Whether a value has contributed to `partial`.
    has_value: bool,
    /// Whether a value has supplied the end of the host, which the next one must not extend.
    is_host_complete: bool,
    query: QueryCursor,
}

impl UriCursor {
    pub fn is_in_query(&self) -> bool {
        self.component == Component::Query
    }

    pub fn read_literal(&mut self, text: &str) -> Result<(), Rejection> {
        self.is_host_complete = false;
        let query = self.read_until_query(text, false)?;
        self.query.read_literal(query);
        Ok(())
    }

    /// Advances past a value, given as it was written after escaping.
    pub fn read_value(&mut self, written: &str, lookahead: Lookahead<'_>) -> Result<(), Rejection> {
        let is_base = self.component == Component::Scheme;
        self.has_value = true;
        self.query.is_in_value |= self.read_until_query(written, true)?.ends_with('=');
        self.is_host_complete |= (is_base || !continues_host_name(lookahead))
            && self.partial.ends_with(|last: char| last.is_alphanumeric() || last == ']');
        Ok(())
    }

    /// Checks the last segment, once the whole URI has been read.
    pub fn finish(&mut self) -> Result<(), Rejection> {
        self.begin_component(Component::Query)
    }

    pub fn choose_escape(&self, value: &str, lookahead: Lookahead<'_>) -> Result<Escape, Rejection> {
        let path_escape = if lookahead.is_last { Escape::PathAndQuery } else { Escape::Path };
        let escape = match self.component {
            Component::Query if self.query.is_single_component(lookahead) => return Ok(Escape::QueryValue),
            Component::Query => return Ok(Escape::PathAndQuery),
            Component::Scheme if lookahead.literal.starts_with("://") => {
                return value.chars().all(char::is_alphabetic).then_some(Escape::None).ok_or(SCHEME);
            }
            Component::Scheme if self.partial.trim().is_empty() => {
                let hides_path = value.contains('?') && lookahead.literal.starts_with('/');
                if hides_path || value.contains('#') && !lookahead.is_last {
                    return Err(TRUNCATION);
                }
                Escape::None
            }
            Component::Authority if lookahead.is_userinfo => return Ok(Escape::QueryValue),
            Component::Authority if self.fits_authority(value, lookahead) => path_escape,
            Component::Authority => return Err(HOST_CHANGE),
            // In `/api${path}?page=2`, the author leaves the separator to the value.
            _ if lookahead.is_last || value.starts_with('/') && !self.partial.is_empty() => path_escape,
            _ if value.is_empty() && self.partial.is_empty() && lookahead.literal.starts_with('/') => {
                return Err(EMPTY_SEGMENT);
            }
            _ => return Ok(Escape::PathSegment),
        };
        let path = if escape == Escape::Path { value } else { value.split('?').next().unwrap_or_default() };
        if has_parent_segment(path) { Err(DOT_SEGMENT) } else { Ok(escape) }
    }

    /// Whether `value` leaves the author's part of the host and port as it is. It may go on into the path.
    fn fits_authority(&self, value: &str, lookahead: Lookahead<'_>) -> bool {
        let delimiters: &[char] = if lookahead.is_last { &['/', '?'] } else { &['/'] };
        let (head, path) = value.split_at(value.find(delimiters).unwrap_or(value.len()));
        let host = self.partial.as_str();
        let is_in_brackets = host.starts_with('[') && !host.contains(']');
        let port = split_port(host).1.filter(|_| !is_in_brackets);
        let is_port_next = lookahead.literal.starts_with(':');
        if self.is_host_complete || port.is_some_and(|digits| !digits.is_empty()) {
            return head.is_empty();
        }
        if !path.is_empty() && (is_port_next || continues_host_name(lookahead)) {
            return false;
        }
        match host.chars().last() {
            _ if is_in_brackets => is_ipv6_text(head),
            _ if port.is_some() => is_port(head),
            _ if continues_host_name(lookahead) => is_host_name(head),
            None => {
                let (name, port) = split_port(head);
                let ipv6 = name.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
                !name.is_empty()
                    && ipv6.map_or(is_host_name(name), is_ipv6_text)
                    && port.is_none_or(|digits| is_port(digits) && !is_port_next)
            }
            Some('.' | '-') => {
                !head.is_empty() && is_host_name(head) && (path.is_empty() || lookahead.is_last)
            }
            // `node${n}` is one label, but any addition to `example.com` is another domain.
            Some(_) => head.is_empty() || is_host_name(head) && !head.contains('.') && !host.contains('.'),
        }
    }

    /// Advances through the scheme, authority and path, and returns the part of `text` that is in the query.
    fn read_until_query<'t>(&mut self, text: &'t str, is_value: bool) -> Result<&'t str, Rejection> {
        for (index, character) in text.char_indices() {
            match (self.component, character) {
                (Component::Query, _) => return Ok(&text[index..]),
                (_, '\t' | '\n' | '\r') => {}
                (_, '?' | '#') => self.begin_component(Component::Query)?,
                (Component::Scheme, ':') => self.begin_component(Component::Authority)?,
                (Component::Authority, '/' | '\\') if self.partial.is_empty() => {}
                (Component::Authority, '@') => self.partial.clear(),
                (_, '/' | '\\') => self.begin_component(Component::Path)?,
                _ => {
                    self.partial.push(character);
                    self.has_value |= is_value;
                }
            }
        }
        Ok("")
    }

    fn begin_component(&mut self, next: Component) -> Result<(), Rejection> {
        let segment = std::mem::take(&mut self.partial);
        let has_value = std::mem::take(&mut self.has_value);
        let previous = std::mem::replace(&mut self.component, next);
        let is_dot_segment = || matches!(decode_percent(segment.trim()).as_str(), "." | "..");
        if previous == Component::Path && has_value && is_dot_segment() { Err(DOT_SEGMENT) } else { Ok(()) }
    }
}

fn continues_host_name(lookahead: Lookahead<'_>) -> bool {
    lookahead.literal.starts_with(|first: char| !":/?#".contains(first) && !first.is_whitespace())
}

fn split_port(host: &str) -> (&str, Option<&str>) {
    match host.rsplit_once(':') {
        Some((name, port)) if !port.contains(']') => (name, Some(port)),
        _ => (host, None),
    }
}

fn is_host_name(text: &str) -> bool {
    text.chars().all(|character| character.is_alphanumeric() || "-_.".contains(character))
}

fn is_ipv6_text(text: &str) -> bool {
    text.chars().all(|character| character.is_ascii_hexdigit() || ":.".contains(character))
}

fn is_port(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

fn decode_percent(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

/// Whether the client, or a server that decodes twice or drops `;parameters`, would find a `..` segment in `path`.
fn has_parent_segment(path: &str) -> bool {
    let decoded = decode_percent(&decode_percent(&path.replace(['\t', '\n', '\r'], "")));
    decoded
        .split(['/', '\\'])
        .any(|segment| segment.split([';', '#', '\0']).next().is_some_and(|name| name.trim() == ".."))
}
