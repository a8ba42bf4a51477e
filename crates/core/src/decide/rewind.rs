//! Undoing what follows from one task, so that the run can go on from it again. Other branches keep their tasks.
//!
//! What follows from a task is a matter of the definition, and not of the order in which tasks were created: the tasks
//! after it and inside it, the joins that wait for any of those, and the later passes of the loops around them.

use std::collections::VecDeque;

use super::Turn;
use crate::definition::NodeId;
use crate::run::{Phase, Slots, Todo, owner};
use crate::{Plan, Seq, Task, TaskStatus, Unreadable};

/// The pass of each loop around a task, outermost first. Their order as lists is their order in time.
type Passes = Vec<u32>;

/// For each node of a plan, the earliest passes from which on something holds for its tasks.
struct Bounds(Vec<Option<Passes>>);

/// The tasks that follow from one task, their origin.
pub(super) struct Dependents {
    pub origin_seq: Seq,
    origin_node: NodeId,
    origin_passes: Passes,
    /// The tasks that began because the origin ended. They are dropped.
    started: Bounds,
    /// The tasks that ended because the origin did. The loops and joins among them that are not dropped reopen.
    ended: Bounds,
}

/// One step of the search for dependents, about a node in some passes.
#[derive(Clone, Copy)]
enum Effect {
    Start,
    End,
    /// For a loop: a pass of its body, whose number is the last of the passes.
    Pass,
}

impl Bounds {
    fn new(plan: &Plan) -> Self {
        Self(plan.nodes().map(|_| None).collect())
    }

    fn contains(&self, node: NodeId, passes: &[u32]) -> bool {
        self.0[node as usize].as_deref().is_some_and(|first| first <= passes)
    }

    /// Returns whether that is new.
    fn insert(&mut self, node: NodeId, passes: &[u32]) -> bool {
        let is_new = !self.contains(node, passes);
        if is_new {
            self.0[node as usize] = Some(passes.to_vec());
        }
        is_new
    }
}

impl Dependents {
    pub fn find(plan: &Plan, origin: &Task) -> Self {
        let (mut started, mut ended, mut repeated) =
            (Bounds::new(plan), Bounds::new(plan), Bounds::new(plan));
        let waiting_joins = index_waiting_joins(plan);
        let list_inner_starts = |node: NodeId, passes: &[u32]| {
            let inner_nodes = plan.get_subtree(node).skip(1);
            inner_nodes
                .map(|inner| (Effect::Start, inner, pad_passes(plan, passes, inner)))
                .collect::<Vec<_>>()
        };
        let list_waiters = |node: NodeId, passes: &[u32]| {
            let joins = waiting_joins[node as usize].iter().map(|&join| {
                let shared_passes = &passes[..plan.count_shared_loops(node, join)];
                (Effect::End, join, pad_passes(plan, shared_passes, join))
            });
            let mut effects: Vec<_> = joins.collect();
            if let Some((outer, (pass, outer_passes))) =
                plan.node(node).enclosing_loop.zip(passes.split_last())
            {
                effects.push((Effect::Pass, outer, [outer_passes, &[pass + 1]].concat()));
                effects.push((Effect::End, outer, outer_passes.to_vec()));
            }
            effects
        };
        let mut pending = VecDeque::new();
        if owner(origin.node) == origin.node {
            pending.extend(list_inner_starts(origin.node, &origin.passes));
            pending.push_back((Effect::End, origin.node, origin.passes.clone()));
        } else {
            // Nothing comes after a dynamic branch but the joins that wait for its fork.
            pending.extend(list_waiters(owner(origin.node), &origin.passes));
        }
        while let Some((effect, node, passes)) = pending.pop_front() {
            match effect {
                Effect::Start if started.insert(node, &passes) => {
                    pending.extend(list_inner_starts(node, &passes));
                    pending.push_back((Effect::End, node, passes));
                }
                Effect::End if ended.insert(node, &passes) => {
                    pending.extend(list_waiters(node, &passes));
                    pending.extend(plan.after(node).map(|next| (Effect::Start, next, passes)));
                }
                Effect::Pass if repeated.insert(node, &passes) => {
                    pending.extend(list_inner_starts(node, &passes))
                }
                _ => {}
            }
        }
        let (origin_seq, origin_node, origin_passes) = (origin.seq, origin.node, origin.passes.clone());
        Self { origin_seq, origin_node, origin_passes, started, ended }
    }

    /// Whether `task` is the origin, or is dropped.
    pub fn is_repeated(&self, task: &Task) -> bool {
        task.seq == self.origin_seq || self.is_dropped(task)
    }

    fn is_dropped(&self, task: &Task) -> bool {
        let is_in_origin_pass = task.passes == self.origin_passes;
        if is_in_origin_pass && task.node == self.origin_node {
            return task.seq > self.origin_seq;
        }
        let is_branch_of_origin = is_in_origin_pass && owner(task.node) == self.origin_node;
        is_branch_of_origin || (self.has_started(task) && !self.is_earlier_skip(task))
    }

