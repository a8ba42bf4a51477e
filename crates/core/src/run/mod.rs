//! A run, and what can be read from it.

mod causality;
mod changes;
pub(crate) mod codec;
mod forecast;
mod heard;
mod history;
mod index;
mod load;
mod log;
mod masking;
mod message;
mod parts;
mod reader;
mod record;
mod references;
mod slots;
mod stop;
mod storage;
mod task;
mod wait;
mod watches;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fermata_time::Moment;

pub use self::changes::Changes;
pub use self::forecast::Forecast;
pub use self::history::Act;
pub use self::index::{Gate, Lane, OpenWait, Permit, Queue, QueueEntry, Timer};
pub use self::log::LogLine;
pub(crate) use self::masking::restore_masked_values;
pub use self::message::{Message, News, Order, Purpose};
pub use self::parts::{Archive, Digest, Part, PartId};
pub(crate) use self::reader::OutputSource;
pub use self::reader::{TaskOutput, TaskReader};
pub(crate) use self::record::{Admission, Flags, Lives, Record, Todo};
pub use self::record::{Origin, RunStatus};
pub(crate) use self::slots::{Slot, Slots, Stand, Standing, branch_id, owner};
pub use self::stop::Blocker;
pub(crate) use self::storage::{Held, Payload, Payloads};
pub(crate) use self::task::{Child, Looping, Phase, Retry};
pub use self::task::{Task, TaskStatus};
pub use self::wait::{EndedBy, Wait, WaitKind, WaitView};
pub(crate) use self::watches::Hearing;
pub use self::watches::{Keep, Watcher};
use crate::definition::NodeId;
use crate::{Json, Plan, RunId, Seq};

/// A run as far as it has been loaded. A short one is all here; a long one loads its parts as needed.
#[derive(Debug, Clone)]
pub struct Run {
    pub id: RunId,
    pub plan: Arc<Plan>,
    pub origin: Origin,
    pub(crate) record: Record,
    pub(crate) payloads: Payloads,
    pub(crate) tasks: BTreeMap<Seq, Held>,
    pub(crate) unsaved: Unsaved,
    /// The tasks that it has dropped since it was loaded.
    pub(crate) dropped: Vec<Task>,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Unsaved {
    pub is_new: bool,
    /// The plan for which the store counts it.
    pub stored_plan: Option<crate::PlanHash>,
    pub has_begun: bool,
    pub is_changed: bool,
    pub credits: u64,
    /// What dropping tasks and adding log lines has led to.
    pub changes: Option<Box<Changes>>,
    pub dropped_parts: BTreeSet<PartId>,
    pub heard: heard::HeardApart,
    /// Bytes loaded or made since the run was loaded.
    pub weight: usize,
    /// Set in a copy that is only for reading: see [`Run::mask`].
    pub mask: Option<masking::Mask>,
}

/// What takes a task or a payload into account expects the run to be whole: see [`Run::is_whole`].
impl Run {
    /// All that [`Self::state`] can be.
    pub const STATES: [&str; 7] =
        ["WAITING", "RUNNING", "PAUSED", "COMPLETED", "FAILED", "TIMED_OUT", "TERMINATED"];

    pub fn status(&self) -> RunStatus {
        self.record.status
    }

    /// `WAITING` if every open step is a wait of some kind, or is only held open by those. Otherwise the status.
    pub fn state(&self) -> &'static str {
        if self.status() == RunStatus::Running && !self.standing().stand.contains(Stand::BUSY) {
            return "WAITING";
        }
        self.status().name()
    }

    /// The earliest moment that an open wait has recorded, in it or in its sub-workflows.
    pub fn wake_at(&self) -> Option<Moment> {
        self.standing().wake_at
    }

    /// Rises with each restart or rerun, and when a sub-workflow that had ended goes on.
    pub fn life(&self) -> Option<u32> {
        self.record.lives.as_ref().map(|lives| lives.latest)
    }

    pub fn updated_at(&self) -> Moment {
        self.record.updated_at
    }

    pub fn ended_at(&self) -> Option<Moment> {
        self.status().is_terminal().then_some(self.record.updated_at)
    }

    pub fn retried_at(&self) -> Option<Moment> {
        self.record.retried_at
    }

    pub fn credits(&self) -> u64 {
        self.record.credits
    }

    pub fn reason(&self) -> Option<&str> {
        self.record.reason.as_deref()
    }

    pub fn input(&self) -> &Json {
        &self.payloads[Payload::Input]
    }

    pub fn output(&self) -> &Json {
        &self.payloads[Payload::Output]
    }

    pub fn variables(&self) -> &Json {
        &self.payloads[Payload::Variables]
    }

    /// The reference and the name of each task that failed, once the run has ended.
    pub fn failures(&self) -> &[(String, String)] {
        self.record.failures.as_deref().unwrap_or_default()
    }

    /// Whether users can see it: it is neither removed nor one of the engine's own errands.
    pub fn is_visible(&self) -> bool {
        !self.record.flags.contains(Flags::REMOVED) && !self.plan.is_errand
    }

    /// Whether the limit on its definition's open runs is keeping its first task back.
    pub fn is_held_back(&self) -> bool {
        self.record.admission.as_ref().is_some_and(|admission| !admission.is_granted)
    }

    /// Whether it is not in the store yet.
    pub fn is_new(&self) -> bool {
        self.unsaved.is_new
    }

    /// For an event's errand, how many waits the event has ended.
    pub fn woke(&self) -> u64 {
        self.record.woke.unwrap_or(0)
    }

    /// Every attempt, in the order they were made.
    pub fn tasks(&self) -> impl DoubleEndedIterator<Item = &Task> {
        self.tasks.values().map(|held| &*held.task)
    }

    pub fn task(&self, seq: Seq) -> Option<&Task> {
        self.tasks.get(&seq).map(|held| &*held.task)
    }

    pub fn dropped_tasks(&self) -> &[Task] {
        &self.dropped
    }

    pub fn open_seqs(&self) -> impl Iterator<Item = Seq> {
        self.open().map(|(_, slot)| slot.seq)
    }

    /// A task's position since the run was last started, from 1.
    pub fn position_of(&self, task: &Task) -> Seq {
        task.seq - self.record.restarted_after.unwrap_or(0)
    }

    /// What lets others tell a repeat of a task's request from a new one.
    pub(crate) fn request_id(&self, task: &Task) -> String {
        let request = task.get_request_identity();
        let id = self.task_id(request.seq);
        request.rerun_in.map_or_else(|| id.to_string(), |life| format!("{id}-rerun-{life}"))
    }

    /// Whether the flow has moved past a task.
    pub fn has_passed(&self, task: &Task) -> bool {
        let is_pending =
            self.status() == RunStatus::Paused && self.record.agenda.contains(&Todo::Conclude(task.seq));
        task.status.is_terminal() && !is_pending
    }

    pub(crate) fn slot(&self, node: NodeId) -> Slot {
        self.record.slots.get(node)
    }

    pub(crate) fn open(&self) -> impl Iterator<Item = (NodeId, Slot)> {
        self.record.slots.with(Stand::OPEN)
    }
}
