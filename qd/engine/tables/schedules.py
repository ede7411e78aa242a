"""Schedules, as `qd.records.schema.ScheduleRow` defines them, and the table that holds those of a queue."""

from collections.abc import Iterable, Sequence
from typing import Any

import msgpack

from qd.engine.tables.pages import Changes, Image, pack_usage
from qd.engine.tables.table import Table
from qd.records.parcel import Body
from qd.records.position import Ref, extent_of
from qd.records.schema import Record, ScheduleRow

Template = tuple[Body, dict[str, str] | None]
"""The body and headers that a schedule gives each of its messages."""

# The most that the fields of a fixed size take in a record, or with their names in a reply.
_FIXED_BYTES = 224
_PAUSED = ScheduleRow._fields.index("paused")


class Schedule(ScheduleRow):
    __slots__ = ()

    @property
    def ref(self) -> Ref:
        return self.position, self.length

    def advanced(self, next_at: int, last_at: int, last_id: int, skipped_total: int) -> "Schedule":
        """As `_replace`, written out because every firing comes this way."""
        return tuple.__new__(Schedule, (self.name, next_at, last_at, last_id, skipped_total, *self[_PAUSED:]))

    def as_damaged(self) -> "Schedule":
        """With no digest, the template is stored anew when it is next sent."""
        return self._replace(digest=b"")

    def moved_to(self, ref: Ref, is_damaged: bool) -> "Schedule":
        return (self.as_damaged() if is_damaged else self)._replace(position=ref[0], length=ref[1])

    def record_of_move(self, queue: str, old_position: int) -> Record:
        return "move_schedule", queue, self.name, old_position, *self[1:]

    @property
    def stored_bytes(self) -> int:
        """What moving it would write: its template, and a record."""
        return self.length + self.record_bytes

    @property
    def variable_bytes(self) -> int:
        """At most what its columns of no fixed size take in a checkpoint."""
        return len(msgpack.packb((self.name, self.cron, self.tz, self.digest, self.options)))

    @property
    def record_bytes(self) -> int:
        """The most that its row takes in a record, or in a reply."""
        return _FIXED_BYTES + self.variable_bytes


def pack_template(template: Template) -> bytes:
    return msgpack.packb(template)


def unpack_template(attachment: Body | None) -> Template | None:
    """None if it is damaged."""
    return tuple(msgpack.unpackb(attachment)) if isinstance(attachment, bytes) else None


def _usage_of(rows: Iterable[Schedule]) -> dict[int, int]:
    usage: dict[int, int] = {}
    for row in rows:
        extent = extent_of(row.position)
        usage[extent] = usage.get(extent, 0) + row.stored_bytes
    return usage


class ScheduleTable(Table[Schedule]):
    """By name."""

    __slots__ = ()
    shape, named_rows, refers_to_parcels = Schedule, True, True

    @classmethod
    def pack(cls, image: Image) -> bytes:
        rows: Sequence[Any] = image.unpacked_rows
        if rows:
            image.usage = pack_usage(_usage_of(rows).items())
        return image.pack()

    def add(self, row: Schedule) -> None:
        self.variable_bytes += row.variable_bytes
        Table.add(self, row)

    def changed(self, changes: Changes, added: bool, row: Schedule) -> Changes:
        usage = pack_usage([(extent, size if added else -size) for extent, size in _usage_of((row,)).items()])
        return changes.noting(added, row if added else (row.name,), usage=usage)

    def variable_bytes_of(self, row: Schedule) -> int:
        return row.variable_bytes
