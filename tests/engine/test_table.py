from bisect import bisect_left
from collections import namedtuple

from hypothesis import given, seed, settings
from hypothesis import strategies as st

from qd.engine.tables.pages import Image
from qd.engine.tables.table import Pool, table_of

Table = table_of(namedtuple("Row", "number text other"), "text")
numbers = st.integers(-(2**62), 2**62) | st.integers(0, 300)
rows = st.tuples(st.integers(0, 60), st.text(max_size=2), numbers)


@seed(1)
@settings(max_examples=60, deadline=None, database=None)
@given(
    st.lists(st.tuples(st.sampled_from(["add", "add", "discard", "freeze"]), rows), min_size=40, max_size=120)
)
def test_a_table_is_a_sorted_list_and_its_frozen_copies_never_change(steps):
    pool = Pool(page_rows=4, capacity=2)
    table, plain, frozen = Table(pool), [], []
    for step, row in steps:
        if step == "freeze":
            frozen.append((table.freeze(), plain[:]))
        elif step == "discard" and plain:
            table.discard(plain.pop(row[0] % len(plain)))
        elif row not in plain:
            table.add(row)
            plain = sorted([*plain, row])
        at = bisect_left(plain, row[:1])
        assert list(table.starting_at(row[:1])) == plain[at:]
        assert table.before(row[:1]) == (plain[at - 1] if at else None)
        assert (table.row_count, table.variable_bytes) == (
            len(plain),
            sum(len(it[1].encode()) for it in plain),
        )
        assert sum(page.rows is not None for page in table.pages) <= pool.capacity
    for (firsts, images), then in frozen:
        copy = Table(Pool(4, 2))
        copy.load(firsts, [Image(data=image.pack()) for image in images])
        assert list(copy.starting_at()) == then
