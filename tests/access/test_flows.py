"""What a token may do with flows, and what it gets to see of them."""

import json

import pytest

from qd.settings.access import Right
from qd.settings.tokens import add_token
from tests.protocol.flows import Flow
from tests.protocol.helpers import HOUR, refused
from tests.support.guarded import Guarded, outcome

SECRET = "payroll"


@pytest.fixture(scope="module", autouse=True)
def more_tokens(guarded):
    for name, rights in {
        "some-results": {Right.RESULTS: ["mine.*"], Right.PRODUCE: ["*"], Right.MONITOR: ["*"]},
        "some-produce": {Right.PRODUCE: ["mine.*"], Right.CONSUME: ["*"]},
    }.items():
        guarded.secrets[name] = add_token(guarded.file, name, rights)
    guarded.reload()


@pytest.fixture
def flow(request, root):
    """Flows outlast their queues, so each test has a name of its own."""
    return Flow(root, str(hash(request.node.nodeid)), "mine.a", "mine.b")


def requests(flow, member):
    return {
        "flow": {"name": flow.name, "max": 9},
        "inputs": {"queue": flow.final.name, "id": member},
        "cancel_flow": {"name": flow.name},
    }


def assert_forbidden(link, op, **args):
    with refused("forbidden") as refusal:
        link.call(op, **args)
    assert SECRET not in json.dumps(refusal.value.error)


@pytest.mark.parametrize("op", ["flow", "inputs", "cancel_flow"])
@pytest.mark.parametrize("hidden", ["first", "later", "deleted"])
def test_reading_or_cancelling_takes_the_right_on_every_queue_of_the_flow(connect, root, flow, op, hidden):
    for queue in [SECRET, None][:: 1 if hidden == "first" else -1]:
        own = flow.add(queue)
    args = requests(flow, flow.add("mine.b", after=[own]))[op]
    if hidden == "deleted":
        root.call("delete", queue=SECRET)
    before = flow.summary()
    right = "produce" if op == "cancel_flow" else "results"
    for token in right, "admin":
        with connect(token) as link:
            assert_forbidden(link, op, **args)
    with connect(f"some-{right}") as link:
        assert outcome(link, op, **args) == "forbidden"
    assert flow.summary() == before
    with connect(f"{right}-all") as link:
        assert outcome(link, op, **args) == "ok"


JOINS = {
    "body": lambda put: ("put", put | {"body": ""}),
    "job": lambda put: ("put", put | {"body": "", "headers": {"a": "b"}, "once": [put["flow"], 1, 1]}),
    "bodies": lambda put: ("put", put | {"bodies": [""]}),
    "messages": lambda put: ("put", put | {"messages": [{"body": ""}]}),
    "each of messages": lambda put: (
        "put",
        {"queue": put["queue"], "messages": [{"body": ""}, {"body": "", "flow": put["flow"]}]},
    ),
    "atomic": lambda put: ("atomic", {"ops": [["put", put | {"body": ""}]]}),
    "messages in atomic": lambda put: ("atomic", {"ops": [JOINS["each of messages"](put)]}),
}


@pytest.mark.parametrize("way", JOINS)
def test_joining_takes_produce_on_the_queue_of_the_first_member(connect, root, flow, way):
    theirs = Flow(root, f"{flow.name}t")
    theirs.add(SECRET)
    theirs.add("mine.a")
    flow.add()
    flow.add(SECRET)
    with connect("produce") as link:
        op, args = JOINS[way]({"queue": "mine.b", "flow": theirs.name})
        assert_forbidden(link, op, **args)
        assert not flow.final.exists()
        op, args = JOINS[way]({"queue": "mine.b", "flow": flow.name})
        link.call(op, **args)
    assert (theirs.summary()[1], flow.summary()[1]) == ({"ready": 2}, {"ready": 3})


