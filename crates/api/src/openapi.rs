//! The OpenAPI document, made from the route table.

use fermata_core::json::{Map, Value, json};

use crate::routes::{self, Route};

const INTEGERS: &str = "version priority start size count timeout timeoutMillis waitForSeconds limit iteration startTime \
                        endTime scheduleStartTime scheduleEndTime";
const FLAGS: &str = "overwrite includeTasks includeOutput includeVariables includeClosed triggerFailureWorkflow topLevelOnly \
                     resumeSubworkflowTasks useLatestDefinitions archiveWorkflow activeOnly complete paused dryRun includePayloads";

/// The main fields of each model, as `name` for text or `name:schema`, with `*` before those that it must have.
const MODELS: &[(&str, &str)] = &[
    (
        "WorkflowDef",
        "*name version:integer description *tasks:WorkflowTask[] inputParameters:string[] inputTemplate:object \
        outputParameters:object variables:object timeoutSeconds:integer timeoutPolicy failureWorkflow restartable:boolean",
    ),
    (
        "WorkflowTask",
        "*name *taskReferenceName type inputParameters:object optional:boolean permissive:boolean startDelay:integer \
        retryCount:integer taskDefinition:object evaluatorType expression decisionCases:object defaultCase:WorkflowTask[] \
        forkTasks:WorkflowTask[][] joinOn:string[] loopCondition loopOver:WorkflowTask[] subWorkflowParam:object sink",
    ),
    (
        "TaskDef",
        "*name retryCount:integer retryLogic retryDelaySeconds:integer timeoutSeconds:integer timeoutPolicy \
        responseTimeoutSeconds:integer pollTimeoutSeconds:integer totalTimeoutSeconds:integer concurrentExecLimit:integer \
        rateLimitPerFrequency:integer rateLimitFrequencyInSeconds:integer inputTemplate:object",
    ),
    (
        "StartWorkflowRequest",
        "name version:integer input:object correlationId priority:integer taskToDomain:object timeZone \
        workflowDef:WorkflowDef idempotencyKey idempotencyStrategy",
    ),
    (
        "WorkflowStatus",
        "*workflowId *status *state wakeAt:integer life:integer correlationId output:object variables:object",
    ),
    (
        "Workflow",
        "*workflowId *workflowName *workflowVersion:integer *status *state wakeAt:integer *input:object *output:object \
        *variables:object *tasks:Task[] reasonForIncompletion correlationId parentWorkflowId *credits:integer *today *timeZone \
        *createTime:integer *endTime:integer *workflowDefinition:WorkflowDef",
    ),
    (
        "Task",
        "*taskId *taskType *referenceTaskName *workflowInstanceId *status *inputData:object *outputData:object wait:object \
        reasonForIncompletion *retryCount:integer *pollCount:integer *iteration:integer subWorkflowId *scheduledTime:integer \
        *startTime:integer *endTime:integer *responseTimeoutSeconds:integer *workflowTask:WorkflowTask",
    ),
    (
        "TaskResult",
        "*workflowInstanceId *taskId *status outputData:object reasonForIncompletion callbackAfterSeconds:integer \
        workerId extendLease:boolean logs:object[]",
    ),
    (
        "SignalResponse",
        "*responseType *targetWorkflowId *targetWorkflowStatus *workflowId *requestId *status *input:object \
        *output:object *signalTimeout:boolean variables:object tasks:Task[] taskId referenceTaskName",
    ),
    ("SearchResult", "*totalHits:integer *results:object[]"),
    ("BulkResponse", "*bulkSuccessfulResults:any[] *bulkErrorResults:object *message"),
    ("Event", "*name key id payload:any"),
    ("EventHandler", "*name *event *actions:object[] condition active:boolean"),
    (
        "WorkflowSchedule",
        "*name cronExpression zoneId cronSchedules:object[] *startWorkflowRequest:StartWorkflowRequest paused:boolean \
        runCatchupScheduleInstances:boolean scheduleStartTime:integer scheduleEndTime:integer nextRunTime:integer",
    ),
    ("Tag", "*key value:any type"),
    ("Error", "*status:integer *message *retryable:boolean validationErrors:object[]"),
];

