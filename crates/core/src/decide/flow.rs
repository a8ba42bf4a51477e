//! From one task to the next: creating tasks, retrying them, and noticing that the run is done.

use std::sync::Arc;
use std::time::Duration;

use super::{Context, Halt, Turn};
use crate::definition::NodeId;
use crate::expression::{Blank, Unresolved};
use crate::json;
use crate::run::{Admission, Held, Payload, Phase, Retry, Stand, Todo, Unsaved, branch_id, owner};
use crate::tasks::{self, Nature};
use crate::{
    Error, Json, Lane, Node, Origin, Plan, Run, RunId, RunStatus, Seq, Start, Task, TaskId, TaskStatus,
    Unreadable, Wait, limits,
};

/// After this many steps or bytes a run lets others have the writer, and goes on in its next turn.
const STEPS_PER_TURN: usize = 512;
const BYTES_PER_TURN: usize = 16 << 20;

impl Run {
    pub fn start(id: RunId, plan: Arc<Plan>, start: Start, context: &mut Context<'_>) -> Result<Self, Error> {
        let input = plan.input_template.overlay(&start.input);
        let input =
            input.map_err(|limit| Error::TooLarge(format!("input: with the inputTemplate, it {limit}")))?;
        let zone = start.zone.as_ref().unwrap_or(&context.workspace.settings.zone).name();
        let mut origin = Origin {
            created_at: context.now,
            zone: (zone != "UTC").then(|| zone.to_owned()),
            ..start.origin
        };
        origin.awaited.take_if(|_| origin.parent.is_none() && !plan.has_sub_workflows());
        let unsaved = Unsaved { is_new: true, ..Unsaved::default() };
        let (record, payloads, tasks, dropped) = Default::default();
        let mut run = Self { id, plan, origin, record, payloads, tasks, unsaved, dropped };
        run.set_payload(Payload::Input, input);
        run.turn(context, |turn| {
            turn.begin_run()?;
            turn.advance().map_err(Error::from)
        })?;
        Ok(run)
    }
}

