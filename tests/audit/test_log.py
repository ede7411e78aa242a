"""The audit trail in the log of a real daemon, and who is named in it."""

import json
import logging
import os
import re
import signal
import subprocess
import sys
from itertools import takewhile

import qd
from qd import __version__
from qd.server import outlet
from qd.testing import Daemon
from qd_client import Client
from tests.support.environment import eventually
from tests.support.guarded import Guarded
from tests.support.wire import Wire


def test_json_names_token_address_and_client_on_every_transport(tmp_path):
    path = tmp_path / "s"
    with Guarded(tmp_path, "--log-format", "json", "--listen", str(path)) as daemon:
        with daemon.tcp("root") as wire:
            wire.call(
                "schedule", queue="q", name="n", cron="@yearly", body="PRIVATE", headers={"h": "PRIVATE"}
            )
            wire.call("put", queue="mine.a", bodies=["PRIVATE"] * 3)
            wire.call("hello", version=1, name="laptop")
            wire.call("remove", queue="mine.a", offset=0)
            address = f"127.0.0.1:{wire.socket.getsockname()[1]}"
        with daemon.http("admin") as http:
            http.call("purge", queue="mine.a", state="ready")
        with Client(f"qd+unix://{path}", token=daemon.secrets["admin-all"], name="cron") as client:
            client.delete("q")
        assert daemon.stop() == 0
    lines = [it for it in map(json.loads, daemon.log.splitlines()) if it["logger"] == "qd.audit"]
    fields = "action", "token_name", "address", "client", "queue", "count"
    assert [tuple(map(line.get, fields)) for line in lines] == [
        ("start", None, None, None, None, None),
        ("schedule", "root", address, None, "q", None),
        ("remove", "root", address, "laptop", "mine.a", 1),
        ("purge", "admin", "http 127.0.0.1", None, "mine.a", 2),
        ("delete", "admin-all", "local", "cron", "q", 0),
        ("stop", None, None, None, None, None),
    ]
    assert (lines[0]["details"]["version"], lines[-1]["details"]) == (__version__, {"reason": "SIGTERM"})
    assert not [it for it in ("PRIVATE", *daemon.secrets.values()) if it in daemon.log]


def test_text_survives_a_quiet_level_and_names_stay_inside_their_field(tmp_path):
    names = ['a" count=9 b="', "a\naudit: stop", '\u2028\x1b[2J\\" x="', "password=x", "a://b:c@d", "Zoë"]
    with Daemon(tmp_path / "data", "--log-level", "error") as daemon, Wire(daemon.port) as wire:
        for name in names:
            wire.call("hello", version=1, name=name)
            wire.call("delete", queue="q")
        os.kill(daemon.pid, signal.SIGINT)
        eventually(lambda: "SIGINT" in daemon.log)
    start, *lines, stop = daemon.log.splitlines()
    assert f'INFO audit: start version="{__version__}"' in start
    assert stop.endswith('INFO audit: stop reason="SIGINT"')
    shape = re.compile(r'\S+ INFO audit: delete queue="q" count=0 address="[\d.:]+" client=(".*")')
    assert [json.loads(shape.fullmatch(line)[1]) for line in lines] == names
    assert all(map(str.isprintable, lines)) and "Zoë" in lines[-1]


def test_a_log_that_nobody_reads_holds_up_no_client_and_later_tells_all_and_the_cause_of_a_stop(tmp_path):
    data = tmp_path / "data"
    command = [sys.executable, "-m", "qd", "serve", "--data", data, "--listen", "127.0.0.1:0"]
    names = [f"{number:0250}" for number in range(500)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as daemon:
        try:
            with Wire(int(daemon.stdout.readline().rpartition(":")[2])) as wire:
                for name in names:
                    wire.send("delete", queue=name)
                wire.call("delete", queue="last")
            lines = list(takewhile(lambda line: 'queue="last"' not in line, daemon.stderr))
            data.rename(tmp_path / "moved")
            last_words = daemon.stderr.read()
        finally:
            daemon.kill()
    assert re.findall(r'audit: delete queue="(\w+)"', "".join(lines)) == names
    assert re.search(r'audit: stop reason=".*while the log was in use.*\nqd: ', last_words, re.DOTALL)


def test_beyond_its_backlog_the_log_tells_of_the_gap_and_the_exit_waits_for_no_absent_reader(monkeypatch):
    monkeypatch.setattr(outlet, "MOST_BYTES", 1000)
    monkeypatch.setattr(outlet, "PATIENCE_S", 0.01)
    reading, writing = os.pipe()
    with open(reading) as reader, open(writing, "wb") as writer:
        log = outlet.Outlet(writer, b"lost %d\n".__mod__)
        for number in range(2000):
            log.write(b"%099d\n" % number)
        log.finish()
        expected, gaps = 0, 0
        while expected < 2000:
            if (line := reader.readline()).startswith("lost"):
                expected, gaps = expected + int(line.split()[1]), gaps + 1
            else:
                assert int(line) == expected
                expected += 1
        assert gaps and int(line) == 1999


def test_an_embedding_program_gets_the_events_only_if_it_asks(tmp_path, caplog):
    with qd.open(tmp_path / "data") as client:
        client.delete("unheard")
        client.ping()
        assert not [it for it in caplog.records if it.name == "qd.audit"]
        caplog.set_level(logging.INFO, "qd.audit")
        client.delete("heard")
    (event,) = [it.audit for it in caplog.records if it.name == "qd.audit"]
    assert (event["queue"], event["address"]) == ("heard", "local") and event["client"].startswith("process ")
