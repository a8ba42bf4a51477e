//! Chooses how each value is escaped in a URI, a request body or a resume link's query.
//!
//! Unlike a script's, these contexts depend on resolved values: a base URL may end in a path or in a query, and the
//! content type may be an expression. So they are tracked while the text is written, not when it is compiled.

use super::syntax::{Escape, Syntax};
use super::uri::{Lookahead, QueryCursor, Rejection, UriCursor};
use crate::json::{self, Map, Value};
use crate::link::is_link;

pub(crate) const JSON_TYPE: &str = "application/json";

/// Characters that end a link in prose, Markdown, HTML or code. Whitespace does too.
const LINK_TERMINATORS: &str = "\"'`<>()|\\";

pub(super) struct Encoder {
    format: Format,
    /// False under `encode: false`. The position in a URI is still tracked, for the check of null values.
    is_enabled: bool,
    /// Present while the query of a resume link is being written.
    link_query: Option<QueryCursor>,
}

enum Format {
    Plain,
    Uri(UriCursor),
    Form(QueryCursor),
    /// With the quote of the string that is open.
    Json(Option<char>),
    Xml {
        is_in_cdata: bool,
    },
}

/// The `Content-Type` that an HTTP request with these settings is sent with.
pub(crate) fn get_content_type(request: &Map) -> String {
    let header =
        json::given(request, "headers").and_then(|all| json::given(all.as_object()?, "content-type"));
    let given = header.or_else(|| json::given(request, "contentType"));
    given
        .and_then(|value| json::one_or_many(value).first())
        .map_or(JSON_TYPE.to_owned(), |value| json::to_text(value).into_owned())
}

pub(crate) fn is_form_type(content_type: &str) -> bool {
    get_media_type(content_type) == "application/x-www-form-urlencoded"
}

fn get_media_type(content_type: &str) -> String {
    content_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase()
}

impl Format {
    fn for_body(content_type: &str, first_literal: &str) -> Self {
        let media_type = get_media_type(content_type);
        if is_form_type(content_type) {
            Self::Form(QueryCursor::default())
        } else if media_type.ends_with("xml") || media_type == "text/html" {
            Self::Xml { is_in_cdata: false }
        // JSON is the default type, so plain text is sent under it too.
        } else if media_type.contains("json") && first_literal.trim_start().starts_with(['{', '[', '"']) {
            Self::Json(None)
        } else {
            Self::Plain
        }
    }
}

impl Encoder {
    /// `content_type` and `first_literal`, the template's first literal text, select the format of a body.
    pub fn new(syntax: Syntax, content_type: &str, first_literal: &str) -> Self {
        let (format, is_enabled) = match syntax {
            Syntax::Uri { is_encoded } => (Format::Uri(UriCursor::default()), is_encoded),
            Syntax::Body => (Format::for_body(content_type, first_literal), true),
            _ => (Format::Plain, true),
        };
        Self { format, is_enabled, link_query: None }
    }

    /// Whether the next value is part of the scheme, host or path of a URI.
    pub fn is_in_address(&self) -> bool {
        matches!(&self.format, Format::Uri(cursor) if !cursor.is_in_query())
    }

    pub fn read_literal(&mut self, text: &str) -> Result<(), Rejection> {
        // A link that is itself a query value ends at the outer query's `&`.
        let is_nested = matches!(self.format, Format::Uri(_) | Format::Form(_)) && !self.is_in_address();
        let ends_link =
            |it: char| it.is_whitespace() || LINK_TERMINATORS.contains(it) || is_nested && it == '&';
        self.link_query.take_if(|_| text.contains(ends_link));
        if let Some(cursor) = &mut self.link_query {
            cursor.read_literal(text);
        }
        match &mut self.format {
            Format::Plain => {}
            Format::Uri(cursor) => return ignore_unless(self.is_enabled, cursor.read_literal(text)),
            Format::Form(cursor) => cursor.read_literal(text),
            Format::Json(quote) => *quote = find_open_quote(text, *quote),
            Format::Xml { is_in_cdata } => {
                let (opened, closed) = (text.rfind("<![CDATA["), text.rfind("]]>"));
                *is_in_cdata = if opened == closed { *is_in_cdata } else { opened > closed };
            }
        }
        Ok(())
    }

