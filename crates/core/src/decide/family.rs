//! Dealings with other runs: starting them, hearing from sub-workflows, and taking orders.

use super::{Turn, Update};
use crate::json::{Value, json};
use crate::run::{Child, Flags, Payload, Stand, Standing};
use crate::{
    Archive, Error, Json, Message, News, Order, Purpose, Run, RunId, RunStatus, Seq, TaskStatus, Unreadable,
};

impl Run {
    /// What to tell its parent.
    pub fn news(&mut self, is_reopened: bool, archive: &mut dyn Archive) -> Result<Option<News>, Unreadable> {
        let (Some(to), Some((status, standing))) = (self.origin.parent, self.record.reported) else {
            return Ok(None);
        };
        let output =
            if status.is_terminal() { self.load_payload(Payload::Output, archive)? } else { Json::default() };
        let (name, version, reason) = (&self.plan.name, self.plan.version, self.reason().unwrap_or_default());
        let failure = format!("Sub workflow {name}.{version}/{} failure reason: {reason}", self.id);
        let masked_fields = self.list_masked_fields();
        Ok(Some(News { to, from: self.id, status, standing, is_reopened, output, failure, masked_fields }))
    }

    /// What its open sub-workflow with this `key` would report on being terminated, if it were not damaged.
    pub fn build_news_of_removed_child(
        &mut self,
        key: crate::RunKey,
        archive: &mut dyn Archive,
    ) -> Result<Option<News>, Unreadable> {
        self.load_open_tasks(archive)?;
        let mut open_tasks = self.tasks().filter(|task| !task.status.is_terminal());
        let found =
            open_tasks.find_map(|task| Some((task.seq, task.child_id().filter(|child| child.key == key)?)));
        Ok(found.map(|(seq, from)| News {
            to: self.task_id(seq),
            from,
            status: RunStatus::Terminated,
            standing: Standing { stand: Stand::empty(), wake_at: None },
            is_reopened: false,
            output: Json::default(),
            masked_fields: Vec::new(),
            failure: format!("Sub workflow {from} was damaged, and has been removed"),
        }))
    }

    /// Whether the run still wants what it once asked to have started.
    pub fn still_wants(&mut self, purpose: &Purpose, archive: &mut dyn Archive) -> Result<bool, Unreadable> {
        let (Purpose::SubWorkflow(seq) | Purpose::StartWorkflow(seq)) = *purpose else { return Ok(true) };
        self.load_tasks(seq..=seq, archive)?;
        Ok(self.task(seq).is_some_and(|task| !task.status.is_terminal() && task.child.is_none()))
    }
}

