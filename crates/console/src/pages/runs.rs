//! Finding runs.

use std::collections::BTreeSet;

use fermata_api::Result;
use fermata_core::search::{Query, Subject};
use fermata_core::{Run, RunId};
use fermata_engine::Extent;
use fermata_time::{excerpt, format_roughly};
use maud::{Html, html};

use crate::page::Page;
use crate::parts::{badge, choices, count, empty, heading, in_words, run_link, workflow_link};
use crate::reply::View;

const PAGE_SIZE: usize = 25;

pub async fn show(page: Page) -> Result<View> {
    let census = page.engine.census(Subject::Runs, ["workflowType", "state"]).await?;
    let chosen = page.given("workflow");
    let names: BTreeSet<_> = census.keys().map(|[name, _]| name.as_str()).chain(chosen.as_deref()).collect();
    let (start, is_deep) = (page.start(), page.given("inside").is_some());
    let query = read_query(&page);
    // Reading every run again and again would be a burden.
    let is_live = query.as_ref().is_ok_and(Query::is_indexed);
    let results = match query {
        Ok(query) => {
            let found = page.engine.search(query, start, PAGE_SIZE, Extent::Status).await?;
            html! {
                div.card-head { h2 { (count(found.total, "run")) } }
                @if found.results.is_empty() { (empty("No run matches", html! { a href="/runs" { "Clear the search" } ", or " a href="/workflows" { "start a run" } "." })) }
                @else { (table(&page, found.results.iter().map(|found| &*found.run))) }
                (page.pager(start, PAGE_SIZE, found.total))
            }
        }
        Err(refusal) => html! { p.notice.bad role="alert" { (refusal.message) } },
    };
    View::new(
        "Runs",
        html! {
            (heading("Runs", html! { "Newest first. The address of this page keeps the search." }, html! {}))
            form.filters action="/runs" role="search" {
                input type="search" name="q" value=(page.get("q")) aria-label="Search" placeholder="A run's id, a correlation id, or a query such as version = 2";
                (choices("All workflows", "workflow", page.get("workflow"), names.into_iter().map(|name| (name, name.to_owned()))))
                (choices("Any state", "state", page.get("state"), fermata_core::Run::STATES.map(|state| (state, in_words(state)))))
                label.inline title="This reads every run that the other filters leave" { input type="checkbox" name="inside" checked[is_deep]; "In inputs and outputs" }
                button { "Search" }
            }
            section.card #runs data-live[is_live] { (results) }
        },
    )
}

fn read_query(page: &Page) -> Result<Query> {
    let (words, sort) = (page.get("q").trim(), "");
    let query = match RunId::parse(words) {
        _ if page.given("inside").is_some() => Query::parse(Subject::Runs, "", words, sort)?,
        Some(id) => Query::all(Subject::Runs).with("workflowId", [id.to_string()]),
        None if words.is_empty() || is_query(words) => Query::parse(Subject::Runs, words, "", sort)?,
        None => Query::all(Subject::Runs).with("correlationId", [words]),
    };
    let filters = [("workflowType", "workflow"), ("state", "state"), ("parentWorkflowId", "parent")];
    let given = filters.into_iter().filter_map(|(field, name)| Some((field, page.given(name)?)));
    Ok(given.fold(query, |query, (field, value)| query.with(field, [value])))
}

/// A correlation id can have any characters in it, but hardly begins with a field's name or has an operator between spaces.
fn is_query(words: &str) -> bool {
    let first = words.split([' ', '=', '<', '>', '!']).next().unwrap_or_default();
    (first != words && Subject::Runs.field(first).is_ok())
        || [" = ", " != ", " < ", " > ", " IN ("].iter().any(|it| words.contains(it))
}

pub fn table<'a>(page: &Page, runs: impl Iterator<Item = &'a Run>) -> Html {
    html! {
        table {
            thead { tr { th { "Run" } th { "Workflow" } th { "State" } th { "Started" } th { "Wakes or took" } } }
            tbody {
                @for run in runs {
                    tr {
                        td { (run_link(run.id)) small { (run.origin.correlation_id.as_deref().unwrap_or_default()) } }
                        td { (workflow_link(&run.plan.name)) " " span.hint { "v" (run.plan.version) } }
                        td { (badge(run.state())) }
                        td data-label="Started" { (page.when(run.origin.created_at)) }
                        td data-label=[run.wake_at().map(|_| "Wakes")] {
                            @if let Some(at) = run.wake_at() { (page.when(at)) }
                            @if let Some(at) = run.ended_at() { "took " (format_roughly(at.since(run.origin.created_at))) }
                            @if let Some(reason) = run.reason() { small.clipped { (excerpt(super::run::cause(reason))) } }
                        }
                    }
                }
            }
        }
    }
}
