import asyncio
import os

from django.db import connections, transaction
from django.dispatch import receiver
from django.tasks import task
from django.tasks.signals import task_finished, task_started

from qd_client.worker import GiveUp, Retry
from shop.models import Order
from tests.worker.processes import mark, wait_at


class OutOfStock(Exception):
    pass


@receiver([task_started, task_finished])
def note_signal(sender, signal, task_result, **_):
    errors = [error.exception_class.__name__ for error in task_result.errors]
    value = task_result.return_value if task_result.status == "SUCCESSFUL" else None
    mark(f"{task_result.id} {sender.__name__} {task_result.status} {errors} {str(value)[:20]}")


@task
def echo(*args, **kwargs):
    mark(f"echo {list(args)}")
    return [args, kwargs]


@task
def fail(how):
    mark(f"fail {how}")
    errors = {
        "builtin": KeyError("two\nlines"),
        "own": OutOfStock(),
        "group": ExceptionGroup("several", [ValueError(1)]),
        "syntax": SyntaxError("bad", ("file.py", 1, 1, "x x\n")),
        "exit": SystemExit(3),
        "give up": GiveUp("KeyError: only a reason"),
    }
    if how in errors:
        raise errors[how]
    return object()


@task(takes_context=True)
def flaky(context, failures, retry=False):
    if context.attempt <= failures:
        raise Retry(delay=0) if retry else OutOfStock(context.attempt)
    seen = context.task_result
    return [seen.id, seen.status, len(seen.errors), seen.task.priority]


@task(takes_context=True)
def wait(context, gate):
    mark(f"waiting {gate} {context.attempt}")
    wait_at(gate)
    return os.getpid()


@task
def large(size):
    return "x" * size


@task
async def count_orders(database):
    await asyncio.sleep(0)
    return [await Order.objects.using(database).acount(), id(asyncio.get_running_loop())]


@task
def backend_pid():
    with connections["pg"].cursor() as cursor:
        return cursor.execute("SELECT pg_backend_pid()").fetchone()[0]


@task
def leak_transaction():
    transaction.atomic().__enter__()


@task
def place_order(name):
    with transaction.atomic():
        Order.objects.create(name=name)
        return echo.enqueue(name).id


def unmarked(*_):
    mark("unmarked ran")


def _plain():
    return "renamed"


renamed = task(_plain)
