//! The grammar of durations: `2h30m`, `2 hours and 30 minutes`, `PT2H30M`, `02:30:00`.

use std::time::Duration;

use crate::cursor::Cursor;
use crate::{Refusal, Subject, excerpt};

/// A day in a duration is always 24 hours.
pub const DAY: Duration = Duration::from_secs(86_400);

/// The longest duration: 36,500 days.
pub const MAX_DURATION: Duration = Duration::from_secs(36_500 * 86_400);

struct Unit {
    ms: u128,
    /// The short name first and the plural last.
    names: &'static [&'static str],
}

/// In the order in which parts are written.
const UNITS: [Unit; 6] = [
    Unit { ms: 604_800_000, names: &["w", "week", "weeks"] },
    Unit { ms: 86_400_000, names: &["d", "day", "days"] },
    Unit { ms: 3_600_000, names: &["h", "hr", "hrs", "hour", "hours"] },
    Unit { ms: 60_000, names: &["m", "min", "mins", "minute", "minutes"] },
    Unit { ms: 1_000, names: &["s", "sec", "secs", "second", "seconds"] },
    Unit { ms: 1, names: &["ms", "millisecond", "milliseconds"] },
];
const HOURS: usize = 2;
const CALENDAR_UNITS: [&str; 9] = ["mo", "mos", "month", "months", "y", "yr", "yrs", "year", "years"];

const EXAMPLE: &str = "write a number and a unit, such as `30 minutes` or `2h30m`";
const VARIES: &str =
    "months and years vary in length; find the date with ADJUST_DATE and wait `until` it, or write days";

/// An amount of one unit.
struct Part {
    unit: usize,
    ms: u128,
}

/// Reads a duration, rounded up to the millisecond.
///
/// ```
/// # use fermata_time::parse_duration;
/// assert_eq!(parse_duration("1 hour and 30 minutes"), parse_duration("PT1.5H"));
/// ```
pub fn parse_duration(text: &str) -> Result<Duration, Refusal> {
    parts_of(text).and_then(|parts| total(&parts)).map_err(|cause| Subject::Duration.refuse(text, cause))
}

/// Reads a duration that bounds what a workspace keeps or allows. Unlike a wait's, it refuses the unit `M`, which many
/// tools read as months: taking that for minutes would delete data or fail runs.
pub fn parse_limit(text: &str) -> Result<Duration, Refusal> {
    let duration = parse_duration(text)?;
    let is_iso = text.trim_start().starts_with(['P', 'p']);
    if !is_iso && text.split(|c: char| !c.is_alphabetic()).any(|unit| unit == "M") {
        let cause = "`M` is ambiguous; write days for months, such as `180d`, or `min` for minutes";
        return Err(Subject::Duration.refuse(text, cause.to_owned()));
    }
    Ok(duration)
}

/// Like [`parse_limit`], and refuses zero, which many tools read as "for ever".
pub fn parse_retention(text: &str) -> Result<Duration, Refusal> {
    let duration = parse_limit(text)?;
    if duration.is_zero() {
        let cause =
            "zero is ambiguous, since it may mean for ever or not at all; write a longer time, such as `90d`";
        return Err(Subject::Duration.refuse(text, cause.to_owned()));
    }
    Ok(duration)
}

/// On a business calendar a day is not a number of hours, so the two are kept apart.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct BusinessDuration {
    pub days: u64,
    pub rest: Duration,
}

pub fn parse_business_duration(text: &str) -> Result<BusinessDuration, Refusal> {
    let read = |parts: Vec<Part>| {
        let whole = total(&parts)?;
        let [weeks, days] = [0, 1].map(|unit| parts.iter().find(|it| it.unit == unit).map_or(0, |it| it.ms));
        if weeks > 0 || days % DAY.as_millis() > 0 {
            return Err("a business calendar has no weeks or fractions of days; write whole days and hours"
                .to_owned());
        }
        let days = (days / DAY.as_millis()) as u32;
        Ok(BusinessDuration { days: days.into(), rest: whole - DAY * days })
    };
    parts_of(text).and_then(read).map_err(|cause| Subject::Duration.refuse(text, cause))
}

