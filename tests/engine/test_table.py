import random
from bisect import bisect_left, insort
from collections import namedtuple

import pytest

from qd.engine.state.history import DoneTable
from qd.engine.tables.pages import FrozenPage, Image
from qd.engine.tables.runs import Run, RunTable
from qd.engine.tables.table import Pool, table_of

Table = table_of(namedtuple("Row", "number text other"), "text")


@pytest.mark.parametrize("page_rows", [4, 8, 16])
@pytest.mark.parametrize("seed", range(15))
def test_a_table_is_a_sorted_list_and_its_frozen_copies_never_change(seed, page_rows):
    rng, pool = random.Random(seed), Pool(page_rows, capacity=2)
    table, plain, frozen = Table(pool), [], []
    for step in rng.choices(["add", "discard", "discard absent", "freeze", "read"], [30, 16, 3, 1, 1], k=800):
        number = rng.choice([rng.randint(0, 300), rng.randint(-(2**62), 2**62)])
        row = rng.randint(0, 60), "".join(rng.choices("aé\0", k=rng.randint(0, 2))), number
        if step == "freeze":
            frozen.append((table.freeze(), plain[:]))
        elif step == "discard" and plain:
            table.discard(plain.pop(rng.choice([0, -1, rng.randrange(len(plain))])))
        elif step == "read":
            at = bisect_left(plain, row[:1])
            assert table.before(row[:1]) == (plain[at - 1] if at else None)
            assert list(table.starting_at()) == plain
            assert table.row_count == len(plain)
            assert table.variable_bytes == sum(len(it[1].encode()) for it in plain)
        elif row not in plain and step == "add":
            table.add(row)
            insort(plain, row)
        elif row not in plain:
            table.discard(row)
        for key in row[:1], row[:2], rng.choice(plain or [row]):
            assert table.find(*key) == next((it for it in plain if it[: len(key)] == key), None)
        assert table.row_count >= len(plain)
        assert sum(page.rows is not None for page in table.pages) <= pool.capacity
    for (firsts, images, changes), then in frozen:
        copy = Table(Pool(page_rows, 2))
        for first, image, its_changes in zip(firsts, images, changes, strict=True):
            copy.load(first, FrozenPage(Image(data=image.pack()), its_changes))
        assert list(copy.starting_at()) == then


def test_random_rows_seldom_open_a_page(monkeypatch):
    rng, pool, opened = random.Random(1), Pool(page_rows=128, capacity=8), []
    table, rows = Table(pool), [(rng.getrandbits(60), "", 0) for _ in range(20_000)]
    admit = Pool.admit
    monkeypatch.setattr(Pool, "admit", lambda *args: opened.append(admit(*args)))
    for row in rows:
        assert table.find(row[0]) is None
        table.add(row)
    for row in rows[::2]:
        assert table.find(row[0]) == row
        table.discard(row)
    assert len(opened) < 30_000 / 16
    assert list(table.starting_at()) == sorted(rows[1::2])


def test_a_page_of_done_messages_is_compressed_and_reads_back():
    runs = [Run(n, (), n, 1, 0, 9, b"", 4096 + n, 40, 9, 5, key=f"resize-photo-{n}") for n in range(128)]
    plain, deflated = RunTable.pack(Image(runs)), DoneTable.pack(Image(runs))
    assert len(deflated) < len(plain) / 2
    assert Image(data=deflated).rows(Run) == runs
    assert Image(data=deflated).rows(Run, only=(7,)) == [runs[7]]
