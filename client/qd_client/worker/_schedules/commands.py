"""The `qd schedule` lines that an operator can paste into a shell."""

import shlex
from collections.abc import Sequence

from qd_client._requests import Args
from qd_client._units import MS

_UNITS = ("d", "h", "m", "s", "ms")
_OPERANDS = ("queue", "name", "body")


def command(verb: str, schedule: Args) -> str:
    """For a verb that only names a schedule."""
    return _line(verb, [schedule["queue"], schedule["name"]], [])


def add_command(request: Args, paused: bool) -> str:
    flags = ["--paused"] if paused else []
    for term, value in request.items():
        flag = "--" + term.removesuffix("_ms").replace("_", "-")
        if term == "headers":
            flags += [word for pair in value.items() for word in ("--header", "=".join(pair))]
        elif term not in _OPERANDS:
            is_duration = term.endswith("_ms") and not term.endswith("_at_ms")
            flags += [flag, _duration(value) if is_duration else str(value)]
    return _line("add", [request[term] for term in _OPERANDS], flags)


def _duration(ms: int) -> str:
    return next(f"{ms // MS[unit]}{unit}" for unit in _UNITS if ms % MS[unit] == 0)


def _line(verb: str, operands: Sequence[str], flags: Sequence[str]) -> str:
    looks_like_a_flag = any(word.startswith("-") for word in operands)
    words = [*flags, "--", *operands] if looks_like_a_flag else [*operands, *flags]
    return " ".join(["qd schedule", verb, *map(_quoted, words)])


def _quoted(word: str) -> str:
    """In printable characters, since a log would escape the others in a way that no shell reads."""
    if word.isprintable():
        return shlex.quote(word)
    escaped = (
        char if char.isprintable() and char not in "\\'" else "".join(f"\\{it:03o}" for it in char.encode())
        for char in word
    )
    return f"$'{''.join(escaped)}'"
