"""Operations on flows, as far as they need the connection: its token, and a place to wait."""

from contextlib import suppress
from functools import partial

from qd.engine.commands import flows, members, reading
from qd.engine.commands.core import Fetch, Result
from qd.engine.state.flows import Flow
from qd.engine.state.state import WHOLE_FLOW
from qd.errors import Refusal
from qd.ops import rights
from qd.ops.service import Call, Promised, in_slices
from qd.settings.access import Right
from qd.writer.session import Watcher

_LONGEST_CANCEL_MS = 10_000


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
    call: Call, name: str, wait_ms: int = 0, state: str | None = None, cursor: int = 0, max: int = 0
) -> Result | Fetch | None:
    writer, session, tag = call
    has_ended = partial(flows.has_ended, writer.engine.state, name)
    answer = partial(_show, call, name, state, cursor, max)
    if not wait_ms or session.ended or has_ended():
        return answer()
    writer.watchers.enlist(Watcher(session, tag, name, WHOLE_FLOW, has_ended, answer), wait_ms)
    return None


def _show(call: Call, name: str, state: str | None, cursor: int, most: int) -> Result | Fetch:
    engine, found = call.writer.engine, _readable(call, name)
    summary = flows.summary(engine.state, found)
    if not most:
        return summary | {"messages": [], "cursor": None}
    call.writer.fetcher.check_room(call.session)
    return members.members(engine, found, summary, state, cursor, most)


def inputs(call: Call, queue: str, id: int, cursor: int = 0, max: int = 100) -> Result | Fetch:
    engine = call.writer.engine
    if (name := reading.look_up(engine, queue, id).run.flow) is None:
        return {"messages": [], "cursor": None}
    found = _readable(call, name)
    call.writer.fetcher.check_room(call.session)
    return members.inputs(engine, found, id, cursor, max)


def list_flows(
    call: Call, status: str | None = None, prefix: str = "", after: str = "", max: int = 100
) -> object:
    slices = flows.listing(call.writer.engine, partial(_may_read, call), status, prefix, after, max)
    return in_slices(call.writer, slices)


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
