//! Starting runs and giving them inputs, and holding on until they have got somewhere.

mod removal;

use std::time::Duration;

use fermata_core::{Blocker, Error, Input, Launch, Queue, Rerun, Run, RunId, Seq, Start, TaskId};
use tokio::time::Instant;

use crate::command::{Change, Command, Glimpse, Hold, Holding, Receipt};
use crate::{Engine, EngineError, Extent, Result, Saved, Source, Until};

/// A caller is not kept longer than this for the scripts and messages that its input set off.
const LONGEST_SETTLING: Duration = Duration::from_secs(5);

/// What came of an input that is committed.
#[derive(Debug)]
pub struct Applied {
    pub run: RunId,
    /// The task that the input was about.
    pub task: Option<TaskId>,
    /// That task's queue, if it is a worker's and has ended.
    pub queue_left: Option<Queue>,
    /// Whether it had been made before, so that nothing was done now.
    pub is_repeat: bool,
}

/// A run, with its payloads and task headers, as it stands when a hold on it ends.
pub struct Stop {
    pub run: Run,
    pub is_out_of_time: bool,
}

impl Engine {
    pub async fn start_run(&self, launch: Launch) -> Result<RunId> {
        let (source, start) = self.prepare(launch).await?;
        Ok(self
            .change(Change::Start(source, start.into()), Hold { until: Until::Settled, wants_run: false })
            .await?
            .0
            .run)
    }

    pub async fn start_and_hold(&self, mut launch: Launch, until: Until) -> Result<Stop> {
        if let Until::Stopped(references, _) = &until {
            launch.start.await_references(references);
        }
        let (source, start) = self.prepare(launch).await?;
        self.change_and_read(Change::Start(source, start.into()), until).await
    }

    /// A signal goes on down to the sub-workflow that has the wait.
    pub async fn apply(&self, mut run: RunId, input: Input) -> Result<Applied> {
        loop {
            match self
                .change(Change::Apply(run, input.clone()), Hold { until: Until::Settled, wants_run: false })
                .await
            {
                Err(EngineError::Core(Error::Below(child))) => run = child,
                result => return result.map(|(applied, _)| applied),
            }
        }
    }

    pub async fn apply_and_hold(&self, run: RunId, input: Input, until: Until) -> Result<Stop> {
        match self.change_and_read(Change::Apply(run, input.clone()), until.clone()).await {
            Err(EngineError::Core(Error::Below(child))) => _ = self.apply(child, input).await?,
            // A repeat of a signal that went down to a sub-workflow.
            Ok(stop) if stop.run.id != run => {}
            result => return result,
        }
        self.change_and_read(Change::Apply(run, Input::Decide), until).await
    }

    /// The first task, in a run with its task headers or in its sub-workflows, that ends a synchronous call, with its own run.
    pub async fn blocking_task(&self, top: &Run, references: &[String]) -> Result<Option<(Run, Seq)>> {
        let mut run = top.clone();
        loop {
            let blocker = run.blockers(references).next().map(|blocker| match blocker {
                Blocker::Task(task) => Ok(task.seq),
                Blocker::Below(child) => Err(child),
            });
            match blocker {
                Some(Err(child)) => run = self.run(child, Extent::Headers).await?,
                found => return Ok(found.and_then(|seq| seq.ok()).map(|seq| (run, seq))),
            }
        }
    }

    /// With `in_place`, the deepest sub-workflow that failed is retried, and that sets those above it going again.
    pub async fn retry(&self, mut id: RunId, in_place: bool) -> Result<()> {
        while in_place
            && let Some(child) = Some(self.run(id, Extent::Headers).await?)
                .filter(|run| run.status().is_terminal())
                .and_then(|run| run.failed_child())
            && self.find_run(child, Extent::Status).await?.is_some()
        {
            id = child;
        }
        self.apply(id, Input::Retry).await.map(drop)
    }

    pub async fn restart(&self, id: RunId, on_latest_definition: bool) -> Result<()> {
        let mut plan = None;
        if on_latest_definition {
            let wanted = Saved { name: self.run(id, Extent::Status).await?.plan.name.clone(), version: None };
            let latest = self.read(move |reader, caches| caches.current(reader)?.plan(&wanted, reader));
            plan = Some(latest.await?);
        }
        self.apply(id, Input::Restart(plan)).await.map(drop)
    }

    /// The task may be in a sub-workflow, which then sets those above it going again.
    pub async fn rerun(&self, id: RunId, from: Option<TaskId>, mut rerun: Rerun) -> Result<()> {
        if rerun.task_input.is_some() {
            self.require_admin("taskInput")?;
        }
        let owner = from.map_or(id, |task| task.run);
        if owner != id {
            let top = self.run(id, Extent::Status).await?;
            if !top.status().is_terminal() {
                return Err(Error::Conflict(format!(
                    "Cannot rerun a {} workflow. It has to end first.",
                    top.status().name()
                ))
                .into());
            }
            let mut ancestor = Some(owner);
            while let Some(run) = ancestor.filter(|run| *run != id) {
                ancestor = self
                    .find_run(run, Extent::Status)
                    .await?
                    .and_then(|run| run.origin.parent)
                    .map(|task| task.run);
            }
            ancestor.ok_or_else(|| {
                Error::invalid("reRunFromTaskId", format!("the task is not in the workflow {id}"))
            })?;
            // The run's own input is not the sub-workflow's.
            rerun.input = None;
        }
        let input = Input::Rerun(Rerun { from: from.map(|task| task.seq), ..rerun });
        self.apply(owner, from.into_iter().fold(input, Input::if_task)).await.map(drop)
    }

