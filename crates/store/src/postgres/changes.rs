//! The statements of a commit: one for each table, whatever the number of runs.

use std::borrow::Cow;

use fermata_core::search::Relisting;
use fermata_core::{Permit, QueueEntry, RunKey, Timer};
use fermata_time::Moment;

use super::link::{Query, query};
use crate::{Commit, Edit, REPRIEVE_MS};

/// The arrays for a table of a name and two numbers.
const NAMED: &str = "$1::text[], $2::bigint[], $3::bigint[]";

const CLEAR_EVENTS: &str = "WITH expired AS (
        SELECT ctid AS place, EXISTS (
            SELECT FROM fermata.keeps WHERE name IN (old.topic, old.name, '') AND since <= old.position OFFSET 0) AS is_wanted
        FROM fermata.events old WHERE expires < $1 ORDER BY expires LIMIT $2 FOR UPDATE SKIP LOCKED),
    gone AS (DELETE FROM fermata.events WHERE ctid = ANY(ARRAY(SELECT place FROM expired WHERE NOT is_wanted)))
    UPDATE fermata.events SET expires = $1 + $3 WHERE ctid = ANY(ARRAY(SELECT place FROM expired WHERE is_wanted))";

/// One statement for all of `rows`, with an array for each column; nothing if there are none.
macro_rules! for_all {
    ($rows:expr, $sql:expr, |$row:pat_param| $($column:expr),+) => {
        (!$rows.is_empty()).then(|| query!($sql, $($rows.iter().map(#[allow(unused_variables)] |$row| $column).collect::<Vec<_>>()),+))
    };
}

pub(super) fn writes(commit: &Commit) -> Vec<Query<'_>> {
    let runs = &commit.runs;
    let timers = |timers: &[Timer], sql: Cow<'static, str>| {
        for_all!(timers, sql, |it| it.at.epoch_ms(), it.run, i64::from(it.seq))
    };
    fn entries<'a>(entries: &'a [QueueEntry], sql: Cow<'static, str>) -> Option<Query<'a>> {
        for_all!(
            entries,
            sql,
            |it| &it.queue.0,
            i64::from(it.priority),
            it.since.epoch_ms(),
            it.run,
            i64::from(it.seq)
        )
    }
    fn heads<'a>(heads: &'a [(RunKey, Vec<u8>)], sql: Cow<'static, str>) -> Option<Query<'a>> {
        for_all!(heads, sql, |(key, head)| key, head)
    }
    fn permits<'a>(permits: &'a [Permit], sql: Cow<'static, str>) -> Option<Query<'a>> {
        for_all!(permits, sql, |it| &it.gate, it.run, i64::from(it.seq))
    }
    let unlisted: Vec<_> =
        runs.relisted.iter().filter(|it| it.listing.is_none()).map(|it| it.place).collect();
    let listed: Vec<_> = runs.relisted.iter().filter_map(Relisting::listed).collect();
    let expired_limit = commit.count_expired_events_to_examine() as i64;
    let clear_expired = "DELETE FROM fermata.marks WHERE ctid = ANY(ARRAY(
        SELECT ctid FROM fermata.marks WHERE expires < $1 ORDER BY expires LIMIT $2 FOR UPDATE SKIP LOCKED))";
    let statements = [
        heads(&runs.new_heads, "INSERT INTO fermata.runs SELECT * FROM unnest($1::bigint[], $2::bytea[])".into()),
        heads(
            &runs.changed_heads,
            "INSERT INTO fermata.runs SELECT * FROM unnest($1::bigint[], $2::bytea[])
             ON CONFLICT (key) DO UPDATE SET head = excluded.head".into(),
        ),
        for_all!(
            runs.parts_removed,
            delete_each("parts", "run, id", "$1::bigint[], $2::bigint[]"),
|(run, id)| run, id
        ),
        for_all!(
            runs.parts_written,
            "INSERT INTO fermata.parts SELECT * FROM unnest($1::bigint[], $2::bigint[], $3::bytea[])
             ON CONFLICT (run, id) DO UPDATE SET body = excluded.body",
            |part| part.run, part.id, &part.body
        ),
        timers(
            &runs.timers_removed,
            delete_each("timers", "at, run, seq", "$1::bigint[], $2::bigint[], $3::bigint[]"),
),
        timers(
            &runs.timers_added,
            insert_each("timers", "$1::bigint[], $2::bigint[], $3::bigint[]"),
        ),
        for_all!(
            runs.waits_added,
            insert_each("timers", "$1::bigint[], $2::bigint[], $3::bigint[], $4::bigint[], $5::text[]"),
            |it| it.timer.at.epoch_ms(), it.timer.run, i64::from(it.timer.seq), it.kind as i64, &it.plan.name
        ),
        for_all!(runs.watchers_removed, delete_each("watchers", "topic, run, seq", NAMED), |it| &it.topic.0, it.run, i64::from(it.seq)),
        for_all!(runs.watchers_added, insert_each("watchers", NAMED), |it| &it.topic.0, it.run, i64::from(it.seq)),
        for_all!(runs.keeps_removed, delete_each("keeps", "name, since, run", NAMED), |it| &it.name, it.since.0, it.run),
        for_all!(runs.keeps_added, insert_each("keeps", NAMED), |it| &it.name, it.since.0, it.run),
        (expired_limit > 0).then(|| query!(CLEAR_EVENTS, commit.now.epoch_ms(), expired_limit, REPRIEVE_MS)),
        for_all!(
            commit.events,
            "INSERT INTO fermata.events SELECT * FROM unnest($1::text[], $2::bigint[], $3::text[], $4::bigint[], $5::text[])",
            |it| it.stamp.topic.name(), it.stamp.position.0, &it.stamp.topic.0, it.expires.epoch_ms(), &it.payload
        ),
        entries(
            &runs.dequeued,
            delete_each("queues", "queue, priority, since, run, seq", "$1::text[], $2::bigint[], $3::bigint[], $4::bigint[], $5::bigint[]"),
),
        entries(
            &runs.enqueued,
            insert_each("queues", "$1::text[], $2::bigint[], $3::bigint[], $4::bigint[], $5::bigint[]"),
        ),
        for_all!(runs.heads_removed, "DELETE FROM fermata.runs WHERE key = ANY($1)", |key| key),
        permits(&runs.permits_removed, delete_each("permits", "gate, run, seq", NAMED)),
        permits(&runs.permits_added, insert_each("permits", NAMED)),
        for_all!(
            unlisted,
            delete_each("listings", "cohort, started, run, seq", "$1::bigint[], $2::bigint[], $3::bigint[], $4::bigint[]"),
            |it| it.key.cohort, it.key.started.epoch_ms(), it.run, i64::from(it.seq)
        ),
        for_all!(
            listed,
            "INSERT INTO fermata.listings SELECT * FROM unnest(
                 $1::bigint[], $2::bigint[], $3::bigint[], $4::bigint[], $5::bigint[], $6::bigint[], $7::text[], $8::text[])
             ON CONFLICT (cohort, started, run, seq) DO UPDATE
             SET updated = excluded.updated, due = excluded.due, correlation = excluded.correlation, parent = excluded.parent",
            |(at, it)| at.key.cohort, at.key.started.epoch_ms(), at.run, i64::from(at.seq), it.updated.epoch_ms(), it.due.map(Moment::epoch_ms), it.correlation.as_deref(), it.parent.as_deref()
        ),
        for_all!(
            commit.marks,
            "INSERT INTO fermata.marks SELECT * FROM unnest($1::text[], $2::text[], $3::bigint[])
             ON CONFLICT (name) DO UPDATE SET value = excluded.value, expires = excluded.expires",
            |it| &it.name, &it.value, it.expires.map(Moment::epoch_ms)
        ),
        (!commit.marks.is_empty()).then(|| query!(clear_expired, commit.now.epoch_ms(), commit.count_expired_marks_to_delete() as i64)),
        (!commit.documents.is_empty()).then(|| query!("UPDATE fermata.state SET revision = revision + $1", commit.revision_step())),
    ];
    // Last, since all nodes queue for these rows, and each keeps them until its sync.
    let cohorts: Vec<_> = runs.cohorts.iter().filter(|(_, cohort)| cohort.size != 0).collect();
    let grow =
        for_all!(
        cohorts,
        "INSERT INTO fermata.cohorts SELECT * FROM unnest($1::bigint[], $2::text[], $3::text[], $4::bigint[])
         ON CONFLICT (id) DO UPDATE SET size = cohorts.size + excluded.size",
        |&(id, it)| id, it.subject, &it.traits, it.size
    );
    let shrunk: Vec<_> = cohorts.iter().filter(|(_, cohort)| cohort.size < 0).collect();
    let tidy =
        for_all!(shrunk, "DELETE FROM fermata.cohorts WHERE id = ANY($1) AND size <= 0", |&&(id, _)| id);
    let waits: Vec<_> = runs.forecast.changes().collect();
    let count = for_all!(
        waits,
        "INSERT INTO fermata.forecast SELECT * FROM unnest($1::bigint[], $2::text[], $3::bigint[], $4::bigint[])
        ON CONFLICT (slot, workflow, kind) DO UPDATE SET size = forecast.size + excluded.size",
        |&(slot, workflow, kind, by)| slot, workflow, kind as i64, by
    );
    let fewer: Vec<_> = waits.iter().filter(|(.., by)| *by < 0).collect();
    let uncount =
        for_all!(fewer, "DELETE FROM fermata.forecast WHERE slot = ANY($1) AND size = 0", |&&(slot, ..)| {
            slot
        });
    let usage =
        for_all!(
        commit.usage,
        "INSERT INTO fermata.usage SELECT * FROM unnest($1::text[], $2::text[], $3::bigint[]) ORDER BY 1, 2
         ON CONFLICT (day, workflow) DO UPDATE SET credits = usage.credits + excluded.credits",
        |it| it.day.to_string(), &it.workflow, it.credits as i64
    );
    statements
        .into_iter()
        .flatten()
        .chain(commit.documents.iter().map(edit))
        .chain(recount_plans(runs))
        .chain([grow, tidy, count, uncount, usage].into_iter().flatten())
        .collect()
}

