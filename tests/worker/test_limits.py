"""Time limits and crashes under `qd worker`: the code really stops, and only its own job pays."""

import pytest

from qd_client.worker import enqueue, job_headers
from tests.support.environment import eventually
from tests.worker.processes import counts, is_running

APP = "tests.worker.faults:worker"
AT_LIMIT = "stopped at the time limit of 0.3 s"


@pytest.fixture(autouse=True)
def one_attempt(qd_client):
    """So a job that loses an attempt is dead."""
    qd_client.configure("jobs", max_attempts=1, backoff=0)


def dead(client):
    return {it.headers["job-type"]: it.error for it in client.peek("jobs", 100, state="dead")}


def test_handlers_that_log_in_a_loop_fail_alone(qd_client, processes, start):
    for type in ["log-loop", "note"] * 6:
        enqueue(qd_client, "jobs", type)
    assert start(APP, "-c", 4, "--burst").wait(60) == 0
    assert counts(qd_client, "jobs") == {"dead": 6}
    assert dead(qd_client) == {"log-loop": "stopped at the time limit of 0.2 s"}
    assert len(processes.marks("unwound")) == len(processes.marks("start log-loop"))


@pytest.mark.parametrize(
    "type",
    [
        *("regex", "native-sleep", "blocked", "subprocess", "detached"),
        *("async-subprocess", "async-thread", "async-task", "async-blocking"),
        *("async-pool", "own-thread"),
    ],
)
def test_a_job_has_stopped_before_its_retry_or_its_group_goes_on(qd_client, processes, start, type):
    qd_client.configure("jobs", max_attempts=2)
    enqueue(qd_client, "jobs", type, group="g")
    enqueue(qd_client, "jobs", "note", group="g")
    assert start(APP, "--processes", 2, "--burst").wait(60) == 0
    assert processes.marks("start") == [f"start {type} 1", f"start {type} 2", "start note 1"]
    assert processes.marks("overlap") == []
    assert dead(qd_client) == {type: AT_LIMIT}
    assert not any(map(is_running, processes.numbers("sleeper")))


def test_the_check_for_overlaps_sees_one(qd_client, processes, start):
    qd_client.put_many("jobs", json=range(2), headers=job_headers("subprocess"))
    start(APP, "-c", 2)
    processes.await_mark("overlap block")


@pytest.mark.parametrize(("type", "runs"), [("regex", 1), ("blocked", 1), ("native-sleep", 2)])
def test_neighbours_of_a_stopped_job_lose_nothing(qd_client, processes, start, type, runs):
    for neighbour in ("neighbour", "async-neighbour"):
        enqueue(qd_client, "jobs", neighbour)
    start(APP, "-c", 3, "--lease", "1s")
    eventually(lambda: len(processes.marks("start")) == 2)
    enqueue(qd_client, "jobs", type)
    eventually(lambda: dead(qd_client))
    processes.open("gate")

    eventually(lambda: counts(qd_client, "jobs") == {"dead": 1})
    assert dead(qd_client) == {type: AT_LIMIT}
    assert sorted(processes.marks("end")) == ["end async-neighbour 1", "end neighbour 1"]
    assert len(processes.marks(f"start {type}")) == runs
    processes.await_log("neighbour restarted after")


def test_a_job_that_a_neighbour_starves_past_its_limit_is_not_blamed(qd_client, processes, start):
    start(APP, "-c", 2)
    enqueue(qd_client, "jobs", "starved")
    processes.await_mark("starved is waiting")
    enqueue(qd_client, "jobs", "freeze")
    eventually(lambda: counts(qd_client, "jobs") == {"dead": 1})
    assert list(dead(qd_client)) == ["freeze"]


def test_a_job_that_is_done_in_a_frozen_process_is_acked_and_does_not_run_again(qd_client, processes, start):
    # On the loop they start in order, so the freeze comes between the first one's end and its report.
    for type in ("async-note", "async-native-sleep"):
        enqueue(qd_client, "jobs", type)
    assert start(APP, "-c", 2, "--burst").wait(60) == 0
    assert len(processes.marks("end async-note")) == 1
    assert dead(qd_client) == {"async-native-sleep": AT_LIMIT}


def test_jobs_that_stop_when_asked_fail_and_cost_their_neighbours_no_restart(qd_client, processes, start):
    types = ("async-sleep", "async-swallow", "attentive")
    for type in ("neighbour", *types):
        enqueue(qd_client, "jobs", type)
    start(APP, "-c", 4)
    eventually(lambda: len(dead(qd_client)) == 3)
    assert dead(qd_client) == dict.fromkeys(types, AT_LIMIT)
    assert processes.marks("told") == ["told time_limit"]
    assert processes.marks("start neighbour") == ["start neighbour 1"]
    assert is_running(processes.numbers("pid")[0])


def test_a_long_job_ends_though_its_neighbours_keep_killing_the_process(qd_client, processes, start):
    enqueue(qd_client, "jobs", "neighbour")
    qd_client.put_many("jobs", json=range(7), headers=job_headers("subprocess"))
    start(APP, "-c", 2)
    eventually(lambda: len(processes.marks("start neighbour")) == 6, timeout=90)
    assert counts(qd_client, "jobs") == {"dead": 5, "leased": 1, "ready": 2}
    processes.open("gate")
    eventually(lambda: counts(qd_client, "jobs") == {"dead": 7})
    assert len(processes.marks("start neighbour")) == 6


