"""One worker on two logs: turns, outages, and what stays with a job's own log."""

import asyncio
import logging
import re
import threading
import urllib.request
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress

import pytest

import qd
from qd.testing import Daemon
from qd_client import BadRequest, Client, Forbidden, Shards, Unauthorized, Unreachable
from qd_client.worker import Handle, Worker, enqueue, job_headers
from qd_client.worker._dispatch import turns
from tests.support.environment import eventually, frozen
from tests.support.guarded import Guarded
from tests.support.proxy import Proxy
from tests.worker.processes import counts


@pytest.fixture
def pair(tmp_path):
    """Two new logs, whose ids and lease numbers so run in step."""
    with qd.open(tmp_path / "a") as a, qd.open(tmp_path / "b") as b:
        yield a, b


@pytest.fixture(scope="module")
def both_daemons(tmp_path_factory):
    with Daemon(tmp_path_factory.mktemp("a")) as a, Daemon(tmp_path_factory.mktemp("b")) as b:
        yield a, b


@pytest.fixture
def daemons(both_daemons):
    yield both_daemons
    for daemon in both_daemons:
        with Client(daemon.url) as client:
            for queue in client.queues():
                client.delete(queue["name"])


@pytest.fixture
def clients(daemons):
    with Client(daemons[0].url) as a, Client(daemons[1].url) as b:
        yield a, b


@pytest.fixture
def seen(worker):
    noted = []
    worker.job("note")(lambda job: noted.append(job.data))
    return noted


@pytest.fixture
def gates(worker, seen):
    """A job of the type `gated` is noted, and then waits for the gate of its name."""
    events = {name: threading.Event() for name in "ab"}

    @worker.job("gated")
    def gated(job):
        seen.append(job.data)
        assert events[job.data].wait(60)

    return events


def fill(client, name, count, queue="jobs"):
    client.put_many(queue, json=[name] * count, headers=job_headers("note"))


@contextmanager
def serving(worker, clients, **options):
    async def serve():
        with suppress(asyncio.CancelledError):
            await worker.serve(clients, **options)

    loop = asyncio.new_event_loop()
    task = loop.create_task(serve())
    thread = threading.Thread(target=loop.run_until_complete, args=(task,), daemon=True)
    thread.start()
    try:
        yield
    finally:
        loop.call_soon_threadsafe(task.cancel)
        thread.join(60)
        assert not thread.is_alive()
        loop.close()


@pytest.fixture
def patient(monkeypatch):
    """So that a stalled test machine does not look like a log that hangs."""
    monkeypatch.setattr(turns, "_LEAST_KEPT_S", 60)
    monkeypatch.setattr(turns, "_MOST_KEPT_S", 60)


@contextmanager
def once_both_answer(worker, pair, seen):
    """Serve, from when each log has had a job and is idle again."""
    for client in pair:
        fill(client, "first", 1)
    with serving(worker, pair):
        eventually(lambda: len(seen) == 2 and not any(counts(it, "jobs") for it in pair))
        eventually(lambda: all(it.stats("jobs")["waiting"] for it in pair))
        seen.clear()
        yield


def test_busy_logs_take_turns_at_one_slot_and_a_late_one_has_saved_up_none(
    worker, pair, seen, gates, patient
):
    a, b = pair
    with once_both_answer(worker, pair, seen):
        fill(a, "a", 20)
        enqueue(a, "jobs", "gated", "a")
        fill(a, "a", 10)
        eventually(lambda: len(seen) == 21)
        fill(b, "b", 30)
        eventually(lambda: counts(b, "jobs") == {"ready": 30})
        gates["a"].set()
        eventually(lambda: len(seen) == 61)
    assert 8 <= seen[21:39].count("b") <= 10


def test_the_slots_are_one_budget_that_one_log_can_fill(worker, pair, seen, gates):
    a, b = pair
    a.put_many("jobs", json=["a"] * 6, headers=job_headers("gated"))
    with serving(worker, pair, concurrency=4):
        eventually(lambda: len(seen) == 4)
        fill(b, "b", 1)
        eventually(lambda: counts(b, "jobs") == {"ready": 1})
        assert (seen, counts(a, "jobs")) == (["a"] * 4, {"ready": 2, "leased": 4})
        gates["a"].set()
        eventually(lambda: len(seen) == 7)


