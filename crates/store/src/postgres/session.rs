//! Transactions on a connection that may be lost, and the reads that readers and the writer share.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fermata_core::search::Subject;
use fermata_core::{Part, PartId, PlanHash, Queue, RunKey};
use fermata_time::{Date, Moment};
use parking_lot::Mutex;
use tokio_postgres::Row;

use super::Shared;
use super::connection::Connection;
use super::link::{Link, Query, query};
use crate::tables::Column;
use crate::{Cell, Document, Heads, Kind, Question, Reader, Result, Rows, State, StoreError, Usage};

/// Every setting is local to the transaction, since behind a pooler the session is not ours. A wait for a lock
/// ends when our patience does, or it would go on with nobody there, and keep the locks that it has.
///
/// Each of our statements is meant to follow an index. Timers and queues fill and empty faster than statistics
/// follow, and a plan that was made for an empty table would otherwise be kept for a full one.
pub(super) const SETTINGS: &str = "SELECT set_config('application_name', $1, true),
    set_config('idle_in_transaction_session_timeout', $2, true),
    set_config('lock_timeout', '10s', true),
    set_config('synchronous_commit', replace(current_setting('synchronous_commit'), 'off', 'on'), true),
    set_config('plan_cache_mode', 'force_generic_plan', true), set_config('jit', 'off', true),
    set_config('enable_seqscan', 'off', true), set_config('enable_bitmapscan', 'off', true),
    set_config('enable_hashjoin', 'off', true), set_config('enable_mergejoin', 'off', true),
    set_config('enable_material', 'off', true)";

pub(super) const STATE: &str =
    "SELECT revision, virtual_now, (extract(epoch FROM clock_timestamp()) * 1000000)::bigint,
    tableoid::bigint, (SELECT version FROM fermata.format) FROM fermata.state";

/// The slowest link over which a large transfer is not taken for a frozen node.
const MIN_BYTES_PER_SECOND: usize = 100_000;

/// A transfer up to this size fits the usual timeouts.
const SMALL_TRANSFER_BYTES: usize = 200_000;

/// It has three digits, so that it fits in `application_name`.
const MAX_TRANSFER_SECONDS: usize = 999;

#[derive(Clone, Copy)]
pub(super) enum Role {
    Reader,
    Writer,
}

pub(super) struct Session {
    pub shared: Arc<Shared>,
    role: Role,
    pub connection: Arc<Mutex<Connection>>,
    /// Since its owner last cleared this.
    pub has_connected: bool,
}

impl Session {
    pub fn new(shared: Arc<Shared>, role: Role) -> Self {
        let link = if let Role::Reader = role { shared.idle_readers.lock().pop() } else { None };
        let connection = Arc::new(Mutex::new(Connection { link, transaction_used: None }));
        Self { shared, role, connection, has_connected: false }
    }

    /// Continues the transaction that `link` has open.
    pub fn in_transaction(shared: Arc<Shared>, link: Link) -> Self {
        let connection = Connection { link: Some(link), transaction_used: Some(Instant::now()) };
        Self { shared, role: Role::Writer, connection: Arc::new(connection.into()), has_connected: false }
    }

    /// Runs queries in the transaction, which begins in the same round trip if it has not yet.
    pub fn run(&mut self, mut queries: Vec<Query<'_>>) -> Result<Vec<Vec<Row>>> {
        if self.is_in_transaction() {
            return self.send(&queries);
        }
        let (begin, name, most_idle) = match self.role {
            Role::Reader => {
                ("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY", self.shared.name_of("reader"), "60s")
            }
            Role::Writer => (
                "BEGIN ISOLATION LEVEL READ COMMITTED",
                self.shared.name_of("writer"),
                super::LONGEST_SILENCE,
            ),
        };
        queries.splice(0..0, [query!(begin), query!(SETTINGS, name, most_idle)]);
        // An idle connection may have died with an earlier life of the database. Nothing is at stake yet.
        let (was_idle, begun) = (self.is_connected(), Instant::now());
        let is_worth_repeating = || was_idle && begun.elapsed() < super::link::PATIENCE;
        let mut rows = self
            .send(&queries)
            .or_else(|error| if is_worth_repeating() { self.send(&queries) } else { Err(error) })?;
        self.connection.lock().transaction_used = Some(Instant::now());
        Ok(rows.split_off(2))
    }

