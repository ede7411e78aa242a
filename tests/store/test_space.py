"""The log stays small, and a full disk can be drained."""

import dataclasses

import pytest

from tests.simulation.disk import PLENTY
from tests.store.rig import Rig
from tests.support.harness import TINY
from tests.support.wire import Refused


def test_old_messages_do_not_pin_the_log_while_a_hundred_segments_pass(rig):
    rig.call("put", queue="q", bodies=["dead", "leased"])
    rig.call("nack", lease=rig.call("take", queue="q")["lease"], all=True, dead=True)
    rig.call("take", queue="q")
    rig.call("put", queue="q", body="delayed", delay_ms=60_000)
    used = []
    while rig.process.writer.totals.log_bytes < 100 * TINY.extent_bytes:
        rig.call("put", queue="passing", body=bytes(4000))
        rig.call("pop", queue="passing")
        used.append(rig.medium.used_bytes())
    assert max(used[len(used) // 2 :]) <= max(used[: len(used) // 4]) + TINY.extent_bytes
    assert "0000000001.log" not in rig.medium.files
    rig.cut_power()
    assert rig.start().states() == {"dead": ["dead"], "leased": ["leased"], "delayed": ["delayed"]}


def fill(rig, **put):
    count = 0
    with pytest.raises(Refused, match="disk_full"):
        for _ in range(10_000):
            count += len(rig.call("put", queue="q", **put)["ids"])
    return count


@pytest.fixture
def cramped():
    """Segments are a sixty-fourth of their real size, and the rest is in proportion."""
    sizes = {"extent_bytes": 256 << 10, "checkpoint_bytes": 768 << 10, "garbage_bytes": 512 << 10}
    sizes |= {"checkpoint_record_bytes": 32 << 10, "parcel_bytes": 1 << 10, "page_rows": 128}
    rig = Rig(tuning=dataclasses.replace(TINY, **sizes))
    rig.medium.capacity = 1200 << 10
    yield rig.start()
    rig.kill()


@pytest.mark.parametrize(("size", "batch"), [(3000, 1), (150, 20)])
def test_a_full_disk_refuses_puts_and_is_drained_after_a_restart(cramped, size, batch):
    count = fill(cramped, bodies=[bytes(size)] * batch)
    cramped.medium.capacity = cramped.medium.used_bytes()
    cramped.cut_power()
    cramped.start()
    # A start finds the end of a segment that was passed over, and no other room.
    squeezed_in = fill(cramped, body=bytes(size))
    assert squeezed_in * size < cramped.tuning.extent_bytes // 16 and cramped.call("stats")["disk_full"]
    for _ in range(count + squeezed_in):
        taken = cramped.call("take", queue="q")
        assert taken["messages"][0]["body"] == bytes(size)
        cramped.call("ack", lease=taken["lease"], all=True)
    cramped.pass_time(1001)
    cramped.call("put", queue="q", body="again")
    assert cramped.start().states() == {"ready": ["again"]}


def test_puts_resume_after_a_purge_of_a_full_disk(cramped):
    count = fill(cramped, body=bytes(3000))
    assert cramped.call("purge", queue="q", state="all") == {"count": count}
    cramped.call("put", queue="q", body="again")


def test_puts_resume_when_room_is_made_from_outside(cramped):
    count = fill(cramped, body=bytes(3000))
    cramped.medium.capacity = PLENTY
    cramped.pass_time(1001)
    cramped.call("put", queue="q", body="again")
    assert len(cramped.bodies()) == count + 1


def test_failing_work_on_a_full_disk_does_not_use_up_the_room_for_draining(cramped):
    count = fill(cramped, body=bytes(3000))
    cramped.medium.capacity = cramped.medium.used_bytes()
    for _ in range(3000):
        cramped.call("release", lease=cramped.call("take", queue="q")["lease"], all=True)
    assert cramped.start().call("stats", queue="q")["ready"] == count


@pytest.mark.parametrize("size", range(3000, 24_000, 4000))
def test_segments_keep_their_size_under_steady_frames_of_any_size(cramped, size):
    cramped.medium.capacity = PLENTY
    for _ in range(700_000 // size):
        cramped.call("put", queue="q", body=bytes(size))
    assert max(cramped.process.writer.store.extents().values()) < 1.25 * cramped.tuning.extent_bytes


def test_a_large_put_that_finds_no_room_goes_into_a_spare(cramped):
    body = bytes(150_000)
    cramped.medium.capacity = PLENTY
    for _ in range(7):
        cramped.call("put", queue="q", body=body)
    cramped.call("purge", queue="q", state="all")
    cramped.call("compact")
    cramped.call("put", queue="q", body=body)
    cramped.medium.capacity = cramped.medium.used_bytes()
    cramped.call("put", queue="q", body=body)
    cramped.cut_power()
    assert cramped.start().bodies() == [body, body]
