"""Sub-workflows, events, search, schedules and the operation of runs, through the SDK."""

import httpx
import pytest
from conductor.client.http.api.workflow_bulk_resource_api import WorkflowBulkResourceApi
from conductor.client.http.api_client import ApiClient
from conductor.client.http.models import (
    RerunWorkflowRequest,
    SaveScheduleRequest,
    SkipTaskRequest,
    StartWorkflowRequest,
    TaskDef,
)
from conductor.client.http.models.correlation_ids_search_request import CorrelationIdsSearchRequest
from conductor.client.http.models.start_workflow_request import IdempotencyStrategy
from conductor.client.http.models.workflow_test_request import WorkflowTestRequest
from conductor.client.orkes.models.metadata_tag import MetadataTag
from conductor.client.workflow.task.do_while_task import ForEachTask
from conductor.client.workflow.task.dynamic_fork_task import DynamicForkTask
from conductor.client.workflow.task.dynamic_task import DynamicTask
from conductor.client.workflow.task.event_task import ConductorEventTask
from conductor.client.workflow.task.http_poll_task import HttpPollInput, HttpPollTask
from conductor.client.workflow.task.inline import InlineTask
from conductor.client.workflow.task.join_task import JoinTask
from conductor.client.workflow.task.json_jq_task import JsonJQTask
from conductor.client.workflow.task.simple_task import SimpleTask
from conductor.client.workflow.task.start_workflow_task import StartWorkflowTask
from conductor.client.workflow.task.sub_workflow_task import InlineSubWorkflowTask, SubWorkflowTask
from conductor.client.workflow.task.wait_task import WaitTask
from conftest import build, story
from openapi_spec_validator import validate


def test_a_signal_reaches_a_wait_through_two_sub_workflows(server):
    build(server, WaitTask("approval"), name="inner")
    middle = build(server, SubWorkflowTask("inner", "inner", 1), name="middle")
    run_id = build(server, InlineSubWorkflowTask("middle", middle)).start_workflow_with_input({})
    server.clients.get_workflow_executor().signal_async(run_id, "COMPLETED", {"approved": True})
    run = server.ended(run_id)
    assert (run.status, run.output["approved"]) == ("COMPLETED", True)


def test_tasks_are_chosen_and_forked_from_data(server):
    fork = DynamicForkTask("fork", join_task=JoinTask("join"))
    fork.input_parameter("dynamicTasks", "${plan.output.result.tasks}")
    fork.input_parameter("dynamicTasksInputs", {"a": {"n": 1}, "b": {"n": 2}})
    plan = JsonJQTask("plan", '{tasks: [.names[] | {name: "work", taskReferenceName: .}]}')
    plan.input_parameter("names", "${workflow.input.names}")
    workflow = build(server, plan, fork, DynamicTask("${workflow.input.last}", "last"))
    run_id = workflow.start_workflow_with_input({"names": ["a", "b"], "last": "tidy"})

    tasks = server.clients.get_task_client()
    assert tasks.get_queue_size_for_task("work") == 2
    for task in tasks.batch_poll_tasks("work", count=5):
        tasks.update_task_by_ref_name(run_id, task.reference_task_name, "COMPLETED", task.input_data)
    tasks.update_task(tasks.poll_task("tidy", "worker-1").to_task_result(status="COMPLETED"))
    run = server.ended(run_id)
    joined = run.get_task(task_reference_name="join").output_data
    assert joined == {"a": {"result": {"n": 1}}, "b": {"result": {"n": 2}}}
    assert tasks.get_task_poll_data("tidy")[0].worker_id == "worker-1"


def test_a_loop_goes_over_a_list(server):
    shout = InlineTask("shout", "$.word.toUpperCase()", {"word": "${each.output.loopItem}"})
    workflow = build(server, ForEachTask("each", [shout], "${workflow.input.words}"))
    run = server.ended(workflow.start_workflow_with_input({"words": ["a", "b"]}))
    assert [task.output_data["result"] for task in run.tasks[1:]] == ["A", "B"]


def test_a_poll_parks_between_calls(server, counter):
    done = "$.output.response.body.calls === 3"
    poll = HttpPollTask("poll", HttpPollInput(done, polling_interval=60, uri=counter))
    run_id = build(server, poll).start_workflow_with_input({})
    server.advance(by="1 hour")
    assert server.ended(run_id).output["response"]["body"] == {"calls": 3}


def test_an_event_from_one_run_ends_the_wait_of_another(server):
    waiting = build(server, WaitTask("paid"), name="order").start_workflow_with_input({})
    complete = {"workflowId": "${order}", "taskRefName": "paid", "output": {"by": "${workflowType}"}}
    handler = {
        "name": "on_paid",
        "event": "conductor:payment:paid",
        "active": True,
        "actions": [{"action": "complete_task", "complete_task": complete}],
    }
    httpx.post(f"{server.url}/event", json=handler).raise_for_status()
    build(server, ConductorEventTask("tell", "paid").input_parameter("order", waiting), name="payment")
    start = StartWorkflowTask("start", "payment", StartWorkflowRequest())
    build(server, start).start_workflow_with_input({})
    assert server.ended(waiting).output["by"] == "payment"


