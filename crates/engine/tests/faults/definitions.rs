//! Random definitions over every task type. Each can finish: it loops a fixed number of times, and starts only
//! workflows that come before it.

use std::time::Duration;

use fastrand::{bool as coin, u8 as below};
use fermata_core::json::{Value, json};
use fermata_time::Moment;

pub const START_MS: i64 = 1_799_053_200_000;
pub const EVENTS: [&str; 2] = ["paid", "conductor:flow0:ping"];
pub const KEYS: [&str; 2] = ["a", "b"];
pub const DURATIONS: [&str; 6] = ["0s", "5ms", "3s", "1m", "2h", "30d"];
pub const RETENTION: Duration = Duration::from_hours(1);

pub const COMPLETING_HANDLER: &str = "complete";
pub const STARTING_HANDLER: &str = "start";

/// What a handler starts. It is saved and deleted at random.
pub const LATE_WORKFLOW: &str = "late";
pub const SCHEDULED_WORKFLOW: &str = "scheduled";

pub const SCHEDULES: [Schedule; 2] = [
    Schedule { name: "seconds", crons: ["*/2 * * * * *", "0/2 * * * * *"], interval: Duration::from_secs(2) },
    Schedule { name: "hours", crons: ["0 0 * * * *", "0 0 * * * ?"], interval: Duration::from_hours(1) },
];

pub fn pick<T: Clone>(options: &[T]) -> T {
    options[fastrand::usize(..options.len())].clone()
}

pub fn name(index: usize) -> String {
    format!("flow{index}")
}

pub fn workflow(index: usize) -> Value {
    let mut workflow = json!({ "name": name(index), "tasks": Author { index, references: 0 }.list(0) });
    match below(..12) {
        0 => {
            (workflow["timeoutSeconds"], workflow["timeoutPolicy"]) =
                (json!(pick(&[2, 3600])), json!("TIME_OUT_WF"))
        }
        1 if index > 0 => workflow["failureWorkflow"] = json!(name(index - 1)),
        2 => workflow["cancelOn"] = json!({ "name": "paid", "key": "b" }),
        3 => workflow["rateLimitConfig"] = json!({ "rateLimitKey": "all", "concurrentExecLimit": 1 }),
        _ => {}
    }
    workflow
}

/// A workflow of one instant step.
pub fn build_trivial_workflow(name: &str) -> Value {
    json!({ "name": name, "tasks": [{ "name": "n", "taskReferenceName": "n", "type": "NOOP" }] })
}

pub fn build_handlers() -> Vec<Value> {
    let build_handler = |name, condition, action: &str, fields| {
        let actions = [json!({ "action": action, action: fields })];
        json!({ "name": name, "event": EVENTS[0], "active": true, "condition": condition, "actions": actions })
    };
    let start = json!({ "name": LATE_WORKFLOW, "input": { "handled": "${event}" } });
    vec![
        build_handler(
            COMPLETING_HANDLER,
            "true",
            "complete_task",
            json!({ "workflowId": "${run}", "taskRefName": "t1" }),
        ),
        build_handler(STARTING_HANDLER, "$.event % 7 > 0 || $.missing.field", "start_workflow", start),
    ]
}

/// A schedule with a few moments at a fixed interval from the start.
pub struct Schedule {
    pub name: &'static str,
    /// Two spellings of the same moments, so that an edit can change the timing and keep what is expected.
    crons: [&'static str; 2],
    interval: Duration,
}

impl Schedule {
    pub fn list_moments(&self) -> impl Iterator<Item = Moment> {
        (1..=6).map(|index| Moment::from_epoch_ms(START_MS) + self.interval * index)
    }

    pub fn build_document(&self, catches_up: bool) -> Value {
        json!({
            "name": self.name, "cronExpression": pick(&self.crons), "description": below(..).to_string(),
            "scheduleStartTime": START_MS + 1, "scheduleEndTime": self.list_moments().last(),
            "runCatchupScheduleInstances": catches_up, "startWorkflowRequest": { "name": SCHEDULED_WORKFLOW },
        })
    }
}

struct Author {
    index: usize,
    references: usize,
}

impl Author {
    fn list(&mut self, depth: u8) -> Vec<Value> {
        (0..below(1..if depth == 0 { 5 } else { 3 })).flat_map(|_| self.step(depth)).collect()
    }

    fn task(&mut self, task_type: &str, inputs: Value, more: Value) -> Value {
        self.references += 1;
        let reference = format!("t{}", self.references);
        let mut task = json!({ "name": reference, "taskReferenceName": reference, "type": task_type, "inputParameters": inputs });
        task.as_object_mut().unwrap().extend(more.as_object().cloned().unwrap_or_default());
        task
    }

