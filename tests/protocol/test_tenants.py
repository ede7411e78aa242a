"""A tenant's own settings, how long it exists, and the listing."""

import random

import pytest

from tests.protocol.helpers import HOUR, MINUTE, Queue, ids, refused

UNLIMITED = {"concurrency": 0, "rate_per_s": 0, "weight": 1, "paused": False}


def names(listing):
    return [row["name"] for row in listing["tenants"]]


def test_configure_returns_what_is_in_force_and_the_listing_what_is_its_own(queue):
    assert queue.set_tenant("a", weight=2) == UNLIMITED | {"weight": 2}
    before = queue.set(tenant_concurrency=3, tenant_rate_per_s=0.25, concurrency=7, paused=True)
    in_force = {"concurrency": 3, "rate_per_s": 0.25, "weight": 2, "paused": False}
    assert queue.configure(tenant="a") == {"settings": in_force}
    assert queue.set_tenant("a", concurrency=0) == in_force | {"concurrency": 0}
    assert queue.roster("settings") == {"a": {"weight": 2, "concurrency": 0}}
    assert queue.set() == before


def test_own_setting_that_equals_the_queues_does_not_follow_it(queue):
    queue.set(tenant_concurrency=3)
    queue.set_tenant("a", concurrency=3)
    queue.set(tenant_concurrency=5)
    assert [queue.set_tenant(name)["concurrency"] for name in "ab"] == [3, 5]


def test_reset_drops_all_own_settings_before_those_beside_it_apply(queue):
    queue.set_tenant("a", concurrency=1, rate_per_s=1, weight=2, paused=True)
    assert queue.configure(tenant="a", reset=True, settings={"weight": 3}) == {
        "settings": UNLIMITED | {"weight": 3}
    }
    assert queue.configure(tenant="a", reset=True) == {"settings": UNLIMITED}
    assert queue.roster() == {}


def test_resent_configure_does_not_undo_a_later_one(queue):
    request = {"tenant": "a", "reset": True, "settings": {"weight": 2}, "once": [queue.name, 1, 1]}
    first = queue.configure(**request)
    queue.set_tenant("a", weight=5)
    assert queue.configure(**request) == first
    assert queue.roster("settings") == {"a": {"weight": 5}}


def test_reading_creates_no_queue_and_no_tenant(queue):
    assert queue.tenants() == queue.tenants(order="ready") == {"tenants": []}
    assert not queue.exists()
    queue.configure(tenant="a", lift_hold=True)
    queue.fill([], tenant="b")
    assert queue.roster() == {}


@pytest.mark.parametrize("name", ["é" * 127, "x" * 255, " ", "../a/*", "<b>'\"", "0"], ids=lambda it: it[:8])
def test_name_is_kept_exactly(queue, name):
    queue.put("b", tenant=name)
    queue.set_tenant(name, weight=2)
    assert (queue.roster(), queue.served()) == ({name: 1}, name)


def test_tenant_exists_while_it_has_a_message_that_is_not_done(queue):
    queue.set(keep_ms=HOUR)
    dead = queue.bury("", tenant="dead")
    queue.flood(leased=1)
    taken = queue.take()
    delayed = queue.put("", tenant="delayed", delay_ms=HOUR)
    queue.flood(ready=1, _=1)
    assert queue.roster() == {"dead": 0, "delayed": 0, "leased": 0, "ready": 1}
    assert queue.stats()["tenants"] == 4
    queue.pop(max=9)
    queue.settle("ack", taken)
    for message_id in dead, delayed:
        queue.cancel(id=message_id)
    assert (queue.roster(), queue.stats()["done"]) == ({}, 5)


@pytest.mark.parametrize("state", ["ready", "delayed", "dead", "all"])
def test_purge_ends_the_tenants_that_it_empties(queue, state):
    queue.bury("", tenant="dead")
    queue.put("", tenant="delayed", delay_ms=HOUR)
    queue.flood(ready=1)
    queue.purge(state=state)
    assert queue.roster().keys() == (set() if state == "all" else {"ready", "delayed", "dead"} - {state})


def test_expired_messages_end_their_tenant_though_it_is_at_its_limit(harness, jobs):
    jobs.set(tenant_concurrency=1, ttl_ms=1000)
    jobs.flood(a=3)
    taken = jobs.take()
    harness.advance(1000)
    assert jobs.roster() == {"a": 0}
    jobs.settle("ack", taken)
    assert jobs.roster() == {}


def test_delete_drops_settings_holds_and_spent_rates(queue):
    queue.set(tenant_rate_per_s=0.001)
    queue.set_tenant("a", paused=True)
    queue.flood(b=1, c=1)
    queue.hold(queue.take(), HOUR)
    queue.pop()
    queue.delete()
    assert queue.roster() == {}
    queue.set(tenant_rate_per_s=0.001)
    queue.flood(a=1, b=1, c=1)
    assert queue.served() == "abc"


@pytest.mark.parametrize("checkpoint", [False, True], ids=["replayed", "from a checkpoint"])
def test_tenant_without_messages_lasts_as_long_as_its_settings_hold_or_spent_rate(harness, jobs, checkpoint):
    jobs.flood(held=1, spent=1)
    jobs.hold(jobs.take(), 10 * MINUTE)
    jobs.set(tenant_rate_per_s=1 / 300)
    jobs.pop()
    jobs.purge(state="all")
    jobs.set_tenant("configured", weight=2)
    if checkpoint:
        harness.checkpoint()
    harness.restart()
    for minutes, left in (
        (4, ["configured", "held", "spent"]),
        (2, ["configured", "held"]),
        (5, ["configured"]),
    ):
        for _ in range(minutes):
            harness.advance(MINUTE)
        assert (names(jobs.tenants()), jobs.stats()["tenants"]) == (left, len(left))


