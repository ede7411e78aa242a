"""A connection's way to the daemon, and the transport's options."""

import ssl
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from celery.exceptions import ImproperlyConfigured

from qd_client import Client
from qd_client._full_disk import RefusedTakes

_PATIENT_S = 15.0
_BRIEF_S = 1.0


@dataclass(frozen=True)
class Link:
    """`patient` sits out an outage; `brief` reports it at once, and `another_brief` makes one like it."""

    patient: Client
    brief: Client
    another_brief: Callable[[], Client]
    prefix: str
    patience: float
    lease: float | None
    refused: RefusedTakes = field(default_factory=RefusedTakes)

    def close(self) -> None:
        self.patient.close()
        self.brief.close()


def queue_prefix(options: Mapping[str, Any]) -> str:
    return str(options.get("queue_prefix", options.get("global_keyprefix")) or "")


def open_link(connection: Any, url: str) -> Link:
    if connection.ssl and not (isinstance(connection.ssl, ssl.SSLContext) and url.startswith("qds://")):
        raise ImproperlyConfigured("for TLS, leave out broker_use_ssl and write qds://HOST:PORT?ca=FILE")
    options, token, tls = connection.transport_options, connection.password, connection.ssl or None
    patience = options.get("retry_for", _PATIENT_S)

    def client(retry_for: float = min(patience, _BRIEF_S)) -> Client:
        name = options.get("client_name") or "celery"
        return Client(url, token=token, name=name, ssl=tls, retry_for=retry_for)._without_tracing()

    return Link(client(patience), client(), client, queue_prefix(options), patience, options.get("lease"))
