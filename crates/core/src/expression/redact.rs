//! Replaces the values of secrets in what a service, a script or a worker returns.
//!
//! Only whole values are matched. Matching fragments would let a caller who controls part of the text recover a
//! secret one character at a time.

use std::borrow::Cow;
use std::collections::HashMap;
use std::ops::Range;

use crate::Json;
use crate::json::{self, Value};

const MASK: &str = "***";

/// Minimum lengths, in bytes, at which a secret is matched inside a longer word or a longer number. Shorter ones
/// occur there by chance.
const MIN_EMBEDDED_TEXT: usize = 5;
const MIN_EMBEDDED_DIGITS: usize = 8;

/// Minimum length of a secret that is matched in any letter case, as host and header names are returned.
const MIN_CASE_INSENSITIVE: usize = 8;

/// Minimum length of a member of a JSON secret that is matched by itself.
const MIN_MEMBER: usize = 4;

/// The JavaScript interpreter cuts the names that it quotes in errors at 63 bytes. This prefix identifies a secret.
const TRUNCATED_PREFIX: usize = 48;

/// The first bytes of every escape sequence.
const ESCAPE_BYTES: &[u8] = b"%\\&+";

#[derive(Default)]
pub(crate) struct Redactor {
    secrets: Vec<String>,
    /// The escape sequences for each character of the secrets.
    escapes: HashMap<char, Vec<String>>,
}

impl Redactor {
    /// Adds a secret and, if it is JSON, its members.
    pub(super) fn add_secret(&mut self, secret: &Value) {
        let text = json::to_text(secret);
        self.add_text(text.trim());
        if text.trim_start().starts_with(['{', '[', '"']) {
            self.add_members(&json::parse(text.as_bytes()).unwrap_or_default());
        }
    }

    /// Adds a short secret together with the letters and digits that the definition attaches to it.
    pub(super) fn add_word(&mut self, before: &str, secret: &str, after: &str) {
        let is_separator = |character: char| !character.is_ascii_alphanumeric();
        if secret.len() < MIN_EMBEDDED_DIGITS && !secret.is_empty() {
            let prefix = before.rsplit(is_separator).next().unwrap_or_default();
            let suffix = after.split(is_separator).next().unwrap_or_default();
            self.add_text(&[prefix, secret, suffix].concat());
        }
    }

    fn add_members(&mut self, value: &Value) {
        match value {
            Value::Array(items) => items.iter().for_each(|item| self.add_members(item)),
            Value::Object(map) => map.values().for_each(|item| self.add_members(item)),
            Value::String(_) | Value::Number(_) if json::to_text(value).len() >= MIN_MEMBER => {
                self.add_text(json::to_text(value).trim());
            }
            _ => {}
        }
    }

    fn add_text(&mut self, text: &str) {
        if !text.is_empty() && !self.secrets.iter().any(|known| known == text) {
            for character in text.chars() {
                self.escapes.entry(character).or_insert_with(|| list_escapes(character));
            }
            self.secrets.push(text.to_owned());
        }
    }

    pub fn redact_json(&self, object: &Json) -> Json {
        let mut value = object.value().clone();
        self.redact_value(&mut value);
        Json::unlimited(&value)
    }

    pub fn redact_value(&self, value: &mut Value) {
        match value {
            Value::String(text) => self.redact_string(text),
            Value::Number(number) => {
                // A round trip through a number drops leading zeros, and the digits beyond a double's precision.
                let is_equal = |secret: &String| {
                    secret.len() >= MIN_MEMBER
                        && secret.parse().is_ok_and(|it: f64| number.as_f64() == Some(it))
                };
                if self.secrets.iter().any(is_equal) || self.redact_text(number.as_str()) != number.as_str() {
                    *value = MASK.into();
                }
            }
            Value::Array(items) => items.iter_mut().for_each(|item| self.redact_value(item)),
            Value::Object(map) => {
                map.values_mut().for_each(|item| self.redact_value(item));
                if map.keys().any(|key| self.redact_text(key) != **key) {
                    let members = std::mem::take(map).into_iter();
                    *map = members.map(|(key, item)| (self.redact_text(&key).into_owned(), item)).collect();
                }
            }
            Value::Null | Value::Bool(_) => {}
        }
    }

    pub fn redact_string(&self, text: &mut String) {
        if let Cow::Owned(redacted) = self.redact_text(text) {
            *text = redacted;
        }
    }

