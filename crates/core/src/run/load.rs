//! Loads a run's tasks and payloads from its parts, as they are needed.

use std::ops::RangeInclusive;

use super::{Archive, Part, Run, Task};
use super::{Held, Payload};
use crate::{Json, Seq, Unreadable};

/// Once a run weighs this many bytes, [`Run::load_headers`] leaves large payloads in the store.
const MAX_WHOLE_BYTES: usize = 4 << 20;

#[derive(Clone, Copy)]
enum Mode {
    /// With their payloads, until the run weighs more than this many bytes.
    Whole(usize),
    Headers,
}

impl Run {
    /// Whether every task and payload is in memory.
    pub fn is_whole(&self) -> bool {
        self.has_all_tasks()
            && self.payloads.0.iter().all(|held| !held.is_missing)
            && self.tasks().all(|task| !task.is_partial)
    }

    /// Roughly how many bytes have been loaded or made for this run.
    pub fn weight(&self) -> usize {
        self.unsaved.weight
    }

    pub fn load_payloads(&mut self, archive: &mut dyn Archive) -> Result<(), Unreadable> {
        Payload::ALL.into_iter().try_for_each(|payload| self.load_payload(payload, archive).map(drop))
    }

    pub fn load_open_tasks(&mut self, archive: &mut dyn Archive) -> Result<(), Unreadable> {
        // An open task is never partial.
        self.load_each_header(self.open_seqs().collect(), archive)
    }

    /// Loads these tasks whole, however large they are.
    pub fn load_tasks(
        &mut self,
        seqs: RangeInclusive<Seq>,
        archive: &mut dyn Archive,
    ) -> Result<(), Unreadable> {
        self.load_range(seqs, Mode::Whole(usize::MAX), archive)
    }

    /// Loads the whole run, but stops once it weighs more than `max_bytes`. Returns whether it is whole.
    pub fn load_whole_within(
        &mut self,
        max_bytes: usize,
        archive: &mut dyn Archive,
    ) -> Result<bool, Unreadable> {
        self.load_payloads(archive)?;
        self.load_range(1..=Seq::MAX, Mode::Whole(max_bytes), archive)?;
        Ok(self.is_whole())
    }

    /// Loads these tasks in bounded memory: past the first few MiB, an ended task with a large input or output is
    /// loaded without it, as [`Task::is_partial`]. A [`super::TaskReader`] reads those one at a time.
    pub fn load_headers(
        &mut self,
        seqs: RangeInclusive<Seq>,
        archive: &mut dyn Archive,
    ) -> Result<(), Unreadable> {
        self.load_range(seqs, Mode::Headers, archive)
    }

    /// [`Self::load_headers`] for all tasks.
    pub fn load_all_headers(&mut self, archive: &mut dyn Archive) -> Result<(), Unreadable> {
        self.load_headers(1..=Seq::MAX, archive)
    }

    /// [`Self::load_headers`] for these tasks, with one read for each range of neighbours.
    pub(crate) fn load_each_header(
        &mut self,
        mut seqs: Vec<Seq>,
        archive: &mut dyn Archive,
    ) -> Result<(), Unreadable> {
        seqs.sort_unstable();
        seqs.chunk_by(|a, b| b - a <= 2)
            .try_for_each(|near| self.load_headers(near[0]..=near[near.len() - 1], archive))
    }

    fn load_range(
        &mut self,
        seqs: RangeInclusive<Seq>,
        mode: Mode,
        archive: &mut dyn Archive,
    ) -> Result<(), Unreadable> {
        let allows_partial = matches!(mode, Mode::Headers);
        let (mut next, last) = (*seqs.start().max(&1), *seqs.end().min(&self.record.last_seq));
        let is_loaded =
            |run: &Self, seq| run.task(seq).is_some_and(|task| allows_partial || !task.is_partial);
        let mut has_more = next <= last
            && if self.has_all_tasks() {
                !allows_partial && self.tasks.range(next..=last).any(|(_, held)| held.task.is_partial)
            } else {
                !(next..=last).all(|seq| is_loaded(self, seq))
            };
        while has_more {
            let parts;
            (parts, has_more) = archive.read_page(self.id.key, next.into()..=last.into())?;
            for part in parts {
                if matches!(mode, Mode::Whole(max_bytes) if self.weight() > max_bytes) {
                    return Ok(());
                }
                let seq = part.id as Seq;
                next = seq + 1;
                if !is_loaded(self, seq) && !self.unsaved.dropped_parts.contains(&part.id) {
                    let held =
                        self.read_part(&part, allows_partial && self.weight() > MAX_WHOLE_BYTES, archive)?;
                    // What was read and left out has taken the writer's time all the same.
                    self.unsaved.weight += held.task.size().max(part.body.len());
                    self.tasks.insert(seq, held);
                }
            }
        }
        Ok(())
    }

    /// Decodes a task, masked if the run is.
    pub(super) fn read_part(
        &self,
        part: &Part,
        as_header: bool,
        archive: &mut dyn Archive,
    ) -> Result<Held, Unreadable> {
        let mut held = Held::read(part, as_header, archive)?;
        self.unsaved.mask.iter().for_each(|mask| mask.apply_to_task(&mut held.task));
        Ok(held)
    }

    /// Loads a task that must exist.
    pub(crate) fn load_task(&mut self, seq: Seq, archive: &mut dyn Archive) -> Result<&Task, Unreadable> {
        self.load_tasks(seq..=seq, archive)?;
        self.task(seq).ok_or_else(|| missing_task(seq))
    }

    /// [`Self::load_headers`] for a task that must exist.
    pub(crate) fn load_header(&mut self, seq: Seq, archive: &mut dyn Archive) -> Result<&Task, Unreadable> {
        self.load_headers(seq..=seq, archive)?;
        self.task(seq).ok_or_else(|| missing_task(seq))
    }

    pub(crate) fn load_payload(
        &mut self,
        payload: Payload,
        archive: &mut dyn Archive,
    ) -> Result<Json, Unreadable> {
        let held = &mut self.payloads.0[payload as usize];
        if let Some(digest) = held.digest.filter(|_| held.is_missing) {
            let json = archive.json(self.id.key, payload.part(), digest)?;
            held.json = self.unsaved.mask.iter().fold(json, |json, mask| mask.apply(&json));
            held.is_missing = false;
            self.unsaved.weight += held.json.size();
        }
        Ok(held.json.clone())
    }

    /// A payload, unless it is in a part that has not been loaded.
    pub(crate) fn loaded(&self, payload: Payload) -> Option<&Json> {
        Some(&self.payloads.0[payload as usize]).filter(|held| !held.is_missing).map(|held| &held.json)
    }

    pub(super) fn has_all_tasks(&self) -> bool {
        self.tasks.len() == self.record.tasks_kept as usize
    }
}

pub(super) fn missing_task(seq: Seq) -> Unreadable {
    Unreadable(format!("its task number {seq} is missing"))
}
