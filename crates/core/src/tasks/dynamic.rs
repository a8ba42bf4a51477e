//! DYNAMIC: becomes the worker's task that one of its inputs names.

use super::TaskType;
use crate::decide::{Halt, Turn};
use crate::definition::Draft;
use crate::json::{self, json};
use crate::{Node, Seq};

#[derive(Debug)]
struct Dynamic {
    name_key: String,
}

task_type!("DYNAMIC", Worker, compile);

fn compile(draft: &mut Draft<'_, '_>) -> Box<dyn TaskType> {
    Box::new(Dynamic { name_key: draft.required_text("dynamicTaskNameParam") })
}

impl TaskType for Dynamic {
    fn begin(&self, turn: &mut Turn<'_>, seq: Seq) -> Result<(), Halt> {
        let (input, mut source) = (turn.task(seq).input.clone(), turn.node_of(seq).source.value().clone());
        let missing =
            || Halt::terminal(format!("The input `{}` is to name the task, but has no value", self.name_key));
        source["name"] = json::given(input.object(), &self.name_key).ok_or_else(missing)?.clone();
        (source["type"], source["inputParameters"]) = (json!("SIMPLE"), input.value().clone());
        let node = Node::made_up(source, &turn.workspace.task_defs).map_err(Halt::terminal)?;
        let input = node.task_def.with_defaults(input)?;
        turn.edit(seq, |task| (task.own_node, task.input) = (Some(node.into()), input));
        turn.begin(&turn.node_of(seq), seq)
    }

    fn takes_secrets(&self) -> bool {
        true
    }
}
