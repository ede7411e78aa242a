"""The workload of the seeds that forward: the usual requests, with forwarders that dawdle and repeat."""

from tests.model.forwarding import options_of_copy
from tests.simulation.process import Request
from tests.simulation.workload import Workload

_WEIGHTS = {
    "outgoing_take": 8,
    "awaited_take": 1,
    "part_put": 8,
    "stray_put": 3,
    "outgoing_ack": 3,
    "outgoing_release": 3,
    "outgoing_cancel": 1.5,
    "outgoing_replace": 0.7,
    "grouped_put": 4,
    "compact": 1,
}
_HOLDERS = "one", "é", "h" * 255
_DESTINATIONS = "b", "far", "far"


class Relay(Workload):
    def _kinds(self):
        rng = self._rng
        own = rng.choices(list(_WEIGHTS), list(_WEIGHTS.values()), k=rng.choice([0, 1, 2, 5]))
        kinds = super()._kinds() + own
        rng.shuffle(kinds)
        return kinds

    def _requests(self, kind):
        if kind in ("part_put", "stray_put"):
            # Past the other layers, which would change the copies. A forwarder needs no `once`.
            return [Request("put", getattr(self, f"_{kind}")())]
        if kind == "outgoing_replace":
            return [self._perhaps_once("put", self._outgoing_replace())]
        return super()._requests(kind)

    def _batch(self):
        """The lease of an outgoing batch, or None."""
        return self._pick(*[it for it in map(self._model.outgoing, self._model.queues) if it] or [None])

    def _outgoing_take(self):
        terms = {"forward": self._pick(*_HOLDERS), "max": self._pick(1, 2, 4, 9, 100)}
        return {"queue": self._pick(*self._queues, "jobs")} | terms

    def _awaited_take(self):
        return self._outgoing_take() | {"queue": "jobs", "wait_ms": 10**9}

    def _grouped_put(self):
        messages = [
            {"body": self._body()} | self._some(0.7, group=("g1", "g2")) | self._some(0.2, priority=(1, 255))
            for _ in range(self._pick(2, 3, 5))
        ]
        return self._queue() | {"messages": messages} | self._some(0.2, delay_ms=(20, 1000), ttl_ms=(100,))

    def _part_put(self):
        """Some of a batch, which may have been sent before."""
        model, lease = self._model, self._batch()
        held = [it for it in model.held_in(lease) if it.number] if lease else []
        if not held:
            return self._stray_put()
        part = held[self._rng.randrange(len(held)) :][: self._pick(1, 2, 9)]
        copies = [(it, options_of_copy(it, model.wall)) for it in part]
        receipt = {"source": model.leases[lease].queue, "forwarder": len(held[0].holder), "batch": lease}
        return {
            "queue": self._pick(*_DESTINATIONS),
            "messages": [
                it.given("body", "headers") | options for it, options in copies if options is not None
            ],
            "receipt": receipt | {"first": part[0].number, "last": part[-1].number},
        }

    def _stray_put(self):
        """From another log, just before, at or after the receipt that stands."""
        name, source = self._pick(*_DESTINATIONS), self._pick("elsewhere", "s" * 255)
        kept = name in self._model.queues and self._model.queues[name].receipts.get(source)
        kept = kept or {"forwarder": 2**53 - 1, "batch": 1, "last": 1}
        first = kept["last"] + self._pick(0, 1, 1)
        receipt = {"source": source, "first": first, "last": first + self._pick(0, 3)}
        receipt["batch"] = max(1, kept["batch"] + self._pick(-1, 0, 0, 0, 1))
        receipt["forwarder"] = self._pick(kept["forwarder"], kept["forwarder"], 7)
        messages = [self._one_message() for _ in range(self._pick(0, 1, 2, 3))]
        return {"queue": name, "messages": messages, "receipt": receipt}

    def _outgoing_ack(self):
        lease = self._batch() or self._lease()
        return {"lease": lease} | self._which(self._held(lease))

    _outgoing_release = _outgoing_ack

    def _outgoing_cancel(self):
        if not (lease := self._batch()):
            return self._cancel()
        return {"queue": self._model.leases[lease].queue, "id": self._pick(*self._held(lease)), "force": True}

    def _outgoing_replace(self):
        lease = self._batch()
        queue = {"queue": self._model.leases[lease].queue} if lease else self._queue()
        return queue | self._replacement(**queue)


def traits_of_forwarding(model, name):
    """What is worth finding in a queue after a crash."""
    queue = model.queues[name]
    yield from ("receipts" for _ in queue.receipts)
    if lease := model.outgoing(name):
        yield "outgoing batches"
        for message in model.held_in(lease):
            traits = {
                "blocked members": queue.is_blocked(message),
                "messages that are not due": (message.due or 0) > model.wall,
                "expired messages": options_of_copy(message, model.wall) is None,
                "messages of tenants": message.tenant,
                "keys": message.key,
                "debounced messages": message.series_began,
                "messages with follow-ups": queue.follow_up(message),
            }
            yield from (f"outgoing {trait}" for trait, has_it in traits.items() if has_it)


def events_of_forwarding(model, op, args, is_disk_full):
    """What a request that the model is about to follow amounts to."""
    where = " on a full disk" * is_disk_full
    if "receipt" in args:
        receipt = args["receipt"]
        standing = model.standing_receipt(args["queue"], **receipt)
        if standing:
            is_own = all(standing[name] == receipt[name] for name in ("batch", "forwarder"))
            yield f"parts kept out as {'resent' if is_own else 'stale'}{where}"
        elif model.standing_receipt(args["queue"], **receipt | {"first": 0}):
            yield "later parts of batches"
    elif "forward" in args:
        name = args["queue"] if isinstance(args["queue"], str) else args["queue"][0]
        if model.outgoing(name):
            yield f"outgoing batches resumed{where}"
    elif op == "cancel" and args.get("force") and (lease := model.outgoing(args["queue"])):
        yield from ("outgoing messages cancelled" for it in model.leases[lease].ids if it == args.get("id"))
    elif (lease := model.leases.get(args.get("lease"))) and model.outgoing(lease.queue) == args["lease"]:
        yield f"outgoing batches met by: {op}"
