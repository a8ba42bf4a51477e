//! Task definitions: how often a task is retried, and how long it may take.

use std::time::Duration;

use crate::json::{Map, Value, json};
use crate::{Error, Fields, Json, Location, Violations};

const DEFAULT_RETRY_DELAY_S: u32 = 60;

/// The registered task definitions, by name.
pub type TaskDefs = Map;

/// The default has no retries and no timeouts.
#[derive(Debug, Clone, Default)]
pub struct TaskDef {
    /// The task definition in its clean form, if there is one.
    pub source: Option<Json>,
    pub response_timeout: Option<Duration>,
    pub(crate) retries: u32,
    backoff: Backoff,
    /// Absent without a task definition. A task's own `retryCount` then uses the default.
    retry_delay: Option<Duration>,
    backoff_scale: u32,
    pub(crate) max_retry_delay: Option<Duration>,
    jitter_ms: u32,
    pub(crate) timeout: Option<Duration>,
    pub(crate) poll_timeout: Option<Duration>,
    pub(crate) total_timeout: Option<Duration>,
    pub(crate) policy: TimeoutPolicy,
    pub(crate) input_template: Json,
    pub most_at_once: Option<u32>,
    pub most_per_window: Option<(u32, Duration)>,
}

#[derive(Debug, Clone, Copy, Default)]
enum Backoff {
    #[default]
    Fixed,
    Linear,
    Exponential,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum TimeoutPolicy {
    Retry,
    #[default]
    EndRun,
    AlertOnly,
}

const BACKOFFS: [(&str, Backoff); 3] = [
    ("FIXED", Backoff::Fixed),
    ("LINEAR_BACKOFF", Backoff::Linear),
    ("EXPONENTIAL_BACKOFF", Backoff::Exponential),
];

impl TimeoutPolicy {
    const ALL: [(&str, Self); 3] =
        [("RETRY", Self::Retry), ("TIME_OUT_WF", Self::EndRun), ("ALERT_ONLY", Self::AlertOnly)];

    pub fn name(self) -> &'static str {
        Self::ALL[self as usize].0
    }
}

impl TaskDef {
    /// A task's input, with the template's value for each that is missing or null.
    pub(crate) fn with_defaults(&self, input: Json) -> Result<Json, crate::json::TooLarge> {
        if self.input_template.is_empty() {
            return Ok(input);
        }
        let defaults = self.input_template.object().iter().filter(|(key, _)| input.value()[key].is_null());
        input.overlay(&Json::new(&defaults.map(|(key, value)| (key.clone(), value.clone())).collect())?)
    }

    /// Checks and tidies a task definition that is to be registered, and gives its name.
    pub fn check(value: &mut Value) -> Result<String, Error> {
        Fields::read(value, |fields| {
            let task_def = Self::read(fields);
            let seconds = |timeout: Option<Duration>| timeout.unwrap_or_default().as_secs();
            let [response, timeout, total] =
                [task_def.response_timeout, task_def.timeout, task_def.total_timeout].map(seconds);
            for key in ["responseTimeoutSeconds", "backoffScaleFactor"] {
                if fields.map.get(key) == Some(&json!(0)) {
                    fields.refuse(key, format!("{key} must be at least 1"));
                }
            }
            if timeout > 0 && timeout < response {
                let message = format!(
                    "responseTimeoutSeconds: {response} must be less than timeoutSeconds: {timeout}, or equal; lower it"
                );
                fields.refuse("responseTimeoutSeconds", message);
            }
            if total > 0 && timeout > total {
                fields.refuse(
                    "timeoutSeconds",
                    format!("timeoutSeconds: {timeout} must not exceed totalTimeoutSeconds: {total}"),
                );
            }
            fields.name("name").or_else(|| {
                fields.refuse("name", "TaskDef name cannot be null or empty");
                None
            })
        })
    }

    pub(super) fn from_registered(mut value: Value) -> Self {
        let checked_already = Violations::default();
        Fields::of(&mut value, Location::default(), &checked_already)
            .map(|mut fields| Self::read(&mut fields))
            .unwrap_or_default()
    }

    pub(super) fn read(fields: &mut Fields<'_>) -> Self {
        let mut count = |key, default: u32| fields.fill(key, default).count(key).unwrap_or(default);
        let (retries, backoff_scale, jitter_ms) =
            (count("retryCount", 3), count("backoffScaleFactor", 1), count("backoffJitterMs", 0));
        let retry_delay = Some(Duration::from_secs(count("retryDelaySeconds", DEFAULT_RETRY_DELAY_S).into()));
        let (most, window_s) = (count("rateLimitPerFrequency", 0), count("rateLimitFrequencyInSeconds", 1));
        for key in ["inputKeys", "outputKeys", "runtimeMetadata"] {
            fields.texts(key);
        }
        for (key, default) in [("enforceSchema", false), ("taskStatusListenerEnabled", true)] {
            fields.fill(key, default).flag(key);
        }
        for key in ["createTime", "updateTime"] {
            fields.fill(key, 0).whole(key, 0..=i64::MAX);
        }
        Self {
            retries,
            backoff: fields.fill("retryLogic", "FIXED").choice("retryLogic", &BACKOFFS).unwrap_or_default(),
            retry_delay,
            backoff_scale,
            max_retry_delay: limit(fields.fill("maxRetryDelaySeconds", 0), "maxRetryDelaySeconds"),
            jitter_ms,
            timeout: limit(fields.fill("timeoutSeconds", 0), "timeoutSeconds"),
            response_timeout: limit(fields.fill("responseTimeoutSeconds", 3600), "responseTimeoutSeconds"),
            poll_timeout: limit(fields, "pollTimeoutSeconds"),
            total_timeout: limit(fields.fill("totalTimeoutSeconds", 0), "totalTimeoutSeconds"),
            policy: fields
                .fill("timeoutPolicy", "TIME_OUT_WF")
                .choice("timeoutPolicy", &TimeoutPolicy::ALL)
                .unwrap_or_default(),
            input_template: fields.fill("inputTemplate", json!({})).payload("inputTemplate"),
            most_at_once: fields.count("concurrentExecLimit").filter(|most| *most > 0),
            most_per_window: (most > 0 && window_s > 0).then(|| (most, Duration::from_secs(window_s.into()))),
            source: Some(Json::unlimited(fields.map)),
        }
    }

    /// How long to wait after the attempt that had `retry_count` failed.
    pub(crate) fn delay_after(&self, retry_count: u32, dice: u64) -> Duration {
        let base_delay = self.retry_delay.unwrap_or(Duration::from_secs(DEFAULT_RETRY_DELAY_S.into()));
        let delay = base_delay.saturating_mul(match self.backoff {
            Backoff::Fixed => 1,
            Backoff::Linear => self.backoff_scale.saturating_mul(retry_count + 1),
            Backoff::Exponential => 2_u32.saturating_pow(retry_count),
        });
        let jitter = Duration::from_millis(dice % (u64::from(self.jitter_ms) + 1));
        delay.min(self.max_retry_delay.unwrap_or(delay)).saturating_add(jitter)
    }
}

/// A number of seconds, where 0 means no limit.
fn limit(fields: &mut Fields<'_>, key: &str) -> Option<Duration> {
    fields
        .whole(key, 0..=i64::MAX)
        .filter(|seconds| *seconds > 0)
        .map(|seconds| Duration::from_secs(seconds as u64))
}
