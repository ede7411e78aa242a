"""Operations on a queue's tenants: their settings, and the list of them."""

from collections.abc import Generator
from typing import Any

from qd.engine.commands.core import Engine, Result
from qd.engine.state.queue import Queue
from qd.engine.state.tenants import Tenants
from qd.engine.state.turns import Tenant
from qd.engine.tables.lanes import FRONT
from qd.engine.tables.runs import ID_LIMIT
from qd.errors import NotYet
from qd.settings.config import NO_OWN_SETTINGS, tenant_defaults

_RANKED_IN_SLICE = 2048
_SHOWN_IN_SLICE = 128
_WEIGHT_OF_RANKED = 64
_WEIGHT_OF_SHOWN = 2048


def configure(
    engine: Engine,
    queue: str,
    tenant: str,
    settings: dict[str, Any] | None = None,
    reset: bool = False,
    lift_hold: bool = False,
) -> Result:
    target = engine.state.queues.get(queue)
    known = target.tenants.by_name.get(tenant) if target and target.tenants else None
    own = (known.own if known else NO_OWN_SETTINGS).given
    merged, lifts = ({} if reset else own) | (settings or {}), bool(lift_hold and known and known.held_until)
    engine.check_if_new(queue)
    if target is None or (merged and not known):
        engine.require_room(0)
    elif merged and not own:
        engine.require_rows(target, "the disk is too full for more settings; drain a queue, or free space")
    if target is None or merged != own or lifts:
        engine.start_if_new(queue)
        engine.emit("configure_tenant", queue, tenant, merged, lifts)
    return {"settings": tenant_defaults(engine.settings_of(queue)._asdict()) | merged}


def listing(
    engine: Engine, name: str, order: str, after: str, most: int, contains: str = ""
) -> Generator[None, None, Result]:
    """It yields wherever other requests should have a turn. Only its first step can raise NotYet.

    An index by depth would cost every put and take. So this looks at every tenant, in either order.
    """
    queue = engine.state.queues.get(name)
    if queue is None or not (tenants := queue.tenants):
        return {"tenants": []}
    if queue.detached:
        raise NotYet
    by_depth, roster = order == "ready", tenants.by_name
    everyone, part = roster.names(), contains.casefold()
    best: list[tuple[int, str]] = []
    for start in range(0, len(everyone), _RANKED_IN_SLICE):
        if start:
            yield
        tenants.now, some = engine.rate_time, everyone[start : start + _RANKED_IN_SLICE]
        engine.batch.weight += _WEIGHT_OF_RANKED * len(some)
        some = [it for it in some if part in it.casefold()] if part else some
        keys = [(-roster.depth_of(it) if by_depth else 0, it) for it in some if it > after]
        keys = [key for key in keys if key < best[-1]] if len(best) == most else keys
        keys = [key for key in keys if (it := roster.look(key[1])) and not tenants.has_ceased(it)]
        best = sorted(best + keys)[:most]
    rows: list[Result] = []
    for index, (_, tenant_name) in enumerate(best):
        if index and not index % _SHOWN_IN_SLICE:
            yield
            tenants.now = engine.rate_time
        if tenant := roster.look(tenant_name):
            engine.batch.weight += _WEIGHT_OF_SHOWN
            rows.append(_row_of(queue, tenants, tenant, engine.wall))
    return {"tenants": sorted(rows, key=lambda row: (-row["ready"] * by_depth, row["name"]))}


def _row_of(queue: Queue, tenants: Tenants, tenant: Tenant, wall: int) -> Result:
    return {
        "name": tenant.name,
        "ready": tenant.ready,
        "leased": tenant.leased,
        "oldest_ready_ms": wall - _ready_since(queue, tenants, tenant.name, wall) if tenant.ready else 0,
        "paused": bool(tenant.own.paused),
        "settings": tenant.own.given,
        "held_by": tenants.held_by(tenant),
    } | ({"hold_ends_at_ms": tenant.held_until} if tenant.held_until else {})


def _ready_since(queue: Queue, tenants: Tenants, name: str, since: int) -> int:
    """Each priority is in the order of arrival."""
    for state, lanes in tenants.indexes.items():
        run = lanes.first_from(name, FRONT, table := queue.tables[state])
        while run:
            since = min(since, run.ready_at)
            run = lanes.first_from(name, (1 - run.priority) * ID_LIMIT, table) if run.priority else None
    return since
