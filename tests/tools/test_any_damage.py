"""Whatever the history and the damage, a repair gives a working log, and its account leaves nothing out."""

import asyncio
import random
from collections import Counter
from contextlib import closing, suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from qd.cli.findings import findings, sentences
from qd.engine.tables import spans
from qd.records.position import FIRST_OFFSET, ORIGIN
from qd.store.files import FileStore
from qd.tools.directory import Directory
from qd.tools.rewrite import rewrite
from qd.tools.salvage import Salvage
from tests.support.harness import TINY
from tests.support.memory_disk import MemoryDisk
from tests.support.wire import Refused
from tests.tools.rig import QUIET, Log, messages, no_progress, standing, with_leases_released

DAY_MS = 86_400_000
DAMAGES_OF_A_HISTORY = 8


def live_a_while(log, rng):
    leases, ids, tenants = [], [1], rng.choice([[None], [None, "t", "u", "v"]])
    share_of_standing = rng.choice([0, 0.3])
    for step in range(rng.choice([40, 100, 200])):
        queue, roll = rng.choice("aab"), rng.random()
        with suppress(Refused):
            if rng.random() < share_of_standing:
                schedule_or_publish(log, rng, queue, f"{step}")
            if roll < 0.35:
                delayed = {"delay_ms": rng.choice([20, DAY_MS])}
                options = rng.choice([{}, {}, {}, delayed, {"priority": 3}, {"group": "g"}])
                bodies = [f"{step}.{n}".ljust(rng.choice([8, 90, 400])) for n in range(rng.randint(1, 5))]
                ids += log.put(*bodies, queue=queue, tenant=rng.choice(tenants), **options)
            elif roll < 0.4:
                keyed = {"key": f"k{step % 5}", "dedup_ms": rng.choice([0, 50, DAY_MS])}
                log.call("put", queue=queue, body=f"{step}", **rng.choice([{}, keyed]))
            elif roll < 0.45:
                edit(log, rng, queue, rng.choice(ids[-30:]))
            elif roll < 0.62:
                leases.append(log.call("take", queue=queue, max=rng.choice([1, 1, 4, 9])))
            elif roll < 0.88 and leases:
                if settle(log, rng, taken := leases.pop(rng.randrange(len(leases)))):
                    leases.append(taken)
            elif roll < 0.91:
                log.call("pop", queue=queue, max=3)
            elif roll < 0.93:
                log.call("redrive", queue=queue, all=True)
            elif roll < 0.938:
                log.call("purge", queue=queue, state=rng.choice(["ready", "dead", "delayed"]))
            elif roll < 0.945:
                log.call("insert", queue=queue, offset=2, body=f"{step}")
            elif roll < 0.955:
                log.call("compact")
            elif roll < 0.96:
                log.restart()
            else:
                log.advance(rng.choice([30, 30, 20_000]))


def edit(log, rng, queue, id_):
    cancel = "cancel", {"queue": queue, "id": id_, "force": True}
    op, args = rng.choice(
        [
            cancel,
            ("atomic", {"ops": [cancel, ("put", {"queue": "b", "body": "instead"})], "once": ["c", id_, 1]}),
            ("reschedule", {"queue": queue, "id": id_, "delay_ms": rng.choice([0, DAY_MS])}),
            ("remove", {"queue": queue, "offset": 1, "max": 2}),
            ("redrive", {"queue": queue, "ids": [id_]}),
            ("configure", {"queue": queue, "settings": {"max_attempts": rng.choice([1, 25])}}),
            ("configure", {"queue": queue, "tenant": "t", "settings": {"weight": 2, "concurrency": 3}}),
            ("delete", {"queue": "b"}),
        ]
    )
    log.call(op, **args)


def schedule_or_publish(log, rng, queue, body):
    named, topic = {"queue": queue, "name": rng.choice("stuvwxyz")}, {"topic": rng.choice("stuvwx#")}
    op, args = rng.choice(
        [("schedule", named | {"body": body.ljust(200), "every_ms": rng.choice([15_000, 9 * DAY_MS])})] * 4
        + [("subscribe", topic | {"queue": queue})] * 3
        + [("publish", topic | {"body": body}), ("unsubscribe", topic | {"queue": queue})]
        + [
            ("unschedule", named),
            ("trigger", named),
            ("pause_schedule", named | {"paused": rng.random() < 0.5}),
        ]
    )
    log.call(op, **args)


