//! Keeps a value that is written into a script, a URI or a request body from becoming part of its syntax.

use std::fmt::Write;

use minicbor::{Decode, Encode};
use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::value::RawValue;

use crate::json::{self, Value};

const QUERY_VALUE: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const PATH_SEGMENT: &AsciiSet = &QUERY_VALUE.remove(b':').remove(b'@').remove(b',');
const PATH_AND_QUERY: &AsciiSet = &AsciiSet::EMPTY.add(b'#').add(b'\\');
const PATH: &AsciiSet = &CONTROLS.add(b'#').add(b'\\').add(b'?');

/// What kind of text a string of a definition is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Syntax {
    Plain,
    Script,
    Jq,
    /// An object that describes an HTTP request, if it has a `uri`. Its own `encode` overrides `is_encoded`.
    HttpRequest {
        is_encoded: bool,
    },
    Uri {
        is_encoded: bool,
    },
    Header,
    /// A request body that is written as text.
    Body,
    /// The key of an event to wait for.
    Key,
}

/// How a value is written at one place in such a text.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode)]
#[cbor(index_only)]
pub(crate) enum Escape {
    #[n(0)]
    None,
    #[n(1)]
    ScriptLiteral,
    #[n(2)]
    InScriptText,
    #[n(3)]
    QueryValue,
    /// As it is, but a null makes the whole text blank.
    #[n(4)]
    Required,
    #[n(5)]
    PathSegment,
    /// Any number of segments.
    #[n(6)]
    Path,
    /// Segments and whole `name=value` pairs.
    #[n(7)]
    PathAndQuery,
    /// Between the quotes of a JSON string.
    #[n(8)]
    JsonString,
    /// Exactly one JSON value.
    #[n(9)]
    JsonValue,
    /// In an element or an attribute.
    #[n(10)]
    XmlText,
    #[n(11)]
    XmlCdata,
}

/// Follows the author's text, to know what surrounds each expression in it.
pub(super) struct Follower {
    syntax: Syntax,
    /// For a script, the brace, quote or comment opener of each thing that is open, innermost last.
    open: Vec<char>,
    /// The last character of code, which tells a division from a regular expression.
    previous: char,
}

impl Follower {
    pub fn new(syntax: Syntax) -> Self {
        Self { syntax, open: Vec::new(), previous: ';' }
    }

    /// Reads the text before an expression, and says how to write that expression's value.
    pub fn escape_after(&mut self, text: &str) -> Escape {
        match self.syntax {
            Syntax::Key => Escape::Required,
            Syntax::Script => self.follow_script(text),
            Syntax::Jq => self.follow_jq(text),
            // The `Encoder` chooses for the parts of a request, once the values before this one are known.
            _ => Escape::None,
        }
    }

    fn follow_jq(&mut self, text: &str) -> Escape {
        let mut characters = text.chars();
        while let Some(character) = characters.next() {
            match (self.open.last().unwrap_or(&'('), character) {
                ('(', '(' | '"') => self.open.push(character),
                ('(', '#') => self.open.push('\n'),
                ('(', ')') | ('"', '"') | ('\n', '\n') => _ = self.open.pop(),
                ('"', '\\') => self.open.extend(characters.next().filter(|escaped| *escaped == '(')),
                _ => {}
            }
        }
        if matches!(self.open.last(), None | Some('(')) {
            Escape::ScriptLiteral
        } else {
            Escape::InScriptText
        }
    }

    fn follow_script(&mut self, text: &str) -> Escape {
        let mut characters = text.char_indices().peekable();
        while let Some((at, character)) = characters.next() {
            let mut then = |wanted| characters.next_if(|(_, next)| *next == wanted).is_some();
            match (self.open.last().unwrap_or(&'{'), character) {
                ('{', '/') if then('/') => self.open.push('\n'),
                ('{', '/') if then('*') => self.open.push('*'),
                ('{', '/') if "(,=:[!&|?{;<>*%".contains(self.previous) || ends_in_keyword(&text[..at]) => {
                    self.open.push('/')
                }
                ('/', '[') => self.open.push(']'),
                ('{', _) if character.is_whitespace() => {}
                ('{', _) => {
                    self.previous = character;
                    match character {
                        '{' | '\'' | '"' | '`' => self.open.push(character),
                        '}' => _ = self.open.pop(),
                        _ => {}
                    }
                }
                ('*', '*') if then('/') => _ = self.open.pop(),
                ('*', _) => {}
                ('\'' | '"' | '`' | '/' | ']', '\\') => _ = characters.next(),
                ('`', '$') if then('{') => self.open.push('{'),
                (opener, _) if *opener == character => _ = self.open.pop(),
                _ => {}
            }
        }
        self.previous = ')';
        if matches!(self.open.last(), None | Some('{')) {
            Escape::ScriptLiteral
        } else {
            Escape::InScriptText
        }
    }
}

