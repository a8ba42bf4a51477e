//! Detects that a served store's files have been deleted, replaced or overwritten.
//!
//! SQLite goes on writing to the files that it has open, so such commits would succeed and then be lost.

use std::fs::File;
use std::io::{Read, Seek};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use parking_lot::Mutex;
use rusqlite::Connection;
use rusqlite::config::DbConfig;

use super::files::append_suffix;
use super::stamp::{CommitId, LOG_HEADER_BYTES, Stamp, is_log_header};
use crate::{Result, StoreError};

pub(super) struct FileMonitor {
    /// Keeps the other connections from checkpointing when they close. It is dropped before `files`, since closing
    /// any handle on the database drops the locks that SQLite holds on it in this process.
    last_connection: Mutex<Connection>,
    files: Mutex<Files>,
    pub epoch: u64,
    /// Once set, the store fails every read and write until the server is restarted.
    failure: OnceLock<StoreError>,
}

struct Files {
    database: OpenFile,
    log: OpenFile,
    /// Where the page of the stamp ends in the database file.
    page_end: u64,
    /// The latest commit seen in the database file, and the sequence of the latest that this process has made.
    checkpointed: CommitId,
    last_sequence: u64,
    /// The contents of one of the open files are no longer what this process wrote.
    is_overwritten: bool,
}

struct OpenFile {
    path: PathBuf,
    file: File,
    id: (u64, u64),
}

impl FileMonitor {
    /// `epoch` is that of this process's commits.
    pub fn start(database: &Path, connection: Connection, epoch: u64) -> Result<Self> {
        let sql =
            "SELECT rootpage * page_size FROM sqlite_schema, pragma_page_size WHERE name = 'commit_stamp'";
        let files = Files {
            page_end: connection.query_one(sql, [], |row| row.get(0))?,
            database: OpenFile::open(database.to_owned())?,
            log: OpenFile::open(append_suffix(database, "-wal"))?,
            checkpointed: CommitId::default(),
            last_sequence: 0,
            is_overwritten: false,
        };
        let monitor =
            Self { last_connection: connection.into(), files: files.into(), epoch, failure: OnceLock::new() };
        monitor.check().map(|()| monitor)
    }

    pub fn check(&self) -> Result<()> {
        self.check_with(|_| true)
    }

    /// Checks before a commit that its `stamp` follows this process's last.
    pub fn check_stamp(&self, stamp: Stamp) -> Result<()> {
        self.check_with(|files| {
            stamp.current.epoch == self.epoch && stamp.current.sequence > files.last_sequence
        })
    }

    /// Checks after a commit that it went to the files that a restart would open.
    pub fn check_commit(&self, stamp: Stamp) -> Result<()> {
        self.check_with(|files| {
            files.last_sequence = stamp.current.sequence;
            let (mut log, mut header) = (&files.log.file, [0; LOG_HEADER_BYTES]);
            // A checkpoint may have emptied the log since the commit.
            log.rewind().and_then(|()| log.read_exact(&mut header)).is_err() || is_log_header(&header)
        })
    }

    /// A file that was only unlinked or renamed is still checkpointed, which saves the commits of a deleted log.
    pub fn may_checkpoint(&self) -> bool {
        self.check().is_ok() || !self.files.lock().is_overwritten
    }

    pub fn is_log_empty(&self) -> bool {
        self.files.lock().log.file.metadata().is_ok_and(|metadata| metadata.len() == 0)
    }

    fn check_with(&self, is_consistent: impl FnOnce(&mut Files) -> bool) -> Result<()> {
        let mut files = self.files.lock();
        // A read that overlaps a checkpoint's write of the page can be torn, so a mismatch is read again.
        files.is_overwritten |=
            !((0..3).any(|_| files.observe_stamp(self.epoch)) && is_consistent(&mut files));
        let is_intact = !files.is_overwritten && files.database.is_at_path() && files.log.is_at_path();
        if !is_intact && self.failure.get().is_none() {
            let message = format!(
                "{} or its log was deleted or replaced while the server was running; restart the server",
                files.database.path.display()
            );
            tracing::error!("{message}");
            _ = self.failure.set(StoreError(message));
        }
        self.get_failure()
    }

    /// The result of the checks so far.
    pub fn get_failure(&self) -> Result<()> {
        self.failure.get().cloned().map_or(Ok(()), Err)
    }
}

impl Drop for FileMonitor {
    fn drop(&mut self) {
        if self.check().is_err() {
            // Closing would also delete whichever log is at the path by now.
            let connection = self.last_connection.lock();
            _ = connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true);
            if self.may_checkpoint() {
                super::checkpoint::checkpoint(&connection, "PASSIVE");
            }
        }
    }
}

impl Files {
    /// Once the database file has a commit of this `epoch`, checkpoints can only bring it later ones.
    fn observe_stamp(&mut self, epoch: u64) -> bool {
        let found = Stamp::read_from(&self.database.file, self.page_end).unwrap_or_default().current;
        let is_valid = self.checkpointed.epoch != epoch
            || (found.epoch == epoch && found.sequence >= self.checkpointed.sequence);
        if is_valid {
            self.checkpointed = found;
        }
        is_valid
    }
}

impl OpenFile {
    fn open(path: PathBuf) -> Result<Self> {
        let file = File::open(&path)?;
        Ok(Self { id: get_file_id(&file.metadata()?), file, path })
    }

    fn is_at_path(&self) -> bool {
        self.path.metadata().is_ok_and(|metadata| get_file_id(&metadata) == self.id)
    }
}

#[cfg(unix)]
fn get_file_id(metadata: &std::fs::Metadata) -> (u64, u64) {
    use std::os::unix::fs::MetadataExt;
    (metadata.dev(), metadata.ino())
}

/// Windows refuses to delete or rename a file that SQLite has open.
#[cfg(not(unix))]
fn get_file_id(_: &std::fs::Metadata) -> (u64, u64) {
    (0, 0)
}
