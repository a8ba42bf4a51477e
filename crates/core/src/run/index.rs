//! How the store finds a run without reading it: by its timers, its tasks in queues, its permits and its listings.
//!
//! All are derived from the run whenever it is saved, so none can go stale.

use std::sync::Arc;
use std::time::Duration;

use fermata_time::Moment;
use minicbor::{Decode, Encode};

use super::{Archive, Changes, Flags, Payload, Phase, Run, Task};
use crate::search::{self, Entry, Place, Relisting};
use crate::tasks::Nature;
use crate::{Node, Plan, RunKey, Seq, Unreadable, WaitKind, decide};

/// No name may hold a control character, so no two queues or gates that are joined with these are alike.
const DOMAIN_MARK: char = '\u{1f}';
const OWN_MARK: char = '\u{1e}';

/// The earliest deadline of one task or, with a `seq` of 0, of the run itself.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Timer {
    pub at: Moment,
    pub run: RunKey,
    pub seq: Seq,
}

/// The timer of an open wait, which also lists it. One that has no moment is at [`Moment::MAX`].
#[derive(Debug, Clone)]
pub struct OpenWait {
    pub timer: Timer,
    pub kind: WaitKind,
    pub plan: Arc<Plan>,
}

/// Who takes a task from its queue.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
#[cbor(index_only)]
pub enum Lane {
    #[n(0)]
    Workers,
    #[n(1)]
    Scripts,
    #[n(2)]
    Calls,
    /// The first task of a run, until its definition's limit on open runs lets it begin.
    #[n(3)]
    Admissions,
}

/// The name of a queue of tasks that are ready now.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Queue(pub String);

/// Queues are served by highest priority, then by who has been ready longest.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct QueueEntry {
    pub queue: Queue,
    pub priority: u8,
    pub since: Moment,
    pub run: RunKey,
    pub seq: Seq,
}

/// A limit on handing out tasks, shared by all runs.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Gate {
    pub name: String,
    pub most_at_once: Option<u32>,
    pub most_per_window: Option<(u32, Duration)>,
}

/// One place at a gate, taken by a task or, with a `seq` of 0, by a run.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Permit {
    pub gate: String,
    pub run: RunKey,
    pub seq: Seq,
}

impl Timer {
    /// As text that marks a place in a list of waits.
    pub fn to_cursor(self) -> String {
        format!("{}_{}_{}", self.at.epoch_ms(), self.run, self.seq)
    }

    pub fn from_cursor(text: &str) -> Option<Self> {
        let [at, run, seq] = text.split('_').collect::<Vec<_>>().try_into().ok()?;
        Some(Self {
            at: Moment::from_epoch_ms(at.parse().ok()?),
            run: run.parse().ok()?,
            seq: seq.parse().ok()?,
        })
    }
}

impl Queue {
    pub fn for_workers(task_type: &str, domain: Option<&str>) -> Self {
        Self(format!("{}{DOMAIN_MARK}{}", task_type.trim_start_matches(OWN_MARK), domain.unwrap_or_default()))
    }

    /// The engine's own queues all come after this name.
    pub fn before_engines() -> Self {
        Self(OWN_MARK.to_string())
    }

    /// The engine's own queues all come before this one.
    pub fn before_workers() -> Self {
        Self(format!("{OWN_MARK}9"))
    }

    fn for_engine(lane: Lane, gate: &str) -> Self {
        Self(format!("{OWN_MARK}{}{gate}", lane as u8))
    }

    /// Those of the engine's that could be waiting at a gate.
    pub fn behind(gate: &str) -> [Self; 2] {
        [Lane::Calls, Lane::Admissions].map(|lane| Self::for_engine(lane, gate))
    }

    pub fn lane(&self) -> Lane {
        match self.0.strip_prefix(OWN_MARK).and_then(|rest| rest.chars().next()) {
            None => Lane::Workers,
            Some('1') => Lane::Scripts,
            Some('2') => Lane::Calls,
            Some(_) => Lane::Admissions,
        }
    }

    pub fn has_domain(&self) -> bool {
        self.type_and_domain().is_some_and(|(_, domain)| domain.is_some())
    }

    /// The task type and the domain of a queue for workers.
    pub fn type_and_domain(&self) -> Option<(&str, Option<&str>)> {
        let (task_type, domain) = self.0.split_once(DOMAIN_MARK).filter(|_| self.lane() == Lane::Workers)?;
        Some((task_type, Some(domain).filter(|domain| !domain.is_empty())))
    }
}

impl Task {
    fn place_in_queue(&self) -> Option<(Lane, Moment)> {
        if let Phase::Queued(lane, since) = self.phase { Some((lane, since)) } else { None }
    }
}