def test_a_command_at_its_limit_is_stopped_with_all_its_groups_and_no_neighbour(qd_client, processes, start):
    script = 'timeout 100 sleep 100 & echo "sleeper $!" >> marks; wait'
    qd_client.put("jobs", script)
    start("jobs", "-c", 2, "--time-limit", "1s", "--", "sh")
    eventually(lambda: counts(qd_client, "jobs") == {"dead": 1})
    assert not is_running(*processes.numbers("sleeper"))
    assert "is replaced" not in processes.log


@pytest.mark.parametrize(
    ("type", "words"), [("segfault", "SIGSEGV"), ("out-of-memory", "SIGKILL"), ("exit", "exited with code 7")]
)
def test_a_crash_fails_its_job_by_name_and_the_process_is_replaced(qd_client, processes, start, type, words):
    for each in (type, "note"):
        enqueue(qd_client, "jobs", each)
    assert start(APP, "--burst").wait(60) == 0
    assert processes.marks("start") == [f"start {type} 1", "start note 1"]
    assert counts(qd_client, "jobs") == {"dead": 1}
    assert words in dead(qd_client)[type]


def test_a_crash_among_several_jobs_is_traced_to_its_own(qd_client, processes, start):
    qd_client.put_many("jobs", json=range(3), headers=job_headers("neighbour"))
    start(APP, "-c", 4, "--lease", "1s")
    processes.await_mark("start neighbour 1", times=3)
    enqueue(qd_client, "jobs", "segfault")
    assert "SIGSEGV" in eventually(lambda: dead(qd_client))["segfault"]
    processes.await_mark("start neighbour 1", times=6)  # Cleared, they run together again.
    processes.open("gate")
    eventually(lambda: counts(qd_client, "jobs") == {"dead": 1})


def test_processes_that_a_handler_forks_and_terminates_leave_the_worker_serving(qd_client, processes, start):
    for type, data in ("pool", "fork"), ("pool", "spawn"), ("fork", None), ("note", None):
        enqueue(qd_client, "jobs", type, data)
    start(APP)
    eventually(lambda: not {"ready", "leased"} & counts(qd_client, "jobs").keys(), timeout=90)
    assert dead(qd_client) == {}
    assert len(set(processes.numbers("pid"))) == 1


def test_a_process_that_is_frozen_between_jobs_is_replaced(qd_client, processes, start):
    enqueue(qd_client, "jobs", "leave-frozen")
    start(APP)
    processes.await_mark("frozen")
    enqueue(qd_client, "jobs", "note")
    eventually(lambda: counts(qd_client, "jobs") == {})
    assert processes.marks("start") == ["start leave-frozen 1", "start note 1"]


def test_a_job_that_gets_its_turn_only_after_the_abort_is_not_blamed(qd_client, start):
    for type in ("brief", "hog"):
        enqueue(qd_client, "jobs", type)
    assert start(APP, "-c", 2, "--burst").wait(60) == 0
    assert list(dead(qd_client)) == ["hog"]


def test_a_late_order_to_stop_misses_the_slots_next_job(qd_client, processes, start):
    qd_client.put_many("jobs", json=range(3), headers=job_headers("spin"))
    for number in range(25):
        enqueue(qd_client, "jobs", "borderline", 0.02 + number / 1000)
        enqueue(qd_client, "jobs", "unlimited")
    start(APP, "-c", 4)
    eventually(lambda: "ready" not in counts(qd_client, "jobs"), timeout=120)
    processes.open("gate")
    eventually(lambda: "leased" not in counts(qd_client, "jobs"))
    assert set(dead(qd_client)) <= {"borderline"}


@pytest.mark.parametrize(
    ("type", "words"), [("exit-in-subtask", "SystemExit: 3"), ("unformattable", "Unformattable")]
)
def test_an_odd_exception_fails_its_own_job_alone(qd_client, processes, start, type, words):
    for each in ("async-neighbour", type):
        enqueue(qd_client, "jobs", each)
    start(APP, "-c", 2)
    assert words in eventually(lambda: dead(qd_client))[type].splitlines()[0]
    processes.open("gate")
    eventually(lambda: counts(qd_client, "jobs") == {"dead": 1})
    assert processes.marks("start async") == ["start async-neighbour 1"]


def test_a_command_that_leaves_something_in_the_background_is_done_at_its_exit(qd_client, processes, start):
    qd_client.put("jobs", 'sleep 120 & echo "sleeper $!" >> marks')
    assert start("jobs", "--time-limit", "900ms", "--burst", "--", "sh").wait(30) == 0
    assert counts(qd_client, "jobs") == {}
    assert not is_running(*processes.numbers("sleeper"))
    assert "Traceback" not in processes.log


def test_what_a_command_leaves_in_the_background_may_go_on_writing(qd_client, processes, start):
    qd_client.put("jobs", "(until [ -e gate ]; do sleep 0.05; done; echo later >&2; echo alive >> marks) &")
    start("jobs", "--", "sh")
    eventually(lambda: counts(qd_client, "jobs") == {})
    processes.open("gate")
    processes.await_mark("alive")
    processes.await_log("later")


def test_a_delay_that_the_daemon_would_refuse_fails_with_the_reason(qd_client, start):
    enqueue(qd_client, "jobs", "far-retry")
    assert start(APP, "--burst").wait(30) == 0
    assert "at most 100 years, not 1000000000000.0" in dead(qd_client)["far-retry"]
