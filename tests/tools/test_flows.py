"""Flows through a backup and a repair: no member runs before its inputs, and none waits for ever."""

import random
from contextlib import closing, suppress

import pytest

from qd.cli.findings import sentences
from tests.support.harness import TINY
from tests.support.memory_disk import MemoryDisk
from tests.support.wire import Refused
from tests.tools.rig import QUIET, Log, flows, losses, messages, with_leases_released
from tests.tools.test_any_damage import DAY_MS, by_id, damage, edit, names, repaired, settle

DAMAGES_OF_A_HISTORY = 8


@pytest.fixture
def log():
    with closing(Log(tuning=QUIET)) as log:
        yield log


def after_repair(log):
    log.stop()
    new, report, _ = repaired(log.disk)
    return closing(Log(new, QUIET)), report


def ack_all(log, queue="jobs"):
    """Return the bodies in the order of their delivery."""
    bodies = []
    while (taken := log.call("take", queue=queue))["messages"]:
        bodies.append(taken["messages"][0]["body"])
        log.call("ack", lease=taken["lease"], all=True, result=bodies[-1].upper())
    return bodies


def test_a_sound_log_keeps_its_graph_and_results(log):
    parts = log.put("one", "two", flow="f")
    log.put("sum", flow="f", after=parts)
    log.put("tidy", flow="f", after="flow")
    log.call("ack", lease=log.take(), all=True, result="first")
    before = flows(log.call)
    opened, report = after_repair(log)
    with opened as new:
        assert (losses(report), report["flows"], flows(new.call)) == ({}, 1, before)
        assert ack_all(new) == ["two", "sum", "tidy"]


def test_a_final_step_is_buried_if_a_member_may_be_lost_and_a_chain_goes_on(log):
    (first,) = log.put("first", flow="f")
    log.put("second", flow="f", after=[first])
    position, length = log.frame_of("put", queue="jobs", body="lost", flow="f")
    (tidy,) = log.put("tidy", flow="f", after="flow")
    log.put("work", flow="later", queue="other")
    log.put("its end", flow="later", queue="other", after="flow")
    log.overwrite(position, bytes(length))
    opened, report = after_repair(log)
    assert (report["flows_in_doubt"], report["lost_inputs"]) == (["f"], {"jobs": [[tidy, tidy]]})
    with opened as new:
        assert ack_all(new) == ["first", "second"]
        assert new.call("flow", name="f")["status"] == "failed"
        assert ack_all(new, "other") == ["work", "its end"]


def test_a_dependant_of_a_lost_member_is_buried(log):
    log.put("known", flow="f")
    position, length = log.frame_of("put", queue="jobs", body="lost", flow="f")
    (lost,) = log.call("flow", name="f", max=9)["messages"][1:]
    (dependant,) = log.put("dependant", flow="f", after=[lost["id"]])
    log.put("whatever the end", flow="f", after=[dependant], needs="end")
    log.overwrite(position, bytes(length))
    opened, report = after_repair(log)
    assert report["lost_inputs"] == {"jobs": [[dependant, dependant + 1]]}
    with opened as new:
        assert ack_all(new) == ["known"]


def test_damage_to_the_checkpoint_of_another_queue_costs_a_flow_nothing(log):
    log.put("work", flow="f")
    log.put("tidy", flow="f", after="flow")
    log.put("a body", queue="other")
    for _ in range(8):  # So that some of the log before the checkpoint is dropped.
        log.put(bytes(10_000), queue="garbage")
    log.call("delete", queue="garbage")
    log.checkpoint()
    log.flip(sum(log.writer.engine.state.queues["other"].ready.pages[0].image.saved) - 1)
    opened, report = after_repair(log)
    assert report["damage"] and report["lost_records"]
    assert (report["flows_in_doubt"], report["lost_inputs"]) == ([], {})
    with opened as new:
        assert ack_all(new) == ["work", "tidy"]


