//! The route table, from which both the router and the OpenAPI document are made.

mod access;
mod calendars;
mod event_failures;
mod events;
mod health;
mod metadata;
mod operations;
mod queues;
mod runs;
mod schedule_search;
mod schedules;
mod search;
mod tags;
mod tasks;
mod timeline;
mod waits;
mod workspace;

use axum::Router;
use axum::http::{Method, StatusCode, Uri};
use axum::middleware::from_fn_with_state;
use axum::routing::{MethodFilter, MethodRouter, get, on};
use fermata_core::search::Subject;
use fermata_engine::{Engine, TagChange, Tagged};
use fermata_time::excerpt;

use self::operations::Operation;
use self::search::Search;
use crate::error::ApiError;
use crate::request::check_query_parameters;
use crate::wire::{json_reply, text_reply};
use crate::{Access, Audience, Endpoint, openapi};

/// The first path segments of Conductor's routes.
const CONDUCTOR_SEGMENTS: [&str; 10] =
    ["metadata", "workflow", "tasks", "queue", "human", "event", "scheduler", "token", "health", "version"];

/// The last path segments of the routes that Fermata adds under those.
const EXTENSION_SEGMENTS: [&str; 3] = ["steps", "timeline", "report"];

pub(crate) struct Route {
    pub access: Access,
    pub method: &'static str,
    /// Under `/api`, and then after `?` its parameters, with `&` between them.
    pub target: &'static str,
    /// Each a schema's name, with `[]` after it for a list, or one of the words that `openapi` knows.
    pub body: &'static str,
    pub reply: &'static str,
    pub summary: &'static str,
    handler: MethodRouter<Engine>,
}

macro_rules! table {
    ($($access:ident $method:ident $target:expr, $body:literal -> $reply:literal, $summary:literal, $handler:expr;)*) => {
        vec![$(Route {
            access: Access::$access,
method: stringify!($method),
            target: $target,
            body: $body,
            reply: $reply,
            summary: $summary,
            handler: on(MethodFilter::$method, $handler),
        }),*]
    };
}

macro_rules! searching {
    ($path:literal) => {
        concat!($path, "?query&freeText&sort&start&size")
    };
}

/// Where paths overlap, a literal segment beats a parameter.
pub(crate) fn all() -> Vec<Route> {
    let tags = [
        tag_routes("/metadata/workflow/{name}/tags", Tagged::Workflow),
        tag_routes("/metadata/task/{name}/tags", Tagged::TaskDef),
        tag_routes("/scheduler/schedules/{name}/tags", Tagged::Schedule),
    ];
    let groups = [
        definitions(),
        runs(),
        operations(),
        tasks(),
        searches(),
        events(),
        schedules(),
        waits(),
        workspace(),
    ];
    groups.into_iter().chain(tags).flatten().collect()
}

fn definitions() -> Vec<Route> {
    table! {
        Read GET "/metadata/workflow", "" -> "WorkflowDef[]", "List every version of every workflow", metadata::workflows;
        Admin POST "/metadata/workflow?overwrite", "WorkflowDef" -> "", "Save a workflow", metadata::create_workflow;
        Admin PUT "/metadata/workflow", "WorkflowDef[]" -> "BulkResponse", "Create or replace workflows, all or none", metadata::put_workflows;
        Drive POST "/metadata/workflow/validate", "WorkflowDef" -> "", "Check a workflow without saving it", metadata::validate_workflow;
        Read GET "/metadata/workflow/latest-versions", "" -> "WorkflowDef[]", "List the highest version of each", metadata::latest_workflows;
        Read GET "/metadata/workflow/names", "" -> "string[]", "List the names of workflows", metadata::names;
        Read GET "/metadata/workflow/names-and-versions", "" -> "object", "List the versions of each name", metadata::names_and_versions;
        Read GET "/metadata/workflow/{name}?version", "" -> "WorkflowDef", "Get a workflow, by default its highest version", metadata::workflow;
        Read GET "/metadata/workflow/{name}/versions", "" -> "object[]", "List a workflow's versions", metadata::versions;
        Admin DELETE "/metadata/workflow/{name}/{version}", "" -> "", "Delete a version; its runs go on", metadata::delete_workflow;
        AnyKey GET "/metadata/taskdefs", "" -> "TaskDef[]", "List task definitions", metadata::task_defs;
        Admin POST "/metadata/taskdefs", "TaskDef[]" -> "", "Create or replace task definitions", metadata::put_task_defs;
        Admin PUT "/metadata/taskdefs", "TaskDef" -> "", "Create or replace a task definition", metadata::put_task_defs;
        AnyKey GET "/metadata/taskdefs/{name}", "" -> "TaskDef", "Get a task definition", metadata::task_def;
        Admin DELETE "/metadata/taskdefs/{name}", "" -> "", "Delete a task definition", metadata::delete_task_def;
    }
}