    fn has_started(&self, task: &Task) -> bool {
        self.started.contains(owner(task.node), &task.passes)
    }

    /// Whether an operator skipped `task` ahead of the flow before the origin was created. That skip stands.
    fn is_earlier_skip(&self, task: &Task) -> bool {
        task.seq < self.origin_seq
            && task.status == TaskStatus::Skipped
            && task.started_at.is_none()
            && (task.phase == Phase::SkippedAhead || task.ended_after.is_some())
    }
}

/// For each node, the joins that wait for it.
fn index_waiting_joins(plan: &Plan) -> Vec<Vec<NodeId>> {
    let mut waiting_joins: Vec<_> = plan.nodes().map(|_| Vec::new()).collect();
    for (join, node) in (0..).zip(plan.nodes()) {
        let named_nodes = node.kind.list_joined_nodes(plan).unwrap_or_default();
        let awaited_nodes = named_nodes.into_iter().flat_map(|named| plan.get_subtree(named));
        for awaited in awaited_nodes.filter(|&awaited| awaited < join || !plan.leads_to(join, awaited)) {
            waiting_joins[awaited as usize].push(join);
        }
    }
    waiting_joins
}

/// `outer_passes`, and then the first pass of each further loop around `node`.
fn pad_passes(plan: &Plan, outer_passes: &[u32], node: NodeId) -> Passes {
    let mut passes = outer_passes.to_vec();
    passes.resize(plan.loops_around(node).count(), 1);
    passes
}

impl Turn<'_> {
    /// Undoes all that followed from the origin of `dependents`, which is open again, and retries the unsuccessful
    /// tasks of other branches.
    pub(super) fn rewind(&mut self, dependents: &Dependents) -> Result<(), Unreadable> {
        let forgotten_failure = self.forgotten_failure()?;
        self.drop_tasks(|task| dependents.is_dropped(task))?;
        let has_undone_failure = match (forgotten_failure, &self.run.record.permitted_failure) {
            (Some(seq), _) => seq > dependents.origin_seq && !self.is_in_forgotten_pass(seq),
            (None, failure) => failure.as_ref().is_some_and(|(seq, _)| self.run.task(*seq).is_none()),
        };
        self.run.record.permitted_failure.take_if(|_| has_undone_failure);
        self.run.record.agenda.clear();
        self.rebuild_slots();
        let latest_seqs = self.run.tasks().filter(|task| self.run.slot(task.node).seq == task.seq);
        for seq in latest_seqs.map(|task| task.seq).collect::<Vec<_>>() {
            if seq != dependents.origin_seq {
                self.rewind_kept_task(seq, dependents)?;
            }
        }
        // Whatever followed these may have been dropped, or was still on the agenda.
        for seq in self.current()? {
            let task = self.task(seq);
            let is_in_open_loops =
                self.plan.loops_around(task.node).all(|outer| self.run.slot(outer).is_open());
            let has_gone_on = task.status.is_success() && task.phase != Phase::SkippedAhead;
            if has_gone_on && is_in_open_loops && owner(task.node) == task.node {
                self.run.record.agenda.push_back(Todo::Conclude(seq));
            }
        }
        self.retry_unsuccessful()?;
        if has_undone_failure {
            self.note_first_failure();
        }
        Ok(())
    }

    fn rebuild_slots(&mut self) {
        let mut slots = Slots::default();
        for task in self.run.tasks() {
            // A dynamic fork may have had more branches in an earlier pass.
            slots.forget_branches(task.node);
            slots.note(task, task.node(self.plan));
        }
        self.run.record.slots = slots;
    }

    /// Brings the latest task of a node back to how it stood while the origin was open. The loops around it come first.
    fn rewind_kept_task(&mut self, seq: Seq, dependents: &Dependents) -> Result<(), Unreadable> {
        let task = self.task(seq);
        let (node, is_unsuccessful) = (task.node, !task.status.is_success());
        if dependents.is_earlier_skip(task) && dependents.has_started(task) {
            self.load(seq)?;
            self.edit(seq, |task| task.phase = Phase::SkippedAhead);
        } else if task.ended_after.is_some()
            && task.started_at.is_some()
            && (dependents.ended.contains(node, &task.passes)
                || (is_unsuccessful && self.is_current(node)?))
        {
            self.hold_again(seq)?;
        }
        if !self.task(seq).status.is_terminal() && self.task(seq).started_at.is_some() {
            self.attempt(seq, |node, turn| node.kind.rewind(turn, seq))?;
        }
        Ok(())
    }

    /// Whether the task `failure_seq`, which `keepLastN` has dropped, was in a loop that the run still has. Such a loop
    /// goes back no further than the passes that it has kept.
    fn is_in_forgotten_pass(&self, failure_seq: Seq) -> bool {
        let Some(node) = self.run.record.forgotten_node else { return false };
        let loops = self.run.tasks().filter(|task| self.plan.loops_around(node).any(|id| id == task.node));
        loops.filter_map(|task| task.looping.as_ref()?.first_kept).any(|(_, seq)| failure_seq < seq)
    }
}
