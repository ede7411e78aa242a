"""The publishing half of a channel: declarations, bindings, and the way from an exchange to qd's queues."""

import contextlib
import logging
import secrets
import time
from dataclasses import dataclass, field
from typing import Any

from kombu import compression, serialization
from kombu.exceptions import ChannelError
from kombu.transport import base, virtual
from kombu.utils.functional import maybe_list

from qd_client import Client, DiskFull
from qd_client._full_disk import RefusedTakes
from qd_client._patience import OUTAGES
from qd_client.celery._batching import send_in_batches
from qd_client.celery._envelope import Envelope, is_disposable, is_task, put_arguments
from qd_client.celery._tables import DAY_MS, FOREVER_MS, Binding, Bindings, Revocations

_log = logging.getLogger("qd_client.celery")
_TEMPORARY_BINDING_MS = 300_000  # How long a killed consumer's queue goes on receiving.
_RENEWALS_PER_LIFETIME = 5


@dataclass(frozen=True)
class Link:
    """A connection's way to the daemon. `patient` sits out an outage; `brief` reports it at once."""

    patient: Client
    brief: Client
    prefix: str
    patience: float
    lease: float | None
    refused: RefusedTakes = field(default_factory=RefusedTakes)


@dataclass
class _Declared:
    name: str
    ttl_ms: int | None = None
    durable: bool = True
    auto_delete: bool = False
    private: bool = False


