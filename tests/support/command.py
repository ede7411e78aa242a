"""The command line, run in this process."""

import json

from click.testing import CliRunner

from qd.cli import main


class Qd:
    """Runs a command in this process, against a real daemon, and checks its exit code."""

    def __init__(self, url):
        self.url = url

    def __call__(self, *arguments, input=None, code=0):
        runner = CliRunner(env={"QD_URL": self.url, "QD_TOKEN": None}, catch_exceptions=False)
        result = runner.invoke(main, list(map(str, arguments)), input=input)
        assert result.exit_code == code, result.output
        return result

    def json(self, *arguments, **options):
        return [json.loads(line) for line in self(*arguments, "--json", **options).stdout_bytes.splitlines()]
