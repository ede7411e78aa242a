"""Limits that time lifts, in process, where the test moves the clocks."""

import time
from collections import Counter

import pytest

from tests.protocol.helpers import HOUR, Queue, bodies, ids, refused, whose

RATES = {
    "rate_per_s": lambda queue, rate: queue.set(rate_per_s=rate),
    "tenant_rate_per_s": lambda queue, rate: queue.set(tenant_rate_per_s=rate),
    "own rate_per_s": lambda queue, rate: queue.set_tenant("a", rate_per_s=rate),
}


@pytest.fixture(params=RATES)
def limit(request):
    """Each of the ways to limit the tenant `a`."""
    return RATES[request.param]


def served_after(ms, jobs):
    """What a waiting take gets, which must be at just that time."""
    tag = jobs.wait(max=99)
    jobs.link.advance(ms - 1)
    assert jobs.stats()["waiting"] == 1
    jobs.link.advance(1)
    assert jobs.stats()["waiting"] == 0
    return whose(jobs.link.result(tag))


@pytest.mark.parametrize(
    ("rate", "burst", "saved", "gap_ms"),
    [(10, 0, 10, 100), (10, 1, 1, 100), (10, 25, 25, 100), (0.5, 0, 1, 2000), (0.125, 3, 3, 8000)],
)
def test_burst_starts_full_and_never_saves_more(harness, jobs, limit, rate, burst, saved, gap_ms):
    jobs.set(rate_burst=burst, lease_ms=HOUR)
    limit(jobs, rate)
    jobs.flood(a=60)
    assert jobs.served(op="pop") == "a" * saved
    assert [served_after(gap_ms, jobs) for _ in range(3)] == ["a"] * 3
    jobs.purge(state="all")
    jobs.flood(a=60)
    harness.advance(gap_ms * saved * 10)
    assert jobs.served(op="pop") == "a" * saved


def test_fractions_add_up(harness, jobs, limit):
    limit(jobs, 2.5)
    jobs.flood(a=99)
    served = jobs.served(op="pop")
    assert served == "aa"
    for _ in range(100):
        harness.advance(100)
        served += jobs.served(op="pop")
    assert len(served) == 27


def test_every_delivery_counts(jobs, limit):
    limit(jobs, 4)
    jobs.flood(a=9)
    jobs.settle("release", jobs.take())
    jobs.settle("nack", jobs.take(), delay_ms=0)
    jobs.pop()
    assert jobs.served() == "a"


def test_rate_stays_spent_while_the_tenant_has_no_messages(jobs, limit):
    limit(jobs, 1)
    jobs.flood(a=1)
    jobs.pop()
    jobs.flood(a=1)
    assert served_after(1000, jobs) == "a"


def test_setting_the_same_rate_again_gives_no_new_burst(jobs, limit):
    limit(jobs, 2)
    jobs.flood(a=9)
    assert jobs.served() == "aa"
    limit(jobs, 2)
    jobs.set(max_attempts=3)
    jobs.set_tenant("a", weight=2)
    assert jobs.served() == ""


@pytest.mark.parametrize("step", [HOUR, -HOUR], ids=["forward", "back"])
def test_rate_ignores_the_wall_clock(harness, jobs, limit, step):
    limit(jobs, 1)
    jobs.flood(a=9)
    jobs.pop()
    harness.step_wall(step)
    assert served_after(1000, jobs) == "a"


@pytest.mark.parametrize("raised_to", [0, 1000])
def test_raised_rate_wakes_a_waiting_take(harness, jobs, limit, raised_to):
    limit(jobs, 0.001)
    jobs.flood(a=2)
    jobs.pop()
    tag = jobs.wait()
    limit(jobs, raised_to)
    harness.advance(1)
    assert jobs.stats()["waiting"] == 0
    assert whose(harness.result(tag)) == "a"


def test_each_tenant_has_a_rate_to_itself(jobs):
    jobs.set(tenant_rate_per_s=2)
    jobs.set_tenant("c", rate_per_s=4)
    jobs.set_tenant("d", rate_per_s=0)
    jobs.flood(a=9, b=9, c=9, d=9, _=9)
    assert Counter(jobs.served()) == {"a": 2, "b": 2, "c": 4, "d": 9, "_": 9}
    assert served_after(250, jobs) == "c"
    assert sorted(served_after(250, jobs)) == list("abc")


def test_queues_rate_goes_round_the_tenants(jobs):
    jobs.set(rate_per_s=1, tenant_rate_per_s=100)
    jobs.flood(a=9, b=9, _=9)
    assert jobs.served() == "a"
    assert [served_after(1000, jobs) for _ in range(4)] == list("b_ab")


def test_waiting_for_a_slot_spends_no_rate(jobs):
    jobs.set(tenant_concurrency=1, tenant_rate_per_s=3, rate_per_s=3)
    jobs.flood(a=9)
    for _ in range(3):
        taken = jobs.take(max=9)
        assert (whose(taken), jobs.served()) == ("a", "")
        jobs.settle("ack", taken)
    assert jobs.served() == ""


@pytest.mark.parametrize("checkpoint", [False, True], ids=["replayed", "from a checkpoint"])
def test_spent_rate_survives_a_crash_and_downtime_counts(harness, jobs, limit, checkpoint):
    jobs.set(rate_burst=3)
    limit(jobs, 0.125)
    jobs.flood(a=9)
    assert (jobs.served(2), jobs.served(op="pop")) == ("aa", "a")
    if checkpoint:
        harness.checkpoint()
    harness.crash()
    harness.wall_ms += 5000
    harness.start()
    assert served_after(3000, jobs) == "a"


