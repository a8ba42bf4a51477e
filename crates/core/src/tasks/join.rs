//! JOIN: stays open until each task in `joinOn`, and each task inside one, has ended or can no longer be reached.
//! Its output is theirs, and is not stored again.

use std::borrow::Cow;
use std::sync::OnceLock;

use super::TaskType;
use crate::decide::{Halt, Turn};
use crate::definition::{Draft, NodeId};
use crate::json::json;
use crate::limits::JOINED_OUTPUTS;
use crate::run::{OutputSource, Phase, Stand, Todo, branch_id, owner};
use crate::{Archive, Json, Plan, Run, RunStatus, Seq, Task, TaskStatus, Unreadable};

#[derive(Debug)]
struct Join {
    references: Vec<String>,
    /// The dynamic fork before it, whose branches it waits for instead.
    fork: Option<NodeId>,
    /// The fork before it, of either kind.
    opener: Option<NodeId>,
    /// The nodes of the plan that `references` name. Found on first use, because one may name a later task.
    planned_nodes: OnceLock<Vec<NodeId>>,
}

task_type!("JOIN", Control, compile);

fn compile(draft: &mut Draft<'_, '_>) -> Box<dyn TaskType> {
    let fork = draft.previous("FORK_JOIN_DYNAMIC");
    let (references, opener) = (draft.fields.texts("joinOn"), fork.or(draft.previous("FORK_JOIN")));
    match (fork, opener) {
        (None, Some(_)) if references.is_empty() => draft.warn(
            "joinOn",
            "`joinOn` is empty, so the join waits for no branch; list the last task of each".to_owned(),
        ),
        (None, _) => draft.note_joined_references(&references),
        _ => {}
    }
    Box::new(Join { references, fork, opener, planned_nodes: OnceLock::new() })
}

impl TaskType for Join {
    fn begin(&self, turn: &mut Turn<'_>, seq: Seq) -> Result<(), Halt> {
        if let Some(opener) = self.opener
            && turn.load(turn.run.slot(opener).seq)?.status == TaskStatus::Skipped
        {
            turn.complete(seq);
            return Ok(());
        }
        let forked = self.fork.map(|fork| turn.load(turn.run.slot(fork).seq)).transpose()?;
        let references =
            forked.map_or_else(|| json!(self.references), |fork| fork.input.value()["forkedTasks"].clone());
        turn.edit(seq, |task| task.input = Json::unlimited(&json!({ "joinOn": references })));
        Ok(())
    }

    fn remark(&self, task: &Task) -> Option<String> {
        awaited(task)
    }

    fn holds(&self) -> bool {
        true
    }

    fn is_ready(&self, turn: &mut Turn<'_>, own: NodeId) -> Result<bool, Unreadable> {
        if let Some(fork) = self.fork {
            return Ok(!turn.run.record.slots.has_open_branch(fork));
        }
        let (nodes, has_unknown_reference) = self.find_nodes(turn)?;
        // An unknown reference may name a branch of a dynamic fork that has yet to begin.
        let plan = turn.plan;
        let may_be_forked =
            has_unknown_reference && list_dynamic_forks(plan).any(|fork| is_reachable(turn.run, fork, own));
        Ok(!may_be_forked && !has_pending_node(turn, &nodes, own)?)
    }

