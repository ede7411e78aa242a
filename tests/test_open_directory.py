"""`--data` on a directory that an application or another command has open."""

import errno
import os
import socket
import stat
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

import qd
from qd.cli import storage
from qd.cli.directory import DirectoryClient
from qd.server import hosting, listener, sockets
from qd_client import Client
from tests.support.command import Qd
from tests.support.environment import eventually

run = Qd(None)
command = partial(DirectoryClient, retry_s=30, waits=False)


@pytest.fixture
def data(tmp_path):
    qd.open(tmp_path / "data").close()
    return tmp_path / "data"


def sockets_in(data):
    return sorted(it.name for it in data.iterdir() if it.is_socket())


@pytest.mark.parametrize("name", ["data", "100% deep " * 20], ids=["short", "long"])
def test_commands_reach_an_application(tmp_path, name):
    with qd.open(data := tmp_path / name) as app:
        app.put("q", "from the application")
        assert run("pop", "q", "--data", data).stdout == "from the application"
        run("put", "q", "from a command", "--data", data)
        assert app.pop("q").body == "from a command"
        assert f"process {os.getpid()}" in run("clients", "--data", data).stdout
    assert not sockets_in(data)
    assert "no application has" in run("clients", "--data", data, code=3).stderr


def test_a_put_waits_for_the_applications_result(data):
    with qd.open(data) as app, ThreadPoolExecutor(1) as threads:
        threads.submit(lambda: app.take("q", wait=30).ack("done"))
        assert run("put", "q", "x", "--data", data, "--wait", "30s").stdout == "done"


def test_only_the_directorys_owner_can_use_the_sockets(data):
    data.chmod(0o755)
    if os.geteuid() == 0:
        os.chown(data, 4321, 4321)
    umask = os.umask(0)
    try:
        with command(data):
            found = [(data / name).stat() for name in sockets_in(data)]
    finally:
        os.umask(umask)
    assert [(stat.S_IMODE(it.st_mode), it.st_uid) for it in found] == [(0o600, data.stat().st_uid)] * 2


@pytest.mark.parametrize("words", [["ls"], ["clients"], ["backup", "-"]], ids=lambda it: it[0])
def test_another_user_is_told_to_run_as_the_owner(data, monkeypatch, words):
    with qd.open(data), monkeypatch.context() as another:  # No mode would keep root out.
        another.setattr(sockets, "connect", lambda *_: None)
        another.setattr(os, "access", lambda path, *_, **__: not str(path).endswith(sockets.SERVICE))
        assert "run this as the directory's owner" in run(*words, "--data", data, code=1).stderr


def test_the_sockets_that_a_crash_left_are_replaced(data):
    for name in sockets.SERVICE, sockets.HANDOVER:
        with socket.socket(socket.AF_UNIX) as stale, sockets.address_of(data, name) as address:
            stale.bind(str(address))
    run("backup", data.parent / "backup", "--data", data)
    with qd.open(data):
        assert sockets_in(data) == [sockets.SERVICE]
        run("ping", "--data", data)


def test_a_users_file_with_the_sockets_name_is_left_alone(data, caplog):
    (data / sockets.SERVICE).write_text("mine")
    with qd.open(data) as app:
        app.put("q", "x")
        assert "another file has that name" in caplog.text
    assert run("pop", "q", "--data", data).stdout == "x"
    assert (data / sockets.SERVICE).read_text() == "mine"


def test_a_file_system_without_sockets_still_opens_and_serves_a_workers_jobs(data, monkeypatch, caplog):
    def refuse(path, mode, bind=listener._bind_unix):
        if path.name != "jobs":
            raise OSError(errno.EPERM, os.strerror(errno.EPERM))
        return bind(path, mode)

    monkeypatch.setattr(listener, "_bind_unix", refuse)
    with qd.open(data) as app:
        app.put("q", "x")
        assert "--data cannot reach this process" in caplog.text
        assert "--data cannot reach" in run("ls", "--data", data, code=1).stderr
    with (
        command(data) as worker,
        sockets.address_of(data.parent, "jobs") as address,
        Client(worker._listen(address)) as job,
    ):
        assert job.length("q") == 1


