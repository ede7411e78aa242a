"""What a worker tells: its lines, the errors that it stores, error trackers, health and metrics."""

import copy
import http.client
import json
import re

import pytest
from prometheus_client.parser import text_string_to_metric_families

from qd_client.worker import Worker, enqueue
from tests.support.environment import eventually

APP = "tests.worker.faults:worker"
FAILING = """
import os, time
from qd_client.worker import Retry, Worker
worker = Worker("jobs")
worker.job("note")(lambda job: None)
worker.job("exit")(lambda job: os._exit(7))
worker.job("slow", time_limit=0.1)(lambda job: time.sleep(60))

@worker.job("divide")
def divide(job):
    1 / 0

@worker.job("say")
def say(job):
    raise RuntimeError(job.data)

@worker.job("later")
def later(job):
    raise Retry("not yet")
"""


@pytest.fixture
def run(qd_client, processes, start):
    def run(types, *flags, setup="", data=None):
        (processes.directory / "app.py").write_text(setup + FAILING)
        qd_client.configure("jobs", backoff=600)
        ids = [enqueue(qd_client, "jobs", type, data) for type in types]
        assert start("app:worker", "--burst", *flags).wait(60) == 0
        return ids

    return run


def test_each_job_has_a_line_for_people(run, processes):
    done, failed = run(["note", "divide"])
    lines = re.sub(r"after \d\.\d{3} s", "after T", re.sub(r"(?m)^20\S+ ", "", processes.log)).splitlines()
    assert lines[1:4] == [
        f"INFO job {done} note done after T (queue jobs, attempt 1)",
        f"ERROR job {failed} divide failed after T (queue jobs, attempt 1): "
        "ZeroDivisionError: division by zero",
        "  Traceback (most recent call last):",
    ]


@pytest.mark.parametrize(
    "setup",
    [
        'logging.getLogger("app").warning("hello")',
        'logging.warning("hello")',
        'logging.basicConfig(level="INFO"); logging.getLogger("app").info("hello")',
    ],
)
@pytest.mark.parametrize("in_hook", [False, True], ids=["at import", "in a hook"])
def test_json_stays_json_if_the_application_chooses_no_format(qd_client, processes, start, setup, in_hook):
    code = f"import logging\ndef speak(): {setup}\n{'worker.on_startup(speak)' if in_hook else 'speak()'}"
    (processes.directory / "app.py").write_text(FAILING + code)
    qd_client.configure("jobs", backoff=600)
    enqueue(qd_client, "jobs", "divide")
    assert start("app:worker", "--burst", "--log-format", "json").wait(60) == 0
    events = [json.loads(line) for line in processes.log.splitlines()]
    assert [it["message"] for it in events].count("hello") == 1
    assert [it["outcome"] for it in events if it["level"] == "error"] == ["failed"]


def test_each_job_has_a_line_of_json_and_so_has_all_else(run, processes):
    types = ["note", "divide", "later", "exit", "slow", "unknown"]
    ids = run(types, "--log-format", "JSON")
    jobs = [event for event in map(json.loads, processes.log.splitlines()) if "outcome" in event]
    assert [(it["id"], it["type"], it["queue"], it["attempt"]) for it in jobs] == [
        (id_, type, "jobs", 1) for id_, type in zip(ids, types, strict=True)
    ]
    assert [(it["level"], it["outcome"]) for it in jobs] == [
        *(("info", "done"), ("error", "failed"), ("warning", "retry")),
        *(("error", "crashed"), ("error", "timed_out"), ("error", "failed")),
    ]
    assert "in divide" in jobs[1]["traceback"]
    assert "time.sleep(60)" in jobs[4]["traceback"]
    assert 0.1 <= jobs[4]["duration_s"] < 30


def test_a_higher_level_leaves_only_the_failures(run, processes):
    run(["note", "divide"], "--log-level", "warning")
    assert [line.split()[1] for line in processes.log.splitlines() if line[0] != " "] == ["ERROR"]


def test_users_text_forges_no_line(run, processes):
    run(["say", "a\nINFO forged\x1b[2J"], data="b\nINFO forged\x1b[2J")
    assert "\x1b" not in processes.log
    assert not [line for line in processes.log.splitlines() if line.startswith("INFO")]


def test_what_a_handler_prints_is_not_held_back(qd_client, processes, start):
    enqueue(qd_client, "jobs", "say", "at once, é")
    start(APP)
    processes.await_log("at once, é")
    assert processes.marks("end") == []


def test_failures_are_logged_after_dict_config(run, processes):
    setup = """
import logging.config
handler = {"class": "logging.FileHandler", "filename": "app.log"}
logging.config.dictConfig({"version": 1, "handlers": {"file": handler}, "root": {"handlers": ["file"]}})
"""
    run(["divide"], setup=setup)
    for log in processes.log, (processes.directory / "app.log").read_text():
        assert log.count("divide failed") == log.count("1 / 0") == 1


def test_an_application_that_logs_to_standard_error_shows_a_failure_once(run, processes):
    run(["divide"], setup="import logging; logging.basicConfig(format='mine: %(message)s')")
    assert processes.log.count("mine: job") == processes.log.count("divide failed") == 1


def test_a_start_up_hook_may_set_up_logging(qd_client, processes, start):
    hook = "import logging\nworker.on_startup(lambda: logging.basicConfig(filename='app.log'))"
    (processes.directory / "app.py").write_text(FAILING + hook)
    enqueue(qd_client, "jobs", "divide")
    assert start("app:worker", "--burst").wait(30) == 0
    assert "divide failed" in (processes.directory / "app.log").read_text()


