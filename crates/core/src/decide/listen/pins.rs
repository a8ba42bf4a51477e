//! Computes a run's retention pins when it starts, and narrows them as its waits begin.

use fermata_time::{MAX_DURATION, Moment};

use crate::decide::{Context, Turn};
use crate::definition::NodeId;
use crate::event::{AwaitedEntry, Pin, normalize_number};
use crate::expression::Unresolved;
use crate::topic::Wanted;
use crate::{Archive, Position, Run, Seq, Topic, Unreadable, Workspace, json};

impl Run {
    /// Migrates a run of format 3, which pinned events by name and kept the spelling of a numeric key.
    pub fn migrate_event_waits(&mut self, archive: &mut dyn Archive) -> Result<(), Unreadable> {
        if self.status().is_terminal() || !self.plan.may_listen {
            return Ok(());
        }
        self.respell_consumed_keys(archive)?;
        let (updated_at, workspace) = (self.record.updated_at, Workspace::default());
        let mut context = Context {
            now: Moment::EPOCH,
            workspace: &workspace,
            archive,
            outages: &Default::default(),
            last_poll: &|_| None,
        };
        self.turn(&mut context, |turn| turn.migrate_event_waits())?;
        self.record.updated_at = updated_at;
        self.unsaved.is_changed |= self.record.hearing.is_some();
        Ok(())
    }
}

impl Turn<'_> {
    /// Pins whatever the waits of the definition could take.
    pub(super) fn reset_pins(&mut self) -> Result<(), Unreadable> {
        let pins = self.compute_pins(None)?;
        if !pins.is_empty() || self.run.record.hearing.is_some() {
            self.run.record.hearing.get_or_insert_default().pins = Some(pins).filter(|pins| !pins.is_empty());
        }
        Ok(())
    }

    /// The wait `seq` has begun, so more is known of what it could take, now or in a later pass or attempt.
    pub(super) fn narrow_pins(&mut self, seq: Seq) -> Result<(), Unreadable> {
        let node = self.task(seq).node;
        if !self.plan.awaited_entries.iter().any(|entry| entry.node == node) {
            return Ok(());
        }
        if self.run.record.hearing.as_ref().is_none_or(|hearing| hearing.pins.is_none()) {
            self.reset_pins()?;
        }
        let can_repeat =
            self.plan.loops_around(node).next().is_some() || self.plan.node(node).task_def.retries > 0;
        let mut pins = if can_repeat { self.compute_pins(Some(node))? } else { Vec::new() };
        for watch in self.task(seq).open_watches() {
            let filter = watch.topic.to_pin_filter();
            // The run has had every event of the topic from `watch.since` up to `watch.next`.
            for pin in pins.iter_mut().filter(|pin| pin.filter == filter && pin.since >= watch.since) {
                pin.since = pin.since.max(watch.next);
            }
            if !can_repeat {
                pins.push(Pin { node, filter, since: watch.next });
            }
        }
        let all_pins = self.run.record.hearing.get_or_insert_default().pins.get_or_insert_default();
        all_pins.retain(|pin| pin.node != node);
        all_pins.extend(pins);
        Ok(())
    }

    /// The pins of the wait at `node`, or of every wait: by key for an entry whose value is final, else by name.
    fn compute_pins(&mut self, node: Option<NodeId>) -> Result<Vec<Pin>, Unreadable> {
        let mut pins = Vec::new();
        for entry in self.plan.awaited_entries.iter().filter(|entry| node.is_none_or(|it| it == entry.node)) {
            let mut add_pin = |filter, since| pins.push(Pin { node: entry.node, filter, since });
            if let Some(resolved) = self.resolve_final_entry(entry)? {
                resolved.iter().for_each(|it| add_pin(it.topic.to_pin_filter(), self.run.get_wait_start(it)));
                continue;
            }
            for (name, look_back) in Wanted::typed(&entry.written) {
                let earliest = self.run.origin.created_at.saturating_sub(look_back.unwrap_or(MAX_DURATION));
                add_pin(name.unwrap_or_default(), Position::first_at(earliest));
            }
        }
        Ok(pins)
    }

    /// What `entry` resolves to, if that is valid and cannot change any more.
    fn resolve_final_entry(&mut self, entry: &AwaitedEntry) -> Result<Option<Vec<Wanted>>, Unreadable> {
        let Some(dependencies) = &entry.dependencies else { return Ok(None) };
        for &dependency in dependencies {
            let seq = self.run.slot(dependency).seq;
            if seq == 0 || !self.load(seq)?.status.is_success() {
                return Ok(None);
            }
        }
        match self.resolve(&entry.template, 0) {
            Ok((resolved, _)) => {
                Ok(Wanted::read_all("forEvent", &resolved.value()["forEvent"], &entry.written).ok())
            }
            Err(Unresolved::Unreadable(unreadable)) => Err(unreadable),
            Err(_) => Ok(None),
        }
    }

    fn migrate_event_waits(&mut self) -> Result<(), Unreadable> {
        self.reset_pins()?;
        for seq in self.load_open()? {
            if self.task(seq).open_watches().is_empty() {
                continue;
            }
            let for_event =
                json::given(self.task(seq).input.object(), "forEvent").cloned().unwrap_or_default();
            let entries = Wanted::read_all("forEvent", &for_event, &json::Value::Null).unwrap_or_default();
            let mut watches = self.task(seq).open_watches().to_vec();
            if respell_keys(watches.iter_mut().map(|watch| &mut watch.topic), &entries) {
                self.edit(seq, |task| task.watches = Some(watches));
            }
            self.narrow_pins(seq)?;
        }
        let entries = match self.read_cancel_on() {
            Err(crate::Error::Unreadable(unreadable)) => return Err(unreadable),
            entries => entries.unwrap_or_default(),
        };
        respell_keys(self.run.record.hearing.iter_mut().flat_map(|hearing| &mut hearing.cancel_on), &entries);
        Ok(())
    }
}

/// Gives each topic the key of its entry, if the two spell one number differently. Returns whether any did.
fn respell_keys<'a>(topics: impl Iterator<Item = &'a mut Topic>, entries: &[Wanted]) -> bool {
    let mut has_changed = false;
    for (topic, entry) in topics.zip(entries).filter(|(topic, entry)| topic.key() != entry.topic.key()) {
        let number = topic.key().and_then(|key| key.parse::<serde_json::Number>().ok());
        if let Some(key) = number.and_then(|number| normalize_number(number.as_str()))
            && entry.topic.key() == Some(&key)
        {
            *topic = Topic::new(topic.name(), Some(&key));
            has_changed = true;
        }
    }
    has_changed
}
