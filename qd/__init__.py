"""qd, a durable queue daemon. Only the names in `__all__`, and `qd.testing`, are public."""

# uvloop imports it, which Python refuses once the main thread has returned.
import concurrent.futures.thread  # noqa: F401
import os
from pathlib import Path
from typing import TYPE_CHECKING

from qd.errors import Fatal

if TYPE_CHECKING:
    from qd_client import Client

__version__ = "0.2.0"
__all__ = ["Fatal", "__version__", "open"]


def open(path: str | os.PathLike[str]) -> "Client":
    """Use a data directory from this process, with no daemon. It is made if it is missing.

    Raises Fatal if the directory is in use, damaged or cannot be written. Leases end with the process.
    """
    from qd.server.embedded import EmbeddedClient  # Here, to keep the command line quick to start

    return EmbeddedClient(Path(path).expanduser())
