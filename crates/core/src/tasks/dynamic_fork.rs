//! FORK_JOIN_DYNAMIC: a fork whose branches, one task each, come from its input.

use std::collections::HashSet;

use super::{Nature, TaskType, fork};
use crate::decide::{Halt, Turn};
use crate::definition::{Draft, NodeId};
use crate::expression::Syntax;
use crate::json::{self, Map, Value, json};
use crate::limits::FORK_BRANCHES;
use crate::run::Todo;
use crate::{Json, Node, Seq, Task, Unreadable};

/// The inputs that hold the branches, unless `forkTaskInputs` does.
#[derive(Debug)]
struct DynamicFork {
    /// A list of tasks, and an object with the input of each.
    tasks_and_inputs: Option<(String, String)>,
    /// The oldest form: `{"dynamicTasks": [{taskName, referenceName, type, input}]}`.
    described: Option<String>,
    optional: bool,
    /// Whether its inputs name an HTTP type, so that those with a `uri` are requests.
    has_http_branches: bool,
}

task_type!("FORK_JOIN_DYNAMIC", Control, compile);

fn compile(draft: &mut Draft<'_, '_>) -> Box<dyn TaskType> {
    let [tasks, inputs, described] =
        ["dynamicForkTasksParam", "dynamicForkTasksInputParamName", "dynamicForkJoinTasksParam"]
            .map(|key| draft.fields.text(key));
    if json::given(&draft.inputs, "forkTaskInputs").is_none() && described.is_none() {
        [(&tasks, "dynamicForkTasksParam"), (&inputs, "dynamicForkTasksInputParamName")]
            .into_iter()
            .filter(|(given, _)| given.is_none())
            .for_each(|(_, key)| draft.require(key));
    }
    let has_http_branches = names_http_type(&draft.inputs);
    Box::new(DynamicFork {
        tasks_and_inputs: tasks.zip(inputs),
        described,
        optional: draft.optional,
        has_http_branches,
    })
}

fn names_http_type(object: &Map) -> bool {
    let mut types = ["forkTaskType", "type"].into_iter().filter_map(|key| json::given(object, key)?.as_str());
    types.any(|name| {
        super::find(name).1 == Nature::Call && name.trim().to_ascii_uppercase().starts_with("HTTP")
    }) || object.values().flat_map(json::one_or_many).filter_map(Value::as_object).any(names_http_type)
}

/// The definition of one of a fork's branches.
pub(crate) fn branch_of(fork: &Task, index: u32) -> Option<Value> {
    fork.input.value()["forkedTaskDefs"].get(index as usize).filter(|_| fork.count.is_some()).cloned()
}

pub(crate) fn branch_references(fork: &Task) -> impl Iterator<Item = &str> {
    let references = fork.count.and_then(|_| fork.input.value()["forkedTasks"].as_array());
    references.into_iter().flatten().filter_map(Value::as_str)
}

impl TaskType for DynamicFork {
    fn begin(&self, turn: &mut Turn<'_>, seq: Seq) -> Result<(), Halt> {
        let (id, input) = (turn.task(seq).node, turn.task(seq).input.clone());
        turn.run.record.slots.forget_branches(id);
        let mut taken = references_of_other_forks(turn, id)?;
        let branches = self
            .branches(input.object(), &turn.node_of(seq).reference, taken.is_empty())
            .map_err(Halt::terminal)?;

        let mut references = Vec::new();
        for (index, branch) in branches.iter().enumerate() {
            let refuse = |cause: String| {
                Halt::terminal(format!("Branch {index} of the dynamic fork is not usable: {cause}"))
            };
            let node = Node::made_up(branch.clone(), &turn.workspace.task_defs)
                .map_err(|error| refuse(error.to_string()))?;
            if node.nature == Nature::Control && !matches!(&*node.declared_type, "NOOP" | "TERMINATE") {
                return Err(refuse(format!(
                    "a branch is one task, not a {}; put that in a sub-workflow",
                    node.declared_type
                )));
            }
            if !taken.insert(node.reference.clone()) || turn.plan.find(&node.reference).is_some() {
                return Err(refuse(format!("the reference `{}` is already in use", node.reference)));
            }
            references.push(node.reference);
        }
        let (count, mut shown) = (branches.len() as u32, input.value().clone());
        (shown["forkedTasks"], shown["forkedTaskDefs"]) = (references.into(), branches.into());
        turn.edit(seq, |task| (task.input, task.count) = (Json::unlimited(&shown), Some(count)));
        fork::complete_before_join(turn, seq)
    }

    fn go_on(&self, turn: &mut Turn<'_>, seq: Seq) {
        turn.run.record.agenda.push_back(Todo::Branch(seq, 0));
        turn.enter(turn.plan.after(turn.task(seq).node));
    }

