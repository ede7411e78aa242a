import logging

import pytest

from qd_client.worker import Handle, Worker, enqueue
from tests.support.environment import eventually
from tests.worker.processes import counts

APP = "tests.worker.results:worker"


@pytest.fixture
def trigger(qd_client):
    def trigger(name, ending=None, type="gated", **options):
        job_id = enqueue(qd_client, "jobs", type, [name, ending], key="doc", replace=True, **options)
        return Handle("jobs", job_id)

    return trigger


def test_triggers_during_the_run_make_one_more_run_after_it(qd_client, start, processes, trigger):
    start(APP, "--concurrency=4")
    trigger("a")
    processes.await_mark("start a")
    trigger("b")
    last = trigger("c", keep=60)
    processes.open("c")
    enqueue(qd_client, "jobs", "echo")  # A free slot takes this, and so would have taken the follow-up.
    eventually(lambda: processes.marks("echo"))
    processes.open("a")

    assert last.result(30) == "c"
    assert [it for it in processes.marks() if "echo" not in it] == ["start a", "end a", "start c", "end c"]


def test_constant_triggers_do_not_postpone_the_job_for_ever(start, processes, trigger):
    start(APP)
    eventually(lambda: trigger("a", type="echo", delay=3600, max_delay=0.3) and len(processes.marks()) >= 2)


@pytest.mark.parametrize("keep", [0, 60])
@pytest.mark.parametrize(
    ("ending", "level", "reason"),
    [
        ("fail", "ERROR", "failed: KeyError"),
        ("give up", "ERROR", "gave up: no index"),
        ("snooze", "WARNING", "snoozed"),
    ],
)
def test_a_retry_gives_way_to_its_queued_twin_and_the_log_says_so(
    qd_client, start, processes, trigger, keep, ending, level, reason
):
    start(APP, "--concurrency=4")
    first = trigger("a", ending, keep=keep, backoff=0.001)
    processes.await_mark("start a")
    trigger("b")
    processes.open("b")
    processes.open("a")
    processes.await_log("job 2 gated done")
    processes.await_log("job 1 gated")

    (line,) = [it for it in processes.log.splitlines() if "job 1 gated" in it]
    assert f"{level} job 1 gated replaced after" in line
    assert reason in line
    assert processes.marks("start") == ["start a", "start b"]
    assert counts(qd_client, "jobs") == {}
    assert not keep or first.info().outcome == "replaced"


@pytest.mark.parametrize(("ending", "outcome"), [("fail", "failed"), ("give up", "dead")])
def test_without_a_twin_a_failure_is_logged_as_ever(start, processes, trigger, ending, outcome):
    processes.open("a")
    trigger("a", ending, backoff=3600)
    assert start(APP, "--burst").wait(30) == 0
    assert f"job 1 gated {outcome} after" in processes.log
    assert "replaced" not in processes.log


def test_a_job_that_a_shutdown_releases_to_its_twin_is_logged_as_replaced(start, processes, trigger):
    worker = start(APP, "--grace=0s")
    trigger("a")
    processes.await_mark("start a")
    trigger("b")
    worker.terminate()
    assert worker.wait(30) == 0
    assert "job 1 gated replaced after" in processes.log


def test_in_the_callers_process_the_failure_is_logged_once_and_then_the_replacement(trigger, caplog):
    worker = Worker("jobs")

    @worker.job("gated")
    def handler(job):
        trigger("b", delay=3600)
        raise KeyError("index")

    trigger("a")
    worker.run(burst=True)
    told = [(it.levelno, it.job["outcome"]) for it in caplog.records if hasattr(it, "job")]
    assert told == [(logging.ERROR, "failed"), (logging.WARNING, "replaced")]
