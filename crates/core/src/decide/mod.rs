//! The state machine: what a run does about an input.
//!
//! | Input | File |
//! |---|---|
//! | A start, and the steps that follow any input | `flow` |
//! | A deadline | `deadline` |
//! | An update or a signal | `update` |
//! | A task handed out, and what came of it | `work` |
//! | Pause, resume, terminate, and every other ending | `status` |
//! | Retry, restart and rerun | `redo`, `rewind` |
//! | Skip and remove | `operate` |
//! | A message from another run | `family`, `order` |
//! | An event | `listen` |
//! | An answer to a resume link | `answer` |

mod answer;
mod deadline;
mod family;
mod flow;
mod listen;
mod operate;
mod order;
mod redo;
mod rewind;
mod scope;
mod secrets;
mod status;
mod unmask;
mod update;
mod work;

use std::sync::Arc;

use fermata_time::Moment;

pub use self::deadline::LEASE;
pub(crate) use self::deadline::{run_deadline, task_deadline};
pub use self::listen::output_for;
pub use self::redo::Rerun;
pub use self::update::{Mock, Target, Update};
pub use self::work::{Action, Assignment, Claim, Language, Outcome, Publication, Script, ScriptError};
use crate::definition::NodeId;
use crate::expression::Unresolved;
use crate::json::TooLarge;
use crate::run::{Phase, Todo};
use crate::{
    Archive, Error, Json, Lane, Node, Plan, Run, Seq, Task, TaskStatus, Unreadable, Workspace, limits,
};
use crate::{Link, Move, News, Order, Outages, Purpose, Queue, RunId, Stamp, tasks};

/// Everything outside a run that a decision may depend on.
pub struct Context<'a> {
    pub now: Moment,
    pub workspace: &'a Workspace,
    pub archive: &'a mut dyn Archive,
    pub outages: &'a Outages,
    /// When a queue was last polled.
    pub last_poll: &'a dyn Fn(&Queue) -> Option<Moment>,
}

#[derive(Debug, Clone)]
pub enum Input {
    /// The store's timer for a task, or with 0 for the run, has been taken. It may be early or repeated.
    Timer(Seq),
    /// Sets variables, then updates a task: both or neither.
    Update {
        variables: Json,
        task: Option<(Target, Update)>,
    },
    /// A worker says that it is still busy with a task.
    Heartbeat(Seq),
    /// The engine is still busy with a script or a call.
    Renew(Claim),
    /// A task was handed out, but reached nobody.
    Release(Claim),
    Outcome(Claim, Outcome),
    /// Only asks for any steps that can be taken.
    Decide,
    Pause,
    Resume,
    Terminate {
        reason: Option<String>,
        starts_failure_workflow: bool,
    },
    Retry,
    /// On this plan, or else on the one that it has.
    Restart(Option<Arc<Plan>>),
    Rerun(Rerun),
    Skip {
        reference: String,
        input: Json,
        output: Json,
    },
    Remove {
        must_have_ended: bool,
    },
    /// Removes the run if it ended before this moment.
    Expire(Moment),
    /// An input, and the name of whoever gave it.
    By(String, Box<Input>),
    /// An input that is refused if this task has ended, for a choice that was made on seeing it open.
    WhileOpen(Seq, Box<Input>),
    /// An input that is refused unless the run has a task with this very id.
    IfTask(crate::TaskId, Box<Input>),
    /// Makes the workers' tasks that are being held back ready now.
    ResetCallbacks,
    Log(Seq, String),
    /// In a test run, stands in for whoever would do a task.
    Mock(Seq, Mock),
    /// What came of a start that this run asked for.
    Started(Purpose, Result<RunId, String>),
    News(News),
    Order(Order),
    /// The oldest event that a wait can take, with the output that it gives.
    /// Its deadline counts as reached if it is at or before the moment, up to which timers have fired.
    Found(Seq, Option<(Stamp, Json)>, Moment),
    LookAgain(Seq),
    /// An event that the run's `cancelOn` names.
    Cancelling(Stamp),
    /// A resume link, and what it was sent.
    Answer(Link, Json),
    Move(Seq, Move),
    /// This event's errand has ended so many waits.
    Woke(u64),
    Failure(crate::FailureInput),
    /// This schedule's errand is over, and this is its record, if it fired.
    Fired(Json),
}

impl Input {
    pub fn for_task(target: Target, update: Update) -> Self {
        Self::Update { variables: Json::default(), task: Some((target, update)) }
    }

    pub fn if_task(self, id: crate::TaskId) -> Self {
        Self::IfTask(id, Box::new(self))
    }

    pub fn while_open(self, seq: Seq) -> Self {
        Self::WhileOpen(seq, Box::new(self))
    }

    /// Without the name of whoever gave it.
    pub fn bare(&self) -> &Self {
        if let Self::By(_, input) = self { input } else { self }
    }
}

