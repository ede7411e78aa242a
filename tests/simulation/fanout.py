"""The workload of the seeds that have schedules and topics: the usual requests, with those among them."""

from tests.model.cron import EXPRESSIONS, ZONES
from tests.simulation import audit
from tests.simulation.workload import Workload

_WEIGHTS = {
    "schedule": 3,
    "repeated_schedule": 2,
    "audited_schedule": 0.5,
    "unschedule": 0.7,
    "trigger": 2,
    "pause_schedule": 2,
    "schedules": 0.7,
    "subscribe": 2,
    "unsubscribe": 0.7,
    "subscriptions": 0.3,
    "publish": 6,
    "publishing_atomic": 2,
    "audited": 5,
    "copied_put": 0.5,
    "tight_configure": 2,
    "waiting_take": 1,
    "pop": 3,
    "compact": 0.5,
}
_NAMES = "s", "s", "s2", "é"
_PATTERNS = "x", "x.#", "x.#", "x.*", "*.y", "#.y.#", "x*"
_TOPICS = "x", "x.y", "x.y", "x.y.z", "y", "x*"
_TERMS = {
    "missed": ("once", "skip", "skip"),
    "overlap": ("allow", "skip", "skip"),
    "headers": ({}, {"h": "1"}),
    "priority": (0, 1, 255),
    "group": ("g1", "g2"),
    "ttl_ms": (0, 100, 1000),
    "max_attempts": (0, 1, 2),
}


class Fanout(Workload):
    _left_alone = audit.QUEUES

    def __init__(self, rng, model, with_history=True):
        super().__init__(rng, model, with_history)
        self.audit = audit.Audit()

    def _kinds(self):
        rng = self._rng
        own = rng.choices(list(_WEIGHTS), list(_WEIGHTS.values()), k=rng.choice([0, 1, 2, 5]))
        kinds = super()._kinds() + own
        rng.shuffle(kinds)
        return kinds

    def _upkeep(self):
        yield from super()._upkeep()
        yield from self.audit.upkeep()

    def _requests(self, kind):
        if kind == "audited":
            return [self._audited_publish()] if self.audit.is_set_up else []
        if kind == "pause_schedule":
            return [self._perhaps_once(kind, self._trigger() | {"paused": self._pick(True, False, False)})]
        return super()._requests(kind)

    def _timing(self):
        if self._rng.random() < 0.6:
            timing = {"every_ms": self._pick(1000, 1000, 1500, 90_000)}
        else:
            timing = {"cron": self._pick(*EXPRESSIONS)} | self._some(0.5, tz=ZONES)
        starts = [self._model.wall + ms for ms in (-200_000, -2500, 0, 20, 60_000)]
        origins = [{"next_at_ms": self._pick(*starts), "paused": paused} for paused in (False, True)]
        return timing | self._some(0.4, start_at_ms=starts) | self._some(0.1, origin=origins)

    def _terms(self):
        return self._some(0.3, **_TERMS) | self._some_history(0.2, keep_ms=(0, 1000, 10**7))

    def _existing(self, what):
        queues = self._model.queues.items()
        return [
            (name, it) for name, queue in queues if name not in audit.QUEUES for it in getattr(queue, what)
        ]

    def _any_name(self):
        return self._pick(*self._queues, "jobs"), self._pick(*_NAMES)

    def _schedule(self):
        queue, name = self._any_name()
        return {"queue": queue, "name": name, "body": self._body()} | self._timing() | self._terms()

    def _repeated_schedule(self):
        """With the same timing, and perhaps the same in all else."""
        if not (existing := self._existing("schedules")):
            return self._schedule()
        queue, name = self._pick(*existing)
        terms = self._model.queues[queue].schedules[name].terms
        if "cron" not in terms:
            terms = {term: value for term, value in terms.items() if term != "tz"}
        return {"queue": queue, "name": name, **terms} | self._pick({}, self._terms(), {"body": self._body()})

    def _audited_schedule(self):
        return self.audit.schedule("steady", self._body())

    def _trigger(self):
        queue, name = self._pick(self._any_name(), *self._existing("schedules") * 2)
        return {"queue": queue, "name": name}

    _unschedule = _trigger

    def _subscriptions(self):
        return self._some(0.5, queue=self._queues, max=(1, 2, 3))

    def _schedules(self):
        return self._subscriptions() | self._some(0.3, prefix=_NAMES, bodies=[False])

    def _subscribe(self):
        args = {"queue": self._pick("a", "b", "jobs"), "topic": self._pick(*_PATTERNS)}
        return args | self._some(0.7, when_full=("refuse", "skip", "skip"))

    def _unsubscribe(self):
        queue, topic = self._pick(("a", "x"), *self._existing("subscriptions"))
        return {"queue": queue, "topic": topic}

    def _publish(self):
        shapes = [self._plain_put, self._put, self._put, self._job_put]
        args = self._pick(*shapes, *[self._debounce_put, self._list_put] * self._with_history)()
        del args["queue"]
        if self._rng.random() < 0.05:
            args = {self._pick("bodies", "messages"): []}
        return args | {"topic": self._pick(*_TOPICS)} | self._some(0.3, must=(True, False, False))

    def _publishing_atomic(self):
        ops = [["publish", self._publish()], *self._atomic()["ops"][: self._pick(0, 1, 2)]]
        self._rng.shuffle(ops)
        return {"ops": ops}

    def _audited_publish(self):
        bodies = self.audit.new_bodies(self._pick(1, 2, 3))
        each = [{"body": body} for body in bodies]
        op, args = self._pick(
            ("publish", {"topic": audit.TOPIC, "bodies": bodies}),
            ("publish", {"topic": audit.TOPIC, "messages": [it | {"key": it["body"]} for it in each]}),
            ("atomic", {"ops": [["publish", {"topic": audit.TOPIC, **it}] for it in each]}),
        )
        self.audit.expect(request := self._perhaps_once(op, args), bodies)
        return request

    def _copied_put(self):
        origin = self._pick({"topic": "x"}, {"schedule": "s", "due_at_ms": self._model.wall - 5000})
        return self._put() | {"origin": origin}

    def _tight_configure(self):
        limits = self._some(0.6, max_messages=(0, 2, 5), max_bytes=(0, 0, *self._budgets))
        return {"queue": self._pick("a", "b", "jobs"), "settings": limits}
