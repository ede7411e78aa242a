import asyncio
import functools
import sys
import threading
import time
from datetime import timedelta

import pytest

from qd.testing import Daemon
from qd_client import AsyncClient
from qd_client.worker import GiveUp, Retry, Worker, enqueue, job_headers
from tests.worker.processes import counts


@pytest.fixture(scope="module")
def qd_daemon(tmp_path_factory):
    with Daemon(tmp_path_factory.mktemp("data")) as daemon:
        yield daemon


@pytest.fixture(autouse=True)
def no_queues(qd_client):
    for queue in qd_client.queues():
        qd_client.delete(queue["name"])


def drain(worker, client, **options):
    # Without a grace, a worker whose daemon has died would wait for it for ever.
    worker.run(client, burst=True, grace=5, **options)


def only(client, state):
    (message,) = client.peek("jobs", 10, state=state)
    return message


def test_the_handler_is_chosen_by_type_and_version(qd_client, worker):
    seen = []
    worker.job("delete-user")(lambda job: seen.append(("first", job.data)))
    worker.job("delete-user", version=2)(lambda job: seen.append(("second", job.data)))
    worker.job("other", version=2)(lambda job: seen.append(("other", job.data)))
    enqueue(qd_client, "jobs", "delete-user", {"id": 1}, version=2)
    enqueue(qd_client, "jobs", "delete-user", 7)
    enqueue(qd_client, "jobs", "other", version=2)
    qd_client.put("jobs", b"[]", headers={"job-type": "delete-user"})

    drain(worker, qd_client)

    assert seen == [("second", {"id": 1}), ("first", 7), ("other", None), ("first", [])]
    assert counts(qd_client, "jobs") == {}


def test_a_job_describes_its_delivery_and_can_enqueue_another(qd_client, worker):
    seen = []
    worker.job("first", version=3)(lambda job: (seen.append(job), enqueue(job.client, "next", "second")))
    job_id = enqueue(qd_client, "jobs", "first", "é", version=3, headers={"trace": "t1"})

    drain(worker, qd_client)

    (job,) = seen
    assert (job.id, job.queue, job.type, job.version, job.attempt) == (job_id, "jobs", "first", 3, 1)
    assert (job.data, job.headers["trace"]) == ("é", "t1")
    assert qd_client.peek("next")[0].headers == job_headers("second")


def test_enqueue_takes_the_options_of_put_and_either_client(qd_daemon, qd_client):
    async def again():
        async with AsyncClient(qd_daemon.url) as client:
            return await enqueue(client, "jobs", "mail", key="k")

    assert enqueue(qd_client, "jobs", "mail", delay=60, key="k") == asyncio.run(again())
    assert counts(qd_client, "jobs") == {"delayed": 1}


def test_one_body_in_ten_cannot_be_decoded(qd_client, worker):
    done = []
    worker.job("count")(lambda job: done.append(job.data))
    bodies = [b"\xff{" if number == 4 else str(number).encode() for number in range(10)]
    ids = qd_client.put_many("jobs", bodies, headers=job_headers("count"))

    drain(worker, qd_client, concurrency=10)

    assert sorted(done) == [0, 1, 2, 3, 5, 6, 7, 8, 9]
    assert counts(qd_client, "jobs") == {"dead": 1}
    dead = only(qd_client, "dead")
    assert (dead.id, dead.attempt, dead.body) == (ids[4], 1, b"\xff{")
    assert dead.error.startswith("cannot decode the body: UnicodeDecodeError")


def test_a_decoder_of_ones_own_gets_bytes_and_may_refuse_them(qd_client, worker):
    seen = []
    worker.job("hex", decode=lambda body: bytes.fromhex(body.decode()))(lambda job: seen.append(job.data))
    qd_client.put_many("jobs", ["00ff", b"01", "xyz"], headers=job_headers("hex"))

    drain(worker, qd_client)

    assert seen == [b"\x00\xff", b"\x01"]
    assert "non-hexadecimal" in only(qd_client, "dead").error


def test_ten_slow_jobs_taken_together_each_run_once(qd_client, worker):
    runs = []

    @worker.job("slow")
    def slow(job):
        time.sleep(0.2 * job.data)
        runs.append((job.data, job.attempt))

    qd_client.put_many("jobs", json=range(10), headers=job_headers("slow"))
    drain(worker, qd_client, concurrency=12, lease=1)

    assert sorted(runs) == [(number, 1) for number in range(10)]
    assert counts(qd_client, "jobs") == {}


