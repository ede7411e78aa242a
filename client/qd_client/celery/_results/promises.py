"""`result.then(callback)` under gevent and eventlet, where Celery calls back without being asked to wait.

Celery's promises are not safe for real threads. There, a callback runs when its result is waited for or read.
"""

import threading
import time
import weakref
from collections.abc import Callable
from typing import Any

from celery.result import barrier
from kombu.utils.compat import detect_environment

from qd_client.celery._results.cells import Cell, Cells
from qd_client.celery._results.link import log
from qd_client.celery._results.watch import Watch

_TICK_S = 0.05  # How soon it notices a new promise. The daemon is not asked.


class Promises:
    """One greenlet and one connection serve them all, while there are any."""

    def __init__(
        self,
        cells: Cells,
        key_of_task: Callable[[Any], str],
        meta_of: Callable[[Cell], dict[str, Any]],
        is_ready: Callable[[Cell], bool],
    ) -> None:
        self._cells, self._key_of_task, self._meta_of, self._is_ready = cells, key_of_task, meta_of, is_ready
        self._green = detect_environment() != "default"
        self._running = False
        self._new: list[tuple[Any, bool]] = []
        self._awaited: dict[str, weakref.WeakValueDictionary[int, Any]] = {}
        self._held: dict[int, Any] = {}
        self._abandoned: list[str] = []

    def add(self, result: Any, weak: bool) -> None:
        if self._green:
            self._new.append((result, weak))
            if not self._running:
                self._running = True
                threading.Thread(target=self._run, name="qd-promises", daemon=True).start()

    def remove(self, result: Any) -> None:
        """Also called as a result is collected."""
        if self._awaited and (key := self._key_of_task(result.id)) in self._awaited:
            self._awaited[key].pop(id(result), None)
            self._held.pop(id(result), None)
            self._abandoned.append(key)

    def _run(self) -> None:
        try:
            while self._new:
                time.sleep(_TICK_S)  # Celery attaches the callback only after it has told us.
                self._watch()
        except Exception:
            log.exception("cannot wait for results, so their callbacks will not run")
            self._new, self._awaited, self._held = [], {}, {}
        finally:
            self._running = False

    def _watch(self) -> None:
        with self._cells.link.pipeline(endless=True) as pipeline:
            watch = Watch(self._cells, pipeline, self._is_ready)
            while self._update(watch):
                for key, cell in watch.news(_TICK_S):
                    if self._is_ready(cell):
                        self._fulfil(key, cell)

    def _update(self, watch: Watch) -> bool:
        while self._new:
            result, weak = self._new.pop()
            listeners = [each for each in result.on_ready.listeners if each is not None]
            if listeners:  # `get` has none.
                key = self._key_of_task(result.id)
                self._awaited.setdefault(key, weakref.WeakValueDictionary())[id(result)] = result
                # Every group listens to its members, and that must not outlive the group.
                if not (weak or all(isinstance(each, barrier) for each in listeners)):
                    self._held[id(result)] = result
                watch.add(key)
        while self._abandoned:
            if not self._awaited.get(key := self._abandoned.pop()):
                self._awaited.pop(key, None)
                watch.drop(key)
        return bool(self._awaited)

    def _fulfil(self, key: str, cell: Cell) -> None:
        for result in list(self._awaited.pop(key, {}).values()):
            self._held.pop(id(result), None)
            try:
                if not result._cache:
                    result._maybe_set_cache(self._meta_of(cell))
            except Exception:
                log.exception("a result's callback raised")
