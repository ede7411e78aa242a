"""The `send` spans of one request: one for each queue or topic that it puts messages into."""

from collections.abc import Iterator, Sequence
from typing import Any, Self

from opentelemetry.context import Context
from opentelemetry.trace import Span, SpanKind, Tracer, set_span_in_context

from qd_client._requests import Args
from qd_client._settings import Address
from qd_client.opentelemetry._headers import Headers, Put, span_in, trace_headers
from qd_client.opentelemetry._spans import (
    BATCH_SIZE,
    MESSAGE_ID,
    Attributes,
    attributes_of,
    links_to,
    mark_raised,
    name_of,
)

DESTINATION_OF = {"put": "queue", "insert": "queue", "publish": "topic"}
"""The operations that store messages, and the argument that says where."""

Destinations = dict[tuple[str, str], dict[int, Put]]


def _destinations(steps: Sequence[Any]) -> Destinations:
    """The puts by position. `Client.call` lets anything through, which is for the daemon to refuse."""
    found: Destinations = {}
    for at, step in enumerate(steps):
        match step:
            case str(op), dict(args) if op in DESTINATION_OF:
                if isinstance(name := args.get(DESTINATION_OF[op]), str):
                    found.setdefault((DESTINATION_OF[op], name), {})[at] = Put(args)
    return found


def _server(address: Address | None) -> Iterator[tuple[str, str | int]]:
    if address is not None:
        yield "server.address", address.host
        if address.port is not None:
            yield "server.port", address.port


class Sends:
    """The spans begin when it is made, and end with its `with` block."""

    def __init__(
        self, tracer: Tracer, steps: Sequence[Any], parent: Context, address: Address | None
    ) -> None:
        self.traced: dict[int, Args] = {}
        """By position: the arguments of each step that has gained a trace."""
        self.latest_trace: Headers = {}
        self._spans: list[Span] = []
        self._of_one_message: dict[int, Span] = {}
        is_in_trace = span_in(parent) is not None
        for (kind, name), puts in _destinations(steps).items():
            if not (is_in_trace or any(put.lacks_trace for put in puts.values())):
                continue  # It only passes on the messages of other traces, and has no reason to begin one.
            span = tracer.start_span(
                name_of("send", name),
                parent,
                SpanKind.PRODUCER,
                _attributes(name, list(puts.values())) | dict(_server(address)),
                links_to(origin for put in puts.values() for origin in put.origins),
            )
            self._spans.append(span)
            context = set_span_in_context(span, parent)
            self.latest_trace = trace = trace_headers(context)
            for at, put in puts.items():
                if (args := put.carrying(trace)) is not put.args:
                    self.traced[at] = args
                if kind == "queue" and len(puts) == 1 and put.count is None:
                    self._of_one_message[at] = span
            if span_in(parent) is None:
                parent = context  # What lands together is one trace.

    def note_stored(self, results: Sequence[Args]) -> None:
        for at, span in self._of_one_message.items():
            span.set_attribute(MESSAGE_ID, str(results[at]["ids"][0]))

    def note_trace_dropped(self) -> None:
        for span in self._spans:
            span.set_attribute("messaging.qd.trace_dropped", True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        for span in self._spans:
            if error is not None:
                mark_raised(span, error)
            span.end()


def _attributes(destination: str, puts: Sequence[Put]) -> Attributes:
    attributes = attributes_of("send", destination)
    if len(puts) > 1 or puts[0].count is not None:
        attributes[BATCH_SIZE] = sum(1 if put.count is None else put.count for put in puts)
    if isinstance(flow := puts[0].args.get("flow"), str):
        attributes["messaging.qd.flow"] = flow
    return attributes


class Request(Sends):
    """A put, an insert, a publish or an atomic group on its way to the daemon."""

    def __init__(self, tracer: Tracer, op: str, args: Args, parent: Context, address: Address) -> None:
        self._is_group = op == "atomic"
        steps = args.get("ops") if self._is_group else [(op, args)]
        super().__init__(tracer, steps if isinstance(steps, list | tuple) else (), parent, address)
        self.args = args
        """What to send."""
        if self.traced and self._is_group:
            ops = list(args["ops"])
            for at, traced in self.traced.items():
                ops[at] = ops[at][0], traced
            self.args = args | {"ops": ops}
        elif self.traced:
            self.args = self.traced[0]

    def answered(self, result: Args) -> Args:
        self.note_stored(result["results"] if self._is_group else [result])
        return result
