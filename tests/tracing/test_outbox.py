from contextlib import closing

import pytest
from sqlalchemy import MetaData, create_engine
from sqlalchemy.orm import Session

from qd_client.sqlalchemy import Outbox
from tests.tracing.conftest import traceparent


@pytest.fixture
def engine(tmp_path):
    engine = create_engine(f"sqlite:///{tmp_path}/shop.db")
    yield engine
    engine.dispose()


@pytest.fixture
def outbox(daemon, engine):
    metadata = MetaData()
    with closing(Outbox(metadata, daemon.url)) as opened:
        metadata.create_all(engine)
        yield opened


def test_a_row_that_is_sent_at_its_commit_continues_its_request(client, queue, spans, engine, outbox):
    with spans.start("request") as request, Session(engine) as session, session.begin():
        outbox.put(session, queue, "a")
        outbox.put(session, queue, "b")
    *sends, last = spans.all()
    assert last.context == request.get_span_context()
    assert [spans.ancestry(span) for span in sends] == [["request", f"send {queue}"]] * 2
    assert [it.headers for it in client.pop_many(queue, 9)] == [
        {"traceparent": traceparent(it)} for it in sends
    ]


def test_a_relay_keeps_each_rows_trace_and_begins_none(client, queue, spans, engine, outbox):
    with engine.begin() as connection:
        with spans.start("request"):
            outbox.put(connection, queue, "a")
        outbox.put(connection, queue, "b")
    outbox.relay(engine, burst=True)
    first, _, second = spans.all()
    assert [spans.ancestry(it) for it in (first, second)] == [["request", f"send {queue}"], [f"send {queue}"]]
    assert [it.headers["traceparent"] for it in client.pop_many(queue, 9)] == [
        traceparent(first),
        traceparent(second),
    ]
