"""The example in deploy/high-availability, and the one in docs/high-availability.md."""

import re
import subprocess
import sys
from contextlib import ExitStack, closing
from pathlib import Path

from qd_client import Client
from tests.postgres.rig import TAKEOVER_MS, Member
from tests.support.environment import require
from tests.support.postgres import free_ports, new_log_name
from tests.support.transcript import check_transcript

ROOT = Path(__file__).parents[2]


def test_the_two_daemon_example_prints_what_it_shows(cluster, tmp_path):
    for program in "psql", "curl", "openssl":
        require(program)
    ports = dict(zip(["7733", "7734", "7780", "7781"], free_ports(4), strict=True), **{"5432": cluster.port})
    for file in (ROOT / "deploy" / "high-availability").iterdir():
        text = re.sub(r"(?<=127\.0\.0\.1:)\d+", lambda port: str(ports[port[0]]), file.read_text())
        (tmp_path / file.name).write_text(text)
    check_transcript((tmp_path / "README.md").read_text(), tmp_path, ADMIN_URL=cluster.url, no_proxy="*")


def test_the_recipe_for_several_logs_keeps_each_customer_in_one(cluster):
    page = (ROOT / "docs" / "high-availability.md").read_text()
    (recipe,) = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    with ExitStack() as cleanup:
        logs = [
            cleanup.enter_context(closing(Member([cluster.port], new_log_name(), TAKEOVER_MS)))
            for _ in range(2)
        ]
        for daemon, url in zip(logs, re.findall(r"qd://[^\"]+", recipe), strict=True):
            daemon.start()
            recipe = recipe.replace(url, daemon.url)
        subprocess.run([sys.executable, "-c", recipe], check=True, timeout=60)
        held = []
        for daemon in logs:
            with Client(daemon.url) as client:
                held.append([message.body for message in client.peek("orders", 9)])
    assert held == [["ada: ordered", "ada: paid"], ["bob: ordered"]]
