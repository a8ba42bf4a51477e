//! Turns the messages that one subscription reads from one stream into events, and commits them with its position.

use std::sync::Arc;
use std::time::Duration;

use fermata_core::json::{self, json};
use fermata_core::{Error, Event, limits};
use tokio::sync::mpsc;

use super::position::StreamPosition;
use super::subject::covers;
use super::subscriptions::{Subscription, SubscriptionOrigin};
use super::sync::BrokerSync;
use crate::command::{BrokerBatch, Change, Command, Hold, MarkUpdate};
use crate::documents::{settings, signing_key};
use crate::mark::MarkOf;
use crate::{Engine, EngineError, Result, Until};

/// The event that records a message which could not be read.
const MALFORMED: &str = "fermata:malformed";
const RECORDED_CHARS: usize = 10_000;

pub struct Inbox {
    pub(super) engine: Engine,
    pub(super) scheme: &'static str,
    pub subscription: Subscription,
    pub stream: String,
    /// Present until the messages that were waiting at start-up have been committed. Each commit sends on it.
    pub(super) startup_progress: Option<mpsc::Sender<()>>,
    /// The position as it was last read or written.
    pub(super) position: Option<StreamPosition>,
}

pub struct Delivery<'a> {
    pub subject: &'a str,
    /// The same whenever the same message comes again.
    pub id: String,
    pub key: Option<&'a str>,
    pub body: &'a [u8],
    /// A lower bound on the time since the stream stored it.
    pub age: Duration,
    /// Absent if the broker tracks which messages have been read.
    pub position: Option<StreamPosition>,
}

impl Inbox {
    pub async fn load_position(&mut self) -> Result<Option<StreamPosition>> {
        let mark = self.name_position_mark();
        let text = self.engine.read(move |reader, _| Ok(reader.mark(&mark)?)).await?;
        let position = text.map(|text| serde_json::from_str(&text).map_err(EngineError::internal));
        self.position = position.transpose()?;
        Ok(self.position)
    }

    /// Commits the position at which a new subscription begins.
    pub async fn save_first_position(&mut self, position: StreamPosition) -> Result<()> {
        self.commit_events(Vec::new(), Some(position)).await
    }

    /// How old a message may be for a new subscription to take it. A handler takes all, and no wait looks further back.
    pub async fn get_max_initial_age(&self) -> Result<Option<Duration>> {
        let retention = self.engine.read(|reader, _| Ok(settings(reader)?.event_retention)).await?;
        Ok((self.subscription.origin != SubscriptionOrigin::Handler).then_some(retention))
    }

    /// A name that all nodes of this store share, and no other store has.
    pub async fn get_group_name(&self) -> Result<String> {
        let secret = self.engine.read(|reader, _| signing_key(reader)).await?.unwrap_or_default();
        let group = blake3::derive_key("Fermata consumer group", secret.as_bytes());
        Ok(blake3::Hash::from(group).to_hex()[..12].to_owned())
    }

    pub fn finish_startup(&mut self) {
        self.startup_progress = None;
    }

    /// Commits those of `messages` that no node has committed. They must follow the last ones with no gap.
    pub async fn commit_messages(&mut self, messages: &[Delivery<'_>]) -> Result<()> {
        // A virtual clock has not moved while the message waited.
        let is_clock_virtual = self.engine.is_clock_virtual();
        let get_age = |message: &Delivery<'_>| if is_clock_virtual { Duration::ZERO } else { message.age };
        loop {
            let known = self.position.unwrap_or_default();
            let unread: Vec<_> =
                messages.iter().filter(|it| it.position.is_none_or(|at| !known.includes(&at))).collect();
            let Some(last) = unread.last() else { break };
            let position =
                last.position.map(|at| StreamPosition { earliest_timestamp: known.earliest_timestamp, ..at });
            let recent = unread
                .iter()
                .filter(|it| it.position.is_none_or(|at| at.timestamp >= known.earliest_timestamp));
            let events =
                recent.filter_map(|message| Some((self.build_event(message)?, get_age(message)))).collect();
            match self.commit_events(events, position).await {
                // Another node is ahead. If the store is behind instead, as after a failover, reading must restart.
                Err(EngineError::Core(Error::Conflict(_)))
                    if self
                        .load_position()
                        .await?
                        .is_some_and(|stored| stored != known && stored.includes(&known)) => {}
                result => break result?,
            }
        }
        self.startup_progress.iter().for_each(|progress| _ = progress.try_send(()));
        Ok(())
    }

    async fn commit_events(
        &mut self,
        events: Vec<(Event, Duration)>,
        position: Option<StreamPosition>,
    ) -> Result<()> {
        let to_text = |position: StreamPosition| json!(position).to_string();
        let update = position.map(|position| MarkUpdate {
            name: self.name_position_mark(),
            expected: self.position.map(to_text),
            value: to_text(position),
        });
        let change = Change::Consume(Arc::new(BrokerBatch { events, position: update }));
        let hold = Hold { until: Until::Committed, wants_run: false };
        self.engine.ask(|reply| Command::Change(change, hold, reply)).await?;
        self.position = position.or(self.position);
        Ok(())
    }

    fn name_position_mark(&self) -> String {
        let Subscription { subject, origin } = &self.subscription;
        let kind = if *origin == SubscriptionOrigin::Pattern { "pattern" } else { "name" };
        MarkOf::StreamPosition
            .named(format_args!("{}:{subject}\u{1f}{kind}\u{1f}{}", self.scheme, self.stream))
    }

    fn sync(&self) -> &BrokerSync {
        &self.engine.shared.caches.broker_sync
    }

    /// `None` if the message is not for this subscription.
    fn build_event(&self, message: &Delivery<'_>) -> Option<Event> {
        let Subscription { subject, origin } = &self.subscription;
        let is_pattern = *origin == SubscriptionOrigin::Pattern;
        let name = format!("{}:{}", self.scheme, if is_pattern { message.subject } else { subject });
        if !covers(subject, message.subject) || (is_pattern && self.sync().has_own_subscription(&name)) {
            return None;
        }
        let id = blake3::hash(format!("{name}\n{}", message.id).as_bytes()).to_string();
        Some(parse_message(&name, &id, message).unwrap_or_else(|cause| {
            tracing::warn!(subject, "a message is malformed, and is kept as an event `{MALFORMED}`");
            let text: String = String::from_utf8_lossy(message.body).chars().take(RECORDED_CHARS).collect();
            let payload = json!({ "name": name, "cause": cause, "text": text });
            let key = Some(name)
                .filter(|name| name.len() <= limits::NAME_BYTES && !name.contains(char::is_control));
            Event { name: MALFORMED.to_owned(), key, id: Some(id), payload }
        }))
    }
}

fn parse_message(name: &str, id: &str, message: &Delivery<'_>) -> std::result::Result<Event, String> {
    if message.body.len() > limits::PAYLOAD_BYTES {
        return Err(format!("it {}", json::TooLarge::Bytes));
    }
    let body = if message.body.is_empty() { b"{}" } else { message.body };
    let payload = json::parse(body).map_err(|error| format!("it is not valid JSON: {error}"))?;
    let payload_key = Some(&payload["key"]).filter(|key| key.is_string() || key.is_number());
    let key = message.key.map(|key| json!(key)).or(payload_key.cloned());
    Event::from_value(json!({ "name": name, "key": key, "id": id, "payload": payload }))
        .map_err(|error| error.to_string())
}
