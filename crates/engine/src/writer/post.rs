//! Delivers the messages in runs' outboxes, in the transaction that wrote them wherever it can.
//!
//! What cannot be delivered now, because another node holds its run or the transaction is full, stays in the
//! outbox, whose run is then due at once.

use std::collections::HashSet;

use fermata_core::json::{Value, json};
use fermata_core::limits::PAYLOAD_BYTES;
use fermata_core::{Error, Event, Input, Json, Message, Purpose, Run, RunId, RunKey};

use super::batch::Batch;
use super::failures::Attempted;
use crate::{EngineError, Result};

/// Runs can keep each other busy for ever, as a workflow that starts itself does.
const MOST_MESSAGES: usize = 1024;

/// `None` if the message has to wait for another transaction. The inner error is why it had no effect.
type Delivered = Result<Option<std::result::Result<(), String>>>;

impl Batch<'_> {
    pub fn deliver_messages(&mut self) -> Result<()> {
        let (mut left, mut stuck) = (MOST_MESSAGES, HashSet::new());
        while left > 0 {
            let has_mail = |run: &&Run| run.outbox().next().is_some() && !stuck.contains(&run.id.key);
            let mut senders: Vec<RunKey> = self.runs().filter(has_mail).map(|run| run.id.key).collect();
            if senders.is_empty() {
                break;
            }
            let matched = self.match_events(&senders, &mut stuck)?;
            senders.retain(|sender| !stuck.contains(sender));
            left = left.saturating_sub(matched);
            // One round trip holds the receivers of the whole wave.
            let messages = senders
                .iter()
                .filter_map(|key| self.run(*key))
                .flat_map(|run| run.outbox().map(move |it| (run, it)));
            let wanted: Vec<_> = messages
                .take(left)
                .filter_map(|(run, it)| receiver(run, it))
                .filter(|key| !self.runs.contains_key(key))
                .collect();
            let busy = self.try_hold(wanted.clone())?;
            let gone: HashSet<_> = wanted
                .into_iter()
                .filter(|key| !self.runs.contains_key(key) && !busy.contains(key))
                .collect();

            let mut has_delivered = matched > 0 && !self.is_full();
            for sender in senders {
                while let Some((message, to)) = self.run(sender).filter(|_| left > 0).and_then(first_message)
                {
                    let is_in_reach = to.is_none_or(|to| self.runs.contains_key(&to) || gone.contains(&to));
                    if !is_in_reach && to.is_none_or(|to| !busy.contains(&to)) {
                        break;
                    }
                    if !is_in_reach
                        || (self.is_full() && left < MOST_MESSAGES)
                        || !self.deliver(sender, message)?
                    {
                        stuck.insert(sender);
                        break;
                    }
                    self.pop_message(sender);
                    (left, has_delivered) = (left - 1, true);
                }
            }
            if !has_delivered {
                break;
            }
        }
        Ok(())
    }

    /// False if it has to wait for another transaction.
    fn deliver(&mut self, sender: RunKey, message: Message) -> Result<bool> {
        let (step, message) = match message {
            Message::Look(_) | Message::Announce { .. } => return Ok(false),
            Message::Fire { schedule, generation, at } => {
                return self.fire(sender, &schedule, &generation, at);
            }
            Message::Fail(step, cause) => {
                return self.record_attempt(sender, Attempted::Step(step), Err(cause)).map(|()| true);
            }
            Message::Attempt(step, message) => (Some(step), *message),
            Message::Report { is_reopened } => {
                let family = self.run(sender).and_then(|run| Some((run.id, run.origin.parent?.run)));
                let Some((child, parent)) = family else { return Ok(true) };
                (None, Message::ReportOf { child, parent, is_reopened })
            }
            message => (None, message),
        };
        let delivered = match &message {
            Message::Start(request, purpose) => self.deliver_start(sender, request, purpose.clone())?,
            Message::Order(receiver, order) => {
                Some(self.pass_on(sender, *receiver, Input::Order(order.clone()))?)
            }
            Message::ReportOf { child, is_reopened, .. } => {
                self.deliver_report(sender, *child, *is_reopened)?
            }
            Message::Publish(event) => self.deliver_event(sender, event)?,
            other => unreachable!("{other:?} was handled above, and is never inside an `Attempt`"),
        };
        let Some(result) = delivered else { return Ok(false) };
        let attempted = step.map_or(Attempted::Message(message), Attempted::Step);
        self.record_attempt(sender, attempted, result).map(|()| true)
    }

    fn deliver_report(&mut self, sender: RunKey, child: RunId, is_reopened: bool) -> Delivered {
        if !self.try_hold(vec![child.key])?.is_empty() {
            return Ok(None);
        }
        let news = self.with_run(child.key, |run, context| {
            Ok(if run.id == child { run.news(is_reopened, context.archive)? } else { None })
        })?;
        Ok(Some(match news {
            Ok(Some(news)) => self.pass_on(sender, news.to.run, Input::News(news))?,
            Ok(None) | Err(EngineError::Core(Error::NotFound(_))) => Ok(()),
            Err(error) => Err(error.to_string()),
        }))
    }

    fn deliver_event(&mut self, sender: RunKey, event: &Json) -> Delivered {
        let published = match Event::from_value(event.value().clone()) {
            Ok(event) => self.publish(event)?,
            Err(error) => Some(Err(error.into())),
        };
        if let Some(Ok(errand)) = &published {
            self.stirred.entry(sender).or_default().push(errand.run.key);
        }
        Ok(published.map(|result| result.map(drop).map_err(|error| error.to_string())))
    }

    fn deliver_start(&mut self, sender: RunKey, request: &Json, purpose: Purpose) -> Delivered {
        let describe = self.caches.host.describe;
        let launch = self.with_run(sender, |run, context| {
            if !run.still_wants(&purpose, context.archive)? {
                return Ok(None);
            }
            let mut launch = run.launch(request, &purpose)?;
            if let Purpose::Failure = purpose {
                let max_bytes = PAYLOAD_BYTES.saturating_sub(launch.start.input.size());
                let description = run.copy_within(max_bytes, context.archive)?.as_ref().map(describe);
                launch.start.input = add_failed_run(launch.start.input, run, description);
            }
            Ok(Some(launch))
        })?;
        let started = match launch {
            Ok(None) => return Ok(Some(Ok(()))),
            Ok(Some(launch)) => self.launch_request(launch)?,
            Err(refusal) => Some(Err(refusal)),
        };
        let started = match (started, &purpose) {
            (None, _) => return Ok(None),
            (Some(Ok(done)), Purpose::SubWorkflow(_)) if done.is_repeat => Err(format!(
                "Workflow {} already has that idempotency key, and cannot be this task's sub-workflow",
                done.run
            )),
            (Some(started), _) => started.map(|done| done.run).map_err(|refusal| refusal.to_string()),
        };
        if let Purpose::Handler(_) = purpose {
            return Ok(Some(started.map(|run| self.stirred.entry(sender).or_default().push(run.key))));
        }
        // For every other purpose the sender itself records a refusal.
        self.tell(sender, Input::Started(purpose, started)).map(|()| Some(Ok(())))
    }

    /// Applies `input` to `receiver`. The inner error is why it had no effect.
    fn pass_on(
        &mut self,
        sender: RunKey,
        receiver: RunId,
        input: Input,
    ) -> Result<std::result::Result<(), String>> {
        self.stirred.entry(sender).or_default().push(receiver.key);
        self.end_waits_due_before_event(sender, receiver)?;
        Ok(match self.apply(receiver, input)? {
            Ok(done) if done.task.is_some() => Ok(self.tell(sender, Input::Woke(1))?),
            Ok(_) => Ok(()),
            // A parent or a child that has been removed needs no message.
            Err(EngineError::Core(Error::NotFound(_)))
                if !self.run(sender).is_some_and(Run::acts_for_handlers) =>
            {
                Ok(())
            }
            Err(error) => Err(error.to_string()),
        })
    }

    /// Timers wait for a broker's backlog at start-up, and a message that came after a deadline must not win for that.
    fn end_waits_due_before_event(&mut self, sender: RunKey, receiver: RunId) -> Result<()> {
        let Some(event_time) = self.run(sender).and_then(Run::get_event_time) else { return Ok(()) };
        let cutoff = event_time.min(self.catch_up_time.unwrap_or(self.now));
        let receiving_run = self.run(receiver.key).filter(|run| run.id == receiver);
        for seq in receiving_run.map(|run| run.list_waits_due_before(cutoff)).unwrap_or_default() {
            self.tell(receiver.key, Input::Timer(seq))?;
        }
        Ok(())
    }

    pub fn tell(&mut self, key: RunKey, input: Input) -> Result<()> {
        self.with_run(key, |run, context| run.apply(input, context)).map(drop)
    }
}

