//! One seed's life: a stormy time, then a calm one in which every run must finish.

mod time;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use fastrand::{bool as coin, u8 as below};
use fermata_core::json::json;
use fermata_core::{
    Action, Assignment, HttpReply, Input, Json, Lane, Language, Outcome, Run, RunStatus, Secrets, Target,
    TaskStatus,
};
use fermata_engine::{EngineError, Host, Stepper};
use fermata_store::Hint;
use fermata_time::Moment;
use parking_lot::{MappedMutexGuard, MutexGuard};

use crate::calls::{Answer, Pending, Request};
use crate::checker::{Checker, wake_at};
use crate::clock::{self, MONOTONIC, NOW};
use crate::definitions::{self, RETENTION, SCHEDULED_WORKFLOW, SCHEDULES, START_MS, pick};
use crate::ledger::is_with_worker;
use crate::store::{Connection, Fault, new_store};

const STORMY_STEPS: usize = 150;
const WORKFLOWS: usize = 3;
const MOST_CALM_ROUNDS: usize = 2_000;

pub struct World {
    connection: Connection,
    nodes: Vec<Node>,
    /// Calls that are on their way, perhaps for the second time.
    in_transit: Vec<Request>,
    /// Each acknowledged event's number, name and key.
    events: Vec<(u64, &'static str, &'static str)>,
    /// The latest that the clock has shown.
    high_water: Moment,
    /// The monotonic time of the last clock step that was large enough to be detected.
    last_step: Duration,
    tokens: u64,
    is_calm: bool,
    tells_story: bool,
}

struct Node {
    stepper: Stepper,
    /// Whether its last turn had no fault. Until then it does not check in.
    is_healthy: bool,
    calls: Vec<(Request, Pending)>,
    actions: Vec<(Lane, Assignment)>,
}

fn host() -> Host {
    Host { jq_command: Default::default(), describe: |_| json!({}) }
}

impl Node {
    fn start(connection: &Connection, node: usize) -> Self {
        let stepper = Stepper::with_monotonic_clock(
            Arc::new(Connection { node, ..connection.clone() }),
            host(),
            Secrets::default(),
            || MONOTONIC.get(),
        )
        .unwrap();
        Self { stepper, is_healthy: false, calls: Vec::new(), actions: Vec::new() }
    }
}

impl World {
    pub fn new(seed: u64, tells_story: bool) -> Self {
        fastrand::seed(seed);
        clock::reset(Moment::from_epoch_ms(START_MS));
        let connection = Connection { store: new_store(), wires: Arc::default(), node: 0 };
        let mut nodes: Vec<_> = (0..2).map(|node| Node::start(&connection, node)).collect();
        let (workflows, engine): (Vec<_>, _) =
            ((0..WORKFLOWS).map(definitions::workflow).collect(), nodes[0].stepper.engine());
        tells_story.then(|| println!("{}", json!(workflows)));
        let catches_up = coin();
        connection.wires.lock().checker.ledger.catches_up = catches_up;
        let set_up = async {
            engine.save_workflows(workflows).await?;
            engine.save_workflow(definitions::build_trivial_workflow(SCHEDULED_WORKFLOW), false).await?;
            engine.save_handlers(definitions::build_handlers(), false).await?;
            for schedule in &SCHEDULES {
                engine.save_schedule(schedule.build_document(catches_up)).await?;
            }
            engine.set_variable("PAUSE".into(), "1m".into()).await
        };
        nodes[0].stepper.complete(set_up).unwrap();
        let (in_transit, events) = Default::default();
        Self {
            connection,
            nodes,
            in_transit,
            events,
            high_water: NOW.get(),
            last_step: Duration::ZERO,
            tokens: 0,
            is_calm: false,
            tells_story,
        }
    }

