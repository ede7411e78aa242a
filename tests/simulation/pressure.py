"""A small disk that a backlog fills, while workers fail and the process crashes.

Sizes keep the proportions of the real ones, so a checkpoint can outgrow several segments.
"""

import dataclasses

from qd.settings.config import KIB
from tests.simulation.crashes import Crashes
from tests.simulation.faults import Fuse
from tests.simulation.process import Request
from tests.simulation.workload import Workload

_MOST_MESSAGES = 700
_ROUNDS = 14
_LONG_ERROR_BYTES = 900
_MANIFESTS_KIB = 128
# The largest bodies, and the shares of random keys, of wide batches and of failing jobs.
_SHAPES = (
    ((200,), 1, 0, 0),
    ((200,), 1, 0.03, 0.5),
    ((900,), 0, 0, 1),
    ((9, 900), 0.5, 0.03, 1),
    ((3000,), 0, 0.03, 0),
)


class Backlog(Workload):
    """Producers outrun the workers, of whom a share fails."""

    def __init__(self, rng, model, with_history):
        super().__init__(rng, model, with_history)
        self._crowd = _MOST_MESSAGES
        self._sizes, self._key_share, self._wide_share, self._failing_share = rng.choice(_SHAPES)
        self._error_bytes = rng.choice([60, _LONG_ERROR_BYTES, _LONG_ERROR_BYTES])
        self._kept_share = rng.choice([0.3, 1, 1]) if with_history else 0

    @property
    def is_full_of_errors(self):
        return self._failing_share == 1 and self._error_bytes == _LONG_ERROR_BYTES

    def flood(self):
        return [self._perhaps_once("put", self._backlog_put() | self._keep()) for _ in range(12)]

    def _backlog_put(self):
        if self._rng.random() < self._wide_share and self._has_room_for_wide_batch():
            return self._wide_put()
        args = self._plain_put()
        return args | {"key": self._random_key()} if self._rng.random() < self._key_share else args

    def _keep(self):
        return self._some_history(self._kept_share, keep_ms=(10**7, 10**9))

    def takes(self):
        return [
            Request("take", self._queue() | {"max": self._pick(1, 1, 3, 150 if self._wide_share else 1)})
            for _ in range(self._pick(8, 8, 16))
        ]

    def settlements(self):
        def settle(lease):
            if len(ids := self._model.leases[lease].ids) > 3:
                return self._perhaps_once("ack", {"lease": lease, "ids": ids[::2]})
            if self._rng.random() >= self._failing_share:
                result = self._some_history(0.3, result=[self._error()])
                return self._perhaps_once("ack", {"lease": lease, "all": True} | result)
            how = self._pick({"dead": True}, {"delay_ms": 0}, {"delay_ms": 10**9})
            return self._perhaps_once("nack", {"lease": lease, "all": True, "error": self._error()} | how)

        self._leases = list(self._model.leases)[:12]
        reports = [Request("progress", self._progress())] if self._with_history else []
        return reports + [settle(lease) for lease in self._leases]


class Pressure(Crashes):
    crashes_per_seed = 12
    client_name = "c" * 250  # Each take stores it, so records can outgrow what is left of a segment.

    def __init__(self, seed):
        super().__init__(seed)
        self.tuning = dataclasses.replace(
            self.tuning, extent_bytes=64 * KIB, parcel_bytes=4 * KIB, page_rows=8, batch_weight=8 * KIB
        )
        self._begin_small(seed)
        self.workload = self._workload(Backlog)
        self._fills_disk = False
        self._roomy = self.medium.capacity = (
            _MANIFESTS_KIB + self.rng.randint(3, 9) * 64 + self.rng.choice([0, 32])
        ) * KIB

    def _serve(self, process):
        fuse, workload = process.fuse, self.workload
        self._reconnect(process)
        # The backlog needs time to grow, so the fuse is lit part of the way through.
        lit_in, chosen = self.rng.randrange(_ROUNDS), self._choose_fuse()
        for number in range(_ROUNDS):
            if number == lit_in:
                fuse.become(chosen)
            if self.with_schedules and number % 5 == 0:
                # The first come while the disk has room for them.
                self._burst(process)
                self._pass_time(process, 1000)
            if not process.writer.space.full or self.rng.random() < 0.1:
                self._burst(process, workload.flood())
            if process.writer.space.full or self.rng.random() < 0.2:
                self._burst(process, workload.takes())
                self._burst(process, workload.settlements())
            if self.rng.random() < 0.1:
                self._move_clocks(process)
            if self.rng.random() < 0.3:
                self._burst(process)
        self._end_badly(process)

    def _first_fuse(self):
        return self._choose_fuse() if self.rng.random() < 0.25 else Fuse()
