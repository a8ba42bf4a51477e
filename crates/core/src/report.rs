//! The story of a wait, derived from its task whenever someone asks, so that it costs no writes.

use fermata_time::{Moment, format_duration};
use serde::Serialize;

use crate::tasks::wait::{Wake, reread};
use crate::{EndedBy, Run, Task, TaskStatus, Wait, json};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Error,
    Warning,
    Info,
    Debug,
}

#[derive(Debug, Serialize)]
pub struct ReportEntry {
    pub time: Moment,
    pub level: Level,
    pub code: &'static str,
    pub message: String,
}

impl Level {
    pub(crate) fn parse(name: &str) -> Option<Self> {
        let levels = [
            ("error", Self::Error),
            ("warning", Self::Warning),
            ("info", Self::Info),
            ("debug", Self::Debug),
        ];
        levels.into_iter().find(|(known, _)| known.eq_ignore_ascii_case(name.trim())).map(|(_, level)| level)
    }
}

/// The report of a WAIT, HUMAN or YIELD task, unless it skips its report.
pub fn report(run: &Run, task: &Task) -> Option<Vec<ReportEntry>> {
    let setting = |key| json::given(task.input.object(), key);
    let wait = task.wait.filter(|_| setting("skipReport").and_then(json::to_flag) != Some(true))?;
    let most = setting("reportLogLevel")
        .and_then(|level| Level::parse(&json::to_text(level)))
        .unwrap_or(Level::Info);

    let is_refused = task.status != TaskStatus::TimedOut && wait.ended_by.is_none() && task.reason.is_some();
    let mut entries = Vec::new();
    let mut add = |time, (level, code, message)| entries.push(ReportEntry { time, level, code, message });
    if is_refused {
        add(task.updated_at, (Level::Error, "refused", task.reason.clone().unwrap_or_default()));
    } else {
        beginning(run, task, wait).into_iter().for_each(|line| add(task.scheduled_at, line));
        if let Some((moved_at, wake_at)) = wait.moved_at.zip(wait.wake_at) {
            add(moved_at, (Level::Info, "moved", format!("Moved to {}", run.origin.zone().format(wake_at))));
        }
        ending(task, wait).into_iter().for_each(|line| add(task.updated_at, line));
    }
    entries.retain(|entry| entry.level <= most);
    Some(entries)
}

type Line = (Level, &'static str, String);

fn beginning(run: &Run, task: &Task, wait: Wait) -> Vec<Line> {
    let mut lines = Vec::new();
    let written = |keys: &[&str]| {
        keys.iter()
            .find_map(|key| json::given(task.input.object(), key))
            .map(json::to_text)
            .unwrap_or_default()
    };
    let calendar = written(&["businessCalendar"]);
    let mut read = |message| lines.push((Level::Debug, "input_read", message));
    match reread(run, task).filter(|_| task.node(&run.plan).declared_type == "WAIT") {
        Some(_) if !calendar.is_empty() => read(format!(
            "Read `{}` on the business calendar `{calendar}`",
            written(&["duration", "until", "wait_until"])
        )),
        Some(_) if task.retry.is_some() => {
            read("This is a retry, which keeps the first attempt's moment".to_owned())
        }
        Some(Wake::After(duration)) => {
            read(format!("Read the duration `{}` as {}", written(&["duration"]), format_duration(duration)));
        }
        Some(Wake::At(until, zone)) => {
            let zone = if until.names_zone { "the zone that it names" } else { &zone };
            read(format!("Read `{}`, in {zone}, as {}", written(&["until", "wait_until"]), until.moment));
            lines.extend(
                until.out_of_season.map(|warning| (Level::Warning, "abbreviation_out_of_season", warning)),
            );
        }
        Some(Wake::OnSignal) => read("Neither a duration nor a moment was given".to_owned()),
        None => {}
    }
    lines.push(match wait.wake_at.map(|wake_at| (wake_at, run.origin.zone().format(wake_at))) {
        _ if wait.moved_at.is_some() => (Level::Info, "parked", "Parked".to_owned()),
        Some((wake_at, shown)) if wake_at < task.scheduled_at => {
            let past = format_duration(task.scheduled_at.since(wake_at));
            (
                Level::Warning,
                "already_past",
                format!("{shown} was already {past} in the past, so there was no wait"),
            )
        }
        Some((_, shown)) => (Level::Info, "parked", format!("Parked until {shown}")),
        None if !written(&["forEvent"]).is_empty() => {
            (Level::Info, "parked", "Parked until an event".to_owned())
        }
        None => (Level::Info, "parked", "Parked until a signal or an update".to_owned()),
    });
    lines
}

fn ending(task: &Task, wait: Wait) -> Option<Line> {
    let ended_at = task.ended_at()?;
    let waited = format_duration(ended_at.since(task.scheduled_at));
    let message = match (wait.ended_by, wait.wake_at) {
        (Some(EndedBy::Timer), Some(wake_at)) => {
            let late = ended_at.since(wake_at.max(task.scheduled_at));
            format!("Ended by its timer after {waited}, {} ms late", late.as_millis())
        }
        (Some(EndedBy::Event), _) => format!("Ended by an event after {waited}, as {}", task.status.name()),
        (Some(_), _) => format!("Ended by a signal after {waited}, as {}", task.status.name()),
        (None, _) => match &task.reason {
            Some(reason) => format!("Ended by a timeout after {waited}: {reason}"),
            None => format!("Cancelled after {waited}, because the run ended"),
        },
    };
    Some((Level::Info, "ended", message))
}
