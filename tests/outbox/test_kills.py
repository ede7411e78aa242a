"""No job is lost, and none is stored twice, when whoever sends it dies."""

import signal

import pytest
import sqlalchemy as sa

from qd_client import OutcomeUnknown
from tests.outbox.rig import text_of
from tests.support.environment import eventually
from tests.support.proxy import Proxy


def run_to_its_death(processes, app, role):
    process = processes.start("tests.outbox.dying", role, text_of(app.url), app.queue, QD_URL=app.qd_url)
    assert process.wait(60) == -signal.SIGKILL


def relay_all(app):
    """PostgreSQL holds the claim of a dead process until it notices."""
    eventually(lambda: app.relay() or not app.rows())


def test_a_producer_that_is_killed_right_after_its_commit(app, processes):
    run_to_its_death(processes, app, "producer")
    assert (app.orders(), app.ready()) == (["tea"], [])
    app.relay()
    assert (app.ready(), app.rows()) == (["job"], [])


def test_a_relay_that_is_killed_between_its_puts_and_its_delete(app, processes, daemon):
    client, queue = app.client, app.queue
    for fate in "acked", "dead", "cancelled", "ready":
        app.leave(fate)
        app.leave(fate, key=f"own-{fate}")
        app.leave(fate, key=f"debounced-{fate}", replace=True)

    run_to_its_death(processes, app, "relay")
    assert len(app.rows()) == 12
    assert app.puts() == 12
    client.take_many(queue, 3).ack()
    client.take_many(queue, 3).nack(dead=True)
    client.remove(queue, 0, 3)
    daemon.restart()

    relay_all(app)
    assert (app.ready(), app.puts()) == (["ready"] * 3, 12)


def test_once_qd_has_forgotten_the_request_the_key_and_the_history_still_tell(lite):
    lite.leave("acked")
    lite.leave("dead", "cancelled", keep=3600)
    lite.leave("ready")
    rows = [row._asdict() for row in lite.rows()]
    lite.relay()
    lite.client.take(lite.queue).ack()
    lite.client.take(lite.queue).nack(dead=True)
    lite.client.remove(lite.queue, 0)

    with lite.engine.begin() as connection:
        connection.execute(sa.insert(lite.table), rows)
    # With another count, the request is as new to qd as after a quarter of an hour.
    lite.update(refusals=1, added_at_ms=lite.table.c.added_at_ms - 3_600_000)
    lite.relay()
    assert (lite.ready(), lite.puts(), lite.rows()) == (["ready"], 4, [])


@pytest.mark.parametrize("bodies", ["a", "abc"])
def test_a_lost_reply_doubles_nothing(lite, daemon, bodies):
    for body in bodies:
        lite.leave(body, key=f"own-{body}", replace=True)
    with Proxy(daemon.port) as proxy:
        proxy.drop_reply(to=b"own-")
        with pytest.raises(OutcomeUnknown):
            lite.relay(lite.new_outbox(proxy.url))
    eventually(lambda: lite.ready() == list(bodies))
    lite.client.pop_many(lite.queue, 3)
    lite.relay()
    assert (lite.ready(), lite.rows()) == ([], [])
