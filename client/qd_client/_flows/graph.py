"""The members that one block has added, as runs of bodies with equal options. No I/O."""

import math
import threading
from collections.abc import Iterable
from typing import NamedTuple

import msgpack

from .._errors import TooLarge
from .._requests import WHOLE_FLOW, After, Args, Body, HasId, Needs, id_of, named_by

MOST_INPUTS = 100_000
"""How many ids one request may name in `after` and `after_ops`."""
_BODY_PREFIX_BYTES = 5


class Span(NamedTuple):
    """Neighbours in a run, as inputs."""

    run: "Run"
    start: int
    stop: int


class Inputs(NamedTuple):
    ids: tuple[int, ...] = ()
    """Of members that were stored before this block."""
    spans: tuple[Span, ...] = ()
    number: int = 0
    whole_flow: bool = False
    needs: Needs | None = None


NO_INPUTS = Inputs()


class Run:
    """Members that differ only in their bodies. The daemon stores those of one `put` far more cheaply."""

    __slots__ = ("block", "bodies", "ids", "inputs", "is_final", "options", "options_bytes")

    def __init__(
        self, block: object, options: Args, options_bytes: int, inputs: Inputs, is_final: bool
    ) -> None:
        self.block, self.options, self.options_bytes = block, options, options_bytes
        self.inputs, self.is_final = inputs, is_final
        self.bodies: list[bytes | str] = []
        self.ids: list[int] = []
        """Of those that are stored, which are always the first."""


class Member:
    """A message that was added to a flow. Others can come `after` it at once; its `id` comes later."""

    __slots__ = ("_index", "_run", "queue")

    def __init__(self, run: Run, index: int) -> None:
        self._run, self._index = run, index
        self.queue: str = run.options["queue"]

    @property
    def _is_stored(self) -> bool:
        return self._index < len(self._run.ids)

    @property
    def id(self) -> int:
        """If its `key` was held by a member, that one's."""
        if not self._is_stored:
            raise RuntimeError(
                "this member is not stored: the block or job that added it is not over, or failed"
            )
        return self._run.ids[self._index]

    def __repr__(self) -> str:
        return f"<Member {self.id if self._is_stored else 'to be'} of {self.queue!r}>"


def bytes_of(body: bytes | str) -> int:
    return len(body) if isinstance(body, bytes) or body.isascii() else len(body.encode())


def bytes_on_wire(body: bytes | str) -> int:
    return bytes_of(body) + _BODY_PREFIX_BYTES


def _frozen(body: Body) -> bytes | str:
    """The caller may fill its buffer again before the block ends."""
    if isinstance(body, (bytes, str)):
        return body
    if isinstance(body, (bytearray, memoryview)):
        return bytes(body)
    raise TypeError(f"a body is bytes or str, not {type(body).__name__}; give structured data as json=")


class Graph:
    def __init__(self, most_bytes: float = math.inf) -> None:
        self._most_bytes = most_bytes
        self.work: list[Run] = []
        self.final_steps: list[Run] = []
        """Those after the whole flow, and all that depend on one."""
        self.size = 0
        """About how many bytes it takes to send."""
        self._block = object()  # Not the graph itself, which a member would then keep alive.
        self._pack, self._lock = msgpack.Packer().pack, threading.Lock()

    def add(
        self, options: Args, bodies: Iterable[Body], after: After | None, needs: Needs | None
    ) -> tuple[Run, int]:
        """Add all or none, with the wire's `options`. Returns their run, and where in it they begin."""
        if needs not in (None, "success", "end"):
            raise ValueError(f'needs= is "success" or "end", not {needs!r}')
        frozen = list(map(_frozen, bodies))
        size = sum(map(bytes_on_wire, frozen))
        if self.size + size > self._most_bytes:
            raise TooLarge(f"the members that are added here can take {self._most_bytes} bytes at most")
        inputs = NO_INPUTS if after is None else self._inputs(after, needs)
        is_final = inputs.whole_flow or any(span.run.is_final for span in inputs.spans)
        runs = self.final_steps if is_final else self.work
        with self._lock:
            if not runs or runs[-1].options != options or runs[-1].inputs != inputs or "key" in options:
                runs.append(Run(self._block, options, self._checked_bytes(options), inputs, is_final))
                size += runs[-1].options_bytes
            run = runs[-1]
            run.bodies += frozen
            self.size += size
            return run, len(run.bodies) - len(frozen)

    def _checked_bytes(self, options: Args) -> int:
        """What a job adds is unpacked by its worker, which could not tell whose fault an error was."""
        packed = self._pack(options)
        try:
            msgpack.unpackb(packed)
        except ValueError as error:
            raise TypeError(f"the keys of a map such as headers= are str: {error}") from None
        return len(packed)

    def _inputs(self, after: After, needs: Needs | None) -> Inputs:
        if isinstance(after, str) and after == WHOLE_FLOW:
            return Inputs(whole_flow=True, needs=needs)
        ids: dict[int, None] = {}
        ours: dict[Member, None] = {}
        each: int | HasId
        for each in named_by(after):
            if isinstance(each, Member) and each._run.block is self._block:
                ours[each] = None
            else:
                ids[id_of(each)] = None
        if (number := len(ids) + len(ours)) > MOST_INPUTS:
            raise TooLarge(
                f"a member can name {MOST_INPUTS} inputs, and this one names {number}; "
                'use after="flow", which waits for any number'
            )
        return Inputs(tuple(ids), _spans(ours), number, False, needs) if number else NO_INPUTS


def _spans(members: Iterable[Member]) -> tuple[Span, ...]:
    spans: list[Span] = []
    run, start, stop = None, 0, 0
    for member in members:
        if member._run is not run or member._index != stop:
            if run:
                spans.append(Span(run, start, stop))
            run, start = member._run, member._index
        stop = member._index + 1
    return (*spans, Span(run, start, stop)) if run else ()
