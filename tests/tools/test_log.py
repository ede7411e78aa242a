import os
import pty
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from qd.records.schema import FORMAT_VERSION, RECORDS

GOLDEN = Path(__file__).parents[1] / "golden" / f"format-{FORMAT_VERSION}"
QD = [sys.executable, "-m", "qd"]


def test_text_and_json_give_one_line_for_each_operation(qd):
    lines, objects = qd("log", GOLDEN).stdout.splitlines(), qd.json("log", GOLDEN)
    assert [line.split()[:2] for line in lines] == [
        [f"{it['file']}:{it['offset']}", it["op"]] for it in objects
    ]
    assert {it["op"] for it in objects} == RECORDS.keys() - {
        "bury",
        "atomic",
        "take_each",
        "ack_each",
        "hand_over",
    }
    two_puts, firing, publishes = ["put", "put"], ["put", "advance"], ["put", "put", "skip_copies", "put"]
    received = ["put", "put"]
    assert [it["op"] for it in objects if it.get("atomic")] == two_puts + 2 * firing + publishes + received


def test_gathered_takes_and_acks_come_apart(qd, log, tmp_path):
    log.put("a", "b")
    leases = [log.result(tag)["lease"] for tag in [log.send("take", queue="jobs") for _ in "ab"]]
    log.result(max(log.send("ack", lease=lease, all=True) for lease in leases))
    shown = [(it["op"], it["lease"], it.get("spans")) for it in qd.json("log", log.save(tmp_path / "d"))[2:]]
    assert shown == [("take", 1, [[1, 1]]), ("take", 2, [[2, 1]]), ("ack", 1, None), ("ack", 2, None)]


def test_users_text_cannot_drive_the_terminal_or_break_a_line(qd, log, tmp_path):
    log.put("x", queue="grüße")
    log.call("nack", lease=log.take(queue="grüße"), all=True, error="\x1b[2J\x9b\n\u202e\u2028")
    lines = qd("log", log.save(tmp_path / "data")).stdout.splitlines()
    assert len(lines) == 4 and all(map(str.isprintable, lines)) and '"grüße"' in lines[1]


def test_damage_is_named_and_passed_over(qd, log, tmp_path):
    position, length = log.frame_of("put", queue="lost", body="x")
    log.put("x")
    log.overwrite(position, bytes(length))
    result = qd("log", log.save(tmp_path / "data"), code=1)
    assert [line.split()[1:3] for line in result.stdout.splitlines()[1:]] == [["put", 'queue="jobs"']]
    assert f"0000000001.log at offset {position & 0xFFFFFFFF}" in result.stderr


def test_a_closed_pipe_ends_it_quietly():
    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run([*QD, "log", GOLDEN], stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (done.returncode, done.stderr) == (141, b"")


@pytest.mark.parametrize(("command", "step"), [("log", b"Reading"), ("repair", b"Writing")])
def test_progress_shows_on_a_terminal(command, step, tmp_path):
    ours, theirs = pty.openpty()
    arguments, shown = [*QD, command, GOLDEN, *[tmp_path / "new"] * (command == "repair")], b""
    env = os.environ | {"TERM": "xterm", "COLUMNS": "80"}
    with subprocess.Popen(arguments, stdout=subprocess.DEVNULL, stderr=theirs, env=env) as process:
        os.close(theirs)
        with suppress(OSError):
            while data := os.read(ours, 4096):
                shown += data
    os.close(ours)
    assert process.returncode == 0 and step in shown
