"""The tables of flows, against the plainest way to keep the same facts."""

import random
from collections import Counter
from itertools import groupby

import pytest

from qd.engine.tables.flows import Edges, Members, blocks_over, overlap
from qd.engine.tables.table import Pool
from qd.records.flows import MemberRow, Stage


@pytest.mark.parametrize("seed", range(20))
def test_members_that_are_alike_share_a_row(seed):
    rng, members, plain, next_id = random.Random(seed), Members(Pool(4, 3)), {}, 1
    for _ in range(300):
        flow = rng.choice([1, 1, 1, 2])
        if rng.random() < 0.25:
            n, facts = rng.randint(1, 9), (Stage.READY, rng.random() < 0.1, rng.choice("aaab"))
            members.insert(MemberRow(flow, next_id, n, *facts))
            plain |= {(flow, id_): facts for id_ in range(next_id, next_id + n)}
            next_id += n + rng.choice([0, 0, 0, 1])
            continue
        first, n, stage = rng.randrange(next_id), rng.choice([1, 1, 5]), rng.randrange(Stage.CANCELLED + 1)
        old = {id_: plain[flow, id_] for id_ in range(first, first + n) if (flow, id_) in plain}
        old = {id_: facts for id_, facts in old.items() if stage != facts[0] < Stage.ACKED}
        changed = members.restage(flow, first, first + n, stage)
        assert {id_: row[3:] for row in changed for id_ in range(row[1], row[1] + row[2])} == old
        plain |= {(flow, id_): (stage, *facts[1:]) for id_, facts in old.items()}
    numbered = enumerate(sorted(plain.items()))
    alike = groupby(numbered, lambda it: (it[1][0][0], it[1][0][1] - it[0], it[1][1]))
    rows = [[member for _, member in group] for _, group in alike]
    assert list(members.starting_at()) == [(*row[0][0], len(row), *row[0][1]) for row in rows]


@pytest.mark.parametrize("seed", range(10))
def test_edges_find_each_dependant_with_the_number_of_its_inputs(seed):
    rng, edges, levels = random.Random(seed), Edges(Pool(4, 3)), 0
    base = rng.choice([1, (1 << 53) - 700])
    spans = {dependant: (base + rng.randrange(300), rng.choice([1, 7, 64, 300])) for dependant in range(30)}
    for dependant, span in spans.items():
        levels |= edges.connect(1, *span, dependant)
    for _ in range(50):
        first, n = base + rng.randrange(600), rng.choice([1, 3, 90])
        found = Counter()
        for lowest, highest in blocks_over(first, n, levels):
            for _, block, dependant in edges.starting_at((1, lowest)):
                found[dependant] += overlap(block, first, n) if block <= highest else 0
        ids = set(range(first, first + n))
        assert +found == +Counter({it: len(ids & set(range(a, a + b))) for it, (a, b) in spans.items()})


def test_a_wide_fan_in_takes_few_edges():
    edges = Edges(Pool(128, 8))
    edges.connect(1, 12_345, 100_000, 200_000)
    assert edges.row_count <= 34
