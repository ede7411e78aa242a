"""The consuming half of a channel. A message stays leased from `fetch` until it is acked or rejected.

kombu's own bookkeeping is not used, since it restores a message by publishing a second copy.
An outage is never reported as a lost connection either: Celery would forget the tasks that it is running,
while the daemon keeps their leases. `fetch` may run on a thread of its own; all else runs on the caller's.
"""

import itertools
import logging
import os
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from celery.worker import state as worker_state
from kombu.exceptions import ChannelError
from kombu.utils.scheduling import cycle_by_name

from qd_client import DiskFull, Forbidden, LeaseLost, Message, QueueFull, TooLarge
from qd_client._holding import WAIT_S, let_go, take_and_keep
from qd_client._patience import OUTAGES, PAUSE_S
from qd_client.celery._envelope import TASK_HEADER, TASK_ID_HEADER, Delivery, requeued, unpack
from qd_client.celery._queues import is_for_results
from qd_client.celery._routing import RoutingChannel
from qd_client.celery._tables import Revocations

_log = logging.getLogger("qd_client.celery")
_READ_AHEAD = 100
_PARTING_S = 3.0
_SLOT_POLL_S = 0.01  # Celery does not tell a channel that a task has ended.


@dataclass(frozen=True)
class _Consumer:
    queue: str
    tag: str
    callback: Callable[[Delivery], object]
    no_ack: bool


@dataclass(frozen=True)
class _Unacked:
    message: Message
    delivery: Delivery


