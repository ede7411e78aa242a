"""The express way serves real jobs, and answers exactly as the table's rows would."""

import random
from contextlib import closing

import pytest

from qd.ops.operation import Operation
from tests.golden.make import HOUR_MS, contents
from tests.support.harness import Harness

ODD = [None, True, False, 0, 1, 1.0, -1, "", "a", b"a", [], [1], [True], {}, {"": ""}, {"a": 1}, "k" * 300]


def request(rng, leases, seq):
    queue = rng.choice("aab")
    lease, id_ = rng.choice(leases[-4:])
    op, args = rng.choice(
        [
            ("put", {"queue": queue, "body": rng.choice([b"x", "é", b"y" * 200])}),
            ("put", {"queue": queue, "body": b"job", "headers": {"trace": str(seq)}}),
            ("put", {"queue": queue, "body": "", "key": rng.choice("klm"), "group": rng.choice("gh")}),
            ("put", {"queue": queue, "body": "", "keep_ms": rng.choice([0, 60]), "max_attempts": 1}),
            ("put", {"queue": queue, "body": "", "tenant": rng.choice("tuv")}),
            ("put", {"queue": queue, "body": "", "tenant": rng.choice("tu"), "group": rng.choice("gh")}),
            ("put", {"queue": queue, "bodies": ["m", "m", "mm"], "flow": rng.choice("fF")}),
            ("take", {"queue": queue, "max": 1}),
            ("take", {"queue": queue, "wait_ms": 500}),
            ("take", {"queue": rng.choice([[queue], ["b", "a"]]), "wait_ms": 50, "lease_ms": 100}),
            ("take", {"queue": queue, "wait_ms": 50, "expire_on_close": True}),
            ("ack", {"lease": lease, "all": True}),
            ("ack", {"lease": lease, "ids": [id_]}),
            ("ack", {"lease": lease, "ids": [id_], "result": rng.choice(["é", b""])}),
        ]
    )
    if rng.random() < 0.03:
        name = rng.choice(
            ["ttl_ms", "dedup_ms", "keep_ms", "keep_ms", "max_messages", "rate_per_s", "concurrency"]
        )
        settings = {name: rng.choice([0, 0, 30])}
        return "configure", {"queue": queue, "settings": settings}
    if rng.random() < 0.04:
        name = rng.choice(["concurrency", "rate_per_s", "paused", "weight"])
        value = rng.random() < 0.3 if name == "paused" else rng.choice([0, 0, 2, 30])
        settings = rng.choice(
            [{"tenant": "t", "settings": {name: value}}, {"settings": {f"tenant_{name}": value}}]
        )
        return "configure", {"queue": queue, **settings}
    if op != "take" and rng.random() < 0.6:
        args["once"] = ["client", max(0, seq - rng.choice([0, 0, 0, 1])), max(0, seq - 3)]
    if rng.random() < 0.15:
        args[rng.choice([*args, "once", "headers", "key", "tenant", "ids", "all"])] = rng.choice(ODD)
    return op, args


@pytest.mark.parametrize("seed", range(12))
def test_replies_and_state_are_those_of_the_table(harness, seed):
    rng, leases, seq = random.Random(seed), [(1, 1)], 0
    with closing(Harness()) as by_table:
        by_table.caller._dispatcher._express.clear()
        for round_ in range(120):
            for _ in range(rng.randint(1, 8)):
                op, args = request(rng, leases, seq := seq + 1)
                if seed % 2 or round_ < 20:
                    args.pop("tenant", None)
                harness.send(op, **args)
                by_table.send(op, **args)
            ms = rng.choice([0, 0, 1, 40])
            for it in harness, by_table:
                it.settle()
                it.advance(ms)
            assert harness.caller.replies == by_table.caller.replies
            taken = [it for _, it in harness.caller.replies.values() if it and "lease" in it]
            leases += [(it["lease"], it["messages"][0]["id"]) for it in taken]
            harness.caller.replies, by_table.caller.replies = {}, {}
        harness.restart()
        by_table.restart()
        assert contents(harness) == contents(by_table)