    fn proceed(&self, turn: &mut Turn<'_>, seq: Seq) -> Result<(), Halt> {
        let mut joined = Vec::new();
        for &node in self.find_nodes(turn)?.0.iter() {
            // What a task did in an earlier pass of a loop does not count.
            let slot = turn.run.slot(node);
            joined.extend((!slot.is_open() && turn.is_current(node)?).then_some(slot.seq));
        }
        turn.run.load_each_header(joined.clone(), turn.archive)?;
        let gathered = joined.iter().map(|seq| outputs_in(turn, *seq)).sum::<Result<u64, _>>()?;
        let tasks = || joined.iter().filter_map(|&seq| turn.run.task(seq));
        let unsuccessful = || tasks().filter(|task| !task.status.is_success());
        let status =
            match unsuccessful().map(|task| task.status == TaskStatus::Canceled).reduce(|a, b| a && b) {
                Some(true) => TaskStatus::Canceled,
                Some(false) => TaskStatus::Failed,
                None if tasks().any(|task| task.status == TaskStatus::CompletedWithErrors) => {
                    TaskStatus::CompletedWithErrors
                }
                None => TaskStatus::Completed,
            };
        let reasons: Vec<_> = unsuccessful().filter_map(|task| task.reason.as_deref()).collect();
        let reason = (!reasons.is_empty()).then(|| reasons.join(" "));
        // Joins that name joins could double their outputs at each step.
        if gathered > JOINED_OUTPUTS {
            return Err(Halt::terminal(format!(
                "The join would gather more than {JOINED_OUTPUTS} outputs; name fewer other joins in `joinOn`"
            )));
        }
        turn.edit(seq, |task| (task.joined, task.count) = (Some(joined), Some(gathered as u32)));
        turn.finish(seq, status, reason.as_deref());
        Ok(())
    }

    fn list_joined_nodes(&self, plan: &Plan) -> Option<Vec<NodeId>> {
        Some(match (self.fork, self.get_planned_nodes(plan)) {
            (Some(fork), _) => vec![fork],
            (None, nodes) if nodes.len() == self.references.len() => nodes.to_vec(),
            (None, nodes) => nodes.iter().copied().chain(list_dynamic_forks(plan)).collect(),
        })
    }

    fn list_output_sources(&self, run: &Run, task: &Task) -> Vec<OutputSource> {
        // `joinOn` may name a task twice.
        let mut seen = std::collections::HashSet::new();
        let joined = task.joined.iter().flatten().filter(|seq| seen.insert(**seq));
        joined.filter_map(|seq| run.task(*seq)).map(|task| to_output_source(task, &run.plan)).collect()
    }

    fn load_output_sources(
        &self,
        run: &mut Run,
        seq: Seq,
        archive: &mut dyn Archive,
    ) -> Result<Vec<Seq>, Unreadable> {
        let joined = run.load_header(seq, archive)?.joined.clone().unwrap_or_default();
        run.load_each_header(joined.clone(), archive).map(|()| joined)
    }

    fn find_member_sources(
        &self,
        turn: &mut Turn<'_>,
        seq: Seq,
        key: &str,
    ) -> Result<Option<Vec<OutputSource>>, Unreadable> {
        let latest = turn.run.find_with_passes(key, turn.archive)?.map(|(node, _)| turn.run.slot(node).seq);
        // A later pass of a dynamic fork may have other branches than those that were joined.
        if latest.is_none() && self.fork.is_none_or(|fork| turn.run.slot(fork).seq < seq) {
            return Ok(Some(Vec::new()));
        }
        let Some(joined) = latest.filter(|it| turn.task(seq).joined.iter().any(|all| all.contains(it)))
        else {
            return Ok(None);
        };
        let plan = turn.plan;
        let source = to_output_source(turn.load(joined)?, plan);
        Ok((source.key == key).then(|| vec![source]))
    }

    fn shown_as(&self) -> Option<&'static str> {
        Some("JOIN")
    }
}

impl Join {
    fn get_planned_nodes(&self, plan: &Plan) -> &[NodeId] {
        self.planned_nodes.get_or_init(|| self.references.iter().filter_map(|it| plan.find(it)).collect())
    }

    /// The nodes that it names, and whether a reference names none so far.
    fn find_nodes(&self, turn: &mut Turn<'_>) -> Result<(Cow<'_, [NodeId]>, bool), Unreadable> {
        if let Some(fork) = self.fork {
            let branch_count = turn.run.record.slots.branch_count(fork);
            return Ok(((branch_id(fork, 0)..branch_id(fork, branch_count)).collect(), false));
        }
        let planned = self.get_planned_nodes(turn.plan);
        if planned.len() == self.references.len() {
            return Ok((planned.into(), false));
        }
        let mut nodes = Vec::new();
        for reference in &self.references {
            nodes.extend(turn.run.find(reference, turn.archive)?);
        }
        let has_unknown_reference = nodes.len() < self.references.len();
        Ok((nodes.into(), has_unknown_reference))
    }
}

