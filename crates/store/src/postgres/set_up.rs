//! Opens a PostgreSQL store, and creates or migrates it in one transaction.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::address::MAX_SCHEMA_BYTES;
use super::changes::writes;
use super::link::{Link, query};
use super::session::Session;
use super::{Address, LONGEST_SILENCE, Postgres, Shared};
use crate::opening::{Header, SetUp};
use crate::{
    Clock, Commit, FORMAT, Migration, MigrationStep, Purpose, Reader, Result, Status, Store, StoreError,
};

const FORMAT_4_SQL: &str = include_str!("format_4.sql");

/// How long the connections of a node that has just stopped may stay in `pg_stat_activity`.
const DISCONNECT_TIMEOUT: Duration = Duration::from_secs(1);

/// A migration computes between its statements. One that is idle for this long is frozen, and is rolled back.
const MIGRATION_IDLE_TIMEOUT: &str = "60s";

impl Postgres {
    pub fn open(address: &Address, purpose: Purpose, step: Option<MigrationStep<'_>>) -> Result<Self> {
        let (mut link, schema) = (Link::connect(address)?, &address.schema);
        let is_copy = matches!(purpose, Purpose::CopyingFrom | Purpose::CopyingTo(..));
        begin_exclusively(&mut link, schema)?;
        let found = read_header(&mut link, schema)?;
        let (header, set_up) = purpose.plan_set_up(found, step)?;
        if !matches!(purpose, Purpose::Reading) {
            lock_against_copies(&mut link, schema, is_copy)?;
        }
        if is_copy {
            check_not_served(&mut link, address)?;
        }
        match set_up {
            SetUp::Nothing => {}
            SetUp::Create => create_tables(&mut link, schema, &header)?,
            SetUp::Migrate(step) => link = migrate(link, address, step)?,
        }
        match purpose {
            Purpose::Serving(_) => {
                link.execute("DELETE FROM fermata.commits WHERE at < now() - interval '30 days'")?
            }
            Purpose::Reactivating => link.execute(&build_status_sql(&Status::Active, header.format))?,
            _ => {}
        }
        let shared = Shared::new(address, header.format, read_state_oid(&mut link)?);
        link.execute("COMMIT")?;
        Ok(Self { shared, clock: header.clock, _copy_lock: is_copy.then(|| link.into()) })
    }

    /// See [`crate::Location::vacate_schema`].
    pub fn vacate_schema(address: &Address, source: &dyn Store, suffix: &str) -> Result<Option<String>> {
        let (mut link, schema) = (Link::connect(address)?, &address.schema);
        begin_exclusively(&mut link, schema)?;
        lock_against_copies(&mut link, schema, false)?;
        check_not_served(&mut link, address)?;
        let relations = list_relations(&mut link, schema)?;
        let is_unfinished = read_status(&mut link, &relations)? == Status::Unfinished;
        let kept = (!relations.is_empty() && !is_unfinished)
            .then(|| format!("{}{suffix}", &schema[..schema.len().min(MAX_SCHEMA_BYTES - suffix.len())]));
        if let Some(kept) = &kept {
            link.execute(&format!("ALTER SCHEMA \"{schema}\" RENAME TO \"{kept}\"")).map_err(|cause| {
                StoreError(format!("cannot rename its schema: {cause}; restore into an empty schema"))
            })?;
        }
        let header = Header { format: source.format(), clock: source.clock(), status: Status::Unfinished };
        create_tables(&mut link, schema, &header)?;
        link.execute("COMMIT").map(|()| kept)
    }
}

fn check_not_served(link: &mut Link, address: &Address) -> Result<()> {
    if is_served(link, address)? {
        return Err(StoreError("a Fermata node is serving it; stop every node first".to_owned()));
    }
    Ok(())
}

/// Under this lock, nodes that start together find the schema missing or whole, and only the first migrates it.
fn begin_exclusively(link: &mut Link, schema: &str) -> Result<()> {
    link.execute(&format!(
        "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = '{LONGEST_SILENCE}';
         SET LOCAL statement_timeout = 0; SET LOCAL lock_timeout = 0; SET LOCAL synchronous_commit = on"
    ))?;
    let key = format!("hashtext('fermata'), hashtext('{schema}')");
    if !link.rows(query!(format!("SELECT pg_try_advisory_xact_lock({key})")))?[0].get::<_, bool>(0) {
        tracing::info!("waiting for another node to finish setting up or migrating the store");
        link.execute(&format!("SELECT pg_advisory_xact_lock({key})"))?;
    }
    Ok(())
}

/// A copy holds this lock for as long as `link` is open, so that nothing starts to use its source or its target.
fn lock_against_copies(link: &mut Link, schema: &str, is_copy: bool) -> Result<()> {
    let function = if is_copy { "pg_try_advisory_lock" } else { "pg_try_advisory_xact_lock" };
    let sql = format!("SELECT {function}(hashtext('fermata copy'), hashtext('{schema}'))");
    if retry_until_disconnected(|| Ok(link.rows(query!(sql.clone()))?[0].get(0)))? {
        return Ok(());
    }
    Err(StoreError("`fermata store copy` is using it; wait for that to end".to_owned()))
}

/// Whether a node of any version has its listener connected.
fn is_served(link: &mut Link, address: &Address) -> Result<bool> {
    let sql = "SELECT FROM pg_stat_activity WHERE application_name = $1 AND datname = current_database()";
    let name = Shared::new(address, FORMAT, 0).name_of("listener");
    let is_unused = retry_until_disconnected(|| {
        Ok(link.run(&[query!("SELECT pg_stat_clear_snapshot()"), query!(sql, &name)])?[1].is_empty())
    })?;
    Ok(!is_unused)
}

