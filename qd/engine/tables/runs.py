"""Runs, as `qd.records.schema.RunRow` defines them, and the table that holds those of one state."""

import struct
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import accumulate, repeat
from operator import itemgetter
from typing import Any, ClassVar

from qd.engine.tables.pages import Changes, Image, Page, pack_usage
from qd.engine.tables.table import Pool, Table
from qd.records.parcel import ATTACHMENT_OVERHEAD, BYTES_PER_BODY, PREFIX
from qd.records.position import EXTENT_SHIFT, Ref
from qd.records.schema import (
    FAILURES,
    PROGRESS,
    PUT_OPTIONS,
    RARE_FACTS,
    SCHEDULE,
    TOPIC,
    Failure,
    RunRow,
    StoredBodies,
    Text,
    decode,
)

# Ids, and so arrivals, are below this. One step of priority outranks any arrival.
ID_LIMIT = 1 << 53

Span = tuple[int, int]
"""A first id and a count."""

MOVE_BYTES = 48
"""The most that the record of a move takes, beside the name of the queue."""
# From this column on, the parts of a run are alike.
_FIRST_SHARED = RunRow._fields.index("position")
_NUMBER_BYTES = 9
_RARE_FACT_BYTES = 25
_FAILURE_BYTES = 24
_REF_BYTES = 2 * _NUMBER_BYTES
_MOST_FAILURES = 10
_SINGLES_AT_ONCE = 128
_new = tuple.__new__
_n_of = itemgetter(RunRow._fields.index("n"))


