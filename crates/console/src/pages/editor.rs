//! Writing a workflow: its faults and its diagram as it is typed, and a simulation before it is saved.

use std::time::Duration;

use fermata_api::{ApiError, Result};
use fermata_core::json::{Value, json};
use fermata_core::{Error, Fields, Location, Plan, Remark, lean};
use fermata_engine::EngineError;
use fermata_engine::simulation::{Scenario, Simulated};
use fermata_time::{format_distance, format_duration};
use maud::{Html, html};

use super::workflows;
use crate::assets;
use crate::diagram::{self, Trail};
use crate::page::{Page, source, url};
use crate::parts::{badge, code_field, count, heading, hidden, text};
use crate::reply::{Done, View};
use crate::timeline::{self, Row, words};

const PATIENCE: Duration = Duration::from_secs(5);
const STEPS_SHOWN: usize = 200;
const OUTSIDE_WORLD: &str =
    "mocks:\n  quote: {output: {status: pending}}\nsignals:\n  - {task: approval, after: 2 days}";

pub async fn show(page: Page) -> Result<View> {
    let is_saved = page.given("name").is_some();
    let workflow = if is_saved { lean(workflows::chosen(&page).await?) } else { first_workflow() };
    let title =
        if is_saved { format!("Edit {}", text(&workflow["name"])) } else { "New workflow".to_owned() };
    let actions = html! { button type="button" #simulate { "Simulate" } button.primary { "Save" } };
    let fields = html! {
        (heading(&title, html! { "JSON or YAML. Nothing is saved until you say so." }, actions))
        @if is_saved { (hidden("opened", identity(&workflow))) }
        div.columns {
            section.card {
                div.editor {
                    div.lines-behind aria-hidden="true" {}
                    textarea name="definition" aria-label="The definition" spellcheck="false" autocapitalize="off" wrap="off" { (format!("{workflow:#}")) }
                }
                ul #faults aria-live="polite" {}
            }
            section.card #drawing { (diagram::draw(&workflow, None)) }
        }
        section.card #simulation {
            div.card-head { h2 { "Simulation" } span.hint { "On a virtual clock, with workers and HTTP calls mocked" } }
            div.scenario {
                label { "Starting, in " (page.zone.name()) input name="start" placeholder="Now"; }
                (code_field("Input", "input", 4, &workflows::blank_input(&workflow)))
                label { "Mocks, signals and events" textarea.code name="world" rows="4" spellcheck="false" placeholder=(OUTSIDE_WORLD) {} }
            }
            div #outcome aria-live="polite" {}
        }
    };
    View::new(
        title,
        html! { div #editor { (page.form("/editor", fields)) } script type="module" src=(assets::url("editor.js")) {} },
    )
}

fn first_workflow() -> Value {
    let pause = json!({ "name": "pause", "taskReferenceName": "pause", "type": "WAIT", "inputParameters": { "duration": "1 minute" } });
    json!({
        "name": "hello",
        "description": "Waits a minute, then greets.",
        "inputParameters": ["name"],
        "tasks": [pause],
        "outputParameters": { "greeting": "Hello, ${workflow.input.name}" },
    })
}

fn identity(workflow: &Value) -> String {
    json!([workflow["name"], workflow["version"]]).to_string()
}

/// The faults, and unless the text cannot be read at all the diagram.
pub async fn check(page: Page) -> Result<Html> {
    let source = source(page.get("definition"));
    let (definition, tone, remarks) = match source.parse() {
        Err(fault) => (None, "bad", vec![*fault]),
        Ok(definition) => match page.engine.validate_workflow(definition.clone()).await {
            Ok(Plan { warnings, .. }) => {
                (Some(definition), "wait", source.remarks(&Location::default(), Error::Invalid(warnings)))
            }
            Err(EngineError::Core(error)) => {
                (Some(definition), "bad", source.remarks(&Location::default(), error))
            }
            Err(error) => return Err(error.into()),
        },
    };
    Ok(html! {
        ul #faults {
            @if remarks.is_empty() { li.good { "No faults" } }
            @for Remark { line, column, message, .. } in remarks {
                li.(tone) { button type="button" data-line=(line) data-column=(column) { b { "Line " (line) } span { (words(&message)) } } }
            }
        }
        @if let Some(definition) = definition { section #drawing { (diagram::draw(&definition, None)) } }
    })
}

/// Only the version that was opened may be replaced.
pub async fn save(page: Page) -> Result<Done> {
    let plan = page.engine.validate_workflow(page.document("definition")?).await?;
    let definition = plan.definition.value();
    page.engine.save_workflow(definition.clone(), page.get("opened") == identity(definition)).await?;
    let version = plan.version.to_string();
    Done::go(
        url("/workflow", &[("name", &plan.name), ("version", &version)]),
        format!("Saved version {version} of {}.", plan.name),
    )
}

pub async fn simulate(page: Page) -> Result<Html> {
    let plan = page.engine.validate_workflow(page.document("definition")?).await?;
    let inputs = vec![page.document("input")?, page.document("world")?];
    let mut scenario = page.engine.scenario(plan.definition.value().clone(), inputs).await?;
    (scenario.start, scenario.input) = (page.moment("start")?.unwrap_or(page.now), page.payload("input")?);
    let read = |fields: &mut Fields<'_>| {
        scenario.read(fields);
        fields.refuse_others("field", &Scenario::KEYS);
        Some(())
    };
    Fields::read(&mut page.document("world")?, read).map_err(ApiError::from)?;
    Ok(outcome(&page, page.engine.simulate(scenario, PATIENCE).await?))
}

fn outcome(page: &Page, simulated: Simulated) -> Html {
    let hindrance = simulated.hindrance();
    let Simulated { run, stopped_at, steps, unused, credits, .. } = simulated;
    let mut trail = Trail::default();
    for step in steps.iter().take_while(|step| step.begins.is_none()).filter(|step| step.depth == 0) {
        trail.add(&step.reference, &step.beat, &step.task, None);
    }
    let left_out = steps.len().saturating_sub(STEPS_SHOWN);
    let rows: Vec<_> = steps
        .into_iter()
        .take(STEPS_SHOWN)
        .map(|it| Row { beat: it.beat, link: None, depth: it.depth, is_mocked: it.is_mocked })
        .collect();
    html! {
        div.verdict {
            p { (badge(run.state())) " on " (page.time(stopped_at)) ", after " (format_duration(stopped_at.since(run.origin.created_at))) ", for " (count(credits, "credit")) }
            @for notice in hindrance.iter().map(String::as_str).chain(run.reason()).chain(unused.iter().map(String::as_str)) {
                p.notice.wait { (words(super::run::cause(notice))) }
            }
        }
        (timeline::draw(&rows, &page.zone, stopped_at, |at| html! { (format_distance(at, stopped_at)) }))
        div.verdict {
            @if left_out > 0 { p.hint { "And " (count(left_out as u64, "more step")) "." } }
            @if !run.output().is_empty() { (page.json("Output", run.output())) }
        }
        section #drawing { (diagram::draw(run.plan.definition.value(), Some(&trail))) }
    }
}
