from contextlib import suppress

import pytest

from qd_client import DiskFull
from tests.client.full_disk import FillableDaemon
from tests.support.environment import eventually


@pytest.fixture
def daemon(tmp_path):
    with FillableDaemon(tmp_path) as daemon:
        yield daemon


def test_consume_waits_out_refused_takes_which_direct_calls_raise(daemon, client, background, caplog):
    client.put_many("q", ["held", "next"])
    held = client.take("q")
    daemon.fill()
    consumed = background(next, client.consume("q", wait=0))
    eventually(lambda: daemon.refused_takes() >= 3)
    with pytest.raises(DiskFull):
        client.take("q")
    with pytest.raises(DiskFull):
        held.nack()
    held.ack()
    assert consumed.result(20).body == "next"
    assert caplog.text.count("cannot take") == 1


@pytest.mark.parametrize("direct", [False, True])
def test_a_refused_nack_lets_the_lease_run_out(daemon, client, caplog, direct):
    client.configure("q", max_attempts=1)
    client.put_many("q", ["bad", "good", "later"])
    daemon.fill()
    seen = []
    for message in client.consume("q", prefetch=2, lease=1, wait=0):
        seen.append(message)  # a reference, which would keep the lease alive
        with suppress(KeyError), message:
            if message.body == "bad" and direct:
                with pytest.raises(DiskFull):
                    message.nack()
            elif message.body == "bad":
                raise KeyError
    assert [message.body for message in seen] == ["bad", "good", "later"]
    assert [message.body for message in client.peek("q", 9, state="dead")] == ["bad"]
    assert ("returns when its lease runs out" in caplog.text) != direct


def test_close_ends_a_consumer_that_is_refused(daemon, client, background):
    client.put("q", "held")
    client.take("q")
    daemon.fill()
    consumed = background(list, client.consume("q"))
    eventually(daemon.refused_takes)
    client.close()
    assert consumed.result(20) == []


def test_a_refused_result_leaves_the_message_alive_for_a_plain_ack(daemon, client):
    job = client.put("q", "x", keep=60)
    message = next(client.consume("q", lease=1))
    daemon.fill()
    with pytest.raises(DiskFull):
        message.report("half")
    with pytest.raises(DiskFull):
        message.ack("result")
    assert client.get("q", job, wait=1.5).state == "leased"
    message.ack()
    done = client.get("q", job)
    assert (done.outcome, done.attempt, done.result) == ("acked", 1, None)


def test_a_refused_publish_leaves_the_message_of_its_block_to_be_settled(daemon, client):
    client.subscribe("audit", "#", when_full="skip")
    client.put("q", "x")
    message = client.take("q")
    daemon.fill()
    with pytest.raises(DiskFull), client.atomic() as group:
        group.ack(message)
        group.publish("orders", "x")
    message.ack()
    assert (client.length("audit"), client.stats("q")["done_total"]) == (0, 1)


def test_a_with_block_acks_a_message_whose_result_was_refused(daemon, client):
    job = client.put("q", "x", keep=60)
    with client.take("q") as message:
        daemon.fill()
        with pytest.raises(DiskFull):
            message.ack(json={"width": 64})
    assert client.get("q", job).outcome == "acked"
