"""OpenTelemetry for qd: a trace runs from the code that puts a message to the code that handles it."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext

try:
    from opentelemetry.trace import INVALID_SPAN, Span, TracerProvider
except ModuleNotFoundError as error:
    error.add_note("qd_client.opentelemetry needs the package opentelemetry-api")
    raise

from qd_client import MessageInfo, _tracing
from qd_client.opentelemetry._tracer import Tracer

__all__ = ["instrument", "processing", "uninstrument"]


def instrument(tracer_provider: TracerProvider | None = None) -> None:
    """Trace every client and worker of this process, also those that exist already.

    The provider is the global one by default, which may be set later. A second call only replaces it.
    """
    _tracing.tracer = Tracer(tracer_provider)


def uninstrument() -> None:
    """Make no more spans, and add no more headers. Spans that have begun still end."""
    _tracing.tracer = None


def processing(taken: MessageInfo | Sequence[MessageInfo]) -> AbstractContextManager[Span]:
    """A `process QUEUE` span that continues the trace of a message, or links to those of a batch.

    It settles nothing. Without `instrument`, and for an empty batch, its span records nothing.
    """
    tracer = _tracing.tracer
    if isinstance(taken, MessageInfo):
        span = tracer and tracer.processing(taken.queue, taken._fields)
    else:
        batch = list(taken) if isinstance(taken, Sequence) else [taken]
        if strays := [each for each in batch if not isinstance(each, MessageInfo)]:
            raise TypeError(f"processing takes a message or a batch, not {type(strays[0]).__name__}")
        span = tracer and tracer.processing_batch(batch)
    return span or nullcontext(INVALID_SPAN)
