"""Which messages a take gets where there are tenants. This changes only how they are filed."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from heapq import heappop, heappush
from itertools import count

from qd.engine.commands.core import Engine
from qd.engine.state.queue import Queue
from qd.engine.state.tenants import Tenants
from qd.engine.state.turns import Tenant, Turn, after, rank_in
from qd.engine.tables.pages import Row
from qd.engine.tables.runs import ID_LIMIT, Run
from qd.errors import NotYet
from qd.records.schema import TENANTED

_MOST_REFILED = 512
"""Before other requests get their turn."""
_WEIGHT_OF_REFILING = 4096

_Ranked = tuple[int, Tenant, Run]
"""A rank, its tenant, and that one's next run."""


def _catch_up(engine: Engine, tenants: Tenants) -> None:
    if tenants.catch_up(engine.rate_time, _MOST_REFILED) == _MOST_REFILED:
        raise _give_way(engine)


def _give_way(engine: Engine) -> NotYet:
    engine.batch.weight += _MOST_REFILED * _WEIGHT_OF_REFILING
    return NotYet()


def _next_tenant(engine: Engine, queue: Queue, tenants: Tenants, start: Row) -> _Ranked | None:
    """The first in the rotation from `start` on. A rank that turns out too low is corrected on the way."""
    lanes = tenants.indexes[TENANTED]
    for _ in range(_MOST_REFILED):
        if (filed := tenants.rotation.at_or_after(start)) is None:
            return None
        tenant = tenants.ensure(filed[1])
        run = lanes.head(tenant.name, queue.tenanted)
        rank = rank_in(tenant.turn(run.priority), run) if run else None
        if run and rank == filed[0]:
            return filed[0], tenant, run
        tenants.correct_rank(tenant.name, rank)
    raise _give_way(engine)


def first_in_turn(engine: Engine, queue: Queue, tenants: Tenants) -> Run | None:
    """The run that `in_turn` would begin with, at less cost."""
    _catch_up(engine, tenants)
    ranked = _next_tenant(engine, queue, tenants, ())
    if queue.ready.pages:
        run = queue.ready.first()
        if ranked is None or rank_in(tenants.nobody.turn(run.priority), run) < ranked[0]:
            return run
    return ranked[2] if ranked else None


@dataclass(slots=True)
class _Lane:
    """A tenant, as the deliveries planned so far would leave it."""

    tenant: Tenant
    allowance: int
    run: Run | None
    """What is left of the one in hand."""
    later_runs: Iterator[Run]
    priority: int
    turn: Turn

    def next_up(self) -> Run | None:
        self.run = run = self.run or next(self.later_runs, None)
        if run and run.priority != self.priority:
            self.priority, self.turn = run.priority, self.tenant.turn(run.priority)
        return run


def in_turn(
    engine: Engine,
    queue: Queue,
    tenants: Tenants,
    needs_slots: bool,
    must_wait: Callable[[Run], bool] | None = None,
) -> Iterator[Run]:
    """All that the tenants' limits allow, in the order of delivery. A lane ends at a run that `must_wait`."""
    # Those met so far, by a rank that may be too low. A tenant goes before an insert with the same place.
    lanes: list[tuple[int, bool, str, _Lane]] = []

    def enter(rank: int, tenant: Tenant, run: Run, allowance: int, later_runs: Iterator[Run]) -> None:
        lane = _Lane(tenant, allowance, run, later_runs, run.priority, tenant.turn(run.priority))
        heappush(lanes, (rank, not tenant.name, tenant.name, lane))

    _catch_up(engine, tenants)
    if first := next(untenanted := queue.ready.starting_at(), None):
        enter(
            rank_in(tenants.nobody.turn(first.priority), first), tenants.nobody, first, ID_LIMIT, untenanted
        )
    arrivals, unmet = count(engine.state.next_id), _next_tenant(engine, queue, tenants, ())
    passed_over = 0
    while (lanes or unmet) and passed_over < _MOST_REFILED:
        if unmet and (not lanes or unmet[0] <= lanes[0][0]):
            rank, tenant, head = unmet
            enter(*unmet, tenants.allowance(tenant, needs_slots), _behind(queue, tenants, tenant.name, head))
            unmet = _next_tenant(engine, queue, tenants, (rank, tenant.name + "\0"))
        rank, is_nobody, name, lane = heappop(lanes)
        if (run := lane.next_up()) is None:
            continue
        if must_wait and must_wait(run):
            passed_over += 1
            continue
        if (true_rank := rank_in(lane.turn, run)) == rank:
            weight, most = lane.tenant.own.weight or 1, lane.allowance
            next_priority = (1 - run.priority) * ID_LIMIT
            if (lanes and lanes[0][0] < next_priority) or (unmet and unmet[0] < next_priority):
                most = min(most, weight - (lane.turn[1] or 0))
            run, lane.run = run.split(most) if most < run.n else (run, None)
            yield run
            lane.turn, lane.allowance = after(lane.turn, run, weight, next(arrivals)), lane.allowance - run.n
            true_rank = lane.turn[0] - run.priority * ID_LIMIT
        if lane.allowance:
            heappush(lanes, (true_rank, is_nobody, name, lane))


def lane_of(queue: Queue, tenants: Tenants, name: str) -> Iterator[Run]:
    if head := tenants.indexes[TENANTED].head(name, queue.tenanted):
        yield head
        yield from _behind(queue, tenants, name, head)


def _behind(queue: Queue, tenants: Tenants, name: str, head: Run) -> Iterator[Run]:
    lanes, run = tenants.indexes[TENANTED], head
    while behind := lanes.behind(name, run, queue.tenanted):
        yield (run := behind)
