"""The workload of the seeds that have tenants: the same requests with owners, under limits that change."""

from tests.simulation.process import Request
from tests.simulation.workload import Workload

_WEIGHTS = {
    "flood_put": 6,
    "batch_take": 10,
    "pop": 2,
    "ack": 8,
    "holding_release": 3,
    "tenant_configure": 2,
    "limits_configure": 0.7,
    "tenants": 1,
}
_RATES = 0, 0, 0.25, 0.7, 2.5, 30, 100
_OF_A_TENANT = {
    "weight": (1, 2, 3, 5),
    "concurrency": (0, 1, 3),
    "rate_per_s": _RATES,
    "paused": (False, False, True),
}
_OF_A_QUEUE = {
    "concurrency": (0, 0, 3, 8),
    "rate_per_s": (0, *_RATES),
    "tenant_concurrency": (0, 1, 2, 4),
    "tenant_rate_per_s": _RATES,
    "rate_burst": (0, 1, 3, 8),
}


class Tenancy(Workload):
    def __init__(self, rng, model, with_history=True):
        super().__init__(rng, model, with_history)
        self._weights |= {kind: self._weights.get(kind, 0) + it for kind, it in _WEIGHTS.items()}
        self._names = rng.choice([["t", "u"], ["t", "t", "u", "é"], ["t", "u", "v", "w", "x" * 255]])
        self._owners = self._names + [None] * rng.choice([0, 1, 3])
        self._limited_share = rng.choice([0.1, 0.4, 0.7])
        self._crowd = max(self._crowd, 20)

    def _kinds(self):
        if self._rng.random() < 0.4:
            return self._rng.choices(list(_WEIGHTS), list(_WEIGHTS.values()), k=self._rng.randint(3, 9))
        return super()._kinds()

    def _upkeep(self):
        yield from super()._upkeep()
        if "a" not in self._model.queues:
            yield Request("configure", self._limits_configure() | {"queue": "a"})
            yield Request("configure", {"queue": "a", "tenant": "t", "settings": {"weight": 3}})

    def _perhaps_once(self, op, args):
        for inner, its_args in args.get("ops", [(op, args)]):
            if inner in ("put", "publish", "schedule"):
                for options in its_args, *its_args.get("messages", ()):
                    if owner := self._pick(*self._owners):
                        options["tenant"] = owner
            elif inner == "release" and "delay_ms" in its_args and self._rng.random() < 0.3:
                its_args["hold_tenant"] = True
        return super()._perhaps_once(op, args)

    def _flood_put(self):
        args = self._queue() | self._some(0.1, priority=(1, 255), headers=[{"h": "1"}])
        return args | {"bodies": [self._rng.randbytes(2) for _ in range(self._pick(2, 4, 7))]}

    def _batch_take(self):
        return self._queue() | {"max": self._pick(1, 2, 4, 9)} | self._some(0.5, lease_ms=(20, 100, 1000))

    def _holding_release(self):
        """The rest of its lease stays for this burst, so that one hold meets another."""
        lease = self._leases[-1] if self._leases else self._lease()
        args = {"lease": lease, "ids": [self._pick(*self._held(lease))], "hold_tenant": True}
        return args | {"delay_ms": self._pick(10, 100, 1000, 5000)}

    def _tenant_configure(self):
        args = self._queue() | {
            "tenant": self._pick(*self._names),
            "settings": self._some(0.35, **_OF_A_TENANT),
        }
        return args | self._some(0.25, reset=[True], lift_hold=[True])

    def _limits_configure(self):
        return self._queue() | {"settings": self._some(self._limited_share, **_OF_A_QUEUE)}

    def _tenants(self):
        order = self._pick({}, {"order": "name", "after": self._pick(*self._names)}, {"order": "ready"})
        return self._queue() | order | self._some(0.5, max=(1, 2, 3))
