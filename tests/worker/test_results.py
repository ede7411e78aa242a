"""Results, progress and snoozing, in every way to run a worker."""

import asyncio
import functools
import logging
import math
import re
import threading
import time
import urllib.request

import pytest

from qd.testing import Daemon
from qd_client import Client
from qd_client.worker import (
    Handle,
    JobFailed,
    ResultLost,
    Snooze,
    Worker,
    current_job,
    enqueue,
    report_progress,
)
from tests.client.full_disk import FillableDaemon
from tests.support.environment import eventually
from tests.worker.processes import counts

APP = "tests.worker.results:worker"
WAYS = {
    "run": lambda worker, client: worker.run(client, burst=True, concurrency=8, grace=5),
    "serve": lambda worker, client: asyncio.run(worker.serve(client, burst=True, grace=5)),
    "drain": Worker.drain,
    "drain_async": lambda worker, client: asyncio.run(worker.drain_async(client)),
}


@pytest.fixture(params=WAYS)
def work(request):
    return WAYS[request.param]


def kept(client, type, data=None, **options):
    return Handle("jobs", enqueue(client, "jobs", type, data, keep=60, **options), client=client)


def record_requests(monkeypatch):
    """Those of a dispatcher in this process."""
    from qd_client._channel import Channel

    sent, send = [], Channel.request

    def request(channel, op, *rest, **options):
        sent.append(op)
        return send(channel, op, *rest, **options)

    monkeypatch.setattr(Channel, "request", request)
    return sent


def test_what_any_handler_returns_is_the_result(qd_client, worker, work):
    async def echo(job):
        return job.data

    worker.job("plain")(lambda job: job.data)
    worker.job("async")(echo)
    worker.job("wrapped")(functools.wraps(echo)(lambda job: echo(job)))
    values = [None, 0, "", "result lost: not really", {"é": [1.5]}, "x" * 100_000]
    handles = [kept(qd_client, type, it) for type in ("plain", "async", "wrapped") for it in values]
    enqueue(qd_client, "jobs", "plain", "not kept")

    work(worker, qd_client)

    assert [handle.result(0) for handle in handles] == values * 3
    assert counts(qd_client, "jobs") == {}


@pytest.mark.parametrize(
    ("value", "reason"),
    [
        (lambda: threading.Lock(), "not JSON serializable"),
        (lambda: math.nan, "Out of range float"),
        (lambda: "x" * 20_000, "the daemon refused it"),
        (lambda: "x" * 40_000_000, "the daemon refused it"),
    ],
    ids=["unserialisable", "nan", "over the body", "over the frame"],
)
def test_a_result_that_cannot_be_stored_is_acked_with_the_reason(
    tmp_path, worker, work, caplog, value, reason
):
    worker.job("bad")(lambda job: value())
    worker.job("good")(lambda job: 1)
    with Daemon(tmp_path, "--max-body", "16KiB") as daemon, Client(daemon.url) as client:
        bad, good = kept(client, "bad"), kept(client, "good")
        work(worker, client)

        with pytest.raises(ResultLost, match=reason):
            bad.result(0)
        assert (bad.info().outcome, bad.info().attempt, good.result(0)) == ("acked", 1, 1)
    (line,) = [it.message for it in caplog.records if it.levelno >= logging.WARNING]
    assert re.search(f"bad done after .*result lost: .*{reason}", line)


def test_a_full_disk_costs_the_result_and_the_progress_but_not_the_job(tmp_path, worker, work, caplog):
    worker.job("a")(lambda job: job.report("half") or job.data)
    with FillableDaemon(tmp_path) as daemon, Client(daemon.url) as client:
        handles = [kept(client, "a", it) for it in (1, 2, None)]
        daemon.fill()
        work(worker, client)

        for handle in handles:
            with pytest.raises(ResultLost, match="has no result"):
                handle.result(0)
            assert (handle.info().outcome, handle.info().attempt) == ("acked", 1)
    assert caplog.text.count("result lost: the daemon refused it: the disk is full") == 3


def test_a_swallowed_exception_is_no_result(qd_client, worker, work):
    @worker.middleware
    def swallow(job):
        try:  # noqa: SIM105
            yield
        except ZeroDivisionError:
            pass

    worker.job("invert")(lambda job: 1 / job.data)
    good, bad = kept(qd_client, "invert", 2), kept(qd_client, "invert", 0)
    work(worker, qd_client)
    assert good.result(0) == 0.5
    with pytest.raises(ResultLost, match="swallowed"):
        bad.result(0)


@pytest.mark.parametrize("keep", [0, 60])
def test_acks_stay_batched_and_only_a_kept_jobs_result_is_encoded(qd_client, worker, monkeypatch, keep):
    encoded = []

    class Watched(dict):
        def items(self):
            encoded.append(self)
            return super().items()

    @worker.job("a")
    async def handler(job):
        return Watched(a=1)

    qd_client.put_many("jobs", ["0"] * 160, headers={"job-type": "a"}, keep=keep)
    sent = record_requests(monkeypatch)
    worker.run(qd_client, burst=True, concurrency=16)

    assert len(encoded) == (160 if keep else 0)
    assert sent.count("ack") + sent.count("atomic") <= 80
    assert counts(qd_client, "jobs") == {}


