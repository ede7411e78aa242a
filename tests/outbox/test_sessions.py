"""A job follows its transaction, however the application has set up its sessions."""

import gc
import weakref
from datetime import timedelta

import pytest
import sqlalchemy as sa
from sqlalchemy.exc import IntegrityError, UnboundExecutionError
from sqlalchemy.orm import Session, scoped_session, sessionmaker

from qd_client import Client
from qd_client.sqlalchemy import Outbox
from qd_client.worker import Worker, job_headers
from tests.outbox.rig import Base, Order


def test_a_job_is_sent_by_the_commit_and_not_before(app):
    with Session(app.engine) as session:
        session.add(Order(item="tea"))
        key = app.outbox.put(session, app.queue, json={"item": "tea"}, priority=3, headers={"a": "b"})
        app.outbox.put(session, app.queue, b"\0\xff")
        app.relay()
        assert app.ready() == []
        session.commit()
    assert (app.ready(), app.rows(), app.orders()) == (['{"item":"tea"}', b"\0\xff"], [], ["tea"])
    message = app.client.get(app.queue, key=key)
    assert (message.priority, message.headers) == (3, {"a": "b"})


@pytest.mark.parametrize("ending", ["rollback", "close"])
def test_a_transaction_that_is_given_up_stores_nothing_and_its_session_goes_on(app, ending):
    with Session(app.engine) as session:
        app.outbox.put(session, app.queue, "no")
        getattr(session, ending)()
        for body in "one", "two":
            app.outbox.put(session, app.queue, body)
            session.commit()
    assert (app.ready(), app.rows()) == (["one", "two"], [])


def test_a_commit_that_fails_stores_nothing(app):
    with pytest.raises(IntegrityError), Session(app.engine) as session, session.begin():
        app.outbox.put(session, app.queue, "no")
        session.add(Order(item=None))
    assert (app.ready(), app.rows()) == ([], [])


@pytest.mark.parametrize(("ending", "stored"), [("commit", ["released", "outer"]), ("rollback", [])])
def test_a_savepoint_can_undo_a_job_but_not_commit_it(app, ending, stored):
    """The first statement is a SAVEPOINT, ahead of which Python's sqlite3 sends no BEGIN."""
    with Session(app.engine) as session:
        with session.begin_nested():
            session.add(Order(item="tea"))
            app.outbox.put(session, app.queue, "released")
        with pytest.raises(KeyError), session.begin_nested():
            with session.begin_nested():
                app.outbox.put(session, app.queue, "released into one that is undone")
            raise KeyError
        app.outbox.put(session, app.queue, "outer")
        assert (app.ready(), app.rows()) == ([], [])
        getattr(session, ending)()
    assert (app.ready(), app.rows(), app.orders()) == (stored, [], ["tea"] if stored else [])


def test_sqlite_with_a_begin_of_the_applications_own(lite):
    engine = lite.new_engine(connect_args={"isolation_level": None})
    sa.event.listen(engine, "begin", lambda connection: connection.exec_driver_sql("BEGIN"))
    with Session(engine) as session, session.begin(), session.begin_nested():
        lite.outbox.put(session, lite.queue, "sent")
    lite.leave("relayed")
    lite.outbox.relay(engine, burst=True)
    assert (lite.ready(), lite.rows()) == (["sent", "relayed"], [])


@pytest.mark.parametrize("mode", ["rollback_only", "create_savepoint"])
@pytest.mark.parametrize(("ending", "stored"), [("commit", ["job"]), ("rollback", [])])
def test_a_session_within_an_outer_transaction_leaves_the_decision_to_it(app, mode, ending, stored):
    with app.engine.connect() as connection:
        outer = connection.begin()
        with Session(connection, join_transaction_mode=mode) as session:
            app.outbox.put(session, app.queue, "job")
            session.commit()
        assert (app.ready(), app.rows(), outer.is_active) == ([], [], True)
        getattr(outer, ending)()
    app.relay()
    assert app.ready() == stored


