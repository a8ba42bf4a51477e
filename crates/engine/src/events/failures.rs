//! Listing, retrying and discarding the failures of handlers and of messages between runs.

use fermata_core::json::Value;
use fermata_core::{Error, Failure, FailureIndex, FailureInput, Input, Run, RunId, RunKey, Watcher};
use fermata_time::Moment;

use crate::command::{Change, Hold};
use crate::stored::Stored;
use crate::{Engine, EngineError, Result, Until};

#[derive(Debug, Clone)]
pub struct EventFailure {
    pub id: RunId,
    pub first_failed_at: Moment,
    pub failure: Failure,
}

#[derive(Debug)]
pub struct EventFailurePage {
    pub results: Vec<EventFailure>,
    /// The `after` of the next page, if there may be one.
    pub next: Option<RunKey>,
}

#[derive(Debug, Clone, Copy)]
pub struct EventFailureCounts {
    pub retrying: u64,
    /// Those with no automatic retry left.
    pub exhausted: u64,
}

impl EventFailure {
    fn from_run(run: &Run) -> Option<Self> {
        Some(Self { id: run.id, first_failed_at: run.origin.created_at, failure: run.failure()?.clone() })
    }
}

impl EngineError {
    pub fn no_such_event_failure(id: impl std::fmt::Display) -> Self {
        Self::not_found(format!("No such event failure found by id: {id}"))
    }
}

impl Engine {
    /// Up to `page_size` failures after the cursor `after`, oldest first, of one `handler` or of all.
    pub async fn list_event_failures(
        &self,
        handler: Option<String>,
        after: Option<RunKey>,
        page_size: usize,
    ) -> Result<EventFailurePage> {
        self.read(move |reader, caches| {
            let topic = handler.as_deref().map_or(FailureIndex::All, FailureIndex::OfHandler).topic();
            let cursor = Watcher { topic, run: after.unwrap_or(0), seq: 0 };
            let watchers = reader.watchers(&[cursor], page_size + 1)?.concat();
            let keys: Vec<_> = watchers.iter().take(page_size).map(|watcher| watcher.run).collect();
            let mut results = Vec::new();
            for (key, head) in reader.heads(&keys)? {
                // A damaged run must not hide the others. `fermata store verify` reports it.
                let run = Stored::lend(reader, |stored| caches.decode(key, &head, stored))?;
                results.extend(run.ok().as_ref().and_then(EventFailure::from_run));
            }
            Ok(EventFailurePage {
                results,
                next: keys.last().copied().filter(|_| watchers.len() > page_size),
            })
        })
        .await
    }

    /// A failure, and the payload of its event.
    pub async fn get_event_failure(&self, id: RunId) -> Result<(EventFailure, Value)> {
        self.read(move |reader, caches| {
            let not_found = || EngineError::no_such_event_failure(id);
            let (key, head) = reader.heads(&[id.key])?.pop().ok_or_else(not_found)?;
            let mut run = Stored::lend(reader, |stored| caches.decode(key, &head, stored))??;
            let failure = EventFailure::from_run(&run).filter(|it| it.id == id).ok_or_else(not_found)?;
            Stored::lend(reader, |stored| run.load_payloads(stored))??;
            Ok((failure, run.input().value()["payload"].clone()))
        })
        .await
    }

    /// Makes one attempt now. Returns the failure as it then stands, or `None` if the attempt succeeded.
    pub async fn retry_event_failure(&self, id: RunId) -> Result<Option<EventFailure>> {
        self.apply_failure_input(id, FailureInput::Retry).await?;
        match self.get_event_failure(id).await {
            Err(EngineError::Core(Error::NotFound(_))) => Ok(None),
            result => result.map(|(failure, _)| Some(failure)),
        }
    }

    pub async fn discard_event_failure(&self, id: RunId) -> Result<()> {
        self.apply_failure_input(id, FailureInput::Discard).await
    }

    pub async fn count_event_failures(&self) -> Result<EventFailureCounts> {
        self.read(|reader, _| {
            let total = reader.count_watchers(&FailureIndex::All.topic())?;
            let exhausted = reader.count_watchers(&FailureIndex::Exhausted.topic())?;
            Ok(EventFailureCounts { retrying: total.saturating_sub(exhausted), exhausted })
        })
        .await
    }

    async fn apply_failure_input(&self, id: RunId, input: FailureInput) -> Result<()> {
        let hold = Hold { until: Until::Settled, wants_run: false };
        match self.change(Change::Apply(id, Input::Failure(input)), hold).await {
            Err(EngineError::Core(Error::NotFound(_))) => Err(EngineError::no_such_event_failure(id)),
            result => result.map(drop),
        }
    }
}
