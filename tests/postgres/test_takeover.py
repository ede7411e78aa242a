"""Real daemons on a real database."""

import asyncio
import json
import random
import re
import select
import time
import urllib.error
import urllib.request
from contextlib import closing

import asyncpg
import pytest

from qd_client import Client
from tests.postgres.fault_run import OUTAGES, TAKEOVERS, FaultRun
from tests.postgres.history import Ack, Delivery, Ending, History, Put
from tests.postgres.rig import TAKEOVER_MS, Member, Pair, Replicated
from tests.protocol.broadcast import Broadcast
from tests.protocol.flows import Flow
from tests.protocol.helpers import HOUR, Queue, hold_by_every_limit, refused, whose
from tests.support.environment import eventually
from tests.support.postgres import PASSWORD, new_log_name
from tests.support.wire import Refused, Wire, frame

NEVER_MS = 600_000


def test_every_fault_under_load_leaves_a_sound_history(installed):
    with FaultRun(takeover_ms=800) as run:
        for fault in *TAKEOVERS, *OUTAGES:
            run.inject(fault)
        assert run.finish() == []
        assert run.takeovers == len(TAKEOVERS) and len(run.load.history.acks) > 100
        for member in run.pair.members:
            assert PASSWORD not in member.log and "Traceback" not in member.log
            assert "no synchronous standby" not in member.log


def test_the_check_of_a_history_finds_each_kind_of_fault():
    def kinds(deliveries, acks, **kept):
        history = History([Put("a", 1, 0, 0)], deliveries, [Ack(*ack) for ack in acks], **kept)
        return {fault.partition(":")[0] for fault in history.faults()}

    first, second = Delivery("a", 1, 1, 10, 5, 0, 1), Delivery("a", 1, 2, 11, 5, 5, 6)
    assert kinds([first, second], [(1, 11)]) == set()
    assert kinds([], []) == {"lost"}
    assert kinds([first, second._replace(id=2)], [(1, 10), (2, 11)]) == {"doubled"}
    assert kinds([first, second], [(1, 10), (1, 11)]) == {"back after its ack", "acked twice"}
    assert kinds([first, second._replace(answered_at=4)], [(1, 11)]) == {"under two live leases"}
    assert kinds([first, second._replace(attempt=1)], [(1, 11)]) == {"under two live leases"}
    assert kinds([first, second], [(1, 11)], kept={1}, endings=[Ending(1, 2, "11")]) == set()
    assert kinds([first, second], [(1, 11)], kept={1}) == {"forgotten"}
    assert kinds([first, second], [(1, 11)], endings=[Ending(1, 1, "10")]) == {"never happened"}


def test_a_stop_hands_over_leases_keys_and_outcomes_without_waiting(cluster):
    with Pair([cluster.port], NEVER_MS) as pair:
        leader, standby = pair.roles()
        with Wire(standby.port) as wire, pytest.raises(Refused) as refusal:
            wire.call("put", queue="q", body="refused")
        assert (refusal.value.code, refusal.value.error["leader"]) == ("not_leader", leader.address)
        with Wire(leader.port) as wire:
            put = {"queue": "q", "body": "a", "once": ["client", 1, 1]}
            first = wire.call("put", **put)
            (keyed,) = wire.call("put", queue="q", body="b", key="k")["ids"]
            lease = wire.call("take", queue="q")["lease"]
        assert leader.stop() == 0
        eventually(standby.leads)
        with Wire(standby.port) as wire:
            assert wire.call("put", **put) == first
            assert wire.call("put", queue="q", body="c", key="k") == {"ids": [keyed], "duplicate": True}
            assert wire.call("ack", lease=lease, all=True) == {"count": 1}
            assert [it["body"] for it in wire.call("pop", queue="q", max=9)["messages"]] == ["b"]
            points = wire.call("activity")["points"]
            assert [sum(point[it] for point in points) for it in ("put", "done")] == [0, 2]
            taken_at = wire.call("backup")["taken_at_ms"]
            wire.call("backup", done=True)
            assert wire.call("stats")["last_backup_at_ms"] == taken_at
            assert [it["action"] for it in wire.call("audit")["events"]] == ["backup", "backup", "start"]


@pytest.mark.parametrize("checkpoint", [False, True], ids=["replayed", "from a checkpoint"])
def test_limits_and_turns_of_tenants_hold_through_a_takeover(pair, checkpoint):
    leader, standby = pair.roles()
    with Wire(leader.port) as wire:
        limited, fair, full = queues = [Queue(wire, name) for name in ("limited", "fair", "full")]
        check_limits = hold_by_every_limit(limited)
        fair.set_tenant("a", weight=3)
        fair.flood(b=9, a=9, _=9)
        assert fair.served(2, "pop") == "ba"
        full.set(concurrency=2)
        full.flood(a=2, _=2)
        assert whose(full.take(max=9, lease_ms=HOUR)) == "a_"
        if checkpoint:
            wire.call("compact")
        leader.kill()
    eventually(standby.leads)
    with Wire(standby.port) as wire:
        for queue in queues:
            queue.link = wire
        check_limits()
        assert (fair.served(7), full.served()) == ("aa_baaa", "")


