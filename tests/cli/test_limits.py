"""Every command works on a daemon whose limits are far below the defaults."""

import json

import pytest

from qd.settings.config import KIB
from qd.testing import Daemon
from qd_client import Client
from tests.support.command import Qd

FRAME = 64 * KIB
SMALL_FRAMES = (
    "--max-body=16KiB",
    "--max-headers=1KiB",
    "--max-frame=64KiB",
    "--max-key=64",
    "--max-waiting=1",
)


@pytest.fixture(scope="module", params=[1, 10, 500])
def most(request):
    return request.param


@pytest.fixture(scope="module")
def daemon(tmp_path_factory, most):
    with Daemon(tmp_path_factory.mktemp("data"), f"--max-messages={most}", *SMALL_FRAMES) as daemon:
        yield daemon


@pytest.fixture
def bodies(most):
    return [str(number) for number in range(2 * most + 3)]


def test_more_messages_than_one_request_holds_are_loaded_read_and_removed(qd, new_queue, bodies):
    queue, copy = new_queue(), new_queue()
    qd("put", queue, "--lines", "--group=g", input="\n".join(bodies))
    assert qd("cat", queue).stdout.split() == bodies
    for command in ["peek", queue, "1.."], ["find", queue], ["find", queue, "--group=g"]:
        assert [message["body"] for message in qd.json(*command)] == bodies
    qd("import", copy, input=qd("export", queue).stdout)
    assert qd("rm", copy, "1..", "--force").stdout.split() == bodies


def test_lines_that_outgrow_a_frame_together_are_loaded_and_exported(qd, most):
    queue = "long name " * 25
    lines = [{"body": "x" * 16 * KIB, "headers": {"h": "y" * 1000}}] * 9
    lines += [{"body": "", "key": str(number)} for number in range(most)]
    qd("import", queue, input="\n".join(map(json.dumps, lines)))
    exported = map(json.loads, qd("export", queue).stdout.splitlines())
    assert [{name: it[name] for name in line} for it, line in zip(exported, lines, strict=True)] == lines


@pytest.mark.parametrize("size", [16 * KIB + 1, 2 * FRAME])
def test_a_line_over_the_limit_is_named(qd, queue, most, bodies, size):
    error = qd("put", queue, "--lines", input="\n".join([*bodies, "x" * size]), code=1).stderr
    assert error.startswith(f"qd: line {len(bodies) + 1}: ")
    found_late = most == 1 and size < FRAME  # With a byte-order mark, a line of that size would fit.
    assert queue.call("stats")["ready"] == (len(bodies) if found_late else 0)
    assert ("go on from line" if found_late else "Nothing was stored") in error


@pytest.mark.parametrize("command", ["take", "pop"])
def test_max_is_only_an_upper_bound(qd, queue, command):
    queue.fill("x")
    assert len(qd.json(command, queue, "--max", 20_000)) == 1


def test_redrive_of_many_ids_keeps_the_order_of_death(qd, queue, bodies, most):
    ids = qd("put", queue, "--lines", input="\n".join(bodies)).stdout.split()
    batches = [*iter(lambda: queue.call("take", max=most), {"messages": []})][::-1]
    for batch in batches:
        queue.wire.call("nack", lease=batch["lease"], all=True, dead=True)
    by_death = [message["body"] for batch in batches for message in batch["messages"]]
    assert [
        json.loads(line)["body"] for line in qd("export", queue, "-s", "dead").stdout.splitlines()
    ] == by_death
    assert qd.json("redrive", queue, *ids) == [{"count": len(ids)}]
    assert qd("cat", queue).stdout.split() == by_death


def test_queues_are_listed_in_replies_within_the_limits(qd, daemon, most, monkeypatch):
    names = [f"listed {number:0240}" for number in range(200)]
    with Client(daemon.url) as client:
        for name in names:
            client.put(name, "x")
    call, replies = Client.call, []
    monkeypatch.setattr(Client, "call", lambda *a, **k: replies.append(call(*a, **k)) or replies[-1])
    assert [queue["name"] for queue in qd.json("ls", "listed")] == names
    assert max(len(reply["queues"]) for reply in replies) <= most
    assert max(len(json.dumps(reply)) for reply in replies) <= FRAME
    assert qd("top", "listed", "--interval=100ms").stdout.count("listed") == len(names)


def test_a_backup_larger_than_a_frame_is_whole(qd, queue, tmp_path):
    for _ in range(10):
        queue.fill("x" * 16 * KIB)
    qd("backup", tmp_path / "backup")
    qd("restore", tmp_path / "backup", "--data", tmp_path / "restored")
    assert len(Qd(None)("cat", queue, "--data", tmp_path / "restored").stdout.split()) == 10


@pytest.fixture
def subscribers(new_queue, most):
    """Of the topic that is named as the first of them."""
    queues = [new_queue() for _ in range(min(most, 5))]
    for queue in queues:
        queue.call("subscribe", topic=queues[0])
    return queues


def test_lines_are_published_though_their_copies_outgrow_the_limits(qd, subscribers, bodies):
    bodies = [*bodies, *["x" * 8 * KIB] * 4]
    [result] = qd.json("publish", subscribers[0], "--lines", input="\n".join(bodies))
    for queue in subscribers:
        found = [(it["id"], it["body"]) for it in qd.json("cat", queue)]
        assert found == list(zip(result["queues"][queue], bodies, strict=True))


def test_a_line_whose_copies_outgrow_a_frame_is_named_before_any_is_published(qd, subscribers):
    too_long = "x" * (FRAME // len(subscribers) + 1)
    error = qd("publish", subscribers[0], "--lines", input=f"a\nb\nc\n{too_long}\ne", code=1).stderr
    assert error.startswith("qd: line 4: ")
    assert subscribers[0].call("stats")["ready"] == 0


def test_schedules_and_subscriptions_are_listed_in_replies_within_the_limits(qd, queue):
    names = [f"{queue} {number:02}" for number in range(12)]
    for name in names:
        queue.call("schedule", name=name, cron="@yearly", body="x" * 16 * KIB)
        queue.call("subscribe", topic=name)
    assert [it["name"] for it in qd.json("schedule", "ls", queue)] == names
    assert [it["topic"] for it in qd.json("subscriptions", queue)] == names
