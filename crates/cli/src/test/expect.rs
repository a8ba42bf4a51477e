//! What a scenario expects, and how a simulated run differs from that.

use fermata_core::json::{self, Value, json};
use fermata_core::{Fields, RunStatus, TaskStatus};
use fermata_engine::simulation::{Halt, Scenario, Simulated, SimulatedStep};
use fermata_time::{Moment, Zone, excerpt};

const STATES: [&str; 6] = ["COMPLETED", "FAILED", "TIMED_OUT", "TERMINATED", "WAITING", "RUNNING"];

#[derive(Default)]
pub struct Expected {
    /// COMPLETED if absent.
    state: Option<&'static str>,
    output: Option<Value>,
    reason: Option<String>,
    credits: Option<u32>,
    ended_at: Option<Moment>,
    /// In this order, though others may come between.
    steps: Vec<ExpectedStep>,
    /// How often each of these ran.
    counts: Vec<(String, u32)>,
}

#[derive(Default)]
struct ExpectedStep {
    reference: String,
    at: Option<Moment>,
    ended_at: Option<Moment>,
    status: Option<TaskStatus>,
    ended_by: Option<&'static str>,
    input: Option<Value>,
    output: Option<Value>,
}

impl Expected {
    pub fn read(fields: &mut Fields<'_>, scenario: &Scenario) -> Self {
        // A bare reference is short for a step of which nothing more is expected.
        for step in fields.list("steps").into_iter().flatten().filter(|step| !step.is_object()) {
            *step = json!({ "task": step });
        }
        let mut counts: Vec<_> = fields.texts("never").into_iter().map(|reference| (reference, 0)).collect();
        if let Some(mut times) = fields.nested("times") {
            let references: Vec<_> = times.map.keys().cloned().collect();
            counts.extend(references.into_iter().filter_map(|it| times.count(&it).map(|count| (it, count))));
        }
        // A misspelt task never runs, so that check could not fail.
        for refusal in counts.iter().filter_map(|(reference, _)| scenario.check_reference(reference).err()) {
            fields.refuse("never", refusal);
        }
        let expected = Self {
            state: fields.choice("status", &STATES.map(|state| (state, state))),
            output: fields.object("output").map(|output| output.clone().into()),
            reason: fields.text("reason"),
            credits: fields.count("credits"),
            ended_at: read_moment(fields, scenario, "endedAt", "endedAfter"),
            steps: fields.each("steps", |fields| ExpectedStep::read(fields, scenario)),
            counts,
        };
        let known =
            ["status", "output", "reason", "credits", "endedAt", "endedAfter", "steps", "never", "times"];
        fields.refuse_others("expectation", &known);
        expected
    }

    pub fn differences(&self, simulated: &Simulated) -> Vec<String> {
        let Simulated { run, steps, .. } = simulated;
        let mut found = Differences { zone: run.origin.zone(), lines: simulated.unused.clone() };
        let state = if simulated.halt == Halt::OutOfSteps { RunStatus::Running.name() } else { run.state() };
        found.of_text("status", Some(self.state.unwrap_or("COMPLETED")), Some(state));
        found.of_json("output", self.output.as_ref(), run.output().value());
        found.of_json("credits", self.credits.map(Value::from).as_ref(), &json!(simulated.credits));
        found.of_moment("endedAt", self.ended_at, run.ended_at());
        let reason = self.reason.as_deref().filter(|words| !run.reason().unwrap_or_default().contains(words));
        found.of_text("reason", reason, run.reason());

        let mut rest = &steps[..];
        for expected in &self.steps {
            let reference = &expected.reference;
            let mut named = rest.iter().enumerate().filter(|(_, step)| is_named(step, reference)).peekable();
            let first = named.peek().copied();
            let fitting = named.find(|(_, step)| expected.differences(step, &found.zone).is_empty());
            match fitting.or(first) {
                Some((index, step)) => {
                    found.lines.extend(expected.differences(step, &found.zone));
                    rest = &rest[index + 1..];
                }
                None if steps.iter().any(|step| is_named(step, reference)) => {
                    found.lines.push(format!(
                        "{reference}: expected it to run after the steps listed before it, but it did not"
                    ));
                }
                None => found.lines.push(format!("{reference}: expected it to run, but it never did")),
            }
        }
        for (reference, expected) in &self.counts {
            let count = steps.iter().filter(|step| is_named(step, reference)).count();
            found.of_json(&format!("times that {reference} ran"), Some(&json!(expected)), &json!(count));
        }
        found.lines
    }
}

