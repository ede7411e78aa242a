"""`python -m qd_client.sqlalchemy`"""

import logging
import signal
import sys

import pytest
import sqlalchemy as sa

from qd_client._outbox.sending import LOGGER
from qd_client.sqlalchemy import _command
from tests.outbox.rig import text_of
from tests.postgres.test_pooler import LEFT_IN_SESSION, pgbouncer
from tests.support.environment import eventually
from tests.support.postgres import PASSWORD
from tests.support.proxy import Proxy


@pytest.fixture
def run(monkeypatch, capsys, daemon):
    """In this process. Returns the status and all that was printed."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["relay", "--url", daemon.url, *arguments])
        try:
            status = _command.main()
        except SystemExit as exit:
            status = exit.code
        return status, "".join(capsys.readouterr())

    monkeypatch.delenv("DATABASE_URL", raising=False)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    yield run
    logging.getLogger(LOGGER).setLevel(logging.NOTSET)


@pytest.mark.parametrize(
    ("driver", "stop"), [("postgresql+psycopg", signal.SIGTERM), ("postgresql+asyncpg", signal.SIGINT)]
)
def test_it_waits_for_its_database_and_stops_at_a_signal(postgres, cluster, processes, driver, stop):
    postgres.leave("job")
    with Proxy(cluster.port) as proxy:
        proxy.refusing = True
        url = text_of(postgres.url.set(drivername=driver, port=proxy.port))
        relay = processes.start("qd_client.sqlalchemy", DATABASE_URL=url, QD_URL=postgres.qd_url)
        processes.await_log("still trying")
        proxy.refusing = False
        eventually(lambda: not postgres.rows())
        relay.send_signal(stop)
        assert relay.wait(30) == 0
    assert postgres.ready() == ["job"]
    assert PASSWORD not in processes.log
    assert "Traceback" not in processes.log


@pytest.mark.parametrize("kind", ["url", "async_url"])
def test_a_burst_sends_all_and_a_missing_table_ends_it(app, run, kind):
    url = text_of(getattr(app, kind))
    app.leave(*"ab")
    assert run(url, "--burst") == (0, "")
    assert (app.ready(), app.rows()) == (["a", "b"], [])

    app.table.drop(app.engine)
    status, said = run(url)
    assert (status, "there is no table qd_outbox; create it" in said) == (1, True)


def test_a_burst_fails_in_an_outage(lite, run, daemon):
    lite.leave("job")
    with Proxy(daemon.port) as proxy:
        proxy.refusing = True
        status, said = run(text_of(lite.url), "--burst", "--url", proxy.url)
    assert (status, "cannot reach qd" in said, len(lite.rows())) == (1, True, 1)


def test_the_table_may_lie_in_another_schema(postgres, run, cluster):
    postgres.leave("job")
    cluster.sql("CREATE SCHEMA outbox_test")
    try:
        cluster.sql("ALTER TABLE qd_outbox SET SCHEMA outbox_test")
        assert run(cluster.url.replace("postgresql:", "postgres:"), "--schema=outbox_test", "--burst")[0] == 0
    finally:
        cluster.sql("DROP SCHEMA outbox_test CASCADE")
    assert postgres.ready() == ["job"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "set DATABASE_URL"),
        (["sqlite://", "postgresql://u:s3cret@127.0.0.1/db"], "one database URL"),
        (["u:s3cret"], "malformed"),
        (["postgresql://u:s3cret/db"], "malformed"),
        (["postgresql://u:a@s3cret@127.0.0.1/db"], "%40"),
        (["postgresql+pg8000://u:s3cret@127.0.0.1/db"], "no driver for postgresql+pg8000://"),
        (["nosuch://u:s3cret@127.0.0.1/db"], "no driver for nosuch://"),
        (["sqlite:///misspelt.db"], "no SQLite file 'misspelt.db'"),
    ],
)
def test_a_mistake_is_explained_without_the_password(run, arguments, words, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    status, said = run(*arguments)
    assert (status > 0, words in said, "s3cret" in said) == (True, True, False), said


def test_through_pgbouncer_in_transaction_mode(postgres, cluster, run, tmp_path, monkeypatch):
    monkeypatch.setattr("qd_client._outbox.relay._BATCH", 2)  # Drivers prepare what they see often.
    bodies = [str(number) for number in range(20)]
    with pgbouncer(cluster, tmp_path, pool_mode="transaction", default_pool_size=1) as port:
        for url in postgres.url, postgres.async_url:
            postgres.leave(*bodies)
            assert run(text_of(url.set(port=port)), "--burst") == (0, "")
        engine = postgres.new_engine(postgres.url.set(port=port), connect_args={"prepare_threshold": None})
        postgres.commit("own", engine=engine)
        with engine.connect() as neighbour:
            # PostgreSQL goes on listing that one, though it ends with its transaction.
            assert set(neighbour.scalars(sa.text(LEFT_IN_SESSION))) <= {"transaction_isolation"}
    assert (postgres.ready(), postgres.rows()) == ([*bodies, *bodies, "own"], [])
