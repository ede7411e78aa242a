"""The way of a message from a producer to qd's queues."""

import contextlib
import logging
import math
import time
import warnings
from typing import Any

from celery import current_app
from celery.utils.time import maybe_timedelta
from kombu import exceptions
from kombu.exceptions import ChannelError
from kombu.transport.virtual.base import UndeliverableWarning

from qd_client import Client, DiskFull, NotFound, QdError, TooLarge
from qd_client._patience import OUTAGES
from qd_client._requests import milliseconds
from qd_client.celery._batching import Step, send_in_batches
from qd_client.celery._commands import Command
from qd_client.celery._envelope import (
    DISPOSABLE_MS,
    Envelope,
    is_disposable,
    is_task,
    is_transient,
    put_arguments,
)
from qd_client.celery._link import Link
from qd_client.celery._queues import Queues, is_for_results
from qd_client.celery._results.once import put_once
from qd_client.celery._tables import Revocations
from qd_client.celery._topics import Topics, fits

_log = logging.getLogger("qd_client.celery")
_REMEMBERED_S = 1.0


class Outgoing:
    """A message, read once and for all when it is handed over."""

    def __init__(self, envelope: Envelope, exchange: str | None, routing_key: str | None) -> None:
        self.exchange, self.routing_key = exchange or "", routing_key or ""
        self.is_task, self.is_transient = is_task(envelope), is_transient(envelope)
        self.correlation_id = envelope["properties"].get("correlation_id")
        self.command = Command(envelope, self.exchange)
        self.arguments = put_arguments(envelope, self.exchange, self.routing_key)
        if self.is_task:
            self.arguments |= put_once(envelope["headers"]["id"])
        self.is_disposable = is_disposable(envelope) and not self.is_result
        # Only the caller declares the queue with `result_expires`, and it may be gone by now.
        if self.is_result and (expires := maybe_timedelta(current_app.conf.result_expires)):
            self.arguments.setdefault("ttl_ms", milliseconds(expires))

    @property
    def is_event(self) -> bool:
        named_so = self.routing_key.startswith(("worker.", "task."))
        return bool(self.exchange) and named_so and self.is_transient and not self.is_task

    @property
    def is_result(self) -> bool:
        return not self.exchange and is_for_results(self.routing_key) and not self.is_task


