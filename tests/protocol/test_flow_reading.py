"""`flow`, `flows` and `inputs`."""

import pytest

from qd.settings.config import Limits
from tests.protocol.flows import Flow, ids_of
from tests.protocol.helpers import HOUR, Queue, refused
from tests.support.harness import Harness
from tests.support.wire import Wire


@pytest.fixture
def made(flow):
    """The ids of one member in each state, by its name in `counts`."""
    made = {"acked": flow.add()}
    flow.ack(result="r")
    made |= {"dead": flow.add_dead(), "leased": flow.add()}
    flow.link.call("progress", lease=flow.work.take(lease_ms=HOUR)["lease"], id=made["leased"], value="half")
    made |= {"ready": flow.add(), "delayed": flow.add(delay_ms=HOUR), "cancelled": flow.add(key="k")}
    flow.work.cancel(key="k")
    return made | {"waiting": flow.add("final", after=[made["ready"], made["acked"]], needs="end")}


def test_members_are_listed_by_id_with_their_stories_and_without_bodies(harness, flow, made):
    now = harness.wall_ms
    taken, work = {"attempt": 1, "taken_at_ms": now}, {"queue": "work", "attempt": 0}
    expected = {
        "acked": taken | {"state": "done", "outcome": "acked", "result": "r", "ended_at_ms": now},
        "dead": taken | {"state": "dead", "error": "broken", "ended_at_ms": now},
        "leased": taken | {"state": "leased", "progress": "half"},
        "ready": {"state": "ready"},
        "delayed": {"state": "delayed"},
        "cancelled": {"state": "done", "outcome": "cancelled", "ended_at_ms": now},
        "waiting": {
            "state": "waiting",
            "queue": "final",
            "after": [made["ready"], made["acked"]],
            "needs": "end",
        },
    }
    assert flow.members() == [work | {"id": made[name]} | fields for name, fields in expected.items()]
    assert flow.summary() == ("running", dict.fromkeys(made, 1))


def test_members_are_listed_by_state(flow, made):
    assert {state: ids_of(flow.members(state=state, max=1)) for state in made} == {
        state: [member] for state, member in made.items()
    }
    assert ids_of(flow.members(state="done")) == [made["acked"], made["cancelled"]]


def test_a_member_still_shows_what_it_waited_for_once_it_is_done(flow):
    first = flow.add()
    second, last = flow.add(after=[first]), flow.add_final()
    assert [flow.run(), flow.run(), flow.run("final")] == [[first], [second], [last]]
    found = [(it.get("after"), it.get("needs")) for it in flow.members()]
    assert found == [(None, None), ([first], "success"), ("flow", "success")]


@pytest.mark.parametrize("size", [1, 2, 7, 1000])
def test_pages_of_any_size_hold_each_member_once(flow, size):
    made = []
    for queue in "abab":
        made += [*Queue(flow.link, queue).fill("12345", flow=flow.name), flow.add("c")]
        Queue(flow.link, queue).put("of no flow")
    flow.run("a", 3)
    named, last = flow.add("final", after=made[::-1]), flow.add("final", after="flow")
    assert len(flow.read(max=size)["messages"]) <= size
    assert ids_of(flow.members(max=size)) == [*made, named, last]
    assert ids_of(flow.members(max=size, state="ready")) == made[3:]
    assert ids_of(flow.inputs(named, max=size)) == made[::-1]
    assert ids_of(flow.inputs(last, max=size)) == [*made, named]


def test_a_cursor_outlasts_changes_and_a_restart(harness, flow):
    made = flow.work.fill("abcdef", flow=flow.name)
    page = flow.read(max=2)
    flow.run(most=3)
    flow.work.purge(state="all")
    harness.restart()
    assert ids_of(page["messages"] + flow.members(cursor=page["cursor"])) == made


def test_large_results_come_in_pages_that_fit_a_frame():
    harness = Harness(limits=Limits(body=8000, frame=16_000))
    flow, results = Flow(harness), [bytes([number]) * 8000 for number in range(5)]
    for result in results:
        flow.add()
        flow.ack(result=result)
    last = flow.add_final()
    assert len(flow.read(max=9)["messages"]) == len(flow.final.inputs(id=last)["messages"]) == 1
    assert (
        [it["result"] for it in flow.inputs(last)] == [it["result"] for it in flow.members()[:5]] == results
    )
    harness.close()


def test_inputs_have_results_as_given_and_errors(flow):
    results = ["", b"", "é", b"\xff", "x" * 20_000, None]
    made = flow.work.fill("abcdef", flow=flow.name)
    for result in results:
        flow.ack(result=result)
    last = flow.add("final", after=[flow.add_dead(), *made], needs="end")
    dead, *acked = flow.inputs(last)
    assert (dead["error"], [it.get("result") for it in acked]) == ("broken", results)
    assert not any(it.keys() & {"body", "headers", "after", "result_lost"} for it in [dead, *acked])


def test_inputs_come_a_hundred_at_a_time(flow):
    flow.work.fill([""] * 101, flow=flow.name)
    assert len(flow.final.inputs(id=flow.add_final())["messages"]) == 100


