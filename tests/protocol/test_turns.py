"""Tenants take turns."""

from collections import Counter

import pytest

from tests.protocol.helpers import HOUR, bodies, ids, refused, whose


def test_message_carries_its_tenant_in_every_state(wire, queue):
    assert "tenants" in wire.call("hello", version=1)["features"]
    dead = queue.bury("dead", tenant="a")
    done = queue.put("done", tenant="b", keep_ms=HOUR)
    assert whose(queue.pop()) == "b"
    leased = queue.put("leased", tenant="c")
    assert whose(queue.take()) == "c"
    delayed, ready = queue.put("delayed", tenant="d", delay_ms=HOUR), queue.put("ready", tenant="e")
    assert [queue.message(it)["tenant"] for it in (dead, done, leased, delayed, ready)] == list("abcde")
    states = "dead", "done", "leased", "delayed", "ready"
    assert [whose(queue.peek(state=state)) for state in states] == list("abcde")
    assert "tenant" not in queue.message(queue.put("plain"))


def test_scan_matches_on_the_whole_name(queue):
    queue.flood(a=2, ab=1, A=1, _=1)
    queue.put("later", tenant="a", delay_ms=HOUR, group="g")

    def found(**match):
        return bodies(queue.scan(match=match, bodies=True))

    assert found(tenant="a") == ["a0", "a1", "later"]
    assert found(tenant="a", group="g") == ["later"]
    assert found(tenant="nobody") == []


@pytest.mark.parametrize("op", ["take", "pop"])
@pytest.mark.parametrize("batch", [1, 2, 5, 100])
def test_deliveries_rotate_whatever_the_size_of_a_batch(queue, op, batch):
    queue.flood(c=4, a=1, b=3)
    delivered = []
    while more := bodies(getattr(queue, op)(max=batch)):
        delivered += more
    assert delivered == ["c0", "a0", "b0", "c1", "b1", "c2", "b2", "c3"]


@pytest.mark.parametrize("batch", [1, 2, 100])
def test_turn_is_as_long_as_the_weight(queue, batch):
    queue.set_tenant("a", weight=3)
    queue.set_tenant("b", weight=2)
    queue.flood(a=7, b=6, _=4)
    assert "".join(iter(lambda: queue.served(batch), "")) == "aaabb_aaabb_abb__"


def test_greatest_weight_still_leaves_the_others_their_turn(queue):
    queue.set_tenant("a", weight=1000)
    queue.flood(a=2500, b=3)
    assert queue.served() == ("a" * 1000 + "b") * 2 + "a" * 500 + "b"


def test_change_of_weight_begins_the_turn_anew(queue):
    queue.set_tenant("a", weight=5)
    queue.flood(a=9, b=9)
    assert queue.served(2) == "aa"
    queue.set_tenant("a", weight=3)
    assert queue.served(5) == "aaaba"


def test_tenant_at_a_limit_keeps_its_place_and_the_rest_of_its_turn(queue):
    queue.set_tenant("a", weight=3, concurrency=2)
    queue.flood(a=9, b=9, c=9)
    taken = queue.take(max=5)
    assert whose(taken) == "aabcb"
    queue.settle("ack", taken)
    assert queue.served(4) == "acba"


@pytest.mark.parametrize("flooder", ["a", "_"], ids=["a tenant", "no tenant"])
def test_newcomer_behind_a_flood_waits_one_round(queue, flooder):
    queue.flood(**{flooder: 10_000})
    assert queue.served(7) == flooder * 7
    queue.flood(n=2)
    assert bodies(queue.take(max=5)) == [f"{flooder}7", "n0", f"{flooder}8", "n1", f"{flooder}9"]


def test_newcomer_joins_the_back_of_the_round(queue):
    queue.flood(a=9, b=9, c=9)
    assert queue.served(4) == "abca"
    queue.flood(n=1)
    assert queue.served(5) == "bcanb"


def test_tenant_that_puts_one_at_a_time_cannot_jump_the_round(queue):
    queue.flood(a=9, b=9, t=1)
    for _ in range(3):
        assert queue.served(3, "pop") == "abt"
        queue.flood(t=1)


def test_backlog_from_before_the_first_tenant_keeps_its_states_and_order(queue):
    made, taken = queue.one_in_each_state()
    queue.put("urgent", priority=1)
    queue.flood(_=2, a=6)
    queue.settle("release", taken)
    queue.redrive(all=True)
    queue.reschedule(id=made["delayed"], delay_ms=0)
    delivered = queue.take(max=99)
    assert whose(delivered) == "_" + "_a" * 6
    plain = [message["body"] for message in delivered["messages"] if "tenant" not in message]
    assert plain == ["urgent", "leased", "ready", "_0", "_1", "dead", "delayed"]


def test_queue_that_has_lost_its_last_tenant_goes_on_in_order(queue):
    queue.flood(_=3, a=1)
    assert queue.served(2, "pop") == "_a"
    queue.put("last")
    assert bodies(queue.pop(max=9)) == ["_1", "_2", "last"]


def test_priority_goes_before_turns(queue):
    queue.flood(a=2, b=2)
    queue.fill("xyz", tenant="c", priority=1)
    queue.fill("uv", tenant="d", priority=1)
    queue.put("top", tenant="b", priority=2)
    assert bodies(queue.take(max=99)) == ["top", "x", "u", "y", "v", "z", "a0", "b0", "a1", "b1"]


