//! The one writer. Since there is no other, it holds every run.

use std::fs::File;
use std::sync::Arc;
use std::time::SystemTime;

use fermata_core::{Changes, Keep, Permit, Queue, QueueEntry, RunKey, Timer, Watcher};
use fermata_time::Moment;
use rusqlite::{Connection, Params};

use super::backlog::{self, Filing};
use super::checkpoint::Checkpointer;
use super::monitor::FileMonitor;
use super::read::Connected;
use super::stamp::Stamp;
use crate::{Claimed, Commit, Edit, Heads, Left, Opened, REPRIEVE_MS, Reader, Result, Wants, Writer};

/// Enough for the pages that one batch dirties and the upper levels of each tree.
const CACHE_KIB: i32 = 12 << 10;
const KEPT_FREE_PAGES: i64 = 128;
/// By one transaction.
const MOST_FREED_PAGES: i64 = 4096;

pub(super) struct SqliteWriter {
    checkpointer: Checkpointer,
    connection: Connection,
    /// Once this transaction has given out a key.
    next_key: Option<RunKey>,
    filing: Filing,
    wall: super::Wall,
    /// The connection's count of changed rows when the transaction began.
    changes_at_begin: u64,
    monitor: Option<Arc<FileMonitor>>,
    _lock: Option<Arc<File>>,
}

impl SqliteWriter {
    pub fn new(
        mut connection: Connection,
        for_checkpoints: Connection,
        wall: super::Wall,
        monitor: Option<Arc<FileMonitor>>,
        lock: Option<Arc<File>>,
    ) -> Result<Self> {
        connection.pragma_update(None, "cache_size", -CACHE_KIB)?;
        let checkpointer = Checkpointer::start(&mut connection, for_checkpoints, monitor.clone())?;
        Ok(Self {
            checkpointer,
            connection,
            next_key: None,
            filing: Filing::default(),
            wall,
            changes_at_begin: 0,
            monitor,
            _lock: lock,
        })
    }

    /// Commits, and fails if that went to files which a restart would not open.
    fn commit_stamped(&self) -> Result<()> {
        let monitor = self.monitor.as_deref();
        if self.connection.total_changes() == self.changes_at_begin {
            return self.execute("COMMIT", []).and_then(|()| monitor.map_or(Ok(()), FileMonitor::check));
        }
        let stamp = Stamp::advance(self, None)?;
        monitor.map_or(Ok(()), |monitor| monitor.check_stamp(stamp))?;
        self.execute("COMMIT", [])?;
        monitor.map_or(Ok(()), |monitor| monitor.check_commit(stamp))
    }

    fn each<'a, T, P: Params>(&self, rows: &'a [T], sql: &str, params: impl Fn(&'a T) -> P) -> Result<()> {
        if !rows.is_empty() {
            let mut statement = self.connection.prepare_cached(sql)?;
            rows.iter().try_for_each(|row| statement.execute(params(row)).map(drop))?;
        }
        Ok(())
    }