class Channel(RoutingChannel):
    def __init__(self, connection: Any, **options: Any) -> None:
        super().__init__(connection, **options)
        self._pid = os.getpid()
        self._wake: Callable[[], None] = connection.wake
        self._consumer_of: dict[str, _Consumer] = {}
        strategy = connection.client.transport_options.get("queue_order_strategy", "round_robin")
        self._new_turns = cycle_by_name(strategy)
        self._turns = self._new_turns([])
        self.runs_tasks = False
        self.free_slots: Callable[[], int] | None = None
        self._handing_over = False
        self._prefetch = 0
        self._tags = itertools.count(1)
        self._room_changed = threading.Event()
        self._paying = threading.Lock()
        self._feeder: threading.Thread | None = None
        self._has_event_loop = False
        self._ending = False
        self._in_outage = False
        self._failure: Exception | None = None
        # A message passes through these in order.
        self._taken: list[Message] = []
        self._inbox = deque[tuple[Message, bool]]()
        self._unacked: dict[int, _Unacked] = {}
        self._owed = deque[tuple[Message, Callable[[], object]]]()

    @property
    def consuming(self) -> bool:
        return bool(self._consumer_of)

    @property
    def fed(self) -> bool:
        return self._feeder is not None

    def basic_qos(self, prefetch_size: int = 0, prefetch_count: int = 0, apply_global: bool = False) -> None:
        self._prefetch = prefetch_count
        self._room_changed.set()

    def basic_consume(
        self, queue: str, no_ack: bool, callback: Callable[[Delivery], object], consumer_tag: str, **_: Any
    ) -> None:
        self._queues.start_consuming(queue)
        self.used_queues.add(queue)
        consumer = _Consumer(queue, consumer_tag, callback, no_ack)
        self._set_consumers(self._consumer_of | dict.fromkeys(self._queues[queue].names, consumer))

    def basic_cancel(self, consumer_tag: str) -> None:
        others = {name: each for name, each in self._consumer_of.items() if each.tag != consumer_tag}
        self._set_consumers(others)
        for entry in list(self._inbox):  # The caller may never drain again.
            if entry[0].queue not in others:
                self._inbox.remove(entry)
                self._settle(entry[0], entry[0].release)

    def _set_consumers(self, consumer_of: dict[str, _Consumer]) -> None:
        gone = {each.queue for name, each in self._consumer_of.items() if consumer_of.get(name) is not each}
        for queue in gone:
            self._queues.stop_consuming(queue)
        self._consumer_of, self._turns = consumer_of, self._new_turns(list(consumer_of))
        self._room_changed.set()
        self._wake()

    def basic_get(self, queue: str, no_ack: bool = False, **_: Any) -> Delivery | None:
        turns = deque(self._queues.before_reading(queue).names)
        while messages := take_and_keep(self._link.patient, turns, 1, 0, self._link.lease):
            if delivery := self._hand_out(messages[0], no_ack=no_ack):
                return delivery
        return None

    def basic_ack(self, delivery_tag: int, multiple: bool = False) -> None:
        for tag in [tag for tag in self._unacked if tag <= delivery_tag] if multiple else [delivery_tag]:
            if unacked := self._claim(tag):
                message, fault = unacked.message, unacked.delivery.fault
                self._settle(message, partial(message.nack, error=fault, dead=True) if fault else message.ack)

    def basic_reject(self, delivery_tag: int, requeue: bool = False) -> None:
        if unacked := self._claim(delivery_tag):
            message = unacked.message
            if not requeue or self.runs_tasks or TASK_ID_HEADER in message.headers:
                task = message.headers.get(TASK_HEADER, "it")  # So that each has a cause of its own.
                rejected = f"{task} was rejected by its consumer, whose log may say why"
                error = unacked.delivery.fault or rejected
                # Spending the attempt ends a task that always kills its process.
                self._settle(message, partial(message.nack, error=error, dead=not requeue))
            elif is_for_results(message.queue.removeprefix(self._link.prefix)):
                self._settle(message, message.release)  # How rpc:// looks at a state. Their order matters.
            else:
                self._settle(message, partial(self._send_to_the_back, message))

    def _send_to_the_back(self, message: Message) -> None:
        try:
            with self._link.patient.atomic() as together:
                together.ack(message)
                together._add("put", requeued(message))
        except (DiskFull, QueueFull, TooLarge, Forbidden):
            message.release()  # There can be no copy, so it returns to its place.

    def basic_recover(self, requeue: bool = False) -> None:
        if not requeue:
            raise ChannelError("qd cannot redeliver to the same consumer: use recover(requeue=True)")
        for tag in list(self._unacked):
            if unacked := self._claim(tag):
                self._settle(unacked.message, unacked.message.release)

    def _claim(self, tag: int) -> _Unacked | None:
        unacked = self._unacked.pop(tag, None)
        self._room_changed.set()
        if unacked is None:
            _log.warning("a message was settled after its channel gave it back, so it may run again")
        return unacked

    def _settle(self, message: Message, settle: Callable[[], object]) -> None:
        """Settle now or, in an outage, leave it for `fetch` or `close`."""
        try:
            if not self._in_outage:
                _settle_once(message, settle)
                self._room_changed.set()  # On a full disk, `fetch` may be waiting for this lease to close.
                return
        except OUTAGES:
            if not self.consuming and self._feeder is None:
                let_go(message)
                raise
        self._owed.append((message, settle))
        self._room_changed.set()

    def _pay_what_is_owed(self) -> None:
        with self._paying:  # `close` can overtake a feeder that is stuck on a silent daemon.
            while self._owed:
                _settle_once(*self._owed[0])
                self._owed.popleft()

    def fetch(self, wait: float) -> None:
        """Fill the inbox as far as the prefetch count allows, waiting up to `wait` for room or messages."""
        try:
            self._room_changed.clear()
            self._pay_what_is_owed()
            turns, room = self._turns, self._room()
            if turns.items and room > 0 and not self._taken:
                try:
                    self._take(turns, room, wait)
                except DiskFull as error:
                    self._room_changed.wait(min(wait, self._link.refused.pause_after(error)))
            elif self._in_outage:
                self._link.brief.ping()
            elif not self._taken:
                self._room_changed.wait(min(wait, _SLOT_POLL_S) if self.free_slots else wait)
            self._admit_taken()
        except OUTAGES as error:
            if not self._in_outage:
                _log.warning("lost the qd daemon, and will keep trying: %s", error)
            self._in_outage = True
            time.sleep(min(wait, PAUSE_S))
        else:
            if self._in_outage:
                _log.warning("the qd daemon is back")
            self._in_outage = False

    def _take(self, turns: Any, room: int, wait: float) -> None:
        names = deque(turns.consume(len(turns.items)))
        if taken := take_and_keep(self._link.brief, names, room, wait, self._link.lease):
            self._taken += taken
            turns.rotate(taken[0].queue)

    def _room(self) -> int:
        # Without an event loop little is read ahead unasked, since the caller may never drain again.
        most = _READ_AHEAD if self._prefetch or self._has_event_loop else 1
        # Counted in the order in which a message passes them, so that one which moves on is not missed.
        waiting = len(self._inbox)
        if self._prefetch:
            most = min(most, self._prefetch - len(self._unacked))
        if self.free_slots:
            most = min(most, -self._handing_over + self.free_slots())
        return most - waiting

    def _admit_taken(self) -> None:
        task_ids = {each.headers[TASK_ID_HEADER] for each in self._taken if TASK_ID_HEADER in each.headers}
        revoked = Revocations(self._link.brief, self._link.prefix).among(task_ids)
        taken, self._taken = self._taken, []
        for message in taken:
            if message.queue in self._consumer_of:
                self._inbox.append((message, message.headers.get(TASK_ID_HEADER) in revoked))
            else:
                self._settle(message, message.release)
        if taken:
            self._wake()

    def deliver(self) -> bool:
        """Pass the next message of the inbox to its consumer. False if there was none."""
        if self._failure is not None:
            raise self._failure
        while self._inbox:
            message, revoked = self._inbox[0]
            consumer, delivery = self._consumer_of.get(message.queue), None
            if consumer is None:
                self._settle(message, message.release)
            else:
                delivery = self._hand_out(message, no_ack=consumer.no_ack)
            self._handing_over = True
            self._inbox.popleft()  # Only now, so that the feeder never sees more room than there is.
            self._room_changed.set()
            try:
                if consumer and delivery:
                    if revoked:  # Celery then discards the task and records its state, as for any revoke.
                        worker_state.revoked.add(message.headers[TASK_ID_HEADER])
                    consumer.callback(delivery)
                    return True
            finally:
                self._handing_over = False
        return False

    def _hand_out(self, message: Message, *, no_ack: bool) -> Delivery | None:
        tag = next(self._tags)
        try:
            delivery = unpack(message, self, tag)
        except Exception as error:
            reason = f"not a Celery message: {error.__class__.__name__}: {error}"
            _log.error("message %d of %r is dead, being %s", message.id, message.queue, reason)
            self._settle(message, partial(message.nack, error=reason, dead=True))
            return None
        if no_ack:
            self._settle(message, message.ack)
        else:
            self._unacked[tag] = _Unacked(message, delivery)
        return delivery

    def start_feeder(self, *, for_event_loop: bool) -> None:
        """Fetch in the background, for a caller that cannot wait on this channel alone."""
        self._has_event_loop |= for_event_loop
        if self._feeder is None and self.consuming:
            self._feeder = threading.Thread(target=self._feed, name="qd-celery", daemon=True)
            self._feeder.start()

    def _feed(self) -> None:
        try:
            while not self._ending:
                self.fetch(WAIT_S)
        except Exception as error:
            self._failure = error
            self._wake()

    def close(self) -> None:
        ours = not self._ending and self._pid == os.getpid()  # A forked child must leave the leases alone.
        self._ending = True
        try:
            if ours:
                self._set_consumers({})
                if self._feeder is not None:
                    self._feeder.join(WAIT_S + _PARTING_S)
                self._give_everything_back()
                self._remove_private_queues()
        finally:
            super().close()

    def _give_everything_back(self) -> None:
        # Finished tasks are worth waiting for, or they run again. The others return when their leases end.
        deadline = time.monotonic() + (self._link.patience if self._owed else 0)
        unfinished = [*self._taken, *(each for each, _ in self._inbox)]
        unfinished += [each.message for each in self._unacked.values()]
        self._owed += [(message, message.release) for message in unfinished]
        self._taken, self._inbox, self._unacked = [], deque(), {}
        while self._owed:
            try:
                self._pay_what_is_owed()
            except OUTAGES as error:
                if time.monotonic() >= deadline:
                    _log.warning("%d messages return when their leases end: %s", len(self._owed), error)
                    return
                time.sleep(PAUSE_S)


def _settle_once(message: Message, settle: Callable[[], object]) -> None:
    try:
        settle()
    except (LeaseLost, DiskFull) as error:
        _log.warning("lost message %d of %r, so it may run again: %s", message.id, message.queue, error)