    /// Also drops the rest of the message after the beginning of a long secret, which may have been truncated.
    pub fn redact_error(&self, message: &mut String) {
        self.redact_string(message);
        let long_secrets = self.secrets.iter().filter(|secret| secret.len() > TRUNCATED_PREFIX);
        let prefixes = long_secrets.map(|secret| &secret[..secret.floor_char_boundary(TRUNCATED_PREFIX)]);
        if let Some(start) = prefixes.filter_map(|prefix| message.find(prefix)).min() {
            message.replace_range(start.., MASK);
        }
    }

    pub fn redact_text<'t>(&self, text: &'t str) -> Cow<'t, str> {
        let mut ranges: Vec<_> = self.secrets.iter().flat_map(|secret| self.find_all(text, secret)).collect();
        if ranges.is_empty() {
            return text.into();
        }
        // Secrets may overlap, or contain one another.
        ranges.sort_unstable_by_key(|range| range.start);
        let (mut redacted, mut copied) = (String::new(), 0);
        for range in ranges {
            if range.start >= copied {
                redacted.extend([&text[copied..range.start], MASK]);
            }
            copied = copied.max(range.end);
        }
        (redacted + &text[copied..]).into()
    }

    fn find_all(&self, text: &str, secret: &str) -> Vec<Range<usize>> {
        let (bytes, first) = (text.as_bytes(), secret.as_bytes()[0]);
        let (mut ranges, mut start) = (Vec::new(), 0);
        while start + secret.len() <= bytes.len() {
            let may_match = bytes[start].eq_ignore_ascii_case(&first) || ESCAPE_BYTES.contains(&bytes[start]);
            let end = may_match.then(|| self.match_at(bytes, start, secret)).flatten();
            match end.filter(|end| is_delimited(bytes, start..*end, secret)) {
                Some(end) => ranges.push(std::mem::replace(&mut start, end)..end),
                None => start += 1,
            }
        }
        ranges
    }

    /// The end of the longest spelling of `secret` at `start`. Each character may be literal or escaped.
    fn match_at(&self, text: &[u8], start: usize, secret: &str) -> Option<usize> {
        let ignores_case = secret.len() >= MIN_CASE_INSENSITIVE;
        // `%`, `\` and `&` match both as themselves and as the start of their escapes, so there can be several ends.
        let (mut ends, mut next_ends) = (vec![start], Vec::new());
        for character in secret.chars() {
            let mut buffer = [0; 4];
            let literal = character.encode_utf8(&mut buffer).as_bytes();
            for position in ends.drain(..) {
                let rest = &text[position..];
                if rest.starts_with(literal) || ignores_case && starts_with_any_case(rest, literal) {
                    next_ends.push(position + literal.len());
                }
                if rest.first().is_some_and(|byte| ESCAPE_BYTES.contains(byte)) {
                    let escapes = self.escapes[&character].iter();
                    let found = escapes.filter(|escape| starts_with_any_case(rest, escape.as_bytes()));
                    next_ends.extend(found.map(|escape| position + escape.len()));
                }
            }
            if next_ends.is_empty() {
                return None;
            }
            next_ends.sort_unstable();
            next_ends.dedup();
            std::mem::swap(&mut ends, &mut next_ends);
        }
        ends.pop()
    }
}

fn starts_with_any_case(text: &[u8], prefix: &[u8]) -> bool {
    text.get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix))
}

/// False if `secret` is short and the match is only a part of a longer word or number.
fn is_delimited(text: &[u8], found: Range<usize>, secret: &str) -> bool {
    let is_numeric = secret.bytes().all(|byte| byte.is_ascii_digit());
    if secret.len() >= if is_numeric { MIN_EMBEDDED_DIGITS } else { MIN_EMBEDDED_TEXT } {
        return true;
    }
    let continues_word = |byte: &u8| {
        if is_numeric && secret.len() >= MIN_EMBEDDED_TEXT {
            byte.is_ascii_digit()
        } else {
            byte.is_ascii_alphanumeric()
        }
    };
    let before = &text[..found.start];
    let follows_escape = matches!(before, [.., b'\\', _] | [.., b'%', _, _] | [.., b'\\', b'u', _, _, _, _]);
    (follows_escape || !before.last().is_some_and(continues_word))
        && !text.get(found.end).is_some_and(continues_word)
}

