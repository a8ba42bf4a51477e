//! Records the conditions, actions and messages that had no effect, so that they are retried.

use fermata_core::{FailureInput, HandlerStep, Input, Message, Run, RunKey};

use super::batch::Batch;
use crate::Result;

/// What a run has attempted.
pub(super) enum Attempted {
    Step(HandlerStep),
    Message(Message),
}

impl Batch<'_> {
    /// Gives `result` to `sender` if that is the system run of a failure. Otherwise an error starts such a run.
    pub fn record_attempt(
        &mut self,
        sender: RunKey,
        attempted: Attempted,
        result: std::result::Result<(), String>,
    ) -> Result<()> {
        if self.run(sender).and_then(Run::failure).is_some() {
            return self.apply_failure_input(sender, FailureInput::Result(result));
        }
        let Err(cause) = result else { return Ok(()) };
        let failure = self.with_run(sender, |run, context| {
            Ok(match attempted {
                Attempted::Step(step) => run.build_handler_failure(step, cause, context.archive)?,
                Attempted::Message(message) => run.build_message_failure(message, cause, context.archive)?,
            })
        })?;
        // A damaged sender is not saved, so its message stays in its outbox.
        let Ok((plan, start, input)) = failure else { return Ok(()) };
        let id = self.start(plan, start)??;
        self.apply_failure_input(id.key, input)
    }

    /// Logs the first failed attempt and the last automatic one, without the cause, which may quote the payload.
    fn apply_failure_input(&mut self, key: RunKey, input: FailureInput) -> Result<()> {
        self.tell(key, Input::Failure(input))?;
        let Some((id, failure)) = self.run(key).and_then(|run| Some((run.id, run.failure()?))) else {
            return Ok(());
        };
        let outlook = match (failure.attempt_count, failure.next_attempt_at()) {
            (1, _) => "it will be retried",
            (_, None) => "no automatic retry is left",
            _ => return Ok(()),
        };
        tracing::warn!(
            failure = %id,
            handler = failure.handler,
            event = failure.event_name,
            action = failure.action,
            "an action failed, and {outlook}; `fermata event failures` shows the cause"
        );
        Ok(())
    }
}
