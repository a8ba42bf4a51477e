//! Brings events and waits together.
//!
//! Whoever keeps an event, or looks for one on behalf of a new wait, holds the mark of the event's name. So of an
//! event and a wait that arrive on two nodes at once, whichever commits second sees the first.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::time::Duration;

use fermata_core::{
    Event, Input, Json, Message, Origin, Plan, Position, Run, RunKey, Seq, Stamp, Topic, Watcher, json,
    output_for,
};
use fermata_store::KeptEvent;
use fermata_time::{DAY, Moment};

use super::batch::Batch;
use crate::Result;
use crate::mark::MarkOf;

/// How many watchers one transaction tells, so that an event with very many stalls nothing else.
const MOST_WATCHERS: usize = 512;

/// A position that is further ahead of the clock shows that the clock has gone back.
const MAX_POSITION_LEAD: Duration = Duration::from_secs(1);

/// The furthest that the clock may go back from a later time that it has shown.
const LISTENER_START_LIFE: Duration = DAY.saturating_mul(365);

/// A wait that is to be offered an event: its run, and its task.
type Seeker = (RunKey, Seq);

/// The part of an event's announcement that one transaction makes.
struct Announcement {
    errand: RunKey,
    event: Stamp,
    /// The last watcher that earlier transactions have told.
    after: Option<Watcher>,
    /// The stored watchers that this one tells, and whether more may follow them.
    page: Vec<Watcher>,
    has_more: bool,
}

