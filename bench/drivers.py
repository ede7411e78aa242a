"""Each system through its usual Python client, used in the fastest way that still waits for the disk."""

import secrets
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import greenstalk
import pika
import redis

from qd_client import Client

_PATIENCE_S = 60
_DELIVERY_PATIENCE_S = 5


class Driver(ABC):
    """A connection with a new queue of its own, which `close` removes."""

    def __init__(self) -> None:
        self.queue = f"bench-{secrets.token_hex(4)}"
        self.others: list[str] = []

    def spread(self, count: int) -> None:
        """Own that many numbered queues as well. Only qd and Redis need to."""
        self.others = [f"{self.queue}-{number}" for number in range(count)]

    @abstractmethod
    def put(self, bodies: list[bytes]) -> None:
        """Return once all are confirmed."""

    @abstractmethod
    def take(self, most: int) -> Sequence[bytes | str]:
        """Return up to `most` bodies, or none if the queue is empty."""

    @abstractmethod
    def ack(self) -> None:
        """Acknowledge what the last `take` returned."""

    @abstractmethod
    def close(self) -> None: ...


class QdDriver(Driver):
    def __init__(self, client: Client) -> None:
        super().__init__()
        self._client = client
        self._held: Any = None
        client.ping()

    def put(self, bodies: list[bytes]) -> None:
        if len(bodies) == 1:
            self._client.put(self.queue, bodies[0])
        else:
            self._client.put_many(self.queue, bodies)

    def take(self, most: int) -> Sequence[bytes | str]:
        if most == 1:
            self._held = self._client.take(self.queue)
            return [] if self._held is None else [self._held.body]
        self._held = self._client.take_many(self.queue, most)
        return [message.body for message in self._held]

    def ack(self) -> None:
        self._held.ack()

    def close(self) -> None:
        with self._client:
            for queue in self.queue, *self.others:
                self._client.delete(queue)


class RedisDriver(Driver):
    def __init__(self, host: str, port: int) -> None:
        super().__init__()
        # One connection of its own spares each call the pool.
        self._redis: Any = redis.Redis(
            host, port, protocol=2, single_connection_client=True, socket_timeout=_PATIENCE_S
        )
        self._redis.xgroup_create(self.queue, "g", 0, mkstream=True)
        self._ids: list[bytes] = []

    def spread(self, count: int) -> None:
        super().spread(count)
        for queue in self.others:
            self._redis.xgroup_create(queue, "g", 0, mkstream=True)

    def put(self, bodies: list[bytes]) -> None:
        if len(bodies) == 1:
            self._redis.xadd(self.queue, {b"b": bodies[0]})
            return
        pipeline = self._redis.pipeline(transaction=False)
        for body in bodies:
            pipeline.xadd(self.queue, {b"b": body})
        pipeline.execute()

    def take(self, most: int) -> Sequence[bytes]:
        streams = self._redis.xreadgroup("g", "c", {self.queue: ">"}, count=most)
        entries = streams[0][1] if streams else []
        self._ids = [entry_id for entry_id, _ in entries]
        return [fields[b"b"] for _, fields in entries]

    def ack(self) -> None:
        self._redis.xackdel(self.queue, "g", *self._ids)

    def close(self) -> None:
        with self._redis:
            self._redis.unlink(self.queue, *self.others)


class BeanstalkdDriver(Driver):
    """greenstalk cannot pipeline, so a batch is one call after another."""

    def __init__(self, host: str, port: int) -> None:
        super().__init__()
        self._client = greenstalk.Client((host, port), encoding=None, use=self.queue, watch=self.queue)
        self._jobs: list[greenstalk.Job[bytes]] = []

    def put(self, bodies: list[bytes]) -> None:
        for body in bodies:
            self._client.put(body)

    def take(self, most: int) -> Sequence[bytes]:
        self._jobs = []
        try:
            while len(self._jobs) < most:
                self._jobs.append(self._client.reserve(timeout=0))
        except greenstalk.TimedOutError:
            pass
        return [job.body for job in self._jobs]

    def ack(self) -> None:
        for job in self._jobs:
            self._client.delete(job)

    def close(self) -> None:
        self._client.close()


