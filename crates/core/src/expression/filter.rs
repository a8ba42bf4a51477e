//! Filters in paths: `[?(@.price > 10 && @.tag in ['a', 'b'])]`.

use std::borrow::Cow;
use std::cmp::Ordering;

use regex_lite::{Regex, RegexBuilder};

use super::path::{Path, Reader};
use super::select::{length, select};
use super::{Budget, least_size};
use crate::json::{self, TooLarge, Value};

/// A pattern's work is its compiled size times the length of the text.
const MAX_PATTERN_BYTES: usize = 16 << 10;

#[derive(Debug, Clone)]
pub(crate) enum Filter {
    Any(Vec<Filter>),
    All(Vec<Filter>),
    Not(Box<Filter>),
    Exists(Operand),
    Matches(Operand, Regex),
    Compare(Operand, Test, Operand),
}

#[derive(Debug, Clone)]
pub(crate) enum Operand {
    /// From `@`, the element under test.
    Path(Path),
    Literal(Value),
}

type Test = fn(&Value, &Value) -> bool;

const TESTS: [(&str, Test); 11] = [
    ("==", equal),
    ("!=", |a, b| !equal(a, b)),
    ("<=", |a, b| order(a, b).is_some_and(Ordering::is_le)),
    (">=", |a, b| order(a, b).is_some_and(Ordering::is_ge)),
    ("<", |a, b| order(a, b).is_some_and(Ordering::is_lt)),
    (">", |a, b| order(a, b).is_some_and(Ordering::is_gt)),
    ("in", |a, b| has(b, a)),
    ("nin", |a, b| !has(b, a)),
    ("contains", |a, b| has(a, b) || a.as_str().zip(b.as_str()).is_some_and(|(a, b)| a.contains(b))),
    ("size", |a, b| length(a).is_some_and(|size| b.as_u64() == Some(size as u64))),
    ("empty", |a, b| length(a).is_some_and(|size| b.as_bool() == Some(size == 0))),
];

impl Filter {
    pub(super) fn read(reader: &mut Reader<'_>) -> Result<Self, String> {
        separated(reader, "||", |reader| separated(reader, "&&", Self::read_term).map(Self::All))
            .map(Self::Any)
    }

    fn read_term(reader: &mut Reader<'_>) -> Result<Self, String> {
        if reader.eat("!") {
            return reader.nested(Self::read_term).map(|inner| Self::Not(inner.into()));
        }
        if reader.eat("(") {
            let inner = reader.nested(Self::read)?;
            return reader.expect(")").map(|()| inner);
        }
        let left = Operand::read(reader)?;
        if reader.eat("=~") {
            return Ok(Self::Matches(left, read_pattern(reader)?));
        }
        match TESTS.into_iter().find(|(name, _)| reader.eat(name)) {
            Some((_, test)) => Ok(Self::Compare(left, test, Operand::read(reader)?)),
            None => Ok(Self::Exists(left)),
        }
    }

    pub(super) fn holds(&self, element: &Value, budget: &mut Budget) -> Result<bool, TooLarge> {
        budget.visit(1)?;
        Ok(match self {
            Self::Any(filters) | Self::All(filters) => {
                let decisive = matches!(self, Self::Any(_));
                for filter in filters {
                    if filter.holds(element, budget)? == decisive {
                        return Ok(decisive);
                    }
                }
                !decisive
            }
            Self::Not(filter) => !filter.holds(element, budget)?,
            Self::Exists(operand) => operand.find(element, budget)?.is_some(),
            Self::Matches(operand, pattern) => {
                operand.find(element, budget)?.is_some_and(|value| pattern.is_match(&json::to_text(&value)))
            }
            Self::Compare(left, test, right) => {
                let (left, right) = (left.find(element, budget)?, right.find(element, budget)?);
                test(&left.unwrap_or_default(), &right.unwrap_or_default())
            }
        })
    }
}

impl Operand {
    fn read(reader: &mut Reader<'_>) -> Result<Self, String> {
        if reader.eat("@") {
            reader.path().map(Self::Path)
        } else if reader.eat("[") {
            let items = separated(reader, ",", read_scalar)?;
            reader.expect("]").map(|()| Self::Literal(items.into()))
        } else {
            read_scalar(reader).map(Self::Literal)
        }
    }

    fn find<'a>(
        &'a self,
        element: &'a Value,
        budget: &mut Budget,
    ) -> Result<Option<Cow<'a, Value>>, TooLarge> {
        let found = match self {
            Self::Path(path) => select(path, 0, element, budget)?,
            Self::Literal(value) => Some(Cow::Borrowed(value)),
        };
        budget.visit(found.as_deref().map_or(0, least_size) / 8).map(|()| found)
    }
}

fn separated<T>(
    reader: &mut Reader<'_>,
    separator: &str,
    read: fn(&mut Reader<'_>) -> Result<T, String>,
) -> Result<Vec<T>, String> {
    let mut items = vec![read(reader)?];
    while reader.eat(separator) {
        items.push(read(reader)?);
    }
    Ok(items)
}

fn read_scalar(reader: &mut Reader<'_>) -> Result<Value, String> {
    if let Some(text) = reader.quoted()? {
        return Ok(text.into());
    }
    let refusal = reader.expected("`@`, a number or quoted text");
    reader.rest = reader.rest.trim_start();
    reader.take_while(|c| c.is_ascii_alphanumeric() || "+-.".contains(c)).parse().map_err(|_| refusal)
}

fn read_pattern(reader: &mut Reader<'_>) -> Result<Regex, String> {
    reader.expect("/")?;
    let mut is_escaped = false;
    let pattern = reader.take_while(|c| {
        std::mem::replace(&mut is_escaped, false) || {
            is_escaped = c == '\\';
            c != '/'
        }
    });
    reader.expect("/")?;
    let flags = reader.take_while(|c| c.is_ascii_alphabetic());
    // As in Java, the pattern must match the whole text.
    RegexBuilder::new(&format!("^(?{flags}:{pattern})$"))
        .size_limit(MAX_PATTERN_BYTES)
        .build()
        .map_err(|error| format!("the pattern is not usable: {error}"))
}

pub(super) fn order(a: &Value, b: &Value) -> Option<Ordering> {
    match (a, b) {
        (Value::String(a), Value::String(b)) => Some(a.cmp(b)),
        (Value::Number(a), Value::Number(b)) => match a.as_i128().zip(b.as_i128()) {
            Some((a, b)) => Some(a.cmp(&b)),
            None => a.as_f64()?.partial_cmp(&b.as_f64()?),
        },
        _ => None,
    }
}

fn equal(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::Number(number), Value::String(text)) | (Value::String(text), Value::Number(number)) => {
            number.as_str() == text
        }
        _ => order(a, b).map_or_else(|| a == b, Ordering::is_eq),
    }
}

fn has(list: &Value, wanted: &Value) -> bool {
    list.as_array().is_some_and(|items| items.iter().any(|item| equal(item, wanted)))
}