    /// Writes `commit` in the open transaction, and returns the size of the backlog.
    pub fn write_changes(&self, commit: &Commit) -> Result<usize> {
        let runs = &commit.runs;
        let timer = |it: &Timer| (it.at.epoch_ms(), it.run, it.seq);
        fn entry(it: &QueueEntry) -> impl Params {
            (&it.queue.0, it.priority, it.since.epoch_ms(), it.run, it.seq)
        }
        self.each(&runs.new_heads, "INSERT INTO runs VALUES (?, ?)", |(key, head)| (key, head))?;
        self.each(&runs.changed_heads, "UPDATE runs SET head = ? WHERE key = ?", |(key, head)| (head, key))?;
        self.each(&runs.parts_removed, "DELETE FROM parts WHERE run = ? AND id = ?", |part| *part)?;
        let sql = "INSERT INTO parts VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET body = excluded.body";
        self.each(&runs.parts_written, sql, |part| (part.run, part.id, &part.body))?;
        self.each(&runs.timers_removed, "DELETE FROM timers WHERE at = ? AND run = ? AND seq = ?", timer)?;
        self.each(&runs.timers_added, "INSERT OR IGNORE INTO timers (at, run, seq) VALUES (?, ?, ?)", timer)?;
        self.each(&runs.waits_added, "REPLACE INTO timers VALUES (?, ?, ?, ?, ?)", |it| {
            (it.timer.at.epoch_ms(), it.timer.run, it.timer.seq, it.kind as i64, &it.plan.name)
        })?;
        self.file_events(commit)?;
        let sql = "DELETE FROM queues WHERE queue = ? AND priority = ? AND since = ? AND run = ? AND seq = ?";
        self.each(&runs.dequeued, sql, entry)?;
        self.each(&runs.enqueued, "INSERT OR IGNORE INTO queues VALUES (?, ?, ?, ?, ?)", entry)?;
        let sql = "INSERT INTO usage VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET credits = credits + excluded.credits";
        self.each(&commit.usage, sql, |usage| (usage.day.to_string(), &usage.workflow, usage.credits))?;
        self.each(&runs.heads_removed, "DELETE FROM runs WHERE key = ?", |key| [key])?;
        fn permit(it: &Permit) -> impl Params {
            (&it.gate, it.run, it.seq)
        }
        self.each(
            &runs.permits_removed,
            "DELETE FROM permits WHERE gate = ? AND run = ? AND seq = ?",
            permit,
        )?;
        self.each(&runs.permits_added, "INSERT OR IGNORE INTO permits VALUES (?, ?, ?)", permit)?;
        let backlog = backlog::add(self, &runs.relisted, commit.may_put_off_listings)?;
        self.recount(runs)?;
        if !commit.marks.is_empty() {
            let sql = "DELETE FROM marks WHERE name IN (SELECT name FROM marks WHERE expires < ? LIMIT ?)";
            self.execute(sql, (commit.now.epoch_ms(), commit.count_expired_marks_to_delete()))?;
        }
        self.each(&commit.marks, "REPLACE INTO marks VALUES (?, ?, ?)", |it| {
            (&it.name, &it.value, it.expires.map(Moment::epoch_ms))
        })?;
        if !commit.documents.is_empty() {
            commit.documents.iter().try_for_each(|edit| self.edit(edit))?;
            self.execute("UPDATE state SET revision = revision + ?", [commit.revision_step()])?;
        }

        if !runs.heads_removed.is_empty() {
            self.give_back_space()?;
        }
        Ok(backlog)
    }

    fn recount_plans(&self, runs: &Changes) -> Result<()> {
        for (hash, &change) in runs.plan_counts.iter().filter(|(_, change)| **change != 0) {
            let sql = "INSERT INTO snapshot_counts VALUES (?, ?) ON CONFLICT DO UPDATE SET size = size + excluded.size";
            self.execute(sql, (hash, change))?;
            let size: i64 =
                self.value("SELECT size FROM snapshot_counts WHERE hash = ?", [hash])?.unwrap_or(0);
            if size <= 0 {
                self.execute("DELETE FROM snapshot_counts WHERE hash = ?", [hash])?;
                self.execute("DELETE FROM snapshots WHERE hash = ?", [hash])?;
            } else if let Some(plan) = runs.counted_plans.get(hash).filter(|_| size == change) {
                self.execute("REPLACE INTO snapshots VALUES (?, ?)", (hash, plan.snapshot()))?;
            }
        }
        Ok(())
    }

