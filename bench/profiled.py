"""`python profiled.py FILE serve ...` is qd, profiled from SIGUSR1 until SIGUSR2, which writes FILE."""

import cProfile
import os
import signal
import sys

from qd.cli import main

if __name__ == "__main__":
    path, profiler = sys.argv.pop(1), cProfile.Profile()

    def finish(*_: object) -> None:
        profiler.dump_stats(f"{path}.part")
        os.replace(f"{path}.part", path)

    signal.signal(signal.SIGUSR1, lambda *_: profiler.enable())
    signal.signal(signal.SIGUSR2, finish)
    main()
