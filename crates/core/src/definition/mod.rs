//! Definitions, and the plans that they compile to.

mod advice;
mod compile;
mod compiler;
mod draft;
mod lean;
mod task_def;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use fermata_time::{Moment, Zone};

pub(crate) use self::draft::{Draft, Nesting, Typed};
pub use self::lean::lean;
pub(crate) use self::task_def::TimeoutPolicy;
pub use self::task_def::{TaskDef, TaskDefs};
use crate::expression::Template;
use crate::json::{self, Value};
use crate::run::owner;
use crate::tasks::{Nature, TaskType};
use crate::{Calendars, Error, Json, Settings, Unreadable, Violation, Violations};

/// A task's position in its definition, counted depth first, so that a loop's body is one range.
pub(crate) type NodeId = u32;

/// Names a snapshot by its content.
pub type PlanHash = [u8; 16];

/// A definition and the task definitions that it uses, as they were when a run started, ready to execute.
#[derive(Debug)]
pub struct Plan {
    pub name: String,
    pub version: u32,
    /// The whole definition in its clean form.
    pub definition: Json,
    pub hash: PlanHash,
    task_defs: Json,
    nodes: Vec<Arc<Node>>,
    by_reference: HashMap<String, NodeId>,
    pub(crate) input_template: Json,
    pub(crate) variables: Json,
    pub(crate) output: Option<Template>,
    /// Set only if the policy is to end the run.
    pub(crate) timeout: Option<Duration>,
    /// Resolves to `{name, version}`.
    pub(crate) failure_workflow: Option<Template>,
    pub(crate) run_limit: Option<RunLimit>,
    /// Resolves to `{cancelOn}`.
    pub(crate) cancel_on: Option<Template>,
    /// The name of each event that a wait is for, or `""` if that is an expression, and how far it looks back.
    pub(crate) awaited_events: Vec<(String, Duration)>,
    /// Empty if there are too many for a run to pin events by key.
    pub(crate) awaited_entries: Vec<crate::event::AwaitedEntry>,
    /// The names of the events that it waits for or is cancelled by, where those are typed.
    pub event_names: BTreeSet<String>,
    /// Whether a run of it can wait for an event, or be cancelled by one.
    pub(crate) may_listen: bool,
    /// Whether a run of it can start another run, or publish an event.
    pub(crate) sends_messages: bool,
    pub(crate) is_restartable: bool,
    /// The keys whose values are hidden from whoever reads a run.
    pub(crate) masked_fields: Vec<String>,
    /// Whether it is the engine's own, for work that users do not see as a run.
    pub(crate) is_errand: bool,
    /// What is legal but probably not meant.
    pub warnings: Vec<Violation>,
}

/// A limit on the open runs that share a key.
#[derive(Debug)]
pub(crate) struct RunLimit {
    /// Resolves to `{key}`.
    pub key: Template,
    pub most_open: u32,
    /// Whether a start past the limit is refused, rather than kept back.
    pub rejects: bool,
}

/// What is registered, for a definition to draw on.
#[derive(Clone, Copy)]
pub struct Library<'a> {
    pub task_defs: &'a TaskDefs,
    /// Given when a run is to start: the highest version of a workflow, for the sub-workflows that name none.
    pub highest_version: Option<&'a HighestVersion<'a>>,
}

pub type HighestVersion<'a> = dyn Fn(&str) -> Option<u32> + 'a;

/// One task of a definition.
#[derive(Debug)]
pub struct Node {
    pub name: String,
    pub reference: String,
    /// The `type` that the definition gives.
    pub declared_type: String,
    /// The task as the definition has it.
    pub source: Json,
    pub task_def: TaskDef,
    pub(crate) input: Template,
    /// The references of the waits whose resume links its inputs make.
    pub(crate) links_to: Vec<String>,
    pub(crate) optional: bool,
    pub(crate) permissive: bool,
    pub(crate) start_delay: Duration,
    pub(crate) enclosing_loop: Option<NodeId>,
    /// How many switches, forks and loops it stands in.
    pub(crate) depth: usize,
    /// The tasks in its branches or its body.
    inside: std::ops::Range<NodeId>,
    follow: Follow,
    pub(crate) nature: Nature,
    pub(crate) kind: Box<dyn TaskType>,
}

