//! Starting runs and publishing events, each only once for its key or id; and calls that may be sent twice.

use std::sync::Arc;
use std::time::Duration;

use fermata_core::{Error, Event, Launch, OnRepeat, Origin, Plan, RunId, RunStatus, Start};
use fermata_store::Wants;
use fermata_time::Moment;

use super::batch::{Batch, Done, Outcome};
use super::gates::Passage;
use crate::command::Change;
use crate::mark::MarkOf;
use crate::{Call, EngineError, Result, Saved, Source};

/// Nothing if another transaction holds its mark, so that it has to be tried again. The inner error is a refusal.
pub(super) type Attempt = Result<Option<Result<Done>>>;

/// A repeated call is known for this long.
const CALL_RETENTION: Duration = fermata_time::DAY;

/// How a conflict describes a run that is gone.
const REMOVED: &str = "has been removed";

/// The value of a start's mark: the run that has the idempotency key.
struct KeyOwner {
    id: RunId,
    /// Set once the run has been removed.
    expires_at: Option<Moment>,
}

impl KeyOwner {
    fn parse(value: &str) -> Option<Self> {
        let (id, expires_ms) = value.split_once(' ').unwrap_or((value, ""));
        Some(Self { id: RunId::parse(id)?, expires_at: expires_ms.parse().ok().map(Moment::from_epoch_ms) })
    }
}

/// Adds what a change needs its transaction to begin with.
pub(super) fn note_wants(change: &Change, wants: &mut Wants) {
    match change {
        Change::Start(Source::Saved(Saved { name, .. }), start) => {
            wants.marks.extend(start_mark(name, &start.origin))
        }
        Change::Start(Source::Inline(plan), start) => {
            wants.marks.extend(start_mark(&plan.name, &start.origin))
        }
        Change::Publish(event) => wants.marks.extend(list_event_marks(event)),
        Change::Consume(batch) => {
            wants.marks.extend(batch.events.iter().flat_map(|(event, _)| list_event_marks(event)));
            wants.marks.extend(batch.position.as_ref().map(|update| update.name.clone()));
            return wants.new_keys += batch.events.len();
        }
        Change::DeleteExpiredEvents => return,
        Change::Apply(run, _) => return wants.runs.push(run.key),
        Change::Purge(run) => {
            wants.marks.push(MarkOf::SetAside.named(""));
            return wants.runs.push(run.key);
        }
        Change::Once(call, change) => {
            wants.marks.push(MarkOf::Call.named(call.identity));
            return note_wants(change, wants);
        }
        Change::AtGate(gate, change) => {
            wants.marks.push(MarkOf::Gate.named(gate));
            return note_wants(change, wants);
        }
    }
    wants.new_keys += 1;
}

fn start_mark(workflow: &str, origin: &Origin) -> Option<String> {
    origin.idempotency_key.as_ref().map(|key| MarkOf::Start.named(format_args!("{workflow}\u{1f}{key}")))
}

fn event_mark(event: &Event) -> Option<String> {
    event.id.as_ref().map(|id| MarkOf::Event.named(format_args!("{}\u{1f}{id}", event.name)))
}

fn list_event_marks(event: &Event) -> impl Iterator<Item = String> + use<> {
    event_mark(event).into_iter().chain([MarkOf::EventName.named(&event.name)])
}

/// The errand in the `value` of an event's mark, unless the mark has expired by `now` and is yet to be deleted.
fn parse_event_mark(value: &str, now: Moment) -> Option<RunId> {
    // A mark that was migrated from format 3 has the errand alone, and counts for as long as it exists.
    let (errand, expires_ms) = value.split_once(' ').unwrap_or((value, ""));
    RunId::parse(errand).filter(|_| !expires_ms.parse().is_ok_and(|ms: i64| ms < now.epoch_ms()))
}

fn done(run: RunId, is_repeat: bool) -> Done {
    Done { run, task: None, is_repeat }
}

