"""Each kind of damage: what verify names, what repair keeps, and what it says is lost."""

import errno
import os
from contextlib import closing

import pytest

from qd.records.position import FIRST_OFFSET, extent_of, offset_of, position_at
from qd.store.segments import name_of
from qd.tools.directory import Directory
from qd.tools.salvage import Salvage
from tests.tools.rig import (
    bodies_in,
    files_in,
    losses,
    messages_in,
    no_progress,
    opened,
    with_leases_released,
)


def places(report):
    return [(it["file"], it["offset"], it["bytes"]) for it in report["damage"]]


def place_of(position, length):
    return name_of(extent_of(position)), offset_of(position), length


def fill_segments(log, count):
    """Return the ids that went into each, by its number."""
    ids = {}
    while len(ids) <= count:
        ids.setdefault(extent_of(log.writer.batch.position), []).extend(log.put("x" * 900))
    return ids


def test_a_damaged_body_costs_that_body_alone(qd, log, repair, new):
    log.put("before", "the damaged one", "after", headers={"kind": "mail"})
    log.stop()
    file, offset = log.flip_text(b"the damaged one")
    report = repair()
    [(named, start, length)] = places(report)
    assert named == file and start < offset < start + length
    assert losses(report) == {"lost_bodies": {"jobs": [[2, 2]]}}
    assert bodies_in(new) == ["before", "after"]
    [dead] = messages_in(new)["jobs"]["dead"]
    assert (dead["id"], dead["headers"], dead["damaged"]) == (2, {"kind": "mail"}, True)
    assert qd("verify", new).stdout == "No damage: 3 messages in 1 queue.\n"


def test_a_damaged_body_of_a_finished_message_costs_nothing(log, repair):
    log.put("finished")
    log.call("pop", queue="jobs")
    log.stop()
    log.flip_text(b"finished")
    assert losses(repair()) == {}


def test_a_damaged_body_is_taken_from_the_copy_that_compaction_left(log, repair, new):
    log.put("moved")
    log.call("backup")  # Keeps the old segment.
    log.call("compact")
    log.stop()
    assert log.flip_text(b"\x01moved")[0] != name_of(1)
    assert losses(repair()) == {}
    assert bodies_in(new) == ["moved"]


@pytest.mark.parametrize("field", [0, 4, 12, 20, 24, 36, 44])
def test_a_damaged_header_that_still_leads_to_its_records_costs_nothing(log, repair, new, field):
    position, _ = log.frame_of("put", queue="jobs", body="first", priority=3)
    log.put("second")
    truth = with_leases_released(log)
    log.stop()
    log.flip(position + field)
    report = repair()
    assert (places(report), losses(report)) == ([place_of(position, 48)], {})
    assert messages_in(new) == truth


def test_a_lost_ack_brings_its_messages_back_and_names_them(log, repair, new):
    log.put("a", "b", "c", "d")
    position, length = log.frame_of("ack", lease=log.take(2), all=True)
    log.call("ack", lease=log.take(), all=True)
    log.put("e")
    log.stop()
    log.overwrite(position, bytes(length))
    report = repair()
    assert places(report) == [place_of(position, length)]
    assert (report["lost_acks"], report["in_doubt"]) == ({"jobs": [[1, 2]]}, {"jobs": [[1, 2], [4, 4]]})
    assert bodies_in(new) == ["a", "b", "d", "e"]


def test_an_ack_whose_take_is_lost_counts_if_it_names_its_ids(log, repair, new):
    log.put("a", "b", "c")
    position = log.writer.batch.position
    one, other = log.take(2), log.take()
    length = log.writer.end.position - position
    log.call("ack", lease=one, ids=[2])
    log.call("ack", lease=other, all=True)
    log.stop()
    log.overwrite(position, bytes(length))
    assert repair()["orphan_acks"] == 1
    assert bodies_in(new) == ["a", "c"]


@pytest.mark.parametrize("op", ["nack", "release"])
def test_an_ack_of_a_whole_lease_spares_what_a_lost_record_may_have_handed_back(log, repair, new, op):
    log.put("done", "failed")
    lease = log.take(2)
    position, length = log.frame_of(op, lease=lease, ids=[2])
    log.call("ack", lease=lease, all=True)
    log.stop()
    log.overwrite(position, bytes(length))
    assert repair()["lost_acks"] == {"jobs": [[1, 2]]}
    assert bodies_in(new) == ["done", "failed"]


