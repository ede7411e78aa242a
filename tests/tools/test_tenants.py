"""Tenants go through compaction, backup, repair and a full disk."""

import dataclasses
import itertools
import random
from contextlib import closing

import pytest

from qd.settings.config import Tuning
from tests.protocol.helpers import HOUR, Queue, bodies, refused
from tests.support.memory_disk import MemoryDisk
from tests.tools.rig import QUIET, Log, losses, opened

FOR_EVER = 500_000_000_000


@pytest.fixture
def queue(log):
    """A tenant under each limit, and one in the middle of its turn."""
    queue = Queue(log, "jobs")
    for name in "slow", "held", "paused", "heavy", None, "light":
        queue.fill([name or "none"] * 4, tenant=name)
    for name, settings in {
        "slow": {"rate_per_s": 1e-9},
        "paused": {"paused": True},
        "heavy": {"weight": 3},
    }.items():
        queue.configure(tenant=name, settings=settings)
    assert bodies(queue.pop()) == ["slow"]
    queue.settle("release", queue.take(), delay_ms=FOR_EVER, hold_tenant=True)
    assert bodies(queue.pop()) == ["heavy"]
    return queue


def check_goes_on_as_before(log):
    queue = Queue(log, "jobs")
    listed = {it["name"]: (it["ready"], it["held_by"], it["settings"]) for it in queue.tenants()["tenants"]}
    assert listed == {
        "slow": (3, "rate", {"rate_per_s": 1e-9}),
        "held": (3, "hold", {}),
        "paused": (4, "paused", {"paused": True}),
        "heavy": (3, None, {"weight": 3}),
        "light": (4, None, {}),
    }
    assert " ".join(bodies(queue.pop(max=7))) == "heavy heavy none light heavy none light"


def test_compaction_keeps_turns_limits_and_holds(log, queue):
    log.call("compact")
    assert "0000000001.log" not in log.disk.files
    log.restart()
    check_goes_on_as_before(log)


@pytest.mark.parametrize("checkpointed", [False, True])
def test_backup_and_repair_keep_turns_limits_and_holds(qd, log, queue, tmp_path, checkpointed):
    if checkpointed:
        log.call("compact")
    qd("restore", "-", "--data", tmp_path / "restored", input=log.backup())
    qd("repair", log.save(tmp_path / "data"), tmp_path / "repaired")
    for name in "restored", "repaired":
        with closing(opened(tmp_path / name)) as copy:
            check_goes_on_as_before(copy)


def test_a_damaged_page_of_the_lanes_costs_nothing_of_any_tenant(qd, log, queue, tmp_path):
    log.call("compact")
    (lanes,) = [
        it for label, it, _ in log.writer.engine.state.queues["jobs"].stored_tables() if label == "lanes"
    ]
    log.stop()
    log.flip(sum(lanes.pages[0].image.saved) - 1)
    (report,) = qd.json("repair", log.save(tmp_path / "data"), tmp_path / "repaired", code=6)
    assert losses(report).keys() <= {"lost_records"}
    with closing(opened(tmp_path / "repaired")) as copy:
        check_goes_on_as_before(copy)


def test_a_restore_frees_the_slots_of_the_leases_that_it_voids(qd, log, tmp_path):
    queue = Queue(log, "jobs")
    queue.set(tenant_concurrency=1)
    queue.fill(["first", "second"], tenant="acme")
    queue.take()
    qd("restore", "-", "--data", tmp_path / "restored", input=log.backup())
    with closing(opened(tmp_path / "restored")) as copy:
        assert bodies(copy.call("take", queue="jobs", max=9)) == ["first"]


def test_a_tenants_message_whose_pop_finds_damage_is_a_dead_letter_of_that_tenant(log):
    queue = Queue(log, "jobs")
    message_id = queue.put("to be damaged", tenant="acme")
    log.checkpoint()
    log.flip_text(b"to be damaged")
    log.restart()
    assert (queue.pop()["messages"], queue.stats()["tenants"]) == ([], 1)
    queue.cancel(id=message_id)
    assert queue.stats()["tenants"] == 0


@pytest.mark.parametrize("page_rows", [4, 128])
def test_a_checkpoint_of_varied_tenants_fits_the_room_that_is_kept_for_it(page_rows):
    rng = random.Random(1)
    with closing(Log(tuning=dataclasses.replace(QUIET, page_rows=page_rows, extent_bytes=1 << 20))) as log:
        queue = Queue(log, "jobs")
        queue.set(tenant_rate_per_s=1e-7, rate_burst=99)
        for number in range(500):
            name = f"{number}".ljust(rng.choice([1, 40, 120]), "é")
            for priority in rng.sample(range(256), 3):
                queue.fill(
                    ["a", "b"], tenant=name, priority=priority, group=rng.choice([None, f"{priority} {name}"])
                )
                taken = queue.take(lease_ms=FOR_EVER)
            own = {"concurrency": 1 << 50, "rate_per_s": 1 / 3, "weight": 1000, "paused": True}
            queue.configure(tenant=name, settings=own)
            queue.settle("release", taken, delay_ms=FOR_EVER, hold_tenant=True)
        log.writer.space.measure()
        footprint, writing = (
            log.writer.space.footprint,
            log.writer.spawn(log.writer.maintenance.write_checkpoint(())),
        )
        log.settle()
        assert footprint / 5 < writing.result().written_bytes <= footprint


def test_a_wide_take_from_a_full_disk_leaves_room_for_the_long_names_that_it_copies():
    with closing(Log(MemoryDisk(capacity=1 << 20), Tuning(extent_bytes=128 << 10, parcel_bytes=4096))) as log:
        queue = Queue(log, "jobs")
        with refused("disk_full"):
            for letter in itertools.cycle("ab"):
                queue.fill(["x" * 100] * 35, tenant=letter * 255)
        room = log.writer.space._room_to_split
        taken = queue.take(max=10_000)
        queue.settle("nack", taken, delay_ms=0)
        assert len(taken["messages"]) > 1 and 0 <= log.writer.space._room_to_split < room


def test_a_disk_that_tenants_have_filled_drains_in_turn_to_the_end():
    with closing(Log(MemoryDisk(capacity=400 << 10))) as log:
        queue, names = Queue(log, "jobs"), []
        queue.set(tenant_concurrency=1, tenant_rate_per_s=1000)
        with refused("disk_full"):
            while True:
                queue.fill(["x" * 30] * 5, tenant=(name := f"customer-{len(names)}"))
                names.append(name)
        with refused("disk_full"):
            queue.configure(tenant="one more", settings={"weight": 2})
        queue.configure(tenant=names[0], settings={"paused": True})
        served = []
        while (taken := queue.take(max=3))["messages"]:
            served += [it["tenant"] for it in taken["messages"]]
            queue.settle("ack", taken)
        assert served == names[1:] * 5
        log.advance(HOUR)
        assert queue.stats()["tenants"] == 1
