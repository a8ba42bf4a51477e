//! A node's writer. It holds runs by locking their rows, and a plain batch takes two round trips however large it is.
//!
//! It waits for locks only on the marks and then the runs that it names, all at its start and in order. Every
//! later lock on either skips rather than waits, so writers cannot deadlock. Marks share a fixed number of
//! advisory locks, and it is those locks that are taken in order.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant, SystemTime};

use fermata_core::{Queue, QueueEntry, RunKey, Timer};
use fermata_time::Moment;
use tokio_postgres::Row;

use super::changes::writes;
use super::link::query;
use super::listen;
use super::session::{STATE, Session, searchable};
use crate::{Claimed, Commit, Heads, Left, Opened, Reader, Result, StoreError, Wants, Writer};

/// How long callers are kept waiting to learn the outcome of a commit whose answer was lost.
const INQUIRY: Duration = Duration::from_secs(3);

/// The number of advisory locks that a store's marks hash to. PostgreSQL's lock table has room for about 6,400 locks
/// by default, for all sessions together, and once it is full every transaction that needs another fails.
const MARK_LOCK_COUNT: i64 = 1024;

pub(super) const EARLIEST_TIMER: &str = "SELECT min(at) FROM fermata.timers";

/// A failover or a physical restore has another postmaster, and a logical restore or a clone has other OIDs.
const EPOCH: &str = "SELECT concat_ws(' ', extract(epoch FROM pg_postmaster_start_time()), oid, pg_relation_filenode('fermata.runs'))
    FROM pg_database WHERE datname = current_database()";

const NEW_KEYS: &str = "SELECT nextval('fermata.run_keys') FROM generate_series(1, $1::bigint)";

const DUE: &str = "SELECT due.at, due.run, due.seq, held.head
    FROM (SELECT at, run, seq FROM fermata.timers
          WHERE at <= (SELECT coalesce(virtual_now, floor(extract(epoch FROM clock_timestamp()) * 1000)::bigint) FROM fermata.state)
          ORDER BY at, run, seq) due,
    LATERAL (SELECT head FROM fermata.runs WHERE key = due.run FOR NO KEY UPDATE SKIP LOCKED) held
    LIMIT $1";

const CLAIM: &str = "SELECT first.priority, first.since, first.run, first.seq, held.head
    FROM (SELECT * FROM fermata.queues WHERE queue = $1 ORDER BY priority DESC, since, run, seq) first,
    LATERAL (SELECT head FROM fermata.runs WHERE key = first.run FOR NO KEY UPDATE SKIP LOCKED) held
    LIMIT $2";

/// Fails, by its null, if an inquiry has already declared this commit void.
const RECORD_COMMIT: &str =
    "INSERT INTO fermata.commits AS latest VALUES ($1, $2, false) ON CONFLICT (writer)
    DO UPDATE SET number = CASE WHEN latest.number < $2 THEN $2 END, is_void = false, at = now()";

/// Waits for the commit if it is under way. If it was not made, sees to it that it never will be.
const INQUIRE: &str = "INSERT INTO fermata.commits AS latest VALUES ($1, $2, true) ON CONFLICT (writer)
    DO UPDATE SET number = $2, is_void = latest.is_void OR latest.number < $2 RETURNING is_void";

pub(super) struct PostgresWriter {
    session: Session,
    id: i64,
    commits: i64,
    epoch: u64,
    /// The advisory locks of the open transaction.
    mark_locks: BTreeSet<i64>,
}

impl PostgresWriter {
    pub fn new(session: Session) -> Self {
        Self { session, id: fastrand::i64(..), commits: 0, epoch: 0, mark_locks: BTreeSet::new() }
    }

    /// The advisory lock that stands for a mark. If two marks share one, they only take turns.
    fn lock_of(&self, mark: &str) -> i64 {
        let hash = |text: &str| i64::from_le_bytes(fermata_core::short_hash(text));
        hash(&self.session.shared.address.schema) ^ hash(mark).rem_euclid(MARK_LOCK_COUNT)
    }

