//! Task types. Each is one file that implements [`TaskType`] and declares itself, and its `mod` line here.

/// Its name in definitions, its [`Nature`], and the function that compiles a task of it.
macro_rules! task_type {
    ($name:expr, $nature:ident, $compile:path) => {
        inventory::submit!(super::Known($name, super::Nature::$nature, $compile));
    };
}

mod adjust_date;
mod decision;
mod deliver_event;
mod do_while;
mod dynamic;
mod dynamic_fork;
mod event;
mod exclusive_join;
mod fire_schedule;
mod fork;
mod http;
mod http_poll;
mod human;
mod inline;
mod join;
mod jq;
mod lambda;
mod noop;
mod retry_failure;
mod script;
mod set_variable;
mod start_workflow;
mod sub_workflow;
mod switch;
mod terminate;
mod time_inputs;
pub(crate) mod wait;
mod worker;
mod r#yield;

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::time::Duration;

pub(crate) use self::dynamic_fork::{branch_of, branch_references};
pub use self::http::{HttpReply, HttpRequest};
pub(crate) use self::retry_failure::apply_failure_input;
pub(crate) use self::set_variable::merge_variables;
pub use self::worker::ACTIVE_DOMAIN_WINDOW;
use crate::decide::{Halt, Turn};
use crate::definition::{Draft, NodeId};
use crate::expression::Syntax;
use crate::json::Value;
use crate::run::OutputSource;
use crate::{Action, Archive, Json, Plan, Run, ScriptError, Seq, Task, Unreadable};

type Compile = fn(&mut Draft<'_, '_>) -> Box<dyn TaskType>;

struct Known(&'static str, Nature, Compile);

inventory::collect!(Known);

/// The engine's errands.
pub(crate) const DELIVER_EVENT: &str = "_DELIVER_EVENT";
pub(crate) const FIRE_SCHEDULE: &str = "_FIRE_SCHEDULE";
pub(crate) const RETRY_FAILURE: &str = "_RETRY_FAILURE";

/// What the rules that all types share need to know about one.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Nature {
    Worker,
    /// The engine calls something outside the run.
    Call,
    Instant,
    /// The run is parked.
    Waiting,
    /// Costs no credit, and is never retried.
    Control,
}

/// What a type of task does. Each method is given a task that is loaded.
pub(crate) trait TaskType: Debug + Send + Sync {
    /// The input that a task gets, given its resolved `inputParameters`. The task may not exist yet.
    fn prepare(&self, _: &mut Turn<'_>, _: Seq, input: Json) -> Result<Json, Halt> {
        Ok(input)
    }

