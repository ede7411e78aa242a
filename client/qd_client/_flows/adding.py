"""The ways to add members, which a flow's block and a running job share. No I/O."""

from collections.abc import Iterable, Mapping
from typing import Any, Protocol, TypeVar, Unpack, overload

from .. import _requests as requests
from .._requests import NO_JSON, After, Args, Body, MessageOptions, Needs, NewMessage
from .graph import Graph, Member, Run

H = TypeVar("H", covariant=True)


class Joins(Protocol[H]):
    """A task of `qd_client.worker`, or a prepared call of one."""

    def _join(
        self,
        flow: "Adding",
        args: tuple[Any, ...],
        kwargs: Mapping[str, Any],
        after: After | None,
        needs: Needs | None,
    ) -> H: ...


class Adding:
    _why_closed: str

    def __init__(self, client: Any, name: str) -> None:
        self._client, self.name = client, name
        self._graph: Graph | None = None

    @overload
    def add(
        self,
        queue: str,
        /,
        body: Body | None = None,
        *,
        json: Any = NO_JSON,
        after: After | None = None,
        needs: Needs | None = None,
        **options: Unpack[MessageOptions],
    ) -> Member: ...
    @overload
    def add(
        self,
        task: Joins[H],
        /,
        *args: Any,
        after: After | None = None,
        needs: Needs | None = None,
        **kwargs: Any,
    ) -> H: ...
    def add(
        self, what: Any, /, *args: Any, after: After | None = None, needs: Needs | None = None, **kwargs: Any
    ) -> Any:
        """Add a task with its arguments, and return its handle. With a queue's name, it is `put`."""
        if isinstance(what, str):
            return self.put(what, *args, after=after, needs=needs, **kwargs)
        if not hasattr(what, "_join"):
            raise TypeError(f"add takes a task, a prepared call of one, or the name of a queue, not {what!r}")
        return what._join(self, args, kwargs, after, needs)

    def put(
        self,
        queue: str,
        body: Body | None = None,
        *,
        json: Any = NO_JSON,
        after: After | None = None,
        needs: Needs | None = None,
        **options: Unpack[MessageOptions],
    ) -> Member:
        """Add a message. It comes `after` a member, a list of members, or "flow", which is all the work."""
        bodies = [requests.content("body", body, json)]
        return Member(*self._collect(requests.member(queue, options), bodies, after, needs))

    def put_many(
        self,
        queue: str,
        bodies: Iterable[Body] | None = None,
        *,
        json: Iterable[Any] | None = None,
        messages: Iterable[NewMessage] | None = None,
        after: After | None = None,
        needs: Needs | None = None,
        **options: Unpack[MessageOptions],
    ) -> list[Member]:
        """Add any number of messages, given as to `Client.put_many`. Each comes `after` the same members."""
        if not (shared := requests.members(queue, bodies, json, messages, options)):
            return []
        if (listed := shared.pop("bodies", None)) is not None:
            if "key" in shared:
                raise TypeError("a key names one message; give each its own in messages=")
            run, start = self._collect(shared, listed, after, needs)
            return [Member(run, index) for index in range(start, start + len(listed))]
        if not isinstance(after, str | None):
            after = list(requests.named_by(after))  # An iterator would serve only the first.
        listed = shared.pop("messages")
        untimed = {name: value for name, value in shared.items() if name not in ("delay_ms", "at_ms")}
        members = []
        for own in listed:
            body, has_time = own.pop("body"), "delay_ms" in own or "at_ms" in own
            members.append(
                Member(*self._collect((untimed if has_time else shared) | own, [body], after, needs))
            )
        return members

    def _collect(
        self, options: Args, bodies: list[Body], after: After | None, needs: Needs | None
    ) -> tuple[Run, int]:
        if self._graph is None:
            raise RuntimeError(f"cannot add to the flow {self.name!r} here: {self._why_closed}")
        return self._graph.add(options | {"flow": self.name}, bodies, after, needs)

    def _close(self) -> Graph | None:
        """What was added, if anything."""
        graph, self._graph = self._graph, None
        return graph if graph and graph.size else None

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name!r}>"
