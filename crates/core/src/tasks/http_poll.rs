//! HTTP_POLL: repeats a request until a script is satisfied with the reply. Between polls it is only a timer.

use std::time::Duration;

use super::http::{self, Http};
use super::{TaskType, script};
use crate::decide::{Halt, Turn};
use crate::definition::Draft;
use crate::expression::Syntax;
use crate::json::{self, Value, json};
use crate::run::Phase;
use crate::{Action, HttpReply, HttpRequest, Lane, ScriptError, Seq, Task, TaskStatus};

const CONDITION: &str = "terminationCondition";
const DEFAULT_INTERVAL_S: i64 = 60;
const DEFAULT_MOST_POLLS: i64 = 1000;

#[derive(Debug)]
struct HttpPoll(Http);

task_type!("HTTP_POLL", Call, compile);

fn compile(draft: &mut Draft<'_, '_>) -> Box<dyn TaskType> {
    Box::new(HttpPoll(http::read(draft)))
}

/// SDKs differ on whether a setting goes inside `http_request` or beside it.
fn setting<'a>(task: &'a Task, key: &str) -> Option<&'a Value> {
    json::given(http::settings(task.input.object()), key).or(json::given(task.input.object(), key))
}

impl TaskType for HttpPoll {
    fn begin(&self, turn: &mut Turn<'_>, seq: Seq) -> Result<(), Halt> {
        setting(turn.task(seq), CONDITION)
            .ok_or_else(|| Halt::terminal(format!("HTTP_POLL needs a script in `{CONDITION}`")))?;
        self.0.begin(turn, seq)
    }

    fn action(&self, turn: &mut Turn<'_>, task: &Task) -> Result<Option<Action>, Halt> {
        if task.phase == Phase::Claimed(Lane::Calls) {
            let key = format!("{}-{}", turn.run.request_id(task), task.count_all_polls() + 1);
            return Ok(Some(Action::Call(HttpRequest::for_task(task, key)?)));
        }
        let own = json!({ "input": task.input, "output": task.output });
        let argument =
            json!({ &task.node(turn.plan).reference: own, "input": task.input, "output": task.output });
        Ok(script::action(
            &setting(task, CONDITION).map(json::to_text).unwrap_or_default(),
            &argument.to_string(),
        ))
    }

    fn on_reply(&self, turn: &mut Turn<'_>, seq: Seq, result: Result<HttpReply, String>) -> Result<(), Halt> {
        // A failed call is not counted, so that its retry has the same `Idempotency-Key`.
        http::take_reply(turn, seq, result)?;
        turn.edit(seq, |task| *task.count.get_or_insert(0) += 1);
        turn.enqueue(seq, Lane::Scripts);
        Ok(())
    }

    fn get_min_retry_delay(&self, turn: &Turn<'_>, seq: Seq) -> Duration {
        self.0.get_min_retry_delay(turn, seq)
    }

    fn on_script(
        &self,
        turn: &mut Turn<'_>,
        seq: Seq,
        result: Result<Value, ScriptError>,
    ) -> Result<(), Halt> {
        let verdict =
            result.map_err(|error| Halt::terminal(format!("Unable to evaluate `{CONDITION}`: {error}")))?;
        let task = turn.task(seq);
        let number = |key, default| {
            setting(task, key).and_then(json::to_whole).filter(|number| *number > 0).unwrap_or(default)
        };
        let (polls, most) = (task.count.unwrap_or(1), number("maxPollCount", DEFAULT_MOST_POLLS));
        if script::holds(&verdict) {
            turn.complete(seq);
            return Ok(());
        } else if verdict.as_f64().is_some_and(|number| number < 0.0) {
            return Err(Halt::failed(format!("`{CONDITION}` gave {verdict}, which fails the task")));
        } else if i64::from(polls) >= most {
            return Err(Halt::failed(format!(
                "`{CONDITION}` was not met in {most} polls, which is `maxPollCount`"
            )));
        }
        let factor = match &*setting(task, "pollingStrategy")
            .map(json::to_text)
            .unwrap_or_default()
            .to_ascii_uppercase()
        {
            "LINEAR_BACKOFF" => polls,
            "EXPONENTIAL_BACKOFF" => 2_u32.saturating_pow(polls - 1),
            _ => 1,
        };
        let pause =
            Duration::from_secs(number("pollingInterval", DEFAULT_INTERVAL_S) as u64).saturating_mul(factor);
        let pause = pause.max(self.get_min_retry_delay(turn, seq));
        turn.set_phase(seq, TaskStatus::InProgress, Phase::Delayed(turn.now + pause));
        Ok(())
    }

    fn takes_secrets(&self) -> bool {
        true
    }

    fn syntax_at(&self, keys: &[&str]) -> Syntax {
        if keys.len() <= 2 && keys.last().is_some_and(|key| key.eq_ignore_ascii_case(CONDITION)) {
            Syntax::Script
        } else {
            self.0.syntax_at(keys)
        }
    }
}
