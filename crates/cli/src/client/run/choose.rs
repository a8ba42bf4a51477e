//! Choosing runs by their ids or by a filter, and changing them all.

use std::collections::HashSet;

use anyhow::{Context, Result, bail, ensure};
use clap::builder::NonEmptyStringValueParser;
use fermata_core::Run;
use fermata_core::json::{Map, Value, json};
use fermata_core::search::condition;
use indicatif::ProgressBar;
use reqwest::Method;

use crate::client::{Client, entries, text};
use crate::terminal::{self, cell, count};

const LARGEST_PAGE: usize = 5000;
const LARGEST_BULK: usize = 1000;

// An empty value is mostly a shell variable that was not set.
#[derive(clap::Args)]
pub struct Filter {
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    workflow: Option<String>,
    #[arg(long, ignore_case = true, value_parser = Run::STATES)]
    state: Option<String>,
    #[arg(long, value_name = "ID", value_parser = NonEmptyStringValueParser::new())]
    correlation_id: Option<String>,
    /// A search, such as "version = 2 AND priority > 0"
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    query: Option<String>,
}

#[derive(clap::Args)]
pub struct Chosen {
    /// Without any, all runs that match the filter
    #[arg(value_name = "ID", conflicts_with_all = ["workflow", "state", "correlation_id", "query"])]
    ids: Vec<String>,
    #[command(flatten)]
    filter: Filter,
    /// Do not ask before a bulk change
    #[arg(long, short)]
    yes: bool,
}

impl Filter {
    fn conditions(&self) -> Vec<String> {
        let named = [
            ("workflowType", &self.workflow),
            ("state", &self.state),
            ("correlationId", &self.correlation_id),
        ];
        let named = named.into_iter().filter_map(|(field, value)| Some(condition(field, &[value.as_ref()?])));
        named.chain(self.query.clone()).collect()
    }

    /// The first `most` summaries, of runs with any of `statuses` if there are some, and how many match.
    pub fn find(&self, client: &Client, statuses: &[&str], most: usize) -> Result<(Vec<Value>, u64)> {
        let mut runs = Vec::new();
        let total =
            self.go_through(client, statuses, most, client.flags.json, |run| runs.push(run.clone()))?;
        Ok((runs, total))
    }

    fn go_through(
        &self,
        client: &Client,
        statuses: &[&str],
        most: usize,
        includes_payloads: bool,
        mut take: impl FnMut(&Value),
    ) -> Result<u64> {
        let of_status = (!statuses.is_empty()).then(|| condition("status", statuses));
        let conditions: Vec<_> = self.conditions().into_iter().chain(of_status).collect();
        // Pages go by start time, since a run that stops matching would shift a later one back onto a page that has been read.
        let (mut seen, mut until, mut start, mut total) = (HashSet::new(), None, 0, None);
        let size = LARGEST_PAGE.min(most);
        loop {
            let bound = until.iter().map(|until| format!("startTime <= '{until}'"));
            let query = conditions.iter().cloned().chain(bound).collect::<Vec<_>>().join(" AND ");
            let page = [
                ("query", query),
                ("start", start.to_string()),
                ("size", size.to_string()),
                ("includePayloads", includes_payloads.to_string()),
            ];
            let found = client.get(&["workflow", "search"], &page)?;
            let (runs, total) =
                (entries(&found["results"]), *total.get_or_insert(found["totalHits"].as_u64().unwrap_or(0)));
            for run in runs {
                if seen.len() < most && seen.insert(text(&run["workflowId"]).to_owned()) {
                    take(run);
                }
            }
            // A page is short of the runs that cannot be read, so its length says nothing.
            if seen.len() == most || found["totalHits"].as_u64().unwrap_or(0) <= (start + size) as u64 {
                return Ok(total);
            }
            let oldest = runs.last().map(|last| text(&last["startTime"]).to_owned()).or(until.clone());
            // Within one millisecond there is nothing else to go by, so those pages overlap.
            start = if oldest == until { start + size.div_ceil(2) } else { 0 };
            until = oldest;
        }
    }
}

impl Chosen {
    /// A filter takes in only runs with one of `statuses`, which are those that the change applies to.
    pub fn change(
        self,
        client: &Client,
        method: Method,
        [verb, done]: [&str; 2],
        statuses: &[&str],
        reason: Option<String>,
    ) -> Result<()> {
        let (mut ids, is_named) = (self.ids.clone(), !self.ids.is_empty());
        if !is_named {
            ensure!(
                !self.filter.conditions().is_empty(),
                "name a run by its id, or choose some with --workflow, --state or --query"
            );
            let _spinner = terminal::spinner("Finding runs");
            self.filter.go_through(client, statuses, usize::MAX, false, |run| {
                ids.push(text(&run["workflowId"]).to_owned())
            })?;
        }
        let is_harmless = ids.is_empty() || (is_named && ids.len() == 1);
        terminal::confirm(&format!("{verb} {}", count(ids.len() as u64, "run")), self.yes || is_harmless)?;

        let (mut changed, mut refused, progress) =
            (Vec::new(), Map::new(), ProgressBar::new(ids.len() as u64));
        for some in ids.chunks(LARGEST_BULK) {
            let (path, query) = (
                ["workflow", "bulk", &verb.to_lowercase()],
                [("reason", reason.clone().unwrap_or_default())],
            );
            let reply = client.call(method.clone(), &path, &query, Some(json!(some).to_string()));
            let describe_progress = || {
                let (changed_count, total) = (changed.len(), count(ids.len() as u64, "run"));
                format!(
                    "the change was cut short after at least {changed_count} of {total}; repeat it for the rest"
                )
            };
            let reply = if ids.len() > 1 { reply.with_context(describe_progress)? } else { reply? };
            changed.extend_from_slice(entries(&reply["bulkSuccessfulResults"]));
            refused.extend(reply["bulkErrorResults"].as_object().cloned().unwrap_or_default());
            progress.inc(some.len() as u64);
        }
        drop(progress);
        if let ([_], Some(cause), false) = (&ids[..], refused.values().next(), client.flags.json) {
            bail!("{}", text(cause));
        }
        client.report(
            &json!({ "changed": changed, "refused": refused }),
            format!("{done} {}", count(changed.len() as u64, "run")),
        );
        refused
            .iter()
            .take(10)
            .for_each(|(id, cause)| terminal::tell(format!("{}: {}", terminal::printable(id), cell(cause))));
        ensure!(refused.is_empty(), "{} could not be changed", count(refused.len() as u64, "run"));
        Ok(())
    }
}
