"""What the worker and the Celery transport share: taking from several queues in turn."""

import time
from collections import deque

from ._errors import LeaseLost
from ._sync import Client
from ._sync_messages import Message

WAIT_S = 0.5  # one take's wait, and so how soon an idle consumer sees that it should stop


def take_and_keep(
    client: Client, turns: deque[str], room: int, wait: float, lease: float | None
) -> list[Message]:
    """Take up to `room` messages and keep their lease alive. The queue that served goes last in `turns`."""
    asked_at = time.monotonic()
    batch = client.take_many(list(turns), room, wait=wait, lease=lease)
    if batch:
        # The reply may have lain unread, as when a greenlet blocks, until another worker got the messages.
        if (time.monotonic() - asked_at) * 1000 > batch._lease.length_ms / 2:
            try:
                batch.extend()
            except LeaseLost:
                return []
        batch.keep_alive()
        turns.rotate(-1 - turns.index(batch[0].queue))
    return list(batch)


def let_go(message: Message) -> None:
    """Stop extending the lease for this message's sake."""
    message._lease.settled([message.id])
