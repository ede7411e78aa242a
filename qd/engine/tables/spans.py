"""Sets of ids, as spans, so that a backlog of millions costs no more than its runs."""

from collections.abc import Iterable

from qd.engine.tables.runs import Span


def merged(spans: Iterable[Span]) -> list[Span]:
    """In order, with none that touch."""
    result: list[Span] = []
    for first, n in sorted(spans):
        if result and first <= sum(result[-1]):
            start, count = result[-1]
            result[-1] = start, max(count, first + n - start)
        elif n > 0:
            result.append((first, n))
    return result


def without(spans: Iterable[Span], others: Iterable[Span]) -> list[Span]:
    result, cuts = [], merged(others)[::-1]
    for first, n in merged(spans):
        end = first + n
        while cuts and cuts[-1][0] < end:
            if cuts[-1][0] > first:
                result.append((first, cuts[-1][0] - first))
            first = max(first, sum(cuts[-1]))
            if first > end:
                break
            cuts.pop()
        if first < end:
            result.append((first, end - first))
    return result


def within(spans: list[Span], others: Iterable[Span]) -> list[Span]:
    return without(spans, without(spans, others))
