import json
import sys

import pytest
from click.testing import CliRunner

from bench.commands import main
from bench.peers import Redis
from bench.servers import Qd
from bench.wire import Generator
from tests.support.environment import missing, require


@pytest.fixture(scope="session")
def generator(tmp_path_factory):
    if sys.platform != "linux":
        missing("Linux")
    require("cc")
    return Generator(tmp_path_factory.mktemp("load"))


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    with Qd().turn(tmp_path_factory.mktemp("data")) as running:
        yield running


@pytest.fixture
def redis():
    if not (peer := Redis()).installed():
        missing(peer.program)
    return peer


@pytest.fixture
def run(tmp_path):
    """Run a subcommand in this process. The result's `tables` are those of its JSON file."""

    def run(name, *words, fails=False):
        result = CliRunner().invoke(main, [name, "--dir", str(tmp_path), *words], catch_exceptions=False)
        assert bool(result.exit_code) == fails, result.output
        result.tables = json.loads((tmp_path / f"{name}.json").read_text())
        assert not [path for path in tmp_path.iterdir() if path.is_dir() and "-" in path.name], (
            "data was left"
        )
        return result

    return run


@pytest.fixture
def compiled(generator, monkeypatch):
    """Subcommands use the generator that is already built."""
    monkeypatch.setattr("bench.harness.Generator", lambda directory: generator)
