"""The real daemon, on real files."""

import os
import re
import subprocess
import sys
from contextlib import suppress
from zlib import crc32

import pytest

from qd.testing import Daemon
from tests.support.environment import eventually, require
from tests.support.harness import Harness
from tests.support.wire import Wire

SEGMENT = "0000000001.log"


def contents(data):
    return {path.name: path.read_bytes() for path in data.iterdir()}


def overwrite(data, old, new):
    """In the segment that holds `old`. Return its name and the offset."""
    ((name, at),) = [(name, it.index(old)) for name, it in contents(data).items() if old in it]
    with (data / name).open("r+b") as file:
        file.seek(at)
        file.write(new)
    return name, at


def refusal(data):
    """The one line with which a daemon refuses to start, having changed nothing."""
    before = contents(data)
    command = [sys.executable, "-m", "qd", "serve", "--data", data, "--listen", "127.0.0.1:0"]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert ended.returncode != 0 and contents(data) == before
    (line,) = ended.stderr.splitlines()
    return line


def bodies(wire, queue="q"):
    return [message["body"] for message in wire.call("peek", queue=queue, max=10_000)["messages"]]


def patched(tmp_path, code):
    """An environment in which the daemon first runs `code`."""
    (tmp_path / "sitecustomize.py").write_text(code)
    return os.environ | {"PYTHONPATH": str(tmp_path)}


def test_a_torn_tail_is_mended_unaided(qd_daemon, wire):
    wire.call("put", queue="q", body="whole")
    wire.call("put", queue="q", body="torn " * 400)
    qd_daemon.kill()
    overwrite(qd_daemon.data, b"torn " * 100, bytes(512))
    qd_daemon.start()
    assert re.search(rf"unfinished write in \S+{SEGMENT} at offset \d+", qd_daemon.log)
    with Wire(qd_daemon.port) as again:
        again.call("put", queue="q", body="later")
    qd_daemon.restart()
    with Wire(qd_daemon.port) as again:
        assert bodies(again) == ["whole", "later"]


def test_damage_before_the_tail_is_refused_with_file_and_offset(qd_daemon, wire):
    wire.call("put", queue="q", body="early")
    wire.call("put", queue="q", body="later")
    qd_daemon.kill()
    name, at = overwrite(qd_daemon.data, b"early", b"E")
    line = refusal(qd_daemon.data)
    assert at - 100 < int(re.search(rf"{name} at offset (\d+)", line)[1]) <= at
    assert "qd repair" in line


@pytest.mark.parametrize("name", ["manifest-a", SEGMENT])
def test_an_unknown_format_version_is_refused(qd_daemon, name):
    qd_daemon.stop()
    data = (qd_daemon.data / name).read_bytes()
    if name == SEGMENT:
        label = data[:10] + (99).to_bytes(4, "big") + data[14:34]
        newer = label + crc32(label).to_bytes(4, "big") + data[38:]
    else:
        body = data.split(b"\n")[1]
        newer = b"qd manifest 99 %08x\n%s\n" % (crc32(body, 99), body)
    (qd_daemon.data / name).write_bytes(newer)
    assert re.search(rf"{name} has format version 99.*upgrade qd", refusal(qd_daemon.data))


def put_behind_a_checkpoint(daemon, queues):
    """After this no start reads the bodies, and none is in memory."""
    with Wire(daemon.port) as wire:
        for queue in queues:
            wire.call("put", queue=queue, bodies=["before", f"body of {queue}", "after"])
        wire.call("compact")
    daemon.stop()


def test_a_damaged_body_goes_dead_with_its_error_however_it_is_found(qd_daemon):
    ops = "take", "pop", "peek", "compact"
    put_behind_a_checkpoint(qd_daemon, ops)
    for path in qd_daemon.data.glob("*.log"):
        if b"body of" in (data := path.read_bytes()):
            path.write_bytes(data.replace(b"body of", b"b0dy of"))
    qd_daemon.start()
    with Wire(qd_daemon.port) as wire:
        for op in ops:
            if op == "compact":
                wire.call("compact")
                assert wire.call("stats")["moved_bytes"] > 0
            found = wire.call("take" if op == "compact" else op, queue=op, max=3)["messages"]
            assert [message["body"] for message in found] == ["before", "after"]
            assert re.search(rf"queue '{op}' is dead: .*\.log at offset \d+", qd_daemon.log)
    qd_daemon.restart()
    with Wire(qd_daemon.port) as wire:
        for op in ops:
            (dead,) = wire.call("peek", queue=op, state="dead", max=3)["messages"]
            assert (dead["body"], dead["damaged"]) == (b"", True)
            assert re.search(r"damaged, in \S+\.log at offset \d+", dead["error"])


