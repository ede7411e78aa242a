"""Members that wait: what they hold meanwhile, how they arrive, and final steps."""

import pytest

from tests.protocol.flows import MANY, Flow, ack_of, ids_of
from tests.protocol.helpers import HOUR, ids, refused


@pytest.fixture
def after(flow):
    """An input, which `flow.run("first")` ends."""
    return [flow.add("first")]


def test_a_waiting_member_is_read_and_counted_but_not_delivered(harness, flow, after):
    made = [
        flow.add(body="four", after=after, key="k", priority=9),
        flow.add(after=after, headers={"a": "b"}),
    ]
    plain = flow.work.put("")
    assert flow.work.get(key="k")["state"] == flow.work.state(made[1]) == "waiting"
    assert ids(flow.work.peek(state="waiting", max=9)) == ids(flow.work.scan(state="waiting")) == made
    assert ids(flow.work.peek(state="waiting", offset=1)) == made[1:]
    assert ids(flow.work.scan()) == [*made, plain]
    assert ids(flow.work.scan(match={"key": "k"})) == made[:1]
    assert ids(flow.work.scan(state="waiting", match={"headers": {"a": "b"}})) == made[1:]
    assert flow.work.stats().items() >= {"pending": 2, "waiting": 0, "ready": 1, "bytes": 5}.items()
    assert (
        harness.call("stats")["pending"] == harness.call("queues", prefix="work")["queues"][0]["pending"] == 2
    )
    assert flow.work.reschedule(key="k", delay_ms=0) == {"rescheduled": False, "state": "waiting"}
    assert flow.work.redrive(ids=made)["count"] == 0
    assert (flow.run(), ids(flow.work.remove(offset=0))) == ([plain], [])
    assert flow.work.cancel(key="k") == {
        "cancelled": True,
        "state": "waiting",
        "attempt": 0,
        "delivered": False,
    }
    assert "duplicate" not in flow.work.keyed("k")


def test_a_purge_takes_waiting_members_only_by_that_name_or_all(flow, after):
    flow.add(after=after, key="k")
    for state in "ready", "delayed", "dead", "done":
        assert flow.work.purge(state=state)["count"] == 0
    flow.work.put("plain")
    assert (flow.work.purge(state="waiting")["count"], flow.work.bodies()) == (1, ["plain"])
    flow.add(after=after, key="k")
    assert (flow.work.purge(state="all")["count"], flow.work.stats()["bytes"]) == (2, 0)


@pytest.mark.parametrize("limit", ["max_messages", "max_bytes"])
def test_a_waiting_member_takes_its_room_at_the_put_and_needs_none_to_be_freed(flow, after, limit):
    flow.work.set(**{limit: 2})
    made = [flow.add(after=after), flow.add(after=after)]
    for options in {}, {"flow": flow.name, "after": after}:
        with refused("queue_full"):
            flow.work.put("b", **options)
    flow.work.set(**{limit: 1})
    flow.run("first")
    assert flow.run() == made


def test_a_queue_with_only_a_waiting_member_is_not_forgotten(harness, flow, after):
    member = flow.add(after=after)
    for _ in range(4):
        harness.advance(HOUR + 1)
    flow.run("first")
    assert flow.run() == [member]


@pytest.mark.parametrize("count", [3, MANY])
def test_those_freed_together_arrive_by_id_at_the_back(flow, count):
    inputs = flow.add_many("first", count)
    made = [flow.add(after=inputs[::-1][: number + 1] + inputs[-1:]) for number in range(count)]
    ahead = flow.work.put("b")
    flow.run("first")
    behind = flow.work.put("b")
    assert flow.run() == [ahead, *made, behind]


def test_dependants_of_several_inputs_that_one_ack_ends_arrive_by_id(flow):
    made = [flow.add(after=[it]) for it in reversed(flow.add_many("first", 3))]
    flow.run("first")
    assert flow.run() == made


