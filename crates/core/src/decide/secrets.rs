//! Secrets at the edges of a run: filled in as a task is handed out, and redacted from what comes back.

use fermata_time::excerpt;

use super::{Halt, Outcome, ScriptError, Turn, Update};
use crate::expression::Redactor;
use crate::{Json, Secrets, Seq, limits};

impl Turn<'_> {
    /// The server's secrets, unless the run's definition came from data.
    pub(super) fn get_secrets(&self) -> Option<&Secrets> {
        (!self.run.origin.is_definition_from_data).then_some(&self.workspace.secrets)
    }

    pub(super) fn input_with_secrets(&self, seq: Seq) -> Result<Json, Halt> {
        let task = self.task(seq);
        match (task.blanks.as_deref(), self.get_secrets()) {
            (None | Some([]), _) => Ok(task.input.clone()),
            (Some(blanks), Some(secrets)) => secrets.fill(&task.input, blanks).map_err(Halt::terminal),
            (Some([blank, ..]), None) => Err(Halt::terminal(format!(
                "`{}` is not available: this run's definition came from data, so it gets no secrets. \
                 Save the workflow, and start it by name",
                excerpt(blank.split_text(&task.input)[1])
            ))),
        }
    }

    /// None if the task has no secrets.
    pub(super) fn build_redactor(&self, seq: Seq) -> Option<Redactor> {
        let task = self.task(seq);
        Some(self.get_secrets()?.build_redactor(&task.input, task.blanks.as_ref()?))
    }

    /// Errors are truncated only here, because a secret that has been cut no longer matches.
    pub(super) fn redact_outcome(&self, seq: Seq, outcome: &mut Outcome) {
        let redactor = self.build_redactor(seq);
        match outcome {
            Outcome::Script(Err(ScriptError::Threw(message))) | Outcome::Call(Err(message)) => {
                redactor.inspect(|redactor| redactor.redact_error(message));
                *message = message.chars().take(limits::REASON_CHARS).collect();
            }
            Outcome::Script(Ok(result)) => _ = redactor.inspect(|redactor| redactor.redact_value(result)),
            Outcome::Call(Ok(reply)) => _ = redactor.inspect(|redactor| reply.redact(redactor)),
            _ => {}
        }
    }

    pub(super) fn redact_update(&self, seq: Seq, update: &mut Update) {
        if let Some(redactor) = self.build_redactor(seq) {
            update.output = redactor.redact_json(&update.output);
            update.reason.iter_mut().chain(&mut update.log).for_each(|text| redactor.redact_string(text));
        }
    }
}
