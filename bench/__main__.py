import signal
import sys

signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that servers are stopped
try:
    from bench.commands import main

    main(prog_name="python -m bench")  # It imports the slowest packages only when it needs them.
except ModuleNotFoundError as error:
    sys.exit(f"The benchmarks need {error.name}: pip install '.[bench,http]', or run `make bench`.")
