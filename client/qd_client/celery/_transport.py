"""kombu's entry point: the address, the connection, and how deliveries reach Celery's loop."""

import contextlib
import os
import re
import socket
import ssl
import time
from typing import Any

from celery.exceptions import ImproperlyConfigured
from kombu.transport import virtual

from qd_client import Client
from qd_client._holding import WAIT_S
from qd_client._patience import OUTAGES
from qd_client._settings import parse_url
from qd_client._wire import DEFAULT_PORT, VERSION
from qd_client.celery._channel import Channel
from qd_client.celery._routing import Link

_PATIENT_S = 15.0
_BRIEF_S = 1.0
_CREDENTIALS = re.compile(r"(?<=://)(?!/)[^?]*@")
_SHARED_WAIT_S = 0.05  # Where several channels take turns on one thread.


class Transport(virtual.Transport):  # type: ignore[misc]
    """The kombu transport. Celery finds it by the broker URL's scheme."""

    Channel = Channel
    driver_type = driver_name = "qd"
    default_port = DEFAULT_PORT
    can_parse_url = True  # kombu's own parser takes one host and no options.
    connection_errors = recoverable_connection_errors = (*virtual.Transport.connection_errors, *OUTAGES)
    implements = virtual.Transport.implements.extend(
        asynchronous=True, exchange_type=frozenset({"direct", "topic", "fanout"})
    )

    def __init__(self, client: Any, **options: Any) -> None:
        super().__init__(client, **options)
        self.link: Link | None = None
        self._pid = os.getpid()
        self._hub: Any = None
        self._doorbell: tuple[socket.socket, socket.socket] | None = None

    def driver_version(self) -> str:
        return f"protocol {VERSION}"

    def as_uri(self, uri: str, include_password: bool = False, mask: str = "**") -> str:
        # kombu cuts `qd+unix://` at the plus sign.
        address = f"{self.client.uri_prefix}+{uri}" if self.client.uri_prefix else uri
        return address if include_password else _CREDENTIALS.sub(f"{mask}@", address)

    def establish_connection(self) -> Any:
        client = self.client
        address = self.as_uri(client.hostname, include_password=True)
        link = _link(client, address)
        if token := parse_url(address).token:  # `inspect stats` reports everything but the password.
            client.hostname, client.password = _CREDENTIALS.sub("", client.hostname), client.password or token
        try:
            link.patient.ping()
        except BaseException:
            link.patient.close()
            raise
        self.link, self._pid = link, os.getpid()
        return super().establish_connection()

    def close_connection(self, connection: Any) -> None:
        try:
            super().close_connection(connection)
        finally:
            link, self.link = self.link, None
            doorbell, self._doorbell = self._doorbell, None
            if doorbell and self._pid == os.getpid():  # A forked child shares the parent's poller.
                self._hub.remove(doorbell[0])
            for resource in (*(doorbell or ()), *((link.patient, link.brief) if link else ())):
                resource.close()

    def drain_events(self, connection: Any, timeout: float | None = None) -> None:
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        first = True
        while not self._deliver_one():
            left = deadline - time.monotonic()
            if left <= 0 and not first:
                raise TimeoutError  # Which is socket.timeout.
            consuming = [channel for channel in self.channels if channel.consuming]
            wait = min(max(left, 0), WAIT_S if len(consuming) == 1 else _SHARED_WAIT_S)
            for channel in consuming:
                channel.fetch(0 if first and len(consuming) > 1 else wait)
            if not consuming:
                time.sleep(wait)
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
        """Have the event loop, if there is one, look at the channels. Safe from any thread."""
        if doorbell := self._doorbell:
            with contextlib.suppress(OSError):  # Full, so it rings already; or closed.
                doorbell[1].send(b"!")

    def _on_doorbell(self, doorbell: socket.socket) -> None:
        with contextlib.suppress(BlockingIOError):
            doorbell.recv(4096)
        for channel in list(self.channels):
            channel.start_feeder()
            # One message a turn: the solo pool runs a task right here, and signals are handled between turns.
            if channel.deliver():
                self.wake()


def _link(connection: Any, address: str) -> Link:
    if len(connection.alt) > 1:
        raise ImproperlyConfigured("name several qd daemons in one URL, with commas: qd://a:7733,b:7733")
    if connection.ssl and not (isinstance(connection.ssl, ssl.SSLContext) and address.startswith("qds://")):
        raise ImproperlyConfigured("for TLS, leave out broker_use_ssl and write qds://HOST:PORT?ca=FILE")
    options = connection.transport_options
    patience = options.get("retry_for", _PATIENT_S)
    shared = {"token": connection.password, "name": "celery", "ssl": connection.ssl or None}
    return Link(
        patient=Client(address, retry_for=patience, **shared),
        brief=Client(address, retry_for=min(patience, _BRIEF_S), **shared),
        prefix=options.get("queue_prefix", ""),
        patience=patience,
        lease=options.get("lease"),
    )
