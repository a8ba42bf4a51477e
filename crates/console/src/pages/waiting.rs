//! The home page: what is waiting, and until when.

use std::collections::BTreeMap;
use std::time::Duration;

use fermata_api::Result;
use fermata_core::search::Subject;
use fermata_core::{Beat, Timer, WaitKind};
use fermata_engine::{Collection, Found, WaitCount, WaitFilter, WaitQuery};
use fermata_time::{DAY, Moment};
use futures_util::TryStreamExt;
use maud::{Html, html};

use super::bulk_changes::render_notices;
use super::wait_actions::{ACTIONS, FILTER_PARAMETERS, read_filter};
use crate::chart::{self, Bar};
use crate::page::{Page, url};
use crate::parts::{choices, count, empty, heading, hidden, number, opener, run_link, workflow_link};
use crate::reply::View;
use crate::timeline::words;

const PAGE_SIZE: usize = 25;
const KINDS: [&str; 4] = ["On a timer", "On a signal", "On an event", "On a person"];

/// Each span of the chart: its name, how many bars it has, how many seconds each covers, and how they are labelled.
const SPANS: [(&str, usize, u64, &str); 3] =
    [("hour", 12, 300, "%H:%M"), ("day", 24, 3600, "%H:%M"), ("month", 31, 86_400, "%-d %b")];

pub async fn show(page: Page) -> Result<View> {
    let census = page.engine.census(Subject::Runs, ["state", "workflowType"]).await?;
    if census.is_empty() {
        return View::new("Welcome", welcome(&page).await?);
    }
    let (query, totals) = (read_filter(&page)?, page.engine.wait_totals().await?);
    let filter = &query.filter;
    let runs: u64 = census.iter().filter(|([state, _], _)| state == "WAITING").map(|(_, count)| count).sum();
    let waits = page.engine.waits(query.clone(), Timer::from_cursor(page.get("after")), PAGE_SIZE).await?;
    let set_aside = page.engine.set_aside().await?;
    let mut by_workflow = BTreeMap::<&str, u64>::new();
    totals.iter().for_each(|it| *by_workflow.entry(&it.workflow).or_default() += it.count);
    by_workflow.extend(
        filter.workflow.as_deref().filter(|name| !by_workflow.contains_key(name)).map(|name| (name, 0)),
    );
    let kept = |names: &[&str]| html! { @for name in names { @if let Some(value) = page.given(name) { (hidden(name, value)) } } };

    let lead = html! { span #summary data-live { (count(runs, "run")) @if runs == 1 { " is" } @else { " are" } " waiting, with no worker held." } };
    let workflows =
        by_workflow.into_iter().map(|(name, count)| (name, format!("{name} ({})", number(count))));
    let by_name = html! { form action="/" { (kept(&["span", "kind"])) (choices("All workflows", "workflow", page.get("workflow"), workflows)) } };
    View::new(
        "Waiting",
        html! {
            (heading("Waiting", lead, by_name))
            @if let Some(first) = set_aside.first() {
            p.notice.bad { strong { (count(set_aside.len() as u64, "run")) " cannot move. " } "The first has the key " (first.key) ": " (first.cause) "." }
        }
            (render_notices(&page).await?)
            (tiles(&page, filter, &totals))
            (forecast(&page, &query).await?)
            form.card #waits data-live action="/waits/change" data-dialog {
                (kept(&FILTER_PARAMETERS))
                div.card-head {
                    h2 {
                        @if let Some(to) = filter.to {
                            "Waking from " (page.zone.write(filter.from.max(Moment::EPOCH), "%a %-d %b %H:%M")) " to " (page.zone.write(to, "%a %-d %b %H:%M"))
                            " " (page.zone.abbreviation_at(to)) " " a href=(page.with(&[("from", ""), ("to", "")])) { "Show all" }
                        } @else { "Next to wake" }
                    }
                    @if !waits.results.is_empty() {
                        div.actions {
                            span.hint { span.if-none { "All that match:" } span.if-some { "Those ticked:" } }
                            @for (action, label) in ACTIONS { button.small name="action" value=(action) { (label) } }
                        }
                    }
                }
                @if waits.results.is_empty() { (empty("Nothing is waiting here", html! { "Runs show up as soon as they reach a wait." })) }
                @else {
                    table {
                        thead { tr { th { input type="checkbox" data-all aria-label="Tick all on this page"; } th { "Wakes" } th { "Workflow" } th { "Step" } th { "Run" } th {} } }
                        tbody { @for found in &waits.results { (row(&page, found)) } }
                    }
                }
                @if waits.next.is_some() || page.given("after").is_some() {
                    nav.pager aria-label="Pages" {
                        @if page.given("after").is_some() { a.button.small href=(page.with(&[])) { "First" } }
                        @if let Some(next) = waits.next { a.button.small href=(page.with(&[("after", &next.to_cursor())])) rel="next" { "Next" } }
                    }
                }
            }
        },
    )
}

