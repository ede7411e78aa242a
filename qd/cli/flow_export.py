"""Exporting flows, which move only whole: a line for each member, and then one that closes the flow.

Members are listed by id to the very end. So if one is found done, those that its job added are found too.
"""

from collections.abc import Iterable, Iterator
from heapq import merge
from typing import Any

from qd.cli.exits import Failure
from qd.cli.messages import Message
from qd.cli.output import counted, note
from qd.cli.parameters import STATES, given
from qd.cli.reading import PAGE, Pages, members
from qd.cli.spool import Shelf
from qd_client import Client, Forbidden, NotFound
from qd_client._info import ENDED

# About how many messages a scan reads in the time of one `get`.
_SCANNED_FOR_A_GET = 20
_NAMED_IN_A_NOTE = 5
# What goes with a state. It must come from the listing, since the rest of a member is read later.
_OF_ITS_END = ("outcome", "result", "result_lost", "ended_at_ms")


class _Contents:
    """The bodies and options of a flow's members in one queue, which are asked for by rising id."""

    def __init__(self, client: Client, queue: str, flow_size: int) -> None:
        self._client, self._queue = client, queue
        self._scanned: Iterator[Message] = iter(())
        if flow_size > PAGE:
            pages = Pages(client, queue)
            counts = pages.counts()
            if sum(counts[state] for state in STATES) <= flow_size * _SCANNED_FOR_A_GET:
                scans = pages.scan(None, bodies=True), pages.scan("done", bodies=True)
                self._scanned = merge(*scans, key=lambda message: message["id"])
        self._next = next(self._scanned, None)

    def of(self, id_: int) -> Message | None:
        while self._next and self._next["id"] < id_:
            self._next = next(self._scanned, None)
        if self._next and self._next["id"] == id_:
            return self._next
        try:
            message: Message = self._client.call("get", queue=self._queue, id=id_)["message"]
        except NotFound:
            return None
        return message


class FlowExporter:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._moved: list[str] = []
        self._left_out: list[str] = []
        self._damaged: list[int] = []
        self.dead_in_queue = 0
        """How many of the queue's dead messages `among` has met as members."""

    def whole(self, name: str) -> Iterator[Message]:
        before = self._client.call("flow", name=name)
        contents: dict[str, _Contents] = {}
        count, keep_ms = 0, None
        for listed in members(self._client, name):
            if (queue := listed["queue"]) not in contents:
                contents[queue] = _Contents(self._client, queue, before["counts"]["total"])
            record = _record(name, listed, contents[queue].of(listed["id"]))
            if record.get("damaged") and record["state"] != "done":
                self._damaged.append(record["id"])
            if not count:
                keep_ms = record.get("keep_ms")
            count += 1
            yield record
        after = self._client.call("flow", name=name)
        if after["started_at_ms"] != before["started_at_ms"]:
            raise Failure(f"flow {name!r} was forgotten while it was read, and its name used again")
        if after["counts"] != before["counts"]:
            self._moved.append(name)
        # Parts that came during the listing may be missing from it.
        more = before.get("more") or after.get("more")
        cancelled = (more and after["status"] == "cancelled") or None
        yield given(flow=name, members=count, keep_ms=keep_ms, more=more, cancelled=cancelled)

    def among(self, exported: Iterable[Message], queue: str, shelf: Shelf) -> Iterator[Message]:
        """A queue's messages, with each flow that lies wholly in it made whole, and no member of any other.

        A member that is in `exported` keeps its place there, since that is its place in its group.
        """
        closings: dict[str, Message | None] = {}
        for message in exported:
            if (name := message.get("flow")) is None:
                yield message
                continue
            self.dead_in_queue += message["state"] == "dead"
            if name not in closings:
                closings[name] = None
                if self._lies_in(name, queue):
                    for record in self.whole(name):
                        if "members" in record:
                            closings[name] = record
                        elif record["state"] in ENDED:
                            yield record
                        else:
                            shelf.put(record["id"], record)
            if message["id"] in shelf:
                record = shelf.take(message["id"])
                if "key" not in message:  # A follow-up has given it up.
                    record.pop("key", None)
                yield given(row=message.get("row"), at_ms=message.get("at_ms")) | record
        yield from map(shelf.take, shelf.numbers())
        yield from filter(None, closings.values())

    def _lies_in(self, name: str, queue: str) -> bool:
        try:
            if all(member["queue"] == queue for member in members(self._client, name)):
                return True
        except NotFound:  # It has ended and been forgotten meanwhile.
            return False
        except Forbidden:  # The token may read this queue, so there is another.
            pass
        self._left_out.append(name)
        return False

    def without_members(self, exported: Iterable[Message]) -> Iterator[Message]:
        names: dict[str, None] = {}
        for message in exported:
            if "flow" in message:
                names[message["flow"]] = None
            else:
                yield message
        if names:
            note(
                f"Left out the members of {_named(list(names))}. A flow moves only whole: "
                "add --state waiting, or use 'qd export --flow NAME'."
            )

    def remark(self) -> None:
        if self._left_out:
            note(
                f"Left out the members of {_named(self._left_out)}, with members in other queues too; "
                "'qd export --flow NAME' exports such a flow whole."
            )
        if self._moved:
            note(
                f"Work went on during the export of {_named(self._moved)}. What ended meanwhile may run "
                "again in the copy; 'qd pause' prevents that."
            )

    def require_intact(self) -> None:
        """A damaged member is printed, since its flow cannot do without it."""
        if self._damaged:
            raise Failure(
                f"{counted(len(self._damaged), 'member')} damaged on disk, the first with id "
                f'{self._damaged[0]}: before an import, give each a "body" and take away its "damaged"'
            )


def _record(flow: str, listed: Message, content: Message | None) -> dict[str, Any]:
    if content is None:  # Purged or deleted, perhaps only since it was listed.
        end = {} if listed["state"] == "done" else {"state": "done", "outcome": "cancelled"}
        return {"flow": flow} | listed | end
    rest = {name: value for name, value in content.items() if name not in listed and name not in _OF_ITS_END}
    return {"flow": flow} | listed | rest


def _named(flows: list[str]) -> str:
    more = ", …" if len(flows) > _NAMED_IN_A_NOTE else ""
    return f"{counted(len(flows), 'flow')} ({', '.join(flows[:_NAMED_IN_A_NOTE])}{more})"
