//! The lists of schedules, calendars, event handlers and global variables.

use fermata_api::Result;
use fermata_core::json::{self, Value};
use fermata_engine::Collection;
use fermata_time::Moment;
use futures_util::{StreamExt, TryStreamExt};
use maud::{Html, html};

use crate::page::{Page, url};
use crate::parts::{badge, count, empty, heading, hidden, opener, text, workflow_link};
use crate::reply::View;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Schedule,
    Calendar,
    Handler,
    Variable,
}

const PAGE_SIZE: usize = 100;

pub const KINDS: [(&str, Kind); 4] = [
    ("schedule", Kind::Schedule),
    ("calendar", Kind::Calendar),
    ("handler", Kind::Handler),
    ("variable", Kind::Variable),
];

/// One page of a list of documents.
pub struct RenderedRows {
    pub rows: Vec<Html>,
    pub total_count: usize,
    pub pager: Html,
}

/// Reads the page of `collection` that the request asks for, and renders each document as soon as it is read.
pub async fn render_rows(
    page: &Page,
    collection: Collection,
    render_row: impl Fn(Value) -> Html,
) -> Result<RenderedRows> {
    let total_count = page.engine.count_documents(collection.clone()).await?;
    // The last page may just have lost its last row.
    let start = page.start().min(total_count.saturating_sub(1) / PAGE_SIZE * PAGE_SIZE);
    let rows = page
        .engine
        .stream_documents(collection, start)
        .take(PAGE_SIZE)
        .map_ok(render_row)
        .try_collect()
        .await?;
    Ok(RenderedRows { rows, total_count, pager: page.pager(start, PAGE_SIZE, total_count as u64) })
}

impl Kind {
    pub fn noun(self) -> &'static str {
        KINDS[self as usize].0
    }

    pub fn new_button(self) -> Html {
        opener(
            &format!("/edit/{}", self.noun()),
            &format!("New {}", self.noun()),
            if self == Self::Variable { "small" } else { "primary" },
        )
    }

    /// `row` gives the cells after the name, and any actions besides editing and deleting.
    pub async fn table(
        self,
        page: &Page,
        headings: &[&str],
        hint: &str,
        row: impl Fn(&Value) -> (Html, Html),
    ) -> Result<Html> {
        let link = |verb: &str, it: &Value| {
            url(&format!("/{verb}/{}", self.noun()), &[("name", &text(&it["name"]))])
        };
        let render_row = |it: Value| {
            let (cells, actions) = row(&it);
            html! {
                tr {
                    td.name { (text(&it["name"])) }
                    (cells)
                    td.row-actions { (actions) (opener(&link("edit", &it), "Edit", "small quiet")) (opener(&link("delete", &it), "Delete", "small quiet")) }
                }
            }
        };
        let collection = match self {
            Self::Schedule => Collection::Schedules,
            Self::Calendar => Collection::Calendars,
            Self::Handler => Collection::Handlers,
            Self::Variable => Collection::Variables,
        };
        let RenderedRows { rows, pager, .. } = render_rows(page, collection, render_row).await?;
        Ok(html! {
            @if rows.is_empty() { (empty(&format!("There is no {} yet", self.noun()), html! { (hint) })) }
            @else {
                table {
                    thead { tr { th { "Name" } @for heading in headings { th { (heading) } } th {} } }
                    tbody { @for row in rows { (row) } }
                }
                (pager)
            }
        })
    }

    fn view(self, title: &str, lead: &str, table: Html) -> Result<View> {
        View::new(
            title,
            html! { (heading(title, html! { (lead) }, self.new_button())) section.card #list data-live { (table) } },
        )
    }
}

pub async fn schedules(page: Page) -> Result<View> {
    let row = |it: &Value| {
        let (is_paused, request) = (it["paused"] == true, &it["startWorkflowRequest"]);
        let timings = it["cronSchedules"]
            .as_array()
            .filter(|all| !all.is_empty())
            .map_or(std::slice::from_ref(it), Vec::as_slice);
        let cells = html! {
            td { (workflow_link(&text(request.get("name").unwrap_or(&request["workflowDef"]["name"])))) }
            td { @for timing in timings { code { (text(&timing["cronExpression"])) } small { (timing["zoneId"].as_str().unwrap_or("UTC")) } } }
            td { @if let Some(next) = it["nextRunTime"].as_i64() { (page.when(Moment::from_epoch_ms(next))) } }
            td { (badge(if is_paused { "PAUSED" } else { "ACTIVE" })) }
        };
        let toggle = html! { (hidden("name", text(&it["name"]))) button.small.quiet name="paused" value=(!is_paused) { @if is_paused { "Resume" } @else { "Pause" } } };
        (cells, page.form("/schedules/pause", toggle))
    };
    let hint = "A cron expression has six fields, from the second to the day of the week.";
    let table = Kind::Schedule.table(&page, &["Starts", "When", "Next", "State"], hint, row).await?;
    Kind::Schedule.view("Schedules", "Each starts a run at every moment of its cron expression.", table)
}

pub async fn calendars(page: Page) -> Result<View> {
    let today = page.zone.date_at(page.now).to_string();
    let row = |it: &Value| {
        let holidays: Vec<_> = json::one_or_many(&it["holidays"]).iter().map(text).collect();
        let cells = html! {
            td { (text(&it["timeZone"])) }
            td {
                @for (day, hours) in it["hours"].as_object().into_iter().flatten() {
                    div.hours { span.hint { (day) } (json::one_or_many(hours).iter().map(text).collect::<Vec<_>>().join(", ")) }
                }
            }
            td { (count(holidays.len() as u64, "day")) @if let Some(next) = holidays.iter().find(|day| **day >= today) { small { "next on " (next) } } }
        };
        (
            cells,
            opener(
                &url("/calendars/holidays", &[("name", &text(&it["name"]))]),
                "Import holidays",
                "small quiet",
            ),
        )
    };
    let hint = "A wait that names one in businessCalendar counts only its open hours.";
    let table = Kind::Calendar.table(&page, &["Zone", "Open", "Holidays"], hint, row).await?;
    Kind::Calendar.view(
        "Calendars",
        "Business hours and holidays, for waits that count only open time.",
        table,
    )
}

pub async fn handlers(page: Page) -> Result<View> {
    let row = |it: &Value| {
        let cells = html! {
            td { code { (text(&it["event"])) } @if let Some(condition) = it["condition"].as_str() { small { "if " (condition) } } }
            td {
                @for action in json::one_or_many(&it["actions"]) {
                    div { (text(&action["action"]).replace('_', " ")) @if let Some(name) = action["start_workflow"]["name"].as_str() { " " (workflow_link(name)) } }
                }
            }
            td { (badge(if it["active"] == true { "ACTIVE" } else { "OFF" })) }
        };
        (cells, html! {})
    };
    let hint = "A wait needs none: it names its event in forEvent.";
    let table = Kind::Handler.table(&page, &["On the event", "Does", "State"], hint, row).await?;
    Kind::Handler.view(
        "Event handlers",
        "Each starts or changes runs when an event of its name comes.",
        table,
    )
}
