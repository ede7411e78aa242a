"""Bare puts, takes and acks that were accepted, and that become one record for each kind.

Their outcome is certain and they do not depend on each other: the puts have no headers or options and go
behind all that is ready, the takes come from the first ready run, and the acks free no key, group or slot.
What else uses the state comes after `Engine.flush`, though a new job need not wait for the acks.
"""

from qd.records.parcel import Body


class Gathered:
    __slots__ = (
        "acks",
        "bodies",
        "first_taken",
        "holders",
        "lease_ms",
        "offered",
        "put_queue",
        "put_room",
        "take_queue",
        "taken_at",
        "transient",
        "uses_numbers",
    )

    def __init__(self) -> None:
        self.uses_numbers = False
        """Whether there are puts or takes, whose ids and leases the state has yet to count."""
        self.put_queue = ""
        self.put_room = 0
        """Bytes that may still join this parcel."""
        self.bodies: list[Body] = []
        self.take_queue = ""
        self.first_taken = self.lease_ms = self.taken_at = 0
        self.transient = False
        self.offered = 0
        """How many more messages of the run may be taken."""
        self.holders: list[str] = []
        self.acks: dict[int, None] = {}
