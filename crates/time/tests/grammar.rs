//! The two grammars: known values, the wording of refusals, and properties.

use std::time::Duration;

use fermata_time::*;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::Value;

const NOW_MS: i64 = 1_798_848_000_000;

fn cases(group: &str) -> Vec<Value> {
    let all: Value = serde_json::from_str(include_str!("time.json")).unwrap();
    let cases = all[group].as_array().unwrap().clone();
    assert!(!cases.is_empty());
    cases
}

fn until_in(text: &str, zone: &str) -> Result<Until, Refusal> {
    parse_until(text, Place::new(&Zone::parse(zone).unwrap(), Moment::from_epoch_ms(NOW_MS)))
}

fn utc(text: &str, zone: &str) -> String {
    until_in(text, zone).unwrap().moment.to_string()
}

#[test]
fn known_durations() {
    for case in cases("durations") {
        let read = parse_duration(case["text"].as_str().unwrap());
        assert_eq!(read.ok(), case["ms"].as_u64().map(Duration::from_millis), "{case}");
    }
}

#[test]
fn known_moments() {
    for case in cases("until") {
        let chosen = case["timeZone"].as_str();
        let zone = Zone::parse(chosen.or(case["runZone"].as_str()).unwrap()).unwrap();
        let place =
            Place { zone_is_chosen: chosen.is_some(), ..Place::new(&zone, Moment::from_epoch_ms(NOW_MS)) };
        let read = parse_until(case["text"].as_str().unwrap(), place).map(|until| until.moment.to_string());
        assert_eq!(read.ok().as_deref(), case["wakeAt"].as_str(), "{case}");
    }
}

#[test]
fn refusals_name_the_value_the_cause_and_a_fix() {
    let mut messages = Vec::new();
    for case in cases("durations").iter().filter(|case| case["refused"].is_string()) {
        messages.push(parse_duration(case["text"].as_str().unwrap()).unwrap_err().to_string());
    }
    for case in cases("until").iter().filter(|case| case["refused"].is_string()) {
        messages.push(until_in(case["text"].as_str().unwrap(), "UTC").unwrap_err().to_string());
    }
    insta::assert_snapshot!(messages.join("\n"));
}

#[test]
fn durations_round_up_and_accept_what_libraries_print() {
    for (text, ms) in
        [("0.0001s", 1), (".5h", 1_800_000), ("P0Y0M3DT0H", 259_200_000), ("1h, and 1s", 3_601_000)]
    {
        assert_eq!(parse_duration(text), Ok(Duration::from_millis(ms)), "{text}");
    }
    for text in ["", "P", "PT", "P1DT", "P1H", "PT1D", "1h and", "1h,", "PT-1S", "1h -5m", "1.2.3s"] {
        assert!(parse_duration(text).is_err(), "{text}");
    }
}

#[test]
fn other_unambiguous_spellings_mean_the_same() {
    for text in [
        "2027/07/01 21:00",
        "2027.07.01 21:00",
        "2027-07-01 9:00 pm",
        "2027-07-01 9:00\u{202f}PM Central European Summer Time",
        "2027-07-01T21:00+02:00[Europe/Madrid]",
        "2027-07-01 19:00 Coordinated Universal Time",
        "\u{feff}2027-07-01 21:00\r\n",
    ] {
        assert_eq!(utc(text, "Europe/Madrid"), "2027-07-01T19:00:00.000Z", "{text}");
    }
}

#[test]
fn the_last_day_of_9999_exists_and_nothing_after_it() {
    assert_eq!(utc("9999-12-31 23:59:59.999", "UTC"), Moment::MAX.to_string());
    assert!(until_in("9999-12-31 23:00", "America/Los_Angeles").is_err());
}

#[test]
fn a_zone_keeps_its_own_abbreviations_in_every_season() {
    assert_eq!(utc("2027-01-10 09:00 IST", "Europe/Dublin"), "2027-01-10T08:00:00.000Z");
    // Shanghai last used CDT in 1991.
    assert_eq!(utc("2027-07-01 09:00 CDT", "Asia/Shanghai"), "2027-07-01T14:00:00.000Z");
}

#[test]
fn only_an_abbreviation_out_of_season_warns() {
    insta::assert_snapshot!(
        until_in("2027-12-25 09:00 CEST", "UTC").unwrap().out_of_season.unwrap(),
        @"`CEST` always means UTC+02, but on that date Europe/Paris is at UTC+01; write `Europe/Paris` to follow its clocks"
    );
    assert_eq!(until_in("2027-07-25 09:00 CEST", "UTC").unwrap().out_of_season, None);
    assert_eq!(until_in("2027-07-25 09:00 MST", "America/Phoenix").unwrap().out_of_season, None);
}

