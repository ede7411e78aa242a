import asyncio
import gc
import multiprocessing
import os
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import psutil
import pytest

import qd
from qd.testing import Daemon
from qd_client import AsyncClient, Client, QueueFull
from qd_client.worker import Worker, current_job

worker = Worker("jobs", "other")


@worker.task("square", version=3, max_attempts=5, priority=1, headers={"team": "a"})
def square(number: int) -> int:
    return number**2


@worker.task("fan-out", queue="other")
async def fan_out(number: int) -> list[int]:
    return [square.enqueue(number).id, (await square.enqueue_async(number + 1)).id]


def results(handles):
    worker.drain()
    return [handle.result(0) for handle in handles]


def test_a_job_is_a_json_object_with_the_usual_headers_and_the_tasks_options(qd_client):
    handle = square.enqueue(4)
    message = qd_client.call("get", queue=handle.queue, id=handle.id)["message"]
    assert message["body"] == '{"number":4}'
    assert message["headers"] == {"team": "a", "job-type": "square", "job-version": "3"}
    assert (message["max_attempts"], message["priority"], message["keep_ms"]) == (5, 1, 86_400_000)


def test_options_chain_and_leave_the_task_as_it_was(qd_client):
    at = datetime(2099, 1, 1, tzinfo=UTC)
    chained = square.options(delay=5, priority=2, headers={"user": "u"}).options(at=at, queue="elsewhere")
    info = chained.options(keep=timedelta(hours=1), headers={"job-type": "x"}).enqueue(1).info()

    assert (info.queue, info.due_at, info.priority, info.keep) == ("elsewhere", at, 2, timedelta(hours=1))
    assert info.headers == {"team": "a", "user": "u", "job-type": "square", "job-version": "3"}
    assert square.enqueue(1).state() == "ready"


def test_a_tenant_is_an_option_of_each_way_to_enqueue(qd_client):
    own = Worker("jobs")

    @own.task("whose", tenant="usual")
    def whose() -> str | None:
        return current_job().tenant

    acme, nobody = whose.options(tenant="acme"), whose.options(tenant=None)
    handles = [whose.enqueue(), acme.enqueue(), nobody.enqueue(), asyncio.run(acme.enqueue_async())]
    handles += acme.enqueue_many([whose.prepare(), whose.prepare()])
    handles += whose.enqueue_many([acme.prepare(), nobody.prepare(), whose.prepare()])
    with qd_client.atomic() as group:
        handles.append(acme.options(client=group).enqueue())
    own.drain()
    tenants = [handle.result(0) for handle in handles]
    assert tenants == ["usual", "acme", None, "acme", "acme", "acme", "acme", None, "usual", "acme"]


def test_a_held_key_gives_the_holders_handle(qd_client):
    keyed = square.options(key="k")
    assert results([keyed.enqueue(2), keyed.enqueue(3)]) == [4, 4]


def test_a_wrong_call_stores_nothing(qd_client):
    with pytest.raises(TypeError, match="task 'square': missing a required argument: 'number'"):
        square.enqueue()
    with pytest.raises(TypeError, match="unexpected keyword argument 'delay'"):
        square.enqueue(1, delay=5)
    with pytest.raises(TypeError, match="unknown option 'dealy'"):
        square.options(dealy=5)
    with pytest.raises(TypeError, match="client="):
        square.options(client="qd://127.0.0.1")
    with pytest.raises(TypeError, match="_async"):
        square.options(client=AsyncClient()).enqueue(1)
    with pytest.raises(TypeError, match="prepare"):
        square.enqueue_many([square.prepare(1), fan_out.prepare(1)])
    with pytest.raises(ValueError, match="share a queue"):
        square.enqueue_many([square.prepare(1), square.options(queue="other").prepare(1)])
    assert qd_client.queues() == []


def test_many_jobs_take_one_request_of_the_cheapest_form(qd_client, monkeypatch):
    sent, send = [], qd_client._request
    monkeypatch.setattr(
        qd_client, "_request", lambda op, args, *rest: sent.append(args) or send(op, args, *rest)
    )
    task = square.options(client=qd_client, priority=7)

    handles = task.enqueue_many(square.prepare(n) for n in range(3))
    handles += task.enqueue_many([square.prepare(3), square.options(priority=9).prepare(4)])
    handles += task.enqueue_many([square.options(key="k").prepare(5)])
    assert task.enqueue_many([]) == []

    assert [sorted(args.keys() & {"bodies", "messages"}) for args in sent] == [
        ["bodies"],
        *[["messages"]] * 2,
    ]
    assert [handle.info().priority for handle in handles] == [7, 7, 7, 7, 9, 7]
    assert results(handles) == [0, 1, 4, 9, 16, 25]