class Publisher:
    def __init__(self, link: Link, queues: Queues, deadletter_queue: str | None) -> None:
        self._link, self._queues, self._deadletter_queue = link, queues, deadletter_queue
        # What the daemon said a moment ago.
        self._unheard: set[str] = set()  # Topics of events.
        self._has_ttl: dict[str, bool] = {}
        self._forgotten_at = -math.inf

    def _forget_what_is_stale(self) -> None:
        if time.monotonic() - self._forgotten_at >= _REMEMBERED_S:
            self._unheard, self._has_ttl, self._forgotten_at = set(), {}, time.monotonic()

    def publish(self, message: Outgoing) -> None:
        if message.is_event:
            # A worker sends events from its main loop, which must stay free to handle signals.
            try:
                self._send(self._link.brief, message, self._prepare(self._link.brief, message))
            except (*OUTAGES, DiskFull) as error:
                _log.debug("dropped the event %s: %s", message.routing_key, error)
            return
        try:
            self._send(self._link.patient, message, self._prepare(self._link.patient, message))
        except DiskFull as error:
            if not (message.is_result and message.is_transient):
                raise
            # Raising would not save it, and ends a worker whose pool is solo.
            _log.warning("dropped the result of task %s: %s", message.correlation_id, error)

    def publish_all(self, messages: list[Outgoing]) -> None:
        """In order, and with one sync where the daemon takes them as they are."""
        client = self._link.patient
        steps = [self._prepare(client, message) for message in messages]
        if all(fits(arguments.get("topic", "")) for _, arguments in steps):
            with contextlib.suppress(NotFound, TooLarge):  # A refused request changes nothing.
                client.call("atomic", ops=steps)
                return
        if len(messages) == 1:
            self._send(client, messages[0], steps[0])
        else:
            self.publish_all(messages[: len(messages) // 2])
            self.publish_all(messages[len(messages) // 2 :])

    def _prepare(self, client: Client, message: Outgoing) -> Step:
        """Store what must be there before the message is. It can be repeated."""
        self._forget_what_is_stale()
        revocations = Revocations(client, self._link.prefix)
        if at_ms := message.arguments.get("at_ms"):
            revocations.expect_task_at(at_ms)
        if not message.exchange:
            op, put = self._put(client, message.routing_key, message.arguments)
            if message.is_disposable and not (put["ttl_ms"] or self._queue_has_ttl(client, put["queue"])):
                put["ttl_ms"] = DISPOSABLE_MS  # A put brings back the queue of a client that is gone.
            return op, put
        if message.command.is_for_everyone and (task_ids := message.command.revoked_ids):
            revocations.add(task_ids)
        self._queues.before_publishing(client, message.exchange)
        return self._publish(message)

    def _queue_has_ttl(self, client: Client, name: str) -> bool:
        """A message's own would override it."""
        has_ttl = self._has_ttl.get(name)
        if has_ttl is None:
            has_ttl = self._has_ttl[name] = bool(client.stats(name)["settings"]["ttl_ms"])
        return has_ttl

    def _put(self, client: Client, queue: str, arguments: dict[str, Any]) -> Step:
        declared = self._queues[queue]
        self._queues.touch(client, declared)
        ttl_ms = min(filter(None, [declared.ttl_ms, arguments.get("ttl_ms")]), default=None)
        return "put", arguments | {"queue": declared.name, "ttl_ms": ttl_ms}

    def _publish(self, message: Outgoing) -> Step:
        topic = Topics(self._link.prefix, message.exchange).of_message(message.routing_key)
        return "publish", message.arguments | {"topic": topic}

    def _send(self, client: Client, message: Outgoing, step: Step) -> None:
        op, arguments = step
        try:
            if op == "put":
                client.call(op, **arguments)
            elif not self._route(client, message, arguments):
                self._undeliverable(client, message)
        except TooLarge:
            halves = message.command.halves()
            if not halves:
                raise
            for envelope in halves:
                half = Outgoing(envelope, message.exchange, message.routing_key)
                self._send(client, half, self._publish(half))

    def _route(self, client: Client, message: Outgoing, arguments: dict[str, Any]) -> bool:
        """False if no queue is bound."""
        if message.is_event and message.routing_key.startswith("worker."):
            self._unheard.clear()  # A monitor that starts asks for a heartbeat.
        if message.is_event and arguments["topic"] in self._unheard:
            return False
        if fits(arguments["topic"]):
            try:
                # An event may be doubled, since `once` would cost a sync even while nobody listens.
                client.call("publish", **arguments, **({"once": None} if message.is_event else {}))
            except NotFound:
                if message.is_event:
                    self._unheard.add(arguments["topic"])
                    return False
                again = self._queues.found_more_bindings(client, message.exchange)
                return again and self._route(client, message, arguments)
            except TooLarge:
                pass  # One request cannot hold all the copies.
            else:
                return True
        topics = Topics(self._link.prefix, message.exchange)
        bound = self._queues.bound_to(client, message.exchange)
        names = {name for name, pattern in bound if topics.matches(pattern, message.routing_key)}
        copy = {name: value for name, value in arguments.items() if name != "topic"}
        send_in_batches(client, [("put", copy | {"queue": name}) for name in sorted(names)])
        return bool(names)

    def _undeliverable(self, client: Client, message: Outgoing) -> None:
        lack = f"no queue is bound to exchange {message.exchange!r} for routing key {message.routing_key!r}"
        method = message.command.method
        if method == "revoke_by_stamped_headers":
            raise ChannelError("no worker is listening, and only running workers can revoke by header")
        if self._deadletter_queue and not (method or message.is_event):
            warnings.warn(UndeliverableWarning(lack), stacklevel=1)
            self._send(client, message, self._put(client, self._deadletter_queue, message.arguments))
        elif message.is_task:
            raise ChannelError(
                f"{lack}, so the task would be lost: start its worker once, or send it to a queue by name"
            )


class PublishBatch:
    """What `Producer.batch()` collects messages in."""

    def __init__(self, channel: object, publisher: Publisher, max_size: int) -> None:
        self.channel = channel
        self._publisher, self._max_size = publisher, max_size
        self._messages: list[Outgoing] = []
        self._failure: BaseException | None = None

    def publish(self, message: Envelope, exchange: str, routing_key: str, **_: Any) -> None:
        self._check()
        self._messages.append(Outgoing(message, exchange, routing_key))
        if len(self._messages) >= self._max_size:
            self.flush()

    def flush(self) -> None:
        self._check()
        messages, self._messages = self._messages, []
        try:
            if messages:
                self._publisher.publish_all(messages)
        except (QdError, ChannelError) as error:
            self._failure = error
            self._check()

    def _check(self) -> None:
        # Never a connection error, after which kombu would send the last message again and forget the rest.
        if self._failure:
            text = f"some of the batch may not be stored: {self._failure}"
            raise exceptions.BatchPublishError(text) from self._failure  # Like batches, new in kombu 5.7.

    def discard(self) -> None:
        self._messages = []

    close = discard
