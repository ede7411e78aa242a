"""A database that loses confirmed commits: the store's decisions over the stand-in, then real daemons."""

import asyncio
import copy
import re
import subprocess
import sys
from contextlib import closing

import pytest

from qd.errors import Fatal
from qd.store.postgres import losses
from qd.store.postgres.database import StartOver
from tests.postgres.rig import TAKEOVER_MS, Member
from tests.postgres.test_doubt import DOUBTS, Process
from tests.store.log import on_a_loop, until
from tests.support.memory_database import Contents, Fate, Link, MemoryServer
from tests.support.postgres import new_log_name
from tests.support.wire import Wire


@pytest.fixture
def server():
    return MemoryServer()


def code_in(text):
    return re.findall(r"LOST CONFIRMED COMMITS.*`qd accept-loss (\w+)`", text)[-1]


async def refused(work):
    """The code that would accept the loss."""
    with pytest.raises(Fatal) as refusal:
        await work
    return code_in(str(refusal.value))


async def lose_a_commit(server):
    """Return the witness of the leader that confirmed it, and the server that still has it."""
    leader = await Process(server).lead()
    await leader.add("kept")
    lagging = copy.copy(server.primary)
    await leader.add("lost")
    whole, server.primary = server.primary, lagging
    with pytest.raises(StartOver, match="ends before"):
        await leader.add("never confirmed")
    await leader.store.close()
    return leader.store.witness, whole


@on_a_loop
async def test_a_loss_is_refused_by_every_later_start_until_it_is_accepted(server):
    witness, _ = await lose_a_commit(server)
    assert server.primary.row.owner is not None  # Or a standby that knows nothing would serve at once.
    code = await refused(Process(server, witness=witness).lead())
    assert await refused(Process(server).lead()) == code
    assert await refused(losses.accept(Link(server), "mistyped")) == code
    await losses.accept(Link(server), code)
    assert (await Process(server).lead()).notes == ["kept"]


@on_a_loop
async def test_a_standby_alone_records_the_loss_of_a_commit_that_it_saw(server):
    leader, standby = await Process(server).lead(), Process(server)
    following = asyncio.create_task(standby.lead())
    lagging = copy.copy(server.primary)
    await leader.add("confirmed")
    await until(lambda: standby.notes)
    leader.cut_off()
    server.primary = lagging
    assert await refused(following) == await refused(Process(server).lead())


@on_a_loop
async def test_a_leader_that_knew_nothing_and_wrote_over_the_loss_is_stopped(server):
    witness, _ = await lose_a_commit(server)
    unaware = await Process(server).lead()
    await unaware.add("other", bytes(1000))
    code = await refused(Process(server, witness=witness).lead())
    with pytest.raises(StartOver):
        await unaware.add("never confirmed")
    assert await refused(Process(server, witness=unaware.store.witness).lead()) == code


@pytest.mark.parametrize("fate", DOUBTS)
@on_a_loop
async def test_a_daemon_gives_up_its_witness_only_once_the_record_is_durable(server, fate):
    witness, _ = await lose_a_commit(server)
    process, fates = Process(server, witness=witness), [fate] * 3
    process.link.fate = lambda name: fates.pop() if name == "record_loss" and fates else Fate.CLEAN
    code = await refused(process.lead())
    server.fail_over()
    assert not fates and await refused(Process(server).lead()) == code


@on_a_loop
async def test_the_server_that_has_the_commits_needs_no_acceptance(server):
    witness, whole = await lose_a_commit(server)
    process = Process(server, witness=witness)
    process.next_time("record_loss", Fate.UNANSWERED, then=lambda: setattr(server, "primary", whole))
    assert (await process.lead()).notes == ["kept", "lost"]
    assert not process.store.must_skip_ids


