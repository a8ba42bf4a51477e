//! HTTP: the engine makes a request, and the reply is the task's output.

use std::time::Duration;

use fermata_time::{DAY, Moment, excerpt};

use super::TaskType;
use crate::decide::{Halt, Turn};
use crate::definition::Draft;
use crate::expression::{
    JSON_TYPE, Redactor, Syntax, describe_missing_value, get_content_type, has_expression, is_form_type,
};
use crate::json::{self, Map, TooLarge, Value, json};
use crate::{Action, Json, Lane, Seq, Task};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(3);

/// Maximum delay that a `Retry-After` header can ask for, unless the task definition has `maxRetryDelaySeconds`.
const MAX_RETRY_AFTER: Duration = DAY;

#[derive(Debug)]
pub(super) struct Http {
    async_complete: bool,
    /// False if the input has `encode: false`.
    is_encoded: bool,
    /// The `uri` as it was written, if it has an expression.
    uri_template: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct HttpRequest {
    pub method: String,
    pub uri: String,
    pub headers: Vec<(String, String)>,
    pub body: Option<String>,
    pub connect_timeout: Duration,
    pub read_timeout: Duration,
    pub has_secret_body: bool,
    /// The names, in lower case, of the headers that have a secret.
    pub secret_headers: Vec<String>,
}

#[derive(Debug, Clone)]
pub struct HttpReply {
    status: u16,
    output: Json,
}

task_type!("HTTP", Call, compile);

fn compile(draft: &mut Draft<'_, '_>) -> Box<dyn TaskType> {
    Box::new(read(draft))
}

pub(super) fn read(draft: &mut Draft<'_, '_>) -> Http {
    if ["http_request", "uri", "method"].iter().all(|key| json::given(&draft.inputs, key).is_none()) {
        draft.require_input("http_request");
    }
    let is_encoded = json::given(&draft.inputs, "encode").and_then(json::to_flag).unwrap_or(true);
    let uri = json::given(settings(&draft.inputs), "uri").and_then(Value::as_str);
    let uri_template = uri.filter(|uri| has_expression(uri)).map(str::to_owned);
    Http { async_complete: draft.async_complete, is_encoded, uri_template }
}

impl TaskType for Http {
    fn begin(&self, turn: &mut Turn<'_>, seq: Seq) -> Result<(), Halt> {
        let input = turn
            .task(seq)
            .input
            .overlay(&Json::unlimited(&json!({ "asyncComplete": self.async_complete })))?;
        let request = match (json::given(settings(input.object()), "uri"), &self.uri_template) {
            (None, Some(template)) => Err(Halt::failed(describe_missing_value(template))),
            _ => HttpRequest::read(settings(input.object()), String::new()),
        };
        turn.edit(seq, |task| task.input = input);
        // In a test run the task stays open for its mock.
        request.map(|_| {
            if turn.run.origin.test_domain.is_none() {
                turn.enqueue(seq, Lane::Calls)
            }
        })
    }

    fn action(&self, turn: &mut Turn<'_>, task: &Task) -> Result<Option<Action>, Halt> {
        Ok(Some(Action::Call(HttpRequest::for_task(task, turn.run.request_id(task))?)))
    }

    fn get_min_retry_delay(&self, turn: &Turn<'_>, seq: Seq) -> Duration {
        let task = turn.task(seq);
        let header = task.output.value()["response"]["headers"].as_object();
        let header =
            header.and_then(|headers| json::one_or_many(json::given(headers, "Retry-After")?).first());
        let delay = header.and_then(|value| parse_retry_after(&json::to_text(value), turn.now));
        delay
            .unwrap_or_default()
            .min(task.node(turn.plan).task_def.max_retry_delay.unwrap_or(MAX_RETRY_AFTER))
    }

    fn on_reply(&self, turn: &mut Turn<'_>, seq: Seq, result: Result<HttpReply, String>) -> Result<(), Halt> {
        take_reply(turn, seq, result)?;
        if self.async_complete {
            turn.rest(seq)
        } else {
            turn.complete(seq)
        }
        Ok(())
    }

    fn takes_secrets(&self) -> bool {
        true
    }

    fn syntax_at(&self, keys: &[&str]) -> Syntax {
        if keys.is_empty() || matches!(keys, [key] if key.eq_ignore_ascii_case("http_request")) {
            Syntax::HttpRequest { is_encoded: self.is_encoded }
        } else {
            Syntax::Plain
        }
    }
}

/// Reads a number of seconds or an HTTP date, as RFC 9110 defines the header.
fn parse_retry_after(text: &str, now: Moment) -> Option<Duration> {
    let text = text.trim();
    if !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit()) {
        return Some(Duration::from_secs(text.parse().unwrap_or(u64::MAX)));
    }
    httpdate::parse_http_date(text).ok().map(|date| Moment::from(date).since(now))
}

/// Makes a reply the task's output, and fails the task unless its status is an accepted one.
pub(super) fn take_reply(
    turn: &mut Turn<'_>,
    seq: Seq,
    result: Result<HttpReply, String>,
) -> Result<(), Halt> {
    let failure = |cause| Halt::failed(format!("Failed to invoke HTTP task due to: {cause}"));
    let HttpReply { status, output } = result.map_err(failure)?;
    turn.set_output(seq, output.clone());
    if is_accepted(status, settings(turn.task(seq).input.object())) {
        return Ok(());
    }
    let [phrase, body] = ["reasonPhrase", "body"].map(|key| json::to_text(&output.value()["response"][key]));
    Err(failure(format!("{status} {phrase}: {}", excerpt(&body))))
}

