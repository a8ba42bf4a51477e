//! Removes runs that ended long enough ago.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use fermata_core::search::{Query, Subject};
use fermata_core::{Error, Input, Run};
use fermata_time::Moment;
use futures_util::future::try_join_all;

use crate::command::{Change, Command, Hold};
use crate::{Engine, EngineError, Found, Result, Until};

/// Few enough to leave most of a transaction to requests.
const RUNS_AT_A_TIME: usize = 128;

/// Sub-workflows that stay with their parents are looked at again only after this long for each, which is about a
/// hundred times what that takes.
const REST_PER_RUN_KEPT: Duration = Duration::from_millis(5);

#[derive(Default)]
struct Swept {
    removed: usize,
    kept: u32,
}

impl Engine {
    /// Goes on until the engine stops. Any number of nodes may do it at once.
    pub async fn retain_for(self, retention: Duration) {
        let shortest = Duration::from_secs(1);
        let pause =
            if self.is_clock_virtual() { shortest } else { (retention / 10).clamp(shortest, shortest * 60) };
        let (mut swept_up_to, mut next_full_sweep) = (Moment::MIN, Instant::now());
        loop {
            let from = if Instant::now() < next_full_sweep { swept_up_to } else { Moment::MIN };
            match self.remove_expired(from, retention).await {
                Ok((before, Swept { removed, kept })) => {
                    swept_up_to = before;
                    if from == Moment::MIN {
                        next_full_sweep = Instant::now() + REST_PER_RUN_KEPT * kept;
                    }
                    if removed > 0 {
                        tracing::info!(removed, "removed runs that are past their retention");
                    }
                }
                Err(EngineError::Stopping) => return,
                Err(error) => tracing::warn!(%error, "cannot remove old runs for now"),
            }
            tokio::time::sleep(pause).await;
        }
    }

    /// Removes the runs that are past `retention` now, and returns their number.
    pub async fn remove_expired_runs(&self, retention: Duration) -> Result<usize> {
        Ok(self.remove_expired(Moment::MIN, retention).await?.1.removed)
    }

    /// Of the runs that ended at `start` or later. Also gives the moment that it got to.
    async fn remove_expired(&self, start: Moment, retention: Duration) -> Result<(Moment, Swept)> {
        let (before, mut swept) = (self.now().await?.saturating_sub(retention), Swept::default());
        // A clock that is wrong for a moment must not delete history.
        if !self.shared.clock.is_steady() {
            return Ok((start, swept));
        }
        for (subject, field) in [(Subject::Runs, "endTime"), (Subject::Firings, "executionTime")] {
            // The runs that stay are passed over by time and, within one millisecond, by count.
            let (mut from, mut kept) = (start, 0);
            loop {
                let conditions =
                    format!("{field} >= {} AND {field} < {}", from.epoch_ms(), before.epoch_ms());
                let page = self
                    .first_matches(Query::parse(subject, &conditions, "", field)?, kept, RUNS_AT_A_TIME)
                    .await?;
                let Some(last) = page.last().map(|found| found.run.updated_at()) else { break };
                let gone = self.expire_all(&page, before).await?;
                let staying = page
                    .iter()
                    .zip(&gone)
                    .filter(|(found, is_gone)| !**is_gone && found.run.updated_at() == last)
                    .count();
                (kept, from) = (staying + if last == from { kept } else { 0 }, last);
                let removed = gone.iter().filter(|is_gone| **is_gone).count();
                swept.removed += removed;
                swept.kept += (gone.len() - removed) as u32;
            }
        }
        Ok((before, swept))
    }

    /// A sub-workflow stays for as long as its parent does, since an operator may yet retry it.
    async fn expire_all(&self, page: &[Found], before: Moment) -> Result<Vec<bool>> {
        let parent_of = |run: &Run| Some(run.origin.parent?.run.key);
        let parents: BTreeSet<_> = page.iter().filter_map(|found| parent_of(&found.run)).collect();
        let heads = self.read(move |reader, _| Ok(reader.heads(&Vec::from_iter(parents))?)).await?;
        let expire = async |Found { run, .. }: &Found| {
            if heads.iter().any(|(key, _)| parent_of(run) == Some(*key)) {
                return Ok(false);
            }
            let hold = Hold { until: Until::Committed, wants_run: false };
            match self
                .ask(|reply| Command::Change(Change::Apply(run.id, Input::Expire(before)), hold, reply))
                .await
            {
                Err(EngineError::Core(refusal)) => Ok(matches!(refusal, Error::NotFound(_))),
                result => result.map(|_| true),
            }
        };
        try_join_all(page.iter().map(expire)).await
    }
}
