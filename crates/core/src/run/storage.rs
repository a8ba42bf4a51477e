//! The stored form of a run: a small head, and parts for whatever would make the head grow.
//!
//! A step rewrites the head and only the parts that it changed.

use std::ops::Index;
use std::sync::Arc;

use minicbor::bytes::ByteArray;

use super::codec::{decode, encode};
use super::parts::{HEARD_PARTS, Kept, input_part, log_parts};
use super::{Archive, Changes, Digest, Flags, Origin, Part, PartId, Record, Run, Task, Unsaved};
use crate::{Json, Plan, PlanHash, RunId, RunKey, Seq, Unreadable};

/// A payload above this gets a part of its own. With the next, it keeps a usual head within a page.
const INLINE_PAYLOAD_BYTES: usize = 1024;
const INLINE_TASKS_BYTES: usize = 2048;

/// A task's input above this has a part of its own, so that a loop does not rewrite its list at each pass.
const LARGE_INPUT_BYTES: usize = 16 << 10;

/// A task in memory.
#[derive(Debug, Clone)]
pub(crate) struct Held {
    /// Boxed, since it is large and a map moves its values about.
    pub task: Box<Task>,
    pub is_changed: bool,
    pub is_part: bool,
    /// What is in its input's part, if there is one.
    input_apart: Option<(Digest, Json)>,
    /// Its derived output, once [`Run::load_with_output`] has built that.
    pub(super) derived_output: Option<Json>,
}

impl Held {
    pub fn new(task: Box<Task>, is_changed: bool) -> Self {
        Self { task, is_changed, is_part: false, input_apart: None, derived_output: None }
    }

    /// With `as_header`, an ended task is read without a large input or output.
    pub fn read(part: &Part, as_header: bool, archive: &mut dyn Archive) -> Result<Self, Unreadable> {
        let (mut task, digest): (Box<Task>, Option<Digest>) = decode(&part.body)?;
        if as_header && task.status.is_terminal() {
            task.is_partial = digest.is_some();
            for payload in [&mut task.input, &mut task.output] {
                if payload.size() > INLINE_PAYLOAD_BYTES {
                    (*payload, task.is_partial) = (Json::default(), true);
                }
            }
        } else if let Some(digest) = digest {
            task.input = archive.json(part.run, input_part(task.seq), digest)?;
        }
        let input_apart = digest.map(|digest| (digest, task.input.clone()));
        Ok(Self { input_apart, is_part: true, ..Self::new(task, false) })
    }