class Run(RunRow):
    __slots__ = ()

    @property
    def span(self) -> Span:
        return self.id, self.n

    @property
    def rank(self) -> tuple[int, tuple[int, ...]]:
        """What sorts it among the runs of its state."""
        return self.place, self.sub_place

    @property
    def is_single_at_id(self) -> bool:
        """As a job is from its put until it is first taken."""
        return self.place == self.id and self.n == 1

    def fact(self, name: str) -> Any:
        """One of the rare facts."""
        return self.rare[name] if self.rare and name in self.rare else RARE_FACTS[name]

    def with_fact(self, name: str, value: Any) -> "Run":
        if self.fact(name) == value:
            return self
        rare = {**(self.rare or {}), name: value}
        if value == RARE_FACTS[name]:
            del rare[name]
        return self.replace(rare=rare or None)

    @property
    def failures(self) -> list[Failure]:
        return [decode(Failure, stored) for stored in self.fact(FAILURES)]

    def taken(self, at: int) -> "Run":
        """As an attempt begins."""
        run = self.with_fact(PROGRESS, None) if self.rare else self
        return _new(Run, (*run[:_TAKEN_AT], at, *run[_TAKEN_AT + 1 :])) if run.keep_ms else run

    def failed(self, at: int, holder: str, reason: Text | None, **changes: Any) -> "Run":
        """With the attempt under way spent."""
        run = self.replace(attempt=self.attempt + 1, **changes)
        if not run.keep_ms:
            return run
        failures = (*run.fact(FAILURES), (run.attempt, at, holder, reason))
        return run.with_fact(FAILURES, failures[-_MOST_FAILURES:])

    def done(self, place: int, attempt: int, at: int, result: Ref | None, rare: Any) -> "Run":
        """As `replace`, written out because every kept message comes this way."""
        fields = list(self)
        fields[_PLACE], fields[_SUB_PLACE], fields[_ATTEMPT], fields[_RARE] = place, (), attempt, rare
        fields[_ENDED_AT], fields[_RESULT], fields[_DELIVER_ALONE] = at, result, False
        fields[_DEDUP_UNTIL] = fields[_TTL_MS] = fields[_EXPIRES_AT] = 0
        return _new(Run, fields)

    def moved_to(self, stored: StoredBodies) -> "Run":
        _, size, sizes, position, length, label_bytes = stored
        return self.replace(
            slot=0, size=size, sizes=sizes, position=position, length=length, label_bytes=label_bytes
        )

    def split(self, n: int, step: int = 1) -> "tuple[Run, Run]":
        """The first `n` messages and the rest. `step` is 0 where all share one place."""
        place, first, count, slot, size, sizes = self.place, self.id, self.n, self.slot, self.size, self.sizes
        head_sizes = sizes[: 4 * n]
        head_size = sum(struct.unpack(f"<{n}I", head_sizes)) if sizes else size // count * n
        sub_place, shared = self.sub_place, self[_FIRST_SHARED:]
        head = (place, sub_place, first, n, slot, head_size, head_sizes)
        rest = (place + n * step, sub_place, first + n, count - n, slot + n, size - head_size, sizes[4 * n :])
        return _new(Run, head + shared), _new(Run, rest + shared)

    def singles(self) -> "list[Run]":
        """A run for each message."""
        if self.n == 1:
            return [self]
        place, first, n, slot, size, sizes = self.place, self.id, self.n, self.slot, self.size, self.sizes
        sub_place, shared = self.sub_place, self[_FIRST_SHARED:]
        each = struct.unpack(f"<{n}I", sizes) if sizes else [size // n] * n
        return [
            _new(Run, (place + index, sub_place, first + index, 1, slot + index, size, b"") + shared)  # noqa: RUF005
            for index, size in enumerate(each)
        ]

    def continues(self, other: "Run") -> bool:
        """Whether both are single messages that could be neighbours in one run, but for their places."""
        is_next = self.id == other.id + 1 and self.slot == other.slot + 1 and self.n == other.n == 1
        return is_next and self[_FIRST_SHARED:] == other[_FIRST_SHARED:]

    def count_holding(self, size: int) -> int:
        """The fewest messages from its front whose bodies have `size` bytes; or else all."""
        each = (
            (it for (it,) in struct.iter_unpack("<I", self.sizes))
            if self.sizes
            else repeat(self.size // self.n, self.n)
        )
        return next((count for count, total in enumerate(accumulate(each), 1) if total >= size), self.n)

    def carve(self, first: int, n: int, step: int = 1) -> "tuple[Run, list[Run]]":
        """The part with up to `n` messages from id `first`, and what is left on either side."""
        part, left = self, []
        if first > part.id:
            before, part = part.split(first - part.id, step)
            left.append(before)
        if n < part.n:
            part, after = part.split(n, step)
            left.append(after)
        return part, left

    def replace(self, **changes: Any) -> "Run":
        """As `_replace`, at half its cost."""
        fields = list(self)
        for name, value in changes.items():
            fields[_FIELD_NUMBERS[name]] = value
        return _new(Run, fields)

    def attachments(self, of_failures: bool = True) -> list[Ref]:
        """Each once."""
        if not (self.error or self.rare):
            return [self.result] if self.result else []
        texts = [self.error, self.result]
        if self.rare:
            texts.append(self.fact(PROGRESS))
            texts += [failure.error for failure in self.failures] if of_failures else ()
        return list({text: None for text in texts if type(text) is tuple})

    def with_attachments_moved(self, moves: Mapping[Ref, Ref]) -> "Run":
        def moved(text: Text | None) -> Text | None:
            return moves.get(text, text) if isinstance(text, tuple) else text

        run = self.replace(error=moved(self.error), result=moved(self.result))
        failures = tuple([tuple(it._replace(error=moved(it.error))) for it in self.failures])
        return run.with_fact(PROGRESS, moved(self.fact(PROGRESS))).with_fact(FAILURES, failures)

    @property
    def result_bytes(self) -> int:
        return self.result[1] - ATTACHMENT_OVERHEAD if self.result else 0

    @property
    def text_bytes(self) -> int:
        """At least those of its error, its progress, its result and its origin."""
        if not (self.error or self.rare):
            return self.result_bytes
        return bytes_of(self.error) + bytes_of(self.fact(PROGRESS)) + self.result_bytes + self._origin_bytes

    @property
    def _origin_bytes(self) -> int:
        return bytes_of(self.rare.get(TOPIC) or self.rare.get(SCHEDULE)) if self.rare else 0

    @property
    def failure_bytes(self) -> int:
        """At least those of the texts in its failures."""
        return sum([bytes_of(it.holder) + bytes_of(it.error) for it in self.failures]) if self.rare else 0

    @property
    def freed_bytes(self) -> int:
        """Roughly what the log no longer needs once it is gone."""
        return self.size + self.label_bytes + self.n * BYTES_PER_BODY + self.text_bytes + self.failure_bytes

    @property
    def arrival(self) -> int:
        return self.place + self.priority * ID_LIMIT

    @property
    def largest(self) -> int:
        return max(struct.unpack(f"<{self.n}I", self.sizes)) if self.sizes else self.size // self.n

    @property
    def variable_bytes(self) -> int:
        """At most what its columns of no fixed size take in a checkpoint."""
        size = len(self.sizes)
        if self.indexed:
            if self.group:
                size += len(self.group.encode())
            if self.key:
                size += len(self.key.encode())
            if self.tenant:
                size += len(self.tenant.encode()) + 1
            if self.flow:
                size += len(self.flow.encode()) + 1
            if self.error:
                size += _bytes_in_row(self.error)
            if self.result:
                size += _REF_BYTES
            if self.sub_place:
                size += 4 * _NUMBER_BYTES * len(self.sub_place)  # Also in `locations`, and in page keys.
        if self.rare:
            size += (
                _RARE_FACT_BYTES * len(self.rare) + _bytes_in_row(self.fact(PROGRESS)) + self._origin_bytes
            )
            for failure in self.failures:
                size += _FAILURE_BYTES + bytes_of(failure.holder) + _bytes_in_row(failure.error)
        return size

    @property
    def stored_bytes(self) -> int:
        """What moving it would write: a parcel of its own, and a record."""
        parcel = PREFIX.size + self.label_bytes + BYTES_PER_BODY * self.n + self.size
        return parcel + MOVE_BYTES + len(self.sizes)


_FIELD_NUMBERS = {name: number for number, name in enumerate(Run._fields)}
_OPTION_NUMBERS = {option: _FIELD_NUMBERS[column] for option, column in PUT_OPTIONS.items()}
_PLACE, _READY_AT, _INDEXED, _PRIORITY, _TTL_MS, _EXPIRES_AT, _DUE_AT = map(
    _FIELD_NUMBERS.__getitem__, ("place", "ready_at", "indexed", "priority", "ttl_ms", "expires_at", "due_at")
)
_SUB_PLACE, _ATTEMPT, _DELIVER_ALONE, _DEDUP_UNTIL, _RARE = map(
    _FIELD_NUMBERS.__getitem__, ("sub_place", "attempt", "deliver_alone", "dedup_until", "rare")
)
_TAKEN_AT, _ENDED_AT, _RESULT = map(_FIELD_NUMBERS.__getitem__, ("taken_at", "ended_at", "result"))
PLAIN = tuple(Run._field_defaults.values())
"""The fields after `ready_at`, for a put with no options."""


def bytes_of(text: Text | None) -> int:
    """At least those of the text."""
    return 0 if text is None else len(text.encode()) if isinstance(text, str) else text[1]


def _bytes_in_row(text: Text | None) -> int:
    return _REF_BYTES if type(text) is tuple else bytes_of(text)


def run_with_options(plain: tuple[Any, ...], options: Mapping[str, Any], taken_at: int = 0) -> Run:
    """The run of a put, from the fields that it would have without its record's options."""
    fields = list(plain)
    fields[_INDEXED] = True
    for option, value in options.items():
        fields[_OPTION_NUMBERS[option]] = value
    if "keep_ms" in options:
        fields[_TAKEN_AT] = taken_at
    if fields[_DUE_AT] > fields[_READY_AT]:
        fields[_PLACE] = fields[_DUE_AT]
    else:
        if fields[_PRIORITY] and "place" not in options:
            fields[_PLACE] -= fields[_PRIORITY] * ID_LIMIT
        if fields[_TTL_MS]:
            fields[_EXPIRES_AT] = fields[_READY_AT] + fields[_TTL_MS]
    return _new(Run, fields)


def run_of(singles: Sequence[Run]) -> Run:
    """Each `continues` the one before."""
    if (n := len(singles)) == 1:
        return singles[0]
    each = [single.size for single in singles]
    sizes = b"" if each.count(each[0]) == n else struct.pack(f"<{n}I", *each)
    return singles[0].replace(n=n, size=sum(each), sizes=sizes)


def spans_of(ids: Iterable[int]) -> list[Span]:
    spans: list[Span] = []
    for id_ in ids:
        if spans and sum(spans[-1]) == id_:
            spans[-1] = spans[-1][0], spans[-1][1] + 1
        else:
            spans.append((id_, 1))
    return spans


def usage_of(runs: Iterable[Run]) -> dict[int, int]:
    """Live bytes by extent. An attachment that several runs share counts for each."""
    usage: dict[int, int] = {}
    for run in runs:
        extent = run.position >> EXTENT_SHIFT
        usage[extent] = usage.get(extent, 0) + run.stored_bytes
        if run.result or run.error or run.rare:
            for position, length in run.attachments():
                extent = position >> EXTENT_SHIFT
                usage[extent] = usage.get(extent, 0) + length + MOVE_BYTES
    return usage


class RunTable(Table[Run]):
    """The messages of one state, in that state's order."""

    __slots__ = ("count", "size", "step")
    shape, named_rows, refers_to_parcels = Run, True, True
    deflates: ClassVar[bool] = False

    def __init__(self, pool: Pool, step: int = 1) -> None:
        super().__init__(pool)
        self.step = step
        """From the place of one message of a run to that of the next."""
        self.count = self.size = 0

    @classmethod
    def pack(cls, image: Image) -> bytes:
        runs: Sequence[Any] = image.unpacked_rows
        if runs:
            image.count = sum([run.n for run in runs])
            image.usage = pack_usage(usage_of(runs).items())
        return image.pack(cls.deflates)

    def add(self, row: Run) -> None:
        self.count += row.n
        self.size += row.size
        if row.indexed or row.sizes or row.rare:
            self.variable_bytes += row.variable_bytes
        Table.add(self, row)

    def remove(self, run: Run) -> None:
        self.count -= run.n
        self.size -= run.size
        self.discard(run)

    def remove_first(self, n: int) -> Run:
        """Remove up to `n` messages of the first run."""
        run = whole = self.first()
        rest = None
        if n < run.n:
            run, rest = run.split(n, self.step)
            if self.variable_bytes:
                self.variable_bytes -= whole.variable_bytes - rest.variable_bytes
        self.count -= run.n
        self.size -= run.size
        self.replace_at(0, 0, rest)
        return run

    def changed(self, changes: Changes, added: bool, row: Run) -> Changes:
        sign = 1 if added else -1
        usage = pack_usage([(extent, sign * size) for extent, size in usage_of((row,)).items()])
        return changes.noting(added, row if added else (*row.rank, row.id), sign * row.n, usage)

    def variable_bytes_of(self, row: Run) -> int:
        return row.variable_bytes

    def counts_before_pages(self) -> list[int]:
        return list(accumulate(map(_count_of, self.pages), initial=0))

    def count_below(self, place: int, counts_before_pages: list[int]) -> int:
        """How many messages come before `place`."""
        number = bisect_left(self.firsts, (place,)) - 1
        if number < 0:
            return 0
        runs = self.rows_of(self.pages[number])
        earlier = runs[: bisect_left(runs, (place,))]
        last = earlier[-1]
        overhang = max(last.place + last.n - place, 0) * self.step
        return counts_before_pages[number] + sum([run.n for run in earlier]) - overhang

    def count_between(self, start: int, stop: int) -> int:
        """How many messages have a place in this range. It opens only the pages at its ends."""
        first, last = (max(bisect_left(self.firsts, (place,)) - 1, 0) for place in (start, stop))
        runs = [run for number in {first, last} for run in self.rows_of(self.pages[number])]
        at_ends = sum([max(0, min(stop, run.place + run.n) - max(start, run.place)) for run in runs])
        return at_ends + sum(map(_count_of, self.pages[first + 1 : last]))

    def from_place(self, place: int) -> Iterator[Run]:
        """The messages from `place` on, cutting a run that straddles it."""
        run = self.before((place,))
        if run is not None and self.step and run.place + run.n > place:
            yield run.split(place - run.place)[1]
        yield from self.starting_at((place,))

    def from_offset(self, offset: int) -> Iterator[Run]:
        for page, first in zip(self.pages, self.firsts, strict=True):
            count = _count_of(page)
            if offset < count:
                return skip(self.starting_at(first), offset, self.step)
            offset -= count
        return iter(())

    def last_first(self, offset: int) -> Iterator[Run]:
        """A run for each message, from the end backwards, less the first `offset` of them."""
        for page in reversed(self.pages):
            if offset >= (count := _count_of(page)):
                offset -= count
                continue
            for run in reversed(self.rows_of(page)):
                for stop in range(run.n - offset, 0, -_SINGLES_AT_ONCE):
                    start = max(0, stop - _SINGLES_AT_ONCE)
                    yield from reversed(run.carve(run.id + start, stop - start)[0].singles())
                offset = max(0, offset - run.n)


def _count_of(page: Page) -> int:
    if page.rows is not None:
        return sum(map(_n_of, page.rows))
    assert page.image is not None
    return page.image.count + page.changes.messages


def skip(runs: Iterable[Run], count: int, step: int = 1) -> Iterator[Run]:
    for run in runs:
        if count < run.n:
            yield run.split(count, step)[1] if count > 0 else run
        count -= run.n
