//! A text in JSON or YAML: what it holds, and the line and column of each value in it.

use std::collections::HashMap;
use std::fmt;

use serde::de::{Deserialize, DeserializeOwned, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;
use serde_saphyr::Spanned;

use crate::json::{self, Value};
use crate::{Error, Location, Step, Violation, limits};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Json,
    Yaml,
}

pub struct Source {
    text: String,
    format: Format,
}

/// A fault, and where in its text it is. Lines and columns count from 1.
#[derive(Debug, Clone)]
pub struct Remark {
    pub line: usize,
    pub column: usize,
    pub location: Location,
    pub message: String,
    /// The text of that line.
    pub excerpt: String,
}

/// The shape of a YAML value, for finding places in it.
struct Outline(Vec<(Step, Spanned<Outline>)>);

impl Source {
    pub fn new(text: &str, format: Format) -> Self {
        Self { text: text.replace("\r\n", "\n").replace('\r', "\n"), format }
    }

    /// Several YAML documents make a list.
    pub fn parse(&self) -> Result<Value, Box<Remark>> {
        let refuse = |place, message| Box::new(self.remark(place, Location::default(), message));
        let without_place = |cause: String| cause.split(" at line ").next().unwrap_or_default().to_owned();
        if self.format == Format::Json {
            return json::parse(self.text.as_bytes()).map_err(|error| {
                let lines = self.text.split_inclusive('\n').take(error.line().saturating_sub(1));
                let offset = lines.map(str::len).sum::<usize>() + error.column().saturating_sub(1);
                refuse(
                    self.place_at(offset),
                    format!("it is not valid JSON: {}", without_place(error.to_string())),
                )
            });
        }
        let mut documents: Vec<Value> = self.yaml().map_err(|error| {
            let place = error.location().map_or((1, 1), line_and_column);
            let cause = error.without_snippet().render_with_formatter(&serde_saphyr::UserMessageFormatter);
            refuse(place, format!("it is not valid YAML: {}", without_place(cause)))
        })?;
        Ok(if documents.len() == 1 { documents.remove(0) } else { documents.into() })
    }

    pub fn is_blank(&self) -> bool {
        self.text.trim().is_empty()
    }

    /// Places each fault of a value that stands at `within`. A missing field is placed at the value around it.
    pub fn remarks(&self, within: &Location, error: Error) -> Vec<Remark> {
        let violations = match error {
            Error::Invalid(violations) => violations,
            other => {
                vec![Violation { location: Location::default(), message: other.to_string(), value: None }]
            }
        };
        let is_needed = self.format == Format::Yaml && !violations.is_empty();
        let documents = if is_needed { self.yaml().unwrap_or_default() } else { Vec::new() };
        let place = |Violation { location, message, .. }| {
            let location = Location([&within.0[..], &location.0[..]].concat());
            let place = match self.format {
                Format::Json => self.place_in_json(&location),
                Format::Yaml => place_in_yaml(&documents, &location.0),
            };
            self.remark(place, location, message)
        };
        let mut remarks: Vec<_> = violations.into_iter().take(limits::VIOLATIONS).map(place).collect();
        remarks.sort_by_key(|remark| (remark.line, remark.column));
        remarks
    }

    fn yaml<T: DeserializeOwned>(&self) -> Result<Vec<T>, serde_saphyr::Error> {
        // YAML 1.1 would read the country `NO` as false, and the postcode `01234` as a number.
        let options = serde_saphyr::options! {
            strict_booleans: true,
            leading_zero_numbers_as_strings: true,
            budget: serde_saphyr::budget! { max_depth: limits::YAML_DEPTH, enforce_alias_anchor_ratio: false },
        };
        serde_saphyr::from_multiple_with_options(&self.text, options)
    }

