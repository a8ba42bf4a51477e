//! `fermata calendar`.

use std::path::PathBuf;

use anyhow::Result;
use fermata_core::json;
use reqwest::Method;

use super::{Client, entries, text, workflow};
use crate::files;
use crate::terminal::{cell, count, printable, tell};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Save business calendars
    #[command(after_help = "Example:\n  fermata calendar put office-calendar.yaml")]
    Put {
        /// JSON or YAML files, each with a name, a timeZone, hours and holidays
        #[arg(required = true, value_name = "FILE")]
        files: Vec<PathBuf>,
    },
    /// Replace a calendar's holidays with those of an iCalendar file
    #[command(after_help = "Example:\n  fermata calendar import office holidays.ics")]
    Import { name: String, file: PathBuf },
    /// List the calendars
    #[command(after_help = "Example:\n  fermata calendar list")]
    List,
}

pub fn run(command: Command, client: &Client) -> Result<()> {
    match command {
        Command::Put { files } => workflow::put(client, &files),
        Command::Import { name, file } => {
            let body = Some(files::read_text(&file)?);
            let reply = client.call(Method::PUT, &["calendars", &name, "holidays"], &[], body)?;
            entries(&reply["skipped"]).iter().for_each(|entry| tell(format!("Skipped {}", cell(entry))));
            let holidays = count(reply["holidays"].as_u64().unwrap_or(0), "holiday");
            let span =
                reply["first"].as_str().map(|first| format!(", from {first} to {}", text(&reply["last"])));
            client
                .report(&reply, printable(&format!("{name} now has {holidays}{}", span.unwrap_or_default())));
            Ok(())
        }
        Command::List => {
            let (calendars, now) = (client.get(&["calendars"], &[])?, client.now()?);
            let today = client.zone.date_at(now).to_string();
            client.print_table(
                entries(&calendars),
                "calendars",
                ["NAME", "ZONE", "NEXT HOLIDAY", "HOURS"],
                |it| {
                    let days = it["hours"].as_object().into_iter().flatten().map(|(day, hours)| {
                        format!(
                            "{day} {}",
                            json::one_or_many(hours).iter().map(cell).collect::<Vec<_>>().join(" ")
                        )
                    });
                    let next = entries(&it["holidays"]).iter().find(|day| text(day) >= &*today).map(cell);
                    let hours = printable(&days.collect::<Vec<_>>().join(", "));
                    Ok([cell(&it["name"]), cell(&it["timeZone"]), next.unwrap_or_default(), hours])
                },
            )
        }
    }
}
