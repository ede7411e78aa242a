"""Everything that depends on a clock, in process, where the test moves the clocks."""

from contextlib import closing

import pytest

from tests.protocol.helpers import HOUR, MINUTE, Queue, bodies, ids, refused
from tests.support.harness import Harness

wall_steps = pytest.mark.parametrize("step", [HOUR, -HOUR], ids=["forward", "back"])


@pytest.fixture
def clock():
    with closing(Harness()) as harness:
        yield harness


@pytest.fixture
def queue(clock):
    return Queue(clock, "jobs")


def assert_changes_after(ms, queue, before, after):
    queue.link.advance(ms - 1)
    assert queue.counts() == before
    queue.link.advance(1)
    assert queue.counts() == after


def test_delayed_messages_join_the_back_by_due_time_and_then_id(clock, queue):
    for body, delay_ms in [("d", 30), ("b", 20), ("c", 20)]:
        queue.put(body, delay_ms=delay_ms)
    queue.put("a")
    clock.advance(30)
    queue.put("e")
    assert queue.bodies() == list("abcde")


def test_delay_is_due_on_time_though_the_daemon_was_down(clock, queue):
    queue.put("b", delay_ms=10_000)
    clock.advance(2000)
    clock.step_wall(3000)
    clock.restart()
    assert_changes_after(5000, queue, {"delayed": 1}, {"ready": 1})


def test_delay_of_months_holds(clock, queue):
    queue.put("b", delay_ms=90 * 24 * HOUR)
    assert_changes_after(90 * 24 * HOUR, queue, {"delayed": 1}, {"ready": 1})


@wall_steps
@pytest.mark.parametrize("reboot", [False, True], ids=["running", "rebooted"])
def test_delay_follows_the_wall_clock(clock, queue, step, reboot):
    queue.put("b", delay_ms=2 * HOUR)
    clock.step_wall(step)
    if reboot:
        clock.restart()
    assert_changes_after(2 * HOUR - step, queue, {"delayed": 1}, {"ready": 1})


def test_message_that_fell_due_stays_ready_when_the_clock_goes_back(clock, queue):
    queue.put("b", delay_ms=10)
    clock.advance(10)
    assert queue.counts() == {"ready": 1}
    clock.step_wall(-HOUR)
    clock.restart()
    assert queue.counts() == {"ready": 1}
    assert queue.stats()["oldest_ready_ms"] == 0


@wall_steps
def test_lease_keeps_its_length_through_a_step_of_the_wall_clock(clock, queue, step):
    message_id = queue.put("b")
    queue.take(lease_ms=10_000)
    clock.advance(4000)
    clock.step_wall(step)
    assert queue.message(message_id)["deadline_at_ms"] == clock.wall_ms + 6000
    assert_changes_after(6000, queue, {"leased": 1}, {"ready": 1})


@wall_steps
@pytest.mark.parametrize("checkpoint", [False, True], ids=["replayed", "checkpointed"])
def test_open_lease_gets_its_full_length_again_after_a_reboot(clock, queue, step, checkpoint):
    queue.put("b")
    queue.take(lease_ms=10_000)
    clock.advance(9000)
    if checkpoint:
        clock.checkpoint()
    clock.step_wall(step)
    clock.restart()
    assert_changes_after(10_000, queue, {"leased": 1}, {"ready": 1})


def test_extended_lease_runs_from_the_extension_and_keeps_that_length(clock, queue):
    queue.put("b")
    lease = queue.take(lease_ms=1000)["lease"]
    clock.advance(999)
    clock.call("extend", lease=lease, lease_ms=5000)
    clock.advance(4999)
    clock.restart()
    assert_changes_after(5000, queue, {"leased": 1}, {"ready": 1})


def test_repeated_extend_does_not_extend_again(clock, queue):
    queue.put("b")
    args = {"lease": queue.take()["lease"], "lease_ms": 1000, "once": ["client", 1, 1]}
    clock.call("extend", **args)
    clock.advance(600)
    clock.call("extend", **args)
    assert_changes_after(400, queue, {"leased": 1}, {"ready": 1})


def test_lease_that_ran_out_stays_lost_after_a_restart(clock, queue):
    queue.fill("ab")
    taken = queue.take(max=2, lease_ms=1000)
    clock.advance(1000)
    assert queue.counts() == {"ready": 2}
    clock.restart()
    with refused("lease_lost"):
        queue.settle("ack", taken)
    assert bodies(queue.take(max=2)) == ["a"]


def test_backoff_doubles_up_to_its_cap_less_a_quarter_of_jitter(clock, queue):
    queue.set(backoff_ms=1000, backoff_max_ms=10_000, max_attempts=0)
    message_id = queue.put("b")
    waits = []
    for full in [1000, 2000, 4000, 8000, *[10_000] * 80]:
        queue.settle("nack", queue.take())
        waits.append(queue.message(message_id)["due_at_ms"] - clock.wall_ms)
        assert full * 0.75 <= waits[-1] <= full
        clock.advance(waits[-1])
    assert len(set(waits[4:])) > 10