def test_handlers_that_block_far_beyond_their_leases_keep_them(qd_client, worker):
    stolen = []

    def block(job):
        stolen.append(job.client.take("jobs", wait=3))

    async def block_the_event_loop(job):
        block(job)

    worker.job("thread")(block)
    worker.job("loop")(block_the_event_loop)
    enqueue(qd_client, "jobs", "thread")
    enqueue(qd_client, "jobs", "loop")

    drain(worker, qd_client, concurrency=2, lease=0.75)

    assert stolen == [None, None]
    assert counts(qd_client, "jobs") == {}


def test_a_failure_is_retried_and_its_traceback_kept(qd_client, worker):
    attempts = []

    @worker.job("flaky")
    def flaky(job):
        attempts.append(job.attempt)
        raise OSError(f"no route to \udcff on try {job.attempt}")

    qd_client.configure("jobs", max_attempts=3, backoff=0)
    enqueue(qd_client, "jobs", "flaky")
    drain(worker, qd_client)

    assert attempts == [1, 2, 3]
    error = only(qd_client, "dead").error
    assert error.startswith("OSError: no route to \\udcff on try 3\n")
    assert ", in flaky\n" in error


@pytest.mark.parametrize("is_async", [False, True])
def test_no_exception_of_a_handler_stops_the_worker(qd_client, worker, is_async):
    errors = [SystemExit(3), StopIteration(), TimeoutError("mine"), asyncio.CancelledError(), MemoryError()]

    def fail(job):
        raise errors[job.data]

    async def fail_async(job):
        fail(job)

    worker.job("fail")(fail_async if is_async else fail)
    qd_client.configure("jobs", max_attempts=1)
    qd_client.put_many("jobs", json=range(len(errors)), headers=job_headers("fail"))
    drain(worker, qd_client, time_limit=60)

    kept = [message.error for message in qd_client.peek("jobs", 10, state="dead")]
    assert [type(error).__name__ in text for error, text in zip(errors, kept, strict=True)] == [True] * 5


def test_a_handler_can_choose_the_delay_or_give_up(qd_client, worker):
    @worker.job("choose")
    def choose(job):
        raise Retry("rate limited", delay=timedelta(hours=5)) if job.data else GiveUp("no such user")

    qd_client.put_many("jobs", json=[True, False], headers=job_headers("choose"))
    drain(worker, qd_client)

    later = only(qd_client, "delayed")
    assert later.error == "rate limited"
    assert timedelta(hours=5) <= later.due_at - later.put_at < timedelta(hours=5, minutes=1)
    assert only(qd_client, "dead").error == "no such user"


def test_an_unknown_version_waits_for_a_worker_that_knows_it(qd_client, worker):
    seen = []
    worker.job("mail")(seen.append)
    qd_client.configure("jobs", backoff=60)
    job_id = enqueue(qd_client, "jobs", "mail", version=2)
    drain(worker, qd_client)
    assert seen == []
    assert only(qd_client, "delayed").error == "this worker has no handler for 'mail' version '2'"

    worker.job("mail", version=2)(seen.append)
    qd_client.reschedule("jobs", job_id, delay=0)
    drain(worker, qd_client)
    assert [job.id for job in seen] == [job_id]


def test_a_message_that_is_no_job_goes_dead(qd_client, worker):
    worker.job("mail")(print)
    qd_client.put("jobs", "{}")
    drain(worker, qd_client)
    assert "no job-type header" in only(qd_client, "dead").error


