"""Schedules and subscriptions go through compaction, backup, repair, damage and a full disk."""

import dataclasses
import itertools
import random
from contextlib import closing

import pytest

from tests.protocol.helpers import HOUR, Queue, bodies, refused
from tests.support.memory_disk import MemoryDisk
from tests.tools.rig import QUIET, Log, losses, opened, standing

NAMES = [f"report {number:02}" for number in range(12)]


@pytest.fixture
def queue(log):
    queue = Queue(log, "jobs")
    for name in NAMES:
        queue.schedule(name=name, every_ms=HOUR, body=f"body of {name}", headers={"for": name})
        queue.subscribe(topic=f"{name}.#")
    queue.pause_schedule(name=NAMES[0], paused=True)
    log.advance(HOUR)
    assert len(queue.pop(max=99)["messages"]) == len(NAMES) - 1
    return queue


def check_goes_on(log, before, wall_ms):
    queue = Queue(log, "jobs")
    log.step_wall(wall_ms - log.wall_ms)
    assert standing(log.call) == before and not queue.pop()["messages"]
    log.advance(HOUR)
    fired = [(it["body"], it["headers"], it["due_at_ms"]) for it in queue.pop(max=99)["messages"]]
    assert fired == [(f"body of {name}", {"for": name}, wall_ms + HOUR) for name in NAMES[1:]]
    assert list(log.call("publish", topic=f"{NAMES[3]}.done", body="")["queues"]) == ["jobs"]


def test_compaction_moves_templates(log, queue):
    before = standing(log.call)
    log.call("compact")
    assert "0000000001.log" not in log.disk.files
    log.restart()
    check_goes_on(log, before, log.wall_ms)


def test_templates_that_are_replaced_give_their_room_back():
    with closing(Log()) as log:
        for number in range(400):
            log.call("schedule", queue="jobs", name="it", every_ms=HOUR, body=f"{number}".ljust(2000))
        assert log.call("stats")["disk_bytes"] < 400 * 2000 / 4


@pytest.mark.parametrize("checkpointed", [False, True])
def test_backup_and_repair_keep_them_and_repeat_no_time(qd, log, queue, tmp_path, checkpointed):
    if checkpointed:
        log.call("compact")
    qd("restore", "-", "--data", tmp_path / "restored", input=log.backup())
    (report,) = qd.json("repair", log.save(tmp_path / "data"), tmp_path / "repaired")
    assert (report["schedules"], report["subscriptions"], losses(report)) == (12, 12, {})
    for name in "restored", "repaired":
        with closing(opened(tmp_path / name)) as copy:
            check_goes_on(copy, standing(log.call), log.wall_ms)


def test_the_log_shows_a_firing(qd, log, queue, tmp_path):
    shown = [it for it in qd.json("log", log.save(tmp_path / "data")) if it.get("atomic")][:2]
    assert [it["op"] for it in shown] == ["put", "advance"]
    assert (shown[1]["name"], shown[1]["id"], shown[1]["due_at_ms"]) == (
        NAMES[1],
        shown[0]["id"],
        log.wall_ms,
    )


@pytest.mark.parametrize("found_by", ["firing", "compaction", "repair"])
def test_a_damaged_template_gives_dead_letters_until_it_is_sent_again(qd, log, tmp_path, found_by):
    terms = {"queue": "jobs", "name": "it", "every_ms": HOUR, "body": "to be damaged"}
    log.call("schedule", **terms)
    log.checkpoint()
    log.flip_text(b"to be damaged")
    log.restart()
    if found_by == "compaction":
        log.call("compact")
    elif found_by == "repair":
        (report,) = qd.json("repair", log.save(tmp_path / "data"), tmp_path / "repaired", code=6)
        assert losses(report) == {"lost_schedule_bodies": {"jobs": ["it"]}}
        log.crash()
        log = opened(tmp_path / "repaired")
    with closing(log):
        queue = Queue(log, "jobs")
        (listed,) = queue.schedules()["schedules"]
        assert listed["damaged"] and "body" not in listed
        log.advance(HOUR)
        assert not queue.take()["messages"]
        (dead,) = queue.peek(state="dead")["messages"]
        assert (dead["schedule"], dead["damaged"]) == ("it", True)
        log.call("schedule", **terms)
        log.advance(HOUR)
        assert bodies(queue.take()) == ["to be damaged"]


def test_a_template_that_a_listing_shows_as_damaged_is_mended_before_it_fires(log):
    queue, terms = Queue(log, "jobs"), {"name": "it", "every_ms": HOUR, "body": "to be damaged"}
    queue.schedule(**terms)
    log.checkpoint()
    log.flip_text(b"to be damaged")
    log.restart()
    assert queue.schedules()["schedules"][0]["damaged"]
    queue.schedule(**terms)
    log.advance(HOUR)
    assert bodies(queue.take()) == ["to be damaged"]


