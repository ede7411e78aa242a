"""The worker that `qd worker tests.worker.flows:worker` runs."""

import os
import signal

from qd_client.worker import Worker, enqueue
from tests.worker.processes import mark, wait_at

worker = Worker("jobs")


class FatalOnce(dict):
    def items(self):
        if self["attempt"] == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        return super().items()


@worker.job("split")
def split(job):
    enqueue(job.flow, "jobs", "leaf", job.attempt)
    return FatalOnce(attempt=job.attempt)


@worker.job("part")
def part(job):
    return FatalOnce(attempt=job.attempt)


@worker.job("leaf")
async def leaf(job):
    return job.data


@worker.job("gather")
async def gather(job):
    return [each async for each in job.results_async()]


@worker.job("gated")
def gated(job):
    job.flow.put("added", "x")
    mark("gated")
    wait_at("gate")


@worker.job("too-many")
def too_many(job):
    job.flow.put_many("added", ["x"] * 10_000)
