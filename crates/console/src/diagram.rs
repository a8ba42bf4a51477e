//! A definition as a drawing, with the path that a run has taken through it.
//!
//! Definitions nest, so each part is laid out by itself as a block, which is entered at the middle of its top and
//! left at the middle of its bottom.

use std::collections::{HashMap, HashSet};

use fermata_core::json::{self, Value};
use fermata_core::{Beat, Task};
use maud::{Html, html};

use crate::parts::{in_words, text, tone};
use crate::timeline::state;

const WIDTH: i32 = 184;
const HEIGHT: i32 = 46;
const GAP: i32 = 22;
/// Room for the name of a branch.
const FAN: i32 = 54;
const MOST_TASKS: usize = 400;

/// What a run has done at each reference.
#[derive(Default)]
pub struct Trail(HashMap<String, Visit>);

#[derive(Default)]
struct Visit {
    state: &'static str,
    has_gone_on: bool,
    times: usize,
    cases: HashSet<String>,
    link: Option<String>,
}

struct Block {
    width: i32,
    height: i32,
    /// Around x = 0.
    drawing: Html,
    is_entered: bool,
    /// Absent if nothing can follow it.
    is_left: Option<bool>,
}

struct Layout<'a> {
    trail: Option<&'a Trail>,
    tasks_left: usize,
}

impl Trail {
    /// Tasks come in their order, so the latest has the last word.
    pub fn add(&mut self, reference: &str, beat: &Beat, task: &Task, link: Option<String>) {
        let visit = self.0.entry(reference.to_owned()).or_default();
        (visit.state, visit.link, visit.times) = (state(beat), link, visit.times + 1);
        visit.has_gone_on |= beat.status.is_success();
        if matches!(&*beat.task_type, "SWITCH" | "DECISION") && beat.status.is_success() {
            let output = task.output.value();
            visit.cases.insert(text(output.get("selectedCase").unwrap_or(&output["caseOutput"][0])));
        }
    }
}

/// It takes any JSON, since a definition that is being typed may be in any state.
pub fn draw(definition: &Value, trail: Option<&Trail>) -> Html {
    let mut layout = Layout { trail, tasks_left: MOST_TASKS };
    let body = layout.sequence(&definition["tasks"]);
    let (width, height) = (body.width + 16, body.height + 2 * GAP + 24);
    html! {
        div.diagram.traced[trail.is_some()] tabindex="0" role="group" aria-label="The workflow as a diagram" {
            svg.wide[width > 900] width=(width) height=(height) viewBox={ (-width / 2) " -12 " (width) " " (height) } {
                (line(format!("M0 0V{GAP}"), body.is_entered))
                circle.taken[body.is_entered] r="6" {}
                (at(0, GAP, &body.drawing))
                @if let Some(is_left) = body.is_left {
                    (line(format!("M0 {}v{GAP}", GAP + body.height), is_left))
                    circle.taken[is_left] cy=(body.height + 2 * GAP) r="6" {}
                }
            }
            @if layout.tasks_left == 0 { p.hint { "Only the first " (MOST_TASKS) " tasks are drawn." } }
        }
    }
}

impl Layout<'_> {
    fn sequence(&mut self, tasks: &Value) -> Block {
        let (mut whole, mut pieces) = (
            Block { width: 96, height: 0, drawing: html! {}, is_entered: false, is_left: Some(false) },
            Vec::new(),
        );
        for task in tasks.as_array().into_iter().flatten() {
            if self.tasks_left == 0 {
                break;
            }
            let block = self.task(task);
            if pieces.is_empty() {
                whole.is_entered = block.is_entered;
            } else {
                pieces.extend(
                    whole.is_left.map(|_| line(format!("M0 {}v{GAP}", whole.height), block.is_entered)),
                );
                whole.height += GAP;
            }
            pieces.push(at(0, whole.height, &block.drawing));
            (whole.width, whole.height, whole.is_left) =
                (whole.width.max(block.width), whole.height + block.height, block.is_left);
        }
        Block { drawing: html! { @for piece in pieces { (piece) } }, ..whole }
    }

    fn task(&mut self, task: &Value) -> Block {
        self.tasks_left -= 1;
        let task_type = task["type"].as_str().unwrap_or("SIMPLE").trim().to_ascii_uppercase();
        let visit = self.trail.and_then(|trail| trail.0.get(&text(&task["taskReferenceName"])));
        let is_left = (task_type != "TERMINATE").then(|| visit.is_some_and(|it| it.has_gone_on));
        let head = Block {
            width: WIDTH,
            height: HEIGHT,
            drawing: node(task, &task_type, visit),
            is_entered: visit.is_some(),
            is_left,
        };
        match &*task_type {
            "SWITCH" | "DECISION" => {
                let (listed, chosen) =
                    (task["decisionCases"].as_object(), || visit.into_iter().flat_map(|it| &it.cases));
                let cases = listed
                    .into_iter()
                    .flatten()
                    .map(|(case, tasks)| (&**case, tasks, chosen().any(|it| it == case)));
                let default = (
                    "otherwise",
                    &task["defaultCase"],
                    chosen().any(|it| listed.is_none_or(|all| !all.contains_key(it))),
                );
                self.branches(head, cases.take(MOST_TASKS).chain([default]).collect())
            }
            "FORK_JOIN" => {
                let lists = task["forkTasks"].as_array().into_iter().flatten().take(MOST_TASKS);
                self.branches(head, lists.map(|tasks| ("", tasks, visit.is_some())).collect())
            }
            "DO_WHILE" => framed(head, self.sequence(&task["loopOver"])),
            _ => head,
        }
    }

    fn branches(&mut self, head: Block, branches: Vec<(&str, &Value, bool)>) -> Block {
        let columns: Vec<_> = branches
            .into_iter()
            .map(|(name, tasks, is_taken)| (name, self.sequence(tasks), is_taken))
            .collect();
        let Some(tallest) = columns.iter().map(|(_, block, _)| block.height).max() else { return head };
        let width = columns.iter().map(|(_, block, _)| block.width + GAP).sum::<i32>() - GAP;
        let top = HEIGHT + if columns[0].0.is_empty() { 2 * GAP } else { FAN + 8 };
        let (bottom, mut left, mut is_left) = (top + tallest + GAP, -width / 2, None);
        let (mut lines, mut pieces) = (Vec::new(), Vec::new());
        for (name, block, is_taken) in columns {
            let x = left + block.width / 2;
            left += block.width + GAP;
            lines.push((is_taken, format!("M0 {HEIGHT}v16H{x}V{top}")));
            if let Some(has_ended) = block.is_left.map(|it| it || (is_taken && block.height == 0)) {
                lines.push((has_ended, format!("M{x} {}V{bottom}H0", top + block.height)));
                is_left = is_left.max(Some(has_ended));
            }
            let case = html! { @if !name.is_empty() { text.case.taken[is_taken] y="-16" { title { (name) } (clipped(name, 16)) } } };
            pieces.push(at(x, top, &html! { (case) (block.drawing) }));
        }
        // The path that was taken goes over the others where they share a stretch.
        lines.sort_by_key(|(is_taken, _)| *is_taken);
        let drawing = html! { @for (is_taken, path) in lines { (line(path, is_taken)) } (head.drawing) @for piece in pieces { (piece) } };
        Block { width: width.max(WIDTH), height: bottom, drawing, is_entered: head.is_entered, is_left }
    }
}

