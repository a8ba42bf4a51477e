//! `fermata workflow`.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use fermata_core::json::{Value, json};
use fermata_core::limits::PAYLOAD_BYTES;
use fermata_engine::Definitions;
use reqwest::Method;

use super::{Client, entries, text};
use crate::definitions::{Checked, summary};
use crate::terminal::{self, cell, count, printable};

/// Maximum size of a request, in bytes, when the definitions do not fit in one.
const BATCH_BYTES: usize = 2 << 20;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Save workflows, with any task definitions and calendars beside them, replacing those of the same name and version
    #[command(after_help = "Example:\n  fermata workflow put approval.yaml flows/")]
    Put {
        /// JSON or YAML files, or folders of them
        #[arg(required = true, value_name = "FILE|DIR")]
        files: Vec<PathBuf>,
    },
    /// List the highest version of each workflow
    #[command(after_help = "Example:\n  fermata workflow list")]
    List,
    /// Print a definition
    #[command(after_help = "Example:\n  fermata workflow get approval --version 2 > approval.json")]
    Get {
        name: String,
        /// [default: the highest]
        #[arg(long)]
        version: Option<u32>,
    },
    /// Delete a workflow. Its runs go on
    #[command(after_help = "Example:\n  fermata workflow delete approval --version 1")]
    Delete {
        name: String,
        /// [default: all of them]
        #[arg(long)]
        version: Option<u32>,
        /// Do not ask before deleting several versions
        #[arg(long, short)]
        yes: bool,
    },
}

pub fn run(command: Command, client: &Client) -> Result<()> {
    match command {
        Command::Put { files } => put(client, &files),
        Command::List => {
            let workflows = client.get(&["metadata", "workflow", "latest-versions"], &[])?;
            client.print_table(
                entries(&workflows),
                "workflows",
                ["NAME", "VERSION", "SAVED", "DESCRIPTION"],
                |it| {
                    let saved =
                        client.when(&it[if it["updateTime"] == 0 { "createTime" } else { "updateTime" }])?;
                    Ok([cell(&it["name"]), cell(&it["version"]), saved, cell(&it["description"])])
                },
            )
        }
        Command::Get { name, version } => {
            let query = [("version", version.map(|it| it.to_string()).unwrap_or_default())];
            terminal::print_json(&client.get(&["metadata", "workflow", &name], &query)?);
            Ok(())
        }
        Command::Delete { name, version, yes } => {
            let versions: Vec<Value> = match version {
                Some(version) => vec![version.into()],
                None => entries(&client.get(&["metadata", "workflow", &name, "versions"], &[])?)
                    .iter()
                    .map(|it| it["version"].clone())
                    .collect(),
            };
            ensure!(
                !versions.is_empty(),
                "there is no workflow `{name}`; `fermata workflow list` shows those there are"
            );
            let what = format!("{} of {}", count(versions.len() as u64, "version"), printable(&name));
            terminal::confirm(&format!("Delete {what}"), yes || versions.len() == 1)?;
            for version in &versions {
                client.call(
                    Method::DELETE,
                    &["metadata", "workflow", &name, &version.to_string()],
                    &[],
                    None,
                )?;
            }
            client.report(&json!({ "name": name, "deleted": versions }), format!("Deleted {what}"));
            Ok(())
        }
    }
}

pub(super) fn put(client: &Client, files: &[PathBuf]) -> Result<()> {
    let known = entries(&client.get(&["calendars"], &[])?).to_vec();
    let definitions =
        Checked::read_to_save(files, &client.settings()?, known)?.or_refuse("nothing was saved")?;
    let Definitions { workflows, task_defs, calendars } = &definitions;
    for calendar in calendars {
        client.send(Method::PUT, &["calendars", text(&calendar["name"])], calendar)?;
    }
    send_in_batches(client, Method::POST, "taskdefs", task_defs.values())?;
    send_in_batches(client, Method::PUT, "workflow", workflows.iter())?;
    let names = |all: &[Value]| all.iter().map(|it| it["name"].clone()).collect::<Value>();
    let saved = json!({ "workflows": names(workflows), "taskDefs": Vec::from_iter(task_defs.keys()), "calendars": names(calendars) });
    client.report(&saved, format!("Saved {}", summary(&definitions)));
    Ok(())
}

/// Sends `definitions` to `/metadata/{route}`. They are saved in one atomic request if they fit in one.
fn send_in_batches<'a>(
    client: &Client,
    method: Method,
    route: &str,
    definitions: impl Iterator<Item = &'a Value>,
) -> Result<()> {
    let texts: Vec<_> = definitions.map(Value::to_string).collect();
    let fits_one_request = texts.iter().map(|text| text.len() + 1).sum::<usize>() < PAYLOAD_BYTES;
    let mut saved_count = 0;
    while saved_count < texts.len() {
        let (unsent, mut byte_count) = (&texts[saved_count..], 0);
        let fits_batch = |text: &&String| {
            byte_count += text.len() + 1;
            fits_one_request || byte_count <= BATCH_BYTES
        };
        let batch = &unsent[..unsent.iter().take_while(fits_batch).count().max(1)];
        let response =
            client.call(method.clone(), &["metadata", route], &[], Some(format!("[{}]", batch.join(","))));
        match saved_count {
            0 => response?,
            _ => response.with_context(|| {
                format!("only the first {saved_count} of {} definitions were saved", texts.len())
            })?,
        };
        saved_count += batch.len();
    }
    Ok(())
}
