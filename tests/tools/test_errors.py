"""Long errors lie on disk, and go wherever their messages go."""

import pytest

from qd.records.parcel import TEXT_LOST
from qd.records.schema import DEAD
from tests.support.memory_disk import MemoryDisk
from tests.support.wire import Refused
from tests.tools.rig import Log, messages, messages_in


def error_of(number):
    return f"failure {number:03} " + "é" * 300


@pytest.fixture
def failed(log):
    """Dead and retried messages, some of which share an error, among much that is finished."""
    for number in range(24):
        log.put(*["body"] * (1 + number % 3))
        how = {"dead": True} if number % 2 else {"delay_ms": 10_000}
        log.call("nack", lease=log.take(3), all=True, error=error_of(number), **how)
        log.put(bytes(4000), queue="finished")
        log.call("pop", queue="finished")
    found = messages(log.call)
    assert {it["error"] for state in found["jobs"].values() for it in state} == set(map(error_of, range(24)))
    return found


def test_no_row_or_checkpoint_holds_a_long_error(log, failed):
    log.checkpoint()
    log.restart()
    tables = log.writer.engine.state.queues["jobs"].tables.values()
    assert "failure" not in repr([list(table.starting_at()) for table in tables])
    assert messages(log.call) == failed


def test_compaction_moves_errors_out_of_the_segments_that_it_drops(log, failed):
    before = set(log.disk.files)
    assert log.call("compact")["reclaimed_bytes"] > 0
    assert "0000000001.log" in before - set(log.disk.files)
    log.restart()
    assert messages(log.call) == failed


def test_a_retry_is_delivered_with_its_error_and_keeps_it(log, failed):
    log.advance(10_000)
    for _ in range(2):
        taken = log.call("take", queue="jobs", max=100)
        assert [it["error"] for it in taken["messages"]] == [it["error"] for it in failed["jobs"]["delayed"]]
        log.call("nack", lease=taken["lease"], all=True, delay_ms=0)
    assert log.call("take", queue="jobs")["messages"][0]["error"] == error_of(0)


def test_a_page_of_a_search_by_error_is_full_though_most_do_not_match(log, failed):
    search = {"queue": "jobs", "state": "dead", "match": {"error": "failure 02"}, "max": 2}
    first = log.call("scan", **search)
    rest = log.call("scan", cursor=first["cursor"], **search | {"max": 9})
    assert [it["error"] for it in first["messages"]] == [error_of(21), error_of(23)]
    assert ([it["error"] for it in rest["messages"]], rest["cursor"]) == ([error_of(23)] * 2, None)


def test_backup_repair_and_the_listing_have_them(qd, log, failed, tmp_path):
    qd("restore", "-", "--data", tmp_path / "restored", input=log.backup())
    qd("repair", log.save(tmp_path / "data"), tmp_path / "repaired")
    assert messages_in(tmp_path / "restored") == messages_in(tmp_path / "repaired") == failed
    listed = [it["error"] for it in qd.json("log", tmp_path / "data") if it["op"] == "nack"]
    assert listed == list(map(error_of, range(24)))


def test_a_damaged_error_costs_its_text_and_no_message(qd, log, failed, tmp_path):
    log.checkpoint()
    position, length = log.writer.engine.state.queues["jobs"].tables[DEAD].first().error
    log.flip(position + length - 1)
    log.restart()
    for message in failed["jobs"]["dead"][:2]:
        message["error"] = TEXT_LOST
    assert messages(log.call) == failed
    assert "would keep 48 messages" in qd("verify", log.save(tmp_path / "data"), code=1).stdout
    log.call("compact")
    assert messages(log.call) == failed
    qd("verify", log.save(tmp_path / "compacted"))


def test_a_full_disk_wins_back_segments_that_hold_only_errors_and_junk():
    log, dead = Log(MemoryDisk(capacity=500 << 10)), 0
    for _ in range(8):
        with pytest.raises(Refused, match="disk is full"):
            while True:
                log.put("x")
                log.call("nack", lease=log.take(), all=True, dead=True, error="e" * 200)
                dead += 1
                log.put(*[bytes(1000)] * 5, queue="junk")
        log.call("purge", queue="junk", state="all")
        log.call("compact")
        assert not log.call("stats")["disk_full"]
    assert [it["error"] for it in messages(log.call)["jobs"]["dead"]].count("e" * 200) >= dead - 8
    log.close()


def test_a_popped_message_that_turns_out_damaged_frees_its_key(log):
    log.call("put", queue="jobs", body="to be damaged", key="k", dedup_ms=60_000)
    log.checkpoint()
    log.flip_text(b"to be damaged")
    log.restart()
    assert log.call("pop", queue="jobs")["messages"] == []
    assert "duplicate" not in log.call("put", queue="jobs", body="again", key="k")
