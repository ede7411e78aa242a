"""Each client's own lists of what it may send again, held to the daemon's table of operations."""

from qd.ops.table import operations
from qd.settings.config import Limits
from qd_client import _retry
from tests.languages.node import run_node

TABLE = operations(Limits())
RESENDABLE = {name for name, operation in TABLE.items() if operation.resendable}
# `compact` accepts `once`, but has no need of it.
NEED_ONCE = {name for name, operation in TABLE.items() if operation.once} - RESENDABLE
WAITING = {name for name, operation in TABLE.items() if operation.waits}


def test_python():
    assert (_retry.REPEATABLE, _retry.TAKES_ONCE, _retry.WAITING) == (RESENDABLE, NEED_ONCE, WAITING)


def test_node():
    code = """
    const { REPEATABLE, ONCE, WAITING } = await import("./src/call.js");
    for (const names of [REPEATABLE, ONCE, WAITING]) print([...names]);
    """
    assert [set(names) for names in run_node(code)] == [RESENDABLE, NEED_ONCE, WAITING]