    /// Settles a commit that failed with `error`: it may have been made all the same.
    fn inquire(&mut self, error: StoreError) -> Result<Option<Moment>> {
        let deadline = Instant::now() + INQUIRY;
        loop {
            match self.session.finish(&[query!(INQUIRE, self.id, self.commits), query!(EARLIEST_TIMER)]) {
                Ok(answers) if answers[0][0].get(0) => {
                    return Err(StoreError(format!("{error}; nothing was changed")));
                }
                Ok(answers) => return Ok(earliest_timer(&answers[1])),
                Err(_) if Instant::now() < deadline => std::thread::sleep(Duration::from_millis(50)),
                Err(_) => {
                    return Err(StoreError(format!("{error}; the change may or may not have been made")));
                }
            }
        }
    }
}

impl Writer for PostgresWriter {
    fn reader(&mut self) -> &mut dyn Reader {
        &mut self.session
    }

    fn begin(&mut self, wants: &Wants) -> Result<Opened> {
        let lock_runs =
            "SELECT key, head FROM fermata.runs WHERE key = ANY($1) ORDER BY key FOR NO KEY UPDATE";
        let lock_marks = "SELECT pg_advisory_xact_lock(lock) FROM unnest($1::bigint[]) lock";
        self.mark_locks = wants.marks.iter().map(|name| self.lock_of(name)).collect();
        let marks: Vec<i64> = self.mark_locks.iter().copied().collect();
        let optional = [
            wants.catalog.then(|| query!("SELECT FROM fermata.state FOR NO KEY UPDATE")),
            wants.clock.map(|to| {
                query!("UPDATE fermata.state SET virtual_now = greatest(virtual_now, $1)", to.epoch_ms())
            }),
            (!marks.is_empty()).then(|| query!(lock_marks, &marks)),
            (!wants.runs.is_empty()).then(|| query!(lock_runs, &wants.runs)),
            (wants.new_keys > 0).then(|| query!(NEW_KEYS, wants.new_keys as i64)),
            (wants.due_timers > 0).then(|| query!(DUE, wants.due_timers as i64)),
            // Last, so that `now` is no earlier than any wait for a lock.
            Some(query!(STATE)),
        ];
        let is_asked = optional.each_ref().map(Option::is_some);
        let mut answers = self.session.run(optional.into_iter().flatten().collect())?.into_iter();
        let [_, _, _, heads, new_keys, due, state] =
            is_asked.map(|is_asked| is_asked.then(|| answers.next()).flatten().unwrap_or_default());

        if self.session.has_connected {
            let identity: String = self.session.run(vec![query!(EPOCH)])?[0][0].get(0);
            self.epoch = u64::from_le_bytes(fermata_core::short_hash(identity));
        }

        let heads = heads
            .iter()
            .map(|row| (row.get(0), row.get(1)))
            .chain(due.iter().map(|row| (row.get(1), row.get(3))));
        let timer = |row: &Row| Timer {
            at: Moment::from_epoch_ms(row.get(0)),
            run: row.get(1),
            seq: row.get::<_, i64>(2) as u32,
        };
        Ok(Opened {
            state: self.session.read_state(&state)?,
            heads: heads.collect(),
            new_keys: new_keys.iter().map(|row| row.get(0)).collect(),
            due: due.iter().map(timer).collect(),
            is_reconnected: std::mem::take(&mut self.session.has_connected),
        })
    }

    fn new_keys(&mut self, count: usize) -> Result<Vec<RunKey>> {
        Ok(self.session.run(vec![query!(NEW_KEYS, count as i64)])?[0].iter().map(|row| row.get(0)).collect())
    }

    fn try_hold(&mut self, runs: &[RunKey]) -> Result<(Heads, Vec<RunKey>)> {
        let hold = query!(
            "SELECT key, head FROM fermata.runs WHERE key = ANY($1) ORDER BY key FOR NO KEY UPDATE SKIP LOCKED",
            runs
        );
        let answers =
            self.session.run(vec![hold, query!("SELECT key FROM fermata.runs WHERE key = ANY($1)", runs)])?;
        let heads: Heads = answers[0].iter().map(|row| (row.get(0), row.get(1))).collect();
        let others = answers[1]
            .iter()
            .map(|row| row.get(0))
            .filter(|key| heads.binary_search_by_key(key, |(key, _)| *key).is_err())
            .collect();
        Ok((heads, others))
    }

