//! The grammar of dates and times, before any zone gives them a meaning.
//!
//! jiff's parsers of whole timestamps are not used, because they guess where this grammar must refuse: its RFC 2822
//! parser reads an unknown zone as UTC and accepts two-digit years, and its ISO 8601 parser clamps second 60.

mod date;
mod time;
mod zone;

use std::borrow::Cow;

use jiff::civil::{Date, Time};

use self::date::{DateStart, EXAMPLE, build_date, check_weekday, read_date, read_weekday, starts_with_name};
pub use self::time::parse_time_of_day;
use self::time::{read_compact_time, read_time, starts_with_time};
pub(crate) use self::zone::{ZoneSuffix, parse_offset};
use crate::cursor::Cursor;
use crate::{Refusal, Subject, excerpt};

/// Maximum number of words after the time. It bounds the work done on a huge text.
const MAX_ZONE_WORDS: usize = 12;

/// The hyphen, the non-breaking hyphen, the figure dash and the en dash.
const UNICODE_HYPHENS: [char; 4] = ['\u{2010}', '\u{2011}', '\u{2012}', '\u{2013}'];

/// A date as it was written.
pub(crate) struct Written {
    pub date: Date,
    pub time: Option<Time>,
    /// Whether a `T` joined the date and the time, as programs write them.
    pub has_t: bool,
    /// Whatever followed, with its spaces tidied.
    pub zone: Option<String>,
}

impl Written {
    pub fn parse(text: &str) -> Result<Self, String> {
        // Word processors replace hyphens with these.
        let text =
            if text.is_ascii() { Cow::Borrowed(text) } else { text.replace(UNICODE_HYPHENS, "-").into() };
        let mut cursor = Cursor::new(&text);
        if starts_with_time(cursor) {
            return Self::parse_time_first(cursor);
        }
        let weekday = read_weekday(&mut cursor);
        let written = match read_date(&mut cursor)? {
            DateStart::Complete(date) => Self::parse_after_date(date, cursor)?,
            DateStart::WithoutYear { month, day } => Self::parse_year_last(month, day, cursor)?,
        };
        check_weekday(written.date, weekday).map(|()| written)
    }

    /// Parses the optional time and zone that follow `date`.
    fn parse_after_date(date: Date, mut cursor: Cursor<'_>) -> Result<Self, String> {
        let mut ahead = cursor;
        let has_t = ahead.eat("T") && ahead.at_digit();
        let time = if has_t {
            cursor = ahead;
            Some(read_compact_time(&mut cursor).unwrap_or_else(|| read_time(&mut cursor))?)
        } else {
            check_weekday(date, read_weekday(&mut cursor))?;
            read_separated_time(date, &mut cursor)?
        };
        Ok(Self { date, time, has_t, zone: join_zone_words(&split_words(cursor)?) })
    }

    /// Parses the end of `Thu Aug 19 14:05:00 UTC 2027`, as `date`, C's `asctime` and Java print it.
    fn parse_year_last(month: i8, day: i8, mut cursor: Cursor<'_>) -> Result<Self, String> {
        let time = read_time(&mut cursor)?;
        let mut words = split_words(cursor)?;
        let is_year = |word: &&str| word.len() == 4 && word.bytes().all(|byte| byte.is_ascii_digit());
        let index = words.iter().position(is_year).ok_or_else(|| format!("it has no year; {EXAMPLE}"))?;
        let date = build_date(words.remove(index), month, day)?;
        Ok(Self { date, time: Some(time), has_t: false, zone: join_zone_words(&words) })
    }

    /// Parses `3pm CT on August 19, 2027`. The zone may come before or after the date.
    fn parse_time_first(mut cursor: Cursor<'_>) -> Result<Self, String> {
        let time = read_time(&mut cursor)?;
        let words = split_words(cursor)?;
        let starts_date = |word: &&str| Cursor::new(word).at_digit() || starts_with_name(Cursor::new(word));
        let date_index = words
            .iter()
            .position(starts_date)
            .ok_or_else(|| format!("it has a time but no date; {EXAMPLE}"))?;
        let date_text = words[date_index..].join(" ");
        let mut cursor = Cursor::new(&date_text);
        let date = read_day(&mut cursor)?;
        let leading_words = words[..date_index].iter().map(|word| word.trim_end_matches(','));
        let zone_words: Vec<_> = leading_words
            .filter(|word| !word.is_empty() && !word.eq_ignore_ascii_case("on"))
            .chain(split_words(cursor)?)
            .collect();
        Ok(Self { date, time: Some(time), has_t: false, zone: join_zone_words(&zone_words) })
    }
}

