"""The wheels qd-server and qd-client both hold `qd_client`, so pip lets one remove or replace the other's."""

import sys

from qd import __version__

_REMEDY = (
    "qd-server includes the client, so install only one of the two: run `pip uninstall qd-client qd-server`, "
    "and then install qd-server again"
)


def require_own_client() -> None:
    """Exit with the remedy unless `qd_client` is the one that came with this qd."""
    try:
        from qd_client import __version__ as client_version
    except ImportError as error:
        if error.name != "qd_client":
            raise
        sys.exit(f"qd: its package qd_client is missing, as after `pip uninstall qd-client`. {_REMEDY}")
    if client_version != __version__:
        sys.exit(f"qd: this is qd {__version__}, but its package qd_client is {client_version}. {_REMEDY}")
