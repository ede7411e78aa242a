"""The backend's way to the daemon, and how long it bears with one that is away."""

import logging
import math
import signal
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from billiard.pool import SIG_SOFT_TIMEOUT, soft_timeout_sighandler
from celery import signals

from qd_client import Client, DiskFull, NotFound, QdError, QueueFull
from qd_client._patience import OUTAGES, PAUSE_S
from qd_client._requests import Args
from qd_client.celery._results.pipeline import Answer, Connections, Pipeline

T = TypeVar("T")
Errors = tuple[type[QdError], ...]

NO_ROOM: Errors = (DiskFull, QueueFull)
log = logging.getLogger("qd_client.celery")
_in_worker = False


def in_worker() -> bool:
    return _in_worker


def _enter_worker(**_: object) -> None:
    global _in_worker
    _in_worker = True


signals.worker_init.connect(_enter_worker)
signals.worker_process_init.connect(_enter_worker)  # For a child that is spawned, not forked.


def patiently(action: Callable[[], T], despite: Errors = OUTAGES) -> T:
    """A worker tries for as long as it takes. If it gave up, Celery would ack the task without its result."""
    logged = False
    while True:
        try:
            return action()
        except despite as error:
            if not _in_worker:
                raise
            if not logged:
                log.warning("waiting for the result backend: %s", error)
            logged = True
        time.sleep(PAUSE_S)


@contextmanager
def without_soft_limit() -> Iterator[None]:
    """A task's clock runs on while its outcome is stored, and the limit would put a failure in its place.

    The signal is dropped, since catching its exception would leave a chord's body half sent.
    """
    if not (
        SIG_SOFT_TIMEOUT
        and threading.current_thread() is threading.main_thread()
        and signal.getsignal(SIG_SOFT_TIMEOUT) is soft_timeout_sighandler
    ):
        yield
        return
    signal.signal(SIG_SOFT_TIMEOUT, lambda *_: None)
    try:
        yield
    finally:
        signal.signal(SIG_SOFT_TIMEOUT, soft_timeout_sighandler)


class Link:
    """It connects at the first call. Threads and forked processes may share it."""

    def __init__(self, url: str | None, retry_for: float) -> None:
        self.client = Client(url, name="celery", retry_for=retry_for)._without_tracing()
        self._connections = Connections(self.client._settings)
        # Celery never closes a backend.
        for resource in (self.client, self._connections):
            weakref.finalize(self, resource.close).atexit = False

    def call(self, op: str, /, **args: Any) -> Args:
        """For a request that does no harm if it takes effect twice."""
        return patiently(lambda: self.client.call(op, **args))

    def find(self, op: str, /, **args: Any) -> Args | None:
        try:
            return self.call(op, **args)
        except NotFound:
            return None

    def find_all(self, reads: Sequence[tuple[str, Args]]) -> list[Args | None]:
        """They run in this order, without a round trip for each."""
        answers: dict[int, Answer] = {}
        with self.pipeline() as pipeline:
            for position, (op, args) in enumerate(reads):
                pipeline.ask(position, op, **args)
            while len(answers) < len(reads):
                answers.update(pipeline.answers(math.inf, math.inf))
        return [found(answers[position]) for position in range(len(reads))]

    def pipeline(self, endless: bool = False) -> Pipeline:
        """One that is `endless` never gives the daemon up, as its user has a deadline."""
        return Pipeline(
            self._connections, math.inf if endless or _in_worker else self.client._settings.retry_for_s
        )


def found(answer: Answer) -> Args | None:
    if isinstance(answer, NotFound):
        return None
    if isinstance(answer, QdError):
        raise answer
    return answer