def test_a_job_that_finds_no_slot_is_released_and_has_the_next_turn(
    worker, pair, seen, gates, patient, monkeypatch, caplog
):
    monkeypatch.setattr(turns, "_FULL_S", 600)  # The lookout stays, as if the two had arrived together.
    a, b = pair
    with once_both_answer(worker, pair, seen):
        enqueue(a, "jobs", "gated", "a")
        fill(a, "later", 3)
        eventually(lambda: seen)
        fill(b, "b", 1)
        eventually(lambda: "no slot was free" in caplog.text)
        assert b.peek("jobs")[0].attempt == 0
        gates["a"].set()
        eventually(lambda: len(seen) == 5)
    assert seen[:2] == ["a", "b"]


@pytest.mark.parametrize("how", ["run", "drain"])
def test_all_of_a_job_goes_to_its_own_log(worker, pair, how):
    @worker.task("follow", keep=60)
    def follow(name: str) -> str:
        return name

    @worker.job("lead")
    def lead(job):
        job.report(f"at {job.data}")
        follow.enqueue(f"task of {job.data}")
        enqueue(job.flow, "added", "member", job.data)
        return job.data

    for name, client in zip("ab", pair, strict=True):
        with client.flow("import") as flow:
            enqueue(flow, "jobs", "lead", name)
    (id_,) = {client.peek("jobs")[0].id for client in pair}

    worker.run(pair, concurrency=2, burst=True) if how == "run" else worker.drain(pair)

    for name, client in zip("ab", pair, strict=True):
        handle = Handle("jobs", id_, client=client)
        assert (handle.result(timeout=0), handle.progress()) == (name, f"at {name}")
        done = {Handle("jobs", it.id, client=client).result(0) for it in client.scan("jobs", state="done")}
        assert done == {name, f"task of {name}"}
        assert [it.json() for it in client.peek("added", 9)] == [name]


def test_a_cancel_reaches_only_the_job_of_that_log(worker, pair):
    jobs, release = {}, threading.Event()

    @worker.job("long")
    def long(job):
        jobs[job.data] = job
        assert release.wait(60)

    (id_,) = {enqueue(client, "jobs", "long", name) for name, client in zip("ab", pair, strict=True)}
    with serving(worker, pair, concurrency=2):
        eventually(lambda: len(jobs) == 2)
        pair[1].cancel("jobs", id_, force=True)
        eventually(lambda: jobs["b"].stop_reason == "cancelled")
        assert jobs["a"].stop_reason is None
        release.set()
    assert counts(pair[0], "jobs") == {}


def test_a_burst_follows_jobs_from_log_to_log_and_waits_for_a_rate(worker, daemons, seen):
    with Shards({"a": daemons[0].url, "b": daemons[1].url}) as shards:
        a, b = shards.clients.values()

        @worker.job("hop")
        def hop(job):
            if job.data:
                enqueue(b if job.client is a else a, "jobs", "hop", job.data - 1)
            else:
                b.configure("jobs", rate_per_s=4, rate_burst=1)
                fill(b, "b", 3)

        enqueue(a, "jobs", "hop", 4)
        worker.run(shards, burst=True)
    assert seen == ["b"] * 3


def test_a_log_that_hangs_from_the_start_holds_up_no_other(worker, daemons, clients, seen):
    worker.job("nightly", cron="0 0 29 2 *")(print)
    fill(clients[0], "a", 2)
    fill(clients[1], "b", 2)
    with Client(daemons[0].url, heartbeat=600, timeout=1200) as a, ExitStack() as hanging:
        hanging.enter_context(frozen(daemons[0]))
        with serving(worker, [a, clients[1]]):
            eventually(lambda: seen == ["b", "b"])
            hanging.close()
            eventually(lambda: len(seen) == 4 and any(crons(clients)))
    assert sorted(map(len, crons(clients))) == [0, 1]


