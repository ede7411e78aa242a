import pytest
from kombu import Connection, Exchange, Queue

from qd_client import Client, DiskFull
from tests.celery_broker.plain import drain
from tests.celery_broker.site import open_site
from tests.client.full_disk import FillableDaemon
from tests.support.environment import eventually
from tests.worker.processes import counts


@pytest.fixture
def daemon(tmp_path):
    with FillableDaemon(tmp_path) as daemon:
        yield daemon


@pytest.mark.parametrize("pool", ["prefork", "solo"])
def test_a_running_worker_drains_a_full_disk(daemon, tmp_path, pool):
    with open_site(daemon.url, tmp_path, broker_transport_options={"lease": 2}) as site:
        site.client.configure("celery", max_attempts=1)
        site.send("gated", "a")
        site.send("refuse")
        site.send("add", 1, 2)
        site.send("note", "last")
        worker = site.worker(f"--pool={pool}", "--concurrency=1", "--prefetch-multiplier=1", "--task-events")
        site.processes.await_mark("start a")
        daemon.fill()
        site.processes.open("a")

        site.processes.await_mark("last")
        eventually(lambda: counts(site.client, "celery") == {"dead": 1})
        assert worker.poll() is None
        assert site.processes.log.count("cannot take") == 1
        assert "so it may run again: the disk is full" in site.processes.log
        assert "dropped the result of task" in site.processes.log
        with pytest.raises(DiskFull):
            site.send("note", "refused")


def test_an_ack_gets_past_a_refused_nack(daemon):
    with Connection(daemon.url, transport_options={"lease": 600}) as connection, Client(daemon.url) as client:
        queue, received = Queue("q", Exchange("e"), "q", auto_delete=True), []
        with connection.Consumer([queue], on_message=received.append, prefetch_count=2) as consumer:
            for body in ("bad", "good"):
                connection.Producer().publish(body, routing_key="q")
            assert drain(connection, 20)
            assert drain(connection, 20)
            daemon.fill()
            consumer.channel._in_outage = True  # So both are owed, and settled in a row.
            received[0].reject()
            received[1].ack()

            assert not drain(connection, 0)
            assert counts(client, "q") == {"leased": 1}
            assert daemon.refused_takes()
