//! What cannot be brought about from outside the process: a step that panics, and a writer that has fallen behind.

use std::task::Poll;
use std::time::{Duration, SystemTime};

use fermata_core::json::json;
use fermata_core::{Launch, RunStatus, Secrets};
use fermata_engine::{EngineError, Extent, Host, Stepper};
use fermata_store::{Clock, in_memory};
use fermata_time::Moment;

/// A run is described for its failure workflow as part of its step, and here that panics.
fn stepper() -> Stepper {
    let host = Host { jq_command: Default::default(), describe: |_| panic!("planted") };
    Stepper::new(in_memory(Clock::Virtual(Moment::EPOCH), SystemTime::now).unwrap(), host, Secrets::default())
        .unwrap()
}

fn wait_then(duration: &str, status: &str) -> Launch {
    let tasks = json!([
        { "name": "w", "taskReferenceName": "w", "type": "WAIT", "inputParameters": { "duration": duration } },
        { "name": "end", "taskReferenceName": "end", "type": "TERMINATE", "inputParameters": { "terminationStatus": status } },
    ]);
    Launch::from_value(
        json!({ "workflowDef": { "name": "flow", "failureWorkflow": "flow", "tasks": tasks } }),
    )
    .unwrap()
}

#[test]
fn a_run_whose_step_panics_is_set_aside_and_the_timers_behind_it_fire() {
    let mut stepper = stepper();
    let engine = stepper.engine();
    let launches = [wait_then("1s", "FAILED"), wait_then("1s", "COMPLETED"), wait_then("2s", "COMPLETED")];
    let ids = launches.map(|launch| stepper.complete(engine.start_run(launch)).unwrap());
    stepper.turn(Some(Moment::EPOCH + Duration::from_secs(2)));
    let statuses = ids.map(|id| stepper.complete(engine.run(id, Extent::Status)).unwrap().status());
    assert_eq!(statuses, [RunStatus::Running, RunStatus::Completed, RunStatus::Completed]);
    let set_aside = stepper.complete(engine.set_aside()).unwrap();
    assert!(
        matches!(&set_aside[..], [only] if only.key == ids[0].key && only.cause.contains("a fault in Fermata"))
    );
    assert!(stepper.is_idle());
}

#[test]
fn requests_are_queued_up_to_the_limit_and_refused_past_it() {
    let mut stepper = stepper();
    let engine = stepper.engine();
    let set = |_| Box::pin(engine.set_variable("name".to_owned(), String::new()));
    let mut calls: Vec<_> = (0..=16_384).map(set).collect();
    let answers: Vec<_> = calls.iter_mut().map(|call| stepper.poll(call.as_mut())).collect();
    assert!(answers[..16_384].iter().all(Poll::is_pending));
    assert!(matches!(answers[16_384], Poll::Ready(Err(EngineError::Busy))));
    stepper.turn(None);
    stepper.complete(set(0)).unwrap();
}