    fn recount(&self, runs: &Changes) -> Result<()> {
        self.recount_plans(runs)?;
        for (id, cohort) in runs.cohorts.iter().filter(|(_, cohort)| cohort.size != 0) {
            let sql = "INSERT INTO cohorts VALUES (?, ?, ?, ?) ON CONFLICT DO UPDATE SET size = size + excluded.size";
            self.execute(sql, (id, cohort.subject, &cohort.traits, cohort.size))?;
            if cohort.size < 0 {
                self.execute("DELETE FROM cohorts WHERE id = ? AND size <= 0", [id])?;
            }
        }
        for (slot, workflow, kind, by) in runs.forecast.changes() {
            let sql = "INSERT INTO forecast VALUES (?, ?, ?, ?) ON CONFLICT DO UPDATE SET size = size + excluded.size";
            self.execute(sql, (slot, workflow, kind as i64, by))?;
            if by < 0 {
                let sql = "DELETE FROM forecast WHERE slot = ? AND workflow = ? AND kind = ? AND size <= 0";
                self.execute(sql, (slot, workflow, kind as i64))?;
            }
        }
        Ok(())
    }

    fn file_events(&self, commit: &Commit) -> Result<()> {
        let Commit { now, runs, events, .. } = commit;
        fn watcher(it: &Watcher) -> impl Params {
            (&it.topic.0, it.run, it.seq)
        }
        fn keep(it: &Keep) -> impl Params {
            (&it.name, it.since.0, it.run)
        }
        self.each(
            &runs.watchers_removed,
            "DELETE FROM watchers WHERE topic = ? AND run = ? AND seq = ?",
            watcher,
        )?;
        self.each(&runs.watchers_added, "INSERT OR IGNORE INTO watchers VALUES (?, ?, ?)", watcher)?;
        self.each(&runs.keeps_removed, "DELETE FROM keeps WHERE name = ? AND since = ? AND run = ?", keep)?;
        self.each(&runs.keeps_added, "INSERT OR IGNORE INTO keeps VALUES (?, ?, ?)", keep)?;
        let expired_limit = commit.count_expired_events_to_examine();
        if expired_limit == 0 && events.is_empty() {
            return Ok(());
        }
        let sql = "SELECT rowid, EXISTS (SELECT 1 FROM keeps WHERE keeps.name IN (events.topic, events.name, '') AND since <= position) \
                   FROM events WHERE expires < ? ORDER BY expires LIMIT ?";
        for (id, is_wanted) in
            self.rows::<(i64, bool)>(sql, (now.epoch_ms(), expired_limit), |row| row.try_into())?
        {
            if is_wanted {
                self.execute(
                    "UPDATE events SET expires = ? WHERE rowid = ?",
                    (now.epoch_ms() + REPRIEVE_MS, id),
                )?;
            } else {
                self.execute("DELETE FROM events WHERE rowid = ?", [id])?;
            }
        }
        self.each(events, "INSERT INTO events VALUES (?, ?, ?, ?, ?)", |it| {
            (
                it.stamp.topic.name(),
                it.stamp.position.0,
                &it.stamp.topic.0,
                it.expires.epoch_ms(),
                &it.payload,
            )
        })
    }

    /// Some free pages stay, since the next runs would only take them again.
    fn give_back_space(&self) -> Result<()> {
        let free: i64 = self.value("PRAGMA freelist_count", [])?.unwrap_or(0);
        if free > KEPT_FREE_PAGES {
            // Each row that it gives is a page given back.
            self.rows(&format!("PRAGMA incremental_vacuum({MOST_FREED_PAGES})"), [], |_| Ok(()))?;
        }
        Ok(())
    }

    fn edit(&self, edit: &Edit) -> Result<()> {
        match edit {
            Edit::Put(kind, it) => self.execute(
                "REPLACE INTO documents VALUES (?, ?, ?, ?)",
                (kind.name(), &it.name, it.version, &it.body),
            ),
            Edit::Delete(kind, it) => {
                let sql = "DELETE FROM documents WHERE kind = ? AND name = ? AND version = ?";
                self.execute(sql, (kind.name(), &it.name, it.version))
            }
        }
    }
}

impl Connected for SqliteWriter {
    fn wall(&self) -> super::Wall {
        self.wall
    }

    fn connection(&self) -> &Connection {
        &self.connection
    }
}

impl Writer for SqliteWriter {
    fn reader(&mut self) -> &mut dyn Reader {
        self
    }