def test_a_damaged_pop_leaves_its_key_to_one_message():
    harness = Harness()
    harness.call("put", queue="q", body="body of the first", key="k", dedup_ms=1000)
    harness.call("compact")
    harness.restart()
    for data in harness.disk.files.values():
        data[:] = data.replace(b"body of", b"b0dy of")
    assert harness.call("pop", queue="q") == {"messages": []}
    second = harness.call("put", queue="q", body="second", key="k")
    harness.advance(2000)
    assert harness.call("put", queue="q", body="third", key="k") == second | {"duplicate": True}
    harness.close()


SLOW_READS = """
import os, time
pread = os.pread

def slow(*args):
    data = pread(*args)
    while b"body of cold" in data and os.path.exists({gate!r}):
        open({waiting!r}, "w").close()
        time.sleep(0.01)
    return data

os.pread = slow
"""


def test_a_slow_read_of_one_queue_does_not_stop_another(tmp_path):
    gate, waiting = tmp_path / "gate", tmp_path / "waiting"
    env = patched(tmp_path, SLOW_READS.format(gate=str(gate), waiting=str(waiting)))
    with Daemon(tmp_path / "data", env=env) as daemon:
        put_behind_a_checkpoint(daemon, ["cold", "other"])
        daemon.start()
        gate.touch()
        with Wire(daemon.port) as wire:
            slow = wire.send("take", queue="cold")
            eventually(waiting.exists)
            wire.call("put", queue="other", body="new")
            assert bodies(wire, "other") == ["before", "body of other", "after", "new"]
            gate.unlink()
            assert wire.result(slow)["messages"][0]["body"] == "before"


class Load:
    """Puts, takes and acks, with some still in flight when the daemon is killed."""

    def __init__(self):
        self.sent, self.confirmed, self.acked, self.ack_sent = 0, set(), set(), set()

    def run_and_kill(self, daemon, rounds):
        with Wire(daemon.port) as wire:
            for left in reversed(range(rounds)):
                taken = wire.call("take", queue="q", max=3)
                numbers = {int(message["body"]) for message in taken["messages"]}
                ack = numbers and wire.send("ack", lease=taken["lease"], all=True)
                self.ack_sent |= numbers
                puts = {
                    n: wire.send("put", queue="q", body=f"{n:500}") for n in range(self.sent, self.sent + 8)
                }
                self.sent += 8
                if not left:
                    daemon.kill()
                with suppress(ConnectionError):
                    if ack:
                        wire.result(ack)
                        self.acked |= numbers
                    self.confirmed.update(number for number, put in puts.items() if wire.result(put))

    def faults(self, daemon):
        with Wire(daemon.port) as wire:
            ready = [int(body) for body in bodies(wire)]
            leased = wire.call("peek", queue="q", state="leased", max=100)["messages"]
        held = ready + [int(message["body"]) for message in leased]
        faults = {
            "lost": self.confirmed - self.ack_sent - set(held),
            "back": self.acked & set(held),
            "out of order or doubled": ready != sorted(set(ready)),
        }
        return [name for name, found in faults.items() if found]


def test_repeated_kills_under_load_lose_nothing(qd_daemon):
    load = Load()
    for rounds in 1, 40, 7, 90:
        load.run_and_kill(qd_daemon, rounds)
        qd_daemon.start()
        assert load.faults(qd_daemon) == []
    assert len(load.confirmed) > 1000


NO_SYNC = """
import functools, os
from qd.server import daemon
from qd.store.disk import Disk

# A small log's early checkpoints would show the loss as damage.
daemon.Tuning = functools.partial(daemon.Tuning, small_extent_bytes=16 << 20)

async def commit(disk, file, offset, pieces, length):
    os.pwritev(file, pieces, offset)

Disk.commit = commit
"""


@pytest.mark.parametrize(("patch", "faults"), [("", []), (NO_SYNC, ["lost"])], ids=["as it is", "no sync"])
def test_a_real_power_cut_loses_nothing_unless_the_sync_is_taken_out(tmp_path, mount, patch, faults):
    """The image under a mounted file system holds only what was synced, so a copy of it is a power cut."""
    image, copy, load = tmp_path / "image", tmp_path / "copy", Load()
    subprocess.run([require("mkfs.ext4"), "-q", image, "96m"], check=True, capture_output=True)
    before = mount("before", "-o", "loop,commit=600", image)
    with Daemon(before / "new" / "data", env=patched(tmp_path, patch)) as daemon:
        load.run_and_kill(daemon, 60)
    subprocess.run(["cp", "--sparse=always", image, copy], check=True)
    with Daemon(mount("after", "-o", "loop", copy) / "new" / "data") as daemon:
        assert load.faults(daemon) == faults


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
def test_files_that_root_writes_belong_to_the_owner_of_the_directory(tmp_path):
    os.chown(tmp_path, 4321, 4322)
    with Daemon(tmp_path):
        pass
    assert {(path.stat().st_uid, path.stat().st_gid) for path in tmp_path.iterdir()} == {(4321, 4322)}
