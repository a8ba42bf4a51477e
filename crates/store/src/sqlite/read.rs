//! The reads, which readers and the writer share.

use std::ops::RangeInclusive;

use fermata_core::search::Subject;
use fermata_core::{Part, PartId, PlanHash, Queue, RunKey};
use fermata_time::{Date, Moment};
use parking_lot::Mutex;
use rusqlite::types::FromSqlError;
use rusqlite::{Connection, OptionalExtension, Params, Row, params_from_iter};

use crate::{Cell, Document, Heads, Kind, Question, Reader, Result, Rows, State, Table, Usage};

pub(super) trait Connected {
    fn connection(&self) -> &Connection;

    fn wall(&self) -> super::Wall;

    fn rows<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnMut(&Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>> {
        Ok(self
            .connection()
            .prepare_cached(sql)?
            .query_map(params, read)?
            .collect::<rusqlite::Result<_>>()?)
    }

    fn value<T: rusqlite::types::FromSql>(&self, sql: &str, params: impl Params) -> Result<Option<T>> {
        Ok(self.connection().prepare_cached(sql)?.query_row(params, |row| row.get(0)).optional()?)
    }

    fn execute(&self, sql: &str, params: impl Params) -> Result<()> {
        self.connection().prepare_cached(sql)?.execute(params)?;
        Ok(())
    }
}

/// A read transaction on a connection that goes back to its pool afterwards.
pub(super) struct PooledReader<'a> {
    connection: Option<Connection>,
    pool: &'a Mutex<Vec<Connection>>,
    wall: super::Wall,
}

impl<'a> PooledReader<'a> {
    pub fn begin(
        connection: Connection,
        pool: &'a Mutex<Vec<Connection>>,
        wall: super::Wall,
    ) -> Result<Self> {
        let reader = Self { connection: Some(connection), pool, wall };
        reader.execute("BEGIN", []).map(|()| reader)
    }
}

impl Connected for PooledReader<'_> {
    fn wall(&self) -> super::Wall {
        self.wall
    }

    fn connection(&self) -> &Connection {
        self.connection.as_ref().expect("only dropping takes the connection")
    }
}

impl Drop for PooledReader<'_> {
    fn drop(&mut self) {
        if self.execute("ROLLBACK", []).is_ok() {
            self.pool.lock().extend(self.connection.take());
        }
    }
}

impl<C: Connected> Reader for C {
    fn state(&mut self) -> Result<State> {
        let mut statement = self.connection().prepare_cached("SELECT revision, virtual_now FROM state")?;
        let (catalog_revision, virtual_now): (i64, Option<i64>) =
            statement.query_row([], |row| row.try_into())?;
        let now = virtual_now.map_or_else(|| self.wall()().into(), Moment::from_epoch_ms);
        Ok(State { now, catalog_revision })
    }

    fn heads(&mut self, runs: &[RunKey]) -> Result<Heads> {
        let mut runs = runs.to_vec();
        runs.sort_unstable();
        runs.dedup();
        let mut statement = self.connection().prepare_cached("SELECT key, head FROM runs WHERE key = ?")?;
        let heads = runs
            .into_iter()
            .filter_map(|run| statement.query_row([run], |row| row.try_into()).optional().transpose());
        Ok(heads.collect::<rusqlite::Result<_>>()?)
    }

    fn mark(&mut self, name: &str) -> Result<Option<String>> {
        self.value("SELECT value FROM marks WHERE name = ?", [name])
    }

    fn permits_taken(&mut self, gate: &str) -> Result<u64> {
        self.value("SELECT count(*) FROM permits WHERE gate = ?", [gate]).map(Option::unwrap_or_default)
    }

    fn queue_after(&mut self, name: &Queue) -> Result<Option<Queue>> {
        Ok(self
            .value("SELECT queue FROM queues WHERE queue > ? ORDER BY queue LIMIT 1", [&name.0])?
            .map(Queue))
    }

