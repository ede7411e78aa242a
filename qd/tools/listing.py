"""The records of a log with their facts named, for `qd log`."""

from collections.abc import Iterable, Iterator
from typing import Any

import msgpack

from qd.records.schema import RECORDS, Outcome, Record, StoredBodies, decode


def operations(records: Iterable[Record]) -> Iterator[dict[str, Any]]:
    """As JSON values. A record that stands for several operations comes apart."""
    for kind, *values in records:
        if kind == "atomic":
            yield from (operation | {"atomic": True} for operation in operations(values[0]))
        elif kind == "hand_over":
            queue, id_, at_ms, stored, options, *terms = values
            yield from operations(
                [("put", queue, id_, at_ms, stored, options), ("take", queue, [(id_, 1)], *terms)]
            )
        elif kind == "ack_each":
            yield from operations(("ack", lease, None) for lease in values[0])
        elif kind == "take_each":
            queue, id_, lease, lease_ms, holders, transient = values
            yield from operations(
                ("take", queue, [(id_ + index, 1)], lease + index, lease_ms, holder, transient)
                for index, holder in enumerate(holders)
            )
        else:
            facts = dict(zip(RECORDS[kind].facts._fields, values, strict=True))
            facts.pop("popped", None)  # A whole row, which means nothing to an operator.
            if stored := facts.pop("stored", None):
                bodies = decode(StoredBodies, stored)
                facts["count"], facts["bytes"] = bodies.n, bodies.size
            if kind == "once":
                error = decode(Outcome, msgpack.unpackb(facts["outcome"])).error
                facts["outcome"] = error["code"] if error else "ok"
            yield {"op": kind} | {name: _plain(it) for name, it in facts.items() if it is not None}


def _plain(value: Any) -> Any:
    if isinstance(value, bytes):
        return value.hex()
    return list(map(_plain, value)) if isinstance(value, tuple | list) else value
