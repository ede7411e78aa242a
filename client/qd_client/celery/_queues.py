"""The queues that a connection has declared, their bindings, and how long they last."""

import contextlib
import logging
import math
import re
import time
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from qd_client import Client, DiskFull, Forbidden, QdError, _real_threads
from qd_client._patience import OUTAGES
from qd_client.celery._lifetimes import Ending, Kind, Lifetimes
from qd_client.celery._link import Link
from qd_client.celery._mailboxes import new_mailbox
from qd_client.celery._old_bindings import OldBindings
from qd_client.celery._topics import Topics

_log = logging.getLogger("qd_client.celery")
_LIFETIME_S = 30.0
_RENEWALS_PER_LIFETIME = 4
_OID = re.compile(r"[0-9a-f]{8}-[0-9a-f]{4}-[35][0-9a-f]{3}-[0-9a-f]{4}-[0-9a-f]{12}")


def is_for_results(queue: str) -> bool:
    """`rpc://` names a queue for each thread by kombu's `oid_from`, which makes a UUID of version 3 or 5."""
    return bool(_OID.fullmatch(queue))


@dataclass(eq=False)
class Declared:
    name: str  # In qd.
    ttl_ms: int | None = None
    expires_ms: int | None = None
    auto_delete: bool = False
    exclusive: bool = False
    mailbox: str | None = None  # It has the bindings, while `name` gets what is sent by name.
    deaf: bool = False  # A mailbox that has not been read yet, or whose consumer was cancelled.
    read: bool = False  # By this connection. Senders declare queues too.
    consumers: int = 0
    # Each pattern with its exchange. Replaced and never changed, since the caretaker's thread reads it.
    bindings: dict[str, str] = field(default_factory=dict)
    forbidden: bool = False  # The token could not make one of them.
    renewed_at: float = -math.inf

    @property
    def bound_name(self) -> str:
        return self.mailbox or self.name

    @property
    def names(self) -> list[str]:
        return [self.mailbox, self.name] if self.mailbox else [self.name]

    @property
    def kind(self) -> Kind:
        """If it is temporary."""
        if self.private:
            return "mailbox" if self.mailbox else "exclusive"
        return "expires" if self.expires_ms else "auto_delete"

    @property
    def private(self) -> bool:
        return self.exclusive or bool(self.mailbox)

    @property
    def goes_with_connection(self) -> bool:
        return self.private or (self.auto_delete and bool(self.bindings))

    @property
    def temporary(self) -> bool:
        return self.goes_with_connection or bool(self.expires_ms)


