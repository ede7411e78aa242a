"""What users write against: handlers by job type and version, hooks, and the ways to run them here."""

import asyncio
import inspect
import json
import sys
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager, contextmanager
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any, TypeVar, Unpack, cast

from qd_client import Client, Shards
from qd_client._requests import _unix_ms, content, refuse_unknown, seconds
from qd_client.worker._dispatch.slots import Options
from qd_client.worker._endings import enabled_logger
from qd_client.worker._host.app import App, Middleware, Registration, Registry
from qd_client.worker._host.hooks import hooks_around, hooks_on_this_loop
from qd_client.worker._inline import drain, drain_on_this_loop
from qd_client.worker._jobs import VERSION_HEADER, Job, job_headers
from qd_client.worker._local import serve_here
from qd_client.worker._schedules.declaration import (
    PREFIX,
    TIMING,
    Declaration,
    JobSchedule,
    declare,
    is_scheduled,
)
from qd_client.worker._schedules.ownership import module_name
from qd_client.worker._tasks.clients import default_client
from qd_client.worker._tasks.task import Decorator, TaskDefinition, TaskOptions, define, scheduled_content

_Function = TypeVar("_Function", bound=Callable[[Job], object])
_Hook = TypeVar("_Hook", bound=Callable[[], object])
_Around = TypeVar("_Around", bound=Callable[[Job], Iterator[object] | AsyncIterator[object]])
_Duration = float | timedelta | None
_Logs = Client | Shards | Sequence[Client] | None


