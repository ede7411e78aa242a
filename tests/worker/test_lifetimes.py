"""Children come and go: loading, hooks, several processes, recycling and reloading."""

import os
import textwrap
from collections import Counter

import psutil
import pytest

import qd
from qd.testing import Daemon
from qd_client import Client
from qd_client.worker import enqueue, job_headers
from tests.support.environment import eventually
from tests.worker.processes import counts

APP = "tests.worker.faults:worker"
PREAMBLE = """
import os
from qd_client.worker import Worker
from tests.worker.processes import is_open, mark, wait_at

worker = Worker("jobs")
"""
NOTE = "worker.job('note')(lambda job: mark(job.data))\n"


def write(processes, name, code):
    path = processes.directory / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(PREAMBLE + textwrap.dedent(code))
    return path


def put(client, type, count, data=None):
    client.put_many("jobs", json=[data] * count, headers=job_headers(type))


def test_each_process_has_its_own_slots_and_nothing_is_taken_ahead(qd_client, processes, start):
    put(qd_client, "neighbour", 10)
    start(APP, "--processes", 3, "-c", 2)
    eventually(lambda: len(processes.numbers("pid")) == 6)
    assert list(Counter(processes.numbers("pid")).values()) == [2, 2, 2]
    assert counts(qd_client, "jobs") == {"leased": 6, "ready": 4}
    processes.open("gate")
    eventually(lambda: counts(qd_client, "jobs") == {})
    assert len(processes.marks("start")) == 10


def test_hooks_run_in_each_child_around_its_jobs(qd_client, processes, start):
    code = """
        import asyncio, contextvars
        pool = contextvars.ContextVar("pool")

        @worker.on_startup
        async def connect():
            pool.set(asyncio.get_running_loop())
            mark(f"{os.getpid()} up")

        worker.on_shutdown(lambda: mark(f"{os.getpid()} down"))
        worker.on_shutdown(lambda: 1 / 0)

        @worker.job("note")
        async def note(job):
            mark(f"{os.getpid()} {pool.get() is asyncio.get_running_loop()}")
    """
    write(processes, "app.py", code)
    put(qd_client, "note", 20)
    assert start("app:worker", "--processes", 2, "--burst").wait(60) == 0

    lives = {}
    for pid, event in map(str.split, processes.marks()):
        lives.setdefault(pid, []).append(event)
    assert [(life[0], life[-1]) for life in lives.values()] == [("up", "down")] * 2
    assert [event for life in lives.values() for event in life[1:-1]] == ["True"] * 20
    assert processes.log.count("a shutdown hook failed") == 2


def test_a_child_is_recycled_after_so_many_jobs(qd_client, processes, start):
    put(qd_client, "note", 10)
    assert start(APP, "--max-jobs", 4, "-c", 3, "--burst").wait(60) == 0
    assert list(Counter(processes.numbers("pid")).values()) == [4, 4, 2]
    assert processes.marks("end") == ["end note 1"] * 10


def test_a_child_that_has_grown_is_recycled_between_jobs(qd_client, processes, start):
    for megabytes in (1, 200, 1, 1):
        enqueue(qd_client, "jobs", "leak", megabytes)
    assert start(APP, "--max-memory", "150MB", "--burst").wait(60) == 0
    assert list(Counter(processes.numbers("pid")).values()) == [2, 2]
    assert processes.marks("end") == ["end leak 1"] * 4


def test_reload_follows_the_source_through_a_mistake(qd_client, processes, start):
    def version(code, words):
        """Saved again until it shows, since the watcher may not have begun."""

        def shown():
            write(processes, "app.py", code)
            qd_client.take("idle", wait=1)
            return words in processes.log

        eventually(shown)

    write(processes, "app.py", "worker.job('note')(lambda job: mark('one'))")
    start("app:worker", "--reload")
    enqueue(qd_client, "jobs", "note")
    processes.await_mark("one")
    version("worker.job('note'", "SyntaxError")
    enqueue(qd_client, "jobs", "note")
    write(processes, "app.py", "worker.job('note')(lambda job: mark('two'))")
    processes.await_mark("two")
    assert processes.marks() == ["one", "two"]


