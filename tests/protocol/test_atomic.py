"""All or nothing."""

import pytest

from tests.protocol.helpers import HOUR, MIB, Queue, bodies, refused


def put(queue, body, **options):
    return ["put", {"queue": queue.name, "body": body, **options}]


def cancel(queue, **args):
    return ["cancel", {"queue": queue.name, **args}]


def settle(op, taken, **args):
    return [op, {"lease": taken["lease"], **(args or {"all": True})}]


def test_each_kind_of_op_gives_its_usual_result(wire, queue, other):
    a, b, c, d = queue.fill("abcd")
    taken = queue.take(max=3)
    ops = [
        settle("ack", taken, ids=[a]),
        settle("nack", taken, ids=[b], dead=True),
        settle("release", taken, ids=[c]),
        cancel(queue, id=d),
        put(other, "next stage"),
    ]
    *results, added = wire.call("atomic", ops=ops)["results"]
    assert results == [{"count": 1}] * 3 + [
        {"cancelled": True, "state": "ready", "attempt": 0, "delivered": False}
    ]
    assert other.message(added["ids"][0])["body"] == "next stage"
    assert (queue.bodies(), queue.bodies("dead")) == (["c"], ["b"])


def test_no_ops_give_no_results(wire):
    assert wire.call("atomic", ops=[]) == {"results": []}


FAILURES = {
    "lease_lost": lambda queue: ["ack", {"lease": 2**53 - 1, "all": True}],
    "not_found": lambda queue: cancel(queue, key="absent", must=True),
    "queue_full": lambda queue: put(queue, "x" * 1000),
    "bad_request": lambda queue: put(queue, "b", dealy_ms=1),
    "too_large": lambda queue: put(queue, "b", key="k" * 256),
}


@pytest.mark.parametrize("code", FAILURES)
def test_error_carries_its_index_and_undoes_the_ops_before_it(wire, queue, other, code):
    queue.set(max_bytes=1000)
    _, taken = queue.one_in_each_state()
    before = queue.contents()
    waiting = other.wait()
    ops = [settle("ack", taken), cancel(queue, key="ready"), put(other, "b", key="k"), FAILURES[code](queue)]
    with refused(code) as caught:
        wire.call("atomic", ops=[*ops, put(queue, "after")])
    assert caught.value.error["index"] == 3
    assert queue.contents() == before
    assert not other.exists()
    assert "duplicate" not in other.keyed("k", "only this")
    assert bodies(wire.result(waiting)) == ["only this"]


@pytest.mark.parametrize("op", ["take", "purge", "atomic", "ping", "shove"])
def test_only_five_ops_may_be_inside(wire, queue, op):
    with refused("bad_request", op) as caught:
        wire.call("atomic", ops=[put(queue, "b"), [op, {"queue": queue.name}]])
    assert caught.value.error["index"] == 1
    assert not queue.exists()


def test_once_goes_beside_ops_not_inside(wire, queue):
    with refused("bad_request", "once"):
        wire.call("atomic", ops=[put(queue, "b", once=["client", 1, 1])])


def test_op_sees_the_keys_taken_and_freed_before_it(wire, queue):
    ops = [
        put(queue, "a", key="k"),
        put(queue, "b", key="k"),
        cancel(queue, key="k"),
        put(queue, "c", key="k"),
    ]
    first, duplicate, cancelled, last = wire.call("atomic", ops=ops)["results"]
    assert duplicate == {**first, "duplicate": True}
    assert cancelled["cancelled"]
    assert "duplicate" not in last
    assert queue.bodies() == ["c"]


def test_op_sees_the_id_put_before_it(wire, queue):
    next_id = queue.put("a") + 1
    made, cancelled = wire.call("atomic", ops=[put(queue, "b"), cancel(queue, id=next_id)])["results"]
    assert (made["ids"], cancelled["cancelled"]) == ([next_id], True)
    assert queue.bodies() == ["a"]


def test_op_sees_the_settlements_before_it(wire, queue):
    message_id = queue.put("b")
    taken = queue.take()
    with refused("lease_lost"):
        wire.call("atomic", ops=[settle("ack", taken), settle("release", taken)])
    ops = [settle("nack", taken, all=True, delay_ms=HOUR), cancel(queue, id=message_id, must=True)]
    assert wire.call("atomic", ops=ops)["results"][1] == {
        "cancelled": True,
        "state": "delayed",
        "attempt": 1,
        "delivered": True,
    }


def test_op_sees_the_room_used_and_made_before_it(wire, queue):
    queue.set(max_messages=1)
    with refused("queue_full"):
        wire.call("atomic", ops=[put(queue, "a"), put(queue, "b")])
    queue.put("a", key="k")
    wire.call("atomic", ops=[settle("ack", queue.take()), put(queue, "b", key="k")])
    assert queue.bodies() == ["b"]


def test_waiter_sees_only_the_end_result(wire, queue):
    tag = queue.wait(max=9)
    ops = [put(queue, "undone", key="k"), put(queue, "a"), cancel(queue, key="k"), put(queue, "b")]
    wire.call("atomic", ops=ops)
    assert bodies(wire.result(tag)) == ["a", "b"]


def test_cancel_without_must_does_not_abort(wire, queue):
    results = wire.call("atomic", ops=[cancel(queue, key="absent"), put(queue, "b")])["results"]
    assert results[0]["cancelled"] is False
    assert queue.bodies() == ["b"]


def test_a_batch_of_acks_gives_each_kept_message_its_own_result(harness):
    queue = Queue(harness, "q")
    ids = [*queue.fill("abc", keep_ms=HOUR), queue.put("not kept"), queue.put("e", keep_ms=HOUR, key="k")]
    taken = queue.take(max=5)
    results = dict(zip(ids, ["first", b"\xff", None, "dropped", ""], strict=True))
    ops = [settle("ack", taken, ids=[id_], result=results[id_]) for id_ in (*ids[1::2], *ids[::2])]
    assert harness.call("atomic", ops=ops) == {"results": [{"count": 1}] * 5}
    harness.restart()
    done = queue.peek(state="done", max=9)["messages"]
    del results[ids[3]]
    assert {it["id"]: it.get("result") for it in done} == results
    with refused("lease_lost"):
        harness.call("extend", lease=taken["lease"], lease_ms=HOUR)


@pytest.mark.parametrize("flaw", ["twice", "cancelled", "too_large"])
def test_one_flawed_ack_refuses_its_batch(wire, queue, flaw):
    first, second, cancelled = queue.fill("abc", keep_ms=HOUR)
    taken = queue.take(max=3)
    queue.cancel(id=cancelled, force=True)
    id_ = {"twice": first, "cancelled": cancelled}.get(flaw, second)
    result = bytes(16 * MIB + 1 if flaw == "too_large" else 1)
    ops = [settle("ack", taken, ids=[first], result="r"), settle("ack", taken, ids=[id_], result=result)]
    with refused("too_large" if flaw == "too_large" else "lease_lost") as refusal:
        wire.call("atomic", ops=ops)
    assert (refusal.value.error["index"], queue.stats()["leased"]) == (1, 2)
