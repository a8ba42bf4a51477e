//! What the writer can be asked, and how it answers.

use std::sync::Arc;
use std::time::{Duration, Instant};

use fermata_core::{Assignment, Claim, Event, Input, Lane, Outcome, Plan, Queue, Run, RunId, Start, TaskId};
use fermata_store::{Edit, Hint, Reader};
use fermata_time::Moment;
use tokio::sync::oneshot;

use crate::Result;

pub(crate) type Reply<T> = oneshot::Sender<Result<T>>;

/// How the documents change, and the errands that this calls for.
#[derive(Default)]
pub(crate) struct Edits {
    pub documents: Vec<Edit>,
    pub errands: Vec<(Arc<Plan>, Start)>,
}

impl From<Vec<Edit>> for Edits {
    fn from(documents: Vec<Edit>) -> Self {
        Self { documents, errands: Vec::new() }
    }
}

/// Decides that inside a transaction.
pub(crate) type Editor = Box<dyn FnOnce(&mut dyn Reader, Moment) -> Result<Edits> + Send>;

pub(crate) enum Command {
    Change(Change, Hold, Reply<Receipt>),
    Poll(Queue, Poller),
    Edit(Editor, Reply<()>),
    Advance(Goal, Reply<Moment>),
    /// A script or a call is over. It has no outcome if its task had moved on.
    Finished(Lane, Claim, Option<Outcome>),
    /// A search has found the listings behind.
    FileBacklog(Reply<()>),
    Hint(Hint),
    Drain,
    Stop,
}

#[derive(Clone)]
pub(crate) enum Change {
    Start(Source, Box<Start>),
    Apply(RunId, Input),
    Publish(Event),
    /// Removes a run, even if it cannot be loaded.
    Purge(RunId),
    Once(Call, Box<Change>),
    /// A change whose transaction begins by waiting for the lock on the gate with this name.
    AtGate(String, Box<Change>),
    Consume(Arc<BrokerBatch>),
    /// Deletes a bounded number of the events that have expired and that no open run could take.
    DeleteExpiredEvents,
}

impl Change {
    pub fn is_start(&self) -> bool {
        match self {
            Self::Once(_, change) => change.is_start(),
            change => matches!(change, Self::Start(..)),
        }
    }
}

/// Messages from a broker, which are committed together with the position that follows them, or not at all.
pub(crate) struct BrokerBatch {
    /// Each with the time since the broker stored it.
    pub events: Vec<(Event, Duration)>,
    pub position: Option<MarkUpdate>,
}

/// Sets a mark to `value` if it still has the `expected` one.
pub(crate) struct MarkUpdate {
    pub name: String,
    pub expected: Option<String>,
    pub value: String,
}

/// A request that its sender may repeat, and that must act only once.
#[derive(Debug, Clone)]
pub struct Call {
    pub(crate) identity: blake3::Hash,
    pub(crate) content: blake3::Hash,
}

impl Call {
    /// Calls with one `identity` are the same call, and so must have the same `content`.
    pub fn new(identity: &[&[u8]], content: &[&[u8]]) -> Self {
        let digest = |parts: &[&[u8]]| {
            let mut hasher = blake3::Hasher::new();
            parts.iter().for_each(|part| _ = hasher.update(&(part.len() as u64).to_le_bytes()).update(part));
            hasher.finalize()
        };
        Self { identity: digest(identity), content: digest(content) }
    }
}

/// The definition that a run starts on.
#[derive(Clone)]
pub(crate) enum Source {
    Saved(Saved),
    Inline(Arc<Plan>),
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Saved {
    pub name: String,
    /// The highest if absent.
    pub version: Option<u32>,
}

/// What a caller holds on for, once its input is committed.
#[derive(Debug, Clone)]
pub enum Until {
    Committed,
    /// The instant tasks and the scripts that the input set off are committed too.
    Settled,
    /// The run has ended or is blocked, a task with one of these references has ended, or the time is up.
    Stopped(Vec<String>, Duration),
}

#[derive(Debug, Clone)]
pub(crate) struct Hold {
    pub until: Until,
    pub wants_run: bool,
}

/// How things stand at the end of a hold.
#[derive(Default)]
pub(crate) struct Glimpse {
    /// If it was wanted and was all in memory.
    pub run: Option<Box<Run>>,
    /// The runs that this one has set going, and that have not settled yet.
    pub stirred: Vec<RunId>,
}

/// An input has been committed.
pub(crate) struct Receipt {
    pub run: RunId,
    pub task: Option<TaskId>,
    pub queue_left: Option<Queue>,
    pub hold: Holding,
}

pub(crate) enum Holding {
    /// The input was a repeat, so the run that it led to the first time was not looked at.
    NotBegun,
    Over(Glimpse),
    Pending(oneshot::Receiver<Glimpse>),
}

/// A worker's request for tasks. The writer alone ends it, so that no task is handed to a poll that has left.
pub(crate) struct Poller {
    pub count: usize,
    pub worker_id: Option<String>,
    pub expires: Instant,
    pub reply: Reply<Vec<Assignment>>,
}

/// Where a virtual clock is to go.
#[derive(Debug, Clone, Copy)]
pub enum Goal {
    By(Duration),
    To(Moment),
}
