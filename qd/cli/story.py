"""A message in full, with its fields in the order in which they came about."""

from collections.abc import Iterable, Iterator

from qd.cli.messages import Message
from qd.cli.output import lines_of, print_fields, safe
from qd.cli.units import show_field, show_time
from qd_client._forwarding.outgoing import is_outgoing

# The fields that are not named here, such as the options of its put, come before these.
_COURSE = (
    *("scheduled_at_ms", "put_at_ms", "due_at_ms", "failures", "error"),
    *("attempt", "taken_at_ms", "holder", "deadline_at_ms", "progress"),
    *("ended_at_ms", "outcome", "lapses_at_ms", "result_lost", "result", "body"),
)


def print_in_full(messages: Iterable[Message], unfold_body: bool = True) -> None:
    for index, message in enumerate(messages):
        if index:
            print()
        print_fields(list(_told(message, unfold_body)))


def _told(message: Message, unfold_body: bool) -> Iterator[tuple[str, str]]:
    fields: Message = {"body": "(left out, since it does not fit one reply with the result)"} | message
    if "outcome" in fields and "flow" not in fields:  # A member stays as long as its flow.
        fields["lapses_at_ms"] = fields["ended_at_ms"] + fields["keep_ms"]
    if any(failure["error"] == fields.get("error") for failure in fields.get("failures", ())):
        fields.pop("error", None)
    for name in (*(it for it in fields if it not in _COURSE), *(it for it in _COURSE if it in fields)):
        if name == "failures":
            for failure in fields[name]:
                yield from _failure(failure)
        elif name == "deadline_at_ms" and is_outgoing(fields):
            yield "deadline", "none: a forwarder holds it until its destination has it"
        elif name == "body" and not unfold_body:
            yield name, safe(fields[name])
        elif name in ("error", "progress", "result", "body"):
            yield from _lines(name, fields[name])
        else:
            yield show_field(name, fields[name])


def _failure(failure: Message) -> Iterator[tuple[str, str]]:
    yield (
        "failed",
        f"attempt {failure['attempt']} at {show_time(failure['at_ms'])}, held by {failure['holder']}",
    )
    yield from (("", f"  {line}") for _, line in _lines("", failure["error"] or "(no reason given)"))


def _lines(label: str, text: str | bytes) -> Iterator[tuple[str, str]]:
    """They are indented, so none can pass for a field."""
    for line in lines_of(text):
        yield label, line
        label = ""
