"""A daemon with the lowest limits that it can be given."""

import pytest
from kombu import Connection, Exchange, Queue

from qd.testing import Daemon
from qd_client import Client, TooLarge
from qd_client.celery._tables import Revocations
from qd_client.worker import Worker, enqueue

SMALL_FRAMES = ["--max-body", "16KiB", "--max-headers", "1KiB", "--max-frame", "64KiB"]


@pytest.fixture(scope="module", params=[1, 5000])
def limited(request, tmp_path_factory):
    with Daemon(tmp_path_factory.mktemp("data"), "--max-messages", str(request.param), *SMALL_FRAMES) as it:
        yield it


def test_consumers_and_scans_ask_for_no_more_than_the_daemon_allows(limited, connect, queue):
    client = connect(limited.url)
    for body in "abcd":
        client.put(queue, body, headers={"h": "v"})
    assert len(list(client.scan(queue, headers={"h": "v"}))) == 4
    assert client.queues(queue)[0]["ready"] == 4
    client.take_many(queue, 6000).release()
    consumer = client.consume(queue, prefetch=6000)
    next(consumer).ack()
    consumer.close()
    with pytest.raises(TooLarge):  # Fewer would look like all there is.
        client.peek(queue, 6000)
    assert client.pop_many(queue, 6000)[0].body == "b"


def test_listings_are_whole_whatever_one_reply_holds(limited, connect, queue):
    client = connect(limited.url)
    for name in "abcde":
        client.schedule(queue, name, name * 16_000, cron="@yearly")
        client.subscribe(queue, queue + name)
    assert [it["body"] for it in client.schedules(queue)] == [name * 16_000 for name in "abcde"]
    assert [it["topic"] for it in client.subscriptions(queue)] == [queue + name for name in "abcde"]


def test_a_publish_whose_copies_pass_a_limit_is_refused_whole(limited, connect, queue):
    client, names = connect(limited.url), [f"{queue}-{n}" for n in range(6)]
    for name in names:
        client.subscribe(name, queue)
    with pytest.raises(TooLarge):
        client.publish(queue, "x" * 12_000)
    assert [client.length(name) for name in names] == [0] * 6


def test_a_worker_runs_more_jobs_at_a_time_than_one_take_returns(limited, queue):
    worker, seen = Worker(queue), []
    worker.job("note")(lambda job: seen.append((job.log_id, job.id)))
    with Client(limited.url) as client:
        jobs = [(client.hello()["log_id"], enqueue(client, queue, "note")) for _ in range(3)]
        worker.run(client, concurrency=16, burst=True, grace=5)
    assert sorted(seen) == jobs


def test_celery_revokes_more_than_one_request_holds(limited, queue):
    with Client(limited.url) as client:
        task_ids = {f"task-{n}" for n in range(3 if client.hello()["limits"]["messages"] == 1 else 3000)}
        revocations = Revocations(client, queue)
        revocations.add(task_ids)
        assert client.stats(f"{queue}celery.revoked")["delayed"] == len(task_ids)
        assert revocations.among({"task-2", "other"}) == {"task-2"}


def test_celery_fans_out_to_more_queues_than_one_request_holds(limited, queue):
    exchange = Exchange(queue, "fanout")
    queues = [Queue(f"{queue}-{n}", exchange) for n in range(6)]
    with Connection(limited.url) as connection, Client(limited.url) as client:
        connection.Producer().publish("x" * 12_000, exchange=exchange, declare=queues)
        assert [client.length(each.name) for each in queues] == [1] * 6
