"""Keys, which stop a duplicate message, and `once`, which stops a duplicate request."""

import os

import pytest

from tests.protocol.helpers import HOUR, bodies, refused
from tests.support.wire import frame


@pytest.mark.parametrize("state", ["ready", "delayed", "leased"])
def test_put_with_a_held_key_stores_nothing_and_names_the_holder(queue, state):
    made, _ = queue.one_in_each_state()
    before = queue.contents()
    assert queue.keyed(state, priority=9) == {"ids": [made[state]], "duplicate": True}
    assert queue.contents() == before


def test_keys_belong_to_their_queue_and_are_case_sensitive(queue, other):
    assert all("duplicate" not in result for result in (queue.keyed("k"), queue.keyed("K"), other.keyed("k")))


FINISHES = {"ack": lambda queue: queue.settle("ack", queue.take()), "pop": lambda queue: queue.pop()}


@pytest.mark.parametrize("finish", FINISHES.values(), ids=FINISHES)
@pytest.mark.parametrize(
    ("setting", "own", "held"), [(0, None, False), (HOUR, None, True), (0, HOUR, True), (HOUR, 0, False)]
)
def test_finished_message_holds_its_key_for_dedup_ms(queue, finish, setting, own, held):
    queue.set(dedup_ms=setting)
    first = queue.put("b", key="k", dedup_ms=own)
    finish(queue)
    assert (queue.keyed("k") == {"ids": [first], "duplicate": True}) == held
    assert queue.counts() == ({} if held else {"ready": 1})


OTHER_ENDS = {
    "cancel": lambda queue: queue.cancel(key="k"),
    "forced cancel": lambda queue: (queue.take(), queue.cancel(key="k", force=True)),
    "remove": lambda queue: queue.remove(offset=0),
    "purge": lambda queue: queue.purge(state="ready"),
    "purge delayed": lambda queue: (queue.reschedule(key="k", delay_ms=HOUR), queue.purge(state="delayed")),
    "dead": lambda queue: queue.settle("nack", queue.take(), dead=True),
    "delete": lambda queue: queue.delete(),
}


@pytest.mark.parametrize("end", OTHER_ENDS.values(), ids=OTHER_ENDS)
def test_any_other_end_frees_the_key_at_once(queue, end):
    queue.put("first", key="k", dedup_ms=HOUR)
    end(queue)
    assert "duplicate" not in queue.keyed("k", "second")
    assert queue.get(key="k")["message"]["body"] == "second"


def test_remembered_key_names_no_message_and_outlasts_cancel_and_purge(queue):
    queue.put("b", key="k", dedup_ms=HOUR)
    queue.pop()
    with refused("not_found"):
        queue.get(key="k")
    assert queue.cancel(key="k")["cancelled"] is False
    queue.purge(state="all")
    assert queue.keyed("k")["duplicate"]


def test_redriven_message_takes_its_key_back_if_free(queue):
    dead = queue.bury("b", key="k")
    queue.redrive(all=True)
    assert queue.keyed("k") == {"ids": [dead], "duplicate": True}


def test_redriven_message_leaves_a_taken_key_with_its_holder(queue):
    dead = queue.bury("old", key="k")
    holder = queue.put("new", key="k")
    queue.redrive(all=True)
    assert queue.bodies() == ["new", "old"]
    queue.cancel(id=dead)
    assert queue.keyed("k") == {"ids": [holder], "duplicate": True}


def test_duplicate_is_answered_even_by_a_full_queue(queue):
    queue.set(max_messages=1)
    holder = queue.put("b", key="k")
    assert queue.keyed("k")["ids"] == [holder]


@pytest.fixture
def client():
    return os.urandom(16)


