//! Copies one store into another, row by row. Both kinds have the same tables.

use std::collections::HashMap;
use std::hash::{Hash, Hasher};
use std::sync::mpsc;

use crate::{Result, Store, StoreError, Table};

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Cell {
    Null,
    Integer(i64),
    Text(String),
    Bytes(Vec<u8>),
}

/// Few, since one row may be megabytes.
const ROWS_IN_TRANSIT: usize = 64;
const ROWS_PER_REPORT: u64 = 10_000;

pub struct Progress {
    pub stage: &'static str,
    pub table: &'static str,
    pub rows: u64,
    pub is_done: bool,
}

/// Copies everything into `target`, which was opened with [`crate::Purpose::CopyingTo`], and reads it back. Returns the
/// number of runs. The target stays [`crate::Status::Unfinished`] until the caller sets another status.
pub fn copy(source: &dyn Store, target: &dyn Store, report: &(dyn Fn(Progress) + Sync)) -> Result<u64> {
    let (sender, rows) = mpsc::sync_channel(ROWS_IN_TRANSIT);
    let sent = std::thread::scope(|scope| {
        let reading = scope.spawn(move || {
            let send = |row| sender.send(row).map_err(|_| StoreError("the import has stopped".to_owned()));
            tally(source, "copying", report, |table, row| send(Ok((table, row))))
                .inspect_err(|error| _ = send(Err(error.clone())))
        });
        target.import(&mut rows.into_iter())?;
        reading.join().expect("reading the source does not panic")
    })?;
    let found = tally(target, "verifying", report, |_, _| Ok(()))?;
    match sent.keys().chain(found.keys()).find(|table| sent.get(*table) != found.get(*table)) {
        Some(table) => Err(StoreError(format!("its table {table} differs from the original"))),
        None => Ok(sent.get("runs").map_or(0, |runs| runs.rows)),
    }
}

/// A sum of hashes, so that the order of the rows does not matter.
#[derive(Default, PartialEq, Eq)]
struct Tally {
    rows: u64,
    checksum: u64,
}

fn tally(
    store: &dyn Store,
    stage: &'static str,
    report: &dyn Fn(Progress),
    mut pass_on: impl FnMut(&'static Table, Vec<Cell>) -> Result<()>,
) -> Result<HashMap<&'static str, Tally>> {
    let mut tallies = HashMap::<&'static str, Tally>::new();
    let mut latest = None;
    let finish = |latest: Option<(&'static str, u64)>| {
        latest.inspect(|&(table, rows)| report(Progress { stage, table, rows, is_done: true }));
    };
    store.reader()?.export(&mut |table, row| {
        let (tally, mut hasher) = (tallies.entry(table.name).or_default(), std::hash::DefaultHasher::new());
        row.hash(&mut hasher);
        *tally = Tally { rows: tally.rows + 1, checksum: tally.checksum.wrapping_add(hasher.finish()) };
        finish(latest.replace((table.name, tally.rows)).filter(|_| tally.rows == 1));
        if tally.rows.is_multiple_of(ROWS_PER_REPORT) {
            report(Progress { stage, table: table.name, rows: tally.rows, is_done: false });
        }
        pass_on(table, row)
    })?;
    finish(latest);
    Ok(tallies)
}
