//! Bounds the memory of HTTP replies, from their first byte to their commit.
//!
//! A reply reserves its whole length before it is downloaded, or the maximum of its size class if the length is
//! unknown. It then reserves its length again, from a smaller budget, to be parsed and committed: parsed JSON can be
//! tens of times the size of its text, and a large commit delays every other run. Each size class has budgets of its
//! own, so that a reply never queues behind much larger ones. They are acquired in one order, so there is no deadlock.

use std::sync::Arc;

use fermata_core::limits::PAYLOAD_BYTES;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// Requests and replies up to this size need no reservation. The limit on concurrent calls bounds them.
pub(crate) const UNRESERVED_BYTES: usize = 32 << 10;

pub(super) struct ReplyBudget {
    medium: SizeClass,
    large: SizeClass,
}

/// One permit is one byte.
struct SizeClass {
    max_reply_bytes: usize,
    download: Arc<Semaphore>,
    commit: Arc<Semaphore>,
}

/// The memory that one reply holds. Dropping it releases that.
#[derive(Default)]
pub(super) struct Reservation {
    download: Option<OwnedSemaphorePermit>,
    commit: Option<OwnedSemaphorePermit>,
}

impl Reservation {
    /// The length that the reply may reach.
    pub fn capacity(&self) -> usize {
        self.download.as_ref().map_or(UNRESERVED_BYTES, OwnedSemaphorePermit::num_permits)
    }

    pub fn is_empty(&self) -> bool {
        self.download.is_none()
    }
}

impl SizeClass {
    fn new(max_reply_bytes: usize, download_bytes: usize, commit_bytes: usize) -> Self {
        assert!(
            max_reply_bytes <= commit_bytes.min(download_bytes),
            "the largest reply must fit each budget"
        );
        let [download, commit] = [download_bytes, commit_bytes].map(|bytes| Semaphore::new(bytes).into());
        Self { max_reply_bytes, download, commit }
    }
}

impl ReplyBudget {
    pub fn new() -> Self {
        Self {
            medium: SizeClass::new(1 << 20, 64 << 20, 4 << 20),
            large: SizeClass::new(PAYLOAD_BYTES, 128 << 20, 12 << 20),
        }
    }

    /// Waits until the reply may grow to `length`, which is at most `PAYLOAD_BYTES`. Unless `is_final_length`, it
    /// reserves the maximum of the size class, so that a reply never waits for a budget of which it holds a part.
    pub async fn reserve_download(
        &self,
        reservation: &mut Reservation,
        length: usize,
        is_final_length: bool,
    ) {
        let class = self.get_class(length);
        let bytes = if is_final_length { length } else { class.max_reply_bytes };
        reservation.download = acquire_bytes(&class.download, bytes).await;
    }

    /// Waits until a reply that has been downloaded, and has `length` bytes, may be parsed.
    pub async fn reserve_commit(&self, reservation: &mut Reservation, length: usize) {
        if let Some(download) = &mut reservation.download {
            drop(download.split(download.num_permits().saturating_sub(length)));
            reservation.commit = acquire_bytes(&self.get_class(length).commit, length).await;
        }
    }

    fn get_class(&self, length: usize) -> &SizeClass {
        if length <= self.medium.max_reply_bytes { &self.medium } else { &self.large }
    }
}

/// None only if the semaphore is closed, which none of these ever is.
async fn acquire_bytes(semaphore: &Arc<Semaphore>, bytes: usize) -> Option<OwnedSemaphorePermit> {
    Arc::clone(semaphore).acquire_many_owned(bytes as u32).await.ok()
}
