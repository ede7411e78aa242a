"""The servers under test: how each is started on loopback, watched and stopped."""

import copy
import http.client
import os
import re
import socket
import subprocess
import sys
import tempfile
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import ClassVar, Self, TypeVar
from urllib.parse import urlsplit

import psutil
from click import ClickException

from bench.drivers import Driver, QdDriver
from bench.workloads import Usage, Workload
from qd_client import Client
from qd_client._wire import DEFAULT_PORT

LOOPBACK = "127.0.0.1"
PATIENCE_S = 120
_SCRAPE_EVERY_S = 1
_T = TypeVar("_T")


class Process:
    """A child and its descendants, with their output in a file."""

    def __init__(self, command: Sequence[object], env: Mapping[str, str] | None = None) -> None:
        self._output = tempfile.NamedTemporaryFile("ab")  # noqa: SIM115 - closed by kill
        # The user's own settings must not reach a server that is meant to run with its defaults.
        inherited = {
            name: text for name, text in os.environ.items() if not name.startswith(("QD_", "RABBITMQ_"))
        }
        self._child = subprocess.Popen(
            [str(word) for word in command],
            env=inherited | dict(env or {}),
            stdin=subprocess.DEVNULL,
            stdout=self._output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        self.itself = psutil.Process(self._child.pid)

    @property
    def output(self) -> str:
        return Path(self._output.name).read_text(errors="replace")

    def family(self) -> list[psutil.Process]:
        return [self.itself, *self.itself.children(recursive=True)]

    def wait_for(self, ready: Callable[[], _T | None], pause_s: float = 0.005) -> _T:
        deadline = time.monotonic() + PATIENCE_S
        while not (value := ready()):
            # It may have become ready just before it ended.
            if (self._child.poll() is not None or time.monotonic() > deadline) and not ready():
                raise ClickException(f"{self._child.args!r} did not start:\n{self.output[-2000:]}")
            time.sleep(pause_s)
        return value

    def wait_for_port(self, port: int) -> None:
        def accepts() -> bool:
            with socket.socket() as probe:
                return probe.connect_ex((LOOPBACK, port)) == 0

        self.wait_for(accepts)

    def kill(self) -> None:
        for member in self.family() if self._child.returncode is None else []:
            with suppress(psutil.NoSuchProcess):
                member.kill()
        self._child.wait()
        self._output.close()


class Server(ABC):
    protocol: ClassVar[str]
    label: str
    host = LOOPBACK
    port = 0
    token: str | None = None
    once = False  # whether requests at the wire carry `once`
    env: Mapping[str, str] = {}  # added to its environment at each start
    added_sync_ms = 0.0
    process: Process | None = None

    @abstractmethod
    def start(self, data: Path) -> None:
        """Return once it serves."""

    @abstractmethod
    def connect(self) -> Driver: ...

    def runs(self, workload: Workload) -> bool:
        return not workload.is_jobs

    def slowed(self, added_ms: float, preloading: Mapping[str, str]) -> Self:
        """The same server with slower syncs, given the environment that loads preload/slow_sync.c."""
        slow = copy.copy(self)
        slow.added_sync_ms, slow.env = added_ms, {**preloading, "ADDED_SYNC_MS": str(added_ms)}
        return slow

    def kill(self) -> None:
        if self.process:
            self.process.kill()
            self.process = None

    def close(self) -> None:
        """Called after its last turn."""
        self.kill()

    @contextmanager
    def turn(self, directory: Path) -> Iterator[Self]:
        """Run it on a fresh directory. Outside its turn it takes no CPU and no disk from the others."""
        with tempfile.TemporaryDirectory(prefix=f"{self.protocol}-", dir=directory) as data:
            try:
                self.start(Path(data))
                yield self
            finally:
                self.kill()

    def usage(self) -> Usage | None:
        if self.process is None:
            return None
        user_s, system_s, rss_bytes = 0.0, 0.0, 0
        for member in self.process.family():
            with suppress(psutil.NoSuchProcess):
                times = member.cpu_times()
                user_s += times.user + times.children_user
                system_s += times.system + times.children_system
                rss_bytes += member.memory_info().rss
        return Usage(user_s + system_s, rss_bytes, system_s=system_s)


class Qd(Server):
    protocol = "qd"
    url = ""
    data: Path

    def __init__(
        self, label: str = "qd", *flags: str, once: bool = False, launcher: Sequence[str] = ("-m", "qd")
    ) -> None:
        self.label, self.once, self._flags, self._launcher = label, once, flags, launcher

    def runs(self, workload: Workload) -> bool:
        return not (workload.is_jobs and self.once)  # Jobs carry `once` anyway.

    def start(self, data: Path) -> None:
        self.data = data
        where = ["--data", data, "--listen", f"{LOOPBACK}:0"]
        self.process = Process([sys.executable, *self._launcher, "serve", *where, *self._flags], self.env)
        self.port = self._announced_port("qd")
        self.url = f"qd://{LOOPBACK}:{self.port}"

    def client(self) -> Client:
        """A client that fails rather than reconnects, so that a crash cannot pass for slowness."""
        return Client(self.url, token=self.token, timeout=PATIENCE_S, retry_for=0)

    def connect(self) -> Driver:
        return QdDriver(self.client())

    def usage(self) -> Usage | None:
        if not (usage := super().usage()):
            return None
        with self.client() as client:
            stats = client.call("stats")
        return replace(
            usage, counters={name: stats[name] for name in ("commits", "checkpoints", "moved_bytes")}
        )

    def _announced_port(self, scheme: str) -> int:
        process, line = self.process, re.compile(rf"{scheme}://{re.escape(LOOPBACK)}:(\d+)\D")
        assert process is not None
        return int(process.wait_for(lambda: line.search(process.output))[1])


class ScrapedQd(Qd):
    """With the HTTP listener on, and `/metrics` fetched throughout."""

    def __init__(self) -> None:
        super().__init__("qd, scraped", "--http", f"{LOOPBACK}:0")

    @contextmanager
    def turn(self, directory: Path) -> Iterator[Self]:
        over = threading.Event()
        with super().turn(directory), ThreadPoolExecutor(1) as pool:
            port = self._announced_port("http")
            self._scrape(port)
            scraper = pool.submit(self._keep_scraping, port, over)
            try:
                yield self
            finally:
                over.set()
            scraper.result()

    def _keep_scraping(self, port: int, over: threading.Event) -> None:
        pause_s = _SCRAPE_EVERY_S / 2  # so that a run of one period is scraped once, in its middle
        while not over.wait(pause_s):
            self._scrape(port)
            pause_s = _SCRAPE_EVERY_S

    def _scrape(self, port: int) -> None:
        link = http.client.HTTPConnection(LOOPBACK, port, timeout=PATIENCE_S)
        try:
            link.request("GET", "/metrics")
            response = link.getresponse()
            if response.status != http.client.OK or not response.read():
                raise ClickException(f"/metrics answered {response.status} without metrics")
        finally:
            link.close()


class UsersQd(Qd):
    """A daemon that is already running. Only queues made for the run are touched."""

    def __init__(self, url: str, label: str = "qd", *, once: bool = False) -> None:
        super().__init__(label, once=once)
        self.url, self.token = url, os.environ.get("QD_TOKEN")
        parts = urlsplit(url)
        plain = parts.scheme == "qd" and "," not in parts.netloc
        self.host, self.port = (parts.hostname or "", parts.port or DEFAULT_PORT) if plain else ("", 0)

    @contextmanager
    def turn(self, directory: Path) -> Iterator[Self]:
        yield self
