//! Runs a definition on the real engine, over a store in memory and a virtual clock, with mocks for the world.

mod cast;
mod library;
mod record;
mod scenario;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use fermata_core::{
    Assignment, Claim, Error, Input, Queue, Run, RunId, Secrets, Start, Target, TaskId, Update,
};
use fermata_store::{Document, Edit, Kind};
use fermata_time::{DAY, Moment, format_duration};
use tokio::sync::oneshot;

use self::cast::Cast;
pub(crate) use self::library::read_reachable_workflows;
use self::record::Record;
pub use self::record::{Halt, Simulated, SimulatedStep};
pub use self::scenario::{Cue, Happening, Mock, Scenario};
use crate::command::{Change, Command, Hold, Poller, Receipt};
use crate::documents::put;
use crate::reads::find_unmasked;
use crate::{Engine, EngineError, Host, Result, Source, Stepper, Until};

/// What is to happen at a moment.
enum Due {
    Cue(Cue),
    Result(TaskId, Mock),
}

struct Simulation {
    stepper: Stepper,
    now: Moment,
    cast: Cast,
    record: Record,
    /// A worker stands at each queue that has ever had a task.
    polls: HashMap<Queue, oneshot::Receiver<Result<Vec<Assignment>>>>,
    /// Those of one moment keep their order.
    agenda: BTreeMap<Moment, Vec<Due>>,
    unused: Vec<String>,
    most_steps: usize,
}

/// It blocks until it is done, which can take `patience`, and then the scripts of one turn.
pub fn simulate(scenario: Scenario, host: Host, patience: Duration) -> Result<Simulated> {
    let (give_up_at, horizon) = (Instant::now().checked_add(patience), scenario.start + scenario.horizon);
    let store =
        fermata_store::in_memory(fermata_store::Clock::Virtual(scenario.start), std::time::SystemTime::now)?;
    let mut stepper = Stepper::new(store, host, Secrets::stand_ins())?;
    let engine = stepper.engine();
    let documents = documents(&scenario);
    stepper.complete(engine.edit(|_, _| Ok(documents)))?;
    stepper.complete(engine.ensure_signing_key())?;
    let plan = stepper.complete(engine.compile(scenario.definition.clone(), None))?;
    let cast = Cast::new(&scenario)?;
    let Scenario { start: now, input, cues, most_steps, .. } = scenario;
    let (record, polls, agenda, unused) = Default::default();
    let mut simulation = Simulation { stepper, now, cast, record, polls, agenda, unused, most_steps };
    cues.into_iter().for_each(|cue| simulation.plan(cue.after, Due::Cue(cue)));

    let mut started =
        simulation.send(Change::Start(Source::Inline(plan), Start { input, ..Start::default() }.into()));
    simulation.turn(None)?;
    let id = started.try_recv().map_err(EngineError::internal)??.run;
    let halt = loop {
        if give_up_at.is_some_and(|at| Instant::now() > at) {
            let message = format!("The simulation took over {} of real time", format_duration(patience));
            return Err(Error::TooLarge(message).into());
        }
        if let Some(halt) = simulation.go_on(id, horizon)? {
            break halt;
        }
    };
    let run =
        simulation.stepper.complete(engine.read(move |reader, caches| find_unmasked(reader, caches, id)))?;
    Ok(simulation.conclude(run, halt))
}

impl Engine {
    /// Simulates with all that this workspace has saved at hand, and changes nothing.
    pub async fn simulate(&self, scenario: Scenario, patience: Duration) -> Result<Simulated> {
        let (host, permit) =
            (self.shared.caches.host.clone(), Arc::clone(&self.shared.simulations).acquire_owned().await);
        let simulated = tokio::task::spawn_blocking(move || {
            // It goes on even if its caller hangs up.
            let _permit = permit;
            simulate(scenario, host, patience)
        });
        simulated.await.map_err(EngineError::internal)?
    }

    /// A scenario that starts now, among what this workspace has saved. `inputs` are the run's input and its mocks,
    /// which can name sub-workflows.
    pub async fn scenario(
        &self,
        definition: fermata_core::json::Value,
        mut inputs: Vec<fermata_core::json::Value>,
    ) -> Result<Scenario> {
        let variables = self.variables().await?;
        inputs.extend(variables.iter().map(|(_, value)| value.as_str().into()).chain([definition.clone()]));
        let library = self.definitions(inputs).await?;
        let scenario = Scenario::new(definition, library, self.settings().await?, self.now().await?);
        Ok(Scenario { variables, ..scenario })
    }
}

fn documents(Scenario { definition, library, settings, variables, .. }: &Scenario) -> Vec<Edit> {
    let name = |it: &fermata_core::json::Value| it["name"].as_str().unwrap_or_default().to_owned();
    let workflows = library.workflows.iter().chain([definition]).map(|it| {
        let version = it["version"].as_u64().unwrap_or(1) as u32;
        Edit::Put(Kind::Workflow, Document { name: name(it), version, body: it.to_string() })
    });
    let task_defs = library.task_defs.iter().map(|(name, it)| put(Kind::TaskDef, name, it));
    let calendars = library.calendars.iter().map(|it| put(Kind::Calendar, name(it), it));
    let variables = variables.iter().map(|(name, value)| put(Kind::Variable, name, value));
    let settings = put(Kind::Settings, "workspace", settings.to_json());
    workflows.chain(task_defs).chain(calendars).chain(variables).chain([settings]).collect()
}

