"""Where `qd_client.opentelemetry` joins the rest. Until it is switched on, nothing here does anything."""

from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING

from ._requests import Args

if TYPE_CHECKING:
    from .opentelemetry._tracer import Tracer

tracer: "Tracer | None" = None
"""Read at each use, so that the switch also reaches the clients and workers that exist already."""


def stamped(put: Args) -> Args:
    """For a put that is stored now and sent later: make its span, and put the trace in its headers."""
    return tracer.stamped(put) if tracer else put


def quiet() -> AbstractContextManager[object]:
    """Around housekeeping, such as a poll: neither qd nor a database's driver makes a span there."""
    return tracer.quiet() if tracer else nullcontext()


def in_one_trace(name: str) -> AbstractContextManager[object]:
    """Around requests that belong together. Outside any trace, each would begin its own."""
    return tracer.in_one_trace(name) if tracer else nullcontext()


def flush() -> None:
    if tracer:
        tracer.flush()
