//! What a workspace's owner decides: its zone, its limits on waits, and its global variables.

use std::collections::HashMap;
use std::time::Duration;

use fermata_time::{DAY, MAX_DURATION, Refusal, Zone, format_duration, parse_limit, parse_retention};

use crate::fields::check_name;
use crate::json::{Value, json};
use crate::{Calendars, Error, Fields, Secrets, Signer, TaskDefs};

const MAX_ADJUST_DAYS: i64 = 3650;

#[derive(Debug, Clone, Default)]
pub struct Workspace {
    pub settings: Settings,
    /// Read by `${workflow.env.NAME}`.
    pub variables: HashMap<String, String>,
    pub task_defs: TaskDefs,
    pub handlers: crate::Handlers,
    pub calendars: Calendars,
    pub secrets: Secrets,
    pub signer: Signer,
}

impl Workspace {
    pub fn check_variable(name: &str, value: &str) -> Result<(), Error> {
        if value.contains('\0') {
            return Err(Error::invalid("body", "a variable is text, and cannot hold a NUL character"));
        }
        check_name(name).map_err(|cause| Error::invalid("name", cause))
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Settings {
    pub zone: Zone,
    pub limits: Limits,
    pub event_retention: Duration,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Limits {
    pub max_duration: Duration,
    pub max_until_ahead: Option<Duration>,
    pub max_adjust_days: i64,
    /// `duration` and `days` may not be expressions.
    pub typed_amounts_only: bool,
    /// A time of day must name its zone.
    pub require_zone: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self { zone: Zone::default(), limits: Limits::OPEN, event_retention: DAY * 30 }
    }
}

impl Settings {
    /// Reads what [`Self::to_json`] wrote, which in format 3 could have an `eventRetention` of zero.
    pub fn from_stored(stored: Value) -> Result<Self, Error> {
        Self { event_retention: Duration::ZERO, ..Self::default() }.changed(stored)
    }

    /// These settings, with the keys that `change` names replaced.
    pub fn changed(&self, mut change: Value) -> Result<Self, Error> {
        let mut settings = self.clone();
        // Null lifts this one limit, so it must be seen before nulls are dropped.
        if change.pointer("/limits/maxUntilAhead") == Some(&Value::Null) {
            settings.limits.max_until_ahead = None;
        }
        Fields::read(&mut change, |fields| {
            settings.zone = fields.zone("timeZone").unwrap_or(settings.zone);
            if fields.get("limits").is_some_and(|limits| limits.is_object()) {
                settings.limits.change(&mut fields.nested("limits")?);
            } else {
                settings.limits = fields.choice("limits", &Limits::PRESETS).unwrap_or(settings.limits);
            }
            let parse = if self.event_retention.is_zero() { parse_limit } else { parse_retention };
            settings.event_retention =
                read_duration(fields, "eventRetention", parse).unwrap_or(self.event_retention);
            fields.refuse_others("setting", &["timeZone", "limits", "eventRetention"]);
            Some(settings)
        })
    }

    /// The form that [`Self::changed`] reads.
    pub fn to_json(&self) -> Value {
        let limits = self.limits;
        let preset = Limits::PRESETS.iter().find(|(_, preset)| *preset == limits);
        json!({
            "timeZone": self.zone.name(),
            "limits": preset.map_or_else(|| limits.to_json(), |(name, _)| json!(name)),
            "eventRetention": format_duration(self.event_retention),
        })
    }
}

fn read_duration(
    fields: &mut Fields<'_>,
    key: &str,
    parse: fn(&str) -> Result<Duration, Refusal>,
) -> Option<Duration> {
    parse(&fields.text(key)?).inspect_err(|refusal| fields.refuse(key, refusal.to_string())).ok()
}

impl Limits {
    pub const OPEN: Self = Self {
        max_duration: MAX_DURATION,
        max_until_ahead: None,
        max_adjust_days: MAX_ADJUST_DAYS,
        typed_amounts_only: false,
        require_zone: false,
    };

    pub const GUARDED: Self = Self {
        max_duration: DAY.saturating_mul(30),
        max_until_ahead: Some(DAY.saturating_mul(365)),
        max_adjust_days: MAX_ADJUST_DAYS,
        typed_amounts_only: true,
        require_zone: true,
    };

    const PRESETS: [(&str, Self); 2] = [("open", Self::OPEN), ("guarded", Self::GUARDED)];

    fn change(&mut self, fields: &mut Fields<'_>) {
        self.max_duration = read_duration(fields, "maxDuration", parse_limit).unwrap_or(self.max_duration);
        self.max_until_ahead = read_duration(fields, "maxUntilAhead", parse_limit).or(self.max_until_ahead);
        self.max_adjust_days =
            fields.whole("maxAdjustDays", 0..=MAX_ADJUST_DAYS).unwrap_or(self.max_adjust_days);
        self.typed_amounts_only =
            fields.fill("typedAmountsOnly", self.typed_amounts_only).flag("typedAmountsOnly");
        self.require_zone = fields.fill("requireZone", self.require_zone).flag("requireZone");
        fields.refuse_others(
            "setting",
            &["maxDuration", "maxUntilAhead", "maxAdjustDays", "typedAmountsOnly", "requireZone"],
        );
    }

    fn to_json(self) -> Value {
        json!({
            "maxDuration": format_duration(self.max_duration),
            "maxUntilAhead": self.max_until_ahead.map(format_duration),
            "maxAdjustDays": self.max_adjust_days,
            "typedAmountsOnly": self.typed_amounts_only,
            "requireZone": self.require_zone,
        })
    }
}
