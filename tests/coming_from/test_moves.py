"""The scripts of coming-from.md against the real systems, each killed between a put and its delete."""

import json
import subprocess
import sys
import time
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import greenstalk
import pytest
import rq
from celery import Celery, group
from redis import Redis

import qd_client.celery  # noqa: F401 - registers the transport
from bench import peers
from bench.workers.race import JS
from tests.languages.node import installed_package
from tests.support.environment import require
from tests.support.proxy import Proxy
from tests.worker.processes import counts, examples

MONTH = 30 * 86400
SCRIPTS = dict(zip(["beanstalkd", "rq", "celery", "bullmq"], examples("coming-from.md"), strict=True))

RQ_TASKS = """
from qd_client.worker import Worker

worker = Worker("mail")

@worker.task("send")
def send(to: str, *, times: int = 1) -> None:
    assert to != "broken"
"""

CELERY_OPTIONS = {"global_keyprefix": "shop.", "sep": ":"}
CELERY_TASKS = f"""
import os
from celery import Celery
import qd_client.celery

app = Celery("tasks", broker=os.environ["QD_URL"], broker_transport_options={CELERY_OPTIONS})
"""

BULLMQ_JOBS = """
import { FlowProducer, Queue, Worker } from "bullmq";
import { Redis } from "ioredis";

const connection = new Redis(process.argv[1], { maxRetriesPerRequest: null });
const queue = new Queue("mail", { connection });
const month = 30 * 86_400_000;
const worker = new Worker("mail", null, { connection });
for (const [data, options] of [["broken", {}], ["retried", { attempts: 2, backoff: month }]]) {
  await queue.add("send", data, { ...options, timestamp: Date.now() - month });
  await (await worker.getNextJob("token")).moveToFailed(new Error("no"), "token");
}
await queue.add("send", "first");
await queue.add("send", "second");
await queue.add("send", "later", { delay: month, jobId: "nudge" });
await queue.upsertJobScheduler("nightly", { pattern: "0 3 * * *" });
const children = [{ name: "part", queueName: "mail" }];
await new FlowProducer({ connection }).add({ name: "whole", queueName: "mail", children });
process.exit();
"""


@contextmanager
def running(peer, directory):
    require(peer.program)
    with peer.turn(directory):
        yield peer


@pytest.fixture
def redis_url(tmp_path):
    with running(peers.Redis(), tmp_path) as server:
        yield f"redis://{server.host}:{server.port}"


class Move:
    def __init__(self, daemon, directory):
        self._daemon, self._directory = daemon, directory

    def prepare(self, system, *arguments):
        program, name = (require("node"), "move.mjs") if system == "bullmq" else (sys.executable, "move.py")
        (self._directory / name).write_text(SCRIPTS[system])
        self._command = [program, name, *map(str, arguments)]

    def kill_once_stored(self, text):
        with Proxy(self._daemon.port) as proxy, pytest.MonkeyPatch.context() as patch:
            patch.setenv("QD_URL", proxy.url)
            proxy.drop_reply(to=text, then=lambda: (script.kill(), script.wait()))
            script = subprocess.Popen(self._command, cwd=self._directory)
            assert script.wait(60) == -9

    def run(self, code=0):
        done = subprocess.run(self._command, cwd=self._directory, capture_output=True, text=True, timeout=60)
        assert done.returncode == code, done.stderr
        return done.stdout + done.stderr


@pytest.fixture
def move(daemon, tmp_path):
    return Move(daemon, tmp_path)


def finish(client, queue):
    """As a worker would, which frees every key that has no `dedup`."""
    with client.take_many(queue, 100) as batch:
        return [message.body for message in batch]


def due_in_a_month(client, queue):
    messages = client.peek(queue, max=100, state="delayed")
    assert [it.due_at.timestamp() - time.time() for it in messages] == pytest.approx(
        [MONTH] * len(messages), abs=120
    )
    return messages


def test_a_killed_move_from_beanstalkd_loses_and_doubles_nothing(move, client, tmp_path):
    with (
        running(peers.Beanstalkd(), tmp_path) as server,
        greenstalk.Client((server.host, server.port), use="mail", watch="mail") as old,
    ):
        old.put("broken")
        old.bury(old.reserve())
        later = old.put(b"\xff later", delay=MONTH)
        for body, priority in ("first", 0), ("usual", 65536), ("second", 1024), ("unlisted", 70000):
            last = old.put(body, priority)

        move.prepare("beanstalkd", server.host, server.port, "mail")
        move.kill_once_stored(b"first")
        assert old.peek_ready().body == "first"
        assert finish(client, "mail") == [b"first"]
        assert "KeyError: 70000" in move.run(code=1)
        old.delete(last)

        stats = old.stats_tube("mail")
        assert [stats[f"current-jobs-{state}"] for state in ("ready", "delayed", "buried")] == [0, 0, 0]
    assert [it.priority for it in client.peek("mail", max=9)] == [1, 0]
    assert finish(client, "mail") == [b"second", b"usual"]
    assert finish(client, "mail.failed") == [b"broken"]
    [delayed] = due_in_a_month(client, "mail")
    assert (delayed.body, delayed.headers) == (b"\xff later", {"old-id": str(later)})


