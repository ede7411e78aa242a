"""Sends many steps in one request or, where that exceeds the daemon's limits, in several."""

from typing import Any

from qd_client import Client, TooLarge

Step = tuple[str, dict[str, Any]]


def send_in_batches(client: Client, steps: list[Step], together: int = 1) -> None:
    """Each `together` steps in a row land atomically, if one request can hold that many.

    A refused request changes nothing, so trying the whole first is safe, and spares asking for the limits.
    """
    if len(steps) == 1:
        client.call(steps[0][0], **steps[0][1])
    elif steps:
        try:
            client.call("atomic", ops=steps)
        except TooLarge:
            half = len(steps) // together // 2 * together or len(steps) // 2
            send_in_batches(client, steps[:half], together)
            send_in_batches(client, steps[half:], together)
