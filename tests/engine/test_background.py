"""Work that the daemon does by itself ends, and leaves clients what they expect."""

import cProfile

import pytest

from qd.settings.config import Tuning
from tests.support.wire import Refused

MINUTE_MS = 60_000


def test_compaction_ends_though_tiny_leased_messages_take_less_than_their_records(harness):
    for _ in range(1500):
        harness.call("put", queue="q", body=b"")
        harness.call("take", queue="q")
    harness.restart()
    harness.call("compact")
    commits = harness.writer.totals.commits
    harness.advance(1)
    assert harness.writer.totals.commits == commits
    assert harness.call("stats", queue="q")["leased"] == 1500


def test_done_messages_go_on_lapsing_after_the_clock_has_gone_back(harness):
    harness.call("put", queue="q", body="stays", keep_ms=1000 * MINUTE_MS)
    for step_ms in 0, -60 * MINUTE_MS:
        harness.step_wall(step_ms)
        harness.call("put", queue="q", body="lapses", keep_ms=20)
        harness.call("pop", queue="q", max=2)
        harness.call("put", queue="q", body="another timer", delay_ms=10, ttl_ms=1)
        for ms in 10, 10:
            harness.advance(ms)
        assert harness.call("stats", queue="q")["done"] == 1


def test_a_clients_silence_counts_from_its_request_however_long_the_daemon_was_idle(harness):
    harness.call("put", queue="q", body="makes the queue")
    harness._monotonic_ms += 14 * MINUTE_MS  # Passes with the writer asleep.
    first = harness.call("put", queue="q", body="once", once=["client", 1, 1])
    harness.advance(2 * MINUTE_MS)
    assert harness.call("put", queue="q", body="once", once=["client", 1, 1]) == first


def test_single_requests_in_one_commit_answer_as_they_would_one_by_one(harness):
    harness.call("put", queue="q", bodies=["a", "bb", "ccc"])
    leases = [harness.call("take", queue="q")["lease"]]
    commits = harness.writer.totals.commits
    tags = [
        harness.send("put", queue="q", body="d"),
        harness.send("take", queue="q"),
        harness.send("ack", lease=leases[0], all=True),
        harness.send("take", queue="q", max=1),
        harness.send("take", queue="q", max=True),
        harness.send("take", queue="q", max=1),
        harness.send("ack", lease=leases[0], all=True),
    ]
    assert harness.result(tags[0]) == {"ids": [4]}
    assert harness.result(tags[2]) == {"count": 1}
    taken = [harness.result(tags[index]) for index in (1, 3, 5)]
    assert [(it["lease"], it["messages"][0]["body"]) for it in taken] == [(2, "bb"), (3, "ccc"), (4, "d")]
    for index, code in (4, "bad_request"), (6, "lease_lost"):
        with pytest.raises(Refused) as refused:
            harness.result(tags[index])
        assert refused.value.code == code
    assert harness.writer.totals.commits == commits + 1
    harness.restart()
    assert [it["id"] for it in harness.call("peek", queue="q", state="leased", max=9)["messages"]] == [
        2,
        3,
        4,
    ]


def test_a_million_blocked_messages_add_no_work_to_a_take(harness):
    harness.tuning = Tuning()  # In the tiny pages of other tests, a million messages take minutes.
    harness.restart()

    def calls_in_a_take():
        harness.call("put", queue="q", body="free")
        with cProfile.Profile() as profile:
            taken = harness.call("take", queue="q", max=10)
        assert [message["body"] for message in taken["messages"]] == ["free"]
        return sum(entry.callcount for entry in profile.getstats())

    harness.call("put", queue="q", bodies=["first", "blocked"], group="g")
    harness.call("take", queue="q")
    with_one = calls_in_a_take()
    for _ in range(1000):
        harness.call("put", queue="q", bodies=[b""] * 1000, group="g")
    harness.call("compact")  # So that no checkpoint is under way.
    assert harness.call("stats", queue="q")["blocked"] == 1_000_001
    assert calls_in_a_take() < with_one + 200
