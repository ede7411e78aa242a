"""The hardware that the figures belong to, and the limit that its disk sets."""

import fcntl
import os
import platform
import sys
import tempfile
import time
from importlib.metadata import version
from pathlib import Path

import psutil

from bench.client import Stopwatch
from bench.report import Table

_BLOCK = 4096
_SYNCS = 200


def _sync_write(descriptor: int, block: bytes, offset: int) -> None:
    os.pwrite(descriptor, block, offset)
    if sys.platform == "darwin":
        fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
    else:
        os.fdatasync(descriptor)


def sync_ms(directory: Path) -> tuple[float, float]:
    """The median time to write and sync a block: at the end of a file, and over a block written before."""
    appending, overwriting, block = Stopwatch(), Stopwatch(), os.urandom(_BLOCK)
    with tempfile.TemporaryFile(dir=directory) as file:
        for watch in appending, overwriting:
            for offset in range(0, _SYNCS * _BLOCK, _BLOCK):
                watch.time(_sync_write, file.fileno(), block, offset)
    return appending.latency().p50_ms, overwriting.latency().p50_ms


def own_cpu_s(process: psutil.Process) -> float:
    """On Linux the usual counters tick only every 10 ms, so there this reads the process's CPU clock."""
    if sys.platform == "linux":
        return time.clock_gettime(~process.pid << 3 | 2)
    return sum(process.cpu_times()[:2])


def _processor() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines() if sys.platform == "linux" else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.machine())


def _file_system(directory: Path) -> str:
    above = [
        mount for mount in psutil.disk_partitions(all=True) if directory.is_relative_to(mount.mountpoint)
    ]
    return max(above, key=lambda mount: len(mount.mountpoint)).fstype


def describe(directory: Path) -> Table:
    appending_ms, overwriting_ms = sync_ms(directory)
    limit = 1000 / max(overwriting_ms, 0.001)
    rows = [
        ["processor", f"{_processor()}, {os.cpu_count()} cores"],
        ["memory", f"{psutil.virtual_memory().total / 2**30:.0f} GiB"],
        ["system", f"{platform.system()} {platform.release()}, {_file_system(directory)}"],
        ["software", f"qd {version('qd-server')}, Python {platform.python_version()}"],
        ["sync, appending", f"{appending_ms:.3f} ms"],
        [
            "sync, overwriting",
            f"{overwriting_ms:.3f} ms: at most {limit:,.0f} confirmations a second in turn",
        ],
    ]
    return Table("Machine", ["what", "found"], rows, text_columns=2)