impl Run {
    /// Applies an input, takes the steps that follow from it, and gives the task that it was about.
    pub fn apply(&mut self, input: Input, context: &mut Context<'_>) -> Result<Option<Seq>, Error> {
        match input {
            Input::By(by, input) => {
                let action = input.as_action();
                let subject = self.apply(*input, context)?;
                action.inspect(|action| self.note_act(context.now, &by, action, subject));
                Ok(subject)
            }
            Input::IfTask(id, input) => self.check_task_id(id).and_then(|()| self.apply(*input, context)),
            Input::WhileOpen(seq, input) => {
                self.turn(context, |turn| turn.require_open_task(seq))?;
                self.apply(*input, context)
            }
            // These can be refused half-way, if `cancelOn` cannot be resolved anew.
            Input::Restart(_) | Input::Rerun(_) => {
                let before = self.clone();
                self.take(input, context).inspect_err(|_| *self = before)
            }
            _ => self.take(input, context),
        }
    }

    fn take(&mut self, mut input: Input, context: &mut Context<'_>) -> Result<Option<Seq>, Error> {
        if let Input::Restart(plan) = &input {
            self.turn(context, |turn| turn.clear_for_restart())?;
            self.plan = Arc::clone(plan.as_ref().unwrap_or(&self.plan));
            // A new plan is a saved definition.
            self.origin.is_definition_from_data &= plan.is_none();
        }
        self.turn(context, |turn| {
            let mut subject = None;
            turn.unmask_input(&mut input)?;
            match input {
                Input::Timer(seq) => turn.on_timer(seq)?,
                Input::Update { variables, task } => subject = turn.update(&variables, task)?,
                Input::Heartbeat(seq) => subject = turn.heartbeat(seq)?,
                Input::Renew(claim) => turn.renew(claim)?,
                Input::Release(claim) => turn.release(claim)?,
                Input::Outcome(claim, outcome) => turn.on_outcome(claim, outcome)?,
                Input::Decide | Input::By(..) | Input::IfTask(..) | Input::WhileOpen(..) => {}
                Input::Expire(before) => turn.expire(before)?,
                Input::Pause => turn.pause()?,
                Input::Resume => turn.resume()?,
                Input::Terminate { reason, starts_failure_workflow } => {
                    turn.terminate(reason, starts_failure_workflow)?
                }
                Input::Retry => turn.retry_run()?,
                Input::Restart(_) => turn.begin_run()?,
                Input::Rerun(rerun) => turn.rerun(rerun)?,
                Input::Skip { reference, input, output } => turn.skip(&reference, input, output)?,
                Input::Remove { must_have_ended } => turn.remove(must_have_ended)?,
                Input::ResetCallbacks => turn.reset_callbacks()?,
                Input::Log(seq, line) => turn.on_log(seq, &line)?,
                Input::Mock(seq, mock) => turn.mock(seq, mock)?,
                Input::Started(purpose, result) => turn.on_started(&purpose, result)?,
                Input::News(news) => turn.on_news(news)?,
                Input::Order(order) => subject = turn.obey(order)?,
                Input::Found(seq, found, fired_until) => subject = turn.on_found(seq, found, fired_until)?,
                Input::LookAgain(seq) => turn.look(seq),
                Input::Cancelling(event) => turn.on_cancelling(&event)?,
                Input::Answer(link, answer) => subject = turn.follow_link(link, answer)?,
                Input::Move(seq, change) => {
                    subject = tasks::wait::reschedule(turn, seq, change)?.then_some(seq)
                }
                Input::Failure(input) => tasks::apply_failure_input(turn, input)?,
                Input::Woke(count) => *turn.run.record.woke.get_or_insert(0) += count,
                Input::Fired(record) => turn.end(crate::RunStatus::Completed, None, Some(record))?,
            }
            turn.advance()?;
            Ok(subject)
        })
    }

    fn turn<T>(&mut self, context: &mut Context<'_>, act: impl FnOnce(&mut Turn<'_>) -> T) -> T {
        let plan = Arc::clone(&self.plan);
        let Context { now, workspace, archive, outages, last_poll } = context;
        act(&mut Turn {
            run: self,
            plan: &plan,
            now: *now,
            workspace,
            archive: &mut **archive,
            outages,
            last_poll,
        })
    }
}

/// One run's turn to move. Task types act through it.
pub(crate) struct Turn<'a> {
    pub run: &'a mut Run,
    pub plan: &'a Plan,
    pub now: Moment,
    pub workspace: &'a Workspace,
    pub archive: &'a mut dyn Archive,
    pub outages: &'a Outages,
    pub last_poll: &'a dyn Fn(&Queue) -> Option<Moment>,
}

/// Why a task type could not go on.
#[derive(Debug)]
pub(crate) enum Halt {
    /// The task ends with this status and reason.
    Task(TaskStatus, String),
    Unreadable(Unreadable),
}

impl Halt {
    /// A failure that a retry might cure.
    pub fn failed(reason: impl ToString) -> Self {
        Self::Task(TaskStatus::Failed, reason.to_string())
    }

