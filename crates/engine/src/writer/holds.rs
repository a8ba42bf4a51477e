//! Answers callers after the commit, and later those who hold on for their run to get somewhere.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use fermata_core::{Run, RunId, RunKey};
use tokio::sync::oneshot;

use super::batch::{Batch, Done, Outcome};
use super::commit::Committed;
use crate::command::{Glimpse, Hold, Holding, Receipt, Reply};
use crate::{Result, Until};

/// How often callers who have given up are forgotten.
const SWEEP_EVERY: Duration = Duration::from_secs(1);

pub(super) struct Caller {
    pub hold: Hold,
    pub reply: Reply<Receipt>,
}

/// What to tell a caller if the commit succeeds.
pub(super) struct Verdict {
    done: Done,
    is_over: bool,
}

struct Holder {
    /// A failover can lose the run, and give its key to someone else's.
    run: RunId,
    hold: Hold,
    glimpse: oneshot::Sender<Glimpse>,
    /// As of the last transaction that held the run, which may yet fail.
    is_over: bool,
}

#[derive(Default)]
pub(super) struct Holds {
    holders: BTreeMap<RunKey, Vec<Holder>>,
    /// Where the last sample ended.
    last_sampled: RunKey,
    last_sweep: Option<Instant>,
    is_draining: bool,
}

impl Holds {
    /// Judges every hold on the batch's runs, while their parts can still be read.
    pub fn judge(
        &mut self,
        batch: &mut Batch<'_>,
        callers: &[Option<Caller>],
        results: Vec<Result<Done>>,
    ) -> Result<Vec<Result<Verdict>>> {
        if !self.holders.is_empty() {
            let watched: Vec<_> =
                batch.runs().map(|run| run.id.key).filter(|key| self.holders.contains_key(key)).collect();
            for key in watched {
                for holder in self.holders.get_mut(&key).into_iter().flatten() {
                    holder.is_over = is_over(batch, key, &holder.hold.until)?.unwrap_or(true);
                }
            }
        }
        let judge = |(caller, result): (&Option<Caller>, Result<Done>)| {
            let done = match result {
                Ok(done) if done.is_repeat => return Ok(Ok(Verdict { done, is_over: true })),
                Ok(done) => done,
                Err(refusal) => return Ok(Err(refusal)),
            };
            let until = caller.as_ref().map_or(&Until::Committed, |caller| &caller.hold.until);
            Ok(is_over(batch, done.run.key, until)?.map(|is_over| Verdict { done, is_over }))
        };
        callers.iter().zip(results).map(judge).collect()
    }

    pub fn answer(
        &mut self,
        committed: &Committed,
        wanted: &[RunKey],
        callers: Vec<Option<Caller>>,
        verdicts: Vec<Result<Verdict>>,
    ) {
        if !self.holders.is_empty() {
            committed.runs.values().flatten().for_each(|run| self.release(committed, run));
            // Another node has removed these, as it does each errand that it finishes.
            let gone = wanted
                .iter()
                .filter(|run| !committed.runs.contains_key(run))
                .filter_map(|run| self.holders.remove(run));
            gone.flatten().for_each(|holder| _ = holder.glimpse.send(Glimpse::default()));
        }
        for (caller, verdict) in callers.into_iter().zip(verdicts) {
            if let Some(Caller { hold, reply }) = caller {
                _ = reply.send(verdict.and_then(|verdict| self.receipt(committed, verdict, hold)));
            }
        }
    }

    fn release(&mut self, committed: &Committed, run: &Run) {
        let Some(holders) = self.holders.get_mut(&run.id.key) else { return };
        for holder in holders.extract_if(.., |holder| holder.is_over || holder.run != run.id) {
            let seen = (holder.run == run.id).then(|| glimpse(committed, run, &holder.hold));
            _ = holder.glimpse.send(seen.unwrap_or_default());
        }
        if holders.is_empty() {
            self.holders.remove(&run.id.key);
        }
    }

    fn receipt(&mut self, committed: &Committed, verdict: Verdict, hold: Hold) -> Result<Receipt> {
        let Done { run, task, is_repeat } = verdict.done;
        if is_repeat {
            return Ok(Receipt {
                run,
                task: task.map(|seq| run.task(seq)),
                queue_left: None,
                hold: Holding::NotBegun,
            });
        }
        let run = committed.runs[&run.key].as_ref().map_err(Clone::clone)?;
        let hold = if verdict.is_over {
            Holding::Over(glimpse(committed, run, &hold))
        } else {
            let (glimpse, pending) = oneshot::channel();
            if !self.is_draining {
                self.holders.entry(run.id.key).or_default().push(Holder {
                    run: run.id,
                    hold,
                    glimpse,
                    is_over: false,
                });
            }
            Holding::Pending(pending)
        };
        Ok(Receipt {
            run: run.id,
            task: task.map(|seq| run.task_id(seq)),
            queue_left: task.and_then(|seq| run.queue_left_by(seq)),
            hold,
        })
    }

    pub fn is_held(&self, run: RunKey) -> bool {
        self.holders.contains_key(&run)
    }

    /// Some of the runs that are held, and the next ones next time.
    pub fn sample(&mut self, most: usize) -> Vec<RunKey> {
        let in_turn =
            self.holders.range(self.last_sampled + 1..).chain(self.holders.range(..=self.last_sampled));
        let sample: Vec<RunKey> = in_turn.take(most).map(|(run, _)| *run).collect();
        self.last_sampled = sample.last().copied().unwrap_or_default();
        sample
    }

    pub fn sweep(&mut self) {
        if !self.holders.is_empty() && self.last_sweep.is_none_or(|last| last.elapsed() >= SWEEP_EVERY) {
            self.last_sweep = Some(Instant::now());
            self.holders.retain(|_, holders| {
                holders.retain(|holder| !holder.glimpse.is_closed());
                !holders.is_empty()
            });
        }
    }

    pub fn drain(&mut self) {
        self.is_draining = true;
        self.holders.clear();
    }
}

fn is_over(batch: &mut Batch<'_>, key: RunKey, until: &Until) -> Outcome<bool> {
    batch.with_run(key, |run, context| match until {
        Until::Committed => Ok(true),
        Until::Settled => Ok(run.is_settled()),
        Until::Stopped(references, _) => Ok(run.has_stopped(references, context.archive)?),
    })
}

fn glimpse(committed: &Committed, run: &Run, hold: &Hold) -> Glimpse {
    let is_usable = run.is_whole() || !run.is_visible();
    Glimpse {
        run: (hold.wants_run && is_usable).then(|| run.clone().into()),
        stirred: committed.stirred_by(run.id.key),
    }
}
