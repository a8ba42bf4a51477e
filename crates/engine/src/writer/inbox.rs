//! The commands that are waiting for the writer, and how many of them it takes at a time.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use tokio::sync::oneshot;

use crate::Result;
use crate::command::{Command, Reply};

/// As many as there can be due timers in a transaction, so that neither can starve the other.
pub(super) const MOST_REQUESTS: usize = 512;

/// These are not worth two syncs.
const FEW_REQUESTS: usize = 16;

struct Sent {
    command: Command,
    at: Instant,
    /// Whether someone is waiting for its answer.
    is_request: bool,
}

#[derive(Clone)]
pub(crate) struct Commands {
    sender: mpsc::Sender<Sent>,
    requests: Arc<AtomicUsize>,
}

impl Commands {
    /// False if the writer has stopped.
    pub fn send(&self, command: Command) -> bool {
        self.sender.send(Sent { command, at: Instant::now(), is_request: false }).is_ok()
    }

    pub fn request<T>(&self, command: impl FnOnce(Reply<T>) -> Command) -> oneshot::Receiver<Result<T>> {
        let (reply, answer) = oneshot::channel();
        self.requests.fetch_add(1, Ordering::Relaxed);
        _ = self.sender.send(Sent { command: command(reply), at: Instant::now(), is_request: true });
        answer
    }

    pub fn requests_waiting(&self) -> usize {
        self.requests.load(Ordering::Relaxed)
    }
}

pub(crate) struct Inbox {
    receiver: mpsc::Receiver<Sent>,
    requests: Arc<AtomicUsize>,
    last_count: usize,
    /// All that was sent before this has been taken. Nothing, for a writer that is stepped by hand.
    taken_until: Option<Instant>,
}

impl Inbox {
    pub fn new() -> (Commands, Self) {
        let ((sender, receiver), requests) = (mpsc::channel(), Arc::default());
        let commands = Commands { sender, requests: Arc::clone(&requests) };
        (commands, Self { receiver, requests, last_count: 0, taken_until: None })
    }

    /// Waits so long for a first command.
    pub(super) fn take_some(&mut self, patience: Duration) -> Vec<Command> {
        let first = self.receiver.recv_timeout(patience).ok();
        // Clients that wait for their answers fall into step, and then they and the writer take turns to stand
        // idle. Even halves keep both busy.
        let share = (self.requests.load(Ordering::Relaxed) + self.last_count).div_ceil(2);
        let (most, now) = (share.clamp(FEW_REQUESTS, MOST_REQUESTS), Instant::now());
        let taken: Vec<_> = first.into_iter().chain(self.receiver.try_iter()).take(most).collect();
        self.last_count = taken.len();
        self.taken_until = Some(taken.get(most - 1).map_or(now, |last| last.at));
        taken.into_iter().map(|sent| self.open(sent)).collect()
    }

    pub(super) fn take_one(&mut self) -> Option<Command> {
        self.receiver.try_recv().ok().map(|sent| self.open(sent))
    }

    fn open(&self, sent: Sent) -> Command {
        if sent.is_request {
            self.requests.fetch_sub(1, Ordering::Relaxed);
        }
        sent.command
    }

    /// The longest that any command can have been waiting.
    pub(super) fn lag(&self) -> Duration {
        self.taken_until.map_or(Duration::ZERO, |until| until.elapsed())
    }
}
