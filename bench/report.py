"""Tables that read well in a terminal and paste as Markdown."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

MB = 1_000_000


@dataclass(frozen=True)
class Table:
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]
    text_columns: int = 1  # these are flush left, and the figures after them flush right

    def markdown(self) -> str:
        widths = [max(3, *map(len, cells)) for cells in zip(self.columns, *self.rows, strict=True)]
        left = [index < self.text_columns for index in range(len(widths))]
        rule = ["-" * (width - 1) + ("-" if text else ":") for width, text in zip(widths, left, strict=True)]

        def line(cells: Sequence[str]) -> str:
            laid_out = zip(cells, widths, left, strict=True)
            return "| " + " | ".join(c.ljust(w) if text else c.rjust(w) for c, w, text in laid_out) + " |\n"

        return f"### {self.title}\n\n" + "".join(map(line, [self.columns, rule, *self.rows]))


def figure(value: float) -> str:
    """About three significant digits, which is more than a benchmark has."""
    if abs(value) >= 100:
        return f"{float(f'{value:.3g}'):,.0f}"
    return f"{value:.1f}" if abs(value) >= 10 else f"{value:.2f}"


def with_spread(rates: Sequence[float]) -> str:
    spread = f" ±{(max(rates) - min(rates)) / 2 / median(rates):.0%}" if len(rates) > 1 else ""
    return figure(median(rates)) + spread


def median_ratio(ours: Sequence[float], theirs: Sequence[float]) -> str:
    """Round by round."""
    return f"{median(a / b for a, b in zip(ours, theirs, strict=True)):.2f}" if ours and theirs else "-"
