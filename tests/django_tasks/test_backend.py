"""Django's API in one process, with `drain` for a worker."""

import asyncio
import pickle
import threading
from datetime import UTC, datetime, timedelta

import pytest
from django.core import checks
from django.core.exceptions import ImproperlyConfigured
from django.core.management import call_command
from django.db import transaction
from django.tasks import TaskResultStatus, default_task_backend, task_backends
from django.tasks.exceptions import InvalidTask, TaskResultDoesNotExist, TaskResultMismatch
from django.tasks.signals import task_enqueued, task_finished
from django.test import override_settings

from qd_client import Forbidden, QueueFull, ResultLost, Unreachable
from qd_client.django import Backend
from qd_client.worker import GiveUp, JobFailed, Retry, enqueue
from tests.support.environment import eventually
from tests.support.guarded import Guarded


def drain():
    return default_task_backend.drain()


def with_options(queues=("default",), **options):
    backend = {"BACKEND": "qd_client.django.Backend", "QUEUES": queues, "OPTIONS": options}
    return override_settings(TASKS={"default": backend})


def test_a_result_tells_the_whole_story(site, tasks):
    before = datetime.now(UTC) - timedelta(milliseconds=1)
    result = tasks.echo.using(priority=-7, queue_name="mail").enqueue((1, "é"), b"bytes", flag=None)
    assert len(result.id) < 64
    assert (result.status, result.attempts, result.started_at) == ("READY", 0, None)
    assert tasks.echo.get_result(result.id) == result

    assert drain() == 1
    read = tasks.echo.get_result(result.id)
    assert read.status is TaskResultStatus.SUCCESSFUL
    assert read.return_value == [[[1, "é"], "bytes"], {"flag": None}]
    assert (read.task, read.args, read.kwargs) == (result.task, result.args, result.kwargs)
    assert (read.attempts, read.errors, read.backend) == (1, [], "default")
    assert before <= read.started_at == read.last_attempted_at <= read.finished_at <= datetime.now(UTC)
    result.refresh()
    assert result == read == pickle.loads(pickle.dumps(read))


def test_a_higher_priority_runs_first(site, tasks):
    for priority in (0, -100, 100, 1, -1):
        tasks.echo.using(priority=priority).enqueue(priority)
    assert site.queued() == [100, 1, 0, -1, -100]


@pytest.mark.parametrize("use_tz", [True, False])
def test_a_deferred_task_waits_in_the_daemon(site, tasks, use_tz):
    with override_settings(USE_TZ=use_tz, TIME_ZONE="Asia/Tokyo"):
        later = datetime(2100, 1, 1, 9, tzinfo=UTC if use_tz else None)
        deferred = tasks.echo.using(run_after=later).enqueue("later")
        past = tasks.echo.using(run_after=later.replace(year=1970)).enqueue("past")
        assert drain() == 1
        assert tasks.echo.get_result(deferred.id) == deferred
        past.refresh()
        assert past.enqueued_at - timedelta(seconds=1) < past.finished_at  # Both are aware, or both naive.
    [waiting] = site.client.peek("default", state="delayed")
    assert waiting.due_at == datetime(2100, 1, 1, 9 if use_tz else 0, tzinfo=UTC)


@pytest.mark.parametrize(
    ("how", "name"),
    [
        ("builtin", "KeyError"),
        ("own", "OutOfStock"),
        ("group", "ExceptionGroup"),
        ("syntax", "SyntaxError"),
        ("exit", "SystemExit"),
        ("return no JSON", "TypeError"),
    ],
)
def test_an_exception_fails_the_task_at_once(site, tasks, how, name):
    result = tasks.fail.enqueue(how)
    with pytest.raises(BaseException) as raised:
        drain()
    result.refresh()
    [error] = result.errors
    assert (result.status, result.attempts, error.exception_class) == ("FAILED", 1, raised.type)
    assert error.exception_class.__name__ == name
    assert "Traceback (most recent call last)" in error.traceback.splitlines()[0]
    assert result.finished_at is not None
    assert site.processes.marks(result.id) == [
        f"{result.id} Backend RUNNING [] None",
        f"{result.id} Backend FAILED ['{name}'] None",
    ]


def test_a_reason_is_not_taken_for_an_exception(site, tasks):
    result = tasks.fail.enqueue("give up")
    with pytest.raises(GiveUp):
        drain()
    result.refresh()
    assert [(it.exception_class, it.traceback) for it in result.errors] == [
        (JobFailed, "KeyError: only a reason")
    ]


def test_a_failed_task_can_be_redriven(site, tasks):
    result = tasks.fail.enqueue("own")
    with pytest.raises(tasks.OutOfStock):
        drain()
    assert site.client.redrive("default", all=True) == 1
    result.refresh()
    assert (result.status, result.attempts, result.errors, result.finished_at) == ("READY", 0, [], None)