/// A node cannot know that another has not just deleted a snapshot, so it sends that of each plan whose count rises.
fn recount_plans(runs: &fermata_core::Changes) -> impl Iterator<Item = Query<'_>> {
    let changes: Vec<_> = runs.plan_counts.iter().filter(|(_, change)| **change != 0).collect();
    let rising: Vec<_> =
        runs.counted_plans.values().filter(|plan| runs.plan_counts[&plan.hash] > 0).collect();
    let falling: Vec<_> = changes.iter().filter(|(_, change)| **change < 0).map(|(hash, _)| *hash).collect();
    let statements = [
        for_all!(
            changes,
            "INSERT INTO fermata.snapshot_counts SELECT * FROM unnest($1::bytea[], $2::bigint[])
             ON CONFLICT (hash) DO UPDATE SET size = snapshot_counts.size + excluded.size",
            |&(hash, change)| &hash[..], change
        ),
        for_all!(rising, insert_each("snapshots", "$1::bytea[], $2::text[]"), |&plan| &plan.hash[..], plan.snapshot()),
        for_all!(
            falling,
            "WITH unused AS (DELETE FROM fermata.snapshot_counts WHERE hash = ANY($1) AND size <= 0 RETURNING hash)
             DELETE FROM fermata.snapshots WHERE hash = ANY(ARRAY(SELECT hash FROM unused))",
            |&hash| &hash[..]
        ),
    ];
    statements.into_iter().flatten()
}

