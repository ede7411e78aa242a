"""What the writer relies on, of each store. The stand-in for PostgreSQL is held to the same."""

import asyncio
import random

import pytest

from qd.records.position import NO_CHECKPOINT, ORIGIN, extent_of, offset_of
from qd.settings.config import Tuning
from qd.store.disk import Disk
from qd.store.files import FileStore
from qd.store.postgres import postgres_store
from qd.store.postgres.store import PostgresStore
from tests.store.log import Log, on_a_loop
from tests.support.memory_database import Link, MemoryServer
from tests.support.postgres import new_log_name, url_of

TUNING = Tuning(extent_bytes=64 << 10)


@pytest.fixture(params=["files", "postgres", "stand-in"])
def new_store(request, tmp_path):
    """Each call gives another store on the same log."""
    if request.param == "files":
        return lambda: FileStore(Disk(tmp_path / "data"), TUNING)
    if request.param == "stand-in":
        server = MemoryServer()
        return lambda: PostgresStore(Link(server), TUNING)
    url, name = url_of(request.getfixturevalue("cluster").host, takeover_ms=1000), new_log_name()
    return lambda: postgres_store(url, name, TUNING)


async def reopened(log, new_store):
    await log.store.close()
    return await Log(new_store()).lead()


async def roll(log):
    """A store may put off a roll until it has an extent ready."""
    extent = extent_of(log.position)
    while extent_of(log.position) == extent:
        await log.add("roll", roll=True)
        await asyncio.sleep(0.002)


@on_a_loop
async def test_a_new_log_is_empty_and_each_opening_raises_the_epoch(new_store):
    first = await Log(new_store()).lead()
    assert (first.head.checkpoint, first.notes, first.end, first.epoch) == (NO_CHECKPOINT, [], ORIGIN, 1)
    assert not (first.store.spares and first.store.spares.full)
    second = await reopened(first, new_store)
    assert (second.head, second.notes, second.epoch) == (first.head, [], 2)
    await second.store.close()


@on_a_loop
async def test_frames_come_back_in_order_across_extents_and_openings(new_store):
    log, rng, bodies = await Log(new_store()).lead(), random.Random(1), {}
    for number in range(90):
        body = rng.randbytes(rng.choice([0, 10, 3000, 20_000]))
        bodies[await log.add(number, body)] = body
        if number % 30 == 29:
            await roll(log)
            end, log = log.end, await reopened(log, new_store)
            assert ([it for it in log.notes if it != "roll"], log.end) == (list(range(number + 1)), end)
    assert extent_of(log.end.position) > 2
    refs = rng.choices(list(bodies), k=200)
    assert await log.bodies(refs) == [bodies[ref] for ref in refs]
    await log.store.close()


@on_a_loop
async def test_a_frame_may_be_larger_than_an_extent(new_store):
    log, body = await Log(new_store()).lead(), random.Random(2).randbytes(3 << 20)
    refs = [await log.add("large", body), await log.add("small", b"small")]
    log = await reopened(log, new_store)
    assert log.notes == ["large", "small"]
    assert await log.bodies(refs) == [body, b"small"]
    await log.store.close()


@on_a_loop
async def test_a_read_may_span_frames(new_store):
    log = await Log(new_store()).lead()
    first, _, last = [await log.add(name, name.encode() * 50) for name in "abc"]
    span, head, tail = await log.store.read_many([(first[0], sum(last) - first[0]), first, last])
    assert len(span) == sum(last) - first[0]
    assert span.startswith(head) and b"b" * 50 in span and span.endswith(tail)
    await log.store.close()


@on_a_loop
async def test_replay_starts_at_the_published_checkpoint(new_store):
    log = await Log(new_store()).lead()
    early = await log.add("before", b"early")
    checkpoint = await log.checkpoint()
    await log.add("after")
    await log.store.barrier()
    log = await reopened(log, new_store)
    assert (log.head.checkpoint, log.notes) == (checkpoint, ["checkpoint", "after"])
    assert await log.bodies([early]) == [b"early"]
    await log.store.close()


@on_a_loop
async def test_a_dropped_extent_goes_and_its_neighbours_stay(new_store):
    log, refs = await Log(new_store()).lead(), []
    for body in b"one", b"two", b"three":
        refs.append(await log.add("old", body))
        await roll(log)
    await log.checkpoint(drop=[2])
    assert 2 not in log.store.extents()
    log = await reopened(log, new_store)
    sizes = log.store.extents()
    assert sorted(sizes)[:3] == [1, 3, 4]
    assert sizes[3] >= offset_of(sum(refs[2]))
    while (bodies := await log.bodies(refs))[1] is not None:
        await asyncio.sleep(0.02)
    assert bodies == [b"one", None, b"three"]
    await log.store.close()


@on_a_loop
async def test_a_roll_with_no_frame_after_it_leaves_no_gap(new_store):
    log = await Log(new_store()).lead()
    await roll(log)
    log = await reopened(log, new_store)
    await log.add("last")
    log = await reopened(log, new_store)
    assert log.notes[-2:] == ["roll", "last"]
    await log.store.close()


@on_a_loop
async def test_reads_and_a_publish_may_overlap_appends(new_store):
    log = await Log(new_store()).lead()
    ref = await log.add("first", b"first")
    checkpoint = await log.checkpoint()

    async def append():
        for number in range(20):
            await log.add(number)

    reads = [log.bodies([ref]) for _ in range(10)]
    _, _, *found = await asyncio.gather(append(), log.store.publish(checkpoint, ()), *reads)
    assert found == [[b"first"]] * 10
    log = await reopened(log, new_store)
    assert log.notes == ["checkpoint", *range(20)]
    await log.store.close()
