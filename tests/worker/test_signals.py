"""However `qd worker` ends, nothing of a job outlives it, and a stop costs no attempt."""

import ctypes
import os
import signal
import sys

import psutil
import pytest

from qd_client.worker import enqueue, job_headers
from tests.support.environment import eventually, frozen
from tests.worker.processes import counts, is_running

APP = "tests.worker.faults:worker"
FAMILY = """
sleep 120 & echo "sleeper $!" >> marks
setsid sleep 120 & echo "sleeper $!" >> marks
(setsid sleep 120 & echo "sleeper $!" >> marks)
trap '' TERM; wait
"""


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGHUP, signal.SIGTERM], ids=lambda it: it.name)
@pytest.mark.parametrize("kind", ["blocked", "frozen", "command"])
def test_nothing_of_a_job_outlives_the_worker(qd_client, processes, start, kind, number):
    if kind == "command":
        qd_client.put("jobs", FAMILY)
    else:
        enqueue(qd_client, "jobs", "family", kind)
    worker = start("--grace", "0", *(["jobs", "--", "sh"] if kind == "command" else [APP]))
    eventually(lambda: len(processes.numbers("sleeper")) == 3)
    everyone = [it.pid for it in psutil.Process(worker.pid).children(recursive=True)]
    assert set(everyone) > set(processes.numbers("sleeper"))
    worker.send_signal(number)

    if number == signal.SIGTERM:
        assert worker.wait(30) == 0
        assert not any(map(is_running, everyone))
        assert [message.attempt for message in qd_client.peek("jobs")] == [0]
    else:
        eventually(lambda: not any(map(is_running, everyone)))


def test_a_killed_warden_takes_its_child_and_all_below_with_it(qd_client, processes, start):
    qd_client.configure("jobs", max_attempts=1)
    enqueue(qd_client, "jobs", "family", "frozen")
    worker = start(APP)
    eventually(lambda: len(processes.numbers("sleeper")) == 3)
    (warden,) = psutil.Process(worker.pid).children()
    warden.kill()
    eventually(lambda: counts(qd_client, "jobs") == {"dead": 1})
    assert not any(map(is_running, processes.numbers("sleeper") + processes.numbers("pid")))
    enqueue(qd_client, "jobs", "note")
    processes.await_mark("end note 1")


def test_a_killed_warden_costs_no_process_that_the_worker_inherited(qd_client, processes, start):
    enqueue(qd_client, "jobs", "note")
    worker = start(APP, through=["sh", "-c", 'sleep 120 & echo "sidecar $!" >> marks; exec "$@"', "sh"])
    processes.await_mark("end note 1")
    eventually(lambda: not counts(qd_client, "jobs"))
    (sidecar,) = processes.numbers("sidecar")
    (warden,) = [it for it in psutil.Process(worker.pid).children() if it.pid != sidecar]
    warden.kill()
    eventually(lambda: not psutil.pid_exists(warden.pid))
    enqueue(qd_client, "jobs", "note")
    eventually(lambda: not counts(qd_client, "jobs"))
    assert is_running(sidecar)


def test_two_sigterms_in_a_row_count_once(qd_client, processes, start):
    enqueue(qd_client, "jobs", "patient")
    worker = start(APP, "--grace", "2s")
    processes.await_mark("start patient 1")
    worker.send_signal(signal.SIGTERM)
    processes.await_log("stopping")
    worker.send_signal(signal.SIGTERM)

    assert worker.wait(30) == 0
    assert processes.marks("told") == ["told shutdown"]
    assert float(processes.log.split("released after ")[1].split()[0]) >= 2


def test_a_later_sigterm_hurries(qd_client, processes, start):
    enqueue(qd_client, "jobs", "patient")
    worker = start(APP)
    processes.await_mark("start patient 1")
    eventually(lambda: worker.send_signal(signal.SIGTERM) or processes.marks("told"))
    eventually(lambda: counts(qd_client, "jobs") == {"ready": 1})
    assert qd_client.peek("jobs")[0].attempt == 0


def test_ctrl_c_does_not_reach_a_handlers_subprocess(qd_client, processes, start):
    enqueue(qd_client, "jobs", "checked-subprocess")
    worker = start(APP)
    (sleeper,) = eventually(lambda: processes.numbers("sleeper"))
    os.killpg(worker.pid, signal.SIGINT)
    processes.await_log("stopping")
    assert is_running(sleeper)


