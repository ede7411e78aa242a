from dataclasses import dataclass
from datetime import timedelta

import pytest

from qd_client.worker import current_job

DAY = timedelta(days=1)


def test_a_scheduled_task_gets_its_arguments_and_its_options_and_keeps_its_result(qd_client, worker):
    @worker.task("purge", every=DAY, args={"age": 30 * DAY}, priority=4, headers={"team": "a"}, key="k")
    def purge(table: str = "logs", age: timedelta = DAY, /, *, dry: bool = False) -> str:
        job = current_job()
        return f"{table} {age.days} {dry} {job.schedule} {job.headers['team']}"

    worker.run(qd_client, burst=True)
    handle = purge.options(client=qd_client).handle("jobs", qd_client.trigger("jobs", "worker:purge"))
    assert handle.info().priority == 4
    by_hand = purge.options(client=qd_client).enqueue("users")
    worker.drain(qd_client)
    assert (handle.result(0), by_hand.result(0)) == ("logs 30 False worker:purge a", "users 1 False None a")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, r'cannot be scheduled without its arguments; add args=\{"days": ...\}'),
        ({"args": {"days": "many"}}, "days: Input should be a valid integer"),
        ({"args": {"days": 1, "dasy": 1}}, "unexpected keyword argument 'dasy'"),
        ({"args": [1]}, "args= is a dict"),
    ],
)
def test_a_task_that_its_schedule_could_not_honour_fails_where_it_is_declared(worker, options, words):
    def purge(days: int) -> None: ...

    with pytest.raises((TypeError, ValueError), match=words):
        worker.task("purge", cron="@daily", **options)(purge)
    assert worker.task("purge")(purge)


def test_a_scheduled_job_is_retried_by_the_terms_of_its_task(qd_client, worker):
    @worker.task("flaky", every=DAY, max_attempts=2, backoff=0.001, backoff_max=0.002)
    def flaky() -> None: ...

    worker.run(qd_client, burst=True)
    id = qd_client.trigger("jobs", "worker:flaky")
    message = qd_client.call("get", queue="jobs", id=id)["message"]
    assert (message["max_attempts"], message["backoff_ms"], message["backoff_max_ms"]) == (2, 1, 2)


def test_arguments_without_a_timing_are_refused(worker):
    with pytest.raises(TypeError, match="args= belongs to a schedule"):
        worker.task("purge", args={})(lambda: None)


def test_an_annotation_may_name_a_class_that_is_defined_later(qd_client, worker, monkeypatch):
    @worker.task("sum", every=DAY, args={"up_to": 3})
    def total(up_to: int) -> "Total":  # noqa: F821
        return Later(sum(range(up_to + 1)))

    @dataclass
    class Later:
        value: int

    monkeypatch.setitem(globals(), "Total", Later)
    worker.run(qd_client, burst=True)
    id = qd_client.trigger("jobs", "worker:sum")
    worker.drain(qd_client)
    assert total.options(client=qd_client).handle("jobs", id).result(0) == Later(6)
