//! A run's steps, each with a bar for when it was open.

use fermata_core::{Beat, TaskStatus};
use fermata_time::{Moment, Zone, format_roughly};
use maud::{Html, html};

use crate::parts::{badge, run_link, tone};

pub struct Row {
    pub beat: Beat,
    /// To its details.
    pub link: Option<String>,
    pub depth: usize,
    pub is_mocked: bool,
}

/// Puts moments along a line. The stretch between two neighbours is as wide as the logarithm of its length, so
/// 5 ms is an eleventh of 30 days, and their order is kept.
struct Scale(Vec<(Moment, f64)>);

impl Scale {
    fn of(moments: impl Iterator<Item = Moment>) -> Self {
        let mut marks: Vec<_> = moments.map(|at| (at, 0.0)).collect();
        marks.sort_by_key(|(at, _)| *at);
        marks.dedup_by_key(|(at, _)| *at);
        for index in 1..marks.len() {
            let ((before, place), (at, _)) = (marks[index - 1], marks[index]);
            marks[index].1 = place + (at.since(before).as_millis() as f64).ln_1p();
        }
        Self(marks)
    }

    /// In percent, with room at the end for a step that takes no time.
    fn place(&self, at: Moment) -> f64 {
        let (index, whole) =
            (self.0.partition_point(|(mark, _)| *mark < at), self.0.last().map_or(0.0, |(_, place)| *place));
        self.0.get(index).map_or(whole, |(_, place)| *place) / whole.max(f64::EPSILON) * 97.0
    }
}

/// A wait's task is IN_PROGRESS, which says less.
pub fn state(beat: &Beat) -> &'static str {
    let is_waiting = beat.status == TaskStatus::InProgress && fermata_core::is_wait_type(&beat.task_type);
    if is_waiting { "WAITING" } else { beat.status.name() }
}

pub fn draw(rows: &[Row], zone: &Zone, now: Moment, distance: impl Fn(Moment) -> Html) -> Html {
    let ends = |beat: &Beat| {
        [beat.began_at, beat.ended_at.unwrap_or(now), beat.due_at.or(beat.ended_at).unwrap_or(now)]
    };
    let scale = Scale::of(rows.iter().flat_map(|row| ends(&row.beat)));
    let stretch = |class: &str, from: f64, to: f64| {
        html! { rect class=(class) x=(format!("{from:.0}%")) width=(format!("{:.0}%", (to - from).max(3.0))) height="100%" rx="3" {} }
    };
    html! {
        ol.timeline {
            @for Row { beat, link, depth, is_mocked } in rows {
                @let [began, ended, due] = ends(beat).map(|at| scale.place(at));
                li.(tone(state(beat))) {
                    div.step {
                        ("↳ ".repeat(*depth))
                        a.name href=[link] data-dialog[link.is_some()] { (beat.reference) }
                        " " span.type { (beat.task_type) @if *is_mocked { ", mocked" } }
                        @if beat.status != TaskStatus::Completed { " " (badge(state(beat))) }
                    }
                    time datetime=(beat.began_at) { (zone.show(beat.began_at)) }
                    div.remark {
                        (words(&beat.remark))
                        @if let Some(due) = beat.due_at { ", due " (distance(due)) " on " (zone.show(due)) }
                        @if let Some(child) = beat.sub_workflow_id.filter(|_| link.is_some()) { " sub-workflow " (run_link(child)) }
                    }
                    div.span {
                        svg aria-hidden="true" { @if due > ended { (stretch("ahead", began, due)) } (stretch("spent", began, ended)) }
                        span {
                            @match beat.ended_at.map(|at| at.since(beat.began_at)) {
                                Some(took) if took.is_zero() => "instant",
                                Some(took) => (format_roughly(took)),
                                None => "open",
                            }
                        }
                    }
                }
            }
        }
    }
}

/// A message, with what it has in backticks set as code.
pub fn words(message: &str) -> Html {
    let is_paired = message.matches('`').count().is_multiple_of(2);
    html! {
        @if is_paired { @for (index, piece) in message.split('`').enumerate() { @if index % 2 == 1 { code { (piece) } } @else { (piece) } } }
        @else { (message) }
    }
}
