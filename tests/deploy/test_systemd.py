"""The unit, the example configuration, and the commands of docs/operations.md in their order."""

import os
import re
import shlex
import socket
import tomllib
from contextlib import closing

import pytest
import trustme

from qd_client import Client, DiskFull
from tests.deploy.machine import DEPLOY, PAGE, ROOT
from tests.support.environment import require

BLOCK = re.compile(r"^(<!-- the disk is full -->\n)?```console\n(.*?)^```", re.MULTILINE | re.DOTALL)
STEP = re.compile(r"^\$ ((?:.*\\\n)*.*)\n((?:[^$].*\n)*)", re.MULTILINE)
HOST = "qd.example.com"

# tests/store fills a real file system, which takes the right to mount one.
FULL_DISK = """
import os
from qd.store.disk import Disk
free_bytes = Disk.free_bytes
Disk.free_bytes = lambda disk: 0 if os.path.exists("full") else free_bytes(disk)
"""


class Host:
    """A root shell, with stand-ins for what would change the real machine."""

    def __init__(self, machine):
        self.machine = machine
        for folder in "/etc/systemd/system", "/etc/prometheus", "/usr/local/bin", "/var/lib/qd":
            machine.path(folder).mkdir(parents=True)
        (machine.folder / "deploy").mkdir()
        for file in DEPLOY.glob("*.*"):
            (machine.folder / "deploy" / file.name).write_text(machine.mapped(file.read_text()))
        (machine.folder / "sitecustomize.py").write_text(FULL_DISK)
        authority = trustme.CA()
        issued = authority.issue_cert("127.0.0.1")
        authority.cert_pem.write_to_path(machine.folder / "ca.pem")
        issued.cert_chain_pems[0].write_to_path(machine.folder / "fullchain.pem")
        issued.private_key_pem.write_to_path(machine.folder / "privkey.pem")
        self._notices = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._notices.bind("")
        self._notices.settimeout(30)

    def close(self):
        self._notices.close()

    def follow(self, block):
        for command, shown in STEP.findall(block):
            printed = self.run(command).strip()
            shown = self.machine.mapped(shown.strip())
            pattern = re.escape(shown).replace(r"\ \.\.\.\ ", r"\.\.\.").replace(r"\.\.\.", ".*")
            assert re.fullmatch(pattern, printed), (command, printed)

    def run(self, command):
        words = shlex.split(command)
        if words[0] == "systemctl":
            assert words[-1] == "qd"
            getattr(self, "start" if "--now" in words else words[1])()
        elif words[:3] == ["python3", "-m", "venv"]:
            self.machine.install(words[3])
        elif words[0].endswith("/pip"):
            extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
            assert self.machine.path(words[0]).parent.is_dir() and words[-1].strip(".[]") in extras
        elif words[0] != "useradd":
            return self._shell(command)
        return ""

    def _shell(self, command):
        machine = self.machine
        command = re.sub(r"-g (qd|prometheus)", f"-g {os.getgid()}", machine.mapped(command))
        command = command.replace("qd:qd", f"{os.getuid()}:{os.getgid()}")
        for path in re.findall(r"[\s=](/[^\s']*)", f" {command}"):
            assert path == "/dev/null" or path.startswith(str(machine.folder)), command
        command = re.sub(rf"{HOST}:\d+", lambda found: machine.on_loopback(found[0]), command)
        exporting = command.startswith("export ")
        done = machine.run(["bash", "-c", f"{command}; env -0 > variables" if exporting else command])
        if exporting:
            pairs = (machine.folder / "variables").read_text().strip("\0").split("\0")
            machine.env |= dict(pair.split("=", 1) for pair in pairs if pair.startswith("QD_"))
        assert done.returncode == 0 or done.stdout.startswith("qd: "), (command, done.stdout)
        return done.stdout

    def _unit(self, key):
        text = self.machine.path("/etc/systemd/system/qd.service").read_text()
        return re.findall(rf"^{key}=(.*)", text, re.MULTILINE)

    def start(self):
        machine, (command,) = self.machine, self._unit("ExecStart")
        settings = tomllib.loads(machine.path("/etc/qd/qd.toml").read_text())
        assert self._unit("Type") == ["notify"]
        assert settings["data"].startswith(machine.mapped(f"/var/lib/{self._unit('StateDirectory')[0]}/"))
        env = {"NOTIFY_SOCKET": f"@{self._notices.getsockname()[1:].decode()}", "PYTHONPATH": "."}
        machine.start(shlex.split(command), *settings["listen"], settings["http"], env)
        assert self._notices.recv(100) == b"READY=1"
        machine.env.setdefault("QD_URL", f"qd://127.0.0.1:{machine.ports[7733]}")

    def stop(self):
        self.machine.stop()
        assert self._notices.recv(100) == b"STOPPING=1"

    def restart(self):
        self.stop()
        self.start()

    def reload(self):
        for command in self._unit("ExecReload"):
            done = self.machine.run(shlex.split(command.replace("$MAINPID", str(self.machine.process.pid))))
            if done.returncode:
                raise RuntimeError(done.stdout)

    def fill_the_disk(self):
        env = self.machine.env
        with Client(env["QD_URL"], token=env["QD_TOKEN"]) as client:
            # The page shows MiB, and a small log may have less than one left.
            client.put_many("thumbnails", [bytes(256 << 10)] * 8)
            (self.machine.folder / "full").touch()
            with pytest.raises(DiskFull):
                for _ in range(400):
                    client.put("thumbnails", bytes(256 << 10))


@pytest.fixture
def host(machine):
    with closing(Host(machine)) as host:
        yield host


def test_page_leads_from_install_to_a_full_disk(host):
    for program in "curl", "promtool", "kill":
        require(program)
    blocks = BLOCK.findall(PAGE.read_text())
    assert any(full for full, _ in blocks)
    for full, block in blocks:
        if full:
            host.fill_the_disk()
        host.follow(block)


def test_reload_with_a_faulty_token_file_fails_and_the_daemon_goes_on(host):
    require("kill")
    host.follow(BLOCK.search(PAGE.read_text())[2])
    host.run("echo '[broken' >> /etc/qd/tokens.toml")
    with pytest.raises(RuntimeError, match=r"tokens\.toml"):
        host.reload()
    assert host.run("qd cat mail") == "Welcome, Ada\n"


def test_unit_is_valid_and_hardened(machine):
    analyze, unit = require("systemd-analyze"), machine.folder / "qd.service"
    machine.install("/usr/local/")
    unit.write_text(machine.mapped((DEPLOY / unit.name).read_text()))
    verified = machine.run([analyze, "verify", unit])
    # An unknown key is only a remark, with exit code 0.
    assert verified.returncode == 0 and unit.name not in verified.stdout, verified.stdout
    rated = machine.run([analyze, "security", "--offline=true", "--threshold=20", unit])
    assert rated.returncode == 0, rated.stdout
