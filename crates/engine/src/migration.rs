//! The step of the migration from format 3 to format 4 that is the same on both stores.
//!
//! It runs in the store's migration transaction, after the SQL in `format_4.sql`.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use fermata_core::{Archive, PlanHash, Run, ScheduleHistory, Unreadable};
use fermata_store::{Clock, Commit, FORMAT, Location, Mark, Migration, Purpose, Store, StoreError};
use fermata_time::Moment;

use crate::Host;
use crate::caches::Caches;
use crate::mark::MarkOf;
use crate::stored::Stored;
use crate::writer::Checkpoint;

const RUNS_PER_READ: usize = 500;

/// Changed runs are written once this many bytes of them have been loaded.
const MAX_BATCH_BYTES: usize = 8 << 20;

const PROGRESS_INTERVAL: Duration = Duration::from_secs(2);

/// Opens a store to serve it, and migrates it first if it has an older format.
pub fn open_and_migrate(
    location: &Location,
    clock: Clock,
    host: &Host,
) -> Result<Arc<dyn Store>, StoreError> {
    location.open_migrating(Purpose::Serving(clock), Some(&|migration| migrate_data(migration, host)))
}

/// Each rewrite of documents, marks or other rows is one call here.
fn migrate_data(migration: &mut dyn Migration, host: &Host) -> Result<(), StoreError> {
    tracing::info!(
        "migrating the store to format {FORMAT}; if this is interrupted, the store stays as it was"
    );
    scope_event_ids(migration)?;
    migrate_schedule_marks(migration)?;
    // Format 3 has no checkpoint, so all of a running timeout may have been downtime.
    migration.write(&Commit { marks: vec![Checkpoint::default().to_mark()], ..Commit::default() })?;
    migrate_runs(migration, host)?;
    respell_event_keys(migration)
}

/// Format 3 stored the number `82.0` under the key `82.0`, as it did the string. An event with such a key gets the key
/// `82` if a run could still take it as the number, and none as the string.
fn respell_event_keys(migration: &mut dyn Migration) -> Result<(), StoreError> {
    let respelled = "substr(events.topic, 1, length(events.topic) - length('.0'))";
    migration.execute(&format!(
        "UPDATE fermata.events SET topic = {respelled}
         WHERE ltrim(substr(topic, length(name) + 2), '-0123456789') = '.0'
         AND EXISTS (SELECT 1 FROM fermata.keeps WHERE keeps.name = {respelled} AND since <= position)
         AND NOT EXISTS (SELECT 1 FROM fermata.keeps WHERE keeps.name = events.topic)"
    ))
}

/// Format 3 has the last moment that each schedule fired. One in the future is from a wrong clock, and is dropped.
fn migrate_schedule_marks(migration: &mut dyn Migration) -> Result<(), StoreError> {
    let now = migration.reader().state()?.now;
    migration.rewrite_marks(&MarkOf::Schedule.named(""), |_, mark| {
        let last_fired = mark.value.parse().ok().map(Moment::from_epoch_ms).filter(|at| *at <= now);
        let history = last_fired.map(ScheduleHistory::from_last_fired).unwrap_or_default();
        Ok(vec![Mark { value: serde_json::json!(history).to_string(), ..mark }])
    })
}

/// Scopes each consumed id to its event's name, which format 3 did not record. The event has the same expiry as the
/// id's mark. If events of several names were committed in one millisecond, the id is consumed for each of those names.
fn scope_event_ids(migration: &mut dyn Migration) -> Result<(), StoreError> {
    let is_old_mark = "marks.name > 'event\u{1f}' AND marks.name < 'event '";
    migration.execute(&format!(
        "INSERT INTO fermata.marks
         SELECT '{prefix}' || published.name || substr(marks.name, length('event') + 1), marks.value, marks.expires
         FROM (SELECT DISTINCT name, expires FROM fermata.events) published
         JOIN fermata.marks ON marks.expires = published.expires WHERE {is_old_mark};
         DELETE FROM fermata.marks WHERE {is_old_mark}",
        prefix = MarkOf::Event.named(""),
    ))
}

/// Changes one run in memory, which is then saved if it is marked as changed. After an error the run is left as it was.
fn migrate_run(run: &mut Run, archive: &mut dyn Archive) -> Result<(), Unreadable> {
    run.wake_stalled_join();
    run.migrate_event_waits(archive)
}

fn migrate_runs(migration: &mut dyn Migration, host: &Host) -> Result<(), StoreError> {
    let caches = Caches::new(Default::default(), String::new(), host.clone());
    let estimated_total = migration.reader().estimate_run_count()?;
    let (mut last_key, mut run_count, mut last_report) = (0, 0_u64, Instant::now());
    let (mut plan_counts, mut unknown_plan_count) = (BTreeMap::<PlanHash, i64>::new(), 0);
    loop {
        let keys = migration.reader().list_run_keys(last_key, RUNS_PER_READ)?;
        let (mut commit, mut batch_bytes) = (Commit::default(), 0);
        for (key, head) in migration.reader().heads(&keys)? {
            let migrated = Stored::lend(migration.reader(), |stored| {
                let load = || {
                    let mut run = caches.decode(key, &head, stored)?;
                    migrate_run(&mut run, stored).map(|()| run)
                };
                catch_unwind(AssertUnwindSafe(load)).unwrap_or_else(|_| Err(Unreadable::after_panic()))
            })?;
            match migrated.as_ref().map(|run| run.plan.hash).ok().or_else(|| Run::read_plan_hash(&head)) {
                Some(hash) => *plan_counts.entry(hash).or_default() += 1,
                None => unknown_plan_count += 1,
            }
            match migrated {
                Ok(mut run) => {
                    batch_bytes += run.weight();
                    run.save(&mut commit.runs);
                }
                Err(cause) => tracing::warn!(key, %cause, "a damaged run is left as it is"),
            }
            if batch_bytes > MAX_BATCH_BYTES {
                migration.write(&std::mem::take(&mut commit))?;
                batch_bytes = 0;
            }
        }
        commit.runs.plan_counts = std::mem::take(&mut plan_counts);
        migration.write(&commit)?;
        run_count += keys.len() as u64;
        let Some(&key) = keys.last() else { break };
        last_key = key;
        if last_report.elapsed() >= PROGRESS_INTERVAL {
            last_report = Instant::now();
            tracing::info!("migrated {run_count} of {} runs", estimated_total.max(run_count));
        }
    }
    delete_unused_snapshots(migration, unknown_plan_count)?;
    tracing::info!("migrated {run_count} of {run_count} runs; committing");
    Ok(())
}

/// A damaged run whose plan is unknown may yet be repaired, so it counts as a user of every snapshot.
fn delete_unused_snapshots(migration: &mut dyn Migration, unknown_plan_count: u64) -> Result<(), StoreError> {
    if unknown_plan_count > 0 {
        return migration.execute(&format!(
            "INSERT INTO fermata.snapshot_counts SELECT hash, {unknown_plan_count} FROM fermata.snapshots WHERE true
             ON CONFLICT (hash) DO UPDATE SET size = snapshot_counts.size + excluded.size"
        ));
    }
    migration.execute(
        "DELETE FROM fermata.snapshots
         WHERE NOT EXISTS (SELECT 1 FROM fermata.snapshot_counts WHERE snapshot_counts.hash = snapshots.hash)",
    )
}
