"""What a span is called and what it tells, by the semantic conventions for messaging.

Neither a body, a key nor a header is among it, since those may be private.
"""

from collections.abc import Iterable
from contextlib import suppress
from typing import Literal

from opentelemetry import context as contexts
from opentelemetry.context import Context
from opentelemetry.trace import Link, Span, SpanContext, StatusCode, set_span_in_context

from qd_client._requests import Args

Attributes = dict[str, str | int]

MESSAGE_ID = "messaging.message.id"
BATCH_SIZE = "messaging.batch.message_count"
_OF_A_DELIVERY = ("attempt", "flow", "schedule", "tenant", "topic")


def attributes_of(operation: Literal["send", "process"], destination: str | None) -> Attributes:
    attributes: Attributes = {
        "messaging.system": "qd",
        "messaging.operation.name": operation,
        "messaging.operation.type": operation,
    }
    if destination is not None:
        attributes["messaging.destination.name"] = destination
    return attributes


def name_of(operation: Literal["send", "process"], destination: str | None) -> str:
    return operation if destination is None else f"{operation} {destination}"


def delivery_attributes(message: Args) -> Attributes:
    ours = {f"messaging.qd.{name}": message[name] for name in _OF_A_DELIVERY if name in message}
    return {MESSAGE_ID: str(message["id"]), **ours}


def links_to(origins: Iterable[SpanContext]) -> list[Link]:
    """The messages of one put share their origin, and the SDK keeps only so many links."""
    return list(map(Link, {(it.trace_id, it.span_id): it for it in origins}.values()))


def mark_failed(span: Span, kind: str, description: str | None = None) -> None:
    span.set_attribute("error.type", kind)
    span.set_status(StatusCode.ERROR, description)


def mark_raised(span: Span, error: BaseException) -> None:
    if not span.is_recording():
        return
    kind = type(error)
    name = kind.__qualname__ if kind.__module__ == "builtins" else f"{kind.__module__}.{kind.__qualname__}"
    description = None
    with suppress(Exception):  # An exception may have any `__str__`, and its job must still end by it.
        description = f"{kind.__name__}: {error}"
        span.record_exception(error)
    mark_failed(span, name, description)


class Current:
    """Makes a span the current one, and ends it.

    It is no generator: `contextmanager` assigns to a passing exception, which a frozen dataclass refuses.
    """

    def __init__(self, span: Span, parent: Context) -> None:
        self.span, self.context = span, set_span_in_context(span, parent)

    def __enter__(self) -> Span:
        self._token = contexts.attach(self.context)
        return self.span

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        contexts.detach(self._token)
        self._judge(error)
        self.span.end()

    def _judge(self, error: BaseException | None) -> None:
        if isinstance(error, Exception):  # Ctrl-C or a cancelled task is not the message's fault.
            mark_raised(self.span, error)
