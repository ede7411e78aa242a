"""Values of an annotated type, to JSON and back.

Whatever is encoded is also decoded and compared, so a value that would arrive changed is refused.
"""

import copy
import dataclasses
import itertools
import typing
from collections import abc, deque
from collections.abc import Iterator, Mapping
from datetime import datetime, time
from enum import Enum
from typing import Annotated, Any, NotRequired, cast, get_args, get_origin

try:
    import pydantic
    import pydantic_core
    import typing_extensions
    from pydantic.fields import FieldInfo
except ImportError as error:
    raise ImportError(
        "@worker.task needs pydantic, from the `tasks` extra; in a clone, run: pip install './client[tasks]'"
        " (beside the daemon: '.[tasks]')"
    ) from error

# By default pydantic writes bytes as UTF-8, which few are, and NaN as null.
_JSON_FORMS = {
    "ser_json_bytes": "base64",
    "val_json_bytes": "base64",
    "ser_json_inf_nan": "strings",
    "validate_by_name": True,
}
_CONFIGURED = ("model", "dataclass", "typed-dict")
_NOT_SCHEMAS = ("default", "metadata", "expected", "members", "config")
_SECRETS = (pydantic.SecretStr, pydantic.SecretBytes, pydantic.Secret)
_LAZY = (abc.Iterable, abc.Iterator, abc.Generator)
_CONTAINERS = (list, dict, set, frozenset, tuple)
_SCALARS = (str, int, float)
_MOST_FAULTS = 10


class Codec:
    """`label` begins each error. It raises `NameError` while a class that the type refers to is undefined."""

    def __init__(self, annotation: Any, label: str) -> None:
        self._label = label
        schema = _schema_of(annotation, label)
        # A model's own validator and serialiser are built without these settings, and so cannot be used.
        self._checker = _build(pydantic_core.SchemaValidator, schema, {})
        self._reader = _build(pydantic_core.SchemaValidator, schema, _JSON_FORMS)
        self._writer = _build(pydantic_core.SchemaSerializer, schema, _JSON_FORMS)

    def decode(self, text: str | bytes) -> Any:
        return self._read(text, self._label)

    def encode(self, value: Any, *, keep_unset: bool = False) -> str:
        """With `keep_unset`, a model's unset fields stay so, unless they would then get other values.

        The first form that arrives unchanged is used. Some models read only their aliases, and some have a
        default that is not of its field's type, and so survives only by being left out.
        """
        try:
            value = self._checker.validate_python(value)
        except pydantic.ValidationError as error:
            raise ValueError(f"{self._label}: {_faults(error)}") from None
        refusals = {}
        for form in itertools.product((False, True), (keep_unset, not keep_unset)):
            try:
                return self._write(value, *form)
            except ValueError as refusal:
                refusals[form] = str(refusal)
        raise ValueError(refusals[False, False])

    def _read(self, text: str | bytes, label: str) -> Any:
        try:
            return self._reader.validate_json(text)
        except pydantic.ValidationError as error:
            raise ValueError(f"{label}: {_faults(error)}") from None
        except Exception as error:
            raise ValueError(f"{label}: a validator raised {error!r}") from error

    def _write(self, value: Any, by_alias: bool, exclude_unset: bool) -> str:
        try:
            text: bytes = self._writer.to_json(
                _with_generated_fields_set(value) if exclude_unset else value,
                by_alias=by_alias,
                round_trip=True,
                exclude_unset=exclude_unset,
                warnings=False,
            )
        except Exception as error:  # Serialisers and copying are the application's code.
            raise ValueError(f"{self._label}: no JSON form: {error}") from None
        for path, change in _changes(value, self._read(text, f"{self._label}, read back from JSON"), ()):
            raise ValueError(f"{self._label}: {_at(path)}{change}")
        return text.decode()


def by_name(annotations: Mapping[str, Any], defaults: Mapping[str, Any], label: str) -> Codec:
    """For a dict with these keys and no others. Unlike a model's fields, they can have any names."""
    for name, annotation in annotations.items():
        _schema_of(annotation, f"{label}: {name}")
        if isinstance(defaults.get(name), FieldInfo):
            raise TypeError(
                f"{label}: {name}: the function would get the Field itself; "
                f"write {name}: Annotated[TYPE, Field(...)] = DEFAULT"
            )
    fields = {name: NotRequired[it] if name in defaults else it for name, it in annotations.items()}
    shape = typing_extensions.TypedDict("Arguments", fields, closed=True)  # type: ignore[misc]
    return Codec(shape, label)


def _schema_of(annotation: Any, label: str) -> Any:
    if unfit := next(_unfit_parts(annotation), None):
        raise TypeError(f"{label}: {unfit}")
    try:
        adapter: pydantic.TypeAdapter[Any] = pydantic.TypeAdapter(annotation)
        adapter.rebuild()
    except pydantic.PydanticSchemaGenerationError as error:
        raise TypeError(f"{label}: {annotation!r} has no JSON form") from error
    return adapter.core_schema