/// Scripts that were written for Conductor call Java's `length()`, which in JavaScript is a property.
pub(crate) fn with_length_as_property(script: &str) -> String {
    let mut follower = Follower::new(Syntax::Script);
    let rewrite = |piece| match (follower.follow_script(piece), str::strip_suffix(piece, ".length()")) {
        (Escape::ScriptLiteral, Some(_)) => &piece[..piece.len() - "()".len()],
        _ => piece,
    };
    script.split_inclusive(".length()").map(rewrite).collect()
}

/// After these a slash begins a regular expression.
fn ends_in_keyword(code: &str) -> bool {
    let word = code.trim_end().rsplit(|c: char| !(c.is_alphanumeric() || "_$.".contains(c))).next();
    matches!(word, Some("return" | "typeof" | "case" | "else" | "in" | "of"))
}

impl Escape {
    pub fn apply(self, value: &Value) -> String {
        let mut text = String::new();
        self.write(value, &mut text);
        text
    }

    pub fn write(self, value: &Value, out: &mut String) {
        let mut write_encoded = |reserved| out.extend(utf8_percent_encode(&json::to_text(value), reserved));
        match self {
            Self::None | Self::Required => out.push_str(&json::to_text(value)),
            Self::QueryValue => write_encoded(QUERY_VALUE),
            Self::PathSegment => write_encoded(PATH_SEGMENT),
            Self::Path => write_encoded(PATH),
            Self::PathAndQuery => write_encoded(PATH_AND_QUERY),
            Self::JsonString => {
                let quoted = Value::from(json::to_text(value)).to_string();
                out.push_str(&quoted[1..quoted.len() - 1]);
            }
            Self::JsonValue => match value {
                // Text that is one JSON value, such as `5`, cannot change the structure around it.
                Value::String(text) if serde_json::from_str::<&RawValue>(text).is_ok() => out.push_str(text),
                _ => _ = write!(out, "{value}"),
            },
            Self::XmlText => write_xml_text(&json::to_text(value), out),
            Self::XmlCdata => write_cdata(&json::to_text(value), out),
            Self::InScriptText => write_script_text(&json::to_text(value), out),
            // Bare, `{` could open a block, and `-` could join a minus before it.
            Self::ScriptLiteral if value.is_object() || value.as_f64().is_some_and(f64::is_sign_negative) => {
                out.push('(');
                write_script_literal(value, out);
                out.push(')');
            }
            Self::ScriptLiteral => write_script_literal(value, out),
        }
    }
}

fn write_xml_text(text: &str, out: &mut String) {
    for character in text.chars() {
        match character {
            '&' => out.push_str("&amp;"),
            '<' => out.push_str("&lt;"),
            '>' => out.push_str("&gt;"),
            '"' => out.push_str("&quot;"),
            // HTML 4 has no `&apos;`, and parsers normalize literal whitespace in attributes.
            '\'' | '\t' | '\n' | '\r' => _ = write!(out, "&#{};", u32::from(character)),
            _ => out.push(character),
        }
    }
}

/// CDATA has no escapes, so the section is closed and reopened inside each `]]>` that `text` has or could complete.
fn write_cdata(text: &str, out: &mut String) {
    const REOPEN: &str = "]]><![CDATA[";
    if text.starts_with('>') || text.starts_with("]>") {
        out.push_str(REOPEN);
    }
    out.push_str(&text.replace("]]>", &format!("]]{REOPEN}>")));
}

/// No punctuation is left, so the text stays harmless even where the follower misread the script.
fn write_script_text(text: &str, out: &mut String) {
    for character in text.chars() {
        // Beyond the basic plane there is no syntax, and jq would not put two halves back together.
        if character.is_alphanumeric() || character == ' ' || character.len_utf16() > 1 {
            out.push(character);
        } else {
            _ = write!(out, "\\u{:04x}", u32::from(character));
        }
    }
}

fn write_script_literal(value: &Value, out: &mut String) {
    let write_string = |text: &str, out: &mut String| {
        out.push('"');
        write_script_text(text, out);
        out.push('"');
    };
    match value {
        Value::String(text) => write_string(text, out),
        Value::Array(items) => {
            out.push('[');
            for (position, item) in items.iter().enumerate() {
                out.extend((position > 0).then_some(','));
                write_script_literal(item, out);
            }
            out.push(']');
        }
        Value::Object(map) => {
            out.push('{');
            for (position, (key, item)) in map.iter().enumerate() {
                out.extend((position > 0).then_some(','));
                write_string(key, out);
                out.push(':');
                write_script_literal(item, out);
            }
            out.push('}');
        }
        scalar => _ = write!(out, "{scalar}"),
    }
}
