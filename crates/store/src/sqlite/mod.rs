//! The embedded store: one file in WAL mode, with one writer and separate readers.

mod backlog;
mod bulk;
mod checkpoint;
mod files;
mod monitor;
mod read;
mod set_up;
mod stamp;
mod write;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::SystemTime;

use parking_lot::Mutex;
use rusqlite::Connection;
use rusqlite::config::DbConfig;

pub use self::files::FileReplacement;
use self::files::{Access, acquire_lock, append_suffix, check_log, is_locked, open_private};
use self::monitor::FileMonitor;
use self::read::PooledReader;
use self::write::SqliteWriter;
use crate::opening::Header;
use crate::{
    Cell, Clock, FORMAT, MigrationStep, Purpose, Reader, Result, Status, Store, StoreError, Table, Writer,
};

/// Reads the real clock.
type Wall = fn() -> SystemTime;

pub(crate) struct Sqlite {
    path: PathBuf,
    header: Header,
    wall: Wall,
    access: Access,
    /// Whether no server could be using the file at this path, and none seems to have done so.
    is_backup: bool,
    idle_readers: Mutex<Vec<Connection>>,
    /// Present in a server.
    monitor: Option<Arc<FileMonitor>>,
    /// Held until the last connection is gone.
    lock: Option<Arc<File>>,
}

/// A store that touches no file. Its readers and its writer must take turns.
pub fn in_memory(clock: Clock, wall: Wall) -> Result<Arc<dyn Store>> {
    static STORES: AtomicU64 = AtomicU64::new(0);
    let path = format!("file:/{}?vfs=memdb", STORES.fetch_add(1, Ordering::Relaxed)).into();
    Ok(Arc::new(Sqlite::new(path, wall, None).set_up(Purpose::Serving(clock), None)?))
}

impl Sqlite {
    pub fn open(path: &Path, purpose: Purpose, step: Option<MigrationStep<'_>>) -> Result<Self> {
        if !path.exists() {
            check_log(path)?;
            purpose.plan_set_up(None, None)?;
            open_private(path)?;
        }
        let path = path.canonicalize()?;
        let has_lock_file = append_suffix(&path, "-lock").exists();
        let lock = (!purpose.is_beside_a_server()).then(|| acquire_lock(&path)).transpose()?.map(Arc::new);
        // A server has checked its log, and changes both files while they are read.
        let is_served = || lock.is_none() && is_locked(&path);
        if !is_served() {
            check_log(&path).or_else(|error| if is_served() { Ok(()) } else { Err(error) })?;
        }
        let (access, is_writable) = match purpose {
            Purpose::Reading => Access::choose_for_reading(&path),
            _ => (Access::ReadWrite, true),
        };
        let is_unusable_here = !is_writable && !is_served();
        let mut store = Self { access, ..Self::new(path, SystemTime::now, lock) }.set_up(purpose, step)?;
        // Format 3 did not mark its backups, but it left a lock file beside whatever it served.
        let is_older_backup = store.header.format < FORMAT && !has_lock_file;
        store.is_backup = store.header.status == Status::Backup || is_older_backup || is_unusable_here;
        if let Purpose::Serving(_) = purpose {
            store.monitor = Some(store.begin_epoch()?.into());
        }
        Ok(store)
    }

    fn new(path: PathBuf, wall: Wall, lock: Option<Arc<File>>) -> Self {
        let header = Header { format: FORMAT, clock: Clock::Real, status: Status::Active };
        let (access, idle_readers) = (Access::ReadWrite, Mutex::default());
        Self { path, header, wall, access, is_backup: false, idle_readers, monitor: None, lock }
    }

    fn open_writer(&self) -> Result<SqliteWriter> {
        let connection = self.connect()?;
        // A server and `fermata keys` take turns, and a slow disk can make a turn long.
        connection.busy_timeout(std::time::Duration::from_secs(20))?;
        SqliteWriter::new(connection, self.connect()?, self.wall, self.monitor.clone(), self.lock.clone())
    }

    fn connect(&self) -> Result<Connection> {
        let connection = self.access.connect(&self.path)?;
        // FULL syncs the log at every commit. Only with `fullfsync` does macOS flush the disk's own cache.
        connection
            .execute_batch("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA cache_size = -1024")?;
        // Deleted rows are overwritten with zeros, so that removed runs cannot be read from the file.
        connection.pragma_update(None, "secure_delete", true)?;
        connection.set_prepared_statement_cache_capacity(128);
        // Otherwise a statement is planned anew whenever a parameter changes that a partial index might depend on.
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
        Ok(connection)
    }
}

impl Store for Sqlite {
    fn clock(&self) -> Clock {
        self.header.clock
    }

    fn format(&self) -> usize {
        self.header.format
    }

    fn is_backup(&self) -> bool {
        self.is_backup
    }

    fn set_status(&self, status: &Status) -> Result<()> {
        self.write_status(status)
    }

    fn reader(&self) -> Result<Box<dyn Reader + '_>> {
        self.monitor.as_deref().map_or(Ok(()), FileMonitor::check)?;
        let idle = self.idle_readers.lock().pop();
        Ok(Box::new(PooledReader::begin(
            idle.map_or_else(|| self.connect(), Ok)?,
            &self.idle_readers,
            self.wall,
        )?))
    }

    fn writer(&self) -> Result<Box<dyn Writer>> {
        Ok(Box::new(self.open_writer()?))
    }

    fn import(&self, rows: &mut dyn Iterator<Item = Result<(&'static Table, Vec<Cell>)>>) -> Result<()> {
        bulk::import(&mut self.connect()?, rows)
    }
}

impl From<rusqlite::Error> for StoreError {
    fn from(error: rusqlite::Error) -> Self {
        Self(error.to_string())
    }
}

impl From<std::io::Error> for StoreError {
    fn from(error: std::io::Error) -> Self {
        Self(error.to_string())
    }
}
