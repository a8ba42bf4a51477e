//! `fermata check`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use fermata_core::Settings;
use fermata_core::json::{self, Map, Value, json};

use crate::definitions::{Checked, summary};
use crate::files::Fault;
use crate::terminal;

/// Check definitions as a save would, with no server
#[derive(clap::Args)]
#[command(after_help = "Example:\n  fermata check examples/*.json --limits guarded")]
pub struct Check {
    /// JSON or YAML files, or folders of them
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,

    #[command(flatten)]
    settings: SettingsFlags,

    /// Print the faults as JSON
    #[arg(long)]
    json: bool,
}

/// The workspace settings that can be given on the command line.
#[derive(clap::Args)]
pub struct SettingsFlags {
    /// The workspace's time zone, such as Europe/Madrid
    #[arg(long, env = "FERMATA_TIME_ZONE", value_name = "ZONE")]
    time_zone: Option<String>,

    /// Limits on waits: open, guarded, or an object such as '{"maxDuration": "90 days"}'
    #[arg(long, env = "FERMATA_LIMITS")]
    limits: Option<String>,
}

impl SettingsFlags {
    /// In the form of a change to the settings, and known to be a valid one.
    pub fn to_change(&self) -> Result<Map> {
        let mut change = Map::new();
        change.extend(self.time_zone.as_ref().map(|zone| ("timeZone".to_owned(), json!(zone))));
        if let Some(limits) = &self.limits {
            let is_object = limits.trim_start().starts_with('{');
            let limits = if is_object {
                json::parse(limits.as_bytes()).context("--limits is not valid JSON")?
            } else {
                json!(limits)
            };
            change.insert("limits".to_owned(), limits);
        }
        Settings::default().changed(change.clone().into())?;
        Ok(change)
    }

    pub fn to_settings(&self) -> Result<Settings> {
        Ok(Settings::default().changed(self.to_change()?.into())?)
    }
}

impl Check {
    pub fn run(self) -> Result<ExitCode> {
        let checked = Checked::read(&self.files, &self.settings.to_settings()?)?;
        if self.json {
            terminal::print_json(
                &json!({ "valid": checked.is_valid(), "faults": checked.faults.iter().map(to_json).collect::<Value>() }),
            );
        } else {
            checked.faults.iter().for_each(terminal::tell);
            checked.is_valid().then(|| terminal::print(format!("ok: {}", summary(&checked.definitions))));
        }
        Ok(terminal::exit_code(checked.is_valid()))
    }
}

fn to_json(fault: &Fault) -> Value {
    let fermata_core::Remark { line, column, location, message, .. } = &fault.remark;
    json!({
        "file": fault.file.to_string_lossy(), "line": line, "column": column, "path": location.to_string(),
        "severity": fault.severity(), "message": message
    })
}
