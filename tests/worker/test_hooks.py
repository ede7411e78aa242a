"""Hooks, middleware and context variables, alike in each way to run a worker within the caller's process."""

import asyncio
import contextvars
import functools
import logging
import multiprocessing
import os
import threading
import time

import pytest
import uvloop

from qd_client import Client, ClientClosed
from qd_client.worker import GiveUp, Retry, enqueue, job_headers
from tests.worker.processes import counts

WAYS = {
    "run": lambda worker, client: worker.run(client, burst=True),
    "serve": lambda worker, client: uvloop.run(worker.serve(client, burst=True)),
    "drain": lambda worker, client: worker.drain(client),
    "drain_async": lambda worker, client: asyncio.run(worker.drain_async(client)),
}
every_way = pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
inline = pytest.mark.parametrize("way", [WAYS["drain"], WAYS["drain_async"]], ids=["drain", "drain_async"])
variable = contextvars.ContextVar("variable", default="unset")


def as_kind(kind, function):
    async def is_async(job):
        function(job)

    return {"plain": function, "async": is_async, "wrapped": lambda job: is_async(job)}[kind]


every_kind = pytest.mark.parametrize("kind", ["plain", "async", "wrapped"])


@every_way
@every_kind
def test_hooks_and_middleware_run_in_order(client, worker, way, kind):
    events = []

    async def note(event):
        events.append(event)

    for hook in functools.partial(events.append, "plain"), functools.partial(note, "async"):
        worker.on_startup(hook)
        worker.on_shutdown(hook)

    def plain(name):
        def around(job):
            events.append(f"{name} {job.data}")
            yield
            events.append(f"/{name}")

        return around

    async def middle(job):
        await note("middle")
        yield
        await note("/middle")

    for around in plain("outer"), middle, plain("inner"):
        worker.middleware(around)
    worker.job("note")(as_kind(kind, lambda job: events.append("handler")))
    enqueue(client, "jobs", "note", 7)
    way(worker, client)

    job = ["outer 7", "middle", "inner 7", "handler", "/inner", "/middle", "/outer"]
    assert events == ["plain", "async", *job, "async", "plain"]
    assert counts(client, "jobs") == {}


@every_way
@every_kind
def test_each_job_gets_a_fresh_copy_of_the_context_of_start_up(client, worker, way, kind):
    seen = []

    @worker.on_startup
    async def set_up():
        variable.set("from start-up")

    worker.job("note")(as_kind(kind, lambda job: (seen.append(variable.get()), variable.set("from a job"))))
    client.put_many("jobs", json=range(3), headers=job_headers("note"))
    way(worker, client)
    assert seen == ["from start-up"] * 3
    assert variable.get() == "unset"


@every_way
def test_plain_middleware_shares_the_thread_of_a_plain_handler(client, worker, way):
    threads = []

    @worker.middleware
    async def outer(job):
        yield

    @worker.middleware
    def transaction(job):
        threads.append(threading.get_ident())
        yield
        threads.append(threading.get_ident())

    worker.job("note")(lambda job: threads.append(threading.get_ident()))
    enqueue(client, "jobs", "note")
    way(worker, client)
    assert threads == [threads[0]] * 3


@every_kind
def test_middleware_decides_what_an_exception_means(client, worker, kind):
    @worker.middleware
    def translate(job):
        try:
            yield
        except KeyError as error:
            raise GiveUp("no such user") from error
        except IndexError:
            pass

    worker.job("fail")(as_kind(kind, lambda job: job.data[0]))
    client.put_many("jobs", json=[{}, []], headers=job_headers("fail"))
    worker.run(client, burst=True)
    assert counts(client, "jobs") == {"dead": 1}
    assert client.peek("jobs", state="dead")[0].error == "no such user"


def test_one_slot_means_one_thread(client, worker):
    threads = set()
    worker.job("note")(lambda job: threads.add(threading.get_ident()))
    client.put_many("jobs", json=range(50), headers=job_headers("note"))
    worker.run(client, burst=True)
    assert len(threads) == 1


@inline
@every_kind
def test_a_drain_raises_the_handlers_own_exception_and_settles_the_job(client, worker, way, kind):
    error, downs = KeyError("mine"), []

    def fail(job):
        raise error

    worker.job("fail")(as_kind(kind, fail))
    worker.on_shutdown(lambda: downs.append(1))
    client.put_many("jobs", json=range(2), headers=job_headers("fail"))
    with pytest.raises(KeyError) as raised:
        way(worker, client)
    assert raised.value is error
    assert (counts(client, "jobs"), downs) == ({"delayed": 1, "ready": 1}, [1])
    assert client.peek("jobs", state="delayed")[0].error.startswith("KeyError: 'mine'")


@inline
def test_a_drain_runs_what_jobs_enqueue_and_waits_for_the_rate(client, worker, way):
    worker.job("count")(lambda job: job.data and enqueue(job.client, "jobs", "count", job.data - 1))
    client.configure("jobs", rate_per_s=10)
    enqueue(client, "jobs", "count", 12)
    enqueue(client, "jobs", "count", 0, delay=600)
    assert way(worker, client) == 13
    assert counts(client, "jobs") == {"delayed": 1}


@pytest.mark.parametrize("has_middleware", [False, True])
def test_a_drain_runs_plain_handlers_in_the_callers_thread(client, worker, has_middleware):
    async def around(job):
        yield

    threads = []
    if has_middleware:
        worker.middleware(around)
    worker.job("note")(lambda job: threads.append(threading.current_thread()))
    enqueue(client, "jobs", "note")
    worker.drain(client)
    assert threads == [threading.current_thread()]