def test_idle_queue_is_forgotten_only_an_hour_after_its_last_tenant(harness):
    queues = idle, held, configured = [Queue(harness, name) for name in ("idle", "held", "configured")]
    idle.flood(a=1)
    idle.pop()
    held.flood(a=1)
    held.hold(held.take(), 2 * HOUR)
    held.purge(state="all")
    configured.set_tenant("a", paused=True)
    for minutes, left in (59, queues), (11, queues[1:]), (105, queues[1:]), (20, queues[2:]):
        for _ in range(minutes):
            harness.advance(MINUTE)
        assert [queue.name for queue in queues if queue.exists()] == [queue.name for queue in left]


def test_row_tells_depth_age_and_slots(harness, jobs):
    jobs.flood(a=1)
    harness.advance(100)
    jobs.fill("xyz", tenant="a", group="g")
    jobs.put("", tenant="a", delay_ms=HOUR)
    harness.advance(20)
    jobs.take()
    jobs.flood(b=1)
    jobs.put("", tenant="a", priority=1)
    harness.advance(3)
    rest = {"paused": False, "settings": {}, "held_by": None}
    assert jobs.tenants()["tenants"] == [
        {"name": "a", "ready": 4, "leased": 1, "oldest_ready_ms": 23, **rest},
        {"name": "b", "ready": 1, "leased": 0, "oldest_ready_ms": 3, **rest},
    ]


def test_held_by_names_the_first_of_the_tenants_own_limits(harness, jobs):
    jobs.set(tenant_concurrency=2, tenant_rate_per_s=2)
    jobs.flood(a=9)
    first, second = jobs.take(), jobs.take()
    jobs.hold(first, HOUR)
    jobs.set_tenant("a", paused=True, concurrency=1)
    jobs.set(paused=True, concurrency=1)
    for reason, lift in {
        "paused": lambda: jobs.set_tenant("a", paused=False),
        "hold": lambda: jobs.configure(tenant="a", lift_hold=True),
        "concurrency": lambda: jobs.settle("ack", second),
        "rate": lambda: harness.advance(500),
    }.items():
        assert jobs.roster("held_by") == {"a": reason}
        lift()
    assert jobs.roster("held_by") == {"a": None}


def test_counts_of_tenants_are_in_stats_and_in_the_list_of_queues(harness, jobs):
    def counts(row):
        return [row[name] for name in ("tenants", "tenants_paused", "tenants_on_hold")]

    jobs.flood(a=1, b=1, c=1, _=1)
    jobs.hold(jobs.take(max=2), 1000)
    jobs.set_tenant("a", paused=True)
    Queue(harness, "more").set_tenant("a", paused=True)
    assert counts(jobs.stats()) == [3, 1, 2]
    assert list(map(counts, harness.call("queues")["queues"])) == [[3, 1, 2], [1, 1, 0]]
    assert counts(harness.call("stats")) == [4, 2, 2]
    jobs.configure(tenant="a", reset=True)
    harness.advance(1000)
    assert counts(jobs.stats()) == [3, 0, 0]


def test_listing_by_name_pages_from_any_name(queue):
    queue.flood(d=1, B=1, é=1, a=1, _=1)
    assert names(queue.tenants()) == ["B", "a", "d", "é"]
    assert names(queue.tenants(order="name", after="B", max=2)) == ["a", "d"]
    assert names(queue.tenants(after="c")) == ["d", "é"]
    assert names(queue.tenants(after="é")) == []


@pytest.fixture
def depths(wire, queue):
    """Of 5,000 tenants in `queue`, which came in no order."""
    chance = random.Random(1)
    depths = {f"t{number}": chance.choice([1, 1, 2]) for number in chance.sample(range(10**6), 5000)}
    depths |= {name: 10 + rank for rank, name in enumerate(chance.sample(list(depths), 20))}
    messages = [{"body": "", "tenant": name} for name, depth in depths.items() for _ in range(depth)]
    wire.call("put", queue=queue.name, messages=messages)
    return depths


def test_pages_of_thousands_of_tenants_have_each_once(queue, depths):
    assert names(queue.tenants()) == sorted(depths)[:100]
    listed = []
    while page := names(queue.tenants(max=777, after=listed[-1] if listed else None)):
        listed += page
    assert listed == sorted(depths)
    assert (queue.roster(), queue.stats()["tenants"]) == (depths, len(depths))


def test_deepest_of_thousands_come_first(queue, depths):
    deepest = sorted(depths, key=depths.get, reverse=True)
    assert names(queue.tenants(order="ready", max=20)) == deepest[:20]
    listed = names(queue.tenants(order="ready", max=10_000))
    assert sorted(listed) == sorted(depths)
    assert list(map(depths.get, listed)) == list(map(depths.get, deepest))


@pytest.mark.parametrize("order", ["name", "ready"])
@pytest.mark.parametrize(
    ("op", "args"), [("pop", {"max": 3000}), ("purge", {"state": "all"}), ("delete", {})], ids=str
)
def test_long_listing_outlives_its_tenants(queue, elsewhere, depths, order, op, args):
    reader = elsewhere().link
    tag = reader.send("tenants", queue=queue.name, order=order, max=10_000)
    getattr(queue, op)(**args)
    listed = names(reader.result(tag))
    assert len(set(listed)) == len(listed)
    assert queue.roster().keys() <= set(listed) <= depths.keys()


def test_bad_tenant_in_a_list_stores_none_of_it(wire, queue):
    with refused("bad_request", "tenant") as caught:
        wire.call("put", queue=queue.name, messages=[{"body": "", "tenant": name} for name in ("a", "")])
    assert caught.value.error["index"] == 1
    assert (ids(queue.peek()), queue.roster()) == ([], {})
