"""Cancelling a whole flow, and how long a flow stays."""

import pytest

from tests.protocol.flows import MANY, Flow, ack_of, ids_of
from tests.protocol.helpers import DAY, HOUR, be_down_for, ids, refused


def forgotten(flow):
    return flow.name not in [row["name"] for row in flow.link.call("flows")["flows"]]


@pytest.mark.parametrize("force", [False, True])
def test_cancel_flow_ends_every_member_that_is_not_done_and_leased_ones_by_force(harness, flow, force):
    flow.add()
    flow.ack(result="r")
    made, taken = [flow.add_dead(), flow.add()], flow.work.take()
    flow.add(key="k")
    flow.add(delay_ms=HOUR)
    flow.add(after=made, needs="end")
    flow.add_final(needs="end")
    bystanders = [flow.work.put("plain"), Flow(harness, "other").add()]
    assert flow.cancel(force=force) == 5 + force
    left = ("cancelled", {"cancelled": 6}) if force else ("running", {"cancelled": 5, "leased": 1})
    assert flow.summary() == (left[0], left[1] | {"acked": 1})
    assert (flow.run(), flow.run("final"), flow.members()[0]["result"]) == (bystanders, [], "r")
    assert "duplicate" not in flow.work.keyed("k")
    assert (flow.cancel(), flow.cancel(force=True)) == (0, 1 - force)
    with refused("lease_lost"):
        flow.work.settle("ack", taken)


def test_a_forced_cancel_leaves_the_rest_of_a_shared_lease(flow):
    flow.add()
    flow.work.put("plain")
    taken = flow.work.take(max=2)
    assert (flow.cancel(force=True), flow.work.settle("ack", taken)) == (1, 1)


def test_cancelling_an_unknown_flow_is_not_found_and_bars_nothing(flow):
    with refused("not_found", flow.name):
        flow.cancel()
    flow.add()


@pytest.mark.parametrize("checkpoint", [False, True])
def test_nothing_joins_a_cancelled_flow_until_it_is_forgotten(harness, flow, checkpoint):
    flow.add()
    flow.run()
    assert flow.cancel() == 0
    if checkpoint:
        harness.checkpoint()
    harness.restart()
    for args in (
        {"body": "b"},
        {"bodies": ["b"]},
        {"messages": [{"body": "b"}]},
        {"body": "b", "after": "flow"},
    ):
        with refused("flow_cancelled", flow.name):
            harness.call("put", queue="work", flow=flow.name, **args)
    harness.advance(DAY)
    flow.add()
    assert flow.summary() == ("running", {"ready": 1})


def test_a_member_that_was_left_to_run_can_be_acked_but_adds_nothing(flow):
    member = flow.add()
    flow.add_final(needs="end")
    taken = flow.work.take()
    flow.cancel()
    with refused("flow_cancelled") as refusal:
        flow.atomic(ack_of(taken), flow.step())
    assert refusal.value.error["index"] == 1
    flow.work.settle("ack", taken, result="r")
    assert (flow.member(member)["result"], flow.summary()) == (
        "r",
        ("cancelled", {"acked": 1, "cancelled": 1}),
    )


RETURNS = {
    "nack": lambda queue, taken: queue.settle("nack", taken, delay_ms=0),
    "backoff": lambda queue, taken: queue.settle("nack", taken),
    "death": lambda queue, taken: queue.settle("nack", taken, dead=True),
    "release": lambda queue, taken: queue.settle("release", taken),
    "snooze": lambda queue, taken: queue.settle("release", taken, delay_ms=5),
    "atomic": lambda queue, taken: queue.link.call("atomic", ops=[["release", ack_of(taken)[1]]]),
    "lease runs out": lambda queue, _: queue.link.advance(HOUR),
}


@pytest.mark.parametrize("way", RETURNS)
def test_a_member_that_was_left_to_run_is_cancelled_if_it_comes_back(harness, flow, way):
    flow.add()
    taken = flow.work.take(lease_ms=HOUR)
    flow.cancel()
    harness.restart()
    flow.work.wait(wait_ms=DAY)
    RETURNS[way](flow.work, taken)
    assert (flow.summary(), harness.caller.replies) == (("cancelled", {"cancelled": 1}), {})


