//! The files of a SQLite store: the database, its write-ahead log and its lock file.

use std::fs::{File, OpenOptions, TryLockError};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rusqlite::{Connection, OpenFlags};

use super::stamp::{CommitId, LogContents, Stamp};
use crate::{Result, StoreError};

/// Other commands hold the lock for an instant, to learn whether a server has it.
const LOCK_TIMEOUT: Duration = Duration::from_millis(200);

/// How connections open the database.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Access {
    ReadWrite,
    ReadOnly,
    /// Ignores any log, and creates no files.
    Immutable,
    /// Reads the log with its index in memory, for a directory in which the index cannot be created.
    Unlocked,
}

/// The path of one of a database's other files.
pub(super) fn append_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut path = path.as_os_str().to_owned();
    path.push(suffix);
    path.into()
}

/// Runs hold users' data, so a new file is its owner's alone. SQLite gives its log the same mode.
pub(super) fn open_private(path: &Path) -> std::io::Result<File> {
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.create(true).read(true).append(true).open(path)
}

pub(super) fn acquire_lock(database: &Path) -> Result<File> {
    let (lock, deadline) = (open_private(&append_suffix(database, "-lock"))?, Instant::now() + LOCK_TIMEOUT);
    loop {
        match lock.try_lock() {
            Ok(()) => return Ok(lock),
            Err(TryLockError::WouldBlock) if Instant::now() < deadline => {
                std::thread::sleep(LOCK_TIMEOUT / 20)
            }
            Err(TryLockError::WouldBlock) => {
                return Err(StoreError("another Fermata is serving it; stop that one first".to_owned()));
            }
            Err(TryLockError::Error(error)) => return Err(error.into()),
        }
    }
}

/// Whether a server or a copy holds the lock.
pub(super) fn is_locked(database: &Path) -> bool {
    File::open(append_suffix(database, "-lock"))
        .is_ok_and(|lock| matches!(lock.try_lock_shared(), Err(TryLockError::WouldBlock)))
}

/// Fails if the log beside `database` was written for another file, or for another state of this one. Modifies neither.
///
/// It opens the database, so this process must have no connection to it: closing any handle drops SQLite's locks.
pub(super) fn check_log(database: &Path) -> Result<()> {
    let log = append_suffix(database, "-wal");
    let is_matching = match File::open(&log).map_or(LogContents::Empty, LogContents::read) {
        LogContents::Empty => true,
        _ if !database.metadata().is_ok_and(|metadata| metadata.len() > 0) => false,
        LogContents::Stamped { page_end, commits } => {
            let stamp = Stamp::read_from(&File::open(database)?, page_end);
            commits.contains(&stamp.map_or_else(CommitId::default, |stamp| stamp.current))
        }
        LogContents::Unstamped => {
            let connection = Access::choose_for_reading(database).0.connect(database)?;
            connection
                .query_row("PRAGMA integrity_check(1)", [], |row| row.get::<_, String>(0))
                .is_ok_and(|verdict| verdict == "ok")
        }
    };
    if is_matching {
        return Ok(());
    }
    Err(StoreError(format!(
        "the log {} belongs to another database file, and neither was changed; put the original file back, \
         or move the log away to use this file without it, or run `fermata store restore`",
        log.display()
    )))
}

impl Access {
    /// The access that leaves the files as they are, and whether they could be written.
    pub fn choose_for_reading(database: &Path) -> (Self, bool) {
        let is_writable = OpenOptions::new().write(true).open(database).is_ok();
        let (preferred, fallback) =
            match ["-wal", "-lock"].map(|suffix| append_suffix(database, suffix).exists()) {
                [true, _] => (Self::ReadOnly, Self::Unlocked),
                // A server may start on it meanwhile. Only a connection that can write removes the log when it closes.
                [false, true] if is_writable => (Self::ReadWrite, Self::Immutable),
                [false, _] => (Self::Immutable, Self::Immutable),
            };
        let read_schema = |connection: Connection| Ok(connection.execute_batch("PRAGMA schema_version")?);
        match preferred.connect(database).and_then(read_schema) {
            Ok(()) => (preferred, is_writable),
            Err(_) => (fallback, false),
        }
    }

    /// `database` is an absolute path, or else the URI of a database in memory.
    pub fn connect(self, database: &Path) -> Result<Connection> {
        let parameters = match self {
            Self::ReadWrite => {
                let mut flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
                flags.set(OpenFlags::SQLITE_OPEN_URI, database.is_relative());
                return Ok(Connection::open_with_flags(database, flags)?);
            }
            Self::ReadOnly => "",
            Self::Immutable => "immutable=1",
            Self::Unlocked => "vfs=unix-none",
        };
        let path = database.as_os_str().as_encoded_bytes();
        let uri = format!(
            "file:{}?{parameters}",
            percent_encoding::percent_encode(path, percent_encoding::NON_ALPHANUMERIC)
        );
        let flags =
            OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX | OpenFlags::SQLITE_OPEN_URI;
        let connection = Connection::open_with_flags(uri, flags)?;
        if self == Self::Unlocked {
            connection.set_db_config(rusqlite::config::DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
            connection.execute_batch("PRAGMA locking_mode = EXCLUSIVE")?;
        }
        Ok(connection)
    }
}

/// The exclusive right to replace a store's database file, whatever state that is in.
pub struct FileReplacement {
    database: PathBuf,
    _lock: File,
}

impl FileReplacement {
    pub fn begin(database: &Path) -> Result<Self> {
        let database = database.canonicalize().or_else(|_| std::path::absolute(database))?;
        Ok(Self { _lock: acquire_lock(&database)?, database })
    }

    /// With symbolic links resolved.
    pub fn path(&self) -> &Path {
        &self.database
    }

    /// Renames `new_database` into place. The old file and its log are kept with `suffix` added to their name, and the
    /// path of that file is returned.
    ///
    /// At every instant the path holds a complete store. After a crash [`check_log`] refuses a log that is left.
    pub fn commit(self, new_database: &Path, suffix: &str) -> Result<Option<PathBuf>> {
        let (kept, old_metadata) = (append_suffix(&self.database, suffix), self.database.metadata().ok());
        if let Some(_metadata) = &old_metadata {
            // Some file systems have no hard links.
            std::fs::hard_link(&self.database, &kept).or_else(|error| match error.kind() {
                std::io::ErrorKind::AlreadyExists => Err(error),
                _ => std::fs::copy(&self.database, &kept).map(drop),
            })?;
            // Root may restore the store of a service's own user.
            #[cfg(unix)]
            {
                use std::os::unix::fs::{MetadataExt, chown};
                for path in [new_database, &append_suffix(&self.database, "-lock")] {
                    _ = chown(path, Some(_metadata.uid()), Some(_metadata.gid()));
                }
            }
        }
        std::fs::rename(new_database, &self.database)?;
        let log = append_suffix(&self.database, "-wal");
        if log.exists() {
            std::fs::rename(log, append_suffix(&kept, "-wal"))?;
        }
        _ = std::fs::remove_file(append_suffix(&self.database, "-shm"));
        self.database.parent().map_or(Ok(()), |directory| File::open(directory)?.sync_all())?;
        Ok(old_metadata.map(|_| kept))
    }
}