impl Batch<'_> {
    /// For a request that a run or a schedule has made.
    pub fn launch_request(&mut self, Launch { name, version, definition, start }: Launch) -> Attempt {
        let source = match (definition, name) {
            (Some(definition), _) => {
                self.catalog.embedded_plan(definition, self.now, self.store.reader()).map(Source::Inline)
            }
            (None, Some(name)) => Ok(Source::Saved(Saved { name, version })),
            (None, None) => Err(Launch::no_name().into()),
        };
        let launched = match refusable(source)? {
            Ok(source) => self.launch(source, start)?,
            Err(refusal) => Some(Err(refusal)),
        };
        Ok(launched.filter(|result| !matches!(result, Err(EngineError::GateLocked(_)))))
    }

    pub fn launch(&mut self, source: Source, start: Start) -> Attempt {
        let plan = match source {
            Source::Inline(plan) => plan,
            Source::Saved(wanted) => match refusable(self.catalog.plan(&wanted, self.store.reader()))? {
                Ok(plan) => plan,
                Err(refusal) => return Ok(Some(Err(refusal))),
            },
        };
        let mark = start_mark(&plan.name, &start.origin);
        if let Some(mark) = &mark {
            let Some(earlier) = self.mark(mark)? else { return Ok(None) };
            if let Some(owner) = earlier.and_then(|value| KeyOwner::parse(&value))
                && let Some(answer) = self.answer_repeat(mark, owner, &start)?
            {
                return Ok(Some(answer));
            }
        }
        let started = self.start_or_reject(plan, start)?;
        if let (Some(mark), Ok(id)) = (mark, &started) {
            self.set_mark(mark, id.to_string(), None);
        }
        Ok(Some(started.map(|id| done(id, false))))
    }

    pub fn publish(&mut self, event: Event) -> Attempt {
        self.publish_with_age(&event, Duration::ZERO)
    }

    /// The event counts as published `age` ago.
    pub fn publish_with_age(&mut self, event: &Event, age: Duration) -> Attempt {
        let mark = event_mark(event);
        if let Some(mark) = &mark {
            let Some(earlier) = self.mark(mark)? else { return Ok(None) };
            if let Some(errand) = earlier.and_then(|value| parse_event_mark(&value, self.now)) {
                return Ok(Some(Ok(done(errand, true))));
            }
        }
        let Some(position) = self.next_position(&event.name, age)? else { return Ok(None) };
        let (plan, start) = event.errand(position);
        let started = self.start(plan, start)?;
        if started.is_ok() {
            self.keep_event(event, position);
        }
        if let (Some(mark), Ok(errand)) = (mark, &started) {
            let expires = self.now + self.catalog.workspace.settings.event_retention;
            self.set_mark(mark, format!("{errand} {}", expires.epoch_ms()), Some(expires));
        }
        Ok(Some(started.map(|errand| done(errand, false))))
    }

    /// If the run `id` has just been removed and still owns its idempotency key, has the key expire.
    pub fn schedule_key_expiry(&mut self, id: RunId) -> Result<()> {
        let removed = self.run(id.key).filter(|run| !run.is_visible());
        if let Some(mark) = removed.and_then(|run| start_mark(&run.plan.name, &run.origin))
            && self.mark(&mark)?.flatten() == Some(id.to_string())
        {
            self.mark_owner_removed(mark, id);
        }
        Ok(())
    }

    /// Keeps an idempotency key for `eventRetention` from now, so that a late repeat starts no second run.
    fn mark_owner_removed(&mut self, mark: String, id: RunId) {
        let expires_at = self.now + self.catalog.workspace.settings.event_retention;
        self.set_mark(mark, format!("{id} {}", expires_at.epoch_ms()), Some(expires_at));
    }

    /// A call that was refused has changed nothing, so it is not remembered.
    pub fn change_once(&mut self, call: &Call, change: Change) -> Outcome<Done> {
        let (mark, content) = (MarkOf::Call.named(call.identity), call.content.to_string());
        let earlier = self.mark(&mark)?.flatten().and_then(|value| {
            let [expires, content, run, task] = value.split(' ').collect::<Vec<_>>().try_into().ok()?;
            let done = Done {
                run: RunId::parse(run)?,
                task: task.parse().ok().filter(|seq| *seq > 0),
                is_repeat: true,
            };
            (expires.parse::<i64>().ok()? > self.now.epoch_ms()).then(|| (content.to_owned(), done))
        });
        if let Some((first_content, done)) = earlier {
            return Ok(if first_content == content { Ok(done) } else { Err(EngineError::KeyReused) });
        }
        let (done, expires) = (self.change(change)?, self.now + CALL_RETENTION);
        if let Ok(Done { run, task, .. }) = &done {
            self.set_mark(
                mark,
                format!("{} {content} {run} {}", expires.epoch_ms(), task.unwrap_or(0)),
                Some(expires),
            );
        }
        Ok(done)
    }

    /// Nothing if the earlier run with the key does not stand in the way of a new one.
    fn answer_repeat(&mut self, mark: &str, owner: KeyOwner, start: &Start) -> Result<Option<Result<Done>>> {
        let id = owner.id;
        let (condition, has_ended) = match owner.expires_at {
            Some(expires_at) if expires_at <= self.now => return Ok(None),
            Some(_) => (REMOVED.to_owned(), true),
            None => match self.find_status(id)? {
                Ok(Some(status)) => (format!("is {}", status.name()), status.is_terminal()),
                // Its removal could not lock the mark, or could not read which key it had.
                Ok(None) => {
                    self.mark_owner_removed(mark.to_owned(), id);
                    (REMOVED.to_owned(), true)
                }
                Err(_) => ("cannot be read".to_owned(), false),
            },
        };
        Ok(match start.on_repeat {
            OnRepeat::FailIfOpen if has_ended => None,
            OnRepeat::ReturnExisting => Some(Ok(done(id, true))),
            OnRepeat::Fail | OnRepeat::FailIfOpen => {
                let key = start.origin.idempotency_key.as_deref().unwrap_or_default();
                let message =
                    format!("Workflow {id}, which {condition}, already has the idempotency key `{key}`");
                Some(Err(Error::Conflict(message).into()))
            }
        })
    }

    /// `None` if the run has been removed. The inner error is why it cannot be read.
    fn find_status(&mut self, id: RunId) -> Outcome<Option<RunStatus>> {
        if let Some(run) = self.run(id.key) {
            return Ok(Ok((run.id == id && run.is_visible()).then(|| run.status())));
        }
        let found = crate::reads::find(self.store.reader(), self.caches, id, crate::Extent::Status);
        refusable(found.map(|run| run.map(|run| run.status())))
    }

    fn start_or_reject(&mut self, plan: Arc<Plan>, start: Start) -> Result<Result<RunId>> {
        let rejects = plan.rejects_excess_runs();
        let started = self.start(plan, start)?;
        let Some(id) = started.as_ref().ok().filter(|_| rejects) else { return Ok(started) };
        match self.pass_gate(id.key, 1)? {
            Passage::Open => _ = self.with_run(id.key, |run, context| Ok(run.hand_out(1, None, context)?))?,
            Passage::Busy => {
                let gate = self.runs.remove(&id.key).and_then(|run| run.ok()?.admission_gate());
                return Ok(Err(EngineError::GateLocked(gate.map(|gate| gate.name).unwrap_or_default())));
            }
            Passage::Shut { .. } => {
                self.runs.remove(&id.key);
                return Ok(Err(Error::Conflict(
                    "As many runs with that key are open as `rateLimitConfig` allows".to_owned(),
                )
                .into()));
            }
        }
        Ok(started)
    }
}

/// Tells a refusal, which concerns one input, from a failure of the store, which ends the transaction.
fn refusable<T>(result: Result<T>) -> Result<Result<T>> {
    if let Err(error @ EngineError::Store(_)) = result { Err(error) } else { Ok(result) }
}
