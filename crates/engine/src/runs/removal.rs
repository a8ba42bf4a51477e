//! Removing runs that are damaged or quarantined.

use fermata_core::{Error, RunId, RunKey};

use crate::command::{Change, Command, Hold};
use crate::stored::Stored;
use crate::{Engine, EngineError, Extent, Result, Until, reads};

/// A removal is refused while another node holds the run's parent or child, or another removal shares its transaction.
const MAX_ATTEMPTS: usize = 200;
const RETRY_DELAY: std::time::Duration = std::time::Duration::from_millis(20);

impl Engine {
    /// Removes a run for which an ordinary removal has failed with [`Error::Unreadable`].
    pub async fn remove_damaged_run(&self, id: RunId) -> Result<()> {
        // Its rows are found in the search index, which must be up to date.
        self.ask(Command::FileBacklog).await?;
        for _ in 0..MAX_ATTEMPTS {
            match self.change(Change::Purge(id), Hold { until: Until::Committed, wants_run: false }).await {
                Err(EngineError::Busy) => tokio::time::sleep(RETRY_DELAY).await,
                result => return result.map(drop),
            }
        }
        Err(EngineError::Busy)
    }

    /// For a run whose id is not known. Refuses one that is neither damaged nor quarantined.
    pub async fn remove_damaged_run_by_key(&self, key: RunKey) -> Result<()> {
        self.ask(Command::FileBacklog).await?;
        let is_quarantined = self.set_aside().await?.iter().any(|run| run.key == key);
        let id = self.read(move |reader, caches| {
            let not_found =
                || EngineError::from(Error::NotFound(format!("No damaged run has the key {key}")));
            let (_, head) = reader.heads(&[key])?.pop().ok_or_else(not_found)?;
            let loaded = Stored::lend(reader, |stored| {
                let mut run = caches.decode(key, &head, stored).ok()?;
                Some((run.id, is_quarantined || reads::load(&mut run, Extent::Headers, stored).is_err()))
            })?;
            match loaded {
                Some((id, is_damaged)) => is_damaged.then_some(id).ok_or_else(not_found),
                None => Ok(reader.find_indexed_id(key)?.unwrap_or(RunId::new(key, 0))),
            }
        });
        self.remove_damaged_run(id.await?).await
    }
}
