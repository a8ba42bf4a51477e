//! `fermata event`.

use anyhow::{Result, ensure};
use fermata_core::json::{Value, json};
use reqwest::Method;

use super::{Client, entries, text};
use crate::files::value_argument;
use crate::terminal::{cell, count, printable, status};

/// The largest `size` that the server accepts.
const MAX_PAGE_SIZE: usize = 1000;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Publish an event
    #[command(
        after_help = "Example:\n  fermata event send payment.received --key 7 --payload '{\"amount\": 20}'"
    )]
    Send {
        name: String,
        /// What it is about, such as an order's id
        #[arg(long)]
        key: Option<String>,
        /// JSON, or @file
        #[arg(long, value_name = "JSON", value_parser = value_argument)]
        payload: Option<Value>,
        /// A second event with this id changes nothing
        #[arg(long)]
        id: Option<String>,
    },
    /// List the handlers' actions that have had no effect, oldest first
    #[command(after_help = "Example:\n  fermata event failures --handler on_payment")]
    Failures {
        #[arg(long, value_name = "NAME")]
        handler: Option<String>,
        #[arg(long, default_value_t = 30)]
        limit: usize,
    },
    /// Attempt a failed action again now
    #[command(after_help = "Example:\n  fermata event retry $id")]
    Retry { id: String },
    /// Discard a failure, so that its action never happens
    #[command(after_help = "Example:\n  fermata event discard $id")]
    Discard { id: String },
}

pub fn run(command: Command, client: &Client) -> Result<()> {
    match command {
        Command::Send { name, key, payload, id } => {
            let event = json!({ "name": name, "key": key, "payload": payload, "id": id });
            let reply = client.send(Method::POST, &["events"], &event)?;
            let woke = count(reply["woke"].as_u64().unwrap_or(0), "wait");
            client.report(&reply, format!("Sent {}, which ended {woke}", printable(&name)));
        }
        Command::Failures { handler, limit } => list_failures(client, handler.unwrap_or_default(), limit)?,
        Command::Retry { id } => {
            let reply = client.call(Method::POST, &["events", "failures", &id, "retry"], &[], None)?;
            ensure!(
                reply["resolved"] == true,
                "the action failed again: {}",
                cell(&reply["failure"]["cause"])
            );
            client.report(&reply, format!("Retried {}, which is now resolved", printable(&id)));
        }
        Command::Discard { id } => {
            client.call(Method::DELETE, &["events", "failures", &id], &[], None)?;
            client.report(&json!({ "id": id }), format!("Discarded {}", printable(&id)));
        }
    }
    Ok(())
}

fn list_failures(client: &Client, handler: String, limit: usize) -> Result<()> {
    let mut failures = Vec::new();
    let mut cursor = Some(String::new());
    while let Some(after) = cursor.filter(|_| failures.len() < limit) {
        let page_size = MAX_PAGE_SIZE.min(limit - failures.len());
        let query = [("handler", handler.clone()), ("after", after), ("size", page_size.to_string())];
        let page = client.get(&["events", "failures"], &query)?;
        failures.extend_from_slice(entries(&page["results"]));
        cursor = page["next"].as_str().map(str::to_owned);
    }
    let headings = ["ID", "STATUS", "HANDLER", "EVENT", "ACTION", "LAST ATTEMPT", "CAUSE"];
    client.print_table(&failures, "failures", headings, |failure| {
        Ok([
            cell(&failure["id"]),
            status(text(&failure["status"])),
            cell(&failure["handler"]),
            cell(&failure["event"]),
            cell(&failure["action"]),
            client.when(&failure["lastFailedAt"])?,
            cell(&failure["cause"]),
        ])
    })
}
