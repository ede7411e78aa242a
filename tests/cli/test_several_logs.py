"""`qd ls` and `qd top` over several logs, and the commands that refuse them."""

import click
import pytest

from qd.cli import main
from qd.cli.activity import Reading, Row, summed_rows
from qd.cli.status import _summed
from qd.testing import Daemon
from qd_client import Client
from tests.cli.test_top import top  # noqa: F401 - a fixture
from tests.support.proxy import Proxy


@pytest.fixture(scope="module")
def other(tmp_path_factory):
    with Daemon(tmp_path_factory.mktemp("other")) as running:
        yield running


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    """So that a busy machine does not pass for a log that hangs."""
    monkeypatch.setattr("qd.cli.logs._HEARTBEAT_S", 15)


@pytest.fixture
def both(daemon, other, client, queue):
    """The options for two logs, which hold 3 and 20 messages of QUEUE.both."""
    with Client(other.url) as second:
        second.put_many(f"{queue}.both", ["xy"] * 20)
        second.configure(f"{queue}.both", paused=True)
        second.put(f"{queue}.alone", "x")
    client.put_many(f"{queue}.both", ["x"] * 3)
    return "--url", daemon.url, "--url", other.url


@pytest.fixture
def away(other):
    """A way to `other` that is closed until a test opens it."""
    with Proxy(other.port) as proxy:
        proxy.refusing = True
        yield proxy


def test_ls_sums_the_counts_and_takes_the_longest_wait(qd, both, queue, other):
    alone, shared = qd.json("ls", queue, *both)
    [later] = qd.json("ls", shared["name"], "--url", other.url)
    assert (alone["name"], alone["ready"], alone["paused"]) == (f"{queue}.alone", 1, False)
    assert (shared["ready"], shared["put_total"], shared["bytes"]) == (23, 23, 43)
    assert shared["paused"] is True
    assert shared.keys() == later.keys()
    assert _summed([later | {"oldest_ready_ms": ms} for ms in (5, 9, 2)])["oldest_ready_ms"] == 9
    cells = qd("ls", queue, *both).stdout.splitlines()[-1].split()
    assert (cells[1], cells[-1]) == ("23", "paused")


@pytest.mark.parametrize("command", [["ls"], ["top", "--interval", "100ms"]], ids=["ls", "top"])
class TestInAPipe:
    def test_an_empty_url_does_not_stand_for_qd_url(self, qd, command, both, daemon, monkeypatch):
        monkeypatch.setenv("QD_URL", daemon.url)
        assert "one of them is empty" in qd(*command, *both, "--url", "", code=2).stderr

    def test_a_log_under_two_addresses_counts_once(self, qd, command, both, queue, away):
        away.refusing = False
        result = qd(*command, f"{queue}.both", *both, "--url", away.url)
        assert result.stdout.splitlines()[1].split()[1] == "23"
        assert f"127.0.0.1:{away.port} serves the same log" in result.stderr

    def test_a_log_that_is_down_is_named_and_fails_the_sum(self, qd, command, both, queue, away):
        address = f"127.0.0.1:{away.port}"
        down = "--url", f"qd://:hush@{address},{address}"
        result = qd(*command, f"{queue}.both", *down, *both[:2], code=3)
        assert result.stdout.splitlines()[1].split()[1] == "3"
        assert f"{address} is left out" in result.stderr
        assert "lacks 1 of the 2 logs" in result.stderr
        assert "hush" not in result.output
        assert "No queues" not in qd(*command, *down, *down, code=3).output


def test_a_log_that_hangs_is_left_out(qd, both, queue, away, monkeypatch):
    monkeypatch.setattr("qd.cli.logs._HEARTBEAT_S", 0.1)
    away.refusing = False
    away.freeze()
    result = qd("ls", queue, "--url", away.url, "--url", away.url, code=3)
    assert "stopped answering" in result.stderr


def test_the_screen_follows_a_log_that_comes_and_goes(top, both, queue, away):  # noqa: F811
    def shows(ready, about):
        return terminal.shows(lambda lines: about in lines[0] and lines[4].split()[1:2] == [ready])

    with top(f"{queue}.both", "--url", away.url, *both[:2]) as terminal:
        assert shows("3", "1 log missing")[2].startswith(f"127.0.0.1:{away.port}: ")
        away.refusing = False
        lines = shows("paused", "2 logs")
        assert (lines[1].split()[0], lines[2].strip()) == ("23", "")
        away.refusing = True
        away.cut()
        shows("3", "1 log missing")


def test_rows_add_up_though_one_log_has_been_read_less_often():
    known = Row("q", 1, 2, 3, 4, 5, 6, 900, False, 10.0, 20.0, (7, 8, 1))
    new = Row("q", 10, 20, 30, 40, 50, 60, 500, True, None, None, (10,))
    readings = [(log, Reading([row], {}, 0, 1)) for log, row in [("a", known), ("b", new), ("c", known)]]
    assert summed_rows(readings) == [Row("q", 12, 24, 36, 48, 60, 72, 900, True, 20.0, 40.0, (14, 16, 12))]


def commands_with_a_url(group, *path):
    context = click.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        if isinstance(command, click.Group):
            yield from commands_with_a_url(command, *path, name)
        elif any("--url" in parameter.opts for parameter in command.params):
            yield *path, name


def test_every_other_command_refuses_a_second_url(qd, daemon):
    others = set(commands_with_a_url(main)) - {("ls",), ("top",), ("worker",)}
    assert {("put",), ("backup",), ("schedule", "ls")} <= others
    for command in others:
        assert "Give --url once" in qd(*command, *["--url", daemon.url] * 2, code=2).stderr, command


def test_urls_and_a_directory_exclude_each_other(qd, both, tmp_path):
    assert "not both" in qd("ls", *both, "--data", tmp_path, code=2).stderr


@pytest.mark.parametrize("command", ["ls", "ping"])
def test_qd_url_is_one_url_though_it_has_a_space(qd, daemon, command):
    qd.url = f"{daemon.url}, 127.0.0.1:{daemon.port}"
    assert "same log" not in qd(command).stderr
