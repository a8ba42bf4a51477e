//! Who is waiting at each queue, kept so that a turn costs nothing for the queues where nothing can happen.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Bound;
use std::time::{Duration, Instant};

use fermata_core::{Assignment, Lane, Queue};
use fermata_time::Moment;

use crate::Result;
use crate::command::Poller;

#[derive(Default)]
pub(super) struct Line {
    pub pollers: VecDeque<Poller>,
    /// False once the store's part of the queue is known to be empty.
    pub may_have_stored: bool,
    /// The gate that its first task is waiting at, and when that opens by itself.
    pub shut: Option<(String, Option<Moment>)>,
    pub has_met_gate: bool,
    /// Its entry in `Lines::expiries`.
    expiry: Option<Instant>,
}

impl Line {
    pub fn unread() -> Self {
        Self { may_have_stored: true, ..Self::default() }
    }

    pub fn reopen(&mut self) {
        (self.shut, self.may_have_stored) = (None, true);
    }

    fn is_idle(&self, queue: &Queue) -> bool {
        queue.lane() == Lane::Workers
            && self.shut.is_none()
            && (self.pollers.is_empty() || !self.may_have_stored)
    }
}

#[derive(Default)]
pub(super) struct Lines {
    /// Those that each turn goes through.
    pub active: BTreeMap<Queue, Line>,
    /// Workers' lines that only a new task or a new poll can move. There may be one for each customer.
    idle: BTreeMap<Queue, Line>,
    /// For each line of workers, a time no later than the end of its first poll to run out.
    expiries: BTreeSet<(Instant, Queue)>,
    /// Where `reopen_some` left off.
    reopened_up_to: Option<Queue>,
}

impl Lines {
    pub fn add_poll(&mut self, queue: Queue, poller: Poller) {
        let mut line = self.remove(&queue).unwrap_or_else(Line::unread);
        if line.expiry.is_none_or(|expiry| poller.expires < expiry) {
            if let Some(later) = line.expiry.replace(poller.expires) {
                self.expiries.remove(&(later, queue.clone()));
            }
            self.expiries.insert((poller.expires, queue.clone()));
        }
        line.pollers.push_back(poller);
        self.insert(queue, line);
    }

    /// Makes a queue's line active, if it has one.
    pub fn rouse(&mut self, queue: &Queue) -> Option<&mut Line> {
        self.active.extend(self.idle.remove_entry(queue));
        self.active.get_mut(queue)
    }

    pub fn put_idle_aside(&mut self) {
        self.idle.extend(self.active.extract_if(.., |queue, line| line.is_idle(queue)));
    }

    /// The active lines, and the next `count` of the idle ones.
    pub fn reopen_some(&mut self, count: usize) {
        let start = self.reopened_up_to.take().map_or(Bound::Unbounded, Bound::Excluded);
        let next: Vec<_> = self.idle.extract_if((start, Bound::Unbounded), |_, _| true).take(count).collect();
        self.reopened_up_to = next.last().filter(|_| next.len() == count).map(|(queue, _)| queue.clone());
        self.active.extend(next);
        self.active.values_mut().for_each(Line::reopen);
    }

    pub fn reopen_all(&mut self) {
        self.active.append(&mut self.idle);
        self.active.values_mut().for_each(Line::reopen);
    }

    pub fn time_to_expiry(&self) -> Duration {
        self.expiries.first().map_or(Duration::MAX, |(at, _)| at.saturating_duration_since(Instant::now()))
    }

    pub fn expire_polls(&mut self) {
        let now = Instant::now();
        while self.expiries.first().is_some_and(|(at, _)| *at <= now)
            && let Some((_, queue)) = self.expiries.pop_first()
            && let Some(mut line) = self.remove(&queue)
        {
            let (over, waiting): (VecDeque<_>, _) =
                line.pollers.drain(..).partition(|poller| poller.expires <= now);
            over.into_iter().for_each(|poller| _ = poller.reply.send(Ok(Vec::new())));
            line.expiry = waiting.iter().map(|poller| poller.expires).min();
            line.pollers = waiting;
            // The task that met the gate may have gone, and polls that overlap would keep the line shut for good.
            if line.shut.is_some() {
                line.reopen();
            }
            if let Some(expiry) = line.expiry {
                self.expiries.insert((expiry, queue.clone()));
                self.insert(queue, line);
            }
        }
    }

    pub fn end_polls(&mut self, answer: impl Fn() -> Result<Vec<Assignment>>) {
        for (_, queue) in std::mem::take(&mut self.expiries) {
            let pollers = self.remove(&queue).into_iter().flat_map(|line| line.pollers);
            pollers.for_each(|poller| _ = poller.reply.send(answer()));
        }
    }

    fn remove(&mut self, queue: &Queue) -> Option<Line> {
        self.idle.remove(queue).or_else(|| self.active.remove(queue))
    }

    fn insert(&mut self, queue: Queue, line: Line) {
        if line.is_idle(&queue) { &mut self.idle } else { &mut self.active }.insert(queue, line);
    }
}
