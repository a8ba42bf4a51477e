//! A task, as Conductor shows it.

use std::borrow::Cow;
use std::time::Duration;

use fermata_core::{
    Assignment, Json, Origin, Plan, Run, RunId, Seq, Task, TaskId, TaskReader, TaskStatus, WaitView,
};
use fermata_time::Moment;
use serde::ser::{Error as _, SerializeSeq};
use serde::{Serialize, Serializer};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct TaskView<'a, Output = Json> {
    task_id: TaskId,
    task_type: &'a str,
    task_def_name: &'a str,
    reference_task_name: Cow<'a, str>,
    status: TaskStatus,
    #[serde(skip_serializing_if = "Option::is_none")]
    wait: Option<WaitView<'a>>,
    input_data: &'a Json,
    output_data: Output,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason_for_incompletion: Option<&'a str>,

    workflow_instance_id: RunId,
    workflow_type: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    correlation_id: Option<&'a str>,
    workflow_priority: u8,
    #[serde(skip_serializing_if = "Option::is_none")]
    domain: Option<&'a str>,
    seq: Seq,
    #[serde(skip_serializing_if = "Option::is_none")]
    sub_workflow_id: Option<RunId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    worker_id: Option<&'a str>,
    poll_count: u32,
    iteration: u32,
    loop_over_task: bool,

    retry_count: u32,
    retried: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    retried_task_id: Option<TaskId>,
    executed: bool,

    scheduled_time: Moment,
    start_time: Moment,
    update_time: Moment,
    end_time: Moment,
    first_start_time: Moment,
    queue_wait_time: u64,
    start_delay_in_seconds: u64,
    callback_after_seconds: u64,
    response_timeout_seconds: u64,

    workflow_task: &'a Json,
    #[serde(skip_serializing_if = "Option::is_none")]
    task_definition: Option<&'a Json>,
    rate_limit_per_frequency: u32,
    rate_limit_frequency_in_seconds: u64,
    callback_from_worker: bool,
    subworkflow_changed: bool,
}

/// Tasks of one run, each of which is read only as it is serialized.
pub(crate) struct TaskList<'a> {
    pub reader: TaskReader<'a>,
    pub headers: Vec<&'a Task>,
}

impl<'a> TaskList<'a> {
    pub fn of_all(reader: TaskReader<'a>) -> Self {
        Self { reader, headers: reader.run.tasks().collect() }
    }
}

impl Serialize for TaskList<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut list = serializer.serialize_seq(Some(self.headers.len()))?;
        for header in &self.headers {
            let task = self.reader.read_task(header).map_err(S::Error::custom)?;
            list.serialize_element(&TaskView::with_output(
                self.reader.run,
                &task,
                self.reader.get_output(&task),
            ))?;
        }
        list.end()
    }
}

impl<'a> TaskView<'a> {
    pub fn of(run: &'a Run, task: &'a Task) -> Self {
        Self::with_output(run, task, run.output_of(task))
    }

    pub fn assigned(assignment: &'a Assignment) -> Self {
        let Assignment { claim, plan, origin, task, .. } = assignment;
        Self::new(claim.task.run, plan, origin, task, task.output.clone())
    }
}

impl<'a, Output> TaskView<'a, Output> {
    fn with_output(run: &'a Run, task: &'a Task, output: Output) -> Self {
        let plain = Self::new(run.id, &run.plan, &run.origin, task, output);
        Self { executed: run.has_passed(task), seq: run.position_of(task), ..plain }
    }

    fn new(run: RunId, plan: &'a Plan, origin: &'a Origin, task: &'a Task, output: Output) -> Self {
        let node = task.node(plan);
        let (most, window) = node.task_def.most_per_window.unwrap_or((0, Duration::from_secs(1)));
        let fits_java = |seconds: u64| seconds.min(i32::MAX as u64);
        Self {
            task_id: origin.task_id(run, task.seq),
            task_type: node.task_type(),
            task_def_name: node.task_def_name(),
            reference_task_name: task.reference(plan),
            status: task.status,
            wait: task.wait_view(),
            input_data: &task.input,
            output_data: output,
            reason_for_incompletion: task.reason.as_deref(),
            workflow_instance_id: run,
            workflow_type: &plan.name,
            correlation_id: origin.correlation_id.as_deref(),
            workflow_priority: origin.priority,
            domain: task.domain.as_deref(),
            seq: task.seq,
            sub_workflow_id: task.child_id(),
            worker_id: task.worker_id.as_deref(),
            poll_count: task.poll_count,
            iteration: task.iteration(),
            loop_over_task: task.iteration() > 0,
            retry_count: task.retry_count(),
            retried: task.is_retried,
            retried_task_id: task.previous_attempt().map(|seq| origin.task_id(run, seq)),
            executed: false,
            scheduled_time: task.scheduled_at,
            start_time: task.started_at.unwrap_or_default(),
            update_time: task.updated_at,
            end_time: task.ended_at().unwrap_or_default(),
            first_start_time: task.first_started_at().unwrap_or_default(),
            queue_wait_time: task.started_at.unwrap_or_default().since(task.scheduled_at).as_millis() as u64,
            start_delay_in_seconds: fits_java(task.start_delay_s.unwrap_or(0)),
            callback_after_seconds: task.callback_after_seconds(plan),
            response_timeout_seconds: node.task_def.response_timeout.unwrap_or_default().as_secs(),
            workflow_task: &node.source,
            task_definition: node.task_def.source.as_ref(),
            rate_limit_per_frequency: most,
            rate_limit_frequency_in_seconds: window.as_secs(),
            callback_from_worker: true,
            subworkflow_changed: false,
        }
    }
}
