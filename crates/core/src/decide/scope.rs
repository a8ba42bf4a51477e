//! What the expressions of a run can see.

use super::Turn;
use crate::expression::{Blank, Root, Scope, Segment, Template, Unresolved};
use crate::json::{self, Map, TooLarge, Value, json};
use crate::limits::PAYLOAD_BYTES;
use crate::run::Payload;
use crate::{Json, Seq};

const WORKFLOW_MEMBERS: [&str; 12] = [
    "input",
    "output",
    "variables",
    "status",
    "workflowId",
    "workflowType",
    "version",
    "schemaVersion",
    "correlationId",
    "parentWorkflowId",
    "parentWorkflowTaskId",
    "reasonForIncompletion",
];

const TASK_MEMBERS: [&str; 19] = [
    "input",
    "output",
    "status",
    "taskId",
    "taskType",
    "taskDefName",
    "referenceTaskName",
    "retryCount",
    "pollCount",
    "iteration",
    "scheduledTime",
    "startTime",
    "endTime",
    "workflowInstanceId",
    "correlationId",
    "reasonForIncompletion",
    "callbackAfterSeconds",
    "workerId",
    "wait",
];

struct RunScope<'t, 'a> {
    turn: &'t mut Turn<'a>,
    /// The task whose input is being resolved, or 0.
    seq: Seq,
}

impl Turn<'_> {
    pub fn resolve(&mut self, template: &Template, seq: Seq) -> Result<(Json, Vec<Blank>), Unresolved> {
        template.resolve(&mut RunScope { turn: self, seq })
    }
}

impl Scope for RunScope<'_, '_> {
    fn secrets(&self) -> Option<&crate::Secrets> {
        self.turn.get_secrets()
    }

    fn root(&mut self, segments: &[Segment]) -> Result<(Root, usize), Unresolved> {
        let name = |position: usize| segments.get(position).and_then(Segment::name);
        let node = name(0)
            .filter(|name| *name != "workflow")
            .map(|reference| self.turn.run.find(reference, self.turn.archive));
        let run = &*self.turn.run;
        let latest = node.transpose()?.flatten().map(|node| run.slot(node).seq);
        let made = |value: Value, taken| (Root::Made(value), taken);
        Ok(match (name(0), name(1), latest) {
            (Some("workflow"), Some("env"), _) => self.global_variable(name(2), segments.len() > 3),
            (Some("workflow"), Some(member), _) => (self.workflow_member(member)?, 2),
            (Some("workflow"), None, _) => {
                (gather(&WORKFLOW_MEMBERS, |member| self.workflow_member(member))?, 1)
            }
            (_, member, Some(seq @ 1..)) => {
                self.turn.load(seq)?;
                if let (Some("output"), Some(key)) = (member, name(2))
                    && let Some(sources) =
                        self.turn.node_of(seq).kind.find_member_sources(self.turn, seq, key)?
                {
                    let part = self.turn.run.build_output(seq, sources, self.turn.archive)?;
                    return Ok((Root::Stored(part), 2));
                }
                match member {
                    Some(member) => (self.task_member(seq, member)?, 2),
                    None => (gather(&TASK_MEMBERS, |member| self.task_member(seq, member))?, 1),
                }
            }
            (Some("resumeUrl"), Some(reference), None) => made(json!(self.turn.resume_url(reference)?), 2),
            (Some("system_today"), ..) => made(run.origin.today().to_string().into(), 1),
            (Some("trigger_createdAt"), ..) => made(run.origin.triggered_at().to_string().into(), 1),
            (Some("CPEWF_TASK_ID"), ..) if self.seq > 0 => made(json!(run.task_id(self.seq)), 1),
            _ => made(Value::Null, segments.len()),
        })
    }
}

impl RunScope<'_, '_> {
    fn global_variable(&self, name: Option<&str>, has_path: bool) -> (Root, usize) {
        let text = name.and_then(|name| self.turn.workspace.variables.get(name));
        let value = if has_path {
            text.and_then(|text| json::parse(text.as_bytes()).ok())
        } else {
            text.map(|text| json!(text))
        };
        (Root::Made(value.unwrap_or_default()), 3)
    }

    fn workflow_member(&mut self, member: &str) -> Result<Root, Unresolved> {
        let Turn { run, archive, .. } = self.turn;
        Ok(Root::Made(match member {
            "input" => return Ok(Root::Stored(run.load_payload(Payload::Input, *archive)?)),
            "output" => return Ok(Root::Stored(run.load_payload(Payload::Output, *archive)?)),
            "variables" => return Ok(Root::Stored(run.load_payload(Payload::Variables, *archive)?)),
            "status" => json!(run.status()),
            "workflowId" => json!(run.id),
            "workflowType" => json!(run.plan.name),
            "version" => json!(run.plan.version),
            "schemaVersion" => json!(2),
            "correlationId" => json!(run.origin.correlation_id),
            "parentWorkflowId" => json!(run.origin.parent.map(|task| task.run)),
            "parentWorkflowTaskId" => json!(run.origin.parent),
            "reasonForIncompletion" => json!(run.reason()),
            _ => Value::Null,
        }))
    }

    fn task_member(&mut self, seq: Seq, member: &str) -> Result<Root, Unresolved> {
        if member == "output" {
            return self.turn.run.load_output(seq, self.turn.archive).map(Root::Stored);
        }
        let (run, task, node) = (&*self.turn.run, self.turn.task(seq), self.turn.node_of(seq));
        Ok(Root::Made(match member {
            "input" => return Ok(Root::Stored(task.input.clone())),
            "status" => json!(task.status),
            "taskId" => json!(run.task_id(seq)),
            "taskType" => json!(node.task_type()),
            "taskDefName" => json!(node.task_def_name()),
            "referenceTaskName" => json!(task.reference(&run.plan)),
            "retryCount" => json!(task.retry_count()),
            "pollCount" => json!(task.poll_count),
            "iteration" => json!(task.iteration()),
            "scheduledTime" => json!(task.scheduled_at),
            "startTime" => json!(task.started_at.unwrap_or_default()),
            "endTime" => json!(task.ended_at().unwrap_or_default()),
            "workflowInstanceId" => json!(run.id),
            "correlationId" => json!(run.origin.correlation_id),
            "reasonForIncompletion" => json!(task.reason),
            "callbackAfterSeconds" => json!(task.callback_after_seconds(&run.plan)),
            "workerId" => json!(task.worker_id),
            "wait" => json!(task.wait_view()),
            _ => Value::Null,
        }))
    }
}

/// An object of these members. Their size is checked before any is parsed or copied.
fn gather(
    names: &[&str],
    mut member: impl FnMut(&str) -> Result<Root, Unresolved>,
) -> Result<Root, Unresolved> {
    let members = names.iter().map(|name| member(name)).collect::<Result<Vec<_>, _>>()?;
    let get_size = |member: &Root| if let Root::Stored(json) = member { json.size() } else { 0 };
    if members.iter().map(get_size).sum::<usize>() > PAYLOAD_BYTES {
        return Err(TooLarge::Bytes.into());
    }
    let entries = names.iter().zip(&members).map(|(&name, member)| (name.to_owned(), member.value().clone()));
    Ok(Root::Made(entries.collect::<Map>().into()))
}
