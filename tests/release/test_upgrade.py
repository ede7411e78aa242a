"""Programs that were written against a release go on working, also while the daemons are replaced."""

import re
import textwrap

from qd.records.schema import FORMAT_VERSION
from tests.postgres.load import Load
from tests.release.logs import Directory, Schema
from tests.release.programs import CURRENT

# One that follows a comment is a fragment, which needs more than a daemon.
_SCRIPT = re.compile(r"(?<!-->\n)^( *)```python\n(.*?)^\1```", re.MULTILINE | re.DOTALL)


def test_a_rolling_upgrade_under_load_loses_nothing(release, released, cluster):
    log = Schema(cluster, takeover_ms=20_000)

    def replacing(old):
        assert old.stop() == 0, old.log
        new = CURRENT.daemon(log)
        new.port = old.port
        return new

    with released.daemon(log) as leader, released.daemon(log) as standby:
        url = f"qd://127.0.0.1:{leader.port},127.0.0.1:{standby.port}"
        with Load(url, lease_s=1, keeps=False) as load:
            load.await_progress()
            with replacing(standby) as first:
                for _ in range(3):
                    load.await_progress()
                    with leader.connect() as wire:
                        wire.call("compact")
                assert log.head("format") == release.format, "a standby must leave a way back"
                with replacing(leader) as second:
                    load.await_progress()
                    assert first.leads() or second.leads()
                    assert log.head("format") == FORMAT_VERSION
                    assert first.stop() == 0, first.log
                    load.await_progress()
                    load.drain()
    assert load.history.puts and load.history.faults() == []


def test_the_examples_of_the_release_run_with_its_client_and_with_todays(released, tmp_path):
    pages = [released.tree / "README.md", *(released.tree / "docs" / it for it in ("python.md", "guide.md"))]
    scripts = [textwrap.dedent(code) for page in pages for _, code in _SCRIPT.findall(page.read_text())]
    assert len(scripts) >= 10
    with CURRENT.daemon(Directory(tmp_path / "data")) as daemon, daemon.connect() as wire:
        for program in released, CURRENT:
            for script in scripts:
                program.python("-c", script, cwd=tmp_path, QD_URL=daemon.url)
                for queue in wire.call("queues")["queues"]:
                    wire.call("delete", queue=queue["name"])


def test_the_released_command_line_works_with_todays_daemon(released, qd_daemon):
    released.qd("put", "mail", "hello", "--key", "greeting", QD_URL=qd_daemon.url)
    assert [it["name"] for it in released.json("ls", QD_URL=qd_daemon.url)] == ["mail"]
    assert released.qd("pop", "mail", QD_URL=qd_daemon.url).stdout.strip() == "hello"
