"""Changing messages in place: cancel, reschedule, insert, remove, purge, redrive, delete, compact."""

import pytest

from tests.protocol.helpers import HOUR, STATES, bodies, ids, now_ms, refused


@pytest.mark.parametrize(
    ("state", "by"),
    [("ready", "id"), ("ready", "key"), ("delayed", "id"), ("delayed", "key"), ("dead", "id")],
)
def test_cancel_removes_the_message_and_says_what_it_was(queue, state, by):
    made, _ = queue.one_in_each_state()
    target = {"id": made[state]} if by == "id" else {"key": state}
    assert queue.cancel(**target) == {
        "cancelled": True,
        "state": state,
        "attempt": int(state == "dead"),
        "delivered": state == "dead",
    }
    assert queue.counts() == {name: 1 for name in STATES if name != state}
    assert queue.cancel(**target) == {"cancelled": False, "state": None, "attempt": None, "delivered": False}
    with refused("not_found"):
        queue.cancel(**target, must=True)


@pytest.mark.parametrize("how", ["release", "redrive", "redrive all"])
def test_cancel_tells_of_a_delivery_that_the_attempts_no_longer_show(queue, how):
    had, untouched = queue.fill("ab")
    if how == "release":
        queue.settle("release", queue.take())
    else:
        queue.settle("nack", queue.take(), dead=True)
        queue.redrive(**{"ids": [had]} if how == "redrive" else {"all": True})
    queue.link.call("compact")
    results = [queue.cancel(id=id_) for id_ in (had, untouched)]
    assert [(it["cancelled"], it["attempt"], it["delivered"]) for it in results] == [
        (True, 0, True),
        (True, 0, False),
    ]


def test_cancelling_a_leased_message_needs_force(wire, queue):
    first, _ = queue.fill("ab")
    taken = queue.take(max=2)
    assert queue.cancel(id=first) == {"cancelled": False, "state": "leased", "attempt": 1, "delivered": True}
    with refused("not_found"):
        queue.cancel(id=first, must=True)
    assert queue.cancel(id=first, force=True) == {
        "cancelled": True,
        "state": "leased",
        "attempt": 1,
        "delivered": True,
    }
    with refused("lease_lost"):
        wire.call("release", lease=taken["lease"], ids=[first])
    assert queue.settle("release", taken) == 1
    assert queue.bodies() == ["b"]


def test_id_of_another_queue_names_nothing(queue, other):
    other.put("unrelated")
    made, _ = queue.one_in_each_state()
    before = queue.contents()
    for message_id in made.values():
        assert other.cancel(id=message_id, force=True)["cancelled"] is False
        assert other.reschedule(id=message_id, delay_ms=5)["rescheduled"] is False
        assert other.redrive(ids=[message_id]) == {"count": 0}
        with refused("not_found"):
            other.get(id=message_id)
    assert queue.contents() == before


def test_race_between_cancel_and_delivery_has_one_winner(queue, elsewhere):
    worker = elsewhere().link
    for round_ in range(60):
        message_id = queue.put("b", delay_ms=round_ % 3)
        tag = worker.send("pop", queue=queue.name, wait_ms=3)
        cancelled = queue.cancel(id=message_id)["cancelled"]
        assert ids(worker.result(tag)) == ([] if cancelled else [message_id])


@pytest.mark.parametrize("state", STATES)
def test_only_ready_and_delayed_messages_are_rescheduled(queue, state):
    made, _ = queue.one_in_each_state()
    due, movable = now_ms() + 2 * HOUR, state in ("ready", "delayed")
    assert queue.reschedule(id=made[state], at_ms=due) == {"rescheduled": movable, "state": state}
    assert queue.state(made[state]) == ("delayed" if movable else state)
    assert queue.message(made[state]).get("due_at_ms") == (due if movable else None)


def test_rescheduling_what_is_gone_says_so(queue):
    assert queue.reschedule(key="absent", delay_ms=0) == {"rescheduled": False, "state": None}


def test_rescheduling_to_now_readies_at_the_back_or_leaves_in_place(queue):
    queue.put("c", key="c", delay_ms=HOUR)
    first, _ = queue.fill("ab")
    queue.reschedule(key="c", delay_ms=0)
    assert queue.reschedule(id=first, delay_ms=0) == {"rescheduled": True, "state": "ready"}
    assert queue.bodies() == list("abc")


