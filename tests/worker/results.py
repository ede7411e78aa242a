"""The worker that `qd worker tests.worker.results:worker` runs."""

import os
import signal

from qd_client.worker import GiveUp, Snooze, Worker
from tests.worker.processes import is_open, mark, wait_at

worker = Worker("jobs")


class Fatal(dict):
    def items(self):
        os.kill(os.getpid(), signal.SIGKILL)


class Endless(dict):
    def items(self):
        wait_at("never")


@worker.job("echo")
def echo(job):
    mark(f"echo {job.id}")
    return job.data


@worker.job("fatal-result")
def fatal_result(job):
    mark("fatal")
    return Fatal(a=1)


@worker.job("endless-result", time_limit=0.3)
def endless_result(job):
    mark("endless")
    return Endless(a=1)


@worker.job("gated")
def gated(job):
    """Its data is its name, which is its gate's too, and then how it ends."""
    name, ending = job.data
    job.report(f"at {name}")
    mark(f"start {name}")
    wait_at(name)
    job.report(f"past {name}")
    mark(f"end {name}")
    if ending:
        raise {"fail": KeyError("index"), "give up": GiveUp("no index"), "snooze": Snooze(0)}[ending]
    return name


@worker.job("patient")
async def patient(job):
    mark(f"look {job.attempt}")
    if not is_open("ready"):
        raise Snooze(0.02)
    return job.attempt