    pub fn terminal(reason: impl ToString) -> Self {
        Self::Task(TaskStatus::FailedWithTerminalError, reason.to_string())
    }
}

impl From<Unreadable> for Halt {
    fn from(unreadable: Unreadable) -> Self {
        Self::Unreadable(unreadable)
    }
}

impl From<TooLarge> for Halt {
    fn from(limit: TooLarge) -> Self {
        Self::terminal(format!("The task's data {limit}"))
    }
}

impl From<Unresolved> for Halt {
    fn from(unresolved: Unresolved) -> Self {
        match unresolved {
            Unresolved::TooLarge(limit) => Self::terminal(format!("The task's input {limit}")),
            Unresolved::Rejected(cause) => Self::failed(cause),
            Unresolved::Unreadable(unreadable) => unreadable.into(),
        }
    }
}

impl Turn<'_> {
    /// A task that has been loaded.
    pub fn task(&self, seq: Seq) -> &Task {
        &self.run.tasks[&seq].task
    }

    pub fn load(&mut self, seq: Seq) -> Result<&Task, Unreadable> {
        self.run.load_task(seq, self.archive)
    }

    pub fn node_of(&self, seq: Seq) -> Arc<Node> {
        Arc::clone(self.task(seq).node(self.plan))
    }

    /// The one way to change a task, which keeps its slot true.
    pub fn edit(&mut self, seq: Seq, change: impl FnOnce(&mut Task)) {
        let held = self.run.tasks.get_mut(&seq).expect("a task is loaded before it is edited");
        assert!(!held.task.is_partial, "task {seq} was edited without its payloads");
        let size = held.task.size();
        change(&mut held.task);
        held.is_changed = true;
        self.run.unsaved.weight += held.task.size().saturating_sub(size);
        self.run.record.slots.note(&held.task, held.task.node(self.plan));
        self.touch();
    }

    pub fn touch(&mut self) {
        self.run.unsaved.is_changed = true;
        // An ended run's last update is its end time.
        if !self.run.status().is_terminal() {
            self.run.record.updated_at = self.now;
        }
    }

    /// Moves a task on without ending it.
    pub fn set_phase(&mut self, seq: Seq, status: TaskStatus, phase: Phase) {
        let now = self.now;
        let ended_after =
            (status.is_terminal() && self.node_of(seq).kind.holds()).then_some(self.run.record.last_seq);
        self.edit(seq, |task| {
            task.ended_after = ended_after;
            task.timeouts_postponed_to = None;
            (task.status, task.phase, task.updated_at) = (status, phase, now);
            task.started_at = task.started_at.or((status == TaskStatus::InProgress).then_some(now));
        });
    }

    pub fn enqueue(&mut self, seq: Seq, lane: Lane) {
        let is_polling = self.task(seq).count.is_some();
        let status =
            if lane == Lane::Scripts || is_polling { TaskStatus::InProgress } else { TaskStatus::Scheduled };
        // A run keeps its place at a limit, whichever of its tasks is being held back.
        let queued_at = self.run.record.retried_at.unwrap_or(self.run.origin.created_at);
        let since = if lane == Lane::Admissions { queued_at } else { self.now };
        self.set_phase(seq, status, Phase::Queued(lane, since));
    }

    /// Leaves a task open with nothing for the engine to do.
    pub fn rest(&mut self, seq: Seq) {
        self.set_phase(seq, TaskStatus::InProgress, Phase::Resting);
    }

    pub fn set_output(&mut self, seq: Seq, output: Json) {
        self.edit(seq, |task| task.output = output);
    }

    pub fn complete(&mut self, seq: Seq) {
        self.finish(seq, TaskStatus::Completed, None);
    }

    /// Ends a task. What follows from that is decided when the agenda gets to it.
    pub fn finish(&mut self, seq: Seq, status: TaskStatus, reason: Option<&str>) {
        self.abandon_child(seq, "its task has ended");
        self.set_phase(seq, status, Phase::Resting);
        if let Some(reason) = reason {
            self.edit(seq, |task| task.reason = Some(reason.chars().take(limits::REASON_CHARS).collect()));
        }
        if status.is_failure() {
            self.run.record.failures.get_or_insert_default();
        }
        self.run.record.agenda.push_back(Todo::Conclude(seq));
    }

    pub fn enter(&mut self, node: Option<NodeId>) {
        self.run.record.agenda.extend(node.map(Todo::Enter));
    }

    /// Lets a task's type act, and ends the task if that halts.
    fn attempt<T>(
        &mut self,
        seq: Seq,
        act: impl FnOnce(&Node, &mut Self) -> Result<T, Halt>,
    ) -> Result<Option<T>, Unreadable> {
        match act(&self.node_of(seq), self) {
            Ok(value) => Ok(Some(value)),
            Err(Halt::Unreadable(unreadable)) => Err(unreadable),
            Err(Halt::Task(status, reason)) => {
                self.finish(seq, status, Some(&reason));
                Ok(None)
            }
        }
    }
}
