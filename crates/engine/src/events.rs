//! Publishing events, and keeping their handlers.

mod expiry;
mod failures;

use std::collections::HashSet;

use fermata_core::json::{self, Value};
use fermata_core::{Error, Event, Input, Position, Stamp, Topic, check_handler, limits};
use fermata_store::Kind;

pub use self::failures::{EventFailure, EventFailureCounts, EventFailurePage};
use crate::command::{Change, Glimpse, Hold};
use crate::documents::{existing, parse, put};
use crate::mark::MarkOf;
use crate::metadata::check_each;
use crate::{Engine, Result, Until, actions};

impl Engine {
    /// Gives how many waits the event ended.
    pub async fn publish(&self, event: Event) -> Result<u64> {
        let hold = Hold { until: Until::Settled, wants_run: true };
        let (applied, mut glimpse) = self.change(Change::Publish(event), hold.clone()).await?;
        if applied.is_repeat {
            return Ok(0);
        }
        // A hold has a timeout, so it is renewed for as long as the event goes on ending waits.
        let mut previous_count = 0;
        loop {
            let is_timed_out = glimpse.is_none();
            if let Some(errand) = glimpse.and_then(|glimpse| glimpse.run) {
                return Ok(errand.woke());
            }
            let mark = self.read(move |reader, _| Ok(reader.mark(&MarkOf::Woke.named(applied.run))?)).await?;
            let count = mark.and_then(|count| count.parse().ok()).unwrap_or(0);
            if !is_timed_out || count == previous_count {
                return Ok(count);
            }
            previous_count = count;
            // An error means that the errand has ended meanwhile, or that the server is stopping.
            let renewed = self.change(Change::Apply(applied.run, Input::Decide), hold.clone()).await;
            glimpse = renewed.map_or_else(|_| Some(Glimpse::default()), |(_, glimpse)| glimpse);
        }
    }

    /// The kept events of a topic, from a position on, with their payloads.
    pub async fn events(&self, topic: Topic, first: Position, most: usize) -> Result<Vec<(Stamp, Value)>> {
        self.read(move |reader, _| {
            let (mut events, mut bytes) = (Vec::new(), 0);
            let now = reader.state()?.now;
            for stamp in reader.list_retained_events(&topic, first, now, most)? {
                if bytes > limits::PAYLOAD_BYTES {
                    break;
                }
                let payload = reader.payloads(&[&stamp])?.pop().flatten().unwrap_or_default();
                bytes += payload.len();
                events.push((stamp, json::parse_trusted(payload.as_bytes()).unwrap_or_default()));
            }
            Ok(events)
        })
        .await
    }

    /// Saves all of them or none. Each must be new or, with `replace`, must exist.
    pub async fn save_handlers(&self, handlers: Vec<Value>, replace: bool) -> Result<()> {
        let check = |mut handler: Value| {
            check_handler(&mut handler, &actions::check_syntax).map(|name| (name, handler))
        };
        let checked = self.read(move |_, _| Ok(check_each(handlers, &check)?)).await?;
        let mut names = HashSet::new();
        if let Some((name, _)) = checked.iter().find(|(name, _)| !names.insert(name)) {
            return Err(Error::invalid("name", format!("`{name}` is in the list twice; rename one")).into());
        }
        self.edit(move |reader, _| {
            let save = |(name, handler): (String, Value)| match (
                replace,
                reader.documents(Kind::Handler, Some(&name))?.is_empty(),
            ) {
                (false, false) => {
                    Err(Error::Conflict(format!("EventHandler with name {name} already exists!")).into())
                }
                (true, true) => {
                    existing(reader, Kind::Handler, &name).map(|_| put(Kind::Handler, name, handler))
                }
                _ => Ok(put(Kind::Handler, name, handler)),
            };
            checked.into_iter().map(save).collect::<Result<Vec<_>>>()
        })
        .await
    }

    pub async fn handler(&self, name: String) -> Result<Value> {
        self.read(move |reader, _| parse(&existing(reader, Kind::Handler, &name)?)).await
    }

    pub async fn delete_handler(&self, name: String) -> Result<()> {
        self.delete(Kind::Handler, name).await
    }
}
