"""The store's decisions, over a stand-in that gives each statement the fate that a test picks."""

import asyncio
import copy
import random

import pytest

from qd.errors import Fatal
from qd.records.frame import Frame, decode_header, salt_of
from qd.records.position import ORIGIN, Damage
from qd.settings.config import Tuning
from qd.store.postgres.database import StartOver
from qd.store.postgres.store import PostgresStore
from tests.store.log import Log, on_a_loop, until
from tests.support.memory_database import Fate, Link, MemoryServer

DOUBTS = [fate for fate in Fate if fate is not Fate.CLEAN]


@pytest.fixture
def server():
    return MemoryServer()


class Process(Log):
    def __init__(self, server, **options):
        self.link = Link(server)
        super().__init__(PostgresStore(self.link, Tuning(), **options))

    def cut_off(self):
        self.link.fate = lambda _: Fate.LOST

    def reconnect(self):
        self.link.fate = lambda _: Fate.CLEAN

    def next_time(self, statement, fate, then=None):
        """`then` is called before the statement that follows."""

        def before(name):
            if name != statement:
                return Fate.CLEAN
            self.link.fate = after
            return fate

        def after(name):
            self.reconnect()
            if then:
                then()
            return self.link.fate(name)

        self.link.fate = before


def frames_in(server):
    """Every frame that is visible, durable or not."""
    salt = salt_of(server.primary.row.log_id)
    rows = sorted(row for table in server.primary.tables.values() for row in table.items())
    return [Frame(decode_header(salt, position, data), data) for position, data in rows]


async def notes_in(server):
    """What a new leader would find, if it took over a copy of the database as it is now."""
    snapshot = MemoryServer()
    snapshot.primary = copy.copy(server.primary)
    snapshot.primary.row = snapshot.primary.row._replace(owner=None)
    process = await Process(snapshot).replay()
    await process.store.close()
    return process.notes


@pytest.mark.parametrize("fail_over", [False, True])
@pytest.mark.parametrize("statement", ["create_extent", "append"])
@pytest.mark.parametrize("fate", DOUBTS)
@on_a_loop
async def test_a_commit_in_doubt_ends_up_durable_exactly_once(server, fate, statement, fail_over):
    leader = await Process(server).lead()
    await leader.add("a", roll=True)
    leader.next_time(statement, fate, then=server.fail_over if fail_over else None)
    await leader.add("b")
    server.deliver_delayed()
    server.fail_over()
    assert await notes_in(server) == ["a", "b"]
    await leader.add("c")
    assert await notes_in(server) == ["a", "b", "c"]


@pytest.mark.parametrize("statement", ["create", "claim", "touch"])
@pytest.mark.parametrize("fate", DOUBTS)
@on_a_loop
async def test_a_start_in_doubt_ends_in_one_claim(server, fate, statement):
    process = Process(server)
    process.next_time(statement, fate, then=server.fail_over)
    await process.lead()
    server.deliver_delayed()
    await process.add("a")
    assert (process.epoch, await notes_in(server)) == (1, ["a"])


@on_a_loop
async def test_a_standby_never_applies_a_frame_that_a_failover_can_lose(server):
    leader, standby = await Process(server).lead(), Process(server)
    await leader.add("confirmed")
    leader.next_time("append", Fate.UNREPLICATED, then=leader.cut_off)
    held = asyncio.create_task(leader.add("visible"))
    await until(
        lambda: server.primary.row.end == leader.end and not held.done() and server.primary.row.turn > 2
    )
    assert await notes_in(server) == ["confirmed", "visible"]
    standby.store.on_follow = lambda _: server.fail_over()
    assert (await standby.lead()).notes == ["confirmed"]
    leader.reconnect()
    with pytest.raises(StartOver):
        await held


@on_a_loop
async def test_a_new_leader_keeps_the_last_frame_which_was_never_marked_durable(server):
    leader = await Process(server).lead()
    await leader.add("last")
    leader.cut_off()
    assert server.primary.row.durable == ORIGIN.position
    assert (await Process(server).lead()).notes == ["last"]


@on_a_loop
async def test_an_outage_of_both_is_not_held_against_the_leader(server):
    leader, standby, sent, looks = await Process(server).lead(), Process(server), [], []
    standby.store.on_follow = looks.append
    following = asyncio.create_task(standby.lead())
    await until(lambda: looks)
    leader.cut_off()
    standby.link.fate = lambda name: sent.append(name) or Fate.LOST
    await until(lambda: len(sent) > 80)  # Twice the takeover time.
    standby.reconnect()
    before = len(looks)
    await until(lambda: len(looks) > before + 3 or following.done())
    assert server.primary.row.epoch == 1
    assert (await following).epoch == 2


@on_a_loop
async def test_an_idle_leader_learns_that_it_was_replaced(server):
    leader, failures = await Process(server).lead(), []
    leader.store.on_failure = failures.append
    leader.cut_off()
    await Process(server).lead()
    leader.reconnect()
    await until(lambda: failures)
    assert isinstance(failures[0], StartOver)


@on_a_loop
async def test_a_deposed_leader_neither_drops_an_extent_nor_calls_a_dropped_one_damaged(server):
    old = await Process(server).lead()
    first, _ = [await old.add(number, roll=True) for number in range(2)]
    checkpoint = await old.checkpoint()
    old.cut_off()
    new = await Process(server).lead()
    await new.checkpoint(drop=[1])
    await until(lambda: 1 not in server.primary.tables)
    old.reconnect()
    with pytest.raises(StartOver):
        await old.store.read_many([first])
    with pytest.raises(StartOver):
        await old.store.publish(checkpoint, [2])
    assert server.primary.published.needs(2)


