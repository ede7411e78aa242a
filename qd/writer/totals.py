"""What a writer has done since it started."""

from dataclasses import dataclass


@dataclass(slots=True)
class Totals:
    commits: int = 0
    log_bytes: int = 0
    checkpoints: int = 0
    moved_bytes: int = 0
