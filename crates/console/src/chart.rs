//! A bar chart.

use maud::{Html, html};

use crate::parts::number;

/// How many bars have their labels shown.
const LABELS: usize = 6;

pub struct Bar {
    pub label: String,
    /// What it stands for, in full.
    pub title: String,
    pub size: u64,
    pub link: Option<String>,
    pub is_chosen: bool,
}

pub fn bars(bars: &[Bar]) -> Html {
    let (largest, every) = (bars.iter().map(|bar| bar.size).max().unwrap_or(0), bars.len().div_ceil(LABELS));
    html! {
        div.chart {
            div.scale aria-hidden="true" { span { (number(largest.max(1))) } span { "0" } }
            @for (index, bar) in bars.iter().enumerate() {
                // The smallest bar must still be seen beside one of a million.
                @let height = if bar.size == 0 { 0 } else { (bar.size * 100 / largest).max(2) };
                a.bar href=[bar.link.as_ref().filter(|_| bar.size > 0 || bar.is_chosen)] title=(bar.title) aria-current=[bar.is_chosen.then_some("true")] {
                    svg role="img" aria-label=(bar.title) { rect y={ (100 - height) "%" } width="100%" height={ (height) "%" } rx="2" {} }
                    @if index % every == 0 { span aria-hidden="true" { (bar.label) } }
                }
            }
        }
    }
}
