from __future__ import annotations

import functools
import inspect
import pickle
import subprocess
import sys
from dataclasses import dataclass
from datetime import timedelta

import pytest
from pydantic import BaseModel, Field

from qd_client.worker import Job, JobFailed, Worker, current_job, enqueue, report_progress

early = Worker("jobs")


class Order(BaseModel):
    item: Item


@early.task("pack")
def pack(item: Item) -> list[Item]:
    return [item]


@early.task("order")
def order(order: Order) -> Order:
    return order


@dataclass
class Item:
    name: str


def test_annotations_may_name_classes_that_come_later_or_are_local(qd_daemon, worker):
    @dataclass
    class Local:
        item: Item

    @worker.task("local")
    def local(value: Local) -> Local:
        return value

    handles = pack.enqueue(Item("pen")), order.enqueue(Order(item=Item("ink")))
    early.drain()
    assert [it.result(0) for it in handles] == [[Item("pen")], Order(item=Item("ink"))]
    handle = local.enqueue(Local(Item("nib")))
    worker.drain()
    assert handle.result(0) == Local(Item("nib"))


def test_a_class_that_never_comes_stops_the_worker_and_costs_no_job(qd_client, worker):
    @worker.task("a")
    def task(value: Missing): ...  # noqa: F821

    enqueue(qd_client, "jobs", "a", {"value": 1})
    for use in worker.drain, lambda: task.enqueue(1):
        with pytest.raises(NameError, match="Missing"):
            use()
    assert qd_client.length("jobs") == 1


def test_parameters_may_have_any_name_and_kind(qd_daemon, worker):
    @worker.task("odd")
    def odd(first=1, cls=2, /, self=3, *, client, delay, json, model_config, _x, args=0, kwargs=0) -> list:
        return [first, cls, self, client, delay, json, model_config, _x, args, kwargs]

    names = {"self": "s", "client": "c", "delay": "d", "json": "j", "model_config": "m", "_x": "x"}
    handles = [odd.enqueue(8, **names), *odd.enqueue_many([odd.prepare(8, **names)])]
    worker.drain()

    assert [it.result(0) for it in handles] == [odd(8, **names)] * 2 == [[8, 2, *"scdjmx", 0, 0]] * 2
    assert handles[0].info().json() == {"first": 8, **names}


def test_a_body_may_leave_out_a_positional_only_argument_before_another(qd_client, worker):
    @worker.task("pair")
    def pair(a: int = 1, b: int = 2, /) -> tuple[int, int]:
        return a, b

    job_id = enqueue(qd_client, "jobs", "pair", {"b": 5}, keep=60)
    worker.drain()
    assert pair.handle("jobs", job_id).result(0) == (1, 5)


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ('{"width": "wide"}', "width: Input should be a valid integer"),
        ("{}", "width: Field required"),
        ('{"width": 1, "height": 2}', "height: Extra inputs are not permitted"),
        ("[1]", "Input should be an object"),
        (b"\xff", "Invalid JSON"),
    ],
)
def test_a_mismatch_in_the_worker_is_a_dead_letter_at_once(qd_client, worker, body, reason):
    @worker.task("resize")
    def resize(width: int): ...

    handle = resize.handle("jobs", qd_client.put("jobs", body, headers={"job-type": "resize"}))
    worker.run(burst=True)

    with pytest.raises(JobFailed, match=f"the arguments of task 'resize': {reason}"):
        handle.result(0)
    assert (handle.state(), handle.info().attempt) == ("dead", 1)


def test_a_task_is_still_its_function(worker):
    @worker.task("double")
    def double(number: int) -> int:
        """Twice."""
        report_progress("nobody listens")
        return number * 2

    assert (double(2), double("a"), double.__name__, double.__doc__) == (4, "aa", "double", "Twice.")
    assert list(inspect.signature(double).parameters) == ["number"]
    with pytest.raises(LookupError):
        current_job()


def test_a_process_pool_can_find_a_task_by_its_name():
    assert pickle.loads(pickle.dumps(pack)) is pack


def test_one_function_serves_two_versions_and_may_be_decorated(qd_daemon, worker):
    def logged(function):
        return functools.wraps(function)(lambda *args, **kwargs: function(*args, **kwargs))

    @worker.task("version", version=2)
    @worker.task("version")
    @logged
    async def version(item: Item) -> int:
        return current_job().version

    handle = version.enqueue(Item("pen"))
    worker.run(burst=True)
    assert handle.result(0) == 2


def test_the_return_annotation_decides_how_long_a_job_is_kept(qd_client, worker):
    def valued() -> int | None: ...
    def nothing() -> None: ...
    def bare(): ...

    qd_client.configure("jobs", keep=5)
    cases = [(valued, {}), (valued, {"keep": 9}), (valued, {"keep": 0}), (valued, {"keep": None})]
    cases += [(nothing, {}), (bare, {})]
    tasks = [worker.task(f"t{n}", **options)(function) for n, (function, options) in enumerate(cases)]

    kept = [task.enqueue().info().keep for task in tasks]
    assert kept == [it and timedelta(seconds=it) for it in (86_400, 9, None, 5, 5, 5)]


def test_what_cannot_be_a_task_is_refused_and_registers_nothing(worker):
    def with_job(job: Job): ...
    def with_field(width: int = Field(200, gt=0)): ...
    def generator():
        yield

    for function, reason in [
        (lambda *photos: 0, r"cannot take \*photos"),
        (lambda **options: 0, r"cannot take \*\*options"),
        (with_job, "current_job"),
        (with_field, "width: Annotated"),
        (generator, "generator"),
        (Item, "must be a function"),
    ]:
        with pytest.raises(TypeError, match=reason):
            worker.task("a")(function)
    with pytest.raises(TypeError, match="unknown option 'retries'"):
        worker.task("a", retries=3)(lambda: 0)
    with pytest.raises(ValueError, match="does not serve 'other'"):
        worker.task("a", queue="other")
    with pytest.raises(ValueError, match="type is a name"):
        worker.task(lambda: 0)
    worker.task("a")(lambda: 0)
    with pytest.raises(ValueError, match="has a handler already"):
        worker.job("a")(lambda job: 0)


def test_only_tasks_need_pydantic(qd_daemon):
    code = """
import sys
sys.modules["pydantic"] = None
from qd_client import Client
from qd_client.worker import Handle, Worker, enqueue
worker = Worker("jobs")
worker.job("a")(lambda job: 5)
handle = Handle("jobs", enqueue(Client(), "jobs", "a", keep=60))
worker.drain()
print(handle.result())
worker.task("b")(lambda: 0)
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=60)
    assert done.stdout == "5\n"
    assert "needs pydantic, from the `tasks` extra" in done.stderr