    /// Appends `value` to `out`. `compiled` is the escape that the compiler chose, which applies in plain text.
    pub fn write_value(
        &mut self,
        mut value: Value,
        compiled: Escape,
        lookahead: Lookahead<'_>,
        out: &mut String,
    ) -> Result<(), Rejection> {
        let begins_link_query = lookahead.literal.starts_with(['?', '&'])
            && !self.is_in_address()
            && value.as_str().is_some_and(is_link);
        if self.is_link_parameter(lookahead) {
            value = Escape::QueryValue.apply(&value).into();
        }
        let start = out.len();
        self.choose_escape(&value, compiled, lookahead)?.write(&value, out);
        if begins_link_query && self.link_query.is_none() {
            self.link_query = Some(QueryCursor::default());
        }
        self.read_value(&out[start..], lookahead)
    }

    /// Advances past a secret, and returns the escape to apply when it is filled in. A secret comes from the server's
    /// environment rather than from a caller, so it is never rejected.
    pub fn read_secret(&mut self, secret: &Value, compiled: Escape, lookahead: Lookahead<'_>) -> Escape {
        let escape = if self.is_link_parameter(lookahead) {
            Escape::QueryValue
        } else {
            self.choose_escape(secret, compiled, lookahead).unwrap_or(Escape::None)
        };
        _ = self.read_value(&escape.apply(secret), lookahead);
        escape
    }

    pub fn finish(&mut self) -> Result<(), Rejection> {
        let Format::Uri(cursor) = &mut self.format else { return Ok(()) };
        ignore_unless(self.is_enabled, cursor.finish())
    }

    fn is_link_parameter(&self, lookahead: Lookahead<'_>) -> bool {
        self.link_query.is_some_and(|cursor| cursor.is_single_component(lookahead))
    }

    fn read_value(&mut self, written: &str, lookahead: Lookahead<'_>) -> Result<(), Rejection> {
        let Format::Uri(cursor) = &mut self.format else { return Ok(()) };
        ignore_unless(self.is_enabled, cursor.read_value(written, lookahead))
    }

    fn choose_escape(
        &self,
        value: &Value,
        compiled: Escape,
        lookahead: Lookahead<'_>,
    ) -> Result<Escape, Rejection> {
        Ok(match &self.format {
            Format::Uri(cursor) if self.is_enabled => {
                cursor.choose_escape(&json::to_text(value), lookahead)?
            }
            Format::Form(cursor) if cursor.is_single_component(lookahead) => Escape::QueryValue,
            Format::Plain | Format::Uri(_) | Format::Form(_) => compiled,
            Format::Json(None) => Escape::JsonValue,
            Format::Json(Some('"')) => Escape::JsonString,
            Format::Json(Some(_)) => Escape::InScriptText,
            Format::Xml { is_in_cdata: false } => Escape::XmlText,
            Format::Xml { is_in_cdata: true } => Escape::XmlCdata,
        })
    }
}

fn ignore_unless(is_enforced: bool, result: Result<(), Rejection>) -> Result<(), Rejection> {
    if is_enforced { result } else { Ok(()) }
}

/// The quote of the JSON string that is open after `text`. Lenient parsers accept single quotes too.
fn find_open_quote(text: &str, mut quote: Option<char>) -> Option<char> {
    let mut characters = text.chars();
    while let Some(character) = characters.next() {
        match (quote, character) {
            (None, '"' | '\'') => quote = Some(character),
            (Some(_), '\\') => _ = characters.next(),
            (Some(open), _) if open == character => quote = None,
            _ => {}
        }
    }
    quote
}
