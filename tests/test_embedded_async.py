import asyncio
import gc
import subprocess
import sys
import threading

import pytest

import qd
from qd.store.disk import Disk
from qd.store.files import FileStore
from qd.store.threads import THREAD_PREFIX
from qd_client import AsyncClient, ClientClosed
from tests.support.environment import eventually


def loops():
    return {it for it in threading.enumerate() if it.name == f"{THREAD_PREFIX}loop"}


def is_free(data):
    disk = Disk(data)
    try:
        disk.lock()
    except BlockingIOError:
        return False
    finally:
        disk.unlock()
    return True


async def until(check):
    await asyncio.to_thread(eventually, check)


@pytest.fixture
def gate(monkeypatch):
    """Holds a method of the store up, on the log's own thread, until it is opened."""
    reached, opened = threading.Event(), threading.Event()

    def before(name):
        method = getattr(FileStore, name)

        async def held(*args):
            reached.set()
            assert opened.wait(30)
            return await method(*args)

        monkeypatch.setattr(FileStore, name, held)
        return reached, opened

    yield before
    opened.set()


def test_it_opens_when_entered_awaited_or_first_called(tmp_path):
    async def main():
        async with qd.open_async(tmp_path) as queues:
            assert isinstance(queues, AsyncClient) and not is_free(tmp_path)
            await queues.put("q", "entered")
        queues = await qd.open_async(tmp_path)
        await queues.put("q", "awaited")
        await queues.close()
        queues = qd.open_async(tmp_path)
        assert is_free(tmp_path)
        popped = await asyncio.gather(queues.pop("q"), queues.pop("q"))
        assert {it.body for it in popped} == {"entered", "awaited"}
        await queues.close()
        with pytest.raises(ClientClosed):
            await queues.ping()

    asyncio.run(main())


def test_a_cancelled_take_loses_nothing_and_spends_no_attempt(tmp_path):
    async def main():
        async with qd.open_async(tmp_path) as queues:
            for turns in range(40):
                taking = asyncio.create_task(queues.take("q", wait=60))
                putting = asyncio.create_task(queues.put("q", str(turns)))
                for _ in range(turns * 5):
                    await asyncio.sleep(0)
                taking.cancel()
                [taken, _] = await asyncio.gather(taking, putting, return_exceptions=True)
                message = await queues.take("q", wait=20) if taking.cancelled() else taken
                assert (message.body, message.attempt) == (str(turns), 1)
                await message.ack()

    asyncio.run(main())


def test_leases_are_kept_alive_from_a_thread(tmp_path):
    async def main():
        async with qd.open_async(tmp_path) as queues:
            await queues.put("q", "x")
            async for message in queues.consume("q", wait=0, lease=1.5):
                lease, first = message._lease, message._lease.renewed
                await until(lambda lease=lease, first=first: lease.renewed > first)
                return
            pytest.fail("nothing was delivered")

    asyncio.run(main())


def test_the_loop_runs_while_it_waits_for_the_directory(tmp_path):
    async def main():
        with qd.open(tmp_path):
            with pytest.raises(qd.Fatal, match="an application that has it open"):
                await qd.open_async(tmp_path)
            before = loops()
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(qd.open_async(tmp_path, wait=600), 0.05)
            assert loops() == before
            opening = asyncio.ensure_future(qd.open_async(tmp_path, wait=600))
            await until(lambda: loops() > before)
        await (await opening).close()

    asyncio.run(main())


@pytest.mark.parametrize("cancels", [1, 2])
@pytest.mark.parametrize("step", ["acquire", "close"])
def test_cancelling_the_open_or_the_close_leaves_no_lock_or_thread(tmp_path, gate, step, cancels):
    (reached, opened), before, queues = gate(step), loops(), qd.open_async(tmp_path)

    async def use():
        async with queues:
            pass

    async def main():
        using = asyncio.create_task(use())
        await until(reached.is_set)
        for _ in range(cancels):
            using.cancel()
            await asyncio.sleep(0)
        if cancels == 1:
            opened.set()
        with pytest.raises(asyncio.CancelledError):
            await using
        assert is_free(tmp_path) == (loops() <= before) == (cancels == 1)

    asyncio.run(main())
    opened.set()
    eventually(lambda: loops() <= before)
    assert is_free(tmp_path)


def test_a_client_that_is_dropped_frees_the_directory(tmp_path):
    async def main():
        await qd.open_async(tmp_path)

    asyncio.run(main())
    gc.collect()
    eventually(lambda: is_free(tmp_path))


def test_the_server_is_not_imported_on_the_callers_loop():
    script = "import sys, qd; qd.open_async('x'); sys.exit('qd.engine' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