/// Parses a single day, with no time, zone or other text after it.
pub fn parse_day(text: &str) -> Result<Date, Refusal> {
    let mut cursor = Cursor::new(text);
    let date = read_day(&mut cursor).map_err(|cause| Subject::Date.refuse(text, cause))?;
    if cursor.is_done() {
        return Ok(date);
    }
    let trailing_text = excerpt(cursor.rest.trim_start());
    Err(Subject::Date.refuse(
        text,
        format!("`{trailing_text}` follows the day; write one day alone in each entry, such as `{date}`"),
    ))
}

/// Whether `text` is an attempt at a date rather than at a duration. It selects the error to report.
pub fn resembles_date(text: &str) -> bool {
    let mut cursor = Cursor::new(text);
    let is_time_of_day = parse_time_of_day(text).is_ok() && crate::parse_duration(text).is_err();
    let numeric_prefix = cursor.take_while(|c| c.is_ascii_digit() || "-/.".contains(c));
    is_time_of_day
        || Written::parse(text).is_ok()
        || numeric_prefix.matches(['-', '/', '.']).count() >= 2
        || (numeric_prefix.len() >= 5 && (cursor.eat("T") || cursor.eat("W")) && cursor.at_digit())
        || text.split(|c: char| !c.is_alphabetic()).take(64).any(|word| starts_with_name(Cursor::new(word)))
}

/// Reads a complete date, and checks the weekday that precedes or follows it.
fn read_day(cursor: &mut Cursor<'_>) -> Result<Date, String> {
    let weekday = read_weekday(cursor);
    let DateStart::Complete(date) = read_date(cursor)? else {
        return Err(format!("no year follows the day; {EXAMPLE}"));
    };
    check_weekday(date, weekday)?;
    check_weekday(date, read_weekday(cursor)).map(|()| date)
}

/// Reads the time that follows a date and a separator other than `T`, if there is one.
fn read_separated_time(date: Date, cursor: &mut Cursor<'_>) -> Result<Option<Time>, String> {
    let mut ahead = *cursor;
    if ahead.eat("-") && ahead.at_digit() {
        return Err(format!(
            "`{}` after the day could be a time or an offset; put a space before a time, as in `{date} 14:05`",
            excerpt(cursor.rest)
        ));
    }
    let mut ahead = *cursor;
    ahead.eat(",");
    ahead.skip_space();
    _ = ["at", "@", "_", ":", "- "].into_iter().any(|separator| ahead.eat(separator));
    ahead.skip_space();
    if ahead.eat_word("midnight") {
        return Err(
            "midnight could be the start or the end of that day; write `00:00` on the day that starts"
                .to_owned(),
        );
    }
    if !ahead.at_digit() && !starts_with_time(ahead) {
        return Ok(None);
    }
    *cursor = ahead;
    read_time(cursor).map(Some)
}

fn split_words(cursor: Cursor<'_>) -> Result<Vec<&str>, String> {
    let words: Vec<&str> = cursor.rest.split_whitespace().take(MAX_ZONE_WORDS + 1).collect();
    if words.len() > MAX_ZONE_WORDS {
        return Err(format!("`{}` is not a time zone; remove it", excerpt(cursor.rest.trim_start())));
    }
    Ok(words)
}

fn join_zone_words(words: &[&str]) -> Option<String> {
    let text = words.join(" ");
    (!text.is_empty()).then(|| text.strip_prefix(", ").unwrap_or(&text).to_owned())
}

/// Parses a number of one or two digits.
fn parse_small_number(digits: &str) -> Option<i8> {
    if digits.len() <= 2 { digits.parse().ok() } else { None }
}
