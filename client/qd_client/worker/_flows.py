"""A running job's side of its flow: the results of its inputs, and the members that it adds."""

from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any, TypeVar, overload

from qd_client import Client, MemberInfo, ResultLost
from qd_client._flows.adding import Adding
from qd_client._flows.graph import Graph
from qd_client._flows.parts import Parts, Step
from qd_client._listings import pages, pages_async
from qd_client._requests import Args
from qd_client.worker._tasks.outcomes import result_of
from qd_client.worker._tasks.sending import request_async

if TYPE_CHECKING:
    from qd_client.worker._tasks.codec import Codec

T = TypeVar("T")
_MOST_BYTES = 2**30  # More could not reach the dispatcher, and no daemon can be set to take as much.


class JobFlow(Adding):
    """The flow of a running job. What is added is stored in one commit with the job's ack, or not at all."""

    _why_closed = "its job has ended; use client.flow(name=...)"

    def __init__(self, client: Client, name: str) -> None:
        super().__init__(client, name)
        self._graph = Graph(_MOST_BYTES)

    def _drop_if_raised(self, kind: type[BaseException] | None, *_: object) -> None:
        """An `__exit__` around the handler, for when a middleware swallows its error."""
        if kind and self._graph:
            self._graph = Graph(_MOST_BYTES)

    def _steps_after_ack(self) -> list[Step]:
        graph = self._close()
        return Parts(graph).steps_from(1) if graph else []


class InputLost(ResultLost):
    """No retry brings it back, so a job that raises this is dead at once."""


class Input(MemberInfo):
    """A member that a job has waited for."""

    __slots__ = ()

    @overload
    def value(self, of: None = None) -> Any: ...
    @overload
    def value(self, of: Callable[..., Coroutine[Any, Any, T]]) -> T: ...
    @overload
    def value(self, of: Callable[..., T]) -> T: ...
    def value(self, of: Any = None) -> Any:
        """Its result, as a task returns it or as a type, or else as JSON. It raises as `Handle.result`."""
        try:
            if signature := getattr(of, "_signature", None):
                resolved = signature.resolve()
                return result_of(self, resolved.result, resolved.returns_none)
            return result_of(self, None if of is None else _codec_of(of), False)
        except ResultLost as error:
            raise InputLost(error.message) from None


@lru_cache(maxsize=256)
def _codec_of(annotation: Any) -> "Codec":
    from qd_client.worker._tasks.codec import Codec

    return Codec(annotation, "the result of an input")


class ReadsInputs:
    """The methods of `Job` for its inputs. Outside a flow it has none."""

    if TYPE_CHECKING:

        @property
        def _place(self) -> tuple[Client, Args] | None: ...

    def inputs(self) -> Iterator[Input]:
        """The members that it has waited for, in the order named and a page at a time."""
        if place := self._place:
            for page in pages(place[0]._request, "inputs", place[1]):
                yield from _inputs_of(page)

    async def inputs_async(self) -> AsyncIterator[Input]:
        if place := self._place:
            async for page in pages_async(partial(request_async, place[0]), "inputs", place[1]):
                for each in _inputs_of(page):
                    yield each

    @overload
    def results(self, of: None = None) -> Iterator[Any]: ...
    @overload
    def results(self, of: Callable[..., Coroutine[Any, Any, T]]) -> Iterator[T]: ...
    @overload
    def results(self, of: Callable[..., T]) -> Iterator[T]: ...
    def results(self, of: Any = None) -> Iterator[Any]:
        """The `value` of each input. One that has none raises, and is never passed over."""
        return (each.value(of) for each in self.inputs())

    @overload
    def results_async(self, of: None = None) -> AsyncIterator[Any]: ...
    @overload
    def results_async(self, of: Callable[..., Coroutine[Any, Any, T]]) -> AsyncIterator[T]: ...
    @overload
    def results_async(self, of: Callable[..., T]) -> AsyncIterator[T]: ...
    def results_async(self, of: Any = None) -> AsyncIterator[Any]:
        return (each.value(of) async for each in self.inputs_async())


def _inputs_of(page: Args) -> list[Input]:
    return [Input(fields, fields["queue"]) for fields in page["messages"]]
