//! What events are about, the order that they came in, and which of them a run has had.

use std::time::Duration;

use fermata_time::{Moment, parse_duration};
use minicbor::{Decode, Encode};

use crate::event::read_key;
use crate::expression::{Syntax, has_expression};
use crate::json::{self, Value};
use crate::{Fields, limits};

/// No name may hold a control character.
const KEY_MARK: char = '\u{1f}';

/// A position has room for this many bits' worth of events in each millisecond.
const COUNTER_BITS: u32 = 14;

/// An event's name and key. To a wait, a topic with no key stands for every event of that name.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
#[cbor(transparent)]
pub struct Topic(pub String);

/// An event's place in time. Among events of one name, each has a higher one than those committed before it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
#[cbor(transparent)]
pub struct Position(pub i64);

/// An event without its payload.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub struct Stamp {
    #[n(0)]
    pub topic: Topic,
    #[n(1)]
    pub position: Position,
}

/// The events of a topic from one position to another, both included.
#[derive(Debug, Clone, Encode, Decode)]
pub(crate) struct Stretch {
    #[n(0)]
    pub topic: Topic,
    #[n(1)]
    pub first: Position,
    #[n(2)]
    pub last: Position,
}

/// One of the things that an open wait is waiting for.
#[derive(Debug, Clone, Encode, Decode)]
pub(crate) struct Watch {
    #[n(0)]
    pub topic: Topic,
    /// How far back it looks, and the first position that it has not ruled out.
    #[n(1)]
    pub since: Position,
    #[n(2)]
    pub next: Position,
    /// What earlier waits of its run have had, beyond `next`.
    #[n(3)]
    taken: Vec<Stretch>,
}

/// An entry of `forEvent` or `cancelOn`.
pub(crate) struct Wanted {
    pub topic: Topic,
    pub look_back: Duration,
}

impl Topic {
    pub fn new(name: &str, key: Option<&str>) -> Self {
        Self(format!("{name}{KEY_MARK}{}", key.unwrap_or_default()))
    }

    pub fn name(&self) -> &str {
        self.0.split(KEY_MARK).next().unwrap_or_default()
    }

    pub fn key(&self) -> Option<&str> {
        self.0.split_once(KEY_MARK).map(|(_, key)| key).filter(|key| !key.is_empty())
    }

    pub fn includes(&self, other: &Self) -> bool {
        self == other || (self.key().is_none() && self.name() == other.name())
    }
}

impl Position {
    pub fn first_at(moment: Moment) -> Self {
        Self(moment.epoch_ms().clamp(0, i64::MAX >> (COUNTER_BITS + 1)) << COUNTER_BITS)
    }

    pub fn moment(self) -> Moment {
        Moment::from_epoch_ms(self.0 >> COUNTER_BITS)
    }

    pub fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

impl Stretch {
    pub fn begins_as(&self, other: &Self) -> bool {
        self.topic == other.topic && self.first == other.first
    }

    pub fn covers(&self, other: &Self) -> bool {
        self.topic.includes(&other.topic) && self.first <= other.first && other.last <= self.last
    }

    pub fn add_to(self, heard: &mut Vec<Self>) {
        match heard.iter_mut().find(|it| it.begins_as(&self)) {
            Some(stretch) => stretch.last = stretch.last.max(self.last),
            None => heard.push(self),
        }
    }
}

impl Watch {
    pub fn new(topic: Topic, since: Position, mut heard: Vec<Stretch>) -> Self {
        heard.retain(|it| it.topic.includes(&topic) || topic.includes(&it.topic));
        let mut watch = Self { taken: heard, topic, since, next: since };
        watch.go_on_from(since);
        watch
    }

    pub fn up_to(self, last: Position) -> Stretch {
        Stretch { topic: self.topic, first: self.since, last }
    }

    pub fn is_taken(&self, event: &Stamp) -> bool {
        self.taken
            .iter()
            .any(|it| it.topic.includes(&event.topic) && (it.first..=it.last).contains(&event.position))
    }

