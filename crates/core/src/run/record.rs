//! What the head of a run records: how it began, and where it stands.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use fermata_time::{Anchor, Date, Moment, Zone};
use minicbor::{Decode, Encode};
use serde::Serialize;

use super::codec::is_default;
use super::{Act, Hearing, Message, Slots, Standing};
use crate::definition::NodeId;
use crate::search::ListingKey;
use crate::{Json, Link, Position, Seq, Stamp, TaskId};

/// What is fixed when a run is queued.
#[derive(Debug, Clone, Default, Encode, Decode)]
#[cbor(map, context_bound = "AsMut<Anchor>")]
pub struct Origin {
    #[n(0)]
    pub created_at: Moment,
    /// The name of its zone, unless that is UTC.
    #[n(1)]
    pub(crate) zone: Option<String>,
    #[n(2)]
    pub correlation_id: Option<String>,
    #[cbor(n(3), skip_if = "is_default")]
    pub priority: u8,
    #[n(4)]
    pub created_by: Option<String>,
    #[n(5)]
    pub task_to_domain: Option<BTreeMap<String, String>>,
    #[n(6)]
    pub idempotency_key: Option<String>,
    /// The name of the event that started it.
    #[n(7)]
    pub event: Option<String>,
    /// The SUB_WORKFLOW task that it belongs to.
    #[n(8)]
    pub parent: Option<TaskId>,
    /// When its topmost ancestor was queued.
    #[n(9)]
    pub(crate) triggered_at: Option<Moment>,
    /// How many parents and failed runs led to it.
    #[n(10)]
    pub(crate) depth: Option<u32>,
    /// The references that a synchronous call on it, or on an ancestor, is waiting for.
    #[n(11)]
    pub(crate) awaited: Option<Vec<String>>,
    /// Set in a test run, to the domain that keeps its tasks from workers.
    #[n(12)]
    pub(crate) test_domain: Option<String>,
    /// The last event of each name that it waits for, where that came before it but within the same millisecond.
    #[n(13)]
    pub events_before: Option<Vec<Stamp>>,
    #[n(40)]
    pub(crate) look_back_floors: Option<Vec<LookBackFloor>>,
    /// Whether its definition came from another run's data rather than from an admin. It then gets no secrets.
    #[cbor(n(14), skip_if = "is_default")]
    pub(crate) is_definition_from_data: bool,
    /// The bases under which it or an ancestor has made resume links, so that those can follow `--public-url`.
    #[cbor(n(15), skip_if = "is_default")]
    pub(crate) link_bases: Vec<String>,
    /// The `maskedFields` of the runs that it has had data from: the one that started it, and its sub-workflows.
    #[n(16)]
    pub(crate) masked_fields: Option<Vec<String>>,
    #[cbor(n(23), skip_if = "is_default")]
    pub(crate) id_tags: crate::id::IdTags,
}

/// The first event that a `lookBack` reaches, for a run that started while the positions of events were ahead of the
/// clock. Positions never decrease, so they stop saying when events came once the clock has gone back.
#[derive(Debug, Clone, Encode, Decode)]
pub(crate) struct LookBackFloor {
    #[n(0)]
    pub name: String,
    #[n(1)]
    pub look_back: Duration,
    #[n(2)]
    pub position: Position,
}

