//! Date arithmetic that keeps the wall-clock time.

use std::fmt;

use jiff::Span;
use jiff::civil::{Date, Time};

use crate::until::{Located, OUT_OF_RANGE, locate};
use crate::written::Written;
use crate::{Calendar, Moment, Place, Refusal, Subject, Zone};

/// A change to a date, applied in the order of the fields.
#[derive(Debug, Clone, Copy, Default)]
pub struct Adjustment<'a> {
    /// The day is clamped to the month's end.
    pub months: i64,
    pub days: i64,
    pub business_days: Option<(i64, &'a Calendar)>,
    pub at: Option<Time>,
}

/// A day, or a moment in a zone. It displays in a form that a wait's `until` reads.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Adjusted {
    Day(Date),
    Moment(Moment, Zone),
}

pub fn adjust_date(text: &str, by: Adjustment<'_>, place: Place<'_>) -> Result<Adjusted, Refusal> {
    Written::parse(text)
        .and_then(|written| adjust(&written, by, place))
        .map_err(|cause| Subject::Date.refuse(text, cause))
}

fn adjust(written: &Written, by: Adjustment<'_>, place: Place<'_>) -> Result<Adjusted, String> {
    if written.time.is_none() && written.zone.is_none() {
        let date = shift(written.date, by)?;
        return by.at.map_or(Ok(Adjusted::Day(date)), |at| resolve_in_zone(date, at, place.zone));
    }
    let Located { until, region } = locate(written, place)?;
    // A region that the text names says whose days and clocks are meant. An offset says only when.
    let zone = region.as_ref().filter(|_| !place.zone_is_chosen).unwrap_or(place.zone);
    let wall = zone.wall_at(until.moment);
    let date = shift(wall.date(), by)?;
    // Reading the wall clock back would turn the second of two 02:30s into the first.
    if date == wall.date() && by.at.is_none() {
        return Ok(Adjusted::Moment(until.moment, zone.clone()));
    }
    resolve_in_zone(date, by.at.unwrap_or(wall.time()), zone)
}

fn resolve_in_zone(date: Date, time: Time, zone: &Zone) -> Result<Adjusted, String> {
    let moment = zone.moment_of(date.to_datetime(time)).ok_or_else(out_of_range)?;
    Ok(Adjusted::Moment(moment, zone.clone()))
}

fn shift(date: Date, by: Adjustment<'_>) -> Result<Date, String> {
    let plainly =
        || date.checked_add(Span::new().try_months(by.months)?)?.checked_add(Span::new().try_days(by.days)?);
    let date = plainly().map_err(|_| out_of_range())?;
    let date = by.business_days.map_or(Ok(date), |(count, calendar)| calendar.add_days(date, count))?;
    if date.year() < 0 { Err(out_of_range()) } else { Ok(date) }
}

fn out_of_range() -> String {
    format!("once adjusted, {OUT_OF_RANGE}")
}

impl fmt::Display for Adjusted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Day(date) => date.fmt(f),
            Self::Moment(moment, zone) => f.write_str(&zone.format(*moment)),
        }
    }
}
