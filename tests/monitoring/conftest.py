import asyncio
from contextlib import closing
from unittest.mock import patch

import pytest

from qd.ops.dispatch import Dispatcher
from qd.settings.access import Guard, Keyring, Token
from qd.settings.config import Tuning
from tests.support.harness import Caller, Harness


class Watched(Harness):
    """The loop's clock is the test's too, and activity is sampled."""

    def start(self):
        loop = asyncio.new_event_loop()
        self.loop_ms, loop.time = 0, lambda: self.loop_ms / 1000
        with patch("asyncio.new_event_loop", return_value=loop):
            super().start()
        self.writer.spawn(self.writer.activity.run())
        self.settle()

    def advance(self, ms, with_wall=True):
        self.loop_ms += ms
        super().advance(ms, with_wall)

    def caller_with(self, grants):
        caller, token = Caller(Dispatcher(self.writer)), Token("limited", b"", grants)
        caller.guard = Guard(Keyring([token]))
        caller.guard.token = token
        return caller

    def call_as(self, caller, op, /, **args):
        with patch.object(self, "caller", caller):
            return self.call(op, **args)

    def fail(self, queue, **args):
        self.call("nack", lease=self.call("take", queue=queue)["lease"], all=True, **args)

    def put_in_each(self, names):
        self.call("atomic", ops=[["put", {"queue": name, "body": "x"}] for name in names])


@pytest.fixture
def qd():
    with closing(Watched(tuning=Tuning(extent_bytes=1 << 20))) as watched:
        yield watched
