"""qd, a durable queue daemon. Only the names in `__all__`, and `qd.testing`, are public."""

# uvloop imports it, which Python refuses once the main thread has returned.
import concurrent.futures.thread  # noqa: F401
import os
from typing import TYPE_CHECKING

from qd.errors import Fatal

if TYPE_CHECKING:
    from datetime import timedelta

    from qd.server.embedded import AsyncEmbeddedClient
    from qd_client import Client

__version__ = "0.2.0"
__all__ = ["Fatal", "__version__", "open", "open_async"]


def open(path: str | os.PathLike[str], *, wait: "float | timedelta" = 0) -> "Client":
    """Use a data directory from this process, with no daemon. It is made if it is missing.

    Raises Fatal if the directory is damaged, cannot be written, or is still in use after `wait` seconds.
    Leases end with the process. Meanwhile the command line reaches it with `--data`.
    """
    from qd.server.embedded import EmbeddedClient  # Here, to keep the command line quick to start

    return EmbeddedClient(path, wait)


def open_async(path: str | os.PathLike[str], *, wait: "float | timedelta" = 0) -> "AsyncEmbeddedClient":
    """`open` for asyncio. The `AsyncClient` opens `path` at `async with`, `await` or its first call."""
    from qd.server.embedded import AsyncEmbeddedClient

    return AsyncEmbeddedClient(path, wait)