impl Batch<'_> {
    /// The position of an event that was published `age` ago. Nothing if another transaction holds its name.
    pub fn next_position(&mut self, name: &str, age: Duration) -> Result<Option<Position>> {
        let Some(last) = self.mark(&MarkOf::EventName.named(name))? else { return Ok(None) };
        // Its mark can expire before the last of its events does.
        let last = match last {
            None => self.store.reader().last_position(name)?,
            mark => position_in(mark),
        };
        let published_at = self.now.max(self.latest_listener_start()?).saturating_sub(age);
        // This node's latest of any name counts too, so that new events within one millisecond keep their order.
        let latest = if age.is_zero() { last.max(*self.caches.last_position.lock()) } else { last };
        Ok(Some(latest.next().max(Position::first_at(published_at))))
    }

    /// A run hears the events from its start on. If the clock has gone back since, a new event must not seem older.
    fn latest_listener_start(&mut self) -> Result<Moment> {
        if let Some(latest) = self.listener_start {
            return Ok(latest);
        }
        let starts = self.store.reader().marks_from(&MarkOf::Listener.named(""), self.now)?;
        let moment = |ms: &str| ms.parse().map_or(Moment::MIN, Moment::from_epoch_ms);
        let latest = starts.iter().map(|(_, ms)| moment(ms)).max().unwrap_or(Moment::MIN);
        // Each restart is a new node, so the marks of those that are long gone must not pile up.
        for (node, ms) in starts.into_iter().filter(|(_, ms)| latest.since(moment(ms)) > DAY) {
            self.set_mark(MarkOf::Listener.named(node), ms, Some(Moment::EPOCH));
        }
        Ok(*self.listener_start.insert(latest))
    }

    pub fn note_listener_start(&mut self) {
        // Each node has a mark of its own, so that starts need not take turns.
        let (node, latest) = *self.caches.listener_start.lock();
        let latest = latest.max(self.now);
        *self.caches.listener_start.lock() = (node, latest);
        self.set_mark(
            MarkOf::Listener.named(node),
            latest.epoch_ms().to_string(),
            Some(latest + LISTENER_START_LIFE),
        );
    }

    pub fn keep_event(&mut self, event: &Event, position: Position) {
        let expires = self.now + self.catalog.workspace.settings.event_retention;
        if position >= Position::first_at(self.now) {
            *self.caches.last_position.lock() = position;
        }
        self.set_mark(MarkOf::EventName.named(&event.name), position.0.to_string(), Some(expires));
        let stamp = Stamp { topic: event.topic(), position };
        self.commit.events.push(KeptEvent { stamp, expires, payload: event.payload.to_string() });
    }

    /// Records what a run that starts now must know, to tell the events before it from those after it.
    pub fn record_earlier_events(&mut self, plan: &Plan, origin: &mut Origin) -> Result<()> {
        let mut events = Vec::new();
        for name in &plan.event_names {
            let position = position_in(self.peek_at_mark(&MarkOf::EventName.named(name))?);
            if position >= Position::first_at(self.now) {
                events.push(Stamp { topic: Topic::new(name, None), position });
            }
            if position.moment() > self.now + MAX_POSITION_LEAD {
                self.record_look_back_floors(plan, name, origin)?;
            }
        }
        origin.events_before = (!events.is_empty()).then_some(events);
        Ok(())
    }

    /// An event's expiry still says when it came, after the clock has gone back.
    fn record_look_back_floors(&mut self, plan: &Plan, name: &str, origin: &mut Origin) -> Result<()> {
        let latest_expiry = self.now + self.catalog.workspace.settings.event_retention;
        for look_back in plan.list_look_backs(name) {
            let expiries = latest_expiry.saturating_sub(look_back)..=latest_expiry;
            let first = Position::first_at(self.now);
            if let Some(position) = self.store.reader().find_last_event_outside(name, first, expiries)? {
                origin.add_look_back_floor(name, look_back, position.next());
            }
        }
        Ok(())
    }

    /// Deals with each of these runs whose first message is about events. Gives how many messages that was.
    pub fn match_events(&mut self, senders: &[RunKey], stuck: &mut HashSet<RunKey>) -> Result<usize> {
        let (mut seekers, mut announcements) = (Vec::new(), Vec::new());
        for &sender in senders {
            while let Some(&Message::Look(seq)) = self.first_message(sender) {
                if (self.is_full() && !seekers.is_empty()) || !self.hold_names(sender, seq)? {
                    stuck.insert(sender);
                    break;
                }
                seekers.push((sender, seq));
                self.pop_message(sender);
            }
            if let Some(Message::Announce { event, after }) = self.first_message(sender) {
                let (event, after) = (event.clone(), after.clone());
                announcements.push(Announcement {
                    errand: sender,
                    event,
                    after,
                    page: Vec::new(),
                    has_more: false,
                });
                self.pop_message(sender);
            }
        }
        let count = seekers.len() + announcements.len();
        if !announcements.is_empty() {
            seekers.extend(self.announce(&mut announcements)?);
        }
        let errands = announcements.iter().map(|it| (it.event.clone(), it.errand)).collect();
        let deferred = self.offer_events(seekers, &errands)?;
        let paged: HashSet<_> =
            announcements.iter().flat_map(|it| &it.page).map(|it| (it.run, it.seq)).collect();
        for &(run, seq) in deferred.iter().filter(|seeker| !paged.contains(seeker)) {
            self.tell(run, Input::LookAgain(seq))?;
        }
        // An announcement resumes at its first deferred wait, so that its errand counts each wait that it ends.
        for Announcement { errand, event, after, mut page, has_more } in announcements {
            let first_deferred =
                page.iter().position(|watcher| deferred.contains(&(watcher.run, watcher.seq)));
            if has_more || first_deferred.is_some() {
                page.truncate(first_deferred.unwrap_or(page.len()));
                if let Some(Ok(run)) = self.runs.get_mut(&errand) {
                    run.resume_message(Message::Announce { event, after: page.pop().or(after) });
                }
                stuck.insert(errand);
            }
        }
        Ok(count)
    }

    fn first_message(&self, sender: RunKey) -> Option<&Message> {
        self.run(sender)?.outbox().next()
    }

    fn hold_names(&mut self, run: RunKey, seq: Seq) -> Result<bool> {
        for (topic, _) in self.sought(run, seq)? {
            if !self.try_lock_mark(&MarkOf::EventName.named(topic.name()))? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn sought(&mut self, run: RunKey, seq: Seq) -> Result<Vec<(Topic, Position)>> {
        Ok(self.with_run(run, |run, context| Ok(run.sought(seq, context.archive)?))?.unwrap_or_default())
    }

    /// Cancels the runs that these events cancel, and gives the waits that they may end.
    fn announce(&mut self, announcements: &mut [Announcement]) -> Result<Vec<Seeker>> {
        let most = (MOST_WATCHERS / announcements.len()).max(2);
        let cursors: Vec<_> = announcements.iter().map(|it| cursors(&it.event, it.after.as_ref())).collect();
        let mut pages = self.store.reader().watchers(&cursors.concat(), most)?.into_iter();
        let pages: Vec<Vec<Watcher>> = cursors
            .iter()
            .map(|cursors| pages.by_ref().take(cursors.len()).flatten().take(most).collect())
            .collect();

        let mut unsaved = HashMap::<Topic, Vec<Watcher>>::new();
        for watcher in self.runs().flat_map(Run::new_watchers) {
            unsaved.entry(watcher.topic.clone()).or_default().push(watcher);
        }
        let busy = self.try_hold(pages.iter().flatten().map(|watcher| watcher.run).collect())?;

        let mut seekers = Vec::new();
        for ((announcement, mut page), cursors) in announcements.iter_mut().zip(pages).zip(cursors) {
            let first_busy = page.iter().position(|watcher| busy.contains(&watcher.run));
            announcement.has_more = first_busy.is_some() || page.len() == most;
            page.truncate(first_busy.unwrap_or(most));
            let in_this_batch = cursors.iter().filter_map(|cursor| unsaved.get(&cursor.topic)).flatten();
            for &Watcher { run, seq, .. } in page.iter().chain(in_this_batch) {
                self.stirred.entry(announcement.errand).or_default().push(run);
                match seq {
                    0 => self.tell(run, Input::Cancelling(announcement.event.clone()))?,
                    _ => seekers.push((run, seq)),
                }
            }
            announcement.page = page;
        }
        Ok(seekers)
    }

    /// Gives each wait the oldest event that it can take, or word that there is none. `errands` are those of the events
    /// being announced, which count the waits that they end. Returns the waits that a full transaction has deferred.
    fn offer_events(
        &mut self,
        mut seekers: Vec<Seeker>,
        errands: &BTreeMap<Stamp, RunKey>,
    ) -> Result<BTreeSet<Seeker>> {
        // What a wait is told once would be out of date the second time.
        let mut seen = HashSet::new();
        seekers.retain(|seeker| seen.insert(*seeker));
        let sought = seekers.iter().map(|&(run, seq)| self.sought(run, seq)).collect::<Result<Vec<_>>>()?;
        let distinct: Vec<_> =
            sought.iter().flatten().cloned().collect::<BTreeSet<_>>().into_iter().collect();
        let stored = self.store.reader().events(&distinct, 1)?;
        let firsts = distinct.iter().zip(stored).filter_map(|(wanted @ (topic, first), mut stored)| {
            let mut unsaved = self.commit.events.iter().map(|event| &event.stamp);
            let is_wanted = |event: &&Stamp| event.position >= *first && topic.includes(&event.topic);
            Some((wanted, stored.pop().or_else(|| unsaved.find(is_wanted).cloned())?))
        });
        let firsts: BTreeMap<_, _> = firsts.collect();
        let found: Vec<_> = sought
            .iter()
            .map(|all| all.iter().filter_map(|it| firsts.get(it)).min_by_key(|event| event.position))
            .collect();
        let outputs = self.outputs_of(found.iter().flatten().copied().collect())?;

        let fired_until = self.catch_up_time.unwrap_or(self.now);
        let mut has_given_one = false;
        let mut deferred = BTreeSet::new();
        for ((run, seq), event) in seekers.into_iter().zip(found) {
            let input = match event.map(|event| (event, outputs.get(event))) {
                None => Input::Found(seq, None, fired_until),
                Some((event, Some(output))) if !(has_given_one && self.is_full()) => {
                    has_given_one = true;
                    Input::Found(seq, Some((event.clone(), output.clone())), fired_until)
                }
                Some(_) => {
                    deferred.insert((run, seq));
                    continue;
                }
            };
            let ended_wait = self.with_run(run, |run, context| run.apply(input, context))?;
            if let (Ok(Some(_)), Some(errand)) = (ended_wait, event.and_then(|event| errands.get(event))) {
                self.tell(*errand, Input::Woke(1))?;
            }
        }
        Ok(deferred)
    }

    fn outputs_of<'e>(&mut self, events: BTreeSet<&'e Stamp>) -> Result<BTreeMap<&'e Stamp, Json>> {
        let unsaved: BTreeMap<_, _> =
            self.commit.events.iter().map(|event| (&event.stamp, &event.payload)).collect();
        let output =
            |payload: &String| output_for(&json::parse_trusted(payload.as_bytes()).unwrap_or_default());
        let (new, stored): (Vec<&Stamp>, Vec<&Stamp>) =
            events.into_iter().partition(|event| unsaved.contains_key(event));
        let mut outputs: BTreeMap<_, _> =
            new.into_iter().map(|event| (event, output(unsaved[event]))).collect();
        let mut bytes = 0;
        for some in stored.chunks(16) {
            let payloads = self.store.reader().payloads(some)?;
            bytes += payloads.iter().flatten().map(String::len).sum::<usize>();
            outputs.extend(
                some.iter().zip(payloads).filter_map(|(event, payload)| Some((*event, output(&payload?)))),
            );
            if bytes > super::batch::MOST_BYTES {
                break;
            }
        }
        Ok(outputs)
    }
}

fn position_in(mark: Option<String>) -> Position {
    Position(mark.and_then(|text| text.parse().ok()).unwrap_or(0))
}

/// Where to go on reading the watchers of an event: first of its name alone, then of its key.
fn cursors(event: &Stamp, after: Option<&Watcher>) -> Vec<Watcher> {
    let topics = BTreeSet::from([Topic::new(event.topic.name(), None), event.topic.clone()]);
    let starts = topics.into_iter().map(|topic| Watcher { topic, run: 0, seq: 0 });
    let left = starts.filter(|start| after.is_none_or(|after| start.topic >= after.topic));
    left.map(|start| after.filter(|after| after.topic == start.topic).cloned().unwrap_or(start)).collect()
}
