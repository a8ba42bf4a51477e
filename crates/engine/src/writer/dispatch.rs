//! Hands ready tasks to those who want them: workers' polls, and the engine's own scripts and calls.
//!
//! A task that becomes ready while someone is waiting is handed over in the same transaction, and never
//! enters the store's queue.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};

use fermata_core::{Assignment, Claim, Input, Lane, Queue, RunKey, Seq};
use fermata_time::Moment;

use super::batch::Batch;
use super::commit::Committed;
use super::gates::Passage;
use super::lines::{Line, Lines};
use crate::actions::{MAX_CALLS, UNRESERVED_BYTES};
use crate::command::Poller;
use crate::{EngineError, Result};

/// Each script has a thread and up to 64 MiB. The rest wait in the store.
const MOST_SCRIPTS: usize = 16;

/// No call begins while the large requests in flight have this many bytes. Each is in memory more than once.
const MAX_REQUEST_BYTES: usize = 48 << 20;

/// From one queue in one transaction; and from one that has met a gate, which most of them will not pass.
const MOST_CLAIMED: usize = 1024;
const MOST_CLAIMED_AT_GATE: usize = 16;

/// In one transaction, and at one pulse.
const MOST_DISCOVERED: usize = 64;

type Tasks = VecDeque<(RunKey, Seq)>;

pub(super) struct Dispatch {
    /// The queues that workers are waiting for, and those of the engine's that may not be empty.
    pub lines: Lines,
    /// The engine's queues that are waiting for a permit. There may be one for each customer, so no turn goes through them.
    blocked: BTreeSet<Queue>,
    discovery: Discovery,
    /// For each lane, how many are under way.
    busy: [usize; 4],
    /// The latest claim on each task whose script or call is under way here.
    claims: HashMap<(RunKey, Seq), Claim>,
    max_calls: usize,
    /// The size of each call in flight that is larger than `UNRESERVED_BYTES`.
    large_requests: Vec<(Claim, usize)>,
    /// Handed out in the transaction that is under way.
    to_workers: Vec<(Poller, Vec<Assignment>)>,
    to_engine: Vec<(Lane, Assignment)>,
    /// Claims that reached no worker, until a commit has put their tasks back in their queues.
    undelivered: Vec<Claim>,
    is_draining: bool,
}

/// A walk through the engine's queues in the store, to find those that should have a line.
struct Discovery {
    after: Queue,
    /// How many more to look at before it pauses.
    left: usize,
}

impl Discovery {
    fn of_all() -> Self {
        Self { after: Queue::before_engines(), left: usize::MAX }
    }
}

impl Line {
    /// Hands out up to `count` of `tasks`: fewer if the batch fills up, but never none for that reason.
    fn take(
        &mut self,
        batch: &mut Batch<'_>,
        lane: Lane,
        tasks: &mut Tasks,
        count: usize,
        worker_id: Option<&str>,
    ) -> Result<Vec<Assignment>> {
        let mut taken = Vec::new();
        while let Some(&(key, seq)) =
            tasks.front().filter(|_| taken.len() < count && (taken.is_empty() || !batch.is_full()))
        {
            // Admitting a run moves all of its tasks on.
            if !batch.run(key).is_some_and(|run| run.is_queued_in(lane, seq)) {
                tasks.pop_front();
                continue;
            }
            match batch.pass_gate(key, seq)? {
                Passage::Open => tasks.pop_front(),
                Passage::Busy => break,
                Passage::Shut { gate, until } => {
                    (self.shut, self.has_met_gate) = (Some((gate, until)), true);
                    break;
                }
            };
            taken.extend(
                batch
                    .with_run(key, |run, context| Ok(run.hand_out(seq, worker_id, context)?))?
                    .ok()
                    .flatten(),
            );
        }
        Ok(taken)
    }
}

impl Dispatch {
    pub fn new() -> Self {
        let (lines, blocked, busy, claims, to_workers, to_engine) = Default::default();
        Self {
            lines,
            blocked,
            discovery: Discovery::of_all(),
            busy,
            claims,
            max_calls: MAX_CALLS,
            large_requests: Vec::new(),
            to_workers,
            to_engine,
            undelivered: Vec::new(),
            is_draining: false,
        }
    }

    pub fn has_work(&self) -> bool {
        self.discovery.left > 0
            || !self.undelivered.is_empty()
            || self
                .lines
                .active
                .iter()
                .any(|(queue, line)| line.may_have_stored && self.demand(queue, line) > 0)
    }

    /// Whether a script or a call is under way.
    pub fn is_acting(&self) -> bool {
        self.busy != [0; 4]
    }

    pub fn is_quiet(&self) -> bool {
        !self.is_acting() && !self.has_work()
    }

    /// When the first gate that is shut for a time opens.
    pub fn earliest_opening(&self) -> Option<Moment> {
        self.lines.active.values().filter_map(|line| line.shut.as_ref()?.1).min()
    }

