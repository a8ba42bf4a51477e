//! Checks and tidies the tasks of a definition, and lays them out as nodes.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use fermata_time::excerpt;

use super::advice::{JoinedReference, Mention};
use super::{Checks, Draft, Follow, Library, Node, NodeId, TaskDef, TaskDefs};
use crate::expression::{Path, Syntax, Template};
use crate::json::{Map, Value, json};
use crate::limits::{DEFINITION_DEPTH, DEFINITION_TASKS};
use crate::tasks::{self, Nature};
use crate::topic::Wanted;
use crate::{Fields, Json, Location, Violation, Violations};

/// What an expression may start with, besides a task's reference.
const ROOTS: [&str; 6] =
    ["workflow", "system_today", "trigger_createdAt", "CPEWF_TASK_ID", "NETFLIX_ENV", "NETFLIX_STACK"];

pub(super) struct Compiler<'a> {
    pub checks: Option<&'a Checks<'a>>,
    /// A task's place is kept for it while the tasks inside it are compiled.
    pub nodes: Vec<Option<Node>>,
    violations: &'a Violations,
    workflow_name: String,
    pub library: Library<'a>,
    pub warnings: Vec<Violation>,
    /// Whether what looks like an expression is only text.
    is_data: bool,
    pub used_task_defs: Map,
    pub by_reference: HashMap<String, NodeId>,
    /// Roots that must turn out to be references, and where each was written.
    mentions: Vec<(Location, String, String)>,
    /// The same for what must turn out to be waits.
    links: Vec<(Location, String)>,
    /// The task whose input is being compiled, if it is being checked, and what such inputs have mentioned.
    reading: Option<NodeId>,
    pub read: Vec<Mention>,
    pub joined_references: Vec<JoinedReference>,
}

/// Where in its definition a list of tasks stands.
#[derive(Clone, Copy)]
pub(super) struct Position {
    pub depth: usize,
    pub enclosing_loop: Option<NodeId>,
    /// What follows the list's last task.
    pub end: Follow,
    /// The task before, in the same list.
    pub previous: Option<NodeId>,
}

pub(super) const TOP: Position =
    Position { depth: 0, enclosing_loop: None, end: Follow::End, previous: None };

/// One task by itself. Its source then carries its task definition, so that it can be compiled again without.
pub(super) fn alone(mut task: Value, task_defs: &TaskDefs, violations: &Violations) -> Option<Node> {
    let mut fields = Fields::of(&mut task, Location::default(), violations)?;
    if let Some(registered) = fields.text("name").and_then(|name| task_defs.get(&name)) {
        fields.fill("taskDefinition", registered.clone());
    }
    let library = Library { task_defs, highest_version: None };
    let mut compiler = Compiler { is_data: true, ..Compiler::new(String::new(), library, None, violations) };
    compiler.task(fields, TOP);
    compiler.nodes.swap_remove(0)
}

impl<'a> Compiler<'a> {
    pub fn new(
        workflow_name: String,
        library: Library<'a>,
        checks: Option<&'a Checks<'a>>,
        violations: &'a Violations,
    ) -> Self {
        let (nodes, warnings, used_task_defs, by_reference, mentions, links) = Default::default();
        Self {
            checks,
            nodes,
            violations,
            workflow_name,
            library,
            warnings,
            links,
            reading: None,
            read: Vec::new(),
            joined_references: Vec::new(),
            is_data: false,
            used_task_defs,
            by_reference,
            mentions,
        }
    }

    /// For fields outside `inputParameters` that may be expressions.
    pub fn fields_template(&mut self, fields: Value) -> Template {
        let fields = fields.as_object().cloned().unwrap_or_default();
        self.template(&fields, &Location::default(), &Wanted::syntax_at, None)
    }

    /// Compiles tasks that run one after another, and gives the first.
    pub fn list(&mut self, tasks: &mut [Value], location: &Location, position: Position) -> Option<NodeId> {
        if position.depth >= DEFINITION_DEPTH && !tasks.is_empty() {
            let message = format!("tasks are nested deeper than the limit of {DEFINITION_DEPTH} levels");
            self.violations.add(location.clone(), message, None);
            return None;
        }
        let (mut first, mut previous) = (None, None);
        for (index, task) in tasks.iter_mut().enumerate() {
            if self.nodes.len() == DEFINITION_TASKS {
                let message =
                    format!("a definition may have {DEFINITION_TASKS} tasks; use a loop, or split it");
                self.violations.add(location.join(index), message, None);
                break;
            }
            let Some(fields) = Fields::of(task, location.join(index), self.violations) else { continue };
            let id = self.task(fields, Position { previous, ..position });
            if let Some(Some(node)) = previous.replace(id).map(|previous| &mut self.nodes[previous as usize])
            {
                node.follow = Follow::Node(id);
            }
            first.get_or_insert(id);
        }
        first
    }

