"""Limits on how many messages are leased at once, and pausing a tenant."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.protocol.helpers import HOUR, Queue, bodies, ids, refused, whose
from tests.support.wire import Wire

LIMITS = {
    "concurrency": lambda queue, count: queue.set(concurrency=count),
    "tenant_concurrency": lambda queue, count: queue.set(tenant_concurrency=count),
    "own concurrency": lambda queue, count: queue.set_tenant("a", concurrency=count),
}
ENDS_OF_A_LEASE = {
    "ack": lambda holder, taken: holder.settle("ack", taken),
    "nack": lambda holder, taken: holder.settle("nack", taken, delay_ms=HOUR),
    "death": lambda holder, taken: holder.settle("nack", taken, dead=True),
    "release": lambda holder, taken: holder.settle("release", taken),
    "snooze": lambda holder, taken: holder.settle("release", taken, delay_ms=HOUR),
    "running out": lambda holder, taken: holder.link.call("extend", lease=taken["lease"], lease_ms=1),
    "forced cancel": lambda holder, taken: holder.cancel(id=ids(taken)[0], force=True),
    "closed connection": lambda holder, taken: holder.link.close(),
    "atomic": lambda holder, taken: holder.link.call(
        "atomic", ops=[["ack", {"lease": taken["lease"], "all": True}]]
    ),
}


@pytest.fixture(params=LIMITS)
def limit(request):
    """Each of the ways to limit the tenant `a`."""
    return LIMITS[request.param]


def test_limit_holds_over_all_consumers_and_within_a_batch(queue, elsewhere, limit):
    limit(queue, 3)
    queue.flood(a=9)
    first = queue.take(max=2)
    assert [elsewhere().served() for _ in range(2)] == ["a", ""]
    assert queue.counts() == {"ready": 6, "leased": 3}
    queue.link.call("ack", lease=first["lease"], ids=ids(first)[:1])
    assert queue.served() == "a"


@pytest.mark.parametrize("end", ENDS_OF_A_LEASE)
def test_freed_slot_wakes_one_waiting_take(wire, queue, elsewhere, limit, end):
    limit(queue, 1)
    queue.flood(a=3)
    holder = elsewhere()
    taken = holder.take(lease_ms=HOUR, expire_on_close=True)
    first, _ = queue.wait(max=9), queue.wait(max=9)
    ENDS_OF_A_LEASE[end](holder, taken)
    assert whose(wire.result(first)) == "a"
    assert queue.stats().items() >= {"leased": 1, "waiting": 1}.items()


@pytest.mark.parametrize(("raised_to", "woken_with"), [(3, "aa"), (0, "aaaa")])
def test_raised_limit_wakes_a_waiting_take(wire, queue, limit, raised_to, woken_with):
    limit(queue, 1)
    queue.flood(a=5)
    queue.take()
    tag = queue.wait(max=9)
    limit(queue, raised_to)
    assert whose(wire.result(tag)) == woken_with


def test_lowered_limit_counts_the_leases_that_are_out_and_takes_none_back(queue, limit):
    queue.flood(a=5)
    leases = [queue.take() for _ in range(3)]
    limit(queue, 1)
    for taken in leases:
        assert queue.served() == ""
        assert queue.settle("ack", taken) == 1
    assert queue.served() == "a"


def test_pop_needs_a_free_slot_and_holds_none(wire, queue, limit):
    limit(queue, 1)
    queue.flood(a=9)
    assert queue.served(3, "pop") == "aaa"
    taken = queue.take()
    tag = queue.wait("pop", max=9)
    queue.settle("ack", taken)
    assert whose(wire.result(tag)) == "aaaaa"


def test_take_from_several_queues_passes_over_one_at_its_limit(wire, queue, other, limit):
    limit(queue, 1)
    queue.flood(a=2)
    other.flood(a=1)
    both = [queue.name, other.name]
    assert [wire.call("take", queue=both)["queue"] for _ in both] == both


def test_refused_atomic_frees_no_slot(wire, queue, limit):
    limit(queue, 1)
    queue.flood(a=2)
    taken = queue.take()
    ack = ["ack", {"lease": taken["lease"], "all": True}]
    with refused("lease_lost"):
        wire.call("atomic", ops=[ack, ["put", {"queue": queue.name, "body": "", "tenant": "b"}], ack])
    assert (queue.served(), queue.roster("leased")) == ("", {"a": 1})


def test_queues_limit_covers_messages_without_a_tenant_and_a_tenants_does_not(queue, other):
    queue.set(concurrency=2)
    other.set(tenant_concurrency=2)
    for each in queue, other:
        each.flood(_=5)
    assert (queue.served(), other.served()) == ("__", "_____")


def test_scarce_slots_of_the_queue_go_round_the_tenants(queue):
    queue.set(concurrency=1)
    queue.flood(a=9, b=9, _=9)
    for name in "ab_ab_":
        taken = queue.take(max=9)
        assert whose(taken) == name
        queue.settle("ack", taken)


def test_own_limit_overrides_the_queues_for_each_tenant_but_not_its_total(queue):
    queue.set(tenant_concurrency=2, concurrency=10)
    for name, count in {"a": 1, "b": 3, "c": 0}.items():
        queue.set_tenant(name, concurrency=count)
    queue.flood(a=9, b=9, c=9, d=9)
    assert Counter(queue.served()) == {"a": 1, "b": 3, "c": 4, "d": 2}


def test_reset_wakes_a_waiting_take(wire, queue):
    queue.set(tenant_concurrency=2)
    queue.set_tenant("a", paused=True, concurrency=1)
    queue.flood(a=3)
    tag = queue.wait(max=9)
    queue.configure(tenant="a", reset=True)
    assert whose(wire.result(tag)) == "aa"


def test_paused_tenant_gets_nothing_delivered_and_all_else_goes_on(wire, queue):
    queue.flood(a=1)
    taken = queue.take()
    queue.set_tenant("a", paused=True)
    queue.flood(a=2, b=2)
    assert queue.settle("ack", taken) == 1
    assert queue.served(op="pop") == "bb"
    tag = queue.wait(max=9)
    queue.set_tenant("a", paused=False)
    assert bodies(wire.result(tag)) == ["a0", "a1"]


def test_purge_leaves_slots_taken_and_delete_frees_them(queue, limit):
    limit(queue, 1)
    queue.flood(a=2)
    queue.take()
    queue.purge(state="all")
    queue.flood(a=1)
    assert queue.served() == ""
    queue.delete()
    limit(queue, 1)
    queue.flood(a=2)
    assert queue.served() == "a"


def test_saturated_tenant_blocks_nobody(wire, queue):
    queue.set(tenant_concurrency=2)
    queue.flood(a=10_000)
    assert queue.served() == "aa"
    for name in "bcb":
        tag = queue.wait(max=9)
        queue.flood(a=100, **{name: 1})
        taken = wire.result(tag)
        assert whose(taken) == name
        queue.settle("ack", taken)


def test_dead_worker_keeps_no_slot(queue, elsewhere, limit):
    """Its connection is all that the daemon sees of it, so without `expire_on_close` the lease decides."""
    limit(queue, 2)
    queue.flood(a=9)
    for terms in {"lease_ms": HOUR, "expire_on_close": True}, {"lease_ms": 100}:
        worker = elsewhere()
        assert whose(worker.take(**terms)) == "a"
        worker.link.close()
    assert [whose(queue.take(wait_ms=HOUR, lease_ms=HOUR)) for _ in range(2)] == ["a", "a"]
    assert queue.served() == ""


def test_restart_does_not_exceed_the_limit(own_daemon, limit):
    with Wire(own_daemon.port) as link:
        queue = Queue(link, "jobs")
        limit(queue, 2)
        queue.flood(a=9)
        leases = [queue.take(lease_ms=HOUR) for _ in range(2)]
    for checkpoint in False, True, False:
        own_daemon.restart()
        with Wire(own_daemon.port) as queue.link:
            assert queue.served() == ""
            queue.settle("ack", leases.pop(0))
            leases.append(queue.take(max=9, lease_ms=HOUR))
            assert whose(leases[-1]) == "a"
            if checkpoint:
                queue.link.call("compact")


def test_slot_of_a_worker_that_died_with_the_daemon_frees_itself(own_daemon):
    with Wire(own_daemon.port) as link:
        queue = Queue(link, "jobs")
        queue.set(tenant_concurrency=1)
        queue.flood(a=2)
        queue.take(lease_ms=500, expire_on_close=True)
        own_daemon.restart()
    with Wire(own_daemon.port) as queue.link:
        [again] = queue.take(max=9, wait_ms=HOUR)["messages"]
        assert (again["body"], again["attempt"]) == ("a0", 2)


def test_throttling_spends_no_attempt(queue, elsewhere):
    """One attempt is all that a message has, and six workers contend for every slot and delivery."""
    queue.set(max_attempts=1, tenant_concurrency=1, concurrency=2, tenant_rate_per_s=200, rate_burst=1)
    queue.flood(a=20, b=20, c=20)
    queue.hold(queue.take(), 20)

    def work(worker):
        attempts = []
        while (stats := worker.stats())["ready"] + stats["delayed"]:
            if (taken := worker.take(max=9, wait_ms=20, lease_ms=HOUR))["messages"]:
                leased = worker.roster("leased").values()
                assert max(leased) == 1 and sum(leased) <= 2
                attempts += [message["attempt"] for message in taken["messages"]]
                worker.settle("ack", taken)
        return attempts

    with ThreadPoolExecutor(6) as pool:
        attempts = [it for some in pool.map(work, [elsewhere() for _ in range(6)]) for it in some]
    assert (attempts, queue.counts()) == ([1] * 60, {})
