"""The real daemon on a small file system, filled by what applications really send."""

import itertools
import random
import shutil
from contextlib import suppress

import pytest

from qd.engine.commands.consuming import NO_ROOM_FOR_ERROR
from qd.testing import Daemon
from tests.support.environment import eventually
from tests.support.wire import Refused, Wire

MIB = 1 << 20
DAY_MS = 86_400_000


@pytest.fixture
def disk(mount):
    return lambda megabytes: mount("small", "-t", "tmpfs", "-o", f"size={megabytes}m", "tmpfs")


def unless_full(call, *args, **named):
    try:
        return call(*args, **named)
    except Refused as refused:
        assert refused.code == "disk_full"


def fill(wire, puts):
    """Return how many puts were stored before the first refusal."""
    count = 0
    while True:
        tags = [wire.send("put", queue="q", **args) for args in itertools.islice(puts, 500)]
        stored = sum(bool(unless_full(wire.result, tag)) for tag in tags)
        count += stored
        if stored < len(tags):
            return count


def takes_puts_again(wire):
    return eventually(lambda: unless_full(wire.call, "put", queue="again", body="room"))


def test_a_disk_that_another_program_has_filled_restarts_drains_and_resumes(disk):
    small, body = disk(64), bytes(256 << 10)
    with Daemon(small / "data") as daemon:
        with Wire(daemon.port) as wire:
            count = fill(wire, itertools.repeat({"body": body}))
        with suppress(OSError):
            (small / "another program's").write_bytes(bytes(64 * MIB))
        assert count > 0 and shutil.disk_usage(small).free == 0
        daemon.restart()
        with Wire(daemon.port) as wire:
            count += fill(wire, itertools.repeat({"body": body}))
            assert wire.call("stats")["disk_full"]
            for _ in range(count):
                taken = wire.call("take", queue="q")
                assert taken["messages"][0]["body"] == body
                wire.call("ack", lease=taken["lease"], all=True)
            takes_puts_again(wire)
            assert wire.call("stats")["ready"] == 1


def test_a_disk_that_random_keys_have_filled_drains_to_the_end(disk):
    rng = random.Random(1)
    puts = ({"body": bytes(200), "key": rng.randbytes(100).hex()} for _ in itertools.count())
    with Daemon(disk(200) / "data") as daemon, Wire(daemon.port) as wire:
        left = fill(wire, puts)
        assert left > 50_000
        while left:
            taken = wire.call("take", queue="q", max=100)
            left -= wire.call("ack", lease=taken["lease"], all=True)["count"]
        assert wire.call("stats", queue="q")["ready"] == 0
        takes_puts_again(wire)


@pytest.mark.parametrize("way_out", [("purge", {"state": "all"}), ("delete", {})], ids=lambda way: way[0])
def test_long_errors_on_a_full_disk_are_given_up_and_leave_a_way_out(disk, way_out):
    rng, small = random.Random(1), disk(128)
    with Daemon(small / "data") as daemon:
        with Wire(daemon.port) as wire:
            count, dead = fill(wire, itertools.repeat({"body": bytes(3000)})), 0
            while dead < count:
                tags = [wire.send("take", queue="q") for _ in range(min(200, count - dead))]
                leases = [wire.result(tag)["lease"] for tag in tags]
                failure = {"all": True, "dead": True}
                tags = [
                    wire.send("nack", lease=it, error=rng.randbytes(1000).hex(), **failure) for it in leases
                ]
                dead += sum(wire.result(tag)["count"] for tag in tags)
            (last,) = wire.call("peek", queue="q", state="dead", offset=count - 1)["messages"]
            assert (last["error"], last["body"]) == (NO_ROOM_FOR_ERROR, bytes(3000))
        daemon.restart()
        with Wire(daemon.port) as wire:
            op, args = way_out
            assert wire.call(op, queue="q", **args) == {"count": count}
            assert fill_again(wire) > count * 0.9


def fill_again(wire):
    takes_puts_again(wire)
    return fill(wire, itertools.repeat({"body": bytes(3000)}))


def test_a_wide_batch_that_stays_does_not_pin_the_log(disk):
    small = disk(256)
    with Daemon(small / "data") as daemon, Wire(daemon.port) as wire:
        most_used = 0
        for _ in range(8):
            wire.call("put", queue="later", bodies=[b"tiny"] * 10_000, delay_ms=DAY_MS)
            for _ in range(60):
                wire.call("put", queue="q", bodies=[bytes(16 << 10)] * 64)
                wire.call("pop", queue="q", max=64)
                most_used = max(most_used, shutil.disk_usage(small).used)
        assert wire.call("stats", queue="later")["delayed"] == 80_000
        assert most_used < 200 * MIB