def test_hold_stops_the_whole_tenant_in_this_queue_only(harness, jobs):
    other = Queue(harness, "other")
    jobs.flood(a=2)
    assert jobs.hold(jobs.take(), 5000) == 1
    jobs.put("urgent", tenant="a", priority=9)
    jobs.flood(b=1, _=1)
    other.flood(a=1)
    assert (jobs.served(op="pop"), other.served()) == ("b_", "a")
    assert served_after(5000, jobs) == "aaa"
    assert [message["attempt"] for message in jobs.peek(state="leased", max=9)["messages"]] == [1, 1, 1]


def test_hold_covers_the_tenants_of_the_released_messages_and_no_others(harness, jobs):
    jobs.flood(a=2, b=2, _=2, c=2)
    taken = jobs.take(max=4)
    harness.call("release", lease=taken["lease"], ids=ids(taken)[:3], delay_ms=5000, hold_tenant=True)
    assert bodies(jobs.take(max=9)) == ["_1", "c1"]
    assert jobs.counts() == {"ready": 2, "delayed": 3, "leased": 3}


def test_snooze_alone_holds_no_tenant(jobs):
    jobs.flood(a=2)
    jobs.settle("release", jobs.take(), delay_ms=5000, hold_tenant=False)
    assert bodies(jobs.take()) == ["a1"]


@pytest.mark.parametrize("delays", [(2000, 5000), (5000, 2000)], ids=["lengthened", "not shortened"])
def test_longest_hold_counts(harness, jobs, delays):
    jobs.flood(a=3)
    for taken, delay_ms in zip([jobs.take(), jobs.take()], delays, strict=True):
        jobs.hold(taken, delay_ms)
    assert jobs.roster("hold_ends_at_ms") == {"a": harness.wall_ms + 5000}
    assert served_after(5000, jobs) == "aaa"
    assert jobs.roster("hold_ends_at_ms") == {"a": None}


def test_only_lift_hold_ends_a_hold_early_and_the_released_message_still_waits(harness, jobs):
    jobs.flood(a=2)
    jobs.hold(jobs.take(), 5000)
    jobs.configure(tenant="a", reset=True, settings={"paused": False})
    tag = jobs.wait(max=9)
    jobs.configure(tenant="a", lift_hold=True)
    assert bodies(harness.result(tag)) == ["a1"]
    assert served_after(5000, jobs) == "a"


def test_hold_outlasts_the_message_that_caused_it(jobs):
    jobs.flood(a=1)
    jobs.hold(jobs.take(), 5000)
    jobs.purge(state="all")
    jobs.flood(a=1)
    assert served_after(5000, jobs) == "a"


def test_end_of_a_hold_lifts_no_other_limit(harness, jobs):
    jobs.flood(a=3, b=3)
    jobs.hold(jobs.take(max=2), 5000)
    jobs.set_tenant("a", concurrency=1)
    jobs.set_tenant("b", paused=True)
    assert served_after(5000, jobs) == "a"


@pytest.mark.parametrize("checkpoint", [False, True], ids=["replayed", "from a checkpoint"])
def test_hold_follows_the_wall_clock_through_a_crash(harness, jobs, checkpoint):
    jobs.flood(a=2)
    jobs.hold(jobs.take(), HOUR + 5000)
    harness.step_wall(HOUR)
    if checkpoint:
        harness.checkpoint()
    harness.restart()
    assert served_after(5000, jobs) == "aa"


def test_hold_in_an_atomic_takes_effect_only_with_the_rest(harness, jobs):
    jobs.flood(a=2)
    hold = ["release", {"lease": jobs.take()["lease"], "all": True, "delay_ms": 5000, "hold_tenant": True}]
    with refused("not_found"):
        harness.call("atomic", ops=[hold, ["cancel", {"queue": jobs.name, "key": "none", "must": True}]])
    assert jobs.roster("held_by") == {"a": None}
    harness.call("atomic", ops=[hold, ["put", {"queue": jobs.name, "body": "", "tenant": "a"}]])
    assert served_after(5000, jobs) == "aaa"


def test_resent_hold_does_not_begin_again(harness, jobs):
    jobs.flood(a=2)
    terms = {"delay_ms": 5000, "hold_tenant": True, "once": ["client", 1, 1]}
    taken = jobs.take()
    jobs.settle("release", taken, **terms)
    harness.advance(3000)
    harness.restart()
    assert jobs.settle("release", taken, **terms) == 1
    assert served_after(2000, jobs) == "aa"


def test_real_clock_wakes_a_waiting_take_for_a_rate(queue, limit):
    queue.set(rate_burst=1)
    limit(queue, 50)
    queue.flood(a=4)
    began = time.monotonic()
    assert [whose(queue.take(max=9, wait_ms=HOUR)) for _ in range(4)] == ["a"] * 4
    assert time.monotonic() - began >= 3 / 50 - 0.002


def test_real_clock_wakes_a_waiting_take_at_the_end_of_a_hold(wire, queue):
    """The released message is gone by then, so its falling due cannot be what wakes the take."""
    released, _ = queue.fill("xy", tenant="a")
    hold = {"lease": queue.take()["lease"], "all": True, "delay_ms": 100, "hold_tenant": True}
    began = time.monotonic()
    wire.call("atomic", ops=[["release", hold], ["cancel", {"queue": queue.name, "id": released}]])
    assert bodies(queue.take(wait_ms=HOUR)) == ["y"]
    assert time.monotonic() - began >= 0.1 - 0.002
