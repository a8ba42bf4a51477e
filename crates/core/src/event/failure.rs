//! Failures: the conditions, actions and messages that had no effect.
//!
//! Each failure is a system run of its own, which `tasks/retry_failure.rs` drives. So it has a durable timer, delays
//! nothing else, and is removed in the transaction in which a retry succeeds.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use fermata_time::{Anchor, Moment};
use minicbor::{Decode, Encode};

use crate::json::{self, Value, json};
use crate::run::Payload;
use crate::{Archive, Json, Message, Order, Plan, Run, RunId, Start, Topic, Unreadable, tasks};

/// The delay before the first retry. It doubles for each later one.
const FIRST_RETRY_DELAY: Duration = Duration::from_secs(1);

/// The automatic retries of one failure, which span about 17 minutes.
const MAX_RETRY_COUNT: u32 = 10;

/// The condition or an action of one of an event's handlers.
#[derive(Debug, Clone, Copy, Encode, Decode)]
pub struct HandlerStep {
    #[n(0)]
    pub(crate) handler_index: u32,
    /// `None` for the condition.
    #[n(1)]
    pub(crate) action_index: Option<u32>,
}

/// What failed, and how often.
#[derive(Debug, Clone, Encode, Decode)]
#[cbor(map, context_bound = "AsMut<Anchor>")]
pub struct Failure {
    #[n(0)]
    pub handler: Option<String>,
    #[n(1)]
    pub event_name: Option<String>,
    #[n(2)]
    pub event_key: Option<String>,
    #[n(3)]
    pub event_id: Option<String>,
    /// The kind of a handler's action, or `condition`, `publish_event` or `report_to_parent`.
    #[n(4)]
    pub action: String,
    #[n(5)]
    pub action_index: Option<u32>,
    /// Why the latest attempt failed. It may quote the payload, so it must not be logged.
    #[n(6)]
    pub cause: String,
    #[n(7)]
    pub attempt_count: u32,
    #[n(8)]
    pub last_failed_at: Moment,
    /// The message to send again, if the failure is not a handler's.
    #[n(9)]
    pub(crate) message: Option<Box<Message>>,
}

/// An input for the system run of a failure.
#[derive(Debug, Clone)]
pub enum FailureInput {
    /// The first input: the failure, and `{handlers}` with its handler as that was when the event came.
    Record(Box<Failure>, Json),
    /// The result of the latest attempt. The error is its cause.
    Result(Result<(), String>),
    Retry,
    Discard,
}

/// A subset of the failures that the store indexes.
#[derive(Debug, Clone, Copy)]
pub enum FailureIndex<'a> {
    All,
    OfHandler(&'a str),
    /// Those with no automatic retry left.
    Exhausted,
}

impl FailureIndex<'_> {
    /// The topic under which the runs of these failures are filed as watchers. No event can have it, since its name
    /// has a control character.
    pub fn topic(self) -> Topic {
        match self {
            Self::All => Topic::new("\u{1e}failures", None),
            Self::OfHandler(name) => Topic::new("\u{1e}failures", Some(name)),
            Self::Exhausted => Topic::new("\u{1e}exhausted", None),
        }
    }
}

impl Failure {
    fn new(action: &str, event: &Value, cause: String) -> Self {
        let get_text = |key| event[key].as_str().map(str::to_owned);
        Self {
            handler: None,
            event_name: get_text("name"),
            event_key: get_text("key"),
            event_id: get_text("id"),
            action: action.to_owned(),
            action_index: None,
            cause,
            attempt_count: 0,
            last_failed_at: Moment::EPOCH,
            message: None,
        }
    }

    /// When the next automatic retry is due, if one is left.
    pub fn next_attempt_at(&self) -> Option<Moment> {
        let retry_count = self.attempt_count.saturating_sub(1);
        (retry_count < MAX_RETRY_COUNT).then(|| self.last_failed_at + FIRST_RETRY_DELAY * (1 << retry_count))
    }

    /// The run that its message is for, if it is not a handler's.
    pub fn receiver(&self) -> Option<RunId> {
        self.message.as_ref()?.receiver()
    }

    pub(crate) fn list_index_topics(&self) -> Vec<Topic> {
        let indexes = [
            Some(FailureIndex::All),
            self.handler.as_deref().map(FailureIndex::OfHandler),
            self.next_attempt_at().is_none().then_some(FailureIndex::Exhausted),
        ];
        indexes.into_iter().flatten().map(FailureIndex::topic).collect()
    }
}

/// What starts the system run of a new failure, and the first input of that run.
pub type NewFailure = (Arc<Plan>, Start, FailureInput);

impl Run {
    /// The failure that this system run is retrying or keeping.
    pub fn failure(&self) -> Option<&Failure> {
        self.record.failure.as_deref()
    }

    /// Whether its messages are the actions of handlers.
    pub fn acts_for_handlers(&self) -> bool {
        self.plan.is_errand && self.failure().is_none_or(|failure| failure.event_name.is_some())
    }

    /// The failure of a step of one of the handlers that this system run has delivered its event to.
    pub fn build_handler_failure(
        &mut self,
        step: HandlerStep,
        cause: String,
        archive: &mut dyn Archive,
    ) -> Result<NewFailure, Unreadable> {
        let event = self.load_payload(Payload::Input, archive)?;
        let handlers = self.load_payload(Payload::Variables, archive)?;
        let handler = &handlers.value()["handlers"][step.handler_index as usize];
        let get_kind = |index: u32| json::to_text(&handler["actions"][index as usize]["action"]);
        let failure = Failure {
            handler: Some(json::to_text(&handler["name"]).into_owned()),
            action_index: step.action_index,
            ..Failure::new(&step.action_index.map_or("condition".into(), get_kind), event.value(), cause)
        };
        Ok(build_system_run(failure, event, Json::unlimited(&json!({ "handlers": [handler] }))))
    }

    /// The failure of any other message that this run has sent.
    pub fn build_message_failure(
        &mut self,
        message: Message,
        cause: String,
        archive: &mut dyn Archive,
    ) -> Result<NewFailure, Unreadable> {
        let event = match &message {
            Message::Publish(event) => event.clone(),
            _ if self.plan.is_errand => self.load_payload(Payload::Input, archive)?,
            _ => Json::default(),
        };
        let action = match &message {
            Message::Publish(_) => "publish_event",
            Message::Start(..) => "start_workflow",
            Message::Order(_, Order::Terminate(_)) => "terminate_workflow",
            Message::Order(_, Order::SetVariables { .. }) => "update_workflow_variables",
            Message::Order(_, Order::Finish { status, .. }) if status.is_success() => "complete_task",
            Message::Order(..) => "fail_task",
            _ => "report_to_parent",
        };
        let failure = Failure { message: Some(message.into()), ..Failure::new(action, event.value(), cause) };
        Ok(build_system_run(failure, event, Json::default()))
    }
}

fn build_system_run(failure: Failure, event: Json, handlers: Json) -> NewFailure {
    static PLAN: LazyLock<Arc<Plan>> = LazyLock::new(|| Plan::for_errand(tasks::RETRY_FAILURE));
    let start = Start { input: event, ..Start::default() };
    (Arc::clone(&PLAN), start, FailureInput::Record(failure.into(), handlers))
}
