//! What came of a simulation.

use std::collections::BTreeMap;

use fermata_core::{Beat, Json, Run, RunId, RunKey, Seq, Task};
use fermata_time::{Moment, format_duration};

/// Of the steps that a run is stuck on.
const MOST_NAMED: usize = 10;

/// Why a simulation stopped.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Halt {
    Ended,
    /// Nothing that is still to come could move the run.
    Stuck,
    AtHorizon,
    OutOfSteps,
}

pub struct Simulated {
    /// Whole.
    pub run: Run,
    pub halt: Halt,
    pub stopped_at: Moment,
    /// The run's own, each followed by those of its sub-workflow; then those of other runs that it set going.
    pub steps: Vec<SimulatedStep>,
    /// The signals that had nothing to act on, in words.
    pub unused: Vec<String>,
    /// Of all its runs.
    pub credits: u64,
}

pub struct SimulatedStep {
    pub beat: Beat,
    pub task: Task,
    /// What the simulated run derives for a loop or a join of its own.
    pub output: Option<Json>,
    /// Without its loop's suffix.
    pub reference: String,
    /// How many sub-workflows down it is.
    pub depth: usize,
    /// The workflow, on the first step of a run that is neither the simulated one nor a sub-workflow.
    pub begins: Option<String>,
    pub is_mocked: bool,
}

/// Every task of every run as last seen, which includes those that `keepLastN` has since dropped.
#[derive(Default)]
pub(super) struct Record {
    runs: BTreeMap<RunKey, (Run, BTreeMap<Seq, Task>)>,
    pub steps: usize,
}

impl Simulated {
    /// Why the run has not ended, unless it has.
    pub fn hindrance(&self) -> Option<String> {
        let open = self
            .steps
            .iter()
            .map(|step| &step.beat)
            .filter(|it| it.ended_at.is_none() && it.remark.contains("waits"));
        let open: Vec<_> =
            open.take(MOST_NAMED).map(|it| format!("`{}` {}", it.reference, it.remark)).collect();
        let horizon = match self.halt {
            Halt::Ended => return None,
            Halt::Stuck => return Some(format!("It would wait for ever: {}", open.join(", and "))),
            Halt::AtHorizon => format_duration(self.stopped_at.since(self.run.origin.created_at)),
            Halt::OutOfSteps => format!("{} steps", self.steps.len()),
        };
        Some(format!("It had not ended by the horizon of {horizon}"))
    }
}

impl Record {
    pub fn note(&mut self, run: Run) {
        let mut tasks = self.runs.remove(&run.id.key).map(|(_, tasks)| tasks).unwrap_or_default();
        // A partial task has not changed since it was recorded whole.
        for task in run.tasks().chain(run.dropped_tasks()).filter(|task| !task.is_partial) {
            self.steps += usize::from(tasks.insert(task.seq, task.clone()).is_none());
        }
        self.runs.insert(run.id.key, (run, tasks));
    }

    pub fn has_ended(&self, id: RunId) -> bool {
        self.runs.get(&id.key).is_some_and(|(run, _)| run.status().is_terminal())
    }

    pub fn credits(&self) -> u64 {
        self.runs.values().map(|(run, _)| run.credits()).sum()
    }

    /// The first run with an open task that has this reference, with or without its loop's suffix.
    pub fn run_at(&self, reference: &str) -> Option<RunId> {
        self.runs.values().find_map(|(run, tasks)| {
            let mut open = run.open_seqs().filter_map(|seq| tasks.get(&seq));
            let task = open
                .find(|it| it.node(&run.plan).reference == reference || it.reference(&run.plan) == reference);
            task.map(|_| run.id)
        })
    }

    pub fn into_steps(mut self, top: &Run, is_mocked: &dyn Fn(RunKey, Seq) -> bool) -> Vec<SimulatedStep> {
        let mut steps = Vec::with_capacity(self.steps);
        while let Some((key, (run, _))) = self.runs.first_key_value() {
            let (first, name) = (steps.len(), run.plan.name.clone());
            self.take_steps(*key, 0, is_mocked, &mut steps);
            steps
                .get_mut(first)
                .filter(|_| first > 0)
                .into_iter()
                .for_each(|step| step.begins = Some(name.clone()));
        }
        let own = steps.iter_mut().take_while(|step| step.begins.is_none()).filter(|step| step.depth == 0);
        own.for_each(|step| step.output = top.task(step.task.seq).map(|task| top.output_of(task)));
        steps
    }

    fn take_steps(
        &mut self,
        key: RunKey,
        depth: usize,
        is_mocked: &dyn Fn(RunKey, Seq) -> bool,
        steps: &mut Vec<SimulatedStep>,
    ) {
        let Some((run, tasks)) = self.runs.remove(&key) else { return };
        for task in tasks.into_values() {
            let (beat, reference, child) =
                (Beat::of(&run, &task), task.node(&run.plan).reference.clone(), task.child_id());
            steps.push(SimulatedStep {
                is_mocked: is_mocked(key, task.seq),
                beat,
                task,
                output: None,
                reference,
                depth,
                begins: None,
            });
            child.into_iter().for_each(|child| self.take_steps(child.key, depth + 1, is_mocked, steps));
        }
    }
}
