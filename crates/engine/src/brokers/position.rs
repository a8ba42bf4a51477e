//! How far a store has read a stream. It is committed with the events, so the broker needs no state for the store.

use serde::{Deserialize, Serialize};

/// Times are the broker's, in epoch nanoseconds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct StreamPosition {
    /// When the stream was created. If that has changed, the stream may have been recreated, and is read from its start.
    pub stream_created_at: i64,
    /// The sequence number and the timestamp of the last message that was read.
    pub sequence: u64,
    pub timestamp: i64,
    /// Messages before this time were already too old for any wait when the subscription began, and are skipped.
    pub earliest_timestamp: i64,
}

impl StreamPosition {
    /// Whether the message at `other` has been read. A recreated stream reuses sequence numbers, but not timestamps.
    pub fn includes(&self, other: &Self) -> bool {
        other.sequence <= self.sequence && other.timestamp <= self.timestamp
    }
}
