"""What a host serves: the handlers of some `Worker`s, each within its middleware, and their hooks."""

import inspect
import json
import sys
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, ExitStack
from dataclasses import dataclass, field
from functools import partial
from itertools import product
from typing import Any, NamedTuple

from qd_client import Client
from qd_client._flows.parts import Step
from qd_client._info import moment
from qd_client._requests import Args
from qd_client.worker._endings import Ending
from qd_client.worker._flows import JobFlow
from qd_client.worker._host.failures import ending_of
from qd_client.worker._host.progress import Progress, Relay
from qd_client.worker._jobs import TYPE_HEADER, Failed, GiveUp, Job, Notice, running_job, type_and_version
from qd_client.worker._link import Manifest
from qd_client.worker._results import Result, as_json, encoded, lost
from qd_client.worker._schedules.declaration import Declaration
from qd_client.worker._schedules.ownership import OWNER_HEADER, Owner

Hook = Callable[[], object]
_NOT_RETURNED = object()


class Registration(NamedTuple):
    function: Callable[[Job], Any]
    decode: Callable[[bytes], Any]
    time_limit: float | None
    encode: Callable[[Any], Result] = as_json


class Middleware(NamedTuple):
    around: Callable[[Job], Any]
    """Returns a context manager."""
    is_async: bool


@dataclass
class Registry:
    """All that the decorators of one `Worker` have collected."""

    name: str | None
    module: str
    queues: Sequence[str]
    neighbours: Callable[[], Iterable["Registry"]]
    handlers: dict[tuple[str, str], Registration] = field(default_factory=dict)
    schedules: dict[str, Declaration] = field(default_factory=dict)
    middleware: list[Middleware] = field(default_factory=list)
    startup: list[Hook] = field(default_factory=list)
    shutdown: list[Hook] = field(default_factory=list)
    find: Callable[[Job], Callable[[Job], Any]] | None = None
    """Loads the handler of a type that has none yet, on its first job's thread, or raises."""
    is_served: bool = False
    """Whether it is between its start-up hooks and its shutdown hooks."""

    @property
    def has_handlers(self) -> bool:
        return bool(self.handlers or self.find)

    def as_owner(self) -> Owner:
        types = [type for type, _ in list(self.handlers)]
        beside = [(it.queue, it.name) for other in self.neighbours() for it in other.schedules.values()]
        owner = Owner(self.name, self.module, list(self.queues), types, [], beside)
        for declaration in self.schedules.values():
            owner.requests.append(request := declaration.request())
            request["headers"][OWNER_HEADER] = owner.header
        return owner


class Run(Notice, ABC):
    """One message on its way through a handler, which may move between a thread and the event loop."""

    queue: str
    log_id: str | None
    log_number: int
    daemon: str | None
    message: Args
    handler: "Handler"
    relay: Relay
    returned: Any = _NOT_RETURNED
    progress: Progress | None = None
    flow: JobFlow | None = None
    is_undecodable = False

    @property
    def body(self) -> bytes:
        body: bytes | str = self.message["body"]
        return body.encode() if isinstance(body, str) else body

    def result(self) -> Result:
        """For a kept job that has succeeded."""
        if self.returned is _NOT_RETURNED:
            return lost("the handler raised, and a middleware swallowed the exception")
        return encoded(self.handler.encode, self.returned)

    def failure(self, error: BaseException) -> Ending:
        ending = ending_of(error, "tenant" in self.message)
        is_dead = self.is_last_attempt and ending.outcome == "failed" and not ending.by_signal
        return ending._replace(outcome="dead") if is_dead else ending

    def members(self) -> list[Step]:
        """The puts of what it has added to its flow. It can then add no more."""
        if members := self.flow._steps_after_ack() if self.flow else []:
            self.handler.prepare_members(members)
        return members

    def report(self, text: str) -> None:
        if self.progress is None:
            self.progress = Progress(self.relay, self.send_progress)
        self.progress.set(text)

    @abstractmethod
    def send_progress(self, text: str) -> None: ...

    @abstractmethod
    async def on_thread(self, function: Callable[[], None]) -> None: ...

    @abstractmethod
    def on_loop(self, work: Awaitable[object]) -> None: ...