def test_a_killed_move_from_rq_loses_and_doubles_nothing(move, client, redis_url, tmp_path, monkeypatch):
    (tmp_path / "moved_from_rq.py").write_text(RQ_TASKS)
    monkeypatch.syspath_prepend(tmp_path)
    send = "moved_from_rq.send"
    with Redis.from_url(redis_url) as redis:
        old = rq.Queue("mail", connection=redis)
        drained, broken = old.enqueue(send, "drained"), old.enqueue(send, "broken")
        for _ in range(2):
            job = old.fetch_job(old.pop_job_id())
            old.run_sync(job)
        assert (drained.get_status(), broken.get_status()) == ("finished", "failed")
        first, _ = old.enqueue(send, "first"), old.enqueue(send, "second", times=2)
        later = old.enqueue_in(timedelta(seconds=MONTH), send, "later")
        needed = old.enqueue_in(timedelta(seconds=MONTH), send, "needed")
        old.enqueue(send, "dependant", depends_on=needed)
        repeated = old.enqueue(send, "repeated", repeat=rq.Repeat(times=3, interval=60))

        move.prepare("rq", redis_url, "mail")
        move.kill_once_stored(b"first")
        assert old.job_ids[0] == first.id
        assert [json.loads(it) for it in finish(client, "mail")] == [{"to": "first"}]
        said = move.run()

        assert needed.id in said and repeated.id in said
        sources = old, old.scheduled_job_registry, old.failed_job_registry
        assert [source.get_job_ids() for source in sources] == [[repeated.id], [needed.id], []]
    assert [json.loads(it) for it in finish(client, "mail")] == [{"to": "second", "times": 2}]
    assert [json.loads(it) for it in finish(client, "mail.failed")] == [{"to": "broken"}]
    assert [it.headers["old-id"] for it in due_in_a_month(client, "mail")] == [later.id]


def celery_app(broker):
    return Celery(broker=broker, broker_transport_options=CELERY_OPTIONS, set_as_current=False)


def test_a_killed_move_from_celery_loses_and_doubles_nothing(move, daemon, client, redis_url, tmp_path):
    (tmp_path / "tasks.py").write_text(CELERY_TASKS)
    with celery_app(redis_url) as old, Redis.from_url(redis_url) as redis:
        old.send_task("send", ["ada"], task_id="first-task")
        old.send_task("send", ["bob"], task_id="second-task", compression="gzip")
        old.send_task("send", task_id="later-task", eta=datetime.now(UTC) + timedelta(seconds=MONTH))
        group(old.signature("send"), app=old).delay()

        move.prepare("celery", redis_url, "celery")
        move.kill_once_stored(b"second-task")
        assert (redis.llen("shop.celery"), client.length("shop.celery")) == (3, 2)
        assert client.take("shop.celery") is None
        assert move.run().count("left in Redis") == redis.llen("shop.celery") == 1

    assert [it.headers["task-id"] for it in due_in_a_month(client, "shop.celery")] == ["later-task"]
    with celery_app(daemon.url) as new, new.connection_for_read() as connection:
        tasks = [connection.default_channel.basic_get("celery", no_ack=True) for _ in range(2)]
        assert [task.decode()[0] for task in tasks] == [["ada"], ["bob"]]
    assert counts(client, "shop.celery") == {"delayed": 1}


def test_a_killed_move_from_bullmq_loses_and_doubles_nothing(move, client, redis_url, tmp_path):
    (modules := tmp_path / "node_modules").mkdir()
    (modules / "qd-client").symlink_to(installed_package())
    for name in ("bullmq", "ioredis"):
        (modules / name).symlink_to(installed_package(JS) / "node_modules" / name)
    add_jobs = [require("node"), "--input-type=module", "--eval", BULLMQ_JOBS, redis_url]
    subprocess.run(add_jobs, cwd=tmp_path, check=True, timeout=60)

    with Redis.from_url(redis_url) as redis:
        move.prepare("bullmq", redis_url, "mail")
        move.kill_once_stored(b"first")
        assert redis.llen("bull:mail:wait") == 3
        assert finish(client, "mail") == ['"first"']
        assert [line.split()[-1] for line in move.run().splitlines()] == ["part", "nightly"]
        left = redis.llen("bull:mail:wait"), redis.zcard("bull:mail:delayed"), redis.zcard("bull:mail:failed")
        assert left == (1, 1, 0)
    assert finish(client, "mail") == ['"second"']
    assert finish(client, "mail.failed") == ['"broken"']
    retried, later = due_in_a_month(client, "mail")
    assert (retried.json(), later.headers) == ("retried", {"job-type": "send", "old-id": "nudge"})
