//! Sees every commit that is made, keeps its own copy of each run, and holds each change to the promises.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::sync::Arc;

use fermata_core::{
    Archive, Beat, EndedBy, Part, PartId, Plan, PlanHash, Run, RunId, RunKey, Seq, Task, TaskId, TaskStatus,
    Unreadable, WaitKind,
};
use fermata_store::Commit;
use fermata_time::{DAY, Moment, Place, Zone, parse_duration, parse_until};

use crate::clock::NOW;
use crate::definitions::EVENTS;
use crate::ledger::Ledger;

const EVENT_RETENTION: std::time::Duration = DAY.saturating_mul(30);

#[derive(Default)]
pub struct Checker {
    pub runs: BTreeMap<RunKey, Run>,
    plans: BTreeMap<PlanHash, Arc<Plan>>,
    parts: Parts,
    /// The moments that each wait has been asked to move to.
    pub moves: BTreeMap<(RunKey, Seq), Vec<Moment>>,
    /// The runs that an operator has been asked to put back, whose steps may so happen anew.
    pub rewound: BTreeSet<RunKey>,
    /// Each start and signal carries a number of its own. This is where each has had an effect.
    pub effects: BTreeMap<u64, BTreeSet<String>>,
    /// When each last had one, and the latest that the clock has shown. A call is known for a day, and an event for 30.
    acted_at: BTreeMap<u64, Moment>,
    now: Moment,
    high_water: Moment,
    /// For each wait, the events that its run had had in the commits before it began.
    had_before: BTreeMap<(RunKey, Seq), Vec<u64>>,
    /// The highest seq that each run has had.
    last_seqs: BTreeMap<String, Seq>,
    /// The runs that existed when each event was committed.
    audiences: BTreeMap<u64, Vec<RunId>>,
    /// Events that were sent again after their ids had been forgotten, and so are two.
    kept_anew: BTreeSet<u64>,
    pub ledger: Ledger,
    pub coverage: BTreeMap<String, u64>,
    pub trace: blake3::Hasher,
}

#[derive(Default)]
struct Parts(BTreeMap<(RunKey, PartId), Vec<u8>>);

impl Archive for Parts {
    fn parts(&mut self, run: RunKey, ids: RangeInclusive<PartId>) -> Result<Vec<Part>, Unreadable> {
        let parts = self.0.range((run, *ids.start())..=(run, *ids.end()));
        Ok(parts.map(|(&(run, id), body)| Part { run, id, body: body.clone() }).collect())
    }
}

pub fn wake_at(task: &Task) -> Option<Moment> {
    task.wait?.wake_at
}

impl Checker {
    pub fn count(&mut self, what: impl Into<String>) {
        *self.coverage.entry(what.into()).or_default() += 1;
    }

    pub fn open_tasks(&self) -> impl Iterator<Item = (&Run, &Task)> {
        self.runs
            .values()
            .flat_map(|run| run.tasks().map(move |task| (run, task)))
            .filter(|(_, task)| !task.status.is_terminal())
    }

