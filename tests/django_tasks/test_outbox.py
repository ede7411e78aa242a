"""A task follows its transaction. tests/outbox has the rules that all frameworks share."""

import signal
import time
from contextlib import suppress

import pytest
from asgiref.sync import async_to_sync
from django.core.exceptions import ImproperlyConfigured
from django.db import DatabaseError, connections, transaction
from django.db.models.signals import post_delete, post_save
from django.tasks import default_task_backend
from django.tasks.exceptions import TaskResultDoesNotExist
from django.test import override_settings

from tests.django_tasks.site import finished
from tests.support.environment import eventually, frozen

IMPORTS = "import os; from django.db import transaction; from shop.tasks import echo\n"


def test_tasks_reach_qd_at_the_commit_in_order(site, tasks, database):
    with transaction.atomic(database):
        results = [tasks.echo.enqueue(number) for number in range(150)]
        async_to_sync(tasks.echo.aenqueue)("async")
        assert site.queued() == []
        assert tasks.echo.get_result(results[0].id) == results[0]
        commits = site.client.stats()["commits"]
    assert site.queued() == [*range(150), "async"]
    assert site.client.stats()["commits"] - commits < 50
    assert not site.rows(database)
    assert tasks.echo.get_result(results[0].id) == results[0]


def test_a_rollback_takes_its_tasks_with_it(site, tasks, database):
    with suppress(KeyError), transaction.atomic(database):
        undone = tasks.echo.enqueue("rolled back")
        raise KeyError
    with transaction.atomic(database):
        with suppress(KeyError), transaction.atomic(database):
            tasks.echo.enqueue("savepoint rolled back")
            raise KeyError
        with transaction.atomic(database):
            tasks.echo.enqueue("savepoint released")
        assert site.queued() == []
        by_hand = connections[database].savepoint()
        tasks.echo.enqueue("rolled back by hand, which keeps its hook")
        transaction.savepoint_rollback(by_hand, database)
    assert site.queued() == ["savepoint released"]
    assert not site.rows(database)
    with pytest.raises(TaskResultDoesNotExist):
        undone.refresh()


def test_a_commit_that_postgresql_turns_into_a_rollback_sends_nothing(site, tasks):
    hooks = []
    with transaction.atomic(site.require("pg")):
        tasks.echo.enqueue("aborted")
        transaction.on_commit(lambda: hooks.append("ran"), "pg")
        with suppress(DatabaseError):
            connections["pg"].cursor().execute("SELECT 1 / 0")
    assert (hooks, site.queued()) == (["ran"], [])


def test_outside_a_transaction_a_task_goes_straight_to_qd(site, tasks):
    with connections["default"].execute_wrapper(lambda *_: pytest.fail("it made a query")):
        tasks.echo.get_result(tasks.echo.enqueue("direct").id)
    assert site.queued() == ["direct"]


def test_a_transaction_without_the_table_is_refused_unless_it_is_left_out(site, tasks):
    with transaction.atomic("legacy"):
        with pytest.raises(ImproperlyConfigured, match="'legacy', which has no table qd_outbox"):
            tasks.echo.enqueue("refused")
        with transaction.atomic():
            tasks.echo.enqueue("follows default")
        backend = {"BACKEND": "qd_client.django.Backend", "OPTIONS": {"DATABASES": ["default"]}}
        with override_settings(TASKS={"default": backend}):
            tasks.echo.enqueue("direct")
        assert site.queued() == ["follows default", "direct"]


def test_a_read_only_database_has_no_outbox(site, tasks):
    options = {"OPTIONS": {"options": "-c default_transaction_read_only=on"}}
    databases = site.databases | {"replica": site.databases[site.require("pg")] | options}
    code = IMPORTS + "with transaction.atomic('replica'): echo.enqueue('read')"
    assert site.manage("shell", "-c", code, DATABASES=databases).wait(30) == 0
    with suppress(KeyError), transaction.atomic("pg"):
        transaction.on_commit(lambda: {}["the hooks behind this one are dropped"], "pg")
        tasks.echo.enqueue("left")
    site.burst(DATABASES={"replica": databases["replica"]} | databases)
    assert site.processes.marks("echo") == ["echo ['read']", "echo ['left']"]


def test_rows_send_no_model_signals(site, tasks, database):
    heard = []

    def for_all_models(sender, **_):
        heard.append(sender)

    for model_signal in post_save, post_delete:
        model_signal.connect(for_all_models)
    with transaction.atomic(database):
        tasks.echo.enqueue("quiet")
    for model_signal in post_save, post_delete:
        model_signal.disconnect(for_all_models)
    assert (heard, site.queued()) == ([], ["quiet"])


