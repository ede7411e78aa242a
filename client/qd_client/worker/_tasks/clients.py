"""Which client a task uses."""

import os

from qd_client import Client
from qd_client.worker._jobs import running_job

_of_this_process: Client | None = None
_from_environment: tuple[object, Client] | None = None


def use_in_this_process(client: Client) -> None:
    """For a child of `qd worker`, whose hooks and threads run outside any job."""
    global _of_this_process
    _of_this_process = client


def default_client() -> Client:
    job = running_job.get()
    return job.client if job else _of_this_process or _client_of_environment()


def _client_of_environment() -> Client:
    global _from_environment
    variables = url, _ = os.environ.get("QD_URL"), os.environ.get("QD_TOKEN")
    known = _from_environment
    if known is None or known[0] != variables:
        if known:
            known[1]._pool._drop_idle()  # Handles may still use it.
        known = _from_environment = variables, Client(url)
    return known[1]
