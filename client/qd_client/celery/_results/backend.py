"""Celery's entry point: its settings, and results as cells."""

import json
import operator
from collections.abc import Iterable
from contextlib import nullcontext
from contextvars import ContextVar
from functools import partial
from typing import Any, NamedTuple

from celery import current_app, states
from celery.app.task import Context
from celery.backends.base import BaseKeyValueStoreBackend
from celery.canvas import maybe_signature
from celery.exceptions import (
    ChordError,
    ImproperlyConfigured,
    SoftTimeLimitExceeded,
    TaskRevokedError,
    TimeLimitExceeded,
    WorkerLostError,
)
from celery.result import GroupResult
from celery.utils.functional import _regen, maybe_list
from kombu.utils.encoding import bytes_to_str, ensure_bytes

from qd_client._patience import OUTAGES
from qd_client._requests import milliseconds
from qd_client.celery._address import masked, one_url
from qd_client.celery._link import queue_prefix
from qd_client.celery._results.cells import Cell, Cells, key_of, lasting
from qd_client.celery._results.chords import Chord
from qd_client.celery._results.link import NO_ROOM, Link, in_worker, log, patiently, without_soft_limit
from qd_client.celery._results.waiting import Waiting
from qd_client.celery._tables import FOREVER_MS

_RETRY_FOR_S = 30
_CLAIM_S = 10
_TRAIL_MS = 10_000  # For so long after its end, a wait can fetch a state that was replaced or forgotten.
_INTERRUPTIONS = WorkerLostError, TimeLimitExceeded, SoftTimeLimitExceeded
_unsized: ContextVar[frozenset[Any]] = ContextVar("chords whose header is being sent", default=frozenset())


class _Part(NamedTuple):
    task_id: str
    place: int | None
    state: str
    value: Any
    errbacks_told: list[str]


def _as_bytes(name: object) -> bytes:
    return name if isinstance(name, bytes) else str(name).encode(errors="surrogatepass")


