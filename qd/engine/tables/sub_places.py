"""Sub-places: tuples of numbers that sort inserted messages, as the digits of a fraction would.

A new one takes a number in the gap between its neighbours, and needs one more number only where no gap is
left. It leaves nearly all of the gap on the side where the next insert is likely, so that thousands of
inserts at one offset, or each at the middle, add a number or two.
"""

from qd.engine.tables.runs import Run

_LIMIT = 1 << 60
_STEPS_IN_GAP = 64
_LONGEST_STEP = 1 << 40


def sub_place_between(before: Run | None, after: Run, id_: int) -> tuple[int, ...]:
    """For a new message. Its neighbours share a place. It ends with the id, so no two are alike."""
    low, high = before.sub_place if before else (), after.sub_place
    is_near_low = _next_goes_after(before.id if before and low else 0, after.id, id_)
    numbers: list[int] = []
    while True:
        depth = len(numbers)
        floor = low[depth] if depth < len(low) and low[:depth] == tuple(numbers) else None
        ceiling = high[depth] if high[:depth] == tuple(numbers) else None
        bottom, top = -_LIMIT if floor is None else floor, _LIMIT if ceiling is None else ceiling
        if top - bottom > 1:
            step = min((top - bottom) // _STEPS_IN_GAP or 1, _LONGEST_STEP)
            return *numbers, bottom + step if is_near_low else top - step, id_
        numbers.append(top if floor is None else bottom)


def _next_goes_after(before: int, after: int, new: int) -> bool:
    """By the neighbours' ids. Inserts keep to the newer one's side, or zigzag between the two newest."""
    zigzags = new - min(before, after) <= 4 * (new - max(before, after))
    return (before > after) != zigzags
