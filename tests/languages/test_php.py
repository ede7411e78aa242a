"""The PHP examples against the real daemon."""

import json

import pytest

from tests.languages.peer import HangUp, Peer, losing_first_replies, refuse
from tests.languages.php import start_php
from tests.support.environment import eventually


def test_the_consumer_acks_good_messages_and_nacks_bad_ones(qd_daemon, wire):
    wire.call("configure", queue="mail", settings={"max_attempts": 1})
    wire.call("put", queue="mail", bodies=[b"\xff", "{}", json.dumps({"to": "zoë", "pad": "x" * 1_000_000})])
    with start_php("consume.php", "3", QD_URL=qd_daemon.url) as consumer:
        assert consumer.lines() == ["sent to zoë"]
    unreadable, empty = wire.call("peek", queue="mail", state="dead", max=9)["messages"]
    assert "UTF-8" in unreadable["error"]
    assert "no recipient" in empty["error"]
    assert wire.call("stats", queue="mail")["leased"] == 0


def test_lost_replies_are_resent_and_take_effect_once(wire):
    with Peer(losing_first_replies(wire, "put", "ack")) as relay:
        url = f"qd://{relay.address}"
        with start_php("produce.php", "ada", QD_URL=url) as producer:
            assert producer.values() == [
                it["id"] for it in wire.call("peek", queue="mail", max=9)["messages"]
            ]
        with start_php("consume.php", "1", QD_URL=url) as consumer:
            assert (consumer.lines(), consumer.errors) == (["sent to ada"], "")
    assert [len(relay.seen(op)) for op in ("put", "ack")] == [2, 2]


def kind_of_error(op, url):
    code = f"""
    require 'qd.php';
    try {{ (new Qd)->call('{op}', ['queue' => 'q']); }} catch (QdError $error) {{ echo $error->kind; }}
    """
    with start_php("-r", code, QD_URL=url) as script:
        return script.lines()


def test_a_pop_is_refused_since_resending_it_would_lose_a_message(qd_daemon, qd_client):
    qd_client.put("q", "kept")
    assert kind_of_error("pop", qd_daemon.url) == ["bad_request"]
    assert qd_client.length("q") == 1


@pytest.mark.parametrize(
    ("refused", "code", "kind"),
    [
        ("hello", "unauthorized", "outcome_unknown"),
        ("hello", "busy", "outcome_unknown"),
        ("put", "forbidden", "outcome_unknown"),
        ("put", "not_leader", "outcome_unknown"),
        ("put", "queue_full", "queue_full"),
    ],
)
def test_a_resend_that_is_turned_away_leaves_the_outcome_unknown(refused, code, kind):
    def script(op, args):
        if len(peer.requests) == 2:
            raise HangUp
        return refuse(code) if len(peer.requests) > 2 and op == refused else {}

    with Peer(script) as peer:
        assert kind_of_error("put", f"qd://{peer.address}") == [kind]


def test_a_lease_is_not_sent_to_another_log():
    def script(op, args):
        if op == "ack":
            raise HangUp
        taken = {"lease": 1, "messages": [{"id": 1, "body": '{"to": "ada"}'}]}
        return taken if op == "take" else {"log_id": "new" if peer.seen("ack") else "old"}

    with Peer(script) as peer, start_php("consume.php", "1", QD_URL=f"qd://{peer.address}") as consumer:
        assert consumer.lines() == ["sent to ada"]
        assert "may run again" in consumer.errors
    assert len(peer.seen("ack")) == 1


def test_the_producer_stores_each_once_through_a_crash(qd_daemon, qd_client):
    names = [str(n) for n in range(1000)]
    with start_php("produce.php", *names, QD_URL=qd_daemon.url) as producer:
        first = producer.value()
        qd_daemon.restart()
        ids = [first, *producer.values()]
    stored = qd_client.call("peek", queue="mail", max=10_000)["messages"]
    assert [(it["id"], json.loads(it["body"])["to"]) for it in stored] == list(zip(ids, names, strict=True))


def test_the_consumer_waits_through_a_crash(qd_daemon, qd_client):
    with start_php("consume.php", "1", QD_URL=qd_daemon.url) as consumer:
        eventually(lambda: qd_client.call("stats", queue="mail")["waiting"])
        qd_daemon.restart()
        qd_client.put("mail", json={"to": "ada"})
        assert consumer.lines() == ["sent to ada"]


def test_a_wrong_token_is_reported():
    with (
        Peer(lambda op, args: refuse("unauthorized")) as peer,
        start_php("produce.php", "ada", QD_URL=f"qd://{peer.address}", QD_TOKEN="wrong") as producer,
    ):
        assert producer.lines(status=255) == []
        assert "unauthorized" in producer.errors
    assert peer.requests == [("hello", {"version": 1, "token": "wrong"})]
