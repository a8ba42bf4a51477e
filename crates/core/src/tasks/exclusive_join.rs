//! EXCLUSIVE_JOIN: after a SWITCH, takes on the result of whichever of the listed tasks ran. If none can run any
//! more, it completes with no output.

use super::TaskType;
use super::join::has_pending_node;
use crate::decide::{Halt, Turn};
use crate::definition::{Draft, NodeId};
use crate::json::json;
use crate::{Json, Plan, Seq, TaskStatus, Unreadable};

#[derive(Debug)]
struct ExclusiveJoin {
    references: Vec<String>,
    defaults: Vec<String>,
}

task_type!("EXCLUSIVE_JOIN", Control, compile);

fn compile(draft: &mut Draft<'_, '_>) -> Box<dyn TaskType> {
    let references = draft.fields.texts("joinOn");
    draft.note_joined_references(&references);
    Box::new(ExclusiveJoin { references, defaults: draft.fields.texts("defaultExclusiveJoinTask") })
}

impl TaskType for ExclusiveJoin {
    fn begin(&self, turn: &mut Turn<'_>, seq: Seq) -> Result<(), Halt> {
        let input = json!({ "joinOn": self.references, "defaultExclusiveJoinTask": self.defaults });
        turn.edit(seq, |task| task.input = Json::unlimited(&input));
        Ok(())
    }

    fn remark(&self, task: &crate::Task) -> Option<String> {
        super::join::awaited(task)
    }

    fn holds(&self) -> bool {
        true
    }

    fn is_ready(&self, turn: &mut Turn<'_>, own: NodeId) -> Result<bool, Unreadable> {
        let awaited_nodes = match self.find_chosen_node(turn)? {
            Some(chosen) => vec![chosen],
            None => self.list_candidates(turn.plan).collect(),
        };
        Ok(!has_pending_node(turn, &awaited_nodes, own)?)
    }

    fn proceed(&self, turn: &mut Turn<'_>, seq: Seq) -> Result<(), Halt> {
        let chosen = self.find_chosen_node(turn)?.map(|node| turn.run.slot(node));
        if let Some(slot) = chosen.filter(|slot| !slot.is_open()) {
            let chosen = turn.task(slot.seq);
            if !chosen.status.is_success() {
                return Err(Halt::failed(chosen.reason.clone().unwrap_or_default()));
            }
            let output = turn.run.load_output(slot.seq, turn.archive)?;
            turn.set_output(seq, output);
        }
        turn.complete(seq);
        Ok(())
    }

    fn list_joined_nodes(&self, plan: &Plan) -> Option<Vec<NodeId>> {
        Some(self.list_candidates(plan).collect())
    }

    fn shown_as(&self) -> Option<&'static str> {
        Some("EXCLUSIVE_JOIN")
    }
}

impl ExclusiveJoin {
    fn list_candidates(&self, plan: &Plan) -> impl Iterator<Item = NodeId> {
        self.references.iter().chain(&self.defaults).filter_map(|reference| plan.find(reference))
    }

    fn find_chosen_node(&self, turn: &mut Turn<'_>) -> Result<Option<NodeId>, Unreadable> {
        let plan = turn.plan;
        for node in self.list_candidates(plan) {
            let seq = turn.run.slot(node).seq;
            if turn.is_current(node)? && turn.load(seq)?.status != TaskStatus::Skipped {
                return Ok(Some(node));
            }
        }
        Ok(None)
    }
}
