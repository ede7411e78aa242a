"""A backup that a release wrote restores whole in every later one."""

import json
from contextlib import closing

import pytest

from qd.tools.archive import VERSION
from tests.golden.make import contents
from tests.golden.test_formats import HERE, holds
from tests.support.command import Qd
from tests.tools.rig import opened


@pytest.mark.parametrize("version", range(1, VERSION + 1))
def test_a_golden_backup_restores_whole(version, tmp_path):
    Qd(None)("restore", HERE / f"backup-{version}.qd", "--data", tmp_path)
    expected = json.loads((HERE / f"backup-{version}.json").read_text())
    with closing(opened(tmp_path)) as log:
        assert expected.keys() == {"in-checkpoint", "in-records"}
        assert holds(contents(log), expected)
        assert log.call("put", queue="in-checkpoint", body="again", key="remembered")["duplicate"]