@pytest.mark.parametrize(
    ("type", "reason"), [("fatal", "its process .*SIGKILL"), ("endless", "its process was stopped")]
)
def test_a_child_that_ends_between_a_job_and_its_result_yields_no_silent_none(
    qd_client, start, processes, type, reason
):
    neighbour = kept(qd_client, "gated", ["a", None])
    start(APP, "--concurrency=2")
    processes.await_mark("start a")
    handle = kept(qd_client, f"{type}-result")

    with pytest.raises(ResultLost, match=f"the job was done, but {reason}"):
        handle.result(60)
    processes.open("a")
    assert (neighbour.result(60), neighbour.info().attempt) == ("a", 1)
    assert processes.marks(type) == [type]


def test_a_result_that_never_comes_does_not_fail_a_job_in_this_process(qd_client, worker):
    freed = threading.Event()

    class Endless(dict):
        def items(self):
            freed.wait(60)
            return []

    worker.job("a", time_limit=0.1)(lambda job: Endless(a=1))
    handle = kept(qd_client, "a")
    worker.run(qd_client, burst=True)
    freed.set()
    with pytest.raises(ResultLost, match="abandoned"):
        handle.result(0)


def test_a_commands_output_is_its_result(qd_client, start, processes):
    bodies = [b"hello\xff", b"", b"x" * 300_000]
    handles = [Handle("words", qd_client.put("words", body, keep=60)) for body in bodies]
    qd_client.put("words", "not kept")
    assert start("words", "--burst", "--", "tr", "a-z", "A-Z", LC_ALL="C").wait(60) == 0
    assert [handle.result(0) for handle in handles] == [body.upper() for body in bodies]
    assert "HELLO" in processes.log
    assert "NOT KEPT" in processes.log


def test_a_command_that_prints_too_much_is_done_without_a_result(qd_client, start):
    handle = Handle("words", qd_client.put("words", "", keep=60))
    worker = start("words", "--burst", "--", "head", "-c", "17000000", "/dev/zero")
    assert worker.wait(60) == 0
    with pytest.raises(ResultLost, match="more than 16 MiB"):
        handle.result(0)


def test_progress_shows_while_the_handler_blocks_the_loop_and_the_last_value_stays(qd_client, worker, work):
    @worker.job("a")
    async def handler(job):
        assert current_job() is job
        for step in "first", "second":
            report_progress(step)
            eventually(lambda step=step: handle.progress() == step)
        job.report({"done": 3, "of": 3})

    handle = kept(qd_client, "a")
    work(worker, qd_client)
    assert (handle.result(0), handle.progress()) == (None, '{"done":3,"of":3}')


def test_a_tight_loop_of_reports_makes_few_requests(qd_client, worker, monkeypatch):
    @worker.job("a")
    def handler(job):
        for number in range(200_000):
            job.report(str(number))

    handle, sent, began = kept(qd_client, "a"), record_requests(monkeypatch), time.monotonic()
    worker.run(qd_client, burst=True)
    assert handle.progress() == "199999"
    assert sent.count("progress") <= 2 + 5 * (time.monotonic() - began)


@pytest.mark.parametrize(
    "progress", ["é" * 5000, "\ud800", math.nan, threading.Lock(), {(1, 2): 3}], ids=range(5)
)
def test_no_progress_fails_a_job(qd_client, worker, progress):
    worker.job("a")(lambda job: job.report(progress))
    handle = kept(qd_client, "a")
    worker.run(qd_client, burst=True)
    assert handle.result(0) is None
    assert 0 < len(handle.progress().encode()) <= 1024


def test_a_failed_job_keeps_its_last_progress(qd_client, start, processes):
    handle = Handle("jobs", enqueue(qd_client, "jobs", "gated", ["a", "give up"]))
    start(APP)
    eventually(lambda: handle.progress() == "at a")
    processes.open("a")
    eventually(lambda: handle.state() == "dead")
    assert handle.progress() == "past a"


def test_a_kept_job_that_is_cancelled_while_it_runs_is_logged_so(qd_client, start, processes):
    handle = kept(qd_client, "gated", ["a", None])
    start(APP)
    processes.await_mark("start a")
    assert handle.cancel(force=True)
    processes.open("a")
    processes.await_log("gated cancelled after")
    with pytest.raises(JobFailed, match="was cancelled"):
        handle.result(0)


def test_a_snooze_spends_no_attempt_and_is_no_failure(qd_client, worker, work, caplog):
    @worker.job("a")
    def handler(job):
        raise Snooze(3600)

    handle = kept(qd_client, "a", max_attempts=1)
    work(worker, qd_client)

    info = handle.info()
    assert (info.state, info.attempt, info.error, info.failures) == ("delayed", 0, None, [])
    assert info.due_at.timestamp() > time.time() + 3000
    assert [it for it in caplog.records if it.levelno > logging.INFO] == []


def test_snoozes_are_logged_and_counted(qd_client, start, processes):
    handle = kept(qd_client, "patient", max_attempts=1)
    start(APP, "--http", "127.0.0.1:0")
    processes.await_mark("look 1", times=3)
    processes.open("ready")
    assert handle.result(30) == 1
    processes.await_log("patient done")

    snoozes = len(processes.marks("look")) - 1
    assert len(re.findall("INFO job 1 patient snoozed .*runs again in 0.02 s", processes.log)) == snoozes
    assert "Traceback" not in processes.log
    with urllib.request.urlopen(re.search(r"http://\S+", processes.log)[0] + "/metrics") as reply:
        assert f'{{outcome="snoozed",queue="jobs",type="patient"}} {snoozes}.0' in reply.read().decode()


@pytest.mark.parametrize("delay", [-1, math.nan, math.inf, None, "5"])
def test_a_snooze_needs_a_real_delay(delay):
    with pytest.raises((TypeError, ValueError)):
        Snooze(delay)