def test_a_freed_member_keeps_all_that_its_put_gave(harness, flow, after):
    options = {
        "headers": {"a": "b"},
        "priority": 3,
        "key": "k",
        "group": "g",
        "tenant": "t",
        "max_attempts": 2,
    }
    member, put_at_ms = flow.add(body=b"\xff", after=after, **options), harness.wall_ms
    flow.work.put("of a lower priority", tenant="t")
    harness.advance(HOUR)
    flow.run("first")
    [found] = flow.work.take()["messages"]
    assert found.items() >= (options | {"id": member, "body": b"\xff", "put_at_ms": put_at_ms}).items()


def test_freeing_serves_a_waiting_take_and_a_waiting_get_outlasts_it(harness, flow, after):
    member = flow.add(after=after)
    taker, reader = flow.work.wait(), harness.send("get", queue="work", id=member, wait_ms=HOUR)
    flow.run("first")
    taken = harness.result(taker)
    assert (ids(taken), harness.caller.replies) == ([member], {})
    flow.work.settle("ack", taken, result="r")
    assert harness.result(reader)["message"]["result"] == "r"


def test_a_waiting_get_answers_when_its_member_is_cancelled_from_above(harness, flow, after):
    reader = harness.send("get", queue="work", id=flow.add(after=after), wait_ms=HOUR)
    harness.call("cancel", queue="first", id=after[0])
    assert harness.result(reader)["message"]["outcome"] == "cancelled"


@pytest.mark.parametrize("time", ["delay_ms", "at_ms"])
def test_its_own_time_counts_from_the_put_and_holds_it_only_if_later(harness, flow, after, time):
    base = harness.wall_ms if time == "at_ms" else 0
    soon, late = (flow.add(after=after, **{time: base + ms}) for ms in (100, 1000))
    harness.advance(600)
    assert flow.summary() == ("running", {"ready": 1, "waiting": 2})
    flow.run("first")
    harness.advance(399)
    assert (flow.run(), flow.fate(late)) == ([soon], "delayed")
    harness.advance(1)
    assert flow.run() == [late]


@pytest.mark.parametrize("whose", ["own", "queue's"])
def test_its_time_to_live_begins_when_it_is_freed(harness, flow, after, whose):
    flow.work.set(ttl_ms=0 if whose == "own" else 1000)
    member = flow.add(after=after, ttl_ms=1000 if whose == "own" else None)
    harness.advance(HOUR)
    flow.run("first")
    harness.advance(999)
    assert (flow.fate(member), flow.work.stats()["oldest_ready_ms"]) == ("ready", 999)
    harness.advance(1)
    assert flow.fate(member) == "expired"


def test_it_has_no_place_in_its_group_until_it_is_freed(flow, after):
    member = flow.add(after=after, group="g")
    running, next_up = flow.work.fill("ab", group="g")
    taken = flow.work.take(max=9)
    flow.run("first")
    assert (ids(taken), flow.run()) == ([running], [])
    flow.work.settle("ack", taken)
    assert flow.run() + flow.run() == [next_up, member]


def test_a_freed_member_is_under_the_limits_of_its_tenant_and_queue(flow, after):
    flow.work.set_tenant("t", paused=True)
    member = flow.add(after=after, tenant="t")
    flow.run("first")
    assert (flow.run(), flow.work.roster(), flow.read()["status"]) == ([], {"t": 1}, "running")
    flow.work.set(paused=True)
    flow.work.set_tenant("t", paused=False)
    assert flow.run() == []
    flow.work.set(paused=False)
    assert flow.run() == [member]


def test_a_flow_is_running_while_many_are_about_to_be_freed(harness, flow, after):
    flow.add_many(after=after)
    tidy = flow.add_final(needs="end")
    harness.send("pop", queue="first")
    assert (flow.read()["status"], flow.fate(tidy)) == ("running", "waiting")


# Final steps.


