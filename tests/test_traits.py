"""The command line and the dashboard do not import the table of operations, so tests hold them to it."""

import re
from pathlib import Path

import pytest

from qd.cli import browse, edit, transfer
from qd.errors import Refusal
from qd.ops.table import operations
from qd.settings.config import Limits

TABLE = operations(Limits())
STATIC = Path(__file__).parents[1] / "qd" / "web" / "static"


def states_of(op):
    with pytest.raises(Refusal) as refusal:
        TABLE[op].checks["state"]("state", "?")
    return re.search(r"one of (.*), not", refusal.value.error["message"])[1].split(", ")


def list_in(script, name):
    """The words between the first pair of square brackets or backticks."""
    return re.findall(r"\w+", re.search(rf"{name} = [^[`]*[\[`]([^]`]*)", (STATIC / script).read_text())[1])


@pytest.mark.parametrize(
    ("command", "op"),
    [(browse.peek, "peek"), (browse.find, "scan"), (transfer.export, "scan"), (edit.purge, "purge")],
)
def test_a_command_offers_the_states_of_its_operation(command, op):
    (option,) = [it for it in command.params if "--state" in it.opts]
    assert sorted(option.type.choices) == sorted(states_of(op))


def test_the_dashboard_shows_every_state():
    assert list_in("format.js", "STATES") == states_of("scan")


def test_the_dashboard_takes_for_reads_only_operations_that_are_safe_to_resend():
    reads = list_in("api.js", "READS")
    assert reads and all(TABLE[op].resendable for op in reads)
