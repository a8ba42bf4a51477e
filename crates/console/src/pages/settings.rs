//! The workspace's settings, its global variables and its usage.

use std::collections::BTreeMap;

use fermata_api::Result;
use fermata_core::json::{Value, json};
use fermata_core::{Limits, Settings};
use fermata_time::{DAY, excerpt, format_duration};
use maud::{Html, html};

use super::documents::Kind;
use crate::chart::{self, Bar};
use crate::page::Page;
use crate::parts::{count, heading, number, text, workflow_link};
use crate::reply::{Done, View};

const USAGE_DAYS: usize = 30;

pub async fn show(page: Page) -> Result<View> {
    let value = |it: &Value| (html! { td { code { (excerpt(&text(&it["value"]))) } } }, html! {});
    let hint = "Any input can read one as ${workflow.env.NAME}.";
    let variables = Kind::Variable.table(&page, &["Value"], hint, value).await?;
    View::new(
        "Settings",
        html! {
            (heading("Settings", html! { "They hold for the whole workspace, on every node." }, html! {}))
            div.columns {
                section.card { div.card-head { h2 { "Time and limits" } } div.padded { (page.form("/settings", fields(&page.engine.settings().await?))) } }
                div.stack {
                    section.card {
                        div.card-head { h2 { "Global variables" } (Kind::Variable.new_button()) }
                        (variables)
                    }
                    (usage(&page).await?)
                }
            }
        },
    )
}

fn fields(Settings { zone, limits, event_retention }: &Settings) -> Html {
    let Limits { max_duration, max_until_ahead, max_adjust_days, typed_amounts_only, require_zone } = *limits;
    html! {
        label { "Time zone, for runs that name none" input name="timeZone" value=(zone.name()) required; }
        label { "Keep events for" input name="eventRetention" value=(format_duration(*event_retention)) required; }
        label { "Longest duration of a wait" input name="maxDuration" value=(format_duration(max_duration)) required; }
        label { "How far ahead a moment may be" input name="maxUntilAhead" value=[max_until_ahead.map(format_duration)] placeholder="No limit"; }
        label { "Most days that a date may be adjusted by" input name="maxAdjustDays" value=(max_adjust_days) inputmode="numeric" required; }
        label.inline { input type="checkbox" name="typedAmountsOnly" checked[typed_amounts_only]; "Durations and days may not be expressions" }
        label.inline { input type="checkbox" name="requireZone" checked[require_zone]; "A time of day must name its zone" }
        div.actions { button.primary { "Save" } span.hint { "Runs that are waiting keep their moments." } }
    }
}

pub async fn save(page: Page) -> Result<Done> {
    let mut limits: Value = ["maxDuration", "maxUntilAhead", "maxAdjustDays"]
        .into_iter()
        .map(|key| (key, page.given(key)))
        .collect();
    for key in ["typedAmountsOnly", "requireZone"] {
        limits[key] = page.given(key).is_some().into();
    }
    let change = json!({ "timeZone": page.get("timeZone"), "eventRetention": page.get("eventRetention"), "limits": limits });
    page.engine.change_settings(change).await?;
    Done::stay("/settings", "The settings are saved.")
}

async fn usage(page: &Page) -> Result<Html> {
    let zone = &page.workspace_zone;
    let first = zone.date_at(page.now.saturating_sub(DAY * (USAGE_DAYS as u32 - 1)));
    let days: Vec<_> = std::iter::successors(Some(first), |day| day.tomorrow().ok())
        .take_while(|day| *day <= zone.date_at(page.now))
        .collect();
    let (rows, mut by_workflow) =
        (page.engine.usage(first..=zone.date_at(page.now)).await?, BTreeMap::<_, u64>::new());
    rows.iter().for_each(|row| *by_workflow.entry(row.workflow.as_str()).or_default() += row.credits);
    let mut by_workflow = Vec::from_iter(by_workflow);
    by_workflow.sort_by_key(|(_, credits)| std::cmp::Reverse(*credits));
    let bar = |day: &fermata_time::Date| {
        let size = rows.iter().filter(|row| row.day == *day).map(|row| row.credits).sum();
        Bar {
            label: day.strftime("%-d %b").to_string(),
            title: format!("{} on {day}", count(size, "credit")),
            size,
            link: None,
            is_chosen: false,
        }
    };
    Ok(html! {
        section.card {
            div.card-head { h2 { (count(rows.iter().map(|row| row.credits).sum(), "credit")) " in " (USAGE_DAYS) " days " small { (zone.name()) } } }
            (chart::bars(&days.iter().map(bar).collect::<Vec<_>>()))
            table { tbody { @for (name, credits) in by_workflow { tr { td { (workflow_link(name)) } td.number { (number(credits)) } } } } }
        }
    })
}
