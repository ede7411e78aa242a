"""A daemon that requires tokens."""

import os
import signal
from contextlib import contextmanager

from qd.settings.access import Right
from qd.settings.tokens import add_token
from qd.testing import Daemon
from tests.support.environment import eventually
from tests.support.wire import Refused, Wire
from tests.web.http import WITH_HTTP, http_of


class Guarded(Daemon):
    """Its tokens are `root`, and for each right `RIGHT` on `mine.*` and `RIGHT-all` on `*`."""

    def __init__(self, folder, *flags):
        self.file = folder / "tokens.toml"
        grants = {"root": {Right.ADMIN: ["*"]}}
        for right in Right:
            grants |= {right.value: {right: ["mine.*"]}, f"{right}-all": {right: ["*"]}}
        self.secrets = {name: add_token(self.file, name, given) for name, given in grants.items()}
        super().__init__(folder / "data", "--token-file", str(self.file), *WITH_HTTP, "-v", *flags)

    @contextmanager
    def tcp(self, name):
        with Wire(self.port) as wire:
            if name:
                wire.call("hello", version=1, token=self.secrets[name])
            yield wire

    @contextmanager
    def http(self, name):
        yield http_of(self).as_(name and self.secrets[name])

    def reload(self, logged="reloaded the tokens"):
        before = self.log.count(logged)
        os.kill(self.pid, signal.SIGHUP)
        eventually(lambda: self.log.count(logged) > before)


def outcome(link, op, /, **args):
    try:
        link.call(op, **args)
    except Refused as refusal:
        return refusal.code
    return "ok"
