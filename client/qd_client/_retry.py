"""Where to connect, what may be sent again, and when to give up. No I/O: both clients ask here.

- A request that never left, or that a standby refused, can always be tried again.
- One that left and got no reply is *in doubt*. It is resent only if it reads, carries `once`, or is a
  `take`. What a lost `take` leased comes back when the lease runs out, with an attempt spent.
- A change in doubt ends in the daemon's own answer to it or in `OutcomeUnknown`, and in nothing else.
"""

import itertools
import math
import os
import time
import weakref
from contextlib import suppress

from ._errors import (
    Busy,
    ClientClosed,
    Forbidden,
    NotLeader,
    OutcomeUnknown,
    QdError,
    Unauthorized,
    Unreachable,
)
from ._requests import Args
from ._settings import Address, Settings, parse_address
from ._wire import NotQd

TAKES_ONCE = frozenset(
    {"put", "ack", "nack", "release", "extend", "progress", "cancel", "reschedule", "atomic"}
    | {"insert", "purge", "redrive", "configure", "delete", "cancel_flow"}
    | {"schedule", "unschedule", "trigger", "pause_schedule", "subscribe", "unsubscribe", "publish"}
)
REPEATABLE = frozenset(
    {"hello", "ping", "take", "peek", "scan", "get", "stats", "queues", "tenants", "compact"}
    | {"schedules", "subscriptions", "flow", "flows", "inputs"}
    | {"attention", "activity", "ranking", "errors", "search", "clients", "audit"}
)
WAITING = frozenset({"take", "pop", "get", "flow"})

_RESEND_WINDOW_S = 600  # the daemon forgets an outcome after 15 minutes
_COMPACT_S = 3600
_FIRST_PAUSE_S, _LONGEST_ROUND_S = 0.02, 0.5
# OpenSSL's X509_V_ERR codes for what only strict checking refuses, as Python's does from 3.13.
_STRICT_CHECKS = range(78, 95)
_MAKE_A_CA = (
    "; strict checking, the default from Python 3.13, needs a CA made with `openssl req -x509 -addext "
    "keyUsage=critical,keyCertSign`, and certificates that name its key: see TLS in qd's docs/security.md"
)


def patience_s(op: str, args: Args) -> float:
    """How long the daemon may rightly sit on this request."""
    wait_ms = args.get("wait_ms")
    if isinstance(wait_ms, (int, float)) and wait_ms > 0:
        return wait_ms / 1000
    return _COMPACT_S if op == "compact" else 0


class Route:
    """The address that is believed to lead."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.start_over()
        if settings.from_environment:
            _routes_from_environment.add(self)

    def start_over(self) -> None:
        self._listed = itertools.cycle(self.settings.addresses)
        self._hinted = False
        self.current = next(self._listed)

    def leave(self, address: Address, leader: str | None) -> None:
        if address != self.current:
            return  # another call has moved on already
        following = address
        # Never two hints in a row: standbys that name each other must not hide the rest of the list.
        if leader and not self._hinted:
            with suppress(ValueError):
                following = parse_address(leader)
        self._hinted = following != address
        if following == address:
            following = next(self._listed)
        self.current = following if following != address else next(self._listed)


_routes_from_environment: weakref.WeakSet[Route] = weakref.WeakSet()


def reread_environment() -> None:
    """Send the clients that were made without a URL to the daemon that QD_URL names now."""
    for route in list(_routes_from_environment):
        route.settings.locate(None)
        route.start_over()


class Retry:
    """One request's failures. It is made at the first, so that a call that succeeds pays nothing."""

    def __init__(
        self, settings: Settings, route: Route, op: str, args: Args, started: float, retry_for_s: float
    ) -> None:
        self._settings, self._route, self._op, self._args = settings, route, op, args
        self._retry_for_s = retry_for_s
        self._give_up_at = time.monotonic() + retry_for_s
        self._wait_until = started + patience_s(op, args) if args.get("wait_ms") else 0
        self._last_try = started
        self._doubted_since: float | None = None
        self._tried: set[Address] = set()
        self._pause_s = _FIRST_PAUSE_S

    def pause_after(self, error: OSError | QdError, address: Address, sent: bool) -> float:
        """Return the seconds to pause before the next try, or raise the call's final error."""
        now = time.monotonic()
        if isinstance(error, QdError):
            self._refused(error, address, sent)
        elif sent:
            self._unanswered(error, address, now)
        if will_recur(error):
            self._give_up_at = now
        self._route.leave(address, error.leader if isinstance(error, NotLeader) else None)
        self._tried.add(address)
        if self._route.current not in self._tried:
            return 0
        if now >= self._give_up_at and self._tried.issuperset(self._settings.addresses):
            raise self._final(error, address)
        self._pause_s = min(2 * self._pause_s, _LONGEST_ROUND_S / len(self._settings.addresses))
        # Not from `random`: processes that seed or fork its source would all return in step.
        return self._pause_s * (0.25 + 0.75 * os.urandom(1)[0] / 255)

    def before_sending(self) -> float:
        """Bring the request up to date, and return the time at which even a moving upload must end."""
        self._last_try = now = time.monotonic()
        if self._wait_until:
            self._args["wait_ms"] = max(0, math.ceil((self._wait_until - now) * 1000))
        if self._doubted_since is None:
            return math.inf
        if now - self._doubted_since > _RESEND_WINDOW_S:
            raise OutcomeUnknown("it is too late to send it again safely")
        return self._doubted_since + _RESEND_WINDOW_S

    def _refused(self, error: QdError, address: Address, sent: bool) -> None:
        if isinstance(error, NotLeader) or (isinstance(error, Busy) and not sent):
            return
        if sent and not isinstance(error, (Unauthorized, Forbidden, ClientClosed)):
            raise error  # the daemon's answer, which `once` makes the first one
        raise self._final(error, address)

    def _unanswered(self, error: OSError, address: Address, now: float) -> None:
        if self._op in REPEATABLE:
            if now < self._wait_until:  # a long wait may outlive several outages
                self._give_up_at = now + self._retry_for_s
            return
        if self._doubted_since is None:
            self._doubted_since = self._last_try
            self._give_up_at = min(self._give_up_at, self._last_try + _RESEND_WINDOW_S)
        if "once" not in self._args:
            self._route.leave(address, None)
            raise self._final(error, address)

    def _final(self, error: OSError | QdError, address: Address) -> QdError:
        cause = f"{address}: {str(error) or 'timed out'}"
        if getattr(error, "verify_code", None) in _STRICT_CHECKS:
            cause += _MAKE_A_CA
        final: QdError
        if self._doubted_since is not None:
            final = OutcomeUnknown(f"the {self._op} may or may not have taken effect ({cause})")
        elif isinstance(error, QdError):
            return error
        else:
            final = Unreachable(f"cannot reach qd at {cause}")
        final.__cause__ = error
        return final


def will_recur(error: Exception) -> bool:
    """A wrong protocol or a refused certificate is a mistake in the set-up, which waiting does not mend."""
    tls_reason = str(getattr(error, "reason", ""))
    return isinstance(error, NotQd) or any(word in tls_reason for word in ("CERTIFICATE", "_CA", "VERSION"))
