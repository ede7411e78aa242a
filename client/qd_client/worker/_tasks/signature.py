"""From a call of a task's function to a job's body and back, and the same for its result."""

import inspect
import sys
import typing
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

from qd_client.worker._jobs import Job

if TYPE_CHECKING:
    from qd_client.worker._tasks.codec import Codec

_NOTHING = (type(None), typing.NoReturn, typing.Never)


class _Resolved(NamedTuple):
    arguments: "Codec"
    result: "Codec"
    has_result: bool
    returns_none: bool


class Signature:
    """Its annotations may name classes that are defined later, so it is then resolved at its first use."""

    def __init__(self, type: str, function: Callable[..., Any], local_names: Mapping[str, Any]) -> None:
        if not inspect.isroutine(inspect.unwrap(function)):
            raise TypeError(f"task {type!r} must be a function or a method, not {function!r}")
        self.type, self.function, self._local_names = type, function, local_names
        self._signature = _signature_of(function)
        for parameter in self._signature.parameters.values():
            if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                raise TypeError(
                    f"the arguments of task {type!r} travel by name, so it cannot take {parameter}; "
                    "take a list or a dict instead"
                )
        self._resolved: _Resolved | None = None
        with suppress(NameError):
            self.resolve()

    @property
    def is_resolved(self) -> bool:
        return self._resolved is not None

    def resolve(self) -> _Resolved:
        if self._resolved is None:
            try:
                self._resolved, self._local_names = self._resolve(), {}
            except NameError as error:
                error.add_note(f"The annotations of task {self.type!r} must exist when the program runs.")
                raise
        return self._resolved

    def _resolve(self) -> _Resolved:
        from qd_client.worker._tasks.codec import Codec, by_name

        hints = typing.get_type_hints(self.function, localns=self._local_names or None, include_extras=True)
        parameters, label = self._signature.parameters, f"the arguments of task {self.type!r}"
        annotations = {name: hints.get(name, Any) for name in parameters}
        if Job in annotations.values():
            raise TypeError(f"{label} cannot include its Job; call current_job() instead")
        defaults = {name: it.default for name, it in parameters.items() if it.default is not it.empty}
        returns = hints.get("return", Any)
        returns_none = returns in _NOTHING
        return _Resolved(
            by_name(annotations, defaults, label),
            Codec(None if returns_none else returns, f"the result of task {self.type!r}"),
            has_result="return" in hints and not returns_none,
            returns_none=returns_none,
        )

    def has_parameter(self, name: str) -> bool:
        return name in self._signature.parameters

    def encode_arguments(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> str:
        """Defaults are left out, so the worker's apply."""
        try:
            given = self._signature.bind(*args, **kwargs).arguments
        except TypeError as error:
            raise TypeError(f"task {self.type!r}: {error}") from None
        return self.resolve().arguments.encode(given, keep_unset=True)

    def call_by_name(self, arguments: Mapping[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The call that a schedule makes, from its `args`."""
        if not isinstance(arguments, Mapping):
            raise TypeError(f"args= is a dict of the task's arguments by name, not {arguments!r}")
        parameters, rest = self._signature.parameters.values(), dict(arguments)
        if missing := [it.name for it in parameters if it.default is it.empty and it.name not in rest]:
            example = ", ".join(f'"{name}": ...' for name in missing)
            raise TypeError(
                f"task {self.type!r} cannot be scheduled without its arguments; "
                f"add args={{{example}}}, or give them defaults"
            )
        return tuple(
            rest.pop(it.name, it.default) for it in parameters if it.kind is it.POSITIONAL_ONLY
        ), rest

    def decode_arguments(self, body: bytes) -> Any:
        return self.resolve().arguments.decode(body)

    def encode_result(self, value: Any) -> str:
        return self.resolve().result.encode(value)

    def handler(self) -> Callable[[Job], Any]:
        def call(job: Job) -> Any:
            bound = inspect.BoundArguments(self._signature, job.data.copy())
            bound.apply_defaults()  # One that is left out may stand before a positional-only one.
            return self.function(*bound.args, **bound.kwargs)

        async def call_async(job: Job) -> Any:
            return await call(job)

        return call_async if inspect.iscoroutinefunction(self.function) else call


def _signature_of(function: Callable[..., Any]) -> inspect.Signature:
    if sys.version_info >= (3, 14):  # It would evaluate the annotations now.
        from annotationlib import Format

        return inspect.signature(function, annotation_format=Format.FORWARDREF)
    return inspect.signature(function)
