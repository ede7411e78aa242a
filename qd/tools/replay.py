"""Replay that goes on where records are missing, and keeps account of what that may have cost.

Until the first gap it is the daemon's own replay. After one, a record may name a lease or a message that
the state lacks, and a parcel may be all that is left of a put. In doubt, a message is kept.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from heapq import merge
from typing import Any

from qd.engine.commands.core import OPEN_JUMP
from qd.engine.state import (
    adding,
    dissolving,
    ending,
    forwarding,
    freeing,
    housekeeping,
    joining,
    keeping,
    leasing,
    replacing,
    scheduling,
)
from qd.engine.state.apply import apply
from qd.engine.state.flows import Flow
from qd.engine.state.leases import Lease
from qd.engine.state.queue import Queue
from qd.engine.state.state import State
from qd.engine.tables.runs import ID_LIMIT, Run, Span
from qd.engine.tables.spans import within, without
from qd.engine.tables.table import Pool
from qd.records.flows import Stage
from qd.records.parcel import Parcel
from qd.records.position import Ref
from qd.records.schema import (
    AFTER_LEASE,
    DEAD,
    DELAYED,
    DONE,
    PURGED,
    READY,
    RECORDS,
    WAITING,
    AfterGap,
    Record,
    StoredBodies,
)
from qd.settings.config import Tuning
from qd.tools.source import Source

FROM_ANOTHER_LOG = 0
"""The old position in the moves with which a restored log begins. Only its checkpoint says the rest."""


def runs_of(queue: Queue) -> Iterator[Run]:
    """All but the done, and those of detached tables. The queue must not change meanwhile."""
    for lease in queue.leased.leases.values():
        yield from lease.runs
    for table in queue.tables.values():
        yield from table.starting_at()


def finish_tidying(state: State) -> None:
    for name in list(state.queues_to_tidy):
        housekeeping.tidy(state, name, ID_LIMIT)


def stored_runs_of(queue: Queue) -> Iterator[Run]:
    """As `runs_of`, with the done."""
    yield from runs_of(queue)
    yield from queue.table_of(DONE).starting_at()


def drop(state: State, name: str, spans: Iterable[Span]) -> None:
    """Leave no trace of these messages, not even as done. Their flows are not told."""
    queue = state.changing(name)
    for first, n in spans:
        id_, end = first, first + n
        while id_ < end:
            if (found := queue.find_even_done(id_)) is None:
                id_ += 1
            elif found.state == DONE:
                id_ += keeping.discard(state, queue, found.run, id_, end - id_).n
            else:
                ((_, run),) = state.extract(queue, [(id_, min(end, sum(found.run.span)) - id_)])
                ending.finish(state, queue, run.replace(keep_ms=0, flow=None), "cancelled", run.ready_at)
                id_ += run.n


def forget_now(state: State, name: str, at: int, have_ended: bool = True) -> None:
    """If its members `have_ended`, whatever is left of them is due to lost records."""
    if flow := state.flows.get(name):
        for _, id_, n, stage, _, queue in list(state.flows.members.between(flow.number, 0)):
            if stage < Stage.ACKED:
                if have_ended and queue in state.queues:
                    drop(state, queue, [(id_, n)])
                state.flows.mark(name, id_, n, Stage.ACKED)
        dissolving.forget_flow(state, name)
        freeing.settle(state, name, at, ID_LIMIT)


def void_leases(state: State, at: int) -> int:
    """Each message returns to its place with the attempt unspent, or gives way to its follow-up.

    Return how many were leased.
    """
    count = 0
    for id_ in list(state.leases):
        if lease := state.lease(id_):
            count += sum([run.n for run in lease.runs])
            leasing.release(state, id_, None, at, 0, hold_tenant=False)
    # Where records are lost, a follow-up may have nothing left to follow.
    for queue in state.queues.values():
        for run in list(queue.tables[DELAYED].starting_at((AFTER_LEASE,))):
            adding.start_follow_up(state, queue, run, at)
    return count


class Replay:
    def __init__(self, source: Source) -> None:
        self._source, tuning = source, Tuning()
        self.state = State(Pool(tuning.page_rows, tuning.open_pages))
        self.exact = True
        self.sound_queues: set[str] = set()
        """Those that a checkpoint has set right since the last gap."""
        self.has_sound_flows = True
        """Likewise."""
        self.doubted_below = 0
        """A lost record may have finished any message with a lower id."""
        self.leases_in_doubt: set[int] = set()
        """Open at the last gap."""
        self.orphan_acks = 0
        self.adopted: defaultdict[str, list[Span]] = defaultdict(list)
        """Known only from their parcels."""
        self.vanished: list[Span] = []
        """Ids that lost frames may have issued. The last span may reach ID_LIMIT."""
        self.purged: list[Span] = []
        """Ids that a purge took here, and may have spared in the daemon."""
        self.lost_history: dict[str, list[Span]] = {}
        """Done messages that lay in a damaged page of the checkpoint."""
        self.named_schedules: defaultdict[str, set[str]] = defaultdict(set)
        """Known to exist, though their terms may be lost."""
        self.nameless_schedules = 0
        """Lost with a damaged page of the checkpoint."""
        self.paused_schedules: defaultdict[str, set[str]] = defaultdict(set)
        self.unsure_subscribers: set[str] = set()
        """These two stand in for damaged pages, as older records had them."""
        self.delivered: defaultdict[str, list[Span]] = defaultdict(list)
        self.finished: list[Span] = []
        """These two tell what later records say of messages from before the last gap."""
        self._leased: dict[int, Sequence[Span]] = {}
        """Which of those messages each lease is sure to hold, be they in the state or not."""
        self._highest_id = self._latest_put_at = 0

    def gap(self, hides_puts: bool) -> None:
        state = self.state
        self.exact, self.sound_queues, self.doubted_below = False, set(), ID_LIMIT
        self.leases_in_doubt, self.has_sound_flows = set(state.leases), False
        self._leased.clear()
        if hides_puts and not self._is_vanishing:
            self.vanished.append((state.next_id, ID_LIMIT - state.next_id))
        finish_tidying(state)

    @property
    def _is_vanishing(self) -> bool:
        return bool(self.vanished) and sum(self.vanished[-1]) == ID_LIMIT

    def doubts(self, flow: Flow) -> bool:
        """Whether a lost record may have given it a member."""
        return not self.has_sound_flows and flow.number < self.doubted_below

    def reach(self, next_id: int) -> None:
        """No id from this one on was issued in a gap so far."""
        if self.doubted_below == ID_LIMIT:
            self.doubted_below = next_id
        if self._is_vanishing:
            self.vanished[-1] = self.vanished[-1][0], next_id - self.vanished[-1][0]

    def apply(self, records: Iterable[Record]) -> None:
        state = self.state
        for record in records:
            if self.exact and record[0] in ("move", "move_schedule") and record[3] == FROM_ANOTHER_LOG:
                self.gap(hides_puts=False)
            if self.exact:
                apply(state, record)
                continue
            self._highest_id = max(self._highest_id, state.next_id)
            kind, *facts = record
            if (after_gap := RECORDS[kind].after_gap) is AfterGap.INTERPRET:
                getattr(self, f"_{kind}")(*facts)
            elif after_gap is AfterGap.APPLY or state.lease(facts[0]):
                apply(state, record)
            # The slices in the log were cut for other tables than these.
            finish_tidying(state)

    def adopt(self, position: int, length: int, parcel: Parcel) -> None:
        """A put or a move wrote this parcel, so its messages were alive then."""
        name, first, put_at, _ = parcel.label
        self._adopt_missing(name, first, len(parcel.bodies), position, length, put_at)

    def _adopt_missing(self, name: str, first: int, n: int, position: int, length: int, at: int) -> None:
        state = self.state
        next_id = max(state.next_id, first + n)
        for id_, count in list(_absent(state.changing(name), first, n)):
            # Sizes are taken from the bodies when those are copied.
            adding.put(
                state, name, id_, at, StoredBodies(count, 0, b"", position, length, 0), {"slot": id_ - first}
            )
            self.adopted[name].append((id_, count))
        state.next_id = next_id

    def mend_groups(self) -> None:
        """Where the end of a group's head was lost, its successor has been free to be ready beside it."""
        for queue in () if self.exact else self.state.queues.values():
            for run in [
                it for it in merge(queue.ready.starting_at(), queue.tenanted.starting_at()) if it.group
            ]:
                queue.unlink(READY, run)
                queue.arrive(run, run.arrival, run.ready_at)

    # The kinds that the schema leaves to be interpreted.

    def _atomic(self, records: Sequence[Record]) -> None:
        self.state.flows.begin_atomic()
        self.apply(records)
        self.state.flows.end_atomic()

    def _open(self, next_id: int, next_lease: int) -> None:
        self.reach(max(self.state.next_id, next_id - OPEN_JUMP))
        housekeeping.open_log(self.state, next_id, next_lease)

    def _put(self, name: str, id_: int, at: int, stored: Any, options: Any) -> None:
        self.reach(id_)
        self._latest_put_at = at
        if options and "key" in options:
            self.state.changing(name).free_key(options["key"])  # The end of its last owner may be lost.
        # A plain message is found by its place, which this state may already have given to another.
        adding.put(self.state, name, id_, at, stored, options or ({} if id_ < self._highest_id else None))

    def _replace(
        self, name: str, id_: int, at: int, stored: Any, options: Any, replaced: int | None, follows: bool
    ) -> None:
        self.reach(id_)
        self._latest_put_at = at
        self._finish([] if replaced is None else [(replaced, 1)])
        replacing.replace(self.state, name, id_, at, stored, options, replaced, follows)

    def _move(self, name: str, id_: int, old_position: int, stored: Any, done: bool) -> None:
        housekeeping.move(self.state, name, id_, old_position, stored, done)
        n, _, _, position, length, _ = stored
        if done:
            # If its end is among the lost records, its story is lost too. It must not run again.
            self._finish([(id_, n)])
            queue = self.state.changing(name)
            drop(self.state, name, [(it, 1) for it in range(id_, id_ + n) if queue.find(it)])
        elif any(_absent(self.state.changing(name), id_, n)):
            found = self._source.parcel(position, length)
            at = found.label[2] if found else self._latest_put_at
            self._adopt_missing(name, id_, n, position, length, at)

    def _take(self, name: str, spans: Sequence[Span], lease: int, *terms: Any) -> None:
        self._prepare_lease(name, spans, lease, must_be_due=True)
        leasing.take(self.state, name, spans, lease, *terms)

    def _forward(self, name: str, spans: Sequence[Span], lease: int, holder: str) -> None:
        self._prepare_lease(name, spans, lease, must_be_due=False)
        forwarding.forward(self.state, name, spans, lease, holder)

    def _prepare_lease(self, name: str, spans: Sequence[Span], lease: int, must_be_due: bool) -> None:
        if early := [span for span in spans if span[0] < self.doubted_below]:
            self.delivered[name] += early
            self._leased[lease] = early
        for first, n in spans:
            self._make_ready(name, first, first + n, must_be_due)

    def _make_ready(self, name: str, id_: int, end: int, must_be_due: bool) -> None:
        """A lost record did. A lease must hold places among the ready, since it may return them there."""
        state, next_id = self.state, self.state.next_id
        queue = state.changing(name)
        while id_ < end:
            found = queue.find(id_)
            stop = min(end, found.run.id + found.run.n) if found else id_ + 1
            # Their own ids serve as arrivals, which no other message can have.
            state.next_id = id_
            if found and found.state == DELAYED and (must_be_due or found.run.place == AFTER_LEASE):
                if found.run.place == AFTER_LEASE and found.run.key:
                    queue.hold_key(found.run.key, id_)
                adding.due(state, name, [(id_, stop - id_)])
            elif found and found.state == WAITING:
                queue.arrive(queue.cut(found, id_, stop - id_), id_, found.run.ready_at)
            elif found and found.state == DEAD:
                adding.redrive(state, name, found.run.ready_at, [(id_, stop - id_)])
            id_ = stop
        state.next_id = next_id

    def _take_each(self, name: str, first: int, lease: int, lease_ms: int, holders: Any, *terms: Any) -> None:
        for index, holder in enumerate(holders):
            self._take(name, [(first + index, 1)], lease + index, lease_ms, holder, *terms)

    def _hand_over(self, name: str, id_: int, at: int, stored: Any, options: Any, *terms: Any) -> None:
        self._put(name, id_, at, stored, options)
        self._take(name, [(id_, 1)], *terms, at)

    def _pop(self, name: str, spans: Sequence[Span], at: int) -> None:
        self._finish(spans)
        ending.pop(self.state, name, spans, at)

    def _remove(self, name: str, spans: Sequence[Span], at: int) -> None:
        self._finish(spans)
        ending.remove(self.state, name, spans, at)

    def _ack(self, lease: int, spans: Sequence[Span] | None, at: int, result: Ref | None) -> None:
        state, held = self.state, self._leased.get(lease, ())
        self._finish(held if spans is None else spans)
        known = state.lease(lease)
        if spans is not None:
            for name in [known.queue] if known else list(state.queues):
                queue = state.changing(name)
                for _, run in state.extract(queue, spans):
                    ending.finish(state, queue, run, "acked", at, result)
        elif not known:
            self.orphan_acks += not held
        elif not self._may_hold_fewer(known):
            is_for_one = sum([run.n for run in known.runs]) == 1
            ending.ack(state, lease, None, at, result if is_for_one else None)

    def _may_hold_fewer(self, lease: Lease) -> bool:
        """A lost record may have handed back any of its messages, though not the only one."""
        in_doubt = lease.id in self.leases_in_doubt and lease.queue not in self.sound_queues
        return in_doubt and sum([run.n for run in lease.runs]) > 1

    def _ack_each(self, leases: Sequence[int], at: int) -> None:
        for lease in leases:
            self._ack(lease, None, at, None)

    def _nack(self, lease: int, at: int, error: Any, fates: Sequence[Any]) -> None:
        self._hand_back(lease, [fate[:2] for fate in fates])
        for fate in fates:
            if self.state.lease(lease):
                leasing.nack(self.state, lease, at, error, [fate])

    def _release(self, lease: int, spans: Sequence[Span] | None, *terms: Any) -> None:
        self._hand_back(lease, spans or ())
        if self.state.lease(lease):
            leasing.release(self.state, lease, spans, *terms)

    def _purge(self, name: str, which: str) -> None:
        """A lost record may have taken a message out of the state that is purged."""
        tables = {} if name in self.sound_queues or which == "done" else self.state.changing(name).tables
        runs = [run.span for at in PURGED[which] if tables for run in tables[at].starting_at()]
        self.purged += within(runs, [(0, min(self.doubted_below, self.state.next_id))])
        if which == "waiting":
            for run in self.state.changing(name).tables[WAITING].starting_at():
                # It may wait only because the repair could not tell that it was free.
                if (flow := self.state.flows.look(run.flow or "")) and self.doubts(flow):
                    self.purged.append(run.span)
        ending.purge(self.state, name, which)

    def _purge_ids(self, name: str, spans: Sequence[Span], at: int) -> None:
        self._finish(spans)
        ending.purge_ids(self.state, name, spans, at)

    def _redrive(self, name: str, at: int, spans: Sequence[Span] | None) -> None:
        if self.state.changing(name).tables[DEAD].count:
            adding.redrive(self.state, name, at, spans)

    def _bury(self, name: str, id_: int, error: str, popped: Any, at: int) -> None:
        is_gone = self.state.changing(name).find(id_) is None
        ending.bury(self.state, name, id_, error, popped if is_gone else None, at)

    def _advance(self, name: str, schedule: str, *facts: Any) -> None:
        self.named_schedules[name].add(schedule)
        scheduling.advance(self.state, name, schedule, *facts)

    def _unschedule(self, name: str, schedule: str) -> None:
        self.named_schedules[name].discard(schedule)
        self.paused_schedules[name].discard(schedule)
        scheduling.unschedule(self.state, name, schedule)

    def _join(self, name: str, number: int, queue: str, id_: int, n: int, at: int, *terms: Any) -> None:
        self.reach(id_)
        flows, (_, after, _) = self.state.flows, terms
        if (flow := flows.get(name)) and (flow.number != number or flow.is_forgotten):
            forget_now(self.state, name, at)
        joining.join(self.state, name, number, queue, id_, n, at, *terms)
        if after and (flow := flows.get(name)) and self.doubts(flow):
            flows.mark(name, id_, n, Stage.WAITING)

    def _settle(self, name: str, at: int, rows: int) -> None:
        if (flow := self.state.flows.get(name)) and (flow.cursor or not self.doubts(flow)):
            freeing.settle(self.state, name, at, rows)

    def _forget_flow(self, name: str) -> None:
        forget_now(self.state, name, self._latest_put_at)

    def _delete(self, name: str) -> None:
        self.named_schedules.pop(name, None)
        self.paused_schedules.pop(name, None)
        ending.delete(self.state, name)

    def _hand_back(self, lease: int, spans: Sequence[Span]) -> None:
        if lease in self._leased:
            self._leased[lease] = without(self._leased[lease], spans)

    def _finish(self, spans: Sequence[Span]) -> None:
        self.finished += [span for span in spans if span[0] < self.doubted_below]


def _absent(queue: Queue, first: int, n: int) -> Iterator[Span]:
    id_, end = first, first + n
    while id_ < end:
        start = id_
        while id_ < end and not (found := queue.find_even_done(id_)):
            id_ += 1
        if id_ > start:
            yield start, id_ - start
        if found:
            id_ = found.run.id + found.run.n
