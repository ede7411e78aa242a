"""What it takes for the daemon's answer and the model's to count as the same."""

from tests.support.wire import Refused

# A result may have keys that the model does not know, but not these.
_TELLING = "refused", "duplicate", "duplicates", "replaced", "lease", "receipt"


def refuse(code, **more):
    raise Refused({"code": code, "message": "as the model expects", **more})


def page(name, entries, most, reply):
    """The first of a listing. One that has a cursor may be short."""
    is_last = reply and reply["cursor"] is None
    shown = len(entries) if is_last or not reply else len(reply[name])
    assert not reply or len(reply[name]) <= most, f"over {most} {name}"
    return {name: entries[:shown]}


def outcome(call, /, *args, **named):
    """A result, or an error less its wording."""
    try:
        return call(*args, **named)
    except Refused as refusal:
        return {"refused": refusal.code, "index": refusal.error.get("index")}


def same(actual, expected, what):
    assert actual == expected, f"{what}\n  daemon: {actual}\n  model:  {expected}"


def agree(actual, expected, what):
    """Like `same`, but a result may have further keys, and the daemon words some fields of a message."""
    if "messages" in expected and "messages" in actual:
        actual = {**actual, "messages": [comparable(message) for message in actual["messages"]]}
    if "message" in expected and "message" in actual:
        actual = {**actual, "message": comparable(actual["message"])}
    same({key: value for key, value in actual.items() if key in expected or key in _TELLING}, expected, what)


def comparable(message):
    if "lease" in (message.get("error") or ""):
        message = {**message, "error": "lease"}
    if "failures" in message:
        message = {**message, "failures": [comparable(failure) for failure in message["failures"]]}
    return message