/// Where the flow goes after a task.
#[derive(Debug, Clone, Copy)]
enum Follow {
    Node(NodeId),
    /// The last task of a SWITCH's branch goes on to wherever the SWITCH would.
    SameAs(NodeId),
    End,
}

/// What saving a definition checks it against.
pub struct Checks<'a> {
    pub zone: &'a Zone,
    pub settings: &'a Settings,
    /// Absent if they cannot be known, and then any name passes.
    pub calendars: Option<&'a Calendars>,
    pub now: Moment,
    /// Says what is wrong with a script's syntax, without running it.
    pub script: &'a dyn Fn(&str) -> Result<(), String>,
}

impl Plan {
    /// Compiles a definition. With `checks`, as a save would.
    pub fn compile(
        definition: Value,
        library: Library<'_>,
        checks: Option<&Checks<'_>>,
    ) -> Result<Self, Error> {
        let violations = Violations::default();
        let plan = compile::compile(definition, library, checks, &violations);
        violations.or(plan)
    }

    /// What [`Self::from_snapshot`] reads.
    pub fn snapshot(&self) -> String {
        format!("[{},{}]", self.definition.text(), self.task_defs.text())
    }

    /// A run keeps going on its snapshot even if a later version would refuse to save that.
    pub fn from_snapshot(hash: PlanHash, snapshot: &[u8]) -> Result<Self, Unreadable> {
        let pair = json::parse_trusted(snapshot).ok().and_then(|pair| match pair {
            Value::Array(pair) => <[Value; 2]>::try_from(pair).ok(),
            _ => None,
        });
        let Some([definition, Value::Object(task_defs)]) =
            pair.filter(|_| crate::short_hash(snapshot) == hash)
        else {
            return Err(Unreadable("the snapshot of its definition is damaged".to_owned()));
        };
        let library = Library { task_defs: &task_defs, highest_version: None };
        Ok(Self { hash, ..compile::compile(definition, library, None, &Violations::default()) })
    }

    /// A plan of one task, of a type that only the engine uses.
    pub(crate) fn for_errand(task_type: &str) -> Arc<Self> {
        let definition = json::json!({ "name": task_type, "tasks": [{ "name": "it", "taskReferenceName": "it", "type": task_type }] });
        let library = Library { task_defs: &TaskDefs::new(), highest_version: None };
        compile::compile(definition, library, None, &Violations::default()).into()
    }

    pub(crate) fn find_wait(&self, reference: &str) -> Option<NodeId> {
        self.find(reference).filter(|id| self.node(*id).nature == Nature::Waiting)
    }

    /// Each `lookBack` with which its waits wait for the event `name`.
    pub fn list_look_backs(&self, name: &str) -> impl Iterator<Item = Duration> {
        let entries = self.awaited_events.iter().filter(move |(awaited, _)| awaited == name);
        entries.map(|(_, look_back)| *look_back).filter(|look_back| !look_back.is_zero())
    }

    pub fn rejects_excess_runs(&self) -> bool {
        self.run_limit.as_ref().is_some_and(|limit| limit.rejects)
    }

    pub(crate) fn has_sub_workflows(&self) -> bool {
        self.nodes.iter().any(|node| node.declared_type == "SUB_WORKFLOW" || node.is_dynamic_fork())
    }

    /// In the order of the definition.
    pub fn nodes(&self) -> impl Iterator<Item = &Node> {
        self.nodes.iter().map(|node| &**node)
    }

    /// Whether its runs can have tasks with references that it does not name.
    pub fn has_made_up_tasks(&self) -> bool {
        self.nodes().any(Node::is_dynamic_fork)
    }

