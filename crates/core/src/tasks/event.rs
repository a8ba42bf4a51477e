//! EVENT: publishes one event, which is also its output.

use std::time::Duration;

use fermata_time::excerpt;

use super::TaskType;
use crate::decide::{Halt, Turn};
use crate::definition::Draft;
use crate::event::read_key;
use crate::expression::{Template, has_expression};
use crate::json::{self, json};
use crate::run::Phase;
use crate::{Action, Fields, Json, Lane, Message, Publication, Seq, Task, TaskStatus};

/// How long a task rests before it tries a broker again, which it does until one of its timeouts.
const OUTAGE_REST: Duration = Duration::from_secs(1);

const OUTAGE_REASON: &str =
    "The broker cannot store the event for now, so it is retried; the server's log has the cause";

#[derive(Debug)]
struct Event {
    /// Resolves to `{sink, asyncComplete}`.
    settings: Template,
    async_complete: bool,
    is_sink_dynamic: bool,
}

task_type!("EVENT", Instant, compile);

fn compile(draft: &mut Draft<'_, '_>) -> Box<dyn TaskType> {
    let (sink, async_complete) = (draft.required_text("sink"), draft.async_complete);
    if !["conductor", "nats:", "${"].iter().any(|start| sink.starts_with(start)) {
        draft.warn("sink", no_broker(&sink));
    }
    Box::new(Event {
        settings: draft.template(json!({ "sink": sink, "asyncComplete": async_complete })),
        async_complete,
        is_sink_dynamic: has_expression(&sink),
    })
}

fn no_broker(sink: &str) -> String {
    format!(
        "Fermata has no broker for the sink `{}`, so the task fails; use `conductor`, `conductor:<name>` or `nats:<subject>`",
        excerpt(sink)
    )
}

impl TaskType for Event {
    fn prepare(&self, turn: &mut Turn<'_>, seq: Seq, input: Json) -> Result<Json, Halt> {
        Ok(input.overlay(&turn.resolve(&self.settings, seq)?.0)?)
    }

    fn begin(&self, turn: &mut Turn<'_>, seq: Seq) -> Result<(), Halt> {
        let (run, input) = (&*turn.run, &turn.task(seq).input);
        let sink = json::to_text(&input.value()["sink"]);
        let name = match sink.split_once(':') {
            None if sink == "conductor" => {
                format!("conductor:{}:{}", run.plan.name, turn.node_of(seq).reference)
            }
            Some(("conductor", name)) => format!("conductor:{}:{name}", run.plan.name),
            Some(("nats", _)) => sink.to_string(),
            _ => return Err(Halt::failed(no_broker(&sink))),
        };
        let stamps = json!({
            "workflowInstanceId": run.id, "workflowType": run.plan.name, "workflowVersion": run.plan.version,
            "correlationId": run.origin.correlation_id, "taskToDomain": run.origin.task_to_domain.clone().unwrap_or_default(),
            "event_produced": name,
        });
        let output = input.overlay(&Json::unlimited(&stamps))?;
        let event = json!({ "name": name, "key": input.value()["key"], "id": run.request_id(turn.task(seq)), "payload": output });
        let event = crate::Event::from_value(event).map_err(Halt::terminal)?;
        turn.set_output(seq, output);
        if turn.run.origin.test_domain.is_some() {
            return self.on_published(turn, seq, true);
        }
        if !name.starts_with("conductor:") {
            turn.enqueue(seq, Lane::Calls);
            return Ok(());
        }
        turn.send(Message::Publish(Json::unlimited(&event)));
        self.on_published(turn, seq, true)
    }

    fn action(&self, turn: &mut Turn<'_>, task: &Task) -> Result<Option<Action>, Halt> {
        let sink = json::to_text(&task.input.value()["sink"]).into_owned();
        let id = turn.run.request_id(task);
        let key = Fields::read(&mut json!({ "key": task.input.value()["key"] }), |it| Some(read_key(it)));
        let key = key.map_err(Halt::terminal)?;
        Ok(Some(Action::Publish(Publication {
            sink,
            is_sink_dynamic: self.is_sink_dynamic,
            id,
            key,
            payload: task.output.clone(),
        })))
    }

    /// An asynchronous task fails after its event was delivered, so a retry that was deduplicated would never end.
    fn retries_same_request(&self) -> bool {
        !self.async_complete
    }

    fn on_published(&self, turn: &mut Turn<'_>, seq: Seq, is_stored: bool) -> Result<(), Halt> {
        match (is_stored, self.async_complete) {
            (false, _) => {
                turn.edit(seq, |task| task.reason = Some(OUTAGE_REASON.to_owned()));
                turn.set_phase(seq, TaskStatus::InProgress, Phase::Delayed(turn.now + OUTAGE_REST));
            }
            (true, true) => turn.rest(seq),
            (true, false) => turn.complete(seq),
        }
        Ok(())
    }
}
