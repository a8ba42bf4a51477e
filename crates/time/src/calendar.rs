//! Business calendars: when a business is open, and time counted only while it is.

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::Duration;

use jiff::SignedDuration;
use jiff::civil::{Date, Time};

use crate::{BusinessDuration, Moment, Zone, excerpt};

const MINUTES_IN_A_DAY: u16 = 24 * 60;

/// No answer is looked for further off than the longest wait.
const MOST_DAYS: usize = 36_500;

const NEVER: &str = "it is not open for long enough in the next 36500 days; add hours, or remove holidays";

#[derive(Debug, Clone, Default)]
pub struct Calendar {
    pub zone: Zone,
    /// From Monday on.
    pub week: [Vec<Hours>; 7],
    pub holidays: BTreeSet<Date>,
}

/// A stretch of one day, in minutes from midnight. It includes its opening and not its closing.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Hours {
    opens: u16,
    closes: u16,
}

impl Hours {
    /// Reads `09:00-17:00`.
    pub fn parse(text: &str) -> Result<Self, String> {
        let minutes = |time: &str| {
            let (hour, minute) = time.trim().split_once(':').filter(|(_, minute)| minute.len() == 2)?;
            let (hour, minute) = (hour.parse::<u8>().ok()?, minute.parse::<u8>().ok().filter(|it| *it < 60)?);
            Some(u16::from(hour) * 60 + u16::from(minute)).filter(|minutes| *minutes <= MINUTES_IN_A_DAY)
        };
        match text.split_once(['-', '–']).and_then(|(opens, closes)| minutes(opens).zip(minutes(closes))) {
            Some((opens, closes)) if opens < closes => Ok(Self { opens, closes }),
            Some(_) => Err(format!(
                "`{}` does not close after it opens; for a night, end one day at `24:00` and begin the next at `00:00`",
                excerpt(text)
            )),
            None => {
                Err(format!("`{}` is not a stretch of time; write one such as `09:00-17:00`", excerpt(text)))
            }
        }
    }

    /// In order, with those that touch or overlap made one.
    pub fn merge(mut all: Vec<Self>) -> Vec<Self> {
        all.sort_unstable();
        all.dedup_by(|later, earlier| {
            let touches = later.opens <= earlier.closes;
            earlier.closes = if touches { earlier.closes.max(later.closes) } else { earlier.closes };
            touches
        });
        all
    }
}

impl Calendar {
    /// `from` itself if the business is open then, and otherwise when it next opens.
    pub fn next_open(&self, from: Moment) -> Result<Moment, String> {
        self.open_from(from).next().map(|open| open.start).ok_or_else(|| NEVER.to_owned())
    }

    /// Days keep the time of day. What is left counts only open time, and may end just as the business closes.
    pub fn add(&self, start: Moment, duration: BusinessDuration) -> Result<Moment, String> {
        let mut moment = self.next_open(start)?;
        if duration.days > 0 {
            // The time of day is applied once, so that a short day or a clock change on the way does not alter it.
            let wall = self.zone.wall_at(moment);
            let last_day = self.add_days(wall.date(), duration.days.try_into().map_err(|_| NEVER)?)?;
            let end = self.zone.moment_of(last_day.to_datetime(wall.time()));
            moment =
                self.next_open(end.filter(|end| end.since(start) <= crate::MAX_DURATION).ok_or(NEVER)?)?;
        }
        let mut left: Duration = duration.rest;
        for open in self.open_from(moment) {
            match left.checked_sub(open.end.since(open.start)).filter(|rest| !rest.is_zero()) {
                Some(rest) => left = rest,
                None => return Ok(open.start + left),
            }
        }
        Err(NEVER.to_owned())
    }

    /// The open day that is `count` open days after `date`, or before it.
    pub fn add_days(&self, date: Date, count: i64) -> Result<Date, String> {
        let Some(skipped) = count.unsigned_abs().checked_sub(1) else { return Ok(date) };
        let mut open = days_from(date, count > 0).skip(1).filter(|day| !self.hours_on(*day).is_empty());
        open.nth(skipped as usize).ok_or_else(|| NEVER.to_owned())
    }

    fn hours_on(&self, day: Date) -> &[Hours] {
        if self.holidays.contains(&day) {
            &[]
        } else {
            &self.week[day.weekday().to_monday_zero_offset() as usize]
        }
    }

    /// Each stretch for which the business is open, without what lies before `from`.
    fn open_from(&self, mut from: Moment) -> impl Iterator<Item = Range<Moment>> {
        let days = days_from(self.zone.date_at(from), true);
        days.flat_map(|day| self.hours_on(day).iter().map(move |hours| (day, hours))).filter_map(
            move |(day, hours)| {
                let at = |minutes: u16| {
                    let wall =
                        day.to_datetime(Time::MIN).checked_add(SignedDuration::from_mins(minutes.into()));
                    self.zone.moment_of(wall.ok()?)
                };
                // A clock change can make two stretches overlap.
                let open = at(hours.opens)?.max(from)..at(hours.closes)?;
                from = from.max(open.end);
                (!open.is_empty()).then_some(open)
            },
        )
    }
}

fn days_from(first: Date, is_forward: bool) -> impl Iterator<Item = Date> {
    let step = move |day: &Date| if is_forward { day.tomorrow().ok() } else { day.yesterday().ok() };
    std::iter::successors(Some(first), step).take(MOST_DAYS)
}