fn receiver(sender: &Run, message: &Message) -> Option<RunKey> {
    match message {
        Message::Report { .. } => sender.origin.parent.map(|task| task.run.key),
        _ => message.receiver().map(|run| run.key),
    }
}

/// Unless it is about events, which are matched a whole wave at a time.
fn first_message(run: &Run) -> Option<(Message, Option<RunKey>)> {
    let first = run.outbox().next().filter(|it| !matches!(it, Message::Look(_) | Message::Announce { .. }));
    first.map(|message| (message.clone(), receiver(run, message)))
}

/// Adds `run` to `input` as `failedWorkflow`: its `description` if that fits, else that without tasks, else a summary.
fn add_failed_run(input: Json, run: &Run, description: Option<Value>) -> Json {
    let add = |value: &Value| input.with_member("failedWorkflow", &Json::unlimited(value)).ok();
    let described = description.and_then(|mut description| {
        add(&description).or_else(|| {
            description["tasks"] = json!([]);
            add(&description)
        })
    });
    let summary = json!({
        "workflowId": run.id,
        "workflowName": run.plan.name,
        "workflowVersion": run.plan.version,
        "status": run.status(),
        "tasks": [],
    });
    described.or_else(|| add(&summary)).unwrap_or_else(|| input.clone())
}
