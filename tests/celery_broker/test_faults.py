"""Workers that start, stop and die, and daemons that do."""

import signal

import celery
import pytest
from kombu import Connection, Queue

from qd.testing import Daemon
from qd_client import Unauthorized
from tests.celery_broker.site import open_site
from tests.support.environment import eventually
from tests.worker.processes import counts
from tests.worker.secured import secured_daemon

QUICK = {"broker_transport_options": {"lease": 2, "retry_for": 0.5}}


def drained(site):
    eventually(lambda: counts(site.client, "celery") == {})


def broadcast_queues(site):
    return {each["name"] for each in site.client.queues("bcast.")}


def test_a_worker_killed_in_mid_task_loses_nothing_and_its_broadcast_queue_goes(site):
    site.send("gated", "a")
    for number in range(3):
        site.send("note", f"prefetched {number}")
    site.send("note", "countdown", countdown=3600)
    first = site.worker("--concurrency=1", **QUICK)
    site.processes.await_mark("start a")
    eventually(lambda: counts(site.client, "celery") == {"leased": 4, "delayed": 1})
    (its_own,) = broadcast_queues(site)
    site.processes.kill(first)
    site.send("note", "for the dead", exchange="everyone", exchange_type="fanout")

    site.processes.open("a")
    site.worker(**QUICK)
    eventually(lambda: counts(site.client, "celery") == {"delayed": 1} and len(site.processes.marks()) == 6)
    prefetched = [f"prefetched {number}" for number in range(3)]
    assert sorted(site.processes.marks()) == ["end a", *prefetched, "start a", "start a again"]
    eventually(lambda: its_own not in broadcast_queues(site))
    assert len(broadcast_queues(site)) == 1


def test_a_task_that_blocks_a_gevent_worker_for_longer_than_its_lease_runs_once(site):
    options = {"lease": 0.8}
    site.send("blocking", "a")
    worker = site.worker("--pool=gevent", broker_transport_options=options)
    site.processes.await_mark("start a")
    with Connection(site.url, transport_options=options) as other:
        other.Consumer(Queue("sweeping")).consume()
        assert site.client.take("celery", wait=2.2) is None
    site.send("note", "to everyone", exchange="everyone", exchange_type="fanout")
    site.processes.open("a")

    assert site.send("add", 1, 1).get(30) == 2
    site.processes.await_mark("to everyone")
    drained(site)
    worker.terminate()
    assert worker.wait(30) == 0
    assert site.processes.marks("start") == ["start a"]
    assert broadcast_queues(site) == set()


@pytest.mark.skipif(celery.version_info < (5, 6), reason="needs Celery 5.6")
def test_without_prefetch_a_worker_takes_only_what_it_can_start(site):
    for gate in "abc":
        site.send("gated_acked_early", gate)
    site.worker("--concurrency=1", "--disable-prefetch")
    for gate, left in [("a", 2), ("b", 1)]:
        site.processes.await_mark(f"start {gate}")
        assert site.app.control.inspect(limit=1, timeout=30).reserved().popitem()[1] == []
        eventually(lambda left=left: counts(site.client, "celery") == {"ready": left})
        site.processes.open(gate)
    assert "Ignoring" not in site.processes.log


def test_prefetch_is_bounded_and_a_warm_shutdown_gives_it_back(site):
    site.send("gated", "a")
    for _ in range(9):
        site.send("gated", "b")
    worker = site.worker("--concurrency=1", "--prefetch-multiplier=3")
    site.processes.await_mark("start a")
    eventually(lambda: counts(site.client, "celery") == {"leased": 3, "ready": 7})
    worker.send_signal(signal.SIGTERM)
    site.processes.await_log("Warm shutdown")
    site.processes.open("a")

    assert worker.wait(30) == 0
    assert site.processes.marks() == ["start a", "end a"]
    assert counts(site.client, "celery") == {"ready": 9}
    assert {message.attempt for message in site.client.peek("celery", 9)} == {0}
    bound = {each["queue"] for each in site.client.subscriptions() if "celeryev" not in each["topic"]}
    assert bound == {"celery", "second", "images"}


@pytest.mark.parametrize("pool", ["solo", "threads"])
def test_higher_priorities_go_first_and_queues_take_turns(site, pool):
    for priority in (0, 9, 5):
        site.send("note", f"priority {priority}", priority=priority)
        site.send("note", "second", queue="second")
    site.worker(f"--pool={pool}", "--concurrency=1", "--prefetch-multiplier=1", "--queues=celery,second")
    eventually(lambda: len(site.processes.marks()) == 6)

    assert site.processes.marks("priority") == ["priority 9", "priority 5", "priority 0"]
    assert site.processes.marks()[:4].count("second") == 2


def test_a_revoke_holds_for_workers_that_start_later_and_a_command_reaches_namesakes(site):
    site.send("note", "revoked").revoke()
    site.send("note", "kept")
    for _ in range(2):
        site.worker("--concurrency=1")
    eventually(lambda: site.processes.log.count(" ready.") == 2)
    site.processes.await_mark("kept")
    drained(site)

    assert site.processes.marks() == ["kept"]
    assert "Discarding revoked task" in site.processes.log
    assert len(site.app.control.ping(limit=2, timeout=30)) == 2


def test_a_task_that_ends_in_an_outage_runs_once_and_the_worker_goes_on(qd_daemon, site):
    site.send("gated", "ends", ignore_result=True)
    site.send("gated", "lasts")
    site.worker("--hostname=one@test", **QUICK)
    eventually(lambda: len(site.processes.marks()) == 2)
    qd_daemon.kill()
    site.processes.await_log("lost the qd daemon")
    site.processes.open("ends")
    site.processes.await_log("succeeded")
    qd_daemon.start()

    assert site.send("add", 1, 1).get(30) == 2
    assert site.app.control.ping(limit=1, timeout=30) == [{"one@test": {"ok": "pong"}}]
    assert site.client.take("celery", wait=2.5) is None
    site.processes.open("lasts")
    drained(site)
    assert sorted(site.processes.marks()) == ["end ends", "end lasts", "start ends", "start lasts"]


def test_producer_and_worker_follow_the_log_to_the_next_url_of_celerys_failover_list(tmp_path):
    first, second = Daemon(tmp_path / "data"), Daemon(tmp_path / "data")
    with second:
        pass  # It keeps this port.
    with first, open_site(f"{first.url};{second.url}", tmp_path) as site:
        site.send("gated", "a")
        site.worker()
        site.processes.await_mark("start a")
        first.kill()
        with second:
            site.processes.open("a")
            assert site.send("add", 1, 1).get(30) == 2
            drained(site)
        assert site.processes.marks() == ["start a", "end a"]


def test_tls_and_a_token_confined_to_the_prefix(tmp_path):
    with secured_daemon(tmp_path, "--admin", "shop.*") as (url, token):
        with pytest.raises(Unauthorized):
            Connection(url, password="wrong").connect()
        Connection(url, password=token).connect().client.close()

        url = url.replace("://", f"://:{token}@")
        with open_site(url, tmp_path, broker_transport_options={"queue_prefix": "shop."}) as site:
            site.worker("--hostname=one@test")
            assert site.send("add", 1, 1).get(30) == 2
            stats = site.app.control.inspect(["one@test"], timeout=30).stats()
            assert stats["one@test"]["broker"]["transport"] == "qds"
            assert token not in repr(stats) + site.processes.log

            assert site.worker(broker_transport_options={}).wait(30) != 0
            assert "Forbidden" in site.processes.log
