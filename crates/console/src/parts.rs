//! The pieces that several pages are made of.

use fermata_core::json::{self, Value};
use fermata_core::{Json, RunId};
use fermata_time::{Moment, format_distance};
use indicatif::HumanCount;
use maud::{Html, html};

use crate::page::{Page, url};

/// More of a payload than this is shown only on request.
const SHOWN_BYTES: usize = 32 << 10;

pub fn number(number: u64) -> String {
    HumanCount(number).to_string()
}

pub fn count(how_many: u64, noun: &str) -> String {
    format!("{} {noun}{}", number(how_many), if how_many == 1 { "" } else { "s" })
}

pub fn text(value: &Value) -> String {
    if value.is_null() { String::new() } else { json::to_text(value).into_owned() }
}

/// The class that gives a status or a state its colour.
pub fn tone(status: &str) -> &'static str {
    match status {
        "COMPLETED" | "ACTIVE" => "good",
        "FAILED" | "FAILED_WITH_TERMINAL_ERROR" | "TIMED_OUT" => "bad",
        "WAITING" | "COMPLETED_WITH_ERRORS" => "wait",
        "RUNNING" | "IN_PROGRESS" | "SCHEDULED" => "busy",
        _ => "idle",
    }
}

/// `TIMED_OUT` as `Timed out`.
pub fn in_words(name: &str) -> String {
    let (first, rest) = name.split_at_checked(1).unwrap_or((name, ""));
    first.to_uppercase() + &rest.to_lowercase().replace('_', " ")
}

pub fn badge(status: &str) -> Html {
    html! { span.badge.(tone(status)) { (in_words(status)) } }
}

pub fn heading(title: &str, lead: Html, actions: Html) -> Html {
    html! { div.heading { div { h1 { (title) } p.lead { (lead) } } div.actions { (actions) } } }
}

pub fn empty(title: &str, hint: Html) -> Html {
    html! { div.empty { h2 { (title) } p { (hint) } } }
}

pub fn run_link(id: RunId) -> Html {
    html! { a.id href={ "/runs/" (id) } title=(id) { (id.to_string()[..8]) } }
}

pub fn workflow_link(name: &str) -> Html {
    html! { a.name href=(url("/workflow", &[("name", name)])) { (name) } }
}

/// A link to a page that the script shows over this one.
pub fn opener(href: &str, label: &str, class: &str) -> Html {
    html! { a.button.(class) href=(href) data-dialog { (label) } }
}

pub fn hidden(name: &str, value: impl maud::ToHtml) -> Html {
    html! { input type="hidden" name=(name) value=(value); }
}

/// A text area for JSON or YAML.
pub fn code_field(label: &str, name: &str, rows: usize, content: &str) -> Html {
    html! { label { (label) textarea.code name=(name) rows=(rows) spellcheck="false" autocapitalize="off" { "\n" (content) } } }
}

pub fn choices<'a>(
    label: &str,
    name: &str,
    chosen: &str,
    options: impl IntoIterator<Item = (&'a str, String)>,
) -> Html {
    html! {
        select name=(name) aria-label=(label) data-submit {
            option value="" { (label) }
            @for (value, words) in options { option value=(value) selected[value == chosen] { (words) } }
        }
    }
}

pub fn facts<const N: usize>(facts: [(&str, Option<Html>); N]) -> Html {
    html! { dl.facts { @for (name, value) in facts { @if let Some(value) = value { div { dt { (name) } dd { (value) } } } } } }
}

impl Page {
    pub fn time(&self, at: Moment) -> Html {
        html! { time datetime=(at) { (self.zone.show(at)) } }
    }

    /// The script keeps it counting.
    pub fn distance(&self, at: Moment) -> Html {
        html! { span.distance data-at=(at.epoch_ms()) { (format_distance(at, self.now)) } }
    }

    pub fn when(&self, at: Moment) -> Html {
        html! { span.when { (self.distance(at)) " " small { (self.time(at)) } } }
    }

    /// A form that changes something.
    pub fn form(&self, action: &str, fields: Html) -> Html {
        html! { form method="post" action=(action) { @if let Some(proof) = self.proof() { (hidden("proof", proof.to_string())) } (fields) p.notice.bad role="alert" hidden {} } }
    }

    /// A page that asks before an action, and is sent back to its own address.
    pub fn panel(&self, title: &str, fields: Html, verb: &str, class: &str) -> Html {
        let fields = html! { (fields) div.actions { button.(class) { (verb) } button type="button" data-close { "Back" } } };
        html! { section.panel { h1 { (title) } (self.form(&self.path, fields)) } }
    }

    pub fn json(&self, title: &str, payload: &Json) -> Html {
        let is_cut = payload.size() > SHOWN_BYTES && self.given("whole").is_none();
        let text = match is_cut {
            true => format!("{}…", &payload.text()[..payload.text().floor_char_boundary(SHOWN_BYTES)]),
            false => format!("{:#}", payload.value()),
        };
        html! {
            section.payload {
                h2 { (title) }
                pre tabindex="0" { (text) }
                @if is_cut { a href=(self.with(&[("whole", "yes")])) { "Show all " (count(payload.size() as u64, "byte")) } }
            }
        }
    }

    /// Where in a list of `total` this page starts.
    pub fn start(&self) -> usize {
        self.get("start").parse::<u32>().unwrap_or(0).min(1_000_000) as usize
    }

    pub fn pager(&self, start: usize, size: usize, total: u64) -> Html {
        let (end, to) =
            ((start + size).min(total as usize), |start: usize| self.with(&[("start", &start.to_string())]));
        html! {
            @if start > 0 || total > size as u64 {
                nav.pager aria-label="Pages" {
                    span { (number(end.min(start + 1) as u64)) "–" (number(end as u64)) " of " (number(total)) }
                    @if start > size { a.button.small href=(to(0)) { "First" } }
                    @if start > 0 { a.button.small href=(to(start.saturating_sub(size))) rel="prev" { "Previous" } }
                    @if end < total as usize { a.button.small href=(to(end)) rel="next" { "Next" } }
                }
            }
        }
    }
}
