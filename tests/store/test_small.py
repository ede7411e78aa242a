"""A log that holds little takes little, and grows when it must."""

import dataclasses
import itertools
import random
from contextlib import closing, suppress

import pytest

import qd
from qd.settings.config import KIB, MIB, Limits, Tuning
from qd.store.files import FileStore
from tests.simulation.faults import Crash, Pace
from tests.store.rig import Rig
from tests.support.harness import TINY, Harness
from tests.support.memory_disk import MemoryDisk
from tests.support.wire import Refused

LITTLE = 5_000_000
FULL = Tuning().extent_bytes
SCALED = dataclasses.replace(TINY, small_extent_bytes=32 * KIB, extent_bytes=320 * KIB)


def room_taken(folder):
    found = [path.stat() for path in folder.iterdir()]
    return max(sum(it.st_size for it in found), sum(it.st_blocks * 512 for it in found))


def sizes_ahead(rig):
    """Of the segment in use and the spares."""
    writer = rig.process.writer
    return [size for number, size in writer.store.extents().items() if number >= writer.batch.position >> 32]


def keyed(count):
    rng = random.Random(1)
    return [{"body": b"x", "key": rng.randbytes(100).hex()} for _ in range(count)]


def with_no_free_byte():
    rig = Rig(tuning=Tuning()).start()
    rig.medium.capacity = rig.medium.used_bytes()
    return rig


def drain(rig, most):
    count = 0
    while (taken := rig.call("take", queue="q", max=most))["messages"]:
        count += rig.call("ack", lease=taken["lease"], all=True)["count"]
    rig.pass_time(1001)
    rig.call("put", queue="again", body="room")
    rig.kill()
    return count


def test_a_few_messages_take_little_however_often_the_log_is_opened(tmp_path):
    for _ in range(10):
        with qd.open(tmp_path) as client:
            client.put("q", "message")
        assert room_taken(tmp_path) < LITTLE


def test_the_largest_body_can_be_the_first_and_compact_gives_its_room_back(tmp_path):
    body = bytes(Limits().body)
    with qd.open(tmp_path) as client:
        client.put("large", body)
        client.put("q", "stays")
    with qd.open(tmp_path) as client:
        assert client.pop("large").body == body
        client.compact()
        assert room_taken(tmp_path) < LITTLE


def test_a_trickle_stays_little_though_some_messages_stay():
    rig, most = Rig(tuning=Tuning()).start(), 0
    for number in range(400):
        rig.call("put", queue="q" if number % 50 else "stays", body=bytes(20_000))
        rig.call("pop", queue="q")
        rig.pass_time(60_000)
        most = max(most, rig.medium.used_bytes())
    assert "0000000009.log" not in rig.medium.files and most < LITTLE
    assert len(rig.start().bodies("stays")) == 8
    rig.kill()


def test_a_busy_log_grows_keeps_its_size_and_is_small_again_after_compact():
    rig = Rig(tuning=Tuning()).start()
    rig.call("put", queue="q", body="stays")
    for _ in range(40):
        rig.call("put", queue="passing", body=bytes(50_000))
        rig.call("pop", queue="passing")
    assert set(sizes_ahead(rig)) == {FULL}
    rig.cut_power()
    assert not rig.start().process.writer.space.is_small
    rig.call("compact")
    assert rig.call("stats")["disk_bytes"] < rig.medium.used_bytes() < LITTLE
    assert rig.start().process.writer.space.is_small and rig.bodies() == ["stays"]
    rig.kill()


def test_a_slow_backlog_grows_too():
    rig = Rig(tuning=SCALED).start()
    for _ in range(100):
        rig.call("put", queue="q", body=bytes(8000))
        rig.pass_time(60_000)
    rig.call("compact")
    assert min(sizes_ahead(rig)) >= SCALED.extent_bytes
    rig.kill()