class Backend(Waiting, BaseKeyValueStoreBackend):  # type: ignore[misc]
    """The result backend. Celery finds it by the URL's scheme."""

    key_t = staticmethod(_as_bytes)
    supports_autoexpire = supports_native_join = True
    supports_result_compression = supports_failure_expires = True

    def __init__(self, app: Any, url: str | None = None, **options: Any) -> None:
        if url and url.startswith("unix://"):  # Celery cuts `qd+unix://` at the plus sign.
            url = f"qd+{url}"
        super().__init__(app=app, url=url, expires_type=float, **options)
        # Or each thread and greenlet would get a backend, and connections, of its own.
        self.thread_safe = True
        self._lifetime_ms = self._lifetime_of("result_expires", self.expires)
        self._failure_lifetime_ms, self._chord_lifetime_ms = (
            self._lifetime_ms if app.conf.get(name) is None else self._lifetime_of(name, app.conf[name])
            for name in ("result_failure_expires", "result_chord_expires")
        )
        own = app.conf.result_backend_transport_options or {}
        prefix = own.get("queue_prefix", queue_prefix(app.conf.broker_transport_options or {}))
        self._ordered = own.get("result_chord_ordered", True)
        try:
            link = Link(url and one_url(url), own.get("retry_for", _RETRY_FOR_S))
            self._claim_ms = milliseconds(own.get("lease", _CLAIM_S))
            if self._claim_ms <= 0:
                raise ValueError("lease must be above 0")
        except (TypeError, ValueError) as error:
            raise ImproperlyConfigured(f"the qd result backend: {error}") from error
        self._keep_results_in(Cells(link, f"{prefix}celery.results"))
        self._tallies = Cells(link, f"{prefix}celery.chords")

    def _lifetime_of(self, setting: str, value: Any) -> int:
        seconds = value and self.prepare_expires(value, float)
        if seconds and not seconds > 0:
            raise ImproperlyConfigured(f"{setting} must be 0 or more, or None, not {value!r}")
        return milliseconds(min(seconds, FOREVER_MS / 1000)) if seconds else FOREVER_MS

    def as_uri(self, include_password: bool = False) -> str:
        url = self.url or f"qd://{self._results.link.client._settings}"
        return url if include_password else masked(url)

    def __reduce__(self, args: object = (), kwargs: object = None) -> tuple[Any, ...]:
        return _find_again, (type(self), self.as_uri())  # A pickled `AsyncResult` must not carry the token.

    def exception_safe_to_retry(self, exc: BaseException) -> bool:
        return isinstance(exc, OUTAGES)

    def get(self, key: str | bytes) -> bytes | None:
        cell = self._results.read(key_of(_as_bytes(key)))
        return cell.value if cell else None

    def mget(self, keys: Iterable[str | bytes]) -> list[bytes | None]:
        cells = self._results.read_all([key_of(_as_bytes(key)) for key in keys])
        return [cell.value if cell else None for cell in cells]

    def set(self, key: str | bytes, value: str | bytes) -> None:
        self._results.write(key_of(_as_bytes(key)), _as_bytes(value), lasting(self._lifetime_ms))

    def delete(self, key: str | bytes) -> None:
        self._results.delete(key_of(_as_bytes(key)))

    def _store_result(
        self, task_id: Any, result: Any, state: str, traceback: Any = None, request: Any = None, **_: Any
    ) -> Any:
        meta = self._get_result_meta(result=result, state=state, traceback=traceback, request=request)
        value = ensure_bytes(self.encode(meta | {"task_id": bytes_to_str(task_id)}))
        ready = state in states.READY_STATES
        lifetime_ms = self._failure_lifetime_ms if state == states.FAILURE else self._lifetime_ms
        life = lasting(lifetime_ms, keep_ms=min(lifetime_ms, _TRAIL_MS))
        labels = {"state": state if state in states.ALL_STATES else "custom"}
        in_chord = ready and getattr(request, "chord", None) and request.group
        if in_chord:
            labels |= {"chord": self._chord_name(request.group), "part": _part_name(request)}
        write = partial(self._results.write, self._task_key(task_id), value, life, labels, _is_success)
        # A task's own code also stores outcomes, of other tasks and of eager ones, and must keep its limit.
        is_own = getattr(request, "id", None) == task_id and not getattr(request, "is_eager", False)
        ends_a_run = is_own and (ready or state == states.RETRY)
        try:
            with without_soft_limit() if ends_a_run else nullcontext():
                patiently(write, NO_ROOM if in_chord else ())
        except NO_ROOM as error:
            if not in_worker():
                raise
            # Raising would fail the task, and waiting would stop the draining that makes room.
            log.error("dropped the state %s of task %s: %s", state, task_id, error)
        return result

    def _get_task_meta_for(self, task_id: Any) -> dict[str, Any]:
        cell = self._results.read(self._task_key(task_id))
        if cell and self._must_return_again(cell):
            return {"status": states.STARTED, "result": None, "task_id": task_id}
        return self._meta(cell)

    def _must_return_again(self, cell: Cell) -> bool:
        """A worker acks without a run what it finds to have succeeded: after it has lost a child, and under
        `worker_deduplicate_successful_tasks`. So it is not told of a success that has yet to reach its chord.
        """
        if not (in_worker() and "chord" in cell.labels and _is_success(cell)) or self.app.current_worker_task:
            return False
        return self._chord(cell.labels["chord"]).still_needs(cell.labels["part"])

    def _chord_name(self, group_id: Any) -> str:
        return key_of(self.get_key_for_chord(group_id))

    def _chord(self, name: str) -> Chord:
        return Chord(self._tallies, name, self._chord_lifetime_ms, self._claim_ms)

    def apply_chord(self, header_result_args: tuple[Any, Any], body: Any, **_: Any) -> None:
        group_id, results = header_result_args
        _unsized.set(_unsized.get() | {group_id})
        # A lazy header is not looked at, since that would hold its first tasks back until it is spent.
        nested = not isinstance(results, _regen) and any(isinstance(each, GroupResult) for each in results)
        self._chord(self._chord_name(group_id)).begin(
            json.dumps(_shape_of(results)).encode() if nested else None
        )

    def set_chord_size(self, group_id: Any, chord_size: int) -> None:
        # A worker also reports the size of a mere group within a header: in Celery 5.4, as the chord's own.
        if group_id in _unsized.get() or not in_worker():
            _unsized.set(_unsized.get() - {group_id})
            self._chord(self._chord_name(group_id)).set_size(chord_size)

    def add_to_chord(self, group_id: Any, result: Any) -> None:
        self._chord(self._chord_name(group_id)).expect(ascii(result.id))

    @without_soft_limit()
    def on_chord_part_return(self, request: Any, state: str, result: Any, **_: Any) -> None:
        if not (request.group and request.id):
            return
        if isinstance(result, _INTERRUPTIONS):
            stored = self._results.read(self._task_key(request.id))
            if stored and _is_success(stored):  # It was interrupted only after that.
                state, result = states.SUCCESS, self._meta(stored)["result"]
        value, told = self.encode_result(result, state), getattr(request, "errbacks_told", [])
        part = ensure_bytes(self.encode([str(request.id), request.group_index, state, value, told]))
        finish = partial(self._finish_chord, request)
        self._chord(self._chord_name(request.group)).count(_part_name(request), part, finish)

    def _finish_chord(self, request: Any, cells: list[Cell], shape: Cell | None) -> None:
        body = maybe_signature(request.chord, app=self.app)
        parts: list[_Part] = []
        try:
            try:
                parts += (_Part(*self.decode(cell.value)) for cell in cells)
                # From 5.7 on, Celery has a way to pause between the tries of a callback.
                getattr(self.app.amqp, "_retry_publish", operator.call)(body.delay, self._join(parts, shape))
            except ChordError:
                raise
            except Exception as error:
                raise ChordError(f"Callback error: {error!r}") from error
        except ChordError as error:
            log.exception("Chord %r raised: %r", request.group, error)
            self._fail_body(body, error, [name for part in parts for name in part.errbacks_told])

    def _fail_body(self, body: Any, error: ChordError, told: list[str]) -> None:
        """And any chord around it, which Celery would leave waiting for good.

        Celery copies that chord's errbacks onto this body, so they go up as `told`, and are called once.
        """
        errbacks = [
            each for each in maybe_list(body.options.get("link_error")) or () if _name_of(each) not in told
        ]
        body.options["link_error"] = errbacks
        told = [*told, *map(_name_of, errbacks)]
        self.chord_error_from_stack(body, error)
        self._fail_ends(_ends_of(body, self.app), error, told)

    def mark_as_failure(
        self,
        task_id: Any,
        exc: BaseException,
        traceback: Any = None,
        request: Any = None,
        *more: Any,
        **options: Any,
    ) -> None:
        super().mark_as_failure(task_id, exc, traceback, request, *more, **options)
        self._fail_parts_after(request, exc)

    def mark_as_revoked(
        self, task_id: Any, reason: str = "", request: Any = None, *more: Any, **options: Any
    ) -> None:
        super().mark_as_revoked(task_id, reason, request, *more, **options)
        self._fail_parts_after(request, TaskRevokedError(reason))

    def _fail_parts_after(self, request: Any, error: BaseException) -> None:
        """Celery leaves a chord waiting for a chain that is revoked midway, or that fails before a group."""
        if rest := getattr(request, "chain", None):
            parts = [end for end in _ends_of(rest[0], self.app) if end.options.get("chord")]
            self._fail_ends([end for end in parts if self.get_state(end.id) == states.PENDING], error, [])

    def _fail_ends(self, ends: list[Any], error: BaseException, told: list[str]) -> None:
        for end in ends:
            if end.id:
                request = Context(
                    end.options, id=end.id, group=end.options.get("group_id"), errbacks_told=told
                )
                unready = self.get_state(end.id) not in states.READY_STATES
                self.mark_as_failure(
                    end.id, error, request=request, store_result=unready, call_errbacks=False
                )

    def _join(self, parts: list[_Part], shape: Cell | None) -> list[Any]:
        for part in parts:
            if part.state in states.PROPAGATE_STATES:
                cause = self.exception_to_python(part.value)
                raise ChordError(f"Dependency {part.task_id} raised {cause!r}") from cause
        if shape:
            return _filled(json.loads(shape.value or b""), {part.task_id: part.value for part in parts})
        if self._ordered:
            parts.sort(key=lambda part: (part.place is None, part.place or 0))
        return [part.value for part in parts]