fn to_output_source(task: &Task, plan: &Plan) -> OutputSource {
    OutputSource { pass: None, key: task.reference(plan).into_owned(), seq: task.seq }
}

fn list_dynamic_forks(plan: &Plan) -> impl Iterator<Item = NodeId> {
    (0..).zip(plan.nodes()).filter(|(_, node)| node.is_dynamic_fork()).map(|(id, _)| id)
}

/// Whether any of `nodes`, or a task inside one, is open or can still be reached while `join` stays open.
pub(super) fn has_pending_node(
    turn: &mut Turn<'_>,
    nodes: &[NodeId],
    join: NodeId,
) -> Result<bool, Unreadable> {
    if nodes.iter().any(|&node| has_open_task(turn.run, node, join)) {
        return Ok(true);
    }
    for &node in nodes {
        let is_reached = turn.is_current(node)?
            && turn.run.load_header(turn.run.slot(node).seq, turn.archive)?.phase != Phase::SkippedAhead;
        if !is_reached && is_reachable(turn.run, node, join) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Whether `node` or a node inside it has an open task that can end while `join` stays open.
fn has_open_task(run: &Run, node: NodeId, join: NodeId) -> bool {
    let is_open = |id| run.slot(id).is_open() && !is_blocked_by_join(&run.plan, id, join);
    run.plan.get_subtree(node).any(|id| is_open(id) || run.record.slots.has_open_branch(id))
}

impl Run {
    /// Makes the run due at once if it is at a join that format 3 would have held open for ever.
    pub fn wake_stalled_join(&mut self) {
        if self.status() != RunStatus::Running || !self.record.agenda.is_empty() {
            return;
        }
        let has_only_holding_tasks = self.open().all(|(_, slot)| slot.stand.contains(Stand::HOLDS));
        let is_stalled = |join: &NodeId| {
            let is_pending = |node| has_open_task(self, node, *join) || is_reachable(self, node, *join);
            let nodes = self.plan.node(owner(*join)).kind.list_joined_nodes(&self.plan);
            nodes.is_some_and(|nodes| has_only_holding_tasks || !nodes.into_iter().any(is_pending))
        };
        let stalled_join = self.record.slots.with(Stand::HOLDS).map(|(id, _)| id).find(is_stalled);
        // Entering a node that has a task does nothing, but is followed by a review of the joins.
        self.record.agenda.extend(stalled_join.map(Todo::Enter));
        self.unsaved.is_changed |= stalled_join.is_some();
    }
}

/// Whether the flow can come to `node` from an open task while `join` stays open.
fn is_reachable(run: &Run, node: NodeId, join: NodeId) -> bool {
    // Dynamic branches are listed last, and lead nowhere.
    let mut open_nodes = run.open().map(|(id, _)| id).take_while(|id| owner(*id) == *id);
    open_nodes.any(|id| !is_blocked_by_join(&run.plan, id, join) && run.plan.leads_to(id, node))
}

/// Whether `id` is `join` or a loop around it, which goes on only once `join` has ended.
fn is_blocked_by_join(plan: &Plan, id: NodeId, join: NodeId) -> bool {
    id == join || plan.loops_around(join).any(|outer| outer == id)
}

/// How many tasks' outputs the output of an ended one is made of.
fn outputs_in(turn: &mut Turn<'_>, seq: Seq) -> Result<u64, Unreadable> {
    let task = turn.task(seq);
    let (id, last) = (task.node, task.looping.as_ref().and(task.ended_after).unwrap_or(seq));
    turn.run.load_headers(seq..=last, turn.archive)?;
    let during = turn.run.tasks.range(seq..=last).map(|(_, held)| &held.task);
    let within =
        during.filter(|task| task.seq == seq || turn.plan.loops_around(task.node).any(|outer| outer == id));
    Ok(within.map(|task| 1 + task.joined.as_ref().and(task.count).map_or(0, u64::from)).sum())
}

pub(super) fn awaited(task: &Task) -> Option<String> {
    let references = task.input.value()["joinOn"].as_array().filter(|_| !task.status.is_terminal())?;
    Some(match &references[..] {
        [only] => format!("waits for `{}`", crate::json::to_text(only)),
        several => format!("waits on {} tasks", several.len()),
    })
}