    /// The task exists, its input is resolved, and any delay has passed.
    fn begin(&self, turn: &mut Turn<'_>, seq: Seq) -> Result<(), Halt>;

    /// The task has ended, and the run goes on.
    fn go_on(&self, turn: &mut Turn<'_>, seq: Seq) {
        turn.enter(turn.plan.after(turn.task(seq).node));
    }

    /// The task is being handed out, and this copy has its secrets: what is the engine to do?
    fn action(&self, _: &mut Turn<'_>, _: &Task) -> Result<Option<Action>, Halt> {
        Ok(None)
    }

    fn on_script(&self, _: &mut Turn<'_>, _: Seq, _: Result<Value, ScriptError>) -> Result<(), Halt> {
        unreachable!("{self:?} runs no script")
    }

    fn on_reply(&self, _: &mut Turn<'_>, _: Seq, _: Result<HttpReply, String>) -> Result<(), Halt> {
        unreachable!("{self:?} makes no call")
    }

    fn on_published(&self, _: &mut Turn<'_>, _: Seq, _is_stored: bool) -> Result<(), Halt> {
        unreachable!("{self:?} publishes nothing")
    }

    /// The minimum delay before the next request, as the task's last reply asked for it.
    fn get_min_retry_delay(&self, _: &Turn<'_>, _: Seq) -> Duration {
        Duration::ZERO
    }

    /// Whether a retry keeps the request id of the attempt before it.
    fn retries_same_request(&self) -> bool {
        true
    }

    /// Its `forEvent`, as the definition has it.
    fn awaited_events(&self) -> &Value {
        &Value::Null
    }

    /// Whether its task stays open for other tasks, and so is reopened in place rather than tried again.
    fn holds(&self) -> bool {
        false
    }

    /// The run has been put back to an earlier task, and this one is open.
    fn rewind(&self, _: &mut Turn<'_>, _: Seq) -> Result<(), Halt> {
        Ok(())
    }

    /// Whether it uses its input away from the store, so that secrets can be filled in.
    fn takes_secrets(&self) -> bool {
        false
    }

    /// Whether what the node's open task is held open for has ended. That task may not be loaded.
    fn is_ready(&self, _: &mut Turn<'_>, _: NodeId) -> Result<bool, Unreadable> {
        Ok(false)
    }

    /// The task has said that it is ready.
    fn proceed(&self, _: &mut Turn<'_>, _: Seq) -> Result<(), Halt> {
        unreachable!("{self:?} is never ready")
    }

    /// For a join, the nodes that it waits for. It waits for the tasks inside those too.
    fn list_joined_nodes(&self, _: &Plan) -> Option<Vec<NodeId>> {
        None
    }

    /// The loaded tasks whose outputs are members of this one's, in order.
    fn list_output_sources(&self, _: &Run, _: &Task) -> Vec<OutputSource> {
        Vec::new()
    }

    /// Loads the headers of the tasks that `list_output_sources` lists. Returns those that may have unloaded sources.
    fn load_output_sources(&self, _: &mut Run, _: Seq, _: &mut dyn Archive) -> Result<Vec<Seq>, Unreadable> {
        Ok(Vec::new())
    }

    /// The sources of the member `key` of its output, if those take less to find than all of them.
    fn find_member_sources(
        &self,
        _: &mut Turn<'_>,
        _: Seq,
        _key: &str,
    ) -> Result<Option<Vec<OutputSource>>, Unreadable> {
        Ok(None)
    }

    /// Whether a signal that names no task may end this one.
    fn takes_signals(&self) -> bool {
        false
    }

    /// Whether this open task ends a synchronous call.
    fn blocks(&self, _: &Task) -> bool {
        false
    }

    /// What kind of text the input at these keys is.
    fn syntax_at(&self, _: &[&str]) -> Syntax {
        Syntax::Plain
    }

    /// A few words on what the task has done, for a timeline.
    fn remark(&self, _: &Task) -> Option<String> {
        None
    }

    /// The `taskType` and `taskDefName` that Conductor shows, where those are not the definition's.
    fn shown_as(&self) -> Option<&'static str> {
        None
    }
}

impl Nature {
    pub fn credits(self) -> u64 {
        u64::from(self != Self::Control)
    }

    /// Whether its tasks start only when someone takes them, so that `startDelay` means something.
    pub fn is_delayable(self) -> bool {
        matches!(self, Self::Worker | Self::Call)
    }
}

/// The type that `name` means, under its proper name. Workers do any type that is not known.
pub(crate) fn find(name: &str) -> (String, Nature, Compile) {
    match inventory::iter::<Known>().find(|Known(known, ..)| known.eq_ignore_ascii_case(name.trim())) {
        Some(&Known(known, nature, compile)) => (known.to_owned(), nature, compile),
        None => (name.to_owned(), Nature::Worker, worker::compile_unknown),
    }
}

pub fn task_types() -> impl Iterator<Item = &'static str> {
    let names: BTreeSet<_> = inventory::iter::<Known>().map(|Known(name, ..)| *name).collect();
    names.into_iter().filter(|name| !is_internal(name))
}

pub fn is_wait_type(declared_type: &str) -> bool {
    find(declared_type).1 == Nature::Waiting
}

pub(crate) fn is_internal(declared_type: &str) -> bool {
    [DELIVER_EVENT, FIRE_SCHEDULE, RETRY_FAILURE].contains(&declared_type)
}

pub fn unsupported(what: &str) -> String {
    format!("{what} is not supported by this version of Fermata; remove it")
}
