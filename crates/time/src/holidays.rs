//! The days off in an iCalendar file (RFC 5545), as calendar programs export them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use icalendar::parser::{Component, read_calendar, unfold};
use jiff::Span;
use jiff::civil::{Date, Time, date};

use crate::excerpt;
use crate::written::{Written, parse_offset};

/// The days that a file may give, counting those that it gives twice.
const MOST_DAYS: usize = 200_000;

/// The years for which rules may be worked out, over all of a file's events.
const MOST_YEARS: usize = 200_000;

const MOST_NESTING: usize = 8;
const WEEKDAYS: [&str; 7] = ["MO", "TU", "WE", "TH", "FR", "SA", "SU"];

#[derive(Debug, Default)]
pub struct Holidays {
    pub days: BTreeSet<Date>,
    /// Each event that is no day off, and why.
    pub skipped: Vec<String>,
}

/// Events that repeat for ever are followed to the end of `last_year`.
pub fn read_holidays(file: &str, last_year: i16) -> Result<Holidays, String> {
    let unfolded = unfold(&file.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"));
    let text = unfolded.lines().map(str::trim).filter(|line| !line.is_empty()).collect::<Vec<_>>().join("\n");
    check_outline(&text)?;
    let calendar =
        read_calendar(&text).map_err(|_| "it is not a well-formed iCalendar file; export it again")?;
    let is_event = |component: &&Component<'_>| component.name.as_str().eq_ignore_ascii_case("VEVENT");
    let events: Vec<_> = calendar.components.iter().filter(is_event).map(Event).collect();

    let mut replaced = BTreeMap::<_, BTreeSet<Date>>::new();
    for event in &events {
        replaced.entry(event.get("UID")).or_default().extend(event.days_in("RECURRENCE-ID")?);
    }
    let (mut holidays, mut days_left, mut years_left) = (Holidays::default(), MOST_DAYS, MOST_YEARS);
    for event in &events {
        let title = excerpt(event.get("SUMMARY").unwrap_or("untitled"));
        let named = |cause| format!("the event `{title}`: {cause}");
        if let Some(reason) = event.reason_to_skip().map_err(named)? {
            holidays.skipped.push(format!("{title}: {reason}"));
            continue;
        }
        let (first, length) = event.first_day_and_length().map_err(named)?;
        if event.all("RRULE").count() > 1 || event.get("EXRULE").is_some() {
            return Err(named("it has several recurrence rules; list the days one by one".to_owned()));
        }
        let mut starts = match event.get("RRULE") {
            Some(rule) => Yearly::parse(rule)
                .and_then(|rule| rule.starts(first, last_year, &mut years_left))
                .map_err(named)?,
            None => BTreeSet::from([first]),
        };
        starts.extend(event.days_in("RDATE").map_err(named)?);
        let excluded = event.days_in("EXDATE").map_err(named)?;
        let is_replaced =
            |day| event.get("RECURRENCE-ID").is_none() && replaced[&event.get("UID")].contains(day);
        for start in starts.iter().filter(|day| !excluded.contains(day) && !is_replaced(*day)) {
            days_left =
                days_left.checked_sub(length).ok_or_else(|| format!("it has over {MOST_DAYS} days off"))?;
            holidays.days.extend(start.series(Span::new().days(1)).take(length));
        }
    }
    if holidays.days.is_empty() {
        return Err(
            "it has no all-day event, so it gives no holiday; export a calendar of holidays".to_owned()
        );
    }
    Ok(holidays)
}

/// The parser recurses into each component, and says nothing of a file that is cut short.
fn check_outline(text: &str) -> Result<(), String> {
    let starts_with =
        |line: &str, word: &str| line.get(..word.len()).is_some_and(|it| it.eq_ignore_ascii_case(word));
    if !starts_with(text, "BEGIN:VCALENDAR") {
        return Err("it is not an iCalendar file, which begins with BEGIN:VCALENDAR".to_owned());
    }
    let mut depth = 0_usize;
    for line in text.lines() {
        depth += usize::from(starts_with(line, "BEGIN:"));
        depth = depth.saturating_sub(starts_with(line, "END:").into());
        if depth > MOST_NESTING {
            break;
        }
    }
    if depth == 0 {
        Ok(())
    } else {
        Err("a BEGIN in it has no END, so it seems cut short; export it again".to_owned())
    }
}

struct Event<'a>(&'a Component<'a>);

impl<'a> Event<'a> {
    fn all(&self, name: &str) -> impl Iterator<Item = &'a str> {
        let named = self.0.properties.iter().filter(move |it| it.name.as_str().eq_ignore_ascii_case(name));
        named.map(|property| property.val.as_str().trim())
    }

    fn get(&self, name: &str) -> Option<&'a str> {
        self.all(name).next()
    }

    fn days_in(&self, name: &str) -> Result<BTreeSet<Date>, String> {
        self.all(name).flat_map(|list| list.split(',')).map(day).collect()
    }

    fn reason_to_skip(&self) -> Result<Option<&'static str>, String> {
        if self.get("STATUS").is_some_and(|status| status.eq_ignore_ascii_case("CANCELLED")) {
            return Ok(Some("it is cancelled"));
        }
        if self.get("DESCRIPTION").is_some_and(|text| text.starts_with("Observance")) {
            return Ok(Some("it is marked as an observance, not a holiday"));
        }
        // Outlook writes a whole day as from midnight to midnight.
        let is_midnight = |name| {
            self.get(name).map_or(Ok(true), |value| parse_date_time(value).map(|(_, time)| time == Time::MIN))
        };
        let is_all_day = is_midnight("DTSTART")?
            && is_midnight("DTEND")?
            && self.parse_duration()?.is_none_or(|duration| duration.as_secs() % 86_400 == 0);
        Ok((!is_all_day).then_some("it does not last all day"))
    }

    fn parse_duration(&self) -> Result<Option<Duration>, String> {
        let duration = self.get("DURATION").map(|text| crate::parse_duration(text.trim_start_matches('+')));
        duration.transpose().map_err(|refusal| refusal.to_string())
    }

    fn first_day_and_length(&self) -> Result<(Date, usize), String> {
        let first = day(self.get("DTSTART").ok_or("it has no DTSTART")?)?;
        let length = match (self.get("DTEND"), self.parse_duration()?) {
            (Some(end), _) => (day(end)? - first).get_days().max(0) as usize,
            (None, Some(duration)) => (duration.as_secs() / 86_400) as usize,
            (None, None) => 1,
        };
        Ok((first, length.max(1)))
    }
}

