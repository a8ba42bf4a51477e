//! The inputs of WAIT and ADJUST_DATE, which one reader checks on save and again when the step runs.

use std::borrow::Cow;

use fermata_time::{Calendar, Moment, Place, Zone, excerpt};

use crate::decide::{Halt, Turn};
use crate::definition::{Draft, Typed};
use crate::json::{self, Map, Value};
use crate::{Calendars, Limits, fields};

pub(crate) struct TimeInputs<'a> {
    /// On save, only the inputs that are not expressions.
    pub values: &'a Map,
    pub run_zone: &'a Zone,
    pub limits: &'a Limits,
    /// Absent where they cannot be known, as with no server.
    pub calendars: Option<&'a Calendars>,
    pub now: Moment,
    /// On save, the inputs that are.
    pub unresolved: Option<&'a Map>,
}

/// What is wrong with one input.
pub(crate) struct Fault {
    pub key: &'static str,
    pub message: String,
}

impl Fault {
    pub fn at<M: ToString>(key: &'static str) -> impl FnOnce(M) -> Self {
        move |message| Self { key, message: message.to_string() }
    }
}

impl From<Fault> for Halt {
    fn from(fault: Fault) -> Self {
        Self::terminal(fault.message)
    }
}

impl<'a> TimeInputs<'a> {
    /// Reads what was typed into a definition that is being saved.
    pub fn check<T>(
        draft: &Draft<'_, '_>,
        typed: &Typed,
        read: fn(&TimeInputs<'_>) -> Result<T, Fault>,
    ) -> Option<T> {
        let checks = draft.checks()?;
        let (values, unresolved) = (&typed.literals, Some(&typed.expressions));
        let inputs = TimeInputs {
            values,
            run_zone: checks.zone,
            limits: &checks.settings.limits,
            calendars: checks.calendars,
            now: checks.now,
            unresolved,
        };
        read(&inputs).map_err(|fault| draft.refuse_input(fault.key, fault.message)).ok()
    }

    /// Reads the resolved input of a step that is running.
    pub fn read<T>(
        turn: &Turn<'_>,
        values: &Map,
        read: impl FnOnce(&TimeInputs<'_>) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        let (run_zone, limits) = (&turn.run.origin.zone(), &turn.workspace.settings.limits);
        read(&TimeInputs {
            values,
            run_zone,
            limits,
            calendars: Some(&turn.workspace.calendars),
            now: turn.now,
            unresolved: None,
        })
    }

    pub fn is_running(&self) -> bool {
        self.unresolved.is_none()
    }

    pub fn text(&self, key: &str) -> Option<Cow<'_, str>> {
        json::given(self.values, key).map(json::to_text)
    }

    pub fn flag(&self, key: &'static str) -> Result<bool, Fault> {
        self.convert(key, "true or false", json::to_flag).map(|flag| flag.unwrap_or(false))
    }

    pub fn convert<T>(
        &self,
        key: &'static str,
        expected: &str,
        convert: fn(&Value) -> Option<T>,
    ) -> Result<Option<T>, Fault> {
        let refuse = |value| Fault {
            key,
            message: format!("`{key}` must be {expected}, but is {}", fields::describe(value)),
        };
        json::given(self.values, key).map(|value| convert(value).ok_or_else(|| refuse(value))).transpose()
    }

    /// Whether the input has a value, or will have when the step runs.
    pub fn will_have(&self, key: &str) -> bool {
        [Some(self.values), self.unresolved].into_iter().flatten().any(|it| json::given(it, key).is_some())
    }

    pub fn calendar(&self) -> Result<Option<&'a Calendar>, Fault> {
        let Some((name, calendars)) = self.text("businessCalendar").zip(self.calendars) else {
            return Ok(None);
        };
        let unknown =
            || format!("There is no calendar `{0}`; save one with PUT /api/calendars/{0}", excerpt(&name));
        calendars.get(&*name).map(Some).ok_or_else(|| Fault::at("businessCalendar")(unknown()))
    }

    /// Calls `read` with the step's own zone if it sets one, or else its calendar's, or else the run's.
    pub fn in_place<T>(&self, read: impl FnOnce(Place<'_>) -> Result<T, Fault>) -> Result<T, Fault> {
        let chosen = self
            .text("timeZone")
            .map(|name| Zone::parse(&name))
            .transpose()
            .map_err(Fault::at("timeZone"))?;
        let of_calendar = self.calendar()?.map(|calendar| &calendar.zone);
        read(Place {
            zone: chosen.as_ref().or(of_calendar).unwrap_or(self.run_zone),
            zone_is_chosen: self.will_have("timeZone") || self.will_have("businessCalendar"),
            require_zone: self.limits.require_zone,
            now: self.now,
        })
    }
}

/// For each of `keys` that is an expression, the key and the words that name it in a failure.
pub(super) fn expressions(typed: &Typed, keys: &[&'static str]) -> Vec<(&'static str, String)> {
    let name =
        |key| Some((key, format!("`{key}` is {}", fields::describe(json::given(&typed.expressions, key)?))));
    keys.iter().copied().filter_map(name).collect()
}

/// Going on without one of these expressions would quietly give another result.
pub(super) fn require_resolved(expressions: &[(&'static str, String)], input: &Map) -> Result<(), Halt> {
    match expressions.iter().find(|(key, _)| json::given(input, key).is_none()) {
        Some((_, words)) => {
            Err(Halt::terminal(format!("{words}, which resolved to nothing. Supply the value")))
        }
        None => Ok(()),
    }
}