def live_with_flows(log, rng):
    leases, members = [], {name: [] for name in "fgh"}
    for step in range(rng.choice([40, 100, 200])):
        queue, flow, roll = rng.choice("aab"), rng.choice("ffgh"), rng.random()
        with suppress(Refused):
            if roll < 0.35:
                some = rng.sample(members[flow], min(len(members[flow]), rng.randint(1, 3)))
                terms = {"after": rng.choice([None, None, some, some, "flow"]), "flow": flow}
                terms |= {"needs": rng.choice(["success", "end"]), "keep_ms": rng.choice([0, 0, 25])}
                bodies = [f"{step}.{n}".ljust(rng.choice([8, 400])) for n in range(rng.choice([1, 1, 4]))]
                members[flow] += log.put(*bodies, queue=queue, **rng.choice([terms] * 5 + [{}]))
            elif roll < 0.38:
                edit(log, rng, queue, rng.choice(members[flow] or [1]))
            elif roll < 0.62:
                leases.append(log.call("take", queue=queue, max=rng.choice([1, 1, 4, 9])))
            elif roll < 0.88 and leases:
                if settle(log, rng, taken := leases.pop(rng.randrange(len(leases)))):
                    leases.append(taken)
            elif roll < 0.92:
                log.call("redrive", queue=queue, all=True)
            elif roll < 0.93:
                log.call("purge", queue=queue, state=rng.choice(["ready", "dead", "waiting", "done"]))
            elif roll < 0.935:
                log.call("cancel_flow", name=flow)
            elif roll < 0.955:
                log.call("compact")
            elif roll < 0.96:
                log.restart()
            else:
                log.advance(rng.choice([30, 30, 20_000]))
                members = {name: ids if name in flows(log.call) else [] for name, ids in members.items()}


def check(log, truth, true_flows, report):
    kept = messages(log.call)
    if not any(sentences(report | {"end_unknown": False})):
        assert (kept, flows(log.call)) == (truth, true_flows)
    ready = {it["id"] for states in kept.values() for it in states["ready"]}
    for member in [it for flow in true_flows.values() for it in flow["messages"]]:
        if member["state"] == "waiting" and member["id"] in ready:
            # An input may look dead, since its redrive is lost or the repair has buried it.
            assert member["needs"] == "end"
    for queue, id_ in by_id(truth).keys() - by_id(kept).keys():
        assert names(report["lost_messages"].get(queue, []) + report["lost_ids"], id_), (queue, id_)


def drain(log):
    """Every flow comes to an end, and then leaves nothing behind."""
    log.advance(DAY_MS)
    for _ in range(3):
        for queue in "ab":
            log.call("redrive", queue=queue, all=True)
        while ack_all(log, "a") + ack_all(log, "b"):
            pass
    for queue in "ab":
        log.call("purge", queue=queue, state="dead")  # Those whose bodies are lost.
    while ack_all(log, "a") + ack_all(log, "b"):
        pass
    for flow in flows(log.call).values():
        assert flow["counts"]["acked"] + flow["counts"]["cancelled"] == len(flow["messages"])
    log.advance(2 * DAY_MS)
    counts = log.call("stats")
    assert not any(counts[it] for it in ("pending", "done", "flows", "flows_running", "flows_failed"))
    assert not any(table.pages for _, table in log.writer.engine.state.flows.stored_tables())


# 14: an earlier flow had the same name. 383: a purge meets a member in doubt. 686: only bodies are left.
@pytest.mark.parametrize("seed", [*range(4), 14, 383, 686])
def test_whatever_the_damage_no_member_is_early_or_stranded(seed):
    rng = random.Random(seed)
    with closing(Log(tuning=rng.choice([TINY, QUIET]))) as log:
        live_with_flows(log, rng)
        with_leases_released(log)
        log.stop()
        files = {name: bytes(it) for name, it in log.disk.files.items()}
        checkpoint = log.writer.maintenance.checkpoint
        log.start()
        truth, true_flows, wall_ms = messages(log.call), flows(log.call), log.wall_ms
    for attempt in range(DAMAGES_OF_A_HISTORY):
        disk = MemoryDisk()
        disk.files = {name: bytearray(data) for name, data in files.items()}
        kinds = {damage(disk.files, rng, checkpoint) for _ in range(attempt and rng.choice([1, 1, 2]))}
        new, report, _ = repaired(disk)
        with closing(Log(new, QUIET)) as log:
            log.step_wall(wall_ms - log.wall_ms)
            if not ("manifests" in kinds and kinds & {"cut", "zero", "lose", "flip"}):
                check(log, truth, true_flows, report)
            drain(log)
