"""Workflows made with the SDK's builders, and driven with its clients."""

import pytest
from conductor.client.configuration.configuration import Configuration
from conductor.client.configuration.settings.authentication_settings import AuthenticationSettings
from conductor.client.http.models import StartWorkflowRequest, TaskDef, TaskResult
from conductor.client.http.models.workflow_state_update import WorkflowStateUpdate
from conductor.client.orkes_clients import OrkesClients
from conductor.client.workflow.task.do_while_task import LoopTask
from conductor.client.workflow.task.human_task import HumanTask
from conductor.client.workflow.task.inline import InlineTask
from conductor.client.workflow.task.set_variable_task import SetVariableTask
from conductor.client.workflow.task.simple_task import SimpleTask
from conductor.client.workflow.task.switch_task import SwitchTask
from conductor.client.workflow.task.wait_task import WaitForDurationTask, WaitTask, WaitUntilTask
from conftest import build, story


def test_every_kind_of_wait_outlasts_the_builders_default_timeout(server):
    workflow = build(
        server,
        LoopTask("twice", 2, [WaitForDurationTask("hour", 3600)]),
        WaitUntilTask("day", "2027-01-05"),
        WaitTask("moment", wait_until="2027-01-06 05:25 PST"),
    )
    run_id = workflow.start_workflow_with_input({})
    end = server.advance(to="2027-01-06T13:25Z")
    run = server.ended(run_id)
    assert (run.status, run.end_time, len(run.tasks)) == ("COMPLETED", end, 5)


def test_execute_stops_at_a_wait_and_signals_take_it_on(server):
    choose = SwitchTask("choose", "${second.output.answer}").switch_case("yes", [SetVariableTask("chosen")])
    build(
        server,
        InlineTask("double", "$.n * 2", {"n": "${workflow.input.n}"}),
        WaitTask("first"),
        WaitTask("second"),
        choose,
    )
    executor = server.clients.get_workflow_executor()
    run = executor.execute("built", 1, {"n": 21})
    assert (run.status, run.tasks[0].output_data) == ("RUNNING", {"result": 42})

    stop = executor.signal(run.workflow_id, "COMPLETED", {}, return_strategy="BLOCKING_TASK")
    assert stop.reference_task_name == "second"
    executor.signal_async(run.workflow_id, "COMPLETED", {"answer": "yes"})
    assert story(executor.get_workflow(run.workflow_id, include_tasks=True))[-1] == "chosen COMPLETED"


def test_tasks_are_polled_and_updated_in_every_way(server):
    metadata, tasks = server.clients.get_metadata_client(), server.clients.get_task_client()
    runs = server.clients.get_workflow_client()
    metadata.register_task_def(TaskDef(name="work", retry_count=1, retry_delay_seconds=0))
    assert metadata.get_task_def("work").retry_count == 1
    build(server, [[SimpleTask("work", "work")], [HumanTask("review")]], WaitTask("last"))
    run_id = runs.start_workflow_by_name("built", {})

    tasks.update_task(tasks.poll_task("work").to_task_result(status="FAILED"))
    [retry] = tasks.batch_poll_tasks("work", count=5, timeout_in_millisecond=100)
    assert tasks.get_task(retry.task_id).retry_count == 1
    assert tasks.update_task_by_ref_name(run_id, "work", "COMPLETED", {}) == retry.task_id
    assert story(tasks.update_task_sync(run_id, "review", "COMPLETED", {}))[-1] == "last IN_PROGRESS"
    runs.update_variables(run_id, {"a": 1})
    update = WorkflowStateUpdate("last", TaskResult(status="COMPLETED"), {"b": 2})
    run = runs.update_state(run_id, update)
    assert (run.status, run.variables) == ("COMPLETED", {"a": 1, "b": 2})


def test_runs_are_steered_by_a_client_that_has_a_key(server):
    build(server, WaitTask("forever"))
    key = AuthenticationSettings(key_id="id", key_secret="secret")
    runs = OrkesClients(
        Configuration(server_api_url=server.url, authentication_settings=key)
    ).get_workflow_client()
    run_id = runs.start_workflow(StartWorkflowRequest(name="built"))
    statuses = []
    for steer in [runs.pause_workflow, runs.resume_workflow, runs.terminate_workflow]:
        steer(run_id)
        statuses.append(runs.get_workflow_status(run_id).status)
    assert statuses == ["PAUSED", "RUNNING", "TERMINATED"]


def test_a_refusal_reaches_the_caller_with_its_cause(server):
    with pytest.raises(Exception, match="no such day"):
        build(server, WaitUntilTask("never", "2027-02-30"))
    assert server.clients.get_metadata_client().get_all_workflow_defs() == []
