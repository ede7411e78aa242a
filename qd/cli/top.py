"""`qd top`: the queues, live in a terminal, or once where the output is not one."""

import os
import re
import select
import signal
import sys
import termios
import time
import tty
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from qd.cli.activity import TREND, Activity, Reading, Row, summed_rows
from qd.cli.following import Overview, following
from qd.cli.logs import connected_to_logs, show_sum
from qd.cli.output import counted, note, print_table, safe
from qd.cli.units import DURATION, show_duration
from qd.settings.sizes import show_size
from qd_client import Client

if TYPE_CHECKING:
    from rich.text import Text

_SHORTEST_INTERVAL_MS = 100
_TICK_S = 0.1
_BARS = "▁▂▃▄▅▆▇█"
_GAP = "  "
_NAME_WIDTH = 20
_LINES_AROUND_ROWS = 5
_KEY = re.compile(r"\x1b[\[O][0-9]*[A-Z~]|.", re.DOTALL)
_LINES = {"j": 1, "\x1b[B": 1, "\x1bOB": 1, "k": -1, "\x1b[A": -1, "\x1bOA": -1}
_PAGES = {" ": 1, "\x1b[6~": 1, "\x1b[5~": -1}


def _rate(per_s: float | None) -> str:
    return "-" if per_s is None else f"{per_s:.1f}" if 0 < per_s < 10 else f"{per_s:,.0f}"


def _age(ms: int) -> str:
    return show_duration(ms - ms % 1000, terms=2) if ms >= 1000 else "<1s"


