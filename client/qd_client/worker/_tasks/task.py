"""What `@worker.task` makes of a function: the same function, with ways to enqueue it."""

import functools
import inspect
from collections.abc import Callable, Coroutine, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, Generic, ParamSpec, Protocol, Self, TypeVar, Unpack, cast, overload

from qd_client import AsyncAtomic, AsyncClient, Atomic, Client
from qd_client import _requests as requests
from qd_client._flows.adding import Adding
from qd_client._messages import BaseAtomic
from qd_client._requests import NO_JSON, After, Args, Needs, PutOptions
from qd_client.worker._jobs import TYPE_HEADER
from qd_client.worker._schedules.declaration import Content, NamedSchedule
from qd_client.worker._tasks.clients import default_client
from qd_client.worker._tasks.handle import Handle, HandleInFlow, HandleInGroup
from qd_client.worker._tasks.sending import AnyClient, request, request_async
from qd_client.worker._tasks.signature import Signature

P = ParamSpec("P")
R = TypeVar("R")

_KEEP_RESULTS = timedelta(days=1)
_ROUTING = ("queue", "client")


class TaskOptions(PutOptions, total=False):
    queue: str
    client: Client | AsyncClient | Atomic | AsyncAtomic | None


class TaskDefinition(TaskOptions, NamedSchedule, total=False):
    args: Mapping[str, Any] | None


def _merged(*layers: Mapping[str, Any]) -> Args:
    """Later ones win. Headers add up, and a time replaces a time of either kind."""
    merged: Args = {}
    for layer in layers:
        if "delay" in layer or "at" in layer:
            merged = {name: value for name, value in merged.items() if name not in ("delay", "at")}
        headers = {**merged.get("headers", {}), **(layer.get("headers") or {})}
        merged |= {**layer, "headers": headers}
    return merged


def _put_options(options: Mapping[str, Any]) -> PutOptions:
    return cast(PutOptions, {name: value for name, value in options.items() if name not in _ROUTING})


def _checked(options: TaskOptions) -> TaskOptions:
    if (after := options.get("after")) is not None:
        options["after"] = requests.resolved(after)  # An iterator would serve only once.
    requests.put("", "", NO_JSON, _put_options(options))  # A misspelt one fails where it was written.
    if not isinstance(client := options.get("client"), Client | AsyncClient | BaseAtomic | None):
        raise TypeError(f"client= is a Client, an AsyncClient or an atomic group, not {client!r}")
    return options


@dataclass(frozen=True)
class Prepared(Generic[R]):
    """One call of a task, validated and encoded, for its `enqueue_many` or a flow's `add`."""

    _signature: Signature = field(repr=False)
    _body: str
    _options: Mapping[str, Any]
    _task: "_BaseTask[..., R]" = field(repr=False, compare=False)

    def _join(
        self,
        flow: Adding,
        args: tuple[Any, ...],
        kwargs: Mapping[str, Any],
        after: After | None,
        needs: Needs | None,
    ) -> Handle[R]:
        if args or kwargs:
            raise TypeError("a prepared call has its arguments; give options to the task's `options`")
        return self._task._add_to(flow, self._body, after, needs)


class _Put(Generic[R]):
    """One request, and the handles of its jobs."""

    def __init__(self, signature: Signature, options: Args, args: Args | None) -> None:
        self._signature, self._queue, self._args = signature, options["queue"], args
        self._client: AnyClient | BaseAtomic = options.get("client") or default_client()

    def send(self) -> list[Handle[R]]:
        if self._args is None or isinstance(self._client, BaseAtomic):
            return self._collect()
        return self._handles(self._client, request(self._client, "put", self._args))

    async def send_async(self) -> list[Handle[R]]:
        if self._args is None or isinstance(self._client, BaseAtomic):
            return self._collect()
        return self._handles(self._client, await request_async(self._client, "put", self._args))

    def _handles(self, client: AnyClient, reply: Args) -> list[Handle[R]]:
        return [_typed(Handle(self._queue, id, client=client), self._signature) for id in reply["ids"]]

    def _collect(self) -> list[Handle[R]]:
        if self._args is None:
            return []
        group = cast(BaseAtomic, self._client)
        group._add("put", self._args)
        count = len(self._args.get("bodies") or self._args.get("messages") or [None])
        return [_typed(HandleInGroup(self._queue, group, at), self._signature) for at in range(count)]


def _typed(handle: Handle[Any], signature: Signature) -> Handle[Any]:
    handle._signature = signature
    return handle


