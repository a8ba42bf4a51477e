//! A run's steps as a person would tell them, for timelines in the terminal and the console.

use fermata_time::{Moment, excerpt};
use serde::{Deserialize, Serialize};

use crate::run::Phase;
use crate::{EndedBy, Lane, Run, RunId, Seq, Task, TaskStatus, WaitKind};

/// One attempt at one step, without its input and output.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Beat {
    pub seq: Seq,
    /// With its loop's suffix.
    pub reference: String,
    pub task_type: String,
    pub status: TaskStatus,
    pub began_at: Moment,
    pub ended_at: Option<Moment>,
    /// For a loop or a join, the last step that had begun when it ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ended_after_seq: Option<Seq>,
    /// How many switches, forks and loops it stands in.
    pub nesting: usize,
    /// When an open wait or a delay is over.
    pub due_at: Option<Moment>,
    /// What it is waiting for, or what came of it. Often there is nothing to say.
    pub remark: String,
    pub credits: u64,
    pub sub_workflow_id: Option<RunId>,
}

impl Beat {
    /// When it ended or, while it is open, when it began.
    pub fn changed_at(&self) -> Moment {
        self.ended_at.unwrap_or(self.began_at)
    }

    pub fn of(run: &Run, task: &Task) -> Self {
        let (node, is_open) = (task.node(&run.plan), !task.status.is_terminal());
        let delay = if let Phase::Delayed(until) = task.phase { Some(until) } else { None };
        let attempt = task.retry.map(|retry| format!("attempt {}", retry.count + 1));
        let outcome = if is_open { awaited(run, task) } else { outcome(run, task) };
        Self {
            seq: task.seq,
            reference: task.reference(&run.plan).into_owned(),
            task_type: node.declared_type.clone(),
            status: task.status,
            began_at: task.scheduled_at,
            ended_at: task.ended_at(),
            ended_after_seq: task.ended_after,
            nesting: node.depth,
            due_at: task.wait.and_then(|wait| wait.wake_at).or(delay).filter(|_| is_open),
            remark: attempt.into_iter().chain(outcome).collect::<Vec<_>>().join(": "),
            credits: if task.retry.is_some() || task.status == TaskStatus::Skipped {
                0
            } else {
                node.nature.credits()
            },
            sub_workflow_id: task.child_id(),
        }
    }
}

fn awaited(run: &Run, task: &Task) -> Option<String> {
    let node = task.node(&run.plan);
    let what = match (task.wait_kind(&run.plan), task.phase) {
        (Some(WaitKind::Event), _) => {
            let topics: Vec<_> = task.open_watches().iter().map(|watch| event_name(&watch.topic)).collect();
            format!("the event {}", topics.join(" or "))
        }
        (Some(WaitKind::Timer), _) => "its timer".to_owned(),
        (Some(WaitKind::Signal), _) => "a signal".to_owned(),
        (Some(WaitKind::Human), _) => "a person".to_owned(),
        (_, Phase::Delayed(_)) => "its delay".to_owned(),
        (_, Phase::Queued(Lane::Workers, _)) => format!("a worker that polls for `{}`", node.task_type()),
        (_, Phase::Queued(Lane::Admissions, _)) => "a place under `rateLimitConfig`".to_owned(),
        (_, Phase::Claimed(Lane::Workers)) => "its worker's result".to_owned(),
        (_, Phase::Resting) if !node.kind.holds() && task.child.is_none() => "an update".to_owned(),
        _ => return node.kind.remark(task),
    };
    Some(format!("waits for {what}"))
}

fn outcome(run: &Run, task: &Task) -> Option<String> {
    match (&task.reason, task.wait.and_then(|wait| wait.ended_by)) {
        (Some(reason), _) => Some(reason.clone()),
        (None, Some(EndedBy::Timer)) => Some("ended by its timer".to_owned()),
        (None, Some(EndedBy::Signal)) => Some("ended by a signal".to_owned()),
        (None, Some(EndedBy::Link)) => Some("ended by its link".to_owned()),
        (None, Some(EndedBy::Event)) => {
            task.event.as_ref().map(|it| format!("ended by the event {}", event_name(it)))
        }
        (None, None) => task.node(&run.plan).kind.remark(task),
    }
}

fn event_name(topic: &crate::Topic) -> String {
    let key = topic.key().map(|key| format!(" with the key `{}`", excerpt(key)));
    format!("`{}`{}", topic.name(), key.unwrap_or_default())
}
