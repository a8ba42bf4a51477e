//! When the listings that large commits have put off are filed: soon, but after runs that are overdue, and at once for
//! a search.

use std::sync::Weak;
use std::time::{Duration, Instant};

use fermata_core::Changes;
use fermata_store::{Commit, Mark, REINDEX_MARK, Wants, Writer};

use crate::caches::Caches;
use crate::command::Reply;
use crate::{EngineError, Result};

/// In this time many changes cancel out, and a short burst is over.
const PATIENCE: Duration = Duration::from_secs(1);
const REST_AFTER_FAILURE: Duration = Duration::from_secs(10);

/// Beyond this it goes before overdue runs too, which bounds how long a search can be kept waiting.
const MOST_CHANGES: usize = 1 << 20;

/// Other requests wait for this many.
const CHANGES_AT_A_TIME: usize = 2_048;

const RUNS_PER_REINDEX: usize = 128;

pub(super) struct Filing {
    /// The engine has one reference, and each search that is under way another.
    searches: Weak<()>,
    waiting: Vec<Reply<()>>,
    size: usize,
    /// Since the last filing.
    added: usize,
    /// Absent while there is no backlog.
    due_at: Option<Instant>,
}

impl Filing {
    pub fn new(searches: Weak<()>) -> Self {
        Self { searches, waiting: Vec::new(), size: 0, added: 0, due_at: None }
    }

    /// So a search that has waited for the backlog finds no new one.
    pub fn may_put_off(&self) -> bool {
        self.searches.strong_count() <= 1
    }

    pub fn add_search(&mut self, reply: Reply<()>) {
        self.waiting.push(reply);
    }

    pub fn is_awaited(&self) -> bool {
        !self.waiting.is_empty()
    }

    pub fn is_due(&self, are_runs_overdue: bool) -> bool {
        let is_ripe = self.due_at.is_some_and(|due_at| due_at <= Instant::now());
        self.is_awaited() || (is_ripe && (!are_runs_overdue || self.size > MOST_CHANGES))
    }

    pub fn note(&mut self, size: usize) {
        (self.added, self.size) = (size.saturating_sub(self.size), size);
        self.due_at = (size > 0).then(|| self.due_at.unwrap_or_else(|| Instant::now() + PATIENCE));
    }

    pub fn file_some(&mut self, store: &mut dyn Writer, caches: &Caches) {
        // It has to gain on commits of any size.
        let filed = store
            .file_backlog(CHANGES_AT_A_TIME + 2 * self.added)
            .and_then(|()| reindex_some(store, caches))
            .and_then(|()| store.reader().backlog());
        match filed {
            Ok(size) => {
                self.note(size);
                if size == 0 {
                    self.answer(&Ok(()));
                }
            }
            Err(error) => {
                store.rollback();
                tracing::error!(%error, "cannot bring the search index up to date");
                self.due_at = Some(Instant::now() + REST_AFTER_FAILURE);
                self.answer(&Err(EngineError::from(error)));
            }
        }
    }

    fn answer(&mut self, result: &Result<()>) {
        self.waiting.drain(..).for_each(|reply| _ = reply.send(result.clone()));
    }
}

/// Indexes the next runs, if the search index is being rebuilt. Runs that change meanwhile are indexed by their commits.
fn reindex_some(store: &mut dyn Writer, caches: &Caches) -> fermata_store::Result<()> {
    let Some(last_key) = store.reader().mark(REINDEX_MARK)?.and_then(|key| key.parse().ok()) else {
        return Ok(());
    };
    store.begin(&Wants::default())?;
    let (keys, mut rows) = (store.reader().list_run_keys(last_key, RUNS_PER_REINDEX)?, Changes::default());
    for (key, head) in store.reader().heads(&keys)? {
        // A damaged run has no rows to derive.
        _ = crate::verify::derive_index_rows(store.reader(), caches, key, &head, &mut rows)?;
    }
    let value = keys.last().map(ToString::to_string).unwrap_or_default();
    let marks = vec![Mark { name: REINDEX_MARK.to_owned(), value, expires: None }];
    let runs = Changes { relisted: rows.relisted, ..Changes::default() };
    store.commit(&Commit { runs, marks, ..Commit::default() }).map(drop)
}
