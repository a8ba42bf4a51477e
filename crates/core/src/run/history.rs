//! Who has done what to a run.

use fermata_time::{Anchor, Moment};
use minicbor::{Decode, Encode};
use serde::Serialize;

use super::Run;
use crate::tasks::Nature;
use crate::{Input, Seq, Target};

/// They are kept in the run's head.
const MOST_ACTS: usize = 20;

#[derive(Debug, Clone, Encode, Decode, Serialize)]
#[cbor(context_bound = "AsMut<Anchor>")]
pub struct Act {
    #[n(0)]
    pub time: Moment,
    /// The name of an API key.
    #[n(1)]
    pub by: String,
    #[n(2)]
    pub action: String,
    /// The reference of the task that it was about.
    #[n(3)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub task: Option<String>,
}

impl Input {
    /// What it is called in a run's history, if it belongs there.
    pub(crate) fn as_action(&self) -> Option<&'static str> {
        Some(match self {
            Self::Update { task: Some((Target::Task(_), _)), .. } => "update",
            Self::Update { task: Some(_), .. } => "signal",
            Self::Update { task: None, .. } => "set variables",
            Self::Pause => "pause",
            Self::Resume => "resume",
            Self::Terminate { .. } => "terminate",
            Self::Retry => "retry",
            Self::Restart(_) => "restart",
            Self::Rerun(_) => "rerun",
            Self::Skip { .. } => "skip",
            Self::ResetCallbacks => "reset callbacks",
            Self::Move(..) => "move",
            Self::WhileOpen(_, input) | Self::IfTask(_, input) => return input.as_action(),
            _ => return None,
        })
    }
}

impl Run {
    /// The latest few, oldest first.
    pub fn history(&self) -> &[Act] {
        self.record.history.as_deref().unwrap_or_default()
    }

    pub(crate) fn note_act(&mut self, time: Moment, by: &str, action: &str, subject: Option<Seq>) {
        let task = subject.and_then(|seq| self.task(seq));
        // A worker that reports its result is no operator, and an input that changed nothing is no act.
        let is_routine =
            action == "update" && task.is_none_or(|task| task.node(&self.plan).nature == Nature::Worker);
        if is_routine || !self.unsaved.is_changed {
            return;
        }
        let task = task.map(|task| task.reference(&self.plan).into_owned());
        let history = self.record.history.get_or_insert_default();
        history.drain(..(history.len() + 1).saturating_sub(MOST_ACTS));
        history.push(Act { time, by: by.to_owned(), action: action.to_owned(), task });
    }
}
