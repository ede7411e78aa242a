"""Text for people and JSON for scripts. Results go to standard output, remarks to standard error."""

import json
import shutil
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import accumulate
from unicodedata import east_asian_width

import click

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, one object to a line.")

_GAP = "  "
_NARROWEST_LAST_COLUMN = 24


def safe(value: str | bytes, keep: str = "") -> str:
    """Text that cannot drive a terminal: whatever is neither printable nor in `keep` becomes an escape."""
    text = value.decode(errors="backslashreplace") if isinstance(value, bytes) else value
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c in keep else ascii(c)[1:-1] for c in text)


def lines_of(value: str | bytes) -> list[str]:
    """Harmless lines of a text that may have many, such as a traceback."""
    text = safe(value, keep="\r\n\t").replace("\r\n", "\n").rstrip("\n")
    return [safe(line.expandtabs(4)) for line in text.split("\n")]


def note(text: str) -> None:
    click.echo(safe(text), err=True)


def remark(text: str) -> None:
    """A note from work that goes on, for which a log that is full or gone is no reason to stop."""
    with suppress(OSError):
        note(text)


def counted(count: int, noun: str = "message") -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def print_json(value: object) -> None:
    # JSON escapes only the C0 controls unless it is held to ASCII, and a terminal also obeys C1.
    print(json.dumps(value, ensure_ascii=sys.stdout.isatty()))


def report(result: Mapping[str, object], as_json: bool, sentence: str) -> None:
    """Say what a change did."""
    if as_json:
        print_json(result)
    else:
        print(safe(sentence))


def print_fields(fields: Mapping[str, str] | Sequence[tuple[str, str]]) -> None:
    pairs = fields.items() if isinstance(fields, Mapping) else fields
    width = max((len(name) for name, _ in pairs), default=0)
    for name, value in pairs:
        print(safe(f"{name:{width}}{_GAP}{value}"))


def print_table(titles: Sequence[str], rows: Iterable[Sequence[str]], right: Collection[str] = ()) -> None:
    for line in table(titles, rows, right):
        print(line)


def table(titles: Sequence[str], rows: Iterable[Sequence[str]], right: Collection[str] = ()) -> Iterator[str]:
    """Align the columns, those named in `right` to the right. A terminal cuts the last one to its width."""
    lines = [[title.upper() for title in titles], *([safe(cell) for cell in row] for row in rows)]
    widths = [max(map(_width, column)) for column in zip(*lines, strict=True)]
    if sys.stdout.isatty():
        room = shutil.get_terminal_size().columns - sum(width + len(_GAP) for width in widths[:-1])
        widths[-1] = min(widths[-1], max(room, _NARROWEST_LAST_COLUMN))
    for line in lines:
        cells = map(_fit, line, widths, (title in right for title in titles))
        yield _GAP.join(cells).rstrip()


def _width(text: str) -> int:
    return len(text) if text.isascii() else sum(1 + (east_asian_width(c) in "WF") for c in text)


def _fit(text: str, width: int, right: bool) -> str:
    if _width(text) > width:
        text = text[: sum(end < width for end in accumulate(map(_width, text)))] + "…"
    padding = " " * (width - _width(text))
    return padding + text if right else text + padding


@contextmanager
def progress(
    label: str, total: int | None = None, *, in_bytes: bool = False, prints: bool = False
) -> Iterator[Callable[[int], None]]:
    """Yield `advance(amount)` for a bar that shows only on a terminal, and vanishes when the work ends.

    Work that `prints` as it goes gets no bar where its output reaches the terminal too.
    """
    if not sys.stderr.isatty() or (prints and sys.stdout.isatty()):
        yield lambda _amount: None
        return
    from rich import progress as bars
    from rich.console import Console

    columns: list[bars.ProgressColumn] = [
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
    ]
    if total is None:
        columns.append(bars.TimeElapsedColumn())
    else:
        columns += [
            bars.DownloadColumn() if in_bytes else bars.MofNCompleteColumn(),
            bars.TimeRemainingColumn(),
        ]
    with bars.Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(safe(label), total=total)
        yield lambda amount: bar.advance(task, amount)


@contextmanager
def status_line() -> Iterator[Callable[[str], None]]:
    """Yield `show(text)` for work that has no known end. As with `progress`, only a terminal gets it."""
    if not sys.stderr.isatty():
        yield lambda _text: None
        return
    from rich.console import Console
    from rich.live import Live
    from rich.text import Text

    with Live(console=Console(stderr=True), transient=True, redirect_stdout=False) as line:
        yield lambda text: line.update(Text(safe(text)))
