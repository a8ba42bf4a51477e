//! Deletes expired events in the background, so that none depends on a later publish to go.

use std::time::Duration;

use crate::command::{Change, Command, Hold};
use crate::{Engine, EngineError, Result, Until};

const CHECK_INTERVAL: Duration = Duration::from_secs(5);

/// A virtual clock jumps, and whoever moves it looks for the result at once.
const VIRTUAL_CHECK_INTERVAL: Duration = Duration::from_millis(250);

impl Engine {
    /// Runs until the engine stops. Any number of nodes may run it at once.
    pub(crate) async fn delete_expired_events_periodically(self) {
        let interval = if self.is_clock_virtual() { VIRTUAL_CHECK_INTERVAL } else { CHECK_INTERVAL };
        while tokio::time::timeout(interval, self.stopped()).await.is_err() {
            // The writer reports a failing store, and the next check tries again.
            if let Err(EngineError::Stopping) = self.delete_expired_events().await {
                return;
            }
        }
    }

    async fn delete_expired_events(&self) -> Result<()> {
        while self.is_event_deletion_due().await? {
            let hold = Hold { until: Until::Committed, wants_run: false };
            self.ask(|reply| Command::Change(Change::DeleteExpiredEvents, hold, reply)).await?;
        }
        Ok(())
    }

    /// An overdue timer may be that of an event which has yet to reach its waits, so deletion waits for it.
    async fn is_event_deletion_due(&self) -> Result<bool> {
        let now = self.now().await?;
        // A clock that is wrong for a moment must not delete events.
        if !self.shared.clock.is_steady() {
            return Ok(false);
        }
        self.read(move |reader, _| {
            let Some(expired_at) = reader.find_first_expiry_before(now)? else {
                return Ok(false);
            };
            Ok(reader.count_timers_before(expired_at)? == 0)
        })
        .await
    }
}
