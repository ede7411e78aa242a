"""A stand-in for PostgreSQL under the real PostgresStore: a primary, its synchronous standby, and faults.

Each daemon gets a `Link` to one `MemoryServer`. A link asks `fate(name_of_statement)` before each statement.
"""

import asyncio
import copy
import enum
from dataclasses import dataclass, field

from qd.records.position import NO_CHECKPOINT, ORIGIN, extent_of
from qd.store.postgres.database import HeadRow, Loss, Manifest, Uncertain, Witness


class Fate(enum.Enum):
    CLEAN = enum.auto()
    LOST = enum.auto()  # It never arrives.
    UNANSWERED = enum.auto()  # It commits, and the reply is lost.
    UNREPLICATED = enum.auto()  # It is visible, but a failover loses it unless a later write commits.
    DELAYED = enum.auto()  # It arrives at `deliver_delayed`.


@dataclass
class Contents:
    """Each method is the transaction of that name in `Database`."""

    row: HeadRow | None = None
    published: Manifest | None = None
    tables: dict[int, dict[int, bytes]] = field(default_factory=dict)
    lost: dict[Witness, Loss] = field(default_factory=dict)
    """Replaced by each write, and never changed."""

    def __copy__(self):
        tables = {n: dict(rows) for n, rows in self.tables.items()}
        return Contents(self.row, self.published, tables, self.lost)

    def create(self, log_id, epoch, restoring):
        if self.row is None:
            self.row = HeadRow(log_id, restoring, epoch, None, "", 0, 0, ORIGIN, ORIGIN.position)
            self.published = Manifest(NO_CHECKPOINT, {})

    def erase_unfinished(self):
        if self.row and self.row.restoring:
            self.row, self.published, self.tables = None, None, {}

    def head(self):
        return self.row

    def manifest(self):
        return self.published

    def claim(self, seen, owner, address, takeover_ms):
        row = self.row
        if row and (row.log_id, row.epoch, row.turn) == (seen.log_id, seen.epoch, seen.turn):
            self.row = row._replace(
                epoch=row.epoch + 1, turn=0, owner=owner, address=address, takeover_ms=takeover_ms
            )

    def _fenced(self, fence, **changes):
        row = self.row
        if not row or (row.epoch, row.owner) != (fence.epoch, fence.owner) or row.turn >= fence.turn:
            return False
        self.row = row._replace(turn=fence.turn, **changes)
        return True

    def _mark_durable(self, fence, durable, **changes):
        return bool(self.row) and self._fenced(fence, durable=min(durable, self.row.end.position), **changes)

    def touch(self, fence, durable):
        return self.row.end if self._mark_durable(fence, durable) else None

    def append(self, fence, previous, frame, end):
        table = self.tables.get(extent_of(frame[0]))
        if table is None or self.row.end != previous:
            return False
        if landed := self._fenced(fence, durable=previous.position, end=end):
            table[frame[0]] = frame[1]
        return landed

    def publish(self, fence, manifest):
        if landed := self._fenced(fence):
            self.published = manifest
        return landed

    def finish_restore(self, fence):
        return self._fenced(fence, restoring=False)

    def release(self, fence, durable):
        return self._mark_durable(fence, durable, owner=None)

    def losses(self):
        return list(self.lost.values())

    def record_loss(self, witness):
        self.lost = {witness: Loss(witness)} | self.lost
        if self.row:
            self.row = self.row._replace(epoch=max(self.row.epoch, witness.epoch) + 1, turn=0, owner=None)

    def accept_loss(self, witness):
        self.lost = self.lost | {witness: self.lost[witness]._replace(accepted=True)}

    def mark_ids_skipped(self, fence):
        if landed := self._fenced(fence):
            self.lost = {witness: loss._replace(ids_skipped=True) for witness, loss in self.lost.items()}
        return landed

    def frames(self, start, stop):
        return [row for row in self.tables.get(extent_of(start), {}).items() if start <= row[0] < stop]

    def slices(self, refs):
        rows = self.tables.get(extent_of(refs[0][0]), {}).items()
        return [
            b"".join(
                data[max(0, start - at) : start + length - at] for at, data in rows if at < start + length
            )
            for start, length in refs
        ]

    def extents(self):
        return sorted(self.tables)

    def create_extent(self, extent):
        self.tables.setdefault(extent, {})

    def drop_extent(self, extent):
        if self.published and not self.published.needs(extent):
            self.tables.pop(extent, None)


class MemoryServer:
    def __init__(self):
        self.primary = Contents()
        self._replica = None  # None while it has all that the primary has.
        self._delayed = []

    def run(self, name, args, replicated=True):
        if not replicated and self._replica is None:
            self._replica = copy.copy(self.primary)
        before, lost = (self.primary.row, len(self.primary.tables)), self.primary.lost
        result = getattr(self.primary, name)(*args)
        # Only a transaction that writes waits for the standby, which then has all earlier ones too.
        wrote = (self.primary.row, len(self.primary.tables)) != before or self.primary.lost is not lost
        if replicated and wrote:
            self._replica = None
        return result

    def delay(self, name, args):
        self._delayed.append((name, args))

    def deliver_delayed(self):
        while self._delayed:
            self.run(*self._delayed.pop())

    def fail_over(self):
        """The standby is promoted."""
        self.primary, self._replica, self._delayed = self._replica or self.primary, None, []


class Link:
    name = "the log in memory"
    unreplicated = False

    def __init__(self, server, fate=lambda name: Fate.CLEAN, takeover_ms=200, latency=lambda: 0):
        self.server, self.fate, self.takeover_ms, self._latency = server, fate, takeover_ms, latency

    def disconnect(self):
        pass

    async def claim(self, seen, owner, address):
        await self._send("claim", seen, owner, address, self.takeover_ms)

    def __getattr__(self, name):
        getattr(Contents, name)
        return lambda *args: self._send(name, *args)

    async def _send(self, name, *args):
        await asyncio.sleep(self._latency())
        fate, result = self.fate(name), None
        if fate is Fate.DELAYED:
            self.server.delay(name, args)
        elif fate is not Fate.LOST:
            result = self.server.run(name, args, replicated=fate is not Fate.UNREPLICATED)
        await asyncio.sleep(self._latency())
        if fate is not Fate.CLEAN:
            raise Uncertain(fate.name.lower())
        return result