/// What changes as a run moves. Its size depends on the definition, and not on the history.
#[derive(Debug, Clone, Default, Encode, Decode)]
#[cbor(map, context_bound = "AsMut<Anchor>")]
pub(crate) struct Record {
    #[cbor(n(0), skip_if = "is_default")]
    pub status: RunStatus,
    #[n(1)]
    pub updated_at: Moment,
    #[n(2)]
    pub slots: Slots,
    /// Steps not yet taken, because the run is paused, has ended or has used up its turn.
    #[cbor(n(3), skip_if = "VecDeque::is_empty")]
    pub agenda: VecDeque<Todo>,
    #[n(4)]
    pub last_seq: Seq,
    #[n(5)]
    pub tasks_kept: u32,
    #[cbor(n(6), skip_if = "is_default")]
    pub credits: u64,
    #[n(7)]
    pub reason: Option<String>,
    #[n(8)]
    pub resumed_at: Option<Moment>,
    /// The run's own timer, listing and permit, as the store has them.
    #[n(9)]
    pub filed_timer: Option<Moment>,
    #[n(10)]
    pub filed_listing: Option<ListingKey>,
    #[n(11)]
    pub filed_permit: Option<String>,
    /// Present once an attempt has failed, and filled with each one's reference and name at the end.
    #[n(12)]
    pub failures: Option<Vec<(String, String)>>,
    /// The task for which the run must fail when it would otherwise complete, and why.
    #[n(13)]
    pub permitted_failure: Option<(Seq, String)>,
    /// What it has yet to tell other runs.
    #[cbor(n(14), skip_if = "VecDeque::is_empty")]
    pub outbox: VecDeque<Message>,
    /// What its parent was last told.
    #[n(15)]
    pub reported: Option<(RunStatus, Standing)>,
    #[n(16)]
    pub retried_at: Option<Moment>,
    /// The last seq before a restart. Seqs go on counting, so that no task id is ever used twice.
    #[n(17)]
    pub restarted_after: Option<Seq>,
    #[n(18)]
    pub admission: Option<Admission>,
    #[cbor(n(19), skip_if = "is_default")]
    pub flags: Flags,
    /// For an event's errand, how many waits the event has ended.
    #[n(20)]
    pub woke: Option<u64>,
    #[n(21)]
    pub hearing: Option<Box<Hearing>>,
    /// What links were sent before their waits began.
    #[n(22)]
    pub early_answers: Option<Vec<(Link, Json)>>,
    #[n(23)]
    pub history: Option<Vec<Act>>,
    #[n(24)]
    pub lives: Option<Box<Lives>>,
    /// The node of `permitted_failure`, once `keepLastN` has dropped its task.
    #[n(25)]
    pub forgotten_node: Option<NodeId>,
    /// For the system run of a failure, that failure, until it is resolved or discarded.
    #[n(26)]
    pub failure: Option<Box<crate::Failure>>,
    /// The run's timeout does not expire before this while work is in progress, because of outages.
    #[n(40)]
    pub timeout_postponed_to: Option<Moment>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Encode, Decode)]
#[cbor(transparent)]
pub(crate) struct Flags(u8);

bitflags::bitflags! {
    impl Flags: u8 {
        /// It is deleted as soon as its outbox is empty.
        const REMOVED = 1;
        /// A task that a synchronous call is waiting for has ended in a sub-workflow.
        const REACHED_BELOW = 2;
    }
}

/// Each restart or rerun begins a new life. A resume link is good only in the one that its wait belongs to.
#[derive(Debug, Clone, Default, Encode, Decode)]
pub(crate) struct Lives {
    #[n(0)]
    pub latest: u32,
    /// The one in which the run last started over.
    #[n(1)]
    pub of_run: u32,
    /// For the waits that have had new links since: from which passes of their loops on, and in which life.
    #[n(2)]
    pub of_waits: BTreeMap<NodeId, BTreeMap<Vec<u32>, u32>>,
}

/// A run's place under its definition's limit on open runs.
#[derive(Debug, Clone, Encode, Decode)]
pub(crate) struct Admission {
    #[n(0)]
    pub key: String,
    #[n(1)]
    pub is_granted: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Encode, Decode, Serialize)]
#[cbor(index_only)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum RunStatus {
    #[default]
    #[n(0)]
    Running,
    #[n(1)]
    Paused,
    #[n(2)]
    Completed,
    #[n(3)]
    Failed,
    #[n(4)]
    TimedOut,
    #[n(5)]
    Terminated,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode)]
pub(crate) enum Todo {
    #[n(0)]
    Enter(#[n(0)] NodeId),
    /// Go on from a task that has ended, retry it, or end the run.
    #[n(1)]
    Conclude(#[n(0)] Seq),
    /// Begin the branches of a dynamic fork, from this one on.
    #[n(2)]
    Branch(#[n(0)] Seq, #[n(1)] u32),
}

impl RunStatus {
    pub fn is_terminal(self) -> bool {
        !matches!(self, Self::Running | Self::Paused)
    }

    pub fn name(self) -> &'static str {
        ["RUNNING", "PAUSED", "COMPLETED", "FAILED", "TIMED_OUT", "TERMINATED"][self as usize]
    }
}

impl Origin {
    /// Keeps the waits for `name` with this `look_back` from taking the events before `position`.
    pub fn add_look_back_floor(&mut self, name: &str, look_back: Duration, position: Position) {
        self.look_back_floors.get_or_insert_default().push(LookBackFloor {
            name: name.to_owned(),
            look_back,
            position,
        });
    }

    pub fn zone(&self) -> Zone {
        self.zone.as_deref().and_then(|name| Zone::parse(name).ok()).unwrap_or_default()
    }

    pub fn triggered_at(&self) -> Moment {
        self.triggered_at.unwrap_or(self.created_at)
    }

    /// The date, in the run's zone, on which it or its topmost ancestor was queued.
    pub fn today(&self) -> Date {
        self.zone().date_at(self.triggered_at())
    }
}