def with_a_damaged_page(qd, log, tmp_path, table):
    (pages,) = [
        it.pages for name, it, _ in log.writer.engine.state.queues["jobs"].stored_tables() if name == table
    ]
    log.stop()
    log.flip(sum(pages[1].image.saved) - 1)
    for data in log.disk.files.values():
        data[:] = data.replace(b"checkpoint", b"CHECKPOINT", 1)  # The one from before the compaction.
    (report,) = qd.json("repair", log.save(tmp_path / "data"), tmp_path / "repaired", code=6)
    return losses(report), closing(opened(tmp_path / "repaired"))


def test_a_damaged_page_of_the_times_costs_nothing(qd, log, queue, tmp_path):
    log.call("compact")
    before = standing(log.call)
    lost, repaired = with_a_damaged_page(qd, log, tmp_path, "schedule_times")
    assert lost.keys() <= {"lost_records"}
    with repaired as copy:
        check_goes_on(copy, before, log.wall_ms)


def test_the_schedules_of_a_damaged_page_come_back_paused_and_are_named(qd, log, queue, tmp_path):
    log.call("compact")
    before = standing(log.call)
    lost, repaired = with_a_damaged_page(qd, log, tmp_path, "schedules")
    assert lost.keys() == {"lost_records", "paused_schedules"}
    with repaired as copy:
        paused = lost["paused_schedules"]["jobs"]
        assert 0 < len(paused) <= QUIET.page_rows
        for name in paused:
            copy.call("pause_schedule", queue="jobs", name=name, paused=False)
        check_goes_on(copy, before, log.wall_ms)


def test_a_damaged_page_of_subscriptions_costs_no_other_and_is_told(qd, log, queue, tmp_path):
    log.call("compact")
    lost, repaired = with_a_damaged_page(qd, log, tmp_path, "subscriptions")
    assert lost["subscriptions_in_doubt"] == ["jobs"]
    with repaired as copy:
        assert copy.call("stats")["subscriptions"] >= len(NAMES) - QUIET.page_rows


def test_a_schedule_whose_record_is_lost_is_named_by_its_later_firing(qd, log, tmp_path):
    position, length = log.frame_of("schedule", queue="jobs", name="it", every_ms=HOUR, body="")
    log.advance(HOUR)
    log.stop()
    log.overwrite(position, bytes(length))
    (report,) = qd.json("repair", log.save(tmp_path / "data"), tmp_path / "repaired", code=6)
    assert report["lost_schedules"] == {"jobs": ["it"]}


@pytest.mark.parametrize("page_rows", [4, 128])
def test_a_checkpoint_of_the_largest_rows_fits_the_room_that_is_kept_for_it(page_rows):
    rng = random.Random(1)
    with closing(Log(tuning=dataclasses.replace(QUIET, page_rows=page_rows, extent_bytes=1 << 20))) as log:
        for number in range(400):
            name = f"{number}".ljust(rng.choice([1, 120]), "é")
            queue = Queue(log, rng.choice(["jobs", name]))
            terms = {"group": name, "tenant": name, "ttl_ms": 1 << 40, "keep_ms": 1 << 40, "priority": 255}
            cron = ",".join(map(str, range(number % 59 + 1))) + " * * * *"
            queue.schedule(name=name, body=name, cron=cron, tz="America/Sao_Paulo", **terms)
            queue.subscribe(topic=name, when_full="skip")
            log.call("publish", topic=name, body="")
        log.advance(2 * HOUR)
        log.writer.space.measure()
        footprint = log.writer.space.footprint
        writing = log.writer.spawn(log.writer.maintenance.write_checkpoint(()))
        log.settle()
        assert footprint / 5 < writing.result().written_bytes <= footprint


def test_on_a_full_disk_a_time_stays_due_and_fires_once_there_is_room():
    with closing(Log(MemoryDisk(capacity=400 << 10))) as log:
        queue, terms = Queue(log, "jobs"), {"name": "it", "every_ms": HOUR, "body": "fired"}
        queue.schedule(**terms)
        queue.subscribe(topic="it", when_full="skip")
        with refused("disk_full"):
            for _ in itertools.count():
                log.put(*["x" * 200] * 5, queue="filler")
        log.advance(3 * HOUR)
        assert (queue.stats()["ready"], queue.stats()["schedule_late_ms"]) == (0, 2 * HOUR)
        for op, args in (
            ("trigger", {"queue": "jobs", "name": "it"}),
            ("publish", {"topic": "it", "body": ""}),
        ):
            with refused("disk_full"):
                log.call(op, **args)
        queue.schedule(**terms)  # A worker that starts now must be able to drain.
        log.call("purge", queue="filler", state="all")
        log.call("compact")
        assert [it["due_at_ms"] for it in queue.pop(max=9)["messages"]] == [log.wall_ms]
        assert queue.stats()["schedule_skipped_total"] == 2
