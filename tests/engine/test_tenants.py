"""However many tenants there are, each step does a bounded amount of work, and leaves nothing behind."""

import cProfile
from contextlib import closing

import pytest

from qd.engine.commands import rotation
from qd.engine.state.snapshot import Snapshot, tenants_of
from qd.settings.config import Tuning
from tests.protocol.helpers import HOUR, Queue, bodies
from tests.support.harness import Caller, Harness


def fill(harness, count, depth=2):
    names = [f"t{number:04}" for number in range(count)]
    for name in names:
        harness.send("put", queue="q", bodies=[name] * depth, tenant=name)
    harness.settle()
    return names


def calls_of_a_take(limit, held):
    with closing(Harness(tuning=Tuning())) as harness:
        queue = Queue(harness, "q")
        queue.set(**limit)
        fill(harness, held)
        assert len(queue.take(max=10_000)["messages"]) == held
        queue.put("free", tenant="free")
        with cProfile.Profile() as profile:
            assert bodies(queue.take()) == ["free"]
        return sum(it.callcount for it in profile.getstats())


@pytest.mark.parametrize("limit", [{"tenant_concurrency": 1}, {"tenant_rate_per_s": 0.001}])
def test_tenants_at_their_limit_cost_a_take_no_step(limit):
    assert calls_of_a_take(limit, held=2000) < calls_of_a_take(limit, held=9) + 100


@pytest.mark.parametrize("cause", ["setting", "time", "purge"])
def test_a_take_that_must_look_at_many_tenants_lets_other_connections_in(harness, monkeypatch, cause):
    queue, other = Queue(harness, "q"), Caller(harness.caller._dispatcher)
    queue.set(tenant_rate_per_s=0 if cause == "purge" else 1)
    names = fill(harness, 100)
    queue.pop(max=100)
    monkeypatch.setattr(rotation, "_MOST_REFILED", 4)
    if cause == "time":
        harness.advance(1000, with_wall=False)
    elif cause == "setting":
        harness.send("configure", queue="q", settings={"tenant_rate_per_s": 0})
    else:
        harness.send("purge", queue="q", state="ready")
        harness.send("put", queue="q", bodies=names, tenant="new")
    tag = harness.send("pop", queue="q", max=100)
    other.submit(1, "ping", {})
    assert harness.caller._unsent and not other._unsent
    assert bodies(harness.result(tag)) == names


def test_a_checkpoint_holds_each_tenant_as_it_was_when_it_began(harness):
    queue = Queue(harness, "q")
    names = fill(harness, 200)
    with closing(Snapshot(harness.writer.engine.state)) as snapshot:
        items = snapshot.items()
        rows = tenants_of(next(item for item in items if item[0] == "tenants"))
        for _ in range(3):
            queue.pop(max=100)
        queue.put("", tenant="new")
        queue.configure(tenant=names[-1], settings={"weight": 5})
        rows += [row for item in items if item[0] == "tenants" for row in tenants_of(item)]
    assert [(it.name, it.ready, it.turns, it.settings) for it in rows[1:]] == [
        (it, 2, [], None) for it in names
    ]


@pytest.mark.parametrize("end", ["pop", "purge", "expire"])
def test_tenants_that_came_and_went_leave_nothing_in_memory(harness, end):
    queue = Queue(harness, "q")
    queue.set(tenant_rate_per_s=0.1, rate_burst=2, ttl_ms=5000)
    fill(harness, 50)
    queue.pop(max=25)
    if end != "expire":
        queue.pop(max=100) if end == "pop" else queue.purge(state="all")
    harness.advance(HOUR)
    tenants = harness.writer.engine.state.queues["q"].tenants
    tables = [tenants.rotation, tenants.wakes, tenants.holds, *tenants.indexes.values()]
    assert not tenants.by_name and not any(table.pages for table in tables)
    assert tenants.footprint == tenants.nobody.footprint


def test_bodies_are_read_ahead_in_the_order_of_the_turns(monkeypatch):
    with closing(Harness(tuning=Tuning())) as harness:
        for name in "abc":
            for _ in range(400):
                harness.send("put", queue="q", body=name * 200, headers={"a": "b"}, tenant=name)
        harness.settle()
        harness.restart()
        fetcher, waits = harness.writer.fetcher, []
        monkeypatch.setattr(
            fetcher, "_answer_after", lambda *it, wait=fetcher._answer_after: waits.append(wait(*it))
        )
        assert "".join(bodies(harness.call("pop", queue="q"))[0][0] for _ in range(1200)) == "abc" * 400
        assert len(waits) == 1
