"""Compares a daemon's whole state with a model's, through public operations that change nothing."""

from tests.model.agreement import agree, outcome, same
from tests.model.model import ALL, read_all
from tests.model.operations import UNSEEN
from tests.model.queue import STATES


def verify(model, call, disk_may_be_full=False):
    """Raise AssertionError at the first difference."""
    model.learn_jitter(call)
    model.learn_order_of_ends(call)
    model.check_settled()
    listed = {entry["name"]: entry for entry in call("queues")["queues"]}
    for name, queue in list(model.queues.items()):
        if queue.is_idle() and name not in listed:
            del model.queues[name]
    same(list(listed), sorted(model.queues), "queues")
    for name, queue in model.queues.items():
        _learn_ids(model, call, name)
        for state in STATES:
            model.check(call, "peek", queue=name, state=state, max=ALL)
        agree(
            listed[name],
            model.op_stats(listed[name], name) | {"stopped": queue.stopped()},
            f"stats of {name}",
        )
        if queue.tenants.named:
            model.check(call, "tenants", queue=name, max=ALL)
        if queue.configured:
            model.check(call, "configure", queue=name)
        elif queue.defaults:
            same(call("stats", queue=name)["settings"], queue.settings, f"settings of {name}")
        for key in keys_of(queue):
            if queue.holder(key):
                model.check(call, "put", queue=name, key=key, body="a duplicate")
        for target in worth_getting(queue):
            model.check(call, "get", queue=name, **target)
        if model.outgoing(name):
            args = {"queue": name, "forward": "whoever looks"}
            batch = outcome(call, "take", **args)
            # Like any take, it may have to wait until the workers' leases have ended.
            if not (disk_may_be_full and batch.get("refused") == "disk_full"):
                model.compare("take", args, batch)
    for name, source in sorted(model.sources):
        stale = {"source": source, "forwarder": 0, "batch": 0, "first": 0, "last": 0}
        model.check(call, "put", queue=name, messages=[], receipt=stale)
    counts = model.check(call, "stats")
    for op in "schedules", "subscriptions":
        if counts[op]:
            same(read_all(call, op), model.apply(op, {})[op], op)
    if model.flows:
        _verify_flows(model, call)


def _verify_flows(model, call):
    model.check(call, "flows", max=ALL)
    for op, args in listings_of_flows(model):
        compare_pages(model, call, op, ALL, **args)


def compare_pages(model, call, op, most, /, **args):
    """All those of `flow` or `inputs`."""
    last = call(op, **args, max=most)
    messages = list(last["messages"])
    while last["cursor"] is not None:
        last = call(op, **args, max=most, cursor=last["cursor"])
        messages += last["messages"]
    model.compare(op, args | {"max": ALL}, last | {"messages": messages})


def listings_of_flows(model):
    """`flow` shows named inputs, so only what waits for a whole flow is asked for its own."""
    for name, flow in model.flows.items():
        yield "flow", {"name": name}
        for member in flow.members:
            if member.after == "flow" and not member.is_erased:
                yield "inputs", {"queue": member.queue, "id": member.id}


def keys_of(queue):
    return sorted({message.key for message in queue.everything() + queue.remembered if message.key})


def worth_getting(queue):
    """The arguments for which `get` shows more than `peek` does: failures, and what a free key finds."""
    delivered = [message for message in queue.everything() if message.is_kept and message.taken_at_ms]
    free = [key for key in keys_of(queue) if not queue.find(key=key)]
    return [{"id": message.id} for message in delivered] + [{"key": key} for key in free]


def _learn_ids(model, call, name):
    """Replace stand-ins with the ids that the daemon issued in a lost reply."""
    queue, real = model.queues[name], {}
    if all(message.id < UNSEEN for message in queue.everything()):
        return
    for state in ("ready", "delayed", "done"):
        found = call("peek", queue=name, state=state, max=ALL)["messages"]
        for message, seen in zip(queue.listed(state), found, strict=False):
            if message.id >= UNSEEN:
                real[message.id] = message.id = seen["id"]
    model.last_id = max([model.last_id, *real.values()])
    for schedule in queue.schedules.values():
        schedule.last_id = real.get(schedule.last_id, schedule.last_id)
    for client in model.clients.values():
        for first in client.outcomes.values():
            for result in first.get("results", [first]):
                for ids in result.get("ids", []), *result.get("queues", {}).values():
                    ids[:] = [real.get(number, number) for number in ids]