def test_urgent_messages_cost_no_turn_at_a_lower_priority(queue):
    queue.flood(a=3, b=3)
    for _ in range(3):
        queue.put("urgent", tenant="a", priority=9)
        assert queue.served(3) == "aab"


def test_urgent_messages_of_a_tenant_at_its_limit_hold_up_no_lower_ones(queue):
    queue.set(tenant_concurrency=1)
    queue.flood(b=1, _=1)
    queue.fill("xy", tenant="a", priority=9)
    assert queue.served() == "ab_"


def test_group_keeps_its_order_across_tenants(queue):
    for body, tenant in ("1", "a"), ("2", "b"), ("3", None), ("4", "a"):
        queue.put(body, tenant=tenant, group="g")
    queue.flood(b=1)
    taken = queue.take(max=9)
    assert bodies(taken) == ["1", "b0"]
    for body in "234":
        queue.settle("ack", taken)
        taken = queue.take(max=9)
        assert bodies(taken) == [body]


def test_group_waits_for_its_first_while_that_tenant_is_paused(queue):
    queue.set_tenant("a", paused=True)
    queue.put("first", tenant="a", group="g")
    queue.put("second", tenant="b", group="g")
    queue.flood(b=1)
    assert bodies(queue.pop(max=9)) == ["b0"]
    assert queue.roster() == {"a": 1, "b": 1}
    queue.set_tenant("a", paused=False)
    assert bodies(queue.take(max=9)) == ["first"]


def test_keys_and_capacity_belong_to_the_queue(queue):
    first = queue.put("old", key="k", tenant="a")
    assert queue.keyed("k", tenant="b") == {"ids": [first], "duplicate": True}
    assert queue.roster() == {"a": 1}
    assert queue.keyed("k", tenant="b", replace=True)["replaced"] == first
    assert queue.roster() == {"b": 1}
    queue.set(max_messages=1)
    with refused("queue_full"):
        queue.put("over", tenant="c")
    assert (queue.roster(), queue.served()) == ({"b": 1}, "b")


def test_each_message_of_a_list_may_name_its_own_tenant(wire, queue):
    messages = [{"body": "1"}, {"body": "2"}, {"body": "3", "tenant": "b"}]
    wire.call("put", queue=queue.name, messages=messages, tenant="a")
    assert bodies(queue.take(max=9)) == ["1", "3", "2"]


@pytest.mark.parametrize(
    ("op", "args", "order"),
    [("release", {}, ["a0", "a1"]), ("nack", {"delay_ms": 0}, ["a1", "a0"])],
    ids=["release", "nack"],
)
def test_message_that_comes_back_has_its_usual_place_within_its_tenant(queue, op, args, order):
    queue.flood(a=2, b=2)
    queue.settle(op, queue.take(), **args)
    assert bodies(queue.take(max=9)) == ["b0", order[0], "b1", order[1]]


def test_messages_that_fall_due_or_are_redriven_take_turns(queue):
    queue.flood(a=3)
    queue.settle("nack", queue.take(max=3), dead=True)
    queue.fill("xyz", tenant="b", delay_ms=1)
    queue.until(ready=3)
    queue.redrive(all=True)
    assert bodies(queue.take(max=9)) == ["x", "a0", "y", "a1", "z", "a2"]


def test_message_whose_lease_ran_out_is_still_delivered_alone(queue):
    queue.flood(a=2, b=2)
    queue.take(lease_ms=1)
    queue.until(ready=4)
    assert [bodies(queue.take(max=9)) for _ in range(3)] == [["b0"], ["a0"], ["b1", "a1"]]


def test_offsets_follow_the_order_of_the_queue_and_not_the_rotation(queue):
    queue.flood(a=3, b=2)
    assert queue.bodies() == ["a0", "a1", "a2", "b0", "b1"]
    assert bodies(queue.remove(offset=1)) == ["a1"]
    [inserted] = queue.insert(offset=1, body="new")["ids"]
    assert "tenant" not in queue.message(inserted)
    assert queue.bodies() == ["a0", "new", "a2", "b0", "b1"]
    assert bodies(queue.take(max=9)) == ["a0", "new", "b0", "a2", "b1"]


def test_cancelled_and_rescheduled_messages_leave_their_tenants_line(queue):
    queue.flood(a=3, b=3)
    a0, a1, _, _, _, b2 = ids(queue.peek(max=9))
    queue.cancel(id=a0)
    queue.reschedule(id=a1, delay_ms=HOUR)
    queue.reschedule(id=b2, priority=1)
    assert queue.roster() == {"a": 1, "b": 3}
    assert bodies(queue.take(max=9)) == ["b2", "a2", "b0", "b1"]


def test_waiting_takes_share_a_put_by_turns(wire, queue):
    tags = [queue.wait() for _ in range(4)]
    wire.call("put", queue=queue.name, messages=[{"body": "", "tenant": name} for name in "aaaabb"])
    assert [whose(wire.result(tag)) for tag in tags] == list("abab")


def test_every_round_of_thousands_of_tenants_has_each_once(wire, queue):
    names = [f"t{number * 7919 % 3000}" for number in range(3000)]
    wire.call("put", queue=queue.name, messages=[{"body": "", "tenant": it} for it in names for _ in "123"])
    for _ in range(3):
        assert Counter(it["tenant"] for it in queue.pop(max=3000)["messages"]) == Counter(names)
