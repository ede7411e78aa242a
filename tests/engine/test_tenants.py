"""However many tenants there are, each step does a bounded amount of work, and leaves nothing behind."""

import cProfile
from contextlib import closing

import pytest

from qd.engine.commands import consuming, rotation, timers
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


@pytest.mark.parametrize("priority", [0, 1])
def test_a_long_redrive_holds_up_only_what_it_could_overtake(harness, monkeypatch, priority):
    monkeypatch.setattr(consuming, "_SHORT_REDRIVE", 20)
    queue = Queue(harness, "q")
    for number in range(200):
        queue.bury(f"a{number}", tenant="a", group="g" if number == 199 else None)
    harness.send("redrive", queue="q", all=True)
    for body, group in ("a-new", None), ("b-grouped", "g"), ("c-new", None):
        harness.send(
            "put", queue="q", body=body, tenant=body[0], group=group, priority=priority * (body[0] == "c")
        )
    tag = harness.send("pop", queue="q", max=100)
    assert not harness.caller._unsent and harness.writer.engine.state.queues["q"].redriving > 100
    served = bodies(harness.result(tag))
    assert "c-new" in served
    while more := bodies(queue.pop(max=100)):
        served += more
    assert [it for it in served if it[0] == "a"] == [*[f"a{number}" for number in range(200)], "a-new"]
    assert served.index("b-grouped") > served.index("a199")


def test_a_flood_that_expires_holds_up_no_other_tenant_and_is_never_delivered(harness, monkeypatch):
    monkeypatch.setattr(timers, "_ROWS_BEFORE_DELIVERY", 4)
    queue = Queue(harness, "q")
    for _ in range(400):
        harness.send("put", queue="q", body="stale", tenant="a", ttl_ms=10)
    queue.put("fresh", tenant="a")
    queue.put("other", tenant="b")
    harness.wall_ms += 10
    tags = [harness.send("pop", queue="q", max=9, wait_ms=wait_ms) for wait_ms in (0, HOUR)]
    assert not harness.caller._unsent and harness.writer.engine.state.queues["q"].count > 100
    assert [bodies(harness.result(tag)) for tag in tags] == [["other"], ["fresh"]]


def test_a_take_from_a_deep_backlog_of_tenants_has_a_bounded_number_of_turns(harness, monkeypatch):
    monkeypatch.setattr(consuming, "_MOST_TURNS", 5)
    monkeypatch.setattr(consuming, "_FEW_WAITING", 20)
    fill(harness, 24, depth=1)
    assert [len(harness.call("take", queue="q", max=100)["messages"]) for _ in range(2)] == [5, 19]


@pytest.mark.parametrize("tenant", ["fresh", None])
@pytest.mark.parametrize("how", ["expires", "is cancelled"])
def test_one_whose_messages_never_last_a_round_still_gets_its_share(harness, tenant, how):
    queue, served, made = Queue(harness, "q"), [], []
    fill(harness, 5, depth=30)
    for _ in range(120):
        made.append(queue.put("fresh", tenant=tenant, ttl_ms=30 * (how == "expires")))
        served += bodies(queue.pop())
        harness.advance(10)
        if len(made) > 2:
            queue.cancel(id=made[-3])
    assert served.count("fresh") == 20


@pytest.mark.parametrize("restart", [False, True])
def test_a_forgotten_tenant_owes_nothing_to_a_rate_that_is_lowered_later(harness, restart):
    queue = Queue(harness, "q")
    queue.set(tenant_rate_per_s=10)
    queue.put("first", tenant="a")
    queue.pop()
    harness.advance(10_000)
    queue.set(tenant_rate_per_s=1 / 3600)
    queue.put("second", tenant="a")
    if restart:
        harness.restart()
    assert bodies(queue.pop()) == ["second"]


def test_a_turn_begins_with_its_first_message_though_the_next_came_back_from_a_retry(harness):
    queue = Queue(harness, "q")
    queue.configure(tenant="a", settings={"weight": 3})
    queue.fill(["retried", "a", "a"], tenant="a")
    taken = queue.take(max=3)
    harness.call("release", lease=taken["lease"], ids=[taken["messages"][1]["id"]])
    queue.put("b", tenant="b", group="g")
    queue.configure(tenant="b", settings={"paused": True})
    harness.call("nack", lease=taken["lease"], ids=[taken["messages"][0]["id"]], delay_ms=0)
    queue.put("a", tenant="a")
    assert bodies(queue.pop(max=2)) == ["a", "retried"]
    queue.configure(tenant="b", reset=True)
    assert bodies(queue.pop(max=2)) == ["a", "b"]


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
    tables = [tenants.rotation, tenants.wakes, tenants.leaving, tenants.holds, *tenants.indexes.values()]
    assert not tenants.by_name and not any(table.pages for table in tables)
    assert tenants.footprint == tenants.nobody.footprint


@pytest.mark.parametrize(("names", "concurrency"), [("abc", 0), ("a", 1)])
def test_bodies_are_read_ahead_in_the_order_of_the_turns(monkeypatch, names, concurrency):
    with closing(Harness(tuning=Tuning())) as harness:
        queue, served = Queue(harness, "q"), ""
        queue.set(tenant_concurrency=concurrency)
        for name in names:
            for _ in range(400):
                harness.send("put", queue="q", body=name * 200, headers={"a": "b"}, tenant=name)
        harness.settle()
        harness.restart()
        fetcher, waits = harness.writer.fetcher, []
        monkeypatch.setattr(
            fetcher, "_answer_after", lambda *it, wait=fetcher._answer_after: waits.append(wait(*it))
        )
        while (taken := queue.take())["messages"]:
            served += bodies(taken)[0][0]
            queue.settle("ack", taken)
        assert (served, len(waits)) == (names * 400, 1)


def test_the_batches_of_many_tenants_are_read_once_though_they_exceed_the_cache():
    with closing(Harness(tuning=Tuning(cache_bytes=1 << 20))) as harness:
        for number in range(40):
            harness.call("put", queue="q", bodies=[bytes(2000)] * 30, tenant=str(number))
        harness.restart()
        store, refs = harness.writer.store, []
        store.read_many = lambda wanted, read=store.read_many: refs.extend(wanted) or read(wanted)
        while harness.call("pop", queue="q")["messages"]:
            pass
        assert 1 <= sum(length for _, length in refs) / (40 * 30 * 2000) < 1.5