def test_the_applications_own_records_keep_their_logger_and_the_format(qd_client, processes, start):
    handler = "import logging\nworker.job('log')(lambda job: logging.getLogger('shop').info('paid'))"
    (processes.directory / "app.py").write_text(FAILING + handler)
    for form in ("text", "json"):
        enqueue(qd_client, "jobs", "log")
        assert start("app:worker", "--burst", "--log-format", form).wait(30) == 0
    assert " INFO shop: paid\n" in processes.log
    assert '"logger": "shop", "message": "paid"' in processes.log


@pytest.mark.parametrize(
    "integrations", ["", "LoggingIntegration(event_level=40)"], ids=["default", "from logs"]
)
def test_sentry_gets_one_event_for_each_kind_of_failure(qd_client, run, processes, integrations):
    setup = f"""
import sentry_sdk
from sentry_sdk.integrations.logging import LoggingIntegration
from tests.worker.processes import mark

class Marking(sentry_sdk.transport.Transport):
    def capture_envelope(self, envelope):
        if event := envelope.get_event():
            mark(event["exception"]["values"][-1]["type"])

sentry_sdk.init("http://key@127.0.0.1/1", transport=Marking, integrations=[{integrations}])
"""
    qd_client.put("jobs", "{", headers={"job-type": "note"})
    run(["note", "later", "divide", "unknown", "exit", "slow"], setup=setup)
    assert sorted(processes.marks()) == [
        "ChildProcessError",
        "GiveUp",
        "TimeoutError",
        "UnknownJobType",
        "ZeroDivisionError",
    ]


@pytest.mark.parametrize(
    "message", ["x" * 3500, "é" * 1_000_000, "line\n" * 400_000], ids=["long", "huge", "lines"]
)
def test_a_long_message_is_cut_and_the_users_frames_stay(qd_client, run, processes, message):
    (id_,) = run(["say"], setup="import logging; logging.basicConfig()", data=message)
    error = qd_client.get("jobs", id_).error
    assert error.startswith(f"RuntimeError: {message[:100]}")
    assert error.endswith(message[-100:].rstrip())
    assert re.findall(r'File ".*/(.*)", line \d+, in (.*)', error) == [("app.py", "say")]
    assert len(processes.log) < 10_000


def test_the_users_frames_outlast_those_of_libraries(qd_client):
    class Refusing:
        def __deepcopy__(self, memo):
            raise KeyError("at the bottom")

    def helper():
        nested = Refusing()
        for depth in range(60):
            nested = [nested] if depth % 2 else {"key": nested}
        copy.deepcopy(nested)

    def handler(job):
        try:
            helper()
        except KeyError as error:
            raise ValueError("at the top") from error

    worker = Worker("jobs")
    worker.job("deep")(handler)
    id_ = enqueue(qd_client, "jobs", "deep")
    worker.run(qd_client, burst=True)
    error = qd_client.get("jobs", id_).error
    assert re.findall(r", in (\w+)", error) == ["handler", "helper", "__deepcopy__", "handler"]
    assert "KeyError: 'at the bottom'" in error


@pytest.mark.parametrize("slots", [1, 2], ids=["busy", "with a free slot"])
def test_health_and_metrics_by_job_type(qd_daemon, qd_client, processes, start, slots):
    qd_client.configure("jobs", backoff=600)
    for type in ("note", "note", "exit", 'no "handler"'):
        enqueue(qd_client, "jobs", type)
        if type == "note" and not processes.log:
            worker = start(APP, "--http", "127.0.0.1:0", "--retry", "200ms", "-c", slots)
        eventually(lambda: not qd_client.stats("jobs")["ready"] + qd_client.stats("jobs")["leased"])
        processes.await_log("listening")
    enqueue(qd_client, "jobs", "neighbour")
    processes.await_mark("start neighbour 1")
    port = int(re.search(r"listening on http://127.0.0.1:(\d+)", processes.log)[1])

    def get(path):
        link = http.client.HTTPConnection("127.0.0.1", port, timeout=30)
        link.request("GET", path)
        with link.getresponse() as response:
            return response.status, response.read().decode()

    families = text_string_to_metric_families(get("/metrics")[1])
    seen = {(it.name, *sorted(it.labels.values())): it.value for each in families for it in each.samples}
    assert {key[1:]: value for key, value in seen.items() if key[0] == "qd_worker_jobs_total"} == {
        ("done", "jobs", "note"): 2,
        ("crashed", "exit", "jobs"): 1,
        ("", "failed", "jobs"): 1,
    }
    assert seen["qd_worker_job_duration_seconds_count", "jobs", "note"] == 2
    assert seen["qd_worker_jobs_running", "jobs", "neighbour"] == 1
    sizes = [seen[f"qd_worker_{name}",] for name in ("processes", "slots", "replacements_total")]
    assert sizes == [1, slots, 1]
    assert (get("/health"), get("/other")[0]) == ((200, "ok\n"), 404)

    assert start(APP, "--http", f"127.0.0.1:{port}").wait(30) == 1
    assert f"cannot listen on 127.0.0.1:{port}" in processes.log
    qd_daemon.kill()
    eventually(lambda: get("/health") == (503, "the daemon does not answer\n"), timeout=60)
    qd_daemon.start()
    eventually(lambda: get("/health")[0] == 200)
    worker.terminate()
    eventually(lambda: get("/health") == (503, "stopping\n"))