@pytest.mark.parametrize(
    "labels",
    [{}, {"key": "order-1", "group": "customer"}, {"keep_ms": 9, "max_attempts": 5}, {"tenant": "acme"}],
)
@pytest.mark.parametrize("worker_waits", [True, False])
def test_a_job_as_clients_send_it_is_not_checked_argument_by_argument(
    harness, monkeypatch, labels, worker_waits
):
    def job(seq):
        take = {"queue": ["urgent", "mail"], "wait_ms": 1000, "lease_ms": 5000}
        tag = harness.send("take", **take) if worker_waits else None
        harness.call("put", queue="mail", body="hi", headers={"type": "a"}, once=[b"p", seq, seq], **labels)
        taken = harness.result(tag or harness.send("take", **take))
        (message,) = taken["messages"]
        assert message.items() >= {"body": "hi", "headers": {"type": "a"}, "attempt": 1, **labels}.items()
        result = {"result": "sent"} if "keep_ms" in labels else {}
        return harness.call("ack", lease=taken["lease"], ids=[message["id"]], once=[b"w", seq, seq], **result)

    job(1)
    monkeypatch.delattr(Operation, "check")
    assert job(2) == {"count": 1}


def test_a_message_that_was_handed_over_can_be_read_before_and_after_its_commit(harness):
    harness.call("configure", queue="q")
    harness.send("take", queue="q", wait_ms=1000)
    harness.send("put", queue="q", body="job", headers={"a": "b"})
    assert [record[0] for record in harness.writer.batch.records] == ["hand_over"]
    seen = [harness.call("peek", queue="q", state="leased") for _ in range(2)]
    harness.restart()
    seen += [harness.call("peek", queue="q", state="leased")]
    assert [(it["messages"][0]["body"], it["messages"][0]["headers"]) for it in seen] == [
        ("job", {"a": "b"})
    ] * 3


def test_a_waiter_has_a_timer_though_an_earlier_one_came_and_went_within_a_batch(harness):
    harness.call("abort", tag=harness.send("take", queue="q", wait_ms=50))
    harness.send("take", queue="q", wait_ms=100)
    harness.settle()
    assert harness.writer._timer.at <= 100


def test_a_put_reaches_a_waiter_whose_idle_queue_is_dropped_at_that_moment(harness):
    harness.call("put", queue="q", body="makes it")
    harness.call("pop", queue="q")
    harness.call("put", queue="other", body="makes timers run", delay_ms=HOUR_MS)
    waiting = harness.send("take", queue="q", wait_ms=2 * HOUR_MS)
    harness.settle()
    harness._monotonic_ms += HOUR_MS  # Passes with the writer asleep.
    harness.wall_ms += HOUR_MS
    harness.call("put", queue="q", body="job")
    assert harness.result(waiting)["messages"][0]["body"] == "job"


def test_every_lease_that_was_handed_over_expires_on_close(harness):
    harness.call("configure", queue="q")
    for _ in range(1100):
        harness.send("take", queue="q", wait_ms=1000, expire_on_close=True)
        harness.call("put", queue="q", body="")
    harness.caller._dispatcher.end(harness.caller)
    harness.advance(1)
    assert harness.call("stats", queue="q")["leased"] == 0


def test_a_timer_that_one_request_makes_due_rings_before_the_next_request(harness):
    (stale,) = harness.call("put", queue="q", body="stale", ttl_ms=10, keep_ms=HOUR_MS)["ids"]
    (fresh,) = harness.call("put", queue="q", body="fresh", keep_ms=HOUR_MS)["ids"]
    first, second = (harness.call("take", queue="q")["lease"] for _ in range(2))
    harness.advance(20)
    harness.send("release", lease=first, all=True)
    harness.call("ack", lease=second, all=True)
    newest_first = harness.call("peek", queue="q", state="done", max=2)["messages"]
    assert [(it["id"], it["outcome"]) for it in newest_first] == [(fresh, "acked"), (stale, "expired")]
