"""The file store through kills, power cuts, failed syncs, a full disk and rot."""

import dataclasses
from contextlib import closing

from qd.errors import Fatal
from qd.settings.config import KIB
from qd.store.files import FileStore
from tests.simulation.disk import PLENTY, Medium, SimulatedDisk
from tests.simulation.faults import Crash, Fuse, Pace
from tests.simulation.loop import Loop
from tests.simulation.process import Process
from tests.simulation.rot import check_rot
from tests.simulation.simulator import Simulation
from tests.simulation.way_out import check_way_out

CRASHES_PER_SEED = 50
# The store looks for room again once a second.
_ROOM_NOTICED_MS = 1001
_MOST_BURSTS = 16
_FLIPS = 6  # Each in a copy of its own. Few lives last until it comes to that.
# What lights a fuse, and its greatest length. Rare calls need fuses of their own.
_FUSES = (
    (None, 30),
    (None, 30),
    (None, 100),
    ({"commit"}, 30),
    ({"background"}, 50),
    ({"rename", "unlink"}, 12),
    ({"allocate", "truncate"}, 12),
)


class Crashes(Simulation):
    crashes_per_seed = CRASHES_PER_SEED

    def __init__(self, seed):
        super().__init__(seed)
        self.medium, self._in_doubt = Medium(), []
        self._fills_disk = self.rng.random() < (0.6 if self.with_schedules else 0.3)
        self._roomy = PLENTY
        """The disk's capacity while nothing else fills it."""
        if self._fills_disk:
            # The room kept for draining counts on a segment being several times a page or a frame.
            # With the audit's there are six queues, which even empty take over half of the smaller one.
            sizes = [32] if self.with_schedules else [16, 32]
            self.tuning = dataclasses.replace(self.tuning, extent_bytes=self.rng.choice(sizes) * KIB)
        self._begin_small(seed)

    def _begin_small(self, seed):
        """For two seeds in three, the size that was chosen is that of a log which has yet to grow."""
        size = self.tuning.extent_bytes
        sizes = {"small_extent_bytes": size, "extent_bytes": size * (1, 2, 3)[seed // 3 % 3]}
        self.tuning = dataclasses.replace(self.tuning, **sizes)

    def run(self):
        while self.counts["crashes"] < self.crashes_per_seed:
            self._live(self._first_fuse(), self._serve)
        self.medium.capacity = PLENTY
        self._live(Fuse(), lambda process: None)

    def _choose_fuse(self):
        lit_by, steps = self.rng.choice(_FUSES)
        return Fuse(self.rng.randrange(steps), lit_by, spoils_sync=self.rng.random() < 0.15)

    def _first_fuse(self):
        """Schedules need some lives that last, for time to pass in them."""
        return Fuse() if self.with_schedules and self.rng.random() < 0.2 else self._choose_fuse()

    def _live(self, fuse, serve):
        with closing(Loop(self.time)) as loop:
            process = Process(loop, self.time, fuse)
            try:
                self._recover(process)
                serve(process)
                process.stop()
                ending = "clean stops"
            except Crash:
                ending = "crashes"
                self._upsets.add("a crash")
                self.counts.update([f"crashes at: {fuse.blown_in}", f"crashes in: {process.phase}"])
            except (Fatal, OSError):
                if not fuse.failed_syncs:
                    raise
                ending = "exits on a failed sync"
            finally:
                fuse.blown_in = fuse.blown_in or "exit"
        self.counts[ending] += 1
        self.counts["failed syncs"] += fuse.failed_syncs
        self._in_doubt += process.accepted
        if process.writer:
            self.counts["checkpoints"] += process.writer.totals.checkpoints
            self.counts["bytes compacted"] += process.writer.totals.moved_bytes
        self.counts.update(process.counts)
        self._stay_down(ending, process.saw_full_disk)

    def _stay_down(self, ending, was_full):
        rng = self.rng
        if rng.random() < 0.65:
            self.counts.update(self.medium.lose_power(rng))
            self.counts["crashes by: power cut"] += ending == "crashes"
        else:
            self.counts["crashes by: kill"] += ending == "crashes"
            if rng.random() < 0.3:
                for file in self.medium.files.values():
                    file.evict()
        self.time.wall_ms += rng.choice([0, 0, 0, 15, 2000])
        if was_full and self.medium.capacity < PLENTY:
            self._check_way_out()
        if rng.random() < 0.15:
            self.medium.capacity = self._roomy

    def _check_way_out(self):
        self.counts[
            f"full disks emptied by: {check_way_out(self.rng, self.medium, self.tuning, self.time)}"
        ] += 1

    def _recover(self, process):
        self.disk = SimulatedDisk(self.medium, process.loop, self.rng, process.fuse, Pace.chosen_by(self.rng))
        store = FileStore(self.disk, self.tuning, new_log_id=bytes(range(16)))
        acquire = store.acquire

        async def acquire_and_settle_doubts(end):
            epoch = await acquire(end)
            self._settle_doubts(self._in_doubt, end)
            self._in_doubt = []
            return epoch

        store.acquire = acquire_and_settle_doubts
        process.start(store, self.tuning, fires=False, patterns=self.oracle.model.patterns)
        self.oracle.disk_may_be_full = self.medium.capacity < PLENTY
        self._compare(process)

    def _serve(self, process):
        rng = self.rng
        self._reconnect(process)
        bursts = rng.randint(1, 6)
        for done in range(_MOST_BURSTS):
            # A fuse that waits for a rare call is given longer.
            if done >= bursts and process.fuse.is_lit:
                break
            if rng.random() < 0.25:
                self._move_clocks(process)
            if self._fills_disk and rng.random() < 0.15:
                self._fill_or_free_disk(process)
            self._burst(process)
        if rng.random() < 0.15:
            self._hold_firing(process)
            process.run_until_idle()
            for _ in range(_FLIPS):
                effect = check_rot(rng, self.disk, self.tuning, self.time, self.oracle.model)
                self.counts[f"flipped bits: {effect}"] += 1
            process.release()
        self._end_badly(process)

    def _end_badly(self, process):
        if self.rng.random() < 0.9:
            process.loop.after(self.rng.randint(1, 12), self._crash_now, process)
            self._burst(process)
            process.run_until_idle()

    def _crash_now(self, process):
        process.fuse.blown_in = process.fuse.blown_in or "no call"

    def _fill_or_free_disk(self, process):
        process.run_until_idle()
        if self.medium.capacity == PLENTY:
            self.medium.capacity = self.medium.used_bytes() + self.rng.choice([0, 3000, 20_000])
            self.oracle.disk_may_be_full = True
            return
        if process.saw_full_disk:
            self._check_way_out()
        self.medium.capacity = PLENTY
        self._pass_time(process, _ROOM_NOTICED_MS)
        process.run_until_idle()
        self.oracle.disk_may_be_full = False
