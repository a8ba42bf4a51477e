//! The transaction that migrates a store from format 3 to format 4.
//!
//! It runs the database's own `format_4.sql`, then one [`MigrationStep`] that is the same for both databases, and
//! commits. A new store runs the SQL alone. A table that the SQL alters or creates is also listed in `tables.rs`.

use fermata_core::RunKey;
use fermata_time::Moment;

use crate::questions::question;
use crate::{Cell, Commit, Document, Edit, Kind, Mark, Question, Reader, Result};

const MARKS_PER_BATCH: i64 = 2_000;

/// Rewrites the data of a store whose tables have just been altered.
pub type MigrationStep<'a> = &'a dyn Fn(&mut dyn Migration) -> Result<()>;

/// The open transaction. No other process can write to the store until it ends.
pub trait Migration {
    /// Sees what the migration has written so far.
    fn reader(&mut self) -> &mut dyn Reader;

    /// Writes `commit` without ending the transaction. Its default `now` expires no marks or events.
    fn write(&mut self, commit: &Commit) -> Result<()>;

    /// Runs statements that are valid in both databases, with no timeout. They name tables as `fermata.<table>`.
    fn execute(&mut self, sql: &str) -> Result<()>;
}

impl dyn Migration + '_ {
    /// Replaces each document of this `kind` for which `rewrite` returns a new body.
    pub fn rewrite_documents(
        &mut self,
        kind: Kind,
        mut rewrite: impl FnMut(&Document) -> Option<String>,
    ) -> Result<()> {
        let documents = self.reader().documents(kind, None)?.into_iter();
        let edits =
            documents.filter_map(|old| Some(Edit::Put(kind, Document { body: rewrite(&old)?, ..old })));
        self.write(&Commit { documents: edits.collect(), ..Commit::default() })
    }

    /// Replaces each mark whose name begins with `prefix` by the marks that `rewrite` returns for it. `rewrite` is never
    /// called with its own output.
    pub fn rewrite_marks(
        &mut self,
        prefix: &str,
        mut rewrite: impl FnMut(&mut dyn Reader, Mark) -> Result<Vec<Mark>>,
    ) -> Result<()> {
        let condition = format!("name >= '{prefix}' AND name < '{prefix}{}'", char::MAX);
        self.execute(&format!(
            "CREATE TABLE fermata.old_marks AS SELECT * FROM fermata.marks WHERE {condition};
             CREATE INDEX old_marks_by_name ON fermata.old_marks (name);
             DELETE FROM fermata.marks WHERE {condition}"
        ))?;
        let sql = "SELECT name, value, coalesce(expires, 0), CAST(CAST(expires IS NULL AS integer) AS bigint) \
                   FROM fermata.old_marks WHERE name > $1 ORDER BY name LIMIT $2";
        let to_mark = |row: &[Cell]| Mark {
            name: row[0].text(),
            value: row[1].text(),
            expires: (row[3].number() == 0).then(|| Moment::from_epoch_ms(row[2].number())),
        };
        let mut last_name = String::new();
        loop {
            let old_marks = self.reader().read_one(question!(sql, &*last_name, MARKS_PER_BATCH), to_mark)?;
            let Some(last) = old_marks.last() else { break };
            last_name.clone_from(&last.name);
            // PostgreSQL rejects an upsert that names one row twice.
            let mut new_marks = std::collections::BTreeMap::new();
            for mark in old_marks {
                new_marks
                    .extend(rewrite(self.reader(), mark)?.into_iter().map(|new| (new.name.clone(), new)));
            }
            self.write(&Commit { marks: new_marks.into_values().collect(), ..Commit::default() })?;
        }
        self.execute("DROP TABLE fermata.old_marks")
    }
}

impl dyn Reader + '_ {
    /// The first `limit` keys of runs after the key `after`, in ascending order.
    pub fn list_run_keys(&mut self, after: RunKey, limit: usize) -> Result<Vec<RunKey>> {
        let sql = "SELECT key FROM fermata.runs WHERE key > $1 ORDER BY key LIMIT $2";
        self.read_one(question!(sql, after, limit as i64), |row| row[0].number())
    }

    /// The number of runs that are listed for search, which is cheaper to read than an exact count.
    pub fn estimate_run_count(&mut self) -> Result<u64> {
        Ok(self.cohorts(fermata_core::search::Subject::Runs)?.iter().map(|(_, _, size)| size).sum())
    }
}
