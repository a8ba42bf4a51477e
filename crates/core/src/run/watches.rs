//! How an event finds the runs that want it, and how the store knows which old events are still wanted.
//!
//! Like timers, these rows are derived from the run whenever it is saved.

use std::collections::BTreeSet;

use minicbor::{Decode, Encode};

use super::{Changes, Flags, Run, Task};
use crate::event::Pin;
use crate::topic::{Stretch, Watch};
use crate::{Failure, Position, RunKey, Seq, Topic};

/// An open wait's interest in a topic or, with a `seq` of 0, a run's `cancelOn` or an entry of a [`crate::FailureIndex`].
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub struct Watcher {
    #[n(0)]
    pub topic: Topic,
    #[n(1)]
    pub run: RunKey,
    #[n(2)]
    pub seq: Seq,
}

/// An open run could yet take an event that `name` matches, from this position on.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
pub struct Keep {
    /// A topic for the events with one key, an event's name for those with any key, or empty for every event.
    #[n(0)]
    pub name: String,
    #[n(1)]
    pub since: Position,
    #[n(2)]
    pub run: RunKey,
}

/// What a run that has to do with events knows of them.
#[derive(Debug, Clone, Default, Encode, Decode)]
pub(crate) struct Hearing {
    /// The events that its waits have had, of the first few topics.
    #[n(0)]
    pub(super) heard: Vec<Stretch>,
    #[n(1)]
    pub cancel_on: Vec<Topic>,
    #[n(2)]
    filed_topics: Vec<Topic>,
    #[n(3)]
    filed_keeps: Vec<Keep>,
    /// Present once it has heard of more topics than those.
    #[n(4)]
    pub(super) has_parts: Option<bool>,
    /// Without these, the run pins the events of each name in its definition.
    #[n(5)]
    pub pins: Option<Vec<Pin>>,
}

impl Hearing {
    pub(super) fn unfile(&mut self) {
        (self.filed_topics, self.filed_keeps) = Default::default();
    }
}

impl Task {
    pub(crate) fn open_watches(&self) -> &[Watch] {
        self.watches.as_deref().filter(|_| !self.status.is_terminal()).unwrap_or_default()
    }
}

impl Run {
    /// Whether it has to do with events, and has been started or restarted since it was loaded.
    pub fn has_begun_listening(&self) -> bool {
        self.unsaved.has_begun && self.plan.may_listen
    }

    /// Its watchers that are not in the store yet.
    pub fn new_watchers(&self) -> impl Iterator<Item = Watcher> {
        let unfiled = self.record.hearing.iter().filter(|hearing| hearing.filed_topics.is_empty());
        let own = unfiled.flat_map(|hearing| &hearing.cancel_on).map(|topic| (topic, 0));
        let tasks = self.tasks().filter(|task| task.filed.topics.is_none());
        let of_tasks =
            tasks.flat_map(|task| task.open_watches().iter().map(|watch| (&watch.topic, task.seq)));
        own.chain(of_tasks).map(|(topic, seq)| Watcher { topic: topic.clone(), run: self.id.key, seq })
    }

    fn list_keeps(&self) -> Vec<Keep> {
        let to_keep = |name: &String, since| Keep { name: name.clone(), since, run: self.id.key };
        let Some(pins) = self.record.hearing.as_ref().and_then(|hearing| hearing.pins.as_ref()) else {
            let get_since = |look_back| Position::first_at(self.origin.created_at.saturating_sub(look_back));
            return self.plan.awaited_events.iter().map(|(name, by)| to_keep(name, get_since(*by))).collect();
        };
        // A step that has yet to be taken may be the retry of a wait that has ended.
        let is_over = |node| {
            let slot = self.slot(node);
            let is_looping = self.plan.loops_around(node).any(|outer| self.slot(outer).is_open());
            slot.seq > 0 && !slot.is_open() && !is_looping && self.record.agenda.is_empty()
        };
        let live: BTreeSet<_> =
            pins.iter().filter(|pin| !is_over(pin.node)).map(|pin| (&pin.filter, pin.since)).collect();
        live.into_iter().map(|(filter, since)| to_keep(filter, since)).collect()
    }

    pub(super) fn refile_hearing(&mut self, changes: &mut Changes) {
        let failure_topics = self.failure().map(Failure::list_index_topics);
        if self.record.hearing.is_none() && self.plan.awaited_events.is_empty() && failure_topics.is_none() {
            return;
        }
        let is_open = !self.status().is_terminal() && !self.record.flags.contains(Flags::REMOVED);
        let (run, keeps) = (self.id.key, if is_open { self.list_keeps() } else { Vec::new() });
        let hearing = self.record.hearing.get_or_insert_default();
        if !is_open {
            // A retry or a rerun may resolve other keys.
            hearing.pins = None;
        }
        if hearing.filed_keeps != keeps {
            changes.keeps_added.extend(keeps.iter().cloned());
            changes.keeps_removed.extend(std::mem::replace(&mut hearing.filed_keeps, keeps));
        }
        let topics =
            if is_open { failure_topics.unwrap_or_else(|| hearing.cancel_on.clone()) } else { Vec::new() };
        refile_topics(&mut hearing.filed_topics, topics, run, 0, changes);
    }
}

pub(super) fn refile_topics(
    filed: &mut Vec<Topic>,
    wanted: Vec<Topic>,
    run: RunKey,
    seq: Seq,
    changes: &mut Changes,
) {
    if *filed != wanted {
        let watcher = |topic| Watcher { topic, run, seq };
        changes.watchers_added.extend(wanted.iter().cloned().map(watcher));
        changes.watchers_removed.extend(std::mem::replace(filed, wanted).into_iter().map(watcher));
    }
}