def test_reload_tries_a_failed_hook_again_without_a_change(qd_client, processes, start):
    write(processes, "app.py", NOTE + "worker.on_startup(lambda: is_open('database') or 1 / 0)")
    start("app:worker", "--reload")
    eventually(lambda: processes.log.count("cannot start") >= 6)  # By then one pause has lasted 1.6 s.
    processes.open("database")
    enqueue(qd_client, "jobs", "note", "served")
    processes.await_mark("served")
    assert "is killed" not in processes.log


@pytest.mark.parametrize("slots", [1, 2])
def test_a_handler_that_is_registered_late_runs_under_its_own_limit(qd_client, processes, start, slots):
    code = """
        import time

        @worker.job("load")
        async def load(job):
            worker.job("late", time_limit=0.2)(lambda job: mark("late") or time.sleep(120))
            mark("loaded")
    """
    write(processes, "app.py", code)
    qd_client.configure("jobs", max_attempts=1)
    start("app:worker", "-c", slots)
    for type, said in ("load", "loaded"), ("late", "late"):
        enqueue(qd_client, "jobs", type)
        processes.await_mark(said)
    (dead,) = eventually(lambda: qd_client.peek("jobs", 1, state="dead"))
    assert dead.error == "stopped at the time limit of 0.2 s"


def test_several_workers_keep_their_own_queues_handlers_and_middleware(qd_client, processes, start):
    code = """
        other = Worker("reports", "jobs")
        worker.job("note")(lambda job: mark(f"first {job.queue}"))
        other.job("more")(lambda job: mark(f"second {job.queue}"))

        @other.middleware
        def around(job):
            mark("around")
            yield
    """
    write(processes, "app.py", code)
    for queue, type in ("jobs", "note"), ("reports", "more"), ("jobs", "more"), ("reports", "note"):
        enqueue(qd_client, queue, type)
    assert start("app:worker", "app:other", "--burst").wait(30) == 0
    assert processes.marks() == ["first jobs", "around", "second reports", "around", "second jobs"]
    assert "no handler for 'note'" in qd_client.peek("reports", state="delayed")[0].error


@pytest.mark.parametrize("folder", ["my-app", "myapp", "code", "{}/myapp"])
@pytest.mark.parametrize("name", ["tasks.py", "my-tasks.py", "pkg/tasks.py"])
def test_a_worker_is_loaded_from_any_path(qd_client, processes, start, folder, name):
    folder = folder.format(processes.directory)
    for module in "beside.py", "pkg/__init__.py":
        write(processes, f"{folder}/{module}", "")
    write(processes, f"{folder}/{name}", "import beside\n" + NOTE)
    enqueue(qd_client, "jobs", "note", "loaded")
    assert start(f"{folder}/{name}:worker", "--burst").wait(30) == 0
    assert processes.marks() == ["loaded"]


def test_a_file_with_the_name_of_a_loaded_module_is_explained(processes, start):
    write(processes, "my-app/queue.py", NOTE)
    assert start("my-app/queue.py:worker").wait(30) == 2
    assert "'queue' is the name of another module" in processes.log


@pytest.mark.parametrize("line", ["connect()", "worker.on_startup(connect)"], ids=["import", "hook"])
def test_an_error_at_the_start_ends_the_worker_with_its_traceback(processes, start, line):
    write(
        processes, "app.py", f"def connect(): raise ConnectionRefusedError(111, 'no database')\n{NOTE}{line}"
    )
    assert start("app:worker", "--processes", 2).wait(30) == 1
    assert processes.log.count("Traceback") == 1
    assert "in connect" in processes.log
    assert "qd_client" not in processes.log


def test_a_replacement_that_cannot_start_is_tried_again(qd_client, processes, start):
    code = """
        @worker.on_startup
        def connect():
            assert is_open("up") or not is_open("down"), "no database"
    """
    write(processes, "app.py", textwrap.dedent(code) + NOTE)
    start("app:worker", "--max-jobs", 1)
    processes.await_log("serving")
    processes.open("down")
    put(qd_client, "note", 2, "ran")
    eventually(lambda: processes.log.count("cannot start: AssertionError: no database") >= 2)
    assert counts(qd_client, "jobs") == {"ready": 1}
    processes.open("up")
    processes.await_mark("ran", times=2)


