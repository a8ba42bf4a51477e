//! WAIT: parks the run for a duration, until a moment, or until a signal or an event.
//!
//! | The wait is | Its timer comes | An update comes |
//! |---|---|---|
//! | Parked, before its moment | Parked again, at the same moment | Ended by `signal` |
//! | Parked, at or past its moment | Ended by `timer` | Ended by `signal` |
//! | Ended or cancelled | Nothing | Nothing |
//!
//! This file records the moment. `decide::deadline`, `decide::update` and `decide::listen` end the wait.

use std::time::Duration;

use fermata_time::{
    BusinessDuration, Moment, Subject, Until, format_duration, parse_business_duration, parse_duration,
    parse_until,
};

use super::TaskType;
use super::time_inputs::{self, Fault, TimeInputs};
use crate::decide::{Halt, Turn};
use crate::definition::Draft;
use crate::expression::Syntax;
use crate::json::{self, Map, Value};
use crate::topic::Wanted;
use crate::{EndedBy, Error, Json, Level, Limits, Run, Seq, Task, Wait};

const BOTH: &str = "Both 'duration' and 'until' specified. Please provide only one input";
const MOMENT_KEYS: [&str; 3] = ["duration", "until", "wait_until"];
const INPUTS: [&str; 10] = [
    "duration",
    "until",
    "wait_until",
    "forEvent",
    "timeZone",
    "businessCalendar",
    "jitter",
    "yield",
    "skipReport",
    "reportLogLevel",
];

