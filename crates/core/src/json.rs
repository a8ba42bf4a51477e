//! Users' JSON: read within limits, kept as text, and parsed only when something looks inside.

use std::borrow::Cow;
use std::sync::{Arc, LazyLock, OnceLock};

use memchr::memmem::Finder;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
pub use serde_json::{Value, json};

use crate::limits::{JSON_DEPTH, PAYLOAD_BYTES};

pub type Map = serde_json::Map<String, Value>;

static EMPTY: LazyLock<Map> = LazyLock::new(Map::new);
static EMPTY_VALUE: LazyLock<Value> = LazyLock::new(|| json!({}));

/// A JSON object as compact text, cheap to clone. The default is `{}`.
#[derive(Debug, Clone, Default)]
pub struct Json(Option<Arc<Shared>>);

#[derive(Debug)]
struct Shared {
    text: Box<str>,
    parsed: OnceLock<Value>,
}

/// A value past one of the limits on payloads. It displays as the end of a sentence about that value.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum TooLarge {
    #[error("is larger than the limit of {} MiB; pass a reference to the data instead", PAYLOAD_BYTES >> 20)]
    Bytes,
    #[error("is nested deeper than the limit of {JSON_DEPTH} levels; flatten it")]
    Depth,
    #[error("has an expression that visits too many values; narrow its path")]
    Work,
    #[error("has a key that begins with `$serde_json::private::`, which is reserved; rename it")]
    ReservedKey,
}

impl Json {
    pub fn new(object: &Map) -> Result<Self, TooLarge> {
        Self::unlimited(object).check_limits()
    }

    fn check_limits(self) -> Result<Self, TooLarge> {
        if self.size() > PAYLOAD_BYTES {
            Err(TooLarge::Bytes)
        } else {
            check_shape(self.text().as_bytes()).map(|()| self)
        }
    }

    /// For objects that we put together from parts that were each within the limits.
    pub fn unlimited(object: &impl Serialize) -> Self {
        Self::from_text(&serde_json::to_string(object).expect("maps with text keys serialize"))
    }

    /// Serializes `object`, unless its text would be over the payload limit. No more than the limit is ever built.
    pub fn serialize_within_limit(object: &impl Serialize) -> serde_json::Result<Option<Self>> {
        let text = serialize_within(object, PAYLOAD_BYTES)?;
        Ok(text.map(|text| Self::from_text(str::from_utf8(&text).expect("JSON text is UTF-8"))))
    }

    /// `text` must be an object as compact JSON.
    pub(crate) fn from_text(text: &str) -> Self {
        Self((text != "{}").then(|| Arc::new(Shared { text: text.into(), parsed: OnceLock::new() })))
    }

    pub fn text(&self) -> &str {
        self.0.as_ref().map_or("{}", |shared| &shared.text)
    }

    pub fn size(&self) -> usize {
        self.text().len()
    }

    pub(crate) fn is_clone_of(&self, other: &Self) -> bool {
        std::ptr::eq(self.text(), other.text())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    pub fn value(&self) -> &Value {
        self.0.as_ref().map_or(&EMPTY_VALUE, |shared| {
            shared
                .parsed
                .get_or_init(|| parse_trusted(shared.text.as_bytes()).expect("we wrote this text as JSON"))
        })
    }

    pub fn object(&self) -> &Map {
        self.value().as_object().unwrap_or(&EMPTY)
    }

    /// This object with `value`, which is not parsed, as its member `key`.
    pub fn with_member(&self, key: &str, value: &Self) -> Result<Self, TooLarge> {
        let mut others = self.object().clone();
        others.shift_remove(key);
        let others = Self::unlimited(&others);
        let (opening, separator) =
            (&others.text()[..others.size() - 1], if others.is_empty() { "" } else { "," });
        Self::from_text(&format!("{opening}{separator}{}:{}}}", json!(key), value.text())).check_limits()
    }

    /// This object with the top-level keys of `other` laid over it.
    pub fn overlay(&self, other: &Self) -> Result<Self, TooLarge> {
        if self.is_empty() || other.is_empty() {
            return Ok(if self.is_empty() { other } else { self }.clone());
        }
        let mut merged = self.object().clone();
        merged.extend(other.object().clone());
        Self::new(&merged)
    }
}

impl Serialize for Json {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serde_json::from_str::<&RawValue>(self.text())
            .map_err(serde::ser::Error::custom)?
            .serialize(serializer)
    }
}

impl<C> minicbor::Encode<C> for Json {
    fn encode<W: minicbor::encode::Write>(
        &self,
        encoder: &mut minicbor::Encoder<W>,
        _: &mut C,
    ) -> Result<(), minicbor::encode::Error<W::Error>> {
        encoder.str(self.text())?.ok()
    }
}

impl<C> minicbor::Decode<'_, C> for Json {
    fn decode(decoder: &mut minicbor::Decoder<'_>, _: &mut C) -> Result<Self, minicbor::decode::Error> {
        decoder.str().map(Self::from_text)
    }
}

/// A buffer that fails any write that would take it past `max_bytes`.
struct BoundedBuffer {
    bytes: Vec<u8>,
    max_bytes: usize,
}