impl Turn<'_> {
    pub fn send(&mut self, message: Message) {
        self.run.record.outbox.push_back(message);
        self.touch();
    }

    /// Terminates the sub-workflow of a task that is about to end or go, unless that has ended by itself.
    pub(super) fn abandon_child(&mut self, seq: Seq, reason: &str) {
        let task = self.task(seq);
        if let Some(child) = task.child.filter(|child| !task.status.is_terminal() && !child.has_ended) {
            let reason = format!("Parent workflow has been terminated with reason: {reason}");
            self.send(Message::Order(child.id, Order::Terminate(Some(reason))));
        }
    }

    /// Has the parent told, if there is anything new to tell.
    pub(super) fn report(&mut self) -> Result<(), Unreadable> {
        if self.run.origin.parent.is_none() {
            return Ok(());
        }
        let mut standing = self.run.standing();
        if let Some(awaited) = self.run.origin.awaited.clone() {
            standing.stand.set(Stand::REACHED, self.run.has_reached(&awaited, self.archive)?);
        }
        let latest = Some((self.run.status(), standing));
        if std::mem::replace(&mut self.run.record.reported, latest) != latest {
            self.touch();
            if !self.run.outbox().any(|message| matches!(message, Message::Report { .. })) {
                self.send(Message::Report { is_reopened: false });
            }
        }
        Ok(())
    }

    pub(super) fn on_started(
        &mut self,
        purpose: &Purpose,
        result: Result<RunId, String>,
    ) -> Result<(), Unreadable> {
        let with = |key: &str, id: RunId| Json::unlimited(&json!({ key: id }));
        match (purpose, result) {
            (&Purpose::SubWorkflow(seq), Ok(id)) => {
                let standing = Standing { stand: Stand::BUSY | Stand::UNSETTLED, wake_at: None };
                self.edit(seq, |task| {
                    (task.child, task.output) =
                        (Some(Child { id, standing, has_ended: false }), with("subWorkflowId", id))
                });
                self.rest(seq);
            }
            (&Purpose::StartWorkflow(seq), Ok(id)) => {
                self.rest(seq);
                self.set_output(seq, with("workflowId", id));
                self.complete(seq);
            }
            (&(Purpose::SubWorkflow(seq) | Purpose::StartWorkflow(seq)), Err(cause)) => {
                self.finish(seq, TaskStatus::Failed, Some(&cause))
            }
            (Purpose::Failure, Ok(id)) => {
                let output = self.run.load_payload(Payload::Output, self.archive)?;
                self.run.set_payload(
                    Payload::Output,
                    output.overlay(&with("conductor.failure_workflow", id)).unwrap_or(output),
                );
                self.touch();
            }
            (Purpose::Failure, Err(cause)) => {
                let reason = self.run.record.reason.get_or_insert_default();
                reason.extend([". Its failure workflow did not start: ", &cause]);
                self.touch();
            }
            (Purpose::Handler(_), _) => {}
        }
        Ok(())
    }

    pub(super) fn on_news(&mut self, news: News) -> Result<(), Unreadable> {
        let seq = news.to.seq;
        self.run.load_tasks(seq..=seq, self.archive)?;
        let Some(task) = self.run.task(seq).filter(|task| task.child_id() == Some(news.from)) else {
            return Ok(());
        };
        if task.status.is_terminal() {
            let is_latest = self.run.slot(task.node).seq == seq;
            if !(news.is_reopened && is_latest && !self.node_of(seq).optional && self.reopen_above(seq)?) {
                return Ok(());
            }
        }
        self.edit(seq, |task| {
            task.child =
                Some(Child { id: news.from, standing: news.standing, has_ended: news.status.is_terminal() })
        });
        self.run.inherit_masked_fields(&news.masked_fields);
        if news.standing.stand.contains(Stand::REACHED) {
            self.run.record.flags.insert(Flags::REACHED_BELOW);
        }
        let status = match news.status {
            RunStatus::Running | RunStatus::Paused => return Ok(()),
            RunStatus::Completed => TaskStatus::Completed,
            RunStatus::Failed => TaskStatus::Failed,
            RunStatus::TimedOut => TaskStatus::TimedOut,
            RunStatus::Terminated => TaskStatus::Canceled,
        };
        let finish = |_: &_, turn: &mut Self| {
            // The child's own `subWorkflowId`, from a sub-workflow of its own, must not take the place of ours.
            let own = Json::unlimited(&json!({ "subWorkflowId": news.from }));
            turn.set_output(seq, news.output.overlay(&own)?);
            turn.finish(seq, status, (!status.is_success()).then_some(news.failure.as_str()));
            Ok(())
        };
        self.attempt(seq, finish).map(drop)
    }

    /// Gives the wait that the order ended, if it ended one.
    pub(super) fn obey(&mut self, order: Order) -> Result<Option<Seq>, Error> {
        match order {
            Order::Terminate(_) if self.run.status().is_terminal() => Ok(None),
            Order::Terminate(reason) => self.terminate(reason, false).map(|()| None),
            Order::Finish { target, status, output, reason, task_id } => {
                task_id.map_or(Ok(()), |id| self.run.check_task_id(id))?;
                self.finish_by_order(&target, Update { status, output, reason, ..Update::default() })
            }
            Order::SetVariables { variables, appends_lists } => {
                let current = self.run.load_payload(Payload::Variables, self.archive)?;
                let mut change = variables.object().clone();
                for (name, value) in change.iter_mut().filter(|_| appends_lists) {
                    if let (Value::Array(earlier), Value::Array(more)) = (&current.value()[name], value) {
                        more.splice(0..0, earlier.iter().cloned());
                    }
                }
                self.update(&Json::unlimited(&change), None)
            }
        }
    }
}