def test_a_drain_within_a_loop_names_the_other_and_takes_nothing(client, worker):
    async def test():
        worker.drain(client)

    worker.job("note")(print)
    enqueue(client, "jobs", "unknown")
    with pytest.raises(RuntimeError, match="drain_async"):
        asyncio.run(test())
    assert client.peek("jobs")[0].attempt == 0
    with pytest.raises(LookupError, match="no handler"):
        worker.drain(client)


@every_way
def test_a_plain_hook_runs_outside_the_event_loop(client, worker, way):
    results = []
    worker.on_startup(lambda: results.append(asyncio.run(asyncio.sleep(0, "ran"))))
    worker.job("note")(print)
    way(worker, client)
    assert results == ["ran"]


def test_serve_finishes_its_job_when_the_loop_cancels_every_task(client, worker):
    started = threading.Event()

    @worker.job("slow")
    def slow(job):
        started.set()
        time.sleep(0.3)

    async def main():
        serving = asyncio.create_task(worker.serve(client))
        await asyncio.to_thread(started.wait, 30)
        return serving

    enqueue(client, "jobs", "slow")
    assert asyncio.run(main()).cancelled()
    assert counts(client, "jobs") == {}


def test_closing_its_client_ends_run(qd_client, worker):
    worker.job("close")(lambda job: job.client.close())
    enqueue(qd_client, "jobs", "close")
    with pytest.raises(ClientClosed):
        worker.run(qd_client)


def test_in_process_handlers_that_log_in_a_loop_leave_logging_usable(client, worker):
    log = logging.Logger("busy")
    log.addHandler(handler := logging.FileHandler(os.devnull))

    @worker.job("log", time_limit=0.05)
    def busy(job):
        while True:
            log.warning("%d", sum(range(job.data)))

    client.configure("jobs", max_attempts=1)
    client.put_many("jobs", json=[0, 200] * 8, headers=job_headers("log"))
    worker.run(client, concurrency=4, burst=True)
    assert counts(client, "jobs") == {"dead": 16}
    assert handler.lock.acquire(timeout=5)
    handler.lock.release()
    handler.close()


def test_in_process_a_group_waits_for_its_blocked_job(client, worker):
    events = []

    @worker.job("block", time_limit=0.05)
    def block(job):
        try:
            time.sleep(2.5)
        finally:
            events.append("stopped")

    worker.job("next")(lambda job: events.append("next"))
    client.configure("jobs", max_attempts=1)
    for type in ("block", "next"):
        enqueue(client, "jobs", type, group="g")
    worker.run(client, concurrency=2, burst=True)
    assert events == ["stopped", "next"]


def test_in_process_a_forked_child_can_be_terminated(client, worker):
    codes = []

    @worker.job("fork")
    def fork(job):
        child = multiprocessing.get_context("fork").Process(target=time.sleep, args=(30,))
        child.start()
        child.terminate()
        child.join()
        codes.append(child.exitcode)

    client.put_many("jobs", json=range(5), headers=job_headers("fork"))
    worker.run(client, burst=True)
    assert codes == [-15] * 5


def test_in_process_failures_are_logged_once_with_their_exception(client, worker, caplog):
    def fail(job):
        logging.getLogger("qd_client.worker").disabled = True  # As `dictConfig` does.
        raise Retry if job.data else ZeroDivisionError

    worker.job("fail")(fail)
    client.put_many("jobs", json=range(2), headers=job_headers("fail"))
    worker.run(client, burst=True)
    records = [it for it in caplog.records if hasattr(it, "job")]
    assert [(it.levelname, it.exc_info[0]) for it in records] == [
        ("ERROR", ZeroDivisionError),
        ("WARNING", Retry),
    ]


made_at_import = Client()


@pytest.mark.parametrize("_", range(2))
def test_the_fixture_gets_every_client_without_a_url(monkeypatch, request, _):
    monkeypatch.setenv("QD_URL", "qd+unix:///the/real/daemon")
    monkeypatch.setenv("QD_TOKEN", "the real token")
    made_before, named = Client(), Client("qd+unix:///another")
    fixtures = request.getfixturevalue("qd_client")
    for client in made_at_import, made_before, Client():
        client.put("mail", "hello")
    assert fixtures.length("mail") == 3
    assert "another" in repr(named)


@every_way
def test_a_start_up_hook_may_register_anything(client, worker, way):
    events = []
    worker.job("early")(lambda job: events.append("early"))

    def around(job):
        events.append("around")
        yield

    @worker.on_startup
    def import_tasks():
        worker.job("late")(lambda job: events.append("late"))
        worker.middleware(around)
        worker.on_startup(lambda: events.append("up"))
        worker.on_shutdown(lambda: events.append("down"))

    for type in ("early", "late"):
        enqueue(client, "jobs", type)
    way(worker, client)
    assert events == ["up", "around", "early", "around", "late", "down"]


@every_way
@every_kind
def test_a_handler_may_be_registered_while_the_worker_serves(client, worker, way, kind):
    seen = []

    @worker.job("load")
    async def load(job):
        worker.job("late")(as_kind(kind, lambda job: seen.append(job.data)))

    for type, data in ("load", None), ("late", 1), ("late", 2):
        enqueue(client, "jobs", type, data)
    way(worker, client)
    assert seen == [1, 2]


@every_way
def test_a_shutdown_hook_that_awaits_a_cancelled_task_fails_alone(client, worker, way, caplog):
    closed = []
    worker.job("note")(print)
    worker.on_shutdown(lambda: closed.append("database"))

    @worker.on_shutdown
    async def stop_polling():
        (task := asyncio.create_task(asyncio.sleep(120))).cancel()
        await task

    way(worker, client)
    assert closed == ["database"]
    assert "a shutdown hook failed" in caplog.messages
