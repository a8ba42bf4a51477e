//! Seeing open waits, and doing something to many of them.

mod by_run;
mod journal;

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use fermata_core::json::json;
use fermata_core::{Error, Input, Json, Move, RunStatus, Target, TaskId, TaskStatus, Timer, Update};
use fermata_store::WaitCount;
use fermata_time::{Moment, parse_duration};
use futures_util::StreamExt;

pub use self::by_run::WaitQuery;
pub use self::journal::BulkChange;
use crate::{Engine, EngineError, Extent, Found, Result};

/// A bulk change reads this many waits at a time, and has as many on their way to the writer.
const WAITS_AT_A_TIME: usize = 256;

pub struct WaitPage {
    pub results: Vec<Found>,
    /// Where the next page begins, unless this is the last.
    pub next: Option<Timer>,
}

/// An open wait, and the moment that it had when it was chosen.
pub type ChosenWait = (TaskId, Option<Moment>);

#[derive(Debug, Clone)]
pub enum WaitChange {
    Later(Duration),
    Earlier(Duration),
    To(Moment),
    Signal(Json),
    /// Ends the wait's run, for this reason.
    Terminate(Option<String>),
}

#[derive(Debug, Default)]
pub struct ChangedWaits {
    pub matched: u64,
    pub changed: u64,
    /// How many were kept as they were, by a limit for one, and why for the first.
    pub refused: u64,
    pub first_refusal: Option<String>,
    pub interruption: Option<Interruption>,
}

/// Why a bulk change stopped before its last wait.
#[derive(Debug)]
pub struct Interruption {
    /// The id with which it can be resumed.
    pub id: String,
    /// The waits that were not reached, or whose commit has an unknown outcome.
    pub remaining: u64,
    pub cause: String,
}

impl ChangedWaits {
    /// The message for a change that was interrupted.
    pub fn describe_interruption(&self) -> Option<String> {
        let Interruption { id, remaining, cause } = self.interruption.as_ref()?;
        Some(format!(
            "The bulk change {id} was cut short, because {cause}: {} of {} waits were changed, and up to {remaining} \
             remain. Resume it rather than repeat it",
            self.changed, self.matched
        ))
    }
}

impl WaitChange {
    /// Reads `2h`, `+2h` or `-2h`.
    pub fn by(text: &str) -> std::result::Result<Self, fermata_time::Refusal> {
        match text.trim().strip_prefix(['-', '−']) {
            Some(by) => parse_duration(by).map(Self::Earlier),
            None => parse_duration(text.trim().trim_start_matches('+')).map(Self::Later),
        }
    }

    /// Where it moves a wait to, if it is a move that the wait can make.
    pub fn destination(&self, from: Option<Moment>) -> Option<Moment> {
        match self {
            Self::Later(by) => Some(from? + *by),
            Self::Earlier(by) => Some(from?.saturating_sub(*by)),
            Self::To(moment) => Some(*moment),
            Self::Signal(_) | Self::Terminate(_) => None,
        }
    }

    fn input(&self, (id, from): ChosenWait) -> Result<Input> {
        Ok(match (self, from, self.destination(from)) {
            (Self::Signal(output), ..) => {
                let update =
                    Update { status: TaskStatus::Completed, output: output.clone(), ..Update::default() };
                Input::for_task(Target::Task(id.seq), update).while_open(id.seq)
            }
            (Self::Terminate(reason), ..) => {
                Input::Terminate { reason: reason.clone(), starts_failure_workflow: false }.while_open(id.seq)
            }
            (_, Some(from), Some(to)) => Input::Move(id.seq, Move::Between(from, to)),
            (_, None, Some(to)) => {
                Input::Move(id.seq, Move::To(Json::unlimited(&json!({ "until": to.to_string() }))))
            }
            (.., None) => {
                return Err(Error::Conflict("The wait has no moment to move from".to_owned()).into());
            }
        })
    }
}

