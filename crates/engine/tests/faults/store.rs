//! A real store in memory, behind a connection that fails.

use std::sync::Arc;
use std::time::SystemTime;

use fermata_core::{Queue, RunKey};
use fermata_store::{
    Claimed, Clock, Commit, Heads, Hint, Left, Opened, Reader, Result, Store, StoreError, Table, Wants,
    Writer,
};
use fermata_time::Moment;
use parking_lot::Mutex;

use crate::checker::Checker;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    Fail,
    LoseAnswer,
    CrashBefore,
    CrashAfter,
}

type Heed = Box<dyn Fn(Hint) -> bool + Send>;

/// What the nodes' connections and the world share.
#[derive(Default)]
pub struct Wires {
    /// For the next commit.
    pub fault: Option<Fault>,
    /// Whether runs and marks at times seem to be in another transaction's hands.
    pub has_contention: bool,
    /// Each for a node. They are delivered late, twice or never.
    pub hints: Vec<(usize, Hint)>,
    pub listeners: [Option<Heed>; 2],
    pub earliest_timer: Option<Moment>,
    pub checker: Checker,
}

#[derive(Clone)]
pub struct Connection {
    pub store: Arc<dyn Store>,
    pub wires: Arc<Mutex<Wires>>,
    pub node: usize,
}

struct FaultyWriter(Box<dyn Writer>, Connection);

pub fn new_store() -> Arc<dyn Store> {
    fermata_store::in_memory(Clock::Real, crate::clock::read_store_clock).unwrap()
}

impl Store for Connection {
    fn clock(&self) -> Clock {
        Clock::Real
    }

    fn reader(&self) -> Result<Box<dyn Reader + '_>> {
        self.store.reader()
    }

    fn writer(&self) -> Result<Box<dyn Writer>> {
        Ok(Box::new(FaultyWriter(self.store.writer()?, self.clone())))
    }

    fn listen(&self, heed: Heed) -> Result<()> {
        self.wires.lock().listeners[self.node] = Some(heed);
        Ok(())
    }

    fn import(
        &self,
        rows: &mut dyn Iterator<Item = Result<(&'static Table, Vec<fermata_store::Cell>)>>,
    ) -> Result<()> {
        self.store.import(rows)
    }
}

impl FaultyWriter {
    fn is_contended(&self) -> bool {
        self.1.wires.lock().has_contention && fastrand::u8(..4) == 0
    }
}

impl Writer for FaultyWriter {
    fn reader(&mut self) -> &mut dyn Reader {
        self.0.reader()
    }

    fn begin(&mut self, wants: &Wants) -> Result<Opened> {
        self.0.begin(wants)
    }

    fn new_keys(&mut self, count: usize) -> Result<Vec<RunKey>> {
        self.0.new_keys(count)
    }

    fn try_hold(&mut self, runs: &[RunKey]) -> Result<(Heads, Vec<RunKey>)> {
        let (busy, free): (Vec<_>, _) =
            self.0.try_hold(runs)?.0.into_iter().partition(|_| self.is_contended());
        Ok((free, busy.into_iter().map(|(key, _)| key).collect()))
    }

    fn try_hold_mark(&mut self, _: &str) -> Result<bool> {
        Ok(!self.is_contended())
    }

    fn claim(&mut self, queue: &Queue, most: usize) -> Result<Claimed> {
        if self.is_contended() {
            Ok(Claimed { has_more: true, ..Claimed::default() })
        } else {
            self.0.claim(queue, most)
        }
    }

    fn commit(&mut self, commit: &Commit) -> Result<Left> {
        let mut left = Left::default();
        let mut wires = self.1.wires.lock();
        let fault = wires.fault.take().inspect(|fault| wires.checker.count(format!("{fault:?}")));
        if !matches!(fault, Some(Fault::Fail | Fault::CrashBefore)) {
            left = self.0.commit(commit).unwrap();
            wires.earliest_timer = left.earliest_timer;
            wires.checker.see(commit);
            let runs = &commit.runs;
            let hints = [
                Hint::Changed(
                    runs.changed_heads
                        .iter()
                        .map(|(key, _)| *key)
                        .chain(runs.heads_removed.clone())
                        .collect(),
                ),
                Hint::Grown(runs.enqueued.iter().map(|entry| entry.queue.clone()).collect()),
                Hint::Freed(runs.permits_removed.iter().map(|permit| permit.gate.clone()).collect()),
            ];
            wires.hints.extend(hints.map(|hint| (1 - self.1.node, hint)));
        }
        fault.map_or(Ok(left), |fault| Err(StoreError(format!("{fault:?}"))))
    }

    fn file_backlog(&mut self, most: usize) -> Result<()> {
        self.0.file_backlog(most)
    }

    fn rollback(&mut self) {
        self.0.rollback();
    }

    fn clock_reading(&self) -> SystemTime {
        self.0.clock_reading()
    }
}
