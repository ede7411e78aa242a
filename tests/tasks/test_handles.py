import asyncio
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import date

import pytest

from qd_client import Client, Unreachable
from qd_client.worker import GiveUp, Handle, JobFailed, NotKept, ResultLost, Worker, current_job
from tests.support.environment import eventually
from tests.worker.processes import ROOT
from tests.worker.secured import secured_daemon

worker = Worker("jobs")


@worker.task("day", backoff=0.01, max_attempts=2)
def day(number: int, fails: int = 0) -> date | None:
    if current_job().attempt <= fails:
        raise KeyError("no calendar")
    if number < 0:
        raise GiveUp("before our time")
    return date(2031, 5, number) if number else None


@worker.task("forget")
def forget() -> None: ...


@worker.task("wrong")
def wrong() -> int:
    return "many"


@worker.task("sleep", time_limit=0.05, max_attempts=1)
async def sleep() -> int:
    await asyncio.sleep(60)


@pytest.fixture(params=["plain", "async"])
def result(request):
    if request.param == "plain":
        return Handle.result
    return lambda handle, timeout=None: asyncio.run(handle.result_async(timeout))


def test_a_result_is_awaited_through_a_retry(start, result):
    handle = day.enqueue(4, fails=1)
    start(f"{__name__}:worker")
    assert result(handle) == date(2031, 5, 4)
    assert (handle.state(), len(handle.info().failures)) == ("done", 1)


def test_a_none_result_returns(qd_daemon, result):
    handles = day.enqueue(0), forget.options(keep=60).enqueue()
    worker.run(burst=True)
    assert [result(it) for it in (*handles, Handle("jobs", handles[1].id))] == [None] * 3


def test_waiting_for_a_job_that_is_not_kept_fails_at_once(qd_daemon, result):
    handle = forget.enqueue()
    for timeout in None, 0:
        with pytest.raises(NotKept, match=r"is not kept.*keep="):
            result(handle, timeout)
    worker.drain()
    with pytest.raises(NotKept, match="is gone"):
        result(handle)
    assert (handle.state(), handle.progress(), handle.info()) == (None, None, None)


def test_a_timeout_leaves_the_job_alone(qd_daemon, result):
    handle, began = day.enqueue(4), time.monotonic()
    with pytest.raises(TimeoutError, match="it is ready"):
        result(handle, 0.2)
    assert time.monotonic() - began >= 0.2
    worker.drain()
    assert result(handle, 0) == date(2031, 5, 4)


def test_a_job_that_did_not_succeed_raises_with_its_outcome_and_error(start):
    debounced = day.options(key="k", replace=True)
    expired, cancelled, replaced = day.options(ttl=0.001).enqueue(1), day.enqueue(1), debounced.enqueue(1)
    assert cancelled.cancel().undone
    debounced.enqueue(2)
    eventually(lambda: expired.state() == "done")
    start(f"{__name__}:worker")

    for handle, outcome, error in [
        (day.enqueue(1, fails=2), "dead", "KeyError: 'no calendar'"),
        (day.enqueue(-1), "dead", "before our time"),
        (sleep.enqueue(), "dead", "time limit"),
        (cancelled, "cancelled", ""),
        (expired, "expired", ""),
        (replaced, "replaced", ""),
    ]:
        with pytest.raises(JobFailed, match=f"(?s){outcome}.*{error}") as raised:
            handle.result(60)
        assert raised.value.outcome == outcome
        assert error in (raised.value.error or "")


def test_a_result_that_breaks_its_annotation_is_acked_with_the_reason(qd_daemon):
    handle = wrong.enqueue()
    assert worker.drain() == 1
    with pytest.raises(ResultLost, match="the result of task 'wrong': Input should be a valid integer"):
        handle.result(0)
    assert (handle.info().outcome, handle.info().attempt) == ("acked", 1)


@pytest.mark.parametrize("stored", [None, "not JSON"])
def test_an_ack_without_a_readable_result_is_never_taken_for_none(qd_client, stored):
    typed = day.enqueue(0)
    qd_client.take("jobs").ack(stored)
    for handle in typed, Handle("jobs", typed.id):
        with pytest.raises(ResultLost):
            handle.result(0)


def test_a_handle_is_rebuilt_in_another_process(qd_daemon):
    handle = day.enqueue(4)
    worker.drain()
    code = f"""
from {__name__} import Handle, day
print(repr(day.handle("jobs", {handle.id}).result()), repr(Handle("jobs", {handle.id}).result()))
"""
    output = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True, timeout=60)
    assert output == "datetime.date(2031, 5, 4) '2031-05-04'\n"
    with pytest.raises(TypeError, match="has the type 'day', not 'wrong'"):
        wrong.handle("jobs", handle.id).result()


@pytest.mark.parametrize("end", ["kill", "stop"])
def test_a_wait_outlasts_a_restart(qd_daemon, result, end):
    handle = day.enqueue(4)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(result, handle, 60)
        eventually(waiting.running)
        handle.state()
        getattr(qd_daemon, end)()
        qd_daemon.start()
        worker.drain()
        assert waiting.result() == date(2031, 5, 4)


def test_a_wait_ends_while_the_daemon_is_away(qd_daemon, result):
    handle = day.enqueue(4)
    qd_daemon.kill()
    began = time.monotonic()
    with pytest.raises(TimeoutError, match="cannot reach"):
        result(handle, 0.5)
    with Client(retry_for=0.3) as client, pytest.raises(Unreachable):
        result(Handle("jobs", handle.id, client=client))
    assert time.monotonic() - began < 15  # The default client would retry for 30 s.


def test_the_rights_produce_and_results_suffice_for_a_producer(tmp_path):
    rights = "--produce", "jobs", "--results", "jobs"
    with secured_daemon(tmp_path, *rights) as (url, token), Client(url, token=token) as client:
        handle = day.options(client=client).enqueue(4)
        assert (handle.state(), bool(handle.cancel())) == ("ready", True)
        with pytest.raises(JobFailed, match="was cancelled"):
            handle.result(5)
        with pytest.raises(NotKept, match="is not kept"):
            forget.options(client=client).enqueue().result(5)
