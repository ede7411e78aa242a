"""All that a log still describes, and an account of the rest. Verify, repair and restore begin here."""

import time
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import chain, filterfalse

from qd.engine.state import ending, housekeeping, scheduling
from qd.engine.tables.runs import Run, Span
from qd.engine.tables.spans import merged, within, without
from qd.records import parcel
from qd.records.frame import Frame
from qd.records.parcel import Body
from qd.records.position import NO_CHECKPOINT, Damage, Ref, extent_of, position_at
from qd.records.schema import DEAD, DONE
from qd.settings.config import KIB
from qd.tools import overlay, quarantine, standing
from qd.tools.archive import Described
from qd.tools.checkpoints import Saved, find_checkpoints
from qd.tools.flows import mend_flows
from qd.tools.replay import Replay, drop, finish_tidying, runs_of, stored_runs_of, void_leases
from qd.tools.source import Cost, Flaw, Progress, Source, parcels_in
from qd.tools.walk import Hole, walk

ByQueue = dict[str, list[Span]]
NamesByQueue = dict[str, list[str]]

_SHARED_PARCEL_BYTES = 128 * KIB
_CACHED_PARCELS = 256
_BODY_LOST = "its body was damaged, and no other copy was found"


@dataclass(slots=True)
class Losses:
    bodies: ByQueue = field(default_factory=dict)
    """These are kept as dead letters."""
    history: ByQueue = field(default_factory=dict)
    """Done messages that are lost, or whose body or result is. None of them runs again."""
    messages: ByQueue = field(default_factory=dict)
    ids: list[Span] = field(default_factory=list)
    """Issued in lost frames, to messages of which nothing is known, or to none. May reach to ID_LIMIT."""
    options: ByQueue = field(default_factory=dict)
    """Known only by their bodies and headers. These are kept as dead letters."""
    order: ByQueue = field(default_factory=dict)
    """Another message of their group may belong ahead of them. These are kept as dead letters."""
    acks: ByQueue = field(default_factory=dict)
    """Leased when the lost records began, and not known to have been settled since."""
    orphan_acks: int = 0
    """Acks of leases whose take is lost."""
    doubted: ByQueue = field(default_factory=dict)
    """Every message that a lost record could have finished or rescheduled."""
    schedules: NamesByQueue = field(default_factory=dict)
    nameless_schedules: int = 0
    templates: NamesByQueue = field(default_factory=dict)
    """These schedules are kept, and put dead letters until they are sent again."""
    paused_schedules: NamesByQueue = field(default_factory=dict)
    """Their latest terms are lost, so the repair paused them."""
    subscribers: list[str] = field(default_factory=list)
    """Queues that may lack subscriptions, or have some back that were removed."""
    flows: list[str] = field(default_factory=list)
    """Made anew from their messages, so they may lack members."""
    inputs: ByQueue = field(default_factory=dict)
    """What they wait for may not all be known. These are kept as dead letters."""
    records: bool = False
    """Whether any part of the history is missing."""
    end_unknown: bool = False
    """Whether frames could be missing from the end with nothing to show it."""


