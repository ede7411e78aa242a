"""Importing exported flows, whole and under new ids, so that no member runs before what it waited for.

A member is stored after its inputs, and a final step after all else. Those whose lines come too early for
that wait on a shelf until the file is read.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from qd.cli import jsonl
from qd.cli.exits import Failure
from qd.cli.lines import Entry
from qd.cli.output import counted
from qd.cli.parameters import STATES
from qd.cli.spool import Shelf
from qd.ops import jsonform
from qd_client import Client, NotFound
from qd_client._info import ENDED
from qd_client._lost_results import NOTE_BEGINS

_LOST = f"{NOTE_BEGINS}it was gone before the export"


@dataclass(slots=True)
class _Flow:
    name: str
    """As exported."""
    first_line: int
    queue: str | None = None
    line_of_id: dict[int, int] = field(default_factory=dict)
    keys: set[tuple[str | None, str]] = field(default_factory=set)
    """Those that its unfinished members hold, each with its queue."""
    is_whole: bool = False
    keep_ms: int | None = None
    """That of its first member, which says how long the flow stays."""
    expects_more: bool = False
    is_cancelled: bool = False
    """These two are true of one that lacked its last part, and of one that was cancelled so."""
    stored: int = 0


def is_of_flow(record: dict[str, Any]) -> bool:
    """Whether the line is an exported member, or closes a flow. The arguments of a put are neither."""
    return record.get("flow") is not None and ("id" in record or "members" in record)


class FlowImporter:
    def __init__(self, client: Client, shelf: Shelf, *, own_queues: bool, suffix: str) -> None:
        self._client, self._shelf, self._own_queues, self._suffix = client, shelf, own_queues, suffix
        self._flows: dict[str, _Flow] = {}  # By their new names.
        self._shelved: list[tuple[int, int]] = []  # Old id and line.
        self._unfinished_lines: set[int] = set()
        self._last_plain_line = 0
        self.id_of_line: dict[int, int] = {}

    @property
    def count(self) -> int:
        return len(self._flows)

    def entry_of(self, line: int, record: dict[str, Any]) -> Entry | None:
        """None if the line closes a flow, or its member has to wait. Raises ValueError."""
        name = _text(record, "flow")
        flow = self._flows.get(name + self._suffix)
        if flow is None:
            flow = self._flows[name + self._suffix] = _Flow(name, line)
        if flow.is_whole:
            raise ValueError(f"flow {name!r} was closed on an earlier line: is it in the file twice?")
        if "members" in record:
            _close(flow, record)
            return None
        id_, after = _number(record, "id"), _after_of(record)
        if after != "flow" and after and max(after) >= id_:
            raise ValueError(f"it waits for {max(after)}, which is no earlier member")
        if flow.line_of_id.setdefault(id_, line) != line:
            raise ValueError(f"member {id_} of flow {name!r} is on line {flow.line_of_id[id_]} too")
        entry = self._unlinked(flow, line, record)
        if after == "flow" or any(self._is_to_come(flow, input_id) for input_id in after):
            self._shelf.put(line, (entry, after))
            self._shelved.append((id_, line))
            return None
        return self._linked(entry, after)

    def _is_to_come(self, flow: _Flow, id_: int) -> bool:
        return id_ not in flow.line_of_id or flow.line_of_id[id_] in self._shelf

    def _unlinked(self, flow: _Flow, line: int, record: dict[str, Any]) -> Entry:
        if record.get("state") not in STATES:
            raise ValueError(f'{_only_whole(flow)}, and with a "state" out of {", ".join(STATES)}')
        fields = jsonform.from_record(record)
        body, options = jsonl.copy_of_member(fields)
        options["flow"] = flow.name + self._suffix
        options.pop("after", None)
        queue = fields.get("queue")
        if self._own_queues:
            options["queue"] = queue = _text(fields, "queue")
        elif flow.queue not in (None, queue):
            raise ValueError(
                f"flow {flow.name!r} spans {flow.queue} and {queue}: import it with --flows in place of QUEUE"
            )
        flow.queue = queue
        if fields["state"] in ENDED:
            options["ended"] = _end_of(fields)
        else:
            self._unfinished_lines.add(line)
            if isinstance(key := options.get("key"), str):
                if (held := (options.get("queue"), key)) in flow.keys:
                    del options["key"]  # A follow-up, or a redriven one: it is a member in its own right.
                flow.keys.add(held)
        return Entry(line, body, options, [])

    def _linked(self, entry: Entry, after: Any) -> Entry:
        options = entry.options
        if after == "flow":
            return entry._replace(options=options | {"after": after})
        flow = self._flows[options["flow"]]
        if strays := [id_ for id_ in after if self._is_to_come(flow, id_)]:
            raise Failure(f"line {entry.line}: it waits for {strays[0]}, which is no earlier member")
        inputs = [flow.line_of_id[id_] for id_ in after]
        is_dead = options.get("ended", {}).get("outcome") == "dead"
        if is_dead and options.get("needs") != "end" and not self._unfinished_lines.isdisjoint(inputs):
            # It was read later than an input that will run again, and a redrive would not wait for that.
            del options["ended"]
        return entry._replace(inputs=inputs)

    def held_back(self) -> Iterator[Entry]:
        """Once the file is read: the rest of the work, and then the final steps."""
        for name, flow in self._flows.items():
            if not flow.is_whole:
                raise Failure(f"line {flow.first_line}: {_only_whole(flow)}")
            self._require_own(name, flow)
        self._shelved.sort()  # An input has a lower id than its dependant.
        final_lines = []
        for _, line in self._shelved:
            row, after = self._shelf.take(line)
            entry = Entry(*row)
            lines = self._flows[entry.options["flow"]].line_of_id
            if after == "flow" or any(lines.get(id_, 0) in self._shelf for id_ in after):
                self._shelf.put(line, (row, after))
                final_lines.append(line)
            else:
                yield self._linked(entry, after)
        for row, after in map(self._shelf.take, final_lines):
            yield self._linked(Entry(*row), after)

    def _require_own(self, name: str, flow: _Flow) -> None:
        """Fail unless the daemon's flow of this name is this import's own, or is yet to begin."""
        try:
            total = self._client.call("flow", name=name)["counts"]["total"]
        except NotFound:
            total = 0
        if total and not flow.stored:
            raise Failure(f"there is a flow {name!r} already; --flow-suffix gives the copy another name")
        if total < flow.stored:
            raise Failure(f"flow {name!r} was cancelled midway, and is forgotten")

    def prepare_to_store(self, entries: list[Entry]) -> None:
        by_flow = defaultdict(list)
        for entry in entries:
            if entry.inputs is not None:
                by_flow[entry.options["flow"]].append(entry)
        for name, members in by_flow.items():
            flow = self._flows[name]
            self._require_own(name, flow)
            if not flow.stored:  # The first member here need not be the one that was first there.
                members[0].options["keep_ms"] = flow.keep_ms
            if flow.expects_more or flow.stored + len(members) < len(flow.line_of_id):
                members[0].options["more"] = True
            elif flow.stored:
                members[-1].options["more"] = False

    def note_stored(self, entries: list[Entry], ids: Iterable[int]) -> None:
        for entry, id_ in zip(entries, ids, strict=True):
            if entry.inputs is None:
                self._last_plain_line = entry.line
            else:
                self.id_of_line[entry.line] = id_
                flow = self._flows[name := entry.options["flow"]]
                flow.stored += 1
                if flow.is_cancelled and flow.stored == len(flow.line_of_id):
                    self._client.cancel_flow(name)

    def so_far(self) -> str:
        told = []
        if self._last_plain_line:
            told.append(f"Outside flows, the last was line {self._last_plain_line}.")
        whole = sum(flow.stored == len(flow.line_of_id) for flow in self._flows.values())
        told.append(f"Whole: {whole:,} of {counted(self.count, 'flow')}.")
        if cut := [name for name, flow in self._flows.items() if 0 < flow.stored < len(flow.line_of_id)]:
            told.append(
                f"Stored in part: {counted(len(cut), 'flow')}, the first {cut[0]!r}. Nothing there runs "
                "early. Cancel it with 'qd flow NAME --cancel', and import it again with --flow-suffix."
            )
        return " ".join(told)


def _only_whole(flow: _Flow) -> str:
    return (
        f"this is a member of flow {flow.name!r}, which can be imported only whole, with the closing line "
        "that 'qd export --flow' prints"
    )


def _text(record: dict[str, Any], name: str) -> str:
    if not isinstance(value := record.get(name), str):
        raise ValueError(f"needs a string in \"{name}\", as 'qd export --flow' prints it")
    return value


def _number(record: dict[str, Any], name: str) -> int:
    if not _is_whole(record.get(name)):
        raise ValueError(f"needs a whole number in \"{name}\", as 'qd export --flow' prints it")
    return int(record[name])


def _is_whole(value: object) -> bool:
    """As for the daemon, 5.0 is one and true is not."""
    return type(value) is int or (type(value) is float and value.is_integer())


def _close(flow: _Flow, record: dict[str, Any]) -> None:
    if (members := _number(record, "members")) != len(flow.line_of_id):
        raise ValueError(
            f"flow {flow.name!r} has {counted(members, 'member')}, but the lines before this one have "
            f"{len(flow.line_of_id):,}"
        )
    flow.is_whole = True
    flow.expects_more, flow.is_cancelled = record.get("more") is True, record.get("cancelled") is True
    if record.get("keep_ms") is not None:
        flow.keep_ms = _number(record, "keep_ms")


def _after_of(record: dict[str, Any]) -> Any:
    after = record.get("after")
    if after is None or after == []:
        if record.get("state") == "waiting":
            raise ValueError(
                f'this member of flow {record["flow"]!r} is waiting, but has no "after": '
                "'qd export --flow' prints that"
            )
        return []
    if after != "flow" and not (isinstance(after, list) and all(map(_is_whole, after))):
        raise ValueError('"after" must be "flow" or a list of ids')
    return after


def _end_of(member: dict[str, Any]) -> dict[str, Any]:
    if member["state"] == "dead":
        return {"outcome": "dead", "error": member.get("error")}
    # Without a note, its dependants would take a lost result for none.
    result = _LOST if member.get("result_lost") else member.get("result")
    return {"outcome": _text(member, "outcome"), "result": result}