RESENDABLE = {
    "put": lambda name, lease: {"queue": name, "bodies": ["a", "b"]},
    "insert": lambda name, lease: {"queue": name, "offset": 0, "body": "b"},
    "ack": lambda name, lease: {"lease": lease, "all": True},
    "nack": lambda name, lease: {"lease": lease, "all": True, "delay_ms": HOUR},
    "release": lambda name, lease: {"lease": lease, "all": True},
    "extend": lambda name, lease: {"lease": lease, "lease_ms": HOUR},
    "cancel": lambda name, lease: {"queue": name, "key": "ready"},
    "reschedule": lambda name, lease: {"queue": name, "key": "ready", "delay_ms": HOUR},
    "atomic": lambda name, lease: {"ops": [["put", {"queue": name, "body": "b"}]]},
    "purge": lambda name, lease: {"queue": name, "state": "all"},
    "redrive": lambda name, lease: {"queue": name, "all": True},
    "configure": lambda name, lease: {"queue": name, "settings": {"max_attempts": 3}},
    "delete": lambda name, lease: {"queue": name},
}


@pytest.mark.parametrize("op", RESENDABLE)
def test_repeat_on_another_connection_gets_the_first_result_and_changes_nothing(queue, elsewhere, client, op):
    _, taken = queue.one_in_each_state()
    args = {**RESENDABLE[op](queue.name, taken["lease"]), "once": [client, 1, 1]}
    first = queue.link.call(op, **args)
    queue.put("meanwhile")
    queue.set(max_attempts=7)
    before = queue.contents(), queue.configure()
    assert elsewhere().link.call(op, **args) == first
    assert (queue.contents(), queue.configure()) == before


@pytest.mark.parametrize("op", sorted(RESENDABLE.keys() - {"put"}))
def test_a_seq_used_again_for_another_operation_is_refused(queue, client, op):
    _, taken = queue.one_in_each_state()
    first = queue.put("b", once=[client, 1, 1])
    before = queue.contents()
    with refused("bad_request", "seq 1", "`put`"):
        queue.link.call(op, **RESENDABLE[op](queue.name, taken["lease"]), once=[client, 1, 1])
    assert queue.contents() == before
    assert queue.put("b", once=[client, 1, 1]) == first


def test_a_seq_used_again_on_another_queue_is_refused(queue, other, client):
    queue.put("b", once=[client, 1, 1])
    with refused("bad_request", "another queue"):
        other.put("b", once=[client, 1, 1])
    assert other.counts() == {}


def test_repeat_in_the_same_commit_is_stored_once(wire, queue, client):
    args = {"queue": queue.name, "body": "b", "once": [client, 1, 1]}
    wire.socket.sendall(b"".join(frame([tag, "put", args]) for tag in (101, 102)))
    assert wire.result(101) == wire.result(102)
    assert queue.bodies() == ["b"]


def test_repeat_gets_the_first_error_though_it_would_now_succeed(wire, queue, client):
    queue.set(max_messages=1)
    queue.put("filler")
    args = {"ops": [["put", {"queue": queue.name, "body": "b"}]], "once": [client, 1, 1]}
    with refused("queue_full") as first:
        wire.call("atomic", **args)
    queue.pop()
    with refused("queue_full") as repeat:
        wire.call("atomic", **args)
    assert repeat.value.error == first.value.error
    assert queue.counts() == {}


def test_repeat_of_a_request_that_changed_nothing_still_changes_nothing(queue, client):
    assert queue.purge(state="all", once=[client, 1, 1]) == {"count": 0}
    queue.put("b")
    assert queue.purge(state="all", once=[client, 1, 1]) == {"count": 0}
    assert queue.bodies() == ["b"]


def test_repeat_below_the_floor_is_outcome_unknown(queue, client):
    queue.put("a", once=[client, 1, 1])
    second = queue.put("b", once=[client, 2, 1])
    queue.put("c", once=[client, 3, 2])
    assert queue.put("b", once=[client, 2, 1]) == second
    with refused("outcome_unknown"):
        queue.put("a", once=[client, 1, 1])
    assert queue.bodies() == list("abc")


def test_requests_above_the_floor_may_arrive_in_any_order(queue, client):
    for seq in (3, 1, 2, 1, 3):
        queue.put(str(seq), once=[client, seq, 1])
    assert queue.bodies() == list("312")


def test_clients_do_not_share_sequence_numbers(queue, client):
    queue.put("a", once=[client, 1, 1])
    queue.put("b", once=[client.hex(), 1, 1])
    assert bodies(queue.pop(max=9)) == list("ab")