    pub fn go_on_from(&mut self, mut next: Position) {
        let covering = |next| {
            self.taken
                .iter()
                .find(|it| it.topic.includes(&self.topic) && (it.first..=it.last).contains(&next))
        };
        while let Some(stretch) = covering(next) {
            next = stretch.last.next();
        }
        self.next = next;
        self.taken.retain(|stretch| stretch.last >= next);
    }
}

impl Wanted {
    /// Reads one entry or a list. `written` is the same before its expressions were resolved; on save, it is `value`.
    pub fn read_all(field: &str, value: &Value, written: &Value) -> Result<Vec<Self>, String> {
        let (entries, most) = (json::one_or_many(value), limits::AWAITED_EVENTS);
        if entries.is_empty() || entries.len() > most {
            return Err(format!("`{field}` must have from 1 to {most} entries, each as `{{name, key}}`"));
        }
        let read = |(index, entry)| {
            let written = json::one_or_many(written).get(index).unwrap_or(written);
            Self::read(entry, written).map_err(|cause| format!("`{field}`: {cause}"))
        };
        entries.iter().enumerate().map(read).collect()
    }

    /// With a part of it missing, a key such as `order-${id}` would match no event, or the wrong ones.
    pub fn syntax_at(keys: &[&str]) -> Syntax {
        let is_list =
            |name: &str| ["forEvent", "cancelOn"].iter().any(|list| list.eq_ignore_ascii_case(name));
        if matches!(keys, [list, .., last] if is_list(list) && last.eq_ignore_ascii_case("key")) {
            Syntax::Key
        } else {
            Syntax::Plain
        }
    }

    /// The name and the look-back of each entry of a definition, where those are typed.
    pub fn typed(written: &Value) -> Vec<(Option<String>, Option<Duration>)> {
        let read = |entry: &Value| {
            let text = |key| member(entry, key).map(json::to_text);
            let look_back = text("lookBack")
                .map_or(entry.is_object().then_some(Duration::ZERO), |it| parse_duration(&it).ok());
            (text("name").filter(|name| !has_expression(name)).map(Into::into), look_back)
        };
        json::one_or_many(written).iter().filter(|entry| !entry.is_null()).map(read).collect()
    }

    fn read(entry: &Value, written: &Value) -> Result<Self, String> {
        let is_unresolved = |value: &Value| entry == written && value.as_str().is_some_and(has_expression);
        if is_unresolved(entry) {
            return Ok(Self { topic: Topic::new("", None), look_back: Duration::ZERO });
        }
        if member(entry, "key").is_some_and(json::is_blank) {
            return Err(
                match member(written, "key").unwrap_or(written).as_str().filter(|it| has_expression(it)) {
                    Some(expression) => {
                        format!("`key` is `{expression}`, which resolved to nothing. Supply the value")
                    }
                    None => "`key` is blank; give one, or leave it out to match every event of that name"
                        .to_owned(),
                },
            );
        }
        let wanted = Fields::read(&mut entry.clone(), |fields| {
            let (name, key) = (fields.require("name", Fields::name), read_key(fields));
            let is_typed = fields.get("lookBack").is_some_and(|value| !is_unresolved(value));
            let look_back = is_typed.then(|| fields.duration("lookBack")).flatten().unwrap_or_default();
            // With a misspelt key it would match every event of that name.
            fields.refuse_others("field", &["name", "key", "lookBack"]);
            Some(Self { topic: Topic::new(&name?, key.as_deref()), look_back })
        });
        wanted.map_err(|error| error.to_string().replacen("Validation failed: ", "", 1))
    }
}

/// In any letter case, and even if it is null.
fn member<'a>(entry: &'a Value, key: &str) -> Option<&'a Value> {
    entry.as_object()?.iter().find(|(name, _)| name.eq_ignore_ascii_case(key)).map(|(_, value)| value)
}