fn tiles(page: &Page, filter: &WaitFilter, totals: &[WaitCount]) -> Html {
    let is_counted = |it: &&WaitCount| filter.workflow.as_ref().is_none_or(|name| *name == it.workflow);
    html! {
        nav.tiles #tiles data-live aria-label="Open waits by kind" {
            @for (kind, label) in WaitKind::ALL.into_iter().zip(KINDS) {
                @let is_chosen = filter.kind == Some(kind);
                a.card href=(page.with(&[("kind", if is_chosen { "" } else { kind.name() })])) aria-current=[is_chosen.then_some("true")] {
                    span { (label) }
                    strong { (number(totals.iter().filter(is_counted).filter(|it| it.kind == kind).map(|it| it.count).sum())) }
                }
            }
        }
    }
}

async fn forecast(page: &Page, query: &WaitQuery) -> Result<Html> {
    let (span, bars, seconds, pattern) =
        SPANS.into_iter().find(|(name, ..)| *name == page.get("span")).unwrap_or(SPANS[2]);
    let length = Duration::from_secs(seconds);
    // A day may have 25 hours, so the next is found from its middle.
    let next = |start: &Moment| {
        Some(page.zone.floor(*start + if length == DAY { DAY * 3 / 2 } else { length }, length))
    };
    let starts: Vec<_> =
        std::iter::successors(Some(page.zone.floor(page.now, length)), next).take(bars + 1).collect();
    let spans: Vec<_> = starts.windows(2).map(|pair| pair[0]..pair[1]).collect();
    let counts = page.engine.count_waits(query.clone(), spans.clone()).await?;
    let bar = |(span, &size): (&std::ops::Range<Moment>, _)| {
        let is_chosen = query.filter.from == span.start && query.filter.to == Some(span.end);
        let [from, to] =
            [span.start, span.end].map(|at| if is_chosen { String::new() } else { at.to_string() });
        let title = format!("{} from {}", count(size, "wake-up"), page.zone.show(span.start));
        Bar {
            label: page.zone.write(span.start, pattern),
            title,
            size,
            link: Some(page.with(&[("from", &from), ("to", &to)])),
            is_chosen,
        }
    };
    Ok(html! {
        section.card #forecast data-live {
            div.card-head {
                h2 { (count(counts.iter().sum(), "wake-up")) " in the next " (span) " " small { (page.zone.name()) } }
                nav.tabs aria-label="How far ahead" {
                    @for (name, ..) in SPANS {
                        a href=(page.with(&[("span", name), ("from", ""), ("to", "")])) aria-current=[(name == span).then_some("true")] { (name) }
                    }
                }
            }
            (chart::bars(&spans.iter().zip(&counts).map(bar).collect::<Vec<_>>()))
        }
    })
}

fn row(page: &Page, Found { run, seq }: &Found) -> Html {
    let Some(task) = run.task(*seq) else { return html! {} };
    let (beat, id) = (Beat::of(run, task), run.task_id(*seq).to_string());
    html! {
        tr {
            td.tick { input type="checkbox" name="task" value=(id) aria-label={ "Tick " (beat.reference) " of " (run.id) }; }
            td { @if let Some(at) = beat.due_at { (page.when(at)) } @else { span.hint { "No deadline" } } }
            td { (workflow_link(&run.plan.name)) small { (run.origin.correlation_id.as_deref().unwrap_or_default()) } }
            td { span.name { (beat.reference) } small { (words(&beat.remark)) } }
            td { (run_link(run.id)) }
            td.row-actions {
                @for (action, label) in ACTIONS.into_iter().filter(|(action, _)| beat.task_type == "WAIT" || !["wake", "move"].contains(action)) {
                    (opener(&url("/waits/change", &[("action", action), ("task", &id)]), label, "small quiet"))
                }
            }
        }
    }
}

async fn welcome(page: &Page) -> Result<Html> {
    let workflow_count = page.engine.count_documents(Collection::LatestWorkflows).await?;
    let first_workflow = page.engine.stream_documents(Collection::LatestWorkflows, 0).try_next().await?;
    let name = first_workflow.as_ref().and_then(|it| it["name"].as_str());
    Ok(html! {
        (heading("Nothing is waiting yet", html! { "A run waits for a duration, a date or a signal, and wakes exactly once. Start the first." }, html! {}))
        div.columns #welcome data-live {
            section.card.padded {
                h2 { "In the browser" }
                @if let Some(name) = name {
                    p { "This server has " a href="/workflows" { (count(workflow_count as u64, "workflow")) } "." }
                    (opener(&url("/workflow/start", &[("name", name)]), &format!("Start {name}"), "primary"))
                } @else {
                    p { "The editor begins with a workflow that waits a minute. Simulate it, save it and start it." }
                    a.button.primary href="/editor" { "Open the editor" }
                }
            }
            section.card.padded {
                h2 { "In a terminal" }
                p { "From a checkout or a release archive:" }
                pre { "fermata workflow put examples\nfermata run start approval" }
            }
        }
    })
}
