//! The actions of handlers: how one is validated on save, and which message it becomes for an event.

use fermata_time::excerpt;

use super::expanded;
use crate::expression::{Syntax, Template, has_expression};
use crate::json::{self, Map, Value, json};
use crate::{Fields, Json, Launch, Location, Message, Order, Purpose, RunId, Target, TaskId, TaskStatus};

const KINDS: [&str; 5] =
    ["start_workflow", "complete_task", "fail_task", "terminate_workflow", "update_workflow_variables"];

/// The fields of a start request that are taken literally, so that a payload cannot choose which workflow runs.
const LITERAL_START_FIELDS: [&str; 2] = ["name", "workflowDef"];

const IDEMPOTENCY_KEY: &str = "idempotencyKey";

pub(super) fn check_action(action: &mut Fields<'_>) -> Option<()> {
    action.fill("expandInlineJSON", false).flag("expandInlineJSON");
    let kind = action.require("action", |action, key| action.choice(key, &KINDS.map(|kind| (kind, kind))))?;
    action.require(kind, |action, key| {
        let mut details = action.nested(key)?;
        (kind == "start_workflow").then(|| check_start_request(&mut details))
    })
}

/// Validates the fields that have no expression. The others are validated for each event.
fn check_start_request(request: &mut Fields<'_>) {
    if json::given(request.map, "workflowDef").is_some() {
        request.object("workflowDef");
    } else {
        request.require("name", Fields::name);
    }
    let mut literal_fields = request.map.clone();
    literal_fields.retain(|_, value| !value.as_str().is_some_and(has_expression));
    let location = request.location.clone();
    Launch::read(&mut Fields { map: &mut literal_fields, location, violations: request.violations });
}

/// The message that performs `action` for `event`. The error is the cause of the action's failure.
pub(crate) fn build_action_message(action: &Value, event: &Value) -> Result<Message, String> {
    let kind = action["action"].as_str().unwrap_or_default();
    let written = action[kind].as_object().ok_or_else(|| format!("The action has no object `{kind}`"))?;
    let expanded = (action["expandInlineJSON"] == true).then(|| expanded(&event["payload"]));
    let payload = expanded.as_ref().unwrap_or(&event["payload"]);
    let action = ResolvedAction { written, fields: resolve_fields(written, payload)?, event };
    match kind {
        "start_workflow" => action.build_start(payload),
        "terminate_workflow" => {
            Ok(Message::Order(action.get_run_id()?, Order::Terminate(action.get_text("terminationReason"))))
        }
        "update_workflow_variables" => {
            let appends_lists = action.get("appendArray").and_then(json::to_flag) == Some(true);
            let variables = Json::unlimited(&action.get_object("variables")?);
            Ok(Message::Order(action.get_run_id()?, Order::SetVariables { variables, appends_lists }))
        }
        "fail_task" => action.build_finish(TaskStatus::Failed),
        _ => action.build_finish(TaskStatus::Completed),
    }
}

fn resolve_fields(written: &Map, payload: &Value) -> Result<Json, String> {
    let is_literal = |key: &str| LITERAL_START_FIELDS.iter().any(|it| it.eq_ignore_ascii_case(key));
    let fields = written.iter().filter(|(key, _)| !is_literal(key));
    let fields: Map = fields.map(|(key, value)| (key.clone(), value.clone())).collect();
    // `order-${id}` with no `id` would give unrelated events one key.
    let get_syntax = |keys: &[&str]| match keys {
        [key] if key.eq_ignore_ascii_case(IDEMPOTENCY_KEY) => Syntax::Key,
        _ => Syntax::Plain,
    };
    let template = Template::compile(&fields, &Location::default(), &get_syntax, &mut |_, _, _| {});
    let resolved = template.resolve(&mut { payload });
    resolved.map(|(fields, _)| fields).map_err(|limit| format!("The resolved action {limit}"))
}

/// The fields of an action, before and after their expressions were resolved against an event's payload.
struct ResolvedAction<'a> {
    written: &'a Map,
    fields: Json,
    event: &'a Value,
}

impl ResolvedAction<'_> {
    fn get(&self, key: &str) -> Option<&Value> {
        json::given(self.fields.object(), key)
    }

    fn get_text(&self, key: &str) -> Option<String> {
        self.get(key).map(|value| json::to_text(value).into_owned())
    }

    fn require_text(&self, key: &str) -> Result<String, String> {
        self.get_text(key).ok_or_else(|| match json::given(self.written, key).map(json::to_text) {
            Some(expression) => {
                format!("`{key}` is `{}`, which resolved to nothing in the payload", excerpt(&expression))
            }
            None => format!("The action has no `{key}`; add it to the handler"),
        })
    }

    fn get_object(&self, key: &str) -> Result<Map, String> {
        match self.get(key) {
            None => Ok(Map::new()),
            Some(Value::Object(object)) => Ok(object.clone()),
            Some(other) => {
                Err(format!("`{key}` must be an object, but is {}", crate::fields::describe(other)))
            }
        }
    }

    /// The object at `key`, with the event's id and name added as Conductor adds them.
    fn get_object_with_event(&self, key: &str) -> Result<Map, String> {
        let mut object = self.get_object(key)?;
        object.insert("conductor.event.messageId".to_owned(), self.event["id"].clone());
        object.insert("conductor.event.name".to_owned(), self.event["name"].clone());
        Ok(object)
    }

    fn get_run_id(&self) -> Result<RunId, String> {
        let id = self.require_text("workflowId")?;
        RunId::parse(&id).ok_or_else(|| format!("No such workflow found by id: {}", excerpt(&id)))
    }

    fn build_start(&self, payload: &Value) -> Result<Message, String> {
        if json::given(self.written, IDEMPOTENCY_KEY).is_some() {
            self.require_text(IDEMPOTENCY_KEY)?;
        }
        let mut request = Value::Object(self.fields.object().clone());
        for key in LITERAL_START_FIELDS {
            request[key] = json!(json::given(self.written, key));
        }
        let own_domains = Some(self.get_object("taskToDomain")?).filter(|domains| !domains.is_empty());
        request["taskToDomain"] = json!(own_domains.as_ref().or(payload["taskToDomain"].as_object()));
        request["correlationId"] = json!(self.get_text("correlationId"));
        request["input"] = self.get_object_with_event("input")?.into();
        let event_name = json::to_text(&self.event["name"]).into_owned();
        Ok(Message::Start(Json::unlimited(&request), Purpose::Handler(event_name)))
    }

    fn build_finish(&self, status: TaskStatus) -> Result<Message, String> {
        let is_by_reference = self.get("taskId").is_none()
            && (json::given(self.written, "taskId").is_none() || self.get("workflowId").is_some());
        let (run, target, task_id) = if is_by_reference {
            (self.get_run_id()?, Target::Reference(self.require_text("taskRefName")?), None)
        } else {
            let id = self.require_text("taskId")?;
            let task =
                TaskId::parse(&id).ok_or_else(|| format!("Task not found for taskId: {}", excerpt(&id)))?;
            (task.run, Target::Task(task.seq), Some(task))
        };
        let mut output = self.get_object_with_event("output")?;
        for key in ["workflowId", "taskId", "taskRefName", "reasonForIncompletion"] {
            output.insert(key.to_owned(), json!(self.get_text(key)));
        }
        let output = Json::new(&output).map_err(|limit| format!("`output` {limit}"))?;
        let reason = self.get_text("reasonForIncompletion");
        Ok(Message::Order(run, Order::Finish { target, status, output, reason, task_id }))
    }
}