fn parts_of(text: &str) -> Result<Vec<Part>, String> {
    let mut cursor = Cursor::new(text);
    let is_iso = cursor.eat("PT") || (cursor.eat("P") && cursor.at_digit());
    let cursor = Cursor::new(text);
    if is_iso { iso_parts(cursor) } else { spoken_parts(cursor) }
}

/// Writes a duration in the form that [`parse_duration`] reads: `2d 3h 15m`.
pub fn format_duration(duration: Duration) -> String {
    let mut left = duration.as_millis();
    let mut parts = Vec::new();
    for unit in &UNITS[1..] {
        if left >= unit.ms {
            parts.push(format!("{}{}", left / unit.ms, unit.names[0]));
            left %= unit.ms;
        }
    }
    if parts.is_empty() { "0s".to_owned() } else { parts.join(" ") }
}

/// The largest unit, and the next if it has any: `2d 3h`.
pub fn format_roughly(duration: Duration) -> String {
    let largest = UNITS[1..].iter().position(|unit| duration.as_millis() >= unit.ms).unwrap_or(0);
    let grain = UNITS.get(largest + 2).filter(|unit| unit.ms > 1).unwrap_or(&UNITS[largest + 1]).ms;
    format_duration(Duration::from_millis((duration.as_millis() / grain * grain) as u64))
}

/// `in 2d 3h`, `5m ago` or `now`.
pub fn format_distance(moment: crate::Moment, now: crate::Moment) -> String {
    match (moment.since(now), now.since(moment)) {
        (ahead, _) if ahead.as_secs() > 0 => format!("in {}", format_roughly(ahead)),
        (_, behind) if behind.as_secs() > 0 => format!("{} ago", format_roughly(behind)),
        _ => "now".to_owned(),
    }
}

fn spoken_parts(mut cursor: Cursor<'_>) -> Result<Vec<Part>, String> {
    let mut parts = Vec::new();
    loop {
        let before = cursor;
        let Some(amount) = Amount::read(&mut cursor)? else {
            return Err(if parts.is_empty() || before.is_done() {
                EXAMPLE.to_owned()
            } else {
                format!("`{}` is not a number with a unit; remove it", excerpt(before.rest))
            });
        };
        if cursor.rest.starts_with(':') {
            parts.extend(parse_clock_parts(before)?);
            return Ok(parts);
        }
        cursor.skip_space();
        let word = cursor.letters();
        if word.is_empty() {
            let number = excerpt(before.rest[..before.rest.len() - cursor.rest.len()].trim_end());
            return Err(format!("`{number}` has no unit; {EXAMPLE}"));
        }
        parts.push(amount.of(find_unit(word)?));
        // One part more than there are units is enough to show the repeat.
        if cursor.is_done() || parts.len() > UNITS.len() {
            return Ok(parts);
        }
        for separator in [",", "and"] {
            cursor.skip_space();
            cursor.eat(separator);
        }
        cursor.skip_space();
    }
}

/// Parses `HH:MM:SS` with an optional fraction, which must end the text.
fn parse_clock_parts(mut cursor: Cursor<'_>) -> Result<[Part; 3], String> {
    let text = excerpt(cursor.rest);
    let hours = Amount { whole: cursor.digits(), fraction: "" };
    let minutes = Amount { whole: if cursor.eat(":") { cursor.digits() } else { "" }, fraction: "" };
    if cursor.is_done() {
        return Err(format!(
            "`{text}` has no unit, so it could be hours and minutes or minutes and seconds; \
             write all three parts, such as `01:30:00`, or `1h 30m`"
        ));
    }
    let seconds = if cursor.eat(":") { Amount::read(&mut cursor)? } else { None };
    let is_below_sixty = |amount: Amount<'_>| amount.whole.len() == 2 && amount.whole < "60";
    match seconds.filter(|seconds| is_below_sixty(minutes) && is_below_sixty(*seconds) && cursor.is_done()) {
        Some(seconds) => Ok([hours.of(HOURS), minutes.of(HOURS + 1), seconds.of(HOURS + 2)]),
        None => Err(format!(
            "`{text}` is not `HH:MM:SS`; write minutes and seconds from 00 to 59, and nothing after them"
        )),
    }
}