def test_a_run_is_retried_skipped_rerun_restarted_and_removed(server):
    runs, tasks = server.clients.get_workflow_client(), server.clients.get_task_client()
    run_id = build(server, WaitTask("a"), WaitTask("b"), WaitTask("c")).start_workflow_with_input({})
    tasks.update_task_sync(run_id, "a", "FAILED", {})
    runs.retry_workflow(run_id)
    runs.skip_task_from_workflow(run_id, "b", SkipTaskRequest(task_output={"skipped": True}))
    run = tasks.update_task_sync(run_id, "a", "COMPLETED", {})
    assert sorted(story(run)) == ["a COMPLETED", "a FAILED", "b SKIPPED", "c IN_PROGRESS"]

    run = tasks.update_task_sync(run_id, "c", "COMPLETED", {})
    runs.rerun_workflow(run_id, RerunWorkflowRequest(re_run_from_task_id=run.tasks[-1].task_id))
    assert story(runs.get_workflow(run_id))[-1] == "c IN_PROGRESS"
    bulk = WorkflowBulkResourceApi(ApiClient(server.clients.configuration))
    assert bulk.terminate([run_id]).bulk_successful_results == [run_id]
    runs.restart_workflow(run_id)
    assert story(runs.get_workflow(run_id)) == ["a IN_PROGRESS"]
    runs.terminate_workflow(run_id)
    runs.delete_workflow(run_id)
    with pytest.raises(Exception, match="404"):
        runs.get_workflow(run_id)


def test_runs_are_started_once_and_found_at_once(server):
    build(server, WaitTask("forever"))
    runs = server.clients.get_workflow_client()
    once = {"idempotency_key": "k", "idempotency_strategy": IdempotencyStrategy.RETURN_EXISTING}
    first, again = (
        runs.start_workflow(StartWorkflowRequest("built", correlation_id="c1", **once)) for _ in range(2)
    )
    other = runs.start_workflow_by_name("built", {"city": "Lisbon"}, correlationId="c2")
    runs.pause_workflow(other)

    def found(**search):
        return [summary.workflow_id for summary in runs.search(**search).results]

    assert found(query="workflowType IN (built) AND status = 'RUNNING'") == [first] == [again]
    assert found(free_text="lisbon") == [other]
    assert runs.get_by_correlation_ids("built", ["c2"])["c2"][0].workflow_id == other
    batch = runs.get_by_correlation_ids_in_batch(CorrelationIdsSearchRequest(["c1"], ["built"]))
    assert batch["c1"][0].workflow_id == first


def test_a_schedule_fires_in_its_zone_until_it_is_paused(server):
    build(server, WaitTask("forever"))
    scheduler = server.clients.get_scheduler_client()
    daily = SaveScheduleRequest(name="daily", cron_expression="0 0 9 * * ?", zone_id="Asia/Tokyo")
    daily.start_workflow_request = StartWorkflowRequest("built")
    scheduler.save_schedule(daily)
    second = server.advance(to="2027-01-06 09:00 Asia/Tokyo")
    scheduler.pause_schedule("daily")
    server.advance(by="3 days")

    firings = scheduler.search_schedule_executions(
        query="scheduleName='daily'", sort="startTime:DESC"
    ).results
    assert [firing.scheduled_time for firing in firings] == [second, second - 86_400_000]
    assert server.clients.get_workflow_client().get_workflow(firings[0].workflow_id).status == "RUNNING"
    assert scheduler.get_schedule("daily").paused
    assert len(scheduler.get_next_few_schedule_execution_times("0 0 9 * * ?", limit=3)) == 3
    scheduler.set_scheduler_tags([MetadataTag("team", "sales")], "daily")
    assert [tag.key for tag in scheduler.get_scheduler_tags("daily")] == ["team"]
    scheduler.delete_schedule("daily")
    assert scheduler.get_all_schedules() == []


def test_tags_and_logs_come_back(server):
    metadata, tasks = server.clients.get_metadata_client(), server.clients.get_task_client()
    metadata.register_task_def(TaskDef(name="work"))
    build(server, SimpleTask("work", "work")).start_workflow_with_input({})
    metadata.set_workflow_tags([MetadataTag("a", "1"), MetadataTag("b", "2")], "built")
    metadata.delete_workflow_tag(MetadataTag("a", "1"), "built")
    metadata.addTaskTag(MetadataTag("c", "3"), "work")
    tags = metadata.get_workflow_tags("built") + metadata.getTaskTags("work")
    assert [(tag.key, tag.value) for tag in tags] == [("b", "2"), ("c", "3")]

    task_id = tasks.poll_task("work").task_id
    tasks.add_task_log(task_id, "half way")
    assert [line.log for line in tasks.get_task_logs(task_id)] == ["half way"]


def test_a_workflow_is_tried_on_mocks(server):
    definition = build(server, SimpleTask("work", "work")).to_workflow_def()
    mocks = {"work": [{"status": "FAILED"}, {"status": "COMPLETED", "output": {"n": 7}}]}
    trial = WorkflowTestRequest(name="built", workflow_def=definition, task_ref_to_mock_output=mocks)
    run = server.clients.get_workflow_client().test_workflow(trial)
    assert (story(run), run.output) == (["work FAILED", "work COMPLETED"], {"n": 7})


def test_the_openapi_document_is_valid(server):
    document = httpx.get(f"{server.url}/openapi.json").json()
    validate(document)
    assert any(path.endswith("/workflow/search") for path in document["paths"])