impl Run {
    /// The tasks that have become ready since the run was loaded, and so are in no queue of the store yet.
    pub fn newly_ready(&self) -> impl Iterator<Item = (Queue, Seq)> {
        self.tasks().filter_map(|task| {
            let (lane, _) = task.place_in_queue().filter(|place| task.filed.queue != Some(*place))?;
            Some((self.queue_of(task, lane), task.seq))
        })
    }

    /// The timer and the kind of each loaded wait that the store lists as open.
    pub fn list_indexed_waits(&self) -> impl Iterator<Item = (Timer, WaitKind)> {
        self.tasks().filter_map(|task| {
            task.filed.wait.map(|(at, kind)| (Timer { at, run: self.id.key, seq: task.seq }, kind))
        })
    }

    /// The workers' queues that its loaded tasks are in.
    pub fn worker_queues(&self) -> impl Iterator<Item = Queue> {
        let queued = self.tasks().filter(|task| matches!(task.phase, Phase::Queued(Lane::Workers, _)));
        queued.map(|task| self.queue_of(task, Lane::Workers))
    }

    /// Whether a task that the store has in a queue still belongs there.
    pub fn is_filed_in_queue(&mut self, seq: Seq, archive: &mut dyn Archive) -> Result<bool, Unreadable> {
        self.load_tasks(seq..=seq, archive)?;
        Ok(self
            .task(seq)
            .is_some_and(|task| task.place_in_queue().is_some_and(|place| task.filed.queue == Some(place))))
    }

    pub fn is_queued_in(&self, lane: Lane, seq: Seq) -> bool {
        self.task(seq).and_then(Task::place_in_queue).is_some_and(|(own, _)| own == lane)
    }

    /// The queue that a task came from, if it is a worker's and has ended.
    pub fn queue_left_by(&self, seq: Seq) -> Option<Queue> {
        let task = self
            .task(seq)
            .filter(|task| task.status.is_terminal() && task.node(&self.plan).nature == Nature::Worker)?;
        Some(self.queue_of(task, Lane::Workers))
    }

    /// The gate that a queued task has to pass.
    pub fn gate_before(&self, seq: Seq) -> Option<Gate> {
        let task = self.task(seq)?;
        self.gate(task.node(&self.plan), task.place_in_queue()?.0)
    }

    /// The gate that this run has to pass before it begins.
    pub fn admission_gate(&self) -> Option<Gate> {
        let (admission, limit) = self.record.admission.as_ref().zip(self.plan.run_limit.as_ref())?;
        let name = format!("{}{DOMAIN_MARK}{}", self.plan.name, admission.key);
        Some(Gate { name, most_at_once: Some(limit.most_open), most_per_window: None })
    }

    fn gate(&self, node: &Node, lane: Lane) -> Option<Gate> {
        let (most_at_once, most_per_window) = (node.task_def.most_at_once, node.task_def.most_per_window);
        match lane {
            Lane::Admissions => self.admission_gate(),
            Lane::Scripts => None,
            _ if most_at_once.is_none() && most_per_window.is_none() => None,
            _ => Some(Gate { name: node.name.clone(), most_at_once, most_per_window }),
        }
    }

    /// Behind a gate the engine's tasks get a queue of their own, so that they hold up no others.
    fn queue_of(&self, task: &Task, lane: Lane) -> Queue {
        let node = task.node(&self.plan);
        match lane {
            Lane::Workers => Queue::for_workers(node.task_type(), task.domain.as_deref()),
            _ => Queue::for_engine(lane, &self.gate(node, lane).map(|gate| gate.name).unwrap_or_default()),
        }
    }

    pub(super) fn reindex(&mut self, changes: &mut Changes) {
        let run = self.id.key;
        let is_kept = !self.record.flags.contains(Flags::REMOVED);
        let timer = decide::run_deadline(self);
        refile(
            &mut self.record.filed_timer,
            timer,
            |at| Timer { at, run, seq: 0 },
            &mut changes.timers_removed,
            &mut changes.timers_added,
        );
        let is_admitted = is_kept && !self.is_held_back() && !self.status().is_terminal();
        let gate = self.admission_gate().filter(|_| is_admitted).map(|gate| gate.name);
        refile(
            &mut self.record.filed_permit,
            gate,
            |gate| Permit { gate, run, seq: 0 },
            &mut changes.permits_removed,
            &mut changes.permits_added,
        );
        self.refile_hearing(changes);
        // An errand is listed by its output, which if it has not been loaded has not changed.
        if !self.plan.is_errand || self.loaded(Payload::Output).is_some() {
            let listing = search::entry_of(self, None, &changes.cohorts).filter(|_| is_kept);
            self.record.filed_listing = relist(self.record.filed_listing, listing, self.id.key, 0, changes);
        }

        let changed: Vec<Seq> =
            self.tasks.values().filter(|held| held.is_changed).map(|held| held.task.seq).collect();
        for seq in changed {
            let filed = self.refile_task(&self.tasks[&seq].task, true, changes);
            self.tasks.entry(seq).and_modify(|held| held.task.filed = filed);
        }
    }

