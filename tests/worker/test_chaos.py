"""Children, wardens, supervisors and the daemon are killed at random, while some jobs overrun."""

import contextlib
import os
import random

import psutil
import pytest

from qd_client.worker import enqueue
from tests.support.environment import eventually
from tests.worker.processes import counts

GROUPS, JOBS_IN_GROUP = 8, 25
KILLS = ["child", "child", "warden", "supervisor", "daemon"] * 3


@pytest.mark.parametrize("seed", range(int(os.environ.get("WORKER_CHAOS_SEEDS", 1))))
def test_random_kills_lose_no_job_and_never_run_two_of_a_group(qd_daemon, qd_client, processes, start, seed):
    chance = random.Random(seed)
    qd_client.configure("jobs", backoff=0, max_attempts=0, lease=3)
    for number in range(JOBS_IN_GROUP):
        for group in range(GROUPS):
            stalls = chance.random() < 0.03
            enqueue(qd_client, "jobs", "grouped", [f"g{group}", number, stalls], group=f"g{group}")

    def start_worker():
        return start("tests.worker.faults:worker", "--processes", 2, "-c", 2)

    def kill_below(worker, depth):
        with contextlib.suppress(psutil.NoSuchProcess, IndexError):
            process = psutil.Process(worker.pid)
            for _ in range(depth):
                process = chance.choice(process.children())
            process.kill()
            return True

    workers = [start_worker(), start_worker()]
    for victim in chance.sample(KILLS, len(KILLS)):
        progress = len(processes.marks("done")) + chance.randint(1, 8)
        eventually(lambda progress=progress: len(processes.marks("done")) >= progress, timeout=60)
        index = chance.randrange(len(workers))
        if victim == "daemon":
            qd_daemon.restart()
        elif victim == "supervisor":
            processes.kill(workers[index])
            workers[index] = start_worker()
        else:
            eventually(lambda index=index, depth=1 + (victim == "child"): kill_below(workers[index], depth))

    eventually(lambda: counts(qd_client, "jobs") == {}, timeout=120)
    assert processes.marks("overlap") == []
    for group in range(GROUPS):
        numbers = processes.numbers(f"done g{group} ")
        assert numbers == sorted(numbers)
        assert set(numbers) == set(range(JOBS_IN_GROUP))
    assert [worker.poll() for worker in workers] == [None, None]
    assert "Traceback" not in processes.log
