//! How a stored schedule changes when it is saved again.
//!
//! A chain of system runs fires a schedule, each starting the next. A change of timing starts a new chain, with a new
//! generation. The old chain still fires the moments that were due by then, under the old expressions.

use fermata_time::{Moment, Zone};

use crate::json::{self, Value, json};

const GENERATION: &str = "_generation";
const SUPERSEDED: &str = "_superseded";

/// Maximum number of old generations that a schedule keeps.
const MAX_SUPERSEDED: usize = 16;

const EXPRESSION_FIELDS: [&str; 3] = ["cronExpression", "zoneId", "cronSchedules"];
const BOUND_FIELDS: [&str; 3] = ["scheduleStartTime", "scheduleEndTime", "paused"];

/// Fields that the server sets, or that are stored elsewhere.
const DERIVED_FIELDS: [&str; 6] =
    ["createTime", "updatedTime", "nextRunTime", "tags", GENERATION, SUPERSEDED];

/// A WorkflowSchedule that [`super::Schedule::read`] has accepted, with the fields that are internal to Fermata.
#[derive(Debug, Clone)]
pub struct ScheduleDocument(pub Value);

impl ScheduleDocument {
    /// Gives each expression that names no zone one: that of the schedule being replaced, or else `workspace_zone`.
    ///
    /// A schedule of format 3 can have no zone. It fires in UTC, which is what reading it shows, but its runs take the
    /// workspace's zone. Saving it with `UTC` keeps both.
    pub fn resolve_zones(&mut self, previous: Option<&Self>, workspace_zone: &Zone) {
        let inherited =
            previous.map_or(json!(workspace_zone.name()), |previous| previous.0["zoneId"].clone());
        if json::is_blank(&self.0["zoneId"]) || (json::is_blank(&inherited) && self.0["zoneId"] == "UTC") {
            self.0["zoneId"] = inherited;
        }
        let default_zone = self.0["zoneId"].clone();
        let previous_entries = previous.and_then(|previous| previous.0["cronSchedules"].as_array());
        let entries = self.0["cronSchedules"].as_array_mut().into_iter().flatten();
        for entry in entries.filter(|entry| json::is_blank(&entry["zoneId"])) {
            let is_same = |other: &&Value| other["cronExpression"] == entry["cronExpression"];
            let zone = previous_entries
                .into_iter()
                .flatten()
                .find(is_same)
                .map_or(&default_zone, |it| &it["zoneId"]);
            if !zone.is_null() {
                entry["zoneId"] = zone.clone();
            }
        }
    }

    /// Whether a user would see no difference between the two.
    pub fn is_equivalent(&self, other: &Self) -> bool {
        self.to_comparable() == other.to_comparable()
    }

    fn to_comparable(&self) -> Value {
        retain_fields(&self.0, |key| !DERIVED_FIELDS.contains(&key))
    }

    /// Takes over the server's fields from `previous`. Returns whether the timing is unchanged, so that its chain continues.
    pub fn succeed(&mut self, previous: Option<&Self>, now: Moment) -> bool {
        self.0 = self.to_comparable();
        self.0["createTime"] = previous.map_or(json!(now), |previous| previous.0["createTime"].clone());
        self.0["updatedTime"] = json!(now);
        let Some(Self(previous)) = previous else { return false };
        for key in [GENERATION, SUPERSEDED] {
            self.0[key] = previous[key].clone();
        }
        EXPRESSION_FIELDS.iter().chain(&BOUND_FIELDS).all(|key| self.0[key] == previous[key])
    }

    /// Starts `generation` at `now`. `previous` is the document of the generation that this ends.
    pub fn start_generation(&mut self, generation: &str, previous: Option<&Self>, now: Moment) {
        if let Some(Self(previous)) = previous {
            let mut superseded = previous[SUPERSEDED].as_array().cloned().unwrap_or_default();
            let mut entry =
                retain_fields(previous, |key| key == GENERATION || EXPRESSION_FIELDS.contains(&key));
            entry["until"] = json!(now);
            superseded.push(entry);
            // A generation that was ahead of the clock has nothing overdue.
            superseded.iter_mut().for_each(|entry| entry["until"] = json!(read_end(entry).min(now)));
            self.0[SUPERSEDED] = json!(superseded[superseded.len().saturating_sub(MAX_SUPERSEDED)..]);
        }
        self.0[GENERATION] = json!(generation);
    }

    /// The schedule as the chain of `generation` fires it, and the last moment that the chain may fire.
    pub fn select_generation(mut self, generation: &str) -> Option<(Value, Moment)> {
        if self.0[GENERATION] == generation {
            return Some((self.0, Moment::MAX));
        }
        let entry =
            self.0[SUPERSEDED].as_array()?.iter().find(|entry| entry[GENERATION] == generation)?.clone();
        EXPRESSION_FIELDS.into_iter().for_each(|key| self.0[key] = entry[key].clone());
        Some((self.0, read_end(&entry)))
    }

    /// The document without internal fields or nulls.
    pub fn to_public(&self) -> Value {
        let mut public = retain_fields(&self.0, |key| key != GENERATION && key != SUPERSEDED);
        if json::is_blank(&public["zoneId"]) {
            public["zoneId"] = json!("UTC");
        }
        public
    }
}

fn read_end(superseded: &Value) -> Moment {
    Moment::from_epoch_ms(superseded["until"].as_i64().unwrap_or_default())
}

/// A copy of `object` with the selected fields that are not null.
fn retain_fields(object: &Value, is_selected: impl Fn(&str) -> bool) -> Value {
    let fields =
        object.as_object().into_iter().flatten().filter(|(key, value)| is_selected(key) && !value.is_null());
    Value::Object(fields.map(|(key, value)| (key.clone(), value.clone())).collect())
}
