"""Numbers of bytes, as people type and read them."""

import re
from fractions import Fraction

_BYTES = {"TiB": 2**40, "GiB": 2**30, "MiB": 2**20, "KiB": 2**10}
_TYPED_BYTES = {"": 1, "b": 1, "kb": 10**3, "mb": 10**6, "gb": 10**9, "tb": 10**12} | {
    unit.lower(): size for unit, size in _BYTES.items()
}
_SIZE = re.compile(r"(\d{1,18}(?:\.\d{1,9})?) ?([a-z]*)")


def parse_size(text: str) -> int:
    found = _SIZE.fullmatch(text.lower())
    if not found or found[2] not in _TYPED_BYTES:
        raise ValueError(f"{text!r} is not a size such as 4096, 500kB or 2GiB")
    return round(Fraction(found[1]) * _TYPED_BYTES[found[2]])


def show_size(size: int) -> str:
    return next(
        (f"{size / scale:.1f} {unit}" for unit, scale in _BYTES.items() if size >= scale), f"{size} B"
    )