class Queues:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._old = OldBindings(link.prefix)
        self._declared: dict[str, Declared] = {}
        self._watched: set[Declared] = set()  # The temporary and the forbidden.
        self._lifetime_ms = math.ceil(min(link.lease or _LIFETIME_S, _LIFETIME_S) * 1000)
        self._renewal_s = self._lifetime_ms / 1000 / _RENEWALS_PER_LIFETIME
        self._swept_at = -math.inf
        self._closed: _real_threads.Bell | None = None

    def __getitem__(self, queue: str) -> Declared:
        return self._declared.get(queue) or Declared(self._link.prefix + queue)

    def exists(self, queue: str) -> bool:
        if queue in self._declared:
            return True
        name = self[queue].name
        listed = self._link.patient.call("queues", prefix=name, max=1)["queues"]
        return [each["name"] for each in listed] == [name]

    def declare(
        self, queue: str, ttl_ms: int | None, expires_ms: int | None, auto_delete: bool, exclusive: bool
    ) -> None:
        if auto_delete and is_for_results(queue):
            return  # Each result expires by itself.
        may_have_row = queue not in self._declared or self[queue].temporary
        declared = self._declared.setdefault(queue, self[queue])
        declared.ttl_ms, declared.expires_ms = ttl_ms, expires_ms
        declared.auto_delete, declared.exclusive = auto_delete, exclusive
        with contextlib.suppress(Forbidden, DiskFull):  # Neither keeps a consumer from draining it.
            if declared.temporary:
                self._watch(declared)
                self.use(self._link.patient, declared)
            elif may_have_row and not auto_delete:
                self._forget(self._link.patient, declared)

    def bind(self, queue: str, exchange: str, type: str, routing_key: str) -> None:
        client, declared = self._link.patient, self._declared.setdefault(queue, self[queue])
        pattern = Topics(self._link.prefix, exchange).of_binding(type, routing_key)
        if type == "fanout" and declared.auto_delete and not (declared.mailbox or declared.consumers):
            # Consumers of one name must each get every message, and none meant for a predecessor.
            if declared.temporary:  # From now on nobody renews the row of the name, so it may not delete.
                ending = Ending(queue, "auto_delete", self._lifetime_ms)
                Lifetimes(client, self._link.prefix).put_off(ending, self._lifetime_ms)
            declared.mailbox, declared.deaf, declared.read = new_mailbox(declared.name), True, False
        declared.bindings = declared.bindings | {pattern: exchange}
        with contextlib.suppress(Forbidden):  # A publish to the exchange insists on it.
            self._old.adopt(client, exchange)
        if declared.temporary:
            self._watch(declared)
            self._renew(client, declared)
            return
        try:
            self._subscribe(client, declared, [pattern])
        except Forbidden as error:
            # A producer declares each queue that it sends to by name, and `produce` is enough for that.
            _log.warning("%r is not bound to %r until a worker binds it: %s", queue, exchange, error)
            declared.forbidden = True
            self._watched.add(declared)

    def _subscribe(self, client: Client, declared: Declared, patterns: list[str]) -> None:
        name = declared.bound_name
        try:
            if declared.ttl_ms and patterns:  # A publisher does not know which queues it reaches.
                client.call("configure", queue=name, settings={"ttl_ms": declared.ttl_ms})
            for pattern in patterns:
                client.subscribe(name, pattern)
        except Forbidden:
            if not {each["topic"] for each in client.subscriptions(name)}.issuperset(patterns):
                raise

    def unbind(self, queue: str, exchange: str, type: str, routing_key: str) -> None:
        client, declared = self._link.patient, self[queue]
        pattern = Topics(self._link.prefix, exchange).of_binding(type, routing_key)
        declared.bindings = {each: to for each, to in declared.bindings.items() if each != pattern}
        self._old.adopt(client, exchange, fresh=True)
        self._old.discard(client, exchange, declared.name, routing_key)
        for name in declared.names:
            client.unsubscribe(name, pattern)

    def bound_to(self, client: Client, exchange: str) -> list[tuple[str, str]]:
        """Each binding's queue in qd, and its pattern. This reads all of the daemon's subscriptions."""
        self._old.adopt(client, exchange, fresh=True)
        topics = Topics(self._link.prefix, exchange)
        return [(each["queue"], each["topic"]) for each in client.subscriptions() if each["topic"] in topics]

    def unbind_all(self, exchange: str) -> None:
        client = self._link.patient
        for declared in self._declared.values():
            declared.bindings = {each: to for each, to in declared.bindings.items() if to != exchange}
        self._old.clear(client, exchange)
        for name, pattern in self.bound_to(client, exchange):
            client.unsubscribe(name, pattern)

    def delete(self, client: Client, queue: str) -> int:
        declared = self._drop(queue)
        for exchange in self._old.exchanges(client, fresh=True):
            self._old.adopt(client, exchange)  # Or a binding that is adopted later would bring it back.
        count = sum(client.call("delete", queue=name)["count"] for name in declared.names)
        if declared.temporary:
            self._forget(client, declared)
        return int(count)

    def leave_private(self, client: Client, queue: str) -> None:
        """One that this connection has not read may be another's, and is left to a sweep."""
        declared = self._drop(queue)
        if declared.read:
            Lifetimes(client, self._link.prefix).end_now(self._ending(declared))

    def _drop(self, queue: str) -> Declared:
        declared = self[queue]
        self._declared.pop(queue, None)
        self._watched.discard(declared)
        return declared

    def before_reading(self, queue: str) -> Declared:
        client, declared = self._link.patient, self[queue]
        was_deaf, declared.deaf, declared.read = declared.deaf, False, True
        if was_deaf:
            declared.renewed_at = -math.inf
        if declared.temporary:
            self._watch(declared)
        self.use(client, declared)
        if was_deaf:
            with contextlib.suppress(DiskFull):
                for pattern in declared.bindings:  # Both are read, so one of them must get no copies.
                    client.unsubscribe(declared.name, pattern)
        return declared

    def start_consuming(self, queue: str) -> None:
        self.before_reading(queue).consumers += 1
        self._start_caretaker()

    def stop_consuming(self, queue: str) -> None:
        declared = self[queue]
        declared.consumers = max(declared.consumers - 1, 0)
        if declared.mailbox and not declared.consumers:
            declared.deaf = True
            with contextlib.suppress(*OUTAGES, DiskFull):  # It then collects until its channel closes.
                for pattern in declared.bindings:
                    self._link.brief.unsubscribe(declared.mailbox, pattern)

    def before_publishing(self, client: Client, exchange: str) -> None:
        self._old.adopt(client, exchange)
        for declared in list(self._watched):
            if exchange in declared.bindings.values():
                self.use(client, declared)
        self._sweep(client)

    def found_more_bindings(self, client: Client, exchange: str) -> bool:
        return self._old.adopt(client, exchange, fresh=True)

    def use(self, client: Client, declared: Declared) -> None:
        """Make sure of its bindings, and put its end off."""
        if declared.forbidden:
            self._subscribe(client, declared, list(declared.bindings))
            declared.forbidden = False
        self.touch(client, declared)

    def touch(self, client: Client, declared: Declared) -> None:
        if declared.temporary and time.monotonic() - declared.renewed_at >= self._renewal_s:
            with contextlib.suppress(DiskFull):  # Nor can a sweep give notice.
                self._renew(client, declared)

    def _renew(self, client: Client, declared: Declared) -> None:
        """The row comes first, so that no binding is left without one. The bindings may have been swept."""
        if declared.mailbox and not declared.read:
            return  # It does not exist yet.
        unused_ms = 0 if declared.private and declared.read else declared.expires_ms or 0
        Lifetimes(client, self._link.prefix).put_off(self._ending(declared), unused_ms + self._lifetime_ms)
        self._subscribe(client, declared, [] if declared.deaf else list(declared.bindings))
        declared.renewed_at = time.monotonic()

    def _ending(self, declared: Declared) -> Ending:
        return Ending(declared.bound_name.removeprefix(self._link.prefix), declared.kind, self._lifetime_ms)

    def _forget(self, client: Client, declared: Declared) -> None:
        Lifetimes(client, self._link.prefix).forget(self._ending(declared).queue)

    def _sweep(self, client: Client) -> None:
        if time.monotonic() - self._swept_at >= self._renewal_s:
            self._swept_at = time.monotonic()
            with contextlib.suppress(Forbidden, DiskFull):  # It is left to a worker, or to later.
                Lifetimes(client, self._link.prefix).sweep(self._lifetime_ms)

    def _watch(self, declared: Declared) -> None:
        self._watched.add(declared)
        if declared.goes_with_connection:
            self._start_caretaker()

    def _start_caretaker(self) -> None:
        """On a real thread, so that a task which blocks does not cost its worker its queues."""
        if self._closed is None:
            self._closed = _real_threads.Bell()
            care = weakref.WeakMethod(self._care)
            run = partial(_take_care, care, self._link, self._closed, self._renewal_s)
            _real_threads.start(run, self._closed.ring, "qd-celery-queues")

    def _care(self, client: Client) -> None:
        for declared in list(self._watched):
            if declared.exclusive and declared.expires_ms and not declared.read:
                self._watched.discard(declared)  # Or a server keeps the reply queue of each client it had.
                if declared.read:  # Since this very moment, on the caller's thread.
                    self._watched.add(declared)
            if declared in self._watched and (declared.goes_with_connection or declared.consumers):
                with contextlib.suppress(Forbidden):  # One queue must not cost the others their renewal.
                    self.touch(client, declared)
        for declared in list(self._declared.values()):
            if declared.consumers and not (declared.temporary or declared.auto_delete):
                with contextlib.suppress(Forbidden, DiskFull):
                    self._forget(client, declared)  # As in a deploy, others may still take it for temporary.
        self._sweep(client)

    def close(self) -> None:
        if self._closed:
            self._closed.ring()


def _take_care(
    care: Callable[[], Callable[[Client], None] | None], link: Link, closed: _real_threads.Bell, every: float
) -> None:
    """Until the connection is closed or dropped."""
    with link.another_brief() as client:
        while not closed.wait(every) and (method := care()):
            with contextlib.suppress(QdError):  # An outage, which consumers report. The next round mends it.
                method(client)
            del method