impl Engine {
    pub async fn waits(
        &self,
        query: impl Into<WaitQuery>,
        after: Option<Timer>,
        size: usize,
    ) -> Result<WaitPage> {
        let query = query.into();
        let timers_by_run = if query.selects_runs() {
            let timers = self.find_waits_by_run(&query).await?.into_iter().map(|(timer, _)| timer);
            Some(timers.filter(|timer| Some(*timer) > after).take(size + 1).collect())
        } else {
            None
        };
        self.read(move |reader, caches| {
            let mut timers =
                timers_by_run.map_or_else(|| reader.waits(&query.filter, after, size + 1), Ok)?;
            let next = (timers.len() > size).then(|| timers[size - 1]);
            timers.truncate(size);
            let page: Vec<_> = timers.iter().map(|timer| (timer.run, timer.seq)).collect();
            let mut results = crate::found::load_page(reader, caches, &page, Extent::Status)?;
            // Timers that were found by run come from an earlier read.
            results.retain(|found| found.run.task(found.seq).is_some_and(|task| !task.status.is_terminal()));
            Ok(WaitPage { results, next })
        })
        .await
    }

    /// Counts the waits in each of `spans`, which take the place of the query's `from` and `to`.
    pub async fn count_waits(
        &self,
        query: impl Into<WaitQuery>,
        spans: Vec<Range<Moment>>,
    ) -> Result<Vec<u64>> {
        let mut query = query.into();
        if !query.selects_runs() {
            return self.read(move |reader, _| Ok(reader.count_waits(&query.filter, &spans)?)).await;
        }
        (query.filter.from, query.filter.to) = (Moment::MIN, None);
        let waits = self.find_waits_by_run(&query).await?;
        let count_before = |end: Moment| waits.partition_point(|(timer, _)| timer.at < end) as u64;
        Ok(spans.iter().map(|span| count_before(span.end).saturating_sub(count_before(span.start))).collect())
    }

    /// How many waits of each workflow and kind are open.
    pub async fn wait_totals(&self) -> Result<Vec<WaitCount>> {
        self.read(|reader, _| Ok(reader.wait_totals()?)).await
    }

    /// `request` has `until` or `duration`.
    pub async fn move_wait(&self, id: TaskId, request: Json) -> Result<()> {
        self.apply(id.run, Input::Move(id.seq, Move::To(request)).if_task(id)).await.map(drop)
    }

    /// All are found before any changes, since one that moved would be found again.
    pub async fn choose_waits(&self, query: WaitQuery) -> Result<Vec<ChosenWait>> {
        if query.selects_runs() {
            let to_chosen_wait =
                |(timer, task): (Timer, TaskId)| (task, Some(timer.at).filter(|at| *at != Moment::MAX));
            return Ok(self.find_waits_by_run(&query).await?.into_iter().map(to_chosen_wait).collect());
        }
        let (mut waits, mut after) = (Vec::new(), None);
        loop {
            let page = self.waits(query.clone(), after, WAITS_AT_A_TIME).await?;
            let chosen =
                |Found { run, seq }: &Found| Some((run.task_id(*seq), run.task(*seq)?.wait?.wake_at));
            waits.extend(page.results.iter().filter_map(chosen));
            after = page.next;
            if after.is_none() {
                return Ok(waits);
            }
        }
    }

    /// Changes each once, unless there are more than were `shown` to whoever agreed to it. Each change is a
    /// commit's part, not all of them one.
    pub async fn change_waits(
        &self,
        waits: Vec<ChosenWait>,
        change: WaitChange,
        shown: Option<usize>,
    ) -> Result<ChangedWaits> {
        if let Some(shown) = shown.filter(|shown| waits.len() > *shown) {
            let cause = format!(
                "More waits match by now than were shown ({}, not {shown}), so nothing was changed; look again",
                waits.len()
            );
            return Err(Error::Conflict(cause).into());
        }
        let engine = self.clone();
        let task = async move {
            // A single wait changes in one commit, so it needs no journal entry.
            if waits.len() <= 1 {
                let (outcome, error) = engine.change_each(waits, &change, false).await;
                return error.map_or(Ok(outcome), |(error, _)| Err(error));
            }
            let id = engine.journal_bulk_change(&waits, &change).await?;
            Ok(engine.run_bulk_change(id, waits, change, false).await)
        };
        // A caller that hangs up must not leave it half done.
        tokio::spawn(task).await.map_err(EngineError::internal)?
    }