/// How URLs, forms, JSON, JavaScript and XML escape `character`, and each of those inside a URL or JSON again.
fn list_escapes(character: char) -> Vec<String> {
    let code = u32::from(character);
    let mut escapes = vec![
        character.to_string().bytes().map(|byte| format!("%{byte:02x}")).collect(),
        character.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")).collect(),
    ];
    if character.is_ascii_alphanumeric() {
        return escapes;
    }
    let named: &[&str] = match character {
        ' ' => &["+"],
        '\n' => &["\\n"],
        '\r' => &["\\r"],
        '\t' => &["\\t"],
        '\u{8}' => &["\\b"],
        '\u{c}' => &["\\f"],
        '/' => &["\\/"],
        '\\' => &["\\\\"],
        '"' => &["\\\"", "&quot;"],
        '\'' => &["\\'", "&apos;", "&#039;"],
        '&' => &["&amp;"],
        '<' => &["&lt;"],
        '>' => &["&gt;"],
        _ => &[],
    };
    escapes.extend(named.iter().map(|&escape| escape.to_owned()));
    escapes.extend([format!("&#{code};"), format!("&#x{code:x};"), format!("\\x{code:02x}")]);
    let nested = escapes.iter().flat_map(|escape| {
        let in_json = escape.replace('\\', "\\\\").replace('"', "\\\"");
        [form_urlencoded::byte_serialize(escape.as_bytes()).collect(), in_json]
    });
    escapes.extend(nested.collect::<Vec<String>>());
    escapes.sort_unstable();
    escapes.dedup();
    escapes
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::json::json;

    fn redact(secret: &str, mut value: Value) -> Value {
        let mut redactor = Redactor::default();
        redactor.add_secret(&secret.into());
        redactor.redact_value(&mut value);
        value
    }

    #[test]
    fn escaped_spellings_are_redacted() {
        let secret = "p\"a/s\\s w&ö%😀";
        for spelling in [
            secret,
            r#"p\"a/s\\s w&ö%😀"#,
            r#"p\"a\/s\\s w\u0026\u00F6%\ud83d\ude00"#,
            r#"p\\\"a/s\\\\s w&ö%😀"#,
            "p%22a%2Fs%5Cs%20w%26%C3%B6%25%F0%9F%98%80",
            "p%22a/s%5cs+w%26%c3%b6%25%f0%9f%98%80",
            "p%2522a%252Fs%255Cs%2Bw%2526%25C3%25B6%2525%25F0%259F%2598%2580",
            "p&quot;a/s\\s w&amp;&#246;%&#x1F600;",
        ] {
            assert_eq!(redact(secret, json!(format!("<{spelling}>"))), "<***>", "{spelling}");
        }
    }

    #[test]
    fn short_secrets_are_redacted_without_changing_longer_words() {
        assert_eq!(redact("k3y5x", json!({ "k3y5x": "ak3y5xb" })), json!({ "***": "a***b" }));
        assert_eq!(redact("ab", json!("ab, table, Bearer%20ab")), "***, table, Bearer%20***");
        assert_eq!(redact("", json!("text")), "text");
    }

    #[test]
    fn numbers_are_redacted() {
        let value = json!([48213, "pin48213", 1_799_048_213_000_u64, 4821]);
        assert_eq!(redact("48213", value), json!(["***", "pin***", 1_799_048_213_000_u64, 4821]));
        assert_eq!(redact("0048213", json!(48213)), "***");
        assert_eq!(redact("12345678901234567891", json!(12_345_678_901_234_567_000_u64)), "***");
    }

    #[test]
    fn members_of_a_json_secret_are_redacted() {
        let secret = r#"{"password": "hunter22", "pool": 1}"#;
        let parsed = json!({ "password": "hunter22", "pool": 1 });
        assert_eq!(redact(secret, parsed), json!({ "password": "***", "pool": 1 }));
    }

    #[test]
    fn a_truncated_secret_ends_an_error() {
        let (secret, mut redactor) = ("0123456789abcdef".repeat(6), Redactor::default());
        redactor.add_secret(&secret.as_str().into());
        let mut message = format!("cannot read property '{}' of null", &secret[..63]);
        redactor.redact_error(&mut message);
        assert_eq!(message, "cannot read property '***");
    }
}
