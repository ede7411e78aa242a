"""A large change keeps its exact order, and holds up only what depends on it."""

import itertools
import random

import pytest

from qd.engine.commands import consuming
from qd.settings.config import Tuning
from tests.support.harness import Caller

DEAD = 200


def bury(harness, labels, queue="a"):
    """Return their ids, in the order of death."""
    ids = []
    for number in range(DEAD):
        ids += harness.call("put", queue=queue, body=str(number), **labels(number))["ids"]
        harness.call("nack", lease=harness.call("take", queue=queue)["lease"], all=True, dead=True)
    return ids


def during_redrive(harness, *requests):
    """Return their results, having seen that none was held."""
    harness.send("redrive", queue="a", all=True)
    tags = [harness.send(op, **args) for op, args in requests]
    assert harness.writer.engine.state.queues["a"].redriving > DEAD // 2
    assert not harness.caller._unsent
    return [harness.result(tag) for tag in tags]


def drain(harness):
    batches = iter(lambda: harness.call("pop", queue="a")["messages"], [])
    return [message["body"] for (message,) in batches]


@pytest.mark.parametrize("restart", [False, True])
def test_keyed_puts_go_on_during_a_redrive_and_meet_the_keys_that_it_gives_back(harness, restart):
    ids = bury(harness, lambda number: {"key": f"k{number % 150}"})
    if restart:
        harness.checkpoint()
        harness.restart()
    put = {"queue": "a", "body": "new"}
    *duplicates, new, atomic, cancelled = during_redrive(
        harness,
        *[("put", put | {"key": key}) for key in ("k0", "k40", "k149")],
        ("put", put | {"key": "free"}),
        ("atomic", {"ops": [["put", put | {"key": "k148"}]]}),
        ("cancel", {"queue": "a", "key": "free"}),
    )
    assert duplicates == [{"ids": [ids[number]], "duplicate": True} for number in (0, 40, 149)]
    assert atomic["results"] == [{"ids": [ids[148]], "duplicate": True}]
    assert "duplicate" not in new and cancelled["cancelled"]
    assert drain(harness) == [str(number) for number in range(DEAD)]


def test_a_grouped_put_goes_on_during_a_redrive_and_stays_behind_its_group(harness):
    bury(harness, lambda number: {"group": "late" if number >= DEAD - 2 else f"g{number % 7}"})
    during_redrive(harness, *[("put", {"queue": "a", "body": it, "group": it}) for it in ("late", "g1")])
    harness.restart()
    assert drain(harness) == [*map(str, range(DEAD)), "late", "g1"]


def test_a_waiter_that_prefers_a_queue_in_a_redrive_holds_up_no_take_on_its_other_queue(harness):
    bury(harness, lambda number: {"priority": number % 3})
    other = Caller(harness.caller._dispatcher)
    other.submit(1, "take", {"queue": ["a", "b"], "wait_ms": 1000})
    _, taken = during_redrive(harness, ("put", {"queue": "b", "body": "b"}), ("take", {"queue": "b"}))
    assert taken["messages"][0]["body"] == "b"
    assert other.replies[1][1]["messages"][0]["body"] == "2"


def test_a_take_from_a_deep_backlog_of_groups_is_short_enough_to_settle_at_once(harness, monkeypatch):
    monkeypatch.setattr(consuming, "_MOST_HEADS", 5)
    monkeypatch.setattr(consuming, "_FEW_WAITING", 20)
    for depth, expected in (2, 12), (3, 5):
        for _, group in itertools.product(range(depth), range(12)):
            harness.send("put", queue=f"q{depth}", body="", group=str(group))
        assert len(harness.call("take", queue=f"q{depth}", max=100)["messages"]) == expected


OFFSETS = {
    "front": lambda rng, count: 0,
    "second": lambda rng, count: 1,
    "middle": lambda rng, count: count // 2,
    "a third": lambda rng, count: count // 3,
    "before the last": lambda rng, count: count - 1,
    "anywhere": lambda rng, count: rng.randrange(count),
}


@pytest.mark.parametrize("where", OFFSETS)
def test_inserts_keep_their_order_and_their_records_stay_small(harness, where):
    harness.tuning = Tuning()
    harness.restart()
    rng, order = random.Random(1), ["first", "last"]
    harness.call("put", queue="q", bodies=order)
    for number in range(2000):
        order.insert(offset := OFFSETS[where](rng, len(order)), str(number))
        harness.send("insert", queue="q", offset=offset, body=str(number))
    assert [it["body"] for it in harness.call("peek", queue="q", max=10_000)["messages"]] == order
    # The pattern of "a third" is not foreseen, and costs a few bits for each insert.
    longest = max(len(run.sub_place) for run in harness.writer.engine.state.queues["q"].ready.starting_at())
    assert longest <= (200 if where == "a third" else 8)
