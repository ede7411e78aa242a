"""A backend's OPTIONS, and the clients that they describe."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from datetime import timedelta
from typing import Any, NamedTuple

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured

from qd_client import Client
from qd_client._outbox.relay import TIMEOUT_S, Sender
from qd_client._requests import Duration, milliseconds


class Clients(NamedTuple):
    patient: Client
    quick: Client
    """It tries once, and briefly."""
    sender: Sender


@functools.cache
def _clients(url: str | None, token: str | None, retry_for: Duration) -> Clients:
    """Shared, since Django makes a backend for each thread and each async request."""
    quick = Client(url, token=token, timeout=TIMEOUT_S, retry_for=0)
    return Clients(Client(url, token=token, retry_for=retry_for), quick, Sender(quick._pool.request_each))


@dataclass(frozen=True, repr=False)  # It holds a token.
class Options:
    url: str | None = None
    token: str | None = None
    retry_for: Duration = 10
    keep: Duration = timedelta(days=1)
    max_attempts: int = 1
    databases: Sequence[str] | None = None
    test_prefix: str | None = None

    @classmethod
    def of(cls, alias: str, given: Mapping[str, Any]) -> "Options":
        try:
            known = [field.name for field in fields(cls)]
            if unknown := [name for name in given if name.lower() not in known]:
                raise ValueError(f"there is no option {unknown[0]!r}, only {', '.join(known).upper()}")
            options = cls(**{name.lower(): value for name, value in given.items()})
            options._check()
        except (TypeError, ValueError) as error:
            raise ImproperlyConfigured(f"In TASKS[{alias!r}]['OPTIONS']: {error}") from None
        return options

    def _check(self) -> None:
        if milliseconds(self.keep) <= 0:
            raise ValueError(f"KEEP must be more than 0, not {self.keep!r}")
        if type(self.max_attempts) is not int or self.max_attempts < 1:
            raise ValueError(f"MAX_ATTEMPTS is a whole number from 1, not {self.max_attempts!r}")
        if isinstance(self.databases, str) or not set(self.databases or ()) <= set(settings.DATABASES):
            raise ValueError(f"DATABASES is a list of aliases of the project's, not {self.databases!r}")
        self.clients()

    def clients(self) -> Clients:
        return _clients(self.url, self.token, self.retry_for)