class Handler:
    """It starts with `call_async` if it `starts_on_loop`, and otherwise with `call`, on a thread."""

    starts_on_loop = False
    needs_thread = True
    encode: Callable[[Any], Result] = staticmethod(as_json)

    def call(self, run: Run) -> None:
        raise NotImplementedError

    async def call_async(self, run: Run) -> None:
        raise NotImplementedError

    def prepare_members(self, members: list[Step]) -> None:
        """The last word on the puts that go with its ack. Who sends them may run none of this code."""


class Program(ABC):
    manifest: Manifest
    needs_threads = False

    def startup(self) -> Iterable[Hook]:
        return ()

    def shutdown(self) -> Iterable[Hook]:
        return ()

    @abstractmethod
    def handler_for(self, queue: str, message: Args) -> Handler: ...


class UnknownJobType(Failed, LookupError):
    """To a test that drains, it is a `LookupError`."""


class _NoHandler(Handler):
    starts_on_loop = True
    needs_thread = False

    async def call_async(self, run: Run) -> None:
        type, version = type_and_version(run.message)
        if type is None:
            raise GiveUp(f"the message is not a job: it has no {TYPE_HEADER} header")
        raise UnknownJobType(f"this worker has no handler for {type!r} version {version!r}")


class _Function(Handler):
    """Middleware runs on the handler's thread if all within it is plain, and otherwise on the event loop."""

    def __init__(
        self, key: tuple[str, str], found: Registration, registry: Registry, clients: Sequence[Client]
    ) -> None:
        self._type, self._version, self._clients = key[0], int(key[1]), clients
        self._function, self._decode, self.time_limit, self.encode = found
        self.needs_thread = not inspect.iscoroutinefunction(self._function)
        layers = registry.middleware
        split = len(layers)
        while self.needs_thread and split and not layers[split - 1].is_async:
            split -= 1
        self._on_loop, self._on_thread = layers[:split], layers[split:]
        self.starts_on_loop = bool(self._on_loop) or not self.needs_thread

    def call(self, run: Run) -> None:
        self._call_plain(run, self._job(run))

    def _call_plain(self, run: Run, job: Job) -> None:
        if not self._on_thread:
            self._call_function(run, job)
            return
        with ExitStack() as stack:
            for layer in self._on_thread:
                stack.enter_context(layer.around(job))
            if run.flow:
                stack.push(run.flow._drop_if_raised)
            self._call_function(run, job)

    def _call_function(self, run: Run, job: Job) -> None:
        result = self._function(job)
        if result is not None and inspect.isawaitable(result):  # An async function behind a plain decorator.
            run.on_loop(_note_return(run, result))
        else:
            run.returned = result

    async def call_async(self, run: Run) -> None:
        job = self._job(run)
        if not self._on_loop:
            run.returned = await self._function(job)
            return
        async with AsyncExitStack() as stack:
            for layer in self._on_loop:
                if isinstance(manager := layer.around(job), AbstractAsyncContextManager):
                    await stack.enter_async_context(manager)
                else:
                    stack.enter_context(manager)
            if run.flow:
                stack.push(run.flow._drop_if_raised)
            if self.needs_thread:
                await run.on_thread(partial(self._call_plain, run, job))
            else:
                run.returned = await self._function(job)

    def _job(self, run: Run) -> Job:
        try:
            data = self._decode(run.body)
        except Exception as error:
            run.is_undecodable = True
            raise GiveUp(f"cannot decode the body: {error.__class__.__name__}: {error}") from error
        message, client = run.message, self._clients[run.log_number]
        if "flow" in message:
            run.flow = JobFlow(client, message["flow"])
        job = Job(
            data=data,
            type=self._type,
            version=self._version,
            id=message["id"],
            log_id=run.log_id,
            queue=run.queue,
            tenant=message.get("tenant"),
            schedule=message.get("schedule"),
            topic=message.get("topic"),
            due_at=moment(message["due_at_ms"]) if "due_at_ms" in message else None,
            flow=run.flow,
            attempt=message["attempt"],
            headers=message["headers"],
            client=client,
            _notice=run,
        )
        running_job.set(job)  # Each job has a context of its own.
        return job


