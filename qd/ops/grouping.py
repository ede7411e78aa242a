"""`errors`: dead letters, counted by their cause."""

from dataclasses import asdict, dataclass

from qd.engine.commands.core import Result
from qd.engine.commands.reading import died_at
from qd.ops.causes import cause_of
from qd.ops.sweep import Sweep, error_on_disk

_FIELD_BYTES = 128


@dataclass(slots=True)
class _Group:
    cause: str
    count: int
    first_at_ms: int
    last_at_ms: int
    id: int
    error: str | None


async def errors(sweep: Sweep) -> Result:
    groups: dict[str, _Group] = {}
    size = 0
    while True:
        async with sweep.slice(error_on_disk, sweep.end) as steps:
            stored = await sweep.read([ref for _, found in steps for ref in error_on_disk(found.run)])
            for mark, (_, run, _) in steps:
                if sweep.turn_is_over:
                    await sweep.give_way()
                error, at = stored.error_of(run), died_at(run)
                cause = cause_of(error or "")
                if (group := groups.get(cause)) is None:
                    group = groups[cause] = _Group(cause, 0, at, at, 0, None)
                    size += _FIELD_BYTES + len(cause.encode())
                size += len((error or "").encode()) - len((group.error or "").encode())
                group.count += run.n
                group.first_at_ms, group.last_at_ms = min(group.first_at_ms, at), max(group.last_at_ms, at)
                group.id, group.error = run.id + run.n - 1, error
                if size >= sweep.reply_room:
                    sweep.stop_at(mark + run.n)
                    break
        if not sweep.goes_on:
            return sweep.result({"errors": list(map(asdict, groups.values()))}, size)