    /// Ends the transaction with `queries`, or runs them outside any.
    pub fn finish(&mut self, queries: &[Query<'_>]) -> Result<Vec<Vec<Row>>> {
        let answers = self.send(queries);
        let mut connection = self.connection.lock();
        connection.transaction_used = None;
        connection.link.iter_mut().for_each(|link| link.extra_timeout = Duration::ZERO);
        answers
    }

    /// Extends the open transaction's timeouts by the time that `bytes` can take. To the database, a client that is
    /// still sending or receiving a value looks idle.
    pub fn allow_transfer(&mut self, bytes: usize) -> Result<()> {
        let seconds = (bytes / MIN_BYTES_PER_SECOND).min(MAX_TRANSFER_SECONDS) as u64;
        let is_allowed = |link: &Link| link.extra_timeout.as_secs() >= seconds;
        if bytes <= SMALL_TRANSFER_BYTES || self.connection.lock().link.as_ref().is_none_or(is_allowed) {
            return Ok(());
        }
        let sql = "SELECT set_config('application_name', split_part(current_setting('application_name'), ' +', 1) || ' +' || $1::bigint, true),
            set_config('idle_in_transaction_session_timeout',
                (extract(epoch FROM current_setting('idle_in_transaction_session_timeout')::interval)::bigint + $1) || 's', true)";
        self.rows(query!(sql, seconds as i64))?;
        self.connection
            .lock()
            .link
            .iter_mut()
            .for_each(|link| link.extra_timeout = Duration::from_secs(seconds));
        Ok(())
    }

    pub fn roll_back(&mut self) {
        if self.is_in_transaction() {
            _ = self.finish(&[query!("ROLLBACK")]);
        }
    }

    fn is_connected(&self) -> bool {
        self.connection.lock().link.is_some()
    }

    fn is_in_transaction(&self) -> bool {
        self.connection.lock().transaction_used.is_some()
    }

    pub fn read_state(&self, rows: &[Row]) -> Result<State> {
        let row = rows.first().ok_or_else(|| StoreError("its table `state` is empty".to_owned()))?;
        self.shared.check_identity(row.get(3), row.get(4))?;
        let now_us: i64 = row.get(2);
        self.shared.clock.set(now_us);
        let now = Moment::from_epoch_ms(row.get::<_, Option<i64>>(1).unwrap_or(now_us / 1000));
        Ok(State { now, catalog_revision: row.get(0) })
    }

    /// After any error the connection is dropped, which ends its transaction whatever state that is in.
    fn send(&mut self, queries: &[Query<'_>]) -> Result<Vec<Vec<Row>>> {
        let mut connection = self.connection.lock();
        let mut link = match connection.link.take() {
            Some(link) => link,
            None if connection.transaction_used.is_some() => {
                return Err(StoreError("the transaction has already failed".to_owned()));
            }
            None => Link::connect(&self.shared.address).inspect(|_| self.has_connected = true)?,
        };
        let answers = link.run(queries)?;
        connection.link = Some(link);
        connection.transaction_used.iter_mut().for_each(|used| *used = Instant::now());
        Ok(answers)
    }

    fn rows(&mut self, query: Query<'_>) -> Result<Vec<Row>> {
        Ok(self.run(vec![query])?.remove(0))
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if let Role::Reader = self.role {
            self.roll_back();
            self.shared.idle_readers.lock().extend(self.connection.lock().link.take());
        }
    }
}

/// PostgreSQL's text cannot hold NUL. No stored name has any control character, so this finds nothing too.
pub(super) fn searchable(name: &str) -> String {
    name.replace('\0', "\u{1}")
}

fn counted(rows: &[Row]) -> u64 {
    rows[0].get::<_, i64>(0) as u64
}

fn built(Question { sql, cells }: Question) -> Query<'static> {
    let cells = cells
        .into_iter()
        .map(|cell| if let Cell::Text(text) = cell { Cell::Text(searchable(&text)) } else { cell });
    Query { sql, parameters: cells.map(|cell| super::bulk::value(cell, Column::Integer)).collect() }
}

impl Reader for Session {
    fn state(&mut self) -> Result<State> {
        self.rows(query!(STATE)).and_then(|rows| self.read_state(&rows))
    }

    fn heads(&mut self, runs: &[RunKey]) -> Result<Heads> {
        let rows =
            self.rows(query!("SELECT key, head FROM fermata.runs WHERE key = ANY($1) ORDER BY key", runs))?;
        Ok(rows.iter().map(|row| (row.get(0), row.get(1))).collect())
    }

    fn mark(&mut self, name: &str) -> Result<Option<String>> {
        Ok(self
            .rows(query!("SELECT value FROM fermata.marks WHERE name = $1", searchable(name)))?
            .first()
            .map(|row| row.get(0)))
    }

    fn permits_taken(&mut self, gate: &str) -> Result<u64> {
        self.rows(query!("SELECT count(*) FROM fermata.permits WHERE gate = $1", gate))
            .map(|rows| counted(&rows))
    }

    fn queue_after(&mut self, name: &Queue) -> Result<Option<Queue>> {
        let sql = "SELECT queue FROM fermata.queues WHERE queue > $1 ORDER BY queue LIMIT 1";
        Ok(self.rows(query!(sql, searchable(&name.0)))?.first().map(|row| Queue(row.get(0))))
    }

    fn queue_size(&mut self, queue: &Queue) -> Result<u64> {
        self.rows(query!("SELECT count(*) FROM fermata.queues WHERE queue = $1", searchable(&queue.0)))
            .map(|rows| counted(&rows))
    }

