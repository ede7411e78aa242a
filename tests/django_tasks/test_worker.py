"""`manage.py qd_worker`, as a process."""

import os
import signal
import socket

import pytest
from django.core.management import CommandError, call_command, load_command_class
from django.db import connections
from django.test import override_settings

from qd.cli.worker import worker as qd_worker
from qd_client.worker import JobFailed, enqueue
from tests.django_tasks.site import finished
from tests.support.environment import eventually


def test_a_task_outlives_its_worker_and_sigterm_lets_it_finish(site, tasks):
    result = tasks.wait.enqueue("gate")
    first = site.manage("qd_worker", "--lease", "1s")
    site.processes.await_mark("waiting gate 1")
    result.refresh()
    assert (result.status, result.worker_ids) == ("RUNNING", [f"{socket.gethostname()}:{first.pid}"])
    site.processes.kill(first)

    second = site.manage("qd_worker")
    site.processes.await_mark("waiting gate 2")
    second.send_signal(signal.SIGTERM)
    site.processes.await_log("stopping; jobs still running: 1")
    site.processes.open("gate")
    assert second.wait(30) == 0

    result.refresh()
    assert result.status == "SUCCESSFUL"
    assert result.worker_ids == [f"{socket.gethostname()}:{it.pid}" for it in (first, second)]
    assert [error.exception_class for error in result.errors] == [JobFailed]
    assert [line.split()[2] for line in site.processes.marks(result.id)] == [
        "RUNNING",
        "RUNNING",
        "SUCCESSFUL",
    ]


def test_a_message_runs_and_imports_only_tasks(site, tasks):
    from shop.reports import monthly

    not_marked = ["shop.tasks.unmarked", "os.system", "shop.tasks.Order", "shop.tasks.renamed"]
    unknown = ["shop.script.main", "shop.tasks.echo.func", "shop.tasks.gone", "this.s", "echo", ".", "a..b"]
    for path in not_marked + unknown:
        enqueue(site.client, "default", path, {"args": [f"touch {site.folder}/pwned"]}, backoff=600)
    results = [monthly.enqueue(), monthly.enqueue(), tasks.renamed.enqueue()]
    site.burst()

    assert [finished(it).return_value for it in results] == ["report", "report", "renamed"]
    for state, paths in ("dead", not_marked), ("delayed", unknown):
        assert {it.headers["job-type"] for it in site.client.scan("default", state=state)} == set(paths)
    assert site.processes.marks("script") == site.processes.marks("unmarked") == []
    assert "Zen of Python" not in site.processes.log
    assert not (site.folder / "pwned").exists()


def test_connections_are_looked_after_between_tasks(site, tasks):
    def sessions():
        query = "SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'client backend'"
        return cursor.execute(query).fetchone()[0]

    cursor = connections[site.require("pg")].cursor()
    site.manage("qd_worker")
    kept = finished(tasks.backend_pid.enqueue()).return_value
    assert finished(tasks.backend_pid.enqueue()).return_value == kept
    cursor.execute("SELECT pg_terminate_backend(%s, 10000)", [kept])
    assert finished(tasks.backend_pid.enqueue()).return_value != kept

    before = sessions()
    counted = [finished(tasks.count_orders.enqueue("pg")).return_value for _ in range(5)]
    assert counted == [[0, counted[0][1]]] * 5  # All on one event loop.
    eventually(lambda: sessions() <= before)

    finished(tasks.leak_transaction.enqueue())
    follower = finished(tasks.place_order.enqueue("tea")).return_value
    assert finished(tasks.echo.get_result(follower)).return_value == [["tea"], {}]
    assert tasks.Order.objects.get().name == "tea"


def test_a_pools_dead_connections_fail_no_task(site, tasks):
    pool = {"CONN_MAX_AGE": 0, "OPTIONS": {"pool": {"min_size": 1}}}
    site.manage("qd_worker", DATABASES=site.databases | {"pg": site.databases[site.require("pg")] | pool})
    pooled = finished(tasks.backend_pid.enqueue()).return_value
    connections["pg"].cursor().execute("SELECT pg_terminate_backend(%s, 10000)", [pooled])
    assert finished(tasks.backend_pid.enqueue()).return_value != pooled


def test_a_failure_is_logged_once_and_a_time_limit_sends_no_finished_signal(site, tasks):
    site.client.configure("default", max_attempts=1)
    failed, slow = tasks.fail.enqueue("own"), tasks.wait.enqueue("never")
    in_mail = tasks.echo.using(queue_name="mail").enqueue()
    site.burst("--time-limit", "1s", "--queue", "default", DEBUG=True)

    assert site.processes.log.count("Traceback") == 1
    assert "Task id=" not in site.processes.log
    assert "shop.tasks.fail dead" in site.processes.log
    assert finished(failed).errors[0].exception_class is tasks.OutOfStock
    assert (finished(slow).status, slow.errors[0].exception_class) == ("FAILED", JobFailed)
    assert site.processes.marks(slow.id) == [f"{slow.id} Backend RUNNING [] None"]
    assert tasks.echo.get_result(in_mail.id).status == "READY"


def test_a_project_without_a_database_can_run_tasks(site, tasks):
    result = tasks.echo.enqueue()
    site.burst(DATABASES={})
    assert finished(result).status == "SUCCESSFUL"


def test_a_broken_tasks_module_stops_the_start(site):
    assert site.manage("qd_worker", ROOT_URLCONF=None, TASKS=_only_queue("mail")).wait(60) == 1
    assert "InvalidTask: Queue 'default' is not valid" in site.processes.log


def _only_queue(name):
    return {"default": {"BACKEND": "qd_client.django.Backend", "QUEUES": [name]}}


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--backend", "typo"], r"TASKS\['typo'\] must have"),
        (["--queue", "typo"], "no queue 'typo' in QUEUES, only default, mail"),
        (["--lease", "5"], "give a unit"),
        (["--time-limit", "0"], "more than 0"),
        (["-c", "0"], "whole number from 1"),
    ],
)
def test_a_wrong_argument_is_named(site, arguments, words):
    with pytest.raises(CommandError, match=words):
        call_command("qd_worker", *arguments)
    assert "QD_DJANGO_SERVED" not in os.environ


def test_any_queue_needs_the_queues_named(site):
    backend = {"BACKEND": "qd_client.django.Backend", "QUEUES": []}
    with override_settings(TASKS={"default": backend}), pytest.raises(CommandError, match="with --queue"):
        call_command("qd_worker")


def test_it_has_the_options_of_qd_worker(site):
    parser = load_command_class("qd_client.django", "qd_worker").create_parser("manage.py", "qd_worker")
    theirs = {name for parameter in qd_worker.params for name in parameter.opts if name.startswith("-")}
    assert theirs - set(parser._option_string_actions) == {
        "--url",
        "--token",
        "--data",
        "--retry",
    }


def test_the_command_runs_outside_the_main_thread(site, tasks):
    result = tasks.echo.enqueue("hello")
    code = (
        "from concurrent.futures import ThreadPoolExecutor\n"
        "from django.core.management import call_command\n"
        "ThreadPoolExecutor().submit(call_command, 'qd_worker', '--burst').result()"
    )
    assert site.manage("shell", "--no-imports", "-c", code).wait(60) == 0
    result.refresh()
    assert result.status == "SUCCESSFUL"
