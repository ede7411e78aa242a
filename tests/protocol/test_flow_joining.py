"""Putting members into a flow: what they may wait for, whole graphs, and what is refused."""

import pytest

from tests.protocol.flows import Flow, ack_of, ids_of
from tests.protocol.helpers import HOUR, Queue, ids, refused


def test_hello_names_the_feature(wire):
    assert "flows" in wire.call("hello", version=1)["features"]


def test_a_flow_begins_with_its_first_member_which_carries_its_name(harness, flow):
    harness.call("put", queue="work", bodies=[], flow=flow.name)
    with refused("not_found"):
        flow.read()
    first, began = flow.add(), harness.wall_ms
    harness.advance(5)
    flow.add()
    counts = dict.fromkeys(["waiting", "delayed", "leased", "dead", "acked", "cancelled"], 0)
    assert flow.read() == {
        "status": "running",
        "counts": counts | {"total": 2, "ready": 2},
        "started_at_ms": began,
        "messages": [],
        "cursor": None,
    }
    [taken] = flow.work.take()["messages"]
    assert (taken["id"], taken["flow"], "keep_ms" in taken) == (first, flow.name, False)


@pytest.mark.parametrize("way", ["body", "job", "bodies", "messages", "each of messages", "atomic"])
@pytest.mark.parametrize("awaited", [False, True], ids=["stored", "handed over"])
def test_every_way_to_put_joins(harness, flow, way, awaited):
    joining = {"queue": "work", "flow": flow.name}
    op, args = {
        "body": ("put", joining | {"body": "b"}),
        "job": ("put", joining | {"body": "b", "headers": {"a": "b"}, "once": ["c", 1, 1]}),
        "bodies": ("put", joining | {"bodies": ["b"]}),
        "messages": ("put", joining | {"messages": [{"body": "b"}]}),
        "each of messages": ("put", {"queue": "work", "messages": [{"body": "b", "flow": flow.name}]}),
        "atomic": ("atomic", {"ops": [flow.step()]}),
    }[way]
    waiter = awaited and flow.work.wait()
    harness.call(op, **args)
    taken = harness.result(waiter) if awaited else flow.work.take()
    assert (taken["messages"][0]["flow"], flow.summary()) == (flow.name, ("running", {"leased": 1}))
    flow.work.settle("ack", taken)
    assert flow.summary() == ("done", {"acked": 1})


def test_neighbours_in_a_queue_stay_in_their_own_flows(harness, flow):
    names = ["a", "a", None, "b", "A", "a", None]
    tags = [harness.send("put", queue="work", body="b", flow=name) for name in names]
    made = [harness.result(tag)["ids"][0] for tag in tags]
    assert flow.work.fired("flow") == names
    assert ids_of(Flow(harness, "a").members()) == [made[0], made[1], made[5]]


def test_each_of_messages_may_override_the_flow_and_the_inputs(harness, flow):
    first, second = flow.add("one"), flow.add("two")
    messages = [{"body": "b"}, {"body": "b", "after": [second]}, {"body": "b", "after": [], "flow": "other"}]
    made = harness.call("put", queue="work", flow=flow.name, after=[first], messages=messages)["ids"]
    assert flow.run() == [made[2]]
    flow.run("two")
    assert flow.run() == [made[1]]
    flow.run("one")
    assert flow.run() == [made[0]]


def test_a_whole_graph_is_one_request(flow):
    top, left, right, twin, bottom = flow.atomic(
        flow.step(),
        flow.step(after_ops=[0]),
        flow.step(body=None, bodies=["a", "b"], after_ops=[0]),
        flow.step(after_ops=[2, 1]),
    )
    assert flow.member(bottom)["after"] == [right, twin, left]
    assert [flow.run(most=2) for _ in range(5)] == [[top], [left, right], [twin], [bottom], []]


def test_after_ops_adds_to_after_and_sees_the_holder_of_a_duplicate(flow):
    holder, other = flow.add(key="k"), flow.add()
    _, last = flow.atomic(flow.step(key="k"), flow.step("final", after=[other], after_ops=[0]))
    assert ids_of(flow.inputs(last)) == [other, holder]


def test_a_graph_with_a_refused_step_leaves_nothing(harness, flow):
    with refused("not_found") as refusal:
        flow.atomic(flow.step(), flow.step(after_ops=[0]), flow.step(after=[999]))
    assert refusal.value.error["index"] == 2
    assert (harness.call("flows"), harness.call("queues")) == ({"flows": []}, {"queues": []})