#[test]
fn adjusting_by_nothing_keeps_the_second_of_two_equal_times() {
    let madrid = Zone::parse("Europe/Madrid").unwrap();
    let second = "2027-10-31T02:30:00+01:00";
    let adjusted = adjust_date(second, Adjustment::default(), Place::new(&madrid, Moment::EPOCH));
    assert_eq!(adjusted.unwrap().to_string(), second);
}

#[test]
fn formats_that_people_and_programs_write_are_accepted() {
    for text in [
        "2027-08-19 14:05:00 +0000 UTC",
        "2027-08-19 16:05:00 +0200 CEST m=+0.000012001",
        "2027-08-19 19:35:00 +0530 IST",
        "2027-08-19 11:05:00 -0300 -03",
        "Thu, 19 Aug 2027 14:05:00 GMT",
        "Thu, 19 Aug 2027 14:05 UT",
        "19 Aug 2027 07:05:00 -0700 (PDT)",
        "Thursday, 19-Aug-2027 10:05:00 EDT",
        "Thu Aug 19 2027 16:05:00 GMT+0200 (Central European Summer Time)",
        "Thu Aug 19 2027 16:05:00 GMT+0200 (Mitteleuropäische Sommerzeit)",
        "Thu Aug 19 14:05:00 2027",
        "Thu Aug 19 02:05:00 PM UTC 2027",
        "Thu Aug 19 16:05:00 2027 +0200",
        "Thu 19 Aug 15:05:00 BST 2027",
        "Thu 2027-08-19 16:05:00 CEST",
        "20270819T140500Z",
        "20270819T1605+0200",
        "20270819T140500.000Z",
        "2027-W33-4T14:05Z",
        "2027-08-19T14:05:00,000Z",
        "2027-08-19T14:05Z[UTC]",
        "2027-08-19T14:05Z[Europe/Madrid]",
        "2027-08-19T16:05[Europe/Madrid]",
        "2027-08-19 16:05 CEST (UTC+2)",
        "2027-08-19 14:05 (UTC)",
        "2027-08-19 2:05 p.m.",
        "2027-08-19 2.05pm",
        "2027-08-19 14:05 PM",
        "20270819 14:05",
        "2027\u{2011}08\u{2013}19 14:05",
        "2027-08-19 10:05 America/New York",
        "2027-08-19, 14:05",
        "2027-08-19 - 14:05",
        "2027-08-19 (Thu) 14:05",
        "2027-08-19 10:05 am America/New_York",
        "August 19, 2027 2:05 PM",
        "Thursday, August 19th, 2027 at 2:05\u{202f}PM",
        "Thurs. Aug. 19, 2027, 9:05 a.m. CT",
        "19th of August 2027 14:05",
        "19-Aug-2027 14:05",
        "19AUG2027 14:05",
        "2027-Aug-19 14:05",
        "19/Aug/2027:14:05:00 +0000",
        "9:05am CT on Thursday, August 19, 2027",
        "14:05, 19 August 2027 UTC",
    ] {
        let moment = until_in(text, "UTC").map(|until| until.moment.to_string());
        assert_eq!(moment.as_deref(), Ok("2027-08-19T14:05:00.000Z"), "{text}");
        assert!(resembles_date(text), "{text}");
    }
    for (text, expected) in [
        ("2027-08-19 3pm CT", "2027-08-19T20:00"),
        ("2027-08-19 12 AM", "2027-08-19T00:00"),
        ("Sept 1, 2027 at noon", "2027-09-01T12:00"),
        ("Tuesday, 4 May 2027", "2027-05-04T00:00"),
        ("2027-08-19 -05:00", "2027-08-19T05:00"),
        ("2027-08-19 14:00 +14:00", "2027-08-19T00:00"),
    ] {
        assert_eq!(utc(text, "UTC"), format!("{expected}:00.000Z"), "{text}");
    }
}

