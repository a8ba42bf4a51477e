//! `fermata run`.

mod choose;
mod seen;
mod show;

use std::process::ExitCode;

use anyhow::Result;
use fermata_core::Json;
use fermata_core::json::json;
use reqwest::Method;

use self::choose::{Chosen, Filter};
use super::{Client, text};
use crate::files::object_argument;
use crate::terminal::{self, cell, count};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Start a run, and print its id. With --time-zone, the run gets that zone
    #[command(after_help = "Example:\n  fermata run start short_wait --input '{\"name\": \"Ada\"}' --follow")]
    Start {
        workflow: String,
        /// [default: the highest]
        #[arg(long)]
        version: Option<u32>,
        /// JSON, or @file
        #[arg(long, value_name = "JSON", value_parser = object_argument)]
        input: Option<Json>,
        /// Your own name for the run, to find it by
        #[arg(long, value_name = "ID")]
        correlation_id: Option<String>,
        /// Show each step as it happens, and exit with 1 if the run fails
        #[arg(long, short)]
        follow: bool,
    },
    /// Show a run and its timeline
    #[command(after_help = "Example:\n  fermata run show $id --follow")]
    Show {
        id: String,
        /// Show each step as it happens, and exit with 1 if the run fails
        #[arg(long, short)]
        follow: bool,
        /// Show every step of a long run
        #[arg(long)]
        all: bool,
    },
    /// List runs, newest first
    #[command(after_help = "Example:\n  fermata run list --workflow approval --state waiting")]
    List {
        #[command(flatten)]
        filter: Filter,
        #[arg(long, default_value_t = 30)]
        limit: usize,
    },
    /// End a run's wait, with an output
    #[command(after_help = "Example:\n  fermata run signal $id --output '{\"approved\": true}'")]
    Signal {
        id: String,
        /// The reference of any open task [default: the first open WAIT]
        #[arg(long, value_name = "REF")]
        task: Option<String>,
        /// JSON, or @file
        #[arg(long, value_name = "JSON", value_parser = object_argument)]
        output: Option<Json>,
        /// Fail the task instead
        #[arg(long)]
        fail: bool,
    },
    /// Keep runs from taking further steps
    #[command(after_help = "Examples:\n  fermata run pause $id\n  fermata run pause --workflow drip")]
    Pause(Chosen),
    /// Let paused runs go on
    #[command(after_help = "Example:\n  fermata run resume --workflow drip")]
    Resume(Chosen),
    /// End runs
    #[command(after_help = "Example:\n  fermata run terminate $id --reason 'The order was cancelled'")]
    Terminate {
        #[command(flatten)]
        chosen: Chosen,
        #[arg(long)]
        reason: Option<String>,
    },
    /// Try the unsuccessful tasks of ended runs again
    #[command(after_help = "Example:\n  fermata run retry --workflow payment --state failed")]
    Retry(Chosen),
    /// Delete a run, even a damaged one, and terminate it first if it is open
    #[command(after_help = "Examples:\n  fermata run remove $id\n  fermata run remove 42")]
    Remove {
        /// A run's id, or the key of a damaged run, as `fermata store verify` gives it
        #[arg(value_name = "ID|KEY")]
        run: String,
    },
}

pub fn run(command: Command, client: &Client) -> Result<ExitCode> {
    match command {
        Command::Start { workflow, version, input, correlation_id, follow } => {
            let zone = client.flags.time_zone.as_ref().map(|zone| zone.name());
            let input = input.unwrap_or_default();
            let request = json!({ "name": workflow, "version": version, "input": input, "correlationId": correlation_id, "timeZone": zone });
            let id = client.send(Method::POST, &["workflow"], &request)?;
            if follow {
                terminal::tell(format!("Started {}", cell(&id)));
                return show::follow(client, text(&id));
            }
            client.print(&json!({ "workflowId": id }), || Ok(cell(&id)))?;
        }
        Command::Show { id, follow: true, .. } => return show::follow(client, &id),
        Command::Show { id, all, .. } => show::show(client, &id, all)?,
        Command::List { filter, limit } => {
            let (runs, total) = filter.find(client, &[], limit)?;
            client.print_table(
                &runs,
                "such runs",
                ["ID", "WORKFLOW", "STATE", "STARTED", "WAKES"],
                |it| {
                    let [started, wakes] = ["startTime", "wakeAt"].map(|key| client.when(&it[key]));
                    Ok([
                        cell(&it["workflowId"]),
                        cell(&it["workflowType"]),
                        terminal::status(text(&it["state"])),
                        started?,
                        wakes?,
                    ])
                },
            )?;
            (total > runs.len() as u64).then(|| {
                terminal::tell(format!("These are {} of {}; raise --limit.", runs.len(), count(total, "run")))
            });
        }
        Command::Signal { id, task, output, fail } => {
            let (status, output) = (
                if fail { "FAILED" } else { "COMPLETED" },
                Some(output.unwrap_or_default().text().to_owned()),
            );
            // The synchronous form, unlike the other, refuses a run that has ended.
            match &task {
                Some(task) => client.call(Method::POST, &["tasks", &id, task, status], &[], output)?,
                None => client.call(
                    Method::POST,
                    &["tasks", &id, status, "signal", "sync"],
                    &[("timeoutMillis", "1".to_owned())],
                    output,
                )?,
            };
            let run = client.get(&["workflow", &id, "status"], &[])?;
            client
                .report(&run, format!("Signalled. The run is now {}", terminal::status(text(&run["state"]))));
        }
        Command::Pause(chosen) => {
            chosen.change(client, Method::PUT, ["Pause", "Paused"], &["RUNNING"], None)?
        }
        Command::Resume(chosen) => {
            chosen.change(client, Method::PUT, ["Resume", "Resumed"], &["PAUSED"], None)?
        }
        Command::Terminate { chosen, reason } => {
            chosen.change(
                client,
                Method::POST,
                ["Terminate", "Terminated"],
                &["RUNNING", "PAUSED"],
                reason,
            )?;
        }
        Command::Remove { run } => {
            let is_key = run.bytes().all(|byte| byte.is_ascii_digit());
            let path =
                if is_key { &["set-aside", &run][..] } else { &["workflow", &run, "terminate-remove"] };
            client.call(Method::DELETE, path, &[], None)?;
            client.report(&json!({ "removed": run }), "Removed 1 run".to_owned());
        }
        Command::Retry(chosen) => {
            chosen.change(
                client,
                Method::POST,
                ["Retry", "Retried"],
                &["FAILED", "TIMED_OUT", "TERMINATED"],
                None,
            )?;
        }
    }
    Ok(ExitCode::SUCCESS)
}
