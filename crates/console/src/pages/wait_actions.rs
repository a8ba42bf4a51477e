//! Waking, moving, signalling and cancelling waits: those that are named, or all that match a filter.

use axum::http::StatusCode;
use fermata_api::{ApiError, Result, run_id, task_id};
use fermata_core::WaitKind;
use fermata_engine::{ChangedWaits, ChosenWait, EngineError, WaitChange, WaitFilter, WaitQuery};
use fermata_time::Moment;
use maud::html;

use crate::page::Page;
use crate::parts::{code_field, count, hidden};
use crate::reply::{Done, View};

pub const ACTIONS: [(&str, &str); 4] =
    [("wake", "Wake now"), ("move", "Move"), ("signal", "Signal"), ("cancel", "Cancel")];
const MOST_NAMED: usize = 1000;

/// The parameters that [`read_filter`] reads, which a form must pass on.
pub const FILTER_PARAMETERS: [&str; 6] = ["workflow", "workflowId", "correlationId", "kind", "from", "to"];

pub fn read_filter(page: &Page) -> Result<WaitQuery> {
    let kind =
        page.read(|fields| Some(fields.choice("kind", &WaitKind::ALL.map(|kind| (kind.name(), kind)))))?;
    let filter = WaitFilter {
        from: page.moment("from")?.unwrap_or(Moment::MIN),
        to: page.moment("to")?,
        workflow: page.given("workflow"),
        kind,
    };
    let run_id = page.given("workflowId").map(|id| run_id(&id)).transpose()?;
    Ok(WaitQuery { filter, run_id, correlation_id: page.given("correlationId") })
}

fn read_action(page: &Page) -> Result<&'static str> {
    page.read(|fields| {
        fields.require("action", |fields, key| fields.choice(key, &ACTIONS.map(|(name, _)| (name, name))))
    })
}

/// In bulk, only waits that have a moment are woken or moved.
fn bulk_filter(page: &Page) -> Result<WaitQuery> {
    let mut query = read_filter(page)?;
    query.filter.to =
        query.filter.to.or(matches!(read_action(page)?, "wake" | "move").then_some(Moment::MAX));
    Ok(query)
}

/// Those of the named waits that are still open; nothing if none is named.
async fn named(page: &Page) -> Result<Option<Vec<ChosenWait>>> {
    if page.all("task").count() > MOST_NAMED {
        return Err(ApiError::invalid("task", format!("name at most {MOST_NAMED} waits, or use a filter")));
    }
    let mut waits = Vec::new();
    for id in page.all("task").map(task_id).collect::<Result<Vec<_>>>()? {
        match page.engine.task(id).await {
            Ok((_, task)) => {
                waits.extend(task.wait.filter(|_| !task.status.is_terminal()).map(|wait| (id, wait.wake_at)))
            }
            Err(EngineError::Core(fermata_core::Error::NotFound(_))) => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(page.given("task").map(|_| waits))
}

async fn count_matches(page: &Page, query: WaitQuery) -> Result<u64> {
    if query.selects_runs() {
        return Ok(page.engine.choose_waits(query).await?.len() as u64);
    }
    let filter = query.filter;
    let totals = page.engine.wait_totals().await?.into_iter();
    let matching = totals.filter(|it| {
        filter.kind.is_none_or(|kind| kind == it.kind)
            && filter.workflow.as_ref().is_none_or(|name| *name == it.workflow)
    });
    let total: u64 = matching.map(|it| it.count).sum();
    let counts = page
        .engine
        .count_waits(filter.clone(), vec![filter.to.map_or(Moment::MIN..filter.from, |to| filter.from..to)])
        .await?;
    Ok(if filter.to.is_some() { counts[0] } else { total.saturating_sub(counts[0]) })
}

pub async fn confirm(page: Page) -> Result<View> {
    let (action, named) = (read_action(&page)?, named(&page).await?);
    let size = match &named {
        Some(waits) => waits.len() as u64,
        None => count_matches(&page, bulk_filter(&page)?).await?,
    };
    let waits = count(size, "wait");
    let (title, class, fields) = match action {
        "wake" => (
            format!("Wake {waits} now"),
            "primary",
            html! { p { "Each ends as if its moment had come, and its run goes on." } },
        ),
        "move" => (
            format!("Move {waits}"),
            "primary",
            html! {
                label { "To a moment in " (page.zone.name()) ", or a duration from now" input name="until" placeholder="2027-03-04 09:00" autofocus; }
                label { "Or by so much from where each is" input name="by" placeholder="2h, or -1 day"; }
            },
        ),
        "signal" => (
            format!("Signal {waits}"),
            "primary",
            code_field("The output that each ends with, in JSON or YAML", "output", 5, ""),
        ),
        _ => (
            format!("Cancel {waits}"),
            "danger",
            html! {
                p { "The run of each is terminated. Its later steps do not happen." }
                label { "Reason" input name="reason" autofocus; }
            },
        ),
    };
    let fields = html! {
        @if named.is_none() {
            p.notice.wait {
                "This is every wait that matches the filter, not only those on the page."
                @if matches!(action, "wake" | "move") { " Those with no deadline are left alone." }
            }
        }
        @for name in ["action", "task"].into_iter().chain(FILTER_PARAMETERS) { @for value in page.all(name) { (hidden(name, value)) } }
        (hidden("shown", size))
        (fields)
    };
    View::new(&title, page.panel(&format!("{title}?"), fields, &title, class))
}

pub async fn perform(page: Page) -> Result<Done> {
    let (done, change) = match (read_action(&page)?, page.moment("until")?, page.given("by")) {
        ("wake", ..) => ("Woke", WaitChange::To(page.now)),
        ("signal", ..) => ("Signalled", WaitChange::Signal(page.payload("output")?)),
        ("cancel", ..) => ("Cancelled", WaitChange::Terminate(page.given("reason"))),
        (_, Some(until), None) => ("Moved", WaitChange::To(until)),
        (_, None, Some(by)) => {
            ("Moved", WaitChange::by(&by).map_err(|refusal| ApiError::invalid("by", refusal.to_string()))?)
        }
        _ => return Err(ApiError::invalid("until", "give either a moment, or by how much to move")),
    };
    let waits = match named(&page).await? {
        Some(waits) => waits,
        None => page.engine.choose_waits(bulk_filter(&page)?).await?,
    };
    let outcome =
        page.engine.change_waits(waits, change, Some(page.get("shown").parse().unwrap_or(0))).await?;
    report_outcome(done, outcome)
}

/// `verb` is the past tense of the change, such as "Moved".
pub fn report_outcome(verb: &str, outcome: ChangedWaits) -> Result<Done> {
    if let Some(message) = outcome.describe_interruption() {
        return Err(ApiError::new(
            StatusCode::FAILED_DEPENDENCY,
            format!("{message}, from the Waiting page"),
        ));
    }
    let news = format!("{verb} {}.", count(outcome.changed, "wait"));
    match outcome.first_refusal {
        Some(cause) if outcome.changed == 0 => Err(ApiError::new(StatusCode::CONFLICT, cause)),
        Some(cause) => Done::stay(
            "/",
            format!("{news} {} could not be changed: {cause}", count(outcome.refused, "wait")),
        ),
        None => Done::stay("/", news),
    }
}
