//! SIMPLE, and any type that is not known: a worker polls for the task and reports its result.

use std::time::Duration;

use super::TaskType;
use crate::decide::{Halt, Turn};
use crate::definition::Draft;
use crate::{Lane, Queue, Seq};

/// A domain counts as having workers if it was polled this recently, not counting the server's outages.
pub const ACTIVE_DOMAIN_WINDOW: Duration = Duration::from_secs(10);

#[derive(Debug)]
struct Worker {
    /// Why it may never be polled, shown until it is.
    note: Option<String>,
}

task_type!("SIMPLE", Worker, compile);

fn compile(_: &mut Draft<'_, '_>) -> Box<dyn TaskType> {
    Box::new(Worker { note: None })
}

pub(super) fn compile_unknown(draft: &mut Draft<'_, '_>) -> Box<dyn TaskType> {
    let name = draft.fields.text("type").unwrap_or_default();
    let note = format!(
        "Fermata does not run {name} tasks itself, so this one waits for a worker that polls for the type {name}"
    );
    draft.warn("type", note.clone());
    Box::new(Worker { note: Some(note) })
}

impl TaskType for Worker {
    fn begin(&self, turn: &mut Turn<'_>, seq: Seq) -> Result<(), Halt> {
        if turn.task(seq).poll_count == 0 {
            let domain = choose_domain(turn, turn.node_of(seq).task_type());
            turn.edit(seq, |task| (task.domain, task.reason) = (domain, self.note.clone()));
        }
        turn.enqueue(seq, Lane::Workers);
        Ok(())
    }

    fn takes_secrets(&self) -> bool {
        true
    }
}

/// The first of the listed domains that has workers, or else the last.
fn choose_domain(turn: &Turn<'_>, task_type: &str) -> Option<String> {
    let origin = &turn.run.origin;
    let listed = origin
        .test_domain
        .as_ref()
        .or_else(|| origin.task_to_domain.as_ref().and_then(|all| all.get(task_type).or(all.get("*"))))?;
    let mut domains = listed
        .split(',')
        .map(|domain| Some(domain.trim()).filter(|domain| !["", "NO_DOMAIN"].contains(domain)));
    let last = domains.next_back()?;
    let is_active = |domain: &Option<&str>| {
        (turn.last_poll)(&Queue::for_workers(task_type, *domain))
            .is_some_and(|at| turn.now <= turn.outages.compute_expiry(at, ACTIVE_DOMAIN_WINDOW, turn.now))
    };
    domains.find(is_active).unwrap_or(last).map(str::to_owned)
}
