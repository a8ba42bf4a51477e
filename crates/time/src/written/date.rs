//! The date part: numeric with the year first, ISO 8601's basic and week forms, or with an English month name.

use jiff::civil::{Date, ISOWeekDate, Weekday};
use jiff::fmt::strtime::BrokenDownTime;

use super::parse_small_number;
use super::time::starts_with_time;
use crate::cursor::Cursor;

pub(super) const EXAMPLE: &str =
    "write the year first, such as `2027-03-04`, `2027-03-04 09:30` or `2027-03-04T09:30:00Z`";

/// Common abbreviations that are longer than the three letters that `strptime` knows.
const LONG_ABBREVIATIONS: [&str; 5] = ["sept", "tues", "weds", "thur", "thurs"];

/// What precedes the time.
pub(super) enum DateStart {
    Complete(Date),
    /// A time is next, and the year must come after it.
    WithoutYear {
        month: i8,
        day: i8,
    },
}

pub(super) fn read_date(cursor: &mut Cursor<'_>) -> Result<DateStart, String> {
    if let Some(month) = read_month(cursor) {
        skip_separator(cursor);
        let day = read_day_number(cursor)?;
        return read_year(month, day, cursor);
    }
    let start = *cursor;
    let first_number = cursor.digits();
    if first_number.is_empty() {
        return Err(format!("it is not a date; {EXAMPLE}"));
    }
    let mut ahead = *cursor;
    skip_ordinal_suffix(&mut ahead);
    skip_separator(&mut ahead);
    ahead.eat("of ");
    if let Some(month) = read_month(&mut ahead) {
        *cursor = ahead;
        if let Some(day) = parse_small_number(first_number) {
            return read_year(month, day, cursor);
        }
        skip_separator(cursor);
        return build_date(first_number, month, read_day_number(cursor)?).map(DateStart::Complete);
    }
    let mut ahead = *cursor;
    ahead.eat("-");
    if first_number.len() == 4 && ahead.eat("W") && ahead.at_digit() {
        *cursor = start;
        return read_week_date(cursor).map(DateStart::Complete);
    }
    read_numeric_date(first_number, cursor).map(DateStart::Complete)
}

/// Reads the rest of `2027-08-19` or `20270819T…`, after `first_number`.
fn read_numeric_date(first_number: &str, cursor: &mut Cursor<'_>) -> Result<Date, String> {
    if cursor.is_done() {
        return Err(format!("a bare number is ambiguous; {EXAMPLE}"));
    }
    let (year, month, day) = if first_number.len() == 8 && !cursor.rest.starts_with('.') {
        (&first_number[..4], &first_number[4..6], &first_number[6..])
    } else if let Some(separator) = ["-", "/", "."].into_iter().find(|separator| cursor.eat(separator)) {
        (first_number, cursor.digits(), if cursor.eat(separator) { cursor.digits() } else { "" })
    } else {
        (first_number, "", "")
    };
    match (year.len(), parse_small_number(month), parse_small_number(day)) {
        (_, Some(month), Some(day)) => build_date(year, month, day),
        (1 | 2, Some(_), None) if day.len() == 4 => {
            Err(format!("day-first and month-first dates look alike; {EXAMPLE}"))
        }
        (4, Some(_), None) if day.is_empty() => Err(format!("it has no day of the month; {EXAMPLE}")),
        _ => Err(format!("it is not a date; {EXAMPLE}")),
    }
}

fn read_week_date(cursor: &mut Cursor<'_>) -> Result<Date, String> {
    let text = cursor.take_while(|c| c.is_ascii_digit() || matches!(c, '-' | 'W' | 'w'));
    let week_date = text.parse::<ISOWeekDate>();
    week_date
        .map(ISOWeekDate::date)
        .map_err(|_| "there is no such week date; write one such as `2027-W33-4`".into())
}

fn read_day_number(cursor: &mut Cursor<'_>) -> Result<i8, String> {
    let day = parse_small_number(cursor.digits());
    skip_ordinal_suffix(cursor);
    day.ok_or_else(|| format!("it has no day of the month; {EXAMPLE}"))
}

fn read_year(month: i8, day: i8, cursor: &mut Cursor<'_>) -> Result<DateStart, String> {
    skip_separator(cursor);
    cursor.eat("at ");
    if starts_with_time(*cursor) {
        return Ok(DateStart::WithoutYear { month, day });
    }
    build_date(cursor.digits(), month, day).map(DateStart::Complete)
}

pub(super) fn build_date(year_digits: &str, month: i8, day: i8) -> Result<Date, String> {
    let year = match year_digits.len() {
        0 => return Err(format!("it has no year; {EXAMPLE}")),
        1 | 2 => return Err(format!("a two-digit year is ambiguous; {EXAMPLE}")),
        4 => year_digits.parse().unwrap_or_default(),
        _ => return Err(format!("a year has four digits; {EXAMPLE}")),
    };
    let first = Date::new(year, month, 1).map_err(|_| {
        format!("there is no month {month}; write the year, the month from 01 to 12, then the day")
    })?;
    Date::new(year, month, day).map_err(|_| {
        format!("there is no such day; {} runs from 01 to {}", first.strftime("%B %Y"), first.days_in_month())
    })
}

/// Reads a weekday's name with the punctuation around it, if one is next.
pub(super) fn read_weekday(cursor: &mut Cursor<'_>) -> Option<Weekday> {
    let mut ahead = *cursor;
    ahead.eat(",");
    ahead.skip_space();
    let is_parenthesized = ahead.eat("(");
    let weekday = read_name(&mut ahead, ["%a", "%A"])?.weekday()?;
    if is_parenthesized && !ahead.eat(")") {
        return None;
    }
    ahead.eat(",");
    ahead.skip_space();
    ahead.eat("the ");
    *cursor = ahead;
    Some(weekday)
}

pub(super) fn check_weekday(date: Date, weekday: Option<Weekday>) -> Result<(), String> {
    match weekday.filter(|weekday| *weekday != date.weekday()) {
        Some(weekday) => Err(format!(
            "{date} is a {}, not a {weekday:?}; correct the weekday or the date",
            date.strftime("%A")
        )),
        None => Ok(()),
    }
}

/// Whether the name of a month or of a weekday is next.
pub(super) fn starts_with_name(mut cursor: Cursor<'_>) -> bool {
    read_month(&mut cursor).is_some() || read_weekday(&mut cursor).is_some()
}

fn read_month(cursor: &mut Cursor<'_>) -> Option<i8> {
    read_name(cursor, ["%b", "%B"])?.month()
}

/// Reads a word that matches one of the `strptime` `formats`, and the full stop of an abbreviation.
fn read_name(cursor: &mut Cursor<'_>, formats: [&str; 2]) -> Option<BrokenDownTime> {
    let mut ahead = *cursor;
    let word = Some(ahead.letters()).filter(|word| word.len() >= 3)?;
    let is_long_abbreviation = LONG_ABBREVIATIONS.iter().any(|name| name.eq_ignore_ascii_case(word));
    let word = if is_long_abbreviation { &word[..3] } else { word };
    let parsed = formats.into_iter().find_map(|format| BrokenDownTime::parse(format, word).ok())?;
    ahead.eat(".");
    *cursor = ahead;
    Some(parsed)
}

fn skip_ordinal_suffix(cursor: &mut Cursor<'_>) {
    _ = ["st", "nd", "rd", "th"].into_iter().any(|suffix| cursor.eat(suffix));
}

fn skip_separator(cursor: &mut Cursor<'_>) {
    _ = ["-", "/", ".", ","].into_iter().any(|separator| cursor.eat(separator));
    cursor.skip_space();
}
