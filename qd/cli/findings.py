"""What `verify`, `repair` and `restore` found, in words and as JSON."""

from collections.abc import Iterator
from typing import Any

from qd.cli.output import counted
from qd.engine.tables.runs import ID_LIMIT, Span
from qd.records.position import offset_of
from qd.records.schema import DONE
from qd.tools.salvage import Salvage

_MOST_SHOWN = 20
_SENTENCES = {
    "lost_bodies": "Lost bodies, kept as dead letters",
    "lost_history": "Done, and lost in whole or in part",
    "lost_messages": "Lost messages",
    "lost_options": "Lost delay, group and other options, so kept as dead letters",
    "lost_order": "May have overtaken another message of their group, so kept as dead letters",
    "lost_inputs": "May wait for members of their flow that are lost, so kept as dead letters",
    "lost_acks": "Leased when records were lost, so likely to come back",
    "in_doubt": "May run though a lost record finished, cancelled or postponed them",
}
_SENTENCES_OF_SCHEDULES = {
    "lost_schedules": "Lost schedules",
    "lost_schedule_bodies": "Lost bodies of schedules, which put dead letters until they are added again",
    "paused_schedules": "Schedules that are paused, since their latest terms are lost",
}


def _ranges(spans: list[Span]) -> list[list[int | None]]:
    return [[first, first + n - 1 if first + n < ID_LIMIT else None] for first, n in spans]


def findings(salvage: Salvage) -> dict[str, Any]:
    losses, queues = salvage.losses, salvage.state.queues.values()
    by_queue = (
        losses.bodies,
        losses.history,
        losses.messages,
        losses.options,
        losses.order,
        losses.inputs,
        losses.acks,
        losses.doubted,
    )
    damage = [
        {"file": it.file_name, "offset": offset_of(it.position), "bytes": it.length or None, "what": it.what}
        for it in salvage.flaws
    ]
    return {
        "queues": len(queues),
        "messages": sum(queue.count for queue in queues),
        "done": sum(queue.table_of(DONE).count for queue in queues),
        "schedules": salvage.state.schedule_count,
        "subscriptions": salvage.state.topics.count,
        "flows": salvage.state.flows.count,
        "leased": salvage.voided,
        "damage": damage,
        "end_unknown": losses.end_unknown,
        "lost_records": losses.records,
        "lost_ids": _ranges(losses.ids),
        "orphan_acks": losses.orphan_acks,
        "lost_schedules": losses.schedules,
        "lost_nameless_schedules": losses.nameless_schedules,
        "lost_schedule_bodies": losses.templates,
        "paused_schedules": losses.paused_schedules,
        "subscriptions_in_doubt": losses.subscribers,
        "flows_in_doubt": losses.flows,
    } | {
        key: {name: _ranges(spans) for name, spans in found.items()}
        for key, found in zip(_SENTENCES, by_queue, strict=True)
    }


def contents(found: dict[str, Any]) -> str:
    done = f" and {found['done']:,} done" if found["done"] else ""
    standing = [
        counted(found[f"{it}s"], it) for it in ("schedule", "subscription", "flow") if found[f"{it}s"]
    ]
    beside = f", with {' and '.join(standing)}" if standing else ""
    return f"{counted(found['messages'])}{done} in {counted(found['queues'], 'queue')}{beside}"


def sentences(found: dict[str, Any]) -> Iterator[str]:
    """The losses."""
    if found["end_unknown"]:
        yield "No manifest says where the log ended, so its last frames may be missing."
    if found["lost_records"]:
        yield "Records are lost, so changes to queues, settings, schedules and subscriptions may be undone."
    if found["lost_ids"]:
        yield f"Lost, if they belonged to unfinished messages: {_ids(found['lost_ids'])}"
    for key, sentence in _SENTENCES.items():
        for name, ranges in found[key].items():
            yield f"{sentence}: queue {name}, {_ids(ranges)}"
    for key, sentence in _SENTENCES_OF_SCHEDULES.items():
        for name, names in found[key].items():
            yield f"{sentence}: queue {name}, {_first(list(map(repr, names)), 'schedules')}"
    if count := found["lost_nameless_schedules"]:
        yield f"Lost, with no name left: {counted(count, 'schedule')}"
    for name in found["subscriptions_in_doubt"]:
        yield f"Subscriptions may be missing, or back after their removal: queue {name}"
    if names := found["flows_in_doubt"]:
        yield f"Flows that may lack members: {_first(list(map(repr, names)), 'flows')}"
    if count := found["orphan_acks"]:
        yield f"The messages of {counted(count, 'acked lease')} come back, unless they are lost."


def _ids(ranges: list[list[int | None]]) -> str:
    shown = [str(first) if first == last else f"{first}..{last or ''}" for first, last in ranges]
    return f"id{'' if shown == [str(ranges[0][0])] else 's'} {_first(shown, 'ranges')}"


def _first(items: list[str], what: str) -> str:
    more = f" and {len(items) - _MOST_SHOWN:,} more {what} (--json has all)" if items[_MOST_SHOWN:] else ""
    return ", ".join(items[:_MOST_SHOWN]) + more