fn runs() -> Vec<Route> {
    table! {
        Drive POST "/workflow", "StartWorkflowRequest" -> "text", "Start a run", runs::start;
        Drive POST "/workflow/{id}?version&correlationId&priority&timeZone", "object" -> "text", "Start a run of the workflow with this name", runs::start_by_name;
        Drive POST "/workflow/execute/{name}/{version}?requestId&waitUntilTaskRef&waitForSeconds&returnStrategy", "StartWorkflowRequest" -> "SignalResponse",
            "Start a run, and hold on until it stops", runs::execute;
        Drive POST "/workflow/execute/{name}?version", "object" -> "object", "Start a run, hold on, and get its output", runs::execute_for_output;
        Drive GET "/workflow/execute/{name}?version", "" -> "object", "Start a run with no input, hold on, and get its output", runs::execute_for_output;
        Drive POST "/workflow/test", "StartWorkflowRequest" -> "Workflow", "Run a workflow on the mocks in `taskRefToMockOutput`", runs::test;
        Read GET "/workflow/{id}?includeTasks", "" -> "Workflow", "Get a run", runs::show;
        Read GET "/workflow/{id}/status?includeOutput&includeVariables", "" -> "WorkflowStatus", "Get a run's status", runs::status;
        Read GET "/workflow/{id}/tasks?start&count&status", "" -> "SearchResult", "Page through a run's tasks", runs::tasks;
        Read GET "/workflow/{id}/steps?after&count", "" -> "object[]", "Get a run's timeline, or its tasks after a `seq`", runs::steps;
        Read GET "/workflow/{id}/timeline", "" -> "object", "Get a run and all of its steps, as of one instant", timeline::get_timeline;
        Drive POST "/workflow/{id}/variables", "object" -> "Workflow", "Set variables", runs::set_variables;
        Drive POST "/workflow/{id}/state?requestId&waitUntilTaskRef&waitForSeconds", "object" -> "SignalResponse",
            "Set variables and update a task in one step, and hold on", runs::update_state;
    }
}

