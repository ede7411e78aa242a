"""Flows on disk: through a crash at any step, checkpoints, compaction, damage and a full disk."""

import pytest

from tests.protocol.flows import Flow, ack_of, ids_of
from tests.protocol.helpers import DAY, HOUR, refused
from tests.store.rig import after_a_crash_at_each_step
from tests.store.test_history import RESULT, rot
from tests.store.test_rescue import small_disk
from tests.support.harness import TINY

WIDTH = 2 * TINY.flow_rows + 1


def fan_out(rig):
    """Return the take of the one input."""
    flow = Flow(rig)
    flow.add_many(count=WIDTH, after=[flow.add("first")])
    flow.add_final(needs="end")
    return rig.call("take", queue="first", lease_ms=HOUR)


def bury_all(rig):
    flow = Flow(rig)
    flow.add_many(count=WIDTH)
    flow.add_final()
    flow.work.settle("nack", flow.work.take(max=WIDTH), dead=True)


FANNED, BURIED = {"leased": 1, "waiting": WIDTH + 1}, {"dead": WIDTH, "waiting": 1}
# The start, its counts, a request that takes several commits, and the counts after it.
EVENTS = {
    "ack": (fan_out, FANNED, ack_of, {"acked": 1, "ready": WIDTH, "waiting": 1}),
    "cancel": (
        fan_out,
        FANNED,
        lambda _: ("cancel", {"queue": "first", "id": 1, "force": True}),
        {"cancelled": WIDTH + 1, "ready": 1},
    ),
    "cancel_flow": (
        fan_out,
        FANNED,
        lambda _: ("cancel_flow", {"name": "flow"}),
        {"cancelled": WIDTH + 1, "leased": 1},
    ),
    "purge": (
        fan_out,
        FANNED,
        lambda _: ("purge", {"queue": "work", "state": "waiting"}),
        {"cancelled": WIDTH, "leased": 1, "waiting": 1},
    ),
    "delete": (bury_all, BURIED, lambda _: ("delete", {"queue": "work"}), {"cancelled": WIDTH + 1}),
    "redrive": (
        bury_all,
        BURIED,
        lambda _: ("redrive", {"queue": "work", "all": True}),
        {"ready": WIDTH, "waiting": 1},
    ),
}


@pytest.mark.parametrize(("prepare", "before", "request_for", "after"), EVENTS.values(), ids=EVENTS)
def test_a_crash_at_any_step_leaves_a_wide_event_undone_or_finishes_it(prepare, before, request_for, after):
    def act(rig, prepared):
        op, args = request_for(prepared)
        rig.call(op, **args)

    for rig, finished in after_a_crash_at_each_step(prepare, act, seeds=1):
        flow = Flow(rig)
        _, counts = flow.summary()
        assert counts == after or (counts == before and not finished)
        ready = ids_of(flow.members(state="ready"))
        assert flow.run() + (flow.run("final") if len(ready) == 1 else []) == ready


@pytest.mark.parametrize(("prepare", "before", "request_for", "after"), EVENTS.values(), ids=EVENTS)
def test_a_checkpoint_in_the_middle_of_a_wide_event_holds_it_whole(
    harness, prepare, before, request_for, after
):
    op, args = request_for(prepare(harness))
    harness.send(op, **args)
    harness.checkpoint()
    flow = Flow(harness)
    members = flow.members()
    harness.restart()
    assert (flow.summary()[1], flow.members()) == (after, members)


def test_a_graph_survives_a_crash_whole_or_not_at_all():
    def put(rig, _):
        flow = Flow(rig)
        flow.atomic(flow.step(), flow.step(after_ops=[0]), flow.step("final", after="flow"))

    crashes = after_a_crash_at_each_step(lambda rig: None, put)
    assert {tuple(map(rig.call("stats").get, ("flows", "ready", "pending"))) for rig, _ in crashes} == {
        (0, 0, 0),
        (1, 1, 2),
    }


def half_done(rig):
    """A result, an input that is still to run, and a dependant of both."""
    flow = Flow(rig)
    inputs = [flow.add(), flow.add()]
    flow.ack(result=RESULT)
    flow.add("final", body="waiting body", after=inputs)


