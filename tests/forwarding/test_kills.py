import random
import signal
import subprocess
import sys
import time
from collections import Counter

import pytest

from qd_client import forward
from tests.forwarding.helpers import drain, fill

MESSAGES, KILLS, BACKLOG, BATCH = 100_000, 100, 1200, 100


@pytest.mark.timeout(600)
def test_a_forwarder_killed_a_hundred_times_delivers_each_message_once_and_in_order(
    near, far, source, destination, queue
):
    """The source is topped up before each run, so that none can finish the work while this process lags."""
    rng, bodies, landed = random.Random(21), [], Counter()
    arguments = "forward", queue, "--url", near.url, "--to", far.url, "--batch", str(BATCH)
    command = [sys.executable, "-m", "tests.forwarding.nursery", *arguments]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as nursery:
        while len(bodies) < MESSAGES:
            arrived = destination.length(queue)
            bodies += fill(source, queue, min(arrived + BACKLOG, MESSAGES) - len(bodies), first=len(bodies))
            goal = min(arrived + rng.randint(1, 2 * BACKLOG // 3), MESSAGES)
            nursery.stdin.write(b"start\n")
            deadline = time.monotonic() + 30
            while destination.length(queue) < goal:
                assert time.monotonic() < deadline
                time.sleep(0.002)
            time.sleep(rng.uniform(0, 0.012))
            nursery.stdin.write(b"kill\n")
            assert int(nursery.stdout.readline()) == -signal.SIGKILL
            landed[_phase(source.stats(queue), destination.length(queue))] += 1
    assert forward(source, queue, destination, burst=True).left == {}

    assert drain(destination, queue) == [str(number) for number in range(MESSAGES)]
    assert landed.total() - landed["idle"] >= KILLS, landed
    assert landed["taken"] and landed["stored"], landed


def _phase(at_source, arrived):
    if at_source["leased"]:
        return "stored" if arrived > at_source["done_total"] else "taken"
    return "between batches" if at_source["ready"] else "idle"