    fn place_in_json(&self, location: &Location) -> (usize, usize) {
        let mut text = self.text.trim_start();
        for step in &location.0 {
            let inner = match step {
                Step::Index(index) => {
                    serde_json::from_str::<Vec<&RawValue>>(text).ok().and_then(|all| all.get(*index).copied())
                }
                Step::Key(key) => {
                    serde_json::from_str::<HashMap<String, &RawValue>>(text).ok().and_then(|all| {
                        let in_any_case = || all.iter().find(|(name, _)| name.eq_ignore_ascii_case(key));
                        all.get(key).or_else(|| in_any_case().map(|(_, raw)| raw)).copied()
                    })
                }
            };
            let Some(inner) = inner else { break };
            text = inner.get();
        }
        self.place_at(text.as_ptr().addr() - self.text.as_ptr().addr())
    }

    fn place_at(&self, offset: usize) -> (usize, usize) {
        let before = &self.text[..self.text.floor_char_boundary(offset)];
        (before.matches('\n').count() + 1, before.chars().rev().take_while(|c| *c != '\n').count() + 1)
    }

    fn remark(&self, (line, column): (usize, usize), location: Location, message: String) -> Remark {
        let excerpt = self.text.lines().nth(line - 1).unwrap_or_default().to_owned();
        Remark { line, column, location, message, excerpt }
    }
}

fn place_in_yaml(documents: &[Spanned<Outline>], steps: &[Step]) -> (usize, usize) {
    let (mut value, steps) = match (documents, steps) {
        ([only], _) => (only, steps),
        ([_, ..], [Step::Index(index), rest @ ..]) if *index < documents.len() => (&documents[*index], rest),
        _ => return (1, 1),
    };
    for step in steps {
        let is_meant = |candidate: &Step| match (candidate, step) {
            (Step::Key(written), Step::Key(key)) => written.eq_ignore_ascii_case(key),
            _ => candidate == step,
        };
        let Some((_, inner)) = value.value.0.iter().find(|(candidate, _)| is_meant(candidate)) else { break };
        value = inner;
    }
    line_and_column(value.referenced)
}

fn line_and_column(place: serde_saphyr::Location) -> (usize, usize) {
    (place.line().max(1) as usize, place.column().max(1) as usize)
}

impl<'de> Deserialize<'de> for Outline {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self(Vec::new()))
    }
}

macro_rules! leaves {
    ($($visit:ident($($scalar:ty)?)),*) => { $(fn $visit<E>(self $(, _: $scalar)?) -> Result<Self, E> { Ok(self) })* };
}

impl<'de> Visitor<'de> for Outline {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    leaves!(
        visit_unit(),
        visit_none(),
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_f64(f64),
        visit_str(&str)
    );

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut list: A) -> Result<Self, A::Error> {
        while let Some(item) = list.next_element()? {
            self.0.push((self.0.len().into(), item));
        }
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((key, item)) = map.next_entry::<String, _>()? {
            self.0.push((key.as_str().into(), item));
        }
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::json::json;

    #[test]
    fn yaml_keeps_text_that_looks_like_something_else() {
        let text = "a: [NO, on, 01234, 09:00, 2027-01-04, '1', 1, 1.5, true, ~]\r\ntrue: &x {1: b}\rc: *x";
        let list = json!(["NO", "on", "01234", "09:00", "2027-01-04", "1", 1, 1.5, true, null]);
        let expected = json!({ "a": list, "true": { "1": "b" }, "c": { "1": "b" } });
        assert_eq!(Source::new(text, Format::Yaml).parse().unwrap(), expected);
    }

    #[test]
    fn a_fault_is_placed_in_the_right_yaml_document() {
        let source = Source::new("a: 1\n---\nlist:\n  - 1\n  - É: {Key: x}\n", Format::Yaml);
        let within = Location::default().join(1).join("list").join(1).join("É");
        let remark = &source.remarks(&within, Error::invalid("key", "wrong"))[0];
        assert_eq!((remark.line, remark.column, &*remark.excerpt), (5, 14, "  - É: {Key: x}"));
    }
}