    fn demand(&self, queue: &Queue, line: &Line) -> usize {
        let lane = queue.lane();
        let under_way =
            || self.busy[lane as usize] + self.to_engine.iter().filter(|(of, _)| *of == lane).count();
        match lane {
            _ if line.shut.is_some() || self.is_draining => 0,
            Lane::Workers => line.pollers.iter().map(|poller| poller.count).sum(),
            Lane::Scripts => MOST_SCRIPTS.saturating_sub(under_way()),
            Lane::Calls
                if self.large_requests.iter().map(|(_, bytes)| bytes).sum::<usize>() >= MAX_REQUEST_BYTES =>
            {
                0
            }
            Lane::Calls => self.max_calls.saturating_sub(under_way()),
            Lane::Admissions => MOST_CLAIMED,
        }
    }

    pub fn add_poll(&mut self, queue: Queue, poller: Poller) {
        if self.is_draining {
            _ = poller.reply.send(Ok(Vec::new()));
        } else {
            self.lines.add_poll(queue, poller);
        }
    }

    pub fn finished(&mut self, lane: Lane, claim: Claim) {
        self.busy[lane as usize] -= 1;
        self.large_requests.retain(|(other, _)| *other != claim);
        let task = (claim.task.run.key, claim.task.seq);
        if self.claims.get(&task) == Some(&claim) {
            self.claims.remove(&task);
        }
    }

    /// A lease is for work that a crash has lost. However slow this node has been, its own is not lost.
    pub fn renew_due_leases(&self, batch: &mut Batch<'_>) -> Result<()> {
        let due: Vec<_> =
            batch.due.iter().filter_map(|timer| self.claims.get(&(timer.run, timer.seq))).collect();
        due.into_iter().try_for_each(|claim| batch.apply(claim.task.run, Input::Renew(*claim)).map(drop))
    }

    pub fn undelivered(&self) -> &[Claim] {
        &self.undelivered
    }

    pub fn hand_out(&mut self, batch: &mut Batch<'_>) -> Result<()> {
        self.max_calls = batch.caches.max_calls;
        self.discover(batch)?;
        let mut fresh = self.gather(batch);
        // Letting runs in makes their first tasks ready.
        if self.lines.active.keys().any(|queue| queue.lane() == Lane::Admissions) {
            self.serve_lanes(batch, fresh, |lane| lane == Lane::Admissions)?;
            fresh = self.gather(batch);
        }
        self.serve_lanes(batch, fresh, |lane| lane != Lane::Admissions)
    }

    /// The tasks that have become ready in this transaction. Their lines become active.
    fn gather(&mut self, batch: &Batch<'_>) -> BTreeMap<Queue, Tasks> {
        let mut fresh = BTreeMap::<Queue, Tasks>::new();
        for run in batch.runs() {
            run.newly_ready()
                .for_each(|(queue, seq)| fresh.entry(queue).or_default().push_back((run.id.key, seq)));
        }
        for queue in fresh.keys() {
            if queue.lane() == Lane::Workers {
                self.lines.rouse(queue);
            } else if !self.blocked.contains(queue) {
                // The walk may have yet to find older tasks of this queue.
                self.lines.active.entry(queue.clone()).or_default().may_have_stored |=
                    self.discovery.left > 0;
            }
        }
        fresh
    }

    fn serve_lanes(
        &mut self,
        batch: &mut Batch<'_>,
        mut fresh: BTreeMap<Queue, Tasks>,
        is_served: fn(Lane) -> bool,
    ) -> Result<()> {
        let mut lines = std::mem::take(&mut self.lines.active);
        let served =
            lines.iter_mut().filter(|(queue, _)| is_served(queue.lane())).try_for_each(|(queue, line)| {
                if line.shut.as_ref().is_some_and(|(_, until)| until.is_some_and(|until| until <= batch.now))
                {
                    line.reopen();
                }
                let fresh = fresh.remove(queue);
                if fresh.is_some() || line.may_have_stored {
                    self.serve(batch, queue, line, fresh.unwrap_or_default())
                } else {
                    Ok(())
                }
            });
        self.lines.active = lines;
        served
    }

    /// Those in the store have waited longer, so they go before the `fresh` ones.
    fn serve(&mut self, batch: &mut Batch<'_>, queue: &Queue, line: &mut Line, fresh: Tasks) -> Result<()> {
        line.pollers.retain(|poller| !poller.reply.is_closed());
        let demand = self.demand(queue, line).min(MOST_CLAIMED);
        let mut tasks = Tasks::new();
        if line.may_have_stored && demand > 0 {
            let (stored, has_more) = batch
                .claim(queue, if line.has_met_gate { demand.min(MOST_CLAIMED_AT_GATE) } else { demand })?;
            (tasks, line.may_have_stored) = (stored.into(), has_more);
        }
        if demand > 0 && !line.may_have_stored {
            tasks.extend(fresh);
        }
        let lane = queue.lane();
        if lane != Lane::Workers {
            self.to_engine.extend(
                line.take(batch, lane, &mut tasks, demand, None)?
                    .into_iter()
                    .map(|assignment| (lane, assignment)),
            );
        }
        while let Some(poller) = line.pollers.pop_front() {
            let taken = line.take(batch, lane, &mut tasks, poller.count, poller.worker_id.as_deref())?;
            if taken.is_empty() {
                line.pollers.push_front(poller);
                break;
            }
            self.to_workers.push((poller, taken));
            if batch.is_full() {
                break;
            }
        }
        line.may_have_stored |= !tasks.is_empty();
        Ok(())
    }