class _BaseTask(Generic[P, R]):
    """In the methods that take the function's arguments, `self` is positional: theirs may have any names."""

    def __init__(self, signature: Signature, headers: Mapping[str, str], defaults: TaskOptions) -> None:
        functools.update_wrapper(cast(Any, self), signature.function, updated=())
        self._signature, self._headers, self._defaults = signature, headers, defaults
        self._overrides: Args = {}
        self._as_member: Args | None = None
        """Its options on the wire, worked out once for the many members of a flow."""

    def options(self, **options: Unpack[TaskOptions]) -> Self:
        """A copy that enqueues with these options too: those of `put`, `queue` and `client`."""
        other = object.__new__(type(self))
        vars(other).update(
            vars(self), _overrides=_merged(self._overrides, _checked(options)), _as_member=None
        )
        return other

    def enqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> Handle[R]:
        """Store a job. If its `key` is held, the handle is the holder's."""
        return self._put_one(args, kwargs).send()[0]

    async def enqueue_async(self, /, *args: P.args, **kwargs: P.kwargs) -> Handle[R]:
        return (await self._put_one(args, kwargs).send_async())[0]

    def prepare(self, /, *args: P.args, **kwargs: P.kwargs) -> Prepared[R]:
        """One job for `enqueue_many` or a flow, with the options that this task was given by `options`."""
        return Prepared(
            self._signature, self._signature.encode_arguments(args, kwargs), self._overrides, self
        )

    def enqueue_many(self, jobs: Iterable[Prepared[R]]) -> list[Handle[R]]:
        """Store all of the jobs, in order and with one request, or none."""
        return self._put_many(list(jobs)).send()

    async def enqueue_many_async(self, jobs: Iterable[Prepared[R]]) -> list[Handle[R]]:
        return await self._put_many(list(jobs)).send_async()

    def handle(self, queue: str, id: int) -> Handle[R]:
        """The handle of a job of this task, as in another process."""
        client = self._all_options().get("client")
        client = client._client if isinstance(client, BaseAtomic) else client
        return _typed(Handle(queue, id, client=client), self._signature)

    def _all_options(self, own: Mapping[str, Any] | None = None) -> Args:
        keep = {"keep": _KEEP_RESULTS} if self._signature.resolve().has_result else {}
        return _merged(keep, self._defaults, self._overrides, own or {}, {"headers": self._headers})

    def _join(
        self,
        flow: Adding,
        args: tuple[Any, ...],
        kwargs: Mapping[str, Any],
        after: After | None,
        needs: Needs | None,
    ) -> Handle[R]:
        for name, value in ("after", after), ("needs", needs):
            if value is not None and self._signature.has_parameter(name):
                raise TypeError(
                    f"{name}= could be for the flow or for task {self._signature.type!r}; "
                    "write flow.add(task.prepare(...), ...)"
                )
        return self._add_to(flow, self._signature.encode_arguments(args, kwargs), after, needs)

    def _add_to(self, flow: Adding, body: str, after: After | None, needs: Needs | None) -> Handle[R]:
        if self._as_member is None:
            options = self._all_options()
            self._as_member = requests.member(options["queue"], _put_options(options))
        run, index = flow._collect(self._as_member, [body], after, needs)
        return HandleInFlow(run, index, flow._client, self._signature)

    def _put_one(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> _Put[R]:
        body, options = self._signature.encode_arguments(args, kwargs), self._all_options()
        put = requests.put(options["queue"], body, NO_JSON, _put_options(options))
        return _Put(self._signature, options, put)

    def _put_many(self, jobs: list[Prepared[R]]) -> _Put[R]:
        if not all(isinstance(job, Prepared) and job._signature is self._signature for job in jobs):
            raise TypeError(f"enqueue_many takes jobs from the `prepare` of task {self._signature.type!r}")
        shared = self._all_options(jobs[0]._options if jobs else None)
        if shared.get("key") is None and all(job._options == jobs[0]._options for job in jobs):
            bodies = [job._body for job in jobs]  # The daemon stores these far more cheaply.
            put = requests.put_many(shared["queue"], bodies, None, None, _put_options(shared))
            return _Put(self._signature, shared, put)
        messages: list[Any] = []
        for job in jobs:
            options = self._all_options(job._options)
            if any(options.get(name) != shared.get(name) for name in _ROUTING):
                raise ValueError("the jobs of one enqueue_many share a queue and a client; else use atomic")
            messages.append({"body": job._body, **_put_options(options)})
        return _Put(self._signature, shared, requests.put_many(shared["queue"], None, None, messages, {}))

    def __reduce__(self) -> str:
        """By name, as a function is, so that a process pool can call it."""
        return str(self._signature.function.__qualname__)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._signature.type!r}>"


class Task(_BaseTask[P, R]):
    """A plain function that can also be enqueued."""

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return cast(R, self._signature.function(*args, **kwargs))


class AsyncTask(_BaseTask[P, R]):
    """An async function that can also be enqueued."""

    async def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return cast(R, await self._signature.function(*args, **kwargs))


class Decorator(Protocol):
    @overload
    def __call__(self, function: Callable[P, Coroutine[Any, Any, R]], /) -> AsyncTask[P, R]: ...  # type: ignore[overload-overlap]
    @overload
    def __call__(self, function: Callable[P, R], /) -> Task[P, R]: ...


def scheduled_content(task: _BaseTask[..., Any], arguments: Mapping[str, Any] | None) -> Content:
    signature = task._signature
    args, kwargs = signature.call_by_name({} if arguments is None else arguments)

    def content() -> tuple[str, Args]:
        return signature.encode_arguments(args, kwargs), task._all_options()

    if signature.is_resolved:
        content()  # A wrong argument fails where it was written.
    return content


def define(
    function: Callable[..., Any], headers: Mapping[str, str], defaults: TaskOptions, local_names: Args
) -> _BaseTask[..., Any]:
    if isinstance(function, _BaseTask):  # One function under two names or versions.
        function = function._signature.function
    kind = AsyncTask if inspect.iscoroutinefunction(function) else Task
    return kind(Signature(headers[TYPE_HEADER], function, local_names), headers, _checked(defaults))
