//! The engine's own work, on a node that is too slow to renew its leases.

use std::pin::pin;
use std::time::SystemTime;

use fermata_core::json::json;
use fermata_core::{LEASE, Launch, Outcome, RunStatus, Secrets};
use fermata_engine::{Host, Stepper};
use fermata_store::Clock;
use fermata_time::Moment;

#[test]
fn work_that_is_under_way_is_not_begun_again_and_its_outcome_counts() {
    let store = fermata_store::in_memory(Clock::Virtual(Moment::EPOCH), SystemTime::now).unwrap();
    let host = Host { jq_command: Default::default(), describe: |_| json!({}) };
    let mut stepper = Stepper::new(store, host, Secrets::default()).unwrap();
    let inputs = json!({ "evaluatorType": "javascript", "expression": "1" });
    let task = json!({ "name": "t", "taskReferenceName": "t", "type": "INLINE", "inputParameters": inputs });
    let launch = Launch::from_value(json!({ "name": "w", "workflowDef": { "name": "w", "tasks": [task] } }));
    let engine = stepper.engine();
    let mut starting = pin!(engine.start_run(launch.unwrap()));
    assert!(stepper.poll(starting.as_mut()).is_pending());
    let (lane, assignment) = stepper.turn(None).actions.pop().unwrap();

    for leases in 1..4 {
        assert_eq!(stepper.turn(Some(Moment::EPOCH + LEASE * 2 * leases)).actions.len(), 0);
    }
    stepper.finish(lane, assignment.claim, Some(Outcome::Script(Ok(json!(1)))));
    assert_eq!(stepper.turn(None).runs[0].status(), RunStatus::Completed);
}
