"""A worker whose token may only consume."""

from datetime import UTC, datetime

import pytest

from qd_client import Client, Forbidden
from qd_client.worker import enqueue
from tests.support.environment import eventually
from tests.support.guarded import Guarded
from tests.worker.processes import counts
from tests.worker.scheduled import (
    DAY,
    YEARLY,
    application,
    commands_in,
    deploy,
    run_in_shell,
    serving,
    stored,
)


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    with Guarded(tmp_path_factory.mktemp("guarded")) as daemon:
        yield daemon


@pytest.fixture
def root(daemon):
    with Client(daemon.url, token=daemon.secrets["root"]) as client:
        yield client
        for key in stored(client):
            client.unschedule(*key)


@pytest.fixture
def consumer(daemon):
    with Client(daemon.url, token=daemon.secrets["consume"]) as client:
        yield client


def as_operator(daemon, text):
    (command,) = commands_in(text)
    run_in_shell(command, QD_URL=daemon.url, QD_TOKEN=daemon.secrets["root"])


def test_the_command_that_it_prints_lets_the_same_worker_start(daemon, root, processes):
    (processes.directory / "app.py").write_text(
        "from qd_client.worker import Worker\n"
        "worker = Worker('mine.jobs')\n"
        "@worker.task('report', cron='0 3 1 1 *', tz='Europe/Berlin', args={'title': \"it's $5\"})\n"
        "def report(title: str) -> int:\n"
        "    return len(title)\n"
    )

    def start():
        environment = {"QD_URL": daemon.url, "QD_TOKEN": daemon.secrets["consume"]}
        return processes.start("qd", "worker", "app:worker", "--burst", **environment).wait(60)

    assert start() == 1
    assert "lacks the admin right" in processes.log
    assert "Traceback" not in processes.log
    as_operator(daemon, processes.log)
    id = root.trigger("mine.jobs", "worker:report")
    assert start() == 0
    assert root.get("mine.jobs", id).result == "7"


def test_the_command_carries_every_option_of_every_schedule(daemon, root, consumer):
    job = {"priority": 2, "group": "-g", "tenant": "a b", "ttl": 90.5, "keep": 0, "data": -1}
    job |= {"max_attempts": 0, "backoff": 1.5, "backoff_max": 60}
    timing = {"every": 7 * DAY, "start_at": datetime(2090, 1, 1, tzinfo=UTC), "missed": "skip"}
    code = {
        "first": job | timing | {"overlap": "skip", "headers": {"note": "a=b\n'c' \\ é", "empty": ""}},
        "it's; second": {"cron": "@daily", "tz": "UTC", "priority": 0, "data": {"$(x)": '"\N{SNOWMAN}"'}},
    }
    with pytest.raises(Forbidden) as refusal:
        deploy(consumer, "mine.jobs", **code)
    as_operator(daemon, refusal.value.message)
    by_operator = stored(root)

    deploy(consumer, "mine.jobs", **code)
    deploy(root, "mine.jobs", **code)
    assert stored(root) == by_operator
    assert len(by_operator) == 2


def test_a_new_timing_needs_the_operator_whose_command_keeps_the_pause(daemon, root, consumer):
    deploy(root, "mine.jobs", report={"cron": YEARLY})
    root.pause_schedule("mine.jobs", "worker:report")
    with pytest.raises(Forbidden) as refusal:
        deploy(consumer, "mine.jobs", report={"every": DAY})
    assert f"the daemon has cron {YEARLY!r} in place of None" in refusal.value.message
    assert "&&" not in refusal.value.message  # Between two commands it could fire.
    as_operator(daemon, refusal.value.message)
    deploy(consumer, "mine.jobs", report={"every": DAY})
    assert root.schedules()[0]["paused"]


def test_moving_code_or_adding_a_queue_needs_no_operator(root, consumer):
    deploy(root, "mine.jobs", report={"cron": YEARLY})
    before = stored(root)
    deploy(consumer, "mine.jobs", "mine.more", module="moved", report={"cron": YEARLY})
    assert stored(root) == before


def test_a_worker_without_schedules_needs_no_new_right_and_still_reports(root, consumer, caplog):
    deploy(root, "mine.jobs", report={"cron": YEARLY})
    enqueue(root, "mine.jobs", "report")
    deploy(consumer, "mine.jobs", report={})
    assert counts(root, "mine.jobs") == {}
    assert commands_in(caplog.text) == ["qd schedule rm mine.jobs worker:report"]


def test_in_a_new_log_it_names_the_command_and_keeps_serving(daemon, root, consumer, caplog, tmp_path):
    worker = application("mine.jobs", report={"cron": YEARLY})
    worker.run(root, burst=True)
    with serving(worker, consumer):
        enqueue(root, "mine.jobs", "report")
        eventually(lambda: not counts(root, "mine.jobs"))
        daemon.kill()
        daemon.data = tmp_path / "empty"
        daemon.start()
        (command,) = eventually(lambda: commands_in(caplog.text))
        assert command.startswith("qd schedule add mine.jobs worker:report")
        enqueue(root, "mine.jobs", "report")
        eventually(lambda: not counts(root, "mine.jobs"))
