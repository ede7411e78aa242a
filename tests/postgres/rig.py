"""Daemons that share a log, each with its own breakable links to the database."""

from contextlib import ExitStack, suppress
from pathlib import Path

from qd.testing import Daemon
from tests.support.environment import eventually, frozen
from tests.support.postgres import Cluster, new_log_name, url_of
from tests.support.proxy import Proxy
from tests.support.wire import Refused, Wire

TAKEOVER_MS = 1000


class Member(Daemon):
    def __init__(self, database_ports, log, takeover_ms, *flags):
        self.links = {port: Proxy(port) for port in database_ports}
        hosts = [f"127.0.0.1:{link.port}" for link in self.links.values()]
        super().__init__(
            Path("unused"), "--store", url_of(*hosts, takeover_ms=takeover_ms), "--log", log, *flags
        )

    @property
    def address(self):
        return f"127.0.0.1:{self.port}"

    def leads(self):
        with suppress(OSError, Refused), Wire(self.port, timeout=1) as wire:
            return wire.call("ping") == {}
        return False

    def follows(self, leader):
        try:
            with Wire(self.port, timeout=1) as wire:
                wire.call("ping")
        except Refused as refusal:
            return (refusal.code, refusal.error.get("leader")) == ("not_leader", leader.address)
        except OSError:
            pass
        return False

    def exit_code(self):
        """Once it has ended by itself."""
        return self._process.wait(30)

    def frozen(self):
        return frozen(self)

    def cut_off(self):
        for link in self.links.values():
            link.refusing = True
            link.cut()

    def reconnect(self):
        for link in self.links.values():
            link.refusing = False
            link.thaw()

    def close(self):
        self.kill()
        for link in self.links.values():
            link.close()


class Pair:
    def __init__(self, database_ports, takeover_ms, *flags):
        self.log = new_log_name()
        self.members = [Member(database_ports, self.log, takeover_ms, *flags) for _ in range(2)]

    @property
    def url(self):
        return "qd://" + ",".join(member.address for member in self.members)

    def roles(self):
        """The leader and the standby, once both agree."""
        orders = self.members, self.members[::-1]
        return eventually(lambda: next(((a, b) for a, b in orders if b.follows(a) and a.leads()), None), 60)

    def __enter__(self):
        with ExitStack() as cleanup:
            cleanup.push(self)
            for member in self.members:
                member.start()
            cleanup.pop_all()
        return self

    def __exit__(self, failure, *_):
        for member in self.members:
            member.close()
            if failure:
                print(f"--- {member.address}\n{member.log[-6000:]}")


class Replicated:
    """A primary and its synchronous standby, which swap two ports between them."""

    def __init__(self):
        self.primary, self.standby = Cluster.primary(), None
        try:
            self.standby = self.primary.add_standby()
        except BaseException:
            self.close()
            raise
        self.ports = self.primary.port, self.standby.port

    def cancel_replication_wait(self):
        """With the standby down: make one commit visible, and report it as a success with a warning."""
        warning = "canceling wait for synchronous replication"
        before = self.primary.log.count(warning)
        self.primary.wait_for(
            "SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'"
        )
        eventually(lambda: self.primary.log.count(warning) > before)

    def promote_standby(self):
        """The primary must be down. Commits resume once the new one has a standby of its own."""
        old, self.primary = self.primary, self.standby
        old.close()
        self.primary.promote()
        self.standby = self.primary.add_standby(old.port)

    def close(self):
        for server in filter(None, [self.primary, self.standby]):
            server.close()
