//! A task of a definition while its type reads and checks it.

use super::compiler::{Compiler, Position};
use super::{Checks, Follow, Library, NodeId};
use crate::expression::{Template, has_expression};
use crate::json::{self, Map, Value};
use crate::{Fields, Location};

pub(crate) struct Draft<'a, 'c> {
    pub fields: Fields<'a>,
    /// Its `inputParameters`, with its task definition's template.
    pub inputs: Map,
    pub optional: bool,
    pub async_complete: bool,
    pub id: NodeId,
    pub(super) label: String,
    pub(super) position: Position,
    pub(super) compiler: &'a mut Compiler<'c>,
}

/// How a list of tasks inside a task relates to that task.
#[derive(Clone, Copy)]
pub(crate) enum Nesting {
    /// The flow goes through it and on.
    Case,
    /// The flow ends with it.
    Branch,
    LoopBody,
}

/// The inputs of a task, told apart by whether a save can know their values.
pub(crate) struct Typed {
    pub literals: Map,
    pub expressions: Map,
}

impl<'c> Draft<'_, 'c> {
    /// Present when the definition is being saved.
    pub fn checks(&self) -> Option<&'c Checks<'c>> {
        self.compiler.checks
    }

    pub fn typed(&self) -> Typed {
        let (expressions, literals) = self
            .inputs
            .clone()
            .into_iter()
            .partition(|(_, value)| value.as_str().is_some_and(has_expression));
        Typed { literals, expressions }
    }

    pub fn require(&self, key: &str) {
        self.fields.refuse(key, format!("{key} field is required for {}", self.label));
    }

    pub fn require_input(&self, key: &str) {
        self.refuse_input(key, format!("{key} field is required for {}", self.label));
    }

    pub fn required_text(&mut self, key: &str) -> String {
        self.fields.text(key).unwrap_or_else(|| {
            self.require(key);
            String::new()
        })
    }

    pub fn refuse_input(&self, key: &str, message: impl Into<String>) {
        let location = self.fields.location.join("inputParameters").join(key);
        self.fields.violations.add(location, message, json::given(&self.inputs, key));
    }

    /// Refuses the input `key` as an expression, if the workspace wants amounts typed.
    pub fn check_typed_amount(&self, typed: &Typed, key: &str) {
        let is_required = self.checks().is_some_and(|checks| checks.settings.limits.typed_amounts_only);
        if is_required && let Some(expression) = json::given(&typed.expressions, key) {
            let expression = crate::fields::describe(expression);
            self.refuse_input(key, format!("{expression} is an expression, but this workspace sets `typedAmountsOnly`; type the amount itself"));
        }
    }

    pub fn check_script(&self, key: &str, source: &str) {
        if let Some(Err(cause)) = self.checks().map(|checks| (checks.script)(source)) {
            self.fields.refuse(key, format!("Expression is not well formatted: {cause}"));
        }
    }

    pub fn warn(&mut self, key: &str, message: String) {
        self.compiler.warnings.push(super::advice::warning(self.fields.location.join(key), message));
    }

    /// For fields outside `inputParameters` that may be expressions.
    pub fn template(&mut self, fields: Value) -> Template {
        self.compiler.fields_template(fields)
    }

    pub fn library(&self) -> Library<'c> {
        self.compiler.library
    }

    /// The task before this one, if it is of that type.
    pub fn previous(&self, declared_type: &str) -> Option<NodeId> {
        let is_of_type = |id: &NodeId| {
            self.compiler.nodes[*id as usize].as_ref().is_some_and(|node| node.declared_type == declared_type)
        };
        self.position.previous.filter(is_of_type)
    }

    /// The id that the next task of the definition will get.
    pub fn next_id(&self) -> NodeId {
        self.compiler.nodes.len() as NodeId
    }

    /// Compiles the list of tasks in the field `key`, and gives its first.
    pub fn list(&mut self, key: &str, nesting: Nesting) -> Option<NodeId> {
        let (location, position) = (self.fields.location.join(key), self.inside(nesting));
        self.compiler.list(self.fields.map.get_mut(key)?.as_array_mut()?, &location, position)
    }

    /// Compiles each list of tasks in the list or object `key`, and gives its name and its first task.
    pub fn lists(&mut self, key: &str, nesting: Nesting) -> Vec<(String, Option<NodeId>)> {
        let (base, position) = (self.fields.location.join(key), self.inside(nesting));
        let lists: Vec<(String, Location, &mut Value)> = match self.fields.map.get_mut(key) {
            Some(Value::Object(map)) => {
                map.iter_mut().map(|(k, list)| (k.clone(), base.join(&**k), list)).collect()
            }
            Some(Value::Array(all)) => {
                all.iter_mut().enumerate().map(|(i, list)| (i.to_string(), base.join(i), list)).collect()
            }
            _ => Vec::new(),
        };
        let compile = |(name, location, list): (String, Location, &mut Value)| match list {
            Value::Array(tasks) => (name, self.compiler.list(tasks, &location, position)),
            other => {
                self.fields.violations.add(location, "expected a list of tasks", Some(other));
                (name, None)
            }
        };
        lists.into_iter().map(compile).collect()
    }

    fn inside(&self, nesting: Nesting) -> Position {
        let Position { depth, enclosing_loop, .. } = self.position;
        let (enclosing_loop, end) = match nesting {
            Nesting::Case => (enclosing_loop, Follow::SameAs(self.id)),
            Nesting::Branch => (enclosing_loop, Follow::End),
            Nesting::LoopBody => (Some(self.id), Follow::End),
        };
        Position { depth: depth + 1, enclosing_loop, end, previous: None }
    }
}