def _is_success(cell: Cell) -> bool:
    return bool(cell.labels.get("state") == states.SUCCESS)


def _part_name(request: Any) -> str:
    """With its place, as a header may hold one frozen signature twice."""
    return key_of(_as_bytes(f"{request.id} {request.group_index}"))


def _name_of(errback: Any) -> str:
    return key_of(ascii((errback["task"], list(errback.get("args", ())), errback.get("kwargs"))).encode())


def _ends_of(signature: Any, app: Any) -> list[Any]:
    signature = maybe_signature(signature, app=app)
    if rest := signature.options.get("chain"):  # The last task comes first.
        return _ends_of(rest[0], app)
    if signature.subtask_type == "chord":
        return _ends_of(signature.body, app)
    if signature.subtask_type in ("chain", "group"):
        tasks = list(signature.tasks)
        return [
            end
            for task in (tasks[-1:] if signature.subtask_type == "chain" else tasks)
            for end in _ends_of(task, app)
        ]
    return [signature]


def _shape_of(results: Iterable[Any]) -> list[Any]:
    return [_shape_of(each.results) if isinstance(each, GroupResult) else str(each.id) for each in results]


def _filled(shape: list[Any], values: dict[str, Any]) -> list[Any]:
    return [_filled(each, values) if isinstance(each, list) else values[each] for each in shape]


def _find_again(kind: type[Backend], uri: str) -> Backend:
    app = current_app._get_current_object()
    if isinstance(app.backend, kind) and app.backend.as_uri() == uri:
        return app.backend
    return kind(app, url=uri.replace("**@", ""))
