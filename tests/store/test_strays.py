"""Only what this log left behind is removed. Users' files and other logs' files are kept."""

import pytest

from qd.records.position import extent_of
from qd.store import segments
from qd.store.segments import name_of
from tests.simulation.disk import File
from tests.store.rig import Rig, after_a_crash_at_each_step
from tests.store.test_damage import start_or_refusal
from tests.support.harness import TINY

OWN, OTHER = bytes(range(16)), b"another log's id"
USERS = [b"x", b"a line of a user's log\n" * 400, bytes(5000) + b"data after a hole"]


def stopped(rig):
    """Its files, and the number of its next segment."""
    rig.call("put", queue="q", body="kept")
    last = max(rig.process.writer.store.extents())
    rig.process.stop()
    return rig.medium.contents(), last + 1


def pass_segments(rig, until, pop):
    while extent_of(rig.process.writer.batch.position) < until:
        rig.call("put", queue="passing", body=bytes(3000))
        if pop:
            rig.call("pop", queue="passing")


@pytest.mark.parametrize("data", [*USERS, b""])
@pytest.mark.parametrize("first_start", [True, False])
def test_a_start_leaves_a_users_file_alone(rig, data, first_start):
    if first_start and data.startswith(b"\0"):
        data = b"\1" + data  # With no manifest, zeros may be all that is left of a log.
    started = Rig(({} if first_start else stopped(rig)[0]) | {"1798283941.log": data}).start()
    assert started.medium.contents()["1798283941.log"] == data
    started.kill()


def test_a_start_leaves_a_users_copy_of_a_segment_alone(rig):
    contents, _ = stopped(rig)
    started = Rig(contents | {"1798283941.log": contents[name_of(1)]}).start()
    assert "1798283941.log" in started.medium.files
    started.kill()


@pytest.mark.parametrize("data", USERS)
@pytest.mark.parametrize("recycling", [False, True])
def test_a_users_file_with_the_name_of_a_coming_segment_is_renamed(rig, data, recycling, caplog):
    rig.call("put", queue="q", body="kept")
    for number in range(4, 13):
        rig.medium.files[name_of(number)] = File(data)
    rig.medium.files[f"{name_of(4)}.not-qd-1"] = File(b"there before")
    pass_segments(rig.start(), 12, pop=recycling)
    assert rig.start().bodies() == ["kept"]
    aside = [it for name, it in rig.medium.contents().items() if ".not-qd-" in name]
    assert sorted(aside) == sorted([b"there before"] + [data] * 9)
    assert f"renamed to {name_of(4)}.not-qd-2" in caplog.text


def test_a_users_file_named_like_the_manifest_is_not_overwritten():
    assert "manifest" in start_or_refusal({"manifest-a": b"cargo: bananas\n"})


def test_another_logs_segments_stop_the_start_by_name(rig):
    contents, following = stopped(rig)
    others = {name_of(number): segments.label(OTHER, number) for number in (following, 40)}
    refusal = start_or_refusal(contents | others)
    assert "another log" in refusal and all(name in refusal for name in others)


@pytest.mark.parametrize(
    "leftover",
    [
        lambda number: b"",
        lambda number: bytes(TINY.extent_bytes),
        lambda number: segments.label(OWN, number)[:20] + bytes(9000),
        lambda number: segments.label(OWN, number),
        lambda number: segments.label(OWN, 1) + b"old frames",
        lambda number: segments.label(OWN, number)[:34] + segments.label(OWN, 1)[34:] + b"old frames",
    ],
    ids=["created", "filled", "label torn", "labelled", "renamed", "new label torn"],
)
def test_a_half_made_segment_is_removed(rig, leftover):
    contents, following = stopped(rig)
    started = Rig(contents | {name_of(following): leftover(following)}).start()
    assert started.medium.files.keys() == contents.keys() and started.bodies() == ["kept"]
    started.kill()


def test_no_crash_while_segments_come_and_go_leaves_a_stray():
    def compact(rig, _):
        rig.call("delete", queue="passing")
        rig.call("compact")

    restarts = after_a_crash_at_each_step(lambda rig: pass_segments(rig, 8, pop=False), compact, seeds=1)
    for rig, _ in restarts:
        listed = set(map(name_of, rig.process.writer.store.extents()))
        assert {name for name in rig.medium.files if ".log" in name} == listed