def test_an_ack_of_a_lease_on_one_message_counts_whatever_was_lost_before(log, repair, new):
    log.put("done", "waiting")
    lease = log.take()
    position, length = log.frame_of("extend", lease=lease, lease_ms=1000)
    log.call("ack", lease=lease, all=True)
    log.stop()
    log.overwrite(position, bytes(length))
    repair()
    assert bodies_in(new) == ["waiting"]


@pytest.mark.parametrize("op", ["nack", "release"])
@pytest.mark.parametrize("lost_too", [False, True])
def test_a_lost_message_that_was_handed_back_is_not_taken_for_acked(log, repair, op, lost_too):
    frames = [log.frame_of("put", queue="jobs", bodies=["done", "failed"])]
    log.put("kept")
    lease = log.take(2)
    frames.append(log.frame_of(op, lease=lease, ids=[2]))
    log.call("ack", lease=lease, all=True)
    log.stop()
    for position, length in frames[: 1 + lost_too]:
        log.overwrite(position, bytes(length))
    assert repair()["lost_messages"] == {"jobs": [[1 if lost_too else 2, 2]]}


@pytest.mark.parametrize("was", ["delayed", "dead"])
def test_a_message_taken_after_a_lost_return_to_ready_keeps_its_priority(log, repair, new, was):
    log.put("urgent", priority=3, delay_ms=10**9 if was == "delayed" else 0)
    if was == "delayed":
        position, length = log.frame_of("reschedule", queue="jobs", id=1, delay_ms=0)
    else:
        log.call("nack", lease=log.take(), all=True, dead=True)
        position, length = log.frame_of("redrive", queue="jobs", ids=[1])
    log.take()
    log.put("less urgent", priority=1)
    log.stop()
    log.overwrite(position, bytes(length))
    repair()
    with closing(opened(new)) as repaired:
        taken = repaired.call("pop", queue="jobs", max=2)["messages"]
    assert [it["body"] for it in taken] == ["urgent", "less urgent"]


def test_a_group_whose_ack_is_lost_still_gives_one_message_at_a_time(log, repair, new):
    log.put("a", "b", "c", group="customer")
    position, length = log.frame_of("ack", lease=log.take(), all=True)
    log.take()
    log.stop()
    log.overwrite(position, bytes(length))
    repair()
    log.disk.files = files_in(new)
    log.start()
    for body in "abc":
        taken = log.call("take", queue="jobs", max=3)
        assert [it["body"] for it in taken["messages"]] == [body]
        log.call("ack", lease=taken["lease"], all=True)


def test_a_purge_that_may_have_hit_too_much_is_owned_up_to(log, repair):
    log.put("leased, and so spared")
    position, length = log.frame_of("take", queue="jobs")
    log.put("purged")
    log.call("purge", queue="jobs", state="ready")
    log.stop()
    log.overwrite(position, bytes(length))
    assert repair()["lost_ids"] == [[1, 1]]


def test_a_purge_of_a_message_whose_delay_was_lost_is_owned_up_to(log, repair):
    position, length = log.frame_of("put", queue="jobs", body="delayed, and so spared", delay_ms=10**9)
    log.put("purged")
    log.call("purge", queue="jobs", state="ready")
    log.stop()
    log.flip(position + length - 1)
    assert repair()["lost_ids"] == [[1, 1]]


def test_messages_of_a_lost_frame_are_named_by_what_came_later(log, repair, new):
    position, length = log.frame_of("put", queue="jobs", bodies=["acked", "leased", "waiting"])
    log.put("kept")
    log.call("ack", lease=log.take(), all=True)
    log.take()
    log.stop()
    log.overwrite(position, bytes(length))
    report = repair()
    assert (report["lost_messages"], report["lost_ids"]) == ({"jobs": [[2, 2]]}, [[3, 3]])
    assert bodies_in(new) == ["kept"]


@pytest.mark.parametrize("checkpoint", [False, True])
def test_a_lost_segment_costs_the_messages_in_it(log, repair, new, checkpoint):
    ids = fill_segments(log, 3)
    if checkpoint:
        log.checkpoint()
    log.stop()
    del log.disk.files[name_of(2)]
    report, lost = repair(), [[ids[2][0], ids[2][-1]]]
    assert (name_of(2), 0, None) in places(report)
    if checkpoint:
        assert losses(report) == {"lost_bodies": {"jobs": lost}}
    else:
        assert report["lost_ids"] == lost
    assert [it["id"] for it in messages_in(new)["jobs"]["ready"]] == ids[1] + ids[3] + ids[4]


