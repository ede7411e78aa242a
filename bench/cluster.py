"""Throwaway PostgreSQL servers on loopback, for tests and benchmarks. No system cluster is touched."""

import asyncio
import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import asyncpg

PASSWORD = "correct-horse-battery"
_PATIENCE_S = 60
# A standby that was down can always catch up, and does so without the usual pause of five seconds.
_REPLICATION = {"wal_keep_size": "1GB", "wal_retrieve_retry_interval": "100ms"}


def find_programs() -> Path | None:
    """The folder that holds initdb. Debian keeps it off the path."""
    if found := shutil.which("initdb"):
        return Path(found).resolve().parent
    installed = Path("/usr/lib/postgresql").glob("*/bin/initdb")
    return max((it.parent for it in installed), key=lambda it: float(it.parent.name), default=None)


def free_ports(count: int) -> list[int]:
    with ExitStack() as probes:
        return [
            probes.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
            for _ in range(count)
        ]


class Cluster:
    """One server with a data directory of its own, which `close` removes."""

    def __init__(self, port: int = 0) -> None:
        programs = find_programs()
        if programs is None:
            raise FileNotFoundError("PostgreSQL's initdb is not installed")
        self._programs = programs
        self.port = port or free_ports(1)[0]
        self.host = f"127.0.0.1:{self.port}"
        self.url = url_of(self.host)
        # PostgreSQL refuses to run as root.
        self._user = pwd.getpwnam("nobody") if os.geteuid() == 0 else None
        self._home = Path(tempfile.mkdtemp(prefix="qd-postgres-"))
        if self._user:
            os.chown(self._home, self._user.pw_uid, self._user.pw_gid)
        self._data = self._home / "data"
        self._server: subprocess.Popen[bytes] | None = None

    @classmethod
    def primary(cls, **settings: str) -> "Cluster":
        cluster = cls()
        (secret := cluster._home / "password").write_text(PASSWORD)
        secret.chmod(0o644)
        login = "-U", "qd", "-A", "scram-sha-256", f"--pwfile={secret}"
        cluster._run("initdb", "-D", cluster._data, *login, "--no-sync", "--no-locale", "-E", "UTF8")
        cluster.start(**settings)
        return cluster

    def add_standby(self, port: int = 0) -> "Cluster":
        """Return once every commit here waits for the new server."""
        standby = Cluster(port)
        standby._run("pg_basebackup", "-D", standby._data, "-d", self.url, "-R", "-c", "fast", "--no-sync")
        standby.start()
        for server in self, standby:  # Once promoted, it too confirms nothing alone.
            server.configure(synchronous_standby_names="*")
        self.wait_for("SELECT true FROM pg_stat_replication WHERE sync_state = 'sync'")
        return standby

    def _spawn(self, program: str, *args: object) -> "subprocess.Popen[bytes]":
        user = self._user
        with (self._home / "log").open("ab") as output:
            return subprocess.Popen(
                [self._programs / program, *map(str, args)],
                cwd=self._home,
                env={"PATH": os.defpath},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                user=user.pw_uid if user else None,
                group=user.pw_gid if user else None,
                extra_groups=[] if user else None,
            )

    def _run(self, program: str, *args: object) -> None:
        if self._spawn(program, *args).wait():
            log = self.log
            self.close()
            raise ChildProcessError(f"{program} failed: {log}")

    @property
    def pid(self) -> int:
        assert self._server is not None, "it is not running"
        return self._server.pid

    @property
    def log(self) -> str:
        return (self._home / "log").read_text(errors="replace")

    def start(self, **settings: str) -> None:
        place = {"listen_addresses": "127.0.0.1", "port": self.port, "unix_socket_directories": ""}
        flags = [f"--{name}={value}" for name, value in (place | _REPLICATION | settings).items()]
        self._server = self._spawn("postgres", "-D", self._data, *flags)
        self.wait_for("SELECT true")

    def sql(self, query: str, *args: object) -> list[tuple[object, ...]]:
        async def run() -> list[tuple[object, ...]]:
            connection = await asyncpg.connect(self.url, timeout=_PATIENCE_S, command_timeout=_PATIENCE_S)
            try:
                return [tuple(row) for row in await connection.fetch(query, *args)]
            finally:
                connection.terminate()

        return asyncio.run(run())

    def wait_for(self, query: str, *args: object) -> list[tuple[object, ...]]:
        """Until the query gives a row."""
        deadline = time.monotonic() + _PATIENCE_S
        while time.monotonic() < deadline and self._server and self._server.poll() is None:
            try:
                if rows := self.sql(query, *args):
                    return rows
            except (OSError, asyncpg.CannotConnectNowError):
                pass
            time.sleep(0.01)
        raise ChildProcessError(f"no row came from {query}: {self.log[-2000:]}")

    def configure(self, **settings: str) -> None:
        for name, value in settings.items():
            self.sql(f"ALTER SYSTEM SET {name} = '{value}'")
        self.sql("SELECT pg_reload_conf()")
        for name, value in settings.items():
            self.wait_for("SELECT true WHERE current_setting($1) = $2", name, value)

    def promote(self) -> None:
        self.sql("SELECT pg_promote(wait => false)")
        self.wait_for("SELECT true WHERE NOT pg_is_in_recovery()")

    def crash(self) -> None:
        """Every process ends at once, and writes nothing more."""
        if self._server:
            self._server.send_signal(signal.SIGQUIT)
            self._server.wait()
            self._server = None

    def close(self) -> None:
        self.crash()
        shutil.rmtree(self._home, ignore_errors=True)


def url_of(*hosts: str, takeover_ms: int | None = None) -> str:
    query = f"?takeover_ms={takeover_ms}" if takeover_ms else ""
    return f"postgresql://qd:{PASSWORD}@{','.join(hosts)}/postgres{query}"
