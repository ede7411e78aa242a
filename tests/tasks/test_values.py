"""What a task's arguments and results are when they arrive."""

import enum
import json
import math
import uuid
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple
from zoneinfo import ZoneInfo

import pytest
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, SecretStr, computed_field, model_validator

from qd.testing import Daemon
from qd_client.worker import Worker

ID = uuid.UUID(int=7)


class Colour(enum.StrEnum):
    RED = "red"


@dataclass
class Image:
    png: bytes
    gamma: float


class Point(NamedTuple):
    x: int
    day: date


class Account(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid")
    user_id: uuid.UUID = Field(alias="userId")
    name: str = Field("", serialization_alias="displayName")
    avatar: bytes = b""
    type: float = 0.0
    default: dict[str, str] = {"type": "model"}

    @computed_field
    def initial(self) -> str:
        return self.name[:1]


class Admin(Account):
    level: int = 9


class Event(BaseModel):
    id: uuid.UUID = Field(default_factory=uuid.uuid4)
    causes: list["Event"] = []
    weight: float = 0.0


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"


class Dog(BaseModel):
    kind: Literal["dog"] = "dog"


class Login(BaseModel):
    password: SecretStr


class Partial(BaseModel):
    hidden: int = Field(0, exclude=True)


class Patch(BaseModel):
    name: str | None = None
    email: str | None = None


class AliasesOnly(BaseModel):
    model_config = ConfigDict(validate_by_name=False)
    first_name: str = Field(alias="firstName")


class Trimmed(BaseModel):
    first_name: str = Field(alias="firstName")

    @model_validator(mode="before")
    @classmethod
    def trim(cls, given):
        return {"firstName": given["firstName"].strip()} if isinstance(given, dict) else given


class LooseDefaults(BaseModel):
    price: Decimal = 0
    tags: list[str] = ()


class Socket:
    pass


@pytest.fixture(scope="module")
def qd_daemon(tmp_path_factory):
    with Daemon(tmp_path_factory.mktemp("data")) as daemon:
        yield daemon


@pytest.fixture
def echo(qd_client, worker):
    """Makes a task that returns its one argument. `echo.seen` has what arrived."""

    def make(annotation):
        @worker.task("echo", client=qd_client)
        def task(value: annotation) -> annotation:
            make.seen = value
            return value

        return task

    qd_client.delete("jobs")
    return make


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (uuid.UUID, ID),
        (Decimal, Decimal("1.10")),
        (date, date(2031, 5, 4)),
        (time, time(9, 0, 1, 5)),
        (datetime, datetime(2031, 5, 4, 9, 0, 0, 1)),
        (timedelta, timedelta(days=-400, microseconds=3)),
        (bytes, bytes(range(256))),
        (int, 10**30),
        (float, math.nan),
        (float | None, -math.inf),
        (str, "é\0\U0001f600"),
        (Path, Path("a/b")),
        (Colour, Colour.RED),
        (int | None, None),
        (tuple[int, bytes], (1, b"\xff")),
        (set[date], {date(2031, 5, 4)}),
        (deque[int], deque([1])),
        (dict[int, list[Decimal]], {1: [Decimal(2)]}),
        (Point, Point(1, date(2031, 5, 4))),
        (Image, Image(b"\x89PNG", math.nan)),
        (list[Account], [Account(userId=ID, name="Ada", avatar=b"\xff", type=0.5)]),
        (Event, Event(causes=[Event(weight=math.nan)])),
        (Annotated[Cat | Dog, Field(discriminator="kind")], Dog()),
        (Cat | Dog, Dog()),
        (AliasesOnly, AliasesOnly(firstName="Ada")),
        (Trimmed, Trimmed(firstName=" Ada")),
        (LooseDefaults, LooseDefaults()),
        (Any, {"a": [1, 2.5, None, True, "x"]}),
    ],
)
def test_a_value_comes_back_as_itself_through_valid_json(qd_client, worker, echo, annotation, value):
    handle = echo(annotation).enqueue(value)
    worker.drain(qd_client)

    assert repr(echo.seen) == repr(handle.result(timeout=0)) == repr(value)
    for text in handle.info().body, handle.info().result:
        json.loads(text, parse_constant=pytest.fail)