def test_a_session_on_a_connection_sends_and_leaves_it_as_it_was(app):
    with app.engine.connect().execution_options(isolation_level="SERIALIZABLE") as connection:
        app.commit("job", engine=connection)
        assert (connection.in_transaction(), connection.get_isolation_level()) == (False, "SERIALIZABLE")
    assert (app.ready(), app.rows()) == (["job"], [])


def test_a_core_connection_leaves_what_it_commits_to_a_relay(app):
    with app.engine.connect() as connection:
        app.outbox.put(connection, app.queue, "no")
        connection.rollback()
        app.outbox.put(connection, app.queue, "yes")
        connection.commit()
    app.relay()
    assert (app.ready(), app.rows()) == (["yes"], [])


def test_scoped_sessions_and_a_pool_of_one(app):
    engine = app.new_engine(pool_size=1, max_overflow=0, pool_timeout=0.1)
    scoped = scoped_session(sessionmaker(engine))
    app.outbox.put(scoped, app.queue, "job")
    scoped.commit()
    assert (app.ready(), app.rows(), engine.pool.checkedout()) == (["job"], [], 0)
    scoped.remove()


@pytest.mark.parametrize("pool", [sa.SingletonThreadPool, sa.StaticPool])
def test_sqlite_in_memory(lite, pool):
    engine = lite.new_engine("sqlite://", poolclass=pool)
    Base.metadata.create_all(engine)
    lite.commit("job", engine=engine)
    assert lite.ready() == ["job"]


def test_a_relay_refuses_to_share_the_applications_only_connection(lite):
    with pytest.raises(ValueError, match="uncommitted rows"):
        lite.outbox.relay(lite.new_engine("sqlite://", poolclass=sa.StaticPool))


def test_under_autocommit_a_job_stands_at_once_as_any_write_does(app):
    engine = app.new_engine(isolation_level="AUTOCOMMIT", pool_size=1, max_overflow=0)
    app.commit("sent", engine=engine)
    with Session(engine) as session:
        session.execute(sa.insert(Order).values(item="tea"))
        app.outbox.put(session, app.queue, "relayed")
        session.rollback()
    app.outbox.relay(engine, burst=True)
    assert (app.ready(), app.rows(), app.orders()) == (["sent", "relayed"], [], ["tea"])


def test_with_several_binds_the_row_goes_where_its_table_is_bound(postgres, lite):
    binds = {Order: postgres.engine}
    with Session(binds=binds) as session, pytest.raises(UnboundExecutionError, match=r"outbox\.table"):
        postgres.outbox.put(session, postgres.queue, "nowhere")
    Base.metadata.drop_all(lite.engine)
    with Session(lite.engine, binds=binds | {postgres.table: postgres.engine}) as session, session.begin():
        session.add(Order(item="tea"))
        postgres.outbox.put(session, postgres.queue, "job")
    assert (postgres.ready(), postgres.orders()) == (["job"], ["tea"])


def test_rows_are_found_in_the_schema_that_the_session_chose(lite, tmp_path):
    attach = f"ATTACH '{tmp_path}/acme.db' AS acme"
    engine = lite.new_engine()
    sa.event.listen(engine, "connect", lambda connection, _: connection.execute(attach))
    in_acme = {"schema_translate_map": {None: "acme"}}
    Base.metadata.create_all(engine.execution_options(**in_acme))
    with Session(engine) as session, session.begin():
        session.connection(execution_options=in_acme)
        lite.outbox.put(session, lite.queue, "job")
    assert lite.ready() == ["job"]


def test_a_put_flushes_nothing_and_may_be_made_during_a_flush(app):
    with Session(app.engine) as session:
        sa.event.listen(session, "after_flush", lambda *_: app.outbox.put(session, app.queue, "flushed"))
        session.add(order := Order())
        app.outbox.put(session, app.queue, "early")
        order.item = "tea"
        session.commit()
        assert (session.in_transaction(), session.info, order.item) == (False, {}, "tea")
    assert app.ready() == ["early", "flushed"]


def test_a_session_that_is_dropped_keeps_no_connection_alive(lite):
    session = Session(lite.engine)
    lite.outbox.put(session, lite.queue, "no")
    gone = weakref.ref(session)
    del session
    gc.collect()
    gc.collect()
    assert (gone(), lite.engine.pool.checkedout(), lite.rows()) == (None, 0, [])