/// Returns false if `check` has not returned true within [`DISCONNECT_TIMEOUT`].
fn retry_until_disconnected(mut check: impl FnMut() -> Result<bool>) -> Result<bool> {
    let deadline = Instant::now() + DISCONNECT_TIMEOUT;
    while !check()? {
        if Instant::now() > deadline {
            return Ok(false);
        }
        std::thread::sleep(Duration::from_millis(50));
    }
    Ok(true)
}

fn list_relations(link: &mut Link, schema: &str) -> Result<Vec<(String, bool)>> {
    let sql = "SELECT relname::text, relkind = 'S' FROM pg_class JOIN pg_namespace space ON relnamespace = space.oid
               WHERE nspname = $1 AND relkind NOT IN ('i', 'I')";
    let relations: Vec<(String, bool)> =
        link.rows(query!(sql, schema))?.iter().map(|row| (row.get(0), row.get(1))).collect();
    if !relations.is_empty() && relations.iter().all(|(name, _)| name != "run_keys") {
        return Err(StoreError(
            "that schema holds another program's tables; choose another with ?schema=".to_owned(),
        ));
    }
    Ok(relations)
}

/// Returns `None` if the schema is missing or empty.
fn read_header(link: &mut Link, schema: &str) -> Result<Option<Header>> {
    let encoding: String = link.rows(query!("SELECT current_setting('server_encoding')"))?[0].get(0);
    if !["UTF8", "SQL_ASCII"].contains(&&*encoding) {
        return Err(StoreError(format!(
            "its encoding, {encoding}, cannot hold every name; create the database with ENCODING 'UTF8'"
        )));
    }
    let relations = list_relations(link, schema)?;
    if relations.is_empty() {
        return Ok(None);
    }
    let status = read_status(link, &relations)?;
    let mut read_row = |sql: &'static str| {
        let is_incomplete =
            || StoreError("its tables are incomplete; wait for the restore to end".to_owned());
        link.rows(query!(sql))?.pop().ok_or_else(is_incomplete)
    };
    let format: i64 = read_row("SELECT version FROM fermata.format")?.get(0);
    let read_clock = || Ok(Clock::from_stored(read_row("SELECT virtual_now FROM fermata.state")?.get(0)));
    Header::new(format as usize, status, read_clock).map(Some)
}

fn read_status(link: &mut Link, relations: &[(String, bool)]) -> Result<Status> {
    if relations.iter().all(|(name, _)| name != "store_status") {
        return Ok(Status::Active);
    }
    let row = link.rows(query!(Status::SELECT))?.pop();
    Ok(row.map_or(Status::Unfinished, |row| Status::from_row((row.get(0), row.get(1)))))
}

fn read_state_oid(link: &mut Link) -> Result<i64> {
    Ok(link.rows(query!("SELECT 'fermata.state'::regclass::oid::bigint"))?[0].get(0))
}

fn create_tables(link: &mut Link, schema: &str, header: &Header) -> Result<()> {
    // Even IF NOT EXISTS would need the right to create schemas, which the owner of one may lack.
    if link.rows(query!("SELECT FROM pg_namespace WHERE nspname = $1", schema))?.is_empty() {
        link.execute(&format!("CREATE SCHEMA \"{schema}\""))?;
    }
    for (name, is_sequence) in list_relations(link, schema)? {
        link.execute(&format!(
            "DROP {} IF EXISTS fermata.\"{name}\"",
            if is_sequence { "SEQUENCE" } else { "TABLE" }
        ))?;
    }
    link.execute(include_str!("schema.sql"))?;
    link.rows(query!("INSERT INTO fermata.state VALUES (0, $1)", header.clock.to_stored()))?;
    if header.format == FORMAT {
        link.execute(FORMAT_4_SQL)?;
    }
    link.execute(&build_status_sql(&header.status, header.format))
}

pub(super) fn build_status_sql(status: &Status, format: usize) -> String {
    format!("{}; UPDATE fermata.format SET version = {}", status.to_sql(), status.encode_format(format))
}

/// Returns `link` with its transaction still open.
fn migrate(mut link: Link, address: &Address, step: MigrationStep<'_>) -> Result<Link> {
    if is_served(&mut link, address)? {
        return Err(StoreError(
            "it must be migrated, and a node of an older version is serving it; stop every such node first"
                .to_owned(),
        ));
    }
    link.execute(&format!(
        "SET LOCAL idle_in_transaction_session_timeout = '{MIGRATION_IDLE_TIMEOUT}'; SET LOCAL jit = off"
    ))?;
    link.execute(FORMAT_4_SQL)?;
    link.execute(&build_status_sql(&Status::Active, FORMAT))?;
    let shared: Arc<Shared> = Shared::new(address, FORMAT, read_state_oid(&mut link)?);
    let mut session = Session::in_transaction(shared, link);
    step(&mut session)?;
    session.connection.lock().link.take().ok_or_else(create_lost_error)
}

fn create_lost_error() -> StoreError {
    StoreError("the migration's transaction has failed; nothing was changed".to_owned())
}

impl Migration for Session {
    fn reader(&mut self) -> &mut dyn Reader {
        self
    }

    fn write(&mut self, commit: &Commit) -> Result<()> {
        self.run(writes(commit)).map(drop)
    }

    fn execute(&mut self, sql: &str) -> Result<()> {
        self.connection.lock().link.as_ref().ok_or_else(create_lost_error)?.execute(sql)
    }
}
