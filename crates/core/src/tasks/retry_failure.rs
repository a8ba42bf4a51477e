//! The system run of one failure: retries it with backoff, then keeps it until it is retried by hand or discarded.
//!
//! Its input is the event, and its variables are `{handlers}` with the handler as it was when the event came.

use super::TaskType;
use super::deliver_event::{build_condition_script, evaluate_without_script, send_action, send_actions};
use crate::decide::{Halt, Turn};
use crate::definition::Draft;
use crate::json::{Value, json};
use crate::run::{Payload, Phase};
use crate::{
    Action, Error, FailureInput, HandlerStep, Json, Lane, Message, ScriptError, Seq, Task, TaskStatus,
    Unreadable, limits,
};

/// The run's only task.
const SEQ: Seq = 1;

#[derive(Debug)]
struct RetryFailure;

task_type!(super::RETRY_FAILURE, Instant, compile);

fn compile(_: &mut Draft<'_, '_>) -> Box<dyn TaskType> {
    Box::new(RetryFailure)
}

impl TaskType for RetryFailure {
    fn begin(&self, turn: &mut Turn<'_>, _: Seq) -> Result<(), Halt> {
        Ok(begin_attempt(turn)?)
    }

    fn action(&self, turn: &mut Turn<'_>, task: &Task) -> Result<Option<Action>, Halt> {
        build_condition_script(turn, task)
    }

    fn on_script(&self, turn: &mut Turn<'_>, _: Seq, result: Result<Value, ScriptError>) -> Result<(), Halt> {
        match result {
            Ok(value) => resolve_condition(turn, super::script::holds(&value))?,
            Err(error) => {
                turn.rest(SEQ);
                let step = HandlerStep { handler_index: 0, action_index: None };
                turn.send(Message::Fail(step, error.to_string()));
            }
        }
        Ok(())
    }
}

pub(crate) fn apply_failure_input(turn: &mut Turn<'_>, input: FailureInput) -> Result<(), Error> {
    if turn.run.failure().is_none() && !matches!(input, FailureInput::Record(..)) {
        return Err(Error::NotFound(format!("No such event failure found by id: {}", turn.run.id)));
    }
    let is_script_pending = matches!(turn.load(SEQ)?.phase, Phase::Queued(..) | Phase::Claimed(_));
    match input {
        FailureInput::Record(mut failure, handlers) => {
            let cause = std::mem::take(&mut failure.cause);
            turn.run.record.failure = Some(failure);
            turn.run.set_payload(Payload::Variables, handlers);
            record_failed_attempt(turn, &cause);
        }
        FailureInput::Result(Err(cause)) => record_failed_attempt(turn, &cause),
        FailureInput::Result(Ok(())) => remove_failure(turn),
        // A second attempt beside the one that is under way could act twice.
        FailureInput::Retry if is_script_pending || turn.run.outbox().next().is_some() => {}
        FailureInput::Retry => begin_attempt(turn)?,
        FailureInput::Discard => {
            turn.run.record.outbox.clear();
            remove_failure(turn);
        }
    }
    Ok(())
}

fn record_failed_attempt(turn: &mut Turn<'_>, cause: &str) {
    let Some(failure) = &mut turn.run.record.failure else { return };
    failure.cause = cause.chars().take(limits::REASON_CHARS).collect();
    failure.attempt_count += 1;
    failure.last_failed_at = turn.now;
    let phase = failure.next_attempt_at().map_or(Phase::Resting, Phase::Delayed);
    turn.set_phase(SEQ, TaskStatus::InProgress, phase);
}

fn remove_failure(turn: &mut Turn<'_>) {
    turn.run.record.failure = None;
    turn.complete(SEQ);
}

/// Uses the handler as it is now, if it is still active for the event, so that an edit can cure the failure.
fn begin_attempt(turn: &mut Turn<'_>) -> Result<(), Unreadable> {
    turn.rest(SEQ);
    let Some(failure) = turn.run.failure().cloned() else { return Ok(()) };
    if let Some(message) = failure.message {
        turn.send(*message);
        return Ok(());
    }
    let event = turn.run.load_payload(Payload::Input, turn.archive)?;
    let handlers = turn.run.load_payload(Payload::Variables, turn.archive)?;
    let original = &handlers.value()["handlers"][0];
    let active = turn.workspace.handlers.of(&failure.event_name.unwrap_or_default());
    let current = active.into_iter().find(|handler| handler["name"] == original["name"]).unwrap_or(original);
    if let Some(index) = failure.action_index {
        let step = HandlerStep { handler_index: 0, action_index: Some(index) };
        send_action(turn, step, select_action(original, current, index as usize), event.value());
        return Ok(());
    }
    turn.edit(SEQ, |task| task.input = Json::unlimited(&json!({ "handlers": [current] })));
    match evaluate_without_script(current, event.value()) {
        Some(holds) => resolve_condition(turn, holds)?,
        None => turn.enqueue(SEQ, Lane::Scripts),
    }
    Ok(())
}

/// The action at `index` of the `current` handler, if that is an edit of the one that failed. Otherwise the original,
/// since actions that were only reordered may have acted already.
fn select_action<'a>(original: &'a Value, current: &'a Value, index: usize) -> &'a Value {
    let contains =
        |handler: &Value, action| handler["actions"].as_array().is_some_and(|it| it.contains(action));
    let (failed, candidate) = (&original["actions"][index], &current["actions"][index]);
    let is_edit = candidate["action"] == failed["action"]
        && !contains(current, failed)
        && !contains(original, candidate);
    if is_edit { candidate } else { failed }
}

/// The condition has given an answer, so the failure is over. An action that then fails is a new failure.
fn resolve_condition(turn: &mut Turn<'_>, holds: bool) -> Result<(), Unreadable> {
    if holds {
        send_actions(turn, SEQ)?;
    }
    remove_failure(turn);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_retry_takes_an_edited_action_but_never_another_one() {
        let build_handler = |names: &[&str]| {
            let actions = names.iter().map(|name| json!({ "action": "start_workflow", "name": name }));
            json!({ "actions": actions.collect::<Value>() })
        };
        let original = build_handler(&["done", "failed"]);
        for (current, expected) in [
            (&["done", "edited"][..], "edited"),
            (&["failed", "done"], "failed"),
            (&["edited", "done"], "failed"),
            (&["done", "new", "failed"], "failed"),
            (&["done"], "failed"),
        ] {
            assert_eq!(select_action(&original, &build_handler(current), 1)["name"], expected);
        }
    }
}
