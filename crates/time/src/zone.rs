//! Time zones, from the bundled database, so that every node agrees whatever its host has installed.

use std::sync::LazyLock;
use std::time::Duration;

use jiff::civil::{Date, DateTime};
use jiff::tz::{AmbiguousOffset, Offset, TimeZone, TimeZoneDatabase};

use crate::{Moment, Refusal, Subject};

static DATABASE: LazyLock<TimeZoneDatabase> = LazyLock::new(TimeZoneDatabase::bundled);

/// An IANA time zone. The default is UTC.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Zone(pub(crate) TimeZone);

impl Zone {
    /// Looks up an IANA name, in any letter case.
    pub fn parse(name: &str) -> Result<Self, Refusal> {
        Self::find(name.trim())
            .ok_or_else(|| Subject::Zone.refuse(name, "write an IANA name, such as `Europe/Madrid` or `UTC`"))
    }

    pub(crate) fn find(name: &str) -> Option<Self> {
        DATABASE.get(name).ok().filter(|zone| !zone.is_unknown()).map(Self)
    }

    pub(crate) fn fixed(offset: Offset) -> Self {
        Self(TimeZone::fixed(offset))
    }

    pub fn name(&self) -> &str {
        self.0.iana_name().unwrap_or("UTC")
    }

    /// The day that a calendar in this zone shows.
    pub fn date_at(&self, moment: Moment) -> Date {
        self.wall_at(moment).date()
    }

    /// RFC 3339 with this zone's offset: `2026-10-17T09:00:00+02:00`.
    pub fn format(&self, moment: Moment) -> String {
        // RFC 3339 has no room for the odd seconds of offsets from before standard time.
        let minutes = self.offset_at(moment).seconds() / 60;
        let wall = moment.to_wall(Offset::from_seconds(minutes * 60).unwrap_or(Offset::UTC));
        let precision = if wall.subsec_nanosecond() == 0 { 0 } else { 3 };
        let sign = if minutes < 0 { '-' } else { '+' };
        format!("{wall:.precision$}{sign}{:02}:{:02}", minutes.abs() / 60, minutes.abs() % 60)
    }

    /// The wall-clock time, by a `strftime` pattern that names no zone.
    pub fn write(&self, moment: Moment, pattern: &str) -> String {
        self.wall_at(moment).strftime(pattern).to_string()
    }

    /// When the wall clock last showed a multiple of `length`, which divides a day.
    pub fn floor(&self, moment: Moment, length: Duration) -> Moment {
        let (wall, length_ms) = (self.wall_at(moment), length.as_millis().max(1) as u64);
        let into_day = wall.duration_since(wall.start_of_day()).as_millis() as u64;
        let by_clock = moment.saturating_sub(Duration::from_millis(into_day % length_ms));
        if length == crate::DAY { self.moment_of(wall.start_of_day()).unwrap_or(by_clock) } else { by_clock }
    }

    /// What the zone is called at that moment: `CEST`, or `+04` where it has no letters.
    pub fn abbreviation_at(&self, moment: Moment) -> String {
        self.0.to_offset_info(moment.nearest_timestamp()).abbreviation().to_owned()
    }

    /// For people to read: `Mon 2027-01-04 10:00:00 CET`.
    pub fn show(&self, moment: Moment) -> String {
        format!("{} {}", self.write(moment, "%a %Y-%m-%d %H:%M:%S"), self.abbreviation_at(moment))
    }

    pub(crate) fn offset_at(&self, moment: Moment) -> Offset {
        self.0.to_offset(moment.nearest_timestamp())
    }

    pub(crate) fn wall_at(&self, moment: Moment) -> DateTime {
        moment.to_wall(self.offset_at(moment))
    }

    /// A time that a clock change skips moves forward by the gap; one that occurs twice means the first.
    /// Both come from reading it with the offset from before the change.
    pub(crate) fn moment_of(&self, wall: DateTime) -> Option<Moment> {
        let (AmbiguousOffset::Unambiguous { offset }
        | AmbiguousOffset::Gap { before: offset, .. }
        | AmbiguousOffset::Fold { before: offset, .. }) = self.0.to_ambiguous_timestamp(wall).offset();
        Moment::from_wall(wall, offset)
    }
}

impl Default for Zone {
    fn default() -> Self {
        Self(TimeZone::UTC)
    }
}
