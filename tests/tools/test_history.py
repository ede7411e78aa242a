"""Done messages, results and follow-ups go through compaction, backup, repair and a full disk."""

import dataclasses
import logging
import random

import pytest

from tests.protocol.helpers import HOUR, Queue, ids, refused
from tests.support.memory_disk import MemoryDisk
from tests.tools.rig import QUIET, Log, losses, opened

FOR_EVER = 1_000_000_000_000 // 2


def stories(log):
    found = {}
    for state in "ready", "delayed", "dead", "done":
        listed = ids(log.call("peek", queue="jobs", state=state, max=1000))
        found[state] = [log.call("get", queue="jobs", id=it)["message"] for it in listed]
    return found, log.call("stats", queue="jobs")["done_bytes"]


def stories_in(folder):
    log = opened(folder)
    try:
        return stories(log)
    finally:
        log.close()


@pytest.fixture
def told(log):
    """Messages with long errors, progress and results, among much that is gone."""
    queue = Queue(log, "jobs")
    queue.set(keep_ms=FOR_EVER)
    for number in range(18):
        message_id = queue.put(f"body {number:02}", key=f"k{number}")
        for attempt in range(number % 3):
            queue.settle("nack", queue.take(), error=f"failure {number} {attempt} " * 9, delay_ms=0)
        taken = queue.take()
        log.call("progress", lease=taken["lease"], id=message_id, value=f"progress {number} " * 9)
        how = [{"result": f"result {number:02}"}, {"dead": True}, {"delay_ms": FOR_EVER}][
            max(0, number % 6 - 3)
        ]
        queue.settle("ack" if "result" in how else "nack", taken, **how)
        log.put(bytes(4000), queue="finished")
        log.call("pop", queue="finished")
    found = stories(log)
    assert [len(found[0][state]) for state in ("done", "dead", "delayed")] == [12, 3, 3]
    return found


def test_no_row_holds_a_body_a_result_or_a_long_text(log, told):
    queue = log.writer.engine.state.queues["jobs"]
    rows = repr([list(table.starting_at()) for _, table, _ in queue.stored_tables()])
    assert not any(text in rows for text in ("body ", "result 0", "failure 1", "progress 1"))


def test_compaction_moves_all_that_a_story_needs(log, told):
    log.call("compact")
    assert "0000000001.log" not in log.disk.files
    log.restart()
    assert stories(log) == told


@pytest.mark.parametrize("checkpointed", [False, True])
def test_backup_and_repair_keep_every_story(qd, log, told, tmp_path, checkpointed):
    if checkpointed:
        log.call("compact")
    qd("restore", "-", "--data", tmp_path / "restored", input=log.backup())
    assert "6 messages and 12 done" in qd("repair", log.save(tmp_path / "data"), tmp_path / "repaired").stdout
    assert stories_in(tmp_path / "restored") == stories_in(tmp_path / "repaired") == told
    restored = opened(tmp_path / "restored")
    assert restored.call("get", queue="jobs", key="k3")["message"]["result"] == "result 03"
    restored.advance(FOR_EVER)
    assert restored.call("stats", queue="jobs")["done"] == 0
    restored.close()


@pytest.mark.parametrize(
    ("part", "change"), [("result", {"result_lost": True}), ("body", {"body": b"", "damaged": True})]
)
def test_damage_to_a_done_message_is_told_and_does_not_bring_it_back(qd, log, told, tmp_path, part, change):
    log.checkpoint()
    run = log.writer.engine.state.queues["jobs"].history.last_put_with("k3")
    log.flip(sum(run.result if part == "result" else (run.position, run.length)) - 1)
    log.restart()
    (message,) = [it for it in told[0]["done"] if it["key"] == "k3"]
    message |= change
    if part == "result":
        del message["result"]
    assert stories(log)[0] == told[0]
    (report,) = qd.json("repair", log.save(tmp_path / "data"), tmp_path / "repaired", code=6)
    assert losses(report) == {"lost_history": {"jobs": [[message["id"]] * 2]}}
    assert stories_in(tmp_path / "repaired")[0] == told[0]
    log.call("compact")
    assert stories(log)[0] == told[0]


