"""Several daemons on the real PostgreSQL store, over a stand-in for the server.

Statements are lost, unanswered, unreplicated or delayed, and the server fails over. The leader is killed,
frozen, cut off or stopped. One that was deposed lives on, and its clients keep asking.
"""

import copy

from qd.errors import Fatal
from qd.store.postgres.database import StartOver
from qd.store.postgres.store import PostgresStore
from tests.model.agreement import same
from tests.simulation.faults import Crash, Fuse
from tests.simulation.firings import FIRE
from tests.simulation.loop import Loop, Time
from tests.simulation.process import Connection, Process, Request
from tests.simulation.simulator import Simulation
from tests.support.memory_database import Fate, Link, MemoryServer

TAKEOVERS_PER_SEED = 12
_DOUBTS = [fate for fate in Fate if fate is not Fate.CLEAN]
_MOST_TURNS = 200_000
_IDLE_STEP_MS = 5


class Daemon(Process):
    def __init__(self, world, witness=None):
        super().__init__(Loop(world.network_time), world.time, Fuse())
        self._world, rng = world, world.rng
        self.frozen = self.cut_off = False
        self.epoch = 0
        self.lost, self.oracle_then = [], None
        """Once deposed: its requests that the next leader did not find, and the state without them."""
        link = Link(world.server, self._fate, latency=lambda: rng.choice(world.latencies))
        self.store = PostgresStore(link, world.tuning, witness=witness, random_bytes=rng.randbytes)
        self._acquire, self.store.acquire = self.store.acquire, self._acquire_and_tell
        self.life = self.loop.create_task(self._lead())

    def _fate(self, statement):
        world = self._world
        if self.cut_off:
            return Fate.LOST
        # A standby that fails to see the head begins its wait anew, so it needs a good many in a row.
        if world.rng.random() >= world.doubt_share / (10 if statement == "head" else 1):
            return Fate.CLEAN
        fate = world.rng.choice(_DOUBTS)
        world.counts[f"statements in doubt: {fate.name.lower()}"] += 1
        return fate

    async def _acquire_and_tell(self, end):
        self.epoch = await self._acquire(end)
        self._world.took_over(self, end)
        return self.epoch

    async def _lead(self):
        await self.starting(self.store, self._world.tuning, self._world.oracle.model.patterns)
        self.store.on_failure = self.writer.fail
        raise await self.writer.failed

    def _turn(self):
        self._world.turn()
        if self is not self._world.leader or self.fuse.blown_in:
            raise Crash
        return True

    def kill(self):
        self.cut_off, self.fuse.blown_in = True, "exit"
        self.loop.close()


