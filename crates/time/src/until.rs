//! Turns a written date into the moment that it means in a place.

use jiff::civil::Time;
use jiff::tz::Offset;

use crate::written::{Written, ZoneSuffix, parse_offset};
use crate::{Moment, Refusal, Subject, Zone, abbreviation, excerpt, parse_duration, resembles_date};

pub(crate) const OUT_OF_RANGE: &str = "it falls outside the years 0 to 9999";

/// Where and when a date is read.
#[derive(Debug, Clone, Copy)]
pub struct Place<'a> {
    /// The zone of a date that names none.
    pub zone: &'a Zone,
    /// Whether the step itself chose `zone`, rather than taking the run's.
    pub zone_is_chosen: bool,
    /// Whether a time of day must come with a zone, written or chosen.
    pub require_zone: bool,
    /// Settles what the zone's abbreviations are today.
    pub now: Moment,
}

impl<'a> Place<'a> {
    pub fn new(zone: &'a Zone, now: Moment) -> Self {
        Self { zone, zone_is_chosen: false, require_zone: false, now }
    }
}

/// A moment, and how it was read.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Until {
    pub moment: Moment,
    pub names_zone: bool,
    /// A warning, if the text has an abbreviation that its region does not use on that date.
    pub out_of_season: Option<String>,
}

/// Reads the `until` of a wait.
pub fn parse_until(text: &str, place: Place<'_>) -> Result<Until, Refusal> {
    Written::parse(text)
        .and_then(|written| locate(&written, place))
        .map(|located| located.until)
        .map_err(|cause| Subject::Until.refuse(text, cause))
}

/// A moment, and the region that its text names, if any.
pub(crate) struct Located {
    pub until: Until,
    pub region: Option<Zone>,
}

pub(crate) fn locate(written: &Written, place: Place<'_>) -> Result<Located, String> {
    let wall = written.date.to_datetime(written.time.unwrap_or(Time::midnight()));
    let read_in = |zone: &Zone| match zone.moment_of(wall) {
        Some(moment) => Ok(Until { moment, names_zone: written.zone.is_some(), out_of_season: None }),
        None => Err(OUT_OF_RANGE.to_owned()),
    };
    let Some(zone_text) = written.zone.as_deref() else {
        check_zoneless(written, place)?;
        return Ok(Located { until: read_in(place.zone)?, region: None });
    };
    let word = match ZoneSuffix::parse(zone_text)? {
        ZoneSuffix::Name(name) => name,
        ZoneSuffix::Offset(offset) => {
            return Ok(Located { until: read_in(&Zone::fixed(offset))?, region: None });
        }
        ZoneSuffix::Both { offset, name, is_comment } => {
            let until = read_in(&Zone::fixed(offset))?;
            let (offsets, region) = list_offsets(name, until.moment, place);
            // In RFC 9557, `Z` gives the instant and says nothing of the local offset.
            let is_instant_only = zone_text.starts_with(['Z', 'z']) && region.is_some();
            return match offsets.first() {
                None if !is_comment => Err(describe_unknown_zone(zone_text)),
                Some(other) if !offsets.contains(&offset) && !is_instant_only => Err(format!(
                    "`{name}` is UTC{other} on that date, not UTC{offset}; remove the offset or the name"
                )),
                _ => Ok(Located { until, region }),
            };
        }
    };
    // Abbreviations come before IANA names, because `CET` and `EST` are both.
    let roughly = place.zone.moment_of(wall).unwrap_or(Moment::MAX);
    let meaning = match abbreviation::local_meaning(word, place.zone, place.now, roughly) {
        None => abbreviation::common_meaning(word)?,
        local => local,
    };
    let Some(meaning) = meaning else {
        let region = find_region(word).ok_or_else(|| describe_unknown_zone(word))?;
        return Ok(Located { until: read_in(&region)?, region: Some(region) });
    };
    let mut until = read_in(&Zone::fixed(meaning.offset))?;
    let actual = meaning.region.offset_at(until.moment);
    if actual != meaning.offset {
        let (region, fixed) = (meaning.region.name(), meaning.offset);
        until.out_of_season = Some(format!(
            "`{word}` always means UTC{fixed}, but on that date {region} is at UTC{actual}; \
             write `{region}` to follow its clocks"
        ));
    }
    Ok(Located { until, region: None })
}

/// Every offset that `name` can mean at `moment`, and its region if it is the name of one.
fn list_offsets(name: &str, moment: Moment, place: Place<'_>) -> (Vec<Offset>, Option<Zone>) {
    let local_meaning = abbreviation::local_meaning(name, place.zone, place.now, moment);
    let offsets: Vec<_> = abbreviation::list_offsets(name)
        .chain(local_meaning.map(|meaning| meaning.offset))
        .chain(parse_offset(name).ok().flatten())
        .collect();
    match find_region(name).filter(|_| offsets.is_empty()) {
        Some(region) => (vec![region.offset_at(moment)], Some(region)),
        None => (offsets, None),
    }
}

fn find_region(name: &str) -> Option<Zone> {
    abbreviation::region(name).or_else(|| Zone::find(&name.replace(' ', "_")))
}

fn describe_unknown_zone(text: &str) -> String {
    format!("`{}` is not a time zone; write one such as `Europe/Madrid`, `UTC` or `+04:00`", excerpt(text))
}

fn check_zoneless(written: &Written, place: Place<'_>) -> Result<(), &'static str> {
    if place.zone_is_chosen {
        Ok(())
    } else if written.has_t {
        Err(
            "it has a `T` but no offset, so its zone was probably dropped; add `Z` or `+02:00`, or set `timeZone`",
        )
    } else if place.require_zone && written.time.is_some() {
        Err(
            "this workspace requires a time of day to name its zone; add one such as `UTC`, or set `timeZone`",
        )
    } else {
        Ok(())
    }
}

/// A moment as a person picks one: `now`, a duration from now, or what `until` takes.
pub fn parse_when(text: &str, place: Place<'_>) -> Result<Moment, Refusal> {
    match parse_duration(text) {
        _ if text.trim().eq_ignore_ascii_case("now") => Ok(place.now),
        Ok(duration) if crate::parse_time_of_day(text).is_ok() => Err(Subject::Until.refuse(
            text,
            format!(
                "it could be a time of day or a duration; add a date, or write `{}`",
                crate::format_duration(duration)
            ),
        )),
        Ok(duration) => Ok(place.now + duration),
        Err(refusal) if !resembles_date(text) && starts_with_amount(text) => Err(refusal),
        Err(_) => parse_until(text, place).map(|until| until.moment),
    }
}

/// Whether `text` starts with a number and has letters, as a duration does.
fn starts_with_amount(text: &str) -> bool {
    text.trim_start().starts_with(|c: char| c.is_ascii_digit()) && text.contains(char::is_alphabetic)
}
