//! Bulk changes to waits that have not finished: their notices, and resuming or discarding one.

use fermata_api::Result;
use maud::{Html, html};

use super::wait_actions::report_outcome;
use crate::page::Page;
use crate::parts::{count, hidden};
use crate::reply::Done;

pub async fn render_notices(page: &Page) -> Result<Html> {
    let entries = page.engine.list_bulk_changes().await?;
    Ok(html! {
        @for entry in entries {
            @let fields = html! {
                p {
                    strong { "A bulk change of " (count(entry.wait_count, "wait")) " has not finished. " }
                    "It began at " (page.zone.show(entry.started_at)) ", to " (entry.describe_action()) ". "
                    "Unless it is still running, it was cut short, and only some of them have changed."
                }
                (hidden("id", &entry.id))
                div.actions {
                    button.small.primary name="choice" value="resume" { "Change the rest" }
                    button.small name="choice" value="discard" { "Leave them" }
                }
            };
            div.notice.bad { (page.form("/waits/unfinished", fields)) }
        }
    })
}

pub async fn resume_or_discard(page: Page) -> Result<Done> {
    let choices = [("resume", true), ("discard", false)];
    let is_resumed =
        page.read(|fields| fields.require("choice", |fields, key| fields.choice(key, &choices)))?;
    let id = page.get("id").to_owned();
    if is_resumed {
        return report_outcome("Changed", page.engine.resume_bulk_change(id).await?);
    }
    page.engine.discard_bulk_change(id).await?;
    Done::stay("/", "The waits stay as they are.")
}
