"""Single puts, takes and acks that were accepted, and that become one record for each kind.

Their outcome is certain and they do not depend on each other: the puts go behind all that is ready, the
takes come from the first ready run, and the acks are of leases that existed before. Anything else that
uses the state must come after `Engine.flush`.
"""

from qd.records.parcel import Body

NO_QUEUE = object()


class Gathered:
    __slots__ = (
        "acks",
        "any",
        "bodies",
        "first_taken",
        "holders",
        "lease_ms",
        "offered",
        "put_queue",
        "put_room",
        "take_queue",
        "transient",
    )

    def __init__(self) -> None:
        self.any = False
        self.put_queue: object = NO_QUEUE
        self.put_room = 0
        """Bytes that may still join this parcel."""
        self.bodies: list[Body] = []
        self.take_queue = ""
        self.first_taken = self.lease_ms = 0
        self.transient = False
        self.offered = 0
        """Messages, from the id `first_taken` on, that may be taken."""
        self.holders: list[str] = []
        self.acks: dict[int, None] = {}
