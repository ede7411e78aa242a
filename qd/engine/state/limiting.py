"""What a delivery costs in turns and rates, and the records that set a tenant's limits."""

from collections.abc import Mapping, Sequence
from operator import attrgetter
from typing import Any

from qd.engine.state.queue import Queue
from qd.engine.state.state import State
from qd.engine.tables.runs import Run

_tenant_of = attrgetter("tenant")


def tick(state: State, rate_ms: int, at: int) -> None:
    state.rate_clock.logged, state.rate_clock.logged_at = rate_ms, at


def note_deliveries(state: State, queue: Queue, runs: Sequence[Run]) -> None:
    """These have left their tables, in this order."""
    now = state.rate_clock.logged
    if rate := queue.settings.rate_per_s:
        queue.bucket.spend(sum([run.n for run in runs]), rate, queue.burst, now)
    # With no tenant beside them, the other messages have nobody to take turns with.
    if (tenants := queue.tenants) and (queue.tenanted.pages or any(map(_tenant_of, runs))):
        for run in runs:
            tenants.note_delivery(run, state.draw_arrivals(1), now)


def configure_tenant(
    state: State, name: str, tenant: str, settings: Mapping[str, Any], lift_hold: bool
) -> None:
    """`settings` are all of its own."""
    queue = state.changing(name)
    queue.ensure_tenants().configure(tenant, settings, lift_hold)
    state.set_alarm(queue)


def forget_tenants(state: State, name: str, names: Sequence[str]) -> None:
    tenants = state.changing(name).ensure_tenants()
    for tenant in names:
        tenants.forget(tenant)


def end_holds(state: State, name: str, entries: Sequence[tuple[int, str]]) -> None:
    tenants = state.changing(name).ensure_tenants()
    for until, tenant in entries:
        tenants.end_hold(tenant, until)