fn iso_parts(mut cursor: Cursor<'_>) -> Result<Vec<Part>, String> {
    let malformed = || "an ISO 8601 duration looks like `PT30M` or `P2DT3H`".to_owned();
    let mut parts = Vec::new();
    let mut after_t = false;
    cursor.eat("P");
    while (parts.is_empty() || !cursor.is_done()) && parts.len() <= UNITS.len() {
        after_t = after_t || cursor.eat("T");
        let amount = Amount::read(&mut cursor)?.ok_or_else(malformed)?;
        let letter =
            ["y", "m", "w", "d", "h", "s"].into_iter().find(|l| cursor.eat(l)).ok_or_else(malformed)?;
        if !after_t && matches!(letter, "y" | "m") {
            // Libraries print `P0Y0M3D`, which varies in nothing.
            if amount.of(0).ms == 0 && !cursor.is_done() {
                continue;
            }
            return Err(VARIES.to_owned());
        }
        let unit = find_unit(letter)?;
        if (unit >= HOURS) != after_t {
            return Err(malformed());
        }
        parts.push(amount.of(unit));
    }
    Ok(parts)
}

fn find_unit(word: &str) -> Result<usize, String> {
    let is_among = |names: &[&str]| names.iter().any(|name| name.eq_ignore_ascii_case(word));
    UNITS.iter().position(|unit| is_among(unit.names)).ok_or_else(|| {
        if is_among(&CALENDAR_UNITS) {
            return VARIES.to_owned();
        }
        format!("`{}` is not a unit; use weeks, days, hours, minutes, seconds or milliseconds", excerpt(word))
    })
}

fn total(parts: &[Part]) -> Result<Duration, String> {
    let sum = parts.iter().fold(0_u128, |sum, part| sum.saturating_add(part.ms));
    let duration = u64::try_from(sum)
        .map(Duration::from_millis)
        .ok()
        .filter(|duration| *duration <= MAX_DURATION)
        .ok_or("it is over the limit of 36500 days; write a shorter one, or none to wait for a signal")?;
    let plural = |part: &Part| UNITS[part.unit].names.last().copied().unwrap_or_default();
    let Some([first, second]) = parts.array_windows().find(|[first, second]| first.unit >= second.unit)
    else {
        return Ok(duration);
    };
    let fault = if first.unit == second.unit {
        format!("{} appear twice", plural(first))
    } else {
        format!("{} must come before {}", plural(second), plural(first))
    };
    Err(format!("{fault}; write `{}`", format_duration(duration)))
}

/// A decimal number, kept as digits so that `0.1s` is exact.
#[derive(Clone, Copy)]
struct Amount<'a> {
    whole: &'a str,
    fraction: &'a str,
}

impl<'a> Amount<'a> {
    fn read(cursor: &mut Cursor<'a>) -> Result<Option<Self>, String> {
        if cursor.rest.starts_with(['-', '−']) {
            return Err("a duration cannot be negative; write `0s` for no wait".to_owned());
        }
        let whole = cursor.digits();
        let fraction = if cursor.eat(".") { cursor.digits() } else { "" };
        if whole.is_empty() && fraction.is_empty() {
            return Ok(None);
        }
        let mut ahead = *cursor;
        if ahead.eat(",") && ahead.at_digit() {
            return Err("a comma inside a number is ambiguous; write `1.5h` or `1500s`".to_owned());
        }
        Ok(Some(Self { whole, fraction }))
    }

    fn of(self, unit: usize) -> Part {
        let unit_ms = UNITS[unit].ms;
        let digit = |byte: u8| u128::from(byte - b'0');
        let whole =
            self.whole.bytes().fold(0_u128, |n, byte| n.saturating_mul(10).saturating_add(digit(byte)));
        let fraction_ms =
            self.fraction.bytes().rev().fold(0, |ms, byte| (ms + digit(byte) * unit_ms).div_ceil(10));
        Part { unit, ms: whole.saturating_mul(unit_ms).saturating_add(fraction_ms) }
    }
}
