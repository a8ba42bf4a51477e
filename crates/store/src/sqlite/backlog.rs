//! Changes to listings, made at once or put off.
//!
//! Runs that wake together are scattered over the listings, so filing each in its own commit writes several pages for
//! it. A large commit adds one row to the backlog instead. Filed later in bulk, the changes cancel out and share pages.

use std::cmp::Reverse;
use std::ops::Range;

use fermata_core::Seq;
use fermata_core::search::{ListingKey, Place, Relisting};
use fermata_time::Moment;

use super::read::Connected;
use crate::{Cell, Result};

/// A commit with no more changes than this files them itself, so a quiet store has no backlog.
const FEW: usize = 16;

/// How many are sorted together, at about 100 bytes each.
const MOST_SORTED: usize = 1 << 17;

pub(super) const PUT_LISTING: &str = "INSERT INTO listings VALUES (?1, ?2, ?3, ?4, ?5 - ?2, ?6 - ?2, ?7, ?8) ON CONFLICT DO UPDATE \
    SET updated_after = ?5 - ?2, due_after = ?6 - ?2, correlation = ?7, parent = ?8";

/// The oldest rows of the backlog, on their way into the listings.
#[derive(Default)]
pub(super) struct Filing {
    /// Filing is repeatable, so the rows stay until all of it is done.
    last_row: i64,
    /// One of the rows is damaged, so its changes are lost.
    has_lost_changes: bool,
    /// Each with its number in the backlog.
    unfiled: std::vec::IntoIter<(Relisting, usize)>,
}

/// Of the changes that are in the backlog.
pub(super) fn numbers(connected: &impl Connected) -> Result<Range<usize>> {
    let sql =
        "SELECT (SELECT min(first) FROM backlog), first + size FROM backlog ORDER BY first DESC LIMIT 1";
    Ok(connected.rows(sql, [], |row| Ok(row.get(0)?..row.get(1)?))?.pop().unwrap_or_default())
}

/// Gives the backlog's size.
pub(super) fn add(connected: &impl Connected, changes: &[Relisting], may_put_off: bool) -> Result<usize> {
    let numbers = numbers(connected)?;
    // None may overtake an earlier change to its listing.
    if changes.is_empty() || numbers.is_empty() && (changes.len() <= FEW || !may_put_off) {
        return file(connected, changes).map(|()| numbers.len());
    }
    let row = (numbers.end, changes.len(), Relisting::pack(changes));
    connected.execute("INSERT INTO backlog VALUES (?, ?, ?)", row).map(|()| numbers.len() + changes.len())
}

/// The last change to each listing in the whole backlog, in the order of their places.
pub(super) fn outcome(connected: &impl Connected) -> Result<Vec<Relisting>> {
    Ok(Filing::read(connected, usize::MAX)?.unfiled.map(|(change, _)| change).collect())
}

/// Whether a row of the listings has been changed by such an outcome.
pub(super) fn overrides(outcome: &[Relisting], row: &[Cell]) -> bool {
    let key = ListingKey { cohort: row[0].number(), started: Moment::from_epoch_ms(row[1].number()) };
    let place = Place { key, run: row[2].number(), seq: row[3].number() as Seq };
    outcome.binary_search_by_key(&place, |change| change.place).is_ok()
}

impl Filing {
    /// Gives what is left of it once the transaction is committed.
    pub fn file_some(self, connected: &impl Connected, most: usize) -> Result<Self> {
        let mut filing =
            if self.unfiled.len() == 0 { Self::read(connected, MOST_SORTED.max(most))? } else { self };
        file(connected, &filing.unfiled.by_ref().take(most).map(|(change, _)| change).collect::<Vec<_>>())?;
        if filing.unfiled.len() == 0 {
            if filing.has_lost_changes {
                tracing::error!(
                    "changes to the search index are damaged, so it is being rebuilt from the runs"
                );
                connected.execute("DELETE FROM listings", [])?;
                connected.execute("REPLACE INTO marks VALUES (?, '0', NULL)", [crate::REINDEX_MARK])?;
            }
            connected.execute("DELETE FROM backlog WHERE first <= ?", [filing.last_row])?;
            return Ok(Self::default());
        }
        Ok(filing)
    }

    /// The last change to each listing, in the order of their places.
    fn read(connected: &impl Connected, most: usize) -> Result<Self> {
        let sql = "SELECT first, size, body FROM backlog WHERE first < ? ORDER BY first";
        let numbers = numbers(connected)?;
        let rows = connected.rows(sql, [numbers.start + numbers.len().min(most)], |row| {
            <(i64, usize, Vec<u8>)>::try_from(row)
        })?;
        let mut changes = Vec::with_capacity(rows.iter().map(|(_, size, _)| size).sum());
        let last_row = rows.last().map_or(-1, |(first, ..)| *first);
        let mut has_lost_changes = false;
        for (first, _, body) in rows {
            match Relisting::unpack(&body) {
                Ok(unpacked) => changes.extend(unpacked.into_iter().zip(first as usize..)),
                Err(_) => has_lost_changes = true,
            }
        }
        changes.sort_unstable_by_key(|(change, number)| (change.place, Reverse(*number)));
        changes.dedup_by_key(|(change, _)| change.place);
        Ok(Self { last_row, has_lost_changes, unfiled: changes.into_iter() })
    }
}

fn file(connected: &impl Connected, changes: &[Relisting]) -> Result<()> {
    let sql = "DELETE FROM listings WHERE cohort = ? AND started = ? AND run = ? AND seq = ?";
    let mut remove = connected.connection().prepare_cached(sql)?;
    let mut put = connected.connection().prepare_cached(PUT_LISTING)?;
    for Relisting { place, listing } in changes {
        let (cohort, started, run, seq) =
            (place.key.cohort, place.key.started.epoch_ms(), place.run, place.seq);
        match listing {
            Some(it) => put.execute((
                cohort,
                started,
                run,
                seq,
                it.updated.epoch_ms(),
                it.due.map(Moment::epoch_ms),
                &it.correlation,
                &it.parent,
            ))?,
            None => remove.execute((cohort, started, run, seq))?,
        };
    }
    Ok(())
}
