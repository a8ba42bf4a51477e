//! The open HUMAN tasks.

use fermata_api::{Result, task_id};
use fermata_core::search::{Query, Subject};
use fermata_core::{Input, Target, TaskStatus, Update};
use fermata_engine::{Extent, Found};
use maud::{Html, html};

use crate::page::Page;
use crate::parts::{code_field, count, empty, heading, hidden, run_link, text, workflow_link};
use crate::reply::{Done, View};

const PAGE_SIZE: usize = 10;

pub async fn show(page: Page) -> Result<View> {
    let query =
        Query::parse(Subject::Tasks, "taskType = HUMAN AND status = IN_PROGRESS", "", "startTime:ASC")?;
    let open = page.engine.search(query, page.start(), PAGE_SIZE, Extent::Status).await?;
    View::new(
        "Inbox",
        html! {
            div.stack #inbox data-live {
                (heading("Inbox", html! { (count(open.total, "task")) " for a person to do, oldest first." }, html! {}))
                @if open.results.is_empty() { div.card { (empty("Nothing needs a person", html! { "A run that reaches a HUMAN task waits here." })) } }
                @for found in &open.results { (card(&page, found)) }
                (page.pager(page.start(), PAGE_SIZE, open.total))
            }
        },
    )
}

fn card(page: &Page, Found { run, seq }: &Found) -> Html {
    let Some(task) = run.task(*seq) else { return html! {} };
    let draft = if task.output.is_empty() { String::new() } else { format!("{:#}", task.output.value()) };
    let fields = html! {
        (hidden("task", run.task_id(*seq).to_string()))
        (code_field("Output, in JSON or YAML", "output", 3, &draft))
        div.actions { button.primary name="verdict" value="complete" { "Complete" } button name="verdict" value="reject" { "Reject" } }
    };
    html! {
        article.card {
            div.card-head {
                h2 { (task.reference(&run.plan)) " " small { (text(&task.node(&run.plan).source.value()["description"])) } }
                span.hint { (workflow_link(&run.plan.name)) " · " (run_link(run.id)) " · " span title=(page.zone.show(task.scheduled_at)) { (page.distance(task.scheduled_at)) } }
            }
            div.payloads.padded { (page.json("Input", &task.input)) (page.form("/inbox", fields)) }
        }
    }
}

/// A rejection is final, so it is not retried.
pub async fn answer(page: Page) -> Result<Done> {
    let (id, output) = (task_id(page.get("task"))?, page.payload("output")?);
    let (run, task) = page.engine.task(id).await?;
    let (done, status, reason) = match page.get("verdict") {
        "reject" => {
            ("Rejected", TaskStatus::FailedWithTerminalError, Some("Rejected by a person".to_owned()))
        }
        _ => ("Completed", TaskStatus::Completed, None),
    };
    let update = Update { status, output, reason, ..Update::default() };
    page.engine
        .apply(id.run, Input::for_task(Target::Task(id.seq), update).while_open(id.seq).if_task(id))
        .await?;
    Done::stay("/inbox", format!("{done} {}.", task.reference(&run.plan)))
}