    fn syntax_at(&self, keys: &[&str]) -> Syntax {
        match keys.last() {
            Some(key) if self.has_http_branches || key.eq_ignore_ascii_case("http_request") => {
                Syntax::HttpRequest { is_encoded: true }
            }
            _ => Syntax::Plain,
        }
    }

    fn shown_as(&self) -> Option<&'static str> {
        Some("FORK")
    }
}

impl DynamicFork {
    fn branches(&self, input: &Map, reference: &str, is_first_fork: bool) -> Result<Vec<Value>, String> {
        let given = |key: &str| json::given(input, key).unwrap_or(&Value::Null);
        match (given("forkTaskInputs"), &self.tasks_and_inputs, &self.described) {
            (inputs @ Value::Array(_), ..) | (inputs, None, None) => {
                let prefix = if is_first_fork { String::new() } else { format!("_{reference}") };
                Ok(self.alike(list(inputs, "forkTaskInputs")?, input, reference, &prefix))
            }
            (_, Some((tasks, inputs)), _) => {
                let with_input = |task: &Value| {
                    let mut task = task.as_object()?.clone();
                    let more = task
                        .get("taskReferenceName")
                        .and_then(Value::as_str)
                        .and_then(|it| given(inputs)[it].as_object());
                    let own = json::given(&task, "inputParameters").and_then(Value::as_object);
                    let merged: Map = own
                        .into_iter()
                        .chain(more)
                        .flatten()
                        .map(|(key, value)| (key.clone(), value.clone()))
                        .collect();
                    task.insert("inputParameters".to_owned(), merged.into());
                    Some(task.into())
                };
                Ok(list(given(tasks), tasks)?
                    .iter()
                    .map(|task| with_input(task).unwrap_or_else(|| task.clone()))
                    .collect())
            }
            (_, None, Some(key)) => {
                let task = |it: &Value| json!({ "name": it["taskName"], "taskReferenceName": it["referenceName"], "type": it["type"], "inputParameters": it["input"] });
                Ok(list(&given(key)["dynamicTasks"], key)?.iter().map(task).collect())
            }
        }
    }

    /// The same task or sub-workflow, once for each input.
    fn alike(&self, inputs: &[Value], settings: &Map, reference: &str, prefix: &str) -> Vec<Value> {
        let text = |key| json::given(settings, key).map(json::to_text);
        let workflow = text("forkTaskWorkflow");
        let task_type = if workflow.is_some() {
            "SUB_WORKFLOW".into()
        } else {
            text("forkTaskType").unwrap_or("SIMPLE".into())
        };
        let name = text("forkTaskName").unwrap_or(if task_type == "SIMPLE" {
            reference.into()
        } else {
            task_type.clone()
        });
        // These are repeated in every branch. Past the limit on names, any more of them would only fill memory.
        let [name, task_type] = [name, task_type].map(|text| clipped(&text));
        let branch = |(index, input): (usize, &Value)| {
            let mut input = if input.is_object() { input.clone() } else { json!({ "input": input }) };
            input["__index"] = index.into();
            let mut task = json!({ "name": name, "taskReferenceName": format!("{prefix}_{name}_{index}"), "type": task_type, "optional": self.optional });
            task["inputParameters"] = input;
            if let Some(workflow) = &workflow {
                task["subWorkflowParam"] = json!({ "name": clipped(workflow), "version": text("forkTaskWorkflowVersion").as_deref().map(clipped) });
            }
            task
        };
        inputs.iter().enumerate().map(branch).collect()
    }
}

/// Their branches may not have begun yet.
fn references_of_other_forks(turn: &mut Turn<'_>, own: NodeId) -> Result<HashSet<String>, Unreadable> {
    let mut references = HashSet::new();
    for (id, _) in (0..).zip(turn.plan.nodes()).filter(|(id, node)| *id != own && node.is_dynamic_fork()) {
        if let seq @ 1.. = turn.run.slot(id).seq {
            references.extend(branch_references(turn.load(seq)?).map(str::to_owned));
        }
    }
    Ok(references)
}

fn list<'a>(value: &'a Value, key: &str) -> Result<&'a [Value], String> {
    match value.as_array() {
        Some(items) if items.len() > FORK_BRANCHES => {
            Err(format!("A dynamic fork may have {FORK_BRANCHES} branches, but `{key}` has {}", items.len()))
        }
        Some(items) => Ok(items),
        None => Err(format!("The input `{key}` must hold a list, but is {}", crate::fields::describe(value))),
    }
}

fn clipped(name: &str) -> String {
    name.chars().take(crate::limits::NAME_BYTES + 1).collect()
}
