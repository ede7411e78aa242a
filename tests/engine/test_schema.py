"""The schema is the one account of the format, and it can grow."""

import inspect
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import qd
from qd.engine.state.apply import APPLY
from qd.records.schema import FORMAT_VERSION, RECORDS, AfterGap
from qd.tools.replay import Replay
from tests.golden.test_formats import holds

ROOT = Path(__file__).parents[2]
# A later release: a column, a fact, a state, a counter and a record kind.
GROWTH = {
    "records/schema.py": {
        f"FORMAT_VERSION = {FORMAT_VERSION}": f"FORMAT_VERSION = {FORMAT_VERSION + 1}",
        "\n\n\nAS_ITS_FLOW = ": '\n    region: str = "nobody"\n\n\nAS_ITS_FLOW = ',
        '"tidy": _kind(_APPLY, "queue", "rows"': '"tidy": _kind(_APPLY, "queue", "rows", urgent=False',
        "    LEASED: Mess": '    9: MessageState("parked", "parked"),\n    LEASED: Mess',
        '    "size": "size",': '    "size": "size",\n    "parked_total": "parked_total",',
        '    "forget": _kind': '    "park": _kind(_APPLY, "queue", "id", "region"),\n    "forget": _kind',
    },
    "engine/state/housekeeping.py": {"name: str, rows: int)": "name: str, rows: int, urgent=False)"},
    "engine/state/apply.py": {
        '    "atomic": _atomic,': '    "atomic": _atomic,\n    "park": _park,',
        "def _atomic(": """def _park(state, name, id_, region):
    queue = state.changing(name)
    for _, run in state.extract(queue, [(id_, 1)]):
        queue.link(9, run.replace(region=region, indexed=True))
        queue.parked_total += 1


def _atomic(""",
    },
}
USE_THE_GROWN_FORMAT = """
import json, sys
from pathlib import Path
from tests.golden.make import contents
from tests.golden.test_formats import disk_of
from tests.support.harness import Harness

version, folder = int(sys.argv[1]), Path(sys.argv[2])
harness = Harness(disk_of(version))
print(json.dumps(contents(harness)))

def park(name):
    (message,) = harness.call("peek", queue=name, offset=8)["messages"]
    harness.writer.engine.emit("park", name, message["id"], "acme")
    harness.call("ping")
    return name, message

parked = [park("in-checkpoint")]
harness.checkpoint()
parked.append(park("in-records"))
harness.restart()
for name, message in parked:
    assert harness.call("get", queue=name, id=message["id"]) == {"state": "parked", "message": message}
    queue = harness.writer.engine.state.queues[name]
    assert (queue.tables[9].first().region, queue.ready.first().region) == ("acme", "nobody")
    assert queue.parked_total == 1
harness.stop()
folder.mkdir()
for name, data in harness.disk.files.items():
    (folder / name).write_bytes(data)
"""


def test_each_kind_of_record_has_a_function_that_takes_its_facts():
    assert APPLY.keys() == RECORDS.keys()
    for kind, function in APPLY.items():
        inspect.signature(function).bind("state", *RECORDS[kind].facts._fields)


def test_repair_interprets_exactly_the_kinds_that_the_schema_leaves_to_it():
    interpreted = {kind for kind in RECORDS if hasattr(Replay, f"_{kind}")}
    assert interpreted == {kind for kind, it in RECORDS.items() if it.after_gap is AfterGap.INTERPRET}
    for kind, it in RECORDS.items():
        if it.facts._fields[0] == "lease":
            assert it.after_gap is not AfterGap.APPLY, f"{kind} would fail on a lease whose take is lost"


@pytest.fixture(scope="module")
def later_release(tmp_path_factory):
    """Runs Python with a copy of the source whose schema has grown."""
    folder = tmp_path_factory.mktemp("later")
    shutil.copytree(Path(qd.__file__).parent, folder / "qd", ignore=shutil.ignore_patterns("__pycache__"))
    for name, changes in GROWTH.items():
        text = (folder / "qd" / name).read_text()
        for old, new in changes.items():
            assert text.count(old) == 1, old
            text = text.replace(old, new)
        (folder / "qd" / name).write_text(text)

    def run(*args):
        env = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, [folder, ROOT]))}
        command = [sys.executable, *map(str, args)]
        done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, timeout=60)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_column_a_state_and_a_record_kind_can_be_added(later_release, version, tmp_path):
    data, repaired = tmp_path / "data", tmp_path / "repaired"
    found = json.loads(later_release("-c", USE_THE_GROWN_FORMAT, version, data))
    assert holds(found, json.loads((ROOT / "tests" / "golden" / f"format-{version}.json").read_text()))

    # The tools were not told of the additions.
    listed = [json.loads(line) for line in later_release("-m", "qd", "log", data, "--json").splitlines()]
    assert {it["region"] for it in listed if it["op"] == "park"} == {"acme"}
    later_release("-m", "qd", "repair", data, repaired)
    (parked,) = [it["id"] for it in listed if it["op"] == "park" and it["queue"] == "in-records"]
    assert "parked" in later_release("-m", "qd", "get", "in-records", parked, "--data", repaired, "--json")

    with pytest.raises(Exception, match="upgrade qd"):
        qd.open(data)
