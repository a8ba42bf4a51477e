//! Saved workflows: their list, one with its versions, and starting a run.

use fermata_api::Result;
use fermata_core::json::{Map, Value};
use fermata_core::search::Subject;
use fermata_core::{Fields, Json, Launch, lean};
use fermata_engine::Collection;
use fermata_time::Moment;
use maud::html;

use super::documents::{RenderedRows, render_rows};
use crate::diagram;
use crate::page::{Page, url};
use crate::parts::{code_field, count, empty, heading, hidden, number, opener, text, workflow_link};
use crate::reply::{Done, View};

const COUNTED: [(&str, &str); 4] =
    [("WAITING", "Waiting"), ("RUNNING", "Running"), ("FAILED", "Failed"), ("COMPLETED", "Completed")];

pub async fn list(page: Page) -> Result<View> {
    let census = page.engine.census(Subject::Runs, ["workflowType", "state"]).await?;
    let render_row = |workflow: Value| {
        let name = text(&workflow["name"]);
        html! {
            tr {
                td.lead-cell { (workflow_link(&name)) " " span.hint { "v" (workflow["version"]) } small { (text(&workflow["description"])) } }
                @for (state, label) in COUNTED {
                    td.number data-label=(label) {
                        @match census.get(&[name.clone(), state.to_owned()]) {
                            Some(runs) => a href=(url("/runs", &[("workflow", &name), ("state", state)])) { (number(*runs)) },
                            None => span.hint { "0" },
                        }
                    }
                }
                td.row-actions { (opener(&url("/workflow/start", &[("name", &name)]), "Start", "small")) }
            }
        }
    };
    let RenderedRows { rows, total_count, pager } =
        render_rows(&page, Collection::LatestWorkflows, render_row).await?;
    View::new(
        "Workflows",
        html! {
            (heading("Workflows", html! { (count(total_count as u64, "definition")) ", each at its highest version." }, html! { a.button.primary href="/editor" { "New workflow" } }))
            section.card #workflows data-live {
                @if rows.is_empty() { (empty("No workflow is saved", html! { "Write one in " a href="/editor" { "the editor" } ", or save files with " code { "fermata workflow put" } "." })) }
                @else {
                    table {
                        thead { tr { th { "Workflow" } @for (_, label) in COUNTED { th.number { (label) } } th {} } }
                        tbody { @for row in rows { (row) } }
                    }
                    (pager)
                }
            }
        },
    )
}

pub async fn chosen(page: &Page) -> Result<Value> {
    let (version, name) =
        page.read(|fields| Some((fields.count("version"), fields.require("name", Fields::name)?)))?;
    Ok(page.engine.workflow(name, version).await?)
}

fn address(path: &str, workflow: &Value) -> String {
    url(path, &[("name", &text(&workflow["name"])), ("version", &text(&workflow["version"]))])
}

pub async fn show(page: Page) -> Result<View> {
    let workflow = chosen(&page).await?;
    let name = text(&workflow["name"]);
    let versions = page.engine.workflow_versions(name.clone()).await?;
    let saved =
        ["updateTime", "createTime"].into_iter().filter_map(|key| workflow[key].as_i64()).max().unwrap_or(0);
    let actions = html! {
        a.button href=(url("/runs", &[("workflow", &name)])) { "Runs" }
        (opener(&address("/workflow/delete", &workflow), "Delete", ""))
        a.button href=(address("/editor", &workflow)) { "Edit or simulate" }
        (opener(&address("/workflow/start", &workflow), "Start a run", "primary"))
    };
    View::new(
        &name,
        html! {
            (heading(&name, html! { (text(&workflow["description"])) }, actions))
            div.filters {
                nav.tabs aria-label="Versions" {
                    @for version in versions {
                        a href=(url("/workflow", &[("name", &name), ("version", &version.to_string())])) aria-current=[(workflow["version"] == version).then_some("true")] { "Version " (version) }
                    }
                }
                span.hint { "Saved " (page.time(Moment::from_epoch_ms(saved))) }
            }
            div.columns {
                section.card { div.card-head { h2 { "Diagram" } } (diagram::draw(&workflow, None)) }
                div.card.padded.tall { (page.json("Definition", &Json::unlimited(&lean(workflow.clone())))) }
            }
        },
    )
}

/// An input with each name that the definition lists.
pub fn blank_input(workflow: &Value) -> String {
    let names = workflow["inputParameters"].as_array().into_iter().flatten().map(text);
    let blanks: Map = names
        .filter(|name| workflow["inputTemplate"].get(name).is_none())
        .map(|name| (name, "".into()))
        .collect();
    format!("{:#}", Value::from(blanks))
}

pub async fn ask_input(page: Page) -> Result<View> {
    let workflow = chosen(&page).await?;
    let fields = html! {
        (hidden("name", text(&workflow["name"]))) (hidden("version", text(&workflow["version"])))
        (code_field("Input, in JSON or YAML", "body", 6, &blank_input(&workflow)))
        label { "Correlation id, to find the run by" input name="correlationId"; }
        label { "Time zone" input name="timeZone" placeholder=(page.workspace_zone.name()); }
    };
    let title = format!("Start {}", text(&workflow["name"]));
    View::new(&title, page.panel(&title, fields, "Start", "primary"))
}

pub async fn start(page: Page) -> Result<Done> {
    let mut launch = page.read(|fields| Some(Launch::read(fields)))?;
    launch.start.input = page.payload("body")?;
    Done::go(format!("/runs/{}", page.engine.start_run(launch).await?), "The run has started.")
}

pub async fn confirm_delete(page: Page) -> Result<View> {
    let workflow = chosen(&page).await?;
    let (name, version) = (text(&workflow["name"]), text(&workflow["version"]));
    let fields = html! { (hidden("name", &name)) (hidden("version", &version)) p { "Its runs go on, but no more can be started." } };
    View::new(
        "Delete",
        page.panel(&format!("Delete version {version} of {name}?"), fields, "Delete", "danger"),
    )
}

pub async fn delete(page: Page) -> Result<Done> {
    let version = page.read(|fields| fields.require("version", Fields::count))?;
    page.engine.delete_workflow(page.get("name").to_owned(), version).await?;
    Done::go("/workflows", format!("Deleted version {version} of {}.", page.get("name")))
}
