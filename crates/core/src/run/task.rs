//! One attempt at one step.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};

use fermata_time::{Anchor, Moment};
use minicbor::{Decode, Encode};
use serde::Serialize;

use super::codec::is_default;
use super::{Lane, Standing, Wait, WaitKind, WaitView};
use crate::definition::NodeId;
use crate::expression::Blank;
use crate::search::ListingKey;
use crate::topic::Watch;
use crate::{Json, Node, Plan, RunId, Seq, Topic};

#[derive(Debug, Clone, Default, Encode, Decode)]
#[cbor(map, context_bound = "AsMut<Anchor>")]
pub struct Task {
    #[n(0)]
    pub seq: Seq,
    #[cbor(n(1), skip_if = "is_default")]
    pub(crate) node: NodeId,
    /// Its pass of each loop around it, from 1, outermost first.
    #[cbor(n(2), skip_if = "is_default")]
    pub(crate) passes: Vec<u32>,
    #[n(3)]
    pub status: TaskStatus,
    #[cbor(n(4), skip_if = "is_default")]
    pub(crate) phase: Phase,
    #[cbor(n(5), skip_if = "Json::is_empty")]
    pub input: Json,
    /// Without what its type derives: see [`super::Run::output_of`].
    #[cbor(n(6), skip_if = "Json::is_empty")]
    pub output: Json,
    #[n(7)]
    pub scheduled_at: Moment,
    #[n(8)]
    pub started_at: Option<Moment>,
    /// Also when it ended, since an ended task is never updated.
    #[n(9)]
    pub updated_at: Moment,
    #[n(10)]
    pub reason: Option<String>,
    #[n(11)]
    pub worker_id: Option<String>,
    #[cbor(n(12), skip_if = "is_default")]
    pub poll_count: u32,
    /// How long it was held back when it was created.
    #[n(13)]
    pub start_delay_s: Option<u64>,
    /// How long it was last held back, until it is polled.
    #[n(14)]
    pub(crate) callback_after_s: Option<u64>,
    #[n(15)]
    pub(crate) retry: Option<Retry>,
    /// Whether a later attempt exists.
    #[cbor(n(16), skip_if = "is_default")]
    pub is_retried: bool,
    #[n(17)]
    pub wait: Option<Wait>,
    #[n(18)]
    pub(crate) looping: Option<Looping>,
    /// The tasks whose outputs make up a JOIN's.
    #[n(19)]
    pub(crate) joined: Option<Vec<Seq>>,
    #[n(20)]
    pub(crate) filed: Filed,
    /// How often it has been handed out, to anyone. Unlike `poll_count`, nothing resets this.
    #[n(21)]
    pub(crate) claims: Option<u32>,
    #[n(22)]
    pub domain: Option<String>,
    #[n(23)]
    pub(crate) child: Option<Child>,
    /// For a task whose definition was made up at run time.
    #[n(24)]
    pub(crate) own_node: Option<OwnNode>,
    /// Where its author wrote secrets into its input.
    #[n(25)]
    pub(crate) blanks: Option<Vec<Blank>>,
    /// How many branches a dynamic fork has, replies an HTTP_POLL has had, or outputs an ended JOIN gathers.
    #[n(26)]
    pub(crate) count: Option<u32>,
    /// For a loop or a join that has ended, or a skipped task that the flow has passed, the run's last seq at that time.
    #[n(27)]
    pub(crate) ended_after: Option<Seq>,
    #[n(28)]
    pub(crate) log_lines: Option<u32>,
    #[n(29)]
    pub(crate) watches: Option<Vec<Watch>>,
    /// What the event that ended it was about.
    #[n(30)]
    pub(crate) event: Option<Topic>,
    /// The life of its run that began with a rerun from it.
    #[n(31)]
    pub(crate) rerun_in: Option<u32>,
    /// Whether a large input or output was left in the store: see [`super::Run::load_headers`].
    #[cbor(skip)]
    pub is_partial: bool,
    /// No timeout expires before this while the task stays in its phase, because of outages.
    #[n(40)]
    pub(crate) timeouts_postponed_to: Option<Moment>,
}

/// What the store's indexes have for a task.
#[derive(Debug, Clone, Default, Encode, Decode)]
#[cbor(context_bound = "AsMut<Anchor>")]
pub(crate) struct Filed {
    #[n(0)]
    pub listing: Option<ListingKey>,
    #[n(1)]
    pub timer: Option<Moment>,
    #[n(2)]
    pub queue: Option<(Lane, Moment)>,
    #[n(3)]
    pub permit: Option<String>,
    #[n(4)]
    pub wait: Option<(Moment, WaitKind)>,
    #[n(5)]
    pub topics: Option<Vec<Topic>>,
    /// One of its timers has been taken from the store, so those that still hold are to be filed again.
    #[cbor(skip)]
    pub is_in_doubt: bool,
}

