"""What `qd flow` tells of a flow: how far it is, what it waits for, and what failed.

It reads only a few members in each state, so the size of the flow does not matter.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

from qd.cli.messages import Message, preview
from qd.cli.reading import members
from qd.cli.units import show_time
from qd.ops import causes
from qd_client import Client, Forbidden, NotFound
from qd_client.worker._jobs import TYPE_HEADER

Flow = dict[str, Any]

COUNTS = ("acked", "leased", "ready", "delayed", "waiting", "dead", "cancelled")
"""Each is also a state by which the daemon lists members."""
TITLES = ("id", "queue", "type", "state", "detail")

_WORST_FIRST = ("dead", "cancelled", "leased", "ready", "delayed", "waiting")
_SHOWN_OF_A_STATE = 5
_MOST_INPUTS_READ = 100
_DETAIL_LENGTH = 200


def headline(flow: Flow) -> str:
    counts = flow["counts"]
    told = [f"{flow['status']}: {counts['acked']:,} of {counts['total']:,} acked"]
    told += [f"{counts[name]:,} {name}" for name in COUNTS if counts[name] and name != "acked"]
    if flow.get("more"):
        is_cancelled = flow["status"] == "cancelled"
        told.append(
            "and the rest was never added" if is_cancelled else "and its producer has not sent the rest"
        )
    return ", ".join(told)


def notable(client: Client, flow: Flow) -> dict[str, list[Message]]:
    """The first few members in each state but acked, each with the `type` of its job if it has one."""
    found = {}
    for state in _WORST_FIRST:
        if most := min(flow["counts"][state], _SHOWN_OF_A_STATE):
            listed = islice(members(client, flow["name"], state, most), most)
            with suppress(NotFound):  # The flow was forgotten as it ended.
                found[state] = [member | _details(client, member) for member in listed]
    return found


def _details(client: Client, member: Message) -> Message:
    with suppress(NotFound):  # It was purged.
        message = client.call("get", queue=member["queue"], id=member["id"])["message"]
        details = {name: message[name] for name in ("due_at_ms", "holder") if name in message}
        if job_type := message.get("headers", {}).get(TYPE_HEADER):
            details["type"] = job_type
        return details
    return {}


def rows(client: Client, flow: Flow) -> Iterator[list[str]]:
    """The cells under TITLES."""
    for state, found in notable(client, flow).items():
        for member in found:
            yield cells(member, _cause(client, member))
        if (more := flow["counts"][state] - len(found)) > 0:
            yield ["…", "", "", state, f"{more:,} more"]


def cells(member: Message, detail: str = "") -> list[str]:
    state: str = member.get("outcome") or member["state"]
    return [str(member["id"]), member["queue"], member.get("type", ""), state, detail or _detail(member)]


def _detail(member: Message) -> str:
    if member["state"] == "waiting":
        return _waits_for(member, _first_few(map(str, member["after"]), len(member["after"])))
    if member.get("outcome") == "acked":
        return (
            "(result lost)"
            if member.get("result_lost")
            else preview(member.get("result", ""), _DETAIL_LENGTH)
        )
    told = []
    if member["state"] == "leased":
        told += [f"held by {member['holder']}"] if "holder" in member else []
        told += [member["progress"]] if member.get("progress") else []
    elif member["state"] == "delayed" and "due_at_ms" in member:
        told.append(f"until {show_time(member['due_at_ms'])}")
    if error := member.get("error", "").strip():
        told.append(causes.headline(error))
    elif member["state"] == "dead":
        told.append("(no reason given)")
    return preview("; ".join(told), _DETAIL_LENGTH)


def _waits_for(member: Message, inputs: str) -> str:
    which = "all the work" if member["after"] == "flow" else inputs
    return f"for {which} to {'end' if member.get('needs') == 'end' else 'succeed'}"


def _first_few(names: Iterable[str], count: int) -> str:
    more = f" and {count - _SHOWN_OF_A_STATE:,} more" if count > _SHOWN_OF_A_STATE else ""
    return ", ".join(islice(names, _SHOWN_OF_A_STATE)) + more


def _cause(client: Client, member: Message) -> str:
    """What only a further request can tell, if anything."""
    if member["state"] == "ready":
        with suppress(Forbidden):
            return "its queue is paused" if client.call("stats", queue=member["queue"])["paused"] else ""
    if member["state"] == "waiting" and (inputs := _inputs(client, member)):
        counting = ("done", "dead") if member.get("needs") == "end" else ("done",)
        if open_ := [f"{it['id']} ({it['state']})" for it in inputs if it["state"] not in counting]:
            return _waits_for(member, _first_few(open_, len(open_)))
    never_ran = member.get("outcome") == "cancelled" and not member.get("attempt")
    if never_ran and member.get("needs") == "success":
        lost = (it for it in _inputs(client, member) if it.get("outcome", "acked") != "acked")
        return next((f"its input {it['id']} ended as {it['outcome']}" for it in lost), "")
    return ""


def _inputs(client: Client, member: Message) -> list[Message]:
    """All of them, or none if they are too many for one request."""
    if isinstance(after := member.get("after"), list) and len(after) <= _MOST_INPUTS_READ:
        with suppress(NotFound):
            result = client.call("inputs", queue=member["queue"], id=member["id"])
            return result["messages"] if result.get("cursor") is None else []
    return []