class Salvage:
    def __init__(self, source: Source, progress: Progress) -> None:
        self._source, self._progress = source, progress
        self._replay = Replay(source)
        self._shared_parcel = lru_cache(_CACHED_PARCELS)(source.parcel)
        self._copies: dict[tuple[str, int], Ref] = {}
        self._dropped_means_ended = source.has_manifest
        """A message whose extent was dropped has ended, unless it was moved to a place that is damaged."""
        self._now_ms = time.time_ns() // 1_000_000
        self.state = self._replay.state
        self.flaws = list(source.flaws)
        self.losses = Losses(end_unknown=not source.has_manifest)
        self._read_log(self._usable_checkpoints())
        if isinstance(source, Described):
            # A backup cannot hold the record of its own end.
            housekeeping.backed_up(self.state, source.description["taken_at_ms"])
        self.losses.history = self._replay.lost_history
        finish_tidying(self.state)
        leased = self._leased_in_doubt()
        self.voided = void_leases(self.state, self._now_ms)
        """How many messages were leased."""
        self._replay.mend_groups()
        self._check_bodies()
        self._check_attachments()
        self._check_templates()
        if not self._replay.exact:
            self._account(leased)
            self._account_for_standing()
            self._quarantine()
            self.losses.flows, self.losses.inputs = mend_flows(self._replay, self._now_ms)
        self.flaws.sort(key=lambda flaw: flaw.position)

    def _usable_checkpoints(self) -> list[Saved]:
        """The newest whole one, be it that of the empty log; then the newest, if that is damaged."""
        source = self._source
        newest = Saved(source, source.checkpoint)
        if not newest.flaws:
            return [newest]
        for checkpoint in reversed(find_checkpoints(source, self._progress)):
            if checkpoint.start.position < newest.start and not (older := Saved(source, checkpoint)).flaws:
                return [older, newest]
        return [Saved(source, NO_CHECKPOINT), newest]

    def _read_log(self, checkpoints: list[Saved]) -> None:
        source, replay = self._source, self._replay
        base, *pending = checkpoints
        start, previous = base.start, None
        overlay.load(replay, base)
        with self._progress("Reading the log", sum(source.sizes.values())) as advance:
            for step in walk(source, advance):
                stop = step.header.end.position if isinstance(step, Frame) else step.position
                if isinstance(step, Flaw):
                    self.flaws.append(step)
                    stop = step.stop
                if pending and stop > pending[0].start:
                    if isinstance(step, Flaw) and step.position < pending[0].start:
                        self._bridge(step, start, pending[0].start)
                    start = pending[0].start
                    self._overlay(pending.pop())
                if stop <= start:
                    continue
                if isinstance(step, Frame):
                    replay.apply(records := step.records())
                    previous = None if records else step
                elif isinstance(step, Hole):
                    replay.gap(hides_puts=True)
                    previous = None
                else:
                    self._bridge(step, start, stop)
                    if previous and step.cost is not Cost.NOTHING:
                        # Where a frame's records found no room, they are in the next.
                        self._adopt(previous.header.position, previous.data)
                        previous = None
        if pending:
            self._overlay(pending.pop())
        self._add_flaws(checkpoints[-1].flaws)

    def _overlay(self, saved: Saved) -> None:
        its_own = {flaw[:2] for flaw in saved.flaws}
        others = [
            it for it in self.flaws if not it.file and it.position < saved.start and it[:2] not in its_own
        ]
        self._dropped_means_ended &= not others
        overlay.overlay(self._replay, saved, parcels_whole=self._dropped_means_ended)

    def _bridge(self, flaw: Flaw, start: int, stop: int) -> None:
        """Keep the messages whose parcels lie in this part of the flaw."""
        if flaw.cost is Cost.NOTHING:
            return
        self._replay.gap(hides_puts=flaw.cost is Cost.FRAMES)
        start = max(start, flaw.position)
        self._adopt(start, self._source.read(start, stop - start) if flaw.length else b"")

    def _adopt(self, start: int, data: bytes) -> None:
        for position, length, found in parcels_in(start, data):
            if found.label:
                self._replay.adopt(position, length, found)

    def _add_flaws(self, flaws: Iterable[Flaw]) -> None:
        """Those that the walk could not see, as at the end of an extent whose successor was dropped."""
        seen = merged((it.position, it.stop - it.position) for it in self.flaws if not it.file)
        for flaw in set(flaws):
            if not self._source.sizes.get(extent_of(flaw.position)):
                flaw = Flaw(
                    position_at(extent_of(flaw.position), 0), 0, "the file is missing, empty or unreadable"
                )
            before = bisect_right(seen, (flaw.stop, 0))
            if not (before and sum(seen[before - 1]) > flaw.position) and flaw not in self.flaws:
                self.flaws.append(flaw)

    # Bodies.

    @property
    def body_bytes(self) -> int:
        return sum(queue.size + queue.table_of(DONE).size for queue in self.state.queues.values())

    def contents(self, name: str, run: Run) -> tuple[list[Body | None], int, dict[str, str] | None]:
        """A run's bodies, with None for each that is lost; their put time; and their headers."""
        found = self._parcel(run.position, run.length)
        bodies: list[Body | None] = [*found.bodies[run.slot : run.slot + run.n]] if found else [None] * run.n
        for id_ in range(run.id, run.id + run.n) if self._copies and None in bodies else ():
            if (ref := self._copies.get((name, id_))) and (copy := self._parcel(*ref)):
                bodies[id_ - run.id], found = copy.bodies[id_ - copy.label[1]], copy
        return (bodies, found.label[2], found.label[3]) if found else (bodies, run.ready_at, None)

    def _check_bodies(self) -> None:
        source, state = self._source, self.state
        wanted: dict[tuple[str, int], Ref] = {}
        with self._progress("Checking bodies", self.body_bytes) as advance:
            for name, queue in state.queues.items():
                for run in stored_runs_of(queue):
                    if None in (bodies := self.contents(name, run)[0]):
                        lacking = [id_ for id_, body in enumerate(bodies, run.id) if body is None]
                        wanted |= {(name, id_): (run.position, run.length) for id_ in lacking}
                    advance(run.size)
        if not wanted:
            return
        damaged = {ref for ref in set(wanted.values()) if not self._is_as_written(ref)}
        if damaged:
            self._find_copies(wanted)
        lost, flaws = defaultdict(list), []
        for (name, id_), ref in wanted.items():
            dropped = source.has_manifest and extent_of(ref[0]) not in source.sizes
            if ref in damaged and not dropped and (source.has_manifest or (name, id_) not in self._copies):
                flaws.append(Flaw(*ref, "a parcel is damaged"))
            found = state.queues[name].find_even_done(id_)
            has_ended = found is not None and found.state in (DEAD, DONE)
            if (name, id_) in self._copies or (has_ended and ref not in damaged):
                continue
            if dropped and self._dropped_means_ended:
                drop(state, name, [(id_, 1)])
            elif found and found.state == DONE:
                self.losses.history.setdefault(name, []).append((id_, 1))
            else:
                lost[name].append((id_, 1))
                if not has_ended:
                    ending.bury(state, name, id_, _BODY_LOST, None, self._now_ms)
        self._add_flaws(flaws)
        self.losses.bodies = {name: merged(spans) for name, spans in lost.items()}

    def attachment_at(self, ref: Ref) -> Body | None:
        return parcel.attachment_in(self._parcel(*ref))

    def _parcel(self, position: int, length: int) -> parcel.Parcel | None:
        return (self._shared_parcel if length <= _SHARED_PARCEL_BYTES else self._source.parcel)(
            position, length
        )

    def _check_attachments(self) -> None:
        """One that is damaged costs its contents and no message."""
        source, lost, flaws = self._source, self.losses.history, []
        is_as_written = lru_cache(_CACHED_PARCELS)(self._is_as_written)
        for name, queue in self.state.queues.items():
            for run in stored_runs_of(queue):
                for ref in filterfalse(is_as_written, run.attachments()):
                    if ref == run.result:
                        lost.setdefault(name, []).append(run.span)
                    # After a gap, its extent may be gone because the record that moved it is lost.
                    if not source.has_manifest or extent_of(ref[0]) in source.sizes:
                        what = "a result" if ref == run.result else "an error's or a progress's text"
                        flaws.append(Flaw(*ref, f"{what} is damaged"))
        self._add_flaws(flaws)
        self.losses.history = {name: merged(spans) for name, spans in lost.items()}

    def _check_templates(self) -> None:
        source, flaws = self._source, []
        for name, queue in self.state.queues.items():
            for row in standing.schedules_of(queue):
                if not self._is_as_written(row.ref):
                    self.losses.templates.setdefault(name, []).append(row.name)
                    scheduling.schedule(self.state, name, *row.as_damaged())
                    if not source.has_manifest or extent_of(row.position) in source.sizes:
                        flaws.append(Flaw(*row.ref, "a schedule's body is damaged"))
        self._add_flaws(flaws)

    def _is_as_written(self, ref: Ref) -> bool:
        """A body may have been lost long ago, and since been stored as lost."""
        try:
            parcel.decode_stored(ref[0], self._source.read(*ref))
        except Damage:
            return False
        return True

    def _find_copies(self, wanted: dict[tuple[str, int], Ref]) -> None:
        """Compaction leaves two for a while, and the record of a move may be lost."""
        for position, length, found in self._source.all_parcels(self._progress, "Looking for other copies"):
            for id_, body in enumerate(found.bodies, found.label[1]) if found.label else ():
                if body is not None and (found.label[0], id_) in wanted:
                    self._copies[found.label[0], id_] = position, length

    # The account.

    def _leased_in_doubt(self) -> ByQueue:
        leased: ByQueue = defaultdict(list)
        for lease in filter(None, map(self.state.lease, self._replay.leases_in_doubt)):
            leased[lease.queue] += [run.span for run in lease.runs]
        return leased

    def _account(self, leased: ByQueue) -> None:
        replay, losses = self._replay, self.losses
        alive = {name: merged(run.span for run in runs_of(it)) for name, it in self.state.queues.items()}
        never_seen = without(replay.vanished, chain(*replay.adopted.values()))
        done = [run.span for it in self.state.queues.values() for run in it.table_of(DONE).starting_at()]
        unknown = without(never_seen + replay.purged, chain(replay.finished, done, *alive.values()))
        losses.messages = _some({name: within(spans, unknown) for name, spans in replay.delivered.items()})
        losses.ids = without(unknown, [span for spans in losses.messages.values() for span in spans])
        losses.options = _some({name: within(it, alive.get(name, ())) for name, it in replay.adopted.items()})
        in_doubt = {name: spans for name, spans in alive.items() if name not in replay.sound_queues}
        losses.acks = _some({name: within(leased.get(name, []), it) for name, it in in_doubt.items()})
        losses.doubted = _some(
            {name: within(it, [(0, replay.doubted_below)]) for name, it in in_doubt.items()}
        )
        losses.orphan_acks, losses.records = replay.orphan_acks, True

    def _account_for_standing(self) -> None:
        replay, losses = self._replay, self.losses
        for name, queue in sorted(self.state.queues.items()):
            kept = {row.name: row.paused for row in standing.schedules_of(queue)}
            if lost := replay.named_schedules[name] - kept.keys():
                losses.schedules[name] = sorted(lost)
            if paused := sorted(filter(kept.get, replay.paused_schedules[name])):
                losses.paused_schedules[name] = paused
        losses.nameless_schedules = replay.nameless_schedules
        losses.subscribers = sorted(replay.unsure_subscribers & self.state.queues.keys())

    def _quarantine(self) -> None:
        losses = self.losses
        for name in losses.options:
            quarantine.bury_without_options(self.state, name, losses.options[name], self._now_ms)
        for name in sorted(self.state.queues.keys() - self._replay.sound_queues):
            unknown = chain(losses.ids, losses.messages.get(name, ()), losses.options.get(name, ()))
            if buried := quarantine.bury_out_of_order(self.state, name, unknown, self._now_ms):
                losses.order[name] = merged(buried)


def _some(by_queue: ByQueue) -> ByQueue:
    return {name: spans for name, spans in sorted(by_queue.items()) if spans}