fn operations() -> Vec<Route> {
    let one = |operation: Operation| move |engine, id, query| operation.on_one(engine, id, query);
    let many = |operation: Operation| move |engine, query, body| operation.on_many(engine, query, body);
    table! {
        Operate PUT "/workflow/{id}/pause", "" -> "", "Pause a run", one(Operation::Pause);
        Operate PUT "/workflow/{id}/resume", "" -> "", "Resume a run", one(Operation::Resume);
        Operate PUT "/workflow/decide/{id}", "" -> "", "Take any step that is due", one(Operation::Decide);
        Operate DELETE "/workflow/{id}?reason&triggerFailureWorkflow", "" -> "", "Terminate a run", one(Operation::Terminate);
        Operate POST "/workflow/{id}/retry?resumeSubworkflowTasks", "" -> "204", "Try a run's unsuccessful tasks again", one(Operation::Retry);
        Operate POST "/workflow/{id}/restart?useLatestDefinitions", "" -> "204", "Start a run over", one(Operation::Restart);
        Operate POST "/workflow/{id}/rerun", "object" -> "text", "Run again from the task in `reRunFromTaskId`", operations::rerun;
        Operate PUT "/workflow/{id}/skiptask/{reference}", "object" -> "", "Skip a task that has not been reached", operations::skip;
        Operate POST "/workflow/{id}/resetcallbacks", "" -> "204", "Make delayed tasks ready now", one(Operation::ResetCallbacks);
        Operate DELETE "/workflow/{id}/remove?archiveWorkflow", "" -> "", "Delete a run", one(Operation::Remove);
        Operate DELETE "/workflow/{id}/terminate-remove?reason", "" -> "", "Terminate a run and delete it", one(Operation::TerminateAndRemove);
        Operate PUT "/workflow/bulk/pause", "string[]" -> "BulkResponse", "Pause runs", many(Operation::Pause);
        Operate PUT "/workflow/bulk/resume", "string[]" -> "BulkResponse", "Resume runs", many(Operation::Resume);
        Operate POST "/workflow/bulk/terminate?reason&triggerFailureWorkflow", "string[]" -> "BulkResponse", "Terminate runs", many(Operation::Terminate);
        Operate POST "/workflow/bulk/retry", "string[]" -> "BulkResponse", "Retry runs", many(Operation::Retry);
        Operate POST "/workflow/bulk/restart?useLatestDefinitions", "string[]" -> "BulkResponse", "Restart runs", many(Operation::Restart);
        Operate DELETE "/workflow/bulk/remove?archiveWorkflow", "string[]" -> "BulkResponse", "Delete runs", many(Operation::Remove);
        Operate DELETE "/workflow/bulk/terminate-remove?reason", "string[]" -> "BulkResponse", "Terminate and delete runs", many(Operation::TerminateAndRemove);
        Read POST "/workflow/bulk/search?includeTasks", "string[]" -> "BulkResponse", "Get runs", operations::show_many;
    }
}

fn tasks() -> Vec<Route> {
    table! {
        Work GET "/tasks/poll/batch/{taskType}?workerid&domain&count&timeout", "" -> "Task[]", "Take tasks as soon as there are any", tasks::poll_batch;
        Work GET "/tasks/poll/{taskType}?workerid&domain", "" -> "Task?", "Take a task", tasks::poll;
        Report POST "/tasks", "TaskResult" -> "text", "Report a task's result", tasks::update;
        Work POST "/tasks/update-v2", "TaskResult" -> "Task?", "Report a task's result, and take the next", tasks::update_and_poll;
        Read GET "/tasks/{id}", "" -> "Task", "Get a task", tasks::show;
        Read GET "/tasks/{id}/report", "" -> "object", "Get a wait's story", tasks::report;
        Read GET "/tasks/{id}/log", "" -> "object[]", "Get a task's log", tasks::log;
        Report POST "/tasks/{id}/log", "text" -> "", "Add a line to a task's log", tasks::add_log;
        Drive POST "/tasks/{id}/{status}/signal", "object" -> "", "Update a run's first open wait", tasks::signal;
        Drive POST "/tasks/{id}/{status}/signal/sync?returnStrategy&timeoutMillis", "object" -> "SignalResponse", "Signal a run, and hold on", tasks::signal_and_hold;
        Drive POST "/tasks/{id}/{reference}/{status}?workerid", "object" -> "text", "Update a run's task by its reference", tasks::update_by_reference;
        Drive POST "/tasks/{id}/{reference}/{status}/sync?workerid", "object" -> "Workflow", "Update a task by reference, and get the run", tasks::update_by_reference_and_show;
        Drive POST "/queue/update/{id}/{reference}/{status}", "object" -> "text", "Update a run's task by its reference", tasks::update_by_reference;
        Drive POST "/queue/update/{id}/task/{taskId}/{status}", "object" -> "", "Update a run's task by its id", tasks::update_by_id;
        Drive POST "/human/tasks/{id}/update?complete", "object" -> "", "Save or submit a HUMAN task's form", tasks::fill_form;
        Drive POST "/human/tasks/update/taskRef?workflowId&taskRefName&complete&iteration", "object" -> "", "Save or submit a form by reference", tasks::fill_form_by_reference;
        Read GET "/tasks/queue/sizes?taskType", "" -> "object", "Count the ready tasks of these types", queues::sizes;
        Read GET "/tasks/queue/size?taskType&domain", "" -> "integer", "Count the ready tasks of one queue", queues::size;
        Read GET "/tasks/queue/all", "" -> "object", "Count the ready tasks of each queue", queues::all;
        Read GET "/tasks/queue/all/verbose", "" -> "object", "Count the ready tasks of each queue, by shard", queues::all_verbose;
        Read GET "/tasks/queue/polldata?taskType", "" -> "object[]", "Get the latest polls for a type", queues::polls;
        Read GET "/tasks/queue/polldata/all", "" -> "object[]", "Get the latest poll of each queue", queues::polls;
        Drive POST "/tasks/queue/requeue/{taskType}", "" -> "text", "Count the ready tasks of a type; none ever needs requeueing", queues::requeue;
    }
}

