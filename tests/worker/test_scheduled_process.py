"""Declared schedules under `qd worker`."""

import re
from datetime import datetime

from tests.support.environment import eventually
from tests.worker.scheduled import DAY, commands_in, stored

APP = """
from qd_client.worker import Worker
from tests.worker.processes import mark

worker = Worker("jobs", "slow")
worker.job("tick", {tick})(lambda job: mark(f"tick {{job.due_at.timestamp() * 1000:.0f}}"))
worker.job("report", queue="slow", {report})(print)

if __name__ == "__main__":
    worker.run(burst=True)
"""


def write_app(processes, tick="cron='@yearly'", report="cron='@yearly'"):
    (processes.directory / "app.py").write_text(APP.format(tick=tick, report=report))


def test_several_processes_register_once_and_run_each_time_once(qd_client, processes, start):
    write_app(processes, tick="every=1")
    start("app:worker", "--processes", 2, "--max-jobs", 1)
    eventually(lambda: len(processes.marks("tick")) >= 3)
    times = processes.numbers("tick")
    assert len(set(times)) == len(times)
    assert {(it - times[0]) % 1000 for it in times} == {0}
    assert processes.log.count("registered schedule") == 2


def test_a_bad_expression_ends_it_with_one_line(processes, start):
    write_app(processes, tick="cron='0 0 30 2 *'")
    assert start("app:worker", "--processes", 2).wait(60) == 1
    assert "qd: cannot register schedule 'worker:tick' of queue 'jobs': " in processes.log
    assert "Traceback" not in processes.log


def test_a_reload_follows_the_code_and_outlives_a_bad_expression(qd_client, processes, start):
    write_app(processes, tick="cron='soon'")
    worker = start("app:worker", "--reload")
    processes.await_log("ERROR cannot register schedule 'worker:tick'")

    write_app(processes, tick=f"every={DAY}", report="cron=None")
    eventually(lambda: ("jobs", "worker:tick") in stored(qd_client))
    assert eventually(lambda: commands_in(processes.log)) == ["qd schedule rm slow worker:report"]
    assert worker.poll() is None


def test_a_process_that_serves_some_queues_registers_theirs_and_reports_for_all(
    qd_daemon, qd_client, processes, start
):
    write_app(processes)
    assert start("app:worker", "--burst", "-q", "jobs").wait(60) == 0
    assert list(stored(qd_client)) == [("jobs", "worker:tick")]
    assert "'worker:report' of queue 'slow' is left to" in processes.log

    assert processes.start("app", QD_URL=qd_daemon.url).wait(60) == 0
    assert start("app:worker", "--burst", "-q", "jobs").wait(60) == 0
    assert not commands_in(processes.log)
    owners = {it["headers"]["declared-by"] for it in qd_client.schedules()}
    assert owners == {'{"module":"app","queues":["jobs","slow"]}'}

    write_app(processes, report="cron=None")
    assert start("app:worker", "--burst", "-q", "jobs").wait(60) == 0
    assert commands_in(processes.log) == ["qd schedule rm slow worker:report"]


def test_a_program_is_told_the_schedule_the_time_and_the_topic(qd_client, processes, start):
    qd_client.schedule("jobs", "nightly", every=DAY)
    due_at = qd_client.get("jobs", qd_client.trigger("jobs", "nightly")).due_at
    qd_client.subscribe("jobs", "#")
    qd_client.publish("orders.paid", "")
    line = 'echo "<$QD_JOB_SCHEDULE|$QD_JOB_TOPIC|$QD_JOB_DUE_AT>"'
    assert start("jobs", "--burst", "--", "sh", "-c", line).wait(60) == 0

    (name, topic, time), published = re.findall(r"<(.*)\|(.*)\|(.*)>", processes.log)
    assert (name, topic, datetime.fromisoformat(time)) == ("nightly", "", due_at)
    assert published == ("", "orders.paid", "")
