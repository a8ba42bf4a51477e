//! The errand of an event: tells its waits, then each handler. Being a run, it survives crashes and acts only once.

use super::{TaskType, script};
use crate::decide::{Halt, Turn};
use crate::definition::Draft;
use crate::json::{self, Value, json};
use crate::run::Payload;
use crate::{
    Action, HandlerStep, Json, Lane, Message, Position, ScriptError, Seq, Stamp, Task, Topic, Unreadable,
    event,
};

#[derive(Debug)]
struct DeliverEvent;

task_type!(super::DELIVER_EVENT, Instant, compile);

fn compile(_: &mut Draft<'_, '_>) -> Box<dyn TaskType> {
    Box::new(DeliverEvent)
}

/// The task's input has the handlers as they were when the event came, and its count says how many have had it.
fn handler(task: &Task) -> Option<&Value> {
    task.input.value()["handlers"].get(task.count.unwrap_or(0) as usize)
}

fn get_condition(handler: &Value) -> Option<&str> {
    json::given(handler.as_object()?, "condition")?.as_str()
}

impl TaskType for DeliverEvent {
    fn begin(&self, turn: &mut Turn<'_>, seq: Seq) -> Result<(), Halt> {
        let event = turn.run.load_payload(Payload::Input, turn.archive)?;
        let handlers = event.value()["name"].as_str().map(|name| turn.workspace.handlers.of(name));
        turn.edit(seq, |task| task.input = Json::unlimited(&json!({ "handlers": handlers })));
        // Before the handlers, so that a run which one of them starts is not cancelled by the same event.
        let text = |key| event.value()[key].as_str();
        let name = text("name").unwrap_or_default();
        let position = Position(event.value()["position"].as_i64().unwrap_or_default());
        let event = Stamp { topic: Topic::new(name, text("key")), position };
        turn.send(Message::Announce { event, after: None });
        go_on(turn, seq, None)
    }

    fn action(&self, turn: &mut Turn<'_>, task: &Task) -> Result<Option<Action>, Halt> {
        build_condition_script(turn, task)
    }

    fn on_script(
        &self,
        turn: &mut Turn<'_>,
        seq: Seq,
        result: Result<Value, ScriptError>,
    ) -> Result<(), Halt> {
        go_on(turn, seq, Some(result.map(|result| script::holds(&result))))
    }
}

/// Goes through the handlers until one has a condition. `verdict` is on the condition of the first.
fn go_on(turn: &mut Turn<'_>, seq: Seq, mut verdict: Option<Result<bool, ScriptError>>) -> Result<(), Halt> {
    let event = turn.run.load_payload(Payload::Input, turn.archive)?;
    while let Some(handler) = handler(turn.task(seq)) {
        match verdict.take().or_else(|| evaluate_without_script(handler, event.value()).map(Ok)) {
            None => {
                turn.enqueue(seq, Lane::Scripts);
                return Ok(());
            }
            Some(Ok(false)) => {}
            Some(Ok(true)) => send_actions(turn, seq)?,
            Some(Err(error)) => {
                let step = begin_handler(turn, seq)?;
                turn.send(Message::Fail(step, error.to_string()));
            }
        }
        turn.edit(seq, |task| *task.count.get_or_insert(0) += 1);
    }
    turn.complete(seq);
    Ok(())
}

/// Whether the condition of `handler` holds for `event`, or `None` if that takes a script.
pub(super) fn evaluate_without_script(handler: &Value, event: &Value) -> Option<bool> {
    let Some(condition) = get_condition(handler).map(str::trim) else { return Some(true) };
    let evaluator = json::given(handler.as_object()?, "evaluatorType")?.as_str()?;
    if !evaluator.eq_ignore_ascii_case("value-param") {
        return None;
    }
    // Editors write `value-param` beside scripts too, so only a plain name is a key that the payload may lack.
    let is_plain_name = condition != "true"
        && condition.starts_with(|it: char| it.is_alphabetic() || it == '_')
        && condition.chars().all(|it| it.is_alphanumeric() || matches!(it, '_' | '-'));
    let value = event["payload"].get(condition);
    value.map(|value| json::to_flag(value) == Some(true)).or(is_plain_name.then_some(false))
}

pub(super) fn build_condition_script(turn: &mut Turn<'_>, task: &Task) -> Result<Option<Action>, Halt> {
    let event = turn.run.load_payload(Payload::Input, turn.archive)?;
    let condition = handler(task).and_then(get_condition).unwrap_or_default();
    Ok(script::action(condition, &event::expanded(&event.value()["payload"]).to_string()))
}

/// Returns the condition step of the current handler. The handlers are copied to the run's variables, since a
/// failure needs its handler and can be recorded after the task has been dropped.
fn begin_handler(turn: &mut Turn<'_>, seq: Seq) -> Result<HandlerStep, Unreadable> {
    let task = turn.task(seq);
    let (handlers, handler_index) = (task.input.clone(), task.count.unwrap_or(0));
    if turn.run.load_payload(Payload::Variables, turn.archive)?.text() != handlers.text() {
        turn.run.set_payload(Payload::Variables, handlers);
    }
    Ok(HandlerStep { handler_index, action_index: None })
}

/// Sends one message for each action of the current handler.
pub(super) fn send_actions(turn: &mut Turn<'_>, seq: Seq) -> Result<(), Unreadable> {
    let event = turn.run.load_payload(Payload::Input, turn.archive)?;
    let step = begin_handler(turn, seq)?;
    let handlers = turn.task(seq).input.clone();
    let actions = handlers.value()["handlers"][step.handler_index as usize]["actions"].as_array();
    for (index, action) in (0..).zip(actions.into_iter().flatten()) {
        send_action(turn, HandlerStep { action_index: Some(index), ..step }, action, event.value());
    }
    Ok(())
}

pub(super) fn send_action(turn: &mut Turn<'_>, step: HandlerStep, action: &Value, event: &Value) {
    turn.send(match event::build_action_message(action, event) {
        Ok(message) => Message::Attempt(step, message.into()),
        Err(cause) => Message::Fail(step, cause),
    });
}
