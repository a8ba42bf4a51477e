//! What the types that evaluate something have in common.

use std::borrow::Cow;

use fermata_time::Zone;

use crate::decide::{Halt, Turn};
use crate::expression::Syntax;
use crate::json::{self, Map, Value, json};
use crate::{Action, Json, Language, Script, ScriptError, Seq, Task};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Evaluator {
    JavaScript,
    /// The expression is a key of the input.
    ValueParam,
}

pub(super) const EVALUATORS: [(&str, Evaluator); 3] = [
    ("javascript", Evaluator::JavaScript),
    ("graaljs", Evaluator::JavaScript),
    ("value-param", Evaluator::ValueParam),
];

pub(super) fn action(source: &str, argument: &str) -> Option<Action> {
    Some(Action::Script(Script {
        language: Language::JavaScript,
        source: crate::expression::with_length_as_property(source),
        argument: argument.to_owned(),
        zone: Zone::default(),
    }))
}

/// The text of the input that holds a task's program.
pub(super) fn source<'a>(task: &'a Task, key: &str) -> Cow<'a, str> {
    json::given(task.input.object(), key).map(json::to_text).unwrap_or_default()
}

pub(super) fn syntax_of(keys: &[&str], wanted: &str, syntax: Syntax) -> Syntax {
    if matches!(keys, [key] if key.eq_ignore_ascii_case(wanted)) { syntax } else { Syntax::Plain }
}

/// Completes a task with `output`, or fails it with `{error}` and the status that `fail` gives.
pub(super) fn conclude(
    turn: &mut Turn<'_>,
    seq: Seq,
    output: Result<Value, ScriptError>,
    fail: fn(ScriptError) -> Halt,
) -> Result<(), Halt> {
    match output {
        Ok(output) => turn.set_output(seq, Json::new(output.as_object().unwrap_or(&Map::new()))?),
        Err(error) => {
            turn.set_output(seq, Json::unlimited(&json!({ "error": error.to_string() })));
            return Err(fail(error));
        }
    }
    turn.complete(seq);
    Ok(())
}

/// A condition holds only for `true` or a number above 0.
pub(super) fn holds(result: &Value) -> bool {
    result.as_bool().or(result.as_f64().map(|number| number > 0.0)).unwrap_or(false)
}
