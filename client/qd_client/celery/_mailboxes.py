"""Each reader of a temporary fanout queue has a mailbox: the queue's name with a random suffix."""

import re
import secrets

from qd_client import Client

_SUFFIX = re.compile(r"\.[0-9a-f]{8}")


def new_mailbox(name: str) -> str:
    return f"{name}.{secrets.token_hex(4)}"


def has_listening_mailbox(client: Client, name: str) -> bool:
    queues = client.queues(f"{name}.")
    return any(each["subscriptions"] and _SUFFIX.fullmatch(each["name"], len(name)) for each in queues)