class Takeovers(Simulation):
    def run(self):
        rng = self.rng
        # Heartbeats need time to pass by itself. Leases and delays keep to the clocks that the model follows.
        self.server, self.network_time = MemoryServer(), Time()
        self.doubt_share = rng.choice([0.02, 0.1, 0.25])
        self.latencies = rng.choice([(0,), (0, 0, 0.002), (0, 0.002, 0.01)])
        self.leader = self._mishap = None
        self._daemons = [Daemon(self) for _ in range(rng.randint(2, 3))]
        try:
            while not self._reign(last=self.counts["takeovers"] >= TAKEOVERS_PER_SEED):
                pass
            for daemon in self._daemons:
                self._check_last_words(daemon)
        finally:
            for daemon in self._daemons:
                daemon.kill()

    def _reign(self, last):
        """Serve until another daemon takes over. Return whether this was the last comparison."""
        self._run_until(lambda: self.leader and self.leader.writer and not self.leader.fuse.blown_in)
        leader, rng = self.leader, self.rng
        try:
            self._compare(leader)
            if last:
                return True
            self._reconnect(leader)
            for _ in range(rng.randint(1, 10)):
                if rng.random() < 0.25:
                    self._move_clocks(leader)
                self._burst(leader)
            mishap = rng.choice([self._kill, self._freeze, self._freeze, self._cut_off, self._stop])
            turns = rng.randint(1, 25)
            if self.with_schedules and rng.random() < 0.7:
                # So that it meets the leader between reading what is due and firing it.
                self._hold_firing(leader)
                self._step(leader, 0, 1000)
                leader.release()
                turns = rng.randint(0, 3)
            self._mishap = turns, mishap, leader
            while True:
                self._burst(leader)
        except Crash:
            self._mishap = None
            self._run_until(lambda: self.leader is not leader)
        return False

    def _kill(self, daemon):
        self._replace(daemon, witness=None)

    def _freeze(self, daemon):
        daemon.frozen = True

    def _cut_off(self, daemon):
        daemon.cut_off = True

    def _stop(self, daemon):
        daemon.fuse.blown_in = "stop"
        daemon.life.cancel()
        daemon.life = daemon.loop.create_task(daemon.writer.close())

    def took_over(self, daemon, end):
        old = self.leader
        if old and daemon.epoch < old.epoch:
            return  # It was overtaken between winning the log and saying so.
        self.counts["takeovers"] += 1
        self.leader = daemon
        if old:
            old.lost, old.accepted = self._settle_doubts(old.accepted, end), []
            old.oracle_then = copy.deepcopy(self.oracle) if old.lost else None
            old.frozen = old.cut_off = False
            if self.with_schedules:
                self._tempt_to_fire(old)
            stale = Connection(old, "stale")
            for request in self.rng.sample([Request("stats", {}), Request("pop", {"queue": "a"})], 2):
                old.loop.after(self.rng.randint(1, 3), stale.request, request)

    def _tempt_to_fire(self, deposed):
        """Times fall due that both the old leader and the new one take to be theirs."""
        self.time.wall_ms += self.rng.choice([0, 1000, 2500, 70_000])
        self._upsets.add("a takeover")
        if deposed.writer:
            deposed.writer.scheduler.release()

    def _run_until(self, condition):
        for _ in range(_MOST_TURNS):
            if condition():
                return
            self.turn()
        raise AssertionError("no daemon takes over")

    def turn(self):
        if self._mishap:
            turns, mishap, daemon = self._mishap
            self._mishap = (turns - 1, mishap, daemon) if turns else None
            if not turns and daemon in self._daemons:
                self.counts[f"leaders met with: {mishap.__name__.strip('_').replace('_', ' ')}"] += 1
                mishap(daemon)
        if not sum([daemon.loop.turn() for daemon in self._daemons if not daemon.frozen]):
            self.network_time.monotonic_ms += _IDLE_STEP_MS
        chance = self.rng.random()
        if chance < 0.02:
            self.server.deliver_delayed()
        elif chance < 0.025:
            self.counts["database failovers"] += 1
            self.server.fail_over()
        for daemon in self._daemons:
            if daemon.life.done():
                self._start_over(daemon)

    def _start_over(self, daemon):
        try:
            daemon.life.result()
        except StartOver:
            self.counts["daemons fenced or left behind"] += 1
        except Fatal as error:
            if "cannot open" not in str(error):  # The first contact is not tried for ever.
                raise
        self._replace(daemon, daemon.store.witness)

    def _replace(self, daemon, witness):
        self._check_last_words(daemon)
        daemon.kill()
        self._daemons[self._daemons.index(daemon)] = Daemon(self, witness)

    def _check_last_words(self, daemon):
        """A deposed leader may still answer what it had settled before: what was kept, and mere reads."""
        if daemon is self.leader:
            return
        self.counts["firings by deposed leaders"] += sum(it.op == FIRE for it in daemon.accepted)
        answered = [request.op for request in daemon.accepted if request.reply]
        assert not answered, f"a deposed leader answered {answered}"
        if any(request.reply for request in daemon.lost):
            before = _summary(daemon.oracle_then.model)
            daemon.oracle_then.follow_survivors(daemon.lost, end=0)
            same(before, _summary(daemon.oracle_then.model), "a deposed leader confirmed what is lost")


def _summary(model):
    messages = [(m.shown(), m.state) for queue in model.queues.values() for m in queue.everything()]
    return model.last_id, messages, repr(model.leases)
