//! What a worker, or anyone else, reports about a task.

use std::time::Duration;

use fermata_core::{Fields, Mock, TaskStatus, Update, json, unsupported};
use fermata_engine::Mocks;

/// Of one update, as in Conductor.
const MOST_LOG_LINES: usize = 10;

const STATUSES: [TaskStatus; 5] = [
    TaskStatus::InProgress,
    TaskStatus::Completed,
    TaskStatus::Failed,
    TaskStatus::FailedWithTerminalError,
    TaskStatus::Canceled,
];

pub(crate) fn read_status(fields: &mut Fields<'_>) -> Option<TaskStatus> {
    fields.require("status", Fields::text)?;
    fields.choice("status", &STATUSES.map(|status| (status.name(), status)))
}

/// Reads a TaskResult, but for the ids in it.
pub(crate) fn read_update(fields: &mut Fields<'_>) -> Option<Update> {
    if fields.text("externalOutputPayloadStoragePath").is_some() {
        fields.refuse("externalOutputPayloadStoragePath", unsupported("External payload storage"));
    }
    let callback_after_s = fields.whole("callbackAfterSeconds", i64::MIN..=i64::MAX).unwrap_or(0);
    Some(Update {
        output: fields.payload("outputData"),
        reason: fields.text("reasonForIncompletion"),
        worker_id: fields.name("workerId"),
        callback_after: Duration::from_secs(callback_after_s.max(0) as u64),
        log: fields
            .list("logs")
            .into_iter()
            .flatten()
            .take(MOST_LOG_LINES)
            .map(|it| json::to_text(&it["log"]).into_owned())
            .collect(),
        is_limited: false,
        status: read_status(fields)?,
    })
}

/// Reads what a test request has besides a start request.
pub(crate) fn read_mocks(fields: &mut Fields<'_>) -> Mocks {
    let (mut mocks, violations) = (Mocks::default(), fields.violations);
    let location = fields.location.join("taskRefToMockOutput");
    for (reference, list) in fields.object("taskRefToMockOutput").into_iter().flatten() {
        let all =
            if let json::Value::Array(all) = list { all.as_mut_slice() } else { std::slice::from_mut(list) };
        let read = |mock| read_mock(&mut Fields::of(mock, location.join(reference.as_str()), violations)?);
        mocks.by_reference.insert(reference.clone(), all.iter_mut().filter_map(read).collect());
    }
    let location = fields.location.join("subWorkflowTestRequest");
    for (reference, request) in fields.object("subWorkflowTestRequest").into_iter().flatten() {
        let below = Fields::of(request, location.join(reference.as_str()), violations)
            .map(|mut request| read_mocks(&mut request));
        mocks.below.insert(reference.clone(), below.unwrap_or_default());
    }
    mocks
}

fn read_mock(fields: &mut Fields<'_>) -> Option<Mock> {
    let [queued_for, ran_for] = ["queueWaitTime", "executionTime"]
        .map(|key| Duration::from_millis(fields.whole(key, 0..=i64::MAX).unwrap_or(0) as u64));
    let update = Update {
        output: fields.payload("output"),
        status: read_status(fields.fill("status", "COMPLETED"))?,
        ..Update::default()
    };
    Some(Mock { update, queued_for, ran_for })
}