@pytest.mark.parametrize(("failures", "status"), [(2, "SUCCESSFUL"), (3, "FAILED")])
def test_max_attempts_retries_exceptions(site, tasks, failures, status):
    site.client.configure("patient", backoff=0, max_attempts=2)
    result = tasks.flaky.using(backend="patient", queue_name="patient", priority=4).enqueue(failures)
    for attempt in range(1, failures + 1):
        with pytest.raises(tasks.OutOfStock):
            task_backends["patient"].drain()
        result.refresh()
        assert (result.attempts, len(result.errors), result.is_finished) == (attempt, attempt, attempt == 3)
    task_backends["patient"].drain()
    result.refresh()
    assert (result.status, result.attempts) == (status, 3)
    assert [line.split()[2] for line in site.processes.marks(result.id)] == [*["RUNNING"] * 3, status]
    if status == "SUCCESSFUL":
        assert result.return_value == [result.id, "RUNNING", 2, 4]


def test_a_retry_in_the_last_of_max_attempts_finishes_the_task(site, tasks):
    result = tasks.flaky.using(backend="patient", queue_name="patient").enqueue(9, retry=True)
    for _ in range(3):
        with pytest.raises(Retry):
            task_backends["patient"].drain()
    assert [line.split()[2] for line in site.processes.marks(result.id)] == [*["RUNNING"] * 3, "FAILED"]
    assert task_backends["patient"].get_result(result.id).status == "FAILED"


def test_retry_passes_max_attempts_and_attempts_count_beyond_the_kept_errors(site, tasks):
    result = tasks.flaky.enqueue(12, retry=True)
    for _ in range(12):
        with pytest.raises(Retry):
            drain()
    drain()
    result.refresh()
    assert (result.status, result.attempts, len(result.errors)) == ("SUCCESSFUL", 13, 10)


def test_a_cancelled_task_has_failed(site, tasks):
    result = tasks.echo.enqueue()
    site.client.cancel("default", site.client.peek("default")[0].id)
    result.refresh()
    assert (result.status, result.errors[0].traceback) == ("FAILED", "the task was cancelled")


def test_a_value_that_cannot_be_stored_is_not_taken_for_none(site, tasks):
    result = tasks.large.enqueue(200_000)
    drain()
    result.refresh()
    assert result.status == "SUCCESSFUL"
    with pytest.raises(ResultLost, match="refused"):
        _ = result.return_value


def test_a_result_lapses(site, tasks):
    with with_options(keep=0.001):
        result = tasks.echo.enqueue()
        drain()
        eventually(lambda: not site.client.stats("default")["done"])
        with pytest.raises(TaskResultDoesNotExist):
            result.refresh()


def test_an_id_reads_nothing_but_its_own_task(site, tasks):
    token = "a" * 20
    site.client.put("secret", json={"args": []}, key=token, keep=60, headers={"job-type": "shop.tasks.echo"})
    site.client.put("default", "no task", key=token, keep=60)
    unknown = ["", "1", 1, None, "x" * 10**6, f"{'b' * 20}.default", f"{token}.\0", f"{token}.\ud800"]
    for id in [*unknown, f"{token}.secret", f"{token}.default"]:
        with pytest.raises(TaskResultDoesNotExist):
            default_task_backend.get_result(id)
    with pytest.raises(TaskResultMismatch):
        tasks.fail.get_result(tasks.echo.enqueue().id)


def test_the_async_forms(site, tasks):
    async def enqueue_and_read():
        result = await tasks.count_orders.aenqueue("default")
        return await tasks.count_orders.aget_result(result.id)

    result = asyncio.run(enqueue_and_read())
    drain()
    asyncio.run(result.arefresh())
    assert result.return_value[0] == 0


def test_drain_stays_in_the_transaction_of_a_test(site, tasks):
    with transaction.atomic():
        tasks.place_order.enqueue("tea")
        assert drain() == 2
        counted = tasks.count_orders.enqueue("default")
        drain()
        transaction.set_rollback(True)
    counted.refresh()
    assert counted.return_value[0] == 1
    assert not tasks.Order.objects.exists()


def test_an_error_in_a_receiver_fails_nothing(site, tasks):
    heard = []

    def receiver(sender, task_result, **_):
        heard.append((sender, task_result.id, task_result.status))
        raise RuntimeError

    for signal in task_enqueued, task_finished:
        signal.connect(receiver)
    try:
        result = tasks.echo.enqueue()
        drain()
    finally:
        for signal in task_enqueued, task_finished:
            signal.disconnect(receiver)
    assert heard == [(Backend, result.id, "READY"), (Backend, result.id, "SUCCESSFUL")]
    assert tasks.echo.get_result(result.id).status == "SUCCESSFUL"


