//! One step of a run, with all its attempts.

use fermata_api::{Result, run_id};
use fermata_core::{Beat, Fields, Level, Seq};
use fermata_engine::Extent;
use fermata_time::format_duration;
use maud::html;

use super::run::step_url;
use super::wait_actions::ACTIONS;
use crate::page::{Page, url};
use crate::parts::{badge, facts, opener, run_link, tone};
use crate::reply::View;
use crate::timeline::{state, words};

const ATTEMPTS_SHOWN: usize = 50;

pub async fn show(page: Page) -> Result<View> {
    let (run_id, seq) = (run_id(page.get("id"))?, page.read(|fields| fields.require("seq", Fields::count))?);
    let headers = page.engine.run(run_id, Extent::Tasks(1, Seq::MAX)).await?;
    let id = headers.task_id(seq);
    let (run, task) = &page.engine.task(id).await?;
    let (beat, log) = (Beat::of(run, task), page.engine.task_log(id).await?);
    let attempts = headers.tasks().filter(|other| other.reference(&run.plan) == beat.reference);
    let attempts: Vec<_> = attempts.rev().take(ATTEMPTS_SHOWN).collect();
    let is_open_wait = task.wait_kind(&run.plan).is_some();

    View::new(
        &beat.reference,
        html! {
            section.panel.broad {
                h1 { (beat.reference) " " (badge(state(&beat))) }
                @if !beat.remark.is_empty() { p.notice.(tone(state(&beat))) { (words(&beat.remark)) } }
                (facts([
                    ("Type", Some(html! { (beat.task_type) small { (task.node(&run.plan).name) } })),
                    ("Began", Some(page.when(beat.began_at))),
                    ("Due", beat.due_at.map(|at| page.when(at))),
                    ("Ended", beat.ended_at.map(|at| html! { "after " (format_duration(at.since(beat.began_at))) small { (page.time(at)) } })),
                    ("Worker", task.worker_id.as_ref().map(|id| html! { (id) })),
                    ("Credits", Some(html! { (beat.credits) })),
                    ("Run", Some(run_link(run.id))),
                    ("Sub-workflow", beat.sub_workflow_id.map(run_link)),
                ]))
                @if attempts.len() > 1 {
                    section {
                        h2 { "Attempts" }
                        ol.lines {
                            @for attempt in attempts.into_iter().rev() {
                                li {
                                    (page.time(attempt.scheduled_at))
                                    span {
                                        a href=(step_url(run, attempt)) data-dialog aria-current=[(attempt.seq == task.seq).then_some("true")] { "Attempt " (attempt.retry_count() + 1) }
                                        " " (badge(attempt.status.name())) " " (attempt.reason.as_deref().unwrap_or_default())
                                    }
                                }
                            }
                        }
                    }
                }
                div.payloads { (page.json("Input", &task.input)) (page.json("Output", &run.output_of(task))) }
                @if let Some(entries) = fermata_core::report(run, task) {
                    section {
                        h2 { "Report" }
                        ol.lines { @for entry in entries { li.warning[entry.level <= Level::Warning] { (page.time(entry.time)) span { (words(&entry.message)) } } } }
                    }
                }
                @if !log.is_empty() { section { h2 { "Log" } ol.lines { @for line in log { li { (page.time(line.at)) samp { (line.text) } } } } } }
                div.actions {
                    @if run.status().is_terminal() { (opener(&format!("/runs/{}/rerun?from={}", run.id, task.seq), "Rerun from here", "")) }
                    @for (action, label) in ACTIONS.into_iter().filter(|(action, _)| is_open_wait && (beat.task_type == "WAIT" || *action == "signal")) {
                        (opener(&url("/waits/change", &[("action", action), ("task", &id.to_string())]), label, ""))
                    }
                    button type="button" data-close { "Close" }
                }
            }
        },
    )
}