impl std::io::Write for BoundedBuffer {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        if self.bytes.len() + bytes.len() > self.max_bytes {
            return Err(std::io::ErrorKind::FileTooLarge.into());
        }
        self.bytes.write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

/// The JSON text of `value`, or `None` as soon as it exceeds `max_bytes`.
pub fn serialize_within(value: &impl Serialize, max_bytes: usize) -> serde_json::Result<Option<Vec<u8>>> {
    let mut buffer = BoundedBuffer { bytes: Vec::with_capacity(4096), max_bytes };
    match serde_json::to_writer(&mut buffer, value) {
        Ok(()) => Ok(Some(buffer.bytes)),
        Err(error) if error.is_io() => Ok(None),
        Err(error) => Err(error),
    }
}

/// Reads JSON that a user sent, with or without a byte-order mark.
pub fn parse(bytes: &[u8]) -> Result<Value, serde_json::Error> {
    check_shape(bytes).map_err(|limit| serde::de::Error::custom(format_args!("it {limit}")))?;
    parse_trusted(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes))
}

/// Reads JSON whose depth is known to be bounded.
pub fn parse_trusted(bytes: &[u8]) -> Result<Value, serde_json::Error> {
    let mut reader = serde_json::Deserializer::from_slice(bytes);
    // The parser's own limit stops one level short of ours.
    reader.disable_recursion_limit();
    let value = Value::deserialize(&mut reader)?;
    reader.end().map(|()| value)
}

fn check_shape(text: &[u8]) -> Result<(), TooLarge> {
    // The parser takes an object with such a key for a number, or for other JSON.
    static RESERVED: LazyLock<Finder<'_>> = LazyLock::new(|| Finder::new(r#""$serde_json::private::"#));
    let is_key = |at: usize| {
        let rest = &text[at + RESERVED.needle().len()..];
        text[..at].last() != Some(&b'\\')
            && [&br#"Number":"#[..], br#"RawValue":"#].iter().any(|end| rest.starts_with(end))
    };
    if RESERVED.find_iter(text).any(is_key) {
        return Err(TooLarge::ReservedKey);
    }
    if is_too_deep(text) { Err(TooLarge::Depth) } else { Ok(()) }
}

fn is_too_deep(text: &[u8]) -> bool {
    // Counting is much quicker than following strings, and settles nearly every document.
    if text.iter().filter(|byte| matches!(byte, b'[' | b'{')).count() <= JSON_DEPTH {
        return false;
    }
    let (mut depth, mut in_string) = (0_usize, false);
    let mut bytes = text.iter();
    while let Some(byte) = bytes.next().filter(|_| depth <= JSON_DEPTH) {
        match (byte, in_string) {
            (b'"', _) => in_string = !in_string,
            (b'\\', true) => _ = bytes.next(),
            (b'[' | b'{', false) => depth += 1,
            (b']' | b'}', false) => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    depth > JSON_DEPTH
}

/// A string as it is, and anything else as compact JSON.
pub fn to_text(value: &Value) -> Cow<'_, str> {
    value.as_str().map_or_else(|| value.to_string().into(), Cow::Borrowed)
}

/// `true` or `false`, also as text in any letter case.
pub fn to_flag(value: &Value) -> Option<bool> {
    value.as_bool().or_else(|| value.as_str()?.trim().to_ascii_lowercase().parse().ok())
}

/// A whole number, also as text or with a zero fraction.
pub fn to_whole(value: &Value) -> Option<i64> {
    let text = match value {
        Value::Number(number) => number.as_str(),
        Value::String(text) => text.trim(),
        _ => return None,
    };
    // In the text "1.000" the point may well be a thousands separator.
    if value.is_string() && text.rsplit_once('.').is_some_and(|(_, fraction)| fraction.len() == 3) {
        return None;
    }
    text.parse().ok().or_else(|| text.parse::<f64>().ok().filter(|n| n.fract() == 0.0).map(|n| n as i64))
}

/// Whether a value says nothing: null, or text with only spaces in it.
pub fn is_blank(value: &Value) -> bool {
    value.is_null() || value.as_str().is_some_and(|text| text.trim().is_empty())
}

/// The value of `key`, whatever its letter case, unless that is blank.
pub fn given<'a>(object: &'a Map, key: &str) -> Option<&'a Value> {
    object
        .iter()
        .find(|(name, value)| name.eq_ignore_ascii_case(key) && !is_blank(value))
        .map(|(_, value)| value)
}

/// A list's entries, or anything else as the only entry.
pub fn one_or_many(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nesting_is_allowed_up_to_the_limit_and_brackets_in_strings_do_not_count() {
        let nested = |depth| format!("{}{}", "[".repeat(depth), "]".repeat(depth));
        assert!(parse(nested(JSON_DEPTH).as_bytes()).is_ok());
        assert!(parse(nested(JSON_DEPTH + 1).as_bytes()).is_err());
        assert!(parse(format!(r#"["\"{}"]"#, nested(500)).as_bytes()).is_ok());
    }

    #[test]
    fn numbers_and_the_order_of_keys_survive() {
        let text = r#"{"z":12345678901234567890123,"a":0.10}"#;
        let value = parse(format!("\u{feff}{text}").as_bytes()).unwrap();
        assert_eq!(Json::new(value.as_object().unwrap()).unwrap().text(), text);
    }

    #[test]
    fn whole_numbers_may_be_text_unless_ambiguous() {
        let read =
            [json!(2), json!(" 2 "), json!(2.0), json!("2.0"), json!(1.5), json!("1.000"), json!("1,000")];
        assert_eq!(
            read.map(|value| to_whole(&value)),
            [Some(2), Some(2), Some(2), Some(2), None, None, None]
        );
    }
}
