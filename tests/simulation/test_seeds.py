"""The quick, fixed set of seeds. `make soak` runs more."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.simulation import __main__ as soak
from tests.simulation.seeds import simulate
from tests.simulation.test_planted import no_sync
from tests.support.environment import require

pytestmark = pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")

ROOT = Path(__file__).parents[2]
CALLS = "commit", "write", "sync", "directory sync", "create", "allocate", "rename", "truncate", "unlink"
MUST_HAPPEN = [
    *[f"crashes at: {call}" for call in CALLS],
    *["crashes by: kill", "crashes by: power cut", "exits on a failed sync", "clean stops"],
    *[f"crashes in: {phase}" for phase in ("recovery", "serving", "checkpoint", "compaction", "stopping")],
    *["crashes in: draft", "checkpoints of a full disk", "refused by a full disk: put"],
    *[f"full disks emptied by: {way}" for way in ("ack", "pop", "purge", "delete")],
    *[f"unsynced sectors: {fate}" for fate in ("lost", "landed", "landed out of order", "torn", "scrambled")],
    *["unsynced names: lost", "unsynced names: landed", "failed syncs", "bytes compacted"],
    *["flipped bits: refused", "flipped bits: harmless", "flipped bits: dead letters"],
    *["unanswered requests: kept", "unanswered requests: lost", "resends", "puts handed to a waiter"],
    *[f"recovered: done as {outcome}" for outcome in ("acked", "cancelled", "expired", "replaced")],
    *[f"recovered: {part}" for part in ("results", "progress", "failures", "follow-ups")],
    *["waiting gets that found: done", "done messages given up by a full disk"],
    *["refused by a full disk: ack", "refused by a full disk: progress"],
    *[f"recovered: tenants held by: {limit}" for limit in ("paused", "hold", "concurrency", "rate")],
    *["recovered: turns under way", "recovered: spent rates of queues", "batches of several tenants"],
    *["recovered: defaults by pattern", "messages purged by id"],
    *["clock steps", "database failovers", "daemons fenced or left behind"],
    *[f"statements in doubt: {fate}" for fate in ("lost", "unanswered", "unreplicated", "delayed")],
    *[f"leaders met with: {mishap}" for mishap in ("kill", "freeze", "cut off", "stop")],
]
# Five of crashes, the last with tenants; one of pressure; two of takeovers.
SEEDS_WITH_SCHEDULES = 40, 41, 42, 43, 244, 48, 49, 99
UPSETS = "a crash", "a takeover", "a step forward", "a step back over a time that had fired"
MUST_HAPPEN_TO_SCHEDULES = [
    *[f"firings after: {upset}" for upset in UPSETS],
    *[
        "firings in doubt: kept",
        "firings in doubt: lost",
        "firings by deposed leaders",
        "firings that skipped",
    ],
    *["firings overtaken by a request or the clock", "audited times", "schedule bodies moved"],
    *[
        "schedules held up by a full disk",
        "firings once a full disk had room",
        "flipped bits: damaged schedules",
    ],
    *[f"refused by a full disk: {op}" for op in ("schedule", "publish")],
    *[f"recovered: {it}" for it in ("due schedules", "due schedules of full queues", "paused schedules")],
    "recovered: subscriptions that skipped",
    *[f"audited publishes: {it}" for it in ("confirmed and whole", "refused and absent")],
    *[f"audited publishes: unanswered and {fate}" for fate in ("whole", "absent")],
]
# One of pressure, one of takeovers, and then crashes.
SEEDS_WITH_FLOWS = 138, 69, *range(60, 68), *range(130, 138), *range(200, 208)
MUST_HAPPEN_TO_FLOWS = [
    *["members freed", "members cancelled", "members let go", "flows forgotten"],
    "checkpoints with work on flows left",
    *["steps of flows in doubt: kept", "steps of flows in doubt: lost"],
    *[f"recovered: flows that are {status}" for status in ("running", "failed", "cancelled", "done")],
    *[f"recovered: dependants yet to be {step}" for step in ("freed", "cancelled")],
    *["recovered: the rest of a cancelled flow", "recovered: half-forgotten flows"],
    *[f"recovered: inputs that are {it}" for it in ("acked", "dead", "cancelled", "expired", "replaced")],
    *["recovered: inputs that are erased", "takeovers", "refused by a full disk: put"],
]

# One of pressure, one of takeovers, and then crashes.
SEEDS_THAT_FORWARD = 58, 59, *range(50, 58), *range(80, 90), *range(160, 170), *range(190, 200)
MUST_HAPPEN_TO_FORWARDING = [
    *["outgoing batches resumed", "outgoing messages cancelled", "later parts of batches"],
    *[f"outgoing batches met by: {op}" for op in ("ack", "release", "nack")],
    *[f"parts kept out as {why}" for why in ("resent", "stale", "resent on a full disk")],
    *[f"{what} in doubt: {fate}" for what in ("forwarders' takes", "parts") for fate in ("kept", "lost")],
    *[f"recovered: outgoing {it}" for it in ("batches", "blocked members", "keys", "debounced messages")],
    *[f"recovered: outgoing {it}" for it in ("expired messages", "messages that are not due")],
    *["recovered: receipts", "takeovers"],
]


def never_met(events, seeds, spare_seeds):
    """Any change to the log changes what a seed meets, so it runs as many of the spare ones as it takes."""
    unmet, spares = set(events), iter(spare_seeds)
    for seed in seeds:
        unmet -= set(+simulate(seed).counts)
    while unmet and (seed := next(spares, None)):
        unmet -= set(+simulate(seed).counts)
    return unmet


def test_nothing_confirmed_is_lost_through_every_kind_of_fault():
    assert not never_met(MUST_HAPPEN, [*range(40), 68], range(70, 90))


def test_each_time_fires_once_and_each_publish_is_whole_or_absent_through_every_kind_of_fault():
    assert not never_met(MUST_HAPPEN_TO_SCHEDULES, SEEDS_WITH_SCHEDULES, [*range(44, 48), *range(90, 99)])


def test_each_dependant_is_freed_or_cancelled_once_through_every_kind_of_fault():
    assert not never_met(MUST_HAPPEN_TO_FLOWS, (), SEEDS_WITH_FLOWS)


def test_each_batch_is_held_and_each_part_stored_once_through_every_kind_of_fault():
    assert not never_met(MUST_HAPPEN_TO_FORWARDING, (), SEEDS_THAT_FORWARD)


def test_a_first_start_that_meets_a_failed_sync_and_then_a_power_cut_still_makes_a_log():
    assert simulate(2637).counts["crashes"]


def test_seeds_replay_identically_in_any_number_of_other_processes():
    def run(jobs):
        command = [sys.executable, "-m", "tests.simulation", "--seed=8", "--crashes=100", f"--jobs={jobs}"]
        env = os.environ | {"PYTHONHASHSEED": jobs}
        return subprocess.check_output(command, cwd=ROOT, env=env, text=True)

    first = run("1")
    assert "seeds 8 to 11 passed, with digest" in first and "takeovers" in first
    assert run("2") == first


@pytest.mark.parametrize(("number", "jobs"), [(signal.SIGINT, 2), (signal.SIGTERM, 1)])
def test_an_interrupted_soak_prints_its_counts_and_how_to_continue(number, jobs):
    command = [sys.executable, "-m", "tests.simulation", "--seed=0", "--crashes=100000", f"--jobs={jobs}"]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as run:
        assert run.stdout.readline() == "starting at seed 0\n"
        run.send_signal(number)
        printed = run.stdout.read()
    crashes = int(re.search(r"(\d+)  crashes\n", printed)[1])
    last = int(re.search(r"seeds 0 to (\d+) passed", printed)[1])
    assert printed.endswith(f"--seed {last + 1} --crashes {100_000 - crashes} --jobs {jobs}\n")
    assert run.returncode == 128 + number


def test_a_failed_soak_names_its_seed_and_exits_with_an_error(monkeypatch, capsys):
    no_sync(monkeypatch)
    monkeypatch.setattr(sys, "argv", ["soak", "--seed", "3", "--seconds", "60"])
    assert soak.main() == 1
    assert "python -m tests.simulation --seed 3" in capsys.readouterr().err


def test_the_commands_of_the_durability_page_run():
    """Each for one seed, with this Python. The tests that they name are only collected."""
    script = "".join(re.findall(r"```sh\n(.*?)```", (ROOT / "docs/durability.md").read_text(), re.DOTALL))
    script = re.sub(r"(SOAK_SECONDS=|--crashes )\d+", r"\g<1>0", script).replace('ARGS="', 'ARGS="--seed 1 ')
    script = script.replace(".venv/bin/python", sys.executable).replace("pytest", "pytest --collect-only")
    make = f"{require('make')} --old-file=.venv/installed-dev BIN={Path(sys.executable).parent}"
    printed = subprocess.check_output(["sh", "-ec", script.replace("make", make, 1)], cwd=ROOT, text=True)
    assert printed.count(" passed, with digest ") == 3 and printed.count(" tests collected") == 2
