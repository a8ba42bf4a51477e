//! What abbreviations such as `CEST`, and their spelled-out names, mean.

use jiff::tz::Offset;

use crate::{DAY, Moment, Zone};

/// A fixed offset that was named after a region's clocks in one season.
pub(crate) struct Meaning {
    pub offset: Offset,
    pub region: Zone,
}

/// Abbreviation, spelled-out name without its final "Time", minutes east of UTC, and a region that uses it.
type Entry = (&'static str, &'static str, i32, &'static str);

/// These have other meanings too, but mean their first entry unless the run's own zone says otherwise.
const SETTLED: [&str; 4] = ["CST", "CDT", "PST", "BST"];

const ENTRIES: &[Entry] = &[
    ("EST", "Eastern Standard", -300, "America/New_York"),
    ("EDT", "Eastern Daylight", -240, "America/New_York"),
    ("CST", "Central Standard", -360, "America/Chicago"),
    ("CDT", "Central Daylight", -300, "America/Chicago"),
    ("MST", "Mountain Standard", -420, "America/Denver"),
    ("MDT", "Mountain Daylight", -360, "America/Denver"),
    ("PST", "Pacific Standard", -480, "America/Los_Angeles"),
    ("PDT", "Pacific Daylight", -420, "America/Los_Angeles"),
    ("AKST", "Alaska Standard", -540, "America/Anchorage"),
    ("AKDT", "Alaska Daylight", -480, "America/Anchorage"),
    ("HST", "Hawaii Standard", -600, "Pacific/Honolulu"),
    ("HST", "Hawaii-Aleutian Standard", -600, "Pacific/Honolulu"),
    ("HDT", "Hawaii-Aleutian Daylight", -540, "America/Adak"),
    ("AST", "Atlantic Standard", -240, "America/Halifax"),
    ("ADT", "Atlantic Daylight", -180, "America/Halifax"),
    ("NST", "Newfoundland Standard", -210, "America/St_Johns"),
    ("NDT", "Newfoundland Daylight", -150, "America/St_Johns"),
    ("CST", "Cuba Standard", -300, "America/Havana"),
    ("CDT", "Cuba Daylight", -240, "America/Havana"),
    ("ART", "Argentina", -180, "America/Argentina/Buenos_Aires"),
    ("BOT", "Bolivia", -240, "America/La_Paz"),
    ("BRT", "Brasilia", -180, "America/Sao_Paulo"),
    ("CLT", "Chile Standard", -240, "America/Santiago"),
    ("CLST", "Chile Summer", -180, "America/Santiago"),
    ("COT", "Colombia", -300, "America/Bogota"),
    ("PET", "Peru", -300, "America/Lima"),
    ("UYT", "Uruguay", -180, "America/Montevideo"),
    ("VET", "Venezuela", -240, "America/Caracas"),
    ("UTC", "Coordinated Universal", 0, "UTC"),
    ("GMT", "Greenwich Mean", 0, "UTC"),
    ("BST", "British Summer", 60, "Europe/London"),
    ("WET", "Western European", 0, "Europe/Lisbon"),
    ("WEST", "Western European Summer", 60, "Europe/Lisbon"),
    ("CET", "Central European", 60, "Europe/Paris"),
    ("CEST", "Central European Summer", 120, "Europe/Paris"),
    ("EET", "Eastern European", 120, "Europe/Athens"),
    ("EEST", "Eastern European Summer", 180, "Europe/Athens"),
    ("MSK", "Moscow", 180, "Europe/Moscow"),
    ("TRT", "Turkey", 180, "Europe/Istanbul"),
    ("WAT", "West Africa", 60, "Africa/Lagos"),
    ("CAT", "Central Africa", 120, "Africa/Maputo"),
    ("EAT", "East Africa", 180, "Africa/Nairobi"),
    ("SAST", "South Africa Standard", 120, "Africa/Johannesburg"),
    ("IST", "India Standard", 330, "Asia/Kolkata"),
    ("IST", "Irish Standard", 60, "Europe/Dublin"),
    ("IST", "Israel Standard", 120, "Asia/Jerusalem"),
    ("IDT", "Israel Daylight", 180, "Asia/Jerusalem"),
    ("AST", "Arabia Standard", 180, "Asia/Riyadh"),
    ("IRST", "Iran Standard", 210, "Asia/Tehran"),
    ("GST", "Gulf Standard", 240, "Asia/Dubai"),
    ("GST", "South Georgia", -120, "Atlantic/South_Georgia"),
    ("PKT", "Pakistan Standard", 300, "Asia/Karachi"),
    ("NPT", "Nepal", 345, "Asia/Kathmandu"),
    ("BST", "Bangladesh Standard", 360, "Asia/Dhaka"),
    ("ICT", "Indochina", 420, "Asia/Bangkok"),
    ("WIB", "Western Indonesia", 420, "Asia/Jakarta"),
    ("WITA", "Central Indonesia", 480, "Asia/Makassar"),
    ("WIT", "Eastern Indonesia", 540, "Asia/Jayapura"),
    ("CST", "China Standard", 480, "Asia/Shanghai"),
    ("HKT", "Hong Kong", 480, "Asia/Hong_Kong"),
    ("MYT", "Malaysia", 480, "Asia/Kuala_Lumpur"),
    ("PHT", "Philippine", 480, "Asia/Manila"),
    ("PST", "Philippine Standard", 480, "Asia/Manila"),
    ("SGT", "Singapore", 480, "Asia/Singapore"),
    ("JST", "Japan Standard", 540, "Asia/Tokyo"),
    ("KST", "Korea Standard", 540, "Asia/Seoul"),
    ("AWST", "Australian Western Standard", 480, "Australia/Perth"),
    ("ACST", "Australian Central Standard", 570, "Australia/Adelaide"),
    ("ACDT", "Australian Central Daylight", 630, "Australia/Adelaide"),
    ("AEST", "Australian Eastern Standard", 600, "Australia/Sydney"),
    ("AEDT", "Australian Eastern Daylight", 660, "Australia/Sydney"),
    ("CHST", "Chamorro Standard", 600, "Pacific/Guam"),
    ("NZST", "New Zealand Standard", 720, "Pacific/Auckland"),
    ("NZDT", "New Zealand Daylight", 780, "Pacific/Auckland"),
    ("SST", "Samoa Standard", -660, "Pacific/Pago_Pago"),
];

/// Names of regions, which follow daylight saving.
const REGIONS: [(&str, &str, &str); 4] = [
    ("ET", "Eastern Time", "America/New_York"),
    ("CT", "Central Time", "America/Chicago"),
    ("MT", "Mountain Time", "America/Denver"),
    ("PT", "Pacific Time", "America/Los_Angeles"),
];

pub(crate) fn region(word: &str) -> Option<Zone> {
    let (.., zone) = REGIONS.iter().find(|(short, long, _)| same(word, short) || same(word, long))?;
    Zone::find(zone)
}

/// What `word` means in `zone`, if the zone uses it in the coming year or at `wanted`.
pub(crate) fn local_meaning(word: &str, zone: &Zone, now: Moment, wanted: Moment) -> Option<Meaning> {
    let year_end = (now + DAY * 366).nearest_timestamp();
    let changes = zone.0.following(now.nearest_timestamp()).map(|change| change.timestamp());
    [wanted.nearest_timestamp(), now.nearest_timestamp()]
        .into_iter()
        .chain(changes.take_while(|at| *at < year_end))
        .map(|at| zone.0.to_offset_info(at))
        .find(|info| same(info.abbreviation(), word))
        .map(|info| Meaning { offset: info.offset(), region: zone.clone() })
}

/// What `word` means anywhere. The error lists the candidates of an ambiguous abbreviation.
pub(crate) fn common_meaning(word: &str) -> Result<Option<Meaning>, String> {
    let found = find_entries(word);
    let Some(&&(short, _, minutes, region)) = found.first() else { return Ok(None) };
    if !SETTLED.contains(&short) && found.iter().any(|entry| entry.2 != minutes) {
        let candidates: Vec<_> =
            found.iter().map(|(_, long, _, zone)| format!("`{zone}` for {long} Time")).collect();
        return Err(format!("`{word}` has several meanings; write {}", candidates.join(", or ")));
    }
    let offset = Offset::from_seconds(minutes * 60).ok();
    Ok(offset.zip(Zone::find(region)).map(|(offset, region)| Meaning { offset, region }))
}

/// Every offset that the abbreviation or spelled-out name `word` has somewhere.
pub(crate) fn list_offsets(word: &str) -> impl Iterator<Item = Offset> {
    find_entries(word).into_iter().filter_map(|(_, _, minutes, _)| Offset::from_seconds(minutes * 60).ok())
}

fn find_entries(word: &str) -> Vec<&'static Entry> {
    let lower = word.to_ascii_lowercase();
    let spelled = lower.strip_suffix(" time").unwrap_or_default();
    // "Central European Time" and "Central European Standard Time" are the same thing.
    let unqualified = spelled.strip_suffix(" standard").unwrap_or(spelled);
    let is_match =
        |(short, long, ..): &&Entry| same(word, short) || same(spelled, long) || same(unqualified, long);
    ENTRIES.iter().filter(is_match).collect()
}

fn same(a: &str, b: &str) -> bool {
    a.eq_ignore_ascii_case(b)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_entry_is_an_offset_that_its_region_has_in_january_or_july() {
        let january = Moment::from_epoch_ms(1_768_435_200_000);
        for (short, _, minutes, region) in ENTRIES {
            let zone = Zone::parse(region).unwrap();
            let offsets = [january, january + DAY * 181].map(|at| zone.offset_at(at).seconds() / 60);
            assert!(offsets.contains(minutes), "{short} in {region}: {offsets:?}");
        }
    }
}
