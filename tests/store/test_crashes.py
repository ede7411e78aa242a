"""Crashes that other queues got wrong, each tried at every byte or step that it could come at."""

import itertools
import random
from contextlib import suppress
from dataclasses import replace

import pytest

from qd.errors import Fatal
from qd.records.position import extent_of, offset_of
from qd.store.manifest import COPIES
from tests.simulation.faults import Crash, Fuse
from tests.simulation.process import Connection, Request
from tests.store.rig import Rig, after_a_crash_at_each_step
from tests.support.harness import TINY


def restarted_with(contents, name, data):
    return Rig(contents | {name: data}).start()


def test_an_acked_message_stays_gone_when_its_segment_is_compacted():
    def prepare(rig):
        rig.call("put", queue="q", bodies=["A", "B"])
        while extent_of(rig.process.writer.batch.position) == 1:
            rig.call("put", queue="other", body=bytes(2000))
        rig.call("ack", lease=rig.call("take", queue="q")["lease"], all=True)
        rig.call("delete", queue="other")

    for rig, finished in after_a_crash_at_each_step(prepare, lambda rig, _: rig.call("compact"), seeds=1):
        assert rig.states() == {"ready": ["B"]}
        assert not (finished and "0000000001.log" in rig.medium.files)


MANGLERS = {
    "shortened": lambda data, at, end: data[:at],
    "zeroed": lambda data, at, end: data[:at] + bytes(end - at) + data[end:],
    "scrambled": lambda data, at, end: data[:at] + random.Random(at).randbytes(end - at) + data[end:],
}


@pytest.mark.parametrize("how", MANGLERS)
def test_a_mangled_last_frame_is_mended_unaided(rig, how):
    rig.call("put", queue="q", body="confirmed")
    rig.call("put", queue="q", body="in flight" * 30)
    (name, start, end), contents = rig.last_frame(), rig.medium.contents()
    for at in range(start, end - 8, 13):
        mended = restarted_with(contents, name, MANGLERS[how](contents[name], at, end))
        mended.call("put", queue="q", body="later")
        mended.cut_power()
        assert mended.start().states() == {"ready": ["confirmed", "later"]}
        mended.kill()


def test_an_atomic_cut_at_any_byte_is_whole_or_absent(rig):
    rig.call("put", queue="q", body="job")
    ack = ["ack", {"lease": rig.call("take", queue="q")["lease"], "all": True}]
    rig.call("atomic", ops=[["put", {"queue": "q", "body": "1"}], ack, ["put", {"queue": "r", "body": "2"}]])
    (name, start, end), contents = rig.last_frame(), rig.medium.contents()
    for at in range(start, end + 1):
        cut = restarted_with(contents, name, contents[name][:at].ljust(len(contents[name]), b"\0"))
        cut.call("put", queue="x", body="X")
        found = cut.start().states("q"), cut.bodies("r")
        assert found == (({"ready": ["1"]}, ["2"]) if at == end else ({"leased": ["job"]}, []))
        assert cut.bodies("x") == ["X"]
        cut.kill()


def test_dropping_all_unsynced_bytes_after_any_reply_loses_nothing(rig):
    expected = []
    for number in range(120):
        if number % 3 == 2:
            assert rig.process.call("pop", queue="q")["messages"][0]["body"] == expected.pop(0)
        else:
            expected.append(b"%d" % number * 300)
            rig.process.call("put", queue="q", body=expected[-1])
        rig.cut_power(keep_some=False)
        assert rig.start().bodies() == expected


@pytest.mark.parametrize("beyond", [-1, 0, 1])
@pytest.mark.parametrize("more", [[], ["next"]])
def test_a_frame_may_end_around_the_end_of_its_segment(beyond, more):
    def fill(size):
        rig = Rig(tuning=replace(TINY, extent_bytes=8 << 10)).start()
        segment_end = len(rig.medium.files["0000000001.log"].cached)
        rig.call("put", queue="q", body=b"x" * size)
        return rig, rig.last_frame()[2] - segment_end

    trial, missed_by = fill(1000)
    trial.kill()
    rig, missed_by = fill(size := 1000 - missed_by + beyond)
    assert missed_by == beyond
    for body in more:
        rig.call("put", queue="q", body=body)
    rig.cut_power(keep_some=False)
    rig.start().call("put", queue="q", body="last")
    assert rig.start().bodies() == [b"x" * size, *more, "last"]
    rig.kill()


