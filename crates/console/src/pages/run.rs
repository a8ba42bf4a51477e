//! One run.

use fermata_api::{Result, run_id};
use fermata_core::search::{Query, Subject};
use fermata_core::{Beat, Run, RunStatus, Task, TaskStatus};
use fermata_engine::Extent;
use fermata_time::format_roughly;
use maud::{Html, html};

use crate::diagram::{self, Trail};
use crate::page::{Page, url};
use crate::parts::{badge, count, facts, number, opener, run_link};
use crate::reply::View;
use crate::timeline::{self, Row, words};

const STEPS_PER_PAGE: usize = 50;
const CHILDREN_SHOWN: usize = 10;

pub async fn show(page: Page) -> Result<View> {
    let run = page.engine.run(run_id(page.get("id"))?, Extent::Headers).await?;
    let of_parent = Query::all(Subject::Runs).with("parentWorkflowId", [run.id.to_string()]);
    let children = page.engine.search(of_parent, 0, CHILDREN_SHOWN, Extent::Status).await?;
    let mut trail = Trail::default();
    run.tasks().for_each(|task| {
        trail.add(&task.node(&run.plan).reference, &Beat::of(&run, task), task, Some(step_url(&run, task)))
    });
    let total = run.tasks().count();
    // A long run opens on its latest steps.
    let start =
        if page.given("start").is_some() { page.start() } else { total.saturating_sub(STEPS_PER_PAGE) };
    let row = |task| Row {
        beat: Beat::of(&run, task),
        link: Some(step_url(&run, task)),
        depth: 0,
        is_mocked: false,
    };
    let rows: Vec<_> = run.tasks().skip(start).take(STEPS_PER_PAGE).map(row).collect();
    let (origin, set_aside) = (&run.origin, page.engine.set_aside().await?);
    let definition =
        url("/workflow", &[("name", &run.plan.name), ("version", &run.plan.version.to_string())]);

    View::new(
        &run.plan.name,
        html! {
            div.stack #run data-live[!run.status().is_terminal() && page.given("whole").is_none()] {
                div.heading {
                    div { h1 { a href=(definition) { (run.plan.name) } " " (badge(run.state())) } p.lead.id { (run.id) } }
                    div.actions { (actions(&page, &run)) }
                }
                @if let Some(aside) = set_aside.iter().find(|it| it.key == run.id.key) {
                p.notice.bad { strong { "This run is set aside, " } "and is tried again each minute: " (aside.cause) }
            }
            (failure(&run))
                div.card.padded {
                    (facts([
                        ("Started", Some(page.when(origin.created_at))),
                        ("Wakes", run.wake_at().map(|at| page.when(at))),
                        ("Ended", run.ended_at().map(|at| html! { "after " (format_roughly(at.since(origin.created_at))) small { (page.time(at)) } })),
                        ("Credits", Some(html! { (number(run.credits())) })),
                        ("Version", Some(html! { (run.plan.version) })),
                        ("Its zone", Some(html! { (origin.zone().name()) })),
                        ("Correlation id", origin.correlation_id.as_ref().map(|id| html! { a href=(url("/runs", &[("q", id)])) { (id) } })),
                        ("Parent", origin.parent.map(|task| run_link(task.run))),
                        ("Started by", origin.event.as_ref().or(origin.created_by.as_ref()).map(|name| html! { (name) })),
                    ]))
                }
                div.columns.uneven {
                    section.card { div.card-head { h2 { "Path" } } (diagram::draw(run.plan.definition.value(), Some(&trail))) }
                    section.card {
                        div.card-head { h2 { "Timeline" } span.hint { "Lengths are drawn on a logarithmic scale" } }
                        (timeline::draw(&rows, &page.zone, page.now, |at| page.distance(at)))
                        (page.pager(start, STEPS_PER_PAGE, total as u64))
                    }
                }
                @if children.total > 0 {
                    section.card {
                        div.card-head { h2 { (count(children.total, "sub-workflow")) } a href=(url("/runs", &[("parent", &run.id.to_string())])) { "Search them" } }
                        (super::runs::table(&page, children.results.iter().map(|found| &*found.run)))
                    }
                }
                @if !run.history().is_empty() {
                section.card {
                    div.card-head { h2 { "Who did what" } }
                    ol.lines.padded {
                        @for act in run.history() { li { (page.time(act.time)) span { b { (act.by) } ": " (act.action) " " (act.task.as_deref().unwrap_or_default()) } } }
                    }
                }
            }
            div.card.padded.payloads {
                    (page.json("Input", run.input()))
                    @if !run.variables().is_empty() { (page.json("Variables", run.variables())) }
                    @if run.status().is_terminal() { (page.json("Output", run.output())) }
                }
            }
        },
    )
}

pub fn step_url(run: &Run, task: &Task) -> String {
    format!("/runs/{}/steps/{}", run.id, task.seq)
}

/// A run's reason, without the words in which Conductor wraps that of a task.
pub fn cause(reason: &str) -> &str {
    let inner = reason.rsplit_once(" and reason: '").map(|(_, inner)| inner.trim_end_matches('\''));
    inner.filter(|inner| !inner.is_empty()).unwrap_or(reason)
}

fn failure(run: &Run) -> Html {
    let is_bad = matches!(run.status(), RunStatus::Failed | RunStatus::TimedOut);
    let has_failed = |task: &&Task| {
        task.status.is_terminal() && !task.status.is_success() && task.status != TaskStatus::Canceled
    };
    let culprit = run.tasks().rev().filter(|task| is_bad && !task.is_retried).find(has_failed);
    html! {
        @if is_bad || run.reason().is_some() {
            div.notice.(if is_bad { "bad" } else { "idle" }) #cause {
                @if let Some(task) = culprit {
                    strong {
                        a href=(step_url(run, task)) data-dialog { (task.reference(&run.plan)) }
                        @if task.status == TaskStatus::TimedOut { " timed out" } @else { " failed" }
                        @if task.retry_count() > 0 { " after " (task.retry_count() + 1) " attempts" }
                        @if let Some(child) = task.child_id() { ", in the sub-workflow " (run_link(child)) }
                    }
                }
                p { (words(cause(run.reason().unwrap_or("No reason was given")))) }
            }
        }
    }
}

fn actions(page: &Page, run: &Run) -> Html {
    let path = |action: &str| format!("/runs/{}/{action}", run.id);
    let at_once =
        |action, label: &str, class: &str| page.form(&path(action), html! { button.(class) { (label) } });
    html! {
        @match run.status() {
            RunStatus::Running => (at_once("pause", "Pause", "")),
            RunStatus::Paused => (at_once("resume", "Resume", "primary")),
            RunStatus::Completed => {}
            _ => (at_once("retry", "Retry", "primary")),
        }
        @if run.status().is_terminal() { (opener(&path("rerun"), "Rerun", "")) } @else { (opener(&path("terminate"), "Terminate", "")) }
    }
}
