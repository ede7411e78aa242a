"""Every way in which a member ends, and what becomes of those that wait for it."""

import pytest

from tests.protocol.flows import MANY, ack_of, ids_of
from tests.protocol.helpers import DAY, HOUR, ids, refused


def die(queue):
    queue.settle("nack", queue.take(), dead=True, error="broken")


def stall(queue):
    queue.take(lease_ms=10)
    queue.link.advance(10)


def fail_beside_a_follow_up(queue):
    taken = queue.take()
    queue.put("new", key="k", replace=True)
    queue.settle("nack", taken)


def cancel_in_atomic(queue):
    queue.link.call("atomic", ops=[["cancel", {"queue": queue.name, "key": "k"}]])


ENDS = {
    "ack": ("acked", lambda it: it.settle("ack", it.take())),
    "ack by id": ("acked", lambda it: it.link.call("ack", lease=it.take()["lease"], ids=[1])),
    "ack with a result": ("acked", lambda it: it.settle("ack", it.take(), result="r")),
    "ack in atomic": ("acked", lambda it: it.link.call("atomic", ops=[ack_of(it.take())])),
    "pop": ("acked", lambda it: it.pop()),
    "nack as dead": ("dead", die),
    "last attempt": ("dead", lambda it: it.settle("nack", it.take())),
    "last lease runs out": ("dead", stall),
    "cancel": ("cancelled", lambda it: it.cancel(key="k")),
    "cancel in atomic": ("cancelled", cancel_in_atomic),
    "forced cancel": ("cancelled", lambda it: (it.take(), it.cancel(key="k", force=True))),
    "remove": ("cancelled", lambda it: it.remove(offset=0)),
    "ttl": ("expired", lambda it: it.link.advance(1000)),
    "replace": ("replaced", lambda it: it.put("new", key="k", replace=True)),
    "follow-up": ("replaced", fail_beside_a_follow_up),
    "purge of ready": ("cancelled", lambda it: it.purge(state="ready")),
    "purge of delayed": (
        "cancelled",
        lambda it: (it.reschedule(id=1, delay_ms=9), it.purge(state="delayed")),
    ),
    "purge of all": ("cancelled", lambda it: it.purge(state="all")),
    "delete": ("cancelled", lambda it: it.delete()),
    "delete while leased": ("cancelled", lambda it: (it.take(), it.delete())),
}
FOR_SUCCESS = {"acked": "ready", "dead": "waiting"}
STATUS = {"acked": "done", "dead": "failed"}


@pytest.mark.parametrize("end", ENDS)
@pytest.mark.parametrize("order", ["dependants first", "end first"])
def test_every_end_counts_for_every_kind_of_dependant(harness, flow, end, order):
    outcome, act = ENDS[end]
    first = flow.add(key="k", ttl_ms=1000, max_attempts=1)
    if order == "end first":
        act(flow.work)
    strict, lenient = (flow.add("next", after=[first], needs=needs) for needs in ("success", "end"))
    further = flow.add("next", after=[strict])
    last, tidy = flow.add_final(), flow.add_final(needs="end")
    if order == "dependants first":
        assert flow.summary() == ("running", {"ready": 1, "waiting": 5})
        act(flow.work)
    fate = FOR_SUCCESS.get(outcome, "cancelled")
    behind = "cancelled" if fate == "cancelled" else "waiting"
    for _ in range(2):
        fates = [flow.fate(it) for it in (first, strict, lenient, further, last, tidy)]
        assert fates == [outcome, fate, "ready", behind, behind, "waiting"]
        harness.restart()
    assert flow.run("next") + flow.run("next") == (
        [strict, lenient, further] if fate == "ready" else [lenient]
    )
    assert flow.run("final") == ([last, tidy] if fate == "ready" else [tidy])
    assert flow.read()["status"] == STATUS.get(outcome, "cancelled")


@pytest.mark.parametrize("needs", ["success", "end"])
def test_a_retry_a_release_or_a_snooze_is_no_end(harness, flow, needs):
    flow.add("final", after=[flow.add()], needs=needs)
    flow.add_final(needs=needs)
    for op, delay_ms in ("nack", 0), ("nack", 50), ("release", 0), ("release", 50):
        flow.work.settle(op, flow.work.take(), delay_ms=delay_ms)
        assert flow.summary() == ("running", {"delayed" if delay_ms else "ready": 1, "waiting": 2})
        harness.advance(50)
    stall(flow.work)
    assert flow.final.stats()["pending"] == 2