def test_a_message_without_inputs_has_none_and_one_that_is_not_there_is_not_found(flow):
    member = flow.add()
    for message_id in member, flow.work.put("of no flow"):
        assert flow.work.inputs(id=message_id) == {"messages": [], "cursor": None}
    for queue, message_id in (flow.work, 999), (flow.final, member):
        with refused("not_found"):
            queue.inputs(id=message_id)
    assert not flow.final.exists()


def test_status_goes_by_the_first_rule_that_holds(flow):
    acked = flow.add()
    flow.run()
    statuses = [flow.read()["status"]]
    flow.work.cancel(id=flow.add(after=[acked]))
    statuses.append(flow.read()["status"])
    flow.add_dead()
    statuses.append(flow.read()["status"])
    flow.add(delay_ms=HOUR)
    assert [*statuses, flow.read()["status"]] == ["done", "cancelled", "failed", "running"]


def test_flows_are_listed_by_name_status_and_prefix(harness):
    def names(**args):
        return [row["name"] for row in harness.call("flows", **args)["flows"]]

    flows = {name: Flow(harness, name, name) for name in ("b-running", "a-done", "c-failed", "b-cancelled")}
    for name, flow in flows.items():
        flow.add_dead() if "failed" in name else flow.add()
    flows["a-done"].run()
    flows["b-cancelled"].cancel()
    for row in harness.call("flows")["flows"]:
        found = flows[row["name"]].read()
        assert row == {"name": row["name"]} | {it: found[it] for it in ("status", "counts", "started_at_ms")}
        assert names(status=row["name"][2:], max=1) == [row["name"]]
    assert names() == sorted(flows) == names(max=3) + names(after="b-running")
    assert names(prefix="b-") == names(prefix="b", after="a") == ["b-cancelled", "b-running"]
    assert names(prefix="b", after="b-d") == ["b-running"]
    assert names(prefix="b", status="done") == names(prefix="B") == []
    assert harness.call("stats").items() >= {"flows": 4, "flows_running": 1, "flows_failed": 1}.items()


def test_flows_come_a_hundred_at_a_time(harness):
    harness.call("put", queue="q", messages=[{"body": "", "flow": f"{it:03}"} for it in range(101)])
    assert [len(harness.call("flows", after=after)["flows"]) for after in (None, "099")] == [100, 1]


# Waiting.

STOPS = {
    "ack": ("done", lambda flow: flow.ack()),
    "death": ("failed", lambda flow: flow.work.settle("nack", flow.work.take(), dead=True)),
    "ttl": ("cancelled", lambda flow: flow.link.advance(1000)),
    "purge": ("cancelled", lambda flow: flow.work.purge(state="all")),
    "delete": ("cancelled", lambda flow: flow.work.delete()),
    "cancel_flow": ("cancelled", lambda flow: flow.cancel()),
}


@pytest.mark.parametrize(("status", "stop"), STOPS.values(), ids=STOPS)
def test_a_wait_ends_when_the_flow_stops_running_even_if_it_is_kept_for_an_instant(
    harness, flow, status, stop
):
    flow.add(after=[flow.add("first", keep_ms=1)], ttl_ms=1000)
    tags = [flow.watch(), flow.watch()]
    flow.run("first")
    assert not harness.caller.replies
    stop(flow)
    assert [harness.result(tag)["status"] for tag in tags] == [status] * 2


def test_a_wait_lists_the_members_as_they_are_at_its_end(harness, flow):
    flow.add()
    tag = harness.send("flow", name=flow.name, wait_ms=HOUR, state="acked", max=9)
    flow.ack(result="r")
    assert [it["result"] for it in harness.result(tag)["messages"]] == ["r"]


@pytest.mark.parametrize("how", ["time", "abort"])
def test_a_wait_that_ends_first_gives_things_as_they_are(harness, flow, how):
    flow.add()
    tag = flow.watch()
    taken = flow.work.take(lease_ms=2 * HOUR)
    harness.advance(HOUR - 1)
    assert not harness.caller.replies
    harness.advance(1) if how == "time" else harness.call("abort", tag=tag)
    found = harness.result(tag)
    assert (found["status"], found["counts"]["leased"]) == ("running", 1)
    flow.work.settle("ack", taken)
    assert not harness.caller.replies


def test_there_is_no_wait_for_a_flow_that_is_unknown_or_not_running(flow):
    with refused("not_found", flow.name):
        flow.read(wait_ms=HOUR)
    flow.add_dead()
    assert flow.read(wait_ms=HOUR)["status"] == "failed"


def test_waits_for_flows_share_the_limit_of_a_connection():
    harness = Harness(limits=Limits(waiting=2))
    flow = Flow(harness)
    flow.add()
    flow.watch()
    flow.final.wait()
    with refused("busy"):
        flow.read(wait_ms=HOUR)
    harness.close()


def test_a_waiter_that_hangs_up_harms_no_other_and_a_daemon_that_stops_answers_the_rest(own_daemon):
    with Wire(own_daemon.port) as wire:
        ending, endless = Flow(wire, "ending"), Flow(wire, "endless")
        ending.add()
        endless.add()
        with Wire(own_daemon.port) as leaving:
            Flow(leaving, "ending").watch()
        tags = ending.watch(), endless.watch()
        ending.ack()
        own_daemon.stop()
        assert [wire.result(tag)["status"] for tag in tags] == ["done", "running"]
