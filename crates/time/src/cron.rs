//! Cron expressions, with six fields and seconds first, read in a zone.

use croner::parser::{CronParser, Seconds, Year};
use jiff::civil::DateTime;
use jiff::tz::Offset;

use crate::{DAY, Moment, Refusal, Subject, Zone};

#[derive(Debug, Clone)]
pub struct Cron {
    pattern: croner::Cron,
    /// Such a schedule is a rhythm rather than a time of day, and goes on through an hour that occurs twice.
    is_hourly: bool,
}

impl Cron {
    /// Reads Spring's dialect, as Conductor does.
    pub fn parse(text: &str) -> Result<Self, Refusal> {
        let fields: Vec<&str> = text.split_whitespace().take(8).collect();
        let is_nickname = matches!(fields[..], [word] if word.starts_with('@'));
        if !is_nickname && (fields.len() != 6 || text.len() > 1000) {
            return Err(
                Subject::Cron.refuse(text, "write six fields, seconds first, such as `0 30 9 * * MON-FRI`")
            );
        }
        let parser = CronParser::builder()
            .seconds(Seconds::Optional)
            .year(Year::Disallowed)
            .dom_and_dow(true)
            .sloppy_ranges(true);
        let spelt_out = match fields[..] {
            [ref rest @ .., days] if !is_nickname => format!(
                "{} {}",
                rest.join(" "),
                days.split(',').map(in_springs_week).collect::<Vec<_>>().join(",")
            ),
            _ => fields.concat(),
        };
        let pattern = parser
            .build()
            .parse(&spelt_out)
            .map_err(|error| Subject::Cron.refuse(text, error.to_string()))?;
        let is_hourly = matches!(fields[..], ["@hourly"] | [_, _, "*" | "*/1" | "0/1" | "0-23", ..]);
        let cron = Self { pattern, is_hourly };
        // Finding out afresh at each use would search thousands of years.
        cron.next_after(Moment::EPOCH, &Zone::default())
            .ok_or_else(|| Subject::Cron.refuse(text, "no such day ever comes"))?;
        Ok(cron)
    }

    /// A time of day that a clock change skips moves forward by the gap, and one that occurs twice fires once.
    pub fn next_after(&self, after: Moment, zone: &Zone) -> Option<Moment> {
        let plainly = self.next_at_offset(after, zone, zone.offset_at(after))?;
        // Near a change, the clocks on its other side may come to a match sooner.
        let mut others =
            [after.saturating_sub(DAY), after + DAY, plainly].map(|near| zone.offset_at(near)).to_vec();
        others.retain(|offset| *offset != zone.offset_at(after));
        others.dedup();
        others
            .into_iter()
            .filter_map(|offset| self.next_at_offset(after, zone, offset))
            .chain([plainly])
            .min()
    }

    fn next_at_offset(&self, after: Moment, zone: &Zone, offset: Offset) -> Option<Moment> {
        let next = |wall: &DateTime| self.pattern.find_next_occurrence(wall, false).ok();
        let second = Moment::from_epoch_ms(after.epoch_ms().div_euclid(1000) * 1000);
        std::iter::successors(next(&second.to_wall(offset)), next).find_map(|wall| {
            let literally =
                Moment::from_wall(wall, offset).filter(|at| self.is_hourly && zone.offset_at(*at) == offset);
            literally.or(zone.moment_of(wall)).filter(|at| *at > after)
        })
    }
}

/// Spring's week runs from Monday, 1, to Sunday, 7, which may also begin a range. The parser's begins with Sunday, 0.
fn in_springs_week(days: &str) -> String {
    match days.split_once('/') {
        Some(("*", step)) => format!("1-7/{step}"),
        Some((first, _)) if first.eq_ignore_ascii_case("SUN") => first.to_owned(),
        Some((first, step)) if !first.contains('-') => format!("{first}-7/{step}"),
        _ => days.strip_prefix("7-").map_or(days.to_owned(), |rest| format!("0-{rest}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Place, parse_until};

    /// The first four firings in Madrid, as day and time in UTC.
    fn firings(cron: &str, from: &str) -> Vec<String> {
        let (cron, madrid) = (Cron::parse(cron).unwrap(), Zone::parse("Europe/Madrid").unwrap());
        let from = parse_until(from, Place::new(&Zone::default(), Moment::EPOCH)).unwrap().moment;
        let all = std::iter::successors(Some(from), |after| cron.next_after(*after, &madrid));
        all.skip(1).take(4).map(|at| at.to_string()[8..16].to_owned()).collect()
    }

    #[test]
    fn a_time_of_day_fires_once_across_each_clock_change() {
        assert_eq!(firings("0 30 2 * * ?", "2027-03-27"), ["27T01:30", "28T01:30", "29T00:30", "30T00:30"]);
        assert_eq!(
            firings("0 30 2 * * ?", "2027-03-28 01:10"),
            ["28T01:30", "29T00:30", "30T00:30", "31T00:30"]
        );
        assert_eq!(firings("0 30 2 * * ?", "2027-10-30"), ["30T00:30", "31T00:30", "01T01:30", "02T01:30"]);
    }

    #[test]
    fn a_rhythm_goes_on_through_each_clock_change() {
        assert_eq!(
            firings("0 0/30 * * * *", "2027-03-28 00:00"),
            ["28T00:30", "28T01:00", "28T01:30", "28T02:00"]
        );
        assert_eq!(
            firings("0 0/30 * * * *", "2027-10-31 00:00"),
            ["31T00:30", "31T01:00", "31T01:30", "31T02:00"]
        );
    }

    #[test]
    fn springs_dialect_is_read() {
        assert_eq!(
            firings("0 0 9 ? * mon-fri", "2027-01-01 08:00:00.5"),
            ["04T08:00", "05T08:00", "06T08:00", "07T08:00"]
        );
        assert_eq!(firings("0 0 9 L * *", "2027-01-01")[..2], ["31T08:00", "28T08:00"]);
        assert_eq!(firings("0 0 9 1-7 * 0", "2027-01-01")[..2], ["03T08:00", "07T08:00"]);
        for days in ["*/2", "1/2", "MON/2", "1-7/2"] {
            assert_eq!(
                firings(&format!("0 0 9 * * {days}"), "2027-01-04"),
                ["04T08:00", "06T08:00", "08T08:00", "10T08:00"]
            );
        }
        assert_eq!(firings("0 0 9 * * 7-2", "2027-01-01"), ["03T08:00", "04T08:00", "05T08:00", "10T08:00"]);
        assert_eq!(firings("@daily", "2027-01-01")[0], "01T23:00");
        for (text, cause) in
            [("30 9 * * *", "six fields"), ("0 0 9 30 2 *", "ever comes"), ("0 61 * * * *", "0 61")]
        {
            assert!(Cron::parse(text).unwrap_err().to_string().contains(cause), "{text}");
        }
    }
}