class RabbitDriver(Driver):
    """pika's callback interface, since its blocking one waits for each confirm before the next publish."""

    def __init__(self, host: str, port: int) -> None:
        super().__init__()
        self._persistent = pika.BasicProperties(delivery_mode=pika.DeliveryMode.Persistent)
        self._published = self._confirmed = self._last_tag = self._prefetch = 0
        self._delivered: list[tuple[int, bytes]] = []
        self._failure: object = None
        self._connection = pika.SelectConnection(
            pika.ConnectionParameters(host, port, heartbeat=0),
            on_open_callback=self._wake,
            on_open_error_callback=self._fail,
            on_close_callback=self._fail,
        )
        self._await(lambda: self._connection.is_open)
        self._channel = self._connection.channel(on_open_callback=self._wake)
        self._await(lambda: self._channel.is_open)
        self._channel.add_on_close_callback(self._fail)
        self._call(self._channel.confirm_delivery, self._on_confirm)
        quorum = {"x-queue-type": "quorum"}
        self._call(self._channel.queue_declare, self.queue, durable=True, arguments=quorum)

    def put(self, bodies: list[bytes]) -> None:
        for body in bodies:
            self._channel.basic_publish("", self.queue, body, self._persistent)
        self._published += len(bodies)
        self._await(lambda: self._confirmed == self._published)

    def take(self, most: int) -> Sequence[bytes]:
        if not self._prefetch:
            self._prefetch = most
            self._call(self._channel.basic_qos, prefetch_count=most)
            self._call(self._channel.basic_consume, self.queue, self._on_delivery)
        # Deliveries are pushed, and none says that it is the last: wait for those that should come.
        expected = min(most, self._prefetch, self._published - self._last_tag)
        self._run_until(lambda: len(self._delivered) >= expected, _DELIVERY_PATIENCE_S)
        held, self._delivered = self._delivered, []
        if held:
            self._last_tag = held[-1][0]
        return [body for _, body in held]

    def ack(self) -> None:
        self._channel.basic_ack(self._last_tag, multiple=True)

    def close(self) -> None:
        self._call(self._channel.queue_delete, self.queue)
        self._connection.close()
        while not self._connection.is_closed:
            self._connection.ioloop.start()
        self._connection.ioloop.close()

    def _on_confirm(self, frame: Any) -> None:
        if not isinstance(frame.method, pika.spec.Basic.Ack):
            self._fail(self._channel, "a publish was refused")
        self._confirmed = frame.method.delivery_tag if frame.method.multiple else self._confirmed + 1
        self._wake()

    def _on_delivery(self, _channel: object, method: Any, _properties: object, body: bytes) -> None:
        self._delivered.append((method.delivery_tag, body))
        self._wake()

    def _wake(self, *_: object) -> None:
        self._connection.ioloop.stop()

    def _fail(self, _source: object, reason: object) -> None:
        self._failure = reason
        self._wake()

    def _call(self, method: Callable[..., object], *args: object, **options: object) -> None:
        replies: list[object] = []

        def note(reply: object) -> None:
            replies.append(reply)
            self._wake()

        method(*args, **options, callback=note)
        self._await(lambda: bool(replies))

    def _await(self, ready: Callable[[], bool]) -> None:
        self._run_until(ready, _PATIENCE_S)
        if not ready():
            raise TimeoutError("RabbitMQ did not answer")

    def _run_until(self, ready: Callable[[], bool], patience_s: float) -> None:
        loop, expired = self._connection.ioloop, False

        def expire() -> None:
            nonlocal expired
            expired = True
            self._wake()

        timer = loop.call_later(patience_s, expire)
        while not (ready() or expired or self._failure):
            loop.start()
        loop.remove_timeout(timer)
        if self._failure:
            raise ConnectionError(f"RabbitMQ: {self._failure!r}")