@pytest.mark.parametrize("how", ["all", "ids"])
def test_a_redrive_resumes_a_failed_flow_where_it_stopped(flow, how):
    sound = flow.add()
    flow.run()
    broken = flow.add_dead()
    joined, last = flow.add(after=[sound, broken]), flow.add_final()
    assert flow.summary() == ("failed", {"acked": 1, "dead": 1, "waiting": 2})
    flow.work.redrive(**{"all": True} if how == "all" else {"ids": [broken]})
    assert flow.summary() == ("running", {"acked": 1, "ready": 1, "waiting": 2})
    assert [flow.run(), flow.run("final"), flow.run(), flow.run("final")] == [[broken], [], [joined], [last]]
    assert flow.summary() == ("done", {"acked": 4})


@pytest.mark.parametrize(
    "wipe", [lambda it: it.cancel(id=1), lambda it: it.purge(state="dead"), lambda it: it.delete()]
)
def test_giving_up_a_dead_member_cancels_what_waited_for_its_redrive(flow, wipe):
    flow.add("next", after=[flow.add_dead()])
    flow.add_final()
    wipe(flow.work)
    assert flow.summary() == ("cancelled", {"cancelled": 3})


def test_a_death_counts_as_an_end_only_until_the_redrive(flow):
    broken = flow.add_dead()
    last = flow.add("final", after=[broken, flow.add("slow")], needs="end")
    flow.work.redrive(all=True)
    flow.run("slow")
    assert flow.fate(last) == "waiting"
    die(flow.work)
    assert flow.fate(last) == "ready"


def test_an_input_that_dies_and_is_then_given_up_counts_once(flow):
    broken = flow.add_dead()
    last = flow.add("final", after=[broken, flow.add("slow")], needs="end")
    flow.work.cancel(id=broken)
    assert flow.fate(last) == "waiting"
    assert (len(flow.run("slow")), flow.run("final")) == (1, [last])


def test_a_member_that_was_freed_never_waits_again_and_is_not_freed_twice(flow):
    last, tidy = flow.add("final", after=[flow.add_dead()], needs="end"), flow.add_final(needs="end")
    flow.work.redrive(all=True)
    assert flow.run("final") == [last]
    flow.run()
    assert (flow.run("final"), flow.run("final"), flow.summary()) == ([tidy], [], ("done", {"acked": 3}))


@pytest.mark.parametrize(
    ("outcome", "end"),
    [ENDS[it] for it in ("cancel", "cancel in atomic", "replace", "purge of all", "delete")]
    + [("cancelled", lambda it: it.purge(state="waiting"))],
)
def test_a_waiting_member_that_ends_cancels_those_below_and_is_never_freed(flow, outcome, end):
    middle = flow.add(key="k", after=[flow.add("first")])
    below = flow.add("next", after=[middle])
    tidy = flow.add("next", after=[below], needs="end")
    end(flow.work)
    flow.run("first")
    assert [flow.fate(it) for it in (middle, below, tidy)] == [outcome, "cancelled", "ready"]
    assert middle not in flow.run()


def test_one_cancelled_input_cancels_at_once_whatever_the_others_do(flow):
    inputs = [flow.add_dead(), flow.add(), flow.add()]
    last = flow.add("final", after=inputs)
    flow.work.cancel(id=inputs[2])
    assert flow.summary() == ("running", {"dead": 1, "ready": 1, "cancelled": 2})
    assert flow.final.message(last).items() >= {"outcome": "cancelled", "attempt": 0}.items()


def test_part_of_a_batch_may_be_waited_for_and_part_of_one_cancelled(flow):
    inputs = flow.work.fill("abcde", flow=flow.name)
    batch = flow.final.fill("vwxyz", flow=flow.name, after=[inputs[3], inputs[1]])
    flow.final.cancel(id=batch[2])
    flow.work.cancel(id=inputs[2])
    assert (flow.run(most=2), flow.run("final")) == (inputs[:2], [])
    assert (flow.run(most=1), flow.run("final")) == ([inputs[3]], batch[:2] + batch[3:])


def test_a_member_that_replaces_another_is_a_new_member(flow):
    old = flow.add(key="k")
    tidy = flow.add_final(needs="end")
    new = flow.add(key="k", replace=True)
    assert [flow.fate(it) for it in (old, new, tidy)] == ["replaced", "ready", "waiting"]


def test_a_long_chain_is_cancelled_from_its_head(wire, queue):
    link = {"queue": queue.name, "body": "", "flow": queue.name}
    ops = [["put", link | {"after_ops": [index - 1] if index else []}] for index in range(3000)]
    queue.cancel(id=wire.call("atomic", ops=ops)["results"][0]["ids"][0])
    found = wire.call("flow", name=queue.name, wait_ms=HOUR)
    assert (found["status"], found["counts"]["cancelled"]) == ("cancelled", 3000)


