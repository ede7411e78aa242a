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
    assert client.pop(queue).headers == {"traceparent": traceparent(request)}
    assert {spans.ancestry(span)[0] for span in spans.all()} == {"request"}


def test_a_relay_keeps_each_rows_trace_and_begins_none(client, queue, spans, engine, outbox):
    with engine.begin() as connection:
        with spans.start("request") as request:
            outbox.put(connection, queue, "a")
        outbox.put(connection, queue, "b")
    outbox.relay(engine, burst=True)
    assert [it.headers for it in client.pop_many(queue, 9)] == [{"traceparent": traceparent(request)}, {}]
    assert [span.name for span in spans.all()] == ["request"]