@pytest.mark.parametrize("state", ["ready", "falling due", "being freed", "being redriven", "in a group"])
def test_nothing_of_a_large_flow_is_delivered_after_cancel_flow(harness, flow, state):
    first = flow.add("first")
    options = {
        "falling due": {"delay_ms": 10},
        "being freed": {"after": [first]},
        "in a group": {"group": "g"},
    }
    flow.add_many(**options.get(state, {}))
    if state == "being redriven":
        flow.work.settle("nack", flow.work.take(max=MANY), dead=True)
        harness.send("redrive", queue="work", all=True)
    harness.send("pop", queue="first")
    cancelling = harness.send("cancel_flow", name=flow.name)
    harness.wall_ms += 10
    takes = [harness.send(op, queue="work", max=MANY) for op in ("take", "pop")]
    waiter = harness.send("pop", queue="work", max=MANY, wait_ms=HOUR)
    joining = harness.send("put", queue="work", body="b", flow=flow.name)
    assert (harness.result(cancelling)["count"], [ids(harness.result(it)) for it in takes]) == (
        MANY,
        [[], []],
    )
    with refused("flow_cancelled"):
        harness.result(joining)
    plain = flow.work.put("plain", group="g")
    assert ids(harness.result(waiter)) == [plain]
    assert flow.summary() == ("cancelled", {"acked": 1, "cancelled": MANY})


def test_a_resent_cancel_flow_gets_its_first_count(harness, flow):
    flow.add_many()
    args = {"name": flow.name, "once": ["c", 1, 1]}
    tags = [harness.send("cancel_flow", **args) for _ in range(2)]
    assert [harness.result(tag)["count"] for tag in tags] == [MANY] * 2
    harness.restart()
    assert harness.call("cancel_flow", **args) == {"count": MANY}


@pytest.mark.parametrize("keep_ms", [None, 1000, 3 * DAY])
@pytest.mark.parametrize("down", [False, True], ids=["up", "down meanwhile"])
def test_a_flow_is_forgotten_a_day_or_its_first_keep_ms_after_its_last_end(harness, flow, keep_ms, down):
    first = flow.add(keep_ms=keep_ms)
    flow.add(after=[first], keep_ms=5)
    flow.ack(result="r")
    harness.advance(5 * DAY)
    flow.ack()
    be_down_for(harness, (keep_ms or DAY) - 1) if down else harness.advance((keep_ms or DAY) - 1)
    assert (flow.work.message(first)["result"], flow.summary()) == ("r", ("done", {"acked": 2}))
    harness.advance(1)
    for read in flow.read, flow.cancel, lambda: flow.work.get(id=first):
        with refused("not_found"):
            read()
    assert harness.call("stats").items() >= {"flows": 0, "done": 0, "done_bytes": 0}.items()


def test_a_new_member_puts_the_forgetting_off(harness, flow):
    flow.add()
    flow.run()
    harness.advance(DAY - 1)
    flow.add()
    harness.advance(2 * DAY)
    flow.run()
    harness.advance(DAY - 1)
    assert flow.summary() == ("done", {"acked": 2})


def test_a_failed_flow_stays_until_it_is_cancelled(harness, flow):
    flow.add_dead(keep_ms=1000)
    harness.advance(400 * DAY)
    assert flow.cancel() == 1
    harness.advance(1000)
    assert forgotten(flow)


def test_a_flow_whose_queue_was_deleted_stays_as_long(harness, flow):
    flow.add()
    flow.work.delete()
    harness.checkpoint()
    be_down_for(harness, DAY - 1)
    assert (flow.summary(), flow.work.exists()) == (("cancelled", {"cancelled": 1}), False)
    harness.advance(1)
    assert forgotten(flow)


def test_a_member_with_a_longer_keep_ms_outlives_its_flow_and_is_no_member_of_the_next(harness, flow):
    flow.add()
    survivor = flow.add(keep_ms=2 * DAY)
    flow.run()
    harness.advance(DAY)
    assert (forgotten(flow), ids(flow.work.peek(state="done", max=9))) == (True, [survivor])
    new = flow.add()
    with refused("not_found"):
        flow.add(after=[survivor])
    harness.advance(DAY - 1)
    assert flow.work.message(survivor).items() >= {"outcome": "acked", "keep_ms": 2 * DAY}.items()
    harness.advance(1)
    assert (flow.work.stats()["done"], ids_of(flow.members())) == (0, [new])


