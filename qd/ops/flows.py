"""Operations on flows, as far as they need the connection: its token, and a place to wait."""

from collections.abc import Generator
from contextlib import suppress
from functools import partial
from typing import Any

from qd.engine.commands import flows, members, reading
from qd.engine.commands.core import Fetch, Result
from qd.engine.commands.outline import Outline
from qd.engine.state.flows import Flow
from qd.engine.state.state import WHOLE_FLOW
from qd.errors import Refusal
from qd.ops import rights
from qd.ops.arguments import bad
from qd.ops.causes import headline
from qd.ops.service import Call, Promised, in_slices
from qd.records.parcel import as_text
from qd.settings.access import Right
from qd.writer.session import Watcher

_LONGEST_CANCEL_MS = 10_000
_MOST_PREVIEWS = 100
_NOT_WITH_STEPS = {"wait_ms", "max", *members.Selection._fields}


def _may_read(call: Call, flow: Flow) -> bool:
    if (guard := call.session.guard) is None:
        return True
    return guard.token is not None and rights.has_all_of(
        guard.token, Right.RESULTS, flow, call.writer.engine.state
    )


def _readable(call: Call, name: str) -> Flow:
    """While a request waits, its flow may gain a queue and its token lose a right."""
    if not _may_read(call, flow := flows.look_up(call.writer.engine.state, name)):
        raise Refusal("forbidden", f"the token lacks the right `results` on every queue of flow {name!r}")
    return flow


def flow(
    call: Call, name: str, wait_ms: int = 0, view: str | None = None, max: int = 0, **which: Any
) -> object:
    writer, session, tag = call
    if view == "steps":
        return in_slices(writer, _outlined(call, name))
    has_ended = partial(flows.has_ended, writer.engine.state, name)
    answer = partial(_show, call, name, view, members.Selection(**which), max)
    if not wait_ms or session.ended or has_ended():
        return answer()
    writer.watchers.enlist(Watcher(session, tag, name, WHOLE_FLOW, has_ended, answer), wait_ms)
    return None


def flow_rule(args: dict[str, Any]) -> None:
    if args.get("view") == "steps" and (others := args.keys() & _NOT_WITH_STEPS):
        raise bad(f'the `view` "steps" is of the whole flow as it is now, and takes no `{min(others)}`')


def _show(call: Call, name: str, view: str | None, which: members.Selection, most: int) -> Result | Fetch:
    engine, found = call.writer.engine, _readable(call, name)
    summary = flows.summary(engine.state, found)
    if not most:
        return summary | {"spans" if view == "spans" else "messages": [], "cursor": None}
    if view == "spans":
        return summary | members.spans(engine, found, which, most)
    call.writer.fetcher.check_room(call.session)
    if view is None:
        return members.members(engine, found, summary, which, most, previews=False)
    fetch = members.members(engine, found, summary, which, min(most, _MOST_PREVIEWS), previews=True)
    fetch.narrow = partial(_cut_errors, fetch)
    return fetch


def _cut_errors(fetch: Fetch) -> None:
    """Long errors are the only attachments of previews."""
    for ref, stored in fetch.attachments.items():
        fetch.attachments[ref] = stored and headline(as_text(stored) or "")
    for message in fetch.result["messages"]:
        if isinstance(message.get("error"), str):
            message["error"] = headline(message["error"])


def _outlined(call: Call, name: str) -> Generator[None, None, Result]:
    engine, begun = call.writer.engine, _readable(call, name)
    outline = yield from Outline(engine, begun).slices()
    if (found := _readable(call, name)).number != begun.number:
        raise Refusal("not_found", f"flow {name!r} was forgotten while it was read, and has begun anew")
    return flows.summary(engine.state, found) | outline


def inputs(call: Call, queue: str, id: int, cursor: int = 0, max: int = 100) -> Result | Fetch:
    engine = call.writer.engine
    if (name := reading.look_up(engine, queue, id).run.flow) is None:
        return {"messages": [], "cursor": None}
    found = _readable(call, name)
    call.writer.fetcher.check_room(call.session)
    return members.inputs(engine, found, id, cursor, max)


def list_flows(
    call: Call,
    status: str | None = None,
    prefix: str = "",
    after: str = "",
    max: int = 100,
    queue: str | None = None,
) -> object:
    engine = call.writer.engine

    def is_shown(flow: Flow) -> bool:
        return (queue is None or engine.state.flows.spans(flow, queue)) and _may_read(call, flow)

    return in_slices(call.writer, flows.listing(engine, is_shown, status, prefix, after, max))


def cancel_flow(call: Call, name: str, force: bool = False) -> Result | Promised:
    """A large one is answered once it is worked off, so that later reads agree with the count."""
    writer, session, tag = call
    result = flows.cancel(writer.engine, name, force)
    is_worked_off = partial(flows.is_worked_off, writer.engine.state, name)
    if result["count"] and not (is_worked_off() or session.ended):
        watcher = Watcher(session, tag, name, WHOLE_FLOW, is_worked_off, lambda: result)
        with suppress(Refusal):  # It has taken effect, whether or not it may wait.
            writer.watchers.enlist(watcher, _LONGEST_CANCEL_MS)
            writer.wake()
            return Promised(result)
    return result