def settle(log, rng, taken):
    """Return whether the lease still holds any message."""
    held = taken["messages"]
    if not held:
        return False
    which = rng.choice([{"all": True}, {"ids": [held.pop()["id"]]}])
    op, more = rng.choice(
        [("ack", {})] * 4 + [("release", {}), ("nack", {"dead": True}), ("nack", {"delay_ms": 0})]
    )
    log.call(op, lease=taken["lease"], **which, **more)
    return "ids" in which and bool(held)


def damage(files, rng, checkpoint):
    used = {name: len(data.rstrip(b"\0")) for name, data in files.items() if name.endswith(".log")}
    if not (written := [name for name in used if used[name] > FIRST_OFFSET]):
        return None
    name = rng.choice(written)
    at = rng.randrange(FIRST_OFFSET, used[name])
    kind = rng.choice(
        ["flip", "flip", "zero", "zero", "lose", "cut", "manifests", "checkpoint", "checkpoint"]
    )
    if kind == "flip":
        files[name][at] ^= 1 << rng.randrange(8)
    elif kind == "zero":
        length = min(rng.choice([30, 512, 4096]), len(files[name]) - at)
        files[name][at : at + length] = bytes(length)
    elif kind == "lose":
        del files[name]
    elif kind == "cut":
        del files[name][at:]
    elif kind == "manifests":
        files.pop("manifest-a", None), files.pop("manifest-b", None)
    elif checkpoint.parts:
        position, length = rng.choice(checkpoint.parts)
        at = (position & 0xFFFFFFFF) + rng.randrange(-length, length)
        if len(data := files.get(f"{position >> 32:010}.log", b"")) > at:
            data[at] ^= 4
    return kind


def repaired(disk):
    async def run():
        store = FileStore(new, QUIET)
        head = await store.open()
        await store.acquire(ORIGIN)
        await rewrite(salvage, store, head.log_id, no_progress)
        await store.close()

    new, salvage = MemoryDisk(), Salvage(Directory(disk, no_progress), no_progress)
    asyncio.run(run())
    return new, findings(salvage), salvage.state.next_id


def without_new(seen, first_new_id):
    """A time whose firing was lost fires again."""
    return {
        queue: {state: [it for it in listed if it["id"] < first_new_id] for state, listed in states.items()}
        for queue, states in seen.items()
    }


def by_id(seen):
    found = [((queue, it["id"]), it) for queue in seen for state in seen[queue].values() for it in state]
    assert len(dict(found)) == len(found), "a message is there twice"
    return dict(found)


def names(ranges, id_):
    return any(first <= id_ and (last is None or id_ <= last) for first, last in ranges)


def check(truth, kept, report):
    if not any(sentences(report | {"end_unknown": False})):
        assert kept == truth
    check_nothing_is_early(truth, kept, report)
    truth, kept = by_id(truth), by_id(kept)
    for (queue, id_), message in truth.items():
        if (queue, id_) not in kept:
            assert names(report["lost_messages"].get(queue, []) + report["lost_ids"], id_), (queue, id_)
        elif names(report["lost_bodies"].get(queue, []), id_):
            assert kept[queue, id_]["damaged"]
        else:
            assert kept[queue, id_]["body"] == message["body"]
    for queue, id_ in kept.keys() - truth.keys():
        assert names(report["in_doubt"].get(queue, []), id_), (queue, id_)


def check_standing(truth, kept, report):
    if not any(sentences(report | {"end_unknown": False})):
        assert kept == truth
    kept = {(it["queue"], it["name"]): it for it in kept["schedules"]}
    for (queue, name), it in kept.items():
        assert ("damaged" in it) == (name in report["lost_schedule_bodies"].get(queue, ()))
        assert it["paused"] or name not in report["paused_schedules"].get(queue, ())
    assert report["lost_records"] or kept.keys() == {(it["queue"], it["name"]) for it in truth["schedules"]}