@pytest.mark.parametrize(("offset", "order"), [(0, "Xabc"), (1, "aXbc"), (3, "abcX"), (10**9, "abcX")])
def test_insert_becomes_that_ready_message(queue, offset, order):
    queue.fill("abc")
    (message_id,) = queue.insert(offset=offset, body="X", headers={"a": "b"})["ids"]
    assert queue.message(message_id)["headers"] == {"a": "b"}
    assert queue.bodies() == bodies(queue.pop(max=9)) == list(order)


def test_insert_takes_the_priority_of_the_one_it_displaces(queue):
    queue.put("a", priority=9)
    queue.put("b", priority=5)
    (message_id,) = queue.insert(offset=1, body="X")["ids"]
    queue.put("c", priority=6)
    assert queue.message(message_id)["priority"] == 5
    assert queue.bodies() == list("acXb")


def test_one_gap_takes_any_number_of_inserts(wire, queue):
    queue.fill("az")
    for tag in [wire.send("insert", queue=queue.name, offset=1 + n // 2, body=str(n)) for n in range(400)]:
        wire.result(tag)
    expected = list("az")
    for n in range(400):
        expected.insert(1 + n // 2, str(n))
    queue.settle("release", queue.take(max=300))
    assert queue.bodies() == expected


def test_remove_returns_the_ready_messages_it_removed(queue):
    queue.fill("abcdef")
    queue.take()
    assert bodies(queue.remove(offset=1)) == ["c"]
    assert bodies(queue.remove(offset=2, max=9)) == ["e", "f"]
    assert queue.remove(offset=2) == {"messages": []}
    assert queue.bodies() == ["b", "d"]


@pytest.mark.parametrize("state", ["ready", "delayed", "dead", "all"])
def test_purge_empties_a_state_and_leaves_leases_alone(queue, state):
    _, taken = queue.one_in_each_state()
    left = ["leased"] if state == "all" else [name for name in STATES if name != state]
    assert queue.purge(state=state) == {"count": 4 - len(left)}
    assert queue.counts() == dict.fromkeys(left, 1)
    assert queue.stats()["bytes"] == len("".join(left))
    assert queue.settle("release", taken) == 1
    assert queue.bodies()[0] == "leased"


def test_redrive_sends_the_dead_to_the_back_in_order_of_death_as_new(wire, queue):
    a, b, c = queue.fill("abc")
    lease = queue.take(max=3)["lease"]
    for message_id in (c, a, b):
        wire.call("nack", lease=lease, ids=[message_id], dead=True, error="broken")
    queue.put("x")
    assert queue.bodies("dead") == list("cab")
    assert queue.redrive(all=True) == {"count": 3}
    assert queue.bodies() == list("xcab")
    assert all(m["attempt"] == 0 and "error" not in m for m in queue.peek(max=9)["messages"])


def test_redrive_by_ids_counts_only_the_dead(queue):
    stays = queue.bury("stays")
    made, _ = queue.one_in_each_state()
    assert queue.redrive(ids=[]) == {"count": 0}
    assert queue.redrive(ids=[*made.values(), made["dead"], 2**53 - 1]) == {"count": 1}
    assert (queue.bodies(), queue.state(stays)) == (["ready", "dead"], "dead")


def test_delete_takes_the_queue_its_settings_messages_and_leases(queue):
    queue.set(max_attempts=3)
    _, taken = queue.one_in_each_state()
    assert queue.delete() == {"count": 4}
    assert not queue.exists()
    assert queue.configure()["settings"]["max_attempts"] == 25
    with refused("lease_lost"):
        queue.settle("release", taken)
    assert queue.counts() == {}


def test_purge_redrive_and_delete_are_not_bound_by_the_request_limit(queue):
    for _ in range(2):
        queue.fill(["m"] * 6000)
        queue.settle("nack", queue.take(max=6000), dead=True)
    assert queue.redrive(all=True) == queue.purge(state="ready") == {"count": 12_000}
    for _ in range(2):
        queue.fill(["m"] * 6000)
    assert queue.delete() == {"count": 12_000}


def test_compact_changes_nothing_that_a_client_sees(wire, queue):
    _, taken = queue.one_in_each_state()
    before = queue.contents()
    assert wire.call("compact")["reclaimed_bytes"] >= 0
    assert queue.contents() == before
    assert queue.settle("ack", taken) == 1
