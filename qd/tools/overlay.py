"""Laying a checkpoint over a replay. What is left of it is right, and the replay fills its holes."""

from bisect import bisect_left
from collections.abc import Iterator
from heapq import merge
from itertools import chain
from operator import attrgetter

from qd.engine.state import ending, forwarding, leasing
from qd.engine.state.flows import Flows
from qd.engine.state.queue import Queue
from qd.engine.state.snapshot import Loader, leases_of, tenants_of
from qd.engine.state.state import State
from qd.engine.tables.runs import ID_LIMIT, Run, Span
from qd.engine.tables.spans import merged, within, without
from qd.records.entries import DETACHED
from qd.records.schema import (
    AFTER_LEASE,
    DEAD,
    DONE,
    HISTORY_INDEXES,
    READY,
    RECEIPTS,
    SHOWN_AS_READY,
    STATE_OF_TABLE,
    STATES,
    Receipt,
)
from qd.tools import standing
from qd.tools.checkpoints import Saved, SavedQueue
from qd.tools.flows import distrust_flows
from qd.tools.replay import Replay, drop, finish_tidying

_DONE_PLACES = "done_places"


def load(replay: Replay, saved: Saved) -> None:
    """For a whole checkpoint, with nothing replayed yet."""
    loader = Loader(replay.state)
    for entry in filter(None, [saved.counters, *saved.callers]):
        loader.load(entry)
    for queue in saved.flows, *saved.queues.values():
        _load_queue(loader, queue)


def _load_queue(loader: Loader, queue: SavedQueue) -> None:
    for entry, pages in queue.entries:
        loader.load(entry, list(filter(None, pages)))


def overlay(replay: Replay, saved: Saved, parcels_whole: bool) -> None:
    """For a damaged checkpoint, once all that is left of the log before it has been replayed.

    Compaction keeps a parcel of each live message. So if those are whole, the replay has missed none.
    """
    if replay.exact:
        return
    state, loader = replay.state, Loader(replay.state)
    for entry in filter(None, [saved.counters, *saved.callers]):
        loader.load(entry)
    replayed_flows = _exchange_flows(state, Flows(state.pool))  # What follows is no news to them.
    replay.doubted_below = ID_LIMIT
    if saved.counters:
        replay.reach(state.next_id)
    for name in state.queues.keys() - saved.queues.keys() if saved.names_every_queue else ():
        ending.delete(state, name)
        replay.named_schedules.pop(name, None)
    for name, queue in saved.queues.items():
        # Without the counters, places that the queue has in use could be given out again.
        if queue.whole and saved.counters:
            ending.delete(state, name)
            _load_queue(loader, queue)
            replay.adopted.pop(name, None)
            replay.named_schedules.pop(name, None)
            replay.sound_queues.add(name)
        else:
            _rebuild(replay, name, queue)
    replay.has_sound_flows = saved.flows.whole and saved.counters is not None
    _exchange_flows(state, Flows(state.pool) if replay.has_sound_flows else replayed_flows)
    if replay.has_sound_flows:
        _load_queue(loader, saved.flows)
    else:
        distrust_flows(state)
    finish_tidying(state)
    if saved.names_every_queue and replay.sound_queues >= saved.queues.keys():
        replay.vanished, replay.purged = [], []
    elif parcels_whole:
        replay.vanished = []  # A purge may still have taken one that the replay knew only by its parcel.


def _exchange_flows(state: State, flows: Flows) -> Flows:
    old, state.flows = state.flows, flows
    for queue in state.queues.values():
        queue.flows = flows
    return old