def test_a_zoned_time_keeps_its_instant_and_offset_even_in_a_repeated_hour(qd_client, worker, echo):
    moment = datetime(2031, 10, 26, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Berlin"))
    echo(datetime).enqueue(moment)
    worker.drain(qd_client)
    assert echo.seen.isoformat() == "2031-10-26T02:30:00+01:00"


@pytest.mark.parametrize(
    ("annotation", "given", "arrives"),
    [(Sequence[int], (1, 2), [1, 2]), (float, 1, 1.0), (uuid.UUID, str(ID), ID), (bytes, "abcd", b"abcd")],
)
def test_an_argument_is_converted_to_its_annotation(qd_client, worker, echo, annotation, given, arrives):
    echo(annotation).enqueue(given)
    worker.drain(qd_client)
    assert repr(echo.seen) == repr(arrives)


def test_the_unset_fields_of_a_patch_stay_unset(qd_client, worker, echo):
    echo(Patch).enqueue(Patch(email=None))
    worker.drain(qd_client)
    assert echo.seen.model_dump(exclude_unset=True) == {"email": None}


def test_what_a_factory_made_is_sent_and_leaves_other_fields_unset(qd_client, worker, echo):
    today = date(2031, 5, 4)

    class Dated(Patch, frozen=True):
        day: date = Field(default_factory=lambda: today)
        notes: tuple[str, ...] = Field(default_factory=tuple[str, ...])

    dated = Dated(name="Ada")
    echo(tuple[set[Dated], Event, Patch]).enqueue(({dated}, Event(), Patch()))
    today = date(2031, 5, 5)
    worker.drain(qd_client)

    [arrived], event, patch = echo.seen
    assert arrived.model_dump(exclude_unset=True) == {"name": "Ada", "day": date(2031, 5, 4)}
    assert (event.model_fields_set, patch.model_fields_set) == ({"id"}, set())
    assert dated.model_fields_set == {"name"}


def test_another_language_may_use_aliases_and_standard_base64(qd_client, worker, echo):
    echo(Account)
    qd_client.put("jobs", json={"value": {"userId": str(ID), "avatar": "//s="}}, headers={"job-type": "echo"})
    worker.drain(qd_client)
    assert echo.seen == Account(userId=ID, avatar=b"\xff\xfb")


@pytest.mark.parametrize(
    ("annotation", "value", "reason"),
    [
        (int, "many", "value: Input should be a valid integer"),
        (Annotated[int, Field(gt=0)], 0, "greater than 0"),
        (Any, (1, 2), "value: tuple would arrive as list"),
        (Any, {"at": [datetime.now(UTC)]}, "value.at.0: datetime would arrive as str"),
        (Any, {1: "a"}, "keys would arrive changed"),
        (Any, math.nan, "float would arrive as str"),
        (Any, Colour.RED, "Colour would arrive as str"),
        (Any, b"abc", "bytes would arrive as str"),
        (Any, Socket(), "no JSON form"),
        (set[Any], {Colour.RED}, "Colour would arrive as str"),
        (str, "\ud800", "unicode|no JSON form"),
        (str | date, date(2031, 5, 4), "date would arrive as str"),
        (Account, Admin(userId=ID), "Admin would arrive as Account"),
        (Image, Image(b"", "bright"), "value.gamma"),
        (dict[tuple[int, int], int], {(1, 2): 3}, "read back from JSON"),
        (Login, Login(password="hunter2"), "value.password: this SecretStr would arrive with another value"),
        (Partial, Partial(hidden=1), "value.hidden"),
        (Annotated[int, AfterValidator(lambda it: it * 2)], 1, "another value"),
    ],
)
def test_what_would_arrive_changed_is_refused_at_the_enqueue(qd_client, echo, annotation, value, reason):
    with pytest.raises(ValueError, match=reason) as raised:
        echo(annotation).enqueue(value)
    assert "task 'echo'" in str(raised.value)
    assert "hunter2" not in str(raised.value)
    assert qd_client.length("jobs") == 0


@pytest.mark.parametrize(
    "annotation", [Socket, list[Socket], Callable[[], int], type[int], Iterator[int], SecretStr | None]
)
def test_a_type_that_cannot_travel_is_refused_at_the_definition(annotation):
    def takes(value: annotation): ...
    def returns() -> annotation: ...

    with pytest.raises(TypeError, match="the arguments of task 'a': value: "):
        Worker("jobs").task("a")(takes)
    with pytest.raises(TypeError, match="the result of task 'a': "):
        Worker("jobs").task("a")(returns)
