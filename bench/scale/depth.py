"""One deep backlog: what it costs to hold, to restart on, and to drain."""

from collections.abc import Iterator

from bench.client import Stopwatch
from bench.integrity import Ledger
from bench.report import MB
from bench.scale.rig import BATCH, DRAIN, PIPELINED, Finding, Rig, expect
from bench.workloads import BODY_BYTES, Run

_QUEUE = "backlog"
_FEW_QUEUES = 4
_TAKES = 500


def _restart(rig: Rig) -> Finding:
    took = rig.restart_s()
    expect("ready after the restart", rig.call("stats")["ready"], rig.size)
    return Finding("serving again after kill -9", took, "s", at_most=3)


def _warm(rig: Rig) -> None:
    for path in rig.files():
        with path.open("rb", buffering=0) as file:
            while file.read(1 << 20):
                pass


def _drain(rig: Rig, first: int, count: int) -> Run:
    return rig.load.run(rig.daemon, DRAIN, _QUEUE, first=first, count=count, keep=1)


def backlog(rig: Rig) -> Iterator[Finding]:
    # Each part is put by a run of its own, so that each half holds exactly its serial numbers.
    tenth, half = rig.size // 10, rig.size // 2
    empty = rig.rss()
    early_s = rig.fill(_QUEUE, tenth).seconds
    early = rig.peak_rss()
    total_s = (
        early_s
        + rig.fill(_QUEUE, half - tenth, tenth).seconds
        + rig.fill(_QUEUE, rig.size - half, half).seconds
    )
    peak = rig.peak_rss()
    yield Finding(f"{rig.size:,} messages put in batches of {BATCH}", rig.size / total_s, "a second")
    yield Finding("peak RSS", peak / MB, "MB", at_most=300)
    yield Finding(f"time, against the first {tenth:,}", total_s / early_s, "times")
    yield Finding(
        f"memory gained, against the first {tenth:,}", (peak - empty) / max(early - empty, 1), "times", 10
    )
    yield _restart(rig)

    rig.evict()
    read_before = rig.process.io_counters().read_bytes
    cold = _drain(rig, 0, half)
    read = rig.process.io_counters().read_bytes - read_before
    _warm(rig)
    hot = _drain(rig, half, rig.size - half)
    expect("ready after the drain", rig.call("stats")["ready"], 0)
    yield Finding("first half drained from a cold page cache", cold.rate, "a second")
    yield Finding("read from the disk meanwhile", read / MB, "MB")
    yield Finding("second half drained from a hot one", hot.rate, "a second")
    yield Finding("cold ÷ hot", cold.rate / hot.rate, at_least=0.5)
    yield Finding("peak RSS while restarting and draining", rig.peak_rss() / MB, "MB", at_most=300)


def singles(rig: Rig) -> Iterator[Finding]:
    tenth = rig.size // 10
    empty = rig.rss()
    early_s = rig.fill(_QUEUE, tenth, 0, PIPELINED, _FEW_QUEUES).seconds
    early = rig.peak_rss()
    total_s = early_s + rig.fill(_QUEUE, rig.size - tenth, tenth, PIPELINED, _FEW_QUEUES).seconds
    peak = rig.peak_rss()
    yield Finding(f"{rig.size:,} messages put singly, pipelined", rig.size / total_s, "a second")
    yield Finding("peak RSS", peak / MB, "MB")
    yield Finding("memory gained for each message", (peak - empty) / rig.size, "bytes", at_most=64)
    yield Finding(
        f"the same after the first {tenth:,}", (peak - early) / (rig.size - tenth), "bytes", at_most=64
    )
    yield Finding(f"time, against the first {tenth:,}", total_s / early_s, "times")
    yield _restart(rig)


def blocked(rig: Rig) -> Iterator[Finding]:
    """Messages that join behind a blocked group, against the same in an empty queue, turn and turn about."""
    ledger, watches = Ledger(BODY_BYTES), {"jammed": Stopwatch(), "clear": Stopwatch()}
    with rig.daemon.client() as client:
        for _ in range(rig.million // BATCH):
            client.put_many("jammed", [bytes(BODY_BYTES)] * BATCH, group="slow")
        client.call("take", queue="jammed", lease_ms=3_600_000)
        expect("blocked", client.call("stats", queue="jammed")["blocked"], rig.million - 1)
        for _ in range(max(rig.scaled(_TAKES), 20)):
            for queue, watch in watches.items():
                client.put_many(queue, ledger.issue(1))
                if message := watch.time(client.take, queue):
                    ledger.receive([message.body])
                    message.ack()
    ledger.close("qd")
    jammed, clear = (watch.latency() for watch in watches.values())
    yield Finding(f"median take past {rig.million - 1:,} blocked messages", jammed.p50_ms, "ms")
    yield Finding("the longest", jammed.max_ms, "ms")
    yield Finding("median take past none", clear.p50_ms, "ms")
    yield Finding("blocked ÷ none", jammed.p50_ms / clear.p50_ms)