    fn queue_size(&mut self, queue: &Queue) -> Result<u64> {
        self.value("SELECT count(*) FROM queues WHERE queue = ?", [&queue.0]).map(Option::unwrap_or_default)
    }

    fn cohorts(&mut self, subject: Subject) -> Result<Vec<(i64, String, u64)>> {
        self.rows("SELECT id, traits, size FROM cohorts WHERE subject = ?", [subject.name()], |row| {
            row.try_into()
        })
    }

    fn backlog(&mut self) -> Result<usize> {
        let is_reindexing = self.mark(crate::REINDEX_MARK)?.is_some_and(|last_key| !last_key.is_empty());
        Ok(super::backlog::numbers(self)?.len() + usize::from(is_reindexing))
    }

    fn ask(&mut self, questions: Vec<Question>) -> Result<Vec<Rows>> {
        let answer = |it: Question| {
            self.rows(&super::set_up::unqualify(&it.sql), params_from_iter(it.cells), super::bulk::cells)
        };
        questions.into_iter().map(answer).collect()
    }

    fn export(&mut self, take: &mut dyn FnMut(&'static Table, Vec<Cell>) -> Result<()>) -> Result<()> {
        super::bulk::export(self, take)
    }

    fn check_integrity(&mut self) -> Result<Vec<String>> {
        self.rows("SELECT * FROM pragma_integrity_check WHERE integrity_check <> 'ok'", [], |row| row.get(0))
    }

    fn parts(&mut self, run: RunKey, ids: RangeInclusive<PartId>) -> Result<Vec<Part>> {
        self.read_first_parts(run, ids, usize::MAX, usize::MAX)
    }

    fn read_first_parts(
        &mut self,
        run: RunKey,
        ids: RangeInclusive<PartId>,
        max_count: usize,
        max_bytes: usize,
    ) -> Result<Vec<Part>> {
        let sql = "SELECT id, body FROM parts WHERE run = ? AND id BETWEEN ? AND ? ORDER BY id";
        let mut statement = self.connection().prepare_cached(sql)?;
        let mut rows = statement.query((run, ids.start(), ids.end()))?;
        let (mut parts, mut total_bytes) = (Vec::new(), 0);
        while parts.len() < max_count
            && total_bytes < max_bytes
            && let Some(row) = rows.next()?
        {
            let part = Part { run, id: row.get(0)?, body: row.get(1)? };
            total_bytes += part.body.len();
            parts.push(part);
        }
        Ok(parts)
    }

    fn snapshot(&mut self, hash: PlanHash) -> Result<Option<Vec<u8>>> {
        self.value("SELECT CAST(body AS BLOB) FROM snapshots WHERE hash = ?", [hash])
    }

    fn documents(&mut self, kind: Kind, name: Option<&str>) -> Result<Vec<Document>> {
        let read =
            |row: &Row<'_>| Ok(Document { name: row.get(0)?, version: row.get(1)?, body: row.get(2)? });
        match name {
            Some(name) => {
                let sql =
                    "SELECT name, version, body FROM documents WHERE kind = ? AND name = ? ORDER BY version";
                self.rows(sql, (kind.name(), name), read)
            }
            None => {
                let sql = "SELECT name, version, body FROM documents WHERE kind = ? ORDER BY name, version";
                self.rows(sql, [kind.name()], read)
            }
        }
    }

    fn usage(&mut self, days: RangeInclusive<Date>) -> Result<Vec<Usage>> {
        let sql = "SELECT day, workflow, credits FROM usage WHERE day BETWEEN ? AND ? ORDER BY day, workflow";
        self.rows(sql, (days.start().to_string(), days.end().to_string()), |row| {
            let day = row.get_ref(0)?.as_str()?.parse().map_err(FromSqlError::other)?;
            Ok(Usage { day, workflow: row.get(1)?, credits: row.get(2)? })
        })
    }
}
