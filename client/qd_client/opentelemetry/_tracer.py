"""What the client and the worker call while tracing is on. They find it as `_tracing.tracer`."""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext

from opentelemetry import context as contexts
from opentelemetry import trace
from opentelemetry.context import _SUPPRESS_INSTRUMENTATION_KEY, Context
from opentelemetry.trace import Span, SpanKind, TracerProvider

from qd_client import MessageInfo, TooLarge, __version__
from qd_client._flows.parts import Step
from qd_client._requests import Args
from qd_client._settings import Address
from qd_client.opentelemetry._headers import Headers, Put, bytes_in, context_of, span_in, trace_headers
from qd_client.opentelemetry._jobs import JobSpan
from qd_client.opentelemetry._sending import DESTINATION_OF, Request, Sends
from qd_client.opentelemetry._spans import (
    BATCH_SIZE,
    Current,
    attributes_of,
    delivery_attributes,
    links_to,
    name_of,
)
from qd_client.worker._host.app import Run

_SENDING = frozenset({*DESTINATION_OF, "atomic"})
_PREFIXES_BYTES = 6  # Of a header's name and its value in msgpack, at most.
_SAMPLER_BYTES = 100  # For what a sampler may add to `tracestate`.


def _is_suppressed() -> bool:
    """By the key that OpenTelemetry's own exporters and instrumentations share."""
    return bool(contexts.get_value(_SUPPRESS_INSTRUMENTATION_KEY))


class Tracer:
    def __init__(self, provider: TracerProvider | None) -> None:
        self._provider = provider
        self._tracer = trace.get_tracer("qd_client", __version__, provider)

    # Producing.

    def sees(self, op: str) -> bool:
        return op in _SENDING and not _is_suppressed()

    def send(self, op: str, args: Args, address: Address, send: Callable[[Args], Args]) -> Args:
        """Resends happen within `send`, so they are the same message in the same span.

        A refusal changes nothing, so what is too large with its trace can be sent again without.
        """
        with Request(self._tracer, op, args, contexts.get_current(), address) as request:
            try:
                return request.answered(send(request.args))
            except TooLarge:
                if not request.traced:
                    raise
            request.note_trace_dropped()
            return request.answered(send(args))

    async def send_async(
        self, op: str, args: Args, address: Address, send: Callable[[Args], Awaitable[Args]]
    ) -> Args:
        with Request(self._tracer, op, args, contexts.get_current(), address) as request:
            try:
                return request.answered(await send(request.args))
            except TooLarge:
                if not request.traced:
                    raise
            request.note_trace_dropped()
            return request.answered(await send(args))

    def headers_of_members(self, members: Sequence[Step], job: Context) -> dict[int, Headers]:
        """By position, for those that gain a trace. They leave with the ack, but their spans end now."""
        with Sends(self._tracer, members, job, None) as sends:
            return {at: args["headers"] for at, args in sends.traced.items()}

    def stamped(self, put: Args) -> Args:
        if _is_suppressed():
            return put
        with Sends(self._tracer, [("put", put)], contexts.get_current(), None) as sends:
            return Put(put).carrying_what_surely_fits(sends.latest_trace)

    def room_for_trace(self) -> tuple[int, int]:
        """About how many bytes, and how many headers, the current trace adds to a put."""
        headers = trace_headers(None)
        return bytes_in(headers) + _PREFIXES_BYTES * len(headers) + _SAMPLER_BYTES, len(headers) + 1

    def in_one_trace(self, name: str) -> AbstractContextManager[object]:
        if span_in(None) or _is_suppressed():
            return nullcontext()
        return Current(self._tracer.start_span(name), contexts.get_current())

    # Consuming.

    def job(self, run: Run) -> JobSpan:
        """Nothing of the current context counts: a span around the whole worker is no parent for its jobs."""
        parent = context_of(run.message.get("headers"))
        return JobSpan(self._start_processing(run.queue, run.message, parent), parent, run)

    def processing(self, queue: str, message: Args) -> Current:
        around, carried = contexts.get_current(), context_of(message.get("headers"))
        parent = Context({**around, **carried})
        displaced = span_in(around) if span_in(carried) else None
        return Current(self._start_processing(queue, message, parent, displaced), parent)

    def _start_processing(
        self, queue: str, message: Args, parent: Context, related: trace.SpanContext | None = None
    ) -> Span:
        attributes = attributes_of("process", queue) | delivery_attributes(message)
        links = links_to([related]) if related else ()
        return self._tracer.start_span(
            name_of("process", queue), parent, SpanKind.CONSUMER, attributes, links
        )

    def processing_batch(self, batch: Sequence[MessageInfo]) -> Current | None:
        if not batch:
            return None  # Or a consumer that polls would make a trace of each wait.
        queue = batch[0].queue if all(each.queue == batch[0].queue for each in batch) else None
        origins = (span_in(context_of(each._fields.get("headers"))) for each in batch)
        span = self._tracer.start_span(
            name_of("process", queue),
            kind=SpanKind.CONSUMER,
            attributes=attributes_of("process", queue) | {BATCH_SIZE: len(batch)},
            links=links_to(filter(None, origins)),
        )
        return Current(span, contexts.get_current())

    # Housekeeping.

    @contextmanager
    def quiet(self) -> Iterator[None]:
        token = contexts.attach(contexts.set_value(_SUPPRESS_INSTRUMENTATION_KEY, True))
        try:
            yield
        finally:
            contexts.detach(token)

    def flush(self) -> None:
        """Only the SDK's providers can; the API has no such method."""
        if force_flush := getattr(self._provider or trace.get_tracer_provider(), "force_flush", None):
            force_flush()
