"""Pages of rows. A few are open, as lists of tuples; the rest are packed into columns."""

import sys
from array import array
from collections.abc import Iterable, Sequence
from itertools import repeat
from typing import Any

import msgpack

from qd.records.position import Ref
from qd.records.schema import Shape, padding

Row = tuple[Any, ...]

_SAME, _LISTED = "same", "listed"
_UNSIGNED = ((1 << 8, "B"), (1 << 16, "H"), (1 << 32, "I"))

_pack = msgpack.Packer().pack


def _pack_column(values: Row) -> tuple[str, Any]:
    first = values[0]
    if values.count(first) == len(values):
        return _SAME, first
    if type(first) is not int:
        return _LISTED, values
    highest = max(values) if min(values) >= 0 else 1 << 63
    column = array(next((code for limit, code in _UNSIGNED if highest < limit), "q"), values)
    return column.typecode, _little_endian(column).tobytes()


def _unpack_column(kind: str, stored: Any, rows: int) -> Iterable[Any]:
    if kind == _SAME:
        return repeat(stored, rows)
    column: Iterable[Any] = stored if kind == _LISTED else _little_endian(array(kind, stored))
    return column


def _little_endian(column: "array[int]") -> "array[int]":
    if sys.byteorder == "big":
        column.byteswap()
    return column


class Image:
    """A page's contents at one moment. It never changes, so a checkpoint shares it with the live page."""

    __slots__ = ("_data", "_rows", "count", "saved", "short", "usage")

    def __init__(self, rows: Sequence[Row] = (), data: bytes = b"", short: bool = False) -> None:
        self._rows, self._data = rows, data
        self.short = short
        """Whether it has too few rows to repay the fixed cost of each column."""
        self.count = 0
        """Messages in it, once its table has summarised it."""
        self.usage: tuple[tuple[int, int], ...] = ()
        """Live bytes by extent, likewise."""
        self.saved: Ref | None = None
        """Where an earlier checkpoint wrote it."""

    @property
    def unpacked_rows(self) -> Sequence[Row]:
        """The rows, until it is packed; none after that."""
        return self._rows

    def pack(self) -> bytes:
        rows, self._rows = self._rows, ()
        if rows and self.short:
            self._data = _pack((None, rows))
        elif rows:
            self._data = _pack((len(rows), [_pack_column(column) for column in zip(*rows, strict=True)]))
        return self._data

    def rows(self, shape: Shape, named: bool = True) -> list[Any]:
        """Columns that are newer than the page get their defaults. Unchanged, it outlives checkpoints."""
        if self._rows:
            return list(self._rows)
        count, stored = msgpack.unpackb(self._data, use_list=False)
        rows: Iterable[Row]
        if count is None:
            added = padding(shape, len(stored[0]))
            rows = [row + added for row in stored] if added else stored
        else:
            columns = [_unpack_column(kind, values, count) for kind, values in stored]
            columns += [repeat(default, count) for default in padding(shape, len(stored))]
            rows = zip(*columns, strict=True)
        return list(map(tuple.__new__, repeat(shape), rows) if named else rows)


class Page:
    """Open if it has `rows`; unchanged since it was last frozen or packed if it has an `image`."""

    __slots__ = ("image", "last", "rows")

    def __init__(self, rows: list[Any] | None, image: Image | None = None) -> None:
        self.rows, self.image = rows, image
        self.last: Row | None = None
        """The key of its last row when it was closed, unless it was short."""