    fn task(&mut self, mut fields: Fields<'_>, position: Position) -> NodeId {
        let id = self.nodes.len() as NodeId;
        self.nodes.push(None);
        let [name, reference] = ["name", "taskReferenceName"].map(|key| {
            fields.name(key).unwrap_or_else(|| {
                fields.refuse(key, format!("WorkflowTask {key} cannot be empty or null"));
                String::new()
            })
        });
        if self.by_reference.insert(reference.clone(), id).is_some() && !reference.is_empty() {
            let message = format!(
                "taskReferenceName: {reference} should be unique across tasks for a given workflowDefinition: {}",
                self.workflow_name
            );
            fields.refuse("taskReferenceName", message);
        }
        let (declared_type, nature, compile) =
            tasks::find(&fields.fill("type", "SIMPLE").name("type").unwrap_or_default());
        fields.map.insert("type".to_owned(), declared_type.as_str().into());

        let task_def = self.task_def(&mut fields, &name, &declared_type, nature);
        let mut inputs =
            fields.fill("inputParameters", json!({})).object("inputParameters").cloned().unwrap_or_default();
        for (key, value) in task_def.input_template.object() {
            inputs.entry(key).or_insert_with(|| value.clone());
        }
        let [optional, permissive, async_complete] =
            ["optional", "permissive", "asyncComplete"].map(|key| fields.fill(key, false).flag(key));
        let start_delay = fields.fill("startDelay", 0).count("startDelay").filter(|_| nature.is_delayable());
        for key in ["defaultCase", "forkTasks", "joinOn", "defaultExclusiveJoinTask", "loopOver"] {
            fields.fill(key, json!([])).list(key);
        }
        for key in ["decisionCases", "onStateChange"] {
            fields.fill(key, json!({})).object(key);
        }

        let label = format!("taskType: {declared_type} taskName: {name}");
        let lent = Fields { map: fields.map, location: fields.location.clone(), violations: self.violations };
        let mut draft =
            Draft { fields: lent, inputs, optional, async_complete, id, label, position, compiler: self };
        let kind = compile(&mut draft);
        if tasks::is_internal(&declared_type) && (draft.checks().is_some() || draft.compiler.is_data) {
            draft.fields.refuse("type", "this type is Fermata's own; choose another");
        }
        let inputs = draft.inputs;
        // Conductor checks only the expressions of top-level tasks, and real definitions lean on that.
        let checked_as = (position.depth == 0).then_some(name.as_str());
        let location = fields.location.join("inputParameters");
        let earlier_links = self.links.len();
        self.reading = self.checks.map(|_| id);
        let input = self.template(&inputs, &location, &|keys| kind.syntax_at(keys), checked_as);
        self.reading = None;
        self.nodes[id as usize] = Some(Node {
            name,
            reference,
            declared_type,
            source: Json::unlimited(fields.map),
            task_def,
            input,
            links_to: self.links[earlier_links..].iter().map(|(_, reference)| reference.clone()).collect(),
            optional,
            permissive,
            start_delay: Duration::from_secs(start_delay.unwrap_or(0).into()),
            enclosing_loop: position.enclosing_loop,
            depth: position.depth,
            inside: id + 1..self.nodes.len() as NodeId,
            follow: position.end,
            nature,
            kind,
        });
        id
    }

    fn task_def(
        &mut self,
        fields: &mut Fields<'_>,
        name: &str,
        declared_type: &str,
        nature: Nature,
    ) -> TaskDef {
        let mut task_def = if let Some(mut inline) = fields.nested("taskDefinition") {
            TaskDef::read(&mut inline)
        } else if let Some(registered) = self.library.task_defs.get(name) {
            self.used_task_defs.insert(name.to_owned(), registered.clone());
            TaskDef::from_registered(registered.clone())
        } else if declared_type == "SIMPLE" {
            TaskDef::from_registered(json!({ "name": name }))
        } else {
            TaskDef::default()
        };
        task_def.retries = fields.count("retryCount").unwrap_or(task_def.retries);
        if nature == Nature::Waiting || matches!(declared_type, "TERMINATE" | "EVENT") {
            task_def.input_template = Json::default();
        }
        task_def
    }

    pub fn template(
        &mut self,
        object: &Map,
        location: &Location,
        syntax_at: &dyn Fn(&[&str]) -> Syntax,
        checked_as: Option<&str>,
    ) -> Template {
        if self.is_data {
            return Template::Fixed(Json::unlimited(object));
        }
        Template::compile(object, location, syntax_at, &mut |location, text, path: Result<&Path, &str>| {
            let refuse = |message: String| self.violations.add(location.clone(), message, Some(&text.into()));
            let name = |position: usize| path.ok()?.segments.get(position)?.name();
            if let Some((root, by)) =
                name(0).filter(|root| !ROOTS.contains(root) && *root != "resumeUrl").zip(self.reading)
            {
                self.read.push(Mention { location: location.clone(), root: root.to_owned(), by });
            }
            match (name(0), path, checked_as) {
                (Some("resumeUrl"), ..) => {
                    self.links.push((location.clone(), name(1).unwrap_or_default().to_owned()))
                }
                (.., Err(cause), Some(_)) => {
                    refuse(format!("`${{{}}}` is not a valid path: {cause}", excerpt(text)))
                }
                (Some(root), .., Some(task))
                    if !ROOTS.contains(&root) && !self.by_reference.contains_key(root) =>
                {
                    self.mentions.push((location.clone(), root.to_owned(), task.to_owned()));
                }
                _ => {}
            }
        })
    }

    pub fn check_mentions(&self) {
        for (location, reference) in
            self.links.iter().filter(|_| !self.by_reference.contains_key("resumeUrl"))
        {
            let node = self.by_reference.get(reference).and_then(|id| self.nodes[*id as usize].as_ref());
            if node.is_none_or(|node| node.nature != Nature::Waiting) {
                let message = format!(
                    "`resumeUrl.{}` must name a WAIT or HUMAN task of this workflow",
                    excerpt(reference)
                );
                self.violations.add(location.clone(), message, None);
            }
        }
        let mut seen = HashSet::new();
        for (location, root, task) in &self.mentions {
            if !self.by_reference.contains_key(root) && seen.insert((root, task)) {
                let message = format!(
                    "taskReferenceName: {} for given task: {task} is not defined in workflow definition. \
                     Start with `workflow.` or a task's reference, or write `$${{` for a literal `${{`",
                    excerpt(root)
                );
                self.violations.add(location.clone(), message, None);
            }
        }
    }
}
