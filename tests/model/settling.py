"""Looks inside the daemon, to tell the model when it frees, cancels and forgets, and to make that wait.

The protocol leaves those moments open. Whether each step was right is for the model to say.
"""

import inspect

from qd.engine.commands import consuming, timers
from qd.engine.commands import flows as commands
from qd.engine.state.flows import Flows
from qd.engine.tables.flows import holding
from qd.records.flows import Stage
from tests.model.flow import CANCEL, FREE, LET_GO

SETTLE, FORGET = UNASKED = "settle", "forget_flow"
"""In place of ops, with the arguments of the model's."""


class _GatedFlows(Flows):
    is_held = False

    @property
    def has_work(self):
        return self._has_work and not self.is_held

    @has_work.setter
    def has_work(self, value):
        self._has_work = value


class Settling:
    def __init__(self, writer, note):
        """`note` is called with the op and the arguments of each thing that the daemon does unasked."""
        self._writer, self._engine, self._note = writer, writer.engine, note
        self._state, self._flows = writer.engine.state, writer.engine.state.flows
        self._flows._has_work = vars(self._flows).pop("has_work")
        self._flows.__class__ = _GatedFlows
        self._steps, self._within_request, self._put_as_waiting = None, [], set()
        self._drawn = None
        self._watch_records()
        self._watch_stages()

    @property
    def is_held(self):
        return self._flows.is_held

    @property
    def has_work(self):
        return bool(self._flows.busy.pages or self._flows.sweeps.pages)

    def hold(self):
        """While timers ring, since the model rings them all at once."""
        self._flows.is_held = True

    def release(self):
        self._flows.is_held = False
        if self._flows.has_work:
            self._writer.wake()

    def lag(self):
        """Right after a request: what the model's `lag` is to be for it."""
        waiting, self._put_as_waiting = self._put_as_waiting, set()
        return waiting if self._flows.has_work or self._state.queues_to_tidy else None

    def end_request(self):
        """A `cancel_flow` takes its first steps itself, and they are told after it."""
        while self._within_request:
            self._note(SETTLE, self._within_request.pop(0))

    def _watch_records(self):
        engine = self._engine
        emit, emit_large, emit_slice = engine.emit, engine.emit_large, engine.emit_slice

        def watched_emit(*record):
            emit(*record)
            if record[0] == FORGET:
                for_room = _caller() is timers.shed_flow
                self._note(FORGET, {"name": record[1], "at": engine.wall, "for_room": for_room})

        def watched_large(record, *weights):
            is_of_flow = record[0] == "remove" and _caller() in (commands.cancel, consuming._cancel_front)
            if not is_of_flow:
                return emit_large(record, *weights)
            return self._telling(_caller(), emit_large, record, *weights)

        def watched_slice(kind, name, *rest):
            if kind != SETTLE:
                return emit_slice(kind, name, *rest)
            return self._telling(_caller(), self._letting_go, emit_slice, name, *rest)

        engine.emit, engine.emit_large, engine.emit_slice = watched_emit, watched_large, watched_slice

    def _telling(self, caller, work, *args):
        self._steps = []
        result = work(*args)
        steps, self._steps = self._steps, None
        if steps and caller is commands.cancel:
            self._within_request.append({"steps": steps})
        elif steps:
            self._note(SETTLE, {"steps": steps})
        return result

    def _letting_go(self, emit_slice, name, *rest):
        flow = self._flows.look(name)
        before = self._done_members(name) if flow and flow.is_forgotten else set()
        rows = emit_slice(SETTLE, name, *rest)
        gone = sorted(before and before - self._done_members(name))
        self._steps += [(LET_GO, name, list(range(first, first + n))) for first, n in gone]
        return rows

    def _done_members(self, name):
        histories = [queue.history for queue in self._state.queues.values() if queue.history]
        return {run.span for history in histories for run in history.runs.starting_at() if run.flow == name}

    def _add_step(self, step, name, ids):
        """The parts of a run that its group splits are one step, having drawn their arrivals together."""
        drawn_before, self._drawn = self._drawn, self._state.next_id
        if self._steps and (self._steps[-1][0], step, drawn_before) == (FREE, FREE, self._drawn):
            ids = sorted(self._steps.pop()[2] + ids)
        self._steps.append((step, name, ids))

    def _watch_stages(self):
        flows = self._flows
        mark, add_members = flows.mark, flows.add_members

        def watched_mark(name, first, n, stage):
            if self._steps is not None:
                was_waiting = holding(flows.members, flows.look(name).number, first)[3] == Stage.WAITING
                if step := CANCEL if stage == Stage.CANCELLED else was_waiting and FREE:
                    self._add_step(step, name, list(range(first, first + n)))
            mark(name, first, n, stage)

        def watched_add_members(flow, queue, first, n, stage, is_final_step):
            self._put_as_waiting.update(range(first, first + n) if stage == Stage.WAITING else ())
            add_members(flow, queue, first, n, stage, is_final_step)

        flows.mark, flows.add_members = watched_mark, watched_add_members


def _caller():
    """The function of the daemon's that emits a record. The same record can be a request's own effect."""
    frame = inspect.currentframe()
    while not frame.f_globals["__name__"].startswith("qd."):
        frame = frame.f_back
    return frame.f_globals.get(frame.f_code.co_name)
