"""What every system's application shares: its settings, its jobs' data, and the handler that counts them."""

import itertools
import json
import os
from collections.abc import Iterator
from pathlib import Path
from time import perf_counter
from typing import Any

_settings = json.loads(os.environ["BENCH_WORKER"])
LABEL: str = _settings["label"]
PORT: int = _settings["port"]
CONCURRENCY: int = _settings["concurrency"]
_JOBS: int = _settings["jobs"]

_calls = itertools.count(1)
_orders: set[int] = set()
_began: list[float] = []


def all_data() -> Iterator[dict[str, Any]]:
    for order in range(_JOBS):
        yield {"to": "ada@example.org", "order": order}


def handle(data: dict[str, Any]) -> None:
    """The drain is timed from the first call to the last, which leaves start-up out."""
    if not _began:
        _began.append(perf_counter())
    _orders.add(data["order"])
    if next(_calls) == _JOBS:
        report(seconds=perf_counter() - _began[0], distinct=len(_orders))


def report(**findings: float) -> None:
    draft = Path(_settings["report"] + ".part")
    draft.write_text(json.dumps(findings))
    draft.replace(_settings["report"])