@on_a_loop
async def test_a_standby_that_falls_behind_a_drop_starts_over(server):
    leader, standby = await Process(server).lead(), Process(server)
    await leader.add("seen")
    following = asyncio.create_task(standby.lead())
    await until(lambda: standby.notes)
    standby.cut_off()
    await leader.add("missed", roll=True)
    await leader.checkpoint(drop=[1])
    await until(lambda: 1 not in server.primary.tables)
    standby.reconnect()
    with pytest.raises(StartOver, match="dropped frames"):
        await following
    await leader.store.close()
    assert (await Process(server, witness=standby.store.witness).lead()).notes == ["checkpoint"]


@on_a_loop
async def test_a_checkpoint_that_is_dropped_while_it_is_read_is_not_damage(server):
    leader, standby = await Process(server).lead(), Process(server)
    await leader.checkpoint()
    head = await standby.store.open()
    await leader.add("roll", roll=True)
    await leader.checkpoint(drop=[1])
    await until(lambda: 1 not in server.primary.tables)
    with pytest.raises(StartOver):
        await standby.store.read_many(head.checkpoint.parts)


@on_a_loop
async def test_a_new_leader_knows_what_was_published_while_it_followed(server):
    leader, standby = await Process(server).lead(), Process(server)
    following = asyncio.create_task(standby.lead())
    for number in range(3):
        await leader.add(number, roll=True)
    await until(lambda: len(standby.notes) == 3)
    checkpoint = await leader.checkpoint(drop=[2])
    await leader.store.close()
    await following
    assert (standby.store.checkpoint, standby.store.extents()) == (checkpoint, leader.store.extents())
    await until(lambda: sorted(server.primary.tables) == [1, 3, 4])


@pytest.mark.parametrize("which", [0, 1, 2])
@pytest.mark.parametrize("harm", ["deleted", "header", "body"])
@on_a_loop
async def test_a_damaged_frame_is_never_skipped(server, which, harm):
    leader = await Process(server).lead()
    for number in range(3):
        await leader.add(number)
    await leader.store.close()
    table = server.primary.tables[1]
    position = list(table)[which]
    if harm == "deleted":
        del table[position]
    else:
        table[position] = table[position].replace(b"qdF1" if harm == "header" else b"body", b"rot!")
    with pytest.raises(Damage):
        await Process(server).lead()


@pytest.mark.parametrize("seed", range(4))
@on_a_loop
async def test_rivals_on_bad_links_lose_and_double_nothing(server, seed):
    rng, confirmed, notes = random.Random(seed), [], iter(range(10**6))

    def fate(_):
        if rng.random() < 0.1:
            rng.choice([server.fail_over, server.deliver_delayed])()
        return rng.choice(DOUBTS) if rng.random() < 0.15 else Fate.CLEAN

    async def daemon():
        witness = None
        while len(confirmed) < 150:
            process = Process(server, witness=witness)
            process.link.fate = fate
            try:
                await process.lead()
                for _ in range(rng.randint(1, 20)):
                    await process.add(note := next(notes), roll=rng.random() < 0.2)
                    confirmed.append(note)
            except StartOver:
                pass
            await process.store.close()
            witness = process.store.witness

    await asyncio.gather(daemon(), daemon(), daemon())
    server.deliver_delayed()
    server.fail_over()
    found = await notes_in(server)
    assert found == sorted(set(found)) and set(confirmed) <= set(found)


@on_a_loop
async def test_a_restore_is_not_served_until_it_is_finished_and_may_be_run_again(server):
    source = await Process(MemoryServer()).lead()
    old = await source.add("old", b"old", roll=True)
    await source.add("unused", roll=True)
    checkpoint = await source.checkpoint(drop=[2])
    frames = [frame for frame in frames_in(source.link.server) if frame.records() != (("unused",),)]
    for finish in False, True:
        restore = Process(server).store
        await restore.begin_restore(source.head.log_id, source.epoch)
        for frame in frames:
            await restore.append(frame.header.position, [frame.data], frame.header.end)
        await restore.publish(checkpoint, ())
        with pytest.raises(Fatal, match="has not finished"):
            await Process(server).lead()
        if finish:
            await restore.finish_restore()
        await restore.close()
    with pytest.raises(Fatal, match="already exists"):
        await Process(server).store.begin_restore(source.head.log_id)
    restored = await Process(server).lead()
    assert (restored.notes, await restored.bodies([old])) == (["checkpoint"], [b"old"])
    assert restored.epoch > source.epoch


@on_a_loop
async def test_a_new_log_that_a_failover_undoes_and_a_resend_makes_again_is_not_called_damaged(server):
    process, statements = Process(server, random_bytes=bytes), []

    def fate(statement):
        statements.append(statement)
        if statement == "manifest" and statements.count("manifest") == 1:
            server.fail_over()
        elif statements[-2:] == ["manifest", "head"]:
            server.run("create", (bytes(16), 0, False))
        return Fate.UNREPLICATED if statement == "create" else Fate.CLEAN

    process.link.fate = fate
    await (await process.lead()).add("first")
    assert await notes_in(server) == ["first"]
