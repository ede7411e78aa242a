"""A supervisor with its log and its monitoring, as a command starts it: `qd worker`, or Django's."""

import importlib.util
import logging
import sys
from collections.abc import Callable, Coroutine, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any, NamedTuple

from qd_client import Client
from qd_client._units import Endpoint, parse_duration, parse_size
from qd_client.worker._dispatch.slots import Options
from qd_client.worker._endings import LOGGER
from qd_client.worker._host.child import Setup
from qd_client.worker._supervisor.child import CannotStart, Lifespan
from qd_client.worker._supervisor.output import Output
from qd_client.worker._supervisor.supervisor import Supervisor, log_failed_start

LOG_FORMATS = ("text", "json")
LOG_LEVELS = ("debug", "info", "warning", "error")
MOST_SLOTS, MOST_PROCESSES = 100_000, 1000

_log = logging.getLogger(LOGGER)
_LEAST_MEMORY = 2**20


class Unavailable(Exception):
    """An option needs a library or a port that is not to be had."""


class Work(NamedTuple):
    """What the children serve, as in `Setup`, and how they reach each log."""

    targets: list[str]
    queues: list[str]
    command: list[str]
    urls: Sequence[str | None]
    token: str | None


def parse_seconds(text: str) -> float:
    return parse_duration(text) / 1000


def parse_positive_seconds(text: str) -> float:
    if not (seconds := parse_seconds(text)):
        raise ValueError("must be more than 0")
    return seconds


def parse_memory(text: str) -> int:
    if (size := parse_size(text)) < _LEAST_MEMORY:
        raise ValueError(f"{text!r} is {size} bytes; give a unit, as in 500MB or 2GiB")
    return size


def serve(
    clients: Sequence[Client],
    work: Work,
    run: Callable[[Coroutine[Any, Any, None]], object],
    beside: Callable[[], AbstractContextManager[object]] = nullcontext,
    *,
    processes: int,
    max_jobs: int | None,
    max_memory: int | None,
    reload: bool,
    http: Endpoint | None,
    log_format: str,
    log_level: str,
    **options: Any,
) -> None:
    """`run` supplies the event loop, and `beside` lasts while it runs.

    It raises `CannotStart`, and has then logged it unless it `is_misuse`.
    """
    if reload:
        _require("--reload", "watchfiles")
    if http:
        _require("--http", "prometheus_client")
    as_json = log_format == "json"
    level = logging.DEBUG if _log.isEnabledFor(logging.DEBUG) else getattr(logging, log_level.upper())
    with ExitStack() as stack:
        output = stack.enter_context(_output(as_json, level))
        setup = Setup(*work, clients[0]._settings.retry_for_s, as_json, level, sys.argv)
        lifespan = Lifespan(max_jobs=max_jobs, max_memory=max_memory, reload=reload)
        supervisor = Supervisor(clients, setup, Options(**options), lifespan, processes, output)
        if http:
            stack.enter_context(_monitoring(supervisor, http))
        stack.enter_context(beside())
        try:
            run(supervisor.run())
        except CannotStart as problem:
            if not problem.is_misuse:
                log_failed_start(problem)
            raise


def _require(flag: str, module: str) -> None:
    if importlib.util.find_spec(module) is None:
        remedy = "in qd's source, run: pip install '.[worker]', or './client[worker]' for the client alone"
        raise Unavailable(f"{flag} needs {module}, which is not installed; {remedy}")


@contextmanager
def _output(as_json: bool, level: int) -> Iterator[Output]:
    output = Output(as_json, level)
    logging.basicConfig(handlers=[output], level=max(level, logging.INFO), force=True)
    try:
        yield output
    finally:
        output.finish()
        logging.basicConfig(force=True)


@contextmanager
def _monitoring(supervisor: Supervisor, where: Endpoint) -> Iterator[None]:
    from qd_client.worker._supervisor.monitor import monitoring

    with ExitStack() as stack:
        try:
            port = stack.enter_context(monitoring(supervisor, where.host, where.port))
        except OSError as error:
            raise Unavailable(f"cannot listen on {where}: {error.strerror}") from None
        _log.info("listening on http://%s", Endpoint(where.host, port))
        yield
