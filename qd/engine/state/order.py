"""The order of a queue's ready messages, which lie in several tables."""

from collections.abc import Iterator
from heapq import merge

from qd.engine.state.queue import Queue
from qd.engine.tables.runs import ID_LIMIT, Run, skip
from qd.records.schema import SHOWN_AS_READY


def ready_from(queue: Queue, offset: int) -> Iterator[Run]:
    tables = [table for state in SHOWN_AS_READY if (table := queue.tables[state]).pages]
    if len(tables) < 2:
        return tables[0].from_offset(offset) if tables else iter(())
    counts = [(table, table.counts_before_pages()) for table in tables]

    def below(place: int) -> int:
        return sum([table.count_below(place, before) for table, before in counts])

    low, high = min(table.firsts[0][0] for table in tables), ID_LIMIT
    while offset and high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if below(middle) <= offset else (low, middle)
    return skip(merge(*[table.from_place(low) for table in tables]), offset - below(low))
