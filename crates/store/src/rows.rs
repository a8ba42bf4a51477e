//! The rows of the tables that are derived from runs, for checking those against the runs.

use fermata_core::search::Relisting;
use fermata_core::{Changes, RunKey, Timer};
use fermata_time::Moment;

use crate::tables::TABLES;
use crate::{Cell, Table};

macro_rules! rows {
    ($table:literal, $all:expr, |$it:pat_param| $($cell:expr),+) => {
        $all.map(|$it| (Table::named($table), vec![$(Cell::from($cell)),+]))
    };
}

impl Table {
    fn named(name: &str) -> &'static Self {
        TABLES.iter().find(|table| table.name == name).expect("the table exists")
    }

    /// The run that a row of an index belongs to.
    pub fn owner_of(&self, row: &[Cell]) -> Option<RunKey> {
        let column =
            self.columns.iter().position(|(name, _)| *name == "run").filter(|_| self.name != "parts")?;
        Some(row[column].number())
    }

    /// Whether its last column counts runs, tasks or waits.
    pub fn is_of_counts(&self) -> bool {
        self.columns.last().is_some_and(|(name, _)| *name == "size")
    }
}

/// What a commit of these changes would add to those tables, as an export gives it.
pub fn index_rows(changes: &Changes) -> impl Iterator<Item = (&'static Table, Vec<Cell>)> {
    let plain = changes.timers_added.iter().map(|timer| (timer, None, None));
    let of_waits =
        changes.waits_added.iter().map(|it| (&it.timer, Some(it.kind as i64), Some(&*it.plan.name)));
    rows!(
        "timers",
        plain.chain(of_waits),
        |(&Timer { at, run, seq }, kind, name)| at.epoch_ms(),
        run,
        i64::from(seq),
        kind,
        name
    )
    .chain(rows!("watchers", changes.watchers_added.iter(), |it| &*it.topic.0, it.run, i64::from(it.seq)))
    .chain(rows!("keeps", changes.keeps_added.iter(), |it| &*it.name, it.since.0, it.run))
    .chain(rows!(
        "queues",
        changes.enqueued.iter(),
        |it| &*it.queue.0,
        i64::from(it.priority),
        it.since.epoch_ms(),
        it.run,
        i64::from(it.seq)
    ))
    .chain(rows!("permits", changes.permits_added.iter(), |it| &*it.gate, it.run, i64::from(it.seq)))
    .chain(rows!(
        "snapshot_counts",
        changes.plan_counts.iter(),
        |(hash, size)| Cell::Bytes(hash.to_vec()),
        *size
    ))
    .chain(listing_rows(&changes.relisted))
    .chain(rows!("cohorts", changes.cohorts.iter(), |(id, it)| *id, it.subject, &*it.traits, it.size))
    .chain(rows!(
        "forecast",
        changes.forecast.changes(),
        |(slot, workflow, kind, size)| slot,
        workflow,
        kind as i64,
        size
    ))
}

pub(crate) fn listing_rows(changes: &[Relisting]) -> impl Iterator<Item = (&'static Table, Vec<Cell>)> {
    let listed = changes.iter().filter_map(Relisting::listed);
    rows!(
        "listings",
        listed,
        |(at, it)| at.key.cohort,
        at.key.started.epoch_ms(),
        at.run,
        i64::from(at.seq),
        it.updated.epoch_ms(),
        it.due.map(Moment::epoch_ms),
        it.correlation.as_deref(),
        it.parent.as_deref()
    )
}

impl<T: Into<Cell>> From<Option<T>> for Cell {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}
