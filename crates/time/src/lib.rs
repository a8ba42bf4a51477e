//! Durations, moments, zones, date arithmetic and calendars. Nothing here reads a clock, the host's zone or its
//! locale: the time and the zone are always passed in.
//!
//! ```
//! use fermata_time::{Moment, Place, Zone, parse_duration, parse_until};
//!
//! let madrid = Zone::parse("Europe/Madrid")?;
//! let place = Place::new(&madrid, Moment::EPOCH);
//! let morning = parse_until("2027-01-04 09:00", place)?.moment;
//! assert_eq!((morning + parse_duration("1.5h")?).to_string(), "2027-01-04T09:30:00.000Z");
//! # Ok::<(), fermata_time::Refusal>(())
//! ```

mod abbreviation;
mod adjust;
mod anchor;
mod calendar;
mod cron;
mod cursor;
mod duration;
mod holidays;
mod moment;
mod refusal;
mod until;
mod written;
mod zone;

pub use adjust::{Adjusted, Adjustment, adjust_date};
pub use anchor::Anchor;
pub use calendar::{Calendar, Hours};
pub use cron::Cron;
pub use duration::{
    BusinessDuration, DAY, MAX_DURATION, format_distance, format_duration, format_roughly,
    parse_business_duration, parse_duration, parse_limit, parse_retention,
};
pub use holidays::{Holidays, read_holidays};
pub use jiff::civil::{Date, Time};
pub use moment::Moment;
pub use refusal::{Refusal, Subject, excerpt};
pub use until::{Place, Until, parse_until, parse_when};
pub use written::{parse_day, parse_time_of_day, resembles_date};
pub use zone::Zone;