def test_a_lease_taken_through_the_socket_outlives_the_command_and_the_application(data):
    with qd.open(data) as app:
        app.put("q", "x")
        [taken] = run.json("take", "q", "--lease", "1h", "--data", data)
    with qd.open(data) as app:
        assert app.take("q") is None
        run("ack", taken["lease"], "--data", data)


def test_a_backup_is_made_while_the_application_goes_on(data):
    with qd.open(data) as app:
        app.put("q", "saved")
        run("backup", data.parent / "backup", "--data", data)
        assert app.stats()["last_backup_at_ms"]
    run("restore", data.parent / "backup", "--data", data.parent / "new")
    assert run("pop", "q", "--data", data.parent / "new").stdout == "saved"


def test_a_backup_begins_again_if_the_application_closes(data, monkeypatch):
    def close_after_the_first(call, op, **args):
        result = call(op, **args)
        app.close()
        return result

    copy = storage.copy_log
    monkeypatch.setattr(
        storage, "copy_log", lambda call, *it: copy(partial(close_after_the_first, call), *it)
    )
    with qd.open(data) as app:
        app.put("q", "saved")
        run("backup", data.parent / "backup", "--data", data)
    assert "1 message" in run("verify", data.parent / "backup").stdout


def test_tools_that_need_the_directory_alone_say_who_has_it(data):
    with qd.open(data):
        assert "an application that has it open" in run("verify", data, code=1).stderr
    with command(data):
        assert "a command with --data" in run("repair", data, data.parent / "new", code=1).stderr


def test_open_waits_for_a_directory_that_is_briefly_held(data):
    with pytest.raises(ValueError, match="wait must be"):
        qd.open(data, wait=float("nan"))
    with qd.open(data) as first:
        first.put("q", "x")
        closing = threading.Timer(0.4, first.close)
        closing.start()
        with qd.open(data, wait=60) as second:
            assert second.length("q") == 1
        closing.join()


def test_a_waiting_command_outlasts_the_one_that_it_joined(data):
    with command(data) as first, command(data) as second, ThreadPoolExecutor(1) as threads:
        waiting = threads.submit(second.call, "take", queue="q", wait_ms=60_000)
        eventually(lambda: first.stats("q")["waiting"])
        first.close()
        run("put", "q", "x", "--data", data)
        assert [it["body"] for it in waiting.result()["messages"]] == ["x"]


def test_commands_give_way_to_an_application_and_store_each_message_once(data, monkeypatch):
    def send(client, queue):
        sent = 0
        while not done.wait(0.005):
            client.put(queue, str(sent))
            sent += 1
        return [str(number) for number in range(sent)]

    def both_go_on(client):
        lengths = {queue: client.length(queue) for queue in "ab"}
        eventually(lambda: all(client.length(queue) > lengths[queue] for queue in "ab"))

    monkeypatch.setattr(hosting, "_COMMANDS_TURN_S", 0)
    done = threading.Event()
    with command(data) as first, command(data) as second, ThreadPoolExecutor(2) as threads:
        sent = {"a": threads.submit(send, first, "a"), "b": threads.submit(send, second, "b")}
        try:
            for _ in range(2):
                with qd.open(data) as app:
                    both_go_on(app)
                both_go_on(first)
        finally:
            done.set()
        for queue, bodies in sent.items():
            assert bodies.result() == [it["body"] for it in run.json("cat", queue, "--data", data)]


def test_a_command_outlasts_a_killed_application_whose_forked_child_lives_on(data):
    script = """
import os, sys, qd
app = qd.open(sys.argv[1])
print(flush=True)
input()
if os.fork() == 0:
    print(flush=True)
sys.stdin.read()
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen([sys.executable, "-c", script, data], **pipes) as app:
        app.stdout.readline()
        with command(data) as client, sockets.connect(data) as idle:
            client.put("q", "before")
            app.stdin.write(b"\n")
            app.stdout.readline()
            client.put("q", "after the fork")
            app.kill()
            idle.settimeout(20)
            assert idle.recv(1) == b""
            client.put("q", "after the kill")
            assert client.length("q") == 3
