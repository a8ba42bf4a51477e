//! Waiting for events.
//!
//! A wait never takes an event because it was told of one. Whether it has just begun, has been told, or has reached
//! its deadline, it asks for the oldest stored event that its run has not had. So order of arrival cannot matter.

mod pins;

use fermata_time::{Moment, excerpt};

use super::{Turn, Update};
use crate::expression::Unresolved;
use crate::json::{Value, json};
use crate::topic::{Wanted, Watch};
use crate::{
    Archive, EndedBy, Error, Json, Message, Position, Run, Seq, Stamp, Task, TaskStatus, Topic, Unreadable,
};

impl Run {
    /// What a task is waiting for, if it still is: topics, each with the first position that it could take.
    pub fn sought(
        &mut self,
        seq: Seq,
        archive: &mut dyn Archive,
    ) -> Result<Vec<(Topic, Position)>, Unreadable> {
        self.load_tasks(seq..=seq, archive)?;
        let watches = self.task(seq).map(Task::open_watches).unwrap_or_default();
        Ok(watches.iter().map(|watch| (watch.topic.clone(), watch.next)).collect())
    }

    /// The first position of an event of this name that came after the run was queued.
    fn first_position(&self, name: &str) -> Position {
        let earlier = self.origin.events_before.iter().flatten().filter(|event| event.topic.name() == name);
        earlier.map(|event| event.position.next()).fold(Position::first_at(self.origin.created_at), Ord::max)
    }

    /// The first position of an event that a wait for `entry` can take.
    fn get_wait_start(&self, entry: &Wanted) -> Position {
        match entry.look_back {
            std::time::Duration::ZERO => self.first_position(entry.topic.name()),
            look_back => {
                let floors = self.origin.look_back_floors.iter().flatten();
                let floors = floors.filter(|it| it.name == entry.topic.name() && it.look_back == look_back);
                let start = Position::first_at(self.origin.created_at.saturating_sub(look_back));
                floors.map(|floor| floor.position).fold(start, Ord::max)
            }
        }
    }
}

impl Turn<'_> {
    pub fn watch(&mut self, seq: Seq, wanted: Vec<Wanted>) -> Result<(), Unreadable> {
        let watch = |entry: Wanted| {
            let since = self.run.get_wait_start(&entry);
            self.run.heard_of(&entry.topic, self.archive).map(|heard| Watch::new(entry.topic, since, heard))
        };
        let watches = wanted.into_iter().map(watch).collect::<Result<_, _>>()?;
        self.edit(seq, |task| task.watches = Some(watches));
        self.look(seq);
        self.narrow_pins(seq)
    }

    pub(super) fn look(&mut self, seq: Seq) {
        if !self.run.outbox().any(|message| matches!(message, Message::Look(other) if *other == seq)) {
            self.send(Message::Look(seq));
        }
    }

    /// Gives the wait if the event has ended it.
    pub(super) fn on_found(
        &mut self,
        seq: Seq,
        found: Option<(Stamp, Json)>,
        fired_until: Moment,
    ) -> Result<Option<Seq>, Error> {
        self.run.load_tasks(seq..=seq, self.archive)?;
        let Some(task) = self.run.task(seq).filter(|task| !task.open_watches().is_empty()) else {
            return Ok(None);
        };
        let wake_at = task.wait.and_then(|wait| wait.wake_at).filter(|wake_at| *wake_at <= fired_until);
        // What counts is which came first, not which the engine got to first.
        let is_in_time =
            |event: &Stamp| wake_at.is_none_or(|at| event.position.moment() <= at.max(task.scheduled_at));
        let Some((event, output)) = found.filter(|(event, _)| is_in_time(event)) else {
            if wake_at.is_some() {
                self.end_wait(seq, EndedBy::Timer);
                self.complete(seq);
            }
            return Ok(None);
        };
        let matches = |watch: &Watch| watch.topic.includes(&event.topic) && watch.next <= event.position;
        let Some(watch) = task.open_watches().iter().find(|it| matches(it) && !it.is_taken(&event)).cloned()
        else {
            // So that the next wait for these need not step over each again.
            for watch in task.open_watches().iter().filter(|it| matches(it)).cloned().collect::<Vec<_>>() {
                self.run.hear(watch.up_to(event.position), self.archive)?;
            }
            self.edit(seq, |task| {
                let passed = task.watches.iter_mut().flatten().filter(|watch| matches(watch));
                passed.for_each(|watch| watch.go_on_from(event.position.next()));
            });
            self.look(seq);
            return Ok(None);
        };
        self.run.hear(watch.up_to(event.position), self.archive)?;
        self.update_task(
            seq,
            Update { status: TaskStatus::Completed, output, ..Update::default() },
            EndedBy::Event,
        );
        self.edit(seq, |task| (task.watches, task.event) = (None, Some(event.topic)));
        Ok(Some(seq))
    }

    /// An event that the definition's `cancelOn` names has come.
    pub(super) fn on_cancelling(&mut self, event: &Stamp) -> Result<(), Error> {
        let name = event.topic.name();
        if self.run.status().is_terminal() || event.position < self.run.first_position(name) {
            return Ok(());
        }
        let key =
            event.topic.key().map(|key| format!(" with the key `{}`", excerpt(key))).unwrap_or_default();
        self.terminate(Some(format!("Cancelled by the event `{}`{key}", excerpt(name))), false)
    }

    /// Resolves which events cancel the run and which it pins, when it begins or gets another input.
    pub(super) fn resolve_cancel_on(&mut self) -> Result<(), Error> {
        let topics: Vec<_> = self.read_cancel_on()?.into_iter().map(|entry| entry.topic).collect();
        // It may have been restarted on a definition that has none.
        if !topics.is_empty() || self.run.record.hearing.is_some() {
            self.run.record.hearing.get_or_insert_default().cancel_on = topics;
        }
        Ok(self.reset_pins()?)
    }

    fn read_cancel_on(&mut self) -> Result<Vec<Wanted>, Error> {
        let Some(template) = &self.plan.cancel_on else { return Ok(Vec::new()) };
        let (resolved, _) = self.resolve(template, 0).map_err(|unresolved| match unresolved {
            Unresolved::TooLarge(limit) => Error::TooLarge(format!("cancelOn: it {limit}")),
            Unresolved::Rejected(cause) => Error::invalid("cancelOn", cause),
            Unresolved::Unreadable(unreadable) => unreadable.into(),
        })?;
        let wanted = Wanted::read_all(
            "cancelOn",
            &resolved.value()["cancelOn"],
            &self.plan.definition.value()["cancelOn"],
        );
        wanted.map_err(|cause| Error::invalid("input", cause))
    }
}

/// A task's output is an object, so any other payload goes in one.
pub fn output_for(payload: &Value) -> Json {
    if payload.is_object() {
        Json::unlimited(payload)
    } else {
        Json::unlimited(&json!({ "result": payload }))
    }
}