/// The run of a SUB_WORKFLOW task, as it last reported.
#[derive(Debug, Clone, Copy, Encode, Decode)]
#[cbor(context_bound = "AsMut<Anchor>")]
pub(crate) struct Child {
    #[n(0)]
    pub id: RunId,
    #[n(1)]
    pub standing: Standing,
    #[n(2)]
    pub has_ended: bool,
}

#[derive(Debug, Clone, Encode, Decode)]
pub(crate) struct OwnNode {
    #[n(0)]
    source: Json,
    #[cbor(skip)]
    compiled: OnceLock<Arc<Node>>,
}

impl OwnNode {
    /// Replaces the `inputParameters` of its source.
    pub fn map_inputs(&mut self, map: impl FnOnce(&Json) -> Json) {
        let mut source = self.source.object().clone();
        if let Some(inputs) = source.get_mut("inputParameters") {
            *inputs = map(&Json::unlimited(inputs)).value().clone();
            *self = Self { source: Json::unlimited(&source), compiled: OnceLock::new() };
        }
    }
}

impl From<Node> for OwnNode {
    fn from(node: Node) -> Self {
        Self { source: node.source.clone(), compiled: Arc::new(node).into() }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Encode, Decode, Serialize, serde::Deserialize)]
#[cbor(index_only)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum TaskStatus {
    #[default]
    #[n(0)]
    Scheduled,
    #[n(1)]
    InProgress,
    #[n(2)]
    Completed,
    #[n(3)]
    CompletedWithErrors,
    #[n(4)]
    Failed,
    #[n(5)]
    FailedWithTerminalError,
    #[n(6)]
    TimedOut,
    #[n(7)]
    Canceled,
    #[n(8)]
    Skipped,
}

