"""The worker that `qd worker tests.worker.tenants:worker` runs."""

import os

from qd_client.worker import Snooze, Worker
from tests.worker.processes import mark, wait_at

worker = Worker("jobs")


@worker.middleware
def marked(job):
    mark(f"start {job.tenant} {job.attempt}")
    yield


@worker.job("note")
def note(job):
    pass


@worker.job("fail")
def fail(job):
    raise KeyError("to")


@worker.job("gated")
def gated(job):
    mark(f"pid {os.getpid()}")
    wait_at("gate")


@worker.job("snooze")
def snooze(job):
    """Its data says whether it holds its tenant."""
    wait_at("gate")
    raise Snooze(600, hold_tenant=job.data)
