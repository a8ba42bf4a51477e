//! Every deadline: waits, delays, timeouts and leases. Each is derived from the record, never stored apart.
//!
//! A timeout excludes the server's outages if it would cut short work in progress, since nobody could poll or report
//! during them. One that cuts a wait short is a plain deadline.

use std::time::Duration;

use fermata_time::Moment;

use super::Turn;
use crate::definition::TimeoutPolicy;
use crate::run::{Phase, Stand};
use crate::{EndedBy, Lane, Node, Run, RunStatus, Seq, Task, TaskStatus, Unreadable};

/// How long the engine may be silent about a script or a call before that is taken to be lost in a crash.
pub const LEASE: Duration = Duration::from_secs(4);

/// At one moment, the earlier kind wins.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Deadline {
    Wake,
    Total(Duration),
    Attempt(Duration),
    Poll(Duration),
    Response(Duration),
    Begin,
    Lease(Lane),
}

pub(crate) fn task_deadline(task: &Task, node: &Node, run: RunStatus) -> Option<(Moment, Deadline)> {
    let postponed_to = task.timeouts_postponed_to.filter(|_| excludes_outages(task, node));
    find_earliest_deadline(task, node, run, |start, limit| {
        (start + limit).max(postponed_to.unwrap_or(Moment::MIN))
    })
}

fn excludes_outages(task: &Task, node: &Node) -> bool {
    Stand::of(task, node).intersects(Stand::BUSY | Stand::UNSETTLED | Stand::HOLDS)
}

fn has_work_in_progress(run: &Run) -> bool {
    run.standing().stand.contains(Stand::BUSY) || !run.is_settled()
}

/// `compute_expiry` takes the start and the length of a timeout.
fn find_earliest_deadline(
    task: &Task,
    node: &Node,
    run: RunStatus,
    compute_expiry: impl Fn(Moment, Duration) -> Moment,
) -> Option<(Moment, Deadline)> {
    if task.status.is_terminal() {
        return None;
    }
    let rules = &node.task_def;
    let timeout = |from: Option<Moment>, limit: Option<Duration>, kind: fn(Duration) -> Deadline| {
        from.zip(limit)
            .filter(|_| run != RunStatus::Paused)
            .map(|(from, limit)| (compute_expiry(from, limit), kind(limit)))
    };
    let by_policy = |limit: Option<Duration>| limit.filter(|_| rules.policy != TimeoutPolicy::AlertOnly);
    let of_phase = match task.phase {
        Phase::Delayed(until) => Some((until, Deadline::Begin)),
        Phase::Queued(Lane::Workers, since) => {
            timeout(Some(since), by_policy(rules.poll_timeout), Deadline::Poll)
        }
        Phase::Claimed(Lane::Workers) => {
            timeout(Some(task.updated_at), rules.response_timeout, Deadline::Response)
        }
        Phase::Claimed(lane) => Some((task.updated_at + LEASE, Deadline::Lease(lane))),
        Phase::Queued(..) | Phase::Resting | Phase::SkippedAhead => None,
    };
    let deadlines = [
        task.wait.and_then(|wait| wait.wake_at).map(|wake_at| (wake_at, Deadline::Wake)),
        timeout(Some(task.first_scheduled_at()), by_policy(rules.total_timeout), Deadline::Total),
        timeout(task.started_at, by_policy(rules.timeout), Deadline::Attempt),
        of_phase,
    ];
    deadlines.into_iter().flatten().min()
}

/// A run with steps left over from its last turn, or messages to deliver, is due at once.
pub(crate) fn run_deadline(run: &Run) -> Option<Moment> {
    let next_turn = (!run.record.agenda.is_empty()).then_some(run.record.updated_at);
    let postponed_to = run.record.timeout_postponed_to.filter(|_| has_work_in_progress(run));
    let timeout =
        run.plan.timeout.map(|limit| (timed_from(run) + limit).max(postponed_to.unwrap_or(Moment::MIN)));
    let delivery = (!run.record.outbox.is_empty()).then_some(run.record.updated_at);
    delivery.or(next_turn.into_iter().chain(timeout).min().filter(|_| run.status() == RunStatus::Running))
}

fn timed_from(run: &Run) -> Moment {
    run.record.resumed_at.unwrap_or(run.origin.created_at)
}

