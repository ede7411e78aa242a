"""Outgoing batches and receipts, by "Forwarding" in the protocol reference."""

from itertools import pairwise

from tests.model.agreement import outcome, refuse
from tests.model.operations import Lease, Operations

FOR_EVER_MS = 2**42
_CARRIED = "group", "key", "tenant", "max_attempts", "backoff_ms", "backoff_max_ms"


def _may_join(queue, message, batch):
    if not queue.is_blocked(message):
        return True
    members = queue.members(message.group)
    before = members[members.index(message) - 1]
    return before in batch and queue.messages.index(before) < queue.messages.index(message)


def _candidates(queue):
    ready, chosen = queue.listed("ready"), []
    while message := next((it for it in ready if _may_join(queue, it, chosen)), None):
        ready.remove(message)
        chosen.append(message)
        yield message
    yield from (it for it in queue.listed("delayed") if not (it.turn or it.follows or it.series_began))


def _choose(queue, most):
    batch = []
    for message in () if queue.settings["paused"] else _candidates(queue):
        is_alone = message.is_inserted and message.state == "ready"
        if len(batch) == most or (batch and (message.flow or is_alone)):
            break
        if message.flow:
            refuse("bad_request")
        batch.append(message)
        if is_alone:
            break
    return batch


def options_of_copy(message, wall):
    options = message.given(*_CARRIED)
    options |= {name: value for name in ("priority", "keep_ms") if (value := getattr(message, name))}
    due = max(message.due or 0, wall)
    if due > wall:
        options["at_ms"] = due
    if message.ttl_ms and message.attempt == 1:
        options["ttl_ms"] = (message.first_ready or message.due) + message.ttl_ms - due
        if options["ttl_ms"] <= 0:
            return None
    if message.key and message.dedup_ms:
        options["dedup_ms"] = max(0, message.put_at_ms + message.dedup_ms - wall)
    if message.series_began:
        options["replace"] = True
    if message.schedule:
        options["origin"] = {"schedule": message.schedule, "due_at_ms": message.stands_for}
    elif message.topic:
        options["origin"] = {"topic": message.topic}
    return options


class Forwarding(Operations):
    def outgoing(self, name):
        """The number of the queue's outgoing batch, if it has one."""
        return next((n for n, it in self.leases.items() if it.queue == name and self._is_outgoing(n)), None)

    def _is_outgoing(self, lease):
        return self._lease(lease).length_ms == FOR_EVER_MS

    def op_take(self, reply, queue, forward=None, **terms):
        if forward is None:
            return super().op_take(reply, queue, **terms)
        (name,) = [queue] if isinstance(queue, str) else queue
        lease = self.outgoing(name) or self._new_batch(reply, name, forward, **terms)
        if not lease:
            return {"messages": []}
        held = self.held_in(lease)
        # The daemon chooses the numbers.
        for message, seen in zip(held, reply["messages"] if reply else (), strict=False):
            message.number = message.number or seen.get("number")
        numbers = [message.number for message in held if message.number]
        assert all(a < b for a, b in pairwise(numbers)), f"the numbers of a batch do not rise: {numbers}"
        shown = [it.shown() | {"number": it.number, "options": options_of_copy(it, self.wall)} for it in held]
        holder = held[0].holder
        return {"messages": shown, "queue": name, "lease": lease, "lease_ms": FOR_EVER_MS, "holder": holder}

    def held_in(self, lease):
        """By arrival."""
        lease = self.leases[lease]
        return [message for message in self.queues[lease.queue].messages if message.id in lease.ids]

    def _new_batch(self, reply, name, holder, max=1):
        queue = self._read(name)
        if not (batch := _choose(queue, max)):
            return None
        for message in batch:
            queue.send_out(message, holder)
        lease = self._new_lease(reply)
        self.leases[lease] = Lease(name, [it.id for it in batch], FOR_EVER_MS, self.uptime + FOR_EVER_MS)
        return lease

    def op_release(self, reply, lease, delay_ms=0, **args):
        if not self._is_outgoing(lease):
            return super().op_release(reply, lease, delay_ms, **args)
        queue, held = self.queues[self.leases[lease].queue], self.held_in(lease)
        holds_tenant = args.pop("hold_tenant", False)
        settled = self._settle(lease, **args)
        # This order shows only in that of their follow-ups, which the protocol leaves open.
        for message in sorted((it for it in held if it in settled), key=queue.is_blocked, reverse=True):
            if self._hand_back(queue, message, delay_ms, holds_tenant) and not delay_ms:
                queue.take_back(message, self.wall)
        return {"count": len(settled)}

    def op_extend(self, reply, lease, lease_ms):
        if self._is_outgoing(lease):
            refuse("bad_request")
        return super().op_extend(reply, lease, lease_ms)

    def standing_receipt(self, name, source, forwarder, batch, first, last):
        """The one that keeps this part out, if any does."""
        kept = self._read(name).receipts.get(source)
        if kept is None or batch > kept["batch"]:
            return None
        goes_on = (batch, forwarder) == (kept["batch"], kept["forwarder"]) and first > kept["last"]
        return None if goes_on else kept

    def op_put(self, reply, queue, receipt=None, **args):
        if receipt is None:
            return super().op_put(reply, queue, **args)
        self.sources.add((queue, receipt["source"]))
        if standing := self.standing_receipt(queue, **receipt):
            return {"ids": [], "duplicates": [], "receipt": standing}
        result = outcome(super().op_put, reply, queue, **args)
        if "refused" in result:
            refuse(result["refused"])  # With no `index`.
        if args["messages"]:
            self.queues[queue].receipts[receipt["source"]] = {
                name: receipt[name] for name in ("forwarder", "batch", "last")
            }
        return result
