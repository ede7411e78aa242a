"""The recipes of guide.md, python.md and security.md, under the faults that they are meant for."""

import re
import shutil
import sqlite3
import ssl
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from qd.testing import Daemon
from qd_client import Client, Unreachable
from tests.support.environment import eventually, require

DOCS = Path(__file__).parents[2] / "docs"


def block(page, holding):
    blocks = re.findall(r"^```\w+\n(.*?)^```", (DOCS / page).read_text(), re.MULTILINE | re.DOTALL)
    (code,) = [code for code in blocks if holding in code]
    return code


def names_in(code):
    names = {"__name__": "recipe"}
    exec(code, names)
    return names


def let_the_lease_run_out(client, message):
    message.extend(0.001)
    eventually(lambda: client.length("deletions"))


def release(client, message):
    message.release()


def redrive(client, message):
    message.nack(dead=True)
    assert client.redrive("deletions", all=True) == 1


@pytest.mark.parametrize("come_back", [let_the_lease_run_out, release, redrive])
def test_the_undo_recipe_claims_no_undo_once_a_worker_had_the_job(daemon, come_back, monkeypatch, capsys):
    undo = re.search(r'UNDO = """(.*?)"""', block("guide.md", "UNDO ="), re.DOTALL)[1]
    monkeypatch.setenv("QD_URL", daemon.url)
    with Client() as client:
        client.put("deletions", "x", key="user-42")
        come_back(client, client.take("deletions"))
        names_in(undo), names_in(undo)
        client.put("deletions", "x", key="user-42")
        names_in(undo)
    assert capsys.readouterr().out.splitlines() == ["stopped, but it may have run", "too late", "undone"]


def test_the_database_recipe_records_each_payment_once_across_logs(qd_daemon, tmp_path, monkeypatch):
    recipe, path = names_in(block("guide.md", "ON CONFLICT")), tmp_path / "shop.db"
    monkeypatch.setenv("QD_URL", qd_daemon.url)

    def qd(*arguments):
        subprocess.run([sys.executable, "-m", "qd", *arguments], check=True, capture_output=True)

    with Client() as client, closing(sqlite3.connect(path)) as database:
        database.execute(recipe["TABLE"])
        first, first_log = client.put("payments", json={"cents": 1}), client.hello()["log_id"]
        qd("backup", tmp_path / "backup")
        recipe["consume_one"](path)

        qd_daemon.kill()
        shutil.rmtree(qd_daemon.data)
        qd_daemon.start()
        assert client.put("payments", json={"cents": 2}) == first
        recipe["consume_one"](path)

        qd_daemon.kill()
        shutil.rmtree(qd_daemon.data)
        qd("restore", tmp_path / "backup", "--data", qd_daemon.data)
        qd_daemon.start()
        assert client.length("payments") == 1 and client.hello()["log_id"] != first_log
        recipe["consume_one"](path)
        assert database.execute("SELECT cents FROM payments ORDER BY cents").fetchall() == [(1,), (2,)]


def test_a_put_repeated_as_advised_is_stored_once_though_the_first_was_consumed(daemon, proxy):
    send_receipt = names_in(block("python.md", "def send_receipt"))["send_receipt"]
    with Client(daemon.url) as worker, Client(proxy.url, retry_for=0) as producer:
        proxy.drop_reply(to=b"put", then=lambda: worker.take("receipts").ack())
        assert send_receipt(producer, 7) == "stored earlier"
        assert worker.stats("receipts")["put_total"] == worker.stats("receipts")["done_total"] == 1
        assert send_receipt(producer, 8) == "stored"


def test_strict_checking_names_the_remedy_for_a_plain_ca_and_accepts_that_of_the_page(tmp_path, connect):
    require("openssl")
    commands = block("security.md", "openssl req").replace("\\\n", "").splitlines()
    make_ca, make_certificate = [line[2:] for line in commands if line.startswith("$ openssl")]

    def run(command):
        subprocess.run(command, shell=True, check=True, cwd=tmp_path)

    def ping():
        context = ssl.create_default_context(cafile=tmp_path / "ca.pem")
        context.verify_flags |= ssl.VERIFY_X509_STRICT  # As from Python 3.13.
        connect(daemon.url, ssl=context).ping()

    run(make_ca.replace("-addext keyUsage=critical,keyCertSign", ""))
    run(make_certificate)
    files = ["--tls-cert", str(tmp_path / "qd.pem"), "--tls-key", str(tmp_path / "qd.key")]
    with Daemon(tmp_path / "data", *files) as daemon:
        with pytest.raises(Unreachable, match=r"key usage.*-addext keyUsage=critical,keyCertSign"):
            ping()
        run(re.sub(r"-(newkey|pkeyopt) \S+", "", make_ca).replace("-keyout", "-key"))
        ping()
