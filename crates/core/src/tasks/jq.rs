//! JSON_JQ_TRANSFORM: runs a jq program over the task's input.

use super::{TaskType, script};
use crate::decide::{Halt, Turn};
use crate::definition::Draft;
use crate::expression::Syntax;
use crate::json::{self, Value, json};
use crate::{Action, Lane, Language, Script, ScriptError, Seq, Task};

const SOURCE: &str = "queryExpression";

#[derive(Debug)]
struct Jq;

task_type!("JSON_JQ_TRANSFORM", Instant, compile);

fn compile(draft: &mut Draft<'_, '_>) -> Box<dyn TaskType> {
    if json::given(&draft.inputs, SOURCE).is_none() {
        draft.require_input(SOURCE);
    }
    Box::new(Jq)
}

impl TaskType for Jq {
    fn begin(&self, turn: &mut Turn<'_>, seq: Seq) -> Result<(), Halt> {
        turn.enqueue(seq, Lane::Scripts);
        Ok(())
    }

    fn action(&self, _: &mut Turn<'_>, task: &Task) -> Result<Option<Action>, Halt> {
        let (source, argument) = (script::source(task, SOURCE).into_owned(), task.input.text().to_owned());
        Ok(Some(Action::Script(Script {
            language: Language::Jq,
            source,
            argument,
            zone: Default::default(),
        })))
    }

    fn on_script(
        &self,
        turn: &mut Turn<'_>,
        seq: Seq,
        result: Result<Value, ScriptError>,
    ) -> Result<(), Halt> {
        script::conclude(
            turn,
            seq,
            result.map(|all| json!({ "result": all[0], "resultList": all })),
            Halt::failed,
        )
    }

    fn takes_secrets(&self) -> bool {
        true
    }

    fn syntax_at(&self, keys: &[&str]) -> Syntax {
        script::syntax_of(keys, SOURCE, Syntax::Jq)
    }
}