    /// Sends out what has been committed. Gives what the engine is to do itself.
    pub fn deliver(&mut self, committed: &Committed) -> Vec<(Lane, Assignment)> {
        let was_kept = |assignment: &Assignment| committed.runs[&assignment.claim.task.run.key].is_ok();
        self.undelivered.clear();
        for (poller, mut taken) in self.to_workers.drain(..) {
            taken.retain(was_kept);
            if let Err(Ok(taken)) = poller.reply.send(Ok(taken)) {
                self.undelivered.extend(taken.iter().map(|assignment| assignment.claim));
            }
        }
        let actions: Vec<_> =
            self.to_engine.drain(..).filter(|(_, assignment)| was_kept(assignment)).collect();
        for &(lane, Assignment { claim, ref task, .. }) in &actions {
            if lane == Lane::Calls && task.input.size() > UNRESERVED_BYTES {
                self.large_requests.push((claim, task.input.size()));
            }
            self.busy[lane as usize] += 1;
            self.claims.insert((claim.task.run.key, claim.task.seq), claim);
        }
        committed.grown.iter().for_each(|queue| self.look_again(queue));
        self.open_gates(&committed.freed);
        let is_blocked = |line: &Line| matches!(line.shut, Some((_, None)));
        let idle = self.lines.active.extract_if(.., |queue, line| {
            queue.lane() != Lane::Workers && (is_blocked(line) || !line.may_have_stored)
        });
        self.blocked.extend(idle.filter(|(_, line)| is_blocked(line)).map(|(queue, _)| queue));
        self.lines.put_idle_aside();
        actions
    }

    pub fn look_again(&mut self, queue: &Queue) {
        match self.lines.rouse(queue) {
            Some(line) => line.may_have_stored = true,
            None if queue.lane() != Lane::Workers && !self.blocked.contains(queue) => {
                _ = self.lines.active.insert(queue.clone(), Line::unread())
            }
            None => {}
        }
    }

    pub fn open_gates(&mut self, gates: &BTreeSet<String>) {
        gates.iter().flat_map(|gate| Queue::behind(gate)).for_each(|queue| self.unblock(queue));
        let is_opened = |line: &&mut Line| line.shut.as_ref().is_some_and(|(gate, _)| gates.contains(gate));
        self.lines
            .active
            .values_mut()
            .take_while(|_| !gates.is_empty())
            .filter(is_opened)
            .for_each(Line::reopen);
    }

    fn unblock(&mut self, queue: Queue) {
        if self.blocked.remove(&queue) {
            self.lines.active.entry(queue).insert_entry(Line::unread()).get_mut().has_met_gate = true;
        }
    }

    fn discover(&mut self, batch: &mut Batch<'_>) -> Result<()> {
        for _ in 0..self.discovery.left.min(MOST_DISCOVERED) {
            let next = batch.store.reader().queue_after(&self.discovery.after)?;
            let Some(queue) = next.filter(|queue| queue.lane() != Lane::Workers) else {
                self.discovery = Discovery { left: 0, ..Discovery::of_all() };
                break;
            };
            self.unblock(queue.clone());
            self.look_again(&queue);
            self.discovery = Discovery { after: queue, left: self.discovery.left - 1 };
        }
        Ok(())
    }

    pub fn look_everywhere(&mut self) {
        (self.blocked, self.discovery) = (BTreeSet::new(), Discovery::of_all());
        self.lines.reopen_all();
    }

    /// In case a hint was lost.
    pub fn look_around(&mut self) {
        self.discovery.left = self.discovery.left.max(MOST_DISCOVERED);
        self.lines.reopen_some(MOST_DISCOVERED);
    }

    /// The transaction failed, so what it learned of the queues no longer holds.
    pub fn fail(&mut self, error: &EngineError) {
        self.to_engine.clear();
        for (poller, assignments) in self.to_workers.drain(..) {
            // The commit may have gone through all the same.
            self.undelivered.extend(assignments.iter().map(|assignment| assignment.claim));
            _ = poller.reply.send(Err(error.clone()));
        }
        self.look_everywhere();
        self.lines.end_polls(|| Err(error.clone()));
    }

    pub fn drain(&mut self) {
        self.is_draining = true;
        self.lines.end_polls(|| Ok(Vec::new()));
    }
}
