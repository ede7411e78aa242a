"""Relays beside each other, beside the application, and through outages."""

import logging
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest
import sqlalchemy as sa
from sqlalchemy.ext.asyncio import AsyncSession
from sqlalchemy.orm import Session

from qd_client import DiskFull, OutcomeUnknown, Unreachable
from qd_client._outbox import relay, sending
from qd_client._outbox.databases import POSTGRESQL_CLAIM
from qd_client._outbox.rows import Row, now_ms
from qd_client.sqlalchemy import _dialects, _outbox
from qd_client.sqlalchemy._table import BoundTable
from tests.outbox.rig import Order
from tests.support.environment import eventually, frozen
from tests.support.postgres import PASSWORD
from tests.support.proxy import Proxy


def test_a_late_commit_with_a_lower_id_is_not_skipped(postgres):
    with postgres.relaying(), postgres.engine.connect() as slow:
        postgres.outbox.put(slow, postgres.queue, "first id")
        postgres.leave("second id")
        eventually(lambda: postgres.ready() == ["second id"])
        slow.commit()
        eventually(lambda: postgres.ready() == ["second id", "first id"])


@pytest.mark.parametrize("isolation", ["SERIALIZABLE", "AUTOCOMMIT"])
def test_relays_and_producers_at_once_send_each_row_once(app, daemon, isolation, caplog, monkeypatch):
    monkeypatch.setattr(relay, "_BATCH", 10)
    engine = app.new_engine(isolation_level=isolation)
    left, committed = [f"<left {n}>" for n in range(60)], [f"<committed {n}>" for n in range(20)]
    app.leave(*left)
    with Proxy(daemon.port) as proxy, ExitStack() as relays:
        for _ in range(3):
            relays.enter_context(app.relaying(app.new_outbox(proxy.url), engine))
        outbox = app.new_outbox(proxy.url)
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(lambda body: app.commit(body, outbox=outbox, engine=engine), committed))
        eventually(lambda: not app.rows())
    # On the wire, since qd would hide a second put.
    assert {proxy.sent.count(body.encode()) for body in left + committed} == {1}
    assert (sorted(app.ready()), caplog.text) == (sorted(left + committed), "")


def test_a_relay_passes_the_claim_of_one_that_hangs_until_postgresql_ends_it(postgres, monkeypatch):
    postgres.leave("claimed", "free")
    impatient = [statement.replace("60000", "700") for statement in POSTGRESQL_CLAIM]
    monkeypatch.setattr(_dialects, "POSTGRESQL_CLAIM", impatient)
    with (
        pytest.raises(sa.exc.DBAPIError),
        BoundTable(postgres.table, postgres.engine).claim(now_ms(), 1, None),
    ):
        monkeypatch.setattr(_dialects, "POSTGRESQL_CLAIM", POSTGRESQL_CLAIM)
        eventually(lambda: postgres.relay() or postgres.ready() == ["free", "claimed"])


def test_an_idle_relay_takes_no_lock_on_sqlite(lite):
    lite.leave("not due")
    lite.update(retry_at_ms=2**62)
    with closing(sqlite3.connect(lite.url.database)) as writer:
        writer.execute("BEGIN IMMEDIATE")
        lite.outbox.relay(lite.new_engine(connect_args={"timeout": 0}), burst=True)
    assert len(lite.rows()) == 1


def test_writers_get_their_turn_on_sqlite_while_a_relay_works_off_a_backlog(lite, monkeypatch):
    monkeypatch.undo()
    monkeypatch.setattr(relay, "_BATCH", 1)
    lite.leave(*map(str, range(40)))
    slow = lite.new_engine()

    @sa.event.listens_for(slow, "after_cursor_execute")
    def hold_the_lock(_connection, _cursor, statement, *_):
        time.sleep(0.15 if statement.startswith("DELETE") else 0)

    with lite.relaying(lite.new_outbox(), slow):
        for turn in range(3):
            before = lite.puts()
            eventually(lambda before=before: lite.puts() > before)
            with Session(lite.engine) as session, session.begin():
                session.add(Order(item=str(turn)))
        assert lite.puts() < 20


def test_a_commit_goes_on_with_the_rows_that_a_claim_had_no_room_for(postgres, monkeypatch):
    monkeypatch.setattr(sending, "_CLAIM_BYTES", 1)
    postgres.commit(*"abc")
    assert (postgres.ready(), postgres.rows()) == (list("abc"), [])


def test_large_rows_are_not_read_again_and_again(lite, monkeypatch):
    monkeypatch.setattr(sending, "_CLAIM_BYTES", 1)
    lite.leave(*"abcdefgh")
    sender, table = lite.outbox._sender, BoundTable(lite.table, lite.engine)
    assert [sender.send_due(table) for _ in range(3)] == [8, 2, 2]


def test_the_rows_of_a_claim_share_qds_commits(lite):
    async def main(engine):
        async with AsyncSession(engine) as session, session.begin():
            for body in bodies:
                await lite.outbox.put_async(session, lite.queue, body)

    bodies, before = [str(number) for number in range(60)], lite.client.stats()["commits"]
    lite.commit(*bodies)
    lite.run_async(main)
    assert lite.client.stats()["commits"] - before < 20
    assert lite.ready() == bodies * 2


