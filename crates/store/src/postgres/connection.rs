//! A session's connection, and the heartbeat that tells the database a busy writer from a frozen one.

use std::sync::Weak;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::link::{Link, query};

/// Well within the longest silence that a writer is allowed.
const HEARTBEAT: Duration = Duration::from_millis(500);

/// No step takes this long, so a writer that does is stuck, and must not keep its runs from other nodes.
const LONGEST_STEP: Duration = Duration::from_secs(30);

pub(super) struct Connection {
    pub link: Option<Link>,
    /// When the session last used its transaction, while it has one.
    pub transaction_used: Option<Instant>,
}

/// Speaks for a session while it is computing in mid-transaction. Returns once the session is gone.
pub(super) fn keep_alive(connection: &Weak<Mutex<Connection>>) {
    while let Some(connection) = connection.upgrade() {
        if let Connection { link: Some(link), transaction_used: Some(used) } = &mut *connection.lock()
            && (HEARTBEAT..LONGEST_STEP).contains(&used.elapsed())
        {
            // If the transaction has failed, the session's next query says so.
            _ = link.rows(query!("SELECT"));
        }
        drop(connection);
        std::thread::sleep(HEARTBEAT);
    }
}