def test_a_final_step_waits_for_work_that_joins_before_the_last_ends(flow):
    early, last = flow.add(), flow.add_final()
    late = flow.add("other", after=[early])
    assert (flow.run(), flow.run("final")) == ([early], [])
    assert (flow.run("other"), flow.run("final")) == ([late], [last])


def test_work_that_joins_after_the_last_has_ended_is_neither_awaited_nor_an_input(flow):
    early, last = flow.add(), flow.add_final()
    flow.run()
    late, second = flow.add(), flow.add_final()
    assert (flow.run("final"), ids_of(flow.inputs(last))) == ([last], [early])
    assert (flow.fate(second), ids_of(flow.inputs(second))) == ("waiting", [early, late])


def test_final_steps_wait_neither_for_each_other_nor_for_their_own_dependants(flow):
    work, first = flow.add(), flow.add_final()
    follower = flow.add("next", after=[work, first])
    further = flow.add("next", after=[follower])
    second = flow.add_final()
    flow.run()
    assert (ids_of(flow.inputs(second)), flow.run("next")) == ([work], [])
    assert [flow.run(it) for it in ("final", "next", "next")] == [[first, second], [follower], [further]]


def test_a_final_step_that_failed_holds_up_no_other(flow):
    flow.add_dead("final", after="flow")
    second = flow.add_final()
    assert (flow.run("final"), flow.summary()) == ([second], ("failed", {"dead": 1, "acked": 1}))


@pytest.mark.parametrize("ack_first", [True, False])
@pytest.mark.parametrize("needs", ["success", "end"])
def test_an_atomic_that_acks_the_last_work_and_adds_more_keeps_final_steps_waiting(flow, ack_first, needs):
    flow.add()
    last = flow.add_final(needs=needs)
    more = flow.atomic(*[flow.step(), ack_of(flow.work.take())][:: -1 if ack_first else 1])
    assert (flow.run("final"), flow.run(), flow.run("final")) == ([], more, [last])


def test_a_final_step_that_is_put_before_any_work_is_ready_even_within_an_atomic(flow):
    last, work = flow.atomic(flow.step("final", after="flow"), flow.step())
    assert (flow.run("final"), flow.run()) == ([last], [work])


def test_work_stuck_behind_a_dead_member_counts_as_ended_only_for_a_final_step(flow):
    stuck = flow.add(after=[flow.add(after=[flow.add_dead()])])
    named, _ = flow.add("next", after=[stuck], needs="end"), flow.add("slow")
    tidy = flow.add_final(needs="end")
    assert flow.run("final") == []
    flow.run("slow")
    assert (flow.run("final"), flow.fate(named)) == ([tidy], "waiting")
    assert [it["state"] for it in flow.inputs(tidy)] == ["dead", "waiting", "waiting", "waiting", "done"]


def test_a_final_step_waits_for_no_other_flow_and_no_plain_message(harness, flow):
    work, last = flow.add(), flow.add_final()
    flow.work.put("plain")
    Flow(harness, "other").add()
    assert (flow.run(most=1), flow.run("final")) == ([work], [last])


@pytest.mark.parametrize("cause", ["pop", "purge", "delete"])
def test_stats_tell_while_dependants_are_being_freed(harness, flow, cause):
    flow.add_many(after=flow.add_many("first"), needs="end")
    other = Flow(harness, "other", work="apart")
    other.add(after=[other.add("never")])
    assert "freeing" not in flow.work.stats()

    harness.send(cause, queue="first", **{"pop": {"max": MANY}, "purge": {"state": "all"}}.get(cause, {}))
    ours, theirs = (harness.send("stats", queue=name) for name in ("work", "apart"))
    assert harness.result(ours).items() >= {"freeing": True, "ready": 0}.items()
    assert cause != "pop" or "freeing" not in harness.result(theirs)
    assert flow.summary()[1]["ready"] == MANY
    assert "freeing" not in flow.work.stats()
