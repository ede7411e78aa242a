"""A row that qd refuses holds up no other, and is never dropped."""

import hashlib

import pytest
import sqlalchemy as sa

from qd.testing import Daemon
from qd_client import Client, Unauthorized
from qd_client._outbox import relay, sending
from qd_client._outbox.rows import now_ms
from tests.support.environment import eventually


@pytest.fixture(scope="module")
def strict_daemon(tmp_path_factory):
    folder = tmp_path_factory.mktemp("strict")
    rights = {"web": 'produce = ["q-*"]', "admin": 'admin = ["*"]'}
    tables = [
        f'[{name}]\nsha256 = "{hashlib.sha256(name.encode()).hexdigest()}"\n{right}\n'
        for name, right in rights.items()
    ]
    (folder / "tokens.toml").write_text("".join(tables))
    limits = "--max-body=16KiB", "--max-frame=64KiB", "--max-headers=1KiB", "--max-key=64", "--max-messages=1"
    with Daemon(folder / "data", f"--token-file={folder}/tokens.toml", *limits) as daemon:
        yield daemon


@pytest.fixture
def strict(lite, strict_daemon):
    """The smallest limits, and a token that may only produce."""
    with Client(strict_daemon.url, token="admin") as lite.client:
        lite.qd_url = strict_daemon.url
        lite.outbox = lite.new_outbox(token="web")
        yield lite


def test_unsendable_rows_are_parked_and_the_rest_go_on(app, caplog):
    app.leave("a")
    app.leave("out of range", priority=999)
    app.leave("bad name", queue="new\nline")
    damaged = app.leave("damaged", "not a map")
    app.leave("b")
    for token, request in zip(damaged, [b"\xc1", b"\x01"], strict=True):
        app.update(app.table.c.token == token, request=request)

    app.relay()
    assert app.ready() == ["a", "b"]
    for row, words in zip(app.rows(), ["priority", "queue", "damaged", "damaged"], strict=True):
        assert words in row.error
        assert caplog.text.count(row.token) == 1


def test_a_parked_row_is_tried_for_ever_and_at_most_a_minute_apart(lite, caplog):
    lite.commit("x", priority=999)
    waits = []
    for _ in range(30):
        lite.update(retry_at_ms=0)
        lite.relay()
        (row,) = lite.rows()
        waits.append(row.retry_at_ms - now_ms())
    assert row.refusals >= 31
    assert waits[0] < 10_000 and 30_000 < waits[-1] <= 60_000
    assert caplog.text.count("is parked") == 1


def test_a_full_queue_holds_up_no_other_and_gets_its_rows_in_order(app):
    app.client.configure(app.queue, max_messages=1)
    app.leave(*"abcd")
    app.leave("other", queue=f"{app.queue}-other")
    app.relay()
    assert (app.ready(), app.ready(f"{app.queue}-other")) == (["a"], ["other"])
    assert len({row.retry_at_ms for row in app.rows()}) == 1

    app.client.configure(app.queue, max_messages=0)
    app.update(retry_at_ms=0)
    app.relay()
    assert (app.ready(), app.rows()) == (list("abcd"), [])


def test_more_parked_rows_than_a_relay_can_retry_hold_up_no_new_one(lite, monkeypatch):
    monkeypatch.setattr(relay, "_BATCH", 2)
    monkeypatch.setattr(sending, "_LONGEST_PARKING_S", 0)
    lite.leave(*"xyz", priority=999)
    lite.leave("new")
    with lite.relaying(lite.new_outbox()):
        eventually(lambda: lite.ready() == ["new"])


def test_a_row_that_an_operator_has_reset_or_garbled_blocks_nothing(lite):
    lite.client.configure(lite.queue, max_messages=1)
    lite.commit("a", "reset")
    lite.update(retry_at_ms=0)
    lite.relay()
    lite.client.configure(lite.queue, max_messages=0)
    (garbled, _) = lite.leave("garbled", "b")
    lite.update(lite.table.c.token == garbled, request=sa.literal_column("'text'"))

    lite.update(refusals=0)
    for _ in range(3):
        lite.update(retry_at_ms=0)
        lite.relay()
    assert (lite.ready(), [row.token for row in lite.rows()]) == (["a", "b", "reset"], [garbled])


def test_small_limits_park_only_what_exceeds_them(strict):
    strict.leave(*["x" * 16_000] * 5)
    strict.leave("x" * 20_000, "x" * 70_000)
    strict.leave("headers", headers={"a": "x" * 2000})
    strict.leave("key", key="k" * 65)
    strict.leave("last")
    strict.relay()
    assert (strict.puts(), [bool(row.error) for row in strict.rows()]) == (6, [True] * 4)


def test_a_token_that_may_only_produce_is_enough_and_doubles_no_dead_job(strict):
    strict.leave("dead")
    strict.leave("forbidden", queue="other")
    strict.update(added_at_ms=strict.table.c.added_at_ms - 3_600_000)
    sent = strict.rows()[0]._asdict()
    strict.relay()
    strict.client.take(strict.queue).nack(dead=True)

    with strict.engine.begin() as connection:
        connection.execute(strict.table.insert(), sent)
    strict.relay()
    (parked,) = strict.rows()
    assert (strict.puts(), parked.queue, "lacks the right" in parked.error) == (1, "other", True)


def test_a_wrong_token_is_an_outage(strict):
    wrong = strict.new_outbox(token="wrong")
    strict.commit("job", outbox=wrong)
    with pytest.raises(Unauthorized):
        strict.relay(wrong)
    assert [row.error for row in strict.rows()] == [None]
