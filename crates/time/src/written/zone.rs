//! The zone part: an offset, a name, or both.

use std::ops::RangeInclusive;

use jiff::tz::Offset;

use super::parse_small_number;
use crate::cursor::Cursor;

/// The offsets that civil time uses, in minutes east of UTC.
const OFFSET_MINUTES: RangeInclusive<i32> = -12 * 60..=14 * 60;

/// The text that follows a date and its time.
pub(crate) enum ZoneSuffix<'a> {
    Offset(Offset),
    Name(&'a str),
    /// `+0200 CEST` from Go, `+02:00[Europe/Madrid]` from Java, or `GMT+0200 (…)` from JavaScript and mail.
    Both {
        offset: Offset,
        name: &'a str,
        /// Whether `name` is in parentheses, where RFC 2822 allows any text and JavaScript uses the locale's language.
        is_comment: bool,
    },
}

impl<'a> ZoneSuffix<'a> {
    pub fn parse(text: &'a str) -> Result<Self, String> {
        let text = strip_monotonic_reading(text).trim_end_matches("[u-ca=iso8601]");
        let bracketed = text.strip_suffix(']').and_then(|text| text.split_once('['));
        let parenthesized = text.strip_suffix(')').and_then(|text| text.split_once('('));
        let whole = parse_offset(text);
        let (first, second) = match (bracketed.or(parenthesized), &whole) {
            (Some((first, second)), _) => (first.trim_end(), second.trim_start_matches('!')),
            (None, Ok(Some(offset))) => return Ok(Self::Offset(*offset)),
            (None, _) => text.split_once(' ').unwrap_or((text, "")),
        };
        if first.is_empty() {
            return Ok(parse_offset(second)?.map_or(Self::Name(second), Self::Offset));
        }
        match (parse_offset(first)?, parse_offset(second)?) {
            (Some(offset), _) => Ok(Self::Both { offset, name: second, is_comment: parenthesized.is_some() }),
            (None, Some(offset)) => Ok(Self::Both { offset, name: first, is_comment: false }),
            (None, None) => whole.map(|_| Self::Name(text)),
        }
    }
}

/// Removes the ` m=+0.000012` that Go appends to a time from `time.Now()`.
fn strip_monotonic_reading(text: &str) -> &str {
    let is_reading = |reading: &str| reading.starts_with(['+', '-']) && reading.parse::<f64>().is_ok();
    text.rsplit_once(" m=").filter(|(_, reading)| is_reading(reading)).map_or(text, |(zone, _)| zone)
}

/// Parses `Z`, `UTC`, `GMT+4`, `+0400` or `+04:00`. `None` means that the text is no offset at all.
pub(crate) fn parse_offset(text: &str) -> Result<Option<Offset>, String> {
    let mut cursor = Cursor::new(text);
    if ["UTC", "UT", "GMT", "Z"].iter().any(|name| cursor.eat(name)) && cursor.is_done() {
        return Ok(Some(Offset::UTC));
    }
    cursor.skip_space();
    let Some((_, sign)) = [("+", 1), ("-", -1), ("−", -1)].into_iter().find(|(sign, _)| cursor.eat(sign))
    else {
        return Ok(None);
    };
    let digits = cursor.digits();
    let (hours, minutes) = match digits.len() {
        3 | 4 => digits.split_at(digits.len() - 2),
        _ if cursor.eat(":") => (digits, cursor.digits()),
        _ => (digits, "00"),
    };
    let total_minutes = match (parse_small_number(hours), parse_small_number(minutes)) {
        (Some(hour), Some(minute @ 0..60)) if minutes.len() == 2 && cursor.is_done() => {
            Some(sign * (i32::from(hour) * 60 + i32::from(minute)))
        }
        _ => None,
    };
    let total_minutes = total_minutes
        .filter(|minutes| OFFSET_MINUTES.contains(minutes))
        .ok_or("there is no such offset; write one from `-12:00` to `+14:00`, and nothing after it")?;
    Ok(Offset::from_seconds(total_minutes * 60).ok())
}
