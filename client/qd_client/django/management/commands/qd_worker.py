"""`manage.py qd_worker`: the supervised worker and the outbox's relays."""

import asyncio
import json
import os
import socket
from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Callable
from functools import partial
from typing import Any

from django.core.management.base import BaseCommand, CommandError
from django.tasks import DEFAULT_TASK_BACKEND_ALIAS, task_backends

from qd_client import Client, QdError
from qd_client._units import parse_endpoint
from qd_client.django._backend import Backend
from qd_client.django._relays import relaying
from qd_client.worker._supervisor import service
from qd_client.worker._supervisor.child import CannotStart

SERVED_VARIABLE = "QD_DJANGO_SERVED"
_TARGET = "qd_client.django._served:worker"
_SHARED = (
    *("concurrency", "processes", "time_limit", "lease", "grace", "burst"),
    *("max_jobs", "max_memory", "reload", "http", "log_format", "log_level"),
)


def _parsed(parse: Callable[[str], object]) -> Callable[[str], object]:
    """argparse shows the message of its own error alone."""

    def convert(text: str) -> object:
        try:
            return parse(text)
        except ValueError as error:
            raise ArgumentTypeError(str(error)) from None

    return convert


def _count(most: int) -> Callable[[str], object]:
    def parse(text: str) -> int:
        if not text.isdecimal() or not 1 <= int(text) <= most:
            raise ValueError(f"{text!r} is not a whole number from 1 to {most}")
        return int(text)

    return _parsed(parse)


class Command(BaseCommand):
    help = (
        "Run tasks from qd, and relay those that are left in the outbox. "
        "SIGTERM or Ctrl-C lets running tasks finish; a second one interrupts and releases them."
    )

    def add_arguments(self, parser: ArgumentParser) -> None:
        add, duration = parser.add_argument, _parsed(service.parse_positive_seconds)
        slots, processes = _count(service.MOST_SLOTS), _count(service.MOST_PROCESSES)
        add("--backend", default=DEFAULT_TASK_BACKEND_ALIAS, help="Its alias in TASKS (default).")
        add(
            "-q", "--queue", action="append", dest="queues", metavar="QUEUE", help="Not all; may be repeated."
        )
        add("-c", "--concurrency", type=slots, default=1, metavar="N", help="Slots in each process (1).")
        add("-p", "--processes", type=processes, default=1, metavar="N", help="Processes that run tasks (1).")
        add("--time-limit", type=duration, metavar="DURATION", help="End an attempt that runs longer.")
        add("--lease", type=duration, metavar="DURATION", help="How soon a dead worker's tasks run again.")
        add(
            "--grace", type=_parsed(service.parse_seconds), metavar="DURATION", help="How long SIGTERM waits."
        )
        add("--burst", action="store_true", help="Exit once no task is ready.")
        add("--max-jobs", type=_count(2**53), metavar="N", help="Replace a process after this many tasks.")
        add("--max-memory", type=_parsed(service.parse_memory), metavar="SIZE", help="Or past this size.")
        add("--reload", action="store_true", help="Replace the processes when a source file changes.")
        add("--http", type=_parsed(parse_endpoint), metavar="HOST:PORT", help="Serve /health and /metrics.")
        add("--log-format", type=str.lower, choices=service.LOG_FORMATS, default="text")
        add("--log-level", type=str.lower, choices=service.LOG_LEVELS, default="info")

    def handle(self, *_: Any, **options: Any) -> None:
        backend = _backend(options["backend"])
        queues, settings = _queues(backend, options["queues"]), backend._options
        worker_id = f"{socket.gethostname()}:{os.getpid()}"
        os.environ[SERVED_VARIABLE] = json.dumps([backend.alias, queues, worker_id])
        work = service.Work([_TARGET], [], [], [settings.url], settings.token)
        relays = partial(relaying, options["burst"])
        try:
            with Client(
                settings.url, token=work.token, name=worker_id, retry_for=settings.retry_for
            ) as client:
                service.serve(
                    [client], work, asyncio.run, relays, **{name: options[name] for name in _SHARED}
                )
        except (QdError, service.Unavailable) as error:
            raise CommandError(str(error)) from None
        except CannotStart as problem:
            raise CommandError(f"cannot start: {problem.reason}") from None


def _backend(alias: str) -> Backend:
    backend = task_backends[alias] if alias in task_backends.settings else None
    if not isinstance(backend, Backend):
        raise CommandError(f'TASKS[{alias!r}] must have "BACKEND": "qd_client.django.Backend".')
    return backend


def _queues(backend: Backend, named: list[str] | None) -> list[str]:
    known = sorted(backend.queues)
    if unknown := [name for name in named or () if known and name not in known]:
        raise CommandError(f"There is no queue {unknown[0]!r} in QUEUES, only {', '.join(known)}.")
    if not named and not known:
        raise CommandError("QUEUES is empty and so allows any queue; name those to serve with --queue.")
    return named or known