impl Turn<'_> {
    /// Only the record and the clock say what is due. If nothing is, saving files the timer again.
    pub(super) fn on_timer(&mut self, seq: Seq) -> Result<(), Unreadable> {
        if seq == 0 {
            return self.on_run_timer();
        }
        self.run.load_tasks(seq..=seq, self.archive)?;
        if self.run.task(seq).is_none() {
            return Ok(());
        }
        let now = self.now;
        self.edit(seq, |task| {
            task.filed.is_in_doubt = true;
            // A lease or a response timeout that began before the clock went back runs from now.
            if matches!(task.phase, Phase::Claimed(_)) {
                task.updated_at = task.updated_at.min(now);
            }
        });
        self.meet_deadline(seq)
    }

    pub fn meet_deadline(&mut self, seq: Seq) -> Result<(), Unreadable> {
        let (task, node) = (self.task(seq), self.node_of(seq));
        let deadline = find_earliest_deadline(task, &node, self.run.status(), |start, limit| {
            if excludes_outages(task, &node) {
                self.outages.compute_expiry(start, limit, self.now)
            } else {
                start + limit
            }
        });
        let Some((at, deadline)) = deadline else { return Ok(()) };
        if at > self.now {
            if task_deadline(task, &node, self.run.status()).is_some_and(|(filed_at, _)| filed_at <= self.now)
            {
                self.edit(seq, |task| task.timeouts_postponed_to = Some(at));
            }
            return Ok(());
        }
        let policy = node.task_def.policy;
        let overdue = self.now.since(at);
        let explain = |what, setting, limit| timeout_reason(what, setting, limit, overdue, policy.name());
        let reason = match deadline {
            // A retry that is still held back has yet to look for its events.
            Deadline::Wake if task.phase != Phase::Resting => return self.begin_now(seq),
            Deadline::Begin => return self.begin_now(seq),
            // An event may have come in time, and not have reached it yet.
            Deadline::Wake if task.watches.is_some() => {
                self.look(seq);
                return Ok(());
            }
            Deadline::Wake => {
                self.end_wait(seq, EndedBy::Timer);
                self.complete(seq);
                return Ok(());
            }
            Deadline::Lease(lane) => {
                self.enqueue(seq, lane);
                return Ok(());
            }
            Deadline::Total(limit) => explain("Task", "Total timeout", limit),
            Deadline::Attempt(limit) => explain("Task", "Timeout", limit),
            Deadline::Poll(limit) => explain("Task poll", "Poll timeout", limit),
            Deadline::Response(limit) => format!(
                "responseTimeout: {} exceeded for the taskId: {} with Task Definition: {}",
                limit.as_secs(),
                self.run.task_id(seq),
                node.name
            ),
        };
        self.finish(seq, TaskStatus::TimedOut, Some(&reason));
        if policy == TimeoutPolicy::EndRun && !matches!(deadline, Deadline::Response(_)) {
            self.end(RunStatus::TimedOut, Some(reason), None)?;
        }
        Ok(())
    }

    pub(super) fn begin_now(&mut self, seq: Seq) -> Result<(), Unreadable> {
        self.attempt(seq, |node, turn| turn.begin(node, seq)).map(drop)
    }

    fn on_run_timer(&mut self) -> Result<(), Unreadable> {
        self.run.record.filed_timer = None;
        self.touch();
        let Some(limit) = self.plan.timeout.filter(|_| self.run.status() == RunStatus::Running) else {
            return Ok(());
        };
        let start = timed_from(self.run);
        if self.now < start + limit {
            return Ok(());
        }
        let expiry = self.outages.compute_expiry(start, limit, self.now);
        if self.now < expiry && has_work_in_progress(self.run) {
            self.run.record.timeout_postponed_to = Some(expiry);
            return Ok(());
        }
        let overdue = self.now.since(start + limit);
        let reason = timeout_reason("Workflow", "Timeout", limit, overdue, TimeoutPolicy::EndRun.name());
        self.end(RunStatus::TimedOut, Some(reason), None)
    }

    pub fn end_wait(&mut self, seq: Seq, by: EndedBy) {
        // One that is still held back has no record yet.
        if self.node_of(seq).is_wait() {
            self.edit(seq, |task| task.wait.get_or_insert_default().ended_by = Some(by));
        }
    }
}

fn timeout_reason(what: &str, setting: &str, limit: Duration, overdue: Duration, policy: &str) -> String {
    format!(
        "{what} timed out after {} seconds. {setting} configured as {} seconds. Timeout policy configured to {policy}",
        (limit + overdue).as_secs(),
        limit.as_secs()
    )
}
