//! Creates or migrates a SQLite store, in one transaction.

use rusqlite::Connection;

use super::Sqlite;
use super::checkpoint::checkpoint;
use super::monitor::FileMonitor;
use super::read::Connected;
use super::stamp::Stamp;
use super::write::SqliteWriter;
use crate::opening::{Header, SetUp};
use crate::{Clock, Commit, FORMAT, Migration, MigrationStep, Purpose, Reader, Result, Status, StoreError};

/// "Frmt", in the file's header.
const APPLICATION_ID: i32 = 0x4672_6d74;

const FORMAT_4_SQL: &str = include_str!("format_4.sql");

impl Sqlite {
    pub(super) fn set_up(mut self, purpose: Purpose, step: Option<MigrationStep<'_>>) -> Result<Self> {
        let connection = self.connect()?;
        let set_up;
        (self.header, set_up) = purpose.plan_set_up(read_header(&connection)?, step)?;
        if let SetUp::Create = set_up {
            // Freed pages can be given back only by a file that was set up for that from the start.
            connection.execute_batch("PRAGMA auto_vacuum = INCREMENTAL")?;
        }
        if !matches!(purpose, Purpose::Reading) {
            connection.execute_batch("PRAGMA journal_mode = WAL")?;
        }
        match set_up {
            SetUp::Nothing => {}
            SetUp::Create => self.transact(|writer| create_tables(writer, &self.header))?,
            SetUp::Migrate(step) => self.transact(|writer| {
                writer.connection().execute_batch(FORMAT_4_SQL)?;
                step(writer)?;
                // Format 3 left deleted data in free pages.
                writer.rows("PRAGMA incremental_vacuum", [], |_| Ok(()))?;
                store_status(writer, &self.header.status, FORMAT)
            })?,
        }
        if let (Purpose::Serving(_), Status::Backup) | (Purpose::Reactivating, Status::Moved(_)) =
            (purpose, &self.header.status)
        {
            self.write_status(&Status::Active)?;
            self.header.status = Status::Active;
        }
        self.idle_readers.lock().push(connection);
        Ok(self)
    }

    /// Gives the database file a stamp that no earlier copy of it has, and monitors the files from then on.
    pub(super) fn begin_epoch(&self) -> Result<FileMonitor> {
        let (epoch, connection) = (fastrand::u64(1..), self.connect()?);
        self.transact(|writer| Stamp::advance(writer, Some(epoch)).map(drop))?;
        connection.busy_timeout(std::time::Duration::ZERO)?;
        checkpoint(&connection, "TRUNCATE");
        FileMonitor::start(&self.path, connection, epoch)
    }

    pub(super) fn write_status(&self, status: &Status) -> Result<()> {
        self.transact(|writer| store_status(writer, status, self.header.format))
    }

    /// On an error the writer is dropped, which rolls back.
    fn transact(&self, write: impl FnOnce(&mut SqliteWriter) -> Result<()>) -> Result<()> {
        let mut writer = self.open_writer()?;
        writer.connection().execute_batch("BEGIN IMMEDIATE")?;
        write(&mut writer)?;
        Ok(writer.connection().execute_batch("COMMIT")?)
    }
}

/// Returns `None` for an empty file.
pub(super) fn read_header(connection: &Connection) -> Result<Option<Header>> {
    let read_number = |sql| connection.query_one(sql, [], |row| row.get::<_, i64>(0));
    if read_number("SELECT count(*) FROM sqlite_schema")? == 0 {
        return Ok(None);
    }
    if read_number("PRAGMA application_id")? != i64::from(APPLICATION_ID) {
        return Err(StoreError("it is another program's database; choose a new file".to_owned()));
    }
    let status = match read_number("SELECT count(*) FROM sqlite_schema WHERE name = 'store_status'")? {
        0 => Status::Active,
        _ => Status::from_row(connection.query_one(&unqualify(Status::SELECT), [], |row| row.try_into())?),
    };
    let read_clock = || {
        Ok(Clock::from_stored(connection.query_one("SELECT virtual_now FROM state", [], |row| row.get(0))?))
    };
    Header::new(read_number("PRAGMA user_version")? as usize, status, read_clock).map(Some)
}

fn create_tables(writer: &mut SqliteWriter, header: &Header) -> Result<()> {
    let tables = writer
        .rows("SELECT name FROM sqlite_schema WHERE type = 'table'", [], |row| row.get::<_, String>(0))?;
    let connection = writer.connection();
    tables.iter().try_for_each(|table| connection.execute_batch(&format!("DROP TABLE \"{table}\"")))?;
    connection.execute_batch(include_str!("schema.sql"))?;
    connection.execute("INSERT INTO state VALUES (0, ?)", [header.clock.to_stored()])?;
    if header.format == FORMAT {
        connection.execute_batch(FORMAT_4_SQL)?;
    }
    connection.pragma_update(None, "application_id", APPLICATION_ID)?;
    store_status(writer, &header.status, header.format)
}

fn store_status(writer: &mut SqliteWriter, status: &Status, format: usize) -> Result<()> {
    Migration::execute(writer, &status.to_sql())?;
    Ok(writer.connection().pragma_update(None, "user_version", status.encode_format(format))?)
}

/// Removes the schema name from SQL that is shared with PostgreSQL.
pub(super) fn unqualify(sql: &str) -> String {
    sql.replace("fermata.", "")
}

impl Migration for SqliteWriter {
    fn reader(&mut self) -> &mut dyn Reader {
        self
    }

    fn write(&mut self, commit: &Commit) -> Result<()> {
        self.write_changes(commit).map(drop)
    }

    fn execute(&mut self, sql: &str) -> Result<()> {
        Ok(self.connection().execute_batch(&unqualify(sql))?)
    }
}
