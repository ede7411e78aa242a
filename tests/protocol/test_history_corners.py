"""Corners of history and debounce that the model and the crash simulator found."""

import dataclasses
from contextlib import closing

import pytest

from tests.support.harness import TINY, Harness

DAY_MS = 86_400_000


@pytest.fixture
def daemon():
    with closing(Harness(tuning=dataclasses.replace(TINY, batch_weight=2048))) as harness:
        yield harness


def test_the_log_does_not_depend_on_the_order_of_a_puts_overrides():
    def log_after(**overrides):
        with closing(Harness()) as daemon:
            daemon.call("put", queue="q", body="job", **overrides)
            return daemon.disk.files["0000000001.log"]

    assert log_after(max_attempts=1, backoff_ms=2) == log_after(backoff_ms=2, max_attempts=1)


@pytest.mark.parametrize(
    ("settlement", "then", "state"),
    [
        (("ack", {"result": bytes(3000)}), ("purge", {"state": "done"}), "done"),
        (("nack", {"dead": True, "error": "e" * 3000}), ("redrive", {"all": True}), "dead"),
    ],
)
def test_a_wait_sees_an_end_that_fills_its_batch(daemon, settlement, then, state):
    daemon.call("put", queue="q", body="job", key="k", keep_ms=DAY_MS)
    lease = daemon.call("take", queue="q")["lease"]
    waiting = daemon.send("get", queue="q", key="k", wait_ms=DAY_MS)
    daemon.settle()
    daemon.send(settlement[0], lease=lease, all=True, **settlement[1])
    daemon.send(then[0], queue="q", **then[1])
    assert daemon.result(waiting)["state"] == state


def test_a_wait_ends_on_time_while_every_batch_is_full(daemon):
    daemon.call("put", queue="q", body="job", key="k", keep_ms=DAY_MS)
    waiting = daemon.send("get", queue="q", key="k", wait_ms=10)
    daemon.settle()
    puts = [daemon.send("put", queue="busy", body=bytes(100)) for _ in range(200)]
    daemon.advance(10)
    answered = list(daemon.caller.replies)
    assert answered.index(waiting) < answered.index(puts[20])