def test_a_log_that_hangs_mid_job_holds_up_neither_the_other_nor_the_shutdown(
    worker, daemons, clients, seen, gates, monkeypatch, caplog
):
    monkeypatch.setattr(turns.FromSeveralLogs, "silence_s", 0.2)
    monkeypatch.setattr(turns.FromSeveralLogs, "closing_s", 0.2)
    enqueue(clients[0], "jobs", "gated", "a")
    with (
        Client(daemons[0].url, heartbeat=600, timeout=1200) as a,
        ExitStack() as hanging,
        serving(worker, [a, clients[1]]),
    ):
        eventually(lambda: seen)
        hanging.enter_context(frozen(daemons[0]))
        fill(clients[1], "b", 5)
        gates["a"].set()
        eventually(lambda: len(seen) == 6)
    assert f"127.0.0.1:{daemons[0].port}: could not settle every job" in caplog.text


@pytest.mark.parametrize("trouble", ["refusing", "hanging"])
def test_a_burst_drains_the_other_log_and_then_fails(worker, daemons, clients, seen, trouble):
    fill(clients[1], "b", 3)
    with Proxy(daemons[0].port) as proxy, Client(proxy.url, retry_for=0, heartbeat=600, timeout=1200) as away:
        proxy.refusing = trouble == "refusing"
        if trouble == "hanging":
            proxy.freeze()
        with pytest.raises(Unreachable, match=str(proxy.port)):
            worker.run([away, clients[1]], burst=True)
    assert (seen, counts(clients[1], "jobs")) == (["b"] * 3, {})


def test_a_refused_token_stops_one_log_unless_all_refuse(worker, pair, seen, tmp_path, caplog):
    worker.job("nightly", cron="0 0 29 2 *")(print)
    fill(pair[0], "a", 2)
    with (
        Guarded(tmp_path) as guarded,
        Client(guarded.url, token="wrong") as wrong,
        Client(guarded.url, token=guarded.secrets["consume"]) as narrow,
    ):
        with serving(worker, [wrong, pair[0], narrow]):
            eventually(lambda: caplog.text.count(f"{guarded.port}: cannot take jobs") == 2)
            fill(pair[0], "a", 1)
            eventually(lambda: len(seen) == 3)
        assert {it.levelno for it in caplog.records if "cannot take" in it.message} == {logging.ERROR}
        with pytest.raises((Unauthorized, Forbidden)):
            worker.run([wrong, narrow])


def by_log_id(clients):
    return sorted(clients, key=lambda it: it.call("hello", **it._settings.hello)["log_id"])


def crons(clients):
    return [[it["cron"] for it in client.schedules()] for client in clients]


def test_a_new_schedule_is_in_one_log_whatever_their_order(worker, pair):
    worker.job("nightly", cron="0 0 29 2 *")(print)
    least, other = by_log_id(pair)
    for order in [other, least], [least, other]:
        worker.run(order, burst=True)
        assert crons([least, other]) == [["0 0 29 2 *"], []]


def test_a_schedule_stays_and_is_updated_where_it_is_when_a_log_is_added(worker, pair):
    added, old = by_log_id(pair)
    worker.job("nightly", cron="0 0 29 2 *")(print)
    worker.run(old, burst=True)
    newer = Worker("jobs")
    newer.job("nightly", cron="0 1 29 2 *")(print)
    newer.run([added, old], burst=True)
    assert crons([added, old]) == [[], ["0 1 29 2 *"]]


def test_a_schedule_waits_for_a_log_that_may_have_it(worker, daemons, clients, seen, caplog):
    worker.job("nightly", cron="0 0 29 2 *")(print)
    worker.run(clients[0], burst=True)
    worker.job("new", cron="0 1 29 2 *")(print)
    fill(clients[1], "b", 1)
    with Proxy(daemons[0].port) as proxy, Client(proxy.url, retry_for=0) as away:
        proxy.refusing = True
        with serving(worker, [clients[1], away]):
            eventually(lambda: seen and "waits for one that may have it" in caplog.text)
            assert crons(clients) == [["0 0 29 2 *"], []]
            proxy.refusing = False
            eventually(lambda: sum(map(len, crons(clients))) == 2)
    assert "0 0 29 2 *" not in crons(clients)[1]


