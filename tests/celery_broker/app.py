"""An ordinary Celery app. Nothing in its tasks knows of qd."""

import ctypes
import json
import os
import signal

from celery import Celery
from celery.exceptions import Reject
from kombu import Exchange, Queue
from kombu.common import Broadcast

import qd_client.celery  # noqa: F401
from tests.worker.processes import is_open, mark, wait_at

_TASKS = []


def task(**options):
    """Not `shared_task`, which would take these names in every other app of the tests' process."""
    return lambda function: _TASKS.append((function, options))


def make_app(url, **settings):
    app = Celery("tests", broker=url, backend="rpc://", set_as_current=False)
    app.conf.update(accept_content=["json", "msgpack"], **settings)
    for function, options in _TASKS:
        app.task(function, shared=False, **options)
    return app


def __getattr__(name):
    """The app of `celery -A`, which the environment configures."""
    if name != "app":
        raise AttributeError(name)
    app = make_app(os.environ["BROKER"], **json.loads(os.environ.get("SETTINGS", "{}")))
    app.conf.task_queues = [
        Queue("celery"),
        Queue("second", Exchange("second"), routing_key="second"),
        Queue("images", Exchange("media", type="topic"), routing_key="image.*"),
        Broadcast("everyone"),
    ]
    app.set_current()
    app.set_default()
    globals()["app"] = app
    return app


@task(name="add")
def add(x, y):
    return x + y


@task(name="note", ignore_result=True)
def note(text):
    mark(text)


@task(name="gated", bind=True, acks_late=True, ignore_result=True)
def gated(self, gate):
    mark(f"start {gate}{' again' if self.request.delivery_info['redelivered'] else ''}")
    wait_at(gate)
    mark(f"end {gate}")


@task(name="gated_acked_early", ignore_result=True)
def gated_acked_early(gate):
    mark(f"start {gate}")
    wait_at(gate)


@task(name="blocking", acks_late=True, ignore_result=True)
def blocking(gate):
    """It never yields to another greenlet."""
    mark(f"start {gate}")
    while not is_open(gate):
        ctypes.CDLL(None).usleep(10_000)


@task(name="third_time_lucky", bind=True)
def third_time_lucky(self):
    if self.request.retries < 2:
        raise self.retry(countdown=0.1)
    return self.request.retries


@task(name="poison", acks_late=True, reject_on_worker_lost=True, ignore_result=True)
def poison():
    mark("poison")
    os.kill(os.getpid(), signal.SIGKILL)


@task(name="refuse", acks_late=True, ignore_result=True)
def refuse(requeue=False):
    raise Reject("never", requeue=requeue)
