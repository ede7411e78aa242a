"""One tenant, and the rule by which tenants take turns.

Turns are numbered like arrivals, from the ids. So a tenant's *rank* is a place: that of its next message, or
of the end of its last turn if that is later. The tenant with the lowest rank is served next.
"""

from qd.engine.state.rates import Bucket
from qd.engine.tables.runs import ID_LIMIT, Run
from qd.engine.tables.table import Table
from qd.records.schema import TenantRow
from qd.settings.config import NO_OWN_SETTINGS

Turn = tuple[int, int]
"""Where its last turn ended, or the one under way began; and the deliveries that it has had of that one."""

# The most that these take in a checkpoint.
_ROW_BYTES = 80
_SETTINGS_BYTES = 64
_TURN_BYTES = 16


def rank_in(turn: Turn, next_up: Run) -> int:
    place = turn[0] - next_up.priority * ID_LIMIT
    return place if turn[1] or place > next_up.place else next_up.place


def after(turn: Turn, delivered: Run, weight: int, now: int) -> Turn:
    """`now` is later than every arrival and turn so far."""
    began, used = turn
    if used + delivered.n >= weight:
        return now, (used + delivered.n) % weight
    return began if used else max(began, delivered.arrival), used + delivered.n


class Tenant(Bucket):
    __slots__ = (
        "_other_turns",
        "_priority",
        "_turn_at",
        "_turn_used",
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
        self.messages = self.ready = self.leased = 0
        """`messages` are all but the done. They and `ready` count purged ones until those are tidied."""
        self.own = NO_OWN_SETTINGS
        self.held_until = 0
        self.rank: int | None = None
        """No higher than its true rank, and None only if its lane is empty. A take corrects it."""
        self.filed_in: Table[tuple[int, str]] | None = None
        self.filed_at = 0
        # Most tenants use one priority, and need no map.
        self._priority = self._turn_at = self._turn_used = 0
        self._other_turns: dict[int, Turn] | None = None

    def turn(self, priority: int) -> Turn:
        if priority == self._priority:
            return self._turn_at, self._turn_used
        return self._other_turns.get(priority, (0, 0)) if self._other_turns else (0, 0)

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

    @property
    def turns(self) -> list[tuple[int, int, int]]:
        turns = [(self._priority, self._turn_at, self._turn_used)] if self._turn_at else []
        return turns + [(it, *turn) for it, turn in self._other_turns.items()] if self._other_turns else turns

    @property
    def footprint(self) -> int:
        size = _ROW_BYTES + len(self.name.encode()) + (self.own is not NO_OWN_SETTINGS) * _SETTINGS_BYTES
        return size + len(self._other_turns) * _TURN_BYTES if self._other_turns else size

    def row(self) -> TenantRow:
        settings = None if self.own is NO_OWN_SETTINGS else self.own.given
        terms = settings, self.held_until, self.spent or 0, self.spent_at
        return TenantRow(self.name, self.messages, self.ready, self.rank, self.turns, *terms)
