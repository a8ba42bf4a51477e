//! `fermata waits`.

use anyhow::{Context, Result, bail, ensure};
use clap::builder::NonEmptyStringValueParser;
use fermata_core::WaitKind;
use fermata_core::json::{Map, Value, json};
use fermata_core::{RunId, TaskId};
use fermata_engine::WaitChange;
use fermata_time::Moment;
use reqwest::Method;

use super::{Client, RequestError, entries, moment, text};
use crate::terminal::{self, WARY, cell, count, paint};

const LARGEST_PAGE: usize = 1000;
const BAR_WIDTH: u64 = 40;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List open waits, in the order they wake
    #[command(after_help = "Example:\n  fermata waits list --workflow approval --to 2d")]
    List {
        #[command(flatten)]
        filter: Filter,
        #[arg(long, default_value_t = 30)]
        limit: usize,
    },
    /// Count the waits that will wake, by when
    #[command(after_help = "Example:\n  fermata waits forecast --to 24h --bucket 1h")]
    Forecast {
        #[command(flatten)]
        filter: Filter,
        /// The length of each row
        #[arg(long, value_name = "DURATION", default_value = "1d")]
        bucket: String,
    },
    /// Give waits another moment
    #[command(
        after_help = "Examples:\n  fermata waits move $id --until '2027-03-04 09:00'\n  fermata waits move --workflow drip --to 1d --by 2h"
    )]
    Move {
        #[command(flatten)]
        chosen: Chosen,
        /// The new moment, or a duration from now
        #[arg(long, value_name = "MOMENT", required_unless_present = "by", conflicts_with = "by")]
        until: Option<String>,
        /// How much later, or with a minus earlier
        #[arg(long, value_name = "DURATION", allow_hyphen_values = true)]
        by: Option<String>,
    },
    /// End waits now, as if their moments had come
    #[command(after_help = "Examples:\n  fermata waits wake $id\n  fermata waits wake --workflow drip")]
    Wake {
        #[command(flatten)]
        chosen: Chosen,
    },
    /// Finish a bulk change that was cut short, or list those that have not finished
    #[command(after_help = "Examples:\n  fermata waits resume\n  fermata waits resume 5f0c52e1a7b39d04")]
    Resume {
        /// Without it, the unfinished changes are listed
        id: Option<String>,
        /// Leave the remaining waits as they are, and forget the change
        #[arg(long, requires = "id")]
        discard: bool,
    },
}

#[derive(clap::Args)]
pub struct Filter {
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    workflow: Option<String>,
    /// Those of this run
    #[arg(long, value_name = "ID", value_parser = NonEmptyStringValueParser::new())]
    workflow_id: Option<String>,
    /// Those of the runs with this correlation id
    #[arg(long, value_name = "ID", value_parser = NonEmptyStringValueParser::new())]
    correlation_id: Option<String>,
    #[arg(long, value_parser = WaitKind::ALL.map(WaitKind::name), ignore_case = true)]
    kind: Option<String>,
    /// Those that wake at or after this moment, or this long from now
    #[arg(long, value_name = "MOMENT")]
    from: Option<String>,
    /// Those that wake before this moment, or within this long
    #[arg(long, value_name = "MOMENT")]
    to: Option<String>,
}

#[derive(clap::Args)]
pub struct Chosen {
    /// A wait's task id, or the id of a run that has one open wait. Without it, all that match and have a moment
    #[arg(conflicts_with_all = ["workflow", "workflow_id", "correlation_id", "kind", "from", "to"])]
    id: Option<String>,
    #[command(flatten)]
    filter: Filter,
    /// Do not ask before a bulk change
    #[arg(long, short)]
    yes: bool,
}

enum Goal {
    Until(Moment),
    By(String),
}

