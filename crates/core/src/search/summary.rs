//! The fields of a summary. One table for each subject says how a field is shown, searched and filed.

use fermata_time::{Moment, excerpt};

use super::{Column, Scalar};
use crate::run::Payload;
use crate::{Run, Task};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Subject {
    Runs,
    Tasks,
    /// The firings of schedules.
    Firings,
}

/// A run, a task of it, or the errand of a firing.
#[derive(Clone, Copy)]
pub struct Item<'a> {
    pub run: &'a Run,
    pub task: Option<&'a Task>,
}

#[derive(Debug)]
pub struct Field {
    pub name: &'static str,
    pub(super) kind: Kind,
    pub(super) spread: Spread,
    pub column: Option<Column>,
    read: for<'a> fn(Item<'a>) -> Scalar<'a>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Text,
    /// Text from a fixed set of upper-case words.
    Word,
    Number,
    Time,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Spread {
    /// It has few values, and each has its own cohorts.
    Shared,
    /// A cohort says whether it is empty.
    Sparse,
    Own,
}

use Column::{Correlation, Due, Parent, Started, Updated};
use Kind::{Number, Text, Time, Word};
use Spread::{Own, Shared, Sparse};

const fn field(
    name: &'static str,
    kind: Kind,
    spread: Spread,
    column: Option<Column>,
    read: for<'a> fn(Item<'a>) -> Scalar<'a>,
) -> Field {
    Field { name, kind, spread, column, read }
}

// The order of the fields that are not `Own` is part of the stored form.
#[rustfmt::skip]
static RUNS: &[Field] = &[
    field("workflowId", Text, Own, None, |it| it.run.id.to_string().into()),
    field("workflowType", Text, Shared, None, |it| it.run.plan.name.as_str().into()),
    field("version", Number, Shared, None, |it| i64::from(it.run.plan.version).into()),
    field("status", Word, Shared, None, |it| it.run.status().name().into()),
    field("state", Word, Shared, None, |it| it.run.state().into()),
    field("priority", Number, Shared, None, |it| i64::from(it.run.origin.priority).into()),
    field("startTime", Time, Own, Some(Started), |it| it.run.origin.created_at.into()),
    field("updateTime", Time, Own, Some(Updated), |it| it.run.updated_at().into()),
    field("endTime", Time, Sparse, Some(Updated), |it| it.run.ended_at().into()),
    field("wakeAt", Number, Sparse, Some(Due), |it| it.run.wake_at().into()),
    field("executionTime", Number, Sparse, None, |it| elapsed(Some(it.run.origin.created_at), it.run.ended_at())),
    field("correlationId", Text, Sparse, Some(Correlation), |it| it.run.origin.correlation_id.as_deref().into()),
    field("parentWorkflowId", Text, Sparse, Some(Parent), |it| it.run.origin.parent.map(|task| task.run.to_string()).into()),
    field("reasonForIncompletion", Text, Sparse, None, |it| it.run.reason().into()),
    field("failedReferenceTaskNames", Text, Sparse, None, |it| failed_references(it.run).into()),
    field("event", Text, Shared, None, |it| it.run.origin.event.as_deref().into()),
    field("createdBy", Text, Sparse, None, |it| it.run.origin.created_by.as_deref().into()),
    field("idempotencyKey", Text, Sparse, None, |it| it.run.origin.idempotency_key.as_deref().into()),
    field("input", Text, Own, None, |it| it.run.input().text().into()),
    field("output", Text, Own, None, |it| it.run.output().text().into()),
    field("inputSize", Number, Own, None, |it| (it.run.input().text().chars().count() as i64).into()),
    field("outputSize", Number, Own, None, |it| (it.run.output().text().chars().count() as i64).into()),
];