class Worker:
    """The handlers for the jobs of some queues, which take turns.

    `name` tells its schedules from those of every other `Worker`, however its code and its queues change.
    """

    def __init__(self, *queues: str, name: str | None = None) -> None:
        if not queues or not all(isinstance(queue, str) and queue for queue in queues):
            raise ValueError('name the queues to serve, as in Worker("mail") or Worker("mail", "reports")')
        if name is not None and not (isinstance(name, str) and name):
            raise ValueError(f'a worker\'s name is a str such as "shop-mail", not {name!r}')
        self.queues = queues
        module = sys._getframe(1).f_globals
        self._registry: Registry = Registry(
            name, module_name(module), queues, partial(_registries_in, module)
        )

    def job(
        self,
        type: str,
        *,
        version: int = 1,
        decode: Callable[[bytes], Any] = json.loads,
        time_limit: _Duration = None,
        **schedule: Unpack[JobSchedule],
    ) -> Callable[[_Function], _Function]:
        """Register a function, plain or async, that takes a `Job`. `decode` makes `job.data` of the body.

        With `cron` or `every`, the daemon puts a job with `data` at each of those times.
        """
        headers = job_headers(type, version)
        key, limit = (type, headers[VERSION_HEADER]), _positive("time_limit", time_limit)
        refuse_unknown(schedule, JobSchedule, "handler's schedule")
        queue = self._own_queue(schedule)

        def scheduled_job() -> tuple[str, Mapping[str, Any]]:
            body = cast(str, content("body", None, schedule.get("data")))
            try:
                decode(body.encode())  # Better no start than a dead letter at each time.
            except Exception as error:
                raise ValueError(f"{type!r} cannot decode the data= of its schedule: {error!r}") from error
            return body, {**schedule, "headers": {**(schedule.get("headers") or {}), **headers}}

        def register(function: _Function) -> _Function:
            self._check_new(key, function)
            if is_scheduled(schedule):
                self._add_schedule(declare(type, queue, schedule, scheduled_job))
            self._registry.handlers[key] = Registration(function, decode, limit)
            return function

        return register

    def task(
        self, type: str, *, version: int = 1, time_limit: _Duration = None, **options: Unpack[TaskDefinition]
    ) -> Decorator:
        """Register a function, plain or async, whose arguments and result travel as validated JSON.

        The options of `put`, `client`, and one of this worker's queues apply to each `enqueue`.
        With `cron` or `every`, the daemon puts a job with `args` at each of those times.
        """
        headers = job_headers(type, version)
        key, limit = (type, headers[VERSION_HEADER]), _positive("time_limit", time_limit)
        options["queue"] = self._own_queue(options)
        schedule = {name: it for name, it in options.items() if name in TIMING or name == "args"}
        defaults = cast(TaskOptions, {name: it for name, it in options.items() if name not in schedule})

        def register(function: Callable[..., Any]) -> Any:
            self._check_new(key, function)
            caller = sys._getframe(1)
            local_names = {} if caller.f_locals is caller.f_globals else dict(caller.f_locals)
            task = define(function, headers, defaults, local_names)
            if is_scheduled(schedule):
                job = scheduled_content(task, options.get("args"))
                self._add_schedule(declare(type, options["queue"], options, job))
            signature = task._signature
            self._registry.handlers[key] = Registration(
                signature.handler(), signature.decode_arguments, limit, signature.encode_result
            )
            if not signature.is_resolved:
                self.on_startup(signature.resolve)  # Better no start than a dead letter for each job.
            return task

        return register

    def _own_queue(self, options: Mapping[str, Any]) -> str:
        queue: str = options.get("queue", self.queues[0])
        if queue not in self.queues:
            raise ValueError(f"this worker does not serve {queue!r}; name it in Worker(...)")
        return queue

    def _add_schedule(self, declaration: Declaration) -> None:
        if (name := declaration.name) in self._registry.schedules:
            raise ValueError(
                f"the schedule {name!r} is declared already; "
                "keep it on one version, or give the other a name with schedule="
            )
        if self._registry.is_served:
            enabled_logger().warning(
                "schedule %r is not registered: declare it at import or in a start-up hook", name
            )
        self._registry.schedules[name] = declaration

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
        client: _Logs = None,
        *,
        concurrency: int = 1,
        lease: _Duration = None,
        time_limit: _Duration = None,
        grace: _Duration = None,
        burst: bool = False,
    ) -> None:
        """Serve until SIGTERM or SIGINT or, with `burst`, until all ready jobs that may run have run.

        With `Shards` or a list of clients, their logs share the slots.
        """
        options = _options(concurrency, lease, time_limit, grace, burst)
        with (
            self._app(client) as (app, clients),
            asyncio.Runner() as runner,
            hooks_around(app, runner) as context,
        ):
            runner.run(serve_here(app, context, clients, options, signals=True))

    async def serve(
        self,
        client: _Logs = None,
        *,
        concurrency: int = 1,
        lease: _Duration = None,
        time_limit: _Duration = None,
        grace: _Duration = None,
        burst: bool = False,
    ) -> None:
        """As `run`, on the caller's event loop. Cancelling it does what SIGTERM does to `run`."""
        options = _options(concurrency, lease, time_limit, grace, burst)
        with self._app(client) as (app, clients):
            async with hooks_on_this_loop(app) as context:
                await serve_here(app, context, clients, options, signals=False)

    def drain(self, client: _Logs = None) -> int:
        """For tests: run the ready jobs in this thread, and return how many. A failure is raised."""
        with self._app(client) as (app, clients):
            return drain(app, clients)

    async def drain_async(self, client: _Logs = None) -> int:
        """As `drain`, with async handlers on the caller's event loop."""
        with self._app(client) as (app, clients):
            return await drain_on_this_loop(app, clients)

    def enqueue_scheduled(self, name: str, client: _Logs = None, *, due_at: datetime | None = None) -> int:
        """For tests: put the job that a declared schedule would put at `due_at`, or now. Returns its id."""
        schedules = self._registry.schedules
        if not (declaration := schedules.get(PREFIX + name) or schedules.get(name)):
            raise LookupError(
                f"no schedule {name!r} is declared; there are: {', '.join(schedules) or 'none'}"
            )
        origin = {"schedule": declaration.name, "due_at_ms": _unix_ms("due_at", due_at or datetime.now(UTC))}
        first = default_client() if client is None else _each_of(client)[0]
        result = first.call("put", **declaration.message(), origin=origin)
        return int(result["ids"][0])

    @contextmanager
    def _app(self, client: _Logs) -> Iterator[tuple[App, list[Client]]]:
        if not self._registry.has_handlers:
            raise ValueError(
                "this worker has no handlers: register one with @worker.job(TYPE) or .task(TYPE)"
            )
        with ExitStack() as stack:
            clients = _each_of(stack.enter_context(Client(name="qd-worker")) if client is None else client)
            yield App([(self.queues, self._registry)], clients), clients


def _each_of(logs: Client | Shards | Sequence[Client]) -> list[Client]:
    if isinstance(logs, Shards):
        return list(logs.clients.values())
    clients = logs if isinstance(logs, Sequence) and not isinstance(logs, str) else [logs]
    if not all(isinstance(it, Client) for it in clients):
        raise TypeError(
            "a worker needs a Client, even for async handlers; for several logs, Shards or a list of them"
        )
    if not clients:
        raise ValueError("the list of clients is empty")
    return list(dict.fromkeys(clients))


def _registries_in(module: Mapping[str, Any]) -> list[Registry]:
    # `isinstance` would wake lazy proxies, such as Django's settings.
    return [it._registry for it in list(module.values()) if issubclass(type(it), Worker)]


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