    fn step(&mut self, depth: u8) -> Vec<Value> {
        let earlier = name(fastrand::usize(..self.index.max(1)));
        let (none, request) = (json!({}), json!({ "uri": "http://service.invalid", "method": "GET" }));
        let step = match below(..if depth < 2 { 32 } else { 25 }) {
            0..=8 => self.task("WAIT", wait_inputs(), wait_rules()),
            9 => self.task(pick(&["HUMAN", "YIELD"]), none, wait_rules()),
            10..=12 => {
                self.task("SIMPLE", json!({ "large": "x".repeat(pick(&[0, 0, 1100])) }), worker_rules())
            }
            13 => {
                self.task("DYNAMIC", json!({ "which": "work" }), json!({ "dynamicTaskNameParam": "which" }))
            }
            14 => self.task("HTTP", request, worker_rules()),
            15 => self.task(
                "HTTP_POLL",
                json!({ "http_request": request, "terminationCondition": "true" }),
                none,
            ),
            16 => self.task("INLINE", json!({ "evaluatorType": "graaljs", "expression": "1" }), none),
            17 if coin() => self.task("LAMBDA", json!({ "scriptExpression": "return 1" }), none),
            17 => self.task("JSON_JQ_TRANSFORM", json!({ "queryExpression": "." }), none),
            18 => self.task(pick(&["NOOP", "SET_VARIABLE"]), json!({ "v": "${workflow.input.token}" }), none),
            19 => self.task("ADJUST_DATE", json!({ "date": "${system_today}", "days": 1 }), none),
            20 => self.task(
                "EVENT",
                json!({ "key": pick(&KEYS) }),
                json!({ "sink": pick(&["conductor:ping", "nats:out"]) }),
            ),
            21 if depth > 0 => {
                self.task("TERMINATE", json!({ "terminationStatus": pick(&["COMPLETED", "FAILED"]) }), none)
            }
            22 | 23 if self.index > 0 => self.task(
                "SUB_WORKFLOW",
                none,
                json!({ "subWorkflowParam": { "name": earlier }, "optional": coin() }),
            ),
            24 if self.index > 0 => {
                self.task("START_WORKFLOW", json!({ "startWorkflow": { "name": earlier } }), none)
            }
            25 | 26 => return self.choice(depth + 1),
            27 | 28 => {
                let (body, inputs) = (self.list(depth + 1), json!({ "keepLastN": pick(&[0, 0, 1]) }));
                let mut task = self.task("DO_WHILE", inputs, json!({ "loopOver": body }));
                match coin() {
                    true => task["inputParameters"]["items"] = json!([1, 2]),
                    false => task["loopCondition"] = json!(format!("$.t{}.iteration < 3", self.references)),
                }
                task
            }
            29 | 30 => {
                let branches = [self.list(depth + 1), self.list(depth + 1)];
                let mut lasts: Vec<_> =
                    branches.iter().map(|tasks| tasks.last().unwrap()["taskReferenceName"].clone()).collect();
                // Any task at all: in a case that is not taken, around the join, after it, or not in the definition.
                lasts.extend(
                    (0..below(..3)).map(|_| json!(format!("t{}", fastrand::usize(1..self.references + 6)))),
                );
                return vec![
                    self.task("FORK_JOIN", none.clone(), json!({ "forkTasks": branches })),
                    self.task("JOIN", none, json!({ "joinOn": lasts })),
                ];
            }
            31 => {
                let inputs = json!({ "tasks": [self.task("WAIT", wait_inputs(), json!({})), self.task("SIMPLE", json!({}), worker_rules())], "inputs": {} });
                let names =
                    json!({ "dynamicForkTasksParam": "tasks", "dynamicForkTasksInputParamName": "inputs" });
                return vec![
                    self.task("FORK_JOIN_DYNAMIC", inputs, names),
                    self.task("JOIN", none, json!({})),
                ];
            }
            _ => self.task("WAIT", wait_inputs(), none),
        };
        vec![step]
    }

    fn choice(&mut self, depth: u8) -> Vec<Value> {
        let (case, default) = (self.list(depth), self.list(depth));
        let lasts = [&case, &default].map(|tasks| tasks.last().unwrap()["taskReferenceName"].clone());
        let fields = json!({ "decisionCases": { "a": case }, "defaultCase": default, "evaluatorType": "value-param", "expression": "key", "caseValueParam": "key" });
        let choice =
            self.task(pick(&["SWITCH", "DECISION"]), json!({ "key": "${workflow.input.key}" }), fields);
        let join_on = &lasts[..fastrand::usize(1..=2)];
        let join = coin().then(|| self.task("EXCLUSIVE_JOIN", json!({}), json!({ "joinOn": join_on })));
        [choice].into_iter().chain(join).collect()
    }
}

fn wait_inputs() -> Value {
    let event =
        pick(&[json!({ "name": pick(&EVENTS), "key": pick(&KEYS) }), json!({ "name": pick(&EVENTS) })]);
    match below(..9) {
        0..=3 => json!({ "duration": pick(&DURATIONS) }),
        4 => {
            json!({ "until": pick(&["2027-01-04 09:00:02 UTC", "2027-01-05 00:00 UTC", "2020-01-01 00:00 UTC"]) })
        }
        5 => json!({ "duration": "${workflow.env.PAUSE}" }),
        6 => json!({}),
        7 => json!({ "forEvent": event }),
        _ => json!({ "forEvent": event, "duration": pick(&DURATIONS) }),
    }
}

/// Timeouts that must not apply to a wait.
fn wait_rules() -> Value {
    json!({ "taskDefinition": { "retryCount": 1, "retryDelaySeconds": 0, "responseTimeoutSeconds": 1, "pollTimeoutSeconds": 1 } })
}

fn worker_rules() -> Value {
    let rules = json!({
        "retryCount": below(..3),
        "retryDelaySeconds": pick(&[0, 5]),
        "responseTimeoutSeconds": pick(&[2, 3600]),
        "concurrentExecLimit": pick(&[0, 0, 1]),
        "rateLimitPerFrequency": pick(&[0, 0, 0, 2]),
    });
    json!({ "name": "work", "taskDefinition": rules, "optional": below(..4) == 0, "startDelay": pick(&[0, 0, 1]) })
}