def _find_and_call(registry: Registry, find: Callable[[Job], Callable[[Job], Any]], job: Job) -> object:
    function = find(job)
    registry.handlers[job.type, str(job.version)] = Registration(function, json.loads, None)
    return function(job)


async def _note_return(run: Run, work: Awaitable[object]) -> None:
    run.returned = await work


class App(Program):
    """A registry can grow after this is made: in a start-up hook, or while the worker serves."""

    def __init__(self, served: Sequence[tuple[Sequence[str], Registry]], clients: Sequence[Client]) -> None:
        """`served` has the queues and the registry of each `Worker`."""
        self._served, self._clients = served, clients
        self._handlers: dict[tuple[str, str, str], Handler] = {}
        self._missing = _NoHandler()
        names = dict.fromkeys(name for queues, _ in served for name in queues)
        self.manifest = Manifest(list(names), [], [])
        self._add_all()

    def startup(self) -> Iterator[Hook]:
        """A hook that several workers share runs once."""
        called: set[Hook] = set()
        while pending := [hook for _, it in self._served for hook in it.startup if hook not in called]:
            called.add(pending[0])
            yield pending[0]
        self._add_all()
        self._collect_schedules()
        self._mark_served(True)

    def _collect_schedules(self) -> None:
        owners = [registry.as_owner() for _, registry in self._served]
        names = Counter((it["queue"], it["name"]) for owner in owners for it in owner.requests)
        for (queue, name), count in names.items():
            if count > 1:
                raise ValueError(f"two workers declare the schedule {name!r} on queue {queue!r}")
        self.manifest.owners[:] = owners

    def _mark_served(self, is_served: bool) -> None:
        for _, registry in self._served:
            registry.is_served = is_served

    def shutdown(self) -> Iterable[Hook]:
        self._mark_served(False)
        return reversed(dict.fromkeys(hook for _, it in self._served for hook in it.shutdown))

    def _add_all(self) -> None:
        self._handlers.clear()
        self.manifest.handlers.clear()
        for queues, registry in self._served:
            self.needs_threads |= registry.find is not None
            for (type, version), queue in product(registry.handlers, dict.fromkeys(queues)):
                if (queue, type, version) in self._handlers:
                    raise ValueError(f"two workers handle {type!r} version {version} on queue {queue!r}")
                self._add(queue, type, version, registry)

    def _add(self, queue: str, type: str, version: str, registry: Registry) -> Handler:
        handler = _Function((type, version), registry.handlers[type, version], registry, self._clients)
        self._handlers[queue, type, version] = handler
        self.manifest.handlers.append((queue, type, version, handler.time_limit))
        self.needs_threads |= handler.needs_thread
        return handler

    def handler_for(self, queue: str, message: Args) -> Handler:
        type, version = type_and_version(message)
        if type is None:
            return self._missing
        if handler := self._handlers.get((queue, type, version)):
            return handler
        for queues, registry in self._served:
            if queue in queues and (type, version) in registry.handlers:
                return self._add(queue, type, version, registry)
        for queues, registry in self._served:
            if queue in queues and registry.find and version == "1":
                on_demand = Registration(partial(_find_and_call, registry, registry.find), json.loads, None)
                return _Function((type, version), on_demand, registry, self._clients)
        return self._missing


def green_library() -> str | None:
    """The library that has turned this process's threads into coroutines, if any has."""
    for library, module, test, patched in (
        ("gevent", "gevent.monkey", "is_module_patched", ("threading", "queue", "selectors")),
        ("eventlet", "eventlet.patcher", "is_monkey_patched", ("thread", "select")),
    ):
        if module in sys.modules and any(map(getattr(sys.modules[module], test), patched)):
            return library
    return None
