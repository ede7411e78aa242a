"""Keeps leases alive from a thread, so that neither a slow handler nor a blocked event loop loses one."""

import math
import os
import time
import weakref
from collections import deque
from collections.abc import Iterator
from contextlib import AbstractContextManager
from itertools import islice

from . import _real_threads
from ._errors import ClientClosed, LeaseLost, QdError
from ._messages import Lease
from ._pool import Pool
from ._requests import Args


def _interval_s(lease: Lease) -> float:
    """A third of the lease, so that one extension may fail."""
    return lease.length_ms / 3000


def _drain(unread: deque[Args]) -> Iterator[Args]:
    """Each row goes to exactly one caller, though a consumer and `close` may race for it."""
    while True:
        try:
            yield unread.popleft()
        except IndexError:
            return


def _hand_out(lease: Lease, unread: deque[Args]) -> Iterator[Args]:
    """The daemon's hold cannot stop what is prefetched, so that stays unread, to be released."""
    for fields in islice(_drain(unread), len(unread)):
        if fields.get("tenant") in lease.tenants_on_hold:
            unread.append(fields)
        else:
            yield fields


class Keeper:
    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._reset()

    def _reset(self) -> None:
        self._pid = os.getpid()
        self._guard = _real_threads.lock()
        self._changed = _real_threads.Bell()
        # Weak, so that a message which its program has dropped is delivered again.
        self._leases: weakref.WeakSet[Lease] = weakref.WeakSet()
        self._running = False
        self._wake_at = math.inf

    def _lock(self) -> AbstractContextManager[object]:
        if self._pid != os.getpid():
            self._reset()  # the parent's leases stay the parent's business
        return self._guard

    def keep(self, lease: Lease) -> None:
        if not lease.holds():
            return
        with self._lock():
            self._leases.add(lease)
            if not self._running:
                _real_threads.start(self._run, self.stop, "qd-leases")
                self._running = True
        self.reconsider(lease)

    def reconsider(self, lease: Lease) -> None:
        """The lease is new here, or has a new length."""
        with self._lock():
            if lease.renewed + _interval_s(lease) < self._wake_at:
                self._changed.ring()

    def stock(self, lease: Lease) -> Iterator[Args]:
        """Keep a lease, and return its messages for `consume` to hand out one by one."""
        lease.unread = deque(lease.rows)
        self.keep(lease)
        return _hand_out(lease, lease.unread)

    def unread(self, only: Lease | None = None) -> list[tuple[Args, str | None]]:
        """Withdraw what has not been handed out, and return the `release` requests, each with its log."""
        releases = []
        with self._lock():
            for lease in list(self._leases) if only is None else [only]:
                if lease.unread and lease in self._leases:
                    ids = [fields["id"] for fields in _drain(lease.unread)]
                    lease.settled(ids)
                    releases.append((lease.which(ids), lease.log_id))
        return releases

    def stop(self) -> None:
        with self._lock():
            self._leases.clear()
            self._changed.ring()

    def _run(self) -> None:
        shared = self._pool
        pool = (
            Pool(shared._settings, shared._open_socket, shared._route)
            if _real_threads.are_green()
            else shared
        )
        try:
            while self._await_due():
                self._extend_due(pool)
        finally:
            if pool is not shared:
                pool.close()

    def _await_due(self) -> bool:
        """False if no lease is left to keep."""
        with self._guard:
            self._wake_at = wake_at = self._next_due()
            if wake_at == math.inf:
                self._running = False
                return False
        self._changed.wait(wake_at - time.monotonic())
        return True

    def _next_due(self) -> float:
        open_leases = (lease for lease in self._leases if lease.holds())
        return min((lease.renewed + _interval_s(lease) for lease in open_leases), default=math.inf)

    def _extend_due(self, pool: Pool) -> None:
        with self._guard:
            leases = list(self._leases)
        for lease in leases:
            if lease.holds() and time.monotonic() >= lease.renewed + _interval_s(lease):
                self._extend(pool, lease)

    def _extend(self, pool: Pool, lease: Lease) -> None:
        try:
            lease.extended(pool.request("extend", lease.extension(None), log_id=lease.log_id))
        except (LeaseLost, ClientClosed):
            lease.renewed = -math.inf
            with self._guard:
                self._leases.discard(lease)
        except QdError:
            # A daemon that returns gives the lease its full length again, so go on trying.
            time.sleep(min(_interval_s(lease), 1))