def test_the_widest_put_can_be_the_first():
    with closing(Harness(tuning=Tuning())) as harness:
        assert len(harness.call("put", queue="q", messages=keyed(Limits().messages))["ids"]) == 10_000
        assert harness.call("stats")["disk_bytes"] <= 5 * FULL


def test_a_disk_with_no_room_to_grow_is_filled_with_small_segments():
    with closing(Harness(MemoryDisk(capacity=20 * MIB), Tuning())) as harness:
        with pytest.raises(Refused, match="disk_full"):
            for _ in range(1000):
                harness.call("put", queue="q", body=bytes(50_000))
        assert harness.call("stats")["bytes"] > 15 * MIB


def test_a_put_too_wide_for_a_full_small_log_is_refused():
    rig = with_no_free_byte()
    with pytest.raises(Refused, match=r"disk_full.*send fewer"):
        rig.call("put", queue="q", messages=keyed(1500))
    rig.call("put", queue="q", messages=keyed(100))
    assert drain(rig, 100) == 100


def test_a_wide_batch_cannot_split_beyond_the_room_of_a_full_small_log():
    rig = with_no_free_byte()
    rig.call("put", queue="q", bodies=[b"x"] * 10_000)
    taken = rig.call("take", queue="q", max=10_000, lease_ms=10)
    assert 1000 < len(taken["messages"]) < 3000
    ids = [message["id"] for message in taken["messages"]][::2]
    rig.call("ack", lease=taken["lease"], ids=ids)
    rig.pass_time(60_000)
    rig.pass_time(60_000)
    assert drain(rig, 10_000) == 10_000 - len(ids)


def test_a_wide_batch_is_taken_whole_where_the_log_can_grow():
    rig = Rig(tuning=Tuning()).start()
    rig.call("put", queue="q", bodies=[b"x"] * 10_000)
    assert len(rig.call("take", queue="q", max=10_000)["messages"]) == 10_000
    rig.kill()


def test_zeros_never_overwrite_a_frame_that_catches_up_with_them():
    rig, body = Rig(tuning=SCALED).start(), b"x" * 100_000
    store = rig.process.writer.store
    rig.disk._pace = Pace(background=(100,))
    store.spares.ask_for(6)
    rig.process.run_until(lambda: store._filling)
    rig.call("put", queue="q", body=body)
    rig.cut_power()
    assert rig.start().bodies() == [body]
    rig.kill()


def test_a_crash_at_any_step_of_growing_or_shrinking_leaves_a_log_that_drains_with_no_more_room():
    rig, sizes_found = Rig(tuning=SCALED).start(), set()
    rig.call("put", queue="q", body="stays")
    rig.kill()
    for steps in itertools.count():
        copy = Rig(rig.medium.contents(), SCALED, seed=steps).start()
        copy.process.fuse.light(steps)
        with suppress(Crash):
            copy.process.writer.store.spares.ask_for(6)
            copy.process.run_until_idle()
            copy.call("compact")
            copy.kill()
            break
        copy.cut_power()
        copy.medium.capacity = copy.medium.used_bytes()
        space = copy.start().process.writer.space
        assert min(sizes_ahead(copy)) >= space.extent_bytes
        sizes_found.add((space.is_small, max(sizes_ahead(copy))))
        copy.call("compact")
        assert drain(copy, 1) == 1
    assert sizes_found >= {(True, 32 * KIB), (True, 320 * KIB), (False, 320 * KIB)}


def test_a_disk_that_fills_during_growth_gets_its_room_back(monkeypatch):
    monkeypatch.setattr(FileStore, "_has_room_to_grow", lambda store: next(answers, False))
    rig, answers = Rig(tuning=SCALED).start(), iter([True, True])
    rig.medium.capacity = rig.medium.used_bytes() + SCALED.extent_bytes
    rig.process.writer.store.spares.ask_for(6)
    rig.process.run_until_idle()
    assert sizes_ahead(rig) == [32 * KIB] * 7
    rig.kill()
