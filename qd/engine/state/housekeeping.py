"""Records that no message's life depends on: settings, outcomes, and work in the background."""

from collections.abc import Mapping, Sequence
from typing import Any

from qd.engine.state.adding import revive
from qd.engine.state.ending import finish
from qd.engine.state.keeping import hold_to_budget
from qd.engine.state.once import ClientId
from qd.engine.state.queue import Queue
from qd.engine.state.state import State
from qd.records.position import Ref
from qd.records.schema import DONE, StoredBodies


def open_log(state: State, next_id: int, next_lease: int) -> None:
    state.next_id, state.next_lease = next_id, next_lease
    # A queue's burst starts full, where that gives away a second's worth at most.
    for queue in state.queues.values():
        if queue.bucket.spent and queue.burst <= queue.settings.rate_per_s:
            queue.bucket.spent = 0


def configure(state: State, name: str, settings: Mapping[str, Any]) -> None:
    """`settings` are all of its own."""
    queue = state.changing(name)
    _change_settings(state, queue, queue.defaults, settings)


def defaults(state: State, name: str, settings: Mapping[str, Any]) -> None:
    """`settings` are all that the patterns of the configuration give it."""
    queue = state.changing(name)
    _change_settings(state, queue, settings, queue.own_settings)


def _change_settings(
    state: State, queue: Queue, defaults: Mapping[str, Any], own: Mapping[str, Any] | None
) -> None:
    queue.configure(defaults, own)
    hold_to_budget(state, queue)
    if queue.tenants:
        state.set_alarm(queue)


def tidy(state: State, name: str, rows: int) -> None:
    """Work off some rows of the queue's detached tables."""
    queue = state.changing(name)
    while rows and queue.detached:
        table, rows = queue.detached[0], rows - 1
        run = table.runs.remove_first(table.runs.count)
        queue.unindex(table.state, run)
        if table.next_arrival:
            revive(state, queue, run, table.next_arrival, table.redriven_at)
            table.next_arrival += run.n
            queue.redriving -= run.n
        else:
            finish(state, queue, run, "purged", 0)
        if not table.runs.pages:
            queue.drop_tidied()
    if not queue.detached:
        state.queues_to_tidy.pop(name, None)
        if state.awaited and state.flows.has_any_in(name):
            state.report_all_flows()
    state.set_alarm(queue)


def free_keys(state: State, name: str, entries: Sequence[tuple[int, str]]) -> None:
    queue = state.changing(name)
    for held_until, key in entries:
        queue.key_deadlines.discard((held_until, key))
        # Format 1 could leave a deadline behind, whose key may since have a new owner.
        if (row := queue.keys.find(key)) and row[2] == held_until:
            queue.keys.discard(row)


def move(state: State, name: str, id_: int, old_position: int, stored: StoredBodies, done: bool) -> None:
    """Compaction copied the run that begins at `id_`. Only a repair needs to be told that it is `done`."""
    queue = state.changing(name)
    found, n = queue.find_even_done(id_), stored[0]
    if found is None or (*found.run.span, found.run.position) != (id_, n, old_position):
        return
    new = found.run.moved_to(stored)
    if found.state != DONE:
        queue.size += new.size - found.run.size
    queue.amend(found, new)


def move_attachment(state: State, name: str, id_: int, old: Ref, new: Ref) -> None:
    """Compaction copied an attachment of the run that holds `id_`."""
    queue = state.changing(name)
    if found := queue.find_even_done(id_):
        queue.amend(found, found.run.with_attachments_moved({old: new}))


def backed_up(state: State, taken_at: int) -> None:
    """Of two backups that overlap, the older may be the last to finish."""
    state.last_backup_at = max(state.last_backup_at, taken_at)


def once(state: State, client: ClientId, seq: int, floor: int, outcome: bytes) -> None:
    state.outcomes.keep(client, seq, floor, outcome, state.now)


def forget(state: State, clients: Sequence[ClientId]) -> None:
    for client in clients:
        state.outcomes.forget(client)
