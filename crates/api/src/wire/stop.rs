//! Synchronous calls: their options, and their reply once the run has stopped.

use std::borrow::Cow;
use std::time::Duration;

use fermata_core::{Fields, Json, Run, RunId, RunStatus, Task, TaskId, TaskReader, TaskStatus};
use fermata_engine::{Engine, Stop, Until};
use fermata_time::Moment;
use serde::Serialize;

use super::{RunReply, RunStatusView, TaskList, json_reply, random_id, reply_with_run};
use crate::error::Result;

pub(crate) struct Synchronous {
    strategy: &'static str,
    request_id: String,
    references: Vec<String>,
    patience: Duration,
}

const TARGET_WORKFLOW: &str = "TARGET_WORKFLOW";
const STRATEGIES: [&str; 4] = [TARGET_WORKFLOW, "BLOCKING_WORKFLOW", "BLOCKING_TASK", "BLOCKING_TASK_INPUT"];

impl Synchronous {
    /// For an execute or a state update.
    pub fn in_seconds(query: &mut Fields<'_>) -> Self {
        let seconds = query.count("waitForSeconds").filter(|seconds| *seconds > 0).unwrap_or(10);
        let references = query.text("waitUntilTaskRef").unwrap_or_default();
        let references = references
            .split(',')
            .map(str::trim)
            .filter(|it| !it.is_empty())
            .take(100)
            .map(str::to_owned)
            .collect();
        Self { references, ..Self::read(query, Duration::from_secs(seconds.into())) }
    }

    /// For a signal.
    pub fn in_milliseconds(query: &mut Fields<'_>) -> Self {
        let patience = Duration::from_millis(query.count("timeoutMillis").unwrap_or(5000).into());
        Self::read(query, patience)
    }

    fn read(query: &mut Fields<'_>, patience: Duration) -> Self {
        Self {
            strategy: query
                .choice("returnStrategy", &STRATEGIES.map(|name| (name, name)))
                .unwrap_or(TARGET_WORKFLOW),
            request_id: query.text("requestId").unwrap_or_else(random_id),
            references: Vec::new(),
            patience,
        }
    }

    pub fn until(&self) -> Until {
        Until::Stopped(self.references.clone(), self.patience)
    }

    pub async fn reply(&self, engine: &Engine, Stop { run, is_out_of_time }: Stop) -> Result {
        let common = |response_type| Common {
            response_type,
            target_workflow_id: run.id,
            target_workflow_status: run.status(),
            request_id: self.request_id.clone(),
            priority: run.origin.priority,
            signal_timeout: is_out_of_time,
        };
        let blocking = if self.strategy == TARGET_WORKFLOW {
            None
        } else {
            engine.blocking_task(&run, &self.references).await?
        };
        match (self.strategy.starts_with("BLOCKING_TASK"), blocking) {
            (true, Some((owner, seq))) => {
                let (owner, task) = match owner.task(seq).filter(|_| owner.is_whole()).cloned() {
                    Some(task) => (owner, task),
                    None => engine.task(owner.task_id(seq)).await?,
                };
                Ok(json_reply(&TaskRun::of(&owner, &task, common(self.strategy))))
            }
            (is_for_task, blocking) => {
                let reply = common(if is_for_task { TARGET_WORKFLOW } else { self.strategy });
                reply_with_run(engine, blocking.map_or(run, |(owner, _)| owner), reply).await
            }
        }
    }
}

impl RunReply for Common {
    fn build_body<'a>(&'a self, tasks: TaskReader<'a>) -> impl Serialize {
        WorkflowRun::of(tasks, self)
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Common {
    response_type: &'static str,
    target_workflow_id: RunId,
    target_workflow_status: RunStatus,
    request_id: String,
    priority: u8,
    signal_timeout: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct WorkflowRun<'a> {
    #[serde(flatten)]
    status: RunStatusView<'a>,
    #[serde(flatten)]
    common: &'a Common,
    input: &'a Json,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason_for_incompletion: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    created_by: Option<&'a str>,
    create_time: Moment,
    update_time: Moment,
    tasks: TaskList<'a>,
}

impl<'a> WorkflowRun<'a> {
    fn of(tasks: TaskReader<'a>, common: &'a Common) -> Self {
        let run = tasks.run;
        Self {
            status: RunStatusView::of(run, true, true),
            common,
            input: run.input(),
            reason_for_incompletion: run.reason(),
            created_by: run.origin.created_by.as_deref(),
            create_time: run.origin.created_at,
            update_time: run.updated_at(),
            tasks: TaskList::of_all(tasks),
        }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct TaskRun<'a> {
    #[serde(flatten)]
    common: Common,
    workflow_id: RunId,
    workflow_type: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    correlation_id: Option<&'a str>,
    task_id: TaskId,
    task_type: &'a str,
    task_def_name: &'a str,
    reference_task_name: Cow<'a, str>,
    status: TaskStatus,
    input: &'a Json,
    output: Json,
    retry_count: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    retried_task_id: Option<TaskId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason_for_incompletion: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    created_by: Option<&'a str>,
    create_time: Moment,
    update_time: Moment,
}

impl<'a> TaskRun<'a> {
    fn of(run: &'a Run, task: &'a Task, common: Common) -> Self {
        let node = task.node(&run.plan);
        Self {
            common,
            workflow_id: run.id,
            workflow_type: &run.plan.name,
            correlation_id: run.origin.correlation_id.as_deref(),
            task_id: run.task_id(task.seq),
            task_type: node.task_type(),
            task_def_name: node.task_def_name(),
            reference_task_name: task.reference(&run.plan),
            status: task.status,
            input: &task.input,
            output: run.output_of(task),
            retry_count: task.retry_count(),
            retried_task_id: task.previous_attempt().map(|seq| run.task_id(seq)),
            reason_for_incompletion: task.reason.as_deref(),
            created_by: task.worker_id.as_deref(),
            create_time: task.started_at.unwrap_or_default(),
            update_time: task.updated_at,
        }
    }
}
