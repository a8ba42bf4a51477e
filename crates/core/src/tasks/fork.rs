//! FORK_JOIN: starts each of its branches, and the JOIN that follows it.

use super::TaskType;
use crate::decide::{Halt, Turn};
use crate::definition::{Draft, Nesting, NodeId};
use crate::{RunStatus, Seq};

#[derive(Debug)]
struct Fork {
    /// The first task of each branch.
    branches: Vec<NodeId>,
}

task_type!("FORK_JOIN", Control, compile);

fn compile(draft: &mut Draft<'_, '_>) -> Box<dyn TaskType> {
    let branches = draft.lists("forkTasks", Nesting::Branch);
    if branches.is_empty() {
        draft.require("forkTasks");
    }
    Box::new(Fork { branches: branches.into_iter().filter_map(|(_, first)| first).collect() })
}

impl TaskType for Fork {
    fn begin(&self, turn: &mut Turn<'_>, seq: Seq) -> Result<(), Halt> {
        complete_before_join(turn, seq)
    }

    fn go_on(&self, turn: &mut Turn<'_>, seq: Seq) {
        self.branches.iter().for_each(|first| turn.enter(Some(*first)));
        turn.enter(turn.plan.after(turn.task(seq).node));
    }

    fn shown_as(&self) -> Option<&'static str> {
        Some("FORK")
    }
}

pub(super) fn complete_before_join(turn: &mut Turn<'_>, seq: Seq) -> Result<(), Halt> {
    turn.complete(seq);
    let next = turn.plan.after(turn.task(seq).node);
    if next.is_none_or(|next| turn.plan.node(next).declared_type != "JOIN") {
        let reason =
            format!("The fork `{}` is not followed by a JOIN task; add one", turn.node_of(seq).reference);
        turn.end(RunStatus::Failed, Some(reason), None)?;
    }
    Ok(())
}
