"""For `cargo xtask bench clients`: starts the workflow `wide`, does its tasks and reads it back."""

import json
import sys
import time
from pathlib import Path

from conductor.client.configuration.configuration import Configuration
from conductor.client.http.models import StartWorkflowRequest
from conductor.client.orkes_clients import OrkesClients


def main(url: str, input_file: str) -> None:
    clients = OrkesClients(Configuration(server_api_url=url))
    runs, tasks = clients.get_workflow_client(), clients.get_task_client()
    request = StartWorkflowRequest(name="wide", input=json.loads(Path(input_file).read_text()))
    begun = time.perf_counter()
    run_id = runs.start_workflow(request)
    while runs.get_workflow_status(run_id).status == "RUNNING":
        for task in tasks.batch_poll_tasks("work", count=100, timeout_in_millisecond=10):
            tasks.update_task(task.to_task_result(status="COMPLETED"))
    ended = time.perf_counter()
    assert runs.get_workflow(run_id).status == "COMPLETED"
    print([(ended - begun) * 1000, (time.perf_counter() - ended) * 1000])


main(*sys.argv[1:])