@on_a_loop
async def test_a_log_that_is_gone_is_not_made_anew_until_that_is_accepted(server):
    witness, _ = await lose_a_commit(server)
    server.primary = Contents()
    code = await refused(Process(server, witness=witness).lead())
    assert (await refused(Process(server).lead()), server.primary.row) == (code, None)
    await losses.accept(Link(server), code)
    assert (await Process(server).lead()).store.must_skip_ids


@on_a_loop
async def test_an_acceptance_covers_a_daemon_that_slept_through_it_but_no_later_loss(server):
    first, _ = await lose_a_commit(server)
    code = await refused(Process(server, witness=first).lead())
    await losses.accept(Link(server), code)
    sleeper = Process(server, witness=first)
    with pytest.raises(StartOver, match="has accepted"):
        await sleeper.lead()
    assert sleeper.store.witness is None

    leader = await Process(server).lead()
    lagging = copy.copy(server.primary)
    await leader.add("lost")
    leader.cut_off()
    server.primary = lagging
    assert leader.store.witness.end.position == first.end.position
    later = await refused(Process(server, witness=leader.store.witness).lead())
    assert await refused(losses.accept(Link(server), code)) == later != code


@on_a_loop
async def test_an_acceptance_does_not_cover_a_daemon_that_knows_of_more(server):
    leader = await Process(server).lead()
    lagging, witnesses = copy.copy(server.primary), []
    for number in range(2):
        await leader.add(number)
        witnesses.append(leader.store.witness)
    leader.cut_off()
    server.primary = lagging
    for witness in witnesses:
        await losses.accept(Link(server), await refused(Process(server, witness=witness).lead()))
    assert len(server.primary.lost) == 2


def accept_loss(cluster, log, code):
    command = [sys.executable, "-m", "qd", "accept-loss", code, "--store", cluster.url, "--log", log]
    return subprocess.run(command, capture_output=True, text=True, timeout=60)


@pytest.mark.parametrize("whole_log", [False, True])
def test_a_restart_stays_refused_and_an_acceptance_issues_no_id_or_lease_again(cluster, whole_log):
    log = new_log_name()
    schema = f'"qd_{log}"'

    def put_and_take(queue):
        with Wire(daemon.port) as wire:
            return wire.call("put", queue=queue, body="")["ids"][0], wire.call("take", queue=queue)["lease"]

    with closing(Member([cluster.port], log, TAKEOVER_MS)) as daemon:
        daemon.start()
        put_and_take("kept")
        ((end, checksum),) = cluster.sql(f"SELECT end_position, checksum FROM {schema}.head")
        daemon.stop()
        daemon.start()  # So that the lost commits include the step that ids take at each start.
        lost_id, lost_lease = put_and_take("lost")
        rewind = f"""
            WITH lost AS (DELETE FROM {schema}.extent_1 WHERE position >= {end})
            UPDATE {schema}.head SET end_position = {end}, checksum = {checksum}, durable = {end}
        """
        with daemon.frozen():
            cluster.sql(f"DROP SCHEMA {schema} CASCADE" if whole_log else rewind)
        assert daemon.exit_code() == 1
        code = code_in(daemon.log)
        daemon.kill()
        with pytest.raises(RuntimeError, match="did not start"):
            daemon.start()
        assert code in daemon.log.splitlines()[-1]

        assert accept_loss(cluster, log, code).returncode == 0
        daemon.start()
        new_id, new_lease = put_and_take("new")
        assert new_id > lost_id and new_lease > lost_lease
        daemon.stop()
        daemon.start()
        with Wire(daemon.port) as wire:
            names = [queue["name"] for queue in wire.call("queues")["queues"]]
        assert names == (["new"] if whole_log else ["kept", "new"])
        assert daemon.log.count("ids and leases go on from") == 1


def test_accepting_a_loss_that_is_not_there_fails_and_creates_nothing(cluster):
    done = accept_loss(cluster, log := new_log_name(), "12345678")
    assert done.returncode == 1 and "has no loss with the code" in done.stderr
    assert cluster.sql("SELECT to_regnamespace($1)", f'"qd_{log}"') == [(None,)]
