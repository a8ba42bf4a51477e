//! Finds what a path means in a value.

use std::borrow::Cow;

use super::path::{Function, Path, Segment};
use super::{Budget, least_size};
use crate::json::{TooLarge, Value, json};

/// What the segments of `path` after the first `skip` select in `start`. `None` is a missing key.
pub(super) fn select<'a>(
    path: &Path,
    skip: usize,
    start: &'a Value,
    budget: &mut Budget,
) -> Result<Option<Cow<'a, Value>>, TooLarge> {
    let mut value = start;
    for (position, segment) in path.segments.iter().enumerate().skip(skip) {
        if !matches!(segment, Segment::Name(_) | Segment::Index(_)) {
            let matches = select_many(&path.segments[position..], value, budget)?;
            matches.iter().try_for_each(|found| budget.visit(least_size(found)))?;
            return close(path.function, Cow::Owned(matches.into_iter().cloned().collect()), budget);
        }
        let Some(found) = child(value, segment) else { return Ok(None) };
        value = found;
    }
    close(path.function, Cow::Borrowed(value), budget)
}

fn select_many<'a>(
    segments: &[Segment],
    start: &'a Value,
    budget: &mut Budget,
) -> Result<Vec<&'a Value>, TooLarge> {
    let mut matches = vec![start];
    let mut is_scanning = false;
    for segment in segments {
        for value in std::mem::take(&mut matches) {
            let before = matches.len();
            match segment {
                Segment::Name(_) | Segment::Index(_) => matches.extend(child(value, segment)),
                Segment::Union(members) => {
                    budget.visit(members.len())?;
                    matches.extend(members.iter().filter_map(|member| child(value, member)));
                }
                Segment::Slice(from, to) => matches.extend(slice(value, *from, *to)),
                Segment::Wildcard => matches.extend(children(value)),
                Segment::Scan => scan(value, &mut matches),
                Segment::Filter(filter) => {
                    // A scan brings a list's elements along itself.
                    let candidates = match value {
                        Value::Array(items) => items.as_slice(),
                        Value::Object(_) => std::slice::from_ref(value),
                        _ => &[],
                    };
                    for candidate in candidates.iter().filter(|_| !(is_scanning && value.is_array())) {
                        matches.extend(filter.holds(candidate, budget)?.then_some(candidate));
                    }
                }
            }
            budget.visit(matches.len() - before + 1)?;
        }
        is_scanning = matches!(segment, Segment::Scan);
    }
    Ok(matches)
}

fn child<'a>(value: &'a Value, segment: &Segment) -> Option<&'a Value> {
    match (value, segment) {
        (Value::Object(map), Segment::Name(name)) => map.get(name),
        (Value::Array(items), Segment::Name(digits)) => items.get(digits.parse::<usize>().ok()?),
        (Value::Array(items), Segment::Index(index)) => {
            items.get(usize::try_from(from_start(*index, items)).ok()?)
        }
        _ => None,
    }
}

fn from_start(index: i64, items: &[Value]) -> i64 {
    if index < 0 { index + items.len() as i64 } else { index }
}

fn slice(value: &Value, from: Option<i64>, to: Option<i64>) -> &[Value] {
    let items = value.as_array().map_or(&[][..], Vec::as_slice);
    let bound = |index| from_start(index, items).clamp(0, items.len() as i64) as usize;
    items.get(from.map_or(0, bound)..to.map_or(items.len(), bound)).unwrap_or_default()
}

fn children(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten().chain(value.as_object().into_iter().flat_map(|map| map.values()))
}

fn scan<'a>(value: &'a Value, found: &mut Vec<&'a Value>) {
    found.push(value);
    children(value).for_each(|child| scan(child, found));
}

pub(super) fn length(value: &Value) -> Option<usize> {
    match value {
        Value::Array(items) => Some(items.len()),
        Value::Object(map) => Some(map.len()),
        Value::String(text) => Some(text.chars().count()),
        _ => None,
    }
}

fn close<'a>(
    function: Option<Function>,
    value: Cow<'a, Value>,
    budget: &mut Budget,
) -> Result<Option<Cow<'a, Value>>, TooLarge> {
    let Some(function) = function else { return Ok(Some(value)) };
    budget.visit(length(&value).unwrap_or(0))?;
    let items = value.as_array().map_or(&[][..], Vec::as_slice);
    let numbers = || items.iter().filter_map(Value::as_f64);
    let sum = || numbers().reduce(|a, b| a + b);
    let by_size = |a: &&Value, b: &&Value| super::filter::order(a, b).unwrap_or(std::cmp::Ordering::Equal);
    let result = match function {
        Function::Length => length(&value).map(Value::from),
        Function::First => items.first().cloned(),
        Function::Last => items.last().cloned(),
        Function::Keys => value.as_object().map(|map| map.keys().cloned().collect()),
        Function::Min => items.iter().filter(|item| item.is_number()).min_by(by_size).cloned(),
        Function::Max => items.iter().filter(|item| item.is_number()).max_by(by_size).cloned(),
        Function::Sum => sum().map(number),
        Function::Average => sum().map(|sum| number(sum / numbers().count() as f64)),
    };
    Ok(result.map(Cow::Owned))
}

fn number(float: f64) -> Value {
    if float as i64 as f64 == float { json!(float as i64) } else { json!(float) }
}