def test_a_frozen_daemon_delays_one_commit_and_fails_none(site, tasks):
    with transaction.atomic():
        tasks.echo.enqueue(0)
    with frozen(site.daemon):
        began = time.monotonic()
        for number in range(1, 21):
            with transaction.atomic():
                tasks.echo.enqueue(number)
        assert time.monotonic() - began < 30  # Each that waited would add 3 s.
    assert default_task_backend.drain() == 21
    assert site.processes.marks("echo") == [f"echo [{number}]" for number in range(21)]


def test_a_row_that_qd_refuses_is_parked_and_blocks_nothing(site, tasks, database):
    with transaction.atomic(database):
        tasks.echo.enqueue("before")
        parked = tasks.echo.enqueue("x" * 200_000)
        tasks.echo.enqueue("after")
    assert site.queued() == ["before", "after"]
    [row] = site.rows(database)
    assert (row.refusals, "limit" in row.error) == (1, True)
    assert tasks.echo.get_result(parked.id).status == "READY"


def test_a_burst_relays_whatever_was_left(site, tasks):
    def fail():
        raise KeyError

    def in_each_database(how, enqueue):
        for database in site.migrated:
            enqueue(database, f"{how} {database}")
            assert site.rows(database).exists()
            expected.append(f"echo ['{how} {database}']")

    def behind_a_failing_hook(database, name):
        with suppress(KeyError), transaction.atomic(database):
            transaction.on_commit(fail, database)
            tasks.echo.enqueue(name)

    def without_autocommit(database, name):
        transaction.set_autocommit(False, database)
        tasks.echo.enqueue("rolled back")
        transaction.rollback(database)
        tasks.echo.enqueue(name)
        transaction.commit(database)
        transaction.set_autocommit(True, database)

    def killed_at_the_commit(database, name):
        code = (
            f"with transaction.atomic({database!r}):\n"
            f"    transaction.on_commit(lambda: os.kill(os.getpid(), 9), {database!r})\n"
            f"    echo.enqueue({name!r})"
        )
        assert site.manage("shell", "--no-imports", "-c", IMPORTS + code).wait(30) == -signal.SIGKILL

    def in_an_outage(database, name):
        with transaction.atomic(database):
            result = tasks.echo.enqueue(name)
        assert tasks.echo.get_result(result.id).status == "READY"

    expected = []
    in_each_database("hook", behind_a_failing_hook)
    in_each_database("manual", without_autocommit)
    in_each_database("killed", killed_at_the_commit)
    with site.without_daemon():
        in_each_database("outage", in_an_outage)
        with transaction.atomic():
            tasks.echo.using(backend="patient", queue_name="patient").enqueue("of another backend")
    assert site.queued() == []

    site.burst()
    assert sorted(site.processes.marks("echo")) == sorted(expected)
    assert site.queued("patient") == ["of another backend"]
    assert not any(site.rows(database) for database in site.migrated)


def test_a_row_that_was_sent_before_a_crash_does_not_run_again(site, tasks, database):
    with transaction.atomic(database):
        tasks.echo.enqueue("once")
        tasks.fail.enqueue("own")
        undeleted = list(site.rows(database))
    with pytest.raises(tasks.OutOfStock):
        default_task_backend.drain()
    site.rows(database).bulk_create(undeleted)
    assert default_task_backend.drain() == 0
    assert not site.rows(database)


def test_several_workers_relay_each_row_once_through_kills_and_outages(site, tasks):
    def enqueue_some(round):
        for database in site.migrated:
            transaction.set_autocommit(False, database)  # So that only relays send.
            results.extend([tasks.echo.enqueue(f"{database} {round} {number}") for number in range(120)])
            transaction.commit(database)
            transaction.set_autocommit(True, database)

    results = []
    site.client.configure("default", paused=True)
    workers = [site.manage("qd_worker", "-c", "4", "--log-level", "warning") for _ in range(3)]
    enqueue_some("first")
    eventually(lambda: site.client.stats("default")["put_total"])
    site.processes.kill(workers[0])
    with site.without_daemon():
        enqueue_some("in an outage")
        site.processes.await_log("cannot relay")
    if site.cluster:
        others = "usename = 'qd' AND backend_type = 'client backend' AND pid != pg_backend_pid()"
        connections["pg"].cursor().execute(
            f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE {others}"
        )
    enqueue_some("after the relays lost their database")
    eventually(lambda: not any(site.rows(database).exists() for database in site.migrated))
    assert site.client.stats("default")["put_total"] == len(results)
    site.client.configure("default", paused=False)
    eventually(lambda: site.client.stats("default")["done"] == len(results))
    assert sorted(site.processes.marks("echo")) == sorted(f"echo {it.args}" for it in results)
    assert finished(results[-1]).attempts == 1
