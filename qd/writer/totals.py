"""What a writer has done since it started."""

from collections import Counter
from dataclasses import dataclass, field


@dataclass(slots=True)
class Totals:
    commits: int = 0
    log_bytes: int = 0
    checkpoints: int = 0
    moved_bytes: int = 0
    refusals: Counter[str] = field(default_factory=Counter)
    """By code."""