def test_results_and_waiting_bodies_survive_a_crash_at_any_step_of_their_compaction():
    for rig, finished in after_a_crash_at_each_step(half_done, lambda rig, _: rig.call("compact"), seeds=1):
        flow = Flow(rig)
        assert (flow.run("final"), len(flow.run())) == ([], 1)
        [last] = flow.final.take()["messages"]
        assert (last["body"], flow.inputs(last["id"])[0]["result"]) == ("waiting body", RESULT)
        assert not (finished and "0000000001.log" in rig.medium.files)


def test_a_damaged_result_is_marked_as_lost_among_the_inputs(rig):
    half_done(rig)
    rot(rig, RESULT)
    found, _ = Flow(rig).inputs(3)
    assert (found["outcome"], found["result_lost"], "result" in found) == ("acked", True, False)


def test_a_member_whose_body_a_take_finds_damaged_fails_its_flow_and_frees_nothing(rig):
    flow = Flow(rig)
    flow.add(body="rotten")
    flow.add_final()
    rot(rig, b"rotten")
    assert flow.work.take()["messages"] == []
    assert flow.summary() == ("failed", {"dead": 1, "waiting": 1})


def test_a_member_whose_body_a_pop_finds_damaged_fails_its_flow_too(rig):
    flow = Flow(rig)
    flow.add(body="rotten")
    rot(rig, b"rotten")
    assert (flow.run(), flow.summary()) == ([], ("failed", {"dead": 1}))
    rig.start().pass_time(2 * DAY)
    assert flow.summary() == ("failed", {"dead": 1})


def test_the_log_shrinks_unasked_when_a_flow_is_forgotten(rig):
    flow = Flow(rig)
    while rig.medium.used_bytes() < 40 * TINY.extent_bytes:
        flow.add(body=bytes(2000))
        flow.ack(result=bytes(2000))
    rig.start().pass_time(DAY)
    rig.pass_time(60_000)
    assert rig.call("stats")["disk_bytes"] <= 10 * TINY.extent_bytes


def fill_the_disk(flow, **options):
    """Return how many members it took."""
    with refused("disk_full"):
        for count in range(10_000):
            flow.add(body=bytes(200), key=f"{count * 7919 % 10_007:0100}", **options)
    return count


@pytest.mark.parametrize("end", ["drained", "input cancelled", "cancel_flow"])
def test_a_flow_that_has_filled_the_disk_still_comes_to_its_end(end):
    rig = small_disk(10)
    flow = Flow(rig)
    first = flow.add("first")
    last = flow.add_final()
    count = fill_the_disk(flow, after=[first])
    if end == "drained":
        flow.ack("first")
        for _ in range(count):
            flow.ack()
        assert flow.run("final") == [last]
    elif end == "cancel_flow":
        assert flow.cancel() == count + 2
    else:
        rig.call("cancel", queue="first", id=first)
    stats = rig.start().call("stats")
    assert [stats[it] for it in ("ready", "pending", "leased", "flows_running")] == [0] * 4
    rig.pass_time(DAY)
    rig.pass_time(60_000)
    flow.add()
    rig.kill()


def test_a_full_disk_costs_a_flow_that_is_not_over_none_of_its_results():
    rig = small_disk(10)
    half_done(rig)
    filler = Flow(rig, "filler", "filler")
    for _ in range(fill_the_disk(filler)):
        filler.ack()
    assert Flow(rig.start()).inputs(3)[0]["result"] == RESULT
    rig.kill()


@pytest.mark.parametrize("flows", ["one", "many"])
def test_a_full_disk_of_batches_drains_singly_and_gives_up_only_flows_that_are_over(flows):
    rig = small_disk(4)
    with refused("disk_full"):
        for number in range(10_000):
            rig.call("put", queue="q", bodies=[b"x"] * 20, flow=f"{number:04}" if flows == "many" else "one")
    acked = 0
    while (taken := rig.call("take", queue="q"))["messages"]:
        acked += rig.call("ack", lease=taken["lease"], all=True)["count"]
        rig.pass_time(1)
    assert acked == 20 * number
    left = rig.start().call("flows", max=10_000)["flows"]
    assert all(it["status"] == "done" for it in left)
    if flows == "many":
        assert len(left) < number
        assert [int(it["name"]) for it in left] == list(range(number - len(left), number))
    rig.kill()
