"""The log behind an address changes under a running client."""

import shutil

import pytest

from qd_client import Client, LeaseLost, NotFound
from tests.languages.peer import Peer
from tests.support.environment import eventually
from tests.support.proxy import Proxy


def replace_log(daemon):
    daemon.kill()
    shutil.rmtree(daemon.data)
    daemon.start()


def test_a_lease_reaches_only_the_log_that_issued_it(qd_daemon, connect):
    client = connect(qd_daemon.url)
    client.put("q", "old")
    old, old_log = client.take("q"), client.hello()["log_id"]
    replace_log(qd_daemon)
    client.put("q", "new")
    new = client.take("q")
    assert (new.id, new.lease) == (old.id, old.lease)
    assert old.log_id == old_log != new.log_id == client.hello()["log_id"]

    for settle in (old.ack, old.nack, old.release, old.extend, old.requeue):
        with pytest.raises(LeaseLost, match=old_log):
            settle()
    with pytest.raises(LeaseLost, match=old_log):
        old.report("half")
    with pytest.raises(LeaseLost), client.atomic() as group:
        group.release(new)
        group.ack(old)
    assert client.get("q", new.id).state == "leased"
    assert client.cancel("q", new.requeue())


def test_an_ack_in_doubt_is_not_resent_to_another_log(qd_daemon, daemon, connect, queue):
    with Proxy(daemon.port) as proxy:
        client = connect(proxy.url)
        client.put(queue, "x")
        message = client.take(queue)
        proxy.drop_reply(to=b"ack", then=lambda: setattr(proxy, "target_port", qd_daemon.port))
        with pytest.raises(LeaseLost, match="now serves"):
            message.ack()


def test_an_idle_connection_to_the_old_log_costs_no_lease_of_the_new(qd_daemon, queue, background):
    with Client(qd_daemon.url) as client:
        waiting = background(client.take, queue, wait=30)
        eventually(lambda: client.stats(queue)["waiting"])
        client.put(queue, "old")
        old = waiting.result(30)  # The client has two connections now.
        replace_log(qd_daemon)
        client.put(queue, "new")
        new = client.take(queue)
        old.keep_alive(), new.keep_alive()
        background(client.take, queue, wait=30)  # This occupies the one that has reconnected.
        with Client(qd_daemon.url) as observer:
            eventually(lambda: observer.stats(queue)["waiting"])
        new.ack()
        with pytest.raises(NotFound):
            client.get(queue, new.id)


def test_an_upgrade_from_a_daemon_without_a_log_id_is_no_change_of_log(connect, daemon, client, queue):
    client.put(queue, "x")
    taken = client.call("take", queue=queue)
    with Peer(lambda op, args: taken if op == "take" else {}) as old, Proxy(old.port) as proxy:
        message = connect(proxy.url).take(queue)
        assert message.log_id is None
        proxy.drop_reply(to=b"ack", then=lambda: setattr(proxy, "target_port", daemon.port))
        message.ack()
    assert client.stats(queue)["leased"] == 0