    pub fn has_embedded_workflows(&self) -> bool {
        self.nodes().any(|node| !node.source.value()["subWorkflowParam"]["workflowDefinition"].is_null())
    }

    /// The loops around a node, innermost first.
    pub(crate) fn loops_around(&self, id: NodeId) -> impl Iterator<Item = NodeId> {
        std::iter::successors(self.node(owner(id)).enclosing_loop, |inner| self.node(*inner).enclosing_loop)
    }

    /// How many loops are around both nodes.
    pub(crate) fn count_shared_loops(&self, first: NodeId, second: NodeId) -> usize {
        self.loops_around(first).filter(|outer| self.node(*outer).inside.contains(&owner(second))).count()
    }

    pub(crate) fn node(&self, id: NodeId) -> &Arc<Node> {
        &self.nodes[id as usize]
    }

    pub(crate) fn find(&self, reference: &str) -> Option<NodeId> {
        self.by_reference.get(reference).copied()
    }

    /// A node and the nodes inside it, at any depth.
    pub(crate) fn get_subtree(&self, id: NodeId) -> std::ops::Range<NodeId> {
        id..self.nodes.get(id as usize).map_or(id + 1, |node| node.inside.end)
    }

    /// Whether the flow can come from an open task to another, short of the end of the branch or body that it is in.
    pub(crate) fn leads_to(&self, from: NodeId, to: NodeId) -> bool {
        let holds = |id: NodeId| self.nodes.get(id as usize).is_some_and(|node| node.inside.contains(&to));
        std::iter::successors(Some(from), |id| self.after(*id)).any(|id| id == to || holds(id))
    }

    pub(crate) fn after(&self, id: NodeId) -> Option<NodeId> {
        match self.nodes.get(id as usize)?.follow {
            Follow::Node(next) => Some(next),
            Follow::SameAs(parent) => self.after(parent),
            Follow::End => None,
        }
    }
}

impl Node {
    /// Compiles a task that was made up at run time. Its inputs are data, so nothing in them is resolved.
    pub(crate) fn made_up(task: Value, task_defs: &TaskDefs) -> Result<Self, Error> {
        let violations = Violations::default();
        let node = compiler::alone(task, task_defs, &violations);
        violations.or(node).map(|node| node.expect("only a violation leaves no node"))
    }

    pub(crate) fn from_own_source(source: &Json) -> Self {
        compiler::alone(source.value().clone(), &TaskDefs::new(), &Violations::default())
            .expect("its source is an object")
    }

    /// Whether it is done by a worker, an outside call or a person, rather than by the flow itself.
    pub fn is_done_outside(&self) -> bool {
        self.is_mockable() || self.is_wait()
    }

    pub fn is_mockable(&self) -> bool {
        self.nature == Nature::Worker || self.is_http()
    }

    pub fn is_http(&self) -> bool {
        self.nature == Nature::Call && self.declared_type.starts_with("HTTP")
    }

    pub(crate) fn is_dynamic_fork(&self) -> bool {
        self.declared_type == "FORK_JOIN_DYNAMIC"
    }

    pub fn is_wait(&self) -> bool {
        self.nature == Nature::Waiting
    }

    /// Whether this is its reference, or that with the suffix of a loop's pass.
    pub fn answers_to(&self, reference: &str) -> bool {
        let is_passes = |suffix: &str| suffix.split("__").all(|pass| pass.parse::<u32>().is_ok());
        reference
            .strip_prefix(&self.reference)
            .is_some_and(|rest| rest.is_empty() || rest.strip_prefix("__").is_some_and(is_passes))
    }

    /// The `taskType` of its tasks, which for a worker's task is the name that workers poll.
    pub fn task_type(&self) -> &str {
        match self.kind.shown_as() {
            Some(shown) => shown,
            None if self.declared_type == "SIMPLE" => &self.name,
            None => &self.declared_type,
        }
    }

    pub fn task_def_name(&self) -> &str {
        self.kind.shown_as().unwrap_or(&self.name)
    }
}
