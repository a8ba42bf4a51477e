"""Workers for quote-follow-up.json, on Conductor's Python SDK.

    pip install conductor-python==2.0.0
    python examples/quote_worker.py

The server is http://localhost:8080/api unless CONDUCTOR_SERVER_URL names another.
"""

from conductor.client.automator.task_handler import TaskHandler
from conductor.client.configuration.configuration import Configuration
from conductor.client.worker.worker_task import worker_task

# Stands for your own database. Any other quote is still pending.
STATUSES = {"Q-2": "accepted"}


@worker_task(task_definition_name="fetch_quote")
def fetch_quote(quote_id: str) -> dict[str, str]:
    return {"id": quote_id, "status": STATUSES.get(quote_id, "pending")}


@worker_task(task_definition_name="create_task")
def create_task(title: str, quote_id: str) -> dict[str, str]:
    print(f"To do for {quote_id}: {title}", flush=True)
    return {"title": title}


def main() -> None:
    with TaskHandler(configuration=Configuration()) as handler:
        handler.start_processes()
        handler.join_processes()


if __name__ == "__main__":
    main()
