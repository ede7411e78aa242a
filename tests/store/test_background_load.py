"""Large jobs run in slices between commits. Counted in work, not time: `bench/scale/stalls.py` has that."""

from contextlib import closing
from dataclasses import replace

from tests.support.harness import TINY, Harness

MESSAGES = 2000
MOST_FOR_ONE_PUT = MESSAGES // 5


def fill(harness, body="x", **options):
    """With a priority, so that each has index rows to free."""
    for number in range(MESSAGES):
        harness.send("put", queue="large", body=body, priority=1 + number % 2, **options)
    harness.settle()
    harness.call("ping")  # Slices follow the latest traffic.


def progress_during_each_put(harness, measure, finished):
    """Another client puts, one at a time, until the job is over."""
    steps, loop = [], harness._loop
    while not finished():
        assert len(steps) < 10 * MESSAGES, "the job makes no progress"
        before, tag = measure(), harness.send("put", queue="other", body="")
        while tag not in harness.caller.replies:
            loop.call_soon(loop.stop)
            loop.run_forever()
        assert harness.caller.replies[tag][0] is None
        steps.append(abs(measure() - before))
    return steps


def test_a_put_waits_for_little_of_a_large_purge(harness):
    fill(harness)
    queue = harness.writer.engine.state.queues["large"]
    harness.call("take", queue="large")  # An empty queue would drop its indexes whole.
    purge = harness.send("purge", queue="large", state="all")
    steps = progress_during_each_put(
        harness,
        lambda: sum(table.runs.count for table in queue.detached) + queue.ready.count,
        lambda: purge in harness.caller.replies and not queue.detached,
    )
    assert sum(steps) > MESSAGES // 2 and max(steps) <= MOST_FOR_ONE_PUT


def test_a_put_waits_for_few_of_many_that_fall_due_together(harness):
    fill(harness, at_ms=harness.wall_ms + 1000)
    queue = harness.writer.engine.state.queues["large"]
    harness.wall_ms += 1000
    steps = progress_during_each_put(
        harness, lambda: queue.ready.count, lambda: queue.ready.count == MESSAGES
    )
    assert sum(steps) > MESSAGES // 2 and max(steps) <= MOST_FOR_ONE_PUT


def test_a_put_waits_for_few_bytes_of_a_compaction(harness, monkeypatch):
    fill(harness, body="x" * 200)
    harness.call("pop", queue="large", max=MESSAGES // 2)
    written, commit = [0], harness.disk.commit

    async def counting(file, offset, pieces, length):
        written[0] += length
        await commit(file, offset, pieces, length)

    monkeypatch.setattr(harness.disk, "commit", counting)
    compact = harness.send("compact")
    steps = progress_during_each_put(harness, lambda: written[0], lambda: compact in harness.caller.replies)
    harness.result(compact)
    assert sum(steps) > 200 * MESSAGES // 2 and max(steps) <= 8 * TINY.slice_bytes


def test_background_work_does_not_enlarge_its_own_slices():
    with closing(Harness(tuning=replace(TINY, parcel_bytes=64 << 10))) as harness:
        for _ in range(60):
            harness.call("put", queue="large", bodies=[""] * 1000, at_ms=harness.wall_ms + 1000)
        harness.call("ping")
        ready = harness.writer.engine.state.queues["large"].ready
        harness.wall_ms += 1000
        steps = progress_during_each_put(harness, lambda: ready.count, lambda: ready.count == 60_000)
    assert max(steps) <= 3 * TINY.slice_rows * 1000
