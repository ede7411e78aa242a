import random
from collections import Counter, defaultdict

import pytest

from qd.settings.access import Right
from qd.writer import activity
from qd.writer.activity import STEP_MS

COUNTS = ("put", "done", "failed", "dead")
MINE = {Right.MONITOR: ["mine.*"]}


def column(report, name):
    return [point[name] for point in report["points"]]


@pytest.mark.parametrize("seed", range(3))
def test_points_agree_with_what_was_done_and_with_the_stats_at_each_step(qd, monkeypatch, seed):
    monkeypatch.setattr(activity, "_WORK_IN_SLICE", 30)
    monkeypatch.setattr(activity, "_STEPS", 20)
    rng, names, mine = random.Random(seed), ["mine.a", "mine.b", "other"], qd.caller_with(MINE)
    started_at, facts = qd.wall_ms, defaultdict(Counter)

    def note_levels(step, ms_to_end):
        for row in qd.call("queues")["queues"]:
            facts[step, row["name"]]["ready"] = row["ready"]
            facts[step, row["name"]]["age"] = row["ready"] and row["oldest_ready_ms"] + ms_to_end

    def expected(seen, last):
        return [
            {key: sum(facts[step, name][key] for name in seen) for key in (*COUNTS, "ready")}
            | {"oldest_ready_ms": max(facts[step, name]["age"] for name in seen)}
            | {"at_ms": started_at + step * STEP_MS}
            for step in range(max(0, last - 19), last + 1)
        ]

    for step in range(70):
        qd.advance(3000)
        for _ in range(0 if step % 30 > 17 else rng.choice([0, 0, 2, 6])):
            name, action = rng.choice(names), rng.choice(["put", "put", "put", "pop", "die", "die", "delete"])
            if action == "put":
                facts[step, name]["put"] += len(qd.call("put", queue=name, bodies=["x"] * 2)["ids"])
            elif action == "pop":
                facts[step, name]["done"] += len(qd.call("pop", queue=name)["messages"])
            elif action == "delete":
                qd.call("delete", queue=name)
            elif qd.call("stats", queue=name)["ready"]:
                qd.fail(name, dead=True)
                facts[step, name].update(("failed", "dead"))
        note_levels(step, 0)
        if rng.random() < 0.2:
            assert qd.call("activity")["points"] == expected(names, step)
            assert qd.call("activity", queue="other")["points"] == expected(["other"], step)
        if rng.random() < 0.2:
            assert qd.call_as(mine, "activity")["points"] == expected(names[:2], step)
        note_levels(step, STEP_MS - 3000)
        qd.advance(STEP_MS - 3000)
    assert qd.call_as(mine, "activity")["points"][:-1] == expected(names[:2], 70)[:-1]


def test_a_restart_shows_the_backlog_but_not_the_stored_totals_as_traffic(qd):
    qd.call("put", queue="q", bodies=["x"] * 5)
    qd.call("take", queue="q", lease_ms=1000)
    qd.restart()
    qd.advance(STEP_MS)
    report = qd.call("activity")
    assert [column(report, it) for it in ("put", "ready")] == [[0, 0], [5, 5]]
    assert sum(column(report, "failed")) == 1


@pytest.mark.parametrize("jump_ms", [-86_400_000, 86_400_000])
def test_steps_move_with_a_wall_clock_that_is_set(qd, jump_ms):
    qd.call("put", queue="q", body="x")
    qd.advance(STEP_MS + 1)
    before = qd.call("activity")
    qd.step_wall(jump_ms)
    after = qd.call("activity")
    assert (column(after, "put"), after["now_ms"]) == ([1, 0], qd.wall_ms)
    assert column(after, "at_ms") == [at + jump_ms for at in column(before, "at_ms")]


def test_a_frozen_daemon_shows_empty_steps_and_never_more_than_an_hour(qd):
    qd.call("put", queue="q", body="x")
    qd.advance(3 * STEP_MS)
    qd.call("put", queue="q", bodies=["x"] * 2)
    assert column(qd.call("activity"), "put") == [1, 0, 0, 2]
    qd.advance(86_400_000)
    report = qd.call("activity")
    assert (column(report, "ready"), "since_ms" in report) == ([3] * (3_600_000 // STEP_MS), False)


def test_nothing_is_sampled_while_nothing_changes(qd, monkeypatch):
    qd.call("put", queue="q", body="x")
    qd.advance(STEP_MS)
    monkeypatch.setattr(qd.writer.activity, "_close_step", lambda: pytest.fail("it woke"))
    for _ in range(3):
        qd.call("activity")
        qd.advance(STEP_MS)
    assert column(qd.call("activity"), "oldest_ready_ms") == [n * STEP_MS for n in (1, 2, 3, 4, 4)]


def test_beyond_its_memory_the_troubled_and_the_busy_stay_and_the_whole_is_complete(qd, monkeypatch):
    monkeypatch.setattr(activity, "MOST_ROWS", 60)
    quiet, steps = [f"mine.{number}" for number in range(20)], 12
    for step in range(steps):
        qd.put_in_each(["troubled", *quiet, *quiet, f"passing.{step}"])
        qd.call("delete", queue=f"passing.{step}")
        qd.call("put", queue="busy", bodies=["x"] * 100)
        qd.fail("troubled", dead=True)
        qd.advance(STEP_MS)
        traces = qd.writer.activity._traces
        assert sum(trace.row_count for trace in traces.values()) <= 60 + 2 * (len(quiet) + 2)
    assert "passing.0" not in traces
    for name, puts in {"busy": 100, "troubled": 1, None: 142}.items():
        report = qd.call("activity", queue=name)
        assert (column(report, "put"), "since_ms" in report) == ([puts] * steps + [0], False)
    report = qd.call_as(qd.caller_with(MINE), "activity")
    assert report["since_ms"] == report["points"][0]["at_ms"] > qd.wall_ms - steps * STEP_MS
    assert set(column(report, "put")[:-1]) == {2 * len(quiet)}


@pytest.mark.parametrize("others", [0, 30])
def test_a_sum_that_lacks_a_deleted_queue_says_since_when_it_is_complete(qd, monkeypatch, others):
    monkeypatch.setattr(activity, "MOST_ROWS", 64)
    for _ in range(8):
        qd.put_in_each(["mine.gone", "other.busy", *(f"deep.{number}" for number in range(4))])
        qd.advance(STEP_MS)
    qd.call("delete", queue="mine.gone")
    qd.put_in_each(["kept", *(passing := [f"passing.{number}" for number in range(others)])])
    for name in passing:
        qd.call("delete", queue=name)
    for _ in range(6):
        qd.put_in_each(["kept", "other.busy", *(f"deep.{number}" for number in range(4))])
        qd.advance(STEP_MS)
    for report in qd.call_as(qd.caller_with(MINE), "activity"), qd.call("activity", queue="mine.gone"):
        assert report["since_ms"] >= qd.wall_ms - 6 * STEP_MS
    whole = qd.call("activity")
    assert (sum(column(whole, "put")), "since_ms" in whole) == (14 * 6 + 1 + others, False)
    if not others:
        assert "since_ms" not in qd.call_as(qd.caller_with({Right.MONITOR: ["unused.*"]}), "activity")


def test_the_daemon_counts_what_it_has_only_just_been_sent(wire):
    for _ in range(5):
        wire.send("put", queue="q", body="x")
    report = wire.call("activity", queue="q")
    assert (sum(column(report, "put")), report["points"][-1]["ready"]) == (5, 5)