#[rustfmt::skip]
static TASKS: &[Field] = &[
    field("taskId", Text, Own, None, |it| it.run.task_id(it.task().seq).to_string().into()),
    field("workflowId", Text, Own, None, |it| it.run.id.to_string().into()),
    field("workflowType", Text, Shared, None, |it| it.run.plan.name.as_str().into()),
    field("taskType", Text, Shared, None, |it| it.task().node(&it.run.plan).task_type().into()),
    field("taskDefName", Text, Shared, None, |it| it.task().node(&it.run.plan).task_def_name().into()),
    field("status", Word, Shared, None, |it| it.task().status.name().into()),
    field("workflowPriority", Number, Shared, None, |it| i64::from(it.run.origin.priority).into()),
    field("scheduledTime", Time, Own, Some(Due), |it| it.task().scheduled_at.into()),
    field("startTime", Time, Sparse, Some(Started), |it| it.task().started_at.into()),
    field("updateTime", Time, Own, Some(Updated), |it| it.task().updated_at.into()),
    field("endTime", Time, Sparse, Some(Updated), |it| it.task().ended_at().into()),
    field("executionTime", Number, Sparse, None, |it| elapsed(it.task().started_at, it.task().ended_at())),
    field("queueWaitTime", Number, Own, None, |it| elapsed(Some(it.task().scheduled_at), it.task().started_at)),
    field("correlationId", Text, Sparse, Some(Correlation), |it| it.run.origin.correlation_id.as_deref().into()),
    field("domain", Text, Sparse, None, |it| it.task().domain.as_deref().into()),
    field("reasonForIncompletion", Text, Sparse, None, |it| it.task().reason.as_deref().into()),
    field("input", Text, Own, None, |it| it.task().input.text().into()),
    field("output", Text, Own, None, |it| it.run.output_of(it.task()).text().to_owned().into()),
];

#[rustfmt::skip]
static FIRINGS: &[Field] = &[
    field("executionId", Text, Own, None, |it| it.recorded("executionId")),
    field("scheduleName", Text, Shared, None, |it| it.recorded("scheduleName")),
    field("workflowName", Text, Shared, None, |it| it.recorded("workflowName")),
    field("state", Word, Shared, None, |it| it.recorded("state")),
    field("zoneId", Text, Shared, None, |it| it.recorded("zoneId")),
    field("scheduledTime", Number, Own, Some(Due), |it| it.recorded("scheduledTime")),
    field("executionTime", Number, Own, Some(Started), |it| it.recorded("executionTime")),
    field("workflowId", Text, Sparse, Some(Parent), |it| it.recorded("workflowId")),
    field("reason", Text, Sparse, None, |it| it.recorded("reason")),
    field("stackTrace", Text, Sparse, None, |it| it.recorded("stackTrace")),
];

fn elapsed(from: Option<Moment>, to: Option<Moment>) -> Scalar<'static> {
    from.zip(to).map(|(from, to)| to.since(from).as_millis() as i64).into()
}

fn failed_references(run: &Run) -> String {
    run.failures().iter().map(|(reference, _)| reference.as_str()).collect::<Vec<_>>().join(",")
}

impl Subject {
    pub fn name(self) -> &'static str {
        ["run", "task", "firing"][self as usize]
    }

    pub fn fields(self) -> &'static [Field] {
        [RUNS, TASKS, FIRINGS][self as usize]
    }

    pub fn field(self, name: &str) -> Result<&'static Field, String> {
        let aliases: &[_] = match self {
            Self::Firings => {
                &[("startTime", "executionTime"), ("workflowType", "workflowName"), ("status", "state")]
            }
            _ => &[("modifiedTime", "updateTime")],
        };
        let meant = aliases
            .iter()
            .find(|(alias, _)| alias.eq_ignore_ascii_case(name))
            .map_or(name, |(_, meant)| meant);
        self.fields().iter().find(|field| field.name.eq_ignore_ascii_case(meant)).ok_or_else(|| {
            let known: Vec<_> = self.fields().iter().map(|field| field.name).collect();
            format!("there is no field `{}`; use {}", excerpt(name), known.join(", "))
        })
    }

    /// What a run or its task is listed as, if anything.
    pub(super) fn of(run: &Run, task: Option<&Task>) -> Option<Self> {
        match (run.plan.is_errand, task) {
            (false, None) => Some(Self::Runs),
            (false, Some(_)) => Some(Self::Tasks),
            (true, None) => {
                run.loaded(Payload::Output).filter(|record| !record.is_empty()).map(|_| Self::Firings)
            }
            (true, Some(_)) => None,
        }
    }
}

impl Field {
    pub fn read<'a>(&self, item: Item<'a>) -> Scalar<'a> {
        (self.read)(item)
    }

    /// Whether Conductor shows it as a date and time in text.
    pub fn is_time(&self) -> bool {
        self.kind == Time
    }

    pub fn is_text(&self) -> bool {
        matches!(self.kind, Text | Word)
    }

    /// Whether reading it takes more than the head, or the task, that it is of.
    pub fn reads_payloads(&self) -> bool {
        self.name.starts_with("input") || self.name.starts_with("output")
    }
}

impl<'a> Item<'a> {
    fn task(self) -> &'a Task {
        self.task.expect("a task's fields are read only of a task")
    }

    fn recorded(self, key: &str) -> Scalar<'a> {
        Scalar::from_json(&self.run.output().value()[key])
    }
}
