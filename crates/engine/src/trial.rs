//! Test runs: the real engine over a store in memory, with a copy of the workspace's definitions and mocks for all
//! outside work. Nothing of one reaches the real store, and it gets no real secret.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use fermata_core::{Action, Error, Input, Launch, Mock, Run, RunId, Secrets, TaskId};
use fermata_store::{Clock, Edit, Kind, Reader};
use fermata_time::Moment;

use crate::command::{Change, Command, Hold};
use crate::{Engine, EngineError, Extent, Host, Result, Stepper, Until};

/// Real time after which a test run that still has steps to take is returned as it stands.
const TIMEOUT: Duration = Duration::from_secs(20);

/// Maximum size of all tasks of a test run and of the runs that it starts, since they are in memory.
const MAX_TASK_BYTES: usize = 64 << 20;

/// What a task takes in memory beside its input and output.
const TASK_OVERHEAD_BYTES: usize = 1 << 10;

/// The documents that a run can read. Handlers and schedules are left out, so that none acts.
const COPIED_KINDS: [Kind; 5] =
    [Kind::Workflow, Kind::TaskDef, Kind::Calendar, Kind::Variable, Kind::Settings];

#[derive(Debug, Default)]
pub struct Mocks {
    /// For each reference, with its loop's suffix, one for each attempt.
    pub by_reference: HashMap<String, VecDeque<Mock>>,
    /// For each SUB_WORKFLOW task's reference.
    pub below: HashMap<String, Mocks>,
}

/// An engine of its own for one test run. Its clock stands still.
struct Sandbox {
    stepper: Stepper,
    now: Moment,
    deadline: Instant,
    task_sizes: HashMap<TaskId, usize>,
    total_bytes: usize,
}

impl Engine {
    /// Gives the run once it has ended, or no open task has a mock left.
    pub async fn try_out(&self, mut launch: Launch, mut mocks: Mocks) -> Result<Run> {
        launch.start.keep_from_outside(format!("test-{:016x}", fastrand::u64(..)));
        let (source, start) = self.prepare(launch).await?;
        let permit = Arc::clone(&self.shared.simulations).acquire_owned().await;
        let (host, now) = (self.shared.caches.host.clone(), self.now().await?);
        let documents = self.read(|reader, _| copy_documents(reader)).await?;
        let test = move || {
            let _permit = permit;
            let mut sandbox = Sandbox::new(host, now, documents)?;
            let id = sandbox.apply_change(Change::Start(source, start.into()))?;
            while sandbox.mock_open_tasks(id, &mut mocks)? {}
            let engine = sandbox.stepper.engine();
            sandbox.stepper.complete(engine.run(id, Extent::Whole))
        };
        tokio::task::spawn_blocking(test).await.map_err(EngineError::internal)?
    }
}

fn copy_documents(reader: &mut dyn Reader) -> Result<Vec<Edit>> {
    let mut edits = Vec::new();
    for kind in COPIED_KINDS {
        edits.extend(reader.documents(kind, None)?.into_iter().map(|document| Edit::Put(kind, document)));
    }
    Ok(edits)
}

impl Sandbox {
    fn new(host: Host, now: Moment, documents: Vec<Edit>) -> Result<Self> {
        let store = fermata_store::in_memory(Clock::Virtual(now), SystemTime::now)?;
        let mut stepper = Stepper::new(store, host, Secrets::stand_ins())?;
        let engine = stepper.engine();
        stepper.complete(engine.edit(|_, _| Ok(documents)))?;
        stepper.complete(engine.ensure_signing_key())?;
        Ok(Self {
            stepper,
            now,
            deadline: Instant::now() + TIMEOUT,
            task_sizes: HashMap::new(),
            total_bytes: 0,
        })
    }

    /// Commits `change` and takes the steps that follow from it. Returns the run that it was about.
    fn apply_change(&mut self, change: Change) -> Result<RunId> {
        let hold = Hold { until: Until::Committed, wants_run: false };
        let mut receipt =
            self.stepper.engine().shared.commands.request(|reply| Command::Change(change, hold, reply));
        self.take_turn()?;
        while !self.stepper.is_idle() && Instant::now() < self.deadline {
            self.take_turn()?;
        }
        Ok(receipt.try_recv().map_err(EngineError::internal)??.run)
    }

    fn take_turn(&mut self) -> Result<()> {
        let turned = self.stepper.turn(None);
        // A call is never made, so its task stays open for a mock.
        for (lane, assignment) in turned.actions {
            if let Some(Action::Script(script)) = &assignment.action {
                self.stepper.finish(lane, assignment.claim, Some(self.stepper.evaluate(script, self.now)));
            }
        }
        for run in &turned.runs {
            for task in run.tasks().filter(|task| !task.is_partial) {
                let size = TASK_OVERHEAD_BYTES + task.input.size() + task.output.size();
                self.total_bytes += size;
                self.total_bytes -= self.task_sizes.insert(run.task_id(task.seq), size).unwrap_or(0);
            }
        }
        if self.total_bytes > MAX_TASK_BYTES {
            let limit_mib = MAX_TASK_BYTES >> 20;
            let message = format!(
                "The tasks of a test run may hold {limit_mib} MiB; test it with less data or fewer passes"
            );
            return Err(Error::TooLarge(message).into());
        }
        Ok(())
    }

    /// Returns whether it used any mock.
    fn mock_open_tasks(&mut self, id: RunId, mocks: &mut Mocks) -> Result<bool> {
        let engine = self.stepper.engine();
        let (run, mut has_used) = (self.stepper.complete(engine.run(id, Extent::Whole))?, false);
        for task in run.tasks().filter(|task| !task.status.is_terminal()) {
            let (reference, node) = (task.reference(&run.plan), task.node(&run.plan));
            let below =
                [&*reference, &node.reference].into_iter().find(|name| mocks.below.contains_key(*name));
            if let Some((child, below)) =
                task.child_id().zip(below.and_then(|name| mocks.below.get_mut(name)))
            {
                has_used |= self.mock_open_tasks(child, below)?;
            } else if let Some(mock) = mocks
                .by_reference
                .get_mut(&*reference)
                .filter(|_| node.is_done_outside() && Instant::now() < self.deadline)
                .and_then(VecDeque::pop_front)
            {
                self.apply_change(Change::Apply(id, Input::Mock(task.seq, mock)))?;
                has_used = true;
            }
        }
        Ok(has_used)
    }
}
