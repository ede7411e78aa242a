"""Follows many cells at once, by waits that the daemon answers when one of them changes.

Each key has one step in flight: it is read, given a vacancy if it has no cell, waited on, and read again.
"""

import math
import time
from collections import deque
from collections.abc import Callable
from enum import Enum, auto

from qd_client import Busy, QdError
from qd_client._requests import Args
from qd_client.celery._results.cells import Cell, Cells
from qd_client.celery._results.link import NO_ROOM, found
from qd_client.celery._results.pipeline import Pipeline

_VACANCY_MS = 300_000
_TURN_MS = 10_000  # Of one wait, where there are more keys than the daemon lets a connection wait for.
_REFUSED_PAUSE_S = 0.5


class _Step(Enum):
    READ = auto()
    LOOK_BACK = auto()
    LAST_LOOK = auto()  # Sent with a vacancy's put, which hides any cell that came and went since the read.
    MAKE_VACANCY = auto()
    WAIT = auto()


class Watch:
    """It looks back for a last value that came and went between two reads; with `every_change`, for any."""

    def __init__(
        self, cells: Cells, pipeline: Pipeline, is_last: Callable[[Cell], bool], every_change: bool = False
    ) -> None:
        self.unread: set[str] = set()
        self._cells, self._pipeline = cells, pipeline
        self._is_last, self._every_change = is_last, every_change
        self._seen: dict[str, int] = {}  # For each key, the id of its latest cell.
        self._trails: dict[str, list[Cell]] = {}  # Cells yet to be reported, the newest first.
        self._last_looks: dict[str, Cell] = {}
        self._seated: set[str] = set()  # The keys that may wait.
        self._standing: deque[str] = deque()
        self._refused: deque[tuple[float, str]] = deque()
        self._dropped: set[str] = set()
        self._news: list[tuple[str, Cell]] = []

    def add(self, key: str) -> None:
        """The first key never has to give up its seat."""
        self._dropped.discard(key)
        if key not in self._seen:
            self._seen[key] = 0
            self.unread.add(key)
            self._read(key)

    def drop(self, key: str) -> None:
        if key in self._seen:
            self._dropped.add(key)

    def news(self, within_s: float, dial_within_s: float = math.inf) -> list[tuple[str, Cell]]:
        """The next changes, in order for each key. There may be none, even before the time is up."""
        while self._refused and self._refused[0][0] <= time.monotonic():
            self._read(self._refused.popleft()[1])
        if self._refused:
            within_s = min(within_s, self._refused[0][0] - time.monotonic())
        for (step, key), answer in self._pipeline.answers(within_s, dial_within_s):
            if step is _Step.LAST_LOOK:
                if key in self._seen and not isinstance(answer, QdError):
                    self._last_looks[key] = Cell(answer["message"])
            elif key in self._dropped:
                self._end(key)
            elif isinstance(answer, (Busy, *NO_ROOM)):
                self._refused.append((time.monotonic() + _REFUSED_PAUSE_S, key))
            else:
                self._advance(step, key, found(answer))
        news, self._news = self._news, []
        return news

    def _advance(self, step: _Step, key: str, answer: Args | None) -> None:
        if step is _Step.READ:
            cell = Cell(answer["message"]) if answer else None
            if cell and cell.ended and key in self.unread:  # It was forgotten before the watch began.
                self._seen[key] = cell.id
            self._trails[key] = []
            if cell and (cell.id > self._seen[key] if cell.ended else cell.id != self._seen[key]):
                self._look_back(key, cell)
            else:
                self._follow(key, Cell.current(answer))
        elif step is _Step.LOOK_BACK:
            self._look_back(key, Cell(answer["message"]) if answer else None)
        elif step is _Step.MAKE_VACANCY and answer and not answer.get("duplicate"):
            hidden = self._last_looks.pop(key, None)
            if hidden and hidden.id > self._seen[key]:
                self._trails[key] = []
                self._look_back(key, hidden)
            else:
                self._seen[key] = answer["ids"][0]
                self._wait(key)
        elif step is _Step.WAIT and self._standing and Cell.current(answer) and key != next(iter(self._seen)):
            self._standing.append(key)
            self._unseat(key)
        else:
            self._read(key)

    def _look_back(self, key: str, cell: Cell | None) -> None:
        trail = self._trails[key]
        if cell:
            trail.append(cell)
            missed = key not in self.unread and cell.previous > self._seen[key]
            if missed and (self._every_change or not self._is_last(cell)):
                self._pipeline.ask((_Step.LOOK_BACK, key), "get", queue=self._cells.queue, id=cell.previous)
                return
        for each in reversed(trail):
            if each.value is not None:
                self._news.append((key, each))
            if self._is_last(each):
                self._end(key)
                return
        self._seen[key] = trail[0].id
        self._follow(key, None if trail[0].ended else trail[0])

    def _follow(self, key: str, cell: Cell | None) -> None:
        self.unread.discard(key)
        del self._trails[key]
        if key not in self._seated and len(self._seated) >= self._pipeline.limits["waiting"]:
            self._standing.append(key)
        else:
            self._seated.add(key)
            if cell:
                self._wait(key)
            else:
                vacancy = self._cells.vacancy(key, _VACANCY_MS, previous=self._seen[key])
                self._pipeline.ask((_Step.LAST_LOOK, key), "get", **self._cells.at(key))
                self._pipeline.ask((_Step.MAKE_VACANCY, key), "put", **vacancy)

    def _read(self, key: str) -> None:
        self._pipeline.ask((_Step.READ, key), "get", **self._cells.at(key))

    def _wait(self, key: str) -> None:
        crowded = len(self._seen) > self._pipeline.limits["waiting"]
        wait = {
            "queue": self._cells.queue,
            "id": self._seen[key],
            "wait_ms": _TURN_MS if crowded else _VACANCY_MS,
        }
        self._pipeline.ask((_Step.WAIT, key), "get", **wait)

    def _end(self, key: str) -> None:
        del self._seen[key]
        self._trails.pop(key, None)
        self._last_looks.pop(key, None)
        self._dropped.discard(key)
        self.unread.discard(key)
        if key in self._seated:
            self._unseat(key)

    def _unseat(self, key: str) -> None:
        self._seated.remove(key)
        if self._standing:
            self._seated.add(successor := self._standing.popleft())
            self._read(successor)