pub fn run(command: Command, client: &Client) -> Result<()> {
    match command {
        Command::List { filter, limit } => list(client, filter.to_query(client)?, limit),
        Command::Forecast { filter, bucket } => {
            forecast(client, [filter.to_query(client)?, vec![("bucket", bucket)]].concat())
        }
        Command::Move { chosen, until: Some(until), .. } => {
            chosen.send(client, Goal::Until(client.read_moment(&until)?), ["Move", "Moved"])
        }
        Command::Move { chosen, by, .. } => {
            chosen.send(client, Goal::By(by.unwrap_or_default()), ["Move", "Moved"])
        }
        Command::Wake { chosen } => chosen.send(client, Goal::Until(client.now()?), ["Wake", "Woke"]),
        Command::Resume { id: None, .. } => list_unfinished_changes(client),
        Command::Resume { id: Some(id), discard: false } => report_shift(
            client,
            client.call(Method::POST, &["waits", "shifts", &id, "resume"], &[], None),
            "Changed",
        ),
        Command::Resume { id: Some(id), discard: true } => {
            client.call(Method::DELETE, &["waits", "shifts", &id], &[], None)?;
            client.report(&json!({ "discarded": id }), "The remaining waits stay as they are");
            Ok(())
        }
    }
}

fn list_unfinished_changes(client: &Client) -> Result<()> {
    let changes = client.get(&["waits", "shifts"], &[])?;
    let headings = ["ID", "ACTION", "WAITS", "STARTED", "BY"];
    client.print_table(entries(&changes), "unfinished bulk changes", headings, |change| {
        let [id, action, wait_count, started_by] =
            ["shiftId", "action", "matched", "startedBy"].map(|key| cell(&change[key]));
        Ok([id, action, wait_count, client.when(&change["startTime"])?, started_by])
    })
}

/// Prints the outcome of a bulk change, and fails unless every wait was changed. `verb` is in the past tense.
fn report_shift(client: &Client, response: Result<Value>, verb: &str) -> Result<()> {
    let outcome = match response {
        Ok(outcome) => outcome,
        Err(error) => match error.downcast_ref() {
            Some(RequestError::ConnectionLost { .. }) => bail!(
                "{error}, so the change may have been cut short with only some waits moved. Do not repeat it: \
                 `fermata waits resume` lists it if it has not finished"
            ),
            Some(RequestError::Rejected { body }) if body["shiftId"].is_string() => {
                client.flags.json.then(|| terminal::print_json(body));
                bail!("{error}, with `fermata waits resume {}`", text(&body["shiftId"]))
            }
            _ => return Err(error),
        },
    };
    client.report(&outcome, format!("{verb} {}", count(outcome["moved"].as_u64().unwrap_or(0), "wait")));
    ensure!(
        outcome["refused"] == 0,
        "{} stayed where they were: {}",
        outcome["refused"],
        text(&outcome["firstRefusal"])
    );
    Ok(())
}

fn list(client: &Client, query: Vec<(&str, String)>, limit: usize) -> Result<()> {
    let (mut waits, mut next) = (Vec::new(), Some(String::new()));
    while let Some(after) = next.clone().filter(|_| waits.len() < limit) {
        let paging = [("after", after), ("size", LARGEST_PAGE.min(limit - waits.len()).to_string())];
        let page = client.get(&["waits"], &[&query[..], &paging].concat())?;
        waits.extend_from_slice(entries(&page["results"]));
        next = page["next"].as_str().map(str::to_owned);
    }
    client.print_table(&waits, "open waits", ["WAKES", "KIND", "WORKFLOW", "STEP", "RUN"], |it| {
        let [kind, workflow, step, run] =
            ["kind", "workflowType", "referenceTaskName", "workflowId"].map(|key| cell(&it[key]));
        Ok([client.when(&it["wakeAt"])?, kind, workflow, step, run])
    })?;
    next.inspect(|_| terminal::tell("There are more; raise --limit."));
    if !entries(&client.get(&["waits", "shifts"], &[])?).is_empty() {
        terminal::tell("A bulk change has not finished; `fermata waits resume` lists it.");
    }
    Ok(())
}

