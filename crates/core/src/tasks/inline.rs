//! INLINE: runs a script over the task's input, and outputs `{result}`.

use fermata_time::excerpt;

use super::TaskType;
use super::script::{self, EVALUATORS, Evaluator};
use crate::decide::{Halt, Turn};
use crate::definition::Draft;
use crate::expression::Syntax;
use crate::json::{self, Value, json};
use crate::{Action, Lane, ScriptError, Seq, Task};

#[derive(Debug)]
struct Inline;

task_type!("INLINE", Instant, compile);

fn compile(_: &mut Draft<'_, '_>) -> Box<dyn TaskType> {
    Box::new(Inline)
}

impl TaskType for Inline {
    fn begin(&self, turn: &mut Turn<'_>, seq: Seq) -> Result<(), Halt> {
        let input = turn.task(seq).input.object();
        let name = json::given(input, "evaluatorType").map_or("javascript".into(), json::to_text);
        let evaluator = EVALUATORS.iter().find(|(known, _)| known.eq_ignore_ascii_case(name.trim()));
        let result = match (evaluator, json::given(input, "expression")) {
            (None, _) => Err(format!("There is no evaluator `{}`; use `javascript`", excerpt(&name))),
            (_, None) => Err("The script is blank; put it in the input `expression`".to_owned()),
            (Some((_, Evaluator::ValueParam)), Some(key)) => {
                Ok(input.get(&*json::to_text(key)).cloned().unwrap_or_default())
            }
            (Some((_, Evaluator::JavaScript)), Some(_)) => {
                turn.enqueue(seq, Lane::Scripts);
                return Ok(());
            }
        };
        self.on_script(turn, seq, result.map_err(ScriptError::Threw))
    }

    fn action(&self, _: &mut Turn<'_>, task: &Task) -> Result<Option<Action>, Halt> {
        Ok(script::action(&script::source(task, "expression"), task.input.text()))
    }

    fn on_script(
        &self,
        turn: &mut Turn<'_>,
        seq: Seq,
        result: Result<Value, ScriptError>,
    ) -> Result<(), Halt> {
        // Only running out of time might go better another time.
        let fail = |error| {
            if let ScriptError::OutOfTime(_) = error { Halt::failed(error) } else { Halt::terminal(error) }
        };
        script::conclude(turn, seq, result.map(|result| json!({ "result": result })), fail)
    }

    fn takes_secrets(&self) -> bool {
        true
    }

    fn syntax_at(&self, keys: &[&str]) -> Syntax {
        script::syntax_of(keys, "expression", Syntax::Script)
    }
}
