//! The store as the core reads it.

use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use fermata_core::{Archive, Digest, Json, Part, PartId, RunKey, Unreadable};
use fermata_store::{Reader, StoreError};
use lru::LruCache;
use parking_lot::Mutex;

/// Less than this is read again about as quickly as it is found.
const LEAST_RECENT_BYTES: usize = 16 << 10;
/// Room for a run's input and a loop's list, both at the limit.
const MOST_RECENT_BYTES: usize = 2 * fermata_core::limits::PAYLOAD_BYTES;
const RECENT_FOR: Duration = Duration::from_secs(1);

/// A page of parts ends at either of these.
const MAX_PAGE_PARTS: usize = 2048;
const MAX_PAGE_BYTES: usize = 2 << 20;

/// Lends a reader to the core, and tells a store that failed from a run that is damaged.
pub(crate) struct Stored<'a> {
    pub reader: &'a mut dyn Reader,
    /// Only for the writer's steps.
    pub recent: Option<&'a Mutex<Recent>>,
    failure: Option<StoreError>,
}

impl<'a> Stored<'a> {
    /// The outer error is the store's.
    pub fn lend<T>(reader: &'a mut dyn Reader, act: impl FnOnce(&mut Self) -> T) -> Result<T, StoreError> {
        let mut stored = Self { reader, recent: None, failure: None };
        let result = act(&mut stored);
        stored.failure.map_or(Ok(result), Err)
    }

    pub fn fail(&mut self, error: StoreError) -> Unreadable {
        Unreadable(self.failure.insert(error).to_string())
    }
}

impl Archive for Stored<'_> {
    fn parts(&mut self, run: RunKey, ids: RangeInclusive<PartId>) -> Result<Vec<Part>, Unreadable> {
        self.reader.parts(run, ids).map_err(|error| self.fail(error))
    }

    fn read_page(
        &mut self,
        run: RunKey,
        ids: RangeInclusive<PartId>,
    ) -> Result<(Vec<Part>, bool), Unreadable> {
        // A step mostly reads one task, which needs no paging.
        if ids.start() == ids.end() {
            return Ok((self.parts(run, ids)?, false));
        }
        let parts = self.reader.read_first_parts(run, ids, MAX_PAGE_PARTS, MAX_PAGE_BYTES);
        let parts = parts.map_err(|error| self.fail(error))?;
        let total_bytes: usize = parts.iter().map(|part| part.body.len()).sum();
        let has_more = parts.len() == MAX_PAGE_PARTS || total_bytes >= MAX_PAGE_BYTES;
        Ok((parts, has_more))
    }

    fn json(&mut self, run: RunKey, id: PartId, digest: Digest) -> Result<Json, Unreadable> {
        if let Some(json) = self.recent.and_then(|recent| recent.lock().get(&digest)) {
            return Ok(json);
        }
        let json = Part::read_json(self.parts(run, id..=id)?.pop())?;
        self.recent.inspect(|recent| recent.lock().add(digest, &json));
        Ok(json)
    }
}

/// Large JSON that steps have just read, and perhaps parsed. A loop over a long list would do both again at each pass.
pub(crate) struct Recent {
    by_digest: LruCache<Digest, (Json, Instant)>,
    bytes: usize,
}

impl Default for Recent {
    fn default() -> Self {
        Self { by_digest: LruCache::unbounded(), bytes: 0 }
    }
}

impl Recent {
    fn get(&mut self, digest: &Digest) -> Option<Json> {
        let (json, used) = self.by_digest.get_mut(digest)?;
        *used = Instant::now();
        Some(json.clone())
    }

    fn add(&mut self, digest: Digest, json: &Json) {
        if json.size() > LEAST_RECENT_BYTES
            && self.by_digest.put(digest, (json.clone(), Instant::now())).is_none()
        {
            self.bytes += json.size();
            self.sweep();
        }
    }

    pub fn sweep(&mut self) {
        while let Some((_, (json, used))) = self.by_digest.peek_lru()
            && (self.bytes > MOST_RECENT_BYTES || used.elapsed() > RECENT_FOR)
        {
            self.bytes -= json.size();
            self.by_digest.pop_lru();
        }
    }
}