@pytest.mark.parametrize("position", [1, 2, 3, 4], ids=["no put", "itself", "later", "beyond"])
def test_after_ops_names_only_earlier_puts(flow, position):
    cancel = ["cancel", {"queue": "work", "key": "none"}]
    with refused("bad_request", "after_ops") as refusal:
        flow.atomic(flow.step(), cancel, flow.step(after_ops=[position]), flow.step())
    assert refusal.value.error["index"] == 2


@pytest.mark.parametrize("name", [None, "other"])
def test_after_ops_names_only_members(flow, name):
    with refused("not_found"):
        flow.atomic(flow.step(flow=name), flow.step(after_ops=[0]))


def test_after_names_only_members(harness, flow):
    with refused("not_found"):
        flow.add(after=[1])
    member, plain, foreign = flow.add(), flow.work.put("b", keep_ms=HOUR), Flow(harness, "other").add()
    last = flow.add()
    for stranger in plain, foreign, last + 1, 0:
        with refused("not_found", str(stranger)):
            flow.add(after=[member, stranger])
    messages = [{"body": "b"}, {"body": "b", "after": [plain]}]
    with refused("not_found") as refusal:
        harness.call("put", queue="work", flow=flow.name, messages=messages)
    assert (refusal.value.error["index"], flow.summary()) == (1, ("running", {"ready": 2}))


def test_an_id_that_is_named_twice_counts_once_and_an_empty_list_waits_for_nothing(flow):
    first = flow.add(after=[])
    second = flow.add("final", after=[first, float(first)])
    assert (flow.run(), flow.run("final"), ids_of(flow.inputs(second))) == ([first], [second], [first])


@pytest.mark.parametrize(
    ("options", "causes"),
    [
        *(
            ({name: value, "flow": None}, [name, "flow"])
            for name, value in [
                ("after", [1]),
                ("after", "flow"),
                ("needs", "end"),
                ("ended", {"outcome": "acked"}),
            ]
        ),
        ({"after_ops": [0]}, ["after_ops"]),
        ({"key": "k", "replace": True, "after": [1]}, ["replace"]),
        ({"key": "k", "replace": True, "after": "flow"}, ["replace"]),
        ({"ended": {}}, ["outcome"]),
        ({"ended": {"outcome": "ready"}}, ["outcome"]),
        ({"ended": {"outcome": "acked", "reslt": "r"}}, ["reslt"]),
        ({"ended": {"outcome": "acked", "result": 1}}, ["result"]),
        ({"ended": {"outcome": "acked"}, "body": None, "bodies": ["b"]}, ["ended"]),
    ],
    ids=str,
)
def test_options_that_do_not_go_together_are_refused(harness, flow, options, causes):
    assert flow.add() == 1
    with refused("bad_request", *causes):
        harness.call("put", **flow.step(**options)[1])
    assert flow.summary() == ("running", {"ready": 1})


@pytest.mark.parametrize(
    "options", [{"flow": None}, {"after": "flow"}, {"key": "k", "replace": True}], ids=str
)
def test_what_does_not_go_with_after_ops_is_refused(flow, options):
    with refused("bad_request"):
        flow.atomic(flow.step(), flow.step(after_ops=[0], **options))


def test_neither_a_publish_nor_an_insert_nor_a_schedule_joins(harness, flow):
    flow.work.subscribe(topic="t")
    for op, args in [
        ("publish", {"topic": "t", "body": "b", "flow": "f"}),
        ("publish", {"topic": "t", "messages": [{"body": "b", "flow": "f"}]}),
        ("insert", {"queue": "work", "offset": 0, "body": "b", "flow": "f"}),
        ("schedule", {"queue": "work", "name": "s", "every_ms": HOUR, "body": "b", "flow": "f"}),
    ]:
        with refused("bad_request", "flow"):
            harness.call(op, **args)


def test_one_request_names_at_most_100_000_inputs(wire, queue, other):
    flow = Flow(wire, queue.name, queue.name, other.name)
    inputs = queue.fill([""] * 1000, flow=flow.name)
    joining = {"queue": other.name, "flow": flow.name, "after": inputs}
    with refused("too_large"):
        wire.call("put", **joining, messages=[{"body": ""}] * 101)
    with refused("too_large"):
        flow.atomic(flow.step(body=None, bodies=[""] * 1000), *[flow.step(after_ops=[0])] * 101)
    wire.call("put", **joining, messages=[{"body": ""}] * 100)
    wire.call("put", **joining, bodies=[""] * 200)
    assert flow.summary() == ("running", {"ready": 1000, "waiting": 300})


