//! Putting real values back into an input that was made from a masked copy of the run.

use super::{Input, Rerun, Turn};
use crate::run::{Payload, restore_masked_values};
use crate::{Error, Json};

impl Turn<'_> {
    /// Replaces the placeholders of masked fields in `input` by the values that they would otherwise overwrite.
    pub(super) fn unmask_input(&mut self, input: &mut Input) -> Result<(), Error> {
        let fields = self.run.list_masked_fields();
        if fields.is_empty() {
            return Ok(());
        }
        let restore = |sent: &mut Json, stored: &Json| {
            restore_masked_values(sent, stored, &fields).map(|restored| *sent = restored)
        };
        match input {
            Input::Rerun(Rerun { from, task_input, input, .. }) => {
                if let Some(input) = input {
                    restore(input, &self.run.load_payload(Payload::Input, self.archive)?)?;
                }
                if let Some((seq, task_input)) = from.zip(task_input.as_mut()) {
                    self.run.load_tasks(seq..=seq, self.archive)?;
                    self.run.task(seq).map_or(Ok(()), |task| restore(task_input, &task.input))?;
                }
            }
            Input::Update { variables, task } => {
                if !variables.is_empty() {
                    restore(variables, &self.run.load_payload(Payload::Variables, self.archive)?)?;
                }
                if let Some((target, update)) = task
                    && let Some(seq) = self.find_open(target)?
                {
                    restore(&mut update.output, &self.task(seq).output)?;
                    // A form may answer with what it was shown.
                    restore(&mut update.output, &self.task(seq).input)?;
                }
            }
            _ => {}
        }
        Ok(())
    }
}
