//! What a node remembers between transactions, so that a step need not read or compile it.

use std::collections::BTreeSet;
use std::num::NonZeroUsize;
use std::sync::Arc;

use fermata_core::{Plan, PlanHash, Position, Queue, Run, RunKey, Secrets, Unreadable};
use fermata_store::Reader;
use fermata_time::Moment;
use lru::LruCache;
use parking_lot::Mutex;

use crate::catalog::{self, Catalog};
use crate::stored::{Recent, Stored};
use crate::{Poll, Result};

const MOST_POLLED_QUEUES: NonZeroUsize = NonZeroUsize::new(100_000).unwrap();
const MOST_PLANS: NonZeroUsize = NonZeroUsize::new(1024).unwrap();

pub(crate) struct Caches {
    catalog: Mutex<Option<Arc<Catalog>>>,
    /// Recently used plans, by hash. An entry does not imply that its snapshot is in the store.
    pub plans: Mutex<LruCache<PlanHash, Arc<Plan>>>,
    /// The latest poll of each queue, on any node.
    pub polls: Mutex<LruCache<Queue, Poll>>,
    pub recent: Mutex<Recent>,
    pub host: crate::Host,
    /// Of the latest event that this node has kept.
    pub last_position: Mutex<Position>,
    /// A number for this node, and the latest time at which it has started a run that has to do with events.
    pub listener_start: Mutex<(u64, Moment)>,
    /// The runs that could not be saved. They stay set aside until the server is restarted.
    pub unsavable: Mutex<BTreeSet<RunKey>>,
    pub broker_sync: crate::brokers::BrokerSync,
    /// Maximum number of concurrent calls on this node.
    pub max_calls: usize,
    secrets: Secrets,
    link_base: String,
}

impl Caches {
    pub fn new(secrets: Secrets, link_base: String, host: crate::Host) -> Self {
        let mut polls = LruCache::unbounded();
        polls.resize(MOST_POLLED_QUEUES);
        Self {
            catalog: Mutex::default(),
            plans: LruCache::new(MOST_PLANS).into(),
            polls: polls.into(),
            recent: Mutex::default(),
            host,
            last_position: Mutex::default(),
            unsavable: Mutex::default(),
            broker_sync: Default::default(),
            listener_start: Mutex::new((fastrand::u64(..), Moment::MIN)),
            max_calls: crate::actions::MAX_CALLS,
            secrets,
            link_base,
        }
    }

    pub fn current(&self, reader: &mut dyn Reader) -> Result<Arc<Catalog>> {
        let revision = reader.state()?.catalog_revision;
        self.catalog(reader, revision)
    }

    pub fn catalog(&self, reader: &mut dyn Reader, revision: i64) -> Result<Arc<Catalog>> {
        let known = match &*self.catalog.lock() {
            Some(catalog) if catalog.revision == revision => return Ok(Arc::clone(catalog)),
            other => other.as_ref().map(|catalog| catalog.revision),
        };
        if let Some(known) = known
            && let Some((way, edited)) = catalog::edited_between(known, revision, reader)?
        {
            let mut kept = self.catalog.lock();
            // Another thread may have brought it part of the way, or all of it.
            if let Some(earlier) = kept.take_if(|catalog| way.contains(&catalog.revision)) {
                return Ok(Arc::clone(kept.insert(earlier.revised(revision, edited)?)));
            }
        }
        let catalog = Arc::new(Catalog::read(revision, self.secrets.clone(), &self.link_base, reader)?);
        Ok(Arc::clone(self.catalog.lock().insert(catalog)))
    }

    pub fn decode(
        &self,
        key: RunKey,
        head: &[u8],
        source: &mut Stored<'_>,
    ) -> std::result::Result<Run, Unreadable> {
        if self.unsavable.lock().contains(&key) {
            return Err(Unreadable::after_panic());
        }
        Run::decode(key, head, |hash| {
            if let Some(plan) = self.plans.lock().get(&hash) {
                return Ok(Arc::clone(plan));
            }
            let snapshot = source.reader.snapshot(hash).map_err(|error| source.fail(error))?;
            let plan = Arc::new(Plan::from_snapshot(hash, &snapshot.unwrap_or_default())?);
            self.plans.lock().put(hash, Arc::clone(&plan));
            Ok(plan)
        })
    }
}
