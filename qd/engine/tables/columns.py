"""The stored forms of a page's columns. Some rows of a column can be read without unpacking the rest."""

import sys
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from contextlib import suppress
from itertools import repeat
from operator import add, sub
from typing import Any

Column = tuple[Any, ...]
"""A form and then its facts: one of the three below, or an `array` type code, bytes, and perhaps a base."""

_SAME, _LISTED, _JOINED = "same", "listed", "joined"
_UNSIGNED = ((1 << 8, "B"), (1 << 16, "H"), (1 << 32, "I"))
# No UTF-8 has this byte. It stands before and after each text.
_BETWEEN = b"\xff"


def pack(values: tuple[Any, ...]) -> Column:
    first = values[0]
    if first == values[-1] and values.count(first) == len(values):
        return _SAME, first
    if type(first) is str:
        with suppress(TypeError):  # Some may be None.
            return _JOINED, _BETWEEN.join([b"", *map(str.encode, values), b""])
    if type(first) is not int:
        return _LISTED, values
    # Neighbours have similar ids, times and positions, so what is stored is the distance from the lowest.
    base, highest = min(values), max(values)
    for limit, code in _UNSIGNED:
        if highest - base < limit:
            return code, _little_endian(array(code, list(map(sub, values, repeat(base))))).tobytes(), base
    return "q", _little_endian(array("q", values)).tobytes()


def unpack(column: Column, start: int, stop: int) -> Sequence[Any]:
    form, stored = column[:2]
    if form == _SAME:
        return (stored,) * (stop - start)
    if form == _LISTED:
        return stored[start:stop]  # type: ignore[no-any-return]
    if form == _JOINED:
        return list(map(bytes.decode, stored.split(_BETWEEN, stop + 1)[start + 1 : stop + 1]))
    numbers, base = _little_endian(array(form, stored)), column[2] if len(column) > 2 else 0
    if stop - start == 1:
        return (numbers[start] + base,)
    return list(map(add, numbers[start:stop], repeat(base))) if base else numbers[start:stop]


def rows_with(column: Column, count: int, value: Any) -> tuple[int, int]:
    """Where a value starts and stops in a sorted column."""
    form, stored = column[:2]
    if form == _JOINED:
        text = _BETWEEN + value.encode() + _BETWEEN
        if (first := stored.find(text)) < 0:
            return 0, 0
        start = stored.count(_BETWEEN, 0, first)
        return start, start + 1 + stored.count(_BETWEEN, first, stored.rfind(text))
    if len(column) > 2:
        values, value = _little_endian(array(form, stored)), value - column[2]
        return bisect_left(values, value), bisect_right(values, value)
    listed = unpack(column, 0, count)
    return bisect_left(listed, value), bisect_right(listed, value)


def _little_endian(column: "array[int]") -> "array[int]":
    if sys.byteorder == "big":
        column.byteswap()
    return column