fn searches() -> Vec<Route> {
    let find = |search: Search| move |engine, query| search.answer(engine, query);
    table! {
        Read GET concat!(searching!("/workflow/search"), "&topLevelOnly&includePayloads"), "" -> "SearchResult", "Find summaries of runs", find(Search::Summaries(Subject::Runs));
        Read GET searching!("/workflow/search-v2"), "" -> "SearchResult", "Find runs", find(Search::Runs);
        Read GET searching!("/workflow/search-by-tasks"), "" -> "SearchResult", "Find summaries of runs by their tasks", find(Search::SummariesOfRunsByTask);
        Read GET searching!("/workflow/search-by-tasks-v2"), "" -> "SearchResult", "Find runs by their tasks", find(Search::RunsByTask);
        Read GET searching!("/tasks/search"), "" -> "SearchResult", "Find summaries of tasks", find(Search::Summaries(Subject::Tasks));
        Read GET searching!("/tasks/search-v2"), "" -> "SearchResult", "Find tasks", find(Search::Tasks);
        Read GET searching!("/scheduler/search/executions"), "" -> "SearchResult", "Find the firings of schedules", find(Search::Summaries(Subject::Firings));
        Read GET "/workflow/running/{name}?version&startTime&endTime", "" -> "string[]", "List the ids of a workflow's open runs", search::running;
        Read GET "/workflow/{name}/correlated/{correlationId}?includeClosed&includeTasks", "" -> "Workflow[]", "Find runs by correlation id", search::correlated;
        Read POST "/workflow/{name}/correlated?includeClosed&includeTasks", "string[]" -> "object", "Find runs by correlation ids", search::correlated_many;
        Read POST "/workflow/correlated/batch?includeClosed&includeTasks", "object" -> "object", "Find runs by names and correlation ids", search::correlated_batch;
    }
}

fn events() -> Vec<Route> {
    table! {
        Drive POST "/events", "Event" -> "object", "Publish an event", events::publish;
        Read GET "/events?name&key&after&size", "" -> "object[]", "List the kept events of a name, oldest first", events::list;
        Read GET "/events/failures?handler&after&size", "" -> "object", "List the actions that have had no effect, oldest first", event_failures::list_failures;
        Read GET "/events/failures/{id}", "" -> "object", "Get a failure, with its event's payload", event_failures::get_failure;
        Drive POST "/events/failures/{id}/retry", "" -> "object", "Attempt a failed action again now", event_failures::retry_failure;
        Drive DELETE "/events/failures/{id}", "" -> "", "Discard a failure", event_failures::discard_failure;
        Drive POST "/event/handleIncomingEvent", "object" -> "", "Publish the body as the event that its key `event` names", events::publish_flat;
        Read GET "/event", "" -> "EventHandler[]", "List event handlers", events::handlers;
        Admin POST "/event", "EventHandler" -> "", "Create an event handler, or a list of them", events::create_handlers;
        Admin PUT "/event", "EventHandler" -> "", "Replace an event handler", events::replace_handler;
        Read GET "/event/{name}?activeOnly", "" -> "EventHandler[]", "List the handlers of the event with this name", events::handlers_of;
        Admin DELETE "/event/{name}", "" -> "", "Delete the handler with this name", events::delete_handler;
        Read GET "/event/handler/{name}", "" -> "EventHandler", "Get an event handler", events::handler;
    }
}

