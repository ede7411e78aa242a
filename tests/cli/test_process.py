"""What only a real process shows: pipes, terminals, signals and what it imports."""

import os
import pty
import signal
import subprocess
import sys
from contextlib import suppress

import pytest

from tests.support.environment import eventually

QD = [sys.executable, "-m", "qd"]
CONTROLS = "\x1b]0;title\x07\x1b[2J\r\x9b\u202e"


@pytest.fixture
def on_terminal(shell_env):
    def run(*arguments, typed=b""):
        ours, theirs = pty.openpty()
        with subprocess.Popen(
            [*QD, *arguments], stdin=theirs, stdout=theirs, stderr=theirs, env=shell_env
        ) as qd:
            os.close(theirs)
            os.write(ours, typed)
            screen = b""
            with suppress(OSError):  # Linux ends a terminal's output with EIO.
                while chunk := os.read(ours, 65536):
                    screen += chunk
        os.close(ours)
        return qd.returncode, screen.decode().replace("\r\n", "\n")

    return run


@pytest.mark.parametrize(
    "command", [["pop"], ["pop", "--json"], ["take"], ["peek"], ["cat"], ["get", "--key", "k"], ["export"]]
)
def test_a_message_cannot_drive_the_terminal(on_terminal, queue, command):
    queue.call("put", body=CONTROLS, key="k", group=CONTROLS, headers={CONTROLS: CONTROLS})
    code, screen = on_terminal(command[0], queue, *command[1:])
    assert code == 0
    assert "title" in screen
    assert screen.replace("\n", "").isprintable()


@pytest.mark.parametrize("flags", [[], ["--result"], ["--json"]])
def test_a_history_cannot_drive_the_terminal(on_terminal, queue, flags):
    [id_] = queue.fill("x", keep_ms=3_600_000)
    queue.settle_next("nack", error=CONTROLS, delay_ms=0)
    lease = queue.call("take")["lease"]
    queue.wire.call("progress", lease=lease, id=id_, value=CONTROLS)
    queue.wire.call("ack", lease=lease, all=True, result=CONTROLS)
    code, screen = on_terminal("get", queue, str(id_), *flags)
    assert (code, "title" in screen, screen.replace("\n", "").isprintable()) == (0, True, True)


def test_a_table_fits_the_terminal(on_terminal, queue):
    queue.fill("x" * 500)
    _, screen = on_terminal("peek", queue)
    assert len(screen.splitlines()[-1]) == 80
    assert screen.endswith("x…\n")


@pytest.mark.parametrize(("typed", "code", "left"), [(b"y\n", 0, 0), (b"\n", 1, 11)])
def test_a_terminal_is_asked_before_many_are_destroyed(on_terminal, queue, typed, code, left):
    queue.fill(*["x"] * 11)
    exit_code, screen = on_terminal("purge", queue, typed=typed)
    assert f"Remove 11 messages (ready) from {queue}? [y/N]" in screen
    assert (exit_code, len(queue.bodies())) == (code, left)


def test_long_work_shows_progress_on_a_terminal_only(on_terminal, qd, queue, tmp_path):
    (tmp_path / "lines").write_text('{"body": "x"}\n' * 2500)
    code, screen = on_terminal("import", queue, tmp_path / "lines")
    assert code == 0
    assert "2500/2500" in screen
    assert qd("import", queue, tmp_path / "lines").stderr == ""


@pytest.mark.parametrize("command", ["cat", "export"])
def test_a_closed_pipe_ends_the_command_quietly(shell_env, queue, command):
    queue.fill(*["x" * 1000] * 1000)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*QD, command, queue], env=shell_env, **pipes) as qd:
        qd.stdout.readline()
        qd.stdout.close()
        assert (qd.stderr.read(), qd.wait()) == (b"", 141)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_output_that_cannot_be_written_is_an_error(shell_env, queue):
    queue.fill("x")
    with open("/dev/full", "wb") as full:
        qd = subprocess.run(
            [*QD, "export", queue], env=shell_env, stdout=full, stderr=subprocess.PIPE, text=True
        )
    assert (qd.returncode, qd.stderr) == (1, "qd: [Errno 28] No space left on device\n")


def test_ctrl_c_ends_a_wait_in_one_line(shell_env, queue):
    with subprocess.Popen(
        [*QD, "pop", queue, "--wait", "1m"],
        env=shell_env,
        stderr=subprocess.PIPE,
        # A test run in the background would hand down an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as qd:
        eventually(lambda: queue.call("stats")["waiting"])
        qd.send_signal(signal.SIGINT)
        assert (qd.stderr.read(), qd.wait()) == (b"qd: interrupted\n", 130)


def test_verbose_logs_to_standard_error_without_the_token(shell_env):
    for arguments in (["-v", "ping"], ["ping", "-v"]):
        qd = subprocess.run(
            [*QD, *arguments, "--token", "s3cret"], env=shell_env, capture_output=True, text=True
        )
        assert shell_env["QD_URL"].removeprefix("qd://") in qd.stderr
        assert "s3cret" not in qd.stderr


@pytest.mark.parametrize("arguments", [["-h"], ["put", "imports", "x"]])
def test_commands_import_neither_the_daemon_nor_rich(shell_env, arguments):
    command = [sys.executable, "-X", "importtime", "-m", "qd", *arguments]
    timings = subprocess.run(command, env=shell_env, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in timings.splitlines()}
    assert "click" in imported
    assert not imported & {"rich", "uvloop", "asyncio", "qd.engine", "qd.store"}


@pytest.mark.parametrize(
    ("line", "code"), [("pop {} >&-", 2), ("purge {} <&-", 1), ("put {} --lines <&-", 0), ("cat {} 2>&-", 0)]
)
def test_a_closed_stream_costs_no_message_and_no_traceback(shell_env, queue, line, code):
    queue.fill(*["x"] * 11)
    qd = subprocess.run(f"qd {line.format(queue)}", shell=True, env=shell_env, capture_output=True)
    assert (qd.returncode, len(queue.bodies())) == (code, 11)
    assert b"Traceback" not in qd.stderr
