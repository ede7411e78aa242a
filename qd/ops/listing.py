"""Pages of what queues hold by name: their schedules, or their subscriptions."""

from collections.abc import Callable, Iterable
from itertools import chain
from typing import Any, TypeVar

from qd.engine.commands import reading, topics
from qd.engine.commands.core import Result
from qd.engine.state.queue import Queue
from qd.engine.tables.pages import Row
from qd.ops.arguments import bad, text
from qd.ops.service import Call, visible

R = TypeVar("R", bound=Row)

# No name has a control character.
_BETWEEN = "\n"
_MOST_ROWS = 1000
_MOST_QUEUES = 5000
_MOST_BYTES = 1 << 20
_WEIGHT_OF_ROW = 1024
_FIELD_BYTES = 64


def cursor(name: str, value: Any) -> str:
    if _BETWEEN not in text(name, value):
        raise bad(f"`{name}` must be that of the page before, unchanged")
    return value  # type: ignore[no-any-return]


def page(
    call: Call,
    queue: str | None,
    cursor: str,
    most: int,
    rows_after: Callable[[Queue, str], Iterable[R]],
    bytes_of: Callable[[str, R], int],
) -> tuple[list[tuple[str, R]], str | None]:
    """Rows, which begin with their names, beside their queues; and the cursor. The very first always goes."""
    engine = call.writer.engine
    last_queue, _, last_name = cursor.partition(_BETWEEN)
    names = chain([last_queue], reading.names(engine, after=last_queue)) if queue is None else [queue]
    rows: list[tuple[str, R]] = []
    room = min(_MOST_BYTES, engine.limits.frame // 2)
    for looked_at, name in enumerate(visible(call.session, names)):
        if looked_at == _MOST_QUEUES:
            return rows, name + _BETWEEN
        source = engine.state.queues.get(name)
        for row in rows_after(source, last_name if name == last_queue else "") if source else ():
            room -= len(name.encode()) + bytes_of(name, row)
            if rows and (room < 0 or len(rows) == min(most, _MOST_ROWS)):
                return rows, f"{rows[-1][0]}{_BETWEEN}{rows[-1][1][0]}"
            rows.append((name, row))
            call.writer.charge(_WEIGHT_OF_ROW)
    return rows, None


def subscriptions(call: Call, queue: str | None = None, cursor: str = "", max: int = 100) -> Result:
    rows, next_cursor = page(
        call,
        queue,
        cursor,
        max,
        topics.subscriptions_of,
        lambda _, row: len(row.topic.encode()) + _FIELD_BYTES,
    )
    return {"subscriptions": [{"queue": name} | row._asdict() for name, row in rows], "cursor": next_cursor}
