//! LAMBDA: the older form of INLINE, whose script is the body of a function.

use super::{TaskType, script};
use crate::decide::{Halt, Turn};
use crate::definition::Draft;
use crate::expression::Syntax;
use crate::json::{Value, json};
use crate::{Action, Lane, ScriptError, Seq, Task};

const SOURCE: &str = "scriptExpression";

#[derive(Debug)]
struct Lambda;

task_type!("LAMBDA", Instant, compile);

fn compile(_: &mut Draft<'_, '_>) -> Box<dyn TaskType> {
    Box::new(Lambda)
}

impl TaskType for Lambda {
    fn begin(&self, turn: &mut Turn<'_>, seq: Seq) -> Result<(), Halt> {
        if script::source(turn.task(seq), SOURCE).is_empty() {
            return self.on_script(
                turn,
                seq,
                Err(ScriptError::Threw(format!("The script is blank; put it in the input `{SOURCE}`"))),
            );
        }
        turn.enqueue(seq, Lane::Scripts);
        Ok(())
    }

    fn action(&self, _: &mut Turn<'_>, task: &Task) -> Result<Option<Action>, Halt> {
        Ok(script::action(
            &format!("(function () {{ {}\n}})()", script::source(task, SOURCE)),
            task.input.text(),
        ))
    }

    fn on_script(
        &self,
        turn: &mut Turn<'_>,
        seq: Seq,
        result: Result<Value, ScriptError>,
    ) -> Result<(), Halt> {
        script::conclude(turn, seq, result.map(|result| json!({ "result": result })), Halt::failed)
    }

    fn takes_secrets(&self) -> bool {
        true
    }

    fn syntax_at(&self, keys: &[&str]) -> Syntax {
        script::syntax_of(keys, SOURCE, Syntax::Script)
    }
}
