"""Celery's ways to wait for results, on a `Watch`. Each wait runs in its caller's thread."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, suppress
from itertools import compress
from typing import Any

from celery import states
from celery.exceptions import TimeoutError
from celery.result import ResultSet

from qd_client.celery._results.cells import Cell, Cells, key_of
from qd_client.celery._results.promises import Promises
from qd_client.celery._results.watch import Watch

Meta = dict[str, Any]
Hook = Callable[..., object] | None

_GRACE_S = 1.0  # Even a timeout of 0 allows one look.
_SHORTEST_INTERVAL_S = 0.01


class Waiting:
    """A part of `Backend`."""

    is_async = True
    get_key_for_task: Callable[[Any], bytes]
    decode_result: Callable[[bytes], Meta]
    _ensure_not_eager: Callable[[], None]

    def _keep_results_in(self, cells: Cells) -> None:
        self._results = cells
        self._promises = Promises(cells, self._task_key, self._meta, _is_ready)

    def _task_key(self, task_id: Any) -> str:
        return key_of(self.get_key_for_task(task_id))

    def _meta(self, cell: Cell | None) -> Meta:
        value = cell.value if cell else None
        return self.decode_result(value) if value else {"status": states.PENDING, "result": None}

    def raise_error_of_parent(self, result: Any) -> None:
        """Celery would read each parent, before a wait and at each interval, with no regard for the timeout.

        The wait watches them, so what is known will do. Only a failure, which may be an echo, needs a look.
        """
        ancestors = list(self._ancestors(result))
        if any(task._cache and _has_failed(task._cache) for task in [result, *ancestors]):
            unknown = _by_id(task for task in ancestors if not task._cache)
            with suppress(TimeoutError):
                for task_id, meta in self._ready(unknown, 0, None, None, None):
                    for task in unknown[task_id]:
                        task._maybe_set_cache(meta)
        for parent in reversed(list(result._parents())):
            for task in _tasks_of(parent):
                if task._cache or task.backend is not self:
                    task.maybe_throw()

    def _ready(
        self,
        task_ids: Iterable[Any],
        timeout: float | None,
        interval: float | None,
        on_message: Hook,
        on_interval: Hook,
    ) -> Generator[tuple[Any, Meta], None, None]:
        """Each task with its result, as they come."""
        self._ensure_not_eager()
        unready = {self._task_key(task_id): task_id for task_id in task_ids}
        interval = max(interval or 0.5, _SHORTEST_INTERVAL_S) if on_interval else math.inf
        now = time.monotonic()
        deadline, next_interval = now + (math.inf if timeout is None else timeout), now + interval
        grace_ends = now + _GRACE_S
        with self._results.link.pipeline(endless=timeout is not None) as pipeline:
            watch = Watch(self._results, pipeline, _is_ready, every_change=on_message is not None)
            for key in unready:
                watch.add(key)
            while unready:
                unread, now = len(watch.unread), time.monotonic()
                end = max(deadline, grace_ends) if unread else deadline
                if now >= end:
                    raise TimeoutError("The operation timed out.") from pipeline.trouble
                for key, cell in watch.news(min(end, next_interval) - now, max(end - now, _GRACE_S)):
                    meta = self._meta(cell)
                    if on_message:
                        on_message(meta)
                    if _is_ready(cell):
                        yield unready.pop(key), meta
                if len(watch.unread) < unread:
                    grace_ends = time.monotonic() + _GRACE_S
                if on_interval and time.monotonic() >= next_interval:
                    on_interval()
                    next_interval = time.monotonic() + interval

    def wait_for_pending(
        self,
        result: Any,
        timeout: float | None = None,
        interval: float | None = 0.5,
        on_message: Hook = None,
        on_interval: Hook = None,
        callback: Hook = None,
        propagate: bool = True,
        **_: Any,
    ) -> Any:
        nodes = _by_id([result, *self._ancestors(result)])
        with closing(self._ready(nodes, timeout, interval, on_message, on_interval)) as ready:
            for task_id, meta in ready:
                for node in nodes[task_id]:
                    node._maybe_set_cache(meta)
                # Celery's `on_interval` raises a parent's own error, which says more than its echo.
                if on_interval and result.parent and _has_failed(meta):
                    on_interval()
                if task_id == result.id:
                    break
        return result.maybe_throw(propagate=propagate, callback=callback)

    def iter_native(
        self,
        result: Any,
        timeout: float | None = None,
        interval: float | None = 0.5,
        on_message: Hook = None,
        on_interval: Hook = None,
        **_: Any,
    ) -> Iterator[tuple[Any, Any]]:
        """A nested group comes once it is all ready, since Celery then gets its members without a timeout."""
        members = list(result.results)
        lacking = [
            _by_id(task for task in _tasks_of(member) if not (task._cache or task.ignored))
            for member in members
        ]
        positions: dict[Any, list[int]] = defaultdict(list)
        for position, member in enumerate(members):
            for task_id in lacking[position]:
                positions[task_id].append(position)
            if not lacking[position]:
                yield _outcome(member)
        parents = [node.id for node in self._ancestors(result)] if positions else []
        with closing(
            self._ready([*positions, *parents], timeout, interval, on_message, on_interval)
        ) as ready:
            for task_id, meta in ready:
                if task_id not in positions and _has_failed(meta):
                    # What follows it will never run, and Celery stores no failure for a group's members.
                    yield from ((getattr(member, "id", None), meta) for member in compress(members, lacking))
                    return
                for position in positions.pop(task_id, ()):
                    for node in lacking[position].pop(task_id):
                        node._maybe_set_cache(meta)
                    if not lacking[position]:
                        yield _outcome(members[position])
                if not positions:
                    return

    def _ancestors(self, node: Any) -> Iterator[Any]:
        """Those that are not known to have succeeded."""
        while node := node.parent:
            for task in _tasks_of(node):
                if task.backend is self and (not task._cache or _has_failed(task._cache)):
                    yield task

    def wait_for(
        self,
        task_id: Any,
        timeout: float | None = None,
        interval: float = 0.5,
        on_interval: Hook = None,
        **_: Any,
    ) -> Meta:
        [(_id, meta)] = self._ready([task_id], timeout, interval, None, on_interval)
        return meta

    def add_pending_result(self, result: Any, weak: bool = False) -> Any:
        self._promises.add(result, weak)
        return result

    def remove_pending_result(self, result: Any) -> Any:
        self._promises.remove(result)
        return result


def _is_ready(cell: Cell) -> bool:
    return cell.labels.get("state") in states.READY_STATES


def _has_failed(meta: Meta) -> bool:
    return meta["status"] in states.PROPAGATE_STATES


def _tasks_of(node: Any) -> Iterator[Any]:
    if isinstance(node, ResultSet):
        for member in node.results:
            yield from _tasks_of(member)
    else:
        yield node


def _by_id(nodes: Iterable[Any]) -> dict[Any, list[Any]]:
    by_id: dict[Any, list[Any]] = {}
    for node in nodes:
        by_id.setdefault(node.id, []).append(node)
    return by_id


def _outcome(member: Any) -> tuple[Any, Any]:
    if isinstance(member, ResultSet):
        return getattr(member, "id", None), member.results
    return member.id, member._cache or {"status": states.IGNORED, "result": None}
