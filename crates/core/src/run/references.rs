//! Which node a reference means.

use super::{Archive, Run, branch_id};
use crate::Unreadable;
use crate::definition::NodeId;
use crate::tasks::branch_references;

impl Run {
    /// The node with this reference: one of the plan's, or a branch of a dynamic fork.
    pub(crate) fn find(
        &mut self,
        reference: &str,
        archive: &mut dyn Archive,
    ) -> Result<Option<NodeId>, Unreadable> {
        if let Some(planned) = self.plan.find(reference) {
            return Ok(Some(planned));
        }
        for fork in self.record.slots.forks() {
            let seq = self.slot(fork).seq;
            self.load_tasks(seq..=seq, archive)?;
            if let Some(index) =
                self.task(seq).and_then(|fork| branch_references(fork).position(|it| it == reference))
            {
                return Ok(Some(branch_id(fork, index as u32)));
            }
        }
        Ok(None)
    }

    /// Reads `a`, or `a__3` for the third pass of a loop, or `a__2__3` inside two.
    pub(crate) fn find_with_passes(
        &mut self,
        mut reference: &str,
        archive: &mut dyn Archive,
    ) -> Result<Option<(NodeId, Vec<u32>)>, Unreadable> {
        let mut passes = Vec::new();
        while passes.len() <= crate::limits::DEFINITION_DEPTH {
            if let Some(node) = self.find(reference, archive)? {
                return Ok(Some((node, passes)));
            }
            let Some((plain, Ok(pass))) =
                reference.rsplit_once("__").map(|(plain, pass)| (plain, pass.parse()))
            else {
                break;
            };
            reference = plain;
            passes.insert(0, pass);
        }
        Ok(None)
    }
}
