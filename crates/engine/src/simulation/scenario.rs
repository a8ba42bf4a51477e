//! What a simulation is given: a definition, its surroundings, and what the outside world does when.

use std::collections::BTreeMap;
use std::time::Duration;

use fermata_core::json::{self, Value};
use fermata_core::{Event, Fields, Json, Library, Plan, Settings, TaskStatus};
use fermata_time::{DAY, Moment, Place, parse_until};

use crate::Definitions;

#[derive(Debug, Clone)]
pub struct Scenario {
    pub definition: Value,
    /// What it draws on. All of it has been checked.
    pub library: Definitions,
    pub settings: Settings,
    /// Global variables.
    pub variables: Vec<(String, String)>,
    pub start: Moment,
    pub input: Json,
    /// For each reference, what its tasks give in turn. The last goes on for ever.
    pub mocks: BTreeMap<String, Vec<Mock>>,
    pub cues: Vec<Cue>,
    /// A run that goes on for longer, or takes more steps, is given up on.
    pub horizon: Duration,
    pub most_steps: usize,
}

/// The result of a worker's task or an HTTP call, or what a signal says.
#[derive(Debug, Clone)]
pub struct Mock {
    pub status: TaskStatus,
    pub output: Json,
    pub reason: Option<String>,
    /// How long a worker is busy with it.
    pub takes: Duration,
}

/// Something that comes from outside, so long after the start.
#[derive(Debug, Clone)]
pub struct Cue {
    pub after: Duration,
    pub what: Happening,
}

#[derive(Debug, Clone)]
pub enum Happening {
    /// For the open task with this reference, in the run or a sub-workflow.
    Signal(String, Mock),
    Event(Event),
}

impl Mock {
    pub fn giving(output: Json) -> Self {
        Self { status: TaskStatus::Completed, output, reason: None, takes: Duration::ZERO }
    }

    fn read(fields: &mut Fields<'_>) -> Self {
        let statuses = [TaskStatus::Completed, TaskStatus::Failed, TaskStatus::FailedWithTerminalError];
        let (reason, output) = (fields.text("reason"), fields.payload("output"));
        let status = fields.choice("status", &statuses.map(|status| (status.name(), status)));
        Self { status: status.unwrap_or(TaskStatus::Completed), output, reason, takes: Duration::ZERO }
    }
}

impl Scenario {
    pub const DEFAULT_HORIZON: Duration = DAY.saturating_mul(3650);
    pub const DEFAULT_MOST_STEPS: usize = 25_000;
    /// The fields that [`Self::read`] knows.
    pub const KEYS: [&str; 9] =
        ["timeZone", "start", "input", "env", "mocks", "signals", "events", "horizon", "maxSteps"];

    pub fn new(definition: Value, library: Definitions, settings: Settings, start: Moment) -> Self {
        let (variables, input, mocks, cues) = Default::default();
        let (horizon, most_steps) = (Self::DEFAULT_HORIZON, Self::DEFAULT_MOST_STEPS);
        Self { definition, library, settings, variables, start, input, mocks, cues, horizon, most_steps }
    }

    /// Changes what the fields name. A mock replaces that of the same reference.
    pub fn read(&mut self, fields: &mut Fields<'_>) {
        if let Some(zone) = fields.zone("timeZone") {
            self.settings.zone = zone;
        }
        self.start = self.read_moment(fields, "start").unwrap_or(self.start);
        self.horizon = fields.duration("horizon").unwrap_or(self.horizon);
        self.most_steps = fields.count("maxSteps").map_or(self.most_steps, |count| count as usize);
        if fields.get("input").is_some() {
            self.input = fields.payload("input");
        }
        let variables = fields.object("env").into_iter().flatten();
        self.variables
            .extend(variables.map(|(name, value)| (name.clone(), json::to_text(value).into_owned())));
        if let Some(mut mocks) = fields.nested("mocks") {
            for reference in mocks.map.keys().cloned().collect::<Vec<_>>() {
                self.mocks.insert(reference.clone(), mocks.each(&reference, read_mock));
            }
        }
        self.cues.extend(fields.each("signals", read_signal));
        self.cues.extend(fields.each("events", read_event));
    }

    pub fn plans(&self) -> impl Iterator<Item = Plan> {
        let library = Library { task_defs: &self.library.task_defs, highest_version: None };
        let all = [&self.definition].into_iter().chain(&self.library.workflows);
        all.filter_map(move |it| Plan::compile(it.clone(), library, None).ok())
    }

    /// Says what is wrong with a reference that no task can have.
    pub fn check_reference(&self, reference: &str) -> Result<(), String> {
        super::cast::named(&self.plans().collect::<Vec<_>>(), reference).map(drop)
    }

    /// Any form that a wait's `until` takes, in the scenario's zone.
    pub fn read_moment(&self, fields: &mut Fields<'_>, key: &str) -> Option<Moment> {
        let until = parse_until(&fields.text(key)?, Place::new(&self.settings.zone, self.start));
        until.inspect_err(|refusal| fields.refuse(key, refusal.to_string())).ok().map(|until| until.moment)
    }
}

fn read_mock(fields: &mut Fields<'_>) -> Option<Mock> {
    let mock = Mock { takes: fields.duration("takes").unwrap_or_default(), ..Mock::read(fields) };
    fields.refuse_others("field in a mock", &["output", "status", "reason", "takes"]);
    Some(mock)
}

fn read_signal(fields: &mut Fields<'_>) -> Option<Cue> {
    let (task, after) = (fields.require("task", Fields::name), fields.require("after", Fields::duration));
    let mock = Mock::read(fields);
    fields.refuse_others("field in a signal", &["task", "after", "output", "status", "reason"]);
    Some(Cue { after: after?, what: Happening::Signal(task?, mock) })
}

fn read_event(fields: &mut Fields<'_>) -> Option<Cue> {
    let (event, after) = (Event::read(fields), fields.require("after", Fields::duration));
    fields.refuse_others("field in an event", &["name", "key", "after", "payload", "id"]);
    Some(Cue { after: after?, what: Happening::Event(event?) })
}
