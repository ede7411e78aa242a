"""Run consecutive seeds until a time or a number of crashes is reached, one fails, or a signal comes."""

import argparse
import itertools
import math
import multiprocessing
import os
import secrets
import signal
import sys
import time
import traceback
from collections import Counter
from contextlib import ExitStack, contextmanager

from tests.simulation.seeds import Failure, summarise

_PROGRESS_S = 30


def _options():
    parser = argparse.ArgumentParser(prog="python -m tests.simulation", description=__doc__)
    parser.add_argument("--seconds", type=float, default=math.inf, help="stop after this long")
    parser.add_argument("--crashes", type=int, default=math.inf, help="stop after this many crashes")
    parser.add_argument("--jobs", type=int, default=1, help="processes to use, which changes no result")
    parser.add_argument(
        "--seed",
        type=int,
        default=secrets.randbelow(10**9),
        help="the first seed, or with no limit the only one; default: random",
    )
    options = parser.parse_args()
    if options.jobs < 1:
        parser.error("--jobs must be at least 1")
    return options


@contextmanager
def _noting_signals():
    """An exception from a handler could pass for a failure of the daemon, so the seed is finished first."""
    received, numbers = [], (signal.SIGINT, signal.SIGTERM)
    before = [signal.signal(it, lambda number, _: received.append(number)) for it in numbers]
    try:
        yield received
    finally:
        for number, handler in zip(numbers, before, strict=True):
            signal.signal(number, handler)


def _soak(options, summaries, signals):
    """Return the exit status."""
    only_one = options.seconds == options.crashes == math.inf
    began, reported_at, counts, digest = time.monotonic(), 0, Counter(), 0
    for seed, its_counts, its_digest in summaries:
        counts, digest, elapsed = counts + its_counts, digest ^ its_digest, time.monotonic() - began
        is_done = only_one or elapsed >= options.seconds or counts["crashes"] >= options.crashes
        if is_done or signals:
            break
        if elapsed >= reported_at + _PROGRESS_S:
            reported_at = elapsed
            print(f"{counts['crashes']:,} crashes passed, up to seed {seed}", file=sys.stderr)
    for name, count in sorted(counts.items()):
        print(f"{count:>12,}  {name}")
    print(f"seeds {options.seed} to {seed} passed, with digest {digest:08x}", flush=True)
    # Apart from the rest, which is the same in every run of these seeds.
    print(f"{elapsed:.1f} s, {counts['crashes'] / elapsed:.0f} crashes a second", file=sys.stderr)
    if is_done:
        return 0
    left = f" --crashes {options.crashes - counts['crashes']}" if options.crashes < math.inf else ""
    left += f" --seconds {math.ceil(options.seconds - elapsed)}" if options.seconds < math.inf else ""
    print(f"continue with: python -m tests.simulation --seed {seed + 1}{left} --jobs {options.jobs}")
    return 128 + signals[0]


def main():
    options = _options()
    with ExitStack() as stack:
        spread = map
        if options.jobs > 1:
            # In groups of their own, out of the reach of Ctrl-C.
            spread = stack.enter_context(multiprocessing.Pool(options.jobs, os.setpgrp)).imap
        signals = stack.enter_context(_noting_signals())
        print(f"starting at seed {options.seed}", flush=True)
        try:
            return _soak(options, spread(summarise, itertools.count(options.seed)), signals)
        except Failure:
            traceback.print_exc()
            return 1


if __name__ == "__main__":
    sys.exit(main())
