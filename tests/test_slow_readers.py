"""Replies wait for the output budget, and only a reader that has stalled is cut off."""

import os
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import msgpack
import pytest

from qd.settings.config import KIB, MIB
from qd.testing import Daemon
from tests.support.environment import eventually
from tests.support.wire import Refused, Wire, frame

# The daemon's own sizes and times would make these tests take minutes.
SMALL_AND_QUICK = """
from qd.server.node import Node
from qd.writer import output, waiters
output.BUDGET_BYTES, output._TICK_S, output._STALLED_TICKS = 16 << 20, 0.2, {stalled_ticks}
waiters._FEWER_AFTER_MS, waiters._BUSY_AFTER_MS = {fewer_after_ms}, {busy_after_ms}
Node.drain_s = 0.2
"""
BODY = bytes(32 * KIB)
LARGE = bytes(15 * MIB)
FOR_EVER = 10**9


@pytest.fixture
def start(tmp_path):
    """Starts a daemon, and returns it with a connection to it."""

    @contextmanager
    def started(stalled_ticks=5, fewer_after_ms=FOR_EVER, busy_after_ms=FOR_EVER):
        patch = SMALL_AND_QUICK.format(
            stalled_ticks=stalled_ticks, fewer_after_ms=fewer_after_ms, busy_after_ms=busy_after_ms
        )
        (tmp_path / "sitecustomize.py").write_text(patch)
        env = os.environ | {"PYTHONPATH": str(tmp_path)}
        with Daemon(tmp_path / "data", env=env) as daemon, Wire(daemon.port) as wire:
            yield daemon, wire
            assert "Traceback" not in daemon.log

    with ExitStack() as stack:
        yield lambda **times: stack.enter_context(started(**times))


class Reader:
    """Pops, and reads the reply at a pace of its own."""

    def __init__(self, daemon, **args):
        self.socket, self._data = socket.socket(), bytearray()
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 64 * KIB)
        self.socket.settimeout(30)
        self.socket.connect(("127.0.0.1", daemon.port))
        self.socket.sendall(frame([1, "pop", args]))

    def read(self, size):
        if not (data := self.socket.recv(size)):
            raise ConnectionResetError
        self._data += data

    def dawdle(self, seconds):
        """Too slowly for the daemon's socket to become writable within the time of a stall."""
        for _ in range(int(seconds / 0.04)):
            self.read(16 * KIB)
            time.sleep(0.04)

    def bodies(self, pause_s=0):
        while len(self._data) < 4 + int.from_bytes(self._data[:4], "big"):
            self.read(MIB)
            time.sleep(pause_s)
        return [message["body"] for message in msgpack.unpackb(self._data[4:])[2]["messages"]]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()


def exit_code(daemon):
    return os.waitid(os.P_PID, daemon.pid, os.WEXITED | os.WNOWAIT).si_status


def hog(daemon, wire):
    """A reader whose reply takes most of the budget."""
    wire.call("put", queue="hog", body=LARGE)
    reader = Reader(daemon, queue="hog")
    reader.read(1)
    return reader


def test_readers_that_ask_for_more_than_the_budget_each_get_a_whole_reply(start):
    daemon, wire = start()
    for _ in range(6):
        wire.call("put", queue="q", bodies=[BODY] * 300)

    def pop(_):
        with Reader(daemon, queue="q", max=300) as reader:
            return reader.bodies(pause_s=0.001)

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(pop, range(6))) == [[BODY] * 300] * 6
    assert "cut off" not in daemon.log


def test_slow_reader_loses_nothing_while_large_replies_wait_and_small_ones_pass(start):
    daemon, wire = start()
    wire.call("put", queue="q", bodies=[BODY] * 300)
    with hog(daemon, wire) as slow, Wire(daemon.port) as other:
        large, peek = wire.send("pop", queue="q", max=299), other.send("peek", queue="q", max=299)
        assert len(wire.call("take", queue="q")["messages"]) == 1
        slow.dawdle(2)
        assert wire.call("stats", queue="q")["ready"] == 299
        assert slow.bodies() == [LARGE]
        assert len(wire.result(large)["messages"]) == 299
        assert len(other.result(peek)["messages"]) in (0, 299)
    assert "cut off" not in daemon.log


def test_stalled_reader_is_cut_off_and_logged_once_another_waits(start):
    daemon, wire = start()
    wire.call("put", queue="q", body=LARGE)
    with hog(daemon, wire) as stalled:
        assert wire.call("pop", queue="q")["messages"][0]["body"] == LARGE
        assert f"cut off '127.0.0.1:{stalled.socket.getsockname()[1]}'" in daemon.log
        with pytest.raises(ConnectionError):
            stalled.bodies()


def test_pop_that_waits_too_long_for_room_gets_fewer_messages_or_else_busy(start):
    daemon, wire = start(stalled_ticks=FOR_EVER, fewer_after_ms=100, busy_after_ms=1000)
    wire.call("put", queue="many", bodies=[BODY] * 300)
    wire.call("put", queue="one", body=LARGE)
    with hog(daemon, wire):
        got = len(wire.call("pop", queue="many", max=300)["messages"])
        assert 0 < got < 300
        with pytest.raises(Refused) as refusal:
            wire.call("pop", queue="one")
        assert refusal.value.code == "busy"
        assert wire.call("stats")["ready"] == 301 - got


def test_client_that_leaves_while_its_pop_waits_for_room_loses_nothing(start):
    daemon, wire = start(stalled_ticks=FOR_EVER)
    wire.call("put", queue="q", body=LARGE)
    with hog(daemon, wire) as slow:
        with Reader(daemon, queue="q"):
            eventually(lambda: wire.call("stats")["waiting"])
        eventually(lambda: not wire.call("stats")["waiting"])
        assert slow.bodies() == [LARGE]
    assert wire.call("pop", queue="q")["messages"][0]["body"] == LARGE


def test_stop_waits_for_a_slow_reader_that_goes_on_sending(start):
    daemon, wire = start()
    with hog(daemon, wire) as slow:
        os.kill(daemon.pid, signal.SIGTERM)
        slow.dawdle(1.5)
        for _ in range(len(LARGE) // (64 * KIB) - 30):
            slow.socket.sendall(frame([2, "ping", {}]))
            slow.read(64 * KIB)
        assert slow.bodies() == [LARGE]
    assert exit_code(daemon) == 0 and "cut off" not in daemon.log


def test_stop_cuts_off_a_stalled_reader_and_says_so(start):
    daemon, wire = start()
    with hog(daemon, wire):
        assert daemon.stop() == 0
    assert "while the daemon stops" in daemon.log
