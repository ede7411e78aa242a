"""Every scenario against each of our clients, and against a naive one that it must catch."""

import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.conformance.driver import Failed
from tests.conformance.scenarios import SCENARIOS
from tests.conformance.stage import Rig
from tests.languages.node import ROOT, installed_package
from tests.php.php import require_php
from tests.support.environment import missing, require
from tests.support.postgres import find_programs

DRIVERS = ROOT / "client" / "conformance"
NAIVE = Path(__file__).with_name("naive.py")
CLIENTS = ["python", "python-async", "node", "php"]
# For each scenario, a naive driver that it catches, and the reason that it gives.
CATCHES = {
    "bodies": ("hasty", "the queue holds message .* and should hold message .* with 256 bytes"),
    "put-crash-before-commit": ("hasty", "the put gave the error outcome_unknown"),
    "put-crash-after-commit": ("stubborn", "the queue holds message .* and message .*, and should hold"),
    "ack-crash-before-commit": ("hasty", "the ack gave the error outcome_unknown"),
    "ack-crash-after-commit": ("stubborn", "the ack gave the error lease_lost"),
    "pop-reply-lost": ("stubborn", "the pop gave message .*second.*, and not the error outcome_unknown"),
    "reply-cut": ("stubborn", "the queue holds message .* and message .*, and should hold"),
    "reply-in-single-bytes": ("hasty", "the take gave the error short_read"),
    "down": ("hasty", "the put gave the error outcome_unknown, and not the error unreachable"),
    "down-after-commit": (
        "stubborn",
        "the put gave the error unreachable, and not the error outcome_unknown",
    ),
    "frozen-late-reply": ("hasty", "which is not its own"),
    "quiet-wait": ("hasty", "the take gave the error outcome_unknown"),
    "frozen-in-long-wait": ("stubborn", "no answer to the take in 16 s"),
    "frozen-first-address": ("hasty", "the put gave the error outcome_unknown"),
    "slow-upload": ("hasty", "the put gave the error outcome_unknown"),
    "slow-download": ("hasty", "the pop gave the error outcome_unknown"),
    "changed-log": ("stubborn", "the lease of one log was sent to another"),
    "standby-names-leader": ("stubborn", "the pop gave the error not_leader"),
    "takeover-after-commit": ("hasty", "the put gave the error outcome_unknown"),
    "takeover-in-long-wait": ("hasty", "the take gave the error outcome_unknown"),
}


def command_of(driver):
    match driver:
        case "python":
            return [sys.executable, DRIVERS / "driver.py"]
        case "python-async":
            return [*command_of("python"), "--async"]
        case "node":
            installed_package()
            return [require("node"), DRIVERS / "driver.mjs"]
        case "php":
            return [require_php(), DRIVERS / "driver.php"]
    return [sys.executable, NAIVE, driver]


class Lane(ExitStack):
    """A thread that runs one driver's scenarios in turn. They mostly wait, so all lanes run at once."""

    def __init__(self, driver, cluster):
        super().__init__()
        self._driver, self._cluster, self._rig = driver, cluster, None
        self._thread = ThreadPoolExecutor(1)

    def submit(self, name):
        return self._thread.submit(self._run, name)

    def _run(self, name):
        if self._rig is None:  # Made here, so that what is missing skips only the tests that need it.
            rig = Rig(command_of(self._driver), lambda: self._cluster or missing("PostgreSQL"))
            self._rig = self.enter_context(rig)
        self._rig.run(SCENARIOS[name])

    def __exit__(self, *failure):
        self._thread.shutdown(cancel_futures=True)
        return super().__exit__(*failure)


@pytest.fixture(scope="module")
def runs(request):
    """A future for each of the tests that were selected, by driver and scenario."""
    cluster = find_programs() and request.getfixturevalue("cluster")
    selected = [it.callspec.params for it in request.session.items if it.path == request.path]
    with ExitStack() as cleanup:
        drivers = {it["driver"] for it in selected}
        lanes = {driver: cleanup.enter_context(Lane(driver, cluster)) for driver in drivers}
        yield {(it["driver"], it["name"]): lanes[it["driver"]].submit(it["name"]) for it in selected}


@pytest.mark.parametrize("driver", CLIENTS)
@pytest.mark.parametrize("name", SCENARIOS)
def test_the_client_comes_through(runs, driver, name):
    runs[driver, name].result()


@pytest.mark.parametrize(("name", "driver"), [(name, CATCHES[name][0]) for name in SCENARIOS])
def test_a_naive_client_is_caught(runs, driver, name):
    with pytest.raises(Failed, match=CATCHES[name][1]):
        runs[driver, name].result()
