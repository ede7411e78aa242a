"""The app of the tests. As a worker's, it takes its address and settings from the environment."""

import itertools
import json
import os
import signal

from billiard.pool import SIG_SOFT_TIMEOUT
from celery import Celery, group

import qd_client.celery  # noqa: F401
from qd_client.celery._results.link import Link
from tests.worker.processes import is_open, mark, wait_at

_CALL = Link.call


def interrupt_before(request_number, interrupt, patch=setattr):
    """Counted from now, over the backend's single requests. These include all that change anything."""
    numbers = itertools.count()

    def counted(*arguments, **options):
        if next(numbers) == request_number:
            interrupt()
        return _CALL(*arguments, **options)

    patch(Link, "call", counted)


def make_app(backend, broker="memory://", **settings):
    app = Celery("results", broker=broker, backend=backend, set_as_current=False)
    app.conf.update(settings)

    def task(**options):
        return lambda function: app.task(name=function.__name__, shared=False, **options)(function)

    @task()
    def add(x, y):
        return x + y

    @task()
    def echo(value):
        return value

    @task(ignore_result=True)
    def quiet(value):
        return value

    @task()
    def note(value, name):
        mark(f"{name} {value}")
        return value

    @task()
    def fail(*_):
        raise KeyError("no good")

    @task()
    def errback(request, error, traceback, name):
        mark(f"{name} {type(error).__name__}")

    @task(track_started=True)
    def gated(gate):
        wait_at(gate)
        return gate

    @task(bind=True)
    def second_try(self, value):
        if not self.request.retries:
            raise self.retry(countdown=0)
        return value

    @task(bind=True)
    def become_group(self, *values):
        return self.replace(group(echo.s(value) for value in values))

    @task(bind=True)
    def enlarge(self, value):
        self.add_to_chord(echo.s(value + 1))
        return value

    @task(acks_late=True, reject_on_worker_lost=True, after_return=lambda *_: setattr(Link, "call", _CALL))
    def die_returning(name, request_number):
        """Its process is killed while it returns, once."""

        def die():
            mark(f"died {name}")
            open(os.path.join(os.environ["MARKS"], name), "w").close()
            os.kill(os.getpid(), signal.SIGKILL)

        if not is_open(name):
            interrupt_before(request_number, die)
        return name

    @task(soft_time_limit=60, after_return=lambda *_: setattr(Link, "call", _CALL))
    def stall_returning(value):
        """Its soft limit passes while its result is stored, and again while its part is counted."""

        def pass_limit():
            os.kill(os.getpid(), SIG_SOFT_TIMEOUT)
            mark("limit passed")

        interrupt_before(0, lambda: (pass_limit(), interrupt_before(2, pass_limit)))
        return value

    @task(store_eager_result=True)
    def eager():
        return None

    @task(bind=True, soft_time_limit=60, after_return=lambda *_: setattr(Link, "call", _CALL))
    def store_for_others(self, how):
        interrupt_before(0, lambda: os.kill(os.getpid(), SIG_SOFT_TIMEOUT))
        if how == "apply":
            eager.apply(throw=True)
        else:
            self.update_state(task_id="other", state="SUCCESS")

    return app


if "BACKEND" in os.environ:
    app = make_app(os.environ["BACKEND"], os.environ["BACKEND"], **json.loads(os.environ["SETTINGS"]))
