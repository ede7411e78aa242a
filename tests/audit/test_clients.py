"""The `clients` operation."""

import random
from contextlib import closing

import pytest

from qd.ops import clients
from qd.ops.dispatch import Dispatcher
from qd.settings.config import Tuning
from tests.protocol.helpers import HOUR
from tests.support.harness import Caller, Harness


def take_as(harness, name, queue, **terms):
    harness.call("hello", version=1, name=name)
    return harness.call("take", queue=queue, **terms)


def test_a_row_adds_up_what_a_name_holds_and_waits_for(harness):
    ids = harness.call("put", queue="a", bodies=["x"] * 9)["ids"]
    take_as(harness, "gone", "a", lease_ms=10)
    take_as(harness, "worker", "a", max=3, lease_ms=9000)
    take_as(harness, "worker", "a", max=5, lease_ms=5000)
    for queues in ["b", "c"], "b":
        harness.send("take", queue=queues, wait_ms=HOUR)
    harness.advance(4)
    gone, worker = harness.call("clients")["clients"]
    nothing = {"waiting": 0, "leased": 0, "ids": [], "deadline_at_ms": None}
    first = nothing | {"queue": "a", "leased": 1, "ids": ids[:1], "deadline_at_ms": harness.wall_ms + 6}
    unknown = dict.fromkeys(["address", "token_name", "connected_at_ms"])
    assert gone == {"name": "gone", "connections": 0, "queues": [first]} | unknown
    assert worker["queues"] == [
        nothing | {"queue": "a", "leased": 8, "ids": ids[1:6], "deadline_at_ms": harness.wall_ms + 4996},
        nothing | {"queue": "b", "waiting": 2},
        nothing | {"queue": "c", "waiting": 1},
    ]
    assert harness.call("clients", queue="c")["clients"] == [worker | {"queues": worker["queues"][2:]}]
    harness.advance(10)
    assert harness.call("clients")["clients"] == [worker]
    harness.call("delete", queue="a")
    assert harness.call("clients")["clients"] == [worker | {"queues": worker["queues"][1:]}]
    assert harness.call("clients", queue="a") == {"clients": []}


def test_pages_hold_every_name_once_and_others_are_served_meanwhile(monkeypatch):
    monkeypatch.setattr(clients, "_STEPS_IN_SLICE", 16)
    names = [f"worker {number:03}" for number in range(100)]
    with closing(Harness(tuning=Tuning(extent_bytes=1 << 20))) as harness:
        harness.call("put", queue="q", bodies=["x"] * 300)
        for name in random.Random(1).sample(names * 3, 300):
            take_as(harness, name, "q")
        rows = []
        while page := harness.call("clients", after=rows[-1]["name"] if rows else "", max=30)["clients"]:
            assert len(page) == min(30, len(names) - len(rows))
            rows += page
        assert [(row["name"], row["queues"][0]["leased"]) for row in rows] == [(name, 3) for name in names]
        listing, deleting = harness.send("clients"), harness.send("delete", queue="q")
        harness.settle()
        assert list(harness.caller.replies) == [deleting, listing]
        assert 0 < len(harness.result(listing)["clients"]) < len(names)


@pytest.mark.parametrize(("most", "shown"), [(1, ["a", "b", "c", "held"]), (2, ["a", "held"])])
def test_a_reply_has_room_for_only_so_many_queues_and_those_with_leases_come_first(
    harness, monkeypatch, most, shown
):
    monkeypatch.setattr(clients, "_MOST_QUEUES", 4)
    harness.call("put", queue="held", body="x")
    take_as(harness, "first", "held")
    harness.send("take", queue=list("edcba"), wait_ms=HOUR)
    Caller(Dispatcher(harness.writer)).submit(1, "pop", {"queue": "a", "wait_ms": HOUR})
    row = harness.call("clients", max=most)["clients"][0]
    assert ([it["queue"] for it in row["queues"]], row["more_queues"]) == (shown, 6 - len(shown))