def _unfit_parts(annotation: Any) -> Iterator[str]:
    """Types that pydantic can validate, and that still cannot travel."""
    origin = get_origin(annotation) or annotation
    if origin is Annotated:  # It may bring a form of its own.
        return
    if origin is abc.Callable or origin is type:
        yield f"{annotation!r} has no JSON form"
    elif origin in _LAZY:
        yield f"{annotation!r} can be read only once; use a list"
    elif isinstance(origin, type) and issubclass(origin, _SECRETS):
        yield f"a {origin.__name__} would arrive as asterisks; pass a name by which the task can look it up"
    for part in get_args(annotation):
        yield from _unfit_parts(part)


def _build(kind: Any, schema: Any, settings: Mapping[str, Any]) -> Any:
    return kind(_adapted(schema, settings), dict(settings), _use_prebuilt=False)


def _adapted(node: Any, settings: Mapping[str, Any]) -> Any:
    """A copy of a schema in which each class has these settings, unless it has its own."""
    if type(node) in (list, tuple):
        return type(node)(_adapted(item, settings) for item in node)
    if not isinstance(node, dict):
        return node
    if not isinstance(kind := node.get("type"), str):
        return {name: _adapted(item, settings) for name, item in node.items()}
    twin = {name: item if name in _NOT_SCHEMAS else _adapted(item, settings) for name, item in node.items()}
    if kind in _CONFIGURED:
        twin["config"] = {**settings, **node.get("config", {})}
    elif kind == "json-or-python" and _is_sequence(node["python_schema"]):
        twin["python_schema"] = twin["json_schema"]  # Any sequence may arrive as a list.
    return twin


def _is_sequence(schema: dict[str, Any]) -> bool:
    return schema.get("steps", [schema])[0].get("cls") in (typing.Sequence, abc.Sequence)


def _with_generated_fields_set(value: Any) -> Any:
    """A factory such as `date.today` may give the same value again here, and another one in the reader."""
    if any(_generated_fields(value)):
        value = copy.deepcopy(value)
        for model, name in _generated_fields(value):
            model.model_fields_set.add(name)
    return value


def _generated_fields(value: Any) -> Iterator[tuple[pydantic.BaseModel, str]]:
    if isinstance(value, pydantic.BaseModel):
        for name, field in type(value).model_fields.items():
            factory = get_origin(field.default_factory) or field.default_factory
            if factory and factory not in _CONTAINERS and name not in value.model_fields_set:
                yield value, name
    for part in value if isinstance(value, set | frozenset) else (_parts(value) or {}).values():
        if type(part) not in _SCALARS:
            yield from _generated_fields(part)


def _at(path: tuple[object, ...]) -> str:
    return f"{'.'.join(map(str, path))}: " if path else ""


def _faults(error: pydantic.ValidationError) -> str:
    """Without the values, which may be private, and would be stored and logged."""
    faults = [f"{_at(it['loc'])}{it['msg']}" for it in error.errors()[:_MOST_FAULTS]]
    more = error.error_count() - len(faults)
    return "; ".join([*faults, f"and {more} more"] if more else faults)


def _changes(sent: Any, arrived: Any, path: tuple[object, ...]) -> Iterator[tuple[tuple[object, ...], str]]:
    """Stricter than `==`, to which an enum can be its value, and laxer, since NaN is NaN."""
    if isinstance(sent, datetime | time) and isinstance(arrived, datetime | time):
        sent, arrived = sent.isoformat(), arrived.isoformat()  # A zone arrives as its offset.
    kinds = {type(sent), type(arrived)}
    if len(kinds) > 1 and kinds != {int, float}:
        names = f"{type(sent).__name__} would arrive as {type(arrived).__name__}"
        yield path, f"{names}; annotate its exact type, or convert it"
    elif (parts := _parts(sent)) is not None:
        others = _parts(arrived) or {}
        if [(type(key), key) for key in parts] != [(type(key), key) for key in others]:
            yield path, "its keys would arrive changed; annotate their type, or convert them"
            return
        for name, part in parts.items():
            other = others[name]
            if not (type(part) is type(other) and type(part) in _SCALARS and part == other):
                yield from _changes(part, other, (*path, name))
    elif isinstance(sent, set | frozenset) and sent == arrived:
        twins = {item: item for item in arrived}
        for item in sent:
            yield from _changes(item, twins[item], path)
    elif (sent != arrived) is True and (sent == sent or arrived == arrived):  # An array's `!=` is no bool.
        yield path, f"this {type(sent).__name__} would arrive with another value"


def _parts(value: Any) -> Mapping[Any, Any] | None:
    if isinstance(value, Mapping):
        return value
    if isinstance(value, list | tuple | deque):
        return dict(enumerate(value))
    if isinstance(value, pydantic.BaseModel):
        return {name: vars(value).get(name) for name in type(value).model_fields} | (value.model_extra or {})
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    equals_only_itself = cast(Any, type(value)).__eq__ is object.__eq__
    if equals_only_itself and not isinstance(value, Enum):
        return getattr(value, "__dict__", None)
    return None
