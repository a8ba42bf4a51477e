//! What clients, workers and operators ask of a node, and what each answer promises.

use std::pin::Pin;
use std::time::Duration;

use fastrand::{bool as coin, u8 as below};
use fermata_core::json::{Value, json};
use fermata_core::{
    Error, Event, Input, Json, Launch, Move, Queue, Rerun, RunId, Target, TaskId, TaskStatus, Update,
};
use fermata_engine::{Call, Engine, EngineError};
use fermata_time::{Moment, parse_duration};

use crate::checker::Checker;
use crate::clock::NOW;
use crate::definitions::{
    DURATIONS, EVENTS, KEYS, LATE_WORKFLOW, RETENTION, SCHEDULED_WORKFLOW, SCHEDULES, build_trivial_workflow,
    name, pick,
};

pub type Pending = Pin<Box<dyn Future<Output = Result<Answer, EngineError>>>>;

/// Each number is the call's own, and goes into what it sends.
#[derive(Debug, Clone)]
pub enum Request {
    Start(u64, usize, &'static str),
    Signal(u64, RunId, Target, TaskStatus),
    Publish(u64, &'static str, &'static str, Option<RunId>),
    Poll,
    Report(TaskId, TaskStatus),
    Move(TaskId, Moment),
    Operate(RunId, Input),
    SetVariable(&'static str),
    SaveLateWorkflow,
    DeleteLateWorkflow,
    RetryFailure(RunId),
    SaveSchedule(Value),
    ApplyRetention,
}

pub enum Answer {
    Nothing,
    Started(RunId),
    Signalled(Option<TaskId>),
    Tasks(Vec<TaskId>),
}

impl Request {
    pub fn random(token: u64, workflows: usize, checker: &Checker) -> Self {
        let runs: Vec<_> = checker
            .runs
            .values()
            .filter(|run| run.is_visible() && ![LATE_WORKFLOW, SCHEDULED_WORKFLOW].contains(&&*run.plan.name))
            .collect();
        let start = Self::Start(token, fastrand::usize(..workflows), pick(&KEYS));
        let Some(run) = fastrand::choice(&runs) else { return start };
        // Mostly an open wait, but at times one that is over.
        let is_late = below(..5) == 0;
        let waits: Vec<_> = runs
            .iter()
            .flat_map(|run| run.tasks().map(move |task| (run, task)))
            .filter(|(_, it)| it.wait.is_some() && it.status.is_terminal() == is_late)
            .collect();
        match (below(..24), fastrand::choice(waits)) {
            (0..=3, _) if runs.len() < 12 => start,
            (4..=6, Some((run, task))) => {
                let target = pick(&[
                    Target::Task(task.seq),
                    Target::Reference(task.reference(&run.plan).into()),
                    Target::Signal { lenient: false },
                ]);
                Self::Signal(
                    token,
                    run.id,
                    target,
                    if below(..6) == 0 { TaskStatus::Failed } else { TaskStatus::Completed },
                )
            }
            (7, Some((run, task))) => {
                Self::Move(run.id.task(task.seq), NOW.get() + parse_duration(pick(&DURATIONS)).unwrap())
            }
            (8, Some((run, task))) => Self::Report(run.id.task(task.seq), TaskStatus::InProgress),
            (9 | 10, _) => Self::Publish(token, pick(&EVENTS), pick(&KEYS), coin().then_some(run.id)),
            (11, _) => Self::SetVariable(pick(&DURATIONS)),
            (12..=14, _) => {
                let from = fastrand::choice(run.tasks().map(|task| task.seq).collect::<Vec<_>>());
                let skip = Input::Skip {
                    reference: format!("t{}", below(1..5)),
                    input: Json::default(),
                    output: Json::default(),
                };
                let inputs = match run.status().is_terminal() ^ (below(..8) == 0) {
                    true => vec![
                        Input::Retry,
                        Input::Retry,
                        Input::Restart(None),
                        Input::Rerun(Rerun { from, ..Rerun::default() }),
                        Input::Remove { must_have_ended: true },
                    ],
                    false => vec![
                        Input::Pause,
                        Input::Resume,
                        Input::Resume,
                        Input::Decide,
                        Input::ResetCallbacks,
                        skip,
                        Input::Terminate { reason: None, starts_failure_workflow: coin() },
                    ],
                };
                Self::Operate(run.id, pick(&inputs))
            }
            (20, _) => pick(&[Self::SaveLateWorkflow, Self::DeleteLateWorkflow]),
            (21, _) => {
                let failures: Vec<_> = checker.runs.values().filter(|run| run.failure().is_some()).collect();
                fastrand::choice(failures).map_or(Self::Poll, |run| Self::RetryFailure(run.id))
            }
            (22, _) => {
                Self::SaveSchedule(SCHEDULES[fastrand::usize(..2)].build_document(checker.ledger.catches_up))
            }
            (23, _) => Self::ApplyRetention,
            _ => Self::Poll,
        }
    }

    /// Tells the checker what it must now allow, whether or not the call gets through.
    pub fn announce(&self, checker: &mut Checker) {
        match self {
            Self::Move(task, to) => checker.moves.entry((task.run.key, task.seq)).or_default().push(*to),
            Self::Operate(run, Input::Remove { .. }) => {
                _ = checker.ledger.removal_requests.insert(run.to_string())
            }
            Self::Operate(run, Input::Rerun(_) | Input::Restart(_) | Input::Retry) => {
                // A sub-workflow that runs again puts those above it back too.
                let above =
                    std::iter::successors(Some(*run), |run| Some(checker.run(*run)?.origin.parent?.run));
                let is_retry = matches!(self, Self::Operate(_, Input::Retry));
                checker.rewound.extend(above.skip(is_retry.into()).map(|run| run.key).collect::<Vec<_>>());
            }
            _ => {}
        }
    }

    /// Starts and signals carry an idempotency key, and events an id, so any of them may be sent again.
    pub fn send(self, engine: Engine) -> Pending {
        let once =
            |engine: Engine, token: u64| engine.for_call(Some(Call::new(&[&token.to_le_bytes()], &[])));
        let update = |target, status, output| Input::Update {
            variables: Json::default(),
            task: Some((target, Update { status, output, ..Update::default() })),
        };
        Box::pin(async move {
            let (run, input) = match self {
                Self::Start(token, workflow, key) => {
                    let request = json!({ "name": name(workflow), "input": { "start": token, "key": key } });
                    return once(engine, token)
                        .start_run(Launch::from_value(request)?)
                        .await
                        .map(Answer::Started);
                }
                Self::Signal(token, run, target, status) => {
                    let input = update(target, status, Json::unlimited(&json!({ "signal": token })));
                    return Ok(Answer::Signalled(once(engine, token).apply(run, input).await?.task));
                }
                Self::Publish(token, name, key, run) => {
                    let event = json!({ "name": name, "key": key, "id": token, "payload": { "event": token, "run": run } });
                    return engine.publish(Event::from_value(event)?).await.map(|_| Answer::Nothing);
                }
                Self::Poll => {
                    let tasks =
                        engine.poll(Queue::for_workers("work", None), 3, None, Duration::ZERO).await?;
                    return Ok(Answer::Tasks(tasks.iter().map(|it| it.claim.task).collect()));
                }
                Self::SetVariable(value) => {
                    return engine.set_variable("PAUSE".into(), value.into()).await.map(|()| Answer::Nothing);
                }
                Self::SaveLateWorkflow => {
                    let saved = engine.save_workflow(build_trivial_workflow(LATE_WORKFLOW), true).await;
                    return saved.map(|_| Answer::Nothing);
                }
                Self::DeleteLateWorkflow => {
                    return engine
                        .delete_workflow(LATE_WORKFLOW.to_owned(), 1)
                        .await
                        .map(|()| Answer::Nothing);
                }
                Self::RetryFailure(id) => {
                    return engine.retry_event_failure(id).await.map(|_| Answer::Nothing);
                }
                Self::SaveSchedule(document) => {
                    return engine.save_schedule(document).await.map(|_| Answer::Nothing);
                }
                Self::ApplyRetention => {
                    return engine.remove_expired_runs(RETENTION).await.map(|_| Answer::Nothing);
                }
                Self::Report(task, status) => {
                    (task.run, update(Target::Task(task.seq), status, Json::default()))
                }
                Self::Move(task, to) => (
                    task.run,
                    Input::Move(task.seq, Move::To(Json::unlimited(&json!({ "until": to.to_string() })))),
                ),
                Self::Operate(run, input) => (run, input),
            };
            engine.apply(run, input).await.map(|_| Answer::Nothing)
        })
    }

    /// Promise 7: what is acknowledged has been committed.
    pub fn judge(&self, answer: &Result<Answer, EngineError>, checker: &Checker) {
        let acted_on =
            |token, id: String| checker.effects.get(token).is_some_and(|places| places.contains(&id));
        let task = |id: &TaskId| checker.run(id.run).and_then(|run| run.task(id.seq));
        match (self, answer) {
            (_, Err(EngineError::Store(_))) => {}
            (_, Err(EngineError::Core(Error::Unreadable(cause)))) => panic!("a run was set aside: {cause}"),
            (_, Err(EngineError::Core(_))) => {}
            (_, Err(error)) => panic!("{self:?} gave {error}"),
            (Self::Start(token, ..), Ok(Answer::Started(run))) => {
                assert!(acted_on(token, run.to_string()), "promise 7: a start was lost")
            }
            (Self::Signal(token, _, target, _), Ok(Answer::Signalled(hit))) => {
                let hit = hit.expect("promise 7: a signal with nothing to hit was acknowledged");
                // One that names a task by its id may come late, and then that task has ended some other way.
                let is_late = matches!(target, Target::Task(_))
                    && task(&hit).is_none_or(|task| task.status.is_terminal());
                let is_gone = task(&hit).is_none() || checker.rewound.contains(&hit.run.key);
                assert!(
                    acted_on(token, hit.to_string()) || is_late || is_gone,
                    "promise 7: the signal {token} was lost"
                );
            }
            _ => {}
        }
    }
}
