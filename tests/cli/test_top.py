import os
import re
import signal
import subprocess
import sys
import termios
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest
from rich.cells import cell_len

from qd.cli import activity
from tests.cli.terminal import CONTROL, Terminal
from tests.support.command import Qd
from tests.support.environment import eventually
from tests.support.transcript import check_transcript

HOME, LEAVE_SCREEN, SHOW_CURSOR = "\x1b[H", "\x1b[?1049l", "\x1b[?25h"
LAST_LINE = "q quit"


class Screen(Terminal):
    def shows(self, check):
        """The lines of the latest whole frame, once they pass the check."""

        def passing():
            frames = [CONTROL.sub("", frame) for frame in self.read().split(HOME) if LAST_LINE in frame]
            lines = [line.strip("\r") for line in frames[-1].split("\n")] if frames else []
            return lines and check(lines) and lines

        return eventually(passing)

    def shows_text(self, text):
        return self.shows(lambda lines: any(text in line for line in lines))


@pytest.fixture
def top(shell_env):
    @contextmanager
    def run(*arguments, columns=100, lines=12):
        terminal = Screen(columns, lines)
        command = [sys.executable, "-m", "qd", "top", "--interval", "200ms", *arguments]
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal.theirs)
        with subprocess.Popen(
            command,
            **streams,
            env=shell_env,
            # A test run in the background would hand down an ignored SIGINT.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        ) as terminal.process:
            try:
                yield terminal
            finally:
                terminal.process.kill()
                terminal.close()

    return run


def test_a_pipe_gets_one_plain_table_with_the_deepest_first(qd, client, queue):
    client.put_many(f"{queue}.a", ["x"] * 2)
    client.put(f"{queue}.a", "x", delay=600)
    client.take(f"{queue}.a")
    client.put_many(f"{queue}.b", ["x"] * 1200)
    client.call("configure", queue=f"{queue}.b", settings={"paused": True})
    titles, b, a = map(str.split, qd("top", queue, "--interval", "100ms").stdout.splitlines())
    assert titles == ["QUEUE", "READY", "DELAYED", "LEASED", "DEAD", "PUT/S", "DONE/S", "OLDEST"]
    assert a[:7] == [f"{queue}.a", "1", "1", "1", "0", "0", "0"]
    assert (b[:2], b[-1]) == ([f"{queue}.b", "1,200"], "paused")


def test_rates_follow_from_the_totals_also_of_queues_that_begin_again(client, queue, monkeypatch):
    clock = SimpleNamespace(now=1.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(activity, "time", clock)
    watched = activity.Activity(client, queue, 1)

    def rates_after(seconds):
        clock.now += seconds
        return [(row.put_per_s, row.done_per_s) for row in watched.read().rows]

    queue.fill(*["x"] * 100)
    assert rates_after(0) == [(None, None)]
    queue.fill(*["x"] * 30)
    queue.call("pop", max=10)
    client.put_many(f"{queue}.new", ["x"] * 8)
    assert rates_after(2) == [(15, 5), (4, 0)]
    queue.call("delete")
    queue.fill(*["x"] * 6)
    assert rates_after(2) == [(3, 0), (2, 0)]


def test_many_queues_are_read_less_often(qd_client):
    qd_client.call("atomic", ops=[["put", {"queue": f"q{n}", "body": "x"}] for n in range(2500)])
    reading = activity.Activity(qd_client, None, 1).read()
    assert (len(reading.rows), reading.every_s) == (2500, 2.5)


def test_the_screen_follows_the_queues_the_keys_and_the_window(top, client, queue):
    for number in range(20):
        client.put_many(f"{queue}.{number:02}", ["x"] * (number + 1))
    with top(queue) as terminal:
        lines = terminal.shows_text("1-7 of 20")
        assert (len(lines), lines[4].split()[:2]) == (12, [f"{queue}.19", "20"])
        client.put_many(f"{queue}.00", ["x"] * 999)
        terminal.shows(lambda lines: re.match(rf"{queue}\.00 +1,000 .*▂█", lines[4]))
        terminal.type("\x1b[B\x1b[6~")
        terminal.shows_text("9-15 of 20")
        terminal.type("sssss")
        assert terminal.shows_text("sort: name")[5].startswith(f"{queue}.01")
        terminal.resize(40, 8)
        lines = terminal.shows(lambda lines: len(lines) == 8)
        assert max(map(cell_len, lines)) == 40
        assert lines[4].split()[:2] == [f"{queue}.00", "1,000"]


def test_a_name_can_neither_drive_the_terminal_nor_break_the_table(top, client, queue):
    client.put(f"{queue}[red]\u202e\u2028:smile:", "x")
    client.put(queue + "界" * 80, "x")
    with top(queue, columns=120) as terminal:
        lines = terminal.shows_text("[red]\\u202e\\u2028:smile:")
    assert all(line.isprintable() and cell_len(line) <= 120 for line in lines)
    assert len({cell_len(line[: line.index(" 1 ")]) for line in lines[4:6]}) == 1


@pytest.mark.parametrize(("how", "code"), [("q", 0), (signal.SIGINT, 0), (signal.SIGTERM, 143)])
def test_every_way_out_restores_the_terminal(top, queue, how, code):
    with top(queue) as terminal:
        terminal.shows_text("No queues.")
        assert not termios.tcgetattr(terminal.theirs)[3] & termios.ECHO
        if how == "q":
            terminal.type(how)
        else:
            terminal.process.send_signal(how)
        eventually(lambda: terminal.read() and terminal.process.poll() is not None)
        assert terminal.process.returncode == code
        assert terminal.read().endswith(LEAVE_SCREEN + SHOW_CURSOR)
        assert termios.tcgetattr(terminal.theirs)[3] & termios.ECHO


def test_a_daemon_that_goes_away_is_reported_and_never_blocks_the_keys(top, qd_daemon, qd_client):
    qd_client.put("jobs", "x")
    with top("--url", qd_daemon.url) as terminal:
        terminal.shows_text("jobs")
        qd_daemon.kill()
        terminal.shows_text("Trying again")
        Qd(qd_daemon.url)("top", code=3)
        qd_daemon.start()
        terminal.shows(lambda lines: not lines[2].strip())
        os.kill(qd_daemon.pid, signal.SIGSTOP)
        terminal.shows_text("not answering")
        terminal.type("q")
        assert terminal.process.wait(10) == 0


def test_an_interval_that_would_flood_the_daemon_is_refused(qd):
    assert "at least 100ms" in qd("top", "--interval", "0", code=2).stderr


def test_the_manual_shows_what_is_printed(qd_daemon, tmp_path):
    page = Path(__file__).parents[2] / "docs" / "dashboard.md"
    check_transcript(page.read_text(), tmp_path, QD_URL=qd_daemon.url)
