//! A business calendar as users write it.

use std::collections::HashMap;

use fermata_time::{Calendar, Hours, excerpt};

use crate::json::{self, Value, json};
use crate::{Error, Fields};

pub type Calendars = HashMap<String, Calendar>;

const DAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

/// Checks and tidies a calendar, and gives its name too.
pub fn read_calendar(document: &mut Value) -> Result<(String, Calendar), Error> {
    Fields::read(document, |fields| {
        let mut calendar = Calendar::default();
        for (day, stretches) in fields.fill("hours", json!({})).object("hours").cloned().unwrap_or_default() {
            if let Err(cause) = add_hours(&mut calendar, &day, &stretches) {
                fields.violations.add(
                    fields.location.join("hours").join(day.as_str()),
                    cause,
                    Some(&stretches),
                );
            }
        }
        if calendar.week.iter().all(Vec::is_empty) {
            fields.refuse(
                "hours",
                r#"the calendar is never open; give hours such as `{"mon": ["09:00-17:00"]}`"#,
            );
        }
        for text in fields.texts("holidays") {
            match fermata_time::parse_day(&text) {
                Ok(day) => _ = calendar.holidays.insert(day),
                Err(refusal) => fields.refuse("holidays", refusal.to_string()),
            }
        }
        let holidays = calendar.holidays.iter().map(|day| day.to_string()).collect();
        fields.map.insert("holidays".to_owned(), holidays);
        let (name, zone) = (fields.require("name", Fields::name), fields.require("timeZone", Fields::zone));
        Some((name?, Calendar { zone: zone?, ..calendar }))
    })
}

fn add_hours(calendar: &mut Calendar, day: &str, stretches: &Value) -> Result<(), String> {
    let written = day.trim().to_ascii_lowercase();
    let index = DAYS.iter().position(|name| written.len() >= 3 && name.starts_with(&written));
    let index = index
        .ok_or_else(|| format!("`{}` is not a day; use mon, tue, wed, thu, fri, sat or sun", excerpt(day)))?;
    let mut all = std::mem::take(&mut calendar.week[index]);
    for stretch in json::one_or_many(stretches).iter().filter(|stretch| !json::is_blank(stretch)) {
        all.push(Hours::parse(&json::to_text(stretch))?);
    }
    calendar.week[index] = Hours::merge(all);
    Ok(())
}
