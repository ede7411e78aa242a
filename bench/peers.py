"""The systems that qd is compared with, each set to sync before it confirms."""

import re
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import ClassVar, Self

from bench.drivers import BeanstalkdDriver, Driver, RabbitDriver, RedisDriver
from bench.servers import LOOPBACK, Process, Server
from bench.workloads import Workload

_CONDA = "micromamba create -p DIR -c conda-forge {}, then put DIR/bin on PATH"


def _free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        return [
            stack.enter_context(socket.create_server((LOOPBACK, 0))).getsockname()[1] for _ in range(count)
        ]


def _version_of(program: str, flag: str) -> str:
    said = subprocess.run([program, flag], capture_output=True, text=True, check=True).stdout
    return str(re.findall(r"\d+(?:\.\d+)+", said)[0])


class Peer(Server):
    program: ClassVar[str]
    remedy: ClassVar[str]
    version = ""  # known once it has started

    def installed(self) -> bool:
        return shutil.which(self.program) is not None


class Redis(Peer):
    protocol = "redis"
    label = "Redis"
    program = "redis-server"
    remedy = _CONDA.format("'redis-server>=8.2'")

    def installed(self) -> bool:
        if not super().installed():
            return False
        self.version = _version_of(self.program, "--version")
        return [int(part) for part in self.version.split(".")] >= [8, 2]  # which brought XACKDEL

    def runs(self, workload: Workload) -> bool:
        return True

    def start(self, data: Path) -> None:
        [self.port] = _free_ports(1)
        where = ["--bind", LOOPBACK, "--port", self.port, "--dir", data]
        durably = ["--appendonly", "yes", "--appendfsync", "always", "--save", ""]
        unburdened = ["--auto-aof-rewrite-percentage", 0]  # a rewrite forks, and competes for CPU and disk
        self.process = Process([self.program, *where, *durably, *unburdened], self.env)
        self.process.wait_for_port(self.port)

    def connect(self) -> Driver:
        return RedisDriver(self.host, self.port)


class Beanstalkd(Peer):
    protocol = label = program = "beanstalkd"
    remedy = "apt install beanstalkd"

    def start(self, data: Path) -> None:
        [self.port] = _free_ports(1)
        self.version = _version_of(self.program, "-v")
        self.process = Process(
            [self.program, "-l", LOOPBACK, "-p", self.port, "-b", data, "-f0", "-z", 1_000_000]
        )
        self.process.wait_for_port(self.port)

    def connect(self) -> Driver:
        return BeanstalkdDriver(self.host, self.port)


class RabbitMQ(Peer):
    """It takes seconds to start, so it is started once and frozen between its turns."""

    protocol = "rabbitmq"
    label = "RabbitMQ"
    program = "rabbitmq-server"
    remedy = _CONDA.format("rabbitmq-server")

    def __init__(self) -> None:
        self._owned = ExitStack()

    def start(self, data: Path) -> None:
        self.port, epmd_port, node_port = _free_ports(3)
        # A port mapper of its own: the one that Erlang would start listens everywhere and outlives the node.
        epmd = Process(["epmd", "-address", LOOPBACK, "-port", epmd_port])
        self._owned.callback(epmd.kill)
        epmd.wait_for_port(epmd_port)
        (data / "rabbitmq.conf").write_text(f"listeners.tcp.default = {LOOPBACK}:{self.port}\n")
        (data / "plugins").write_text("[].\n")
        # A node that is named from the start skips RabbitMQ's trial listen on all interfaces.
        node = (
            "-sname bench@localhost -start_epmd false -kernel inet_dist_use_interface {127,0,0,1}"
            f" inet_dist_listen_min {node_port} inet_dist_listen_max {node_port}"
        )
        env = {
            "HOME": str(data),
            "ERL_EPMD_PORT": str(epmd_port),
            "ERL_EPMD_ADDRESS": LOOPBACK,
            "ERL_AFLAGS": "-kernel inet_dist_use_interface {127,0,0,1}",
            "RABBITMQ_NODENAME": "bench@localhost",
            "RABBITMQ_DIST_PORT": str(node_port),
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": node,
            "RABBITMQ_CONF_ENV_FILE": str(data / "absent.conf"),
            "RABBITMQ_ADVANCED_CONFIG_FILE": str(data / "absent.config"),
            "RABBITMQ_CONFIG_FILE": str(data / "rabbitmq.conf"),
            "RABBITMQ_ENABLED_PLUGINS_FILE": str(data / "plugins"),
            "RABBITMQ_MNESIA_BASE": str(data),
            "RABBITMQ_LOG_BASE": str(data),
        }
        self.process = process = Process([self.program], env)
        process.wait_for(lambda: "Starting broker... completed" in process.output)
        process.wait_for_port(self.port)
        self.version = re.findall(r"RabbitMQ (\d\S*)", process.output)[0]

    def connect(self) -> Driver:
        return RabbitDriver(self.host, self.port)

    @contextmanager
    def turn(self, directory: Path) -> Iterator[Self]:
        if self.process is None:
            self.start(
                Path(self._owned.enter_context(tempfile.TemporaryDirectory("", "rabbitmq-", directory)))
            )
        assert self.process is not None
        for member in self.process.family():
            member.resume()
        yield self
        for member in self.process.family():
            member.suspend()

    def close(self) -> None:
        self.kill()
        self._owned.close()


PEERS: dict[str, type[Peer]] = {peer.protocol: peer for peer in (Redis, Beanstalkd, RabbitMQ)}
