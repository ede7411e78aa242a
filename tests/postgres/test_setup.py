"""Starting on a database that is wrong, unsafe or restricted."""

import subprocess
import sys
from contextlib import closing

import pytest

from qd.errors import Fatal
from qd.records.position import Damage
from qd.server.failover import postgres_node
from qd.settings.config import Limits, Tuning
from qd.store.postgres import postgres_store
from qd_client import Client, QdError
from tests.postgres.rig import Member
from tests.store.log import Log, on_a_loop
from tests.support.postgres import PASSWORD, new_log_name, url_of
from tests.support.proxy import Proxy


@on_a_loop
async def lead_once(url, log=None):
    store = postgres_store(url, log or new_log_name(), Tuning())
    try:
        await (await Log(store).lead()).add("note")
    finally:
        await store.close()


@on_a_loop
async def start_and_stop(url, log, **options):
    node = postgres_node(url, log, Limits(), Tuning(), **options)
    await node.start()
    await node.close()


def test_a_log_that_must_exist_is_never_created_and_a_new_one_is_announced(cluster, caplog):
    log = new_log_name()
    with pytest.raises(Fatal, match=f"there is no log {log}"):
        start_and_stop(cluster.url, log, must_exist=True)
    assert cluster.sql("SELECT to_regnamespace($1)", f'"qd_{log}"') == [(None,)]
    for must_exist in False, True, False:
        start_and_stop(cluster.url, log, must_exist=must_exist)
    assert caplog.text.count("made a new, empty log") == 1


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda url: url.replace(PASSWORD, PASSWORD + "-typo"), "password authentication failed"),
        (lambda url: url + "x", 'database "postgresx" does not exist'),
        (lambda url: url + "?sslmode=sometimes", "sslmode"),
        (lambda url: url + "?sslmod=require", '"sslmod"'),
        (lambda url: url + "?synchronous_commit=off", "has synchronous_commit off"),
        (lambda url: url + "?default_transaction_read_only=on&takeover_ms=300", "read-only"),
    ],
)
def test_a_wrong_setting_is_named(cluster, change, cause):
    with pytest.raises(Fatal, match=cause) as refusal:
        lead_once(change(cluster.url))
    assert PASSWORD not in str(refusal.value)


def test_an_unreachable_database_is_one_line_without_the_password(cluster):
    with Proxy(cluster.port) as proxy:
        proxy.refusing = True
        url = url_of(f"127.0.0.1:{proxy.port}", takeover_ms=200)
        command = [sys.executable, "-m", "qd", "serve", "-v", "--listen", "127.0.0.1:0", "--store", url]
        done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.returncode == 1
    assert f"cannot open log default in postgresql://127.0.0.1:{proxy.port}/postgres" in done.stderr
    assert PASSWORD not in done.stderr + done.stdout and "Traceback" not in done.stderr


def test_a_silent_host_does_not_hide_the_next(cluster, caplog):
    with Proxy(cluster.port) as silent:
        silent.freeze()
        lead_once(url_of(f"127.0.0.1:{silent.port}", cluster.host, takeover_ms=600))
        assert silent.accepted == 1
    assert "has no synchronous standby" in caplog.text


def test_a_short_takeover_time_still_lets_a_distant_server_answer(cluster):
    with Proxy(cluster.port) as distant:
        distant.delay = 0.02  # Each way, so that a login takes longer than the takeover time.
        lead_once(url_of(f"127.0.0.1:{distant.port}", takeover_ms=200), log := new_log_name())
    assert cluster.sql(f'SELECT count(*) FROM "qd_{log}".extent_1') == [(1,)]


def test_fsync_off_stops_a_daemon_and_refuses_a_start(cluster):
    with closing(Member([cluster.port], new_log_name(), 1000)) as daemon:
        daemon.start()
        cluster.configure(fsync="off")
        try:
            with pytest.raises(QdError), Client(daemon.url, retry_for=0) as client:
                client.put("q", "never confirmed")
            assert daemon.exit_code() == 1
            assert "has fsync off" in daemon.log and PASSWORD not in daemon.log
            with pytest.raises(Fatal, match="has fsync off"):
                lead_once(cluster.url)
        finally:
            cluster.configure(fsync="on")


def test_a_role_needs_only_a_schema_of_its_own(cluster):
    cluster.sql(f"CREATE ROLE modest LOGIN PASSWORD '{PASSWORD}'")
    url, log = cluster.url.replace("//qd:", "//modest:"), new_log_name()
    with pytest.raises(Fatal, match=f'give this role the schema "qd_{log}"'):
        lead_once(url, log)
    cluster.sql(f'CREATE SCHEMA "qd_{log}" AUTHORIZATION modest')
    lead_once(url, log)
    assert cluster.sql(f'SELECT count(*) FROM "qd_{log}".extent_1') == [(1,)]


@pytest.mark.parametrize(
    ("harm", "cause"),
    [
        ("UPDATE {}.head SET format = 99", "format version 99"),
        ("DELETE FROM {}.head", "no head row"),
        ("DROP TABLE {}.head", "no head row"),
        ("DROP TABLE {}.manifest", "manifest is missing"),
        ("DROP TABLE {}.extent_1", "frame is missing"),
    ],
)
def test_a_harmed_log_is_refused_and_never_served_empty(cluster, harm, cause):
    lead_once(cluster.url, log := new_log_name())
    cluster.sql(harm.format(f'"qd_{log}"'))
    with pytest.raises((Fatal, Damage), match=cause):
        lead_once(cluster.url, log)