@pytest.mark.parametrize("state", ["ready", "delayed", "waiting", "dead", "all", None])
def test_a_purge_or_delete_of_many_members_counts_each_once(harness, flow, state):
    options = {"delayed": {"delay_ms": HOUR}, "waiting": {"after": [flow.add("first")]}}.get(state, {})
    members = flow.add_many(**options)
    if state == "dead":
        flow.work.settle("nack", flow.work.take(max=MANY), dead=True)
    strict = [flow.add("strict", after=[it]) for it in members]
    lenient = flow.add("final", after=members, needs="end")
    wiping = (
        harness.send("purge", queue="work", state=state) if state else harness.send("delete", queue="work")
    )
    newcomer = flow.add()
    assert harness.result(wiping)["count"] == MANY
    assert ids_of(flow.members(state="cancelled")) == members + strict
    assert {name: it for name, it in flow.member(members[0]).items() if name not in ("after", "needs")} == {
        "id": members[0],
        "queue": "work",
        "state": "done",
        "outcome": "cancelled",
    }
    assert (flow.run(), flow.run("final"), flow.work.stats()["done"]) == ([newcomer], [lenient], 1)
    with refused("not_found"):
        flow.work.get(id=members[0])


def test_a_redrive_of_many_members_leaves_the_flow_running_at_once(harness, flow):
    members = flow.add_many()
    flow.work.settle("nack", flow.work.take(max=MANY), dead=True)
    last = flow.add_final()
    harness.send("redrive", queue="work", all=True)
    assert flow.read()["status"] == "running"
    assert flow.summary() == ("running", {"ready": MANY, "waiting": 1})
    assert (flow.run(), flow.run("final")) == (members, [last])


@pytest.mark.parametrize("wipe", [lambda it: it.purge(state="done"), lambda it: it.delete()])
def test_an_acked_member_that_is_wiped_still_counts_and_says_that_its_result_is_lost(harness, flow, wipe):
    first = flow.add()
    flow.ack(result="r")
    wipe(flow.work)
    harness.restart()
    last = flow.add("final", after=[first])
    [found] = flow.inputs(last)
    assert found == {"id": first, "queue": "work", "state": "done", "outcome": "acked", "result_lost": True}
    assert (flow.run("final"), flow.summary()) == ([last], ("done", {"acked": 2}))


# Faults that other systems have shown.


@pytest.mark.parametrize("mishap", [die, stall], ids=["failed", "stalled"])
def test_a_failed_or_stalled_child_does_not_strand_its_parent_unseen(harness, flow, mishap):
    child = flow.add(max_attempts=1)
    parent, watcher = flow.add("final", after=[child]), flow.watch()
    mishap(flow.work)
    assert harness.result(watcher)["status"] == "failed"
    assert [row["name"] for row in harness.call("flows", status="failed")["flows"]] == [flow.name]
    [found] = flow.inputs(parent)
    assert (found["state"], bool(found["error"]), harness.call("stats")["flows_failed"]) == ("dead", True, 1)
    flow.work.redrive(all=True)
    assert (flow.run(), flow.run("final")) == ([child], [parent])


@pytest.mark.parametrize("ack_first", [True, False])
@pytest.mark.parametrize("within", ["one atomic", "one commit", "two commits"])
def test_a_dependency_that_finishes_while_its_dependant_is_being_added_frees_it_once(
    harness, flow, ack_first, within
):
    dependency = flow.add()
    ops = [flow.step("final", after=[dependency]), ack_of(flow.work.take())][:: -1 if ack_first else 1]
    for op, args in [["atomic", {"ops": ops}]] if within == "one atomic" else ops:
        (harness.call if within == "two commits" else harness.send)(op, **args)
    harness.settle()
    assert (len(flow.run("final")), flow.summary()) == (1, ("done", {"acked": 2}))


def test_a_result_that_would_expire_before_it_is_read_stays_with_its_flow(harness, flow):
    flow.work.set(keep_ms=1000)
    inputs = [flow.add(), flow.add(keep_ms=1), flow.add(keep_ms=0)]
    last = flow.add("final", after=inputs, delay_ms=30 * DAY)
    for result in "abc":
        flow.ack(result=result)
    harness.advance(30 * DAY)
    assert ids(flow.final.take()) == [last]
    assert [it["result"] for it in flow.inputs(last)] == ["a", "b", "c"]


def test_the_callback_of_a_batch_does_not_fire_while_the_batch_fills(flow):
    """The workers keep up, so the batch runs dry after each part."""
    for _ in range(3):
        flow.work.fill("ab", flow=flow.name)
        assert (len(flow.run()), flow.run("final")) == (2, [])
    flow.add()
    callback = flow.add_final()
    assert (flow.run("final"), len(flow.run()), flow.run("final")) == ([], 1, [callback])
    assert len(flow.inputs(callback)) == 7


@pytest.mark.parametrize("needs", ["success", "end"])
def test_an_empty_batch_completes_at_once(flow, needs):
    [callback] = flow.atomic(flow.step(body=None, bodies=[]), flow.step("final", after="flow", needs=needs))
    assert (flow.run("final"), flow.inputs(callback)) == ([callback], [])
    assert flow.summary() == ("done", {"acked": 1})