def test_a_lost_last_segment_leaves_the_range_of_lost_ids_open(log, repair):
    ids = fill_segments(log, 1)
    log.stop()
    del log.disk.files[name_of(2)]
    assert repair()["lost_ids"] == [[ids[2][0], None]]


def busy_history(log):
    log.call("configure", queue="jobs", settings={"max_attempts": 7})
    for queue in "jobs", "other":
        for number in range(30):
            log.put(f"{queue} {number}".ljust(300), queue=queue, priority=number % 3)
        log.put("later", queue=queue, delay_ms=10**9)
        log.call("ack", lease=log.take(9, queue), all=True)
        log.call("nack", lease=log.take(2, queue), all=True, dead=True)
        log.take(3, queue)


def stop_and_tell(log):
    """What the log holds, as a repair should leave it."""
    log.stop()
    files = {name: data.copy() for name, data in log.disk.files.items()}
    log.start()
    truth = with_leases_released(log)
    log.crash()
    log.disk.files = files
    return truth


@pytest.mark.parametrize("names", [["manifest-a"], ["manifest-a", "manifest-b"]])
def test_lost_manifests_cost_nothing(log, repair, new, names):
    busy_history(log)
    log.call("compact")
    log.call("ack", lease=log.take(2), all=True)
    truth = stop_and_tell(log)
    assert name_of(1) not in log.disk.files
    for name in names:
        del log.disk.files[name]
    report = repair()
    assert places(report) == [(name, 0, None) for name in names]
    assert losses(report) == ({"end_unknown": True} if names[1:] else {})
    assert messages_in(new) == truth


@pytest.mark.parametrize(("number", "is_named"), [(1000, True), (2**32 - 1, True), (9_999_999_999, False)])
@pytest.mark.parametrize("kind", ["empty", "text", "a copy"])
def test_without_a_manifest_a_stray_file_makes_no_other_look_lost(log, repair, new, number, is_named, kind):
    busy_history(log)
    log.checkpoint()
    truth = stop_and_tell(log)
    log.lose_manifests()
    segment = log.disk.files[min(name for name in log.disk.files if name.endswith(".log"))]
    log.disk.files[name_of(number)] = bytearray({"empty": b"", "text": b"notes\n", "a copy": segment}[kind])
    strays = {name_of(number)} if is_named else set()
    assert {it["file"] for it in repair()["damage"]} == {"manifest-a", "manifest-b"} | strays
    assert messages_in(new) == truth


def test_manifests_from_an_earlier_day_are_not_believed(log, repair, new):
    old = {name: data.copy() for name, data in log.disk.files.items() if "manifest" in name}
    fill_segments(log, 5)
    truth = stop_and_tell(log)
    log.disk.files |= old
    assert losses(repair()) == {"end_unknown": True}
    assert messages_in(new) == truth


def test_without_a_manifest_a_repair_never_says_that_nothing_was_lost(qd, log, tmp_path, new):
    fill_segments(log, 1)
    log.stop()
    log.lose_manifests()
    del log.disk.files[name_of(2)]
    said = qd("repair", log.save(tmp_path / "old"), new, code=6).stdout
    assert "its last frames may be missing" in said and "Nothing was lost" not in said


def test_a_damaged_checkpoint_costs_nothing_while_the_log_before_it_is_there(log, repair, new):
    busy_history(log)
    log.checkpoint()
    position, length = log.writer.maintenance.checkpoint.parts[0]
    truth = stop_and_tell(log)
    log.flip(position)
    report = repair()
    assert (places(report), losses(report)) == ([place_of(position, length)], {})
    assert messages_in(new) == truth


def test_a_damaged_page_of_the_only_checkpoint_loses_no_message_and_touches_no_other_queue(log, repair, new):
    busy_history(log)
    for _ in range(80):
        log.put("x" * 900, queue="filler")
    log.call("delete", queue="filler")
    log.checkpoint()
    position, length = log.writer.engine.state.queues["jobs"].ready.pages[1].image.saved
    truth = stop_and_tell(log)
    log.flip(position + length - 1)
    report, kept = repair(), messages_in(new)
    assert losses(report).keys() <= {"lost_records", "lost_options", "in_doubt"}
    assert list(report["in_doubt"]) == ["jobs"]
    assert kept["other"] == truth["other"]
    for state, messages in truth["jobs"].items():
        assert {it["body"] for it in kept["jobs"][state]} == {it["body"] for it in messages}