def _sparkline(values: tuple[int, ...]) -> str:
    highest = max(values) or 1
    return "".join(_BARS[-(-value * (len(_BARS) - 1) // highest)] for value in values).rjust(TREND)


class _Column(NamedTuple):
    show: Callable[[Row], str]
    style: str = ""


_COLUMNS = {
    "ready": _Column(lambda row: f"{row.ready:,}"),
    "delayed": _Column(lambda row: f"{row.delayed:,}"),
    "pending": _Column(lambda row: f"{row.pending:,}"),
    "leased": _Column(lambda row: f"{row.leased:,}"),
    "dead": _Column(lambda row: f"{row.dead:,}", "red"),
    "done": _Column(lambda row: f"{row.done:,}"),
    "put/s": _Column(lambda row: _rate(row.put_per_s)),
    "done/s": _Column(lambda row: _rate(row.done_per_s)),
    "oldest": _Column(lambda row: _age(row.oldest_ms) if row.ready else "-"),
    "trend": _Column(lambda row: _sparkline(row.trend), "cyan"),
}
_COUNTS = ("ready", "delayed", "pending", "leased", "dead", "done")
_SHOWN_WHERE_USED = ("pending", "done")
_DROPPED_FIRST = ("done", "oldest", "delayed", "pending", "trend", "leased", "put/s", "done/s", "dead")
_ORDERS: dict[str, Callable[[Row], Any]] = {
    "ready": lambda row: -row.ready,
    "dead": lambda row: -row.dead,
    "put": lambda row: -(row.put_per_s or 0),
    "done": lambda row: -(row.done_per_s or 0),
    "oldest": lambda row: -row.oldest_ms,
    "name": lambda row: row.name,
}


@click.command()
@click.argument("prefix", required=False)
@click.option(
    "--sort", type=click.Choice(list(_ORDERS)), default="ready", show_default=True, help="The order."
)
@click.option(
    "--interval", "interval_ms", type=DURATION, default="1s", show_default=True, help="Time between readings."
)
@connected_to_logs
def top(clients: list[Client], prefix: str | None, sort: str, interval_ms: int) -> None:
    """Watch the queues live, or those whose names start with PREFIX.

    Keys: q quits, s changes the order, and the arrows scroll. Into a pipe or a file, it prints one table
    with the rates over one interval. With --url several times, it sums over those logs.
    """
    if interval_ms < _SHORTEST_INTERVAL_MS:
        raise click.BadParameter(f"give at least {_SHORTEST_INTERVAL_MS}ms", param_hint="--interval")
    activities = {client: Activity(client, prefix or None, interval_ms / 1000) for client in clients}

    def over_one_interval(client: Client) -> Reading:
        activities[client].read()
        time.sleep(interval_ms / 1000)
        return activities[client].read()

    if sys.stdout.isatty() and sys.stdin.isatty() and os.environ.get("TERM") not in ("dumb", "unknown"):
        with following(activities, interval_ms / 1000) as overview:
            _watch(_Screen(overview, sort))
    elif len(clients) == 1:
        _print_once(over_one_interval(clients[0]).rows, sort)
    else:
        show_sum(clients, over_one_interval, lambda readings: _print_once(summed_rows(readings), sort))


def _in_use(titles: Iterable[str], rows: list[Row]) -> list[str]:
    """Those who keep nothing, or have no flows, get no figure for it."""
    return [it for it in titles if it not in _SHOWN_WHERE_USED or any(getattr(row, it) for row in rows)]


def _print_once(rows: list[Row], sort: str) -> None:
    if not rows:
        note("No queues.")
        return
    titles = [title for title in _in_use(_COLUMNS, rows) if title != "trend"]
    cells = (
        [row.name, *(_COLUMNS[title].show(row) for title in titles), "paused" if row.paused else ""]
        for row in sorted(rows, key=_ORDERS[sort])
    )
    print_table(("queue", *titles, ""), cells, right=titles)


class _Screen:
    def __init__(self, overview: Overview, sort: str) -> None:
        self.overview, self.sort, self.first_row = overview, sort, 0

    def press(self, key: str, height: int) -> None:
        if key == "s":
            orders = list(_ORDERS)
            self.sort, self.first_row = orders[(orders.index(self.sort) + 1) % len(orders)], 0
        room = _room(height)
        self._scroll(_LINES.get(key, 0) + _PAGES.get(key, 0) * room, room)

    def _scroll(self, by: int, room: int) -> None:
        self.first_row = max(0, min(self.first_row + by, len(self.overview.rows) - room))

    def draw(self, width: int, height: int) -> "Text":
        from rich.text import Text

        overview, room = self.overview, _room(height)
        self._scroll(0, room)
        rows = sorted(overview.rows, key=_ORDERS[self.sort])[self.first_row : self.first_row + room]
        table = _table(rows, width) if rows else [Text("No queues. Make one with: qd put jobs hello")]
        place = f"{self.first_row + 1:,}-{self.first_row + len(rows):,} of {len(overview.rows):,}"
        lines = [
            Text.assemble(("qd top", "bold"), _GAP, _about(overview)),
            Text(_totals(overview.rows)),
            Text(safe(overview.trouble), "bold red"),
            *table,
            *[Text()] * (room + 1 - len(table)),
            Text(f"q quit   s sort: {self.sort}   ↑↓ scroll   {place if rows else ''}", "dim"),
        ]
        for line in lines:
            line.truncate(width, overflow="ellipsis")
        return Text("\n").join(lines[:height])


def _room(height: int) -> int:
    return max(1, height - _LINES_AROUND_ROWS)


def _about(overview: Overview) -> str:
    daemons = [reading.daemon for reading in overview.readings.values()]
    facts = [counted(len(overview.rows), "queue")]
    if overview.is_of_several:
        missing = overview.missing
        facts.append(f"{counted(missing, 'log')} missing" if missing else counted(len(daemons), "log"))
    else:
        facts.append(f"up {_age(daemons[0]['uptime_ms'])}")
    if sizes := [daemon["disk_bytes"] for daemon in daemons if "disk_bytes" in daemon]:
        facts.append(f"{show_size(sum(sizes))} on disk")
    every_s = max(reading.every_s for reading in overview.readings.values())
    return ", ".join([*facts, f"read every {every_s:.3g}s"])


def _totals(rows: list[Row]) -> str:
    figures = [f"{sum(getattr(row, state) for row in rows):,} {state}" for state in _in_use(_COUNTS, rows)]
    if any(row.put_per_s is not None for row in rows):
        figures.append(f"{_rate(sum(row.put_per_s or 0 for row in rows))} put/s")
        figures.append(f"{_rate(sum(row.done_per_s or 0 for row in rows))} done/s")
    return _GAP.join(figures)


def _table(rows: list[Row], width: int) -> list["Text"]:
    """As many columns as leave room for the names."""
    from rich.text import Text

    names = [Text(safe(row.name)) for row in rows]
    marks = [Text(" paused" if row.paused else "", "yellow") for row in rows]
    wanted = max(len("QUEUE"), *(it.cell_len + len(mark) for it, mark in zip(names, marks, strict=True)))
    cells = {title: [_COLUMNS[title].show(row) for row in rows] for title in _in_use(_COLUMNS, rows)}
    widths = {title: len(_GAP) + max(len(title), *map(len, cells[title])) for title in cells}
    for title in _DROPPED_FIRST:
        if sum(widths.values()) + min(wanted, _NAME_WIDTH) > width:
            widths.pop(title, None)
    name_width = min(wanted, width - sum(widths.values()))

    titles = "QUEUE".ljust(name_width) + "".join(title.upper().rjust(it) for title, it in widths.items())
    lines = [Text(titles.ljust(width), "reverse")]
    for index, (line, mark) in enumerate(zip(names, marks, strict=True)):
        line.truncate(max(1, name_width - len(mark)), overflow="ellipsis")
        line.append(mark).pad_right(name_width - line.cell_len)
        for title, cell_width in widths.items():
            cell = cells[title][index]
            line.append(cell.rjust(cell_width), "dim" if cell in ("0", "-") else _COLUMNS[title].style)
        lines.append(line)
    return lines


@contextmanager
def _single_keys(terminal: int) -> Iterator[None]:
    before = termios.tcgetattr(terminal)
    # Either signal's default would leave the shell on our screen, without a cursor.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    signal.signal(signal.SIGTSTP, signal.SIG_IGN)
    try:
        tty.setcbreak(terminal)
        yield
    except KeyboardInterrupt:
        pass
    finally:
        termios.tcsetattr(terminal, termios.TCSAFLUSH, before)


def _watch(screen: _Screen) -> None:
    from rich.console import Console
    from rich.control import Control

    console, terminal, drawn = Console(), sys.stdin.fileno(), None
    with _single_keys(terminal), console.screen() as display:
        while True:
            # Asked of the terminal, since COLUMNS and LINES do not follow a resize.
            width, height = os.get_terminal_size(terminal)
            console.size = width, height = width or 80, height or 24
            now = screen.overview.refresh(), screen.sort, screen.first_row, width, height
            if now != drawn:
                with console:  # One write, over the last frame.
                    console.control(Control.home())
                    display.update(screen.draw(width, height))
                drawn = now
            if select.select([terminal], [], [], _TICK_S)[0]:
                keys = _KEY.findall(os.read(terminal, 1024).decode(errors="replace"))
                if not keys or "q" in keys:
                    return
                for key in keys:
                    screen.press(key, height)