impl Simulation {
    /// Does the one next thing: what the engine has to do, else what comes from outside now, else a move of the clock.
    fn go_on(&mut self, id: RunId, horizon: Moment) -> Result<Option<Halt>> {
        if self.record.steps > self.most_steps {
            return Ok(Some(Halt::OutOfSteps));
        } else if !self.stepper.is_idle() {
            return self.turn(None).map(|()| None);
        } else if self.record.has_ended(id) {
            return Ok(Some(Halt::Ended));
        }
        if let Some(mut entry) = self.agenda.first_entry().filter(|entry| *entry.key() <= self.now) {
            let due =
                if entry.get().len() == 1 { entry.remove().remove(0) } else { entry.get_mut().remove(0) };
            self.bring_about(due);
            return Ok(None);
        }
        match self.agenda.keys().next().copied().into_iter().chain(self.stepper.earliest_deadline()).min() {
            None => Ok(Some(Halt::Stuck)),
            Some(next) if next > horizon => {
                self.now = horizon;
                Ok(Some(Halt::AtHorizon))
            }
            Some(next) => {
                self.now = next;
                self.turn(Some(next)).map(|()| None)
            }
        }
    }

    fn turn(&mut self, new_time: Option<Moment>) -> Result<()> {
        let turned = self.stepper.turn(new_time);
        for (lane, assignment) in turned.actions {
            self.stepper.finish(
                lane,
                assignment.claim,
                Some(self.cast.act(&assignment, &self.stepper, self.now)),
            );
        }
        let mut idle_queues: Vec<Queue> = turned.runs.iter().flat_map(|run| run.worker_queues()).collect();
        turned.runs.into_iter().map(|run| *run).filter(Run::is_visible).for_each(|run| self.record.note(run));
        let mut taken = Vec::new();
        self.polls.retain(|queue, poll| {
            poll.try_recv().map(|tasks| (taken.push(tasks), idle_queues.push(queue.clone()))).is_err()
        });
        for assignment in taken.into_iter().collect::<Result<Vec<_>>>()?.iter().flatten() {
            match (assignment.claim, self.cast.next_mock(assignment)) {
                (Claim { task, .. }, mock) if mock.takes.is_zero() => {
                    self.bring_about(Due::Result(task, mock))
                }
                (Claim { task, .. }, mock) => self.plan(mock.takes, Due::Result(task, mock)),
            }
        }
        for queue in idle_queues {
            self.polls.entry(queue.clone()).or_insert_with(|| {
                let (count, worker_id, expires) =
                    (usize::from(u16::MAX), Some("mock".to_owned()), Instant::now() + DAY);
                self.stepper
                    .engine()
                    .shared
                    .commands
                    .request(|reply| Command::Poll(queue, Poller { count, worker_id, expires, reply }))
            });
        }
        Ok(())
    }

    fn plan(&mut self, after: Duration, due: Due) {
        self.agenda.entry(self.now + after).or_default().push(due);
    }

    fn bring_about(&mut self, due: Due) {
        let update = |run, target, Mock { status, output, reason, .. }| {
            let update = Update { status, output, reason, ..Update::default() };
            Change::Apply(run, Input::for_task(target, update))
        };
        let change = match due {
            Due::Result(task, mock) => update(task.run, Target::Task(task.seq), mock),
            Due::Cue(Cue { what: Happening::Event(event), .. }) => Change::Publish(event),
            Due::Cue(Cue { what: Happening::Signal(reference, mock), after }) => {
                match self.record.run_at(&reference) {
                    Some(run) => update(run, Target::Reference(reference), mock),
                    None => return self.miss(&reference, after, "that task was not open"),
                }
            }
        };
        self.send(change);
    }

    fn miss(&mut self, reference: &str, after: Duration, cause: &str) {
        self.unused.push(format!(
            "The signal for `{reference}` after {} had no effect: {cause}",
            format_duration(after)
        ));
    }

    fn send(&self, change: Change) -> oneshot::Receiver<Result<Receipt>> {
        let hold = Hold { until: Until::Committed, wants_run: false };
        self.stepper.engine().shared.commands.request(|reply| Command::Change(change, hold, reply))
    }

    fn conclude(mut self, run: Run, halt: Halt) -> Simulated {
        for due in std::mem::take(&mut self.agenda).into_values().flatten() {
            if let Due::Cue(Cue { what: Happening::Signal(reference, _), after }) = due {
                self.miss(&reference, after, "the run had stopped by then");
            }
        }
        let (credits, steps) =
            (self.record.credits(), self.record.into_steps(&run, &|run, seq| self.cast.has_mocked(run, seq)));
        Simulated { run, halt, stopped_at: self.now, steps, unused: self.unused, credits }
    }
}
