//! Who plays the outside world: the mocks of workers, HTTP services and brokers.

use std::collections::{BTreeMap, HashSet};

use fermata_core::{
    Action, Assignment, Error, HttpReply, Json, Node, Outcome, Plan, RunKey, Seq, TaskStatus, nearest,
};
use fermata_time::{Moment, excerpt};

use super::{Happening, Mock, Scenario};
use crate::{Result, Stepper};

pub(super) struct Cast {
    /// With how many of each list have been used.
    mocks: BTreeMap<String, (Vec<Mock>, usize)>,
    mocked: HashSet<(RunKey, Seq)>,
}

impl Cast {
    /// Refuses a mock or a signal that no task could ever take, which would otherwise be a silent `{}`.
    pub fn new(scenario: &Scenario) -> Result<Self> {
        let plans: Vec<_> = scenario.plans().collect();
        for (reference, mocks) in &scenario.mocks {
            let nodes = named(&plans, reference).map_err(|cause| Error::invalid("mocks", cause))?;
            let refusal = match nodes.iter().find(|node| node.is_mockable()).or(nodes.first()) {
                Some(node) if node.declared_type == "SUB_WORKFLOW" => {
                    "bring its workflow, and mock the tasks in that"
                }
                Some(node) if node.is_wait() => "end it with a signal or an event",
                Some(node) if !node.is_mockable() => {
                    "it runs for real, so only workers' and HTTP tasks take mocks"
                }
                Some(node) if node.is_http() && mocks.iter().any(|mock| !mock.takes.is_zero()) => {
                    "only a worker's mock has `takes`"
                }
                _ => continue,
            };
            let message = format!("`{reference}` is of the type {}; {refusal}", nodes[0].declared_type);
            return Err(Error::invalid("mocks", message).into());
        }
        for cue in &scenario.cues {
            if let Happening::Signal(reference, _) = &cue.what {
                named(&plans, reference).map_err(|cause| Error::invalid("signals", cause))?;
            }
        }
        let mocks = scenario.mocks.iter().map(|(reference, mocks)| (reference.clone(), (mocks.clone(), 0)));
        Ok(Self { mocks: mocks.collect(), mocked: HashSet::new() })
    }

    /// A mock for one pass of a loop comes before one for all.
    pub fn next_mock(&mut self, Assignment { claim, plan, task, .. }: &Assignment) -> Mock {
        self.mocked.insert((claim.task.run.key, task.seq));
        let of_pass = task.reference(plan);
        let key = if self.mocks.contains_key(&*of_pass) { &*of_pass } else { &task.node(plan).reference };
        let mock = self.mocks.get_mut(key).and_then(|(mocks, used)| {
            *used += 1;
            mocks.get(*used - 1).or(mocks.last()).cloned()
        });
        mock.unwrap_or_else(|| Mock::giving(Json::default()))
    }

    pub fn act(&mut self, assignment: &Assignment, stepper: &Stepper, now: Moment) -> Outcome {
        if let Some(Action::Script(script)) = &assignment.action {
            return stepper.evaluate(script, now);
        }
        match (&assignment.action, self.next_mock(assignment)) {
            (Some(Action::Publish(_)), _) => Outcome::Published(Ok(true)),
            (_, Mock { status: TaskStatus::Completed, output, .. }) => {
                Outcome::Call(Ok(HttpReply::mocked(output)))
            }
            (_, Mock { reason, .. }) => {
                Outcome::Call(Err(reason.unwrap_or_else(|| "its mock failed".to_owned())))
            }
        }
    }

    pub fn has_mocked(&self, run: RunKey, seq: Seq) -> bool {
        self.mocked.contains(&(run, seq))
    }
}

/// The nodes that have this reference. There may be none only if tasks are made up at run time.
pub(super) fn named<'a>(plans: &'a [Plan], reference: &str) -> std::result::Result<Vec<&'a Node>, String> {
    let nodes = || plans.iter().flat_map(|plan| plan.nodes());
    let found: Vec<_> = nodes().filter(|node| node.answers_to(reference)).collect();
    if !found.is_empty() || plans.iter().any(|plan| plan.has_made_up_tasks() || plan.has_embedded_workflows())
    {
        return Ok(found);
    }
    let by_name = nodes().find(|node| node.name == reference).map(|node| &*node.reference);
    let meant = by_name.or_else(|| nearest(reference, nodes().map(|node| &*node.reference)));
    let hint =
        meant.map_or("use a `taskReferenceName`".to_owned(), |meant| format!("did you mean `{meant}`?"));
    Err(format!("no task has the reference `{}`; {hint}", excerpt(reference)))
}
