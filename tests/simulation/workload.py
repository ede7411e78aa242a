"""Random requests, aimed at the messages and leases that exist."""

from tests.model.operations import UNSEEN
from tests.model.queue import STATES
from tests.simulation.process import Request

_WEIGHTS = {
    "plain_put": 14,
    "plain_take": 10,
    "plain_ack": 10,
    "job_put": 6,
    "waiting_take": 3,
    "put": 12,
    "wide_put": 0.1,
    "take": 6,
    "pop": 3,
    "ack": 3,
    "nack": 5,
    "release": 2,
    "extend": 1,
    "atomic": 5,
    "cancel": 1,
    "reschedule": 1,
    "insert": 1,
    "remove": 1,
    "purge": 0.5,
    "redrive": 1.5,
    "configure": 1,
    "delete": 0.2,
    "peek": 1,
    "get": 1,
    "stats": 0.5,
    "compact": 1,
    "resend": 1,
}
_HISTORY_WEIGHTS = {
    "debounce_put": 8,
    "list_put": 3,
    "result_ack": 6,
    "results_atomic": 2,
    "progress": 4,
    "snooze_release": 2,
    "waiting_get": 3,
}
# For bursts in which a few messages go through much.
_STORY_WEIGHTS = _HISTORY_WEIGHTS | {"plain_take": 14, "failing_nack": 8, "keyed_reschedule": 3}
_STORY_WEIGHTS |= dict.fromkeys(("cancel", "redrive", "reschedule"), 1)
_TAKE_ONCE = {"put", "ack", "nack", "release", "extend", "atomic", "cancel", "reschedule", "insert"}
_TAKE_ONCE |= {"purge", "redrive", "configure", "delete", "progress", "cancel_flow"}
_TAKE_ONCE |= {"schedule", "unschedule", "trigger", "pause_schedule", "subscribe", "unsubscribe", "publish"}
_TIMES = (10, 20, 100, 1000)
_LEASE_TIMES = (10, 20, 100, 5000)
_KEEP_TIMES = (0, 20, 1000, 60_000, 10**7, 10**9)
_OVERRIDES = {"max_attempts": (0, 1, 2), "backoff_ms": (0, 32), "backoff_max_ms": (0, 48)}
_SETTINGS = {
    "lease_ms": _LEASE_TIMES,
    "max_attempts": (0, 1, 2, 3),
    "dedup_ms": (0, 100, 60_000),
    "ttl_ms": (0, 0, 0, 1000),
    "max_messages": (0, 0, 0, 12),
    "paused": (False, False, False, False, True),
}