fn schedules() -> Vec<Route> {
    let pause = |is_paused: bool| move |engine, name, query| schedules::pause(is_paused, engine, name, query);
    let pause_many = |is_paused: bool| move |engine, body| schedules::pause_many(is_paused, engine, body);
    let pause_all = |is_paused: bool| move |engine| schedules::pause_all(is_paused, engine);
    table! {
        Admin POST "/scheduler/schedules", "WorkflowSchedule" -> "WorkflowSchedule", "Create or replace a schedule", schedules::save;
        Read GET "/scheduler/schedules?workflowName", "" -> "WorkflowSchedule[]", "List schedules", schedule_search::list_schedules;
        Read GET "/scheduler/schedules/search?workflowName&scheduleName&paused&freeText&start&size&sort", "" -> "SearchResult", "Find schedules", schedule_search::search_schedules;
        Read GET "/scheduler/schedules/{name}", "" -> "WorkflowSchedule", "Get a schedule", schedules::show;
        Admin DELETE "/scheduler/schedules/{name}", "" -> "", "Delete a schedule", schedules::delete;
        Operate PUT "/scheduler/schedules/{name}/pause?reason", "" -> "", "Pause a schedule", pause(true);
        Operate GET "/scheduler/schedules/{name}/pause?reason", "" -> "", "Pause a schedule, as Go's SDK asks", pause(true);
        Operate PUT "/scheduler/schedules/{name}/resume", "" -> "", "Resume a schedule", pause(false);
        Operate GET "/scheduler/schedules/{name}/resume", "" -> "", "Resume a schedule, as Go's SDK asks", pause(false);
        Operate PUT "/scheduler/bulk/pause", "string[]" -> "BulkResponse", "Pause schedules", pause_many(true);
        Operate PUT "/scheduler/bulk/resume", "string[]" -> "BulkResponse", "Resume schedules", pause_many(false);
        Operate GET "/scheduler/admin/pause", "" -> "object", "Stop every schedule", pause_all(true);
        Operate GET "/scheduler/admin/resume", "" -> "object", "Let schedules fire again", pause_all(false);
        Operate GET "/scheduler/admin/requeue", "" -> "object", "Do nothing; no firing ever needs requeueing", schedules::done;
        Read GET "/scheduler/nextFewSchedules?cronExpression&zoneId&scheduleStartTime&scheduleEndTime&limit", "" -> "integer[]",
            "Get the next moments of a cron expression", schedules::foresee;
    }
}

fn waits() -> Vec<Route> {
    table! {
        Read GET "/waits?from&to&workflow&workflowId&correlationId&kind&after&size", "" -> "object", "Page through open waits, in the order they wake", waits::list;
        Read GET "/waits/forecast?from&to&bucket&workflow&workflowId&correlationId&kind", "" -> "object", "Count open waits by when they wake", waits::forecast;
        Operate PUT "/waits/{taskId}", "object" -> "object", "Move a wait to `until`, or to `duration` from now", waits::reschedule;
        Operate POST "/waits/shift?dryRun", "object" -> "object", "Move all waits that match a filter", waits::shift;
        Read GET "/waits/shifts", "" -> "object[]", "List the bulk changes that have not finished", waits::list_shifts;
        Operate POST "/waits/shifts/{id}/resume", "" -> "object", "Finish a bulk change that was cut short", waits::resume_shift;
        Operate DELETE "/waits/shifts/{id}", "" -> "", "Discard a bulk change that was cut short", waits::discard_shift;
        Read GET "/calendars", "" -> "object[]", "List business calendars", calendars::list;
        Read GET "/calendars/{name}", "" -> "object", "Get a business calendar", calendars::show;
        Admin PUT "/calendars/{name}", "object" -> "object", "Create or replace a business calendar", calendars::save;
        Admin DELETE "/calendars/{name}", "" -> "", "Delete a business calendar", calendars::delete;
        Admin PUT "/calendars/{name}/holidays", "text" -> "object", "Replace its holidays with an iCalendar file's", calendars::import_holidays;
    }
}