def test_jobs_in_an_atomic_block_have_working_handles_after_it(qd_client):
    with qd_client.atomic() as group:
        group.put_many("audit", ["a", "b"])
        task = square.options(client=group)
        handles = [task.enqueue(2), *task.enqueue_many([square.prepare(3), square.prepare(4)])]
        with pytest.raises(RuntimeError, match="not stored"):
            handles[0].result()
        assert qd_client.length("jobs") == 0
    assert results(handles) == [4, 9, 16]


def test_a_refused_atomic_block_stores_no_job(qd_client):
    qd_client.configure("audit", max_messages=1)
    with pytest.raises(QueueFull), qd_client.atomic() as group:
        handle = square.options(client=group).enqueue(2)
        group.put_many("audit", ["a", "b"])
    with pytest.raises(RuntimeError, match="not stored"):
        handle.state()
    assert qd_client.length("jobs") == 0


def test_the_async_forms_work_with_every_kind_of_client(qd_client):
    async def main():
        async with AsyncClient() as client:
            async with client.atomic() as group:
                handles = [square.options(client=group).enqueue(1)]
            handles += [await square.options(client=it).enqueue_async(2) for it in (client, qd_client, None)]
            handles += await square.enqueue_many_async([square.prepare(3)])
            spare = await square.enqueue_async(0)
            assert (await spare.state_async(), await spare.progress_async()) == ("ready", None)
            assert await spare.cancel_async()
            waits = asyncio.gather(*(handle.result_async(30) for handle in handles * 20))
            await worker.drain_async()
            return await waits

    assert asyncio.run(main()) == [1, 4, 4, 4, 9] * 20


def test_event_loops_share_a_task_and_leave_no_connection_behind(qd_daemon):
    def on_a_new_loop(number):
        return asyncio.run(square.enqueue_async(number))

    gc.collect()
    gc.disable()
    try:
        with ThreadPoolExecutor(4) as pool:
            handles = list(pool.map(on_a_new_loop, range(12)))
        ours = psutil.Process().net_connections()
    finally:
        gc.enable()
    assert [it for it in ours if it.raddr and it.raddr.port == qd_daemon.port] == []
    assert results(handles) == [number**2 for number in range(12)]


def _enqueue_in_both_ways():
    square.enqueue(2)
    asyncio.run(square.enqueue_async(3))


def test_a_forked_process_enqueues_on_connections_of_its_own(qd_client):
    _enqueue_in_both_ways()
    child = multiprocessing.get_context("fork").Process(target=_enqueue_in_both_ways)
    child.start()
    child.join(30)
    _enqueue_in_both_ways()
    assert (child.exitcode, qd_client.length("jobs")) == (0, 6)


def test_qd_url_is_read_at_each_use_and_a_handle_stays_with_its_daemon(qd_client, tmp_path, monkeypatch):
    first = square.enqueue(1)
    with Daemon(tmp_path / "second") as second, Client(second.url) as client:
        monkeypatch.setenv("QD_URL", second.url)
        square.enqueue(2)
        assert [it.json() for it in client.peek("jobs", 5)] == [{"number": 2}]
        assert first.info().json() == {"number": 1}


@pytest.mark.parametrize("serve", [Worker.drain, lambda it, client: it.run(client, burst=True)])
def test_a_handler_enqueues_through_the_workers_client(qd_client, tmp_path, serve):
    with qd.open(tmp_path / "embedded") as client:
        handle = fan_out.options(client=client).enqueue(2)
        serve(worker, client)
        bound = square.options(client=client)
        assert [bound.handle("jobs", it).result(0) for it in handle.result(0)] == [4, 9]
    assert qd_client.queues() == []


@worker.task("from-a-thread")
def from_a_thread() -> int:
    assert "QD_URL" not in os.environ
    with ThreadPoolExecutor() as pool:
        return pool.submit(square.enqueue, 6).result().id


def test_any_thread_of_qd_worker_enqueues_through_its_url(start):
    start(f"{__name__}:worker")
    assert square.handle("jobs", from_a_thread.enqueue().result(60)).result(30) == 36
