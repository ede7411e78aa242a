"""`qd worker` as operators run it: signals, crashes and outages."""

import json
import signal

import pytest

import qd
from qd.testing import Daemon
from qd_client import Client
from qd_client.worker import enqueue
from tests.support.environment import eventually
from tests.worker.processes import counts
from tests.worker.secured import secured_daemon

APP = "tests.worker.app:worker"


def test_sigterm_finishes_running_jobs_and_leaves_the_rest_untried(qd_client, processes, start):
    enqueue(qd_client, "jobs", "gated", "a")
    worker = start(APP, "--concurrency", 2)
    processes.await_mark("start a")
    worker.send_signal(signal.SIGTERM)
    processes.await_log("stopping")
    enqueue(qd_client, "jobs", "gated", "b")  # The second slot's take may still be waiting.
    processes.open("a")

    assert worker.wait(30) == 0
    assert processes.marks() == ["start a", "end a"]
    assert counts(qd_client, "jobs") == {"ready": 1}
    assert qd_client.peek("jobs")[0].attempt == 0


@pytest.mark.parametrize("flags", [(), ("--grace", "100ms")], ids=["second signal", "grace"])
def test_a_hurried_stop_releases_running_jobs(qd_client, processes, start, flags):
    enqueue(qd_client, "jobs", "gated", "a")
    worker = start(APP, *flags)
    processes.await_mark("start a")
    worker.send_signal(signal.SIGINT)
    if not flags:
        processes.await_log("stopping")
        worker.send_signal(signal.SIGINT)

    assert worker.wait(30) == 0
    assert processes.marks() == ["start a"]
    assert [message.attempt for message in qd_client.peek("jobs")] == [0]


def test_the_job_of_a_killed_worker_runs_again(qd_client, processes, start):
    enqueue(qd_client, "jobs", "gated", "a")
    first = start(APP, "--lease", "1s")
    processes.await_mark("start a")
    processes.kill(first)
    processes.open("a")
    start(APP)
    eventually(lambda: counts(qd_client, "jobs") == {})
    assert processes.marks() == ["start a", "start a", "end a"]


def test_a_job_that_ends_in_a_long_outage_is_acked_afterwards(qd_daemon, qd_client, processes, start):
    enqueue(qd_client, "jobs", "gated", "a")
    start(APP, "--concurrency", 2, "--lease", "2s", "--retry", "200ms")
    processes.await_mark("start a")
    qd_daemon.kill()
    processes.open("a")
    processes.await_log("cannot settle")
    qd_daemon.start()
    enqueue(qd_client, "jobs", "note", "later")

    eventually(lambda: counts(qd_client, "jobs") == {})
    assert processes.marks() == ["start a", "end a", "later"]


def test_a_worker_follows_the_log_to_another_address(tmp_path, processes):
    first, second = Daemon(tmp_path / "data"), Daemon(tmp_path / "data")
    with second:
        pass  # It keeps this port.
    with first, Client(url := f"{first.url},127.0.0.1:{second.port}") as client:
        enqueue(client, "jobs", "gated", "a")
        processes.start("qd", "worker", APP, QD_URL=url)
        processes.await_mark("start a")
        first.kill()
        with second:
            processes.open("a")
            enqueue(client, "jobs", "note", "later")
            eventually(lambda: counts(client, "jobs") == {})
    assert processes.marks() == ["start a", "end a", "later"]


def test_sigterm_ends_a_worker_that_cannot_reach_the_daemon(qd_daemon, processes, start):
    qd_daemon.kill()
    worker = start(APP, "--retry", "200ms")
    processes.await_log("cannot take jobs")
    worker.send_signal(signal.SIGTERM)
    assert worker.wait(30) == 0


def test_a_module_in_the_current_directory_serves_other_queues(qd_client, processes, start):
    (processes.directory / "mine.py").write_text("from tests.worker.app import worker\n")
    enqueue(qd_client, "jobs", "note", "usual")
    enqueue(qd_client, "other", "note", "chosen")
    assert start("mine.py:worker", "--queue", "other", "--burst").wait(30) == 0
    assert processes.marks() == ["chosen"]


def test_a_worker_drains_a_stopped_directory(processes):
    with qd.open(processes.directory / "data") as client:
        enqueue(client, "jobs", "note", "stored")
    assert processes.start("qd", "worker", APP, "--data", "data", "--burst").wait(30) == 0
    assert processes.marks() == ["stored"]