fn workspace() -> Vec<Route> {
    table! {
        Read GET "/settings", "" -> "object", "Get the workspace's settings", workspace::settings;
        Admin PUT "/settings", "object" -> "object", "Change the settings that the body names", workspace::change_settings;
        Read GET "/environment", "" -> "object[]", "List global variables", workspace::variables;
        Read GET "/environment/{name}", "" -> "text", "Get a global variable", workspace::variable;
        Admin PUT "/environment/{name}", "text" -> "", "Set a global variable", workspace::set_variable;
        Admin DELETE "/environment/{name}", "" -> "", "Delete a global variable", workspace::delete_variable;
        Read GET "/usage?from&to", "" -> "object", "Sum credits by workflow and day", workspace::usage;
        Read GET "/clock", "" -> "object", "Get the time", workspace::clock;
        Operate POST "/clock/advance", "object" -> "object", "Move a virtual clock `by` a duration or `to` a moment", workspace::advance_clock;
        Anyone GET "/health", "" -> "object", "Check that the server is up", health::health;
        Anyone POST "/token", "object" -> "object", "Trade `keyId` and `keySecret` for a token; 404 if there are no keys", access::token;
        AnyKey GET "/token/userInfo", "" -> "object", "Get the caller's name and role", access::user;
        Read GET "/set-aside", "" -> "object[]", "List the runs that cannot move, and why", health::set_aside;
        Operate DELETE "/set-aside/{key}", "" -> "", "Delete a damaged run by its key", health::remove_set_aside;
        AnyKey GET "/version", "" -> "text", "Get the server's version", async || text_reply(env!("CARGO_PKG_VERSION"));
        AnyKey GET "/openapi.json", "" -> "object", "Get this document", async || json_reply(&openapi::document());
    }
}

fn tag_routes(path: &'static str, on_what: Tagged) -> Vec<Route> {
    let change =
        |change: TagChange| move |engine, name, body| tags::change(on_what, change, engine, name, body);
    table! {
        Read GET path, "" -> "Tag[]", "List tags", move |engine, name| tags::show(on_what, engine, name);
        Admin POST path, "Tag" -> "", "Add a tag", change(TagChange::Add);
        Admin PUT path, "Tag[]" -> "", "Replace all tags", change(TagChange::Replace);
        Admin DELETE path, "Tag" -> "", "Remove a tag, or a list of them", change(TagChange::Remove);
    }
}

impl Route {
    pub fn path(&self) -> String {
        format!("/api{}", self.target.split('?').next().unwrap_or_default())
    }

    /// Returns the handler. On Fermata's own routes it rejects unknown query parameters; on Conductor's it ignores
    /// them, because the SDKs send some that mean nothing here.
    fn into_handler(self) -> MethodRouter<Engine> {
        let (path, known_names) = self.target.split_once('?').unwrap_or((self.target, ""));
        let segments: Vec<_> = path.split('/').skip(1).collect();
        if CONDUCTOR_SEGMENTS.contains(&segments[0])
            && !EXTENSION_SEGMENTS.contains(&segments[segments.len() - 1])
        {
            return self.handler;
        }
        self.handler.route_layer(from_fn_with_state(known_names, check_query_parameters))
    }
}

/// Every route but the console's.
pub fn endpoints() -> Vec<Endpoint> {
    let outside_api = [
        ("/health", Access::Anyone, get(health::health)),
        ("/ready", Access::Anyone, get(health::readiness)),
        ("/metrics", Access::Read, get(health::metrics)),
    ];
    let outside_api = outside_api.map(|(path, access, handler)| ("GET", path.to_owned(), access, handler));
    let all = all()
        .into_iter()
        .map(|route| (route.method, route.path(), route.access, route.into_handler()))
        .chain(outside_api);
    all.map(|(method, path, access, handler)| Endpoint {
        method,
        path,
        access,
        audience: Audience::Programs,
        handler,
    })
    .collect()
}

pub(crate) fn or_refusal(router: Router<Engine>) -> Router<Engine> {
    router
        .fallback(async |method: Method, uri: Uri| no_route(StatusCode::NOT_FOUND, &method, &uri))
        .method_not_allowed_fallback(async |method: Method, uri: Uri| {
            no_route(StatusCode::METHOD_NOT_ALLOWED, &method, &uri)
        })
}

fn no_route(status: StatusCode, method: &Method, uri: &Uri) -> ApiError {
    let hint = if uri.path().starts_with("/api/") { "" } else { "; the API is under /api" };
    ApiError::new(status, format!("There is no route for {method} {}{hint}", excerpt(uri.path())))
}
