"""`export` of a queue that changes between any two of its requests."""

import json
import random
from collections import defaultdict

import pytest

from qd.testing import Daemon
from qd_client import Client

PAGE = 8
HOUR_MS = 3_600_000


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    with Daemon(tmp_path_factory.mktemp("data"), f"--max-messages={PAGE}") as daemon:
        yield daemon


@pytest.fixture
def export(qd, after_each_request):
    """The exported records, with `meanwhile` run after each of the command's requests."""

    def export(queue, meanwhile=lambda: None, *flags):
        with after_each_request(meanwhile):
            return [json.loads(line) for line in qd("export", queue, *flags).stdout.splitlines()]

    return export


def by_group(messages):
    groups = defaultdict(list)
    for message in messages:
        if "group" in message:
            groups[message["group"]].append(message["id"])
    return groups


def drain(queue):
    delivered = []
    while page := queue.call("pop", max=PAGE)["messages"]:
        delivered += page
    return delivered


def bodies(records):
    return [record["body"] for record in records]


@pytest.mark.parametrize("seed", [*range(6), 10, 47, 107])
def test_what_stays_is_exported_once_and_each_group_in_the_order_of_delivery(export, queue, seed):
    rng, groups, leases = random.Random(seed), ["a", "b", "c", None], []
    ids = [queue.fill("x", group=rng.choice(groups))[0] for _ in range(120)]
    for _ in range(10):  # So that the order is not that of the ids.
        queue.kill_first("failed")
    queue.call("redrive", all=True)

    def consume():
        if rng.random() < 0.6:
            if taken := queue.call("take", max=rng.randint(1, 2), lease_ms=HOUR_MS).get("lease"):
                leases.append(taken)
        elif leases:
            op, options = rng.choice([("ack", {}), ("ack", {}), ("release", {}), ("nack", {"delay_ms": 0})])
            queue.wire.call(op, lease=leases.pop(rng.randrange(len(leases))), all=True, **options)

    exported = export(queue, consume)
    for lease in leases:
        queue.wire.call("release", lease=lease, all=True)
    stayed = drain(queue)
    stayed_ids, exported_ids = {it["id"] for it in stayed}, [it["id"] for it in exported]
    assert PAGE < len(stayed) < len(ids)
    assert len(exported_ids) == len(set(exported_ids))
    assert stayed_ids <= set(exported_ids)
    assert by_group(it for it in exported if it["id"] in stayed_ids) == by_group(stayed)


def test_an_export_ends_beside_a_faster_producer(export, queue):
    old = [queue.fill("old")[0] for _ in range(3 * PAGE)]
    exported = export(queue, lambda: [queue.fill(*["new"] * PAGE) for _ in range(2)])
    assert [record["id"] for record in exported][: len(old)] == old


@pytest.mark.parametrize("after_request", range(1, 9))
def test_a_message_that_is_redriven_during_an_export_of_all_states_is_there_once(
    export, queue, after_request
):
    queue.fill("dead", "ready")
    queue.kill_first("failed")
    requests = iter(range(1, 100))
    flags = [f"--state={state}" for state in ("ready", "leased", "delayed", "dead")]
    exported = export(
        queue, lambda: next(requests) == after_request and queue.call("redrive", all=True), *flags
    )
    assert bodies(exported) == ["ready", "dead"]


def test_a_group_keeps_its_order_whatever_the_priorities(export, queue):
    for body, priority in ("first", 0), ("second", 9), ("third", 0), ("fourth", 5):
        queue.fill(body, group="g", priority=priority)
    assert bodies(export(queue)) == bodies(drain(queue)) == ["first", "second", "third", "fourth"]


def test_the_first_of_a_group_stays_first_when_its_retry_has_fallen_due(export, queue):
    queue.fill("first", "second", group="g")
    queue.wire.call("nack", lease=queue.call("take")["lease"], all=True, delay_ms=0)
    assert bodies(export(queue)) == bodies(drain(queue)) == ["first", "second"]


def test_a_quiet_queue_is_exported_by_row_then_by_due_time_then_by_death(export, queue):
    queue.fill("died last", "died first")
    for lease in reversed([queue.call("take")["lease"] for _ in range(2)]):
        queue.wire.call("nack", lease=lease, all=True, dead=True)
    queue.fill("due last", delay_ms=2 * HOUR_MS)
    queue.fill("due first", delay_ms=HOUR_MS)
    for number in range(3 * PAGE):
        queue.fill(str(number), priority=number % 3)
    queue.call("insert", offset=PAGE, body="inserted")
    exported = export(queue, lambda: None, "-s", "ready", "-s", "delayed", "-s", "dead")
    assert bodies(exported) == [*bodies(drain(queue)), "due first", "due last", "died first", "died last"]
    assert [record["row"] for record in exported[:3]] == [1, 2, 3]


def test_messages_that_end_during_an_export_of_ready_and_done_are_there_once(export, queue):
    ids = [queue.fill("x", keep_ms=HOUR_MS)[0] for _ in range(5 * PAGE)]
    for id_ in ids[-PAGE:]:
        queue.call("cancel", id=id_)
    exported = export(queue, lambda: queue.call("pop"), "-s", "ready", "-s", "done")
    assert sorted(record["id"] for record in exported) == ids


def test_a_redriven_member_stays_behind_those_of_another_priority(qd, queue, new_queue):
    queue.fill("redriven", group="g", priority=9)
    queue.kill_first("failed")
    queue.fill("first", "second", group="g")
    queue.call("redrive", all=True)
    qd("import", copy := new_queue(), input=qd("export", queue).stdout)
    assert bodies(drain(copy)) == bodies(drain(queue)) == ["first", "second", "redriven"]


def test_a_group_waits_behind_its_first_that_was_put_off(qd, queue, new_queue):
    [first, _] = queue.fill("first", "second", group="g")
    queue.fill("third", group="g", delay_ms=HOUR_MS)
    queue.fill("last", group="g", delay_ms=3 * HOUR_MS)
    queue.fill("free", group="other")
    queue.call("reschedule", id=first, delay_ms=2 * HOUR_MS)
    qd("import", copy := new_queue(), input=qd("export", queue).stdout)
    assert bodies(drain(copy)) == ["free"]
    delayed = copy.call("peek", state="delayed", max=PAGE)["messages"]
    assert bodies(delayed) == ["first", "second", "third", "last"]
    due = [it["due_at_ms"] for it in delayed]
    assert due[:3] == [queue.call("get", id=first)["message"]["due_at_ms"]] * 3


def test_an_older_daemon_is_exported_with_a_warning_about_groups(qd, queue, monkeypatch):
    def as_an_older_daemon(client, op, **args):
        assert "group_places" not in args
        return {name: value for name, value in call(client, op, **args).items() if name != "nacked_total"}

    queue.fill("first", "second", group="g")
    call = Client.call
    monkeypatch.setattr(Client, "call", as_an_older_daemon)
    result = qd("export", queue)
    assert bodies(map(json.loads, result.stdout.splitlines())) == ["first", "second"]
    assert "goes by id" in result.stderr
