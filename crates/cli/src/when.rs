//! `fermata when`.

use std::time::SystemTime;

use anyhow::{Context, Result};
use fermata_core::json::json;
use fermata_time::{Moment, Place, Zone, format_duration, parse_duration, parse_until, resembles_date};

use crate::terminal;

/// Show the moment that a wait's `duration` or `until` means
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  fermata when '2 days 3 hours'\n  fermata when '2027-03-28 02:30' --time-zone Europe/Madrid"
)]
pub struct When {
    /// A duration, such as `90m`, or a moment, such as `2027-03-04 09:00 CET`
    #[arg(allow_hyphen_values = true)]
    text: String,

    /// The run's zone
    #[arg(long, env = "FERMATA_TIME_ZONE", value_name = "ZONE", default_value = "UTC", value_parser = Zone::parse)]
    time_zone: Zone,

    /// When the wait starts [default: now]
    #[arg(long, value_name = "MOMENT")]
    now: Option<String>,

    /// Print {"wakeAt": <epoch milliseconds>}
    #[arg(long)]
    json: bool,
}

impl When {
    pub fn run(self) -> Result<()> {
        let mut place = Place::new(&self.time_zone, SystemTime::now().into());
        if let Some(now) = &self.now {
            place.now = parse_until(now, place).context("--now")?.moment;
        }
        let wake_at = self.wake_at(place)?;
        terminal::print(if self.json {
            json!({ "wakeAt": wake_at }).to_string()
        } else {
            describe(wake_at, place)
        });
        Ok(())
    }

    fn wake_at(&self, place: Place<'_>) -> Result<Moment> {
        if !resembles_date(&self.text) {
            return Ok(place.now + parse_duration(&self.text)?);
        }
        let until = parse_until(&self.text, place)?;
        until.out_of_season.inspect(|warning| eprintln!("warning: {warning}"));
        Ok(until.moment)
    }
}

fn describe(wake_at: Moment, Place { zone, now, .. }: Place<'_>) -> String {
    let distance = if wake_at >= now {
        format!("in {}", format_duration(wake_at.since(now)))
    } else {
        format!("{} ago, so the wait ends at once", format_duration(now.since(wake_at)))
    };
    format!(
        "{}, {} in {} ({distance})",
        zone.date_at(wake_at).strftime("%A"),
        zone.format(wake_at),
        zone.name()
    )
}
