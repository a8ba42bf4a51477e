//! Checks a whole store: that every run can be read, and that the indexes hold what the runs say and nothing else.

use std::collections::{BTreeMap, HashMap};
use std::hash::{BuildHasher, RandomState};

use fermata_core::{Changes, RunKey};
use fermata_store::{Cell, Store, index_rows};

use crate::caches::Caches;
use crate::stored::Stored;
use crate::{Extent, Host, Result, reads};

const RUNS_PER_READ: usize = 1_000;
const MOST_FAULTS: usize = 100;

#[derive(Debug, Default)]
pub struct Verified {
    pub runs: u64,
    /// The first few, in words.
    pub faults: Vec<String>,
}

/// What the store has, less what it should have. All of it comes to zero in a sound store.
#[derive(Default)]
struct Balance {
    hasher: RandomState,
    /// Sums of the hashes of rows.
    by_run: BTreeMap<RunKey, u64>,
    by_counter: HashMap<(&'static str, Vec<Cell>), i64>,
}

/// It reads one state of the store, which may be being served. `report` is told how many runs are done.
pub fn verify(store: &dyn Store, host: Host, report: &dyn Fn(u64)) -> Result<Verified> {
    let (mut reader, caches) = (store.reader()?, Caches::new(Default::default(), String::new(), host));
    let mut verified = Verified { runs: 0, faults: reader.check_integrity()? };
    if !verified.faults.is_empty() {
        return Ok(verified);
    }
    let (mut balance, mut keys) = (Balance::default(), Vec::new());
    reader.export(&mut |table, row| {
        if let ("runs", Cell::Integer(key)) = (table.name, &row[0]) {
            keys.push(*key);
        }
        balance.add(table, row, 1);
        Ok(())
    })?;
    verified.faults.extend(caches.current(&mut *reader).err().map(|error| error.to_string()));
    let mut has_unreadable = false;
    for some in keys.chunks(RUNS_PER_READ) {
        let mut expected = Changes::default();
        for (key, head) in reader.heads(some)? {
            if let Err(cause) = derive_index_rows(&mut *reader, &caches, key, &head, &mut expected)? {
                verified.faults.push(format!("The run with the key {key} cannot be read: {cause}"));
                verified.faults.truncate(MOST_FAULTS);
                (_, has_unreadable) = (balance.by_run.remove(&key), true);
            }
        }
        index_rows(&expected).for_each(|(table, row)| balance.add(table, row, -1));
        verified.runs += some.len() as u64;
        report(verified.runs);
    }
    let runs = balance.by_run.into_iter().filter(|(_, sum)| *sum != 0);
    let runs = runs.map(|(key, _)| format!("The run with the key {key} has timers, queue entries or other index rows that its record does not call for, or lacks some"));
    // What an unreadable run counts for cannot be known.
    let counters = balance.by_counter.into_iter().filter(|(_, by)| *by != 0 && !has_unreadable);
    // A snapshot's count stays too high after the removal of a run whose plan was unknown, which only keeps the snapshot.
    let counters = counters.filter(|((table, _), by)| *table != "snapshot_counts" || *by < 0);
    let counters =
        counters.map(|((table, key), by)| format!("The count of {key:?} in `{table}` is off by {by}"));
    verified.faults.extend(runs.chain(counters).take(MOST_FAULTS));
    Ok(verified)
}

/// Adds to `changes` every index row that the run with this `key` and `head` calls for. The outer error is the store's.
pub(crate) fn derive_index_rows(
    reader: &mut dyn fermata_store::Reader,
    caches: &Caches,
    key: RunKey,
    head: &[u8],
    changes: &mut Changes,
) -> fermata_store::Result<std::result::Result<(), fermata_core::Unreadable>> {
    Stored::lend(reader, |stored| {
        let mut run = caches.decode(key, head, stored)?;
        reads::load(&mut run, Extent::Headers, stored).and_then(|()| run.file_anew(changes, stored))
    })
}

impl Balance {
    fn add(&mut self, table: &'static fermata_store::Table, mut row: Vec<Cell>, sign: i64) {
        if let Some(run) = table.owner_of(&row) {
            let sum = self.by_run.entry(run).or_default();
            *sum = sum.wrapping_add(self.hasher.hash_one((table.name, row)).wrapping_mul(sign as u64));
        } else if table.is_of_counts()
            && let Some(Cell::Integer(size)) = row.pop()
        {
            *self.by_counter.entry((table.name, row)).or_default() += size * sign;
        }
    }
}
