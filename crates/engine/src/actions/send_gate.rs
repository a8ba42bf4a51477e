//! Delays the calls of a workflow whose replies are arriving faster than they can be read.
//!
//! A reply that waits for memory stalls its connection, which fills the service's buffers and can reach its send
//! timeout. So a workflow's calls are sent within a window, and the rest wait before they connect. As in TCP's slow
//! start, the window doubles with each round of calls, for as long as those do not have to wait for memory.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// Initial number of calls of one workflow that may be in flight.
const INITIAL_WINDOW: usize = 32;

/// A call with no reply after this long is waiting for a slow service, which more concurrent calls would help.
const WIDEN_AFTER: Duration = Duration::from_millis(250);

/// A window for each workflow that has calls in flight, by its name.
#[derive(Default)]
pub(super) struct SendGate {
    windows: Mutex<HashMap<String, Weak<Window>>>,
}

struct Window {
    permits: Arc<Semaphore>,
    /// Each call holds a clone while it waits for memory.
    stalled_calls: Arc<()>,
}

/// One call's share of a window. Dropping it releases that.
pub(super) struct SendPermit {
    window: Arc<Window>,
    permit: Option<OwnedSemaphorePermit>,
}

impl SendGate {
    pub async fn acquire(&self, workflow: String) -> SendPermit {
        let window = self.get_window(workflow);
        SendPermit { permit: Arc::clone(&window.permits).acquire_owned().await.ok(), window }
    }

    fn get_window(&self, workflow: String) -> Arc<Window> {
        let mut windows = self.windows.lock();
        windows.get(&workflow).and_then(Weak::upgrade).unwrap_or_else(|| {
            let window = Arc::new(Window {
                permits: Semaphore::new(INITIAL_WINDOW).into(),
                stalled_calls: Arc::default(),
            });
            windows.retain(|_, window| window.strong_count() > 0);
            windows.insert(workflow, Arc::downgrade(&window));
            window
        })
    }
}

impl SendPermit {
    /// Awaits `response`. If that is slow, it tries to widen the window.
    pub async fn wait_for_response<T>(&mut self, response: impl Future<Output = T>) -> T {
        let mut response = std::pin::pin!(response);
        if let Ok(output) = tokio::time::timeout(WIDEN_AFTER, &mut response).await {
            return output;
        }
        self.widen_window();
        response.await
    }

    /// Awaits `reservation`. The window does not widen meanwhile.
    pub async fn wait_for_memory(&self, reservation: impl Future<Output = ()>) {
        let _stalled = Arc::clone(&self.window.stalled_calls);
        reservation.await;
    }

    /// Leaves the window and, if it is full, adds one call to it. Does nothing while a call is waiting for memory.
    pub fn widen_window(&mut self) {
        if Arc::strong_count(&self.window.stalled_calls) == 1 && self.permit.is_some() {
            self.window.permits.add_permits(usize::from(self.window.permits.available_permits() == 0));
            self.permit = None;
        }
    }
}