@pytest.mark.parametrize("checkpoint", [False, True], ids=["replayed", "from a checkpoint"])
def test_a_flow_goes_on_through_a_takeover_in_the_middle_of_its_freeing(pair, checkpoint):
    leader, standby = pair.roles()
    with Wire(leader.port) as wire:
        flow, cancelled = Flow(wire), Flow(wire, "cancelled")
        cancelled.add()
        cancelled.cancel()
        broken, first = flow.add_dead("fragile"), flow.add("first")
        steps = [flow.step(after=[first], key=str(number)) for number in range(3000)]
        # On a busy machine, one request with them all would outlast this pair's short time to a takeover.
        parts = [id_ for at in range(0, len(steps), 200) for id_ in flow.atomic(*steps[at : at + 200])]
        last = flow.add_final()
        if checkpoint:
            wire.call("compact")
        flow.ack("first", result="r")
        leader.kill()
    eventually(standby.leads)
    with Wire(standby.port) as wire:
        flow = Flow(wire)
        flow.work.until(pending=0)
        assert (flow.run(), flow.inputs(parts[-1], "work")[0]["result"]) == (parts, "r")
        assert flow.read(wait_ms=HOUR)["status"] == "failed"
        wire.call("redrive", queue="fragile", all=True)
        assert (flow.run("final"), flow.run("fragile")) == ([], [broken])
        flow.final.until(pending=0)
        assert (flow.run("final"), flow.summary()) == ([last], ("done", {"acked": 3003}))
        with refused("flow_cancelled"):
            Flow(wire, "cancelled").add()


def test_takeovers_leave_each_time_fired_once_and_each_publish_whole_or_absent(pair):
    """The first leader lives on without its database, so for a while both hold the schedules."""
    first, second = pair.roles()
    with Wire(first.port) as wire:
        broadcast = Broadcast(wire)
        broadcast.run_until(wire, first.cut_off)
        eventually(second.leads)
    first.reconnect()
    eventually(lambda: first.follows(second))
    with Wire(second.port) as wire:
        broadcast.check(wire)
        wire.call("compact")
        broadcast.run_until(wire, second.kill)
    eventually(first.leads)
    with Wire(first.port) as wire:
        broadcast.check(wire)


def test_an_outage_holds_replies_and_leases_and_then_all_goes_on(cluster):
    with closing(Member([cluster.port], new_log_name(), 400)) as daemon:
        daemon.start()
        with Wire(daemon.port) as wire, Wire(daemon.port) as flood:
            wire.call("put", queue="q", body="a")
            lease = wire.call("take", queue="q", lease_ms=2000)["lease"]
            lapsed_at = time.monotonic() + 2.2
            daemon.cut_off()
            tags = wire.send("stats", queue="q"), wire.send("put", queue="q", body="b")

            flood.socket.settimeout(0.5)
            request = frame([1, "put", {"queue": "flood", "body": bytes(1 << 16)}])
            with pytest.raises(TimeoutError):
                for _ in range(1000):
                    flood.socket.sendall(request)
            assert not select.select([wire.socket], [], [], max(0, lapsed_at - time.monotonic()))[0]

            daemon.reconnect()
            assert wire.result(tags[0])["leased"] == len(wire.result(tags[1])["ids"]) == 1
            assert wire.call("ack", lease=lease, all=True) == {"count": 1}
        assert "waiting for log" in daemon.log and "answers again" in daemon.log

        daemon.cut_off()
        with Wire(daemon.port) as wire:
            wire.send("put", queue="q", body="never confirmed")
            assert daemon.stop() == 0


def test_a_statement_that_lacks_its_last_bytes_cannot_block_a_takeover(pair, cluster):
    """The server has changed the head by then, and waits for the word to commit."""
    leader, standby = pair.roles()

    async def strand():
        connection = await asyncpg.connect(cluster.url + "?sslmode=disable")
        query = f'UPDATE "qd_{pair.log}".head SET turn = turn + 1'.encode()
        leader.kill()
        # Parse, Bind and Execute, without the Sync that commits.
        for kind, body in (b"P", b"\0" + query + bytes(3)), (b"B", bytes(8)), (b"E", bytes(5)):
            connection._transport.write(kind + (len(body) + 4).to_bytes(4, "big") + body)
        holding = "SELECT true FROM pg_stat_activity WHERE pid = $1 AND backend_xid IS NOT NULL"
        await asyncio.to_thread(cluster.wait_for, holding, connection.get_server_pid())
        await asyncio.to_thread(eventually, standby.leads)
        connection.terminate()

    asyncio.run(strand())