def test_a_command_reads_each_body_and_learns_of_its_message(qd_client, processes, start):
    big = bytes(range(256)) * 4096
    ids = [qd_client.put("in; out", body, headers={"to": "é $(x)"}) for body in (big, "é", b"")]
    script = 'cat > "$QD_JOB_ID"; printf "%s\\n" "$QD_JOB_QUEUE" "$QD_JOB_ATTEMPT" "$QD_JOB_HEADERS" > about'

    assert start("in; out", "--burst", "--", "sh", "-c", script).wait(30) == 0

    assert [(processes.directory / str(each)).read_bytes() for each in ids] == [big, "é".encode(), b""]
    queue, attempt, headers = (processes.directory / "about").read_text().splitlines()
    assert (queue, attempt, json.loads(headers)) == ("in; out", "1", {"to": "é $(x)"})
    assert counts(qd_client, "in; out") == {}


def test_the_end_of_a_command_settles_its_message(qd_client, processes, start):
    outcomes = {
        "echo no route >&2; exit 3": ("delayed", "exit code 3: no route"),
        "echo bad address >&2; exit 65": ("dead", "exit code 65: bad address"),
        "kill -9 $$": ("delayed", "ended by signal 9"),
        "trap '' TERM; sleep 20; touch survived": ("delayed", "stopped at the time limit of 2 s"),
    }
    qd_client.configure("scripts", backoff=600)
    ids = qd_client.put_many("scripts", list(outcomes))
    qd_client.put("scripts", "exit 0\n" + "#" * 1_000_000)  # It leaves most of its input unread.

    assert start("scripts", "-c", 5, "--time-limit", "2s", "--burst", "--", "sh").wait(15) == 0

    found = [qd_client.get("scripts", each) for each in ids]
    assert [(message.state, message.error) for message in found] == list(outcomes.values())
    assert counts(qd_client, "scripts") == {"delayed": 3, "dead": 1}
    assert "no route" in processes.log.splitlines()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["mail"], "Name a worker, as in app:worker"),
        (["absent:worker"], "no module 'absent'"),
        (["my-app/absent.py:worker"], "no file my-app/absent.py"),
        ([APP, "mail"], "is not a program"),
        ([APP, APP, "mail"], "Name a worker, as in app:worker"),
        ([APP, "tests.worker.faults:worker"], "two workers handle 'note' version 1 on queue 'jobs'"),
        ([APP, "--max-memory", "500"], "give a unit"),
        (["tests.worker.app:note"], "has no Worker named 'note'"),
        (["tests.worker.app:idle"], "has no handlers"),
        (["mail", "--", "cat > file"], "write -- sh -c"),
        ([APP, "--time-limit", "0"], "must be more than 0"),
    ],
)
def test_a_wrong_command_line_is_explained(processes, arguments, words):
    assert processes.start("qd", "worker", "--url", "qd+unix:///absent", *arguments).wait(30) == 2
    assert words in processes.log
    assert "Traceback" not in processes.log


def test_a_refusal_ends_the_worker_with_its_reason(processes, start):
    assert start("x" * 300, "--", "true").wait(30) == 1
    assert "255" in processes.log
    assert "Traceback" not in processes.log


def test_a_worker_speaks_tls_and_needs_the_right_to_consume(tmp_path, processes):
    with secured_daemon(tmp_path, "--consume", "jobs", "--produce", "*") as (url, token):
        with Client(url, token=token) as client:
            enqueue(client, "jobs", "note", "secret")
        assert processes.start("qd", "worker", APP, "--burst", QD_URL=url, QD_TOKEN=token).wait(30) == 0
        assert processes.start("qd", "worker", APP, "-q", "other", QD_URL=url, QD_TOKEN=token).wait(30) == 1
    assert processes.marks() == ["secret"]
    assert "consume" in processes.log.splitlines()[-1]


def test_a_profiler_still_works_after_an_interruption(qd_daemon, qd_client, processes):
    (processes.directory / "profiled.py").write_text(
        "import cProfile, time\n"
        "from qd_client.worker import Worker\n"
        "worker = Worker('jobs')\n"
        "worker.job('slow')(lambda job: [time.sleep(0.01) for _ in range(12_000)])\n"
        "worker.run(time_limit=0.1, burst=True)\n"
        "cProfile.run('pass')\n"
    )
    qd_client.configure("jobs", max_attempts=1)
    enqueue(qd_client, "jobs", "slow")
    assert processes.start("profiled", QD_URL=qd_daemon.url).wait(30) == 0
    assert counts(qd_client, "jobs") == {"dead": 1}
