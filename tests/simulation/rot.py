"""One flipped bit, in a copy of the files. It is refused, harmless, or the loss of just what it hit."""

import re
from contextlib import closing

import msgpack

from qd.errors import Fatal
from qd.records.parcel import as_text
from qd.store.files import FileStore
from tests.model.agreement import comparable, same
from tests.model.model import ALL, read_all
from tests.model.queue import STATES
from tests.simulation.disk import Medium, SimulatedDisk
from tests.simulation.faults import Fuse, Pace
from tests.simulation.loop import Loop
from tests.simulation.process import Process

_LOST_TEXT = as_text(None)


def check_rot(rng, disk, tuning, time, model):
    """Return what came of it."""
    contents = disk.medium.contents()
    name, at = _choose_byte(rng, disk, model)
    data = bytearray(contents[name])
    data[at] ^= 1 << rng.randrange(8)
    contents[name] = bytes(data)
    medium, fuse = Medium(contents), Fuse()
    with closing(Loop(time)) as loop:
        process = Process(loop, time, fuse)
        try:
            store = FileStore(SimulatedDisk(medium, loop, rng, fuse, Pace()), tuning)
            process.start(store, tuning, fires=False)
        except Fatal as refusal:
            assert re.search(rf"{name} at offset \d+", str(refusal)), f"{name} at {at} is flipped: {refusal}"
            assert medium.contents() == contents, "a refused start changed the files"
            return "refused"
        if rng.random() < 0.5:
            process.call("compact")
        losses = {loss for queue in model.queues for loss in _compare(process, queue, model)}
        losses |= set(_compare_schedules(process, model))
    return min(losses, default="harmless")


def _choose_byte(rng, disk, model):
    """Mostly one that matters, and never one of the last frame, where rot passes for a tear."""
    files, (last_file, last_offset, _) = disk.medium.files, disk.last_commit
    messages = [message for queue in model.queues.values() for message in queue.everything()]
    # Bodies far outnumber the rest, so the kind of part is chosen first.
    kinds = [[getattr(it, name) for it in messages] for name in ("body", "result", "progress", "error")]
    # As a schedule stores it, or one of its messages would be found in its place.
    terms = [it.terms for queue in model.queues.values() for it in queue.schedules.values()]
    kinds.append([msgpack.packb([it["body"], None])[:-1] for it in terms])
    parts = [part for part in rng.choice([kind for kind in kinds if any(kind)] or [[]]) if part]
    parts = [part.encode() if isinstance(part, str) else part for part in parts]
    while True:
        name = rng.choice(list(files))
        data = files[name].cached
        at = rng.randrange(max(1, len(data.rstrip(b"\0"))))
        if parts and rng.random() < 0.8:
            at = data.rfind(rng.choice(parts))
            at += rng.choice([0, 0, -20]) if at > 20 else 0
        if 0 <= at < len(data) and not (files[name] is last_file and at >= last_offset):
            return name, at


def _compare(process, name, model):
    """Yield each kind of loss."""
    # The first look finds the damage.
    for _ in range(2):
        found = {
            message["id"]: (state, message)
            for state in STATES
            for message in process.call("peek", queue=name, state=state, max=ALL)["messages"]
        }
    expected = {message.id: message for message in model.queues[name].everything()}
    same(sorted(found), sorted(expected), f"messages of {name} after rot")
    for number, (state, message) in found.items():
        wanted = expected[number]
        if message.get("damaged") and wanted.state != "done":
            assert state == "dead" and message["body"] == b"" and message["error"], message
            yield "dead letters"
        elif not (wanted.follows and found[wanted.follows][1].get("damaged")):
            same(state, wanted.state, f"the state of {number} after rot")
            if wanted.is_kept:
                message = process.call("get", queue=name, id=number)["message"]
            yield from _compare_parts(comparable(message), model.inspected(wanted) | wanted.story())


def _compare_schedules(process, model):
    if expected := model.apply("schedules", {})["schedules"]:
        for shown, whole in zip(read_all(process.call, "schedules"), expected, strict=True):
            if shown.pop("damaged", False):
                shown.update({name: whole[name] for name in ("body", "headers") if name in whole})
                yield "damaged schedules"
            same(shown, whole, "a schedule after rot")


def _compare_parts(message, wanted):
    """Each part of a story is whole, or is said to be lost."""
    if message.pop("damaged", False):
        same(message["body"], b"", "a damaged body")
        # The label of a parcel may be what is damaged.
        message |= {name: wanted[name] for name in ("body", "put_at_ms", "headers") if name in wanted}
        yield "done messages without bodies"
    if message.pop("result_lost", False):
        message.setdefault("result", wanted["result"])
        yield "lost results"
    failures = zip(message.get("failures", ()), wanted.get("failures", ()), strict=True)
    for shown, whole in (message, wanted), *failures:
        for name in "error", "progress":
            if shown.get(name) == _LOST_TEXT and whole.get(name):
                shown[name] = whole[name]
                yield "lost texts"
    same(message | {"deadline_at_ms": 0}, wanted | {"deadline_at_ms": 0}, "a message after rot")
