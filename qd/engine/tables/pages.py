"""Pages of rows. A few are open, as lists of tuples; the rest are packed into columns.

Keys, groups and due times arrive in random order, and opening a page for each would cost several times the
rest of a put. So a closed page is searched as it is, and changes to it are noted beside it until they are
enough to repay opening it. A checkpoint stores only those notes, and leaves the packed rows where they are.
"""

import struct
import zlib
from bisect import bisect_left, insort
from collections.abc import Iterable, Sequence
from itertools import repeat
from typing import Any, NamedTuple

import msgpack

from qd.engine.tables import columns
from qd.records.position import Ref
from qd.records.schema import Shape, decode, padding

Row = tuple[Any, ...]

_ADDED, _REMOVED = msgpack.packb(True), msgpack.packb(False)
_LIST_OF = struct.Struct(">BI")
_USE = struct.Struct("<Iq")

_pack = msgpack.Packer().pack


def pack_usage(usage: Iterable[tuple[int, int]]) -> bytes:
    """Bytes by extent. Those of scattered rows would take more memory as tuples than the rows do."""
    return b"".join([_USE.pack(*pair) for pair in usage])


class Image:
    """A page's contents at one moment. It never changes, so a checkpoint shares it with the live page."""

    __slots__ = ("_data", "_rows", "count", "saved", "short", "usage")

    def __init__(self, rows: Sequence[Row] = (), data: bytes = b"", short: bool = False) -> None:
        self._rows, self._data = rows, data
        self.short = short
        """Whether it has too few rows to repay the fixed cost of each column."""
        self.count = 0
        """Messages in it, once its table has summarised it."""
        self.usage = b""
        """Live bytes by extent, likewise."""
        self.saved: Ref | None = None
        """Where an earlier checkpoint wrote it."""

    @property
    def unpacked_rows(self) -> Sequence[Row]:
        """The rows, until it is packed; none after that."""
        return self._rows

    def pack(self, deflate: bool = False) -> bytes:
        rows, self._rows = self._rows, ()
        if rows and self.short:
            self._data = _pack((None, rows))
        elif rows:
            self._data = _pack((len(rows), [columns.pack(column) for column in zip(*rows, strict=True)]))
            if deflate:
                self._data = min(self._data, _pack(zlib.compress(self._data, 1)), key=len)
        return self._data

    def rows(self, shape: Shape, named: bool = True, only: Row = ()) -> list[Any]:
        """All of them, or at least those whose first field is the one in `only`.

        Columns that are newer than the page get their defaults. Unchanged, it outlives checkpoints.
        """
        if self._rows:
            return list(self._rows)
        page = msgpack.unpackb(self._data, use_list=False)
        count, stored = (
            msgpack.unpackb(zlib.decompress(page), use_list=False) if type(page) is bytes else page
        )
        rows: Iterable[Row]
        if count is None:
            added = padding(shape, len(stored[0]))
            rows = [row + added for row in stored] if added else stored
        else:
            start, stop = columns.rows_with(stored[0], count, only[0]) if only else (0, count)
            if start == stop:
                return []
            values: list[Sequence[Any]] = [only[:1] * (stop - start)] if only else []
            for column in stored[len(values) :]:
                values.append(columns.unpack(column, start, stop))
            if len(values) != len(shape._fields):
                values += [(default,) * (stop - start) for default in padding(shape, len(stored))]
            rows = zip(*values, strict=True)
        return list(map(tuple.__new__, repeat(shape), rows) if named else rows)


class Changes(NamedTuple):
    """Of a closed page, since it was packed."""

    n: int = 0
    data: bytes = b""
    """For each, msgpack of True and the row that was added, or of False and the beginning of one removed."""
    messages: int = 0
    """To be added to the image's count, as the next is to its usage."""
    usage: bytes = b""

    def noting(self, added: bool, row: Row, messages: int = 0, usage: bytes = b"") -> "Changes":
        data = b"".join((self.data, _ADDED if added else _REMOVED, _pack(row)))
        return tuple.__new__(Changes, (self.n + 1, data, self.messages + messages, self.usage + usage))

    def may_concern(self, value: object) -> bool:
        return _pack(value) in self.data

    def apply(self, rows: list[Any], shape: Shape, named: bool = True) -> list[Any]:
        """Return the rows that were removed."""
        stored = iter(msgpack.unpackb(_LIST_OF.pack(0xDD, 2 * self.n) + self.data, use_list=False))
        removed, width = [], len(shape._fields)
        for added, row in zip(stored, stored, strict=True):
            if added:
                row = row if len(row) == width else tuple(decode(shape, row))
                insort(rows, tuple.__new__(shape, row) if named else row)
            elif (index := bisect_left(rows, row)) < len(rows) and rows[index][: len(row)] == row:
                removed.append(rows.pop(index))
        return removed


UNCHANGED = Changes()


def live_bytes(image: Image, changes: Changes) -> list[tuple[int, int]]:
    """By extent."""
    if not changes.usage:
        return list(_USE.iter_unpack(image.usage))
    usage: dict[int, int] = dict(_USE.iter_unpack(image.usage))
    for extent, size in _USE.iter_unpack(changes.usage):
        usage[extent] = usage.get(extent, 0) + size
    return [pair for pair in usage.items() if pair[1]]


class FrozenPage(NamedTuple):
    image: Image
    changes: Changes

    def rows(self, shape: Shape) -> list[Any]:
        rows = self.image.rows(shape)
        self.changes.apply(rows, shape)
        return rows


class Page:
    """Open if it has `rows`; the same as its `image` with its `changes` if it has an image."""

    __slots__ = ("changes", "image", "last", "most_changes", "rows")

    def __init__(self, rows: list[Any] | None, image: Image | None = None) -> None:
        self.rows, self.image = rows, image
        self.changes = UNCHANGED
        self.most_changes = 0
        """How many it may have before it must be opened."""
        self.last: Row | None = None
        """The key of its last row when it was closed, unless it was short."""
