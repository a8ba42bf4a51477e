//! Keeps one reader running for each subscription and each stream that has messages for it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use fermata_time::Moment;
use tokio::sync::mpsc;
use tokio::task::AbortHandle;

use super::inbox::Inbox;
use super::subscriptions::{Subscription, SubscriptionOrigin, list_subscriptions};
use super::sync::SubscribedNames;
use super::{Broker, Brokers, ReadEnd};
use crate::{Engine, EngineError, Result};

/// How often to look for streams that others have created, and for subjects that other nodes have asked for.
const REFRESH_INTERVAL: Duration = Duration::from_secs(1);

const RETRY_DELAY: Duration = Duration::from_millis(500);

/// At start-up, timers wait for the brokers' backlogs until no message has been committed for this long.
const STARTUP_IDLE_TIMEOUT: Duration = Duration::from_secs(10);

/// At start-up, only a timer that is due within this time can be blocked, which bounds the scan for it.
const STARTUP_TIMER_HORIZON: Duration = Duration::from_hours(1);

struct Supervisor {
    engine: Engine,
    brokers: Brokers,
    /// By scheme, subscription and stream.
    readers: BTreeMap<(&'static str, Subscription, String), AbortHandle>,
    /// Present until the first refresh has succeeded. The readers that it starts get clones.
    startup_progress: Option<mpsc::Sender<()>>,
}

impl Brokers {
    /// Blocks the timers that a waiting message could overtake. It must be called before the writer starts.
    pub(crate) async fn block_overdue_timers(&self, engine: &Engine) -> Result<()> {
        if self.0.is_empty() {
            return Ok(());
        }
        let sync = &engine.shared.caches.broker_sync;
        let prefixes =
            sync.prefixes.get_or_init(|| self.0.iter().map(|it| format!("{}:", it.scheme())).collect());
        if !engine.is_clock_virtual() {
            let prefixes = prefixes.clone();
            let first_timer = engine.read(move |reader, caches| {
                // A handler can end any wait.
                let catalog = caches.current(reader)?;
                if prefixes.iter().any(|prefix| catalog.workspace.handlers.acts_on_open_runs(prefix)) {
                    return Ok(Some(Moment::EPOCH));
                }
                let horizon = reader.state()?.now + STARTUP_TIMER_HORIZON;
                let timers =
                    prefixes.iter().map(|prefix| Ok(reader.find_first_listener_timer(prefix, horizon)?));
                Ok(timers.collect::<Result<Vec<_>>>()?.into_iter().flatten().min())
            });
            let first_timer = first_timer.await?;
            *sync.first_blocked_timer.lock() = first_timer;
        }
        Ok(())
    }

    /// Consumes what definitions and runs need, until the engine stops.
    pub(crate) fn start_consuming(&self, engine: &Engine) {
        if self.0.is_empty() {
            return;
        }
        let (sender, mut progress) = mpsc::channel(1);
        let caches = Arc::clone(&engine.shared.caches);
        tokio::spawn(async move {
            while let Ok(Some(())) = tokio::time::timeout(STARTUP_IDLE_TIMEOUT, progress.recv()).await {}
            if caches.broker_sync.first_blocked_timer.lock().take().is_some() && !progress.is_closed() {
                tracing::warn!("timers go on without the broker's backlog, which could not be read");
            }
        });
        let (engine, brokers) = (engine.clone(), self.clone());
        tokio::spawn(
            Supervisor { engine, brokers, readers: BTreeMap::new(), startup_progress: Some(sender) }.run(),
        );
    }
}

impl Supervisor {
    async fn run(mut self) {
        let engine = self.engine.clone();
        let sync = &engine.shared.caches.broker_sync;
        let mut requests = sync.requested_count.subscribe();
        let mut last_error = None;
        loop {
            let request_count = *requests.borrow_and_update();
            let error = self.refresh_readers().await.err().map(|error| error.to_string());
            sync.completed_count.send_replace(request_count);
            if let Some(cause) = error.as_ref().filter(|_| error != last_error) {
                tracing::warn!(cause, "cannot subscribe for now; the broker keeps the messages");
            }
            let delay = if error.is_some() { RETRY_DELAY } else { REFRESH_INTERVAL };
            last_error = error;
            tokio::select! {
                () = engine.stopped() => break,
                _ = tokio::time::timeout(delay, requests.changed()) => {}
            }
        }
        self.readers.values().for_each(AbortHandle::abort);
    }

    async fn refresh_readers(&mut self) -> Result<()> {
        let mut names = SubscribedNames::default();
        let mut sources = BTreeMap::new();
        for broker in &self.brokers.0 {
            let prefix = format!("{}:", broker.scheme());
            let subscriptions =
                self.engine.read(move |reader, caches| list_subscriptions(reader, caches, &prefix)).await?;
            for Subscription { subject, origin } in &subscriptions {
                let name = format!("{}:{subject}", broker.scheme());
                match origin {
                    SubscriptionOrigin::Pattern => names.patterns.push(name),
                    SubscriptionOrigin::Run => _ = names.of_runs.insert(name),
                    _ => _ = names.of_definitions.insert(name),
                }
            }
            let streams = broker.prepare_streams(&subscriptions).await.map_err(EngineError::internal)?;
            sources.extend(streams.into_iter().map(|(it, stream)| ((broker.scheme(), it, stream), broker)));
        }
        *self.engine.shared.caches.broker_sync.subscribed.lock() = names;
        self.readers
            .extract_if(.., |key, _| !sources.contains_key(key))
            .for_each(|(_, reader)| reader.abort());
        let startup_progress = self.startup_progress.take();
        for (key, broker) in sources {
            self.readers.entry(key).or_insert_with_key(|(scheme, subscription, stream)| {
                let inbox = Inbox {
                    engine: self.engine.clone(),
                    scheme,
                    subscription: subscription.clone(),
                    stream: stream.clone(),
                    startup_progress: startup_progress.clone(),
                    position: None,
                };
                tokio::spawn(read_with_retries(Arc::clone(broker), inbox)).abort_handle()
            });
        }
        Ok(())
    }
}

async fn read_with_retries(broker: Arc<dyn Broker>, mut inbox: Inbox) {
    let mut last_cause = String::new();
    loop {
        match broker.read_stream(&mut inbox).await {
            Ok(ReadEnd::Exhausted) => return,
            Ok(ReadEnd::Restart) => last_cause.clear(),
            Err(cause) => {
                if cause != last_cause {
                    let (subject, stream) = (&inbox.subscription.subject, &inbox.stream);
                    tracing::warn!(
                        subject,
                        stream,
                        cause,
                        "cannot consume for now; the broker keeps the messages"
                    );
                }
                last_cause = cause;
                tokio::time::sleep(RETRY_DELAY).await;
            }
        }
    }
}