    /// For a field that can make a run do what no saved definition does.
    fn require_admin(&self, field: &str) -> Result<()> {
        self.key().filter(|key| key.role != crate::Role::Admin).map_or(Ok(()), |key| {
            Err(EngineError::Forbidden(format!("The key `{}` is not an admin's, so it may run only saved workflows, as they are; leave out `{field}`", key.name)))
        })
    }

    pub(crate) async fn prepare(
        &self,
        Launch { name, version, definition, mut start }: Launch,
    ) -> Result<(Source, Start)> {
        if definition.is_some() {
            self.require_admin("workflowDef")?;
        }
        start.origin.created_by = self.key().map(|key| key.name.clone()).or(start.origin.created_by);
        let source = match (definition, name) {
            (Some(definition), _) => Source::Inline(
                self.compile(definition, start.zone.clone()).await.map_err(|error| match error {
                    EngineError::Core(error) => error.within("workflowDef").into(),
                    other => other,
                })?,
            ),
            (None, Some(name)) => Source::Saved(Saved { name, version }),
            (None, None) => return Err(Launch::no_name().into()),
        };
        Ok((source, start))
    }

    async fn change_and_read(&self, change: Change, until: Until) -> Result<Stop> {
        let (applied, glimpse) = self.change(change, Hold { until, wants_run: true }).await?;
        let is_cut_short = glimpse.is_none();
        let run = match glimpse.and_then(|glimpse| glimpse.run).filter(|run| run.is_visible()) {
            Some(mut run) => {
                run.mask();
                *run
            }
            None if applied.is_repeat => self
                .find_run(applied.run, Extent::Headers)
                .await?
                .ok_or_else(|| report_removed(applied.run))?,
            None => self.run(applied.run, Extent::Headers).await?,
        };
        Ok(Stop { is_out_of_time: is_cut_short && !run.is_blocked(), run })
    }

    /// Gives no glimpse if the hold was cut short.
    pub(crate) async fn change(&self, change: Change, hold: Hold) -> Result<(Applied, Option<Glimpse>)> {
        let patience = if let Until::Stopped(_, patience) = hold.until { patience } else { LONGEST_SETTLING };
        let deadline = Instant::now() + patience;
        let is_only_a_look = matches!(change, Change::Apply(_, Input::Decide));
        let change = match (change, self.key()) {
            (Change::Apply(run, input), Some(key)) => {
                Change::Apply(run, Input::By(key.name.clone(), input.into()))
            }
            (change, _) => change,
        };
        let change = match &self.call {
            Some(call) if !is_only_a_look => Change::Once(call.clone(), change.into()),
            _ => change,
        };
        let receipt = self.commit_change(change, &hold).await?;
        let (mut task, is_repeat) = (receipt.task, matches!(receipt.hold, Holding::NotBegun));
        // The writer does not load the run of a repeat, so it cannot tag the id.
        if let Some(id) = task.as_mut().filter(|_| is_repeat)
            && let Some(run) = self.find_run(id.run, Extent::Status).await?
        {
            *id = run.task_id(id.seq);
        }
        let applied = Applied { run: receipt.run, task, queue_left: receipt.queue_left, is_repeat };
        let mut glimpse = match (receipt.hold, &hold.until) {
            (Holding::NotBegun, Until::Stopped(..)) => self.hold(receipt.run, hold, deadline).await,
            (holding, _) => end_of(holding, deadline).await,
        };
        let mut stirred =
            glimpse.as_mut().map(|glimpse| std::mem::take(&mut glimpse.stirred)).unwrap_or_default();
        let deadline = deadline.min(Instant::now() + LONGEST_SETTLING);
        while let Some(run) = stirred.pop().filter(|_| Instant::now() < deadline) {
            let settled = self.hold(run, Hold { until: Until::Settled, wants_run: false }, deadline).await;
            stirred.extend(settled.into_iter().flat_map(|glimpse| glimpse.stirred));
        }
        Ok((applied, glimpse))
    }

    /// A start that finds its gate locked by another node is sent again, in a transaction that waits for that lock.
    async fn commit_change(&self, change: Change, hold: &Hold) -> Result<Receipt> {
        let (start, mut attempt) = (change.is_start().then(|| change.clone()), change);
        loop {
            match (self.ask(|reply| Command::Change(attempt, hold.clone(), reply)).await, &start) {
                (Err(EngineError::GateLocked(gate)), Some(start)) => {
                    attempt = Change::AtGate(gate, start.clone().into())
                }
                (result, _) => return result,
            }
        }
    }

    /// The caller's own input is committed by now, so a failure here only cuts the hold short.
    async fn hold(&self, run: RunId, hold: Hold, deadline: Instant) -> Option<Glimpse> {
        end_of(
            self.ask(|reply| Command::Change(Change::Apply(run, Input::Decide), hold, reply))
                .await
                .ok()?
                .hold,
            deadline,
        )
        .await
    }
}

/// The answer to a repeated synchronous call whose run is gone. A 404 would suggest that the call never took effect.
fn report_removed(id: RunId) -> EngineError {
    Error::Conflict(format!(
        "That request has already been applied to workflow {id}, which has since been removed, so its result is \
         no longer stored. Use a new key to run it again."
    ))
    .into()
}

async fn end_of(holding: Holding, deadline: Instant) -> Option<Glimpse> {
    match holding {
        Holding::NotBegun => Some(Glimpse::default()),
        Holding::Over(glimpse) => Some(glimpse),
        Holding::Pending(glimpse) => tokio::time::timeout_at(deadline, glimpse).await.ok()?.ok(),
    }
}
