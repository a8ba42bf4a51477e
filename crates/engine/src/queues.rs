//! Workers' polls, and the figures of their queues.

use std::time::{Duration, Instant};

use fermata_core::{Assignment, Queue};
use fermata_time::Moment;

use crate::command::{Command, Poller};
use crate::{Engine, Result};

/// Bounds one reply, and the work of one transaction.
const MOST_TASKS_PER_POLL: usize = 1000;

#[derive(Debug, Clone)]
pub struct Poll {
    pub worker_id: Option<String>,
    pub at: Moment,
}

impl Engine {
    /// Hands out up to `count` tasks as soon as there is one, or none after `patience`.
    pub async fn poll(
        &self,
        queue: Queue,
        count: usize,
        worker_id: Option<String>,
        patience: Duration,
    ) -> Result<Vec<Assignment>> {
        let (count, expires) = (count.min(MOST_TASKS_PER_POLL), Instant::now() + patience);
        if count == 0 {
            return Ok(Vec::new());
        }
        self.shared.store.announce_poll(&queue, worker_id.as_deref());
        self.ask(|reply| Command::Poll(queue, Poller { count, worker_id, expires, reply })).await
    }

    /// The latest poll of each queue since the server started.
    pub fn polls(&self) -> Vec<(Queue, Poll)> {
        let mut polls: Vec<_> = self
            .shared
            .caches
            .polls
            .lock()
            .iter()
            .map(|(queue, poll)| (queue.clone(), poll.clone()))
            .collect();
        polls.sort_by(|(a, _), (b, _)| a.cmp(b));
        polls
    }

    /// How many tasks are ready in each of these queues or, with none named, in each that has any.
    pub async fn queue_sizes(&self, mut queues: Vec<Queue>) -> Result<Vec<(Queue, u64)>> {
        self.read(move |reader, _| {
            let mut after = queues.is_empty().then(Queue::before_workers);
            while let Some(next) = after.map(|after| reader.queue_after(&after)).transpose()?.flatten() {
                queues.push(next.clone());
                after = Some(next);
            }
            queues.into_iter().map(|queue| Ok((queue.clone(), reader.queue_size(&queue)?))).collect()
        })
        .await
    }
}