impl ExpectedStep {
    fn read(fields: &mut Fields<'_>, scenario: &Scenario) -> Option<Self> {
        let [input, output] =
            ["input", "output"].map(|key| fields.object(key).map(|object| object.clone().into()));
        let step = Self {
            at: read_moment(fields, scenario, "at", "after"),
            ended_at: read_moment(fields, scenario, "endedAt", "endedAfter"),
            status: fields.choice("status", &TaskStatus::ALL.map(|status| (status.name(), status))),
            ended_by: fields.choice("endedBy", &["timer", "signal", "event"].map(|cause| (cause, cause))),
            input,
            output,
            reference: fields.require("task", Fields::name)?,
        };
        let known = ["task", "at", "after", "endedAt", "endedAfter", "status", "endedBy", "input", "output"];
        fields.refuse_others("expectation of a step", &known);
        Some(step)
    }

    fn differences(
        &self,
        SimulatedStep { beat, task, output, .. }: &SimulatedStep,
        zone: &Zone,
    ) -> Vec<String> {
        let mut found = Differences { zone: zone.clone(), lines: Vec::new() };
        let of = |field| format!("{}.{field}", beat.reference);
        found.of_moment(&of("at"), self.at, Some(beat.began_at));
        found.of_moment(&of("endedAt"), self.ended_at, beat.ended_at);
        found.of_text(&of("status"), self.status.map(TaskStatus::name), Some(beat.status.name()));
        found.of_text(&of("endedBy"), self.ended_by, json!(task.wait)["endedBy"].as_str());
        found.of_json(&of("input"), self.input.as_ref(), task.input.value());
        found.of_json(&of("output"), self.output.as_ref(), output.as_ref().unwrap_or(&task.output).value());
        found.lines
    }
}

fn is_named(step: &SimulatedStep, reference: &str) -> bool {
    step.reference == reference || step.beat.reference == reference
}

/// A moment, or a duration from the start.
fn read_moment(fields: &mut Fields<'_>, scenario: &Scenario, at: &str, after: &str) -> Option<Moment> {
    match (scenario.read_moment(fields, at), fields.duration(after)) {
        (Some(_), Some(_)) => {
            fields.refuse(after, format!("give `{at}` or `{after}`, not both"));
            None
        }
        (moment, duration) => moment.or(duration.map(|duration| scenario.start + duration)),
    }
}

/// What is not expected cannot differ.
struct Differences {
    zone: Zone,
    lines: Vec<String>,
}

impl Differences {
    fn of_text(&mut self, what: &str, expected: Option<&str>, found: Option<&str>) {
        if let Some(expected) = expected.filter(|_| expected != found) {
            self.lines.push(format!("{what}: expected {expected}, but found {}", found.unwrap_or("none")));
        }
    }

    fn of_moment(&mut self, what: &str, expected: Option<Moment>, found: Option<Moment>) {
        let show =
            |at: Moment| if at.epoch_ms() % 1000 == 0 { self.zone.show(at) } else { self.zone.format(at) };
        let (expected, found) = (expected.map(show), found.map(show));
        self.of_text(what, expected.as_deref(), found.as_deref());
    }

    /// An object may have more keys than are expected, unless none are. Numbers are compared by value.
    fn of_json(&mut self, what: &str, expected: Option<&Value>, found: &Value) {
        match (expected, found) {
            (None, _) => {}
            (Some(Value::Object(fields)), Value::Object(_)) if !fields.is_empty() => {
                fields
                    .iter()
                    .for_each(|(key, it)| self.of_json(&format!("{what}.{key}"), Some(it), &found[key]));
            }
            (Some(Value::Array(expected)), Value::Array(found)) if expected.len() == found.len() => {
                let pairs = expected.iter().zip(found).enumerate();
                pairs.for_each(|(index, (it, found))| {
                    self.of_json(&format!("{what}[{index}]"), Some(it), found)
                });
            }
            (Some(expected), _) if expected == found || are_equal_numbers(expected, found) => {}
            (Some(expected), _) => {
                let [expected, found] =
                    [expected, found].map(|value| excerpt(&value.to_string()).into_owned());
                self.lines.push(format!("{what}: expected {expected}, but found {found}"));
            }
        }
    }
}

fn are_equal_numbers(a: &Value, b: &Value) -> bool {
    let has_fraction = |value| json::to_text(value).contains(['.', 'e', 'E']);
    a.is_number() && (has_fraction(a) || has_fraction(b)) && a.as_f64() == b.as_f64()
}
