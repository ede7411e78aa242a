"""A `get` that waits is shown its message as that ended, whatever becomes of it before the reply."""

import pytest

from tests.golden.make import HOUR_MS
from tests.support.wire import Refused

MORE_THAN_ONE_TURN = 300


def lease_and_await(harness, gets=1):
    """Two messages are leased. Return their leases, and the tags of the gets that wait for the first."""
    awaited, _ = (harness.call("put", queue="q", body="job", keep_ms=HOUR_MS)["ids"][0] for _ in range(2))
    leases = [harness.call("take", queue="q")["lease"] for _ in range(2)]
    tags = [harness.send("get", queue="q", id=awaited, wait_ms=1000) for _ in range(gets)]
    harness.settle()
    return leases, tags


@pytest.mark.parametrize("gets", [1, MORE_THAN_ONE_TURN])
def test_the_next_ack_pushes_it_out_of_the_history(harness, gets):
    harness.call("configure", queue="q", settings={"max_bytes": 100})
    leases, tags = lease_and_await(harness, gets)
    for lease in leases:
        harness.send("ack", lease=lease, all=True, result=bytes(60))
    assert [harness.result(tag)["message"]["result"] for tag in tags] == [bytes(60)] * gets
    assert harness.call("stats", queue="q")["done"] == 1


def test_the_request_that_ends_it_also_pushes_it_out_of_the_history(harness):
    harness.call("configure", queue="q", settings={"max_bytes": 100})
    leases, (tag,) = lease_and_await(harness)
    harness.call("atomic", ops=[["ack", {"lease": it, "all": True, "result": bytes(60)}] for it in leases])
    assert harness.result(tag)["message"]["result"] == bytes(60)
    assert harness.call("stats", queue="q")["done"] == 1


@pytest.mark.parametrize(
    ("op", "args"), [("redrive", {"all": True}), ("purge", {"state": "dead"}), ("delete", {})]
)
def test_the_next_request_takes_the_dead_letter_away(harness, op, args):
    (lease, _), tags = lease_and_await(harness, MORE_THAN_ONE_TURN)
    harness.send("nack", lease=lease, all=True, dead=True, error="broken")
    harness.call(op, queue="q", **args)
    answers = [harness.result(tag) for tag in tags]
    assert {(it["state"], it["message"]["error"]) for it in answers} == {("dead", "broken")}


@pytest.mark.parametrize("is_compacted", [False, True])
def test_a_client_that_reads_late_gets_it_unless_its_room_was_reclaimed(harness, is_compacted):
    (lease, _), (tag,) = lease_and_await(harness)
    harness.caller.congested = True
    harness.call("ack", lease=lease, all=True, result="late")
    harness.call("delete", queue="q")
    if is_compacted:
        harness.call("compact")
    assert tag not in harness.caller.replies
    harness.caller.congested = False
    harness.writer.watchers.reconsider(harness.caller)
    if is_compacted:
        with pytest.raises(Refused, match="is gone"):
            harness.result(tag)
    else:
        assert harness.result(tag)["message"]["result"] == "late"
