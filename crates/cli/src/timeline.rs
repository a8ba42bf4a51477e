//! A run's steps as a table, for a simulated run and a real one alike.

use fermata_core::json::Value;
use fermata_core::{Beat, TaskStatus};
use fermata_engine::simulation::Simulated;
use fermata_time::{Moment, Zone, format_distance, format_duration, format_roughly};

use crate::terminal::{self, BOLD, FAINT, WARY, cell, count, paint, printable};

pub const HEADINGS: [&str; 6] = ["WHEN", "STEP", "TYPE", "TOOK", "CREDITS", "WHAT HAPPENED"];
/// Of a longer timeline, only so many steps at each end are shown.
const ENDS: usize = 40;

pub fn row(beat: &Beat, depth: usize, is_mocked: bool, zone: &Zone, now: Moment) -> [String; 6] {
    let took = beat.ended_at.map(|at| at.since(beat.began_at)).filter(|took| !took.is_zero());
    let is_plain =
        matches!(beat.status, TaskStatus::Completed | TaskStatus::InProgress | TaskStatus::Scheduled);
    let due = beat.due_at.map(|at| format!("due {} ({})", zone.show(at), format_distance(at, now)));
    let words = [
        (!is_plain).then(|| terminal::status(beat.status.name())),
        is_mocked.then(|| paint(FAINT, "mocked")),
        Some(printable(&beat.remark)).filter(|remark| !remark.is_empty()),
        due,
    ];
    [
        zone.show(beat.began_at),
        "  ".repeat(depth) + &printable(&beat.reference),
        paint(FAINT, &beat.task_type),
        took.map_or_else(
            || if beat.ended_at.is_none() { paint(WARY, "open") } else { String::new() },
            format_roughly,
        ),
        if beat.credits > 0 { beat.credits.to_string() } else { String::new() },
        words.into_iter().flatten().collect::<Vec<_>>().join(", "),
    ]
}

pub fn table(mut rows: Vec<[String; 6]>, shows_all: bool) -> String {
    if !shows_all && rows.len() > 3 * ENDS {
        let mut gap: [String; 6] = Default::default();
        (gap[0], gap[5]) = (
            paint(FAINT, "…"),
            paint(FAINT, format!("{} more steps, which --all shows", rows.len() - 2 * ENDS)),
        );
        rows.splice(ENDS..rows.len() - ENDS, [gap]);
    }
    terminal::table(HEADINGS, rows)
}

/// A line for each of the reason and the output that a run has.
pub fn result(reason: Option<&str>, output: &Value) -> String {
    let reason = reason.map(|reason| format!("\nReason: {}", printable(reason)));
    let output =
        output.as_object().filter(|fields| !fields.is_empty()).map(|_| format!("\nOutput: {}", cell(output)));
    reason.into_iter().chain(output).collect()
}

pub fn of_simulation(simulated: &Simulated, shows_all: bool) -> String {
    let Simulated { run, steps, stopped_at, .. } = simulated;
    let zone = run.origin.zone();
    let rows = steps.iter().flat_map(|step| {
        let heading = step.begins.as_ref().map(|name| {
            let mut heading: [String; 6] = Default::default();
            heading[5] = paint(BOLD, format!("In a separate run of {name}:"));
            heading
        });
        heading.into_iter().chain([row(&step.beat, step.depth, step.is_mocked, &zone, *stopped_at)])
    });
    format!("{}\n\n{}", table(rows.collect(), shows_all), ending(simulated))
}

pub fn ending(simulated @ Simulated { run, stopped_at, credits, .. }: &Simulated) -> String {
    let (when, after) =
        (run.origin.zone().show(*stopped_at), format_duration(stopped_at.since(run.origin.created_at)));
    let rest = match simulated.hindrance() {
        Some(cause) => format!(" so far\n{}", printable(&cause)),
        None => result(run.reason(), run.output().value()),
    };
    format!(
        "{} on {when}, after {after}, for {}{rest}",
        terminal::status(run.state()),
        count(*credits, "credit")
    )
}
