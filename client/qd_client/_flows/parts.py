"""From a graph to the `atomic` requests that store it: one if it fits, and final steps last. No I/O."""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import accumulate, pairwise

from .._errors import TooLarge
from .._requests import WHOLE_FLOW, Args
from .graph import MOST_INPUTS, Graph, Run, Span, bytes_of, bytes_on_wire

Step = tuple[str, Args]

_MOST_VALUES = 500_000  # Of msgpack, in one request. The daemon's `hello` does not tell this limit.
# Upper bounds: for the envelope of a request, for what is added here to the options of a put, and for an id.
_REQUEST_BYTES, _REQUEST_VALUES = 108, 22
_PUT_BYTES, _PUT_VALUES = 80, 16
_ID_BYTES = 9


class _Room:
    """What one more request can still take."""

    def __init__(self, limits: Mapping[str, float], spare_bytes: int, spare_headers: int) -> None:
        self._put_bytes, self._put_values = _PUT_BYTES + spare_bytes, _PUT_VALUES + 2 * spare_headers
        self.messages, self.bytes = limits["messages"], limits["frame"] - _REQUEST_BYTES
        self.inputs, self.values = MOST_INPUTS, _MOST_VALUES - _REQUEST_VALUES

    def take(self, run: Run, offsets: list[int], start: int, stop: int) -> int:
        """Make room for a put of the bodies from `start` on, and return where those that fit end."""
        options, inputs = run.options, run.inputs.number
        self.inputs -= inputs
        self.bytes -= self._put_bytes + run.options_bytes + _ID_BYTES * inputs
        self.values -= self._put_values + 2 * (len(options) + len(options.get("headers", ()))) + inputs
        most = int(min(stop - start, self.messages, self.values)) if self.inputs >= 0 else 0
        count = max(0, min(most, bisect_right(offsets, offsets[start] + self.bytes, start) - 1 - start))
        self.messages, self.values = self.messages - count, self.values - count
        self.bytes -= offsets[start + count] - offsets[start]
        return start + count


class Parts:
    """`first_keep_ms` replaces the first member's `keep_ms`, which is the flow's lifetime."""

    def __init__(self, graph: Graph, first_keep_ms: int | None = None) -> None:
        self._runs, self._first_keep_ms = graph.work + graph.final_steps, first_keep_ms
        self._in_flight: list[Span] = []
        self._positions: dict[tuple[Run, int], int] = {}
        """Of each put in flight, by its run and its start."""
        self.total = sum(len(run.bodies) for run in self._runs)
        self.stored = 0

    def _cuts(self) -> dict[Run, set[int]]:
        """`after_ops` names all that a put stores, so a put ends wherever a dependant's inputs do."""
        cuts: dict[Run, set[int]] = defaultdict(set)
        for run in self._runs:
            for span in run.inputs.spans:
                if span.stop - span.start < len(span.run.bodies):
                    cuts[span.run].update((span.start, span.stop))
        if self._first_keep_ms is not None:
            cuts[self._runs[0]].add(1)
        return cuts

    def _puts(self, cuts: Mapping[Run, set[int]], run: Run) -> Iterator[tuple[int, int]]:
        return pairwise(sorted({0, len(run.bodies), *cuts.get(run, ())}))

    def plan(
        self, limits: Mapping[str, float], spare_bytes: int = 0, spare_headers: int = 0
    ) -> list[list[Span]]:
        """The puts of each request. What no request can carry is refused now, before any is sent.

        Each put is left room for that many more bytes and headers.
        """
        parts: list[list[Span]] = [[]]
        room, cuts = _Room(limits, spare_bytes, spare_headers), self._cuts()
        for run in self._runs:
            if (largest := max(map(bytes_of, run.bodies))) > limits["body"]:
                raise TooLarge(f"a member's body is {largest} bytes, and the daemon takes {limits['body']}")
            offsets = list(accumulate(map(bytes_on_wire, run.bodies), initial=0))
            for start, stop in self._puts(cuts, run):
                while start < stop:
                    if (end := room.take(run, offsets, start, stop)) > start:
                        parts[-1].append(Span(run, start, end))
                    elif not parts[-1]:
                        raise TooLarge(
                            f"a member and its options take over the daemon's {limits['frame']} bytes"
                        )
                    if (start := end) < stop:
                        parts.append([])
                        room = _Room(limits, spare_bytes, spare_headers)
        return parts

    def requests(self, plan: list[list[Span]]) -> Iterator[Args]:
        """The caller passes the result of each to `note_stored` before it asks for the next."""
        for part in plan:
            steps: list[Step] = []
            for put in part:
                if self.stored and self._would_reorder_inputs(put.run):
                    yield {"ops": steps}
                    steps = []
                steps.append(self._step(put, len(steps)))
            if len(plan) > 1 and (part is plan[0] or part is plan[-1]):
                # Otherwise a part that workers had finished could pass for the whole flow, and be forgotten.
                steps[-1][1]["more"] = part is plan[0]
            yield {"ops": steps}

    def steps_from(self, position: int) -> list[Step]:
        """The whole graph, for an `atomic` that has that many steps before it. The daemon judges its size."""
        cuts = self._cuts()
        puts = [Span(run, *bounds) for run in self._runs for bounds in self._puts(cuts, run)]
        return [self._step(put, at) for at, put in enumerate(puts, position)]

    def note_stored(self, result: Args) -> None:
        for put, each in zip(self._in_flight, result["results"], strict=True):
            put.run.ids += each["ids"]
            self.stored += put.stop - put.start
            if put.stop == len(put.run.bodies):
                put.run.bodies = []  # A member that the caller keeps would keep them all.
        self._in_flight, self._positions = [], {}

    def _would_reorder_inputs(self, run: Run) -> bool:
        """The daemon lists those in `after` before those in `after_ops`."""
        first_unstored = math.inf
        for at, span in enumerate(run.inputs.spans):
            if span.start < len(span.run.ids) and at > first_unstored:
                return True
            if span.stop > len(span.run.ids):
                first_unstored = min(first_unstored, at)
        return False

    def _step(self, put: Span, position: int) -> Step:
        run, start, stop = put
        args = run.options | self._waiting(run, position - len(self._in_flight))
        if stop - start == 1:  # A key goes only with a `body`.
            args["body"] = run.bodies[start]
        else:
            args["bodies"] = run.bodies[start:stop]
        if self._first_keep_ms is not None and run is self._runs[0] and not start:
            args["keep_ms"] = self._first_keep_ms
        self._positions[run, start] = len(self._in_flight)
        self._in_flight.append(put)
        return "put", args

    def _waiting(self, dependant: Run, steps_before: int) -> Args:
        inputs = dependant.inputs
        ids, positions = list(inputs.ids), []
        for run, start, stop in inputs.spans:
            ids += run.ids[start:stop]
            start = max(start, len(run.ids))
            while start < stop:
                positions.append(steps_before + (at := self._positions[run, start]))
                start = self._in_flight[at].stop
        args = {
            "after": WHOLE_FLOW if inputs.whole_flow else ids,
            "after_ops": positions,
            "needs": inputs.needs,
        }
        return {name: value for name, value in args.items() if value}
