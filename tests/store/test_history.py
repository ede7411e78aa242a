"""Kept messages on disk: through compaction, a crash at any step, and their lapse."""

import pytest

from tests.store.rig import after_a_crash_at_each_step
from tests.support.harness import TINY

DAY_MS = 86_400_000
LONG_ERROR = "an error of such length that it lies on disk"
PROGRESS = "nearly there " * 20
RESULT = b"\xff\x00result" * 100


def take(rig):
    return rig.call("take", queue="q")["lease"]


def fail_once(rig):
    """Return the lease of the second attempt."""
    rig.call("put", queue="q", body="job", key="k", keep_ms=DAY_MS)
    rig.call("nack", lease=take(rig), all=True, delay_ms=0, error=LONG_ERROR)
    return take(rig)


def test_an_ack_and_its_result_survive_a_crash_together_or_not_at_all():
    def ack(rig, lease):
        rig.call("ack", lease=lease, all=True, result=RESULT)

    seen = set()
    for rig, finished in after_a_crash_at_each_step(fail_once, ack):
        found = rig.call("get", queue="q", key="k")
        seen.add((found["state"], found["message"].get("result")))
        assert found["state"] == "done" or not finished
    assert seen == {("leased", None), ("done", RESULT)}


def test_a_whole_story_survives_a_crash_at_any_step_of_its_compaction():
    def prepare(rig):
        lease = fail_once(rig)
        rig.call("progress", lease=lease, id=1, value=PROGRESS)
        rig.call("ack", lease=lease, all=True, result=RESULT)

    for rig, finished in after_a_crash_at_each_step(prepare, lambda rig, _: rig.call("compact"), seeds=1):
        told = rig.call("get", queue="q", key="k")["message"]
        assert (told["body"], told["progress"], told["result"]) == ("job", PROGRESS, RESULT)
        assert [failure["error"] for failure in told["failures"]] == [LONG_ERROR]
        assert not (finished and "0000000001.log" in rig.medium.files)


def test_a_crash_during_a_replace_leaves_exactly_one_message_to_run():
    def put(rig, body):
        rig.call("put", queue="q", body=body, key="k", replace=True, keep_ms=DAY_MS)

    crashes = after_a_crash_at_each_step(lambda rig: put(rig, "old"), lambda rig, _: put(rig, "new"))
    seen = {(*rig.bodies(), "then", *rig.bodies(state="done")) for rig, _ in crashes}
    assert seen == {("old", "then"), ("new", "then", "old")}


def rot(rig, text):
    """Behind a checkpoint, so that the start does not read it."""
    rig.call("compact")
    rig.kill()
    for file in rig.medium.files.values():
        file.cached[:] = file.cached.replace(text, text.upper())
    rig.start()


def test_a_damaged_result_costs_nothing_else_and_stays_lost_through_compaction(rig):
    rig.call("ack", lease=fail_once(rig), all=True, result=RESULT)
    rot(rig, RESULT)
    rig.call("compact")
    told = rig.start().call("get", queue="q", key="k")["message"]
    assert (told["body"], told["error"], told["result_lost"]) == ("job", LONG_ERROR, True)
    assert "result" not in told


@pytest.mark.parametrize(("op", "args"), [("pop", {}), ("remove", {"offset": 0})])
def test_a_kept_message_found_damaged_as_it_ends_is_dead_and_not_done(rig, op, args):
    rig.call("put", queue="q", bodies=["before", "rotten", "after"], keep_ms=DAY_MS)
    rot(rig, b"rotten")
    assert len(rig.call(op, queue="q", max=3, **args)["messages"]) == 2
    assert rig.start().states() == {"dead": [b""], "done": ["after", "before"]}


def test_the_log_shrinks_unasked_when_kept_messages_lapse(rig):
    while rig.medium.used_bytes() < 40 * TINY.extent_bytes:
        rig.call("put", queue="q", body=bytes(2000), keep_ms=DAY_MS)
        rig.call("ack", lease=take(rig), all=True, result=bytes(2000))
    rig.cut_power()
    rig.start().pass_time(DAY_MS)
    rig.pass_time(60_000)
    assert rig.states() == {}
    assert rig.call("stats")["disk_bytes"] <= 10 * TINY.extent_bytes
