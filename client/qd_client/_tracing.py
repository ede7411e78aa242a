"""Where `qd_client.opentelemetry` joins the rest. Until it is switched on, nothing here does anything."""

from ._requests import Args


def stamped(put: Args) -> Args:
    """For a put that is stored now and sent later: the same, with the current trace in its headers."""
    return put
