"""Messages as replies show them."""

from collections.abc import Mapping, Sequence
from itertools import count

from qd.engine.commands.core import Headers, Result
from qd.engine.tables.runs import Run
from qd.records.parcel import Body, as_text
from qd.records.position import Ref
from qd.records.schema import AFTER_LEASE, AS_ITS_FLOW, OVERRIDES, PROGRESS, SCHEDULE, STANDS_FOR, TOPIC, Text

_SHOWN_FACTS = *OVERRIDES, PROGRESS, TOPIC, SCHEDULE


def message_of(run: Run, body: Body | None, put_at: int, headers: Headers, delivered: bool = True) -> Result:
    """The first of a run. If that has attachments, `fill_in` must follow."""
    message: Result = {"id": run.id, "body": body, "attempt": run.attempt + delivered, "put_at_ms": put_at}
    if headers:
        message["headers"] = headers
    if run.indexed:
        if run.priority:
            message["priority"] = run.priority
        if run.group:
            message["group"] = run.group
        if run.key:
            message["key"] = run.key
        if run.tenant:
            message["tenant"] = run.tenant
        if run.due_at:
            message["due_at_ms"] = run.due_at
        if run.error:
            message["error"] = run.error
        if run.keep_ms:
            if run.keep_ms != AS_ITS_FLOW:
                message["keep_ms"] = run.keep_ms
            if run.flow:
                message["flow"] = run.flow
            if run.taken_at:
                message["taken_at_ms"] = run.taken_at
            if run.ended_at:
                message["ended_at_ms"] = run.ended_at
        if rare := run.rare:
            message |= {name: rare[name] for name in _SHOWN_FACTS if name in rare}
            if STANDS_FOR in rare:
                is_delayed = run.place == AFTER_LEASE or 0 < run.place == run.due_at
                message["scheduled_at_ms" if is_delayed else "due_at_ms"] = rare[STANDS_FOR]
    return message


def fill_in(message: Result, run: Run, attachments: Mapping[Ref, Body | None], with_failures: bool) -> None:
    def text(stored: Text | None) -> str | None:
        return as_text(attachments[stored]) if isinstance(stored, tuple) else stored

    for name in "error", PROGRESS:
        if name in message:
            message[name] = text(message[name])
    if run.result:
        result = attachments[run.result]
        message |= {"result_lost": True} if result is None else {"result": result}
    if with_failures and run.keep_ms:
        message["failures"] = [it._asdict() | {"error": text(it.error)} for it in run.failures]


def has_headers(headers: Headers, wanted: Headers) -> bool:
    return not wanted or wanted.items() <= (headers or {}).items()


def with_each_body(first: Result, bodies: Sequence[Body | None]) -> list[Result]:
    """The messages of a run, from its first."""
    messages = [first.copy() for _ in bodies]
    for id_, message, body in zip(count(first["id"]), messages, bodies):
        message["id"], message["body"] = id_, body
    return messages