pub(crate) fn document() -> Value {
    let mut paths = json!({});
    for route in routes::all() {
        paths[route.path()][route.method.to_lowercase()] = operation(&route);
    }
    let schemas: Map = MODELS.iter().map(|(name, fields)| ((*name).to_owned(), model(fields))).collect();
    json!({
        "openapi": "3.1.0",
        "info": { "title": "Fermata", "version": env!("CARGO_PKG_VERSION"), "description": "Times are epoch milliseconds." },
        "paths": paths,
        "security": [{ "key": [] }, {}],
    "components": { "schemas": schemas, "securitySchemes": { "key": { "type": "http", "scheme": "bearer" } } },
    })
}

fn operation(route: &Route) -> Value {
    let (path, query) = route.target.split_once('?').unwrap_or((route.target, ""));
    let in_path = path
        .split('/')
        .filter_map(|segment| segment.strip_prefix('{')?.strip_suffix('}'))
        .map(|name| parameter(name, "path"));
    let in_query = query.split_terminator('&').map(|name| parameter(name, "query"));
    let (nothing, reply) = (json!({ "description": "Done" }), route.reply.trim_end_matches('?'));
    let mut responses = match reply {
        "" => json!({ "200": nothing }),
        "204" => json!({ "204": nothing }),
        _ => json!({ "200": { "description": "Done", "content": content(reply) } }),
    };
    if reply != route.reply {
        responses["204"] = json!({ "description": "There is none" });
    }
    responses["default"] = json!({ "description": "Refused, or failed", "content": content("Error") });
    let mut operation = json!({
        "operationId": route.method.to_lowercase() + &path.replace(['{', '}'], "").replace(['/', '-', '.'], "_"),
        "summary": route.summary,
    "x-roles": (route.access != crate::Access::Anyone).then(|| route.access.roles().iter().map(|role| role.name()).collect::<Vec<_>>()),
        "tags": [path.split('/').nth(1)],
        "parameters": in_path.chain(in_query).collect::<Value>(),
        "responses": responses,
    });
    if !route.body.is_empty() {
        operation["requestBody"] = json!({ "content": content(route.body) });
    }
    operation
}

fn parameter(name: &str, place: &str) -> Value {
    let kind = [(INTEGERS, "integer"), (FLAGS, "boolean")]
        .into_iter()
        .find(|(names, _)| names.split(' ').any(|it| it == name));
    json!({ "name": name, "in": place, "required": place == "path", "schema": schema(kind.map_or("string", |(_, kind)| kind)) })
}

fn content(shape: &str) -> Value {
    match shape {
        "text" => json!({ "text/plain": { "schema": schema("string") } }),
        _ => json!({ "application/json": { "schema": schema(shape) } }),
    }
}

fn schema(shape: &str) -> Value {
    match shape {
        _ if shape.ends_with("[]") => json!({ "type": "array", "items": schema(&shape[..shape.len() - 2]) }),
        "any" => json!({}),
        "integer" => json!({ "type": "integer", "format": "int64" }),
        "string" | "boolean" | "object" => json!({ "type": shape }),
        model => json!({ "$ref": format!("#/components/schemas/{model}") }),
    }
}

fn model(fields: &str) -> Value {
    let fields = || fields.split_whitespace().map(|field| field.split_once(':').unwrap_or((field, "string")));
    let properties: Map =
        fields().map(|(name, shape)| (name.trim_start_matches('*').to_owned(), schema(shape))).collect();
    json!({ "type": "object", "properties": properties, "required": fields().filter_map(|(name, _)| name.strip_prefix('*')).collect::<Value>() })
}