#[test]
fn ambiguous_or_contradictory_dates_are_rejected_with_their_cause() {
    for (text, cause) in [
        ("2027-08-19-14:05", "a time or an offset"),
        ("2027-08-19-09:00", "a time or an offset"),
        ("2027-08-19-0900", "a time or an offset"),
        ("2027-08-19 09:00-17:00", "no such offset"),
        ("2027-08-19 09:00 +14:01", "no such offset"),
        ("Fri, 19 Aug 2027 14:05:00 GMT", "is a Thursday, not a Friday"),
        ("2027-08-19 Mon 14:05", "is a Thursday, not a Monday"),
        ("Thursday, 19-Aug-27 14:05:00 GMT", "two-digit year"),
        ("August 19 2:05 PM", "no year"),
        ("August 2027", "no day"),
        ("31 Feb 2027", "no such day"),
        ("14:05", "no date"),
        ("20270819", "bare number"),
        ("20270819T140500", "no offset"),
        ("20270819T140560Z", "no such time"),
        ("2027-08-19T14-05", "not a time of day"),
        ("2027-08-19 3", "not a time of day"),
        ("2027-08-19 14:05 AM", "from 1 to 12"),
        ("2027-08-19 midnight", "the start or the end"),
        ("2027-08-19 13pm", "from 1 to 12"),
        ("Thu, 19 Aug 2027 14:05:00 XYZ", "not a time zone"),
        ("Thu, 19 Aug 2027 14:05:00 IST", "several meanings"),
        ("2027-08-19 14:05 +0000 banana", "not a time zone"),
        ("2027-08-19T14:05Z[banana]", "not a time zone"),
        ("2027-08-19T14:05Z[a b c d e f g h] i", "not a time zone"),
        ("2027-08-19 14:05 +0200 UTC", "not UTC+02"),
        ("2027-08-19T14:05+02:00[Asia/Tokyo]", "is UTC+09"),
    ] {
        let error = until_in(text, "UTC").expect_err(text).to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_day_or_a_time_of_day_has_no_trailing_text() {
    for suffix in
        ["..2027-08-20", ", 2027-08-03", " banana", "/2027-08-20", " - 2027-08-20", " UTC", " 09:00"]
    {
        let error = parse_day(&format!("2027-08-02{suffix}")).unwrap_err().to_string();
        assert!(error.contains(&format!("`{}` follows the day", suffix.trim())), "{error}");
    }
    assert_eq!(parse_day("Monday, August 2, 2027").unwrap().to_string(), "2027-08-02");
    assert_eq!(parse_time_of_day("3 p.m.").unwrap().to_string(), "15:00:00");
    assert!(["09:00 UTC", "09:00-17:00", "9"].iter().all(|text| parse_time_of_day(text).is_err()));
}

#[test]
fn a_clock_duration_has_all_three_parts() {
    for (text, expected) in [
        ("02:45:00", "2h 45m"),
        ("3 days, 4:00:00", "3d 4h"),
        ("1 day 00:00:01.500000", "1d 1s 500ms"),
        ("36:00:00", "1d 12h"),
    ] {
        assert_eq!(format_duration(parse_duration(text).unwrap()), expected);
    }
    for text in
        ["1:60:00", "1:00:60", "1:5:00", "1:00:00:00", "1:00:00 pm", "1h 1:00:00", "-1:00:00", "1.02:00:00"]
    {
        assert!(parse_duration(text).is_err(), "{text}");
    }
    let error = parse_when("14:05:00", Place::new(&Zone::default(), Moment::EPOCH)).unwrap_err();
    assert!(error.to_string().contains("a time of day or a duration"), "{error}");
}

#[test]
fn date_arithmetic_is_in_the_region_that_the_text_names() {
    for (text, expected) in [
        ("2027-11-05 09:00 ET", "2027-11-08T09:00:00-05:00"),
        ("Nov 5, 2027 9am Pacific Time", "2027-11-08T09:00:00-08:00"),
        ("2027-11-05 09:00 Singapore", "2027-11-08T09:00:00+08:00"),
        ("2027-10-29 09:00 GB", "2027-11-01T09:00:00+00:00"),
        ("2027-10-29T09:00+02:00[Poland]", "2027-11-01T09:00:00+01:00"),
        ("2027-11-05 09:00 EDT", "2027-11-08T13:00:00+00:00"),
    ] {
        let by = Adjustment { days: 3, ..Adjustment::default() };
        let adjusted = adjust_date(text, by, Place::new(&Zone::default(), Moment::EPOCH));
        assert_eq!(adjusted.unwrap().to_string(), expected, "{text}");
    }
}

#[test]
fn business_days_apply_the_start_time_once() {
    let add_five_days = |zone: &str, week: [&str; 7], start: &str| {
        let week = week.map(|hours| Vec::from_iter(Hours::parse(hours)));
        let calendar = Calendar { zone: Zone::parse(zone).unwrap(), week, ..Calendar::default() };
        let end = calendar.add(until_in(start, zone).unwrap().moment, parse_business_duration("5d").unwrap());
        calendar.zone.write(end.unwrap(), "%F %R")
    };
    let full_day = "09:00-18:00";
    let short_friday = [full_day, full_day, full_day, full_day, "09:00-15:00", "", ""];
    assert_eq!(add_five_days("Europe/Madrid", short_friday, "2027-01-11 16:00"), "2027-01-18 16:00");
    assert_eq!(add_five_days("America/Denver", ["00:00-24:00"; 7], "2028-03-10 02:20"), "2028-03-15 02:20");
}

const UNITS: [(u64, &str); 6] = [
    (604_800_000, "w|weeks?"),
    (86_400_000, "d|days?"),
    (3_600_000, "h|hrs?|hours?"),
    (60_000, "m|mins?|minutes?"),
    (1_000, "s|secs?|seconds?"),
    (1, "ms|milliseconds?"),
];

/// One part of a duration in some spelling, with its length in milliseconds.
fn part((unit_ms, names): (u64, &str)) -> impl Strategy<Value = Option<(String, u64)>> + use<> {
    let name = proptest::string::string_regex(&format!(" ?({names})")).unwrap();
    proptest::option::of((0..1000_u64, name, any::<bool>()).prop_map(move |(amount, name, upper)| {
        (format!("{amount}{}", if upper { name.to_uppercase() } else { name }), amount * unit_ms)
    }))
}

fn any_zone() -> impl Strategy<Value = Zone> {
    let names =
        ["UTC", "Europe/Madrid", "America/Santiago", "Asia/Kathmandu", "Australia/Lord_Howe", "Pacific/Apia"];
    proptest::sample::select(names.to_vec()).prop_map(|name| Zone::parse(name).unwrap())
}

fn any_moment() -> impl Strategy<Value = Moment> {
    (-3_000_000_000_000..250_000_000_000_000_i64).prop_map(Moment::from_epoch_ms)
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(7), failure_persistence: None, cases: 1000, ..Config::default() })]

    #[test]
    fn a_duration_is_the_sum_of_its_parts_in_order(parts in UNITS.map(part), separator in "|, ?| | and ") {
        let (mut texts, lengths): (Vec<_>, Vec<_>) = parts.into_iter().flatten().unzip();
        prop_assume!(!texts.is_empty());
        prop_assert_eq!(parse_duration(&texts.join(&separator)), Ok(Duration::from_millis(lengths.iter().sum())));
        texts.reverse();
        prop_assert_eq!(parse_duration(&texts.join(&separator)).is_ok(), texts.len() == 1);
    }

    #[test]
    fn a_written_duration_reads_back(ms in 0..=3_153_600_000_000_u64) {
        let duration = Duration::from_millis(ms);
        prop_assert_eq!(parse_duration(&format_duration(duration)), Ok(duration));
        prop_assert_eq!(parse_duration(&format!("PT{}.{:03}S", ms / 1000, ms % 1000)), Ok(duration));
    }

    #[test]
    fn a_written_moment_reads_back_in_any_other_zone(moment in any_moment(), writer in any_zone(), reader in any_zone()) {
        for text in [moment.to_string(), writer.format(moment)] {
            prop_assert_eq!(until_in(&text, reader.name()).unwrap().moment, moment);
        }
    }

    #[test]
    fn a_day_starts_no_later_than_any_moment_in_it(moment in any_moment(), zone in any_zone()) {
        let day = zone.date_at(moment);
        let start = until_in(&day.to_string(), zone.name()).unwrap().moment;
        prop_assert!(start <= moment);
        prop_assert_eq!(zone.date_at(start), day);
        prop_assert!(zone.date_at(start.saturating_sub(Duration::from_millis(1))) < day);
    }

    #[test]
    fn any_text_is_read_or_refused_by_name(
        text in "[0-9PTWDHMSpt.,: é−-]{0,12}|[0-9]{4}-[0-9]{1,2}-[0-9]{1,2}[T ]?[0-9:.+ZGMT é\\[\\]−-]{0,20}|\\PC{0,20}"
    ) {
        for refusal in [parse_duration(&text).err(), until_in(&text, "Europe/Madrid").err()].into_iter().flatten() {
            prop_assert!(refusal.to_string().contains(&text));
        }
    }
}