    pub fn see(&mut self, commit: &Commit) {
        let changes = &commit.runs;
        assert_eq!(commit.now, NOW.get(), "a commit used the time of a wrong clock");
        (self.now, self.high_water) = (commit.now, self.high_water.max(commit.now));
        self.plans.extend(changes.counted_plans.clone());
        changes.parts_removed.iter().for_each(|part| _ = self.parts.0.remove(part));
        self.parts
            .0
            .extend(changes.parts_written.iter().map(|part| ((part.run, part.id), part.body.clone())));
        let removed = changes
            .heads_removed
            .iter()
            .filter_map(|key| self.runs.remove(key))
            .filter(Run::is_visible)
            .inspect(|run| self.ledger.check_removal(run))
            .count();
        (removed > 0).then(|| self.count("removal"));
        let (used, mut charged) = (commit.usage.iter().map(|usage| usage.credits).sum::<u64>(), 0);
        for event in &commit.events {
            let payload = fermata_core::json::parse(event.payload.as_bytes()).unwrap();
            if let Some(token) = payload["event"].as_u64() {
                if event.stamp.topic.name() == EVENTS[0] {
                    self.ledger.record_event(token, &payload);
                }
                self.act(token, EVENT_RETENTION);
                if self.audiences.insert(token, self.runs.values().map(|run| run.id).collect()).is_some() {
                    self.kept_anew.insert(token);
                }
            }
        }
        let mut latest_woken = None;
        for (key, head) in changes.new_heads.iter().chain(&changes.changed_heads) {
            self.trace.update(head);
            let mut run = Run::decode(*key, head, |hash| Ok(Arc::clone(&self.plans[&hash]))).unwrap();
            run.load_payloads(&mut self.parts)
                .and_then(|()| run.load_tasks(1..=Seq::MAX, &mut self.parts))
                .unwrap();
            let before = self.runs.remove(key);
            for task in run.tasks() {
                let earlier = before.as_ref().and_then(|run| run.task(task.seq));
                self.judge_task(&run, earlier, task, commit.now);
                // A move ends an overdue wait at once, ahead of older timers.
                let has_woken = !self.moves.contains_key(&(*key, task.seq))
                    && earlier.is_some_and(|it| {
                        it.wait_kind(&run.plan) == Some(WaitKind::Timer) && wake_at(it) == wake_at(task)
                    });
                latest_woken = latest_woken.max(
                    wake_at(task)
                        .filter(|_| has_woken && task.wait.unwrap().ended_by == Some(EndedBy::Timer)),
                );
            }
            self.ledger.check_change(before.as_ref(), &run, commit.now).inspect(|what| self.count(*what));
            charged += self.judge_run(before.as_ref(), &run);
            self.runs.insert(*key, run);
        }
        assert!(used == charged || removed > 0, "usage grew by {used}, but the runs were charged {charged}");
        let mut timed =
            self.open_tasks().filter(|(run, task)| task.wait_kind(&run.plan) == Some(WaitKind::Timer));
        let is_moved_now = |run: &Run, task: &Task| self.moves.contains_key(&(run.id.key, task.seq));
        // A retry that is held back has its old moment, but no timer until this commit.
        let is_new = |task: &Task| task.started_at.is_none() && task.scheduled_at == commit.now;
        assert!(
            timed.all(|(run, task)| wake_at(task) >= latest_woken || is_moved_now(run, task) || is_new(task)),
            "promise 4: an older wait was passed over"
        );
    }

    fn judge_task(&mut self, run: &Run, earlier: Option<&Task>, task: &Task, now: Moment) {
        let (id, is_rewound) = (run.id.task(task.seq), self.rewound.contains(&run.id.key));
        earlier.is_none().then(|| self.count(&task.node(&run.plan).declared_type));
        let Some(wait) = task.wait else { return };
        let outcome = |task: &Task| {
            (
                task.status,
                task.updated_at,
                task.wait.map(|it| (it.wake_at, it.ended_by)),
                task.output.text().to_owned(),
            )
        };
        if let Some(earlier) = earlier.filter(|earlier| earlier.status.is_terminal()) {
            if outcome(earlier) == outcome(task) {
                return;
            }
            assert!(is_rewound, "promise 5: {id} changed after it had ended");
        }
        let is_as_moved = wait
            .wake_at
            .is_some_and(|at| self.moves.get(&(run.id.key, task.seq)).is_some_and(|all| all.contains(&at)));
        let previous = task.previous_attempt().and_then(|seq| run.task(seq));
        match earlier.filter(|it| it.wait.is_some()).or(previous.filter(|it| wake_at(it).is_some())) {
            _ if is_as_moved => self.count("moved"),
            Some(earlier) if wake_at(earlier) == wait.wake_at => {}
            Some(_) if !is_rewound => panic!("promise 2: the moment of {id} changed"),
            _ if task.previous_attempt().is_some() && previous.is_none() => {}
            // It was ended while it was still held back.
            _ if task.started_at.is_none() && task.status.is_terminal() && wait.wake_at.is_none() => {}
            _ => assert_eq!(
                wait.wake_at,
                moment_asked(task, now),
                "promise 2: {id} recorded another moment than its input asks for"
            ),
        }
        if wait.ended_by == Some(EndedBy::Timer) {
            assert!(
                wait.wake_at.is_some_and(|at| at <= now),
                "promise 3: {id} woke at {now}, before {:?}",
                wait.wake_at
            );
        }
        assert_ne!(task.status, TaskStatus::TimedOut, "promise 6: the wait {id} timed out");
        assert!(
            previous.is_none_or(|it| it.status != TaskStatus::Completed),
            "promise 6: the wait {id} was tried again"
        );
        wait.ended_by.inspect(|by| self.count(format!("ended by {by:?}")));
        self.note_effect(&task.output, "signal", id);
    }