/// What a task is waiting for the engine to do.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Encode, Decode)]
#[cbor(flat, context_bound = "AsMut<Anchor>")]
pub(crate) enum Phase {
    /// Nothing.
    #[default]
    #[n(0)]
    Resting,
    /// To begin it at this moment.
    #[n(1)]
    Delayed(#[n(0)] Moment),
    /// To hand it out; it has been ready since this moment.
    #[n(2)]
    Queued(#[n(0)] Lane, #[n(1)] Moment),
    /// To take it back if whoever has it goes quiet.
    #[n(3)]
    Claimed(#[n(0)] Lane),
    /// To go on from it when the flow comes to it, as it was skipped before then.
    #[n(4)]
    SkippedAhead,
}

/// What a later attempt knows of the earlier ones.
#[derive(Debug, Clone, Copy, Encode, Decode)]
#[cbor(context_bound = "AsMut<Anchor>")]
pub(crate) struct Retry {
    #[n(0)]
    pub count: u32,
    #[n(1)]
    pub previous: Seq,
    #[n(2)]
    pub first_scheduled_at: Moment,
    #[n(3)]
    pub first_started_at: Option<Moment>,
    /// Absent in format 3, where each attempt had a request id of its own.
    #[n(4)]
    pub request: Option<RequestIdentity>,
}

/// What the request id of a step is derived from. All of its attempts share that id.
#[derive(Debug, Clone, Copy, Encode, Decode)]
pub(crate) struct RequestIdentity {
    /// The first attempt.
    #[n(0)]
    pub seq: Seq,
    #[n(1)]
    pub rerun_in: Option<u32>,
    /// The replies that the earlier attempts of an HTTP_POLL have had.
    #[n(2)]
    pub earlier_polls: u32,
}

/// The record of a loop.
#[derive(Debug, Clone, Default, Encode, Decode)]
pub(crate) struct Looping {
    #[n(0)]
    pub current: u32,
    /// The lowest seq that each of the latest passes can have: those that `keepLastN` has yet to drop, else the last.
    #[n(1)]
    pub starts: VecDeque<Seq>,
    /// Once `keepLastN` has dropped any: the first pass that it has not, and the lowest seq of that.
    #[n(2)]
    pub first_kept: Option<(u32, Seq)>,
}

impl TaskStatus {
    pub const ALL: [Self; 9] = [
        Self::Scheduled,
        Self::InProgress,
        Self::Completed,
        Self::CompletedWithErrors,
        Self::Failed,
        Self::FailedWithTerminalError,
        Self::TimedOut,
        Self::Canceled,
        Self::Skipped,
    ];

    pub fn is_terminal(self) -> bool {
        !matches!(self, Self::Scheduled | Self::InProgress)
    }

    pub fn is_success(self) -> bool {
        matches!(self, Self::Completed | Self::CompletedWithErrors | Self::Skipped)
    }

    pub(crate) fn is_failure(self) -> bool {
        matches!(self, Self::Failed | Self::FailedWithTerminalError)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Scheduled => "SCHEDULED",
            Self::InProgress => "IN_PROGRESS",
            Self::Completed => "COMPLETED",
            Self::CompletedWithErrors => "COMPLETED_WITH_ERRORS",
            Self::Failed => "FAILED",
            Self::FailedWithTerminalError => "FAILED_WITH_TERMINAL_ERROR",
            Self::TimedOut => "TIMED_OUT",
            Self::Canceled => "CANCELED",
            Self::Skipped => "SKIPPED",
        }
    }
}

impl Task {
    pub fn node<'a>(&'a self, plan: &'a Plan) -> &'a Arc<Node> {
        match &self.own_node {
            Some(own) => own.compiled.get_or_init(|| Node::from_own_source(&own.source).into()),
            None => plan.node(self.node),
        }
    }

    /// Its node's reference, and for each loop around it `__` and the pass.
    pub fn reference<'a>(&'a self, plan: &'a Plan) -> Cow<'a, str> {
        let plain = Cow::from(&self.node(plan).reference);
        self.passes.iter().fold(plain, |reference, pass| format!("{reference}__{pass}").into())
    }

    /// The sub-workflow that it has started.
    pub fn child_id(&self) -> Option<RunId> {
        self.child.map(|child| child.id)
    }

    /// Its pass or, for a loop, the pass that it has reached.
    pub fn iteration(&self) -> u32 {
        self.looping.as_ref().map(|looping| looping.current).or(self.passes.last().copied()).unwrap_or(0)
    }

    pub fn wait_view(&self) -> Option<WaitView<'_>> {
        self.wait.map(|wait| WaitView { wait, event: self.event.as_ref().map(Topic::name) })
    }

    /// Nothing unless it is an open wait.
    pub fn wait_kind(&self, plan: &Plan) -> Option<WaitKind> {
        self.wait.filter(|_| !self.status.is_terminal()).map(|wait| match wait.wake_at {
            _ if self.node(plan).declared_type == "HUMAN" => WaitKind::Human,
            _ if self.watches.is_some() => WaitKind::Event,
            Some(_) => WaitKind::Timer,
            None => WaitKind::Signal,
        })
    }

    pub fn retry_count(&self) -> u32 {
        self.retry.map_or(0, |retry| retry.count)
    }

    /// A rerun from the task begins a new request, although it keeps the task's count of retries.
    pub(crate) fn get_request_identity(&self) -> RequestIdentity {
        let inherited = self.retry.and_then(|retry| retry.request).filter(|_| self.rerun_in.is_none());
        inherited.unwrap_or(RequestIdentity { seq: self.seq, rerun_in: self.rerun_in, earlier_polls: 0 })
    }

    /// The replies that an HTTP_POLL has had, in this attempt and the earlier ones.
    pub(crate) fn count_all_polls(&self) -> u32 {
        self.get_request_identity().earlier_polls + self.count.unwrap_or(0)
    }

    pub fn previous_attempt(&self) -> Option<Seq> {
        self.retry.map(|retry| retry.previous)
    }

    pub fn first_started_at(&self) -> Option<Moment> {
        self.retry.and_then(|retry| retry.first_started_at).or(self.started_at)
    }

    pub(crate) fn first_scheduled_at(&self) -> Moment {
        self.retry.map_or(self.scheduled_at, |retry| retry.first_scheduled_at)
    }

    pub fn ended_at(&self) -> Option<Moment> {
        self.status.is_terminal().then_some(self.updated_at)
    }

    /// Conductor's `callbackAfterSeconds`, in which it also shows how long a WAIT lasts.
    pub fn callback_after_seconds(&self, plan: &Plan) -> u64 {
        let forever = i32::MAX as u64;
        let seconds = match self.wait.filter(|_| self.node(plan).declared_type == "WAIT") {
            Some(Wait { wake_at: Some(wake_at), .. }) => wake_at.since(self.scheduled_at).as_secs(),
            Some(_) => forever,
            None => self.callback_after_s.unwrap_or(0),
        };
        seconds.min(forever)
    }

    pub(crate) fn size(&self) -> usize {
        let text = |text: &Option<String>| text.as_ref().map_or(0, String::len);
        let seqs =
            self.joined.as_ref().map_or(0, Vec::len) + self.looping.as_ref().map_or(0, |it| it.starts.len());
        100 + self.own_node.as_ref().map_or(0, |own| own.source.size())
            + self.input.size()
            + self.output.size()
            + text(&self.reason)
            + text(&self.worker_id)
            + 3 * seqs
    }
}
