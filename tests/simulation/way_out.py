"""A full disk has a way out. On a copy of the files, with no more room: it starts, drains and takes puts."""

import dataclasses
from contextlib import closing, suppress

from qd.records.position import extent_of
from qd.store.files import FileStore
from tests.model.model import ALL, read_all
from tests.simulation.disk import Medium, SimulatedDisk
from tests.simulation.faults import Fuse, Pace
from tests.simulation.loop import Loop
from tests.simulation.process import Process
from tests.support.wire import Refused

# Longer than any lease, and than any key is remembered after the clock has stepped back.
_A_WHILE_MS = 10**8
_UNTIL_ALL_LAPSE_MS = 2 * 10**9
_FEW_ROWS = 12


def check_way_out(rng, medium, tuning, time):
    """Return which way it took."""
    copy, time, fuse = Medium(medium.contents()), dataclasses.replace(time), Fuse()
    copy.capacity = medium.capacity
    with closing(Loop(time)) as loop:
        process = Process(loop, time, fuse)
        process.start(FileStore(SimulatedDisk(copy, loop, rng, fuse, Pace()), tuning), tuning)

        def wait_a_while(ms=_A_WHILE_MS):
            time.wall_ms += ms
            time.monotonic_ms += ms
            process.finish_timers()
            process.run_until_idle()

        way = rng.choice(["ack", "ack", "pop", "purge", "delete"])
        wait_a_while()
        for name in list(process.writer.engine.state.queues):
            _empty(process, name, way, rng.choice([1, 7, 1000]))
            if rng.random() < 0.5:
                process.call("purge", queue=name, state="done")
        if process.writer.engine.state.flows.count:
            _give_up_flows(process)
        wait_a_while(_UNTIL_ALL_LAPSE_MS)
        wait_a_while()
        process.call("put", queue="again", body="room")
        # So little is live that nothing need stay where it was.
        newest = extent_of(process.writer.batch.position)
        process.call("compact")
        assert min(process.writer.store.extents()) >= newest, "compaction left a sparse segment"
        return way


def _give_up_flows(process):
    """One member that stays keeps all those of its flow."""
    for flow in process.call("flows", max=ALL)["flows"]:
        with suppress(Refused):  # It may have been forgotten meanwhile. Any other refusal shows in the end.
            process.call("cancel_flow", name=flow["name"], force=True)
    process.finish_timers()


def _lift_limits(process, name):
    limits = dict.fromkeys(("concurrency", "rate_per_s", "tenant_concurrency", "tenant_rate_per_s"), 0)
    process.call("configure", queue=name, settings={"paused": False, **limits})
    for tenant in process.call("tenants", queue=name)["tenants"]:
        if tenant["settings"]:
            process.call("configure", queue=name, tenant=tenant["name"], reset=True)


def _end_inflow(process, name):
    """Schedules would fill it again, and subscriptions keep it from being forgotten."""
    queue = process.writer.engine.state.queues[name]
    for schedule in read_all(process.call, "schedules", queue=name) if queue.schedules else ():
        process.call("unschedule", queue=name, name=schedule["name"])
    for subscription in read_all(process.call, "subscriptions", queue=name) if queue.subscriptions else ():
        process.call("unsubscribe", queue=name, topic=subscription["topic"])


def _empty(process, name, way, most):
    if way == "delete":
        process.call("delete", queue=name)
        return
    _end_inflow(process, name)
    if batch := process.writer.engine.state.queues[name].leased.outgoing:
        # It never runs out, so its forwarder must be able to finish it, or someone to give it back.
        assert process.call("take", queue=name, forward="another run")["lease"] == batch.id
        process.call("release" if way == "purge" else "ack", lease=batch.id, all=True)
    if way != "purge":
        _lift_limits(process, name)
        while (found := process.call("take" if way == "ack" else "pop", queue=name, max=most))["messages"]:
            if way == "ack":
                process.call("ack", lease=found["lease"], all=True)
        # A few small messages that stay, delayed or dead, must not keep the disk full.
        queue = process.writer.engine.state.queues[name]
        runs = [run for table in queue.tables.values() for run in table.starting_at()]
        size = sum(run.stored_bytes + 4 * run.variable_bytes for run in runs)
        if len(runs) <= _FEW_ROWS and size < process.writer.space.extent_bytes // 8:
            return
    process.call("purge", queue=name, state="all")
