"""The half of a channel that declares, binds and publishes, in kombu's terms."""

import contextlib
import itertools
from typing import Any

from kombu.exceptions import ChannelError
from kombu.transport import base, virtual

from qd_client import DiskFull
from qd_client._patience import OUTAGES
from qd_client.celery._envelope import Envelope
from qd_client.celery._lifetimes import STATES
from qd_client.celery._link import Link
from qd_client.celery._publishing import Outgoing, PublishBatch, Publisher
from qd_client.celery._queues import Queues
from qd_client.celery._topics import Topics

_UNNAMED_EXCHANGE = "amq.direct"


class RoutingChannel(virtual.Channel):  # type: ignore[misc]
    supports_fanout = True

    def __init__(self, connection: Any, **options: Any) -> None:
        super().__init__(connection, **options)
        self._link: Link = connection.link
        self._queues: Queues = connection.queues
        self._publisher = Publisher(self._link, self._queues, self.deadletter_queue)
        self.used_queues: set[str] = set()

    def prepare_queue_arguments(self, arguments: dict[str, Any], **options: Any) -> Any:
        return base.to_rabbitmq_queue_arguments(arguments, **options)

    def _has_queue(self, queue: str, **_: Any) -> bool:
        return self._queues.exists(queue)

    def queue_declare(self, queue: str | None = None, passive: bool = False, **options: Any) -> Any:
        return super().queue_declare(queue, passive, only_looking=passive, **options)

    def _new_queue(self, queue: str, only_looking: bool = False, **options: Any) -> None:
        if only_looking:
            return
        arguments = options.get("arguments") or {}
        ttl_ms, expires_ms = arguments.get("x-message-ttl"), arguments.get("x-expires")
        # As on Redis, an exclusive queue that is named and never expires can be shared: see SimpleBuffer.
        unshared = expires_ms is not None or queue.startswith("amq.gen-")
        self.used_queues.add(queue)
        self._queues.declare(
            queue,
            ttl_ms=None if ttl_ms is None else max(int(ttl_ms), 1),
            expires_ms=None if expires_ms is None else int(expires_ms),
            auto_delete=options.get("auto_delete", False),
            exclusive=unshared and options.get("exclusive", False),
        )

    def _count(self, queue: str, *counts: str) -> int:
        stats = map(self._link.patient.stats, self._queues[queue].names)
        return sum(each[count] for each in stats for count in counts)

    def _size(self, queue: str) -> int:
        return self._count(queue, "ready")

    def _purge(self, queue: str) -> int:
        call = self._link.patient.call
        parts = itertools.product(self._queues[queue].names, ("delayed", "ready"))
        return sum(call("purge", queue=name, state=state)["count"] for name, state in parts)

    def _type_of(self, exchange: str) -> str | None:
        """If this connection has declared it."""
        type: str | None = self.state.exchanges.get(exchange, {}).get("type")
        if type and type not in self.exchange_types:
            raise ChannelError(f"qd has no {type!r} exchanges: use direct, topic or fanout")
        return type

    def queue_bind(self, queue: str, exchange: str | None = None, routing_key: str = "", **_: Any) -> None:
        exchange = exchange or _UNNAMED_EXCHANGE
        self._queues.bind(queue, exchange, self._type_of(exchange) or "direct", routing_key or "")

    def queue_unbind(self, queue: str, exchange: str | None = None, routing_key: str = "", **_: Any) -> None:
        exchange = exchange or _UNNAMED_EXCHANGE
        known = self._type_of(exchange)
        for type in [known] if known else self.exchange_types:
            self._queues.unbind(queue, exchange, type, routing_key or "")

    def get_table(self, exchange: str) -> list[tuple[str, str, str]]:
        topics, prefix = Topics(self._link.prefix, exchange), self._link.prefix
        bound = self._queues.bound_to(self._link.patient, exchange)
        return [(topics.routing_key(pattern), pattern, name.removeprefix(prefix)) for name, pattern in bound]

    def queue_delete(self, queue: str, if_unused: bool = False, if_empty: bool = False, **_: Any) -> int:
        if if_unused and (self._queues[queue].consumers or self._count(queue, "waiting", "leased")):
            return 0
        if if_empty and self._count(queue, *STATES):
            return 0
        self.used_queues.discard(queue)
        return self._queues.delete(self._link.patient, queue)

    def exchange_delete(self, exchange: str, if_unused: bool = False, **_: Any) -> None:
        if not (if_unused and self.get_table(exchange)):
            self._queues.unbind_all(exchange)
            self.state.exchanges.pop(exchange, None)

    def _remove_private_queues(self) -> None:
        others = (channel.used_queues for channel in self.connection.channels if channel is not self)
        for queue in self.used_queues.difference(*others):
            if self._queues[queue].private:
                with contextlib.suppress(*OUTAGES, DiskFull):  # A sweep ends it.
                    self._queues.leave_private(self._link.brief, queue)

    def basic_publish(self, message: Envelope, exchange: str, routing_key: str, **_: Any) -> None:
        self._publisher.publish(Outgoing(message, exchange, routing_key))

    def create_publish_batch(self, max_size: int) -> PublishBatch:
        return PublishBatch(self, self._publisher, max_size)