class RoutingChannel(virtual.Channel):  # type: ignore[misc]
    supports_fanout = True

    def __init__(self, connection: Any, **options: Any) -> None:
        super().__init__(connection, **options)
        self._link: Link = connection.link
        self._declared: dict[str, _Declared] = {}
        self._bound: dict[tuple[str, str, str], Binding] = {}
        self._renewed_at = time.monotonic()

    def _queue(self, queue: str) -> _Declared:
        return self._declared.get(queue) or _Declared(self._link.prefix + queue)

    def _bindings(self, exchange: str, client: Client | None = None) -> Bindings:
        return Bindings(client or self._link.patient, self._link.prefix, exchange)

    def prepare_queue_arguments(self, arguments: dict[str, Any], **options: Any) -> Any:
        return base.to_rabbitmq_queue_arguments(arguments, **options)

    def _new_queue(self, queue: str, **options: Any) -> None:
        declared = _Declared(
            self._link.prefix + queue,
            ttl_ms=(options.get("arguments") or {}).get("x-message-ttl"),
            durable=options.get("durable", True),
            auto_delete=options.get("auto_delete", False),
            private=options.get("exclusive", False),
        )
        self._declared.setdefault(queue, declared)

    def _size(self, queue: str) -> int:
        return int(self._link.patient.call("stats", queue=self._queue(queue).name)["ready"])

    def _purge(self, queue: str) -> int:
        name, call = self._queue(queue).name, self._link.patient.call
        return sum(call("purge", queue=name, state=state)["count"] for state in ("delayed", "ready"))

    def queue_bind(self, queue: str, exchange: str | None = None, routing_key: str = "", **_: Any) -> None:
        exchange = exchange or "amq.direct"
        type = self.state.exchanges.get(exchange, {}).get("type", "direct")
        if type not in self.exchange_types:
            raise ChannelError(f"qd has no {type!r} exchanges: use direct, topic or fanout")
        declared = self._queue(queue)
        is_mailbox = type == "fanout" and declared.auto_delete and not declared.durable
        if is_mailbox and declared.name == self._link.prefix + queue:
            # Workers of one name must each get every command, and none meant for a predecessor.
            declared.name += f".{secrets.token_hex(4)}"
            declared.private = True
        binding = Binding(declared.name, routing_key or "", type, declared.ttl_ms)
        self._bindings(exchange).add(binding, _TEMPORARY_BINDING_MS if declared.auto_delete else FOREVER_MS)
        self._bound[queue, exchange, binding.routing_key] = binding

    def queue_unbind(self, queue: str, exchange: str | None = None, routing_key: str = "", **_: Any) -> None:
        exchange, routing_key = exchange or "amq.direct", routing_key or ""
        self._bound.pop((queue, exchange, routing_key), None)
        self._bindings(exchange).discard(self._queue(queue).name, routing_key)

    def queue_delete(self, queue: str, if_unused: bool = False, if_empty: bool = False, **_: Any) -> None:
        if not (if_empty and self._size(queue)):
            self._remove(queue, self._link.patient)

    def exchange_delete(self, exchange: str, *_: Any, **__: Any) -> None:
        self._bound = {route: binding for route, binding in self._bound.items() if route[1] != exchange}
        self._bindings(exchange).clear()
        self.state.exchanges.pop(exchange, None)

    def _remove(self, queue: str, client: Client) -> None:
        name = self._queue(queue).name
        for route in [route for route in self._bound if route[0] == queue]:
            self._bindings(route[1], client).discard(name, self._bound.pop(route).routing_key)
        client.call("delete", queue=name)
        self._declared.pop(queue, None)

    def _remove_private_queues(self) -> None:
        with contextlib.suppress(*OUTAGES):  # Their bindings and messages expire.
            for queue in [queue for queue, declared in self._declared.items() if declared.private]:
                self._remove(queue, self._link.brief)

    def _renew_bindings(self) -> None:
        if (time.monotonic() - self._renewed_at) * 1000 < _TEMPORARY_BINDING_MS / _RENEWALS_PER_LIFETIME:
            return
        for (queue, exchange, _), binding in list(self._bound.items()):
            if self._queue(queue).auto_delete:
                with contextlib.suppress(DiskFull):  # The first renewal that finds room restores it.
                    self._bindings(exchange, self._link.brief).add(binding, _TEMPORARY_BINDING_MS)
        self._renewed_at = time.monotonic()

    def basic_publish(self, message: Envelope, exchange: str, routing_key: str, **_: Any) -> None:
        routing_key = routing_key or ""
        if exchange and is_disposable(message) and routing_key.startswith(("worker.", "task.")):
            # A worker sends events from its main loop, which must stay free to handle signals.
            try:
                self._publish(self._link.brief, message, exchange, routing_key)
            except (*OUTAGES, DiskFull) as error:
                _log.debug("dropped the event %s: %s", routing_key, error)
        else:
            try:
                self._publish(self._link.patient, message, exchange, routing_key)
            except DiskFull as error:
                task_id = message["properties"].get("correlation_id")
                if exchange or not task_id or not is_disposable(message):
                    raise
                # An rpc:// result. Raising would not save it, and ends a worker whose pool is solo.
                _log.warning("dropped the result of task %s: %s", task_id, error)

    def _publish(self, client: Client, envelope: Envelope, exchange: str, routing_key: str) -> None:
        arguments = put_arguments(envelope, exchange, routing_key)
        revocations = Revocations(client, self._link.prefix)
        if arguments.get("at_ms"):
            revocations.expect_task_at(arguments["at_ms"])
        command = _control_command(envelope, exchange)
        if command.get("method") == "revoke" and not (command.get("destination") or command.get("pattern")):
            revocations.add(map(str, maybe_list(command["arguments"]["task_id"]) or ()))

        targets = self._route(client, exchange, routing_key)
        if not targets and is_task(envelope):
            raise ChannelError(
                f"no queue is bound to exchange {exchange!r} for routing key {routing_key!r}, "
                "so the task would be lost: start its worker once, or send it to a queue by name"
            )
        if not targets and command.get("method") == "revoke_by_stamped_headers":
            raise ChannelError("no worker is listening, and only running workers can revoke by header")

        usual_ttl_ms = DAY_MS if is_disposable(envelope) else None
        puts = [{**arguments, "queue": name, "ttl_ms": ttl or usual_ttl_ms} for name, ttl in targets.items()]
        send_in_batches(client, [("put", put) for put in puts])

    def _route(self, client: Client, exchange: str, routing_key: str) -> dict[str, int | None]:
        """The queues that get a copy, each with its time to live."""
        if not exchange:
            declared = self._queue(routing_key)
            return {declared.name: declared.ttl_ms}
        bindings = self._bindings(exchange, client).read()
        return {each.queue: each.ttl_ms for each in bindings if self._matches(each, exchange, routing_key)}

    def _matches(self, binding: Binding, exchange: str, routing_key: str) -> bool:
        rules = self.exchange_types[binding.type]
        table = [rules.prepare_bind(binding.queue, exchange, binding.routing_key, None)]
        return bool(rules.lookup(table, exchange, routing_key, None))


def _control_command(envelope: Envelope, exchange: str) -> dict[str, Any]:
    """The remote control command that this process is about to broadcast, or else nothing."""
    if not exchange or not exchange.endswith(".pidbox") or exchange.startswith("reply."):
        return {}
    body, method = envelope["body"], envelope["headers"].get("compression")
    if method:
        body = compression.decompress(body, method)
    content_type = envelope["content-type"]
    return dict(serialization.loads(body, content_type, envelope["content-encoding"], accept={content_type}))