def test_dedup_window_runs_from_the_put(clock, queue):
    first = queue.put("b", key="k", dedup_ms=1000)
    clock.advance(600)
    queue.pop()
    clock.advance(399)
    assert queue.keyed("k", dedup_ms=HOUR)["ids"] == [first]
    clock.advance(1)
    assert "duplicate" not in queue.keyed("k")


def test_waiting_message_holds_its_key_past_the_dedup_window(clock, queue):
    queue.put("b", key="k", dedup_ms=1000)
    clock.advance(HOUR)
    assert queue.keyed("k")["duplicate"]


def test_expired_message_is_dropped_counted_and_frees_its_key_and_group(queue):
    queue.put("a", ttl_ms=1000, key="k", dedup_ms=HOUR, group="g")
    queue.put("b", group="g")
    assert_changes_after(1000, queue, {"ready": 2, "blocked": 1}, {"ready": 1})
    assert queue.stats()["expired_total"] == 1
    assert "duplicate" not in queue.keyed("k")


def test_ttl_is_fixed_at_the_put_which_may_name_its_own(clock, queue):
    queue.put("before")
    queue.set(ttl_ms=1000)
    queue.put("inherits")
    queue.put("longer", ttl_ms=2000)
    queue.put("never", ttl_ms=0)
    queue.set(ttl_ms=1)
    clock.advance(999)
    assert queue.counts() == {"ready": 4}
    clock.advance(1)
    assert queue.bodies() == ["before", "longer", "never"]
    clock.advance(HOUR)
    assert queue.bodies() == ["before", "never"]


def test_ttl_runs_from_first_being_ready(clock, queue):
    queue.put("b", delay_ms=5000, ttl_ms=1000)
    clock.advance(5000)
    assert_changes_after(1000, queue, {"ready": 1}, {})


def test_ttl_keeps_running_through_a_reschedule(clock, queue):
    queue.reschedule(id=queue.put("b", ttl_ms=1000), delay_ms=600)
    clock.advance(600)
    assert_changes_after(400, queue, {"ready": 1}, {})


def test_ttl_spares_a_delivered_message_and_starts_again_on_redrive(clock, queue):
    queue.put("b", ttl_ms=1000)
    queue.take(lease_ms=2000)
    clock.advance(HOUR)
    assert queue.settle("nack", queue.take(), dead=True) == 1
    clock.advance(HOUR)
    queue.redrive(all=True)
    assert_changes_after(1000, queue, {"ready": 1}, {})


def test_rate_allows_a_burst_of_one_second_and_then_a_steady_flow(clock, queue):
    queue.set(rate_per_s=10)
    queue.fill(["m"] * 100)
    clock.advance(HOUR)
    assert [len(ids(queue.take(max=6))), len(ids(queue.pop(max=6))), len(ids(queue.take()))] == [6, 4, 0]
    clock.advance(300)
    assert len(ids(queue.pop(max=100))) == 3
    clock.step_wall(HOUR)
    assert ids(queue.pop()) == []


def test_oldest_ready_ms_is_how_long_a_message_has_been_ready(clock, queue):
    queue.put("b", delay_ms=5000)
    clock.advance(5000)
    assert queue.stats()["oldest_ready_ms"] == 0
    clock.advance(700)
    queue.put("newer", priority=9)
    assert queue.stats()["oldest_ready_ms"] == clock.call("stats")["oldest_ready_ms"] == 700


def test_only_an_unconfigured_queue_without_messages_or_keys_is_forgotten(clock):
    queues = {name: Queue(clock, name) for name in ("idle", "configured", "keyed", "dead")}
    queues["idle"].put("b")
    queues["keyed"].put("b", key="k", dedup_ms=3 * HOUR)
    queues["configured"].configure()
    queues["dead"].bury("b")
    clock.advance(HOUR)
    queues["idle"].pop()
    queues["keyed"].pop()

    def after(minutes):
        for _ in range(minutes):
            clock.advance(MINUTE)
        return [name for name, queue in queues.items() if queue.exists()]

    assert after(59) == list(queues)
    assert after(10) == ["configured", "keyed", "dead"]
    assert after(130) == ["configured", "dead"]
    clock.restart()
    assert after(0) == ["configured", "dead"]


def test_once_client_is_forgotten_after_15_silent_minutes_of_serving(clock, queue):
    first = queue.put("b", once=["client", 1, 1])
    clock.step_wall(24 * HOUR)
    clock.restart()
    for _ in range(2):
        clock.advance(14 * MINUTE)
        assert queue.put("b", once=["client", 1, 1]) == first
    for _ in range(20):
        clock.advance(MINUTE)
    assert queue.put("b", once=["client", 1, 1]) != first