    fn cohorts(&mut self, subject: Subject) -> Result<Vec<(i64, String, u64)>> {
        let rows = self.rows(query!(
            "SELECT id, traits, size FROM fermata.cohorts WHERE subject = $1",
            subject.name()
        ))?;
        Ok(rows.iter().map(|row| (row.get(0), row.get(1), row.get::<_, i64>(2) as u64)).collect())
    }

    fn ask(&mut self, questions: Vec<Question>) -> Result<Vec<Rows>> {
        let cells = |row: &Row| {
            let cell = |index| row.try_get(index).map_or_else(|_| Cell::Text(row.get(index)), Cell::Integer);
            (0..row.len()).map(cell).collect()
        };
        let answers = self.run(questions.into_iter().map(built).collect())?;
        Ok(answers.iter().map(|rows| rows.iter().map(cells).collect()).collect())
    }

    fn export(&mut self, take: &mut dyn FnMut(&'static crate::Table, Vec<Cell>) -> Result<()>) -> Result<()> {
        self.run(Vec::new())?;
        // If it is cut short, the connection is left in mid-copy, and so is dropped.
        let link = self.connection.lock().link.take().expect("a transaction has a connection");
        super::bulk::export(&link, self.shared.format, take)
            .map(|()| self.connection.lock().link = Some(link))
    }

    fn parts(&mut self, run: RunKey, ids: RangeInclusive<PartId>) -> Result<Vec<Part>> {
        // The bodies are withheld if together they exceed $4, so that the timeouts can be extended first.
        let sql = "SELECT id, CASE WHEN sum(octet_length(body)) OVER () <= $4::bigint THEN body END, sum(octet_length(body)) OVER ()
                   FROM fermata.parts WHERE run = $1 AND id BETWEEN $2 AND $3 ORDER BY id";
        let build_query = |max_bytes: i64| query!(sql, run, *ids.start(), *ids.end(), max_bytes);
        let mut rows = self.rows(build_query(SMALL_TRANSFER_BYTES as i64))?;
        let bytes = rows.first().map_or(0, |row| row.get::<_, i64>(2) as usize);
        if bytes > SMALL_TRANSFER_BYTES {
            self.allow_transfer(bytes)?;
            rows = self.rows(build_query(i64::MAX))?;
        }
        Ok(rows.into_iter().map(|row| Part { run, id: row.get(0), body: row.get(1) }).collect())
    }

    fn read_first_parts(
        &mut self,
        run: RunKey,
        ids: RangeInclusive<PartId>,
        max_count: usize,
        max_bytes: usize,
    ) -> Result<Vec<Part>> {
        // `octet_length` does not read a body that is stored out of line.
        let sql = "SELECT id, body FROM (
                SELECT id, body, sum(octet_length(body)) OVER (ORDER BY id ROWS UNBOUNDED PRECEDING) AS total
                FROM fermata.parts WHERE run = $1 AND id BETWEEN $2 AND $3 ORDER BY id LIMIT $4
            ) AS first_parts WHERE total - octet_length(body) < $5 ORDER BY id";
        let rows =
            self.rows(query!(sql, run, *ids.start(), *ids.end(), max_count as i64, max_bytes as i64))?;
        Ok(rows.into_iter().map(|row| Part { run, id: row.get(0), body: row.get(1) }).collect())
    }

    fn snapshot(&mut self, hash: PlanHash) -> Result<Option<Vec<u8>>> {
        let rows = self.rows(query!("SELECT body FROM fermata.snapshots WHERE hash = $1", &hash[..]))?;
        Ok(rows.first().map(|row| row.get::<_, String>(0).into_bytes()))
    }

    fn documents(&mut self, kind: Kind, name: Option<&str>) -> Result<Vec<Document>> {
        let rows = self.rows(match name {
            Some(name) => query!(
                "SELECT name, version, body FROM fermata.documents WHERE kind = $1 AND name = $2 ORDER BY version",
                kind.name(),
                searchable(name)
            ),
            None => query!("SELECT name, version, body FROM fermata.documents WHERE kind = $1 ORDER BY name, version", kind.name()),
        })?;
        Ok(rows
            .iter()
            .map(|row| Document { name: row.get(0), version: row.get::<_, i64>(1) as u32, body: row.get(2) })
            .collect())
    }

    fn usage(&mut self, days: RangeInclusive<Date>) -> Result<Vec<Usage>> {
        let sql = "SELECT day, workflow, credits FROM fermata.usage WHERE day BETWEEN $1 AND $2 ORDER BY day, workflow";
        let read = |row: &Row| {
            let day = row.get::<_, &str>(0).parse::<Date>().map_err(|error| StoreError(error.to_string()))?;
            Ok(Usage { day, workflow: row.get(1), credits: row.get::<_, i64>(2) as u64 })
        };
        self.rows(query!(sql, days.start().to_string(), days.end().to_string()))?.iter().map(read).collect()
    }
}
