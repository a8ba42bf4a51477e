//! What the writer, callers and the brokers' supervisor tell each other.

use std::collections::BTreeSet;
use std::sync::OnceLock;
use std::time::Duration;

use fermata_core::Topic;
use fermata_store::{Commit, Edit};
use fermata_time::Moment;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::subject::covers;

/// How long a save or a start waits for the streams that it needs.
const REFRESH_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(crate) struct BrokerSync {
    /// The scheme and colon of each broker. Unset if there is none.
    pub(super) prefixes: OnceLock<Vec<String>>,
    pub(super) subscribed: Mutex<SubscribedNames>,
    /// How many refreshes of the subscriptions have been requested, and how many of those are done.
    pub(super) requested_count: watch::Sender<u64>,
    pub(super) completed_count: watch::Sender<u64>,
    /// While brokers' backlogs are read at start-up, the first timer that a message could overtake.
    pub(super) first_blocked_timer: Mutex<Option<Moment>>,
}

/// Event names, with their schemes.
#[derive(Default)]
pub(super) struct SubscribedNames {
    pub of_definitions: BTreeSet<String>,
    pub of_runs: BTreeSet<String>,
    pub patterns: Vec<String>,
}

impl BrokerSync {
    /// Requests a refresh if `commit` may need a subject that is not being consumed.
    pub fn observe_commit(&self, commit: &Commit) {
        let Some(prefixes) = self.prefixes.get() else { return };
        let subscribed = self.subscribed.lock();
        let is_missing = |name: &str| {
            prefixes.iter().any(|prefix| name.starts_with(prefix))
                && !subscribed.of_definitions.contains(name)
                && !subscribed.of_runs.contains(name)
                && !subscribed.patterns.iter().any(|pattern| covers(pattern, name))
        };
        let names_broker = |edit: &Edit| matches!(edit, Edit::Put(_, document) if prefixes.iter().any(|it| document.body.contains(it)));
        if commit.documents.iter().any(names_broker)
            || commit.runs.watchers_added.iter().any(|watcher| is_missing(watcher.topic.name()))
            || commit.runs.keeps_added.iter().any(|keep| is_missing(Topic(keep.name.clone()).name()))
        {
            self.requested_count.send_modify(|count| *count += 1);
        }
    }

    /// Awaits `request` and then any refresh that its commit has asked for, so that a message which is sent after the
    /// reply finds its stream.
    pub async fn complete_with_refresh<T>(&self, request: impl Future<Output = T>) -> T {
        if self.prefixes.get().is_none() {
            return request.await;
        }
        let previous_count = *self.requested_count.borrow();
        let reply = request.await;
        let requested_count = *self.requested_count.borrow();
        if requested_count > previous_count {
            let mut completed = self.completed_count.subscribe();
            _ = tokio::time::timeout(REFRESH_TIMEOUT, completed.wait_for(|it| *it >= requested_count)).await;
        }
        reply
    }

    /// Whether a timer at `moment` has to wait for the brokers' backlogs.
    pub fn blocks_timer(&self, moment: Moment) -> bool {
        self.first_blocked_timer.lock().is_some_and(|first| moment >= first)
    }

    pub(super) fn has_own_subscription(&self, name: &str) -> bool {
        self.subscribed.lock().of_definitions.contains(name)
    }
}