def test_jobs_do_not_wait_for_a_replacement_that_hangs(qd_client, processes, start):
    code = """
        if is_open("hang"):
            wait_at("never")
        worker.job("note")(lambda job: (mark("started"), wait_at("never")))
    """
    write(processes, "app.py", code)
    put(qd_client, "note", 2)
    worker = start("app:worker", "-c", 2)
    processes.await_mark("started", times=2)
    processes.open("hang")
    psutil.Process(worker.pid).children(recursive=True)[-1].kill()
    eventually(lambda: counts(qd_client, "jobs") == {"ready": 2}, timeout=90)
    assert [message.attempt for message in qd_client.peek("jobs", 2)] == [0, 0]


def test_the_end_of_the_grace_does_not_cut_an_idle_childs_hooks(processes, start):
    write(
        processes,
        "app.py",
        NOTE + "import time\nworker.on_shutdown(lambda: time.sleep(1.5) or mark('closed'))",
    )
    worker = start("app:worker", "--grace", "0")
    processes.await_log("serving")
    worker.terminate()
    assert (worker.wait(30), processes.marks()) == (0, ["closed"])


def test_a_daemon_that_lets_one_request_wait_is_no_outage(tmp_path, processes):
    with Daemon(tmp_path / "data", "--max-waiting", "1") as daemon, Client(daemon.url) as client:
        processes.start("qd", "worker", APP, "-c", 16, QD_URL=daemon.url)
        for number in range(1, 20):
            enqueue(client, "jobs", "note")
            processes.await_mark("end note 1", times=number)
    assert "cannot take" not in processes.log


def test_gevents_patch_is_refused_by_name_and_run_serves_with_it(qd_client, processes, start):
    code = """
        import time
        worker.job("slow", time_limit=0.1)(lambda job: time.sleep(60))
        if __name__ == "__main__":
            worker.run(burst=True, concurrency=2)
    """
    path = write(processes, "app.py", NOTE + textwrap.dedent(code))
    path.write_text("from gevent import monkey; monkey.patch_all()\n" + path.read_text())
    assert start("app:worker").wait(30) == 2
    assert "gevent has monkey-patched" in processes.log

    qd_client.configure("jobs", max_attempts=1)
    put(qd_client, "slow", 1)
    put(qd_client, "note", 3, "green")
    assert processes.start("app", QD_URL=os.environ["QD_URL"]).wait(30) == 0
    assert (processes.marks(), counts(qd_client, "jobs")) == (["green"] * 3, {"dead": 1})


def test_a_burst_waits_for_the_rate_but_not_for_a_pause(qd_client, processes, start):
    qd_client.configure("jobs", rate_per_s=5)
    put(qd_client, "note", 15)
    qd_client.configure("paused", rate_per_s=5, paused=True)
    enqueue(qd_client, "paused", "note")
    assert start(APP, "-q", "jobs", "-q", "paused", "-c", 4, "--burst").wait(60) == 0
    assert len(processes.marks("end")) == 15


def test_a_queue_that_does_not_exist_is_named(qd_client, processes, start):
    enqueue(qd_client, "wh.one", "note")
    start(APP, "-q", "wh.one", "-q", "wh.*")
    processes.await_log("there is no queue 'wh.*' yet; a name is not a pattern")
    assert processes.log.count("there is no queue") == 1


def test_handlers_reach_a_stopped_directory_through_their_client(processes):
    write(processes, "app.py", "worker.job('note')(lambda job: job.client.put('next', 'stage'))")
    with qd.open(processes.directory / "data") as client:
        enqueue(client, "jobs", "note")
    assert processes.start("qd", "worker", "app:worker", "--data", "data", "--burst").wait(30) == 0
    with qd.open(processes.directory / "data") as client:
        assert (counts(client, "jobs"), counts(client, "next")) == ({}, {"ready": 1})
