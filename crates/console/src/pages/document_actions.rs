//! Changing schedules, calendars, event handlers and global variables. All are edited and deleted in one way.

use fermata_api::Result;
use fermata_core::Fields;
use fermata_core::json::{Value, json};
use maud::html;

use super::documents::{KINDS, Kind};
use crate::page::Page;
use crate::parts::{code_field, count, hidden, text};
use crate::reply::{Done, View};

impl Kind {
    fn of(page: &Page) -> Result<Self> {
        page.read(|fields| fields.require("kind", |fields, key| fields.choice(key, &KINDS)))
    }

    fn home(self) -> &'static str {
        ["/schedules", "/calendars", "/handlers", "/settings"][self as usize]
    }

    fn example(self, page: &Page) -> Value {
        let (zone, day) = (page.workspace_zone.name(), json!(["09:00-17:00"]));
        match self {
            Self::Schedule => {
                json!({ "name": "", "cronExpression": "0 0 9 * * MON-FRI", "zoneId": zone, "startWorkflowRequest": { "name": "", "input": {} } })
            }
            Self::Calendar => {
                json!({ "name": "", "timeZone": zone, "hours": { "mon": day, "tue": day, "wed": day, "thu": day, "fri": day }, "holidays": [] })
            }
            Self::Handler => {
                json!({ "name": "", "event": "", "active": true, "actions": [{ "action": "start_workflow", "start_workflow": { "name": "", "input": {} } }] })
            }
            Self::Variable => json!(""),
        }
    }
}

pub async fn edit(page: Page) -> Result<View> {
    let (kind, engine) = (Kind::of(&page)?, &page.engine);
    let mut document = match (kind, page.given("name")) {
        (_, None) => kind.example(&page),
        (Kind::Schedule, Some(name)) => engine.schedule(name).await?,
        (Kind::Calendar, Some(name)) => engine.calendar(name).await?,
        (Kind::Handler, Some(name)) => engine.handler(name).await?,
        (Kind::Variable, Some(name)) => engine.variable(name).await?.into(),
    };
    let derived = ["createTime", "updatedTime", "nextRunTime", "tags"];
    document
        .as_object_mut()
        .into_iter()
        .for_each(|fields| fields.retain(|key, _| !derived.contains(&key.as_str())));
    let fields = html! {
        (hidden("opened", page.get("name")))
        @if kind == Kind::Variable {
            label { "Name" input name="name" value=(page.get("name")) required autofocus readonly[page.given("name").is_some()]; }
            (code_field("Value", "document", 4, &text(&document)))
        } @else { (code_field("JSON or YAML", "document", 18, &format!("{document:#}"))) }
    };
    let title = page.given("name").map_or(format!("New {}", kind.noun()), |name| format!("Edit {name}"));
    View::new(&title, page.panel(&title, fields, "Save", "primary"))
}

/// Only the one that was opened may be replaced.
pub async fn save(page: Page) -> Result<Done> {
    let (kind, engine) = (Kind::of(&page)?, &page.engine);
    let mut document =
        if kind == Kind::Variable { json!({ "name": page.get("name") }) } else { page.document("document")? };
    let name = Fields::read(&mut document, |fields| fields.require("name", Fields::name))?;
    if let Some(opened) = page.given("opened").filter(|opened| *opened != name) {
        let cause = format!("`{opened}` cannot be renamed; make a new {}, and delete this one", kind.noun());
        return Err(fermata_core::Error::invalid("name", cause).into());
    }
    let found = match kind {
        Kind::Schedule => engine.schedule(name.clone()).await.map(drop),
        Kind::Calendar => engine.calendar(name.clone()).await.map(drop),
        Kind::Handler => engine.handler(name.clone()).await.map(drop),
        Kind::Variable => engine.variable(name.clone()).await.map(drop),
    };
    let exists = match found {
        Err(fermata_engine::EngineError::Core(fermata_core::Error::NotFound(_))) => false,
        found => found.map(|()| true)?,
    };
    if exists && name != page.get("opened") {
        return Err(fermata_core::Error::Conflict(format!(
            "There is a {} `{name}` already; edit that, or choose another name",
            kind.noun()
        ))
        .into());
    }
    match kind {
        Kind::Schedule => _ = engine.save_schedule(document).await?,
        Kind::Calendar => _ = engine.save_calendar(document).await?,
        Kind::Handler => engine.save_handlers(vec![document], exists).await?,
        // A browser sends every line end as CRLF.
        Kind::Variable => {
            engine.set_variable(name.clone(), page.get("document").replace("\r\n", "\n")).await?
        }
    }
    Done::stay(kind.home(), format!("Saved {name}."))
}

pub async fn confirm_delete(page: Page) -> Result<View> {
    let title = format!("Delete the {} {}?", Kind::of(&page)?.noun(), page.get("name"));
    View::new("Delete", page.panel(&title, hidden("name", page.get("name")), "Delete", "danger"))
}

pub async fn delete(page: Page) -> Result<Done> {
    let (kind, engine, name) = (Kind::of(&page)?, &page.engine, page.get("name").to_owned());
    match kind {
        Kind::Schedule => engine.delete_schedule(name).await,
        Kind::Calendar => engine.delete_calendar(name).await,
        Kind::Handler => engine.delete_handler(name).await,
        Kind::Variable => engine.delete_variable(name).await,
    }?;
    Done::stay(kind.home(), format!("Deleted {}.", page.get("name")))
}

pub async fn pause_schedule(page: Page) -> Result<Done> {
    let (name, is_paused) = (page.get("name"), page.get("paused") == "true");
    page.engine.pause_schedule(name.to_owned(), is_paused, None).await?;
    Done::stay("/schedules", format!("{} {name}.", if is_paused { "Paused" } else { "Resumed" }))
}

pub async fn ask_holidays(page: Page) -> Result<View> {
    let fields = html! {
        (hidden("name", page.get("name")))
        label { "An iCalendar file" input type="file" accept=".ics,text/calendar" data-fills="file"; }
        (code_field("Or its text", "file", 6, ""))
    };
    View::new(
        "Import holidays",
        page.panel(&format!("Replace the holidays of {}", page.get("name")), fields, "Import", "primary"),
    )
}

pub async fn import_holidays(page: Page) -> Result<Done> {
    let holidays =
        page.engine.import_holidays(page.get("name").to_owned(), page.get("file").to_owned()).await?;
    let skipped = holidays.skipped.first().map(|_| format!(" Skipped: {}", holidays.skipped.join("; ")));
    Done::stay(
        "/calendars",
        format!("Imported {}.{}", count(holidays.days.len() as u64, "holiday"), skipped.unwrap_or_default()),
    )
}