    /// Gives what it was charged.
    fn judge_run(&mut self, before: Option<&Run>, run: &Run) -> u64 {
        if before.is_none() && run.input().value()["failureStatus"].is_null() {
            self.note_effect(run.input(), "start", run.id.task(0));
        }
        let mut references = BTreeSet::new();
        for task in run.tasks().filter(|task| task.previous_attempt().is_none()) {
            assert!(
                references.insert(task.reference(&run.plan)),
                "promise 5: the step {} of {} happened twice",
                task.reference(&run.plan),
                run.id
            );
        }
        self.judge_events(before, run);
        let charged = run.credits() - before.map_or(0, Run::credits);

        let last_seq = self.last_seqs.entry(run.id.to_string()).or_default();
        let new: Vec<_> = run.tasks().filter(|task| task.seq > *last_seq).collect();
        let owed: u64 = new.iter().filter(|_| run.is_visible()).map(|task| Beat::of(run, task).credits).sum();
        // `keepLastN` can drop a task in the very commit that made it, and a rerun charges for an old one.
        let unseen = u64::from(new.last().map_or(0, |task| task.seq - *last_seq)) - new.len() as u64;
        let leeway = unseen + if self.rewound.contains(&run.id.key) { u64::from(u8::MAX) } else { 0 };
        assert!(
            (owed..=owed + leeway).contains(&charged) || !run.is_visible(),
            "{} was charged {charged} for steps that cost {owed}",
            run.id
        );
        *last_seq = new.last().map_or(*last_seq, |task| task.seq);
        charged
    }

    /// Only waits that are open together share an event.
    fn judge_events(&mut self, before: Option<&Run>, run: &Run) {
        let event_of = |task: &Task| task.wait.and(task.output.value()["event"].as_u64());
        let mut rounds = BTreeSet::new();
        for task in run.tasks().filter(|task| task.wait.is_some() && !self.rewound.contains(&run.id.key)) {
            if before.is_none_or(|run| run.task(task.seq).is_none_or(|it| it.wait.is_none())) {
                let had = before.iter().flat_map(|run| run.tasks().filter_map(event_of));
                self.had_before.insert((run.id.key, task.seq), had.collect());
            }
            let Some(event) = event_of(task).filter(|it| !self.kept_anew.contains(it)) else { continue };
            let is_first_in_its_loop = rounds.insert((event, &task.node(&run.plan).reference));
            assert!(
                is_first_in_its_loop && !self.had_before[&(run.id.key, task.seq)].contains(&event),
                "{} had the event {event} twice",
                run.id
            );
        }
    }

    fn note_effect(&mut self, payload: &fermata_core::Json, kind: &str, place: TaskId) {
        if let Some(token) = payload.value()[kind].as_u64()
            && self.effects.entry(token).or_default().insert(place.to_string())
        {
            self.act(token, DAY);
        }
    }

    fn act(&mut self, token: u64, known_for: std::time::Duration) {
        let earlier = self.acted_at.insert(token, self.now);
        assert!(earlier.is_none_or(|at| self.high_water >= at + known_for), "the call {token} acted twice");
    }

    /// An event is owed to the runs that it came after. Past its retention, it is kept only for those that have been
    /// open all along, and for the waits in their definitions.
    pub fn is_owed(&self, event: u64, run: &Run) -> bool {
        let audience = self.audiences.get(&event).expect("promise 7: an acknowledged event was not kept");
        let has_made_up_waits = run.tasks().any(|it| it.node(&run.plan).declared_type == "FORK_JOIN_DYNAMIC");
        let is_kept = self.high_water < self.acted_at[&event] + EVENT_RETENTION
            || !(has_made_up_waits || run.retried_at().is_some());
        audience.contains(&run.id) && is_kept
    }

    pub fn run(&self, id: RunId) -> Option<&Run> {
        self.runs.get(&id.key).filter(|run| run.id == id)
    }
}

fn moment_asked(task: &Task, now: Moment) -> Option<Moment> {
    let text = |key| task.input.value()[key].as_str();
    let until =
        text("until").map(|until| parse_until(until, Place::new(&Zone::default(), now)).unwrap().moment);
    until.or(text("duration").map(|duration| now + parse_duration(duration).unwrap()))
}
