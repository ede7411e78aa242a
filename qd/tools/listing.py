"""The records of a log with their facts named, for `qd log`."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any

import msgpack

from qd.records.parcel import ATTACHMENT_OVERHEAD
from qd.records.position import Ref
from qd.records.schema import RECORDS, Outcome, Record, StoredBodies, decode


def operations(records: Iterable[Record], text_at: Callable[[Ref], str]) -> Iterator[dict[str, Any]]:
    """As JSON values. A record that stands for several operations comes apart."""
    for kind, *values in chain.from_iterable(map(_parts, records)):
        if kind == "atomic":
            yield from (operation | {"atomic": True} for operation in operations(values[0], text_at))
            continue
        facts = dict(zip(RECORDS[kind].facts._fields, values, strict=True))
        facts.pop("popped", None)  # A whole row, which means nothing to an operator.
        if stored := facts.pop("stored", None):
            bodies = decode(StoredBodies, stored)
            facts["count"], facts["bytes"] = bodies.n, bodies.size
        for name in "error", "value":
            if isinstance(facts.get(name), tuple):
                facts[name] = text_at(facts[name])
        if result := facts.pop("result", None):
            facts["result_bytes"] = result[1] - ATTACHMENT_OVERHEAD
        if kind == "once":
            error = decode(Outcome, msgpack.unpackb(facts["outcome"])).error
            facts["outcome"] = error["code"] if error else "ok"
        yield {"op": kind} | {name: _plain(it) for name, it in facts.items() if it is not None}


def _parts(record: Record) -> Iterable[Record]:
    match record:
        case "hand_over", queue, id_, at_ms, stored, options, *terms:
            return ("put", queue, id_, at_ms, stored, options), ("take", queue, [(id_, 1)], *terms, at_ms)
        case "ack_each", leases, at_ms:
            return [("ack", lease, None, at_ms, None) for lease in leases]
        case "take_each", queue, id_, lease, lease_ms, holders, *terms:
            return [
                ("take", queue, [(id_ + index, 1)], lease + index, lease_ms, holder, *terms)
                for index, holder in enumerate(holders)
            ]
    return [record]


def _plain(value: Any) -> Any:
    if isinstance(value, bytes):
        return value.hex()
    return list(map(_plain, value)) if isinstance(value, tuple | list) else value