def test_joining_still_takes_produce_on_the_queue_of_the_put(connect, flow):
    flow.add()
    with connect("produce") as link:
        assert outcome(link, "put", queue="theirs", body="", flow=flow.name) == "forbidden"


def test_a_forbidden_join_tells_nothing_of_the_members_or_of_a_cancel(connect, flow):
    member = flow.add(SECRET)
    with connect("produce") as link:
        for after in [member], [member + 99]:
            assert_forbidden(link, "put", queue="mine.a", body="", flow=flow.name, after=after)
        flow.cancel()
        assert_forbidden(link, "put", queue="mine.a", body="", flow=flow.name)


def test_a_flow_that_another_begins_in_the_same_moment_cannot_be_joined(guarded, root, flow):
    with guarded.tcp("produce") as link:
        begun = root.send("put", queue=SECRET, body="", flow=flow.name)
        joined = outcome(link, "put", queue="mine.a", body="", flow=flow.name)
    root.result(begun)
    assert joined == ("forbidden" if flow.members()[0]["queue"] == SECRET else "ok")


def test_a_resent_cancel_does_not_give_away_its_count(connect, flow):
    flow.add(SECRET)
    once = [flow.name, 1, 1]
    flow.cancel(once=once)
    with connect("produce") as link:
        assert_forbidden(link, "cancel_flow", name=flow.name, once=once)


@pytest.mark.parametrize(
    ("token", "seen"),
    [
        *((token, "bd") for token in ("results", "consume", "admin", "some-results")),
        ("results-all", "abcde"),
        *((token, "") for token in ("produce-all", "monitor-all")),
    ],
)
def test_the_listing_holds_only_flows_that_the_token_may_read(connect, root, flow, token, seen):
    spans = {
        "a": [SECRET],
        "b": ["mine.a"],
        "c": ["mine.a", SECRET],
        "d": ["mine.a", "mine.b"],
        "e": [SECRET],
    }
    for letter, queues in spans.items():
        for queue in queues:
            Flow(root, flow.name + letter).add(queue)
    found, after = "", None
    with connect(token) as link:
        while rows := link.call("flows", prefix=flow.name, after=after, max=1)["flows"]:
            after = rows[0]["name"]
            found += after[-1]
    assert found == seen


def test_flows_are_counted_only_for_a_token_that_monitors_every_queue(connect, flow):
    flow.add("mine.b", after=[flow.add()])
    flow.add(SECRET, after="flow")
    totals = {"flows", "flows_running", "flows_failed"}
    for token, shown, pending in ("monitor", set(), 1), ("monitor-all", totals, 2):
        with connect(token) as link:
            stats = link.call("stats")
        assert (stats.keys() & totals, stats["pending"]) == (shown, pending)


def test_results_gets_a_member_as_any_kept_message(connect, flow):
    member = flow.add(after=[flow.add()])
    with connect("results") as link:
        assert link.call("get", queue="mine.a", id=member)["state"] == "waiting"
        assert outcome(link, "peek", queue="mine.a", state="waiting") == "forbidden"


def test_a_wait_shows_nothing_once_the_flow_has_spread_beyond_the_token(guarded, flow):
    flow.add()
    with guarded.tcp("results") as link:
        waiting = link.send("flow", name=flow.name, wait_ms=HOUR, max=9)
        link.call("ping")
        flow.add(SECRET)
        flow.cancel()
        with refused("forbidden") as refusal:
            link.result(waiting)
    assert SECRET not in refusal.value.message


def test_a_wait_shows_nothing_to_a_token_that_has_lost_its_right(tmp_path):
    with Guarded(tmp_path) as own, own.tcp("root") as root, own.tcp("results") as narrowed:
        Flow(root).add("mine.a")
        waiting = Flow(narrowed).watch()
        own.file.write_text(own.file.read_text().replace('results = ["mine.*"]', 'produce = ["mine.*"]'))
        own.reload()
        with refused("forbidden"):
            narrowed.result(waiting)