    /// Brings the store up to date with a task, or takes all trace of it out, and gives what is then filed.
    pub(super) fn refile_task(
        &self,
        task: &Task,
        is_kept: bool,
        changes: &mut Changes,
    ) -> super::task::Filed {
        let (run, seq, node) = (self.id.key, task.seq, task.node(&self.plan));
        let mut filed = task.filed.clone();
        let is_in_doubt = std::mem::take(&mut filed.is_in_doubt);
        let kind = task.wait_kind(&self.plan).filter(|_| is_kept);
        let wait = kind.map(|_| task.wait.and_then(|wait| wait.wake_at).unwrap_or(Moment::MAX));
        let timer = decide::task_deadline(task, node, self.status()).map(|(at, _)| at);
        let timer = timer.filter(|at| is_kept && Some(*at) != wait);
        // Gives the timer to add.
        let mut retime = |filed: &mut Option<Moment>, wanted: Option<Moment>| {
            let is_new = *filed != wanted;
            let old = std::mem::replace(filed, wanted).filter(|_| is_new);
            changes.timers_removed.extend(old.map(|at| Timer { at, run, seq }));
            wanted.filter(|_| is_new || is_in_doubt).map(|at| Timer { at, run, seq })
        };
        let counted = std::mem::replace(&mut filed.wait, wait.zip(kind));
        let (timer, wait) = (retime(&mut filed.timer, timer), retime(&mut counted.map(|(at, _)| at), wait));
        if counted != filed.wait {
            counted.into_iter().for_each(|old| changes.forecast.count(&self.plan.name, old, -1));
            filed.wait.into_iter().for_each(|new| changes.forecast.count(&self.plan.name, new, 1));
        }
        changes.timers_added.extend(timer);
        changes.waits_added.extend(wait.zip(kind).map(|(timer, kind)| OpenWait {
            timer,
            kind,
            plan: Arc::clone(&self.plan),
        }));

        let mut topics = filed.topics.take().unwrap_or_default();
        let watched = task.open_watches().iter().filter(|_| is_kept).map(|watch| watch.topic.clone());
        super::watches::refile_topics(&mut topics, watched.collect(), run, seq, changes);
        filed.topics = Some(topics).filter(|topics| !topics.is_empty());

        // Runs are let in in the order in which they were started.
        let priority = |lane| if lane == Lane::Admissions { 0 } else { self.origin.priority };
        let entry = |(lane, since)| QueueEntry {
            queue: self.queue_of(task, lane),
            priority: priority(lane),
            since,
            run,
            seq,
        };
        // The entry of a run that was set aside has been taken out, and a timer put in its place.
        changes.enqueued.extend(
            filed
                .queue
                .filter(|place| is_in_doubt && is_kept && Some(*place) == task.place_in_queue())
                .map(entry),
        );
        refile(
            &mut filed.queue,
            task.place_in_queue().filter(|_| is_kept),
            entry,
            &mut changes.dequeued,
            &mut changes.enqueued,
        );

        let gate = if let Phase::Claimed(lane) = task.phase { self.gate(node, lane) } else { None };
        let gate = gate.filter(|gate| is_kept && gate.most_at_once.is_some()).map(|gate| gate.name);
        refile(
            &mut filed.permit,
            gate,
            |gate| Permit { gate, run, seq },
            &mut changes.permits_removed,
            &mut changes.permits_added,
        );

        let listing = is_kept.then(|| search::entry_of(self, Some(task), &changes.cohorts)).flatten();
        filed.listing = relist(filed.listing, listing, run, seq, changes);
        filed
    }
}

fn refile<K: PartialEq + Clone, R>(
    filed: &mut Option<K>,
    wanted: Option<K>,
    row: impl Fn(K) -> R,
    removed: &mut Vec<R>,
    added: &mut Vec<R>,
) {
    if *filed != wanted {
        added.extend(wanted.clone().map(&row));
        removed.extend(std::mem::replace(filed, wanted).map(&row));
    }
}

fn relist(
    filed: Option<search::ListingKey>,
    wanted: Option<Entry>,
    run: RunKey,
    seq: Seq,
    changes: &mut Changes,
) -> Option<search::ListingKey> {
    let key = wanted.as_ref().map(|entry| entry.key);
    if let Some(old) = filed.filter(|old| Some(*old) != key) {
        changes.relisted.push(Relisting { place: Place { key: old, run, seq }, listing: None });
        changes.cohorts.entry(old.cohort).or_default().size -= 1;
    }
    if let Some(Entry { key, listing, cohort }) = wanted {
        let counted = changes.cohorts.entry(key.cohort).or_default();
        *counted = search::Cohort { size: counted.size + i64::from(filed != Some(key)), ..cohort };
        changes.relisted.push(Relisting { place: Place { key, run, seq }, listing: Some(listing) });
    }
    key
}