pub(super) fn settings(input: &Map) -> &Map {
    json::given(input, "http_request").and_then(Value::as_object).unwrap_or(input)
}

/// A value, or each value of a list, as text.
fn texts(value: &Value) -> Vec<String> {
    let values = json::one_or_many(value);
    values.iter().filter(|value| !value.is_null()).map(|value| json::to_text(value).into_owned()).collect()
}

fn is_accepted(status: u16, settings: &Map) -> bool {
    let patterns =
        json::given(settings, "acceptedStatusCodes").map(texts).filter(|patterns| !patterns.is_empty());
    let (exactly, class) = (status.to_string(), format!("{}xx", status / 100));
    patterns.map_or(class == "2xx", |all| {
        all.iter().any(|one| one.trim() == exactly || one.trim().eq_ignore_ascii_case(&class))
    })
}

impl HttpRequest {
    /// The request of a task that is being handed out, and so has its secrets filled in.
    pub(super) fn for_task(task: &Task, idempotency_key: String) -> Result<Self, Halt> {
        let mut request = Self::read(settings(task.input.object()), idempotency_key)?;
        for blank in task.blanks.iter().flatten() {
            let pointer = blank.pointer().to_ascii_lowercase();
            let mut keys = pointer.strip_prefix("/http_request").unwrap_or(&pointer).split('/').skip(1);
            match (keys.next(), keys.next()) {
                (Some("body"), _) => request.has_secret_body = true,
                (Some("headers"), Some(name)) => request.secret_headers.push(name.to_owned()),
                _ => {}
            }
        }
        Ok(request)
    }

    fn read(settings: &Map, idempotency_key: String) -> Result<Self, Halt> {
        let given = |key| json::given(settings, key);
        let required = |key, example| {
            let missing =
                || Halt::failed(format!("The HTTP task has no `{key}`; give one such as `{example}`"));
            given(key).map(|value| json::to_text(value).trim().to_owned()).ok_or_else(missing)
        };
        let timeout = |key| match given(key).map(|value| (value, json::to_whole(value))) {
            None | Some((_, Some(0))) => Ok(DEFAULT_TIMEOUT),
            Some((_, Some(ms @ 1..))) => Ok(Duration::from_millis(ms.min(i32::MAX.into()) as u64)),
            Some((value, _)) => Err(Halt::failed(format!(
                "`{key}` must be milliseconds, but is `{}`",
                excerpt(&json::to_text(value))
            ))),
        };

        let written = given("headers").and_then(Value::as_object).into_iter().flatten();
        let mut headers: Vec<_> =
            written.flat_map(|(name, values)| texts(values).into_iter().map(|v| (name.clone(), v))).collect();
        let mut header = |name: &str, default: String| {
            if !headers.iter().any(|(set, _)| set.eq_ignore_ascii_case(name)) {
                headers.push((name.to_owned(), default));
            }
        };
        let media_types = |key| given(key).map_or(JSON_TYPE.to_owned(), |value| texts(value).join(", "));
        header("Content-Type", media_types("contentType"));
        header("Accept", media_types("accept"));
        // A retry, or a call that is repeated after a crash, carries the same key.
        header("Idempotency-Key", idempotency_key);

        Ok(Self {
            uri: required("uri", "https://example.com/orders")?,
            method: required("method", "GET")?.to_ascii_uppercase(),
            body: given("body").map(|body| write_body(body, &get_content_type(settings))),
            headers,
            connect_timeout: timeout("connectionTimeOut")?,
            read_timeout: timeout("readTimeOut")?,
            has_secret_body: false,
            secret_headers: Vec::new(),
        })
    }
}

fn write_body(body: &Value, content_type: &str) -> String {
    match body {
        Value::Object(fields) if is_form_type(content_type) => {
            let pairs = fields
                .iter()
                .flat_map(|(name, values)| texts(values).into_iter().map(move |value| (name, value)));
            form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish()
        }
        _ => json::to_text(body).into_owned(),
    }
}

impl HttpReply {
    /// One that gives the task this output, and has the status that is at `response.statusCode`, or else 200.
    pub fn mocked(output: Json) -> Self {
        let status =
            json::to_whole(&output.value()["response"]["statusCode"]).and_then(|code| code.try_into().ok());
        Self { status: status.unwrap_or(200), output }
    }

    /// Redacts what the service sent. The status and the keys of the output are not its text.
    pub(crate) fn redact(&mut self, redactor: &Redactor) {
        let mut output = std::mem::take(&mut self.output).value().clone();
        for pointer in ["/response/headers", "/response/body"] {
            output.pointer_mut(pointer).into_iter().for_each(|value| redactor.redact_value(value));
        }
        self.output = Json::unlimited(&output);
    }

    /// Parses and shapes a reply, which is worth doing before it reaches the writer.
    pub fn new(
        status: u16,
        reason_phrase: &str,
        headers: impl IntoIterator<Item = (String, String)>,
        body: &[u8],
    ) -> Result<Self, TooLarge> {
        let mut lists = Map::new();
        for (name, value) in headers {
            if let Value::Array(values) = lists.entry(name).or_insert_with(|| json!([])) {
                values.push(value.into());
            }
        }
        let text = String::from_utf8_lossy(body);
        let mut response = json!({ "statusCode": status, "reasonPhrase": reason_phrase, "headers": lists });
        response["body"] =
            json::parse(body).unwrap_or_else(|_| if body.is_empty() { Value::Null } else { text.into() });
        Ok(Self { status, output: Json::new(&Map::from_iter([("response".to_owned(), response)]))? })
    }
}