    fn begin(&mut self, wants: &Wants) -> Result<Opened> {
        self.checkpointer.keep_log_short();
        self.monitor.as_deref().map_or(Ok(()), FileMonitor::get_failure)?;
        self.execute("BEGIN IMMEDIATE", [])?;
        self.changes_at_begin = self.connection.total_changes();
        if let Some(to) = wants.clock {
            self.execute("UPDATE state SET virtual_now = max(virtual_now, ?)", [to.epoch_ms()])?;
        }
        let state = self.state()?;
        self.next_key = None;
        let new_keys = self.new_keys(wants.new_keys)?;
        let mut due = Vec::new();
        if wants.due_timers > 0 {
            let sql = "SELECT at, run, seq FROM timers WHERE at <= ? ORDER BY at, run, seq LIMIT ?";
            due = self.rows(sql, (state.now.epoch_ms(), wants.due_timers), |row| {
                Ok(Timer { at: Moment::from_epoch_ms(row.get(0)?), run: row.get(1)?, seq: row.get(2)? })
            })?;
        }
        let heads = self.heads(
            &due.iter().map(|timer| timer.run).chain(wants.runs.iter().copied()).collect::<Vec<_>>(),
        )?;
        Ok(Opened { state, heads, new_keys, due, is_reconnected: false })
    }

    fn new_keys(&mut self, count: usize) -> Result<Vec<RunKey>> {
        let first = match self.next_key {
            _ if count == 0 => return Ok(Vec::new()),
            Some(next) => next,
            None => self.value::<Option<RunKey>>("SELECT max(key) FROM runs", [])?.flatten().unwrap_or(0) + 1,
        };
        self.next_key = Some(first + count as RunKey);
        Ok((first..).take(count).collect())
    }

    fn try_hold(&mut self, runs: &[RunKey]) -> Result<(Heads, Vec<RunKey>)> {
        Ok((self.heads(runs)?, Vec::new()))
    }

    fn try_hold_mark(&mut self, _: &str) -> Result<bool> {
        Ok(true)
    }

    fn claim(&mut self, queue: &Queue, most: usize) -> Result<Claimed> {
        let sql = "SELECT priority, since, run, seq FROM queues WHERE queue = ? \
                   ORDER BY priority DESC, since, run, seq LIMIT ?";
        let entries = self.rows(sql, (&queue.0, most), |row| {
            let (priority, since, run, seq) = row.try_into()?;
            Ok(QueueEntry { queue: queue.clone(), priority, since: Moment::from_epoch_ms(since), run, seq })
        })?;
        let heads = self.heads(&entries.iter().map(|entry| entry.run).collect::<Vec<_>>())?;
        Ok(Claimed { heads, has_more: entries.len() == most, entries })
    }

    fn commit(&mut self, commit: &Commit) -> Result<Left> {
        let backlog = self.write_changes(commit)?;
        let earliest: Option<i64> = self.value("SELECT min(at) FROM timers", [])?.flatten();
        let left = Left { earliest_timer: earliest.map(Moment::from_epoch_ms), backlog };
        self.commit_stamped()?;
        if !(commit.runs.heads_removed.is_empty() && commit.documents.is_empty()) {
            self.checkpointer.schedule_erase();
        }
        Ok(left)
    }

    fn file_backlog(&mut self, most: usize) -> Result<()> {
        self.begin(&Wants::default())?;
        let rest = std::mem::take(&mut self.filing).file_some(self, most)?;
        self.commit_stamped().map(|()| self.filing = rest)
    }

    fn rollback(&mut self) {
        // After some errors, such as a full disk, SQLite has rolled back by itself.
        if !self.connection.is_autocommit()
            && let Err(error) = self.execute("ROLLBACK", [])
        {
            tracing::error!(%error, "cannot roll back");
        }
    }

    fn epoch(&self) -> u64 {
        self.monitor.as_ref().map_or(0, |monitor| monitor.epoch)
    }

    fn clock_reading(&self) -> SystemTime {
        (self.wall)()
    }
}
