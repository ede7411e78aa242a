"""One tenant, and the rule by which tenants take turns.

Turns are numbered like arrivals, from the ids. So a tenant's *rank* is a place: that of its next message, or
of the end of its last turn if that is later. The tenant with the lowest rank is served next.

A turn *begins*, and so fixes the rank, as soon as a message leaves the tenant's lane in any way. Otherwise
one whose messages expire within a round would fall back each time, and never be served.
"""

from operator import attrgetter

import msgpack

from qd.engine.state.rates import Bucket
from qd.engine.tables.runs import ID_LIMIT, Run
from qd.records.entries import TenantRow
from qd.settings.config import NO_OWN_SETTINGS, TenantSettings

Turn = tuple[int, int | None]
"""Where the last turn ended, and None; or where the one under way began, and its deliveries so far."""
_NO_TURN = 0, None

# The most that these take in a checkpoint.
_ROW_BYTES = 96
_SETTINGS_BYTES = 64
_TURN_BYTES = 16


def rank_in(turn: Turn, next_up: Run) -> int:
    place = turn[0] - next_up.priority * ID_LIMIT
    return place if turn[1] is not None or place > next_up.place else next_up.place


def begun(turn: Turn, arrival: int) -> tuple[int, int]:
    """`arrival` is that of the next message."""
    at, used = turn
    return (max(at, arrival), 0) if used is None else (at, used)


def after(turn: Turn, delivered: Run, weight: int, now: int) -> Turn:
    """`now` is later than every arrival and turn so far."""
    used = (turn[1] or 0) + delivered.n
    return (now, used % weight or None) if used >= weight else (begun(turn, delivered.arrival)[0], used)


class Tenant(Bucket):
    __slots__ = (
        "_other_turns",
        "_priority",
        "_turn_at",
        "_turn_used",
        "blocked",
        "dead",
        "filed_at",
        "filed_in",
        "held_until",
        "leased",
        "messages",
        "name",
        "own",
        "rank",
        "ready",
    )

    def __init__(self, name: str) -> None:
        self.name = name
        self.spent, self.spent_at = 0.0, 0
        self.messages = self.ready = self.blocked = self.leased = self.dead = 0
        """`messages` are all but the done. A purge or a redrive changes these counts only as it is tidied."""
        self.own = NO_OWN_SETTINGS
        self.held_until = 0
        self.rank: int | None = None
        """No higher than its true rank, and None only if its lane is empty. A take corrects it."""
        self.filed_in: int | None = None
        self.filed_at = 0
        # Most tenants use one priority, and need no map.
        self._priority = self._turn_at = 0
        self._turn_used: int | None = None
        self._other_turns: dict[int, Turn] | None = None

    def packed(self) -> bytes:
        """For memory only: `row` is what is stored."""
        return _pack((*_values_of(self), None if self.own is NO_OWN_SETTINGS else self.own))

    @classmethod
    def unpacked(cls, name: str, packed: bytes) -> "Tenant":
        tenant, values = cls(name), msgpack.unpackb(packed, use_list=False, strict_map_key=False)
        for attribute, value in zip(_PACKED, values, strict=False):
            setattr(tenant, attribute, value)
        if own := values[-1]:
            tenant.own = TenantSettings(*own)
        return tenant

    @staticmethod
    def ready_in(packed: bytes) -> int:
        return int(msgpack.unpackb(packed, strict_map_key=False)[_PACKED.index("ready")])

    @property
    def is_vacant(self) -> bool:
        return not self.messages and self.own is NO_OWN_SETTINGS

    @property
    def is_stopped(self) -> bool:
        return bool(self.own.paused or self.held_until)

    def turn(self, priority: int) -> Turn:
        if priority == self._priority:
            return self._turn_at, self._turn_used
        return self._other_turns.get(priority, _NO_TURN) if self._other_turns else _NO_TURN

    def set_turn(self, priority: int, turn: Turn) -> int:
        """Return by how much its footprint has grown."""
        if priority == self._priority or not self._turn_at:
            self._priority, (self._turn_at, self._turn_used) = priority, turn
            return 0
        if self._other_turns is None:
            self._other_turns = {}
        is_new = priority not in self._other_turns
        self._other_turns[priority] = turn
        return is_new * _TURN_BYTES

    def forget_turns(self) -> None:
        (self._turn_at, self._turn_used), self._other_turns = _NO_TURN, None

    @property
    def turns(self) -> list[tuple[int, int, int | None]]:
        turns = [(self._priority, self._turn_at, self._turn_used)] if self._turn_at else []
        return turns + [(it, *turn) for it, turn in self._other_turns.items()] if self._other_turns else turns

    @property
    def footprint(self) -> int:
        size = _ROW_BYTES + len(self.name.encode()) + (self.own is not NO_OWN_SETTINGS) * _SETTINGS_BYTES
        return size + len(self._other_turns) * _TURN_BYTES if self._other_turns else size

    def row(self) -> TenantRow:
        settings = None if self.own is NO_OWN_SETTINGS else self.own.given
        terms = settings, self.held_until, self.spent or 0, self.spent_at
        return TenantRow(
            self.name, self.messages, self.ready, self.blocked, self.dead, self.rank, self.turns, *terms
        )


_PACKED = [name for name in (*Bucket.__slots__, *Tenant.__slots__) if name not in ("name", "own")]
_values_of = attrgetter(*_PACKED)
_pack = msgpack.Packer().pack
