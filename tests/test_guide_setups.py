"""The log shipper and the two logs of guide.md, as printed but for their addresses."""

import os
import re
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from qd_client import Client
from tests.support.command import Qd
from tests.support.environment import eventually
from tests.support.proxy import Proxy
from tests.support.transcript import check_transcript

GUIDE = (Path(__file__).parents[1] / "docs" / "guide.md").read_text()


def section(title, addresses):
    """Every address in it must be one of `addresses`, and becomes the test's own."""
    text = GUIDE.split(f"\n## {title}\n")[1].split("\n## ")[0]
    return re.sub(r"(?:central|127\.0\.0\.1):\d+", lambda found: addresses[found[0]], text)


def block(text, language):
    (code,) = re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    return code


def inline(text, start):
    (command,) = re.findall(rf"`({start}[^`]*)`", text)
    return command


@pytest.fixture
def start(tmp_path):
    """Runs a line of shell until the test ends."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"

    def kill(process):
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)

    def start(line, **pipes):
        options = {"cwd": tmp_path, "env": os.environ | {"PATH": path}, "start_new_session": True}
        process = running.enter_context(subprocess.Popen(line, shell=True, bufsize=0, **options, **pipes))
        running.callback(kill, process)
        return process

    with ExitStack() as running:
        yield start


@pytest.fixture
def link(qd_daemon):
    """To the central daemon, and down at first."""
    with Proxy(qd_daemon.port) as proxy:
        proxy.refusing = True
        yield proxy


@pytest.fixture
def shipper(link):
    return section("A log shipper", {"central:7733": f"127.0.0.1:{link.port}"})


def bodies(client):
    return [message.body for message in client.peek("logs", max=100)]


def test_the_gate_ships_each_record_once_through_a_broken_link_and_a_kill(
    shipper, link, qd_client, start, tmp_path
):
    (tmp_path / "gate.py").write_text(block(shipper, "python"))
    run_gate = inline(shipper, "python gate.py")
    admitted = [f"admitted A-{number}" for number in range(17, 22)]

    def buffered():
        stats = Qd(None).json("stats", "logs", "--data", tmp_path / "buffer")[0]
        return stats["ready"] + stats["leased"]

    gate = start(f"exec {run_gate}", stdin=subprocess.PIPE)
    gate.stdin.write(b"A-17\nA-18\n")
    eventually(lambda: link.accepted and buffered() == 2)
    check_transcript(shipper, tmp_path)

    # The link returns, and breaks again once the central daemon has the records but the gate cannot know.
    link.drop_reply(to=b"A-17", then=lambda: setattr(link, "refusing", True))
    link.refusing = False
    eventually(lambda: link.dropped_replies and link.refusing)
    gate.stdin.write(b"A-19\n")
    eventually(lambda: buffered() == 3)
    gate.kill()
    gate.wait()
    eventually(lambda: bodies(qd_client) == admitted[:2])

    link.refusing = False
    gate = start(run_gate, stdin=subprocess.PIPE)
    gate.stdin.write(b"A-20\n")
    eventually(lambda: admitted[3] in bodies(qd_client))

    link.refusing = True
    link.cut()
    gate.communicate(b"A-21\n", timeout=30)
    assert (gate.returncode, bodies(qd_client)) == (0, admitted[:4])

    link.refusing = False
    assert start(inline(shipper, "qd forward")).wait(30) == 0
    assert bodies(qd_client) == admitted
    assert qd_client.peek("logs")[0].headers == {"host": socket.gethostname()}


def serve(start, line):
    daemon = start(f"exec {line}", stdout=subprocess.PIPE)
    return re.search(r"qd://(\S+)", daemon.stdout.readline().decode())[1]


def test_a_log_file_is_shipped_from_the_shell(shipper, link, qd_client, start, tmp_path):
    url = f"qd://{serve(start, 'qd serve --data buffer --listen 127.0.0.1:0')}"
    log = tmp_path / "app.log"
    log.touch()
    for line in block(shipper, "sh").splitlines():
        start(f"export QD_URL={url}; {line}")
    written = []

    def write():
        written.append(f"line {len(written)}")
        with log.open("a") as file:
            print(written[-1], file=file)

    with Client(url) as buffer:
        eventually(lambda: write() or buffer.length("logs"))  # `tail` starts at the end that it finds.
    link.refusing = False
    write()

    def arrived():
        return [message.body for message in qd_client.peek("logs", max=10_000)]

    eventually(lambda: written[-1] in arrived())
    assert arrived() == written[written.index(arrived()[0]) :]


def test_two_logs_share_the_customers_and_one_worker_serves_both(start, tmp_path):
    printed = ["127.0.0.1:7741", "127.0.0.1:7742"]
    serving = block(section("Two logs", dict.fromkeys(printed, "127.0.0.1:0")), "sh").splitlines()
    addresses = [serve(start, line) for line in serving]
    text = section("Two logs", dict(zip(printed, addresses, strict=True)))
    (tmp_path / "accounts.py").write_text(block(text, "python"))

    check_transcript(text, tmp_path)

    done = sorted((tmp_path / "done.txt").read_text().splitlines(), key=lambda line: line.split()[0])
    assert done == [f"{who} {it}" for who in ("ada", "bob", "cora") for it in ("open", "deposit", "close")]