/// A loop: its body in a frame, with a way back to its head.
fn framed(head: Block, body: Block) -> Block {
    let (half, end) = (body.width.max(WIDTH) / 2 + GAP, HEIGHT + GAP + body.height);
    let (has_repeated, height) = (body.is_left == Some(true), end + GAP + 10);
    let drawing = html! {
        rect.frame x=(-half - 10) y="-10" width=(2 * half + 20) height=(height + 10) rx="14" {}
        (line(format!("M0 {}H{half}V{}H{}m7 -5l-7 5l7 5", end + 14, HEIGHT / 2, WIDTH / 2 + 2), has_repeated))
        (line(format!("M0 {end}V{height}"), head.is_left == Some(true)))
        (line(format!("M0 {end}v14"), has_repeated))
        (line(format!("M0 {HEIGHT}v{GAP}"), body.is_entered))
        (head.drawing)
        (at(0, HEIGHT + GAP, &body.drawing))
    };
    Block { width: 2 * half + 20, height, drawing, ..head }
}

fn node(task: &Value, task_type: &str, visit: Option<&Visit>) -> Html {
    let input = |key| task["inputParameters"].as_object().and_then(|inputs| json::given(inputs, key));
    let detail = match task_type {
        "WAIT" => {
            let event = input("forEvent")
                .and_then(|events| json::one_or_many(events).first())
                .map(|event| &event["name"]);
            event.or(input("duration")).or(input("until")).map_or("for a signal".to_owned(), text)
        }
        "SUB_WORKFLOW" => text(&task["subWorkflowParam"]["name"]),
        "SIMPLE" if task["name"] != task["taskReferenceName"] => text(&task["name"]),
        _ => String::new(),
    };
    let (reference, caption) = (text(&task["taskReferenceName"]), format!("{task_type} {detail}"));
    let is_open = visit.is_some_and(|it| matches!(it.state, "WAITING" | "IN_PROGRESS" | "SCHEDULED"));
    let link = visit.and_then(|it| it.link.as_ref());
    html! {
        a.node.(visit.map_or("unvisited", |it| tone(it.state))).waits[fermata_core::is_wait_type(task_type)].current[is_open] href=[link] data-dialog[link.is_some()] {
            title { (reference) ": " (caption) @if let Some(visit) = visit { " (" (in_words(visit.state)) ")" } }
            rect x=(-WIDTH / 2) width=(WIDTH) height=(HEIGHT) rx="9" {}
            text.reference y="19" { (clipped(&reference, 20)) @if let Some(visit) = visit.filter(|it| it.times > 1) { tspan { " ×" (visit.times) } } }
            text.caption y="35" { (clipped(&caption, 27)) }
        }
    }
}

fn clipped(text: &str, most: usize) -> String {
    if text.chars().nth(most).is_some() {
        text.chars().take(most - 1).chain(['…']).collect()
    } else {
        text.to_owned()
    }
}

fn line(path: String, is_taken: bool) -> Html {
    html! { path.taken[is_taken] d=(path) {} }
}

fn at(x: i32, y: i32, drawing: &Html) -> Html {
    html! { g transform={ "translate(" (x) " " (y) ")" } { (drawing) } }
}
