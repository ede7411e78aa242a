"""What qd adds to click's types, for the daemon's settings and for every other command."""

import os
from collections.abc import Callable
from fractions import Fraction
from typing import Any, TypeVar

import click

from qd_client._units import parse_duration, parse_size

_T = TypeVar("_T")


def within_64_bits(value: _T) -> _T:
    """The value, unless it is a number that no request can carry."""
    if isinstance(value, int) and abs(value) >= 2**63:
        raise ValueError("the number is too large")
    return value


def setting_from_text(name: str, text: str) -> object:
    """Of a queue or a tenant. Its name gives the unit. Text that fits no type stays, to be refused."""
    if name.endswith("_ms") and not text.isdecimal():
        return within_64_bits(parse_duration(text))
    if name.endswith("_bytes"):
        return within_64_bits(parse_size(text))
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    try:
        if name.endswith("_per_s") and "/" in text:
            return float(Fraction(text))
        return within_64_bits(int(text)) if text.lstrip("-").isdecimal() else float(text)
    except (ValueError, ArithmeticError):
        return text


class Parsed(click.ParamType):  # type: ignore[type-arg]  # Not generic in older click.
    """A parameter read by a function that raises ValueError."""

    envvar_list_splitter = ","

    def __init__(self, name: str, parse: Callable[[str], object]) -> None:
        self.name = name
        self._parse = parse

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return within_64_bits(self._parse(value)) if isinstance(value, str) else value
        except ValueError as error:
            self.fail(str(error), param, ctx)


class UserPath(click.Path):
    """With `~` as the home folder, which no shell expands after `--flag=`, in quotes or in a unit file."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return super().convert(os.path.expanduser(value), param, ctx)


class UserFile(click.File):
    """As UserPath, for a file that click opens."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return super().convert(os.path.expanduser(value), param, ctx)
