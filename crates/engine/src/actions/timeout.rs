//! Timeouts that do not run while this process is paused.

use std::time::Duration;

const SLICE: Duration = Duration::from_millis(250);

/// The output of `future`, or None after `timeout`. The time is counted in short sleeps, so that a pause of this
/// process is not held against whatever `future` waits for.
pub(super) async fn run_with_timeout<T>(mut timeout: Duration, future: impl Future<Output = T>) -> Option<T> {
    let mut future = std::pin::pin!(future);
    while !timeout.is_zero() {
        let slice = timeout.min(SLICE);
        match tokio::time::timeout(slice, &mut future).await {
            Ok(output) => return Some(output),
            Err(_) => timeout -= slice,
        }
    }
    None
}