def test_one_member_may_name_all_100_000(wire, queue, other):
    flow = Flow(wire, queue.name, queue.name, other.name)
    inputs = [it for _ in range(10) for it in queue.fill([""] * 10_000, flow=flow.name)]
    with refused("too_large"):
        flow.add(other.name, after=[*inputs, inputs[0]])
    last = flow.add(other.name, after=inputs)
    queue.cancel(id=inputs[-1])
    assert other.get(id=last, wait_ms=HOUR)["message"]["outcome"] == "cancelled"


def test_a_flow_spans_at_most_1_000_queues(harness):
    flow = Flow(harness)
    with refused("too_large") as refusal:
        flow.atomic(*(flow.step(f"q{number}") for number in range(1001)))
    assert refusal.value.error["index"] == 1000
    flow.atomic(*(flow.step(f"q{number}") for number in range(1000)))
    with refused("too_large"):
        flow.add("one more")
    assert not Queue(harness, "one more").exists()
    flow.add("q999")
    assert flow.cancel() == 1001


def test_a_job_adds_members_in_the_commit_of_its_own_ack(flow):
    parent = flow.add()
    taken = flow.work.take()
    [child] = flow.atomic(ack_of(taken, result="r"), flow.step(after=[parent]))
    with refused("lease_lost"):
        flow.atomic(flow.step(after=[parent]), ack_of(taken))
    assert (flow.run(), flow.inputs(child, "work")[0]["result"]) == ([child], "r")


def test_a_member_whose_inputs_all_count_is_waiting_only_within_its_atomic(harness, flow):
    first = flow.add()
    flow.run()
    harness.send("put", **flow.step(after=[first], key="k")[1])
    assert flow.work.get(key="k")["state"] == "ready"
    ops = [flow.step(after=[first], key="undone"), ["cancel", {"queue": "work", "key": "undone"}]]
    cancelled = harness.call("atomic", ops=ops)["results"][1]
    assert (cancelled["cancelled"], cancelled["state"]) == (True, "waiting")
    assert flow.summary() == ("running", {"acked": 1, "ready": 1, "cancelled": 1})


def test_a_resent_put_joins_once(harness, flow):
    args = {"ops": [flow.step(), flow.step(after_ops=[0])], "once": ["c", 1, 1]}
    first = harness.call("atomic", **args)
    harness.restart()
    assert harness.call("atomic", **args) == first
    assert flow.summary() == ("running", {"ready": 1, "waiting": 1})


def test_a_key_that_a_member_holds_makes_a_duplicate(flow):
    first = flow.add(key="ready", dedup_ms=HOUR)
    second = flow.add(key="waiting", after=[first])
    assert flow.work.keyed("waiting", flow=flow.name) == {"ids": [second], "duplicate": True}
    assert flow.work.keyed("waiting") == {"ids": [second], "duplicate": True}
    flow.run(most=1)
    assert flow.work.keyed("ready", flow=flow.name) == {"ids": [first], "duplicate": True}
    assert flow.summary() == ("running", {"acked": 1, "ready": 1})


@pytest.mark.parametrize("holder", [None, "other"], ids=["no flow", "another flow"])
@pytest.mark.parametrize("acked", [False, True], ids=["live", "by dedup_ms"])
def test_a_key_that_any_other_message_holds_is_refused(harness, flow, holder, acked):
    flow.work.put("b", key="k", flow=holder, dedup_ms=HOUR)
    if acked:
        flow.run()
    with refused("bad_request", "key"):
        flow.add(key="k")
    with refused("bad_request", "key"):
        flow.atomic(flow.step(key="new", flow=holder), flow.step(key="new"))
    with refused("not_found"):
        flow.read()


@pytest.mark.parametrize(
    ("ended", "status", "dependant"),
    [
        ({"outcome": "acked", "result": b"\xff"}, "running", "ready"),
        ({"outcome": "dead", "error": "broken"}, "failed", "waiting"),
        *(({"outcome": it}, "cancelled", "cancelled") for it in ("cancelled", "expired", "replaced")),
    ],
    ids=str,
)
def test_a_copy_of_a_member_that_has_ended_is_never_delivered_and_counts_as_it_did(
    harness, flow, ended, status, dependant
):
    flow.work.wait()
    copy = flow.add(ended=ended)
    last = flow.add("final", after=[copy])
    assert not harness.caller.replies
    harness.restart()
    [found] = flow.inputs(last)
    assert ({"outcome": found["state"]} | found).items() >= ended.items()
    assert (flow.read()["status"], flow.fate(last), flow.run()) == (status, dependant, [])


def test_a_copy_of_a_dead_member_can_be_redriven(flow):
    copy = flow.add(ended={"outcome": "dead"})
    last = flow.add_final()
    flow.work.redrive(all=True)
    assert (ids(flow.work.pop()), flow.run("final")) == ([copy], [last])
