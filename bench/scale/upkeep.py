"""What a daemon costs over time: disk under churn, and CPU and writes at rest."""

import time
from collections.abc import Iterator

from bench.integrity import Ledger
from bench.report import MB
from bench.scale.rig import Finding, Rig, expect
from bench.workloads import Workload
from qd_client import Client

_CHURN = Workload("churn", "cycle", connections=4, batch=100, size=4096)
_HOUR_MS = 3_600_000
_STRAGGLE_EVERY_S = 0.02
# For the work that a fill leaves behind, and the one write with which an idle log vouches for its end.
_SETTLE_S = 2.5
_IDLE_S = 5


class _Stragglers:
    """Messages that stay behind in every state, and one that is nacked and one extended again and again."""

    def __init__(self, client: Client) -> None:
        self._call = client.call
        self.ledger = Ledger(_CHURN.size)
        self._call("configure", queue="nacked", settings={"max_attempts": 0})
        self._put("nacked")
        self._put("leased")
        self._lease = self._take("leased")

    def leave_more(self) -> None:
        self._put("ready")
        self._put("delayed", delay_ms=_HOUR_MS)
        self._put("dead")
        self._call("nack", lease=self._take("dead"), all=True, dead=True)
        self._call("nack", lease=self._take("nacked"), all=True, delay_ms=0)
        self._call("extend", lease=self._lease, lease_ms=_HOUR_MS)

    def check(self, client: Client) -> None:
        for queue in "ready", "delayed", "dead", "leased", "nacked":
            state, offset = "ready" if queue == "nacked" else queue, 0
            while found := client.call("peek", queue=queue, state=state, offset=offset, max=1000)["messages"]:
                self.ledger.receive(message["body"] for message in found)
                offset += len(found)
        self.ledger.close("qd")

    def _put(self, queue: str, **options: int) -> None:
        self._call("put", queue=queue, bodies=self.ledger.issue(1), **options)

    def _take(self, queue: str) -> int:
        lease: int = self._call("take", queue=queue, lease_ms=_HOUR_MS, wait_ms=10_000)["lease"]
        return lease


def churn(rig: Rig) -> Iterator[Finding]:
    count = rig.size // 10
    samples: list[tuple[int, int]] = []  # bytes on disk, and live
    with rig.daemon.client() as client, rig.load.start(rig.daemon, _CHURN, "churn", count=count) as load:
        stragglers = _Stragglers(client)
        while load.running() or not samples:
            stragglers.leave_more()
            samples.append((rig.disk_use(), client.call("stats")["bytes"]))
            time.sleep(_STRAGGLE_EVERY_S)
        expect("messages passed", load.result().messages, count)
        moved = client.call("stats")["moved_bytes"]
    rig.restart_s()
    with rig.daemon.client() as client:
        stragglers.check(client)
    yield Finding(f"passed through, leaving {3 * len(samples) + 2:,} behind", count * _CHURN.size / MB, "MB")
    yield Finding("moved by compaction", moved / MB, "MB")
    yield Finding("most live data", max(live for _, live in samples) / MB, "MB")
    yield Finding("most disk use", max(used for used, _ in samples) / MB, "MB")
    yield Finding(
        "most disk use beyond 3 times the live data", max(u - 3 * live for u, live in samples) / MB, "MB", 256
    )


def at_rest(rig: Rig) -> Iterator[Finding]:
    seconds = max(rig.scaled(_IDLE_S * 1000) / 1000, 0.2)
    time.sleep(_SETTLE_S)
    cpu_s, written = rig.cpu_s(), rig.process.io_counters().write_bytes
    time.sleep(seconds)
    cpu_s, written = rig.cpu_s() - cpu_s, rig.process.io_counters().write_bytes - written
    yield Finding(f"CPU in {seconds:g} s at rest", 100 * cpu_s / seconds, "% of a core", at_most=1)
    yield Finding("written meanwhile", written, "bytes", at_most=0)


def idle(rig: Rig) -> Iterator[Finding]:
    """With a backlog, a delayed message, an open lease and a connected client."""
    rig.fill("backlog", rig.million)
    with rig.daemon.client() as client:
        client.call("put", queue="later", body=b"", delay_ms=_HOUR_MS)
        client.call("take", queue="backlog", lease_ms=_HOUR_MS)
        yield from at_rest(rig)