fn day(text: &str) -> Result<Date, String> {
    parse_date_time(text).map(|(date, _)| date)
}

/// Parses a whole DATE or DATE-TIME value. A DATE has the time 00:00.
fn parse_date_time(text: &str) -> Result<(Date, Time), String> {
    let parsed = if text.bytes().all(|byte| byte.is_ascii_digit()) {
        text.parse().ok().map(|date| (date, Time::MIN))
    } else {
        let is_offset = |zone: &str| matches!(parse_offset(zone), Ok(Some(_)));
        let written =
            Written::parse(text).ok().filter(|written| written.zone.as_deref().is_none_or(is_offset));
        written.map(|written| (written.date, written.time.unwrap_or(Time::MIN)))
    };
    parsed.ok_or_else(|| format!("`{}` is not a date such as 20270106 or 20270106T000000", excerpt(text)))
}

#[derive(Default)]
struct Yearly {
    interval: usize,
    count: Option<usize>,
    until: Option<Date>,
    months: BTreeSet<i8>,
    /// Below zero, these three count from the end.
    month_days: BTreeSet<i8>,
    weekdays: BTreeSet<(i8, Option<i8>)>,
    positions: BTreeSet<i8>,
}

impl Yearly {
    fn parse(text: &str) -> Result<Self, String> {
        let mut rule = Self { interval: 1, ..Self::default() };
        let upper = text.to_ascii_uppercase();
        let refuse = |part: &str| {
            format!(
                "`{}` is not part of a yearly rule by month and day; list the days one by one",
                excerpt(part)
            )
        };
        let mut keys = BTreeSet::new();
        for part in upper.split(';').filter(|part| !part.is_empty()) {
            if !keys.insert(part.split('=').next()) {
                return Err(format!("`{}` repeats a part of its rule; remove one", excerpt(part)));
            }
            rule.read(part).ok_or_else(|| refuse(part))?;
        }
        if !upper.contains("FREQ=") || (rule.months.is_empty() && !rule.weekdays.is_empty()) {
            return Err(refuse(text));
        }
        Ok(rule)
    }

