"""What a scenario works with: real daemons, a relay in front of them, and the client under test."""

import itertools
import socket
import tempfile
import time
from contextlib import ExitStack, closing, contextmanager
from functools import cached_property
from pathlib import Path

from qd.settings.access import Right
from qd.settings.tokens import add_token
from qd.testing import Daemon
from tests.conformance.driver import Driver, Error, Failed, Message, in_words
from tests.conformance.relay import Relay
from tests.postgres.rig import TAKEOVER_MS, Pair
from tests.support.environment import eventually
from tests.support.wire import Wire

LONG_MS = 30_000  # No call that is meant to succeed needs as long, even on a loaded machine.
_LEASE_MS = 600_000


def url_of(*ports):
    return "qd://" + ",".join(f"127.0.0.1:{port}" for port in ports)


class Rig(ExitStack):
    """The servers that one driver's scenarios use in turn. `find_cluster` gives a PostgreSQL, or raises."""

    def __init__(self, command, find_cluster):
        super().__init__()
        self.command, self.find_cluster = command, find_cluster
        self._folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="qd-conformance-")))
        self._token_file = self._folder / "tokens.toml"
        self.token = add_token(self._token_file, "conformance", {Right.ADMIN: ["*"]})
        self.has_seen_an_answer = False
        self._runs = itertools.count(1)

    def _start(self, name):
        return self.enter_context(Daemon(self._folder / name, "--token-file", str(self._token_file)))

    @cached_property
    def daemon(self):
        return self._start("first")

    @cached_property
    def other_daemon(self):
        """It serves another log."""
        return self._start("second")

    def run(self, scenario):
        """Raise `Failed` unless the client passes."""
        stage = Stage(self, f"queue-{next(self._runs)}")
        with closing(stage):
            scenario(stage)


class Stage:
    """One run of a scenario. It has a queue and a driver of its own, and leaves the daemons running."""

    def __init__(self, rig, queue):
        self.rig, self.queue = rig, queue
        self._cleanup = ExitStack()
        self.close = self._cleanup.close
        self.relay = self._cleanup.enter_context(Relay(rig.daemon.port))
        self.serve_from(rig.daemon)

    # The servers.

    def serve_from(self, daemon):
        """The relay leads to this daemon from now on, and the checks look at it."""
        self.daemon, self.relay.target_port = daemon, daemon.port
        self.call("configure", settings={"lease_ms": _LEASE_MS})

    def start_standby_pair(self):
        """Put the leader of two daemons behind the relay, and return its standby."""
        pair = self._cleanup.enter_context(Pair([self.rig.find_cluster().port], TAKEOVER_MS))
        leader, standby = pair.roles()
        self.serve_from(leader)
        return standby

    def await_takeover(self, standby):
        """The checks look at it from now on. The relay still leads to the old leader."""
        eventually(standby.leads)
        self.daemon = standby

    def unused_port(self):
        """It refuses connections, and no other program can come to listen there."""
        reserved = self._cleanup.enter_context(socket.socket())
        reserved.bind(("127.0.0.1", 0))
        return reserved.getsockname()[1]

    @contextmanager
    def crashed(self, hold):
        """Kill the daemon and lose the held frame. At the end, start it again on its log."""
        self.kill(hold)
        try:
            yield
        finally:
            self.daemon.port = 0  # Another program may have taken its port meanwhile.
            self.daemon.start()
            self.relay.target_port = self.daemon.port

    def restart(self, hold):
        with self.crashed(hold):
            pass

    def kill(self, hold):
        self.daemon.kill()
        self.relay.target_port = self.unused_port()
        hold.cut()
        self.relay.cut()

    # The daemon's own account, which does not pass through the relay.

    def call(self, op, **args):
        with Wire(self.daemon.port) as wire:
            wire.call("hello", version=1, token=self.rig.token)
            return wire.call(op, queue=self.queue, **args)

    def store(self, body):
        (id_,) = self.call("put", body=body)["ids"]
        return Message(id_, _as_bytes(body))

    def stored(self):
        return [Message(it["id"], _as_bytes(it["body"])) for it in self.call("scan", bodies=True)["messages"]]

    def expect_stored(self, *expected):
        if (stored := self.stored()) != list(expected):
            held, wanted = (" and ".join(map(in_words, it)) or "nothing" for it in (stored, expected))
            raise Failed(f"the queue holds {held}, and should hold {wanted}")

    # The client.

    def start_client(self, url=None, timeout_ms=LONG_MS, silence_ms=LONG_MS):
        driver = Driver(self.rig.command, url or self.relay.url, self.rig.token, timeout_ms, silence_ms)
        self._driver = self._cleanup.enter_context(closing(driver))

    def connect_client(self, url=None, **limits):
        """Start it, and see one call through."""
        self.start_client(url, **limits)
        self.until_answered(self.take)
        self.expect(None)

    def put(self, body):
        self._driver.begin("put", queue=self.queue, body=body.hex())

    def take(self, wait_ms=0):
        self._driver.begin("take", queue=self.queue, wait_ms=wait_ms)

    def ack(self, message):
        self._driver.begin("ack", id=message.id)

    def pop(self):
        self._driver.begin("pop", queue=self.queue)

    def outcome(self):
        """Wait for the outcome of the latest command."""
        outcome = self._driver.outcome()
        self.rig.has_seen_an_answer = True
        return outcome

    def expect(self, expected):
        outcome = self.outcome()
        if (Error(outcome.code) if isinstance(outcome, Error) else outcome) != expected:
            raise Failed(f"the {self._driver.op} gave {in_words(outcome)}, and not {in_words(expected)}")

    def expect_id(self):
        if isinstance(outcome := self.outcome(), Error):
            raise Failed(f"the put gave {in_words(outcome)}, and should have succeeded")
        return outcome

    def until_answered(self, command):
        """On a loaded machine, even a sound daemon can miss a short timeout. So try a few times."""
        for _ in range(5):
            command()
            outcome = self.outcome()
            if not isinstance(outcome, Error) or outcome.code not in ("unreachable", "outcome_unknown"):
                return

    def hold_request(self, command, *args):
        """Begin `put`, `ack` or `pop`, and return once the relay has the request and the daemon has not."""
        return self._hold(command, args, of_reply=False)

    def hold_reply(self, command, *args):
        """The same, once the daemon has committed and replied, and the client has not heard."""
        return self._hold(command, args, of_reply=True)

    def _hold(self, command, args, of_reply):
        hold = self.relay.hold(command.__name__, of_reply)
        command(*args)
        self._await(lambda: hold.frame, "reached the daemon")
        return hold

    def begin_long_wait(self):
        self.take(wait_ms=600_000)
        self._await(lambda: self.call("stats")["waiting"], "waited at the daemon")

    def _await(self, has_happened, what):
        driver = self._driver
        deadline = time.monotonic() + driver.patience_s
        while not has_happened():
            if driver.has_answered:
                raise Failed(f"the {driver.op} gave {in_words(self.outcome())} before it had {what}")
            if time.monotonic() > deadline:
                raise Failed(f"after {driver.patience_s:g} s, the {driver.op} has not {what}")
            time.sleep(0.005)


def _as_bytes(body):
    return body.encode() if isinstance(body, str) else body