def test_a_schedule_that_two_logs_have_is_reported_once(worker, pair, caplog):
    worker.job("nightly", cron="0 0 29 2 *")(print)
    for client in pair:
        worker.run(client, burst=True)
    worker.run(pair, burst=True)
    assert caplog.text.count("fires here as well") == 1
    assert "qd schedule rm jobs worker:nightly" in caplog.text


def test_a_schedule_that_is_refused_fails_the_start(worker, pair):
    worker.job("nightly", cron="0 0 29 2 *", tz="Nowhere/Land")(print)
    with pytest.raises(BadRequest, match="cannot register"):
        worker.run(pair, burst=True)


def test_a_log_named_twice_has_one_share(worker, daemons, clients, seen, gates, patient, caplog):
    worker.job("nightly", cron="0 0 29 2 *")(print)
    a, b = clients
    with Client(daemons[0].url) as again, serving(worker, [a, again, b]):
        enqueue(b, "jobs", "gated", "b")
        eventually(lambda: seen and "this is the same log as" in caplog.text)
        fill(a, "a", 20)
        fill(b, "b", 20)
        eventually(lambda: counts(a, "jobs") == {"ready": 20})
        gates["b"].set()
        eventually(lambda: len(seen) == 41)
    assert 13 <= seen[1:31].count("a") <= 17
    assert "fires here as well" not in caplog.text


@pytest.mark.parametrize(
    ("logs", "error"), [([], ValueError), (["qd://a"], TypeError), ("qd://a", TypeError)]
)
def test_what_names_no_logs_is_refused(worker, seen, logs, error):
    with pytest.raises(error, match=r"[cC]lient"):
        worker.run(logs)


def test_the_command_outlasts_a_log_that_dies_mid_job(processes, daemons, clients):
    a, b = daemons
    enqueue(clients[0], "jobs", "gated", "a")
    urls = ["--url", a.url, "--url", b.url, "--url", b.url]
    process = processes.start(
        "qd", "worker", "tests.worker.app:worker", *urls, "--retry", "100ms", "--http", "127.0.0.1:0"
    )
    processes.await_mark("start a")
    http = re.search(r"listening on (\S+)", processes.log)[1]

    def get(path):
        with urllib.request.urlopen(http + path) as response:
            return response.read().decode()

    def ups():
        return re.findall(r'daemon_up\{daemon="127.0.0.1:(\d+)"\} (\d)', get("/metrics"))

    a.kill()
    try:
        processes.open("a")
        fill(clients[1], "b", 3)
        processes.await_mark("b", 3)
        eventually(lambda: ups() == [(str(a.port), "0"), (str(b.port), "1")])
        assert get("/health") == "ok\n"
    finally:
        a.start()
    fill(clients[0], "back", 1)
    processes.await_mark("back")
    eventually(lambda: ups() == [(str(a.port), "1"), (str(b.port), "1")])
    process.terminate()

    assert process.wait(30) == 0
    assert Counter(processes.marks()) == {"start a": 1, "end a": 1, "b": 3, "back": 1}
    assert [counts(client, "jobs") for client in clients] == [{}, {}]
    assert re.search(rf"gated done .*\(daemon 127.0.0.1:{a.port}, queue jobs", processes.log)


def test_a_program_is_told_the_url_of_its_log(processes, daemons, clients):
    for name, client in zip("ab", clients, strict=True):
        client.put("words", name)
    urls = [word for daemon in daemons for word in ("--url", daemon.url)]
    line = 'echo "$(cat) $QD_JOB_URL" >> marks'
    assert processes.start("qd", "worker", "words", *urls, "--burst", "--", "sh", "-c", line).wait(30) == 0
    assert sorted(processes.marks()) == [f"a {daemons[0].url}", f"b {daemons[1].url}"]