def test_a_damaged_page_of_the_history_brings_no_finished_work_back(qd, log, tmp_path):
    queue = Queue(log, "jobs")
    made = [queue.put(bytes(1500), keep_ms=FOR_EVER) for _ in range(20)]
    for _ in made:  # The acks lie among much that is gone, and their segments go.
        log.put(bytes(9000), queue="finished")
        log.call("pop", queue="finished")
        queue.settle("ack", queue.take())
    queue.put("live")
    log.checkpoint()
    runs = log.writer.engine.state.queues["jobs"].history.runs
    (position, length), lost = runs.pages[1].image.saved, [run.id for run in runs.rows_of(runs.pages[1])]
    log.stop()
    log.flip(position + length - 1)
    (report,) = qd.json("repair", log.save(tmp_path / "data"), tmp_path / "repaired", code=6)
    found, _ = stories_in(tmp_path / "repaired")
    assert ([it["body"] for it in found["ready"]], found["dead"]) == (["live"], [])
    assert [it["id"] for it in found["done"]][::-1] == [it for it in made if it not in lost]
    assert report["lost_history"] == {"jobs": [[lost[0], lost[-1]]]}


def test_a_kept_message_whose_pop_finds_damage_is_dead_and_not_done(log):
    queue = Queue(log, "jobs")
    message_id = queue.put("to be damaged", keep_ms=HOUR)
    log.checkpoint()
    log.flip_text(b"to be damaged")
    log.restart()
    assert queue.pop()["messages"] == []
    assert (queue.state(message_id), queue.stats()["done"]) == ("dead", 0)


def test_a_restore_lets_a_follow_up_take_over(qd, log, tmp_path):
    queue = Queue(log, "jobs")
    queue.put("running", key="k")
    queue.take()
    queue.put("follow-up", key="k", replace=True)
    qd("restore", "-", "--data", tmp_path / "restored", input=log.backup())
    assert [it["body"] for it in stories_in(tmp_path / "restored")[0]["ready"]] == ["follow-up"]


def test_a_follow_up_is_not_stranded_when_the_take_before_it_is_lost(qd, log, tmp_path):
    queue = Queue(log, "jobs")
    queue.put("running", key="k")
    position, length = log.frame_of("take", queue="jobs")
    queue.put("follow-up", key="k", replace=True)
    log.stop()
    log.overwrite(position, bytes(length))
    qd("repair", log.save(tmp_path / "data"), tmp_path / "repaired", code=6)
    assert "follow-up" in [it["body"] for it in stories_in(tmp_path / "repaired")[0]["ready"]]


@pytest.mark.parametrize("page_rows", [4, 128])
def test_a_checkpoint_of_a_varied_history_fits_the_room_that_is_kept_for_it(page_rows):
    log, rng = (
        Log(tuning=dataclasses.replace(QUIET, page_rows=page_rows, extent_bytes=1 << 20)),
        random.Random(1),
    )
    queue = Queue(log, "jobs")
    for number in range(600):
        options = {"keep_ms": rng.randrange(FOR_EVER, 2 * FOR_EVER), "priority": rng.randrange(256)}
        queue.put(
            "x" * rng.randrange(300), delay_ms=number % 2, key=rng.choice([None, str(number)]), **options
        )
        log.advance(rng.choice([1, 1 << 29]))
        for _ in range(number % 50 == 0):
            queue.settle("nack", queue.take(), error="e" * 99, delay_ms=0)
        queue.settle("ack", queue.take(), result=rng.choice([None, "r"]))
    log.writer.space.measure()
    footprint, writing = (
        log.writer.space.footprint,
        log.writer.spawn(log.writer.maintenance.write_checkpoint(())),
    )
    log.settle()
    assert queue.stats()["done"] == 600
    assert footprint / 5 < writing.result().written_bytes <= footprint
    log.close()


@pytest.fixture
def full():
    """A disk that is full of kept messages, put in wide batches."""
    log = Log(MemoryDisk(capacity=400 << 10))
    log.call("configure", queue="jobs", settings={"keep_ms": FOR_EVER})
    log.put(*[b"x"] * 1500)
    with refused("disk_full"):
        while True:
            log.put(bytes(1000), queue="filler")
    yield log
    log.close()


def test_a_full_disk_refuses_results_and_progress_but_no_plain_ack(full):
    queue = Queue(full, "jobs")
    taken = queue.take()
    with refused("disk_full", "without a `result`"):
        queue.settle("ack", taken, result="r")
    with refused("disk_full"):
        full.call("progress", lease=taken["lease"], id=ids(taken)[0], value="1")
    assert (queue.settle("ack", taken), queue.state(ids(taken)[0])) == (1, "done")


def test_a_full_disk_drains_to_the_end_though_its_oldest_history_must_go(full, caplog):
    queue, acked = Queue(full, "jobs"), []
    with caplog.at_level(logging.WARNING):
        while (taken := queue.take())["messages"]:
            queue.settle("ack", taken)
            acked += ids(taken)
    done = ids(queue.peek(state="done", max=10_000))[::-1]
    assert len(acked) == 1500 and 0 < len(done) < 1500 and done == acked[-len(done) :]
    assert caplog.text.count("lapse early") == 1
