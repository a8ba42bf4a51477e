//! The changes that concern stored events and no one run: taking in a broker's messages, and deleting expired events.

use fermata_core::{Error, RunId};

use super::batch::{Batch, Done, Outcome};
use crate::EngineError;
use crate::command::BrokerBatch;

/// Maximum number of expired events examined per transaction.
const MAX_EXPIRED_EVENTS: usize = 256;

impl Batch<'_> {
    /// Fails with a conflict, and changes nothing, if the stored position is not the expected one.
    pub fn consume_messages(&mut self, batch: &BrokerBatch) -> Outcome<Done> {
        if let Some(update) = &batch.position {
            if self.mark(&update.name)?.flatten() != update.expected {
                return Ok(Err(
                    Error::Conflict("another node has moved the stream position".to_owned()).into()
                ));
            }
            self.set_mark(update.name.clone(), update.value.clone(), None);
        }
        for (event, age) in &batch.events {
            // Any error ends the transaction, so that the position never passes a message that was not published.
            let published = self.publish_with_age(event, *age)?;
            published
                .ok_or_else(|| EngineError::internal("the marks of a broker's event are not held"))??;
        }
        Ok(Ok(build_done_without_run()))
    }

    pub fn delete_expired_events(&mut self) -> Done {
        self.commit.expired_event_limit = MAX_EXPIRED_EVENTS;
        build_done_without_run()
    }
}

/// The caller of a repeat is answered without a look at any run.
fn build_done_without_run() -> Done {
    Done { run: RunId::new(0, 0), task: None, is_repeat: true }
}
