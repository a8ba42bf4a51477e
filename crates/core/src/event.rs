//! Events, and the handlers that act on them.

mod action;
mod failure;
mod key;
mod pin;

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, LazyLock};

pub(crate) use self::action::build_action_message;
use self::action::check_action;
pub use self::failure::{Failure, FailureIndex, FailureInput, HandlerStep};
pub(crate) use self::key::{normalize_number, read_key};
pub(crate) use self::pin::{AwaitedEntry, Pin};
use crate::json::{self, Map, Value, json};
use crate::{Error, Fields, Json, Plan, Position, Start, Topic, tasks};

#[derive(Debug, Clone, serde::Serialize)]
pub struct Event {
    pub name: String,
    pub key: Option<String>,
    /// A second event with the same id changes nothing.
    pub id: Option<String>,
    pub payload: Value,
}

/// The handlers that are active.
#[derive(Debug, Clone, Default)]
pub struct Handlers {
    by_event: HashMap<String, BTreeMap<String, Value>>,
    event_of: HashMap<String, String>,
}

impl Event {
    pub fn from_value(mut value: Value) -> Result<Self, Error> {
        Fields::read(&mut value, Self::read)
    }

    pub fn read(fields: &mut Fields<'_>) -> Option<Self> {
        let (id, payload) = (fields.name("id"), fields.get("payload").map_or_else(|| json!({}), Value::take));
        Some(Self { key: read_key(fields), name: fields.require("name", Fields::name)?, id, payload })
    }

    pub fn topic(&self) -> Topic {
        Topic::new(&self.name, self.key.as_deref())
    }

    /// The errand that takes the event to whoever is waiting for it.
    pub fn errand(&self, position: Position) -> (Arc<Plan>, Start) {
        static PLAN: LazyLock<Arc<Plan>> = LazyLock::new(|| Plan::for_errand(tasks::DELIVER_EVENT));
        let input = Json::unlimited(
            &json!({ "name": self.name, "key": self.key, "position": position.0, "id": self.id, "payload": self.payload }),
        );
        (Arc::clone(&PLAN), Start { input, ..Start::default() })
    }
}

impl Handlers {
    pub fn events(&self) -> impl Iterator<Item = &String> {
        self.by_event.keys()
    }

    /// Whether a handler for an event whose name begins with `prefix` acts on runs that already exist.
    pub fn acts_on_open_runs(&self, prefix: &str) -> bool {
        let handlers = self.by_event.iter().filter(|(event, _)| event.starts_with(prefix));
        let mut actions =
            handlers.flat_map(|(_, all)| all.values()).flat_map(|it| json::one_or_many(&it["actions"]));
        actions.any(|action| action["action"] != "start_workflow")
    }

    /// In the order of their names.
    pub(crate) fn of(&self, event: &str) -> Vec<&Value> {
        self.by_event.get(event).into_iter().flat_map(BTreeMap::values).collect()
    }

    pub fn set(&mut self, name: String, handler: Option<Value>) {
        if let Some(event) = self.event_of.remove(&name)
            && let Some(handlers) = self.by_event.get_mut(&event)
            && handlers.remove(&name).is_some()
            && handlers.is_empty()
        {
            self.by_event.remove(&event);
        }
        if let Some(handler) = handler.filter(|handler| handler["active"] == true) {
            let event = json::to_text(&handler["event"]).into_owned();
            self.event_of.insert(name.clone(), event.clone());
            self.by_event.entry(event).or_default().insert(name, handler);
        }
    }
}

/// Checks and tidies an event handler that is to be saved, and gives its name.
pub fn check_handler(
    handler: &mut Value,
    check_script: &dyn Fn(&str) -> Result<(), String>,
) -> Result<String, Error> {
    Fields::read(handler, |fields| {
        fields.fill("active", false).flag("active");
        fields.require("event", Fields::name);
        if let Some(Err(cause)) = fields.text("condition").map(|condition| check_script(&condition)) {
            fields.refuse("condition", format!("Expression is not well formatted: {cause}"));
        }
        let (location, violations) = (fields.location.join("actions"), fields.violations);
        match fields.fill("actions", json!([])).list("actions") {
            Some(actions) if !actions.is_empty() => {
                let all = actions
                    .iter_mut()
                    .enumerate()
                    .filter_map(|(index, it)| Fields::of(it, location.join(index), violations));
                all.for_each(|mut action| _ = check_action(&mut action));
            }
            _ => fields.refuse("actions", "No actions specified. Please specify at least one action"),
        }
        fields.require("name", Fields::name)
    })
}

/// `value`, with each string that holds a JSON object or list replaced by that.
pub(crate) fn expanded(value: &Value) -> Value {
    match value {
        Value::String(text) if text.trim_start().starts_with(['{', '[']) => {
            json::parse(text.as_bytes()).unwrap_or_else(|_| value.clone())
        }
        Value::Array(items) => items.iter().map(expanded).collect(),
        Value::Object(map) => {
            map.iter().map(|(key, item)| (key.clone(), expanded(item))).collect::<Map>().into()
        }
        _ => value.clone(),
    }
}