    /// Gives a hash of all that was committed, and how often each thing of note happened.
    pub fn live(mut self) -> (blake3::Hash, BTreeMap<String, u64>) {
        for _ in 0..STORMY_STEPS {
            self.stormy_step();
        }
        self.is_calm = true;
        assert!((0..MOST_CALM_ROUNDS).any(|_| self.calm_round()), "the runs go on for ever");
        self.verify_store();
        // Every schedule ends, and failures that are retried start no run after that.
        self.pass_time_until(self.high_water + Duration::from_hours(6));
        self.settle();
        self.send(0, Request::DeleteLateWorkflow);
        self.settle();
        self.pass_time_until(NOW.get() + RETENTION * 2);
        // A sub-workflow goes in the pass after its parent.
        for _ in 0..=WORKFLOWS {
            self.send(0, Request::ApplyRetention);
            self.settle();
        }
        self.verify_store();
        let checker = self.checker();
        checker.ledger.check_effects(checker.runs.values());
        let is_expired =
            |run: &&Run| run.is_visible() && run.ended_at().is_some_and(|at| at + RETENTION < NOW.get());
        assert_eq!(checker.runs.values().find(is_expired).map(|run| run.id), None, "retention left a run");
        (checker.trace.finalize(), checker.coverage.clone())
    }

    fn verify_store(&self) {
        let found = fermata_engine::verify(&*self.connection.store, host(), &|_| {}).unwrap();
        assert_eq!(found.faults, [""; 0]);
    }