def check_nothing_is_early(truth, kept, report):
    """A message that can still be delivered has its options, and its time unless the report doubts that."""
    true = by_id(truth)
    for queue, states in kept.items():
        waiting = {it["id"] for state in ("delayed", "dead") for it in truth.get(queue, {}).get(state, ())}
        for message in states["ready"] + states["delayed"]:
            assert not names(report["lost_options"].get(queue, []), message["id"])
            if was := true.get((queue, message["id"])):
                assert all(message.get(it) == was.get(it) for it in ("group", "key", "priority", "tenant"))
        for message in states["ready"]:
            assert message["id"] not in waiting or names(report["in_doubt"].get(queue, []), message["id"])


def drain(log):
    log.advance(2 * DAY_MS)
    counts = log.call("stats")
    assert all(counts[name] == len(listed) for name, listed in standing(log.call).items())
    for row in log.call("queues")["queues"]:
        queue, waiting = row["name"], log.call("peek", queue=row["name"], max=10_000)["messages"]
        for message in waiting[::5]:
            assert log.call("get", queue=queue, id=message["id"])["message"]["body"] == message["body"]
        counted = Counter({it["name"]: it["ready"] for it in log.call("tenants", queue=queue)["tenants"]})
        assert counted == Counter(it["tenant"] for it in waiting if "tenant" in it)
        done = []
        while (taken := log.call("take", queue=queue, max=1000))["messages"]:
            assert sum("group" in it for it in taken["messages"]) <= 1
            done += [it["id"] for it in taken["messages"]]
            log.call("ack", lease=taken["lease"], all=True)
        assert sorted(done) == sorted(it["id"] for it in waiting)
        log.call("purge", queue=queue, state="all")
        assert all(it["settings"] for it in log.call("tenants", queue=queue)["tenants"])


# In 305, a purge meets a message whose state is lost, and the checkpoint cannot set that right.
@pytest.mark.parametrize("seed", [*range(16), 305])
def test_a_repair_accounts_for_every_difference(seed):
    rng = random.Random(seed)
    with closing(Log(tuning=rng.choice([TINY, QUIET]))) as log:
        live_a_while(log, rng)
        log.stop()
        files, checkpoint = (
            {name: bytes(it) for name, it in log.disk.files.items()},
            log.writer.maintenance.checkpoint,
        )
        log.start()
        truth, wall_ms = with_leases_released(log), log.wall_ms
        true_standing = standing(log.call)
    for attempt in range(DAMAGES_OF_A_HISTORY):
        disk = MemoryDisk()
        disk.files = {name: bytearray(data) for name, data in files.items()}
        kinds = {damage(disk.files, rng, checkpoint) for _ in range(attempt and rng.choice([1, 1, 2]))}
        new, report, first_new_id = repaired(disk)
        assert not Salvage(Directory(new, no_progress), no_progress).flaws
        with closing(Log(new, QUIET)) as log:
            log.step_wall(wall_ms - log.wall_ms)
            # Only a manifest knows how far the log went.
            assert report["end_unknown"] == ("manifests" in kinds)
            if not ("manifests" in kinds and kinds & {"cut", "zero", "lose", "flip"}):
                check(truth, without_new(messages(log.call), first_new_id), report)
                check_standing(true_standing, standing(log.call), report)
            drain(log)


SPANS = st.lists(st.tuples(st.integers(0, 40), st.integers(0, 8)), max_size=6)


@given(SPANS, SPANS)
@settings(derandomize=True, deadline=None)
def test_spans_behave_as_sets(some, others):
    def ids(found):
        return [id_ for first, n in found for id_ in range(first, first + n)]

    assert ids(spans.merged(some)) == sorted(set(ids(some)))
    assert ids(spans.without(some, others)) == sorted(set(ids(some)) - set(ids(others)))
    assert ids(spans.within(some, others)) == sorted(set(ids(some)) & set(ids(others)))
