"""`errors`: dead letters, counted by their cause.

A death takes a place behind all others, and a dead letter's error never changes. So a stretch of places can
only lose letters, and one that holds as many as when it was counted need not be read again.
"""

from collections import OrderedDict
from dataclasses import dataclass, field
from typing import NamedTuple

from qd.engine.commands.core import Result
from qd.engine.commands.reading import died_at
from qd.engine.tables.runs import Run
from qd.ops.causes import cause_of
from qd.ops.sweep import Sweep, error_on_disk
from qd.records.parcel import TEXT_LOST
from qd.records.schema import DEAD
from qd.settings.config import MIB

_STRETCH_PLACES = 8192
_FEWEST_TO_REMEMBER = 256
_MEMORY_BYTES = 8 * MIB
# An error may be damaged on disk after it was counted.
_TRUSTED_MS = 600_000
_GROUP_BYTES = 384
"""Beside its texts, in memory. A reply needs less."""


@dataclass(slots=True)
class _Group:
    count: int
    first_at_ms: int
    last_at_ms: int
    id: int
    error: str | None


@dataclass(slots=True)
class _Tally:
    groups: dict[str, _Group] = field(default_factory=dict)
    size: int = 0

    def add(self, cause: str, count: int, first_at: int, last_at: int, id_: int, error: str | None) -> None:
        """Of letters that died after all that it has."""
        if (group := self.groups.get(cause)) is None:
            group = self.groups[cause] = _Group(0, first_at, last_at, id_, None)
            self.size += _GROUP_BYTES + len(cause.encode())
        self.size += len((error or "").encode()) - len((group.error or "").encode())
        group.count, group.id, group.error = group.count + count, id_, error
        if first_at < group.first_at_ms:
            group.first_at_ms = first_at
        if last_at > group.last_at_ms:
            group.last_at_ms = last_at


class Stretch(NamedTuple):
    stop: int
    letters: int
    tally: _Tally
    counted_at: int


class Stretches:
    """Those counted lately, by the id and the place of their first letter. No other queue has that id."""

    def __init__(self) -> None:
        self._known: OrderedDict[tuple[int, int], Stretch] = OrderedDict()
        self._bytes = 0

    async def next_of(self, sweep: Sweep) -> tuple[Run | None, Stretch | None]:
        """Move on to the next dead letter. Give it, and the stretch that it begins if that is unchanged."""
        async with sweep.turn() as queue:
            if queue is None:
                return None, None
            dead = queue.tables[DEAD]
            first = next(dead.from_place(sweep.mark), None)
            if first is None or first.place >= sweep.end or first.id >= sweep.next_id:
                sweep.stop_at(sweep.end)
                return None, None
            sweep.mark = first.place
            known = self._known.get((first.id, first.place))
            if known is None or known.stop > sweep.end or sweep.now > known.counted_at + _TRUSTED_MS:
                return first, None
            return first, known if dead.count_between(first.place, known.stop) == known.letters else None

    def remember(self, first: Run, stretch: Stretch) -> None:
        if outdated := self._known.pop((first.id, first.place), None):
            self._bytes -= outdated.tally.size
        self._known[first.id, first.place] = stretch
        self._bytes += stretch.tally.size
        while self._bytes > _MEMORY_BYTES:
            self._bytes -= self._known.popitem(last=False)[1].tally.size


def end_of_stretch(sweep: Sweep) -> int:
    """The same for every sweep, so that one finds the stretches of another."""
    return min(sweep.end, (sweep.mark // _STRETCH_PLACES + 1) * _STRETCH_PLACES)


async def errors(sweep: Sweep, stretches: Stretches) -> Result:
    total = _Tally()
    while True:
        first, stretch = await stretches.next_of(sweep)
        if stretch:
            sweep.skip_to(stretch.stop, stretch.letters)
        elif first:
            stretch = await _count_stretch(sweep)
            if stretch.letters >= _FEWEST_TO_REMEMBER and TEXT_LOST not in stretch.tally.groups:
                stretches.remember(first, stretch)
        for cause, it in stretch.tally.groups.items() if stretch else ():
            total.add(cause, it.count, it.first_at_ms, it.last_at_ms, it.id, it.error)
        if total.size >= sweep.reply_room or not sweep.goes_on:
            return sweep.result({"errors": [_row(*pair) for pair in total.groups.items()]}, total.size)


async def _count_stretch(sweep: Sweep) -> Stretch:
    """Or its beginning, if the call ends first."""
    tally, stop, scanned_before = _Tally(), end_of_stretch(sweep), sweep.scanned
    while True:
        async with sweep.slice(error_on_disk, stop) as steps:
            stored = await sweep.read_errors(steps)
            for mark, (_, run, _) in steps:
                if sweep.turn_is_over():
                    await sweep.give_way()
                error, at = stored.error_of(run), died_at(run)
                tally.add(cause_of(error or ""), run.n, at, at, run.id + run.n - 1, error)
                if tally.size >= sweep.reply_room:
                    sweep.stop_at(mark + run.n)
                    break
        if sweep.mark >= stop or not sweep.goes_on:
            return Stretch(min(sweep.mark, sweep.end), sweep.scanned - scanned_before, tally, sweep.now)


def _row(cause: str, group: _Group) -> Result:
    return {"cause": cause} | {name: getattr(group, name) for name in _Group.__match_args__}