def test_a_name_is_free_while_the_members_of_its_last_flow_are_still_lapsing(harness, flow):
    flow.add_many()
    flow.run()
    harness.wall_ms += DAY
    harness.writer.wake()
    new, last = flow.add(), flow.add_final()
    harness.restart()
    assert (flow.read()["started_at_ms"], ids_of(flow.members())) == (harness.wall_ms, [new, last])
    assert (flow.work.stats()["done"], flow.run(), flow.run("final")) == (0, [new], [last])


def test_members_neither_count_towards_the_budget_for_done_messages_nor_go_by_it(flow):
    flow.work.set(max_bytes=100, keep_ms=HOUR)
    for body in "abc":
        flow.add()
        flow.ack(result="r" * 500)
        flow.work.put(body * 40)
        flow.run()
    assert [len(it["result"]) for it in flow.members()] == [500] * 3
    assert [it[0] for it in flow.work.bodies("done") if len(it) > 1] == ["c", "b"]


def test_a_member_has_the_story_of_a_kept_message(harness, flow):
    flow.add(key="k")
    flow.work.settle("nack", flow.work.take(), error="once", delay_ms=0)
    flow.ack(result="r")
    found = flow.work.get(key="k")["message"]
    assert found.items() >= {"flow": flow.name, "result": "r", "taken_at_ms": harness.wall_ms}.items()
    assert ([it["error"] for it in found["failures"]], "keep_ms" in found) == (["once"], False)


def test_a_flow_that_lacks_its_last_part_is_neither_done_nor_forgotten(harness, flow):
    flow.add(more=True, keep_ms=5, key="k", dedup_ms=3 * DAY)
    flow.run()
    harness.checkpoint()
    be_down_for(harness, 2 * DAY)
    assert (flow.read()["status"], flow.read()["more"], harness.call("stats")["flows_running"]) == (
        "running",
        True,
        1,
    )
    waiting = harness.send("flow", name=flow.name, wait_ms=HOUR)
    flow.add(more=False, key="k")  # It counts even as a duplicate.
    assert harness.result(waiting)["status"] == "done"
    assert "more" not in flow.read() and harness.call("stats")["flows_running"] == 0
    harness.advance(6)
    assert forgotten(flow)


def test_a_flow_that_is_cancelled_before_its_last_part_is_not_done(harness, flow):
    flow.atomic(flow.step(more=True))
    flow.run()
    assert flow.cancel() == 0
    assert (flow.summary(), harness.call("stats")["flows_running"]) == (("cancelled", {"acked": 1}), 0)
    harness.advance(DAY + 1)
    assert forgotten(flow)


@pytest.mark.parametrize("needs", ["success", "end"])
@pytest.mark.parametrize("joins", ["before the first part", "beside it", "after it has run"])
def test_a_final_step_waits_for_the_parts_to_come(harness, flow, needs, joins):
    first = flow.add()
    final = joins == "before the first part" and flow.add_final(needs=needs)
    second = flow.add(more=True)
    final = final or (joins == "beside it" and flow.add_final(needs=needs))
    flow.run()
    final = final or flow.add_final(needs=needs)
    be_down_for(harness, DAY)
    assert flow.summary() == ("running", {"acked": 2, "waiting": 1})

    last = flow.add(more=False)
    assert flow.fate(final) == "waiting"
    flow.run()
    assert (flow.fate(final), ids_of(flow.inputs(final))) == ("ready", [first, second, last])


@pytest.mark.parametrize(("needs", "fate"), [("success", "waiting"), ("end", "ready")])
def test_a_last_part_without_work_frees_the_final_steps(flow, needs, fate):
    flow.add_dead(more=True)
    final = flow.add_final(needs=needs)
    assert flow.fate(final) == "waiting"
    flow.add_final(more=False)
    assert flow.fate(final) == fate


@pytest.mark.parametrize("is_cancelled", [False, True])
@pytest.mark.parametrize("more", [False, True])
@pytest.mark.parametrize("in_atomic", [False, True])
def test_an_ack_with_more_keeps_a_cancelled_flow_from_being_done(
    harness, flow, is_cancelled, more, in_atomic
):
    flow.add()
    ack = ack_of(flow.work.take(), more=more)
    if is_cancelled:
        flow.cancel()
    flow.atomic(ack) if in_atomic else harness.call(ack[0], **ack[1])
    be_down_for(harness, HOUR)
    assert flow.summary() == ("cancelled" if is_cancelled and more else "done", {"acked": 1})
    assert harness.call("stats")["flows_running"] == 0
    harness.advance(DAY)
    assert forgotten(flow)