    fn read(&mut self, part: &str) -> Option<()> {
        let (key, value) = part.split_once('=')?;
        let numbers = || value.split(',').map(|number| number.parse().ok()).collect::<Option<BTreeSet<i8>>>();
        let weekday = |text: &str| {
            let (nth, name) = text.split_at_checked(text.len().checked_sub(2)?)?;
            let nth = if nth.is_empty() { None } else { Some(nth.parse().ok()?) };
            Some((WEEKDAYS.iter().position(|it| *it == name)? as i8, nth))
        };
        match (key, value) {
            ("FREQ", "YEARLY") => {}
            ("WKST", _) if WEEKDAYS.contains(&value) => {}
            ("INTERVAL", _) => self.interval = value.parse().ok().filter(|years| *years > 0)?,
            ("COUNT", _) => self.count = Some(value.parse().ok()?),
            ("UNTIL", _) => self.until = Some(day(value).ok()?),
            ("BYMONTH", _) => {
                self.months = numbers().filter(|all| all.iter().all(|it| (1..=12).contains(it)))?
            }
            ("BYMONTHDAY", _) => self.month_days = numbers()?,
            ("BYSETPOS", _) => self.positions = numbers()?,
            ("BYDAY", _) => self.weekdays = value.split(',').map(weekday).collect::<Option<_>>()?,
            _ => return None,
        }
        Some(())
    }

    fn starts(&self, first: Date, last_year: i16, years_left: &mut usize) -> Result<BTreeSet<Date>, String> {
        let years =
            (first.year()..=last_year.min(self.until.unwrap_or(Date::MAX).year())).step_by(self.interval);
        *years_left =
            years_left.checked_sub(years.len()).ok_or("the file has too many events that repeat")?;
        let later = years.flat_map(|year| self.days_of(year, first)).filter(|day| *day > first);
        let all =
            [first].into_iter().chain(later).take_while(|day| self.until.is_none_or(|until| *day <= until));
        Ok(all.take(self.count.unwrap_or(usize::MAX)).collect())
    }

    fn days_of(&self, year: i16, first: Date) -> Vec<Date> {
        let is_month = |month: &i8| match (self.months.is_empty(), self.month_days.is_empty()) {
            (true, true) => *month == first.month(),
            (is_any, _) => is_any || self.months.contains(month),
        };
        let whole_month =
            |month| (1..=date(year, month, 1).days_in_month()).map(move |day| date(year, month, day));
        let days: Vec<_> =
            (1..=12).filter(is_month).flat_map(whole_month).filter(|day| self.allows(*day, first)).collect();
        if self.positions.is_empty() {
            return days;
        }
        let index = |position: i8| {
            usize::try_from(if position < 0 { days.len() as isize } else { -1 } + isize::from(position)).ok()
        };
        let chosen: BTreeSet<_> =
            self.positions.iter().filter_map(|it| days.get(index(*it)?).copied()).collect();
        chosen.into_iter().collect()
    }

    fn allows(&self, day: Date, first: Date) -> bool {
        if self.month_days.is_empty() && self.weekdays.is_empty() {
            return day.day() == first.day();
        }
        let (from_start, from_end) = (day.day(), day.day() - day.days_in_month() - 1);
        let nths = [None, Some((from_start + 6) / 7), Some((from_end - 6) / 7)];
        let weekday = day.weekday().to_monday_zero_offset();
        (self.month_days.is_empty() || [from_start, from_end].iter().any(|it| self.month_days.contains(it)))
            && (self.weekdays.is_empty() || nths.iter().any(|nth| self.weekdays.contains(&(weekday, *nth))))
    }
}
