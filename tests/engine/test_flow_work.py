"""The work on flows is bounded, is charged for, and holds up only what depends on it."""

from contextlib import closing

import pytest

from qd.settings.config import Tuning
from tests.support.harness import Caller, Harness
from tests.support.wire import Refused


@pytest.fixture
def large():
    with closing(Harness(tuning=Tuning())) as harness:
        yield harness


def put_singly(harness, queue, count, **options):
    return harness.call("put", queue=queue, messages=[{"body": ""}] * count, **options)["ids"]


def test_inputs_count_towards_the_limit_even_if_nothing_is_stored(large):
    work = large.call("put", queue="q", bodies=[""] * 5000, flow="f")["ids"]
    with pytest.raises(Refused, match="over 100000 ids"):
        large.call("put", queue="q", messages=[{"body": "", "key": "k"}] * 21, flow="f", after=work)


def test_a_step_that_is_named_again_and_again_counts_each_time(large):
    work = ["put", {"queue": "q", "bodies": [""] * 5000, "flow": "f"}]
    with pytest.raises(Refused, match="over 100000 ids"):
        large.call(
            "atomic", ops=[work, ["put", {"queue": "q", "body": "", "flow": "f", "after_ops": [0] * 21}]]
        )


def test_searches_that_pass_over_many_members_take_turns(large):
    large.call("put", flow="f", queue="q", messages=[{"body": "", "delay_ms": n % 2} for n in range(4000)])
    large.call("put", flow="f", queue="q", body="", after="flow")
    for _ in range(20):
        large.send("flow", name="f", state="waiting", max=1)
    assert large.caller._unsent


def test_a_wait_ends_after_a_purge_in_a_queue_that_the_flow_once_used(harness):
    harness.call("put", queue="old", flow="f", body="")
    harness.call("pop", queue="old")
    harness.call("delete", queue="old")
    put_singly(harness, "old", 200, priority=1)
    harness.call("put", queue="old", body="stays", delay_ms=60_000)
    harness.call("put", queue="q", flow="f", body="")
    lease = harness.call("take", queue="q")["lease"]
    waiting = harness.send("flow", name="f", wait_ms=60_000)
    harness.send("purge", queue="old", state="ready")
    harness.call("nack", lease=lease, all=True, dead=True)
    assert harness.result(waiting)["status"] == "failed"


def test_a_redrive_of_others_holds_up_no_flow_without_dead_members(harness):
    put_singly(harness, "q", 400)
    harness.call("nack", lease=harness.call("take", queue="q", max=400)["lease"], all=True, dead=True)
    work = harness.call("put", queue="q", flow="f", body="")["ids"]
    harness.call("put", queue="next", flow="f", body="", after=work)
    lease = harness.call("take", queue="q")["lease"]
    harness.send("redrive", queue="q", all=True)
    harness.send("ack", lease=lease, all=True)
    assert harness.call("stats", queue="next")["ready"] == 1


def test_a_take_that_waits_behind_a_cancelled_flow_holds_up_no_later_request(harness):
    put_singly(harness, "q", 400, flow="f")
    harness.call("put", queue="q", body="behind")
    other = Caller(harness.caller._dispatcher)
    harness.send("cancel_flow", name="f")
    other.submit(1, "take", {"queue": "q", "wait_ms": 60_000})
    assert not other._unsent
    harness.settle()
    assert [it["body"] for it in other.replies[1][1]["messages"]] == ["behind"]


def test_inputs_that_end_while_a_flow_is_busy_share_one_notice(harness):
    work = put_singly(harness, "q", 20, flow="f")
    put_singly(harness, "next", 20, flow="f", after=work)
    harness.send("pop", queue="q", max=20)
    assert harness.writer.engine.state.flows.notices.row_count == 1
    harness.settle()
    assert harness.call("stats", queue="next")["ready"] == 20