fn edit(edit: &Edit) -> Query<'_> {
    match edit {
        Edit::Put(kind, it) => query!(
            "INSERT INTO fermata.documents VALUES ($1, $2, $3, $4) ON CONFLICT (kind, name, version) DO UPDATE SET body = excluded.body",
            kind.name(),
            &it.name,
            i64::from(it.version),
            &it.body
        ),
        Edit::Delete(kind, it) => query!(
            "DELETE FROM fermata.documents WHERE kind = $1 AND name = $2 AND version = $3",
            kind.name(),
            &it.name,
            i64::from(it.version)
        ),
    }
}

/// Looks each row up by its key. Written as a join, it would be planned while the table is empty as a scan.
fn delete_each(table: &str, key: &str, arrays: &str) -> Cow<'static, str> {
    let old_key = key.replace(", ", ", old.");
    format!(
        "DELETE FROM fermata.{table} WHERE ctid = ANY(ARRAY(
         SELECT (SELECT ctid FROM fermata.{table} WHERE ({key}) = (old.{old_key})) FROM unnest({arrays}) old ({key})))"
    )
    .into()
}

fn insert_each(table: &str, arrays: &str) -> Cow<'static, str> {
    format!("INSERT INTO fermata.{table} SELECT * FROM unnest({arrays}) ON CONFLICT DO NOTHING").into()
}
