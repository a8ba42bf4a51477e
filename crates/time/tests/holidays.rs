//! iCalendar files in the shapes that calendar programs export.

use fermata_time::{Holidays, read_holidays};

fn file(events: &[&str]) -> String {
    let events: String = events.iter().map(|event| format!("BEGIN:VEVENT\n{event}\nEND:VEVENT\n")).collect();
    let zone = "BEGIN:VTIMEZONE\nTZID:Romance Standard Time\nBEGIN:STANDARD\nDTSTART:16011028T030000\n\
                RRULE:FREQ=YEARLY;BYDAY=-1SU;BYMONTH=10\nEND:STANDARD\nEND:VTIMEZONE";
    format!("BEGIN:VCALENDAR\nVERSION:2.0\n{zone}\n{events}END:VCALENDAR\n")
}

fn days(file: &str) -> String {
    let Holidays { days, .. } = read_holidays(file, 2028).unwrap();
    days.iter().map(ToString::to_string).collect::<Vec<_>>().join(" ")
}

#[test]
fn whole_days_are_read_however_they_are_written_and_saved() {
    let clean = file(&[
        "DTSTART;VALUE=DATE:20270106\nDTEND;VALUE=DATE:20270107\nSUMMARY;LANGUAGE=es:Día de\n  Reyes\\, España",
        "DTSTART;VALUE=DATE:20271224\nDTEND;VALUE=DATE:20271226\nDESCRIPTION:\nBEGIN:VALARM\nTRIGGER:-PT15M\nEND:VALARM",
        "DTSTART;TZID=\"Romance Standard Time\":20270501T000000\nDTEND;TZID=\"Romance Standard Time\":20270502T000000",
        "DTSTART:20270815\nDURATION:P2D",
    ]);
    for saved in [
        clean.clone(),
        clean.replace('\n', "\r"),
        clean.replace('\n', "  \n"),
        format!("\u{feff}{}", clean.replace('\n', "\r\n")),
        clean.replace('\n', "\n\n").replace("\n\n ", "\n "),
    ] {
        assert_eq!(days(&saved), "2027-01-06 2027-05-01 2027-08-15 2027-08-16 2027-12-24 2027-12-25");
    }
}

#[test]
fn yearly_rules_are_followed() {
    for (event, expected) in [
        ("20261225\nRRULE:FREQ=YEARLY\nEXDATE;VALUE=DATE:20271225", "2026-12-25 2028-12-25"),
        ("20240229\nRRULE:FREQ=YEARLY", "2024-02-29 2028-02-29"),
        ("20260119\nRRULE:FREQ=YEARLY;COUNT=2;BYDAY=3MO;BYMONTH=1", "2026-01-19 2027-01-18"),
        ("20270531\nRRULE:FREQ=YEARLY;BYDAY=-1MO;BYMONTH=5", "2027-05-31 2028-05-29"),
        ("20271125\nRRULE:FREQ=YEARLY;BYDAY=TH;BYMONTH=11;BYSETPOS=4", "2027-11-25 2028-11-23"),
        (
            "20260704\nRRULE:FREQ=YEARLY;UNTIL=20270704T000000Z;BYMONTHDAY=4;BYMONTH=7",
            "2026-07-04 2027-07-04",
        ),
    ] {
        assert_eq!(days(&file(&[&format!("DTSTART;VALUE=DATE:{event}")])), expected, "{event}");
    }
    let moved =
        ["UID:a\nDTSTART:20270704\nRRULE:FREQ=YEARLY", "UID:a\nRECURRENCE-ID:20270704\nDTSTART:20270705"];
    assert_eq!(days(&file(&moved)), "2027-07-05 2028-07-04");
}

#[test]
fn what_is_no_day_off_is_skipped_and_named() {
    let events = [
        "SUMMARY:New Year\nDTSTART:20270101\nDESCRIPTION:Public holiday",
        "SUMMARY:Valentine\nDTSTART:20270214\nDESCRIPTION:Observance\\nIt can be hidden",
        "SUMMARY:Meeting\nDTSTART:20270301T090000Z\nDTEND:20270301T100000Z",
        "SUMMARY:Outing\nDTSTART:20270401\nSTATUS:CANCELLED",
    ];
    let holidays = read_holidays(&file(&events), 2028).unwrap();
    let titles: Vec<_> = holidays.skipped.iter().map(|line| line.split(':').next().unwrap()).collect();
    assert_eq!((holidays.days.len(), titles), (1, vec!["Valentine", "Meeting", "Outing"]));
}

#[test]
fn a_file_that_cannot_be_followed_is_refused_with_the_cause() {
    for (text, cause) in [
        (file(&["SUMMARY:Rest\nDTSTART:20270101\nRRULE:FREQ=WEEKLY"]), "`Rest`: `FREQ=WEEKLY`"),
        (file(&["DTSTART:20270230"]), "`20270230` is not a date"),
        (file(&["DTSTART:20270802 banana"]), "`20270802 banana` is not a date"),
        (file(&["DTSTART:20270802,20270803"]), "`20270802,20270803` is not a date"),
        (file(&["DTSTART:20270802\nDURATION:P3D banana"]), "P3D banana"),
        (file(&["DTSTART:20270101\nRDATE;VALUE=PERIOD:20270802T000000Z/P19D"]), "Z/P19D` is not a date"),
        (file(&["DTSTART:20270101\nEXDATE:20270101Tbanana"]), "Tbanana` is not a date"),
        (file(&["DTSTART:20270101\nRRULE:FREQ=YEARLY;UNTIL=20280101Tbanana"]), "UNTIL=20280101TBANANA"),
        (file(&["DTSTART:20270101\nRRULE:FREQ=YEARLY;BYMONTH=1;BYMONTH=2"]), "`BYMONTH=2` repeats"),
        (file(&["DTSTART:20270101\nRRULE:FREQ=YEARLY\nRRULE:FREQ=YEARLY;BYMONTH=2"]), "several"),
        (file(&["DTSTART:20270101"]) + &file(&["DTSTART:20270102"]), "not a well-formed"),
        (file(&["DTSTART:20270101\nDTEND:99990101"]), "over 200000"),
        (file(&["DTSTART:20270101"]).replace("END:VCALENDAR", ""), "cut short"),
        (format!("BEGIN:VCALENDAR\n{}", "BEGIN:X\n".repeat(100_000)), "has no END"),
        (file(&[]), "no all-day event"),
    ] {
        let refusal = read_holidays(&text, 2028).unwrap_err();
        assert!(refusal.contains(cause), "{refusal}");
    }
}
