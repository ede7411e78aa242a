"""Behind a real PgBouncer."""

import os
import shutil
import socket
import subprocess
from contextlib import closing, contextmanager

import pytest

from qd.errors import Fatal
from qd_client import Client
from tests.postgres.rig import TAKEOVER_MS, Member
from tests.postgres.test_setup import lead_once
from tests.support.environment import eventually, missing, require
from tests.support.postgres import PASSWORD, free_ports, new_log_name, url_of

# PgBouncer sets those two anew for each client.
LEFT_IN_SESSION = """
    SELECT name FROM pg_settings
    WHERE source = 'session' AND name NOT IN ('application_name', 'client_encoding')
    UNION SELECT name FROM pg_prepared_statements
"""


@contextmanager
def pgbouncer(cluster, folder, **settings):
    """Its port."""
    program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin") or missing("pgbouncer")
    (port,) = free_ports(1)
    settings |= {"listen_addr": "127.0.0.1", "listen_port": port, "unix_socket_dir": "", "auth_type": "any"}
    lines = [
        "[databases]",
        f"postgres = host=127.0.0.1 port={cluster.port} user=qd password={PASSWORD}",
        "[pgbouncer]",
        *(f"{name} = {value}" for name, value in settings.items()),
    ]
    (config := folder / "pgbouncer.ini").write_text("\n".join(lines))
    not_as_root = ["--user", "nobody"] if os.geteuid() == 0 else []

    def listens():
        assert process.poll() is None
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen([program, *not_as_root, config]) as process:
        try:
            eventually(listens)
            yield port
        finally:
            process.kill()


def psql(url, *queries):
    command = [require("psql"), "-XAtq", url, *(f"--command={query}" for query in queries)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


@pytest.mark.parametrize(
    ("mode", "servers", "rotating"),
    [("transaction", 1, 0), ("transaction", 2, 0), ("transaction", 2, 1), ("statement", 3, 1)],
)
def test_a_pooler_that_shares_sessions_is_refused_and_keeps_nothing_of_ours(
    cluster, tmp_path, mode, servers, rotating
):
    settings = {"pool_mode": mode, "default_pool_size": servers, "server_round_robin": rotating}
    with pgbouncer(cluster, tmp_path, **settings) as port:
        url = url_of(f"127.0.0.1:{port}")
        # Clients that overlap make the pooler open all its servers.
        for client in [psql(url, "SELECT pg_sleep(0.2)") for _ in range(servers)]:
            client.communicate(timeout=60)
        with pytest.raises(Fatal, match="pool_mode = session"):
            lead_once(url)
        with psql(url, *[LEFT_IN_SESSION] * servers) as neighbour:
            assert (neighbour.communicate(timeout=60)[0], neighbour.returncode) == ("", 0)


def test_a_pooler_in_session_mode_serves(cluster, tmp_path):
    with (
        pgbouncer(cluster, tmp_path, pool_mode="session", default_pool_size=5) as port,
        closing(Member([port], new_log_name(), TAKEOVER_MS)) as daemon,
    ):
        daemon.start()
        with Client(daemon.url) as client:
            client.put("q", "kept")
            assert daemon.stop() == 0
            daemon.start()
            assert client.pop("q").body == "kept"
