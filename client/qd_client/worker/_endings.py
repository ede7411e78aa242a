"""How an attempt ended, and how that is told to the daemon and to the log."""

import logging
import sys
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from qd_client import Client, QdError
from qd_client import _requests as requests
from qd_client._requests import Args
from qd_client.worker._jobs import type_and_version

LOGGER = "qd_client.worker"
_REASON_BYTES = 500

Outcome = Literal[
    "done",
    "failed",
    "retry",
    "dead",
    "timed_out",
    "crashed",
    "restarted",
    "released",
    "snoozed",
    "replaced",
    "cancelled",
    "lease_lost",
]
_ERRORS = ("failed", "dead", "timed_out", "crashed")


def cut(text: str, most_bytes: int) -> str:
    """Leave out the middle. A lone surrogate, as from a file's name, becomes its escape."""
    raw = text.encode(errors="backslashreplace")
    if len(raw) <= most_bytes:
        return raw.decode()
    kept = most_bytes // 2 - 20
    gap = b" [... %d bytes ...] " % (len(raw) - 2 * kept)
    return (raw[:kept] + gap + raw[-kept:]).decode(errors="ignore")


class Ending(NamedTuple):
    outcome: Outcome
    error: str = ""
    """For the daemon to store."""
    trace: str = ""
    delay_s: float | None = None
    by_signal: bool = False
    """Whether the failure is that of a subprocess which SIGTERM or SIGINT ended."""
    summary: str = ""
    """For the log's line, where `error` has more than that needs."""
    is_shown: bool = False
    """Whether the application's own logging has written it to standard error."""
    cause: Outcome | None = None
    """Of a job that was replaced: how its attempt ended."""
    holds_tenant: bool = False
    """Of a snooze: whether the job's whole tenant waits out the delay."""
    by_daemon: bool = False
    """Whether the handler returned, and the daemon refused its result or additions, which its flow needs."""

    @property
    def reason(self) -> str:
        return " ".join(cut(self.summary or self.error, _REASON_BYTES).split())

    @property
    def level(self) -> int:
        if self.outcome in ("done", "snoozed"):
            return logging.WARNING if self.outcome == "done" and self.error else logging.INFO
        return logging.ERROR if (self.cause or self.outcome) in _ERRORS else logging.WARNING

    def replaced(self) -> "Ending":
        """The same, for a job that had a follow-up, and so neither runs again nor is dead."""
        what = "gave up" if self.outcome == "dead" else self.outcome
        reason = f"a newer job with its key runs instead; this one: {what}: {self.reason}"
        return Ending("replaced", reason, "" if self.is_shown else self.trace, cause=self.outcome)

    def request(self) -> tuple[str, Args]:
        """The operation that settles it, and the arguments beside the lease and the ids."""
        if self.outcome == "done":
            return "ack", {}
        if self.outcome in ("released", "snoozed"):
            return "release", requests.release(self.delay_s, self.holds_tenant)
        return "nack", requests.nack(self.error, self.delay_s, self.outcome == "dead")


DONE = Ending("done")
RELEASED = Ending("released", "the worker is stopping")


class Place(NamedTuple):
    """One of a worker's logs."""

    number: int
    daemon: str | None
    """Its address, for the lines of a worker that has several."""


def places_of(clients: Sequence[Client]) -> list[Place]:
    return [Place(at, str(it._settings) if len(clients) > 1 else None) for at, it in enumerate(clients)]


class PlacedLog(logging.LoggerAdapter[logging.Logger]):
    """Says which log each line is about."""

    def __init__(self, place: Place) -> None:
        super().__init__(logging.getLogger(LOGGER))
        self._daemon = place.daemon

    def log(self, level: int, msg: object, *args: object, **kwargs: Any) -> None:
        if self._daemon:
            msg, args = f"%s: {msg}", (self._daemon, *args)
        super().log(level, msg, *args, **kwargs)


class Report(NamedTuple):
    """The line of one attempt. `type` is None for a message that has no such header."""

    queue: str
    type: str | None
    id: int
    attempt: int
    tenant: str | None
    duration_s: float
    daemon: str | None
    ending: Ending

    @classmethod
    def of(cls, queue: str, message: Args, duration_s: float, daemon: str | None, ending: Ending) -> "Report":
        type, _ = type_and_version(message)
        tenant = message.get("tenant")
        return cls(queue, type, message["id"], message["attempt"], tenant, duration_s, daemon, ending)

    def sentence(self) -> str:
        queue, type, id_, attempt, tenant, duration_s, daemon, ending = self
        place = f"queue {queue}, tenant {tenant}" if tenant else f"queue {queue}"
        if daemon:
            place = f"daemon {daemon}, {place}"
        name = f"{id_} {type[:_REASON_BYTES]}" if type else id_
        text = f"job {name} {ending.outcome} after {duration_s:.3f} s ({place}, attempt {attempt})"
        return f"{text}: {ending.reason}" if ending.error else text

    def fields(self) -> dict[str, Any]:
        queue, type, id_, attempt, tenant, duration_s, daemon, ending = self
        fields: dict[str, Any] = {"queue": queue, "type": type, "id": id_, "attempt": attempt}
        if tenant:
            fields["tenant"] = tenant
        if daemon:
            fields["daemon"] = daemon
        fields |= {"duration_s": round(duration_s, 6), "outcome": ending.outcome}
        return fields | {"error": ending.reason} if ending.error else fields

    def log(self, error: BaseException | None = None) -> bool:
        """For the application's log handlers and error tracker. Return whether it reached standard error."""
        log, level = enabled_logger(), self.ending.level
        exc_info = None if error is None else (type(error), error, error.__traceback__)
        extra = {"job": self.fields()}
        record = log.makeRecord(LOGGER, level, __file__, 0, self.sentence(), (), exc_info, extra=extra)
        record.exc_text = self.ending.trace or None  # Formatters use it, so they print the cut form.
        if is_enabled := log.isEnabledFor(level):
            log.handle(record)
        # From version 3, Sentry makes no event of a log record unless it is told to. It drops a repeat.
        if level == logging.ERROR and (sentry := sys.modules.get("sentry_sdk")):
            sentry.capture_exception(error)
        return is_enabled and _reaches_stderr(log, record)


def _reaches_stderr(log: logging.Logger, record: logging.LogRecord) -> bool:
    for handler in log.handlers:
        if getattr(handler, "stream", None) is sys.stderr and record.levelno >= handler.level:
            return bool(handler.filter(record))
    return bool(log.propagate and log.parent and _reaches_stderr(log.parent, record))


def enabled_logger() -> logging.Logger:
    """`dictConfig` disables every logger that exists, which is seldom meant and would hide failures."""
    log = logging.getLogger(LOGGER)
    log.disabled = False
    return log


def stand_in_error(ending: Ending) -> BaseException | None:
    """An exception for error trackers, where the handler failed without raising one."""
    if ending.by_daemon:
        return QdError(ending.error)
    kind = {"timed_out": TimeoutError, "crashed": ChildProcessError}.get(ending.cause or ending.outcome)
    return kind and kind(ending.error)
