"""Conductor's token flow, and the API under generated requests."""

import os
import subprocess
import sys

import pytest
from conductor.client.configuration.configuration import Configuration
from conductor.client.configuration.settings.authentication_settings import AuthenticationSettings
from conductor.client.http.models import StartWorkflowRequest, TaskResult, WorkflowDef, WorkflowTask
from conductor.client.http.rest import ApiException
from conductor.client.orkes_clients import OrkesClients
from conftest import PROJECT


def keys(server, *words):
    command = [os.environ["FERMATA_BINARY"], "keys", *words, *server.flags[:2]]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def sign_in(server, role):
    settings = AuthenticationSettings(key_id=role, key_secret=keys(server, "create", role, "--role", role))
    configuration = Configuration(server_api_url=server.url, authentication_settings=settings)
    return configuration, OrkesClients(configuration)


def test_the_sdk_gets_a_token_renews_it_and_is_held_to_its_role(server):
    (configuration, admin), (_, worker) = sign_in(server, "admin"), sign_in(server, "worker")
    task = WorkflowTask(name="work", task_reference_name="work", type="SIMPLE")
    admin.get_metadata_client().register_workflow_def(WorkflowDef(name="flow", version=1, tasks=[task]))
    runs, tasks = admin.get_workflow_client(), worker.get_task_client()
    run_id = runs.start_workflow(StartWorkflowRequest(name="flow"))
    polled = tasks.poll_task("work")
    tasks.update_task(TaskResult(workflow_instance_id=run_id, task_id=polled.task_id, status="COMPLETED"))

    configuration.update_token("no.longer.good")
    run = runs.get_workflow(run_id)
    assert (run.status, run.created_by) == ("COMPLETED", "admin")
    with pytest.raises(ApiException, match="has the role worker"):
        worker.get_workflow_client().start_workflow(StartWorkflowRequest(name="flow"))


@pytest.mark.parametrize("knows_ids", [False, True])
def test_no_generated_request_gets_a_500(server, tmp_path, knows_ids):
    secret = keys(server, "create", "admin", "--role", "admin")
    put = [os.environ["FERMATA_BINARY"], "workflow", "put", str(PROJECT / "examples"), "--url", server.url]
    subprocess.run([*put, "--api-key", secret], check=True)
    if knows_ids:
        start = [
            os.environ["FERMATA_BINARY"],
            "run",
            "start",
            "approval",
            "--url",
            server.url,
            "--api-key",
            secret,
        ]
        run_id = subprocess.run(start, check=True, capture_output=True, text=True).stdout.strip()
        known = {"id": run_id, "name": "approval", "reference": "decision", "status": "IN_PROGRESS"}
        lines = [f'"path.{name}" = "{value}"' for name, value in known.items()]
        (tmp_path / "schemathesis.toml").write_text(
            "\n".join(["[parameters]", '"query.waitForSeconds" = 1', *lines])
        )
    options = {
        "--checks": "not_a_server_error,response_schema_conformance",
        "--max-examples": os.environ.get("FERMATA_FUZZ_EXAMPLES", "5"),
        "--seed": "1",
        "--phases": "fuzzing" if knows_ids else "coverage,fuzzing",
        "--request-timeout": "30",
        "--header": f"Authorization: Bearer {secret}",
        "--suppress-health-check": "all",
        "--generation-database": "none",
    }
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{server.url}/openapi.json"]
    result = subprocess.run(
        [*command, *(word for pair in options.items() for word in pair)],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout[-6000:] + result.stderr
    assert "generated" in result.stdout