@pytest.mark.parametrize("beyond", [-1, 0, 1])
def test_a_log_may_end_around_the_end_of_its_file(rig, beyond):
    """A put lengthens its segment in good time, so a file of just this size takes some making."""
    rig.call("put", queue="q", body="first")
    name, _, end = rig.last_frame()
    contents = rig.medium.contents()
    assert offset_of(rig.process.writer.batch.position) == end
    short = restarted_with(contents, name, contents[name][: end - beyond])
    short.call("put", queue="q", body="last")
    assert short.start().bodies() == (["last"] if beyond > 0 else ["first", "last"])
    short.kill()


@pytest.mark.parametrize("death", ["nack", "timeout"])
def test_a_message_that_dies_in_a_crash_is_in_exactly_one_state(death):
    def prepare(rig):
        rig.call("configure", queue="q", settings={"max_attempts": 1})
        rig.call("put", queue="q", body="doomed")
        return rig.call("take", queue="q", lease_ms=100)["lease"]

    def die(rig, lease):
        if death == "nack":
            rig.call("nack", lease=lease, all=True)
        else:
            rig.pass_time(200)
        rig.call("compact")

    seen = set()
    for rig, finished in after_a_crash_at_each_step(prepare, die, seeds=2):
        ((state, bodies),) = rig.states().items()
        assert bodies == ["doomed"] and state in (["dead"] if finished else ["leased", "dead"])
        seen.add(state)
    assert seen == {"leased", "dead"}


def test_a_waiting_take_is_not_answered_with_what_a_power_cut_can_undo():
    waits = []

    def wait(rig):
        waits.append(Request("take", {"queue": "q", "wait_ms": 1000}))
        rig.process.loop.after(1, Connection(rig.process, "waiter").request, waits[-1])
        rig.process.run_until_idle()

    seen = set()
    for rig, _ in after_a_crash_at_each_step(wait, lambda rig, _: rig.call("put", queue="q", body="job")):
        seen.add((answered := waits[-1].reply is not None, *rig.states()))
        assert not answered or rig.states() == {"leased": ["job"]}
    assert seen >= {(False,), (False, "leased"), (True, "leased")}


def test_a_first_start_survives_a_power_cut_at_any_step():
    for steps, seed in itertools.product(range(90), range(3)):
        rig = Rig(seed=seed)
        with suppress(Crash):
            rig.start(Fuse(steps))
        finished = rig.process is not None
        rig.cut_power()
        rig.start().call("put", queue="q", body="first")
        assert rig.start().bodies() == ["first"]
        rig.kill()
    assert finished


def test_a_failed_sync_ends_the_daemon_and_confirms_nothing(rig):
    rig.call("put", queue="q", body="confirmed")
    rig.process.fuse.light(0, spoils_sync=True)
    with pytest.raises(Fatal, match=r"writing .*\.log at offset \d+ failed: Input/output error"):
        rig.call("put", queue="q", body="in doubt")
    # The cache still shows the frame, so whatever a restart shows of it must then be made durable.
    shown = rig.start().bodies()
    rig.cut_power(keep_some=False)
    assert rig.start().bodies() == shown == ["confirmed", "in doubt"]


def test_a_failed_sync_of_one_manifest_and_a_power_cut_in_the_other_leave_a_whole_one(rig):
    def tear_manifests(medium, sectors):
        names = {name for name in COPIES if getattr(medium.files[name], sectors)}
        for name in names:
            medium.files[name].durable[:8] = bytes(8)
        return names

    rig.call("put", queue="q", body="confirmed")
    contents, failed, cut = rig.medium.contents(), set(), set()
    for failing, cut_at in itertools.product(range(30), repeat=2):
        trial = Rig(contents)
        with suppress(Fatal):
            trial.start(Fuse(failing, spoils_sync=True))
        if torn := tear_manifests(trial.medium, "forgotten"):  # The cache still shows it whole.
            failed |= torn
            with suppress(Crash):
                trial.start(Fuse(cut_at))
            cut |= tear_manifests(trial.medium, "dirty")
            trial.cut_power(keep_some=False)
            assert trial.start().bodies() == ["confirmed"]
        trial.kill()
    assert failed == cut == set(COPIES)