def test_a_database_that_fails_after_the_commit_raises_nothing(postgres, cluster, caplog):
    with Session(postgres.engine) as session:
        pid = session.scalar(sa.text("SELECT pg_backend_pid()"))
        postgres.outbox.put(session, postgres.queue, "job")

        def end_connection(_):
            cluster.sql("SELECT pg_terminate_backend($1, 5000)", pid)

        sa.event.listen(session.connection(), "begin", end_connection)
        session.commit()
        assert session.scalar(sa.select(1)) == 1
    assert "keeps its jobs for a relay" in caplog.text
    postgres.relay()
    assert postgres.ready() == ["job"]


def test_a_large_transaction_arrives_whole_and_in_order(app):
    bodies = [str(number) for number in range(130)]
    app.commit(*bodies)
    assert (app.ready(), app.rows()) == (bodies, [])


def test_tasks_and_jobs_run_with_their_options(lite):
    worker, seen = Worker(lite.queue), []

    @worker.task("double", priority=2)
    def double(number: int) -> int:
        return 2 * number

    @worker.job("note", version=2)
    def note(job):
        seen.append(job.data)

    with Session(lite.engine) as session, session.begin():
        key = lite.outbox.enqueue(session, double.options(tenant="acme").prepare(4))
        lite.outbox.put(session, lite.queue, json=[1], headers=job_headers("note", 2))
        with pytest.raises(TypeError, match=r"task\.prepare"):
            lite.outbox.enqueue(session, double)
        with Client("127.0.0.1:1") as other, pytest.raises(ValueError, match="this outbox sends to"):
            lite.outbox.enqueue(session, double.options(client=other).prepare(4))
    stored = lite.client.get(lite.queue, key=key)
    assert (stored.tenant, stored.priority) == ("acme", 2)
    assert worker.drain(lite.client) == 2
    assert (double.options(client=lite.client).handle(lite.queue, stored.id).result(), seen) == (8, [[1]])


def test_bad_input_is_refused_and_leaves_the_transaction_whole(app):
    refused = [
        (ValueError, "queue's name", ("", "x"), {}),
        (ValueError, "queue's name", ("q" * 256, "x"), {}),
        (ValueError, "queue's name", ("a\0b", "x"), {}),
        (TypeError, "bytes or str", ("q", 7), {}),
        (TypeError, "json=", ("q", {"a": 1}), {}),
        (TypeError, "unknown option", ("q", "x"), {"dealy": 1}),
        (TypeError, "duration", ("q", "x"), {"delay": "1h"}),
        (ValueError, "needs a key", ("q", "x"), {"replace": True}),
    ]
    with Session(app.engine) as session, session.begin():
        for kind, words, args, options in refused:
            with pytest.raises(kind, match=words):
                app.outbox.put(session, *args, **options)
        with pytest.raises(TypeError, match="not sessionmaker"):
            app.outbox.put(sessionmaker(app.engine), "q", "x")
        app.outbox.put(session, app.queue, "good")
    assert (app.ready(), app.rows()) == (["good"], [])
    with pytest.raises(TypeError, match=r"Base\.metadata"):
        Outbox(Base)


def test_a_delay_counts_from_the_put_and_not_from_the_relay(lite):
    (later,) = lite.leave("later", delay=timedelta(hours=2))
    lite.leave("overdue", delay=60)
    lite.update(added_at_ms=lite.table.c.added_at_ms - 3_600_000)
    lite.relay()
    message = lite.client.get(lite.queue, key=later)
    assert (message.due_at - message.put_at).total_seconds() == pytest.approx(3600, abs=60)
    assert lite.ready() == ["overdue"]


def test_a_key_of_the_applications_means_what_it_does_in_a_put(lite):
    assert lite.commit("first", "duplicate", key="k") == ["k", "k"]
    assert lite.ready() == ["first"]
    lite.commit("second", "third", key="k", replace=True)
    assert lite.client.pop(lite.queue).body == "third"
    lite.commit("free again", key="k")
    assert (lite.ready(), lite.rows()) == (["free again"], [])