    fn write(&mut self, run: RunKey, changes: &mut Changes) {
        let (id, input) = (input_part(self.task.seq), self.task.input.clone());
        if input.size() <= LARGE_INPUT_BYTES {
            changes.parts_removed.extend(self.input_apart.take().map(|_| (run, id)));
        } else if self.input_apart.as_ref().is_none_or(|(_, stored)| !stored.is_clone_of(&input)) {
            let (part, digest) = Part::of_json(run, id, &input);
            changes.parts_written.push(part);
            self.input_apart = Some((digest, input.clone()));
        }
        let digest = self.input_apart.as_ref().map(|(digest, _)| *digest);
        if digest.is_some() {
            self.task.input = Json::default();
        }
        let body = encode(&(&self.task, digest), self.task.size());
        changes.parts_written.push(Part { run, id: self.task.seq.into(), body });
        self.task.input = input;
    }
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum Payload {
    Input,
    Variables,
    Output,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Payloads(pub(super) [HeldPayload; 3]);

#[derive(Debug, Clone, Default)]
pub(super) struct HeldPayload {
    pub json: Json,
    pub is_missing: bool,
    is_changed: bool,
    /// Of what is in its part, if it has one.
    pub digest: Option<Digest>,
}

impl Payload {
    pub(super) const ALL: [Self; 3] = [Self::Input, Self::Variables, Self::Output];

    pub(super) fn part(self) -> PartId {
        -1 - self as PartId
    }
}

impl Index<Payload> for Payloads {
    type Output = Json;

    fn index(&self, payload: Payload) -> &Json {
        let held = &self.0[payload as usize];
        assert!(!held.is_missing, "{payload:?} was read before it was loaded");
        &held.json
    }
}

/// Salt, snapshot, origin, record, each payload or else its digest, and the tasks that are not parts.
type Head<O, R, T> = (u64, ByteArray<16>, O, R, [Kept; 3], Vec<T>);

impl Run {
    pub fn decode(
        key: RunKey,
        head: &[u8],
        plan_of: impl FnOnce(PlanHash) -> Result<Arc<Plan>, Unreadable>,
    ) -> Result<Self, Unreadable> {
        let (salt, hash, origin, record, payloads, tasks) = decode::<Head<Origin, Record, Box<Task>>>(head)?;
        let payload = |stored| match stored {
            Kept::Inline(json) => HeldPayload { json, ..HeldPayload::default() },
            Kept::Apart(digest) => {
                HeldPayload { digest: Some(digest), is_missing: true, ..HeldPayload::default() }
            }
        };
        Ok(Self {
            id: RunId::new(key, salt),
            plan: plan_of(hash.into())?,
            origin,
            record,
            payloads: Payloads(payloads.map(payload)),
            tasks: tasks.into_iter().map(|task| (task.seq, Held::new(task, false))).collect(),
            unsaved: Unsaved {
                weight: head.len().max(INLINE_PAYLOAD_BYTES),
                stored_plan: Some(hash.into()),
                ..Unsaved::default()
            },
            dropped: Vec::new(),
        })
    }

    /// Returns `None` if `head` is damaged. It needs no snapshot, which may be what is damaged.
    pub fn read_plan_hash(head: &[u8]) -> Option<PlanHash> {
        decode::<Head<Origin, Record, Box<Task>>>(head).ok().map(|(_, hash, ..)| hash.into())
    }

    /// Adds to `changes` what has changed since the run was loaded, and gives the credits that cost.
    pub fn save(&mut self, changes: &mut Changes) -> u64 {
        if !self.unsaved.is_changed {
            return 0;
        }
        assert!(self.unsaved.mask.is_none(), "a masked copy of run {} was saved", self.id);
        let run = self.id.key;
        if let Some(earlier) = self.unsaved.changes.take() {
            changes.absorb(*earlier);
        }
        changes.parts_removed.extend(self.unsaved.dropped_parts.iter().map(|id| (run, *id)));
        self.reindex(changes);
        if self.record.flags.contains(Flags::REMOVED) && self.record.outbox.is_empty() {
            return self.save_as_removed(changes);
        }
        self.save_heard(changes);
        self.move_tasks_out();
        for held in self.tasks.values_mut() {
            if std::mem::take(&mut held.is_changed) && held.is_part {
                held.write(run, changes);
            }
        }
        for (payload, held) in Payload::ALL.into_iter().zip(&mut self.payloads.0) {
            if std::mem::take(&mut held.is_changed)
                && (held.digest.is_some() || held.json.size() > INLINE_PAYLOAD_BYTES)
            {
                let (part, digest) = Part::of_json(run, payload.part(), &held.json);
                changes.parts_written.push(part);
                held.digest = Some(digest);
            }
        }
        let head: Head<&Origin, &Record, &Task> = (
            self.id.salt(),
            self.plan.hash.into(),
            &self.origin,
            &self.record,
            self.payloads
                .0
                .each_ref()
                .map(|held| held.digest.map_or_else(|| Kept::Inline(held.json.clone()), Kept::Apart)),
            self.tasks.values().filter(|held| !held.is_part).map(|held| &*held.task).collect(),
        );
        let head = encode(&head, 768);
        let unsaved = std::mem::take(&mut self.unsaved);
        changes.recount_plan(unsaved.stored_plan, Some(&self.plan));
        self.unsaved.stored_plan = Some(self.plan.hash);
        if unsaved.is_new { &mut changes.new_heads } else { &mut changes.changed_heads }.push((run, head));
        unsaved.credits
    }

    /// Adds to `changes` every index row that a run with all its task headers calls for, whatever it has noted as filed.
    pub fn file_anew(mut self, changes: &mut Changes, archive: &mut dyn Archive) -> Result<(), Unreadable> {
        if !self.has_all_tasks() {
            return Err(Unreadable("some of its tasks are missing".to_owned()));
        }
        self.tasks()
            .filter(|task| task.log_lines.is_some())
            .try_for_each(|task| self.read_log(task, archive).map(drop))?;
        self.with_reader(archive, |reader| {
            self.tasks().try_for_each(|task| reader.read_task(task).map(drop))
        })?;
        self.heard_apart(HEARD_PARTS, archive)?;
        (self.record.filed_timer, self.record.filed_listing, self.record.filed_permit) = (None, None, None);
        self.record.hearing.iter_mut().for_each(|hearing| hearing.unfile());
        self.tasks
            .values_mut()
            .for_each(|held| (held.task.filed, held.is_changed) = (Default::default(), true));
        self.reindex(changes);
        changes.recount_plan(None, Some(&self.plan));
        Ok(())
    }

    fn save_as_removed(&mut self, changes: &mut Changes) -> u64 {
        let unsaved = std::mem::take(&mut self.unsaved);
        changes.recount_plan(unsaved.stored_plan, None);
        if !unsaved.is_new {
            changes.heads_removed.push(self.id.key);
            let in_parts = Payload::ALL
                .into_iter()
                .filter(|payload| self.payloads.0[*payload as usize].digest.is_some());
            changes.parts_removed.extend(in_parts.map(|payload| (self.id.key, payload.part())));
        }
        unsaved.credits
    }

    /// Once the head's tasks outgrow their room, only a few open ones stay, since those change next.
    fn move_tasks_out(&mut self) {
        let inline_bytes: usize =
            self.tasks.values().filter(|held| !held.is_part).map(|held| held.task.size()).sum();
        if inline_bytes <= INLINE_TASKS_BYTES {
            return;
        }
        let mut room = INLINE_TASKS_BYTES / 2;
        for held in self.tasks.values_mut().filter(|held| !held.is_part) {
            match room.checked_sub(held.task.size()).filter(|_| !held.task.status.is_terminal()) {
                Some(left) => room = left,
                None => (held.is_part, held.is_changed) = (true, true),
            }
        }
    }

    pub(crate) fn set_payload(&mut self, payload: Payload, json: Json) {
        self.unsaved.weight += json.size();
        let held = &mut self.payloads.0[payload as usize];
        *held = HeldPayload { json, is_missing: false, is_changed: true, digest: held.digest };
    }

    /// Forgets a task that is loaded.
    pub(crate) fn drop_task(&mut self, seq: Seq) {
        let Some(Held { task, is_part, input_apart, .. }) = self.tasks.remove(&seq) else { return };
        let mut changes = self.unsaved.changes.take().unwrap_or_default();
        self.refile_task(&task, false, &mut changes);
        let log = log_parts(seq, task.log_lines.unwrap_or(0));
        changes.parts_written.retain(|part| !log.contains(&part.id));
        self.unsaved.changes = Some(changes);
        self.unsaved.dropped_parts.extend(
            is_part
                .then_some(seq as PartId)
                .into_iter()
                .chain(input_apart.map(|_| input_part(seq)))
                .chain(log),
        );
        if self.slot(task.node).seq == seq {
            self.record.slots.set(task.node, super::Slot::default());
        }
        self.record.tasks_kept -= 1;
        self.dropped.push(*task);
    }
}
