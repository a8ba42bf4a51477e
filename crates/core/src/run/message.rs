//! What one run has to tell another. A message is committed with the step that caused it, and leaves the outbox in
//! the transaction that applies it, so it takes effect exactly once.

use fermata_time::{Anchor, Moment};
use minicbor::{Decode, Encode};

use super::{Run, RunStatus, Standing, TaskStatus};
use crate::{HandlerStep, Json, RunId, Seq, Stamp, Target, TaskId, Watcher};

#[derive(Debug, Clone, Encode, Decode)]
#[cbor(context_bound = "AsMut<Anchor>")]
pub enum Message {
    /// Start a run from this StartWorkflowRequest.
    #[n(0)]
    Start(#[n(0)] Json, #[n(1)] Purpose),
    /// Tell the parent how the run stands by then, and whether an operator has set it going again.
    #[n(1)]
    Report {
        #[n(0)]
        is_reopened: bool,
    },
    #[n(2)]
    Order(#[n(0)] RunId, #[n(1)] Order),
    /// An event, as `POST /api/events` takes it.
    #[n(3)]
    Publish(#[n(0)] Json),
    /// A moment of a schedule has come, if the schedule is still of that generation.
    #[n(4)]
    Fire {
        #[n(0)]
        schedule: String,
        #[n(1)]
        generation: String,
        #[n(2)]
        at: Moment,
    },
    /// Find this task the oldest event that it can take.
    #[n(5)]
    Look(#[n(0)] Seq),
    /// Tell those who watch for an event, or the rest of them.
    #[n(6)]
    Announce {
        #[n(0)]
        event: Stamp,
        #[n(1)]
        after: Option<Watcher>,
    },
    /// The message that performs an action of a handler. If it has no effect, a failure is recorded.
    #[n(7)]
    Attempt(#[n(0)] HandlerStep, #[n(1)] Box<Self>),
    /// Record that a condition or an action of a handler has failed, with this cause.
    #[n(8)]
    Fail(#[n(0)] HandlerStep, #[n(1)] String),
    /// A `Report` on behalf of `child`, which is how a failed one is retried.
    #[n(9)]
    ReportOf {
        #[n(0)]
        child: RunId,
        #[n(1)]
        parent: RunId,
        #[n(2)]
        is_reopened: bool,
    },
}

impl Message {
    /// The run that it names as its receiver. A `Report` names none, as it goes to its sender's parent.
    pub fn receiver(&self) -> Option<RunId> {
        match self {
            Self::Order(receiver, _) | Self::ReportOf { parent: receiver, .. } => Some(*receiver),
            Self::Attempt(_, message) => message.receiver(),
            _ => None,
        }
    }
}

/// Why a run starts another.
#[derive(Debug, Clone, Encode, Decode)]
pub enum Purpose {
    #[n(0)]
    SubWorkflow(#[n(0)] Seq),
    #[n(1)]
    StartWorkflow(#[n(0)] Seq),
    #[n(2)]
    Failure,
    /// For a handler of the event with this name.
    #[n(3)]
    Handler(#[n(0)] String),
}

#[derive(Debug, Clone, Encode, Decode)]
pub enum Order {
    #[n(0)]
    Terminate(#[n(0)] Option<String>),
    /// An event ends a task, and replaces its output.
    #[n(1)]
    Finish {
        #[n(0)]
        target: Target,
        #[n(1)]
        status: TaskStatus,
        #[n(2)]
        output: Json,
        #[n(3)]
        reason: Option<String>,
        /// The id by which `target` was named, if it was.
        #[n(4)]
        task_id: Option<TaskId>,
    },
    #[n(2)]
    SetVariables {
        #[n(0)]
        variables: Json,
        #[n(1)]
        appends_lists: bool,
    },
}

/// What a sub-workflow reports.
#[derive(Debug, Clone)]
pub struct News {
    pub to: TaskId,
    pub(crate) from: RunId,
    pub(crate) status: RunStatus,
    pub(crate) standing: Standing,
    pub(crate) is_reopened: bool,
    pub(crate) output: Json,
    pub(crate) failure: String,
    pub(crate) masked_fields: Vec<String>,
}

impl Run {
    pub fn outbox(&self) -> impl Iterator<Item = &Message> {
        self.record.outbox.iter()
    }

    /// The first message has been applied in part, and this is what is left of it.
    pub fn resume_message(&mut self, rest: Message) {
        self.record.outbox.push_front(rest);
    }

    /// The first message has been applied.
    pub fn pop_message(&mut self) {
        self.record.outbox.pop_front();
        self.unsaved.is_changed = true;
    }
}