def test_a_task_that_cannot_be_stored_raises_and_sends_no_signal(site, tasks):
    heard = []
    task_enqueued.connect(receiver := lambda **_: heard.append(1))
    site.client.configure("default", max_messages=1)
    site.client.put("default", "filler")
    for argument, error in (object(), TypeError), (float("nan"), ValueError), (1, QueueFull):
        with pytest.raises(error):
            tasks.echo.enqueue(argument)
    with with_options(URL=f"qd+unix://{site.folder}/nothing", RETRY_FOR=0), pytest.raises(Unreachable):
        tasks.echo.enqueue()
    task_enqueued.disconnect(receiver)
    assert heard == []


def test_enqueue_validates_the_task(site, tasks):
    in_mail = tasks.echo.using(queue_name="mail")
    with with_options(), pytest.raises(InvalidTask, match="'mail' is not valid"):
        in_mail.enqueue()
    with with_options(queues=[]):
        longest = tasks.echo.using(queue_name="q." * 21).enqueue()
        assert len(longest.id) == 63
        assert tasks.echo.get_result(longest.id) == longest
        with pytest.raises(InvalidTask, match="1 to 42"):
            tasks.echo.using(queue_name="q" * 43)


def test_another_producer_can_enqueue_a_task(site, tasks):
    enqueue(site.client, "default", "shop.tasks.echo", {"args": [5]})
    assert drain() == 1
    assert site.processes.marks("echo") == ["echo [5]"]
    for body in ([5], {"args": 5}, {"run_after": "soon"}):
        enqueue(site.client, "default", "shop.tasks.echo", body)
        with pytest.raises(GiveUp, match="not a call of"):
            drain()


def test_the_senders_max_attempts_holds_in_any_worker(site, tasks):
    with with_options(MAX_ATTEMPTS=2):
        result = tasks.fail.enqueue("own")
    with pytest.raises(tasks.OutOfStock):
        drain()
    result.refresh()
    assert (result.status, result.attempts) == ("READY", 1)


def test_threads_share_their_connections_to_the_daemon(site, tasks):
    before = site.client.stats()["connections"]
    for _ in range(10):
        (thread := threading.Thread(target=tasks.echo.enqueue, args=(1,))).start()
        thread.join()
    assert len(site.queued()) == 10
    assert site.client.stats()["connections"] <= before + 1


def test_tokens_need_only_the_documented_rights(site, tasks, tmp_path):
    with Guarded(tmp_path) as daemon:

        def as_(name):
            return with_options(URL=daemon.url, TOKEN=daemon.secrets[name])

        with as_("produce-all"):
            with transaction.atomic():
                result = tasks.echo.enqueue()
            with pytest.raises(Forbidden):
                result.refresh()
            assert daemon.secrets["produce-all"] not in repr(vars(task_backends["default"])["_options"])
        with as_("results-all"):
            assert tasks.echo.get_result(result.id) == result


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"HOST": "x"}, "no option 'HOST'"),
        ({"URL": "redis://x"}, "unknown URL scheme"),
        ({"KEEP": 0}, "KEEP must be"),
        ({"KEEP": "1d"}, "seconds or a timedelta"),
        ({"MAX_ATTEMPTS": "3"}, "MAX_ATTEMPTS is"),
        ({"DATABASES": "default"}, "DATABASES is"),
        ({"DATABASES": ["typo"]}, "DATABASES is"),
    ],
)
def test_a_wrong_option_is_named(site, options, words):
    with pytest.raises(ImproperlyConfigured, match=words):
        Backend("default", {"OPTIONS": options})


def test_a_check_asks_for_the_app(site):
    assert checks.run_checks() == []
    with override_settings(INSTALLED_APPS=["shop"]):
        assert [problem.id for problem in default_task_backend.check()] == ["qd.E001"]


def test_the_migration_matches_the_model(site, capsys):
    call_command("makemigrations", "qd", check=True, dry_run=True)
    assert "No changes" in capsys.readouterr().out


def test_a_projects_tests_and_its_real_queues_do_not_meet(site, tasks):
    tasks.echo.enqueue("real")
    databases = {alias: site.databases[alias] for alias in ("default", "legacy")}
    assert site.manage("test", "shop", DATABASES=databases).wait(60) == 0
    assert "Ran 2 tests" in site.processes.log
    assert site.processes.marks("echo") == ["echo ['tea']"]
    assert (site.queued(), [it["name"] for it in site.client.queues()]) == (["real"], ["default"])
