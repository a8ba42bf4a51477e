//! Showing a run as it stands, or as it goes.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::Result;
use fermata_core::json::Value;
use fermata_core::{Beat, Seq};

use super::seen::Seen;
use crate::client::{Client, moment, text};
use crate::terminal::{self, BOLD, FAINT, cell, count, paint};
use crate::timeline;

const LOOK_EVERY: Duration = Duration::from_millis(200);

impl Client {
    pub(in crate::client) fn steps(&self, id: &str, after: Seq, count: Option<Seq>) -> Result<Vec<Beat>> {
        let stretch =
            [("after", after.to_string()), ("count", count.map(|it| it.to_string()).unwrap_or_default())];
        Ok(serde_json::from_value(self.get(&["workflow", id, "steps"], &stretch)?)?)
    }
}

pub fn show(client: &Client, id: &str, shows_all: bool) -> Result<()> {
    if client.flags.json {
        return client.print_reply(&["workflow", id]);
    }
    // One request, so that the header, the steps and the status all show the same state of the run.
    let reply = client.get(&["workflow", id, "timeline"], &[])?;
    client.print(&reply, || {
        let (run, steps) = (&reply["run"], serde_json::from_value::<Vec<Beat>>(reply["steps"].clone())?);
        let facts = [
            ("Run", cell(&run["workflowId"])),
            ("Correlation id", cell(&run["correlationId"])),
            ("Parent", cell(&run["parentWorkflowId"])),
            ("Started", client.when(&run["createTime"])?),
            ("Wakes", client.when(&run["wakeAt"])?),
            ("Ended", client.when(&run["endTime"])?),
            (
                "Input",
                Some(&run["input"])
                    .filter(|input| **input != serde_json::json!({}))
                    .map(cell)
                    .unwrap_or_default(),
            ),
        ];
        let facts = facts
            .into_iter()
            .filter(|(_, value)| !value.is_empty())
            .map(|(name, value)| [paint(FAINT, name), value]);
        let now = client.now()?;
        let rows = steps.iter().map(|beat| row(client, beat, now)).collect();
        let title = paint(BOLD, format!("{} version {}", text(&run["workflowName"]), run["workflowVersion"]));
        Ok(format!(
            "{title}\n{}\n\n{}\n\n{}",
            terminal::table(["", ""], facts),
            timeline::table(rows, shows_all),
            standing(run)
        ))
    })
}

/// Prints a step when it is first seen open, and again when it has ended.
pub fn follow(client: &Client, id: &str) -> Result<ExitCode> {
    let (mut seen, spinner) = (Seen::default(), terminal::spinner(""));
    let begun = Instant::now();
    loop {
        // The status first, so that the steps of a run that has ended are all there.
        let status = client.get(&["workflow", id, "status"], &[])?;
        let now = moment(&client.get(&["clock"], &[])?["now"]).unwrap_or_default();
        let read = |after, count| client.steps(id, after, count);
        for beat in if client.flags.json { Vec::new() } else { seen.news(status["life"].as_u64(), read)? } {
            let [_, step, task_type, took, _, words] = row(client, &beat, now);
            let cells = [client.zone.show(beat.changed_at()), step, task_type, took, words];
            let line = cells.into_iter().filter(|it| !it.is_empty()).collect::<Vec<_>>().join("  ");
            spinner.suspend(|| terminal::print(line));
        }
        match (text(&status["status"]), moment(&status["wakeAt"])) {
            ("RUNNING" | "PAUSED", Some(at)) => {
                spinner.set_message(format!("Wakes {}", fermata_time::format_distance(at, now)))
            }
            ("RUNNING" | "PAUSED", None) => spinner.set_message(cell(&status["state"])),
            (ending, _) => {
                let run = client.get(&["workflow", id], &[("includeTasks", false.to_string())])?;
                // Unless it has just been retried.
                if run["status"] == ending {
                    drop(spinner);
                    if client.flags.json {
                        client.print_reply(&["workflow", id])?;
                    } else {
                        terminal::print(standing(&run));
                    }
                    return Ok(terminal::exit_code(matches!(ending, "COMPLETED" | "TERMINATED")));
                }
            }
        }
        // Many runs are over in a moment.
        std::thread::sleep(LOOK_EVERY.min(begun.elapsed() / 2));
    }
}

fn row(client: &Client, beat: &Beat, now: fermata_time::Moment) -> [String; 6] {
    let mut row = timeline::row(beat, 0, false, &client.zone, now);
    row[5].extend(beat.sub_workflow_id.map(|child| paint(FAINT, format!(" run {child}"))));
    row
}

fn standing(run: &Value) -> String {
    let (state, credits) =
        (terminal::status(text(&run["state"])), count(run["credits"].as_u64().unwrap_or(0), "credit"));
    format!(
        "{state}, for {credits}{}",
        timeline::result(run["reasonForIncompletion"].as_str(), &run["output"])
    )
}
