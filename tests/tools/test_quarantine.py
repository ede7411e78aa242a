"""A message whose delay or turn a repair cannot vouch for does not run until an operator says so."""

from contextlib import closing

import pytest

from tests.tools.rig import bodies_in, losses, messages_in, opened

MONTH_MS = 30 * 86_400_000


def lose(log, frame, what):
    position, length = frame
    log.stop()
    if what == "records":
        log.flip(position + length - 1)
    else:
        log.overwrite(position, bytes(length))


def work_off(log):
    """The bodies of each take."""
    rounds = []
    while (taken := log.call("take", queue="jobs", max=10))["messages"]:
        rounds.append([it["body"] for it in taken["messages"]])
        log.call("ack", lease=taken["lease"], all=True)
    return rounds


def test_a_message_whose_delay_is_lost_is_a_dead_letter_with_the_reason(log, repair, new):
    frame = log.frame_of("put", queue="jobs", body="delete", headers={"user": "7"}, delay_ms=MONTH_MS)
    log.put("later")
    lose(log, frame, "records")
    one = {"jobs": [[1, 1]]}
    assert losses(repair()) == {"lost_records": True, "lost_options": one, "in_doubt": one}
    assert bodies_in(new) == ["later"]
    [dead] = messages_in(new)["jobs"]["dead"]
    assert (dead["body"], dead["headers"]) == ("delete", {"user": "7"})
    assert "lost its delay" in dead["error"]


@pytest.mark.parametrize("what", ["records", "frame"])
def test_a_group_does_not_go_on_past_a_message_whose_group_is_lost(log, repair, new, what):
    log.put("before", group="customer")
    frame = log.frame_of("put", queue="jobs", body="create", group="customer")
    log.put("update", "delete", group="customer")
    log.put("no group")
    log.put("next month", group="customer", delay_ms=MONTH_MS)
    lose(log, frame, what)
    assert repair()["lost_order"] == {"jobs": [[3, 4]]}
    assert bodies_in(new, state="delayed") == ["next month"]
    assert "its group" in messages_in(new)["jobs"]["dead"][-1]["error"]
    with closing(opened(new)) as repaired:
        assert work_off(repaired) == [["before", "no group"]]
        repaired.call("redrive", queue="jobs", ids=[3, 4])
        assert work_off(repaired) == [["update"], ["delete"]]


def test_a_group_does_not_go_on_past_a_member_whose_falling_due_is_lost(log, repair, new):
    log.put("first", group="customer", delay_ms=50)
    position = log.writer.batch.position
    log.advance(100)
    frame = position, log.writer.end.position - position
    [second] = log.put("second", group="customer")
    log.put("of another group", group="other")
    lose(log, frame, "records")
    assert repair()["lost_order"] == {"jobs": [[second, second]]}
    assert bodies_in(new, state="dead") == ["second"]


def test_lost_options_in_one_queue_leave_the_groups_of_another_alone(log, repair, new):
    frame = log.frame_of("put", queue="other", body="lost")
    log.put("a", "b", group="customer")
    lose(log, frame, "records")
    assert repair()["lost_order"] == {}
    assert bodies_in(new) == ["a", "b"]


def test_a_message_whose_postponement_is_lost_keeps_its_delay_and_is_named(log, repair, new):
    log.put("delete", delay_ms=MONTH_MS)
    frame = log.frame_of("reschedule", queue="jobs", id=1, delay_ms=2 * MONTH_MS)
    log.put("later")
    lose(log, frame, "records")
    assert repair()["in_doubt"] == {"jobs": [[1, 1]]}
    assert bodies_in(new, state="delayed") == ["delete"]