@pytest.mark.parametrize("is_command", [False, True])
def test_a_job_that_systemds_sigterm_fails_is_released(qd_client, processes, start, is_command):
    if is_command:
        qd_client.put("jobs", 'echo "sleeper $$" >> marks; exec sleep 120')
    else:
        enqueue(qd_client, "jobs", "checked-subprocess")
    worker = start(*(["jobs", "--", "sh"] if is_command else [APP]))
    eventually(lambda: processes.numbers("sleeper"))
    for process in [worker, *psutil.Process(worker.pid).children(recursive=True)]:
        process.send_signal(signal.SIGTERM)

    assert worker.wait(30) == 0
    assert [(message.attempt, message.error) for message in qd_client.peek("jobs")] == [(0, None)]


@pytest.mark.skipif(sys.platform != "linux", reason="needs tgkill")
def test_a_failure_that_is_read_before_its_sigterm_is_released_too(qd_client, processes, start):
    enqueue(qd_client, "jobs", "checked-subprocess")
    worker = start(APP)
    [sleeper] = map(psutil.Process, eventually(lambda: processes.numbers("sleeper")))
    child = sleeper.parent()

    def is_idle():
        return {psutil.Process(thread.id).status() for thread in child.threads()} == {psutil.STATUS_SLEEPING}

    with frozen(worker):
        # Linux signals the main thread of a running process, but in a stopped one the first to wake.
        assert ctypes.CDLL(None).tgkill(worker.pid, worker.pid, signal.SIGTERM) == 0
        sleeper.terminate()
        eventually(lambda: not sleeper.is_running() and is_idle())
        child.terminate()

    assert worker.wait(30) == 0
    assert [(message.attempt, message.error) for message in qd_client.peek("jobs")] == [(0, None)]


def test_a_job_that_fails_by_itself_during_a_stop_is_not_released(qd_client, processes, start):
    qd_client.configure("jobs", max_attempts=1)
    enqueue(qd_client, "jobs", "fail-at-gate")
    worker = start(APP)
    processes.await_mark("start fail-at-gate 1")
    worker.terminate()
    processes.await_log("stopping")
    processes.open("gate")
    assert worker.wait(30) == 0
    assert counts(qd_client, "jobs") == {"dead": 1}


def test_sigterm_ends_a_worker_whose_import_hangs(processes, start):
    (processes.directory / "slow.py").write_text(
        "from tests.worker.processes import *\nmark('importing')\nwait_at('never')\n"
    )
    worker = start("slow:worker")
    processes.await_mark("importing")
    worker.terminate()
    assert worker.wait(8) == 0


def test_a_handler_can_tell_that_it_was_cancelled_and_its_batch_goes_on(qd_client, processes, start):
    cancelled = enqueue(qd_client, "jobs", "patient")
    enqueue(qd_client, "jobs", "neighbour")
    start(APP, "-c", 2)
    eventually(lambda: len(processes.marks("start")) == 2)
    assert qd_client.cancel("jobs", cancelled, force=True)

    processes.await_log("patient cancelled after")
    processes.open("gate")
    processes.await_log("neighbour done after")
    assert processes.marks("told") == ["told cancelled"]
    assert "may run again" not in processes.log
    assert counts(qd_client, "jobs") == {}


def test_a_handler_can_tell_that_its_lease_is_lost(qd_client, processes, start):
    enqueue(qd_client, "jobs", "patient")
    worker = start(APP, "--lease", "500ms")
    processes.await_mark("start patient 1")
    worker.send_signal(signal.SIGSTOP)
    qd_client.take("jobs", wait=30).ack()
    worker.send_signal(signal.SIGCONT)
    processes.await_log("patient lease_lost after")
    assert processes.marks("told") == ["told lease_lost"]


def test_a_worker_whose_log_nobody_reads_keeps_its_leases_and_obeys_signals(qd_client, processes, start):
    enqueue(qd_client, "jobs", "neighbour")
    qd_client.put_many("jobs", json=range(10_000), headers=job_headers("note"))
    unread, pipe = os.pipe()
    with open(unread), open(pipe) as stderr:
        worker = start(APP, "-c", 2, "--lease", "1s", stderr=stderr)
        eventually(lambda: len(processes.marks("end note")) > 2000, timeout=90)

        def lease_after_a_pause():
            before = len(processes.marks("end note"))
            assert qd_client.take("idle", wait=1.5) is None
            return before == len(processes.marks("end note")) and qd_client.peek("jobs", 2, state="leased")

        assert [message.attempt for message in eventually(lease_after_a_pause, timeout=90)] == [1]
        processes.open("gate")
        worker.terminate()
        assert worker.wait(30) == 0
    assert list(counts(qd_client, "jobs")) == ["ready"]
    assert processes.marks("start neighbour") == ["start neighbour 1"]
