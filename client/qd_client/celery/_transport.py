"""kombu's entry point: the address, the connection, and how deliveries reach Celery's loop."""

import contextlib
import os
import socket
import threading
import time
from typing import Any

from kombu.transport import virtual

from qd_client._holding import WAIT_S
from qd_client._patience import OUTAGES
from qd_client._settings import parse_url
from qd_client._wire import DEFAULT_PORT, VERSION
from qd_client.celery._address import masked, one_url, without_token
from qd_client.celery._channel import Channel
from qd_client.celery._link import Link, open_link
from qd_client.celery._queues import Queues
from qd_client.celery._worker import adapt_workers


class Transport(virtual.Transport):  # type: ignore[misc]
    """The kombu transport. Celery finds it by the broker URL's scheme."""

    Channel = Channel
    driver_type = driver_name = "qd"
    default_port = DEFAULT_PORT
    can_parse_url = True  # kombu's own parser takes one host and no options.
    connection_errors = recoverable_connection_errors = (*virtual.Transport.connection_errors, *OUTAGES)
    implements = virtual.Transport.implements.extend(
        asynchronous=True, batch_publish=True, exchange_type=frozenset({"direct", "topic", "fanout"})
    )

    def __init__(self, client: Any, **options: Any) -> None:
        super().__init__(client, **options)
        if client.alt:
            # kombu's own failover would drop the leases, and cannot parse these URLs.
            merged = one_url([self.as_uri(client.hostname, include_password=True), *client.alt])
            client.hostname = merged.removeprefix(f"{client.uri_prefix}+")
            client.alt, client.cycle = [], None
        self.link: Link | None = None
        self.queues: Queues | None = None
        self._news = threading.Event()
        self._pid = os.getpid()
        self._hub: Any = None
        self._doorbell: tuple[socket.socket, socket.socket] | None = None

    def driver_version(self) -> str:
        return f"protocol {VERSION}"

    def as_uri(self, uri: str, include_password: bool = False, mask: str = "**") -> str:
        # kombu cuts `qd+unix://` at the plus sign.
        address = f"{self.client.uri_prefix}+{uri}" if self.client.uri_prefix else uri
        return address if include_password else masked(address, mask)

    def establish_connection(self) -> Any:
        client = self.client
        address = self.as_uri(client.hostname, include_password=True)
        link = open_link(client, address)
        if token := parse_url(address).token:  # `inspect stats` reports everything but the password.
            client.hostname, client.password = without_token(client.hostname), client.password or token
        try:
            link.patient.ping()
        except BaseException:
            link.close()
            raise
        self.link, self.queues, self._pid = link, Queues(link), os.getpid()
        return super().establish_connection()

    def close_connection(self, connection: Any) -> None:
        try:
            super().close_connection(connection)
        finally:
            queues, link, self.queues, self.link = self.queues, self.link, None, None
            doorbell, self._doorbell = self._doorbell, None
            if doorbell and self._pid == os.getpid():  # A forked child shares the parent's poller.
                self._hub.remove(doorbell[0])
            for end in doorbell or ():
                end.close()
            if queues and link:
                queues.close()
                link.close()

    def drain_events(self, connection: Any, timeout: float | None = None) -> None:
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        first = True
        while not self._deliver_one():
            left = deadline - time.monotonic()
            if left <= 0 and not first:
                raise TimeoutError  # Which is socket.timeout.
            consuming = [channel for channel in self.channels if channel.consuming]
            wait = min(max(left, 0), WAIT_S)
            if len(consuming) == 1 and not consuming[0].fed:
                consuming[0].fetch(wait)
            else:
                for channel in consuming:
                    channel.start_feeder(for_event_loop=False)
                self._news.wait(wait)
                self._news.clear()
            first = False

    def _deliver_one(self) -> bool:
        return any(channel.deliver() for channel in list(self.channels))

    def register_with_event_loop(self, connection: Any, loop: Any) -> None:
        if self._doorbell is None:
            self._doorbell = socket.socketpair()
            for end in self._doorbell:
                end.setblocking(False)
        self._hub = loop
        loop.add_reader(self._doorbell[0], self._on_doorbell, self._doorbell[0])
        self.wake()

    def wake(self) -> None:
        """Have the event loop or `drain_events` look at the channels. Safe from any thread."""
        self._news.set()
        if doorbell := self._doorbell:
            with contextlib.suppress(OSError):  # Full, so it rings already; or closed.
                doorbell[1].send(b"!")

    def _on_doorbell(self, doorbell: socket.socket) -> None:
        with contextlib.suppress(BlockingIOError):
            doorbell.recv(4096)
        for channel in list(self.channels):
            channel.start_feeder(for_event_loop=True)
            # One message a turn: the solo pool runs a task right here, and signals are handled between turns.
            if channel.deliver():
                self.wake()


adapt_workers(Transport.driver_type)