impl Turn<'_> {
    pub(super) fn begin_run(&mut self) -> Result<(), Error> {
        self.run.set_payload(Payload::Variables, self.plan.variables.clone());
        self.resolve_cancel_on()?;
        if let Some(limit) = &self.plan.run_limit {
            let key = match self.resolve(&limit.key, 0) {
                Ok((key, _)) => as_name(&json::to_text(&key.value()["key"])),
                Err(Unresolved::TooLarge(_) | Unresolved::Rejected(_)) => String::new(),
                Err(Unresolved::Unreadable(unreadable)) => return Err(unreadable.into()),
            };
            self.run.record.admission = Some(Admission { key, is_granted: false });
        }
        self.run.unsaved.has_begun = true;
        self.enter(Some(0));
        self.touch();
        Ok(())
    }

    /// Takes steps until the run has to wait for something, or its turn is up.
    pub(super) fn advance(&mut self) -> Result<(), Unreadable> {
        let most_weight = self.run.weight() + BYTES_PER_TURN;
        let mut steps = 0;
        while self.run.status() == RunStatus::Running {
            if self.run.record.agenda.is_empty() {
                self.review()?;
            }
            if steps == STEPS_PER_TURN || self.run.weight() > most_weight {
                break;
            }
            match self.run.record.agenda.pop_front() {
                Some(Todo::Enter(node)) => self.arrive_at(node)?,
                Some(Todo::Conclude(seq)) => self.conclude(seq)?,
                Some(Todo::Branch(fork, index)) => self.branch(fork, index)?,
                None => break,
            }
            self.touch();
            steps += 1;
        }
        self.report()
    }

    /// With no step pending, moves on each loop and join whose tasks have ended, or completes the run.
    fn review(&mut self) -> Result<(), Unreadable> {
        if self.run.open().next().is_none() {
            return match self.run.record.permitted_failure.clone() {
                None => self.end(RunStatus::Completed, None, None),
                Some((_, reason)) => self.end(RunStatus::Failed, Some(reason), None),
            };
        }
        // All are asked before any acts, since one that has just ended still has successors to come.
        let mut ready = Vec::new();
        for (node, slot) in self.run.record.slots.with(Stand::HOLDS).collect::<Vec<_>>() {
            ready.extend(self.plan.node(owner(node)).kind.is_ready(self, node)?.then_some(slot.seq));
        }
        if ready.is_empty() {
            ready.extend(self.find_deadlocked_join());
        }
        for seq in ready {
            self.load(seq)?;
            self.attempt(seq, |node, turn| node.kind.proceed(turn, seq))?;
        }
        Ok(())
    }

    /// The first open join of the definition, if only loops and joins are open. With none of them ready, they are
    /// waiting for one another, and nothing from outside could wake the run.
    fn find_deadlocked_join(&self) -> Option<Seq> {
        let get_kind = |id| &self.plan.node(owner(id)).kind;
        if !self.run.open().all(|(id, slot)| slot.stand.contains(Stand::HOLDS) && get_kind(id).holds()) {
            return None;
        }
        let is_join = |id| get_kind(id).list_joined_nodes(self.plan).is_some();
        self.run.open().find(|(id, _)| is_join(*id)).map(|(_, slot)| slot.seq)
    }

    /// The lowest seq that a task of a loop's current pass can have.
    pub fn pass_start(&mut self, of_loop: Option<NodeId>) -> Result<Seq, Unreadable> {
        let Some(seq) = of_loop.map(|id| self.run.slot(id).seq).filter(|seq| *seq > 0) else { return Ok(1) };
        Ok(self.load(seq)?.looping.as_ref().and_then(|looping| looping.starts.back().copied()).unwrap_or(seq))
    }

    /// Whether a node has a task in the current pass of each loop around it.
    pub fn is_current(&mut self, id: NodeId) -> Result<bool, Unreadable> {
        let seq = self.run.slot(id).seq;
        for outer in self.plan.loops_around(id).take_while(|_| seq > 0) {
            if seq < self.pass_start(Some(outer))? {
                return Ok(false);
            }
        }
        Ok(seq > 0)
    }

    /// The passes that a new task of this loop is in.
    pub(super) fn passes_in(&mut self, of_loop: Option<NodeId>) -> Result<Vec<u32>, Unreadable> {
        let Some(id) = of_loop else { return Ok(Vec::new()) };
        let task = self.load(self.run.slot(id).seq)?;
        Ok([&task.passes[..], &[task.iteration()]].concat())
    }

    fn arrive_at(&mut self, id: NodeId) -> Result<(), Unreadable> {
        let node = self.plan.node(id);
        if !self.is_current(id)? {
            let passes = self.passes_in(node.enclosing_loop)?;
            return self.create(Task { node: id, passes, ..Task::default() }, node.start_delay);
        }
        let (seq, last_seq) = (self.run.slot(id).seq, self.run.record.last_seq);
        if self.run.load_header(seq, self.archive)?.phase == Phase::SkippedAhead {
            self.load(seq)?;
            self.edit(seq, |task| (task.phase, task.ended_after) = (Phase::Resting, Some(last_seq)));
            self.enter(self.plan.after(id));
        }
        Ok(())
    }

    fn branch(&mut self, fork: Seq, index: u32) -> Result<(), Unreadable> {
        let task = self.load(fork)?;
        let (id, passes) = (branch_id(task.node, index), task.passes.clone());
        let Some(source) = tasks::branch_of(task, index) else { return Ok(()) };
        self.run.record.agenda.push_front(Todo::Branch(fork, index + 1));
        match Node::made_up(source, &self.workspace.task_defs) {
            Ok(_) if self.run.slot(id).seq > fork => Ok(()),
            Ok(node) => {
                let delay = node.start_delay;
                self.create(Task { node: id, passes, own_node: Some(node.into()), ..Task::default() }, delay)
            }
            Err(error) => self.end(RunStatus::Failed, Some(error.to_string()), None),
        }
    }

    /// Adds `task`, with its node's input laid over what it has, and begins it after `delay`.
    fn create(&mut self, task: Task, delay: Duration) -> Result<(), Unreadable> {
        let record = &self.run.record;
        if record.tasks_kept >= limits::RUN_TASKS || record.last_seq == TaskId::MAX_SEQ {
            let reason = format!(
                "The run has reached the limit of {} tasks; set `keepLastN` on its loop",
                limits::RUN_TASKS
            );
            return self.end(RunStatus::Failed, Some(reason), None);
        }
        // Before the task is added, so that its own reference still means the attempt before it.
        let (node, seq) = (Arc::clone(task.node(self.plan)), record.last_seq + 1);
        let resolved = self.prepare_input(task.node, &node, seq, None);
        let resolved = resolved.and_then(|(input, blanks)| Ok((task.input.overlay(&input)?, blanks)));
        if task.retry.is_none() {
            self.charge(&node);
        }
        self.add(task);
        self.attempt(seq, |node, turn| {
            let (input, blanks) = resolved?;
            turn.edit(seq, |task| {
                (task.input, task.start_delay_s) =
                    (input, Some(delay.as_secs()).filter(|seconds| *seconds > 0));
                task.blanks = blanks.or(task.blanks.take());
            });
            turn.input_with_secrets(seq)?;
            turn.begin_after(node, seq, delay)
        })
        .map(drop)
    }

    pub(super) fn add(&mut self, mut task: Task) -> Seq {
        let record = &mut self.run.record;
        (record.last_seq, record.tasks_kept) = (record.last_seq + 1, record.tasks_kept + 1);
        (task.seq, task.scheduled_at) = (record.last_seq, self.now);
        self.run.tasks.insert(task.seq, Held::new(task.into(), true));
        self.run.record.last_seq
    }

    pub(super) fn charge(&mut self, node: &Node) {
        let credits = if self.plan.is_errand { 0 } else { node.nature.credits() };
        self.run.record.credits += credits;
        self.run.unsaved.credits += credits;
    }

    pub(super) fn begin_after(&mut self, node: &Node, seq: Seq, delay: Duration) -> Result<(), Halt> {
        match (self.run.is_held_back(), delay.is_zero()) {
            (true, _) => self.enqueue(seq, Lane::Admissions),
            (false, false) => self.delay(seq, delay),
            (false, true) => self.begin(node, seq)?,
        }
        Ok(())
    }

    pub fn begin(&mut self, node: &Node, seq: Seq) -> Result<(), Halt> {
        let status = if node.nature.is_delayable() { TaskStatus::Scheduled } else { TaskStatus::InProgress };
        self.set_phase(seq, status, Phase::Resting);
        node.kind.begin(self, seq)
    }

    pub(super) fn delay(&mut self, seq: Seq, delay: Duration) {
        self.edit(seq, |task| task.callback_after_s = Some(delay.as_secs()));
        self.set_phase(seq, TaskStatus::Scheduled, Phase::Delayed(self.now + delay));
    }

    /// What the task `seq` gets, from `given` or else from its node's `inputParameters`.
    pub(super) fn prepare_input(
        &mut self,
        id: NodeId,
        node: &Node,
        seq: Seq,
        given: Option<Json>,
    ) -> Result<(Json, Option<Vec<Blank>>), Halt> {
        let (input, blanks) = match given {
            Some(input) => (input, Vec::new()),
            // A DYNAMIC task's own node has its first input as data, and the plan's has the expressions.
            None if owner(id) == id && !std::ptr::eq(node, &**self.plan.node(id)) => {
                let (input, blanks) = self.resolve_input(self.plan.node(id), seq)?;
                (node.task_def.with_defaults(input)?, blanks)
            }
            None => self.resolve_input(node, seq)?,
        };
        Ok((node.kind.prepare(self, seq, input)?, Some(blanks).filter(|blanks| !blanks.is_empty())))
    }

    /// A node's `inputParameters` as they resolve now, for the task `seq`, and where the secrets in them go.
    pub fn resolve_input(&mut self, node: &Node, seq: Seq) -> Result<(Json, Vec<Blank>), Halt> {
        let (input, blanks) = self.resolve(&node.input, seq)?;
        if !blanks.is_empty() && !node.kind.takes_secrets() && node.nature != Nature::Waiting {
            let task_type = &node.declared_type;
            return Err(Halt::terminal(format!(
                "A {task_type} task would have to store a secret; name it in the task that uses it"
            )));
        }
        Ok((node.task_def.with_defaults(input)?, blanks))
    }

    fn conclude(&mut self, seq: Seq) -> Result<(), Unreadable> {
        let task = self.load(seq)?;
        let (status, retry_count, first_scheduled_at) =
            (task.status, task.retry_count(), task.first_scheduled_at());
        let node = self.node_of(seq);
        let may_retry = matches!(status, TaskStatus::Failed | TaskStatus::TimedOut)
            && node.nature != Nature::Control
            && retry_count < node.task_def.retries;
        let is_out_of_time = node.task_def.total_timeout.is_some_and(|total| {
            self.now >= self.outages.compute_expiry(first_scheduled_at, total, self.now)
        });
        let run_status = match status {
            TaskStatus::TimedOut => RunStatus::TimedOut,
            TaskStatus::Canceled => RunStatus::Terminated,
            _ => RunStatus::Failed,
        };
        match (status.is_success(), may_retry) {
            (true, _) => {}
            (_, true) if !is_out_of_time => return self.retry(seq, false),
            (_, false) if node.optional => {
                self.edit(seq, |task| task.status = TaskStatus::CompletedWithErrors)
            }
            (_, false) if node.permissive => {
                let reason = self.failure_reason(seq, RunStatus::Failed);
                self.run.record.permitted_failure.get_or_insert((seq, reason));
            }
            _ => return self.end(run_status, Some(self.failure_reason(seq, run_status)), None),
        }
        if status == TaskStatus::Skipped {
            self.enter(self.plan.after(self.task(seq).node))
        } else {
            node.kind.go_on(self, seq)
        }
        Ok(())
    }

    /// An operator's retry has no delay, and a fresh total timeout.
    pub(super) fn retry(&mut self, seq: Seq, is_by_operator: bool) -> Result<(), Unreadable> {
        self.load(seq)?;
        self.edit(seq, |task| task.is_retried = true);
        let failed = self.task(seq);
        let node = self.node_of(seq);
        let delay = node.task_def.delay_after(failed.retry_count(), self.run.id.task(seq).dice());
        let delay = delay.max(node.kind.get_min_retry_delay(self, seq));
        let mut request = failed.get_request_identity();
        request.earlier_polls = failed.count_all_polls();
        let retry = Retry {
            count: failed.retry_count() + 1,
            previous: seq,
            first_scheduled_at: if is_by_operator { self.now } else { failed.first_scheduled_at() },
            first_started_at: failed.first_started_at(),
            request: node.kind.retries_same_request().then_some(request),
        };
        let next = Task {
            node: failed.node,
            passes: failed.passes.clone(),
            input: failed.input.clone(),
            own_node: failed.own_node.clone(),
            blanks: failed.own_node.as_ref().and(failed.blanks.clone()),
            retry: Some(retry),
            // The moment is recorded once.
            wait: failed
                .wait
                .filter(|wait| wait.wake_at.is_some())
                .map(|wait| Wait { ended_by: None, ..wait }),
            ..Task::default()
        };
        self.create(next, if is_by_operator { Duration::ZERO } else { delay })
    }

    pub(super) fn failure_reason(&self, seq: Seq, run_status: RunStatus) -> String {
        let reason = self.task(seq).reason.as_deref().unwrap_or_default();
        format!(
            "Task {} failed with status: {} and reason: '{reason}'",
            self.run.task_id(seq),
            run_status.name()
        )
    }
}

/// Any text as a part of a gate's name, which stays different for different texts.
fn as_name(text: &str) -> String {
    let is_usable = text.len() <= limits::NAME_BYTES && !text.contains(char::is_control);
    if is_usable { text.to_owned() } else { blake3::hash(text.as_bytes()).to_string() }
}