def _rebuild(replay: Replay, name: str, saved: SavedQueue) -> None:
    """From the runs that can be read, and those of the replay that may be the rest. Indexes are made anew."""
    state = replay.state
    leases = [row for entry, _ in saved.entries for row in leases_of(entry)]
    leased = [run for row in leases for run in row.runs]
    known = merged(
        run.span for run in chain(leased, *(_saved_runs(saved, it) for it in STATE_OF_TABLE.values()))
    )
    listed = _listed_as_done(saved)
    settled = known + listed
    replay.adopted[name] = without(replay.adopted[name], settled)
    replayed_done = list(state.changing(name).table_of(DONE).starting_at())
    schedules, subscriptions = (
        standing.schedules_of(state.queues[name]),
        standing.subscriptions_of(state.queues[name]),
    )
    receipts = [*state.queues[name].receipts.starting_at(), *saved.rows(RECEIPTS, Receipt)]
    if _has_every_live_run(saved):
        ending.delete(state, name)
        replay.sound_queues.add(name)
    drop(state, name, settled if name in state.queues else ())
    replayed = state.queues[name]
    terms: dict[int, tuple[list[Span], int, int, str, bool]] = {}
    for row in leases:
        spans, *_ = terms.setdefault(row.id, ([], row.id, row.lease_ms, row.holder, row.transient))
        spans += [run.span for run in row.runs]
    replay.leases_in_doubt -= terms.keys()
    for it in list(replayed.leased.leases.values()):
        terms.setdefault(it.id, ([run.span for run in it.runs], it.id, it.lease_ms, it.holder, it.transient))
        for run in state.extract_leased(it.id, None)[1]:
            replayed.link(READY, run)
    ending.delete(state, name)
    Loader(state).load(saved.entries[0][0])
    queue = state.queues[name]
    _rebuild_tenants(state, queue, saved, replayed)
    standing.rebuild(replay, queue, saved, schedules, subscriptions)
    for receipt in receipts:
        forwarding.receipt(state, name, *receipt)
    for run in leased:
        _seat(queue, READY, run)
    for which in queue.tables:
        for run in chain(_saved_runs(saved, which), replayed.tables[which].starting_at()):
            _seat(queue, which, run)
    recovered = _rebuild_history(state, queue, saved, replayed_done, known)
    if lost := without(listed, known + recovered):
        replay.lost_history[name] = lost
    next_lease = state.next_lease
    for id_ in sorted(terms):
        leasing.take(state, name, *terms[id_], 0)
    state.next_lease = next_lease


def _rebuild_tenants(state: State, queue: Queue, saved: SavedQueue, replayed: Queue) -> None:
    """Their settings, holds and rates. Their messages are counted as those are seated."""
    rows = {row.name: row for row in (replayed.tenants.freeze() if replayed.tenants else ())}
    rows |= {row.name: row for entry, _ in saved.entries for row in tenants_of(entry)}
    for row in rows.values():
        empty = row._replace(messages=0, ready=0, blocked=0, dead=0, rank=None)
        queue.ensure_tenants().load(empty, state.rate_clock.logged)


def _rebuild_history(
    state: State, queue: Queue, saved: SavedQueue, replayed: list[Run], known: list[Span]
) -> list[Span]:
    """`known` are the runs that were read. Return those with which the replay has filled the holes."""
    is_whole = saved.has_all_of(STATES[DONE].table)
    unread = without([] if is_whole else [run.span for run in replayed], known)
    found = [run.carve(first, n)[0] for run in replayed for first, n in _parts_in(run, unread)]
    state.end_history(queue)
    for run in merge(_saved_runs(saved, DONE), found, key=attrgetter("ended_at")):
        history = state.history_of(queue)
        history.add(run.replace(place=history.next_place))
    return unread


def _listed_as_done(saved: SavedQueue) -> list[Span]:
    """By the index, which may name messages whose own page is damaged."""
    return [(row.id, row.n) for row in saved.rows(_DONE_PLACES, HISTORY_INDEXES[_DONE_PLACES].row)]


def _parts_in(run: Run, spans: list[Span]) -> list[Span]:
    """`spans` are merged."""
    start, stop = bisect_left(spans, (run.id,)), bisect_left(spans, (run.id + run.n,))
    return within([run.span], spans[max(0, start - 1) : stop])


def _saved_runs(saved: SavedQueue, which: int) -> Iterator[Run]:
    return saved.rows(STATES[which].table, Run)


def _has_every_live_run(saved: SavedQueue) -> bool:
    return saved.has_all_entries and not any(
        label == DETACHED or (STATE_OF_TABLE.get(label, DONE) != DONE and not page)
        for label, _, page in saved.pages()
    )


def _seat(queue: Queue, which: int, run: Run) -> None:
    run = run.replace(indexed=True)
    queue.has_kept_messages |= run.keep_ms != 0
    queue.has_members |= run.flow is not None
    if run.tenant:
        queue.ensure_tenants().count_messages(run.tenant, run.n)
    if which == DEAD:
        queue.dead_total = max(queue.dead_total, run.place + run.n)
    elif run.key and run.place != AFTER_LEASE:
        queue.hold_key(run.key, run.id)
    if run.group and which in SHOWN_AS_READY:
        queue.arrive(run, run.arrival, run.ready_at)
    else:
        queue.link(which, run)
