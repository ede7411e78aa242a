"""Handlers by job type and version, and the choice of one for a message."""

import asyncio
import inspect
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import Any, TypeVar

from qd_client import Client, Message
from qd_client._holding import body_bytes
from qd_client._requests import seconds
from qd_client.worker._jobs import TYPE_HEADER, VERSION_HEADER, GiveUp, Job, Retry, job_headers
from qd_client.worker._runner import Options, Runner, within
from qd_client.worker._threads import Threads

_Function = TypeVar("_Function", bound=Callable[[Job], object])
_Duration = float | timedelta | None


@dataclass(frozen=True)
class _Handler:
    function: Callable[[Job], Any]
    decode: Callable[[bytes], Any]
    time_limit: float | None


class Worker:
    """The handlers for the jobs of some queues, which take turns."""

    def __init__(self, *queues: str) -> None:
        if not queues or not all(isinstance(queue, str) and queue for queue in queues):
            raise ValueError('name the queues to serve, as in Worker("mail") or Worker("mail", "reports")')
        self.queues = queues
        self._handlers: dict[tuple[str, str], _Handler] = {}

    def job(
        self,
        type: str,
        *,
        version: int = 1,
        decode: Callable[[bytes], Any] = json.loads,
        time_limit: _Duration = None,
    ) -> Callable[[_Function], _Function]:
        """Register a function, plain or async, that takes a `Job`. `decode` makes `job.data` of the body."""
        key = (type, job_headers(type, version)[VERSION_HEADER])
        limit = _positive("time_limit", time_limit)

        def register(function: _Function) -> _Function:
            if key in self._handlers:
                raise ValueError(f"{type!r} version {version} has a handler already")
            if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
                raise TypeError(f"the handler of {type!r} is a generator, so calling it would run nothing")
            self._handlers[key] = _Handler(function, decode, limit)
            return function

        return register

    def run(
        self,
        client: Client | None = None,
        *,
        concurrency: int = 1,
        lease: _Duration = None,
        time_limit: _Duration = None,
        grace: _Duration = None,
        burst: bool = False,
    ) -> None:
        """Serve until SIGTERM or SIGINT or, with `burst`, until no job is ready."""
        with self._runner(client, concurrency, lease, time_limit, grace, burst) as runner:
            asyncio.run(runner.serve_until_signal())

    async def serve(
        self,
        client: Client | None = None,
        *,
        concurrency: int = 1,
        lease: _Duration = None,
        time_limit: _Duration = None,
        grace: _Duration = None,
        burst: bool = False,
    ) -> None:
        """As `run`, on the caller's event loop. Cancelling it does what SIGTERM does to `run`."""
        with self._runner(client, concurrency, lease, time_limit, grace, burst) as runner:
            await runner.serve()

    @contextmanager
    def _runner(
        self,
        client: Client | None,
        concurrency: int,
        lease: _Duration,
        time_limit: _Duration,
        grace: _Duration,
        burst: bool,
    ) -> Iterator[Runner]:
        if not self._handlers:
            raise ValueError("this worker has no handlers: register one with @worker.job(TYPE)")
        if concurrency < 1:
            raise ValueError(f"concurrency must be 1 or more, not {concurrency!r}")
        if not isinstance(client, Client | None):
            raise TypeError("a worker needs a Client, even for async handlers")
        options = Options(
            concurrency=concurrency,
            lease=_positive("lease", lease),
            grace=None if grace is None else seconds(grace),
            burst=burst,
        )
        limit, threads = _positive("time_limit", time_limit), Threads()
        with Client(name="qd-worker") if client is None else nullcontext(client) as connected:
            try:
                yield Runner(
                    connected, self.queues, partial(self._handle, connected, threads, limit), options
                )
            finally:
                threads.close()

    async def _handle(self, client: Client, threads: Threads, limit: float | None, message: Message) -> None:
        type, version = message.headers.get(TYPE_HEADER), message.headers.get(VERSION_HEADER, "1")
        if type is None:
            raise GiveUp(f"the message is not a job: it has no {TYPE_HEADER} header")
        handler = self._handlers.get((type, version))
        if handler is None:
            raise Retry(f"this worker has no handler for {type!r} version {version!r}")
        try:
            data = handler.decode(body_bytes(message))
        except Exception as error:
            raise GiveUp(f"cannot decode the body: {error.__class__.__name__}: {error}") from None
        job = Job(
            data=data,
            type=type,
            version=int(version),
            id=message.id,
            log_id=message.log_id,
            queue=message.queue,
            attempt=message.attempt,
            headers=message.headers,
            client=client,
        )
        await within(handler.time_limit or limit, _call(handler.function, job, threads))


async def _call(function: Callable[[Job], Any], job: Job, threads: Threads) -> None:
    if inspect.iscoroutinefunction(function):
        result = function(job)
    else:
        result = await threads.run(partial(function, job), interruptible=True)
    if inspect.isawaitable(result):  # Also true of an async function behind a plain decorator.
        await result


def _positive(name: str, duration: _Duration) -> float | None:
    if duration is None:
        return None
    if not seconds(duration) > 0:
        raise ValueError(f"{name} must be more than 0, not {duration!r}")
    return seconds(duration)
