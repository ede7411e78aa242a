"""Small logs made in memory, and ways to damage them, save them and look into what the tools make of them."""

import dataclasses
import io
from contextlib import nullcontext

from qd.records.position import extent_of, offset_of
from qd.store import manifest
from qd.store.segments import name_of
from qd.tools.backup import copy_log
from tests.support.harness import TINY, Harness
from tests.support.memory_disk import MemoryDisk

QUIET = dataclasses.replace(TINY, checkpoint_bytes=1 << 30, checkpoint_record_bytes=1 << 30)
STATES = ("ready", "delayed", "leased", "dead", "waiting")
NO_LOSS = {"end_unknown": False, "lost_records": False, "lost_ids": [], "orphan_acks": 0}
NO_LOSS |= {"lost_nameless_schedules": 0, "subscriptions_in_doubt": [], "flows_in_doubt": []} | {
    key: {}
    for key in (
        "lost_bodies",
        "lost_history",
        "lost_messages",
        "lost_options",
        "lost_order",
        "lost_inputs",
        "lost_acks",
        "in_doubt",
        "lost_schedules",
        "lost_schedule_bodies",
        "paused_schedules",
    )
}


def no_progress(_step, _total):
    return nullcontext(lambda _: None)


class Log(Harness):
    def put(self, *bodies, queue="jobs", **options):
        return self.call("put", queue=queue, bodies=list(bodies), **options)["ids"]

    def take(self, most=1, queue="jobs"):
        return self.call("take", queue=queue, max=most)["lease"]

    def frame_of(self, op, /, **args):
        """Make the call, and return the position and length of its commit."""
        position = self.writer.batch.position
        self.call(op, **args)
        return position, self.writer.end.position - position

    def overwrite(self, position, data):
        offset = offset_of(position)
        self.disk.files[name_of(extent_of(position))][offset : offset + len(data)] = data

    def flip(self, position):
        self.disk.files[name_of(extent_of(position))][offset_of(position)] ^= 0x10

    def flip_text(self, text):
        """Damage its last occurrence, and return the file and the offset."""
        name = max(name for name, data in self.disk.files.items() if text in data)
        offset = self.disk.files[name].rindex(text)
        self.disk.files[name][offset] ^= 0x10
        return name, offset

    def lose_manifests(self):
        for name in manifest.COPIES:
            del self.disk.files[name]

    def save(self, folder):
        folder.mkdir()
        for name, data in self.disk.files.items():
            (folder / name).write_bytes(data)
        return folder

    def backup(self, call=None):
        file = io.BytesIO()
        copy_log(call or self.call, file, no_progress)
        return file.getvalue()


def losses(report):
    return {key: report[key] for key, nothing in NO_LOSS.items() if report[key] != nothing}


def files_in(folder):
    return {path.name: bytearray(path.read_bytes()) for path in folder.iterdir()}


def opened(folder):
    """A copy in memory, served on the harness's clock."""
    disk = MemoryDisk()
    disk.files = files_in(folder)
    return Log(disk, QUIET)


def messages(call):
    """By queue and state."""
    return {
        row["name"]: {it: call("peek", queue=row["name"], state=it, max=10_000)["messages"] for it in STATES}
        for row in call("queues")["queues"]
    }


def standing(call):
    return {it: call(it, max=1000)[it] for it in ("schedules", "subscriptions")}


def flows(call):
    """Each with its members."""
    return {
        it["name"]: call("flow", name=it["name"], max=10_000) for it in call("flows", max=10_000)["flows"]
    }


def messages_in(folder):
    log = opened(folder)
    try:
        return messages(log.call)
    finally:
        log.close()


def bodies_in(folder, queue="jobs", state="ready"):
    return [message["body"] for message in messages_in(folder)[queue][state]]


def with_leases_released(log):
    state = log.writer.engine.state
    for lease in list(filter(state.lease, state.leases)):
        log.call("release", lease=lease, all=True)
    return messages(log.call)
