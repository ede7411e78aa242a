"""The two programs in client/examples."""

import json

from tests.languages.peer import Peer, losing_first_replies, refuse
from tests.php.php import start_example
from tests.support.wire import Wire


def test_the_consumer_acks_good_messages_and_nacks_bad_ones(daemon, client):
    client.configure("mail", max_attempts=1)
    client.put_many("mail", [b"\xff", "{}", json.dumps({"to": "zoë", "pad": "x" * 1_000_000})])
    with start_example("consume.php", "3", QD_URL=daemon.url) as consumer:
        assert consumer.lines() == ["sent to zoë"]
    unreadable, empty = client.peek("mail", 9, state="dead")
    assert "UTF-8" in unreadable.error
    assert "no recipient" in empty.error
    assert client.stats("mail")["leased"] == 0


def test_lost_replies_are_resent_and_take_effect_once(daemon, client):
    with Wire(daemon.port) as wire, Peer(losing_first_replies(wire, "put", "ack")) as relay:
        url = f"qd://{relay.address}"
        with start_example("produce.php", "ada", QD_URL=url) as producer:
            assert producer.values() == [message.id for message in client.peek("mail", 9)]
        with start_example("consume.php", "1", QD_URL=url) as consumer:
            assert (consumer.lines(), consumer.errors) == (["sent to ada"], "")
    assert [len(relay.seen(op)) for op in ("put", "ack")] == [2, 2]


def test_a_wrong_token_is_reported():
    with (
        Peer(lambda op, args: refuse("unauthorized")) as peer,
        start_example("produce.php", "ada", QD_URL=f"qd://{peer.address}", QD_TOKEN="wrong") as producer,
    ):
        assert producer.lines(status=255) == []
        assert "unauthorized" in producer.errors
    assert [(op, args["token"]) for op, args in peer.requests] == [("hello", "wrong")]
