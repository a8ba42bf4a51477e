//! Loads the runs and tasks that a search or a list of waits has found.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fermata_core::search::Item;
use fermata_core::{Error, Run, RunKey, Seq, Unreadable};
use fermata_store::Reader;
use futures_util::stream::{self, BoxStream, StreamExt, TryStreamExt};

use crate::caches::Caches;
use crate::stored::Stored;
use crate::{Engine, Extent, Result, reads};

pub struct Found {
    pub run: Arc<Run>,
    /// 0 unless the search was for tasks.
    pub seq: Seq,
}

impl Found {
    pub fn item(&self) -> Item<'_> {
        Item { run: &self.run, task: self.run.task(self.seq) }
    }
}

const MOST_PAGE_BYTES: usize = 256 << 20;

/// A streamed page is loaded in batches, each of which ends with the result that takes it past this many bytes.
pub(crate) const BATCH_BYTES: usize = 16 << 20;

/// Maximum number of results in each batch after the first.
const MAX_BATCH_RESULTS: usize = 256;

pub(crate) fn load_page(
    reader: &mut dyn Reader,
    caches: &Caches,
    page: &[(RunKey, Seq)],
    extent: Extent,
) -> Result<Vec<Found>> {
    match load_prefix(reader, caches, page, extent, MOST_PAGE_BYTES)? {
        (results, count) if count == page.len() => Ok(results),
        _ => Err(Error::TooLarge(format!(
            "The results hold more than {} MiB; ask for fewer",
            MOST_PAGE_BYTES >> 20
        ))
        .into()),
    }
}

/// Loads the entries of `page` in order until they exceed `max_bytes`. Returns the results and how many entries
/// they cover, which is more if some runs are gone or damaged.
pub(crate) fn load_prefix(
    reader: &mut dyn Reader,
    caches: &Caches,
    page: &[(RunKey, Seq)],
    extent: Extent,
    max_bytes: usize,
) -> Result<(Vec<Found>, usize)> {
    // A page may have many tasks of one wide run, whose head is large, so each run is decoded once.
    let keys: BTreeSet<RunKey> = page.iter().map(|(key, _)| *key).collect();
    let mut heads: BTreeMap<_, _> = reader.heads(&Vec::from_iter(keys))?.into_iter().collect();
    let (mut runs, mut byte_count, mut entry_count) = (BTreeMap::<RunKey, Run>::new(), 0, 0);
    for &(key, seq) in page {
        if byte_count > max_bytes {
            break;
        }
        entry_count += 1;
        let extent = if seq > 0 { Extent::Task(seq) } else { extent };
        let previous_weight = runs.get(&key).map_or(0, Run::weight);
        let run = match (heads.remove(&key), runs.remove(&key)) {
            (Some(head), _) => open(reader, caches, key, &head, [extent].into_iter())?,
            (None, Some(mut run)) => {
                let loaded = Stored::lend(reader, |stored| reads::load(&mut run, extent, stored))?;
                skip_if_damaged(key, loaded.map(|()| run))
            }
            (None, None) => None,
        };
        if let Some(run) = run {
            byte_count += run.weight().saturating_sub(previous_weight);
            runs.insert(key, run);
        }
    }
    let runs: BTreeMap<_, _> = runs.into_iter().map(|(key, run)| (key, Arc::new(run))).collect();
    let to_found = |(key, seq): &(RunKey, Seq)| Some(Found { run: Arc::clone(runs.get(key)?), seq: *seq });
    Ok((page[..entry_count].iter().filter_map(to_found).collect(), entry_count))
}

impl Engine {
    /// Loads the entries of `page` as the stream is polled, with one read for each batch.
    pub(crate) fn stream_found(
        &self,
        page: Vec<(RunKey, Seq)>,
        extent: Extent,
    ) -> BoxStream<'static, Result<Found>> {
        let batches = stream::try_unfold((self.clone(), page), move |(engine, mut page)| async move {
            if page.is_empty() {
                return Result::Ok(None);
            }
            let entries = page[..page.len().min(MAX_BATCH_RESULTS)].to_vec();
            let (mut results, entry_count) = engine
                .read(move |reader, caches| load_prefix(reader, caches, &entries, extent, BATCH_BYTES))
                .await?;
            // A restart can have removed a task since it was found.
            results.retain(|found| found.seq == 0 || found.item().task.is_some());
            page.drain(..entry_count);
            Ok(Some((stream::iter(results).map(Ok), (engine, page))))
        });
        batches.try_flatten().boxed()
    }
}

/// A damaged run is left out, so that it does not hide all the others.
pub(crate) fn open(
    reader: &mut dyn Reader,
    caches: &Caches,
    key: RunKey,
    head: &[u8],
    extents: impl Iterator<Item = Extent>,
) -> Result<Option<Run>> {
    open_within(reader, caches, key, head, extents, usize::MAX)
}

/// As [`open`], but takes no more of `extents` once the run weighs more than `max_bytes`.
pub(crate) fn open_within(
    reader: &mut dyn Reader,
    caches: &Caches,
    key: RunKey,
    head: &[u8],
    extents: impl Iterator<Item = Extent>,
    max_bytes: usize,
) -> Result<Option<Run>> {
    let run = Stored::lend(reader, |stored| {
        let mut run = caches.decode(key, head, stored)?;
        run.mask();
        for extent in extents {
            reads::load(&mut run, extent, stored)?;
            if run.weight() > max_bytes {
                break;
            }
        }
        Ok(run)
    });
    Ok(skip_if_damaged(key, run?))
}

fn skip_if_damaged(key: RunKey, run: std::result::Result<Run, Unreadable>) -> Option<Run> {
    run.inspect_err(|cause| tracing::error!(key, %cause, "a run cannot be read")).ok()
}
