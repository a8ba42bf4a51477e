//! The lines that workers log for their tasks. Each is a part.

use fermata_time::{Anchor, Moment};
use minicbor::{Decode, Encode};

use super::codec::{decode, encode};
use super::parts::log_parts;
use super::{Archive, Part, Run, Task};
use crate::{Seq, Unreadable};

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
#[cbor(context_bound = "AsMut<Anchor>")]
pub struct LogLine {
    #[n(0)]
    pub at: Moment,
    #[n(1)]
    pub text: String,
}

impl Run {
    /// Adds a line to a task's log, whose count already includes it.
    pub(crate) fn write_log(&mut self, seq: Seq, count: u32, line: &LogLine) {
        let part = Part {
            run: self.id.key,
            id: *log_parts(seq, count).end(),
            body: encode(line, line.text.len() + 16),
        };
        self.unsaved.changes.get_or_insert_default().parts_written.push(part);
    }

    pub fn read_log(&self, task: &Task, archive: &mut dyn Archive) -> Result<Vec<LogLine>, Unreadable> {
        archive
            .parts(self.id.key, log_parts(task.seq, task.log_lines.unwrap_or(0)))?
            .iter()
            .map(|part| decode(&part.body))
            .collect()
    }
}
