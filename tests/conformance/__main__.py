"""Run the fault scenarios against a client, through its driver. See docs/other-languages.md."""

import argparse
import functools
import os
import sys
from contextlib import ExitStack, closing

from tests.conformance.driver import Failed
from tests.conformance.scenarios import SCENARIOS
from tests.conformance.stage import Rig
from tests.support.postgres import Cluster, find_programs


class Skipped(Exception):
    pass


def parse_arguments(words):
    parser = argparse.ArgumentParser(prog="python -m tests.conformance", description=__doc__)
    parser.add_argument(
        "--only", action="append", choices=SCENARIOS, metavar="SCENARIO", help="run this one; may be repeated"
    )
    parser.add_argument("driver", nargs="+", help="the driver's command, after --")
    return parser.parse_args(words)


def report(rig, names):
    """Print a line for each scenario, and return the exit status."""
    status, width = 0, max(map(len, names))
    for name in names:
        try:
            rig.run(SCENARIOS[name])
            print(f"ok    {name}", flush=True)
        except Skipped as reason:
            print(f"skip  {name:{width}}  {reason}", flush=True)
        except Failed as reason:
            print(f"FAIL  {name:{width}}  {reason}", flush=True)
            status = 1
            if not rig.has_seen_an_answer:
                print("Stopped, since the driver has answered no command. Does it flush its output?")
                break
    return status


def main(words):
    arguments = parse_arguments(words)
    with ExitStack() as cleanup:

        @functools.cache
        def find_cluster():
            if find_programs() is None:
                raise Skipped("a standby needs PostgreSQL, and its initdb is not installed")
            return cleanup.enter_context(closing(Cluster.primary()))

        with Rig(arguments.driver, find_cluster) as rig:
            return report(rig, arguments.only or list(SCENARIOS))


if __name__ == "__main__":
    for name in [name for name in os.environ if name.startswith("QD_")]:
        del os.environ[name]  # The user's own settings must not lead these daemons to a log that matters.
    sys.exit(main(sys.argv[1:]))
