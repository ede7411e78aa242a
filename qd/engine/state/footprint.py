"""The footprint: the most that a checkpoint of the whole state would write. A full disk keeps room for it.

It comes from counts that the tables keep, so taking it opens no page. The sizes here follow
`qd.engine.tables.pages` and `snapshot`, and the crash simulator holds each checkpoint to them.
"""

from typing import Any

from qd.engine.state.flows import Flows
from qd.engine.state.queue import Queue
from qd.engine.state.state import State
from qd.engine.tables.runs import RunTable
from qd.engine.tables.table import Table
from qd.records.schema import DEAD, TENANTED
from qd.settings.config import Limits

_FIXED_BYTES = 1024
_QUEUE_BYTES = 261
_SETTINGS_BYTES = 336
_FURTHER_COUNTER_BYTES = 136
_TABLE_BYTES = 64
_PAGE_BYTES = 120
# A page that is packed by column names the form of each.
_COLUMN_BYTES = 16
_NUMBER_BYTES = 9
_PLAIN_RUN_BYTES = 82
_DONE_RUN_BYTES = 126
# Every run pays this if it shares a page with one that has options.
_OPTION_BYTES = 49
_OPTION_BYTES_IF_KEPT = 73
_TIME_OF_DEATH_BYTES = 8
_SPLIT_BYTES = 224
_LANE_ROW_BYTES = 32
_MEMBER_ROW_BYTES = 54
_LONGEST_TEXT = Limits().key


def split_bytes(queue: Queue) -> int:
    """By how much a message can enlarge the footprint when it is split off from its run, and fails."""
    size = _SPLIT_BYTES + (_LANE_ROW_BYTES + 2 * queue.tenants.longest_name if queue.tenants else 0)
    return size + 2 * (_MEMBER_ROW_BYTES + len(queue.name)) + _LONGEST_TEXT if queue.has_members else size


class Footprint:
    def __init__(self, state: State) -> None:
        self._state = state
        self._by_queue: dict[str, tuple[int, int]] = {}
        self._of_queues = 0
        self.owed_to_leases = 0
        """What the leased messages may add, at the latest measuring."""

    def measure(self) -> int:
        state = self._state
        for name in state.queues_to_measure:
            old_size, old_leased = self._by_queue.pop(name, (0, 0))
            size = leased = 0
            if queue := state.queues.get(name):
                self._by_queue[name] = size, leased = (
                    _of_queue(queue, state.pool.page_rows),
                    queue.leased.count * split_bytes(queue),
                )
            self._of_queues += size - old_size
            self.owed_to_leases += leased - old_leased
        state.queues_to_measure.clear()
        return _FIXED_BYTES + self._of_queues + state.outcomes.footprint + _of_flows(state.flows)


def _of_flows(flows: Flows) -> int:
    return sum(
        [_of_pages(table) + _of_index_rows(table) for _, table in flows.stored_tables() if table.pages]
    )


def _of_pages(table: Table[Any]) -> int:
    """All but the columns of a fixed size."""
    pages, columns = len(table.pages), len(table.shape._fields)
    packed_by_column = min(pages, 4 * table.row_count // table.pool.page_rows)
    return (
        _TABLE_BYTES + pages * _PAGE_BYTES + packed_by_column * columns * _COLUMN_BYTES + table.variable_bytes
    )


def _of_index_rows(table: Table[Any]) -> int:
    # The first key of each page is stored a second time.
    first_keys = min(table.variable_bytes, len(table.pages) * _LONGEST_TEXT)
    return table.row_count * len(table.shape._fields) * _NUMBER_BYTES + first_keys


def _of_queue(queue: Queue, page_rows: int) -> int:
    size = _QUEUE_BYTES + len(queue.name) + queue.leased.footprint()
    size += (bool(queue.defaults) + (queue.own_settings is not None)) * _SETTINGS_BYTES
    if queue.tenants:
        size += _TABLE_BYTES + queue.tenants.footprint
    if queue.schedules or queue.schedule_skipped_total or queue.publish_skipped_total:
        size += _FURTHER_COUNTER_BYTES
    size += queue.has_members * _FURTHER_COUNTER_BYTES
    option_bytes = _OPTION_BYTES_IF_KEPT if queue.has_kept_messages else _OPTION_BYTES
    for _, table, detached in queue.stored_tables():
        if not table.pages:
            continue
        size, rows = size + _of_pages(table), table.row_count
        if queue.history and table is queue.history.runs:
            size += rows * _DONE_RUN_BYTES
        elif table is queue.tenanted or (detached and detached.state == TENANTED):
            size += rows * (_PLAIN_RUN_BYTES + option_bytes)
        elif isinstance(table, RunTable):
            beside_options = min(rows, queue.locations.row_count * 2 * page_rows)
            size += rows * _PLAIN_RUN_BYTES + beside_options * option_bytes
            holds_dead = table is queue.tables[DEAD] or (detached and detached.state == DEAD)
            size += rows * _TIME_OF_DEATH_BYTES if holds_dead and not queue.has_kept_messages else 0
        else:
            size += _of_index_rows(table)
    return size
