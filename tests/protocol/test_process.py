"""How `qd serve` stops, and how it refuses to start."""

import os
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, suppress

import pytest

from tests.protocol.helpers import MIB, Queue, bodies
from tests.support.environment import require
from tests.support.wire import Wire, frame

each_signal = pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT], ids=["SIGTERM", "Ctrl-C"])


def exit_code(daemon):
    """Wait for the daemon to end by itself, and leave it for `daemon` to reap."""
    ended = os.waitid(os.P_PID, daemon.pid, os.WEXITED | os.WNOWAIT)
    return ended.si_status if ended.si_code == os.CLD_EXITED else -ended.si_status


@each_signal
def test_signal_answers_what_is_in_flight_and_exits_0(own_daemon, number):
    with Wire(own_daemon.port) as worker, Wire(own_daemon.port) as producer:
        waiting = Queue(worker, "idle").wait()
        puts = (frame([n, "put", {"queue": "jobs", "body": str(n)}]) for n in range(2000))
        producer.socket.sendall(b"".join(puts))
        replies = [producer.receive()]
        os.kill(own_daemon.pid, number)
        with suppress(ConnectionError):
            while True:
                replies.append(producer.receive())
        assert worker.result(waiting) == {"messages": []}
        assert exit_code(own_daemon) == 0
    assert "Traceback" not in own_daemon.log
    own_daemon.restart()
    with Wire(own_daemon.port) as link:
        assert Queue(link, "jobs").bodies() == [str(tag) for tag, error, _ in replies if not error]


def test_connections_that_are_opening_neither_hold_up_a_stop_nor_lose_a_reply(own_daemon):
    answered = []
    with ExitStack() as stack:
        # It accepts these over ten turns of its loop, so the stop finds some at each step of their opening.
        os.kill(own_daemon.pid, signal.SIGSTOP)
        links = [stack.enter_context(Wire(own_daemon.port)) for _ in range(640)]
        for number, link in enumerate(links):
            link.send("put", queue="jobs", body=str(number))
        os.kill(own_daemon.pid, signal.SIGTERM)
        os.kill(own_daemon.pid, signal.SIGCONT)
        assert exit_code(own_daemon) == 0
        for number, link in enumerate(links):
            with suppress(ConnectionError):
                assert link.receive()[1] is None
                answered.append(str(number))
    assert "Traceback" not in own_daemon.log
    own_daemon.start()
    with Wire(own_daemon.port) as link:
        assert sorted(Queue(link, "jobs").bodies()) == sorted(answered)


def test_stopping_daemon_finishes_sending_a_popped_message(own_daemon):
    with Wire(own_daemon.port) as link, Wire(own_daemon.port) as watcher:
        Queue(link, "jobs").put(bytes(12 * MIB))
        tag = link.send("pop", queue="jobs")
        Queue(watcher, "jobs").until(ready=0)
        os.kill(own_daemon.pid, signal.SIGTERM)
        assert bodies(link.result(tag)) == [bytes(12 * MIB)]
    assert exit_code(own_daemon) == 0


def refusal(data, port=0, prefix=()):
    """Start a daemon that must not serve, and return the one line that it prints."""
    command = [*prefix, sys.executable, "-m", "qd", "serve", "--data", data, "--listen", f"127.0.0.1:{port}"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.returncode > 0
    assert done.stdout == ""
    (line,) = done.stderr.splitlines()
    return line


def test_second_daemon_on_a_directory_is_refused_and_the_first_goes_on(qd_daemon, queue):
    queue.put("a")
    line = refusal(qd_daemon.data)
    assert str(qd_daemon.data) in line
    assert "another" in line.lower()
    queue.put("b")
    assert queue.bodies() == ["a", "b"]


def test_port_in_use_is_refused(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        line = refusal(tmp_path / "data", port)
    assert str(port) in line
    assert "in use" in line


def test_unwritable_directory_is_refused(tmp_path):
    tmp_path.chmod(0o500)
    # Root ignores permission bits unless it gives up that capability.
    prefix = [require("setpriv"), "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    line = refusal(tmp_path / "data", prefix=prefix)
    assert str(tmp_path / "data") in line
    assert "permission denied" in line.lower()


def test_file_in_place_of_the_directory_is_refused_and_left_alone(tmp_path):
    (path := tmp_path / "data").write_text("precious")
    assert str(path) in refusal(path)
    assert path.read_text() == "precious"