def test_a_claim_ends_if_qd_falls_silent_in_the_middle_of_it(app, daemon, monkeypatch):
    monkeypatch.setattr(_outbox, "TIMEOUT_S", 0.5)
    app.leave(*"abc")
    with Proxy(daemon.port) as proxy:
        engine = app.new_engine()

        @sa.event.listens_for(engine, "before_cursor_execute")
        def silence_once_claimed(_connection, _cursor, statement, *_):
            if "ORDER BY" in statement:
                proxy.silence()

        with pytest.raises(OutcomeUnknown):
            app.new_outbox(proxy.url).relay(engine, burst=True)
    assert [row.error for row in app.rows()] == [None] * 3
    app.relay()
    assert app.ready() == list("abc")


def test_qd_being_down_costs_no_row_however_often_it_is_tried(app, daemon, caplog):
    caplog.set_level(logging.INFO, sending.LOGGER)
    with Proxy(daemon.port) as proxy:
        proxy.refusing, outbox = True, app.new_outbox(proxy.url)
        app.commit(*"abc", outbox=outbox)
        with pytest.raises(Unreachable):
            app.relay(outbox)
        with app.relaying(outbox):
            eventually(lambda: proxy.accepted > 15)
            assert [(row.refusals, row.error) for row in app.rows()] == [(0, None)] * 3
            proxy.refusing = False
            eventually(lambda: "again" in caplog.text)
        app.commit("d", outbox=outbox)
    assert (app.ready(), app.rows(), caplog.text.count("still trying")) == (list("abcd"), [], 1)


def test_the_first_commit_after_a_restart_of_qd_is_sent(lite, daemon):
    async def main(engine):
        for turn in "before", "after":
            lite.commit(turn)
            async with AsyncSession(engine) as session, session.begin():
                await lite.outbox.put_async(session, lite.queue, turn)
            if turn == "before":
                daemon.restart()

    lite.run_async(main)
    assert lite.ready() == ["before", "before", "after", "after"]


def test_a_frozen_qd_delays_one_commit_and_holds_no_lock(lite, daemon, monkeypatch):
    monkeypatch.setattr(_outbox, "TIMEOUT_S", 0.5)
    outbox = lite.new_outbox()
    lite.commit("before", outbox=outbox)
    locks = []
    sa.event.listen(lite.engine, "before_cursor_execute", lambda *args: locks.append("IMMEDIATE" in args[2]))
    with frozen(daemon):
        lite.commit("waits", outbox=outbox)
        monkeypatch.setattr(outbox._sender, "_request_each", lambda *_: pytest.fail("it asked again"))
        lite.commit("does not wait", outbox=outbox)
    assert not any(locks)
    lite.relay()
    assert lite.ready() == ["before", "waits", "does not wait"]


def test_a_full_disk_is_an_outage_that_keeps_the_order(app, daemon):
    daemon.fill()
    try:
        app.commit("a", key="own")
        app.commit(*"bc")
        with pytest.raises(DiskFull):
            app.relay()
    finally:
        daemon._flag.unlink()
    assert [bool(row.error) for row in app.rows()] == [True] * 3
    app.relay()
    assert (app.ready(), app.rows()) == (list("abc"), [])


def test_a_relay_sits_out_an_outage_of_the_database(postgres, cluster, caplog):
    with Proxy(cluster.port) as proxy:
        url = postgres.url.set(port=proxy.port, query={"password": PASSWORD})
        with postgres.relaying(engine=postgres.new_engine(url)):
            postgres.leave("before")
            eventually(lambda: not postgres.rows())
            proxy.refusing = True
            proxy.cut()
            postgres.leave("during")
            eventually(lambda: proxy.accepted > 4)
            proxy.refusing = False
            eventually(lambda: not postgres.rows())
    assert postgres.ready() == ["before", "during"]
    assert "still trying" in caplog.text
    assert PASSWORD not in caplog.text


def test_a_relay_in_the_application_waits_for_its_table(app, caplog):
    app.table.drop(app.engine)
    with app.relaying():
        eventually(lambda: "there is no table qd_outbox" in caplog.text)
        app.table.create(app.engine)
        app.leave("job")
        eventually(app.ready)


def test_rows_are_few_clients_to_qd_even_from_a_thread_each():
    def once(_):
        return Row.of({"queue": "q", "body": ""}).message()["once"]

    with ThreadPoolExecutor(50) as pool:
        onces = list(pool.map(once, range(3000)))
    assert len(set(onces)) == 3000
    assert len({client for client, _, _ in onces}) <= 4


def test_an_engine_whose_begin_hook_queries_still_sends(postgres):
    engine = postgres.new_engine(isolation_level="REPEATABLE READ", pool_size=1, max_overflow=0)
    sa.event.listen(engine, "begin", lambda connection: connection.exec_driver_sql("SELECT 1"))
    postgres.commit("a", engine=engine)
    assert postgres.ready() == ["a"]


def test_dedup_says_how_long_a_rows_key_outlasts_its_ack(lite):
    def is_held(outbox, **options):
        with lite.engine.begin() as connection:
            key = outbox.put(connection, lite.queue, "a", **options)
        lite.relay()
        lite.client.pop(lite.queue)
        lite.client.put(lite.queue, "again", key=key)
        return lite.client.pop(lite.queue) is None

    brief = lite.new_outbox(dedup=0)
    assert [is_held(lite.outbox), is_held(brief, dedup=60)] == [True, True]
    assert [is_held(lite.outbox, dedup=0), is_held(brief)] == [False, False]
