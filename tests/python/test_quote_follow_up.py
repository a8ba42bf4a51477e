"""The model workflow, with its example worker, through a crash in mid-wait."""

import json
import os
import signal
import subprocess
import sys

import pytest
from conductor.client.http.api_client import ApiClient
from conductor.client.http.models import StartWorkflowRequest
from conftest import PROJECT


@pytest.fixture
def worker(server):
    process = subprocess.Popen(
        [sys.executable, PROJECT / "examples/quote_worker.py"],
        env={**os.environ, "CONDUCTOR_SERVER_URL": server.url},
        start_new_session=True,
    )
    yield
    # The SDK starts a process for each task type.
    os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def test_the_follow_up_comes_at_midnight_two_days_on_despite_a_crash(server, worker):
    definition = json.loads((PROJECT / "examples/quote-follow-up.json").read_text())
    model = ApiClient().deserialize_class(definition, "WorkflowDef")
    server.clients.get_metadata_client().register_workflow_def(model)
    runs = server.clients.get_workflow_client()
    pending, accepted = (
        runs.start_workflow(StartWorkflowRequest(name="quote_follow_up", input={"quoteId": quote}))
        for quote in ["Q-1", "Q-2"]
    )

    server.advance(by="1 day")
    server.kill()
    server.start()
    server.advance(to="2027-01-05 23:59:59.999 Europe/Madrid")
    assert [task.status for task in runs.get_workflow(pending).tasks] == ["COMPLETED", "IN_PROGRESS"]
    midnight = server.advance(by="1ms")

    run = server.ended(pending)
    assert (run.status, run.end_time) == ("COMPLETED", midnight)
    assert run.output == {"quoteStatus": "pending", "task": "Call the customer"}
    assert server.ended(accepted).output == {"quoteStatus": "accepted", "task": None}
