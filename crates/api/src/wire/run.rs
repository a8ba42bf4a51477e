//! A run, as Conductor shows it, with what Fermata adds: `state`, `wakeAt`, `today`, `timeZone` and `credits`.

use std::collections::{BTreeMap, BTreeSet};

use fermata_core::{Json, Run, RunId, RunStatus, TaskId, TaskReader};
use fermata_time::Moment;
use serde::Serialize;

use super::TaskList;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct RunStatusView<'a> {
    workflow_id: RunId,
    #[serde(skip_serializing_if = "Option::is_none")]
    correlation_id: Option<&'a str>,
    status: RunStatus,
    /// `status` must keep to Conductor's values, since its clients reject any other.
    state: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    wake_at: Option<Moment>,
    #[serde(skip_serializing_if = "Option::is_none")]
    life: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    output: Option<&'a Json>,
    #[serde(skip_serializing_if = "Option::is_none")]
    variables: Option<&'a Json>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct RunView<'a> {
    #[serde(flatten)]
    status: RunStatusView<'a>,
    workflow_name: &'a str,
    workflow_version: u32,
    input: &'a Json,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason_for_incompletion: Option<&'a str>,
    failed_reference_task_names: Vec<&'a str>,
    failed_task_names: BTreeSet<&'a str>,
    credits: u64,
    today: String,
    time_zone: String,
    create_time: Moment,
    start_time: Moment,
    update_time: Moment,
    end_time: Moment,
    last_retried_time: Moment,
    priority: u8,
    #[serde(skip_serializing_if = "Option::is_none")]
    created_by: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    idempotency_key: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    event: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    parent_workflow_id: Option<RunId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    parent_workflow_task_id: Option<TaskId>,
    task_to_domain: BTreeMap<String, String>,
    rate_limited: bool,
    history: [(); 0],
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    operations: &'a [fermata_core::Act],
    tasks: TaskList<'a>,
    workflow_definition: &'a Json,
}

impl<'a> RunStatusView<'a> {
    pub fn of(run: &'a Run, with_output: bool, with_variables: bool) -> Self {
        Self {
            workflow_id: run.id,
            correlation_id: run.origin.correlation_id.as_deref(),
            status: run.status(),
            state: run.state(),
            wake_at: run.wake_at(),
            life: run.life(),
            output: with_output.then(|| run.output()),
            variables: with_variables.then(|| run.variables()),
        }
    }
}

impl<'a> RunView<'a> {
    pub fn with_tasks(reader: TaskReader<'a>) -> Self {
        Self { tasks: TaskList::of_all(reader), ..Self::of(reader.run) }
    }

    /// With an empty list of tasks.
    pub fn of(run: &'a Run) -> Self {
        let origin = &run.origin;
        let (failed_reference_task_names, failed_task_names) =
            run.failures().iter().map(|(reference, name)| (reference.as_str(), name.as_str())).unzip();
        Self {
            status: RunStatusView::of(run, true, true),
            workflow_name: &run.plan.name,
            workflow_version: run.plan.version,
            input: run.input(),
            reason_for_incompletion: run.reason(),
            failed_reference_task_names,
            failed_task_names,
            credits: run.credits(),
            today: origin.today().to_string(),
            time_zone: origin.zone().name().to_owned(),
            create_time: origin.created_at,
            start_time: origin.created_at,
            update_time: run.updated_at(),
            end_time: run.ended_at().unwrap_or_default(),
            last_retried_time: run.retried_at().unwrap_or_default(),
            priority: origin.priority,
            created_by: origin.created_by.as_deref(),
            idempotency_key: origin.idempotency_key.as_deref(),
            event: origin.event.as_deref(),
            parent_workflow_id: origin.parent.map(|task| task.run),
            parent_workflow_task_id: origin.parent,
            task_to_domain: origin.task_to_domain.clone().unwrap_or_default(),
            rate_limited: run.is_held_back(),
            history: [],
            operations: run.history(),
            tasks: TaskList { reader: run.as_reader(), headers: Vec::new() },
            workflow_definition: &run.plan.definition,
        }
    }
}
