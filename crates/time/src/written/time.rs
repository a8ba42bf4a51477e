//! The time of day: `14:05`, `14:05:00.250`, `2:05 p.m.`, `3pm`, `noon`, and ISO 8601's `140500`.

use jiff::civil::Time;

use super::parse_small_number;
use crate::cursor::Cursor;
use crate::{Refusal, Subject, excerpt};

/// Parses a time of day with nothing after it.
pub fn parse_time_of_day(text: &str) -> Result<Time, Refusal> {
    let mut cursor = Cursor::new(text);
    match read_time(&mut cursor) {
        Ok(time) if cursor.is_done() => Ok(time),
        Ok(_) => Err(Subject::TimeOfDay.refuse(text, "write only the time, such as `09:30`")),
        Err(cause) => Err(Subject::TimeOfDay.refuse(text, cause)),
    }
}

/// Whether the next token can only be a time of day.
pub(super) fn starts_with_time(mut cursor: Cursor<'_>) -> bool {
    let hour = parse_small_number(cursor.digits());
    cursor.eat_word("noon") || (hour.is_some() && (cursor.eat(":") || read_meridiem(&mut cursor).is_some()))
}

pub(super) fn read_time(cursor: &mut Cursor<'_>) -> Result<Time, String> {
    let start = *cursor;
    let malformed =
        || format!("`{}` is not a time of day; write `09:30`, `09:30:15` or `3pm`", excerpt(start.rest));
    if cursor.eat_word("noon") || cursor.eat_word("12 noon") {
        return build_time(12, 0, 0, 0);
    }
    let read_two_digits = |cursor: &mut Cursor<'_>| {
        Some(cursor.digits())
            .filter(|digits| digits.len() == 2)
            .and_then(parse_small_number)
            .ok_or_else(malformed)
    };
    let hour = parse_small_number(cursor.digits()).ok_or_else(malformed)?;
    let has_colon = cursor.eat(":");
    let minute = if has_colon || cursor.eat(".") { read_two_digits(cursor)? } else { 0 };
    let (mut second, mut nanosecond) = (0, 0);
    if has_colon && cursor.eat(":") {
        second = read_two_digits(cursor)?;
        nanosecond = read_fraction(cursor);
    }
    let hour = match read_meridiem(cursor) {
        // `14:05 PM` and `00:30 AM` are redundant, but not ambiguous.
        Some(first_hour) if has_colon && (first_hour..first_hour + 12).contains(&hour) => hour,
        Some(_) if !(1..=12).contains(&hour) => {
            return Err("with AM or PM the hour runs from 1 to 12; write `09:30 PM` or `21:30`".to_owned());
        }
        Some(first_hour) => hour % 12 + first_hour,
        None if has_colon => hour,
        None => return Err(malformed()),
    };
    build_time(hour, minute, second, nanosecond)
}

/// Reads ISO 8601's basic form, which follows a `T`. `None` means that the text is not in that form.
pub(super) fn read_compact_time(cursor: &mut Cursor<'_>) -> Option<Result<Time, String>> {
    let mut ahead = *cursor;
    let digits = ahead.digits();
    // `T14-05` is more often a file name's 14:05 than an hour with an offset.
    let is_hour_only = digits.len() == 2 && (ahead.is_done() || ahead.rest.starts_with(['Z', 'z', '+']));
    if !is_hour_only && !matches!(digits.len(), 4 | 6) {
        return None;
    }
    let [hour, minute, second] =
        [0, 2, 4].map(|index| digits.get(index..index + 2).and_then(parse_small_number).unwrap_or(0));
    let nanosecond = if digits.len() == 6 { read_fraction(&mut ahead) } else { 0 };
    *cursor = ahead;
    Some(build_time(hour, minute, second, nanosecond))
}

/// Reads AM or PM, and returns the first hour of that half of the day.
fn read_meridiem(cursor: &mut Cursor<'_>) -> Option<i8> {
    let mut ahead = *cursor;
    ahead.skip_space();
    let (_, first_hour) = [("a", 0), ("p", 12)].into_iter().find(|(letter, _)| ahead.eat(letter))?;
    [".m.", ". m.", ".m", "m"].into_iter().find(|ending| ahead.eat_word(ending))?;
    *cursor = ahead;
    Some(first_hour)
}

/// Reads an optional fraction of a second, in nanoseconds. Digits past the ninth still count towards rounding up.
fn read_fraction(cursor: &mut Cursor<'_>) -> i32 {
    let mut ahead = *cursor;
    if !((ahead.eat(".") || ahead.eat(",")) && ahead.at_digit()) {
        return 0;
    }
    let digits = ahead.digits();
    *cursor = ahead;
    let (kept, finer) = digits.split_at(digits.len().min(9));
    let nanosecond = kept.parse::<i32>().unwrap_or_default() * 10_i32.pow(9 - kept.len() as u32);
    nanosecond | i32::from(finer.bytes().any(|digit| digit != b'0'))
}

fn build_time(hour: i8, minute: i8, second: i8, nanosecond: i32) -> Result<Time, String> {
    Time::new(hour, minute, second, nanosecond)
        .map_err(|_| "there is no such time; a day runs from `00:00` to `23:59:59`".to_owned())
}
