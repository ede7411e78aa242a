"""What users write against: handlers by job type and version, hooks, and the ways to run them here."""

import asyncio
import inspect
import json
import sys
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, nullcontext
from datetime import timedelta
from typing import Any, TypeVar, Unpack, cast

from qd_client import Client
from qd_client._requests import seconds
from qd_client.worker._dispatch.slots import Options
from qd_client.worker._host.app import App, Middleware, Registration, Registry
from qd_client.worker._host.hooks import hooks_around, hooks_on_this_loop
from qd_client.worker._inline import drain, drain_on_this_loop
from qd_client.worker._jobs import VERSION_HEADER, Job, job_headers
from qd_client.worker._local import serve_here
from qd_client.worker._tasks.task import Decorator, TaskOptions, define

_Function = TypeVar("_Function", bound=Callable[[Job], object])
_Hook = TypeVar("_Hook", bound=Callable[[], object])
_Around = TypeVar("_Around", bound=Callable[[Job], Iterator[object] | AsyncIterator[object]])
_Duration = float | timedelta | None


class Worker:
    """The handlers for the jobs of some queues, which take turns."""

    def __init__(self, *queues: str) -> None:
        if not queues or not all(isinstance(queue, str) and queue for queue in queues):
            raise ValueError('name the queues to serve, as in Worker("mail") or Worker("mail", "reports")')
        self.queues = queues
        self._registry = Registry()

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
            self._check_new(key, function)
            self._registry.handlers[key] = Registration(function, decode, limit)
            return function

        return register

    def task(
        self, type: str, *, version: int = 1, time_limit: _Duration = None, **defaults: Unpack[TaskOptions]
    ) -> Decorator:
        """Register a function, plain or async, whose arguments and result travel as validated JSON.

        `defaults` apply to each `enqueue`: the options of `put`, `client`, and one of this worker's queues.
        """
        headers = job_headers(type, version)
        key, limit = (type, headers[VERSION_HEADER]), _positive("time_limit", time_limit)
        if defaults.setdefault("queue", self.queues[0]) not in self.queues:
            raise ValueError(f"this worker does not serve {defaults['queue']!r}; name it in Worker(...)")

        def register(function: Callable[..., Any]) -> Any:
            self._check_new(key, function)
            caller = sys._getframe(1)
            local_names = {} if caller.f_locals is caller.f_globals else dict(caller.f_locals)
            task = define(function, headers, defaults, local_names)
            signature = task._signature
            self._registry.handlers[key] = Registration(
                signature.handler(), signature.decode_arguments, limit, signature.encode_result
            )
            if not signature.is_resolved:
                self.on_startup(signature.resolve)  # Better no start than a dead letter for each job.
            return task

        return register

    def _check_new(self, key: tuple[str, str], function: object) -> None:
        type, version = key
        if key in self._registry.handlers:
            raise ValueError(f"{type!r} version {version} has a handler already")
        if _is_generator(function):
            raise TypeError(f"the handler of {type!r} is a generator, so calling it would run nothing")

    def on_startup(self, hook: _Hook) -> _Hook:
        """Register a function, plain or async, that each process calls before its first job."""
        self._registry.startup.append(_checked(hook))
        return hook

    def on_shutdown(self, hook: _Hook) -> _Hook:
        """Register a function, plain or async, that each process calls after its last job."""
        self._registry.shutdown.append(_checked(hook))
        return hook

    def middleware(self, around: _Around) -> _Around:
        """Register a generator, plain or async, that takes a `Job` and yields where the handler runs."""
        if not _is_generator(around):
            raise TypeError(
                "a middleware is a generator: it takes the job, and has one `yield` for the handler"
            )
        is_async = inspect.isasyncgenfunction(around)
        wrap = asynccontextmanager if is_async else contextmanager
        self._registry.middleware.append(Middleware(wrap(cast(Any, around)), is_async))
        return around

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
        """Serve until SIGTERM or SIGINT or, with `burst`, until all ready jobs that may run have run."""
        options = _options(concurrency, lease, time_limit, grace, burst)
        with (
            self._app(client) as (app, client),
            asyncio.Runner() as runner,
            hooks_around(app, runner) as context,
        ):
            runner.run(serve_here(app, context, client, options, signals=True))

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
        options = _options(concurrency, lease, time_limit, grace, burst)
        with self._app(client) as (app, client):
            async with hooks_on_this_loop(app) as context:
                await serve_here(app, context, client, options, signals=False)

    def drain(self, client: Client | None = None) -> int:
        """For tests: run the ready jobs in this thread, and return how many. A failure is raised."""
        with self._app(client) as (app, client):
            return drain(app, client)

    async def drain_async(self, client: Client | None = None) -> int:
        """As `drain`, with async handlers on the caller's event loop."""
        with self._app(client) as (app, client):
            return await drain_on_this_loop(app, client)

    @contextmanager
    def _app(self, client: Client | None) -> Iterator[tuple[App, Client]]:
        if not self._registry.handlers:
            raise ValueError(
                "this worker has no handlers: register one with @worker.job(TYPE) or .task(TYPE)"
            )
        if not isinstance(client, Client | None):
            raise TypeError("a worker needs a Client, even for async handlers")
        with Client(name="qd-worker") if client is None else nullcontext(client) as connected:
            yield App([(self.queues, self._registry)], connected), connected


def _options(
    concurrency: int, lease: _Duration, time_limit: _Duration, grace: _Duration, burst: bool
) -> Options:
    if concurrency < 1:
        raise ValueError(f"concurrency must be 1 or more, not {concurrency!r}")
    return Options(
        concurrency=concurrency,
        lease=_positive("lease", lease),
        time_limit=_positive("time_limit", time_limit),
        grace=None if grace is None else seconds(grace),
        burst=burst,
    )


def _is_generator(function: object) -> bool:
    return inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)


def _checked(hook: _Hook) -> _Hook:
    if not callable(hook) or _is_generator(hook):
        raise TypeError("a hook is a function, plain or async, without arguments and without `yield`")
    return hook


def _positive(name: str, duration: _Duration) -> float | None:
    if duration is None:
        return None
    if not seconds(duration) > 0:
        raise ValueError(f"{name} must be more than 0, not {duration!r}")
    return seconds(duration)