def test_the_time_limit_stops_plain_async_and_blocked_handlers(qd_client, worker):
    unwound, went_on, unblock = [], [], threading.Event()

    @worker.job("spin", time_limit=0.3)
    def spin(job):
        try:
            while True:
                time.sleep(0.001)
        finally:
            unwound.append(job.type)

    @worker.job("wait")
    async def wait(job):
        try:
            await asyncio.Event().wait()
        finally:
            unwound.append(job.type)

    @worker.job("blocked")
    def blocked(job):
        try:
            unblock.wait()
            went_on.append(job.type)
        finally:
            ended.set()

    ended = threading.Event()
    qd_client.configure("jobs", max_attempts=1)
    for type in ("spin", "wait", "blocked"):
        enqueue(qd_client, "jobs", type)
    drain(worker, qd_client, concurrency=3, time_limit=0.4)

    assert sorted(unwound) == ["spin", "wait"]
    errors = {each.headers["job-type"]: each.error for each in qd_client.peek("jobs", 3, state="dead")}
    limits = {"spin": 0.3, "wait": 0.4, "blocked": 0.4}
    assert errors == {type: f"stopped at the time limit of {limit} s" for type, limit in limits.items()}
    unblock.set()
    assert ended.wait(30)
    assert went_on == []


def test_as_many_run_at_once_as_asked_and_no_more_are_taken(qd_client, worker):
    leased, barrier = [], threading.Barrier(3, timeout=30)

    @worker.job("meet")
    def meet(job):
        barrier.wait()
        leased.append(job.client.stats("jobs")["leased"])

    qd_client.put_many("jobs", json=range(12), headers=job_headers("meet"))
    drain(worker, qd_client, concurrency=3)

    assert (len(leased), max(leased)) == (12, 3)


def test_queues_take_turns(qd_client):
    worker, order = Worker("a", "empty", "b"), []
    worker.job("note")(lambda job: order.append(job.queue))
    for queue in "ab":
        qd_client.put_many(queue, json=range(3), headers=job_headers("note"))
    drain(worker, qd_client)
    assert order == list("ababab")


def test_an_async_handler_behind_a_plain_decorator_is_awaited(qd_client, worker):
    seen = []

    async def handler(job):
        seen.append(job.data)

    worker.job("wrapped")(functools.wraps(handler)(lambda job: handler(job)))
    enqueue(qd_client, "jobs", "wrapped", 5)
    drain(worker, qd_client)
    assert seen == [5]


def test_a_job_cancelled_while_it_runs_does_not_stop_the_worker(qd_client, worker, caplog):
    worker.job("doomed")(lambda job: job.client.cancel("jobs", job.id, force=True))
    qd_client.put_many("jobs", json=range(2), headers=job_headers("doomed"))
    drain(worker, qd_client)
    assert [record.job["outcome"] for record in caplog.records] == ["cancelled"] * 2
    assert "may run again" not in caplog.text
    assert counts(qd_client, "jobs") == {}


def test_cancelling_serve_lets_the_running_job_finish(qd_client, worker):
    async def scenario():
        started, finish = asyncio.Event(), asyncio.Event()

        @worker.job("hold")
        async def hold(job):
            started.set()
            await finish.wait()

        serving = asyncio.create_task(worker.serve(qd_client, grace=30))
        await started.wait()
        serving.cancel()
        asyncio.get_running_loop().call_later(0.1, finish.set)
        await asyncio.wait([serving])
        return serving.cancelled()

    qd_client.put_many("jobs", json=range(2), headers=job_headers("hold"))
    assert asyncio.run(scenario())
    assert counts(qd_client, "jobs") == {"ready": 1}


def generator(job):
    yield


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda worker: Worker(), "name the queues"),
        (lambda worker: Worker(["a", "b"]), "name the queues"),
        (lambda worker: worker.job(sys.exit), "a job's type is a name"),
        (lambda worker: worker.job("new", version="2"), "a whole number"),
        (lambda worker: worker.job("known")(print), "has a handler already"),
        (lambda worker: worker.job("new")(generator), "is a generator"),
        (lambda worker: worker.job("new", time_limit=0), "time_limit must be more than 0"),
        (lambda worker: worker.run(concurrency=0), "concurrency must be 1 or more"),
        (lambda worker: worker.run("qd://127.0.0.1:1"), "needs a Client"),
        (lambda worker: Worker("jobs").run(), "has no handlers"),
        (lambda worker: Retry(delay=-1), "delay must be 0 or more"),
        (lambda worker: worker.middleware(print), "a middleware is a generator"),
        (lambda worker: worker.on_startup(generator), "a hook is a function"),
    ],
)
def test_a_mistake_is_named_at_once(worker, mistake, words):
    worker.job("known")(print)
    with pytest.raises((ValueError, TypeError), match=words):
        mistake(worker)
