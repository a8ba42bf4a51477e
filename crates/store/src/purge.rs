//! Finds and deletes the rows of a run whose record cannot say which they are. These statements scan whole tables.

use fermata_core::search::{ListingKey, Place, Relisting};
use fermata_core::{Changes, Forecast, Permit, RunId, RunKey, Seq, WaitKind};
use fermata_time::Moment;

use crate::questions::question;
use crate::tables::TABLES;
use crate::{Cell, Question, Reader, Result};

/// These are changed by the commit instead, which also updates their counts and notifies other nodes.
const COMMITTED_TABLES: [&str; 2] = ["listings", "permits"];

impl dyn Reader + '_ {
    /// The parent that the search index has for the run with this `key`.
    pub fn find_indexed_parent(&mut self, key: RunKey) -> Result<Option<RunId>> {
        let sql = "SELECT parent FROM fermata.listings WHERE parent IS NOT NULL AND run = $1 AND seq = 0";
        Ok(self.read_one(question!(sql, key), |row| RunId::parse(&row[0].text()))?.pop().flatten())
    }

    /// The id under which the search index lists children of the run with this `key`.
    pub fn find_indexed_id(&mut self, key: RunKey) -> Result<Option<RunId>> {
        let sql = "SELECT DISTINCT parent FROM fermata.listings WHERE parent IS NOT NULL AND seq = $1";
        let ids = self.read_one(question!(sql, 0), |row| RunId::parse(&row[0].text()))?;
        Ok(ids.into_iter().flatten().find(|id| id.key == key))
    }

    pub fn list_indexed_children(&mut self, parent: RunId) -> Result<Vec<RunKey>> {
        let sql = "SELECT run FROM fermata.listings WHERE cohort IN (SELECT id FROM fermata.cohorts) AND parent = $1 AND seq = 0";
        self.read_one(question!(sql, &*parent.to_string()), |row| row[0].number())
    }

    /// In a writer's transaction, deletes the run with this `key`, and adds the rest of its removal to `changes`.
    pub fn purge_run(&mut self, key: RunKey, changes: &mut Changes) -> Result<()> {
        let sql = "SELECT at, workflow, kind FROM fermata.timers WHERE run = $1 AND kind IS NOT NULL";
        for row in self.read_one(question!(sql, key), <[Cell]>::to_vec)? {
            subtract_waits(changes, &row, 1);
        }
        let sql = "SELECT cohort, started, run, seq FROM fermata.listings WHERE run = $1";
        let to_place = |row: &[Cell]| Place {
            key: ListingKey { cohort: row[0].number(), started: Moment::from_epoch_ms(row[1].number()) },
            run: row[2].number(),
            seq: row[3].number() as Seq,
        };
        for place in self.read_one(question!(sql, key), to_place)? {
            changes.cohorts.entry(place.key.cohort).or_default().size -= 1;
            changes.relisted.push(Relisting { place, listing: None });
        }
        let sql = "SELECT gate, run, seq FROM fermata.permits WHERE run = $1";
        let to_permit =
            |row: &[Cell]| Permit { gate: row[0].text(), run: row[1].number(), seq: row[2].number() as Seq };
        changes.permits_removed.extend(self.read_one(question!(sql, key), to_permit)?);
        changes.heads_removed.push(key);

        let tables = TABLES.iter().filter(|table| {
            table.columns.iter().any(|(name, _)| *name == "run") && !COMMITTED_TABLES.contains(&table.name)
        });
        let deletes =
            tables.map(|table| question!(format!("DELETE FROM fermata.{} WHERE run = $1", table.name), key));
        self.ask(deletes.chain([question!("DELETE FROM fermata.runs WHERE key = $1", key)]).collect())
            .map(drop)
    }

    /// Adds to `changes` the removal of the counted waits that were due by `now` and have no timer. The timer of a
    /// quarantined run's wait is replaced when it falls due, and the wait stays counted in case the run is repaired.
    pub fn uncount_lost_waits(&mut self, now: Moment, changes: &mut Changes) -> Result<()> {
        let slot_ms = Forecast::SLOT_MS;
        let sql = format!(
            "SELECT slot, workflow, kind, CAST(sum(size) AS bigint) FROM (
                 SELECT slot, workflow, kind, size FROM fermata.forecast WHERE slot > $1 AND slot < $2
                 UNION ALL SELECT at - (at % {slot_ms} + {slot_ms}) % {slot_ms}, workflow, kind, -1
                 FROM fermata.timers WHERE at < $2 AND kind IS NOT NULL
             ) counts GROUP BY slot, workflow, kind HAVING sum(size) > 0"
        );
        let question = question!(sql, Forecast::TOTAL, Forecast::slot_of(now) + slot_ms);
        for row in self.read_one(question, <[Cell]>::to_vec)? {
            subtract_waits(changes, &row, row[3].number());
        }
        Ok(())
    }
}

/// `row` begins with a time, a workflow and a kind.
fn subtract_waits(changes: &mut Changes, row: &[Cell], count: i64) {
    if let Some(kind) = WaitKind::ALL.into_iter().find(|kind| *kind as i64 == row[2].number()) {
        changes.forecast.count(&row[1].text(), (Moment::from_epoch_ms(row[0].number()), kind), -count);
    }
}
