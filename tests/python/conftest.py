"""The real binary, for Conductor's unmodified Python SDK to talk to."""

import itertools
import json
import os
import subprocess
import sys
import threading
import time
import uuid
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import httpx
import pytest
from conductor.client.configuration.configuration import Configuration
from conductor.client.orkes_clients import OrkesClients
from conductor.client.workflow.conductor_workflow import ConductorWorkflow

PROJECT = Path(__file__).parents[2]


class Server:
    def __init__(self, store):
        self.address = "127.0.0.1:0"
        self.flags = [
            "--store",
            store,
            "--virtual-clock",
            "2027-01-04T09:00:00Z",
            "--time-zone",
            "Europe/Madrid",
        ]
        self.start()
        self.url = f"http://{self.address}/api"
        self.clients = OrkesClients(Configuration(server_api_url=self.url))

    def start(self):
        command = [os.environ["FERMATA_BINARY"], "serve", "--listen", self.address, *self.flags]
        self.process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
        ready = next(line for line in self.process.stderr if "listening on" in line)
        self.address = ready.split("http://")[1].strip()
        threading.Thread(target=sys.stderr.writelines, args=[self.process.stderr], daemon=True).start()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def advance(self, **goal):
        return httpx.post(f"{self.url}/clock/advance", json=goal, timeout=90).raise_for_status().json()["now"]

    def ended(self, run_id):
        deadline = time.monotonic() + 90
        while (run := self.clients.get_workflow_client().get_workflow(run_id)).status == "RUNNING":
            assert time.monotonic() < deadline, [
                (task.reference_task_name, task.status) for task in run.tasks
            ]
            time.sleep(0.05)
        return run


@pytest.fixture
def server(tmp_path):
    database = os.environ.get("FERMATA_TEST_POSTGRES")
    server = Server(
        f"{database}?schema=test_{uuid.uuid4().hex}" if database else str(tmp_path / "fermata.db")
    )
    yield server
    server.kill()


@pytest.fixture
def counter():
    """The URL of a service that says how often it has been called."""
    calls = itertools.count(1)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"calls": next(calls)}).encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as service:
        threading.Thread(target=service.serve_forever).start()
        yield f"http://127.0.0.1:{service.server_port}/"
        service.shutdown()


def build(server, *tasks, name="built"):
    workflow = ConductorWorkflow(server.clients.get_workflow_executor(), name, 1)
    for task in tasks:
        workflow >>= task
    workflow.register(overwrite=True)
    return workflow


def story(run):
    return [f"{task.reference_task_name} {task.status}" for task in run.tasks]