#[derive(Debug)]
struct WaitTask {
    /// The expressions that were meant to give it a moment.
    expressions: Vec<(&'static str, String)>,
    /// Those without which it would quietly wait for something else.
    needed: Vec<(&'static str, String)>,
    /// As the definition has it.
    for_event: Value,
}

/// What a wait's inputs ask for.
pub(crate) struct Reading {
    pub wake: Wake,
    /// Before any jitter.
    wake_at: Option<Moment>,
    jitter: Duration,
    yields: bool,
}

pub(crate) enum Wake {
    After(Duration),
    /// With the name of the zone that applies if the text names none.
    At(Until, String),
    OnSignal,
}

/// Where a wait is to be moved.
#[derive(Debug, Clone)]
pub enum Move {
    /// To `until`, or to `duration` from now, as a WAIT reads them.
    To(Json),
    /// From one moment to another, unless it has been moved meanwhile.
    Between(Moment, Moment),
}

task_type!("WAIT", Waiting, compile);

fn compile(draft: &mut Draft<'_, '_>) -> Box<dyn TaskType> {
    let typed = draft.typed();
    if let Some(Reading { wake: Wake::At(Until { out_of_season: Some(warning), .. }, _), .. }) =
        TimeInputs::check(draft, &typed, read)
    {
        draft.warn_of_input("until", warning);
    }
    draft.warn_of_misspellings(&INPUTS);
    draft.check_typed_amount(&typed, "duration");
    let for_event = json::given(&draft.inputs, "forEvent").cloned().unwrap_or_default();
    if let Some(checks) = draft.checks().filter(|_| !for_event.is_null())
        && let Err(cause) = read_events(&for_event, &for_event, checks.settings.event_retention)
    {
        draft.refuse_input("forEvent", cause);
    }
    let is_given = |key: &str| json::given(&draft.inputs, key).is_some();
    for key in ["jitter", "businessCalendar"] {
        if is_given(key) && !MOMENT_KEYS.into_iter().any(is_given) {
            draft.refuse_input(key, format!("`{key}` changes a moment, so it needs `duration` or `until`"));
        }
    }
    Box::new(WaitTask {
        expressions: time_inputs::expressions(&typed, &MOMENT_KEYS),
        needed: time_inputs::expressions(&typed, &["forEvent", "businessCalendar"]),
        for_event,
    })
}

impl TaskType for WaitTask {
    fn begin(&self, turn: &mut Turn<'_>, seq: Seq) -> Result<(), Halt> {
        // A retry comes with the first attempt's moment.
        let wait = turn.task(seq).wait.map_or_else(|| self.record(turn, seq), Ok);
        let recorded = wait.as_ref().copied().unwrap_or_default();
        turn.edit(seq, |task| task.wait = Some(recorded));
        let is_due = wait?.wake_at.is_some_and(|wake_at| wake_at <= turn.now);
        let retention = turn.workspace.settings.event_retention;
        let events = json::given(turn.task(seq).input.object(), "forEvent");
        let events = events.map(|events| read_events(events, &self.for_event, retention)).transpose();
        let events = events.map_err(Halt::terminal)?;
        turn.take_early_answer(seq);
        match events {
            _ if turn.task(seq).status.is_terminal() => {}
            Some(events) => turn.watch(seq, events)?,
            None if is_due => {
                turn.end_wait(seq, EndedBy::Timer);
                turn.complete(seq);
            }
            None => {}
        }
        Ok(())
    }

    fn syntax_at(&self, keys: &[&str]) -> Syntax {
        Wanted::syntax_at(keys)
    }

    fn takes_signals(&self) -> bool {
        true
    }

    fn blocks(&self, task: &Task) -> bool {
        task.wait.is_some_and(|wait| wait.yields || wait.wake_at.is_none())
    }

    fn awaited_events(&self) -> &Value {
        &self.for_event
    }
}

impl WaitTask {
    fn record(&self, turn: &Turn<'_>, seq: Seq) -> Result<Wait, Halt> {
        let input = turn.task(seq).input.object();
        time_inputs::require_resolved(&self.needed, input)?;
        let Reading { wake_at, jitter, yields, .. } = TimeInputs::read(turn, input, read)?;
        if wake_at.is_none() && !self.expressions.is_empty() {
            let named: Vec<_> = self.expressions.iter().map(|(_, words)| words.as_str()).collect();
            return Err(Halt::terminal(format!(
                "The wait has no moment: {}, which resolved to nothing. Supply the value, or remove the input \
                 to wait for a signal",
                named.join(" and ")
            )));
        }
        let drawn = Duration::from_millis(turn.run.id.task(seq).dice() % (jitter.as_millis() as u64 + 1));
        let scatter = |inputs: &TimeInputs<'_>, at| match inputs.calendar()? {
            Some(calendar) => {
                calendar.add(at, BusinessDuration { days: 0, rest: drawn }).map_err(Fault::at("jitter"))
            }
            None => Ok(at + drawn),
        };
        let wake_at = match wake_at {
            Some(at) if !drawn.is_zero() => {
                Some(TimeInputs::read(turn, input, |inputs| scatter(inputs, at))?)
            }
            _ => wake_at,
        };
        Ok(Wait { yields, wake_at, ..Wait::default() })
    }
}

/// Gives an open WAIT another moment, and says whether it has. Saving replaces its timer.
pub(crate) fn reschedule(turn: &mut Turn<'_>, seq: Seq, change: Move) -> Result<bool, Error> {
    let id = turn.run.task_id(seq);
    turn.run.load_tasks(seq..=seq, turn.archive)?;
    let task =
        turn.run.task(seq).ok_or_else(|| Error::NotFound(format!("Task not found for taskId: {id}")))?;
    let is_open = !task.status.is_terminal() && task.node(turn.plan).declared_type == "WAIT";

    let mut request = match (change, task.wait.filter(|_| is_open)) {
        (Move::To(given), Some(_)) => given.object().clone(),
        (Move::To(_), None) => {
            let (task_type, status) = (&task.node(turn.plan).declared_type, task.status.name());
            return Err(Error::Conflict(format!(
                "Task {id} is a {task_type} that is {status}; only an open WAIT can be moved"
            )));
        }
        (Move::Between(from, to), Some(wait)) if wait.wake_at == Some(from) => {
            Map::from_iter([("until".to_owned(), to.to_string().into())])
        }
        (Move::Between(..), _) => return Ok(false),
    };
    if let (None, Some(zone)) =
        (json::given(&request, "timeZone"), json::given(task.input.object(), "timeZone"))
    {
        request.insert("timeZone".to_owned(), zone.clone());
    }
    let reading =
        TimeInputs::read(turn, &request, read).map_err(|fault| Error::invalid(fault.key, fault.message))?;
    let wake_at =
        reading.wake_at.ok_or_else(|| Error::invalid("until", "give `until`, or a `duration` from now"))?;
    let now = turn.now;
    turn.edit(seq, |task| {
        task.wait = task.wait.map(|wait| Wait { wake_at: Some(wake_at), moved_at: Some(now), ..wait });
    });
    turn.meet_deadline(seq)?;
    Ok(true)
}

pub(super) fn park_until_updated(turn: &mut Turn<'_>, seq: Seq) -> Result<(), Halt> {
    turn.edit(seq, |task| task.wait = Some(Wait::default()));
    turn.take_early_answer(seq);
    Ok(())
}

/// Reads a task's inputs again as they were read when it ran, though whatever limits apply now.
pub(crate) fn reread(run: &Run, task: &Task) -> Option<Wake> {
    let (values, run_zone) = (task.input.object(), &run.origin.zone());
    let (limits, now) = (&Limits::OPEN, task.scheduled_at);
    let inputs = TimeInputs { values, run_zone, limits, calendars: None, now, unresolved: None };
    read(&inputs).ok().map(|reading| reading.wake)
}

fn read(inputs: &TimeInputs<'_>) -> Result<Reading, Fault> {
    inputs.flag("skipReport")?;
    inputs.convert("reportLogLevel", "error, warning, info or debug", |value| {
        Level::parse(&json::to_text(value))
    })?;
    let until = match (inputs.text("until"), inputs.text("wait_until")) {
        (Some(until), Some(alias)) if until != alias => {
            return Err(Fault::at("wait_until")(
                "`wait_until` is another name for `until`; give only one of them",
            ));
        }
        (Some(until), _) => Some(("until", until)),
        (None, alias) => alias.map(|alias| ("wait_until", alias)),
    };
    let calendar = inputs.calendar()?;
    let duration = |key, text: &str| {
        let duration = parse_duration(text).map_err(Fault::at(key))?;
        within(duration, Some(inputs.limits.max_duration), "maxDuration")
            .map_err(|cause| Fault::at(key)(Subject::Duration.refuse(text, cause)))?;
        Ok::<_, Fault>(duration)
    };
    let closed = |cause| Fault::at("businessCalendar")(format!("The calendar gives no moment: {cause}"));
    let (wake, wake_at) = inputs.in_place(|place| match (inputs.text("duration"), until) {
        (Some(_), Some((key, _))) => Err(Fault::at(key)(BOTH)),
        (Some(text), None) => {
            let length = duration("duration", &text)?;
            let open_time =
                inputs.will_have("businessCalendar").then(|| parse_business_duration(&text)).transpose();
            let wake_at = match calendar.zip(open_time.map_err(Fault::at("duration"))?) {
                Some((calendar, open_time)) => calendar.add(inputs.now, open_time).map_err(closed)?,
                None => inputs.now + length,
            };
            Ok((Wake::After(length), Some(wake_at)))
        }
        (None, Some((key, text))) => {
            let until = parse_until(&text, place).map_err(Fault::at(key))?;
            let most_ahead = inputs.limits.max_until_ahead.filter(|_| inputs.is_running());
            within(until.moment.since(inputs.now), most_ahead, "maxUntilAhead")
                .map_err(|cause| Fault::at(key)(Subject::Until.refuse(&text, cause)))?;
            // A moment that has passed must not let the run go on while the business is closed.
            let wake_at = calendar.map_or(Ok(until.moment), |it| it.next_open(until.moment.max(inputs.now)));
            Ok((Wake::At(until, place.zone.name().to_owned()), Some(wake_at.map_err(closed)?)))
        }
        (None, None) => Ok((Wake::OnSignal, None)),
    })?;
    let jitter = inputs.text("jitter").map(|text| duration("jitter", &text)).transpose()?.unwrap_or_default();
    Ok(Reading { wake, wake_at, jitter, yields: inputs.flag("yield")? })
}

fn read_events(value: &Value, written: &Value, retention: Duration) -> Result<Vec<Wanted>, String> {
    let events = Wanted::read_all("forEvent", value, written)?;
    match events.iter().find(|event| event.look_back > retention) {
        Some(event) => Err(format!(
            "`lookBack` is {}, but events are kept for {}; shorten it, or raise `eventRetention`",
            format_duration(event.look_back),
            format_duration(retention)
        )),
        None => Ok(events),
    }
}

fn within(length: Duration, limit: Option<Duration>, setting: &str) -> Result<(), String> {
    match limit.filter(|limit| length > *limit) {
        Some(limit) => Err(format!(
            "a wait of {} is over this workspace's limit of {}; shorten it, or raise `{setting}`",
            format_duration(length),
            format_duration(limit).replacen('d', " days", 1)
        )),
        None => Ok(()),
    }
}