    fn try_hold_mark(&mut self, name: &str) -> Result<bool> {
        let lock = self.lock_of(name);
        if !self.mark_locks.contains(&lock)
            && self.session.run(vec![query!("SELECT pg_try_advisory_xact_lock($1)", lock)])?[0][0].get(0)
        {
            self.mark_locks.insert(lock);
        }
        Ok(self.mark_locks.contains(&lock))
    }

    fn claim(&mut self, queue: &Queue, most: usize) -> Result<Claimed> {
        let (name, most) = (searchable(&queue.0), most as i64);
        let count = "SELECT count(*) FROM (SELECT FROM fermata.queues WHERE queue = $1 LIMIT $2) first";
        let answers = self.session.run(vec![query!(CLAIM, &name, most), query!(count, &name, most + 1)])?;
        let entry = |row: &Row| QueueEntry {
            queue: queue.clone(),
            priority: row.get::<_, i64>(0) as u8,
            since: Moment::from_epoch_ms(row.get(1)),
            run: row.get(2),
            seq: row.get::<_, i64>(3) as u32,
        };
        Ok(Claimed {
            entries: answers[0].iter().map(entry).collect(),
            heads: answers[0].iter().map(|row| (row.get(2), row.get(4))).collect(),
            has_more: answers[1][0].get::<_, i64>(0) > answers[0].len() as i64,
        })
    }

    fn commit(&mut self, commit: &Commit) -> Result<Left> {
        self.session.allow_transfer(estimate_bytes(commit))?;
        let mut queries = writes(commit);
        let has_writes = !queries.is_empty();
        let shared = &self.session.shared;
        if has_writes {
            self.commits += 1;
            queries.insert(0, query!(RECORD_COMMIT, self.id, self.commits));
            queries.extend(listen::notify(shared, &commit.runs));
            shared
                .rows_removed
                .fetch_add(commit.runs.timers_removed.len() + commit.runs.dequeued.len(), Ordering::Relaxed);
        }
        queries.extend([query!(EARLIEST_TIMER), query!("COMMIT")]);
        let earliest_timer = match self.session.finish(&queries) {
            Ok(answers) => earliest_timer(&answers[answers.len() - 2]),
            Err(error) if has_writes => self.inquire(error)?,
            Err(error) => return Err(error),
        };
        Ok(Left { earliest_timer, backlog: 0 })
    }

    fn rollback(&mut self) {
        self.session.roll_back();
    }

    fn epoch(&self) -> u64 {
        self.epoch
    }

    fn clock_reading(&self) -> SystemTime {
        self.session.shared.clock.reading()
    }
}

/// Roughly how many bytes [`writes`] sends.
fn estimate_bytes(commit: &Commit) -> usize {
    const BYTES_PER_INDEX_ROW: usize = 80;
    let runs = &commit.runs;
    let heads = runs.new_heads.iter().chain(&runs.changed_heads).map(|(_, head)| head.len());
    let index_rows =
        runs.relisted.len() + runs.waits_added.len() + runs.watchers_added.len() + runs.enqueued.len();
    let values =
        heads
            .chain(runs.parts_written.iter().map(|part| part.body.len()))
            .chain(runs.counted_plans.values().map(|plan| plan.definition.size()))
            .chain(commit.events.iter().map(|event| event.payload.len()))
            .chain(commit.marks.iter().map(|mark| mark.name.len() + mark.value.len()))
            .chain(commit.documents.iter().map(
                |(crate::Edit::Put(_, document) | crate::Edit::Delete(_, document))| document.body.len(),
            ));
    values.sum::<usize>() + index_rows * BYTES_PER_INDEX_ROW
}

pub(super) fn earliest_timer(rows: &[Row]) -> Option<Moment> {
    rows.first()?.get::<_, Option<i64>>(0).map(Moment::from_epoch_ms)
}
