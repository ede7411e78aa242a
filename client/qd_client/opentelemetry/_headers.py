"""A trace in a message's headers, as the global propagator writes it. The caller's maps never change."""

from collections.abc import Iterator, Mapping
from typing import Any

from opentelemetry import propagate
from opentelemetry.context import Context
from opentelemetry.propagators.textmap import Getter
from opentelemetry.trace import SpanContext, get_current_span

from qd_client._requests import Args

Headers = Mapping[str, str]

_PARENT = "traceparent"
_SMALLEST_LIMIT = 1024  # No daemon can be set to take fewer bytes of headers.


class _AnyCase(Getter[Mapping[Any, Any]]):
    """qd tells `Traceparent` from `traceparent`, and HTTP, from which a producer may copy it, does not."""

    def get(self, carrier: Mapping[Any, Any], key: str) -> list[str] | None:
        value = carrier.get(key)
        if value is None:
            wanted = key.lower()
            value = next((it for name, it in carrier.items() if str(name).lower() == wanted), None)
        return [value] if isinstance(value, str) else None

    def keys(self, carrier: Mapping[Any, Any]) -> list[str]:
        return [str(name).lower() for name in carrier]


_any_case = _AnyCase()


def context_of(headers: Headers | None) -> Context:
    """It holds nothing of the current context, and no span if the headers name none that is valid."""
    return propagate.extract(headers, Context(), _any_case) if headers else Context()


def span_in(context: Context | None) -> SpanContext | None:
    found = get_current_span(context).get_span_context()
    return found if found.is_valid else None


def trace_headers(context: Context | None) -> Headers:
    headers: dict[str, str] = {}
    propagate.inject(headers, context)
    return headers


def bytes_in(headers: Headers) -> int:
    return sum(len(f"{name}{value}".encode(errors="replace")) for name, value in headers.items())


def _joined(own: Headers | None, trace: Headers) -> Headers:
    """The message's own headers win, but for a `traceparent`, which here can only be malformed."""
    if not own:
        return trace
    taken = set(_any_case.keys(own)) - {_PARENT}
    return {**own, **{name: value for name, value in trace.items() if name.lower() not in taken}}


class Put:
    """The arguments of a put, an insert or a publish. What is malformed is left for the daemon to refuse."""

    def __init__(self, args: Args) -> None:
        self.args = args
        self.origins: list[SpanContext] = []
        """Of the messages that carry a trace already, and keep it."""
        listed = args.get("bodies") if args.get("messages") is None else args["messages"]
        self.count = len(listed) if isinstance(listed, list | tuple) else None
        """None for a single `body`."""
        self._lacking = [at for at, headers in self._header_maps() if self._lacks_trace(headers)]

    def _header_maps(self) -> Iterator[tuple[int | None, object]]:
        """By position in `messages`, whose own headers replace whole the shared ones, which are at None."""
        messages = self.args.get("messages")
        own = []
        if isinstance(messages, list | tuple):
            own = [
                (at, each["headers"])
                for at, each in enumerate(messages)
                if isinstance(each, dict) and each.get("headers") is not None
            ]
        yield from own
        if len(own) != self.count:
            yield None, self.args.get("headers")

    def _lacks_trace(self, headers: object) -> bool:
        if not isinstance(headers, dict):
            return headers is None
        if origin := span_in(context_of(headers)):
            self.origins.append(origin)
        return origin is None

    @property
    def lacks_trace(self) -> bool:
        return bool(self._lacking)

    def carrying(self, trace: Headers) -> Args:
        """A copy in which every message has a trace, or `args` itself if there is nothing to add."""
        if not (trace and self._lacking):
            return self.args
        args = dict(self.args)
        if self._lacking[0] is not None:
            args["messages"] = list(args["messages"])
        for at in self._lacking:
            if at is None:
                args["headers"] = _joined(args.get("headers"), trace)
            else:
                message = args["messages"][at]
                args["messages"][at] = message | {"headers": _joined(message["headers"], trace)}
        return args

    def carrying_what_surely_fits(self, trace: Headers) -> Args:
        """For one body, where no daemon can be asked, and nobody could send it again without its trace."""
        for part in trace, {name: value for name, value in trace.items() if name == _PARENT}:
            args = self.carrying(part)
            if args is self.args or bytes_in(args["headers"]) <= _SMALLEST_LIMIT:
                return args
        return self.args
