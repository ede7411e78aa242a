import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from qd import __version__
from qd.cli import _TARGETS
from tests.support.command import Qd


def test_version(qd):
    assert qd("--version").stdout == f"qd {__version__}\n"


@pytest.mark.parametrize("command", _TARGETS)
def test_every_command_is_listed_and_has_help(qd, command):
    assert f"\n  {command} " in qd("-h").stdout
    assert "--verbose" in qd(command, "-h").stdout


def test_a_mistyped_command_gets_a_suggestion(qd):
    assert "purge" in qd("prge", code=2).stderr


def test_a_bad_url_is_a_usage_error(qd):
    assert "--url" in qd("ping", "--url", "ftp://127.0.0.1:1", code=2).stderr


def test_an_unreachable_daemon_is_named_in_one_line(qd):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        [line] = qd("put", "q", "x", "--url", f"qd://{address}", code=3).stderr.splitlines()
    assert address in line


def test_retry_waits_for_a_daemon_that_is_away(qd_daemon, qd_client):
    qd_daemon.kill()
    with ThreadPoolExecutor() as pool:
        started = pool.submit(qd_daemon.start)
        Qd(qd_daemon.url)("put", "q", "x", "--retry", "1m")
        started.result()
    assert qd_client.length("q") == 1


def test_data_works_on_a_stopped_directory_only(qd_daemon):
    qd, data = Qd(qd_daemon.url), ["--data", qd_daemon.data]
    qd("put", "q", "served")
    [line] = qd("cat", "q", *data, code=1).stderr.splitlines()
    assert str(qd_daemon.data) in line
    qd_daemon.stop()
    qd("put", "q", "--lines", *data, input="offline")
    assert qd("pop", "q", *data).stdout == "served"
    qd_daemon.start()
    assert qd("cat", "q").stdout == "offline\n"


def test_a_mistyped_directory_is_not_created(qd, tmp_path):
    qd("ls", "--data", tmp_path / "typo", code=2)
    assert not (tmp_path / "typo").exists()


def test_a_directory_without_a_log_is_left_alone(qd, tmp_path):
    assert "holds no qd log" in qd("ls", "--data", tmp_path, code=2).stderr
    assert not list(tmp_path.iterdir())


def test_data_and_url_exclude_each_other(qd, tmp_path):
    assert "not both" in qd("ls", "--data", tmp_path, "--url", qd.url, code=2).stderr
