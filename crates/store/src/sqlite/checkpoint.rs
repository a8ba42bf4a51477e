//! Copies the log into the database on a thread of its own, so that commits do not wait for that.

use std::sync::atomic::{AtomicI32, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rusqlite::Connection;

use super::monitor::FileMonitor;
use crate::Result;

/// The copying starts each time the log has grown by this many pages.
const PAGES_PER_CHECKPOINT: i32 = 2_000;

/// Or at once after a commit of this many. Those are scattered, so the next is unlikely to write them again.
const PAGES_OF_LARGE_COMMIT: i32 = 400;

/// The log is reused only once all of it has been copied, which never happens while commits keep coming.
/// At this length the writer stops to let the copying catch up. It is also what a restart has to read.
const MOST_PAGES: i32 = 8_000;

/// What the log's file is cut back to, after a long reader or a huge commit has made it grow.
const KEPT_LOG_BYTES: i64 = 64 << 20;

/// After this long without a commit the log is emptied, so that the database file alone is complete.
const QUIET: Duration = Duration::from_secs(1);

/// The log holds old versions of pages, so a busy store empties it this long after it has deleted users' data.
const ERASE_DELAY: Duration = Duration::from_secs(10);

struct CheckpointConnection {
    connection: Connection,
    /// Present in a server.
    monitor: Option<Arc<FileMonitor>>,
}

pub(super) struct Checkpointer {
    connection: Arc<Mutex<CheckpointConnection>>,
    erase_at: Option<Instant>,
    log_pages: Arc<AtomicI32>,
    pages_at_last_commit: i32,
    pages_at_last_start: i32,
    pages_at_last_stop: i32,
    start: mpsc::SyncSender<()>,
}

impl Checkpointer {
    pub fn start(
        writer: &mut Connection,
        own: Connection,
        monitor: Option<Arc<FileMonitor>>,
    ) -> Result<Self> {
        writer.pragma_update(None, "journal_size_limit", KEPT_LOG_BYTES)?;
        let log_pages = Arc::new(AtomicI32::new(0));
        let reported = Arc::clone(&log_pages);
        // A hook takes the place of SQLite's own checkpoints.
        writer.wal_hook(Some(move |_: &mut rusqlite::hooks::Wal, pages| {
            reported.store(pages, Ordering::Relaxed);
            Ok(())
        }))?;

        // While it waited for a reader, it would keep the writer waiting.
        own.busy_timeout(Duration::ZERO)?;
        let connection = Arc::new(Mutex::new(CheckpointConnection { connection: own, monitor }));
        let (start, starts) = mpsc::sync_channel(1);
        let (shared, pages) = (Arc::downgrade(&connection), Arc::clone(&log_pages));
        std::thread::Builder::new()
            .name("checkpoint".to_owned())
            .spawn(move || copy_when_asked(&starts, &shared, &pages))?;
        Ok(Self {
            connection,
            erase_at: None,
            log_pages,
            pages_at_last_commit: 0,
            pages_at_last_start: 0,
            pages_at_last_stop: 0,
            start,
        })
    }

    /// Called after a commit that has deleted users' data.
    pub fn schedule_erase(&mut self) {
        self.erase_at.get_or_insert_with(|| Instant::now() + ERASE_DELAY);
    }

    /// Called between the writer's transactions.
    pub fn keep_log_short(&mut self) {
        if self.erase_at.is_some_and(|erase_at| erase_at <= Instant::now()) {
            let is_erased = self.connection.lock().empty_log(&self.log_pages);
            self.erase_at = (!is_erased).then(|| Instant::now() + QUIET);
        }
        let pages = self.log_pages.load(Ordering::Relaxed);
        if pages < self.pages_at_last_commit {
            (self.pages_at_last_commit, self.pages_at_last_start, self.pages_at_last_stop) = (0, 0, 0);
        }
        let added = pages - std::mem::replace(&mut self.pages_at_last_commit, pages);
        if pages >= self.pages_at_last_stop + MOST_PAGES {
            self.connection.lock().checkpoint("PASSIVE");
            (self.pages_at_last_start, self.pages_at_last_stop) = (pages, pages);
        } else if pages >= self.pages_at_last_start + PAGES_PER_CHECKPOINT || added >= PAGES_OF_LARGE_COMMIT {
            self.pages_at_last_start = pages;
            _ = self.start.try_send(());
        }
    }
}

fn copy_when_asked(
    starts: &mpsc::Receiver<()>,
    connection: &Weak<Mutex<CheckpointConnection>>,
    log_pages: &AtomicI32,
) {
    let mut last_version = None;
    while let start @ (Ok(()) | Err(RecvTimeoutError::Timeout)) = starts.recv_timeout(QUIET)
        && let Some(connection) = connection.upgrade()
    {
        let connection = connection.lock();
        if start.is_ok() {
            connection.checkpoint("PASSIVE");
            last_version = None;
        } else if connection.monitor.as_ref().is_some_and(|monitor| !monitor.is_log_empty()) {
            // It changes with every commit of another connection, in any process.
            let version =
                connection.connection.query_one("PRAGMA data_version", [], |row| row.get::<_, i64>(0)).ok();
            if std::mem::replace(&mut last_version, version) == version {
                connection.empty_log(log_pages);
            }
        }
    }
}

impl CheckpointConnection {
    /// Returns false if a reader or the writer was in the way.
    fn empty_log(&self, log_pages: &AtomicI32) -> bool {
        let pages = log_pages.load(Ordering::Relaxed);
        // The second shuts the writer out, so the first leaves it little to do.
        let is_empty = self.checkpoint("PASSIVE") && self.checkpoint("TRUNCATE");
        if is_empty {
            _ = log_pages.compare_exchange(pages, 0, Ordering::Relaxed, Ordering::Relaxed);
        }
        is_empty
    }

    fn checkpoint(&self, mode: &str) -> bool {
        // The second check lets the monitor observe the commit that the database file has now.
        let may_checkpoint = || self.monitor.as_deref().is_none_or(FileMonitor::may_checkpoint);
        may_checkpoint() && checkpoint(&self.connection, mode) & may_checkpoint()
    }
}

/// False if a reader was in the way. A failure loses nothing, since the log keeps what was not copied.
pub(super) fn checkpoint(connection: &Connection, mode: &str) -> bool {
    let is_busy =
        connection.query_row(&format!("PRAGMA wal_checkpoint({mode})"), [], |row| row.get::<_, bool>(0));
    !is_busy
        .inspect_err(|error| tracing::warn!(%error, "cannot copy the log into the database"))
        .unwrap_or(false)
}