class Workload:
    _left_alone = ()
    """Queues that are never thinned out."""

    def __init__(self, rng, model, with_history=True):
        """Without history, and the other options that came with it, most jobs go the express way."""
        self._rng, self._model, self._with_history = rng, model, with_history
        weights = _WEIGHTS | (_HISTORY_WEIGHTS if with_history else {})
        # Each seed has a mix of its own, since a rare kind of request hides behind the common ones.
        self._weights = {kind: it * rng.choice([0, 1, 1, 1, 3]) + 0.01 for kind, it in weights.items()}
        if model.patterns:
            self._weights["chosen_purge"] = 3
        self._queues = rng.choice(["a", "aab", "aaab"])
        self._sizes = rng.choice([(0, 9, 60), (9, 60, 300, 900), (9, 9, 300, 700, 1500, 1500, 6000)])
        self._budgets = max(self._sizes), 3 * max(self._sizes)
        self._crowd = rng.choice([6, 12, 12, 30])
        self._once_share = rng.choice([0, 0.2, 0.7])
        self._error_bytes = rng.choice([4, 60, 600])
        self._keeping = rng.choice([(), ("a",), ("a", "jobs"), ("a", "b")]) if with_history else ()
        self._story_share = rng.choice([0.1, 0.4, 0.8]) if with_history else 0
        self._sent_once = []
        self._seq = 0

    def _kinds(self):
        rng = self._rng
        if rng.random() < self._story_share:
            return rng.choices(list(_STORY_WEIGHTS), list(_STORY_WEIGHTS.values()), k=rng.randint(3, 9))
        if rng.random() < 0.3:
            return rng.choices(["plain_put", "plain_take", "plain_ack"], k=rng.randint(2, 9))
        if rng.random() < 0.2:
            return rng.choices(["job_put", "waiting_take", "plain_ack"], [2, 3, 2], k=rng.randint(2, 9))
        return rng.choices(list(self._weights), list(self._weights.values()), k=rng.randint(1, 7))

    def burst(self):
        rng = self._rng
        self._leases = list(self._model.leases)
        rng.shuffle(self._leases)
        kinds = self._kinds()
        yield from self._upkeep()
        for kind in kinds:
            yield from self._requests(kind)

    def _requests(self, kind):
        if kind != "resend":
            yield self._perhaps_once(kind.rpartition("_")[2], getattr(self, f"_{kind}")())
        elif self._sent_once:
            again = self._rng.choice(self._sent_once)
            yield Request(again.op, again.args)

    def _upkeep(self):
        for name in self._keeping:
            if name not in self._model.queues or not self._model.queues[name].configured:
                settings = {"keep_ms": self._pick(*_KEEP_TIMES[1:])} | self._some(
                    0.5, max_bytes=self._budgets
                )
                yield Request("configure", {"queue": name, "settings": settings})
        for name, queue in self._model.queues.items():
            if len(queue.messages) > self._crowd and name not in self._left_alone:
                yield self._thin_out(name, queue)
            if len(queue.history.messages) > self._crowd:
                yield Request("purge", {"queue": name, "state": "done"})

    def resends(self):
        """What clients send again after losing their connections."""
        lost = [request for request in self._sent_once if request.reply is None]
        again = [Request(request.op, request.args) for request in lost]
        self._sent_once = [request for request in self._sent_once if request.reply] + again
        return again

    def _perhaps_once(self, op, args):
        request = Request(op, args)
        if op in _TAKE_ONCE and self._rng.random() < self._once_share:
            self._seq += 1
            awaited = [sent for sent in self._sent_once if sent.reply is None]
            floor = min([sent.args["once"][1] for sent in awaited], default=self._seq)
            args["once"] = [self._pick("one", b"two"), self._seq, max(0, floor - self._pick(0, 0, 4))]
            self._sent_once = [*[sent for sent in self._sent_once if sent.reply][-4:], *awaited, request]
        return request

    def _thin_out(self, name, queue):
        state = self._rng.choice(queue.messages).state
        if state == "ready":
            return Request(
                "remove",
                {
                    "queue": name,
                    "offset": self._pick(0, 1, 2),
                    "max": max(self._crowd, len(queue.messages)) // 2,
                },
            )
        if state == "leased":
            return Request("ack", self._ack())
        return Request("purge", {"queue": name, "state": state})

    # Arguments.

    def _pick(self, *values):
        return values[int(self._rng.random() * len(values))]

    def _some(self, share, **options):
        return {name: self._pick(*values) for name, values in options.items() if self._rng.random() < share}

    def _some_history(self, share, **options):
        return self._some(share, **options) if self._with_history else {}

    def _queue(self):
        return {"queue": self._pick(*self._queues)}

    def _body(self):
        body = self._rng.randbytes(self._rng.randint(0, self._pick(*self._sizes)))
        return body if self._rng.random() < 0.8 else "é" + body[::2].hex()

    def _ids(self, queue, state=None):
        messages = self._model.queues[queue].everything() if queue in self._model.queues else []
        # Never one that is yet to be issued: the model cannot learn the ids in a refused `atomic`.
        absent = 1 if self._model.last_id >= 1 else UNSEEN - 1
        return [message.id for message in messages if state in (None, message.state)] or [absent]

    def _target(self):
        args = self._queue()
        return args | self._pick({"key": self._pick("k1", "k2")}, {"id": self._pick(*self._ids(**args))})

    def _lease(self):
        return self._leases.pop() if self._leases else max(self._model.past_leases, default=1)

    def _held(self, lease):
        return self._model.leases[lease].ids if lease in self._model.leases else [1]

    def _keys_in(self, queue):
        """Those of running messages come up most."""
        messages = self._model.queues[queue].messages if queue in self._model.queues else []
        return ["k1", "k2", *[it.key for it in messages if it.key and it.state == "leased"] * 3]

    def _options(self):
        options = self._some(
            0.2, headers=[{"h": "1"}], priority=(1, 255), group=("g1", "g2"), delay_ms=_TIMES, ttl_ms=_TIMES
        )
        return options | self._some_history(0.3, keep_ms=_KEEP_TIMES) | self._some_history(0.1, **_OVERRIDES)

    def _one_message(self):
        keys = "k1", "k2", self._random_key()
        return {"body": self._body()} | self._some(0.5, key=keys, dedup_ms=_TIMES)

    def _replacement(self, queue):
        args = {"body": self._body(), "key": self._pick(*self._keys_in(queue)), "replace": True}
        return args | self._some(0.3, delay_ms=_TIMES, max_delay_ms=(0, *_TIMES), dedup_ms=_TIMES)

    def _which(self, ids):
        return self._pick({"all": True}, {"ids": self._rng.sample(ids, self._rng.randint(1, len(ids)))})

    # Requests.

    def _plain_put(self):
        return self._queue() | {"body": self._body()}

    _plain_take = _stats = _delete = _queue

    def _plain_ack(self):
        lease = self._lease()
        return {"lease": lease} | self._which(self._held(lease))

    _ack = _release = _plain_ack

    def _result_ack(self):
        lease = self._lease()
        which = self._pick({"all": True}, *[{"ids": [self._pick(*self._held(lease))]}] * 2)
        return {"lease": lease, "result": self._pick("", b"", *[self._body()] * 6)} | which

    def _snooze_release(self):
        return self._release() | {"delay_ms": self._pick(*_TIMES)}

    def _progress(self):
        lease = self._leases[-1] if self._leases else self._lease()
        value = self._rng.randbytes(self._pick(0, 2, 2, 30, 512)).hex()
        return {"lease": lease, "id": self._pick(*self._held(lease)), "value": value}

    def _put(self):
        args = self._queue() | self._options()
        if self._rng.random() < 0.4:
            return args | {"bodies": [self._body() for _ in range(self._rng.randint(1, 6))]}
        return args | self._one_message()

    def _debounce_put(self):
        args = self._queue()
        return args | self._options() | self._replacement(**args)

    def _list_put(self):
        args = self._queue()
        messages = [
            self._pick({}, self._options()) | self._pick(self._one_message(), self._replacement(**args))
            for _ in range(self._rng.randint(1, 4))
        ]
        return args | self._options() | {"messages": messages}

    def _job_put(self):
        keys = "k1", "k2", self._rng.randbytes(4).hex()
        args = {"queue": self._job_queue(), "body": self._body()}
        args |= self._some(0.8, headers=[{"h": "1"}, {"h": "é", "i": ""}])
        return (
            args
            | self._some(0.3, key=keys, group=("g1", "g2"))
            | self._some_history(0.3, max_attempts=(0, 1))
        )

    def _waiting_take(self):
        return {"queue": self._pick(self._job_queue(), ["jobs", "a"], ["b", "jobs"]), "wait_ms": 10**9}

    def _job_queue(self):
        """One is their own, so that takes often find it empty."""
        return self._pick(*self._queues, *["jobs"] * 6)

    def _random_key(self):
        return self._rng.randbytes(100).hex()

    def _wide_put(self):
        width = self._pick(40, 150, 150) if self._has_room_for_wide_batch() else 2
        bodies = [self._rng.randbytes(self._pick(1, 1, 2)) for _ in range(width)]
        return self._queue() | {"bodies": bodies} | self._some(0.5, delay_ms=(1000, 10**9, 10**9))

    def _has_room_for_wide_batch(self):
        """The model is slow with many messages."""
        return sum(len(queue.messages) for queue in self._model.queues.values()) < self._crowd

    def _error(self):
        return self._rng.randbytes(self._error_bytes // 2).hex()

    def _pop(self):
        return {"queue": self._pick(*self._queues, ["b", "a"]), "max": self._pick(1, 2, 3, 7)}

    def _take(self):
        return self._pop() | self._some(0.7, lease_ms=_LEASE_TIMES)

    def _nack(self):
        # With a delay of its own: the model could not learn the jitter of one whose reply was lost.
        return (
            self._ack()
            | {"delay_ms": self._pick(0, *_TIMES)}
            | self._some(0.4, error=[self._error()], dead=[True])
        )

    def _failing_nack(self):
        """The message is soon back, and each attempt has an error of its own."""
        return self._ack() | {"delay_ms": 0, "error": self._rng.randbytes(self._pick(2, 30, 300)).hex()}

    def _extend(self):
        return {"lease": self._lease(), "lease_ms": self._pick(*_LEASE_TIMES)}

    def _atomic(self):
        weights = {"put": 6, "ack": 2, "nack": 1, "release": 1, "cancel": 1}
        if self._with_history:
            weights |= {"debounce_put": 3, "list_put": 1, "result_ack": 2, "snooze_release": 1}
        kinds = self._rng.choices(list(weights), list(weights.values()), k=self._pick(2, 3))
        return {"ops": [[kind.rpartition("_")[2], getattr(self, f"_{kind}")()] for kind in kinds]}

    def _results_atomic(self):
        """As a worker acks kept jobs, though now and then it names one twice."""
        lease = self._lease()
        ids = self._held(lease)
        ids = self._rng.sample(ids, min(len(ids), self._pick(1, 3, 8))) + self._pick([], [], [], ids[:1])
        return {"ops": [["ack", {"lease": lease, "ids": [id_], "result": self._body()}] for id_ in ids]}

    def _cancel(self):
        return self._target() | self._some(0.4, force=[True], must=[True])

    def _reschedule(self):
        priority = self._some_history(0.5, priority=(0, 1, 255))
        return self._target() | priority | self._some(0.5 if priority else 1, delay_ms=(0, *_TIMES))

    def _keyed_reschedule(self):
        args = self._queue()
        args |= {"key": self._pick(*self._keys_in(**args)), "priority": self._pick(0, 1, 255)}
        return args | self._some(0.5, delay_ms=(0, *_TIMES))

    def _insert(self):
        return self._plain_put() | {"offset": self._pick(0, 1, 2, 5)}

    def _remove(self):
        return self._queue() | {"offset": self._pick(0, 1, 2, 5), "max": self._pick(1, 3)}

    def _purge(self):
        return self._queue() | {"state": self._pick("ready", "delayed", "dead", "done", "all")}

    def _chosen_purge(self):
        args = self._queue()
        ids = self._ids(**args)
        ids = self._rng.sample(ids, self._rng.randint(1, len(ids)))
        return args | {"state": self._pick("ready", "dead", "all"), "ids": ids}

    def _redrive(self):
        args = self._queue()
        return args | self._which(self._ids(**args, state="dead"))

    def _configure(self):
        settings = self._some(0.4, **_SETTINGS) | self._some_history(
            0.3, keep_ms=_KEEP_TIMES, max_bytes=(0, *self._budgets)
        )
        return self._queue() | {"settings": settings or {"paused": False}}

    def _peek(self):
        return self._remove() | {"state": self._pick(*STATES)}

    _get = _target

    def _waiting_get(self):
        """Mostly for a message that this burst may settle."""
        target = self._target()
        if self._leases and self._rng.random() < 0.7:
            lease = self._model.leases[self._leases[-1]]
            target = {"queue": lease.queue, "id": self._pick(*lease.ids)}
        return target | {"wait_ms": 10**9}

    def _compact(self):
        return {}