def test_a_torn_last_write_is_no_damage(qd, log, tmp_path):
    log.put("confirmed")
    position, length = log.frame_of("put", queue="jobs", body="torn")
    log.crash()
    log.flip(position + length - 1)
    assert qd("verify", log.save(tmp_path / "data")).stdout == "No damage: 1 message in 1 queue.\n"


def test_every_flipped_byte_of_the_frames_is_found_where_it_is(log):
    log.put("one", b"two", headers={"a": "b"})
    log.checkpoint()
    log.take()
    log.stop()
    for position in [position_at(1, 20), *range(position_at(1), log.writer.end.position, 3)]:
        log.flip(position)
        flaws = Salvage(Directory(log.disk, no_progress), no_progress).flaws
        assert any(flaw.position <= position < flaw.stop for flaw in flaws), position
        log.flip(position)


def test_an_unreadable_sector_costs_only_what_lies_in_it(log, monkeypatch):
    ids = fill_segments(log, 2)
    log.checkpoint()
    log.stop()
    read, bad = log.disk.read, 3 * FIRST_OFFSET

    def failing(file, offset, length):
        if log.disk._open[file] is log.disk.files[name_of(2)] and offset <= bad < offset + length:
            raise OSError(errno.EIO, os.strerror(errno.EIO))
        return read(file, offset, length)

    monkeypatch.setattr(log.disk, "read", failing)
    [(first, count)] = Salvage(Directory(log.disk, no_progress), no_progress).losses.bodies["jobs"]
    assert first in ids[2] and count <= 5


@pytest.mark.parametrize("cause", [errno.EIO, errno.EBADMSG])
def test_a_file_that_cannot_be_opened_costs_only_what_lies_in_it(log, monkeypatch, cause):
    ids = fill_segments(log, 2)
    log.checkpoint()
    log.stop()
    open_file = log.disk.open

    def failing(name, write=False):
        if name == name_of(2):
            raise OSError(cause, os.strerror(cause))
        return open_file(name, write)

    monkeypatch.setattr(log.disk, "open", failing)
    salvage = Salvage(Directory(log.disk, no_progress), no_progress)
    assert salvage.losses.bodies == {"jobs": [(ids[2][0], len(ids[2]))]}


@pytest.mark.parametrize("cause", [errno.EROFS, errno.EINVAL, errno.EIO])
def test_a_file_system_that_refuses_a_sync_can_be_read(qd, log, tmp_path, monkeypatch, cause):
    def refuse(_disk, _file):
        raise OSError(cause, os.strerror(cause))

    log.put("hello")
    log.stop()
    monkeypatch.setattr("qd.store.disk.Disk.sync", refuse)
    assert qd("verify", log.save(tmp_path / "data")).stdout == "No damage: 1 message in 1 queue.\n"


def test_the_report_in_words_says_the_same(qd, log, tmp_path, new):
    log.put("a", "b")
    position, length = log.frame_of("ack", lease=log.take(), all=True)
    log.put("c")
    log.stop()
    log.overwrite(position, bytes(length))
    assert qd("repair", log.save(tmp_path / "old"), new, code=6).stdout.splitlines() == [
        f"0000000001.log at offset {offset_of(position)}, {length} bytes: confirmed frames are damaged",
        "Records are lost, so changes to queues, settings, schedules and subscriptions may be undone.",
        "Leased when records were lost, so likely to come back: queue jobs, id 1",
        "May run though a lost record finished, cancelled or postponed them: queue jobs, ids 1..2",
        f"Wrote 3 messages in 1 queue to {new}; 1 went back from leased to ready.",
    ]


def test_a_directory_that_a_daemon_holds_is_refused(qd, qd_daemon, new):
    for command in ["verify"], ["log"], ["repair", new]:
        assert "in use" in qd(command[0], qd_daemon.data, *command[1:], code=1).stderr
    assert not new.exists()


def test_a_directory_that_holds_no_log_is_refused(qd, tmp_path):
    assert "no manifest and no segment" in qd("verify", tmp_path, code=1).stderr


def test_repair_never_writes_inside_the_original(qd, log, tmp_path):
    old = log.save(tmp_path / "old")
    (tmp_path / "link").symlink_to(old)
    for target in old, old / "inside", tmp_path / "link":
        qd("repair", old, target, code=2)
    assert files_in(old) == log.disk.files