def test_a_backlog_beyond_the_cache_survives_compaction_and_takeover(pair, cluster):
    leader, standby = pair.roles()
    bodies = [random.Random(number).randbytes(100_000) for number in range(400)]
    extents = f"SELECT count(*) FROM pg_tables WHERE schemaname = 'qd_{pair.log}' AND tablename ~ '^extent'"
    with Client(pair.url) as client:
        for start in range(0, len(bodies), 10):
            client.put("kept", bodies[start])
            client.put_many("passing", bodies[start : start + 10])
        assert cluster.sql(extents)[0][0] >= 3
        assert [it.body for _ in range(4) for it in client.pop_many("passing", 100)] == bodies
        assert client.compact() > 30 << 20
        leader.kill()
        eventually(standby.leads)
        assert [it.body for it in client.pop_many("kept", 100)] == bodies[::10]
    eventually(lambda: cluster.sql(extents)[0][0] == 1)


def test_logs_in_one_database_have_their_own_leaders_and_queues(cluster):
    with (
        closing(Member([cluster.port], new_log_name(), TAKEOVER_MS)) as mail,
        closing(Member([cluster.port], new_log_name(), TAKEOVER_MS)) as video,
    ):
        for daemon in mail, video:
            daemon.start()
            with Wire(daemon.port) as wire:
                wire.call("put", queue="jobs", body=daemon.address)
        for daemon in mail, video:
            with Wire(daemon.port) as wire:
                assert [it["body"] for it in wire.call("pop", queue="jobs", max=9)["messages"]] == [
                    daemon.address
                ]


def test_http_shows_a_load_balancer_who_leads(cluster):
    def get(member, path, body=None):
        base = re.findall(r"http://127\.0\.0\.1:\d+", member.log)[-1]
        request = urllib.request.Request(base + path, body, {"Content-Type": "application/json"})
        try:
            response = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=30)
        except urllib.error.HTTPError as error:
            response = error
        with response:
            return response.status, json.load(response)

    with Pair([cluster.port], TAKEOVER_MS, "--http", "127.0.0.1:0") as pair:
        leader, standby = pair.roles()
        assert get(leader, "/leader")[0] == get(standby, "/health")[0] == 200
        assert get(standby, "/leader") == (503, {"status": "standby", "leader": leader.address})
        status, answer = get(standby, "/v1/put", b'{"queue": "q", "body": "a"}')
        assert (status, answer["error"]["code"]) == (503, "not_leader")
        leader.cut_off()
        eventually(lambda: get(standby, "/leader")[0] == 200)
        assert get(standby, "/v1/put", b'{"queue": "q", "body": "a"}')[0] == 200
        leader.reconnect()
        eventually(lambda: get(leader, "/leader") == (503, {"status": "standby", "leader": standby.address}))


def test_an_idle_leader_tells_when_the_database_stops_waiting_for_its_standby(installed):
    def unreplicated():
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(metrics, timeout=30) as page:
            return float(re.search(rb"^qd_database_unreplicated (.*)", page.read(), re.MULTILINE)[1])

    with (
        closing(Replicated()) as database,
        closing(Member(database.ports, "default", TAKEOVER_MS, "--http", "127.0.0.1:0")) as daemon,
    ):
        daemon.start()
        metrics = re.findall(r"http://127\.0\.0\.1:\d+", daemon.log)[-1] + "/metrics"
        assert not unreplicated() and "no synchronous standby" not in daemon.log
        database.primary.configure(synchronous_standby_names="")
        eventually(unreplicated)
        assert daemon.log.count("has no synchronous standby") == 1
        database.primary.configure(synchronous_standby_names="*")
        eventually(lambda: not unreplicated())
        assert "waits for a synchronous standby again" in daemon.log


def test_a_commit_whose_replication_wait_was_cancelled_is_not_confirmed(installed):
    with closing(Replicated()) as database, closing(Member(database.ports, "default", NEVER_MS)) as daemon:
        # The warning is the only sign, and a role's own settings must not be able to hide it.
        database.primary.sql("ALTER ROLE qd SET client_min_messages = error")
        database.primary.sql("ALTER ROLE qd SET synchronous_commit = local")
        daemon.start()
        with Wire(daemon.port) as wire:
            database.standby.crash()
            tag = wire.send("put", queue="q", body="visible")
            database.cancel_replication_wait()
            database.primary.wait_for("SELECT true FROM pg_stat_activity WHERE wait_event = 'SyncRep'")
            assert database.primary.sql("SELECT true FROM qd_default.extent_1 WHERE frame LIKE '%visible%'")
            assert not select.select([wire.socket], [], [], 0)[0]
            database.primary.crash()
            database.standby.start()
            assert not database.standby.sql(
                "SELECT true FROM qd_default.extent_1 WHERE frame LIKE '%visible%'"
            )
            database.promote_standby()
            (id_,) = wire.result(tag)["ids"]
        assert daemon.stop() == 0
        daemon.start()
        with Wire(daemon.port) as wire:
            assert [it["id"] for it in wire.call("pop", queue="q", max=9)["messages"]] == [id_]