    fn checker(&self) -> MappedMutexGuard<'_, Checker> {
        MutexGuard::map(self.connection.wires.lock(), |wires| &mut wires.checker)
    }

    fn tell(&self, what: std::fmt::Arguments<'_>) {
        self.tells_story.then(|| println!("{} {what}", NOW.get()));
    }

    fn stormy_step(&mut self) {
        let node = fastrand::usize(..2);
        match below(..100) {
            0..30 => {
                self.tokens += 1;
                let request = Request::random(self.tokens, WORKFLOWS, &self.checker());
                if below(..5) == 0 { self.in_transit.push(request) } else { self.send(node, request) }
            }
            30..40 if !self.in_transit.is_empty() => {
                let request = self.in_transit.swap_remove(fastrand::usize(..self.in_transit.len()));
                self.send(node, request);
            }
            40..50 => self.finish_action(node),
            50..55 => self.deliver_hints(),
            55..62 => self.move_clock(),
            62..70 => self.turn(
                node,
                Some(pick(&[Fault::Fail, Fault::LoseAnswer, Fault::CrashBefore, Fault::CrashAfter])),
            ),
            70 => self.settle(),
            _ => self.turn(node, None),
        }
    }

    fn send(&mut self, node: usize, request: Request) {
        self.tell(format_args!("to node {node}: {request:?}"));
        request.announce(&mut self.checker());
        if matches!(request, Request::ApplyRetention) && self.is_clock_steady() {
            let ledger = &mut self.checker().ledger;
            ledger.retention_limit = ledger.retention_limit.max(NOW.get().saturating_sub(RETENTION));
        }
        let call = request.clone().send(self.nodes[node].stepper.engine());
        self.nodes[node].calls.push((request, call));
        self.collect_answers(node);
    }

    fn turn(&mut self, node: usize, fault: Option<Fault>) {
        self.connection.wires.lock().has_contention = !self.is_calm && coin();
        self.connection.wires.lock().fault = fault;
        let turned = self.nodes[node].stepper.turn(None);
        self.connection.wires.lock().fault = None;
        assert!(!self.nodes[node].stepper.has_panicked(), "a turn panicked");
        for run in turned.runs.iter().filter(|_| self.tells_story) {
            let tasks: Vec<_> = run
                .tasks()
                .map(|task| format!("{}:{} {:?}", task.seq, task.reference(&run.plan), task.status))
                .collect();
            self.tell(format_args!(
                "node {node}: {} {} {} {}",
                run.id.key,
                run.plan.name,
                run.state(),
                tasks.join(", ")
            ));
        }
        fault.inspect(|fault| self.tell(format_args!("node {node}: {fault:?}")));
        self.nodes[node].actions.extend(turned.actions);
        self.nodes[node].is_healthy = fault.is_none();
        if matches!(fault, Some(Fault::CrashBefore | Fault::CrashAfter)) {
            let lost = std::mem::replace(&mut self.nodes[node], Node::start(&self.connection, node)).calls;
            self.in_transit.extend(lost.into_iter().map(|(request, _)| request));
            self.record_crash();
        }
        self.collect_answers(node);
    }

    fn record_crash(&mut self) {
        self.record_recovery();
        let mut checker = self.checker();
        let claimed = checker.open_tasks().filter(|(run, task)| is_with_worker(run, task));
        let ids: Vec<_> = claimed.map(|(run, task)| run.id.task(task.seq).to_string()).collect();
        checker.ledger.received_tasks.extend(ids);
    }

    fn collect_answers(&mut self, node: usize) {
        for (request, mut call) in std::mem::take(&mut self.nodes[node].calls) {
            let Poll::Ready(answer) = self.nodes[node].stepper.poll(call.as_mut()) else {
                self.nodes[node].calls.push((request, call));
                continue;
            };
            request.judge(&answer, &self.checker());
            match (&request, &answer) {
                (_, Ok(Answer::Tasks(tasks))) => {
                    self.checker().ledger.received_tasks.extend(tasks.iter().map(ToString::to_string));
                    let status = || {
                        if !self.is_calm && below(..3) == 0 {
                            TaskStatus::Failed
                        } else {
                            TaskStatus::Completed
                        }
                    };
                    self.in_transit.extend(
                        tasks.iter().map(|task| Request::Report(*task, status())).collect::<Vec<_>>(),
                    );
                }
                (&Request::Publish(token, name, key, _), Ok(_)) => self.events.push((token, name, key)),
                _ => {}
            }
            if !self.is_calm && (matches!(answer, Err(EngineError::Store(_))) || below(..8) == 0) {
                self.in_transit.push(request);
            }
        }
    }

    fn finish_action(&mut self, node: usize) {
        let (fails, Node { stepper, actions, .. }) =
            (!self.is_calm && below(..4) == 0, &mut self.nodes[node]);
        if actions.is_empty() {
            return;
        }
        let (lane, assignment) = actions.swap_remove(fastrand::usize(..actions.len()));
        let outcome = match assignment.action.unwrap() {
            Action::Script(script) if script.language == Language::Jq => Outcome::Script(Ok(json!([1]))),
            Action::Script(script) => stepper.evaluate(&script, NOW.get()),
            Action::Call(_) if fails => Outcome::Call(Err("refused".to_owned())),
            Action::Call(_) => Outcome::Call(Ok(HttpReply::mocked(Json::default()))),
            Action::Publish(_) => Outcome::Published(Ok(!fails)),
        };
        stepper.finish(lane, assignment.claim, Some(outcome));
    }

    fn deliver_hints(&mut self) {
        let wires = &mut *self.connection.wires.lock();
        let pulse = Hint::Pulse { earliest_timer: wires.earliest_timer };
        wires.hints.extend((0..2).map(|node| (node, pulse.clone())));
        wires.hints.retain(|(node, hint)| {
            (below(..3) > 0).then(|| wires.listeners[*node].as_ref().unwrap()(hint.clone()));
            below(..3) == 0
        });
    }

    /// With the clock still and no fault, lets the nodes do all that they have to. Nothing due may then be left.
    fn settle(&mut self) {
        let was_calm = std::mem::replace(&mut self.is_calm, true);
        let mut bytes_at_last_pulses = None;
        for round in 0.. {
            assert!(round < 10_000, "promise 1: the nodes never come to rest");
            // After an outage, timers wait for a limited time for work that a crash has lost.
            if round % 500 == 499 {
                self.pass_time_until(NOW.get() + Duration::from_secs(10));
            }
            if let Some(node) = (0..2)
                .find(|node| !self.nodes[*node].stepper.is_idle() || !self.nodes[*node].actions.is_empty())
            {
                self.finish_action(node);
                self.turn(node, None);
                continue;
            }
            let wires = self.connection.wires.lock();
            if bytes_at_last_pulses.replace(wires.checker.trace.count()) == Some(wires.checker.trace.count())
            {
                break;
            }
            // Every few pulses a node looks for whatever a lost hint was about.
            let pulse = Hint::Pulse { earliest_timer: wires.earliest_timer };
            wires.listeners.iter().flatten().for_each(|heed| (0..4).for_each(|_| _ = heed(pulse.clone())));
        }
        self.is_calm = was_calm;
        let checker = self.checker();
        checker.ledger.check_hand_outs(checker.open_tasks());
        // Mail left over from before the clock went back is delivered once the clock shows that time again.
        let is_mail_held =
            NOW.get() < self.high_water && checker.runs.values().any(|run| run.outbox().next().is_some());
        for (run, task) in checker.open_tasks().filter(|(_, task)| task.wait.is_some()) {
            let id = run.id.task(task.seq);
            assert!(wake_at(task).is_none_or(|at| at > NOW.get()), "promise 4: {id} is past its moment");
            let (wanted, had) = (&task.input.value()["forEvent"], |token: &u64| {
                run.tasks().any(|it| it.output.value()["event"] == *token)
            });
            let has_kept_all =
                run.tasks().last().is_some_and(|last| last.seq as usize == run.tasks().count())
                    && !checker.rewound.contains(&run.id.key);
            let mut missed = self.events.iter().filter(|(token, name, key)| {
                wanted["name"] == *name && wanted["key"].as_str().is_none_or(|it| it == *key) && !had(token)
            });
            // A run may not have kept the task that had an event.
            assert!(
                !has_kept_all || is_mail_held || missed.all(|(token, ..)| !checker.is_owed(*token, run)),
                "promise 7: {id} missed an event"
            );
        }
    }

    /// Plays a world in which everyone does their part. True once every run has ended.
    fn calm_round(&mut self) -> bool {
        self.send(0, Request::Poll);
        self.settle();
        let mut requests: Vec<_> = std::mem::take(&mut self.in_transit)
            .into_iter()
            .filter(|it| matches!(it, Request::Report(..)))
            .collect();
        let (checker, mut tokens) = (self.checker(), self.tokens);
        let paused = checker.runs.values().filter(|run| run.status() == RunStatus::Paused);
        requests.extend(paused.map(|run| Request::Operate(run.id, Input::Resume)));
        for (run, task) in
            checker.open_tasks().filter(|(_, task)| task.wait.is_some() && wake_at(task).is_none())
        {
            tokens += 1;
            requests.push(Request::Signal(tokens, run.id, Target::Task(task.seq), TaskStatus::Completed));
        }
        // A handler's failure is kept until it is retried or discarded.
        let is_open = |run: &&Run| !run.status().is_terminal() && run.failure().is_none();
        let open: Vec<_> = checker.runs.values().filter(is_open).map(|run| run.id.key).collect();
        let has_ready_work = checker.open_tasks().any(|(run, _)| run.worker_queues().next().is_some());
        drop(checker);
        self.tokens = tokens;
        if requests.is_empty() && !open.is_empty() {
            let earliest = self.nodes.iter().filter_map(|node| node.stepper.earliest_deadline()).min();
            // A worker's task may be waiting for its rate limit, which is no timer.
            let next = earliest.or(has_ready_work.then(|| self.high_water + Duration::from_secs(1)));
            self.pass_time_until(next.unwrap_or_else(|| panic!("the runs {open:?} are stranded")));
        }
        requests.into_iter().for_each(|request| self.send(fastrand::usize(..2), request));
        open.is_empty()
    }
}
