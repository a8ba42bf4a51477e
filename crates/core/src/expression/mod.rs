//! `${...}` expressions: compiled once with their definition, and resolved against a run.

mod encoder;
#[cfg(test)]
mod encoder_tests;
mod filter;
mod path;
mod redact;
mod resolver;
mod secret;
mod select;
mod syntax;
mod template;
#[cfg(test)]
mod tests;
mod uri;

pub(crate) use encoder::{JSON_TYPE, get_content_type, is_form_type};
pub(crate) use path::{Path, Segment};
pub(crate) use redact::Redactor;
pub(crate) use resolver::describe_missing_value;
pub(crate) use secret::Blank;
pub use secret::Secrets;
pub(crate) use syntax::{Escape, Syntax, with_length_as_property};
pub(crate) use template::{Template, has_expression, unescape_literal};

use crate::json::{TooLarge, Value};
use crate::{Json, Unreadable, limits};

/// What the paths of expressions start from.
pub(crate) trait Scope {
    /// The value at the start of a path, and how many of its segments that took.
    fn root(&mut self, segments: &[Segment]) -> Result<(Root, usize), Unresolved>;

    /// The secrets that the resolved text will be filled with. A secret base URL decides how what follows is escaped.
    fn secrets(&self) -> Option<&Secrets> {
        None
    }
}

pub(crate) enum Root {
    Stored(Json),
    Made(Value),
}

/// A document that paths start from the top of.
impl Scope for &Value {
    fn root(&mut self, segments: &[Segment]) -> Result<(Root, usize), Unresolved> {
        // Going as far as plain names lead leaves the least to copy.
        let (mut value, mut taken) = (*self, 0);
        while let Some(name) = segments.get(taken).and_then(Segment::name)
            && value.as_object().is_some_and(|object| taken == 0 || object.contains_key(name))
        {
            (value, taken) = (&value[name], taken + 1);
        }
        Ok((Root::Made(value.clone()), taken))
    }
}

impl Root {
    pub fn value(&self) -> &Value {
        match self {
            Self::Stored(json) => json.value(),
            Self::Made(value) => value,
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Unresolved {
    #[error(transparent)]
    TooLarge(#[from] TooLarge),
    #[error(transparent)]
    Unreadable(#[from] Unreadable),
    /// A value cannot be written at its position in an HTTP request.
    #[error("{0}")]
    Rejected(String),
}

/// Stops a resolution before it has built or searched far more than a payload can hold.
struct Budget {
    bytes: usize,
    visits: usize,
}

impl Budget {
    fn new() -> Self {
        Self { bytes: limits::PAYLOAD_BYTES, visits: limits::PAYLOAD_BYTES }
    }

    fn visit(&mut self, count: usize) -> Result<(), TooLarge> {
        self.visits = self.visits.checked_sub(count).ok_or(TooLarge::Work)?;
        Ok(())
    }

    fn spend(&mut self, bytes: usize) -> Result<(), TooLarge> {
        self.bytes = self.bytes.checked_sub(bytes).ok_or(TooLarge::Bytes)?;
        Ok(())
    }

    fn copy(&mut self, value: &Value) -> Result<Value, TooLarge> {
        self.spend(least_size(value)).map(|()| value.clone())
    }
}

/// Never more than the length of the value's JSON text.
fn least_size(value: &Value) -> usize {
    match value {
        Value::String(text) => text.len(),
        Value::Number(number) => number.as_str().len(),
        Value::Array(items) => items.iter().map(|item| least_size(item) + 1).sum(),
        Value::Object(map) => map.iter().map(|(key, item)| key.len() + 4 + least_size(item)).sum(),
        Value::Null | Value::Bool(_) => 4,
    }
}