fn forecast(client: &Client, query: Vec<(&str, String)>) -> Result<()> {
    let forecast = client.get(&["waits", "forecast"], &query)?;
    client.print(&forecast, || {
        let (buckets, size) =
            (entries(&forecast["buckets"]), |bucket: &Value| bucket["count"].as_u64().unwrap_or(0));
        let largest = buckets.iter().map(size).max().unwrap_or(0).max(1);
        let row = |it: &Value| {
            let bar = "█".repeat((size(it) * BAR_WIDTH).div_ceil(largest) as usize);
            Ok([client.when(&it["from"])?, size(it).to_string(), paint(WARY, bar)])
        };
        let table =
            terminal::table(["FROM", "WAKE", ""], buckets.iter().map(row).collect::<Result<Vec<_>>>()?);
        Ok(format!("{table}\n\n{} in all", count(forecast["total"].as_u64().unwrap_or(0), "wait")))
    })
}

impl Filter {
    fn to_query(&self, client: &Client) -> Result<Vec<(&'static str, String)>> {
        let read = |text: &Option<String>| {
            text.as_ref().map(|text| client.read_moment(text).map(|at| at.to_string())).transpose()
        };
        let (from, to) = (read(&self.from).context("--from")?, read(&self.to).context("--to")?);
        let all = [
            ("workflow", self.workflow.clone()),
            ("workflowId", self.workflow_id.clone()),
            ("correlationId", self.correlation_id.clone()),
            ("kind", self.kind.clone()),
            ("from", from),
            ("to", to),
        ];
        Ok(all.into_iter().filter_map(|(key, value)| Some((key, value?))).collect())
    }
}

impl Chosen {
    fn send(&self, client: &Client, goal: Goal, [verb, done]: [&str; 2]) -> Result<()> {
        if let Some(id) = &self.id {
            return move_one(client, id, goal, done);
        }
        let mut request: Map = self
            .filter
            .to_query(client)?
            .into_iter()
            .map(|(key, value)| (key.to_owned(), value.into()))
            .collect();
        match goal {
            Goal::Until(until) => request.insert("until".to_owned(), until.to_string().into()),
            Goal::By(by) => request.insert("by".to_owned(), by.into()),
        };
        let shift = |request: &Map, is_dry_run: bool| {
            client.call(
                Method::POST,
                &["waits", "shift"],
                &[("dryRun", is_dry_run.to_string())],
                Some(json!(request).to_string()),
            )
        };
        let matched = shift(&request, true)?["matched"].as_u64().unwrap_or(0);
        terminal::confirm(&format!("{verb} {}", count(matched, "wait")), self.yes || matched == 0)?;
        let spinner = terminal::spinner(format!("{verb}: {}", count(matched, "wait")));
        request.extend((!self.yes).then(|| ("shown".to_owned(), matched.into())));
        let response = shift(&request, false);
        drop(spinner);
        report_shift(client, response, done)
    }
}

fn move_one(client: &Client, id: &str, goal: Goal, done: &str) -> Result<()> {
    let task = match RunId::parse(id) {
        Some(run) => only_wait_of(client, run)?,
        None => TaskId::parse(id).with_context(|| format!("`{id}` is not the id of a run or a task"))?,
    }
    .to_string();
    let until = match goal {
        Goal::Until(until) => until,
        Goal::By(by) => {
            let from = moment(&client.get(&["tasks", &task], &[])?["wait"]["wakeAt"]);
            WaitChange::by(&by)?.destination(from).context("that wait has no moment; use --until")?
        }
    };
    let moved = client.send(Method::PUT, &["waits", &task], &json!({ "until": until.to_string() }))?;
    client.report(
        &moved,
        format!("{done} {}: {}", cell(&moved["referenceTaskName"]), client.when(&moved["wakeAt"])?),
    );
    Ok(())
}

fn only_wait_of(client: &Client, run: RunId) -> Result<TaskId> {
    let beats = client.steps(&run.to_string(), 0, None)?;
    let open: Vec<_> =
        beats.iter().filter(|beat| beat.task_type == "WAIT" && beat.ended_at.is_none()).collect();
    let choices = || {
        open.iter()
            .take(10)
            .map(|it| format!("{} for {}", run.task(it.seq), it.reference))
            .collect::<Vec<_>>()
    };
    match open[..] {
        [only] => Ok(run.task(only.seq)),
        [] => bail!("the run {run} has no open WAIT"),
        _ => {
            bail!("the run has {} open waits; name one by its task id: {}", open.len(), choices().join(", "))
        }
    }
}