    /// Applies `change` to `waits`, and deletes the journal entry `id` unless that is interrupted.
    async fn run_bulk_change(
        self,
        id: String,
        waits: Vec<ChosenWait>,
        change: WaitChange,
        is_resumed: bool,
    ) -> ChangedWaits {
        let (mut outcome, error) = self.change_each(waits, &change, is_resumed).await;
        if let Some((error, remaining)) = error {
            let cause = match error {
                EngineError::Store(error) => format!("the store is unavailable ({error})"),
                EngineError::Busy => "the server is overloaded".to_owned(),
                _ => "the server is shutting down".to_owned(),
            };
            tracing::warn!(id, remaining, cause, "a bulk change of waits was cut short");
            outcome.interruption = Some(Interruption { id, remaining, cause });
        } else if let Err(error) = self.discard_bulk_change(id.clone()).await {
            tracing::warn!(id, %error, "the journal entry of a finished bulk change was not deleted");
        }
        outcome
    }

    async fn change_wait(&self, wait @ (id, _): ChosenWait, change: &WaitChange) -> Result<bool> {
        match (self.apply(id.run, change.input(wait)?.if_task(id)).await, change) {
            (Ok(_), WaitChange::Terminate(_)) => Ok(true),
            // Cancelling another of its run's waits has cancelled this one too.
            (Err(EngineError::Core(Error::Conflict(_))), WaitChange::Terminate(_))
                if self.run(id.run, Extent::Status).await?.status() == RunStatus::Terminated =>
            {
                Ok(true)
            }
            (applied, _) => Ok(applied?.task.is_some()),
        }
    }

    /// Stops at the first transient error, and returns it with the number of waits that have no definite result.
    async fn change_each(
        &self,
        waits: Vec<ChosenWait>,
        change: &WaitChange,
        is_resumed: bool,
    ) -> (ChangedWaits, Option<(EngineError, u64)>) {
        let mut all = ChangedWaits { matched: waits.len() as u64, ..ChangedWaits::default() };
        let (mut remaining, mut transient_error, has_failed) = (all.matched, None, AtomicBool::new(false));
        let stop_flags = [&has_failed, &self.shared.vitals.is_draining];
        let waits =
            waits.into_iter().take_while(|_| !stop_flags.iter().any(|flag| flag.load(Ordering::Relaxed)));
        let changes = futures_util::stream::iter(waits).map(|wait| self.change_wait(wait, change));
        let mut changes = changes.buffer_unordered(WAITS_AT_A_TIME);
        while let Some(result) = changes.next().await {
            match result {
                Ok(has_changed) => all.changed += u64::from(has_changed),
                // The changes in flight are not awaited, since each batch of them would wait for the store in turn.
                Err(error @ EngineError::Store(_)) => return (all, Some((error, remaining))),
                Err(error @ (EngineError::Busy | EngineError::Stopping)) => {
                    has_failed.store(true, Ordering::Relaxed);
                    transient_error.get_or_insert(error);
                    continue;
                }
                Err(EngineError::Core(Error::NotFound(_))) => {}
                // The interrupted attempt has already ended this wait.
                Err(EngineError::Core(Error::Conflict(_))) if is_resumed => {}
                // An error would invite a second try, which would move the others twice.
                Err(refusal) => {
                    all.refused += 1;
                    all.first_refusal.get_or_insert_with(|| refusal.to_string());
                }
            }
            remaining -= 1;
        }
        (all, (remaining > 0).then(|| (transient_error.unwrap_or(EngineError::Stopping), remaining)))
    }
}
