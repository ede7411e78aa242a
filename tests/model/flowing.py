"""The operations on flows. The daemon chooses when it frees, cancels and forgets, so the model is told.

It then checks that the graph allows each step, and `check_settled` that none is left out.
"""

from tests.model.agreement import page, refuse
from tests.model.allowance import Bounds
from tests.model.flow import A_DAY_MS, CANCEL, FREE, LET_GO, Flow, Member
from tests.model.operations import Operations
from tests.model.promises import require


class Flowing(Operations):
    lag = None
    """Unless the daemon is up to date at this request: the ids that it put as waiting, rightly or for now."""

    def _flow(self, name):
        return self.flows.get(name) or refuse("not_found")

    # Joining

    def _put(self, reply, queue, flow=None, **options):
        if flow is None:
            return super()._put(reply, queue, **options)
        return self._join(reply, queue, flow, super()._put, **options)

    def _debounce(self, reply, queue, flow=None, **options):
        if flow is None:
            return super()._debounce(reply, queue, **options)
        if "after" in options:
            refuse("bad_request")
        return self._join(reply, queue, flow, super()._debounce, **options)

    def _join(self, reply, queue, name, put, after=(), needs="success", ended=None, more=None, **options):
        flow = self.flows.get(name)
        if flow and flow.is_cancelled:
            refuse("flow_cancelled")
        if after != "flow":
            after = [(flow and flow.find(it)) or refuse("not_found") for it in dict.fromkeys(after)]
        holder = None if ended else self._read(queue).holder(options.get("key"))
        if holder and not (flow and flow.find(holder.id)):
            refuse("bad_request")
        if ended:
            put, options["ended"] = self._put_ended, ended
        elif after and not holder:
            put = self._put_waiting
        result = put(reply, queue, flow=name, **options)
        is_final = after == "flow" or any(it.is_final for it in after)
        for number in () if "duplicate" in result else result["ids"]:
            message = self.queues[queue].find(id=number)
            flow = self.flows.setdefault(name, Flow(self.wall, message.keep_ms or A_DAY_MS))
            flow.members.append(member := Member(queue, message, after, needs, is_final))
            flow.over_at_ms = flow.settled_at_ms = None
            if (verdict := flow.verdict(member)) or ended:
                member.least_work = len(flow.work())
            if verdict == FREE and number not in (self.lag or ()):
                self._arrive(flow, member)
        if flow and more is not None:
            flow.expects_more, flow.over_at_ms, flow.settled_at_ms = more, None, None
        return result

    def _put_waiting(self, reply, queue, body=None, bodies=None, delay_ms=0, at_ms=None, **fields):
        queue, added = self._add(reply, queue, [body] if bodies is None else bodies, **fields)
        for message in added:
            queue.claim_key(message)
            message.state, message.due = "waiting", at_ms or (self.wall + delay_ms if delay_ms else None)
        return {"ids": [message.id for message in added]}

    def _put_ended(self, reply, queue, ended, body, **fields):
        is_dead = ended["outcome"] == "dead"
        queue, (message,) = self._add(reply, queue, [body], needs_room=is_dead, **fields)
        message.result, message.error = ended.get("result"), ended.get("error")
        if is_dead:
            queue.kill(message, self.wall)
        else:
            message.attempt = int(ended["outcome"] == "acked")
            queue.end(message, ended["outcome"], self.wall)
        return {"ids": [message.id]}

    def _arrive(self, flow, member):
        member.most_work = len(flow.work())
        if (member.message.due or 0) > self.wall:
            member.message.state = "delayed"
        else:
            self.queues[member.queue].make_ready(member.message, self.wall)

    # Ending

    def _deliver(self, reply, names, most, takes_slots):
        if reply and any(flow.is_cancelled and flow.owed() for flow in self.flows.values()):
            most = min(most, len(reply["messages"]) or most)  # It stops at a member that is yet to go.
        name, batch = super()._deliver(reply, names, most, takes_slots)
        for message in batch:
            require(not message.is_called_off, f"{message.id} is next, though its flow is cancelled")
        return name, batch

    def op_ack(self, reply, lease, more=False, **args):
        flows = [flow for flow in self.flows.values() if more and flow.is_cancelled]
        leased = [(flow, it) for flow in flows for it in flow.members if it.state == "leased"]
        result = super().op_ack(reply, lease, **args)
        for flow, member in leased:
            flow.expects_more |= member.state == "acked"
        return result

    def op_purge(self, reply, queue, **args):
        return self._erasing(super().op_purge(reply, queue, **args), queue)

    def op_delete(self, reply, queue):
        return self._erasing(super().op_delete(reply, queue), queue)

    def lapse_early(self, queue, count):
        """On a full disk."""
        self.queues[queue].history.lapse_early(count)
        self._erasing(None, queue)

    def _erasing(self, result, queue):
        left = self._read(queue).everything()
        for flow in self.flows.values():
            for member in flow.members:
                if member.queue == queue and member.message not in left:
                    member.erase()
        return result

    def op_cancel_flow(self, reply, name, force=False):
        flow = self._flow(name)
        counted_before = len(flow.owed()) if flow.is_cancelled else 0
        flow.is_cancelled, flow.is_forced = True, flow.is_forced or force
        for member in flow.members:
            member.message.is_called_off = True
        return {"count": len(flow.owed()) - counted_before}

    # No requests: what the daemon did unasked

    def op_settle(self, reply, steps):
        """Each step says what befell some members, and has the name of their flow and their ids."""
        for step, name, ids in steps:
            for number in ids:
                {FREE: self._free, CANCEL: self._cancel, LET_GO: self._let_go}[step](name, number)
            self._run_timers()
        return {}

    def _free(self, name, number):
        flow = self.flows[name]
        member = flow.find(number)
        require(member.state == "waiting", f"{number} was freed twice, or after its end: {member.state}")
        inputs = {it.id: it.state for it in flow.inputs(member)}
        require(member.could_be_freed, f"{number} was freed early: it needs {member.needs} of {inputs}")
        for other in flow.members[: flow.members.index(member)]:
            if other.state == "waiting" and flow.verdict(other) == FREE and _go_together(other, member):
                require(False, f"{number} was freed before {other.id}")
        self._arrive(flow, member)

    def _cancel(self, name, number):
        flow = self.flows[name]
        member = flow.find(number)
        require(flow.verdict(member) == CANCEL, f"{number} was cancelled for no reason: {member.state}")
        self.op_cancel(None, member.queue, force=True, id=number)

    def _let_go(self, name, number):
        require(name not in self.flows, f"{number} has left {name}, which is not forgotten")
        for message in filter(None, [queue.find(id=number) for queue in self.queues.values()]):
            message.flow = None

    def op_forget_flow(self, reply, name, at, for_room):
        flow = self.flows.pop(name)
        require(flow.is_over(), f"{name} was forgotten with {flow.summary()}")
        require(for_room or flow.over_at_ms + flow.keep_ms <= at, f"{name} was forgotten early")
        return {}

    def check_settled(self):
        """When the daemon has nothing left to do."""
        for name, flow in self.flows.items():
            for number, verdict in flow.owed().items():
                require(False, f"{number} of {name} is never {verdict}")
            if flow.is_over():
                flow.settled_at_ms = flow.settled_at_ms or self.wall
                require(self.wall < flow.settled_at_ms + flow.keep_ms, f"{name} is never forgotten")
        left = {it.flow for queue in self.queues.values() for it in queue.everything()} - {None, *self.flows}
        require(not left, f"{left} are forgotten, yet keep their members")

    # Reading

    def op_flow(self, reply, name, state=None, max=0):
        flow = self._flow(name)
        if self.lag is not None:
            return {"status": "running" if reply and reply["status"] == "running" else flow.status()}
        chosen = [it for it in flow.members if state in (None, it.state, it.message.state)] if max else []
        return flow.summary() | page("messages", [it.shown() | it.edges() for it in chosen], max, reply)

    def op_flows(self, reply, status=None, prefix="", after="", max=100):
        names = [name for name in sorted(self.flows) if name.startswith(prefix) and name > after]
        entries = [{"name": name, **self.flows[name].summary()} for name in names]
        listed = [it for it in entries if status in (None, it["status"])][:max]
        return {"flows": listed} if self.lag is None else {}

    def op_inputs(self, reply, queue, id, max=100):
        message = self._read(queue).find(id=id) or refuse("not_found")
        flow = message.flow and self._flow(message.flow)
        inputs = flow.inputs(member := flow.find(id)) if flow else []
        if flow and member.after == "flow" and member.least_work is not None:
            seen = len(reply["messages"]) if reply and reply["cursor"] is None else None
            most = len(inputs) if member.most_work is None else member.most_work
            inputs = inputs[: Bounds(member.least_work, most).adopt(seen)]
        return page("messages", [it.shown() for it in inputs], max, reply) if self.lag is None else {}

    def op_stats(self, reply, queue=None):
        stats, statuses = super().op_stats(reply, queue), [flow.status() for flow in self.flows.values()]
        if queue is None and self.lag is None:
            stats |= {f"flows_{status}": statuses.count(status) for status in ("running", "failed")}
        return stats | ({"flows": len(statuses)} if queue is None else {})


def _go_together(earlier, later):
    """Whether what frees the later must have freed the earlier."""
    if "flow" in (earlier.after, later.after):
        return (earlier.after, earlier.needs) == (later.after, later.needs)
    return set(earlier.after) <= set(later.after)
