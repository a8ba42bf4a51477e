//! A point in time, to the millisecond.

use std::fmt;
use std::ops::Add;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use jiff::civil::{self, DateTime};
use jiff::tz::Offset;
use jiff::{SignedDuration, Timestamp};

const CIVIL_EPOCH: DateTime = civil::datetime(1970, 1, 1, 0, 0, 0, 0);

/// A point in time between the years 0 and 9999, to the millisecond.
///
/// It serializes as epoch milliseconds and displays as RFC 3339 in UTC.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Default, serde::Serialize, serde::Deserialize,
)]
pub struct Moment(i64);

impl Moment {
    pub const MIN: Self = Self(-62_167_219_200_000);
    pub const EPOCH: Self = Self(0);
    pub const MAX: Self = Self(253_402_300_799_999);

    /// The nearest moment that exists.
    pub fn from_epoch_ms(epoch_ms: i64) -> Self {
        Self(epoch_ms.clamp(Self::MIN.0, Self::MAX.0))
    }

    pub fn epoch_ms(self) -> i64 {
        self.0
    }

    /// How long after `earlier` this is; zero if it is not after.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(u64::try_from(self.0 - earlier.0).unwrap_or(0))
    }

    pub fn saturating_sub(self, duration: Duration) -> Self {
        Self::from_epoch_ms(self.0.saturating_sub(whole_ms(duration)))
    }

    /// The moment at which clocks at `offset` show `wall`, rounded up so that a wait is never early.
    pub(crate) fn from_wall(wall: DateTime, offset: Offset) -> Option<Self> {
        let utc = wall.duration_since(CIVIL_EPOCH) - SignedDuration::from_secs(offset.seconds().into());
        let epoch_ms = i64::try_from((utc.as_nanos() + 999_999).div_euclid(1_000_000)).ok()?;
        (Self::MIN.0..=Self::MAX.0).contains(&epoch_ms).then_some(Self(epoch_ms))
    }

    pub(crate) fn to_wall(self, offset: Offset) -> DateTime {
        CIVIL_EPOCH.saturating_add(SignedDuration::from_millis(self.0 + i64::from(offset.seconds()) * 1000))
    }

    /// For looking up zone rules only: a `Timestamp` ends a day before the year 9999 does.
    pub(crate) fn nearest_timestamp(self) -> Timestamp {
        Timestamp::from_millisecond(self.0).unwrap_or(Timestamp::MAX)
    }
}

fn whole_ms(duration: Duration) -> i64 {
    i64::try_from(duration.as_millis()).unwrap_or(i64::MAX)
}

/// Saturates at [`Moment::MAX`], so no delay can wrap around into the past.
impl Add<Duration> for Moment {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self::from_epoch_ms(self.0.saturating_add(whole_ms(duration)))
    }
}

/// Rounds down: a moment has come only once the clock has reached it.
impl From<SystemTime> for Moment {
    fn from(time: SystemTime) -> Self {
        Self::EPOCH + time.duration_since(UNIX_EPOCH).unwrap_or_default()
    }
}

impl From<Moment> for SystemTime {
    fn from(moment: Moment) -> Self {
        UNIX_EPOCH + moment.since(Moment::EPOCH)
    }
}

impl fmt::Display for Moment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.3}Z", self.to_wall(Offset::UTC))
    }
}
