//! Which events a run's waits have had, so that no later wait takes one again.
//!
//! A loop may hear another key at each pass. So only the first few topics are in the head, and the rest are in parts,
//! whose ids are made from the topics.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use super::codec::{decode, encode};
use super::parts::{HEARD_PARTS, heard_parts};
use super::{Archive, Changes, Part, PartId, Run};
use crate::topic::Stretch;
use crate::{Topic, Unreadable};

const MOST_IN_HEAD: usize = 8;

pub(crate) type HeardApart = BTreeMap<PartId, Vec<Stretch>>;

impl Run {
    /// All that it has heard which overlaps the topic, and perhaps more.
    pub(crate) fn heard_of(
        &mut self,
        topic: &Topic,
        archive: &mut dyn Archive,
    ) -> Result<Vec<Stretch>, Unreadable> {
        let Some(hearing) = &self.record.hearing else { return Ok(Vec::new()) };
        let (name, own) = heard_parts(topic);
        let (keyless, mut heard) = (*name.start(), hearing.heard.clone());
        heard.extend(self.heard_apart(keyless..=keyless, archive)?.into_values().flatten());
        let broad = heard.clone();
        let keyed = if topic.key().is_some() { own..=own } else { keyless + 1..=*name.end() };
        for (id, part) in self.heard_apart(keyed, archive)? {
            // Or each wait with no key would read the part of every key that there has been.
            if id != keyless && part.iter().all(|narrow| broad.iter().any(|it| it.covers(narrow))) {
                self.unsaved.heard.insert(id, Vec::new());
            } else {
                heard.extend(part);
            }
        }
        Ok(heard)
    }

    pub(crate) fn hear(&mut self, new: Stretch, archive: &mut dyn Archive) -> Result<(), Unreadable> {
        let hearing = self.record.hearing.get_or_insert_default();
        if hearing.heard.len() < MOST_IN_HEAD || hearing.heard.iter().any(|it| it.begins_as(&new)) {
            new.add_to(&mut hearing.heard);
            return Ok(());
        }
        let (_, id) = heard_parts(&new.topic);
        let mut part = self.heard_apart(id..=id, archive)?.remove(&id).unwrap_or_default();
        new.add_to(&mut part);
        self.unsaved.heard.insert(id, part);
        self.record.hearing.get_or_insert_default().has_parts = Some(true);
        Ok(())
    }

    /// The migration can respell a stored event's key from `82.0` to `82`, and the run must not take that event again.
    pub(crate) fn respell_consumed_keys(&mut self, archive: &mut dyn Archive) -> Result<(), Unreadable> {
        let in_head = self.record.hearing.iter().flat_map(|hearing| hearing.heard.clone());
        let consumed: Vec<_> =
            in_head.chain(self.heard_apart(HEARD_PARTS, archive)?.into_values().flatten()).collect();
        for range in consumed {
            let integer = range.topic.key().and_then(|key| key.strip_suffix(".0"));
            if let Some(integer) = integer.filter(|integer| integer.parse::<i128>().is_ok()) {
                self.hear(
                    Stretch { topic: Topic::new(range.topic.name(), Some(integer)), ..range },
                    archive,
                )?;
            }
        }
        Ok(())
    }

    pub(crate) fn drop_heard(&mut self, archive: &mut dyn Archive) -> Result<(), Unreadable> {
        let parts = self.heard_apart(HEARD_PARTS, archive)?;
        self.unsaved.dropped_parts.extend(parts.into_keys());
        self.unsaved.heard.clear();
        Ok(())
    }

    pub(super) fn save_heard(&self, changes: &mut Changes) {
        for (&id, heard) in &self.unsaved.heard {
            if heard.is_empty() {
                changes.parts_removed.push((self.id.key, id));
            } else {
                changes.parts_written.push(Part { run: self.id.key, id, body: encode(heard, 64) });
            }
        }
    }

    pub(super) fn heard_apart(
        &self,
        ids: RangeInclusive<PartId>,
        archive: &mut dyn Archive,
    ) -> Result<HeardApart, Unreadable> {
        if self.record.hearing.as_ref().is_none_or(|hearing| hearing.has_parts.is_none()) {
            return Ok(HeardApart::new());
        }
        let stored = archive.parts(self.id.key, ids.clone())?;
        let unsaved = self.unsaved.heard.range(ids).map(|(id, heard)| Ok((*id, heard.clone())));
        stored.iter().map(|part| Ok((part.id, decode(&part.body)?))).chain(unsaved).collect()
    }
}
