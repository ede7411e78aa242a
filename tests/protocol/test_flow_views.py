"""The `view`s of `flow`, which show a large one in few bytes."""

import itertools
import random

import pytest

from qd.engine.commands import outline
from tests.protocol.flows import MANY, Flow, ids_of
from tests.protocol.helpers import refused


def add_batch(flow, queue, count=MANY, **options):
    return flow.link.call("put", queue=queue, bodies=["b"] * count, flow=flow.name, **options)["ids"]


def shape(flow):
    return [(it["queue"], it["counts"], it["after"]) for it in flow.read(view="steps")["steps"]]


def test_each_member_of_a_small_flow_is_a_step(flow):
    first, second = add_batch(flow, "work", 2)
    joined = flow.add(after=[second, first])
    last = flow.add_final()
    flow.ack()

    def step(id_, state, after=(), queue="work"):
        return {"queue": queue, "id": id_, "last_id": id_, "counts": {state: 1}, "after": list(after)}

    assert flow.read(view="steps")["steps"] == [
        step(first, "acked"),
        step(second, "ready"),
        step(joined, "waiting", [0, 1]),
        step(last, "waiting", queue="final") | {"after_flow": True, "final": True},
    ]


def test_a_fan_out_and_in_has_three_steps_even_within_one_queue(flow):
    flow.add(after=add_batch(flow, "work", after=[flow.add()]))
    flow.ack()
    assert shape(flow) == [
        ("work", {"acked": 1}, []),
        ("work", {"ready": MANY}, [0]),
        ("work", {"waiting": 1}, [1]),
    ]


def test_many_short_chains_fold_into_one(flow):
    for _ in range(MANY):
        flow.add("b", after=[flow.add("a")])
    assert shape(flow) == [("a", {"ready": MANY}, []), ("b", {"waiting": MANY}, [0])]


def test_a_long_chain_is_a_step_that_waits_for_itself(flow):
    link = flow.add("first")
    for _ in range(MANY):
        link = flow.add(after=[link])
    flow.add("last", after=[link])
    assert shape(flow) == [
        ("first", {"ready": 1}, []),
        ("work", {"waiting": MANY}, [0, 1]),
        ("last", {"waiting": 1}, [1]),
    ]


@pytest.mark.parametrize("seed", range(4))
def test_steps_hold_each_member_once_and_just_the_edges_that_there_are(flow, seed):
    chance, made = random.Random(seed), []
    for _ in range(40):
        inputs = chance.sample(made, min(len(made), chance.choice([0, 0, 1, 3])))
        after = "flow" if chance.random() < 0.05 else inputs
        made += add_batch(flow, f"q{chance.randrange(2 + 3 * seed)}", chance.choice([1, 3]), after=after)
    flow.run("q0", most=3)
    steps = flow.read(view="steps")["steps"]
    held = [flow.members(queue=it["queue"], cursor=it["id"], last_id=it["last_id"]) for it in steps]
    assert sorted(ids_of(itertools.chain(*held))) == made
    position = {member["id"]: at for at, members in enumerate(held) for member in members}
    for step, members in zip(steps, held, strict=True):
        states = [it.get("outcome", it["state"]) for it in members]
        waits = [it.get("after", []) for it in members]
        assert step["counts"] == {state: states.count(state) for state in states}
        assert step["after"] == sorted({position[it] for ids in waits if ids != "flow" for it in ids})
        assert step.get("after_flow", False) == ("flow" in waits)


def test_other_requests_run_while_steps_are_gathered(harness, flow):
    for _ in range(MANY):
        flow.add("b", after=[flow.add("a")])
    reading = harness.send("flow", name=flow.name, view="steps")
    popping = harness.send("pop", queue="a", max=MANY)
    harness.settle()
    assert list(harness.caller.replies) == [popping, reading]
    first, second = (it["counts"] for it in harness.result(reading)["steps"])
    assert first["acked"] > 0
    assert sum(first.values()) == sum(second.values()) == MANY


@pytest.mark.parametrize(("bound", "value"), [("_MOST_ROWS", 100), ("_MOST_BYTES", 2000)])
def test_steps_that_stop_at_a_bound_say_so(flow, monkeypatch, bound, value):
    for number in range(MANY):
        flow.add(f"q{number}")
    assert "partial" not in flow.read(view="steps")
    monkeypatch.setattr(outline, bound, value)
    found = flow.read(view="steps")
    assert found["partial"] is True
    assert 0 < len(found["steps"]) < found["counts"]["total"] == MANY


def test_steps_take_no_filter_and_no_wait(flow):
    flow.add()
    for args in {"wait_ms": 5}, {"state": "dead"}, {"max": 1}:
        with refused("bad_request"):
            flow.read(view="steps", **args)


@pytest.mark.parametrize("frames", [1, 100])
def test_previews_have_a_line_of_the_error_but_no_results_and_no_inputs(flow, frames):
    trace = "Traceback (most recent call last):\n" + '  File "a.py", line 1\n' * frames + "KeyError: 7"
    acked = flow.add()
    flow.ack(result="r" * 5000)
    flow.add(after=[acked])
    taken = flow.work.take()
    flow.link.call("progress", lease=taken["lease"], id=taken["messages"][0]["id"], value="p" * 900)
    flow.work.settle("nack", taken, dead=True, error=trace)
    whole, previews = flow.members(), flow.members(view="previews")
    left_out = {"result", "progress", "after", "needs"}
    assert {"result", "after"} < set().union(*whole)
    done, dead = ({name: it[name] for name in it.keys() - left_out} for it in whole)
    assert previews == [done, dead | {"error": "KeyError: 7"}]
    assert flow.members()[1]["error"] == trace


def test_flows_are_listed_by_a_queue_of_theirs(harness, flow):
    flow.add("a")
    flow.add("b")
    Flow(harness, "other").add("b")
    listed = {queue: harness.call("flows", queue=queue)["flows"] for queue in "abc"}
    assert [[it["name"] for it in flows] for flows in listed.values()] == [["flow"], ["flow", "other"], []]


def test_spans_page_through_neighbours_that_are_alike(flow):
    first, other = add_batch(flow, "work"), add_batch(flow, "other")
    flow.run(most=3)
    page = flow.read(view="spans", max=2)
    assert page["spans"] == [
        {"queue": "work", "id": first[0], "count": 3, "state": "done", "outcome": "acked"},
        {"queue": "work", "id": first[3], "count": MANY - 3, "state": "ready"},
    ]
    rest = flow.read(view="spans", max=2, cursor=page["cursor"])
    assert (ids_of(rest["spans"]), rest["cursor"]) == ([other[0]], None)
    assert ids_of(flow.read(view="spans", max=9, state="ready", queue="work")["spans"]) == [first[3]]
