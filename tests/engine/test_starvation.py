"""Requests that fill every batch do not keep background work from its turn."""

import asyncio
import itertools
from contextlib import closing
from dataclasses import replace

import pytest

from qd.engine.commands import control
from qd.writer.writer import Writer
from tests.support.harness import TINY, Caller, Harness

DEAD = 40
# A new segment or a checkpoint would interrupt the requests, and so give the rest a turn.
TUNING = replace(
    TINY, batch_weight=2048, extent_bytes=4 << 20, checkpoint_bytes=1 << 30, checkpoint_record_bytes=1 << 30
)


@pytest.fixture
def daemon(monkeypatch):
    """It is in the midst of a redrive, and fails where it would spin."""
    commits, commit = itertools.count(), Writer._commit

    def counted(writer, **how):
        assert next(commits) < 1000, "the daemon spins"
        return commit(writer, **how)

    monkeypatch.setattr(Writer, "_commit", counted)
    with closing(Harness(tuning=TUNING)) as daemon:
        daemon.call("put", queue="q", messages=[{"body": "old", "key": str(n)} for n in range(DEAD)])
        daemon.call("nack", lease=daemon.call("take", queue="q", max=DEAD)["lease"], all=True, dead=True)
        for queue in "q", "r", "s":
            daemon.call("subscribe", queue=queue, topic="t")
        control.redrive(daemon.writer.engine, "q")  # As a request it would begin after the test's own.
        yield daemon


def test_a_heavy_request_that_waits_for_a_redrive_lets_it_finish(daemon):
    daemon.call("publish", topic="t", body="new", key=str(DEAD - 1), replace=True)
    assert daemon.call("get", queue="q", key=str(DEAD - 1))["message"]["body"] == "new"


def test_a_redrive_finishes_beside_a_pipeline_that_fills_every_batch(daemon, monkeypatch):
    is_tidying, send = [], daemon.caller.send

    def note(replies):
        is_tidying.append(bool(daemon.writer.engine.state.queues_to_tidy))
        send(replies)

    monkeypatch.setattr(daemon.caller, "send", note)
    for _ in range(2 * DEAD):
        daemon.send("put", queue="other", body=bytes(2048))
    daemon.settle()
    assert is_tidying[0] and not is_tidying[-1]


def test_two_clients_that_fill_the_batch_during_each_slow_commit_leave_room_for_the_rest(daemon, monkeypatch):
    writer, append, unfinished = daemon.writer, daemon.writer.store.append, []
    first, second = clients = [Caller(daemon.caller._dispatcher) for _ in range(2)]

    def put(client):
        client.replies.clear()
        client.submit(1, "put", {"queue": "other", "body": bytes(2048)})

    async def slow_append(*frame):
        if len(unfinished) < 3 * DEAD:
            await asyncio.sleep(0)
            for client in [it for it in clients if it.replies] if unfinished else [second]:
                put(client)
            is_held = ping not in daemon.caller.replies
            unfinished.append([bool(writer.engine.state.queues_to_tidy), is_held, not task.done()])
        await append(*frame)

    monkeypatch.setattr(writer.store, "append", slow_append)
    task = writer.spawn(writer.room_in_batch())
    put(first)
    ping = daemon.send("ping")
    daemon.settle()
    assert all(unfinished[0]) and not any(unfinished[-1])
